//! Promise 2: no step takes a ready member down beyond what the policy and the application allow.
//!
//! A write is judged when it dooms a pod, not when a controller gets round to deleting it. A member that failed after
//! the observation that the write rests on is not held against it, as nobody could have known. One that we took down is.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::application::Databases;
use super::cluster::{Cluster, Name, name_of, ordinals, parent, ready_since};
use super::{Actor, limits};
use crate::model::Change;
use crate::object::Object;

#[derive(Clone, Copy, PartialEq)]
enum Doom {
    Deleted,
    /// Its ordinal is no longer the set's.
    Surplus,
    /// The set's own rolling update will replace it.
    Outdated,
}

#[derive(Clone, Copy)]
struct Outage {
    since: usize,
    is_ours: bool,
}

#[derive(Clone, Default)]
pub(super) struct Disruptions {
    /// The pods that are going, or that their controller is free to delete.
    doomed: BTreeMap<Name, (String, Doom)>,
    /// The UID of every pod that has been doomed. A controller that lags may delete one after its reprieve.
    ever_doomed: BTreeSet<String>,
    doomed_from_outside: BTreeSet<String>,
    outages: BTreeMap<Name, Outage>,
    /// When each member last became available.
    recovered: BTreeMap<Name, usize>,
    /// When each member last went down by no doing of ours.
    failed: BTreeMap<Name, usize>,
    /// An outsider has changed a set's spec, so its controller may do things that are not our doing.
    outsider_rolled: bool,
    pub databases: Databases,
    pub policy: Value,
}

impl Disruptions {
    pub fn new(cluster: &Cluster) -> Self {
        let mut disruptions = Self::default();
        let _ = disruptions.after(BTreeSet::new(), Actor::Outsider, &[], cluster, &[], 0);
        disruptions.outsider_rolled = !disruptions.doomed.is_empty();
        disruptions
    }

    pub fn has_outsider_rolled(&self) -> bool {
        self.outsider_rolled
    }

    pub fn at_rest(&mut self) {
        self.outsider_rolled = false;
    }

    /// The pods that are ready.
    pub fn before(&self, cluster: &Cluster) -> BTreeSet<Name> {
        cluster.pods.iter().filter(|(_, pod)| ready_since(pod).is_some()).map(|(name, _)| name.clone()).collect()
    }

    /// Returns the pods that this batch of changes restarts on our behalf, or a promise that it breaks, and how.
    pub fn after(
        &mut self,
        were_ready: BTreeSet<Name>,
        actor: Actor,
        changes: &[Change],
        cluster: &Cluster,
        manifests: &[Object],
        position: usize,
    ) -> Result<Vec<Name>, (usize, String)> {
        self.databases.see(changes, position);
        let touches_set =
            changes.iter().any(|change| change.after.as_ref().is_some_and(|o| o.id().kind == "StatefulSet"));
        let alters_template = |change: &Change| match (&change.before, &change.after) {
            (Some(old), Some(new)) => old.json()["spec"]["template"] != new.json()["spec"]["template"],
            _ => false,
        };
        self.outsider_rolled |= actor == Actor::Outsider && changes.iter().any(alters_template);
        let doomed = BTreeMap::from_iter(
            cluster
                .pods
                .iter()
                .filter_map(|(name, pod)| Some((name.clone(), (pod.uid().to_owned(), doom(name, pod, cluster)?)))),
        );
        let is_new =
            |(name, (uid, _)): &(&Name, &(String, Doom))| self.doomed.get(*name).is_none_or(|(old, _)| old != uid);
        let newly = Vec::from_iter(doomed.iter().filter(is_new));
        let (mut restarted, mut verdict) = (Vec::new(), Ok(()));
        for (name, (uid, doom)) in newly {
            let is_first_time = self.ever_doomed.insert(uid.clone());
            match actor {
                Actor::Us { observed_at } => {
                    // A write to a set can't be made conditional on a pod's still being unready.
                    let recovered_unseen = touches_set && self.recovered.get(name).is_some_and(|at| *at > observed_at);
                    let database = self.databases.of(name, observed_at, manifests);
                    let was_ready = were_ready.contains(name)
                        && database.as_ref().is_none_or(|database| database.is_serving(cluster))
                        && !(touches_set && (recovered_unseen || self.outages.contains_key(name)));
                    let is_obstacle = |(other, outage): &(&Name, &Outage)| {
                        // A member that the manifests drop counts only while we have its pod on its way out.
                        let is_our_doom = doomed.get(*other).is_some_and(|(uid, doom)| {
                            !self.doomed_from_outside.contains(uid)
                                && (*doom != Doom::Outdated || were_ready.contains(*other))
                        });
                        let is_leaving = is_our_doom && (outage.is_ours || !cluster.is_member(other));
                        *other != name
                            && (outage.is_ours || outage.since <= observed_at)
                            && (is_leaving || is_kept(other, manifests))
                    };
                    let down = Vec::from_iter(self.outages.iter().filter(is_obstacle).map(|(other, _)| other));
                    let is_leaving = !cluster.is_member(name);
                    let objection = limits::objection(&self.policy, name, is_leaving, &down, cluster);
                    let database = database.filter(|_| self.policy["waive"].is_null());
                    let failed_unseen = |other: &Name| self.failed.get(other).is_some_and(|at| *at > observed_at);
                    let objection =
                        objection.or_else(|| database.as_ref()?.objection(cluster, is_leaving, failed_unseen));
                    if *doom == Doom::Surplus && database.is_some_and(|database| database.is_undrained()) {
                        verdict = Err((1, format!("{} was removed without being drained", name.1)));
                    } else if let Some(objection) = objection.filter(|_| was_ready) {
                        verdict = Err((2, objection));
                    }
                    self.outages.entry(name.clone()).or_insert(Outage { since: position, is_ours: true });
                    restarted.extend((cluster.is_member(name) && is_first_time).then(|| name.clone()));
                }
                Actor::Cluster
                    if *doom == Doom::Deleted
                        && is_first_time
                        && !self.outsider_rolled
                        && were_ready.contains(name) =>
                {
                    verdict = Err((2, format!("{} was deleted by the cluster, as a side effect", name.1)));
                }
                Actor::Outsider => self.doomed_from_outside.extend([uid.clone()]),
                Actor::Cluster => {}
            }
        }
        let unavailable = cluster.members().map(|(name, _)| name).filter(|name| !cluster.is_available(name));
        let down = BTreeSet::from_iter(unavailable.chain(doomed.keys().cloned()));
        for name in self.outages.keys().filter(|name| !down.contains(*name)) {
            self.recovered.insert(name.clone(), position);
        }
        self.outages.retain(|name, _| down.contains(name));
        for name in down {
            self.outages.entry(name).or_insert_with_key(|name| {
                self.failed.insert(name.clone(), position);
                Outage { since: position, is_ours: false }
            });
        }
        self.doomed = doomed;
        verdict.map(|()| restarted)
    }
}

fn is_kept(member: &Name, manifests: &[Object]) -> bool {
    parent(member).is_some_and(|(set, ordinal)| {
        let manifest =
            manifests.iter().find(|manifest| manifest.id().kind == "StatefulSet" && name_of(manifest) == set);
        manifest.is_some_and(|m| m.json()["spec"]["replicas"].is_null() || ordinals(m.json()).contains(&ordinal))
    })
}

fn doom(name: &Name, pod: &Object, cluster: &Cluster) -> Option<Doom> {
    if !pod.json()["metadata"]["deletionTimestamp"].is_null() {
        return Some(Doom::Deleted);
    }
    let (set, ordinal) = parent(name)?;
    let set = cluster.sets.get(&set)?.json();
    let (members, strategy) = (ordinals(set), &set["spec"]["updateStrategy"]);
    if !members.contains(&ordinal) {
        return Some(Doom::Surplus);
    }
    let is_in_reach = ordinal - members.start >= strategy["rollingUpdate"]["partition"].as_u64().unwrap_or(0);
    let is_outdated = || cluster.template_of(pod) != Some(&set["spec"]["template"]);
    (strategy["type"] != "OnDelete" && is_in_reach && is_outdated()).then_some(Doom::Outdated)
}
