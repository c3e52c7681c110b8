//! Promises 1 and 2 as the application sees them: handover, drain, health, and data that must not come back.

use serde_json::Value;

use super::cluster::{Cluster, Name, items, name_of, ordinals, parent, ready_since};
use crate::model::Change;
use crate::object::Object;

/// Each state of each `Database`, with its place in the history.
#[derive(Clone, Default)]
pub(super) struct Databases(Vec<(usize, Object)>);

/// The database of one pod.
pub(super) struct View<'a> {
    pod: &'a Name,
    traits: &'a Value,
    /// When we last looked, and now. What was different when we looked is not held against us.
    states: [&'a Value; 2],
}

impl Databases {
    pub fn see(&mut self, changes: &[Change], position: usize) {
        let new = changes.iter().filter_map(|change| change.after.as_ref()).filter(|it| it.id().kind == "Database");
        self.0.extend(new.map(|database| (position, database.clone())));
    }

    fn state(&self, set: &Name, position: usize) -> Option<&Value> {
        let has_set = |it: &Object| it.id().namespace == set.0 && !it.json()["spec"]["sets"][&set.1].is_null();
        let (_, database) = self.0.iter().rev().find(|(at, database)| *at <= position && has_set(database))?;
        Some(&database.json()["spec"]).filter(|state| state["isFormed"] == true)
    }

    /// Whether a pod's application has yet to take it in, or has put it out.
    pub fn lacks(&self, pod: &Name) -> bool {
        let set = parent(pod).map(|(set, _)| set.1).unwrap_or_default();
        let mut states = self.0.iter().rev().map(|(_, database)| &database.json()["spec"]);
        states.find(|it| !it["sets"][&set].is_null()).is_some_and(|it| it["members"][&pod.1]["isDrained"] != false)
    }

    /// Whether a member has come to lead since this place in the history.
    pub fn was_elected(&self, name: &str, position: usize) -> bool {
        let states = self.0.iter().filter(|(_, it)| !it.json()["spec"]["members"][name].is_null());
        let (before, since): (Vec<_>, Vec<_>) = states.partition(|(at, _)| *at <= position);
        let leads = |(_, database): &&(usize, Object)| database.json()["spec"]["leader"] == name;
        !before.last().is_some_and(leads) && since.iter().any(leads)
    }

    /// `None` without a database, or if the manifests leave it no member.
    pub fn of<'a>(&'a self, pod: &'a Name, observed_at: usize, manifests: &[Object]) -> Option<View<'a>> {
        let (set, _) = parent(pod)?;
        let now = self.state(&set, usize::MAX)?;
        let is_kept = |it: &Object| {
            it.id().kind == "StatefulSet" && !now["sets"][&it.id().name].is_null() && !ordinals(it.json()).is_empty()
        };
        let states = [self.state(&set, observed_at).unwrap_or(&Value::Null), now];
        manifests.iter().any(is_kept).then(|| View { pod, traits: &now["sets"][&set.1], states })
    }

    /// A member that this write of ours adds, on a claim whose data has been put out for good.
    pub fn revival(&self, Change { before, after }: &Change, cluster: &Cluster) -> Option<String> {
        let set = after.as_ref().filter(|set| set.id().kind == "StatefulSet")?;
        let (name, old) = (name_of(set), before.as_ref().or(cluster.sets.get(&name_of(set))));
        let banned = items(&self.state(&name, usize::MAX)?["banned"]);
        let added = ordinals(set.json()).filter(|it| old.is_none_or(|old| !ordinals(old.json()).contains(it)));
        let templates =
            items(&set.json()["spec"]["volumeClaimTemplates"]).iter().filter_map(|it| it["metadata"]["name"].as_str());
        let mut claims =
            added.flat_map(|ordinal| templates.clone().map(move |it| format!("{it}-{}-{ordinal}", set.id().name)));
        claims.find(|claim| {
            let claim =
                cluster.get("PersistentVolumeClaim", &(name.0.clone(), claim.clone())).map(|it| &it["metadata"]);
            claim.is_some_and(|claim| claim["deletionTimestamp"].is_null() && banned.contains(&claim["uid"]))
        })
    }

    /// What is left undone for a member that is to stay.
    pub fn loose_end(&self, cluster: &Cluster, manifests: &[Object]) -> Option<String> {
        cluster.members().find_map(|(pod, _)| {
            let member = &self.of(&pod, usize::MAX, manifests)?.states[1]["members"][&pod.1];
            let flag = ["inMaintenance", "isDraining", "isDrained"].into_iter().find(|flag| member[flag] == true);
            let fault = if member.is_null() { Some("not joined") } else { flag };
            fault.map(|fault| format!("{} is left as: {fault}", pod.1))
        })
    }
}

impl View<'_> {
    fn has(&self, hook: &str) -> bool {
        items(&self.traits["hooks"]).iter().any(|it| it == hook)
    }

    fn is_synced(state: &Value, name: &str, pod: Option<&Object>) -> bool {
        pod.is_some_and(|pod| state["members"][name]["synced"] == pod.uid())
    }

    pub fn is_serving(&self, cluster: &Cluster) -> bool {
        self.states.iter().all(|state| Self::is_synced(state, &self.pod.1, cluster.pods.get(self.pod)))
    }

    pub fn is_undrained(&self) -> bool {
        let holds_data = |state: &&Value| state["members"][&self.pod.1]["isDrained"] == false;
        self.has("drain") && self.states.iter().all(holds_data)
    }

    /// Why a member that is serving should not have been taken down.
    pub fn objection(
        &self,
        cluster: &Cluster,
        is_leaving: bool,
        failed_unseen: impl Fn(&Name) -> bool,
    ) -> Option<String> {
        let name = &self.pod.1;
        let is_peer = |other: &Name| parent(other).is_some_and(|(set, _)| !self.states[1]["sets"][&set.1].is_null());
        let peers =
            Vec::from_iter(cluster.members().map(|(other, _)| other).filter(|it| it != self.pod && is_peer(it)));
        let leads = |state: &&Value| match self.traits["allHandOver"] == true && !is_leaving {
            true => state["members"][name]["inMaintenance"] == false,
            false => state["leader"] == *name,
        };
        if self.has("handover")
            && peers.iter().any(|it| !self.states[0]["members"][&it.1].is_null())
            && self.states.iter().all(leads)
        {
            return Some(format!("{name} was taken down without a handover"));
        }
        let is_behind = |other: &&Name| {
            let pod = cluster.pods.get(*other).filter(|pod| ready_since(pod).is_some());
            let lags = |state: &&Value| {
                state["members"][&other.1]["isDrained"] == false && !Self::is_synced(state, &other.1, pod)
            };
            pod.is_some() && !failed_unseen(other) && self.states.iter().all(lags)
        };
        peers.iter().find(is_behind).map(|other| format!("{name} was taken down before {} had caught up", other.1))
    }
}
