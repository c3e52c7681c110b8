//! What a worker does for a guard alone: take its sets on, and let them go.

use std::collections::BTreeMap;
use std::time::Duration;

use stsplan_planner::seam;
use stsplan_planner::{Approval, Desired, ObjectRef};
use tokio::time::timeout;

use super::resource::Resource;
use super::roster::Roster;
use super::status::{Report, State};
use super::worker::Worker;
use crate::cluster::get;
use crate::cluster::kube_cluster::KubeCluster;
use crate::error::Error;
use crate::session::Session;

const REGISTRATION_PATIENCE: Duration = Duration::from_secs(10);

impl Worker {
    /// What keeps the guard from starting on its sets. Once it is Ready, no write to them gets past the webhook.
    pub async fn take_on(&self, guard: &Resource) -> Result<Option<Report>, Error> {
        if !guard.is_held() {
            guard.hold(&self.shared.clients.own, true).await?;
        }
        let Some(webhook) = &self.shared.webhook else { return Ok(None) };
        let (namespace, mut sets, mut registered) =
            (guard.id().namespace, guard.set_names(), webhook.registered.subscribe());
        let taken = self.taken_from(guard).await;
        sets.retain(|set| !taken.contains_key(set));
        let has_all = registered.wait_for(|all| sets.iter().all(|set| all.contains(&(namespace.clone(), set.clone()))));
        let message = "the webhook has yet to be registered for its sets; the controller's log says why".into();
        let is_late = timeout(REGISTRATION_PATIENCE, has_all).await.is_err();
        Ok(is_late.then(|| Report { message, ..Report::default() }))
    }

    async fn taken_from(&self, guard: &Resource) -> BTreeMap<String, String> {
        let mut roster = self.shared.roster.subscribe();
        roster.wait_for(|roster| roster.is_complete).await.map(|it| it.taken_from(guard)).unwrap_or_default()
    }

    /// With what a guard has to know of the controller that it runs in.
    pub async fn situate(&self, guard: &Resource, desired: Desired) -> Desired {
        let desired = seam::guard::beside(desired, self.taken_from(guard).await);
        if self.shared.webhook.is_some() { desired } else { seam::guard::without_webhook(desired) }
    }

    /// Ends once another StatefulApp has taken one of a guard's sets, or given one back.
    pub fn change_of_keeper(&self, guard: &Resource) -> impl Future<Output = ()> + Send + use<> {
        let (guard, mut roster) = (guard.is_guard().then(|| guard.clone()), self.shared.roster.subscribe());
        let contested = |guard: &Resource, roster: &Roster| {
            let taken = roster.taken_from(guard);
            guard.set_names().into_iter().filter(|set| taken.contains_key(set)).collect::<Vec<_>>()
        };
        let before = guard.as_ref().map(|guard| contested(guard, &roster.borrow()));
        async move {
            let Some((guard, before)) = guard.zip(before) else { return std::future::pending().await };
            let _ = roster.wait_for(|roster| contested(&guard, roster) != before).await;
        }
    }

    /// Finishes or undoes what is half done, and gives the sets their own strategy back. Returns whether that has ended.
    pub async fn let_go(&mut self, guard: &Resource, cluster: &KubeCluster) -> Result<bool, Error> {
        match self.release(guard, cluster).await {
            // An uninstall takes the account along, if that is in the chart.
            Err(error) if error.is_forbidden() && self.are_at_rest(guard).await => Ok(true),
            result => result,
        }
    }

    async fn release(&mut self, guard: &Resource, cluster: &KubeCluster) -> Result<bool, Error> {
        let shared = self.shared.clone();
        let desired = match guard.open(cluster).await {
            Ok(session) => session.desired,
            Err(_) => seam::desired::unchanged(guard.app()?).instance(guard.uid()),
        };
        let mut session = Session::new(cluster, self.situate(guard, seam::guard::ended(desired)).await);
        session.adapter = shared.adapter.as_deref();
        let plan = session.plan().await?;
        Ok(self.apply(guard, &mut session, &plan, &Approval::of(&plan), State::Deleting).await? == Some(State::Ready))
    }

    async fn are_at_rest(&self, guard: &Resource) -> bool {
        for name in guard.set_names() {
            let id = ObjectRef::new("apps/v1", "StatefulSet", &guard.id().namespace, name);
            let set = get(&self.shared.clients.own, &id).await;
            if !set.is_ok_and(|set| set.is_none_or(|set| !seam::guard::has_wish(set.json()))) {
                return false;
            }
        }
        true
    }
}
