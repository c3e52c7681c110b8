//! Finding applications, for the commands that have no manifests.

use stsplan_planner::seam::observation::learn;
use stsplan_planner::seam::{self, Present, Reply, Target};
use stsplan_planner::{ApiError, App, Desired, Object, Observed, Query, Request, Status};

use super::Session;
use super::diagnoses::Diagnoses;
use super::history::History;
use super::observe::lists;
use crate::cluster::Cluster;
use crate::error::Error;

/// An application as it is. No member has been asked, so to find one that is down takes no longer.
pub struct Found<'a, C>(Session<'a, C>);

async fn read(cluster: &impl Cluster, queries: impl IntoIterator<Item = Query>) -> Result<Observed, Error> {
    let mut observed = Observed::default();
    for (query, listing) in lists(cluster, queries).await? {
        learn(&mut observed, Reply::List(query, listing.unwrap_or_default().objects));
    }
    Ok(observed)
}

impl<'a, C: Cluster> Found<'a, C> {
    /// With its record alone, which is enough to pause it and to read its history. `None` if it has none.
    pub async fn by_name(cluster: &'a C, app: App) -> Result<Option<Self>, Error> {
        let record = seam::record_of(&app);
        let observed = read(cluster, [Query::one(&record)]).await?;
        let exists = observed.get(&record).is_some();
        Ok(exists.then(|| Self(Session { observed, ..Session::new(cluster, seam::desired::unchanged(app)) })))
    }

    /// The one that has this set or pod, with its objects.
    pub async fn by_target(cluster: &'a C, namespace: &str, target: &Target<'_>) -> Result<Self, Error> {
        let desired = target.application(namespace, &read(cluster, target.queries(namespace)).await?)?;
        Self(Session::new(cluster, desired)).with_objects().await
    }

    /// Reads it all, anew.
    pub async fn with_objects(mut self) -> Result<Self, Error> {
        self.0.observe_probes().await?;
        Ok(self)
    }

    /// The application.
    pub fn app(&self) -> &App {
        self.0.app()
    }

    /// What commands make their desired states from.
    pub fn present(&self) -> Present<'_> {
        Present::new(&self.0.desired, &self.0.observed)
    }

    /// Its history.
    pub async fn history(&self) -> Result<History<'a, C>, Error> {
        let record = self.0.observed.get(&seam::record_of(self.app()));
        History::read(self.0.cluster, self.app(), record.map_or("", Object::uid)).await
    }
}

/// Those that have a record. With no namespace, it is of the whole cluster.
pub async fn applications(cluster: &impl Cluster, namespace: &str) -> Result<Vec<App>, Error> {
    Ok(seam::applications(&read(cluster, [seam::records_in(namespace)]).await?).collect())
}

/// The StatefulApps in the cluster, if they may be read.
pub async fn resources(cluster: &impl Cluster, namespace: &str) -> Result<Vec<Object>, Error> {
    let mut query = Query::all("stsplan.dev/v1alpha1", "StatefulApp", namespace);
    query.optional = true;
    Ok(lists(cluster, [query])
        .await?
        .into_iter()
        .filter_map(|(_, listing)| listing)
        .flat_map(|it| it.objects)
        .collect())
}

/// As [`Session::status`], with the logs and the Events of stuck pods.
pub async fn diagnosed_status(cluster: &impl Cluster, app: &App) -> Result<Option<Status>, Error> {
    let mut session = Session::new(cluster, seam::desired::unchanged(app.clone()));
    let Some(mut status) = session.observe_status().await? else { return Ok(None) };
    for waits in [&mut status.held_by, &mut status.waiting_on] {
        Diagnoses::default().add_to(waits, &session).await;
    }
    Ok(Some(status))
}

/// The same session, for a state that is made from its own.
pub fn edited<C>(session: Session<'_, C>, edit: impl FnOnce(Desired) -> Desired) -> Session<'_, C> {
    Session { desired: edit(session.desired), ..session }
}

/// Sends a write that is no step: a pause, or a wish that a guard then plans for.
pub async fn send(cluster: &impl Cluster, request: &Request) -> Result<(), ApiError> {
    cluster.send(request).await.map(drop)
}

/// Who we are and what time it is, for a pause.
pub async fn signature(cluster: &impl Cluster) -> String {
    let user = cluster.user().await.unwrap_or_else(super::lease::new_holder);
    format!("{user} at {:.0}", crate::cluster::events::timestamp(cluster.now()))
}
