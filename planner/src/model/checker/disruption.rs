//! Promise 2: no step takes a ready member down beyond what the policy and the application allow.
//!
//! A write is judged when it dooms a pod, not when a controller gets round to deleting it. A member that failed after
//! the observation that the write rests on is not held against it, as nobody could have known. One that we took down is.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::application::{Databases, View};
use super::cluster::{Cluster, Name, is_kept, manifest_of, name_of, ordinals, parent, partition, ready_since};
use super::{Actor, dependents, limits};
use crate::k8s::object::Object;
use crate::model::journal::Change;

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
    /// When each member last turned ready, which is `minReadySeconds` before that.
    turned_ready: BTreeMap<Name, usize>,
    /// When each member last went down by no doing of ours.
    failed: BTreeMap<Name, usize>,
    /// When each member's pod was made.
    made: BTreeMap<Name, usize>,
    /// An outsider has changed a set's spec, so its controller may do things that are not our doing.
    outsider_rolled: bool,
    pub databases: Databases,
    pub policy: Value,
    is_destroy: bool,
    /// The UIDs of the pods that were there when the command began.
    earlier_pods: BTreeSet<String>,
    /// Since the plan was made, no pod could have been created.
    pub was_webhook_down: bool,
    pub does_everything_work: bool,
    /// The plan was made at rest, with no departure under way, and nothing has come from outside since.
    pub is_undisturbed: bool,
    /// The Services that a plan has said will lose endpoints, since the application was last at rest.
    pub named_outages: BTreeSet<Name>,
}

/// One pod that a write of ours has doomed.
struct Taking<'a> {
    name: &'a Name,
    doom: Doom,
    observed_at: usize,
    touches_set: bool,
    /// It is someone else's eviction, which the webhook has let through.
    is_admitted: bool,
    were_ready: &'a BTreeSet<Name>,
    doomed: &'a BTreeMap<Name, (String, Doom)>,
}

impl Disruptions {
    pub fn new(cluster: &Cluster) -> Self {
        let mut disruptions = Self { databases: Databases::new(cluster), ..Self::default() };
        let _ = disruptions.after(&BTreeSet::new(), Actor::Outsider, &[], cluster, &[], 0);
        disruptions.outsider_rolled = !disruptions.doomed.is_empty();
        disruptions
    }

    pub fn begin(&mut self, policy: Value, is_destroy: bool, cluster: &Cluster) {
        (self.policy, self.is_destroy) = (policy, is_destroy);
        self.earlier_pods = cluster.pods.values().map(|pod| pod.uid().to_owned()).collect();
    }

    pub fn has_outsider_rolled(&self) -> bool {
        self.outsider_rolled
    }

    pub fn at_rest(&mut self) {
        self.outsider_rolled = false;
        self.named_outages.clear();
    }

    /// Returns the pods that this batch of changes restarts on our behalf, or a promise that it breaks, and how.
    pub fn after(
        &mut self,
        were_ready: &BTreeSet<Name>,
        actor: Actor,
        changes: &[Change],
        cluster: &Cluster,
        manifests: &[Object],
        position: usize,
    ) -> Result<Vec<Name>, (usize, String)> {
        self.databases.see(changes, position);
        let new = changes.iter().filter(|change| change.before.is_none()).filter_map(|change| change.after.as_ref());
        self.made.extend(new.filter(|it| it.id().kind == "Pod").map(|pod| (name_of(pod), position)));
        self.turned_ready.extend(cluster.ready_pods().difference(were_ready).map(|name| (name.clone(), position)));
        let touches_set =
            changes.iter().any(|change| change.after.as_ref().is_some_and(|o| o.id().kind == "StatefulSet"));
        let alters_template = |change: &Change| match (&change.before, &change.after) {
            (Some(old), Some(new)) => old.json()["spec"]["template"] != new.json()["spec"]["template"],
            _ => false,
        };
        self.outsider_rolled |= actor == Actor::Outsider && changes.iter().any(alters_template);
        let doomed: BTreeMap<_, _> = cluster
            .pods
            .iter()
            .filter_map(|(name, pod)| Some((name.clone(), (pod.uid().to_owned(), doom(name, pod, cluster)?))))
            .collect();
        let is_new =
            |(name, (uid, _)): &(&Name, &(String, Doom))| self.doomed.get(*name).is_none_or(|(old, _)| old != uid);
        let newly: Vec<_> = doomed.iter().filter(is_new).collect();
        let (mut restarted, mut verdict) = (Vec::new(), Ok(()));
        for (name, (uid, doom)) in newly {
            let is_first_time = self.ever_doomed.insert(uid.clone());
            match actor {
                Actor::Tool => verdict = Err((2, format!("{} was doomed by a write to its guarded set", name.1))),
                Actor::Us { observed_at } | Actor::Drain { observed_at } => {
                    let taking = Taking {
                        name,
                        doom: *doom,
                        observed_at,
                        touches_set,
                        is_admitted: matches!(actor, Actor::Drain { .. }),
                        were_ready,
                        doomed: &doomed,
                    };
                    if let Some(objection) = self.objection(&taking, cluster, manifests)
                        && !self.is_destroy
                    {
                        verdict = Err(objection);
                    }
                    self.outages.entry(name.clone()).or_insert(Outage { since: position, is_ours: true });
                    let is_restart = cluster.is_member(name) && is_first_time && matches!(actor, Actor::Us { .. });
                    // A write to a set can't be made conditional on its pods, and someone may have deleted this one's predecessor.
                    let is_unseen = touches_set
                        && [&self.failed, &self.made].iter().all(|when| when.get(name) > Some(&observed_at));
                    restarted.extend((is_restart && !is_unseen).then(|| name.clone()));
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
        let down: BTreeSet<_> = unavailable.chain(doomed.keys().cloned()).collect();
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

    /// The promise that it breaks, and how. Each rule is judged alone, so that to waive one leaves the others.
    fn objection(&self, taking: &Taking<'_>, cluster: &Cluster, manifests: &[Object]) -> Option<(usize, String)> {
        let &Taking { name, observed_at, touches_set, .. } = taking;
        let (pod, is_leaving) = (&name.1, !cluster.is_member(name));
        let holds = |rule: &str| !limits::is_waived(&self.policy, rule);
        let database = self.databases.of(name, observed_at, manifests);
        if taking.doom == Doom::Surplus {
            if holds("drain") && database.as_ref().is_some_and(View::is_undrained) {
                return Some((1, format!("{pod} was removed without being drained")));
            }
            // A drain that can't be undone is seen through, whatever the policy has come to say.
            let objection = limits::objection_to_leaving(&self.policy, name, cluster, manifests);
            if let Some(rule) = objection
                && self.is_undisturbed
                && !is_kept(name, manifests)
            {
                return Some((2, format!("{pod} was removed, against the rule {rule}")));
            }
        }
        // Neither a write to a set nor a webhook's yes can be made conditional on a pod's still being unready.
        let is_unseen = |when: &BTreeMap<Name, usize>| when.get(name).is_some_and(|at| *at > observed_at);
        let was_ready = taking.were_ready.contains(name)
            && database.as_ref().is_none_or(|database| database.is_serving(cluster))
            && !(touches_set && (is_unseen(&self.recovered) || self.outages.contains_key(name)))
            && !(taking.is_admitted && is_unseen(&self.turned_ready));
        if !was_ready {
            return None;
        }
        let mut laggards = database.as_ref().map(|database| database.laggards(cluster)).unwrap_or_default();
        laggards.retain(|other| self.failed.get(other).is_none_or(|at| *at <= observed_at));
        let mut down = self.obstacles(taking, cluster, manifests);
        let is_out = |other: &&Name| holds("member-ready") && is_kept(other, manifests) && !down.contains(other);
        down.extend(laggards.iter().filter(is_out).collect::<Vec<_>>());
        let of_the_application = database.and_then(|database| {
            let may_leave_first = manifest_of(name, manifests).is_some_and(|set| partition(set) > 0);
            let is_early = is_leaving && self.is_undisturbed && !may_leave_first && holds("fully-updated");
            if holds("cluster-healthy") && database.is_unknown(cluster) {
                Some(format!("{pod} was taken down while nothing was known of it"))
            } else if holds("handover") && database.has_to_hand_over(cluster, is_leaving) {
                Some(format!("{pod} was taken down without a handover"))
            } else if let Some(other) = laggards.first()
                && holds("cluster-healthy")
            {
                Some(format!("{pod} was taken down before {} was known to have caught up", other.1))
            } else if is_early && let Some(other) = database.outdated_peer(cluster, manifests) {
                Some(format!("{pod} left before {} was updated", other.1))
            } else {
                None
            }
        });
        let of_a_restart =
            || if is_leaving { None } else { self.objection_to_restart(name, &down, cluster, manifests) };
        let objection = limits::objection(&self.policy, name, is_leaving, &down, cluster);
        objection.or(of_the_application).or_else(of_a_restart).map(|objection| (2, objection))
    }

    /// The other members that are out, as far as we could know.
    fn obstacles(&self, taking: &Taking<'_>, cluster: &Cluster, manifests: &[Object]) -> Vec<&Name> {
        let is_obstacle = |(other, outage): &(&Name, &Outage)| {
            // A member that the manifests drop counts only while we have its pod on its way out.
            let is_our_doom = taking.doomed.get(*other).is_some_and(|(uid, doom)| {
                !self.doomed_from_outside.contains(uid)
                    && (*doom != Doom::Outdated || taking.were_ready.contains(*other))
            });
            let is_leaving = is_our_doom && (outage.is_ours || !cluster.is_member(other));
            *other != taking.name
                && (outage.is_ours || outage.since <= taking.observed_at)
                && (is_leaving || is_kept(other, manifests))
        };
        self.outages.iter().filter(is_obstacle).map(|(other, _)| other).collect()
    }

    fn objection_to_restart(
        &self,
        name: &Name,
        down: &[&Name],
        cluster: &Cluster,
        manifests: &[Object],
    ) -> Option<String> {
        let holds = |rule: &str| !limits::is_waived(&self.policy, rule);
        let (set, _) = parent(name)?;
        let template = &cluster.sets.get(&set)?.json()["spec"]["template"];
        let is_forbidden =
            template["spec"]["containers"].to_string().contains("forbidden") && !self.does_everything_work;
        if holds("pod-admitted") && (is_forbidden || self.was_webhook_down) {
            return Some(format!("{} was taken down, though its successor could not be admitted", name.1));
        }
        if holds("disruption-budget") && is_kept(name, manifests) && dependents::is_never_evictable(name, cluster) {
            return Some(format!("{} was taken down past its PodDisruptionBudget", name.1));
        }
        if let Some((_, service)) = dependents::drained_service(name, cluster, manifests, &self.named_outages) {
            return Some(format!("{} was taken down, and Service {service} will not select its successor", name.1));
        }
        // While the budget holds, it is what halts a roll.
        let is_updated = |other: &&&Name| {
            let pod = cluster.pods.get(**other).filter(|pod| !self.earlier_pods.contains(pod.uid()));
            parent(other).is_some_and(|(its, _)| its == set)
                && self.outages.get(**other).is_some_and(|outage| outage.is_ours)
                && pod.is_some_and(|pod| cluster.template_of(pod) == Some(template) && ready_since(pod).is_none())
        };
        if holds("budget") || !holds("updated-ready") || !self.is_undisturbed {
            return None;
        }
        let other = down.iter().find(is_updated)?;
        Some(format!("{} was taken down before {}, which was updated, had turned ready", name.1, other.1))
    }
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
