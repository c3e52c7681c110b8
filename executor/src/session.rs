//! Observing one application: fetching what the planner asks for, and watching it change.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use stsplan_planner::model::{Rehearsal, rehearse};
use stsplan_planner::policy::Waiver;
use stsplan_planner::{
    ApiError, App, Desired, DryRun, Manifests, Next, ObjectRef, Observed, Pass, Placement, Plan, Probe, Query, Status,
    next, plan,
};
use tokio::time::{Instant, sleep};

use crate::adapters::{self, Adapter};
use crate::cluster::{Cluster, Listing, WatchEvent};
use crate::error::Error;

/// How many requests are in flight at once.
pub(crate) const CONCURRENCY: usize = 16;
/// Some waits end by the clock alone, such as `minReadySeconds`.
const TICK: Duration = Duration::from_millis(500);
const SLOW_PASS: Duration = Duration::from_millis(100);

/// One application on one cluster.
pub struct Session<'a, C> {
    pub(crate) cluster: &'a C,
    pub(crate) desired: Desired,
    pub(crate) observed: Observed,
    pub(crate) adapter: Option<&'a dyn Adapter>,
    /// Each list of the last observation, and where to start watching it. That is empty if it can't be watched.
    pub(crate) versions: Vec<(Query, String)>,
    /// What the last plan's observation allowed, or the one that an apply ended on.
    pub(crate) planned: Option<Pass>,
    /// The clusters whose adapters have yet to answer.
    pub(crate) probing: Vec<String>,
}

impl<'a, C: Cluster> Session<'a, C> {
    /// Settles the manifests' namespaces and application against the cluster.
    pub async fn open(cluster: &'a C, manifests: &Manifests, placement: &Placement) -> Result<Self, Error> {
        let mut observed = Observed::default();
        let discover = |api_version: String| async move {
            let kinds = patiently(|| cluster.kinds(&api_version)).await;
            let kinds = kinds
                .map_err(|source| Error::Request { action: format!("read the kinds of {api_version}"), source })?;
            Ok::<_, Error>((api_version, kinds))
        };
        let api_versions = BTreeSet::from_iter(manifests.api_versions().map(String::from));
        let served: Vec<_> = stream::iter(api_versions).map(discover).buffered(CONCURRENCY).try_collect().await?;
        served.into_iter().for_each(|(api_version, kinds)| observed.set_kinds(&api_version, kinds));
        for (query, listing) in lists(cluster, manifests.queries(placement, &observed)?).await? {
            observed.answer(query, listing.unwrap_or_default().objects);
        }
        let desired = Desired::new(manifests, placement, &observed)?;
        Ok(Self { observed, ..Self::new(cluster, desired) })
    }

    /// For a state that needs no manifests, such as [`Desired::destroyed`].
    pub fn new(cluster: &'a C, desired: Desired) -> Self {
        let (observed, versions, probing) = Default::default();
        Self { cluster, desired, observed, adapter: None, versions, planned: None, probing }
    }

    /// For a gated roll of every pod of the application's sets.
    pub async fn restart(cluster: &'a C, app: App) -> Result<Self, Error> {
        let mut session = Self::new(cluster, Desired::unchanged(app.clone()));
        session.observe().await?;
        Ok(Self { desired: Desired::restarted(app, &session.observed), ..session })
    }

    /// The application's state, or `None` if the cluster has no record of it.
    pub async fn status(cluster: &'a C, app: &App) -> Result<Option<Status>, Error> {
        let mut session = Self::new(cluster, Desired::unchanged(app.clone()));
        session.observe().await?;
        session.fetch(vec![Query::one(&app.lease()).optional()], Vec::new()).await?;
        Ok(Status::of(app, &session.observed))
    }

    /// Asks this adapter about the sets whose policy says `adapter: external`.
    #[must_use]
    pub fn with_adapter(self, adapter: &'a dyn Adapter) -> Self {
        Self { adapter: Some(adapter), ..self }
    }

    /// Sets rules aside for this session.
    #[must_use]
    pub fn waiving(self, rules: impl IntoIterator<Item = Waiver>) -> Self {
        Self { desired: rules.into_iter().fold(self.desired, Desired::waiving), ..self }
    }

    /// See [`Desired::instance`].
    #[must_use]
    pub fn instance(self, uid: impl Into<String>) -> Self {
        Self { desired: self.desired.instance(uid), ..self }
    }

    /// The application.
    pub fn app(&self) -> &App {
        self.desired.app()
    }

    /// Observes the cluster, has the server dry-run what would change, and plans. It writes nothing.
    pub async fn plan(&mut self) -> Result<Plan, Error> {
        self.planned = Some(self.observe().await?);
        Ok(self.last_plan())
    }

    /// Whether the last plan or apply left nothing to write or to wait for.
    pub fn is_converged(&self) -> bool {
        self.planned.as_ref().is_some_and(Pass::is_converged)
    }

    /// The plan as of the last observation.
    pub(crate) fn last_plan(&self) -> Plan {
        let known = self.planned.as_ref().and_then(|pass| pass.empty_plan.as_deref());
        known.map_or_else(|| plan(&self.desired, &self.observed), Plan::clone)
    }

    /// Finds out which cluster this is, so that plans and snapshots name it.
    pub async fn identify_cluster(&mut self) -> Result<(), Error> {
        // The first is the usual identity of a cluster. The second is for those who can see only their own namespace.
        let home = self.app().namespace().to_owned();
        let marks = [
            ObjectRef::new("v1", "Namespace", "", "kube-system"),
            ObjectRef::new("v1", "ConfigMap", &home, "kube-root-ca.crt"),
        ];
        let found = lists(self.cluster, marks.iter().map(|id| Query::one(id).optional())).await?;
        let marks = found.iter().filter_map(|(_, listing)| Some(listing.as_ref()?.objects.first()?.uid()));
        let id = Vec::from_iter(marks.filter(|uid| !uid.is_empty())).join(",");
        if !id.is_empty() {
            self.observed.set_cluster(id);
        }
        Ok(())
    }

    /// The application's objects, redacted, for [`Observed::read`].
    pub async fn snapshot(&mut self) -> Result<Value, Error> {
        self.observe_surroundings().await?;
        Ok(self.observed.snapshot(&self.desired))
    }

    /// Plays the change on the planner's model of the cluster, with a fault at every point. It writes nothing.
    pub async fn rehearse(&mut self) -> Result<Rehearsal, Error> {
        self.observe_surroundings().await?;
        Ok(rehearse(&self.desired, &self.observed))
    }

    async fn observe_surroundings(&mut self) -> Result<(), Error> {
        self.observe().await?;
        self.fetch(self.observed.snapshot_queries(), Vec::new()).await
    }

    /// Reads everything anew. Nothing is ever sent on the strength of a watch, which may lag.
    pub(crate) async fn observe(&mut self) -> Result<Pass, Error> {
        self.observed.forget_objects();
        self.versions.clear();
        self.planned = None;
        loop {
            self.observed.set_time(self.cluster.now());
            match next(&self.desired, &self.observed) {
                Next::Ask { queries, dry_runs, probes } => {
                    self.fetch(queries, dry_runs).await?;
                    self.probe(&probes).await;
                }
                Next::Act(pass) => return Ok(pass),
            }
        }
    }

    async fn probe(&mut self, probes: &[Arc<Probe>]) {
        self.probing = probes.iter().map(|probe| probe.cluster.clone()).collect();
        let answers = join_all(probes.iter().map(|probe| adapters::facts(self.cluster, self.adapter, probe))).await;
        self.probing.clear();
        probes.iter().zip(answers).for_each(|(probe, facts)| self.observed.answer_probe(probe, facts));
    }

    async fn fetch(&mut self, queries: Vec<Query>, dry_runs: Vec<DryRun>) -> Result<(), Error> {
        let cluster = self.cluster;
        let rehearse = |dry_run: DryRun| async move {
            let result = match cluster.send(&dry_run.request).await {
                Err(error) if error.is_transient() && !error.is_budget_refusal() => {
                    patiently(|| cluster.send(&dry_run.request)).await
                }
                result => result,
            };
            (dry_run, result)
        };
        let verdicts = stream::iter(dry_runs).map(rehearse).buffer_unordered(CONCURRENCY).collect::<Vec<_>>();
        let (listings, verdicts) = tokio::join!(lists(cluster, queries), verdicts);
        for (query, listing) in listings? {
            let Some(listing) = listing else {
                self.observed.forbid(query);
                continue;
            };
            self.versions.push((query.clone(), listing.version));
            self.observed.answer(query, listing.objects);
        }
        verdicts.into_iter().for_each(|(dry_run, result)| self.observed.answer_dry_run(dry_run, result));
        Ok(())
    }

    /// Follows the last observation's lists for as long as there is only waiting to do, and reports each pass.
    pub(crate) async fn wait(&mut self, mut report: impl FnMut(&Pass, &dyn Fn() -> Plan)) {
        let cluster = self.cluster;
        let watch =
            |(query, version): &(Query, String)| cluster.watch(query, version).map(Some).chain(stream::iter([None]));
        let watches = Vec::from_iter(self.versions.iter().filter(|(_, version)| !version.is_empty()).map(watch));
        let mut events = stream::select_all(watches).chain(stream::iter([None])).ready_chunks(4096);
        loop {
            for event in tokio::time::timeout(TICK, events.next()).await.ok().flatten().unwrap_or_default() {
                match event {
                    Some(WatchEvent::Changed(object)) => self.observed.insert(object),
                    Some(WatchEvent::Gone(id)) => self.observed.remove(&id),
                    // A watch that always fails at once turns this into polling.
                    None => return sleep(TICK).await,
                }
            }
            let start = Instant::now();
            match self.poll().await {
                Some(pass) if pass.only_waits() => report(&pass, &|| self.last_plan()),
                _ => return,
            }
            // A large application always has news, and would otherwise keep a core busy.
            if start.elapsed() > SLOW_PASS {
                sleep(TICK).await;
            }
        }
    }

    /// Asks the applications again, as their health has no watch, and reads no object. `None` if it would have to.
    pub(crate) async fn poll(&mut self) -> Option<Pass> {
        self.observed.set_time(self.cluster.now());
        self.observed.forget_facts();
        loop {
            match next(&self.desired, &self.observed) {
                Next::Act(pass) => return Some(pass),
                Next::Ask { probes, .. } if probes.is_empty() => return None,
                Next::Ask { probes, .. } => self.probe(&probes).await,
            }
        }
    }
}

/// `None` for an optional list that is forbidden.
async fn lists(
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
    stream::iter(Vec::from_iter(queries)).map(list).buffered(CONCURRENCY).try_collect().await
}

/// Tries a read a few times.
pub(crate) async fn patiently<T, F: Future<Output = Result<T, ApiError>>>(read: impl Fn() -> F) -> Result<T, ApiError> {
    let mut delays = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_times(3).build();
    loop {
        match (read().await, delays.next()) {
            (Err(error), Some(delay)) if error.is_transient() => sleep(delay).await,
            (result, _) => return result,
        }
    }
}
