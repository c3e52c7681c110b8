//! One application on one cluster: planning it, and changing it.

mod apply;
mod chronicle;
mod copies;
mod diagnoses;
pub(crate) mod found;
pub(crate) mod history;
pub(crate) mod lease;
mod limits;
pub(crate) mod numbers;
mod observe;
pub(crate) mod options;

use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use stsplan_planner::model::{Rehearsal, rehearse_with_progress};
use stsplan_planner::policy::Waiver;
use stsplan_planner::seam::observation::{self, learn};
use stsplan_planner::seam::{self, Pass, Questions, Reply, Scrubber};
use stsplan_planner::{App, Desired, Manifests, ObjectRef, Observed, Obstacle, Placement, Plan, Query, Status, plan};

use self::observe::lists;
use crate::adapters::{self, Adapter, Checkup};
use crate::cluster::{Cluster, patiently};
use crate::error::Error;

/// How many requests are in flight at once.
pub(crate) const CONCURRENCY: usize = 16;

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
    pub(crate) obstacles: Vec<Obstacle>,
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
        let api_versions = seam::manifests::api_versions(manifests);
        let served: Vec<_> = stream::iter(api_versions).map(discover).buffered(CONCURRENCY).try_collect().await?;
        for (api_version, kinds) in served {
            learn(&mut observed, Reply::Kinds(api_version, kinds));
        }
        for (query, listing) in lists(cluster, seam::manifests::queries(manifests, placement, &observed)?).await? {
            learn(&mut observed, Reply::List(query, listing.unwrap_or_default().objects));
        }
        let desired = Desired::new(manifests, placement, &observed)?;
        Ok(Self { observed, ..Self::new(cluster, desired) })
    }

    /// For a state that needs no manifests, such as [`Desired::destroyed`].
    pub fn new(cluster: &'a C, desired: Desired) -> Self {
        let (observed, versions, probing, obstacles) = Default::default();
        Self { cluster, desired, observed, adapter: None, versions, planned: None, probing, obstacles }
    }

    /// For a gated roll of every pod of the application's sets.
    pub async fn restart(cluster: &'a C, app: App) -> Result<Self, Error> {
        let mut session = Self::new(cluster, seam::desired::unchanged(app.clone()));
        session.observe().await?;
        Ok(Self { desired: seam::desired::restarted(app, &session.observed), ..session })
    }

    /// For giving these members new, empty volumes, one at a time. Their old ones are kept.
    pub async fn replace(cluster: &'a C, app: App, pods: &[impl AsRef<str>]) -> Result<Self, Error> {
        let mut session = Self::new(cluster, seam::desired::unchanged(app.clone()));
        session.observe().await?;
        Ok(Self { desired: Desired::replaced(app, pods, &session.observed)?, ..session })
    }

    /// The application's state, or `None` if the cluster has no record of it.
    pub async fn status(cluster: &'a C, app: &App) -> Result<Option<Status>, Error> {
        Self::new(cluster, seam::desired::unchanged(app.clone())).observe_status().await
    }

    /// As [`status`](Self::status), asking this adapter about the sets whose policy says `adapter: external`.
    pub async fn status_with_adapter(
        cluster: &'a C,
        app: &App,
        adapter: &'a dyn Adapter,
    ) -> Result<Option<Status>, Error> {
        Self::new(cluster, seam::desired::unchanged(app.clone())).with_adapter(adapter).observe_status().await
    }

    async fn observe_status(&mut self) -> Result<Option<Status>, Error> {
        self.observe().await?;
        let mut queries = observation::status_queries(&self.observed);
        queries.push(if_allowed(&seam::lease_of(self.app())));
        self.answer(Questions { queries, ..Questions::default() }).await?;
        Ok(observation::status(self.app(), &self.observed))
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

    /// What the last apply stopped at, if it ended in [`Error::Write`], [`Error::Timeout`], [`Error::NoProgress`] or
    /// [`Error::Paused`].
    pub fn obstacles(&self) -> &[Obstacle] {
        &self.obstacles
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
        let found = lists(self.cluster, marks.iter().map(if_allowed)).await?;
        let marks = found.iter().filter_map(|(_, listing)| Some(listing.as_ref()?.objects.first()?.uid()));
        let id = marks.filter(|uid| !uid.is_empty()).collect::<Vec<_>>().join(",");
        if !id.is_empty() {
            learn(&mut self.observed, Reply::Cluster(id));
        }
        Ok(())
    }

    /// Makes each adapter's checks on the live pods, by this session's policy. It runs no hook, and writes nothing.
    pub async fn check(&mut self) -> Result<Vec<Checkup>, Error> {
        let probes = self.observe_probes().await?;
        let mut checkups =
            join_all(probes.iter().map(|probe| adapters::check(self.cluster, self.adapter, probe))).await;
        let scrubber = Scrubber::new(&self.desired, &self.observed);
        checkups.iter_mut().for_each(|checkup| checkup.scrub(|text| scrubber.scrub(text)));
        Ok(checkups)
    }

    /// The application's objects, redacted, for [`Observed::read`].
    pub async fn snapshot(&mut self) -> Result<Value, Error> {
        self.observe_surroundings().await?;
        Ok(self.observed.snapshot(&self.desired))
    }

    /// Plays the change on the planner's model of the cluster, with a fault at every point. It writes nothing.
    pub async fn rehearse(&mut self) -> Result<Rehearsal, Error> {
        self.rehearse_with_progress(|_, _| {}).await
    }

    /// As [`rehearse`](Self::rehearse). It tells `progress` how many of the writes it has got through, and of how many.
    pub async fn rehearse_with_progress(&mut self, progress: impl FnMut(usize, usize)) -> Result<Rehearsal, Error> {
        self.observe_surroundings().await?;
        Ok(rehearse_with_progress(&self.desired, &self.observed, progress))
    }

    async fn observe_surroundings(&mut self) -> Result<(), Error> {
        self.observe().await?;
        self.answer(Questions { queries: observation::snapshot_queries(&self.observed), ..Questions::default() }).await
    }
}

/// One object, which can be done without.
fn if_allowed(id: &ObjectRef) -> Query {
    let mut query = Query::one(id);
    query.optional = true;
    query
}
