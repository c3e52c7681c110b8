//! The finalizer, and what it does once the resource is deleted.

use serde_json::json;
use stsplan_planner::policy::Waiver;
use stsplan_planner::seam::{self};
use stsplan_planner::{ApiError, Approval, Object, ObjectRef, Request, Verb};
use tracing::info;

use super::resource::Resource;
use super::status::State;
use super::worker::Worker;
use crate::cluster::api::Api;
use crate::cluster::get;
use crate::cluster::kube_cluster::KubeCluster;
use crate::error::Error;
use crate::session::Session;

/// An empty ConfigMap that the resource owns. A deletion with `--cascade=orphan` leaves no lasting mark on the resource,
/// but it cuts this loose, which shows even if no controller was running then.
fn tether(resource: &Resource) -> ObjectRef {
    let id = resource.id();
    ObjectRef::new("v1", "ConfigMap", &id.namespace, format!("stsplan-tether.{}", id.name))
}

fn failed(action: &str, id: &ObjectRef) -> impl FnOnce(ApiError) -> Error {
    let action = format!("{action} {id}");
    |source| Error::Request { action, source }
}

impl Worker {
    pub async fn hold(&self, resource: &Resource, cluster: &KubeCluster) -> Result<(), Error> {
        let (id, own) = (tether(resource), resource.id());
        let owner = json!({"apiVersion": own.api_version, "kind": own.kind, "name": own.name, "uid": resource.uid()});
        let metadata = json!({"name": id.name, "namespace": id.namespace, "ownerReferences": [owner]});
        let body = json!({"apiVersion": id.api_version, "kind": id.kind, "metadata": metadata});
        cluster.send(&Request::new(Verb::Apply, id.clone(), body)).await.map_err(failed("write", &id))?;
        resource.hold(&self.shared.clients.own, true).await
    }

    /// Returns once there is something new to look at.
    pub async fn tear_down(&mut self, resource: &Resource, cluster: &KubeCluster) -> Result<(), Error> {
        let shared = self.shared.clone();
        self.feeds.clear();
        if resource.is_held() {
            match self.remove(resource, cluster).await {
                Ok(true) => {}
                Ok(false) => return Ok(()),
                // A namespace that is being deleted has lost its roles, takes no Lease, and clears itself out.
                Err(_) if is_going(&shared.clients.own, &resource.id().namespace).await => {}
                Err(error) => return Err(error),
            }
            resource.hold(&shared.clients.own, false).await?;
            // Last, as it is the only sign of what was asked for.
            discard(cluster, &tether(resource)).await;
            info!("deleted");
        }
        let _ = self.updates.changed().await;
        Ok(())
    }

    /// Returns whether it has come to its end.
    async fn remove(&mut self, resource: &Resource, cluster: &KubeCluster) -> Result<bool, Error> {
        let (app, tether) = (resource.app()?, tether(resource));
        if resource.is_guard() {
            let is_done = self.let_go(resource, cluster).await?;
            if is_done {
                discard(cluster, &seam::record_of(&app)).await;
            }
            return Ok(is_done);
        }
        let is_loose = |tether: Object| tether.json()["metadata"]["ownerReferences"][0].is_null();
        if resource.is_orphaning()
            || get(cluster, &tether).await.map_err(failed("read", &tether))?.is_some_and(is_loose)
        {
            // A record that stays is harmless, and lets a later apply finish what could not be finished now.
            if self.recover(resource, cluster).await.is_ok() {
                discard(cluster, &seam::record_of(&app)).await;
            }
            return Ok(true);
        }
        // The spec decides, as the record's policy can no longer be changed.
        if resource.is_paused() {
            return Err(Error::Paused);
        }
        let desired =
            seam::desired::destroyed_within(app, resource.sets_that_lose_their_claims()).waiving(Waiver::Paused);
        let waivers = resource.waives(Waiver::OwnersKnown).then_some(Waiver::OwnersKnown);
        let mut session = Session::new(cluster, desired).instance(resource.uid()).waiving(waivers);
        let plan = session.plan().await?;
        Ok(self.apply(resource, &mut session, &plan, &Approval::of(&plan), State::Deleting).await?
            == Some(State::Ready))
    }
}

async fn discard(cluster: &KubeCluster, id: &ObjectRef) {
    if let Ok(Some(object)) = get(cluster, id).await {
        let _ = cluster.send(&Request::delete(&object, "Background")).await;
    }
}

async fn is_going(cluster: &KubeCluster, namespace: &str) -> bool {
    let namespace = get(cluster, &ObjectRef::new("v1", "Namespace", "", namespace)).await;
    matches!(namespace, Ok(Some(namespace)) if namespace.json()["metadata"]["deletionTimestamp"].is_string())
}
