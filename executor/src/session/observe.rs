//! Observing one application: fetching what the planner asks for, and watching it change.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use stsplan_planner::seam::observation::{self, learn};
use stsplan_planner::seam::{self, DryRun, MetricQuery, Next, Pass, Questions, Reply, next, next_in_a_run};
use stsplan_planner::{Notice, Object, Plan, Probe, Query};
use tokio::time::{Instant, sleep};

use super::copies::Copies;
use super::diagnoses::Diagnoses;
use super::{CONCURRENCY, Session};
use crate::adapters;
use crate::cluster::api::{Listing, WatchEvent};
use crate::cluster::{Cluster, get, patiently};
use crate::error::Error;

/// Some waits end by the clock alone, such as `minReadySeconds`.
const TICK: Duration = Duration::from_millis(500);
const RECORD_POLL: Duration = Duration::from_secs(2);
const SLOW_PASS: Duration = Duration::from_millis(100);

/// For how long an application has given no answer. The longer that is, the more seldom it is asked.
#[derive(Default)]
pub(super) struct Silence(Option<Instant>);

impl Silence {
    const LONGEST_PAUSE: Duration = Duration::from_secs(30);

    pub fn follow(&mut self, waits: &[Notice]) {
        self.0 = waits.iter().any(seam::is_silence).then(|| self.0.unwrap_or_else(Instant::now));
    }

    pub fn length(&self) -> Duration {
        self.0.map(|since| since.elapsed()).unwrap_or_default()
    }

    fn pause(&self) -> Duration {
        (self.length() / 4).clamp(TICK, Self::LONGEST_PAUSE)
    }
}

/// What is told of a wait, beyond what the rules know.
pub(super) struct Details {
    pub copies: Copies,
    /// `None` where logs are not to be shown.
    pub diagnoses: Option<Diagnoses>,
}

impl Details {
    pub async fn added_to(&mut self, waits: &[Notice], session: &Session<'_, impl Cluster>) -> Vec<Notice> {
        let mut waits = self.copies.told_in(session.cluster, waits).await;
        if let Some(diagnoses) = &mut self.diagnoses {
            diagnoses.add_to(&mut waits, session).await;
        }
        waits
    }
}

impl<C: Cluster> Session<'_, C> {
    /// Reads everything anew. Nothing is ever sent on the strength of a watch, which may lag.
    pub(crate) async fn observe(&mut self) -> Result<Pass, Error> {
        observation::forget_objects(&mut self.observed);
        self.begin_observation();
        loop {
            match next(&self.desired, &self.observed) {
                Next::Ask(questions) => self.answer(questions).await?,
                Next::Act(pass) => return Ok(*pass),
            }
        }
    }

    /// Reads everything anew, up to what the applications would be asked.
    pub(super) async fn observe_probes(&mut self) -> Result<Vec<Arc<Probe>>, Error> {
        observation::forget_objects(&mut self.observed);
        self.begin_observation();
        loop {
            match next(&self.desired, &self.observed) {
                Next::Ask(Questions { probes, .. }) if !probes.is_empty() => return Ok(probes),
                Next::Ask(questions) => self.answer(questions).await?,
                Next::Act(_) => return Ok(Vec::new()),
            }
        }
    }

    /// Reads everything anew, for what is to be said to someone else's eviction of this pod.
    #[cfg(feature = "controller")]
    pub(crate) async fn consider_eviction(
        &mut self,
        pod: &stsplan_planner::ObjectRef,
    ) -> Result<seam::guard::Verdict, Error> {
        observation::forget_objects(&mut self.observed);
        self.begin_observation();
        loop {
            match seam::guard::judge_eviction(self.desired.app(), &self.observed, pod) {
                Ok(verdict) => return Ok(verdict),
                Err(questions) => self.answer(questions).await?,
            }
        }
    }

    pub(super) fn begin_observation(&mut self) {
        self.versions.clear();
        self.planned = None;
        self.observed.set_time(self.cluster.now());
    }

    pub(super) async fn answer(&mut self, questions: Questions) -> Result<(), Error> {
        let Questions { queries, dry_runs, probes, metrics } = questions;
        self.fetch(queries, dry_runs).await?;
        // The members are asked last, as their word is the one that has to be fresh.
        self.measure(metrics).await;
        self.probe(&probes).await;
        self.observed.set_time(self.cluster.now());
        Ok(())
    }

    async fn measure(&mut self, metrics: Vec<MetricQuery>) {
        let replies = join_all(metrics.iter().map(|query| self.cluster.metric(query))).await;
        for (query, reply) in metrics.into_iter().zip(replies) {
            learn(&mut self.observed, Reply::Metric(query, reply));
        }
    }

    async fn probe(&mut self, probes: &[Arc<Probe>]) {
        self.probing = probes.iter().map(|probe| probe.cluster.clone()).collect();
        let answers = join_all(probes.iter().map(|probe| adapters::facts(self.cluster, self.adapter, probe))).await;
        self.probing.clear();
        for (probe, facts) in probes.iter().zip(answers) {
            learn(&mut self.observed, Reply::Facts(probe.clone(), facts));
        }
    }

    async fn fetch(&mut self, queries: Vec<Query>, dry_runs: Vec<DryRun>) -> Result<(), Error> {
        let cluster = self.cluster;
        let rehearse = |mut dry_run: DryRun| async move {
            let (mut result, warnings) = cluster.send_noting(&dry_run.request).await;
            dry_run.warnings = warnings;
            if result.as_ref().is_err_and(seam::is_outage) {
                result = patiently(|| cluster.send(&dry_run.request)).await;
            }
            (dry_run, result)
        };
        let verdicts = stream::iter(dry_runs).map(rehearse).buffer_unordered(CONCURRENCY).collect::<Vec<_>>();
        let (listings, verdicts) = tokio::join!(lists(cluster, queries), verdicts);
        for (query, listing) in listings? {
            let Some(listing) = listing else {
                learn(&mut self.observed, Reply::Forbidden(query));
                continue;
            };
            self.versions.push((query.clone(), listing.version));
            learn(&mut self.observed, Reply::List(query, listing.objects));
        }
        for (dry_run, result) in verdicts {
            learn(&mut self.observed, Reply::DryRun(dry_run, result));
        }
        Ok(())
    }

    /// Follows the last observation's lists for as long as there is only waiting to do, and reports each pass.
    pub(super) async fn wait(
        &mut self,
        silence: &mut Silence,
        details: &mut Details,
        mut report: impl FnMut(&[Notice], &dyn Fn() -> Plan),
    ) {
        let cluster = self.cluster;
        let watch =
            |(query, version): &(Query, String)| cluster.watch(query, version).map(Some).chain(stream::iter([None]));
        let watches: Vec<_> = self.versions.iter().filter(|(_, version)| !version.is_empty()).map(watch).collect();
        let mut events = stream::select_all(watches).chain(stream::iter([None])).ready_chunks(4096);
        let mut record_read = Instant::now();
        loop {
            for event in tokio::time::timeout(silence.pause(), events.next()).await.ok().flatten().unwrap_or_default() {
                match event {
                    Some(WatchEvent::Changed(object)) => self.observed.insert(object),
                    Some(WatchEvent::Gone(id)) => self.observed.remove(&id),
                    // A watch that always fails at once turns this into polling.
                    None => return sleep(TICK).await,
                }
            }
            if record_read.elapsed() >= RECORD_POLL {
                record_read = Instant::now();
                if self.has_record_changed().await {
                    return;
                }
            }
            let start = Instant::now();
            match self.poll().await {
                Some(pass) if pass.only_waits() => {
                    silence.follow(&pass.waiting_on);
                    report(&details.added_to(&pass.waiting_on, self).await, &|| self.last_plan());
                }
                _ => return,
            }
            // A large application always has news, and would otherwise keep a core busy.
            if start.elapsed() > SLOW_PASS {
                sleep(TICK).await;
            }
        }
    }

    /// That is how a pause from another terminal is noticed in a long wait.
    async fn has_record_changed(&self) -> bool {
        let id = seam::record_of(self.app());
        let version = |record: &Object| record.json()["metadata"]["resourceVersion"].clone();
        get(self.cluster, &id).await.is_ok_and(|live| live.as_ref().map(version) != self.observed.get(&id).map(version))
    }

    /// Asks the applications again, as their health has no watch, and reads no object. `None` if it would have to.
    pub(crate) async fn poll(&mut self) -> Option<Pass> {
        self.observed.set_time(self.cluster.now());
        observation::forget_facts(&mut self.observed);
        loop {
            match next_in_a_run(&self.desired, &self.observed) {
                Next::Act(pass) => return Some(*pass),
                Next::Ask(Questions { probes, metrics, .. }) if probes.is_empty() && metrics.is_empty() => return None,
                Next::Ask(Questions { probes, metrics, .. }) => {
                    self.measure(metrics).await;
                    self.probe(&probes).await;
                }
            }
        }
    }
}

/// `None` for an optional list that is forbidden.
pub(super) async fn lists(
    cluster: &impl Cluster,
    queries: impl IntoIterator<Item = Query>,
) -> Result<Vec<(Query, Option<Listing>)>, Error> {
    let list = |query: Query| async move {
        match patiently(|| cluster.list(&query)).await {
            Ok(listing) => Ok((query, Some(listing))),
            Err(error) if error.code == 403 && query.optional => Ok((query, None)),
            Err(source) => {
                let objects = query
                    .name
                    .as_ref()
                    .map_or_else(|| format!("the {} objects", query.kind), |name| format!("{}/{name}", query.kind));
                let place = if query.namespace.is_empty() {
                    String::new()
                } else {
                    format!(" in namespace {}", query.namespace)
                };
                Err(Error::Request { action: format!("read {objects}{place}"), source })
            }
        }
    };
    stream::iter(queries.into_iter().collect::<Vec<_>>()).map(list).buffered(CONCURRENCY).try_collect().await
}
