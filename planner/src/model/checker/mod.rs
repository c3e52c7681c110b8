//! Judges a history of cluster states against the promises.
//!
//! It shares no logic with the planner. It reads raw objects with its own code, and takes plans only as claims to be
//! held against what happened.

mod application;
mod cluster;
mod dependents;
mod disruption;
mod guard;
mod limits;
mod outcome;
mod pace;
mod plans;
mod volumes;
mod writes;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use serde_json::Value;

use self::cluster::{Cluster, Name, items, name_of};
use self::disruption::Disruptions;
use self::pace::Pace;
use self::volumes::Contents;
use super::journal::Change;
use crate::k8s::object::Object;
use crate::plan::Plan;
use crate::plan::step::{Action, Step};

/// A broken promise.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Violation {
    /// The promise's number, from 1 to 8.
    pub promise: usize,
    /// What happened.
    pub message: String,
    /// How many lines of the history lead up to it.
    pub(crate) position: usize,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NAMES: [&str; 8] = [
            "no data loss",
            "bounded disruption",
            "refuse before writing",
            "crash anywhere",
            "it does what it showed",
            "quiet at rest",
            "deterministic",
            "no secret is printed",
        ];
        let name = NAMES.get(self.promise.wrapping_sub(1)).unwrap_or(&"");
        write!(f, "promise {} ({name}): {}", self.promise, self.message)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Actor {
    /// With the place in the history of the observation that the write rests on.
    Us {
        observed_at: usize,
    },
    /// An eviction that the webhook has let through, on such an observation.
    Drain {
        observed_at: usize,
    },
    /// Whoever writes a guarded set.
    Tool,
    Cluster,
    Outsider,
}

/// Whether each member is ready, at one moment.
pub(super) type Frame = Arc<BTreeMap<Name, bool>>;

/// What the user has run.
#[derive(Clone, PartialEq)]
pub(super) enum Command {
    Apply {
        prunes: bool,
    },
    /// With the UIDs of the pods to replace, and for `replace` those of the claims.
    Restart {
        pods: BTreeSet<String>,
        replaced: BTreeSet<String>,
    },
    Destroy {
        deletes_claims: bool,
    },
    /// The removal of a guard, after which Kubernetes rolls as it will.
    Unguard,
}

#[derive(Clone)]
pub(super) struct Checker {
    cluster: Cluster,
    disruptions: Disruptions,
    contents: Contents,
    pub pace: Pace,
    /// When the command began, a move was on record, and its switch had begun.
    was_moving: bool,
    was_switching: bool,
    /// The pods whose moves were on record when the plan was made.
    moving: Vec<String>,
    manifests: Vec<Object>,
    command: Command,
    /// The policy pauses the application, and no recreate or move was under way when the command began.
    is_paused: bool,
    has_outsider_scaled: bool,
    /// The garbage collector may take a claim some time after the run that let it.
    has_waived_owners: bool,
    /// A destroy has warned that it forgets the hooks that have yet to run.
    pub has_forgotten_debts: bool,
    /// When each claim that an outsider has made appeared.
    outside_claims: BTreeMap<Name, usize>,
    /// Those of them that came after the observation on which we deleted an object. Nobody could have known of them.
    unseen_claims: BTreeSet<Name>,
    plan: Option<Plan>,
    shown_at: usize,
    performed: Vec<Step>,
    /// The members that came to lead between the plan and their restart.
    put_off: BTreeSet<String>,
    /// The plan's pods that neither their set nor their cluster had when it was shown.
    strangers: BTreeSet<String>,
    /// Claims that some plan has named, and sets that some manifest has allowed to lose claims.
    named_claims: BTreeSet<Name>,
    sets_that_delete: BTreeSet<Name>,
    /// What outsiders have annotated.
    annotated: BTreeSet<Name>,
    /// How often we have taken down each pod for the present manifests, since the last outside event.
    restarts: BTreeMap<Name, u32>,
    /// When the tool last took an outside edit back. A restart that rests on an earlier observation is for that edit.
    asked_anew_at: usize,
    /// Whether nothing was in motion when the plan was made, and nothing has come from outside since.
    is_calm: bool,
    /// Whether no member was halfway into or out of its application then. If one was, the order of the steps may change.
    was_whole: bool,
    /// Counts the batches of changes.
    position: usize,
    last_fault: usize,
    writes: usize,
    history: Vec<String>,
    /// Each member's readiness, whenever that of any changes.
    frames: Vec<Frame>,
    violation: Option<Violation>,
}

impl Checker {
    pub fn new<'a>(objects: impl Iterator<Item = &'a Object>, now: i64) -> Self {
        let cluster = Cluster::new(objects, now);
        let sets_that_delete =
            cluster.sets.iter().filter(|(_, set)| deletes_claims(set.json())).map(|(name, _)| name.clone());
        Self {
            sets_that_delete: sets_that_delete.collect(),
            disruptions: Disruptions::new(&cluster),
            frames: vec![cluster.readiness().into()],
            cluster,
            contents: Contents::default(),
            pace: Pace::default(),
            was_moving: false,
            was_switching: false,
            moving: Vec::new(),
            manifests: Vec::new(),
            command: Command::Apply { prunes: false },
            is_paused: false,
            has_outsider_scaled: false,
            has_waived_owners: false,
            has_forgotten_debts: false,
            outside_claims: BTreeMap::new(),
            unseen_claims: BTreeSet::new(),
            plan: None,
            shown_at: 0,
            performed: Vec::new(),
            put_off: BTreeSet::new(),
            strangers: BTreeSet::new(),
            named_claims: BTreeSet::new(),
            annotated: BTreeSet::new(),
            restarts: BTreeMap::new(),
            asked_anew_at: 0,
            is_calm: true,
            was_whole: true,
            position: 0,
            last_fault: 0,
            writes: 0,
            history: Vec::new(),
            violation: None,
        }
    }

    pub fn violation(&self) -> Option<&Violation> {
        self.violation.as_ref()
    }

    pub fn history(&self) -> &[String] {
        &self.history
    }

    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    pub fn planned_steps(&self) -> usize {
        self.plan.as_ref().map_or(0, |plan| plan.steps.len())
    }

    pub fn writes(&self) -> usize {
        self.writes
    }

    pub fn position(&self) -> usize {
        self.position
    }

    pub fn has_moved_since(&self, position: usize) -> bool {
        self.position > position
    }

    pub fn was_disturbed_since(&self, position: usize) -> bool {
        self.last_fault > position
    }

    fn broken(&mut self, promise: usize, message: String) {
        if self.violation.is_none() {
            self.violation = Some(Violation { promise, message, position: self.history.len() });
            self.history.push(format!("promise {promise} is broken here"));
        }
    }

    fn record(&self) -> Value {
        let record = self.cluster.all().find_map(|object| object.json()["data"]["record.json"].as_str());
        serde_json::from_str(record.unwrap_or_default()).unwrap_or_default()
    }

    /// The procedures that the application's record has as under way.
    fn procedures(&self) -> Value {
        self.record()["procedures"].take()
    }

    /// Whether the webhook has lately let an eviction begin, which may yet come or be given up.
    fn awaits_an_eviction(&self) -> bool {
        let values = |map: &Value| map.as_object().into_iter().flat_map(|it| it.values()).cloned().collect::<Vec<_>>();
        let mut deadlines = values(&self.record()["notes"]).into_iter().flat_map(|notes| values(&notes["evictions"]));
        deadlines.any(|until| until.as_i64() > Some(self.cluster.now))
    }

    fn is_departure_on_record(&self) -> bool {
        let procedures = self.procedures();
        let mut begun = procedures["members"].as_object().into_iter().flat_map(|sets| sets.values()).flat_map(items);
        begun.any(|begun| begun["stage"] == "drain" || begun["stage"] == "scale-down")
    }

    pub fn begin<'a>(&mut self, command: Command, manifests: impl Iterator<Item = &'a Object>, policy: Value) {
        self.manifests = match command {
            Command::Restart { .. } => self.cluster.sets.values().cloned().collect(),
            Command::Apply { .. } | Command::Destroy { .. } | Command::Unguard => manifests.cloned().collect(),
        };
        let moves = self.procedures()["moves"].take();
        (self.was_moving, self.was_switching) = (!moves.is_null(), moves.to_string().contains("switchingUnder"));
        self.is_paused = policy["paused"] == true
            && !self.was_moving
            && command != Command::Unguard
            && !limits::is_waived(&policy, "paused")
            && self.procedures()["recreate"].is_null();
        self.restarts.clear();
        self.pace = Pace::begin(self.record()["roll"]["isPastCanary"] == true);
        self.sets_that_delete.extend(self.manifests.iter().filter(|m| deletes_claims(m.json())).map(name_of));
        let discards = |set: &&Object| {
            items(&policy["sets"])
                .iter()
                .any(|it| it["name"] == set.id().name && it["claims"]["whenReused"] == "Delete")
        };
        self.sets_that_delete.extend(self.manifests.iter().filter(discards).map(name_of));
        self.has_waived_owners |= limits::is_waived(&policy, "owners-known");
        let name = match command {
            Command::Apply { .. } => "apply",
            Command::Restart { ref replaced, .. } if !replaced.is_empty() => "replace",
            Command::Restart { .. } => "restart",
            Command::Destroy { .. } => "destroy",
            Command::Unguard => "remove the guard",
        };
        let waivers = items(&policy["waive"]).iter().filter_map(Value::as_str).map(|rule| format!(" --waive {rule}"));
        self.history.push(name.to_owned() + &waivers.collect::<String>());
        self.disruptions.begin(policy, matches!(command, Command::Destroy { .. } | Command::Unguard), &self.cluster);
        self.command = command;
    }

    pub fn healed(&mut self) {
        self.disruptions.was_webhook_down = false;
        self.fault("what has failed may recover".into());
    }

    pub fn mend_the_world(&mut self) {
        self.disruptions.does_everything_work = true;
        self.fault("every image and every volume works".into());
    }

    /// An outside edit has been carried out, as the tool's answer to it had to wait. That answer is a roll of its own.
    pub fn asked_anew(&mut self) {
        self.restarts.clear();
        self.pace = Pace::default();
        self.fault("the tool takes an outside edit back".into());
        self.asked_anew_at = self.position;
    }

    pub fn note(&mut self, what: &str) {
        self.history.push(what.into());
    }

    pub fn fault(&mut self, what: String) {
        self.history.push(format!("fault: {what}"));
        (self.is_calm, self.disruptions.is_undisturbed) = (false, false);
        self.position += 1;
        self.last_fault = self.position;
    }

    pub fn superseded(&mut self) {
        self.history.push("stops, as the record is not as it left it".into());
        if self.is_calm {
            self.broken(4, "with no outside event, it took its own record for another run's".into());
        }
    }

    /// Whether every member is available, no procedure is under way, and none of these steps restarts a pod again.
    pub fn is_whole_before(&self, steps: &[Step]) -> bool {
        let is_repeated = |step: &Step| {
            step.action == Action::Bounce
                && self.restarts.contains_key(&(step.target.namespace.clone(), step.target.name.clone()))
        };
        // A move whose member is back has ended, though the record has yet to say so.
        let mut procedures = self.procedures();
        let moves = procedures.as_object_mut().and_then(|all| all.remove("moves")).unwrap_or_default();
        self.cluster.members().all(|(name, _)| self.cluster.is_available(&name))
            && procedures.as_object().is_none_or(|all| all.is_empty())
            && moves.as_object().is_none_or(|all| all.values().all(|it| !it["switchingUnder"].is_null()))
            && !steps.iter().any(is_repeated)
    }

    pub fn looped(&mut self) {
        self.broken(4, "it goes round and round without converging".into());
    }

    pub fn see(&mut self, actor: Actor, changes: Vec<Change>, now: i64) {
        if changes.is_empty() && now == self.cluster.now {
            return;
        }
        self.position += 1;
        let were_ready = self.cluster.ready_pods();
        self.cluster.now = now;
        for change in &changes {
            self.judge(actor, change);
            self.cluster.update(change);
        }
        let verdict =
            self.disruptions.after(&were_ready, actor, &changes, &self.cluster, &self.manifests, self.position);
        match verdict {
            Ok(_) if self.command == Command::Unguard => {}
            Ok(taken) => {
                for pod in taken {
                    self.judge_pace(&pod, were_ready.contains(&pod));
                    self.judge_restart(pod);
                }
            }
            Err((promise, message)) => self.broken(promise, message),
        }
        let is_from_outside = matches!(actor, Actor::Outsider | Actor::Drain { .. }) && !changes.is_empty();
        if is_from_outside || matches!(actor, Actor::Us { observed_at } if observed_at < self.asked_anew_at) {
            self.restarts.clear();
        }
        if changes.iter().any(|change| {
            change.after.iter().chain(&change.before).any(|o| ["Pod", "StatefulSet"].contains(&&*o.id().kind))
        }) {
            let frame = Arc::new(self.cluster.readiness());
            if self.frames.last() != Some(&frame) {
                let differs = |(name, ready): &(&Name, &bool)| {
                    self.frames.last().and_then(|last| last.get(*name)) != Some(*ready)
                };
                let lines = frame
                    .iter()
                    .filter(differs)
                    .map(|(name, ready)| format!("{} is {}", name.1, if *ready { "ready" } else { "down" }));
                self.history.extend(lines.collect::<Vec<_>>());
                self.frames.push(frame);
            }
        }
    }
}

fn deletes_claims(set: &Value) -> bool {
    let policy = &set["spec"]["persistentVolumeClaimRetentionPolicy"];
    (policy["whenDeleted"] == "Delete" || policy["whenScaled"] == "Delete")
        && !items(&set["spec"]["volumeClaimTemplates"]).is_empty()
}
