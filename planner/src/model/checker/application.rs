//! Promises 1 and 2 as the application sees them: handover, drain, health, and data that must not come back.

use serde_json::Value;

use super::cluster::{Cluster, Name, is_kept, items, manifest_of, name_of, ordinals, parent, partition, ready_since};
use crate::k8s::object::Object;
use crate::model::journal::Change;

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
    pub fn new(cluster: &Cluster) -> Self {
        Self(cluster.all().filter(|it| it.id().kind == "Database").map(|database| (0, database.clone())).collect())
    }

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
            let claim = cluster.get("PersistentVolumeClaim", &(name.0.clone(), claim.clone()));
            claim.is_some_and(|it| {
                it["metadata"]["deletionTimestamp"].is_null() && banned.contains(cluster.origin_of(it))
            })
        })
    }

    /// A member that this write takes away with the last copy of an acknowledged write, while others are to keep data.
    pub fn lost_write(
        &self,
        Change { before, after }: &Change,
        cluster: &Cluster,
        manifests: &[Object],
    ) -> Option<String> {
        let (old, new) = before.as_ref().zip(after.as_ref())?;
        let leaver = ordinals(old.json()).find(|it| !ordinals(new.json()).contains(it))?;
        let leaver = (old.id().namespace.clone(), format!("{}-{leaver}", old.id().name));
        self.has_last_copy(&leaver, cluster, manifests).then_some(leaver.1)
    }

    pub fn has_last_copy(&self, member: &Name, cluster: &Cluster, manifests: &[Object]) -> bool {
        let Some(View { states: [_, state], .. }) = self.of(member, usize::MAX, manifests) else { return false };
        let is_peer = |pod: &Name| parent(pod).is_some_and(|(set, _)| !state["sets"][&set.1].is_null());
        let is_holder = |pod: &Name| {
            let is_its = |claim: &&Object| claim.id().name.split_once('-').is_some_and(|(_, rest)| rest == pod.1);
            cluster
                .all()
                .filter(is_its)
                .any(|claim| items(&state["data"]["holders"]).contains(cluster.origin_of(claim.json())))
        };
        // Where some members have no claim, the manifests themselves keep the data in memory.
        let has_claims = |set: &Value| !items(&set["spec"]["volumeClaimTemplates"]).is_empty();
        let mut sets = manifests.iter().chain(cluster.sets.values()).filter(|it| it.id().kind == "StatefulSet");
        let is_durable = sets.all(|set| state["sets"][&set.id().name].is_null() || has_claims(set.json()));
        let mut others = cluster.members().map(|(pod, _)| pod).filter(|pod| pod != member && is_peer(pod));
        is_durable && is_holder(member) && !others.any(|pod| is_holder(&pod))
    }

    /// What is left undone for a member that is to stay.
    pub fn loose_end(
        &self,
        cluster: &Cluster,
        manifests: &[Object],
        is_waived: impl Fn(&str) -> bool,
    ) -> Option<String> {
        let mut wanted =
            cluster.members().filter(|(_, set)| manifests.iter().any(|it| it.id().name == set["metadata"]["name"]));
        wanted.find_map(|(pod, _)| {
            let view = self.of(&pod, usize::MAX, manifests)?;
            let member = &view.states[1]["members"][&pod.1];
            let faults = [
                ("join", "not joined", member.is_null() && view.has("join")),
                ("member-ready", "behind", !member.is_null() && !view.is_serving(cluster)),
                ("handover", "in maintenance", member["inMaintenance"] == true),
                ("drain", "draining", member["isDraining"] == true),
                ("drain", "drained", member["isDrained"] == true),
            ];
            let (_, fault, _) = faults.into_iter().find(|(rule, _, holds)| *holds && !is_waived(rule))?;
            Some(format!("{} is left {fault}", pod.1))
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

    fn peers(&self, cluster: &Cluster) -> Vec<Name> {
        let is_peer = |other: &Name| parent(other).is_some_and(|(set, _)| !self.states[1]["sets"][&set.1].is_null());
        cluster.members().map(|(other, _)| other).filter(|it| it != self.pod && is_peer(it)).collect()
    }

    pub fn was_alone(&self, cluster: &Cluster) -> bool {
        self.peers(cluster).iter().all(|it| self.states[0]["members"][&it.1].is_null())
    }

    fn is_unreachable(state: &Value, name: &str) -> bool {
        items(&state["unreachable"]).iter().any(|it| it == name) && !state["members"][name].is_null()
    }

    /// Whether it serves with others, and nothing could be known of it.
    pub fn is_unknown(&self, cluster: &Cluster) -> bool {
        let is_silent = |state: &&Value| state["isSilent"] == true || Self::is_unreachable(state, &self.pod.1);
        self.states.iter().all(is_silent) && !self.was_alone(cluster)
    }

    pub fn has_to_hand_over(&self, cluster: &Cluster, is_leaving: bool) -> bool {
        let leads = |state: &&Value| {
            // A member that has been drained for its replacement holds as little as one that leaves.
            let is_drained = state["members"][&self.pod.1]["isDrained"] == true;
            if self.traits["allHandOver"] == true && !is_leaving && !is_drained {
                state["members"][&self.pod.1]["inMaintenance"] == false
            } else {
                state["leader"] == *self.pod.1
            }
        };
        self.has("handover") && !self.was_alone(cluster) && self.states.iter().all(leads)
    }

    /// The other members whose pods are ready, and that have not caught up or can't be reached.
    pub fn laggards(&self, cluster: &Cluster) -> Vec<Name> {
        let is_behind = |other: &Name| {
            let pod = cluster.pods.get(other).filter(|pod| ready_since(pod).is_some());
            let always = |holds: &dyn Fn(&Value) -> bool| self.states.iter().all(|state| holds(state));
            pod.is_some()
                && always(&|state| state["members"][&other.1]["isDrained"] == false)
                && (always(&|state| !Self::is_synced(state, &other.1, pod))
                    || always(&|state| Self::is_unreachable(state, &other.1)))
        };
        self.peers(cluster).into_iter().filter(is_behind).collect()
    }

    /// A member that is to stay, and whose image is not its manifest's. A partition may keep it so.
    pub fn outdated_peer(&self, cluster: &Cluster, manifests: &[Object]) -> Option<Name> {
        let image = |template: &Value| template["spec"]["containers"][0]["image"].clone();
        self.peers(cluster).into_iter().find(|peer| {
            let Some((manifest, pod)) = manifest_of(peer, manifests).zip(cluster.pods.get(peer)) else { return false };
            let is_outdated =
                cluster.template_of(pod).is_some_and(|it| image(it) != image(&manifest["spec"]["template"]));
            is_outdated && is_kept(peer, manifests) && partition(manifest) == 0
        })
    }
}
