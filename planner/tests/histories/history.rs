//! Playing a tree of histories, and judging how each ends.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use stsplan_planner::model::World;
use stsplan_planner::policy::Waiver;
use stsplan_planner::seam;
use stsplan_planner::seam::model::{Denial, Fault, Outcome, Tool, Trial};
use stsplan_planner::{App, Desired, Object, Observed, Query, Refusal, plan};

use crate::generator::{Change, Command, Tree};
use crate::scenario::{AppSpec, desired};
use crate::{refusals, stalls};

pub type Counts = BTreeMap<String, u64>;

pub fn add(counts: &mut Counts, more: impl IntoIterator<Item = (String, u64)>) {
    more.into_iter().for_each(|(what, count)| *counts.entry(what).or_default() += count);
}

/// A history, as its last command left it.
#[derive(Clone)]
pub struct History {
    pub trial: Trial,
    pub app: AppSpec,
    earlier_app: AppSpec,
    pub command: Command,
    /// Those that have led to it.
    changes: Vec<Change>,
    pub waiver: Option<Waiver>,
    /// Some policy of this history has let volumes be moved, so that a template may shrink ahead of its claims.
    has_asked_for_moves: bool,
    /// The cluster was at rest when the last command began, and no fault has struck it.
    pub is_undisturbed: bool,
    /// The pods that a `replace` names.
    pub replaced: Vec<String>,
    outcome: Outcome,
    refusals: Vec<Refusal>,
    pub tool: Option<Tool>,
    /// The size of each claim template when it was last seen, by its set's name and its own.
    sizes: BTreeMap<(String, String), u32>,
    /// The same, with each size that it has been grown from.
    pub grown_from: BTreeSet<((String, String), u32)>,
    /// And with each that a growth has been asked from, though that may have been cut short.
    asked_from: BTreeSet<((String, String), u32)>,
}

impl History {
    /// Without what a move makes: its copier, and its scratch and retired claims.
    pub fn all(&self, kind: &str) -> Vec<Object> {
        let is_of_a_move = |name: &str| name.contains(".new-") || name.contains(".old-") || name.ends_with("-copy");
        self.listed(kind).into_iter().filter(|object| !is_of_a_move(&object.id().name)).collect()
    }

    fn listed(&self, kind: &str) -> Vec<Object> {
        let api_version = match kind {
            "StatefulSet" | "ControllerRevision" => "apps/v1",
            "PodDisruptionBudget" => "policy/v1",
            "Database" => "model.stsplan.dev/v1",
            _ => "v1",
        };
        self.trial.world().list(&Query::all(api_version, kind, "default"))
    }

    pub fn record(&self) -> Value {
        let record = self.all("ConfigMap").into_iter().find(|it| it.id().name == "stsplan.db");
        record
            .map_or(Value::Null, |it| serde_json::from_str(it.json()["data"]["record.json"].as_str().unwrap()).unwrap())
    }

    /// The live sets, and one that has been deleted in order to be made anew.
    pub fn sets(&self) -> Vec<Value> {
        let mut sets: Vec<_> = self.all("StatefulSet").iter().map(|set| set.json().clone()).collect();
        let old = self.record()["procedures"]["recreate"]["old"].take();
        if old["kind"] == "StatefulSet" && sets.iter().all(|set| set["metadata"]["name"] != old["metadata"]["name"]) {
            sets.push(old);
        }
        sets
    }

    /// The ordinals of a set's members that the record has as on their way out.
    pub fn departures(&self, set: &str) -> Vec<u32> {
        let begun = self.record()["procedures"]["members"][format!("StatefulSet/default/{set}")].take();
        let departing =
            begun.as_array().into_iter().flatten().filter(|it| it["stage"] == "drain" || it["stage"] == "scale-down");
        departing.map(|it| it["member"].as_u64().unwrap() as u32).collect()
    }

    pub fn is_an_apply(&self) -> bool {
        matches!(self.command, Command::Apply(_) | Command::Revert)
    }

    pub fn when_changed(&self) -> Option<&'static str> {
        self.app.policy.as_ref()?.when_changed
    }

    fn state(&self) -> Vec<Value> {
        let kinds = ["StatefulSet", "ControllerRevision", "Pod", "PersistentVolumeClaim", "ConfigMap"];
        kinds.iter().flat_map(|kind| self.listed(kind)).map(|object| object.json().clone()).collect()
    }

    fn run(&mut self, faults: &[(usize, Fault)]) -> Result<(), String> {
        let app = App::new("db", "default").unwrap();
        let goal = match self.command {
            Command::Apply(_) | Command::Revert if self.tool.is_some() => self.guard(),
            Command::Destroy { .. } if self.tool.is_some() => seam::guard::ended(self.guard()),
            Command::Apply(_) | Command::Revert => desired(&self.app.manifests()),
            Command::Restart => seam::desired::restarted(app, &observed(self.state())),
            Command::Replace(_) => match Desired::replaced(app.clone(), &self.replaced, &observed(self.state())) {
                Ok(goal) => goal,
                // The command ends there, as a pod is no member.
                Err(_) => {
                    self.outcome = Outcome::Converged;
                    return Ok(());
                }
            },
            Command::Destroy { deletes_claims: true } => Desired::destroyed_with_claims(app),
            Command::Destroy { deletes_claims: false } => Desired::destroyed(app),
        };
        let goal = self.waiver.into_iter().fold(goal, Desired::waiving);
        let mut deployed = self.deploy(&goal);
        // A tool that is told to try again does so once the controller has had a turn, in which a template may grow.
        if matches!(&deployed, Err((Outcome::Stalled(waits), _)) if waits[0].0 == "busy") {
            self.trial.apply(&goal, faults);
            self.follow_sizes().map_err(|what| self.failure(what))?;
            deployed = self.deploy(&goal);
        }
        (self.outcome, self.refusals) = match deployed {
            Ok(()) => (self.trial.apply(&goal, faults), self.trial.refusals().to_vec()),
            Err(ending) => ending,
        };
        self.resume(&goal);
        match self.trial.violation() {
            Some(violation) => Err(violation.to_string()),
            None => self.follow_sizes(),
        }
        .map_err(|what| self.failure(what))
    }

    /// A person resumes each roll that has stopped at a canary or a crash. There is at most one stop for each pod.
    fn resume(&mut self, goal: &Desired) {
        for _ in 0..2 * self.all("Pod").len() {
            let Outcome::Stalled(waits) = &self.outcome else { return };
            if !waits.iter().any(|(code, _)| ["canary", "pod-crashed"].contains(code)) {
                return;
            }
            let resumed = seam::Present::new(goal, &observed(self.state())).resuming(goal.clone());
            (self.outcome, self.refusals) = (self.trial.apply(&resumed, &[]), self.trial.refusals().to_vec());
        }
    }

    fn guard(&self) -> Desired {
        let mut document = self.app.manifests().pop().unwrap();
        document["spec"]["guard"] = true.into();
        desired(&[document]).instance("the guard")
    }

    /// The tool's part of an apply.
    fn deploy(&mut self, guard: &Desired) -> Result<(), (Outcome, Vec<Refusal>)> {
        let Some(tool) = self.tool.filter(|_| self.is_an_apply()) else { return Ok(()) };
        let manifests = self.app.manifests().into_iter().filter(|it| it["kind"] != "StatefulApp").map(as_rendered);
        let manifests: Vec<_> = manifests.collect();
        self.trial.deploy(guard, tool, &manifests).map_err(|denial| match denial {
            Denial::Refused(refusals) => (Outcome::Refused, refusals),
            Denial::Error(error) if error.code == 429 => (Outcome::Stalled(vec![("busy", error.message)]), Vec::new()),
            Denial::Error(error) if error.message.contains("not signed") => (Outcome::Refused, Vec::new()),
            Denial::Error(error) => (Outcome::Stalled(vec![("denied", error.message)]), Vec::new()),
        })
    }

    fn failure(&self, what: String) -> String {
        let changes: Vec<_> = self.changes.iter().map(|change| format!("{change:?}")).collect();
        format!("{what}\n{}\n{}", self.trial.history().join("\n"), changes.join("\n"))
    }

    fn follow_sizes(&mut self) -> Result<(), String> {
        for (set, (name, wanted)) in self.app.sets.iter().flat_map(|set| set.claims.iter().map(move |it| (set, it))) {
            let template = (set.name.to_owned(), (*name).to_owned());
            self.asked_from.extend(self.sizes.get(&template).filter(|old| *old < wanted).map(|old| (template, *old)));
        }
        self.has_asked_for_moves |= self.when_changed().is_some();
        let sets = self.sets();
        self.grown_from.retain(|((name, _), _)| sets.iter().any(|set| set["metadata"]["name"] == *name));
        let sizes: BTreeMap<_, _> = sets.iter().flat_map(refusals::template_sizes).collect();
        for (template, new) in &sizes {
            let Some(old) = self.sizes.get(template) else { continue };
            if new > old {
                self.grown_from.insert((template.clone(), *old));
            } else if new < old
                && !self.has_asked_for_moves
                && !self.asked_from.contains(&(template.clone(), *new))
                && self.has_larger_volume(template, *new)
            {
                return Err(format!("promise 3: {template:?} has shrunk from {old}Gi to {new}Gi with no refusal"));
            }
        }
        self.sizes = sizes;
        Ok(())
    }

    fn has_larger_volume(&self, (set, template): &(String, String), size: u32) -> bool {
        let is_its = |claim: &Object| {
            claim.id().name.rsplit_once('-').is_some_and(|(stem, _)| stem == format!("{template}-{set}"))
        };
        let capacity = |claim: &Object| refusals::mebibytes(&claim.json()["status"]["capacity"]["storage"]);
        self.all("PersistentVolumeClaim").iter().any(|claim| is_its(claim) && capacity(claim) > size << 10)
    }

    /// Runs the command once more, with whatever has failed mended.
    fn again(&self, prepare: impl FnOnce(&mut Self)) -> Result<Self, String> {
        let mut history = self.clone();
        history.trial.heal();
        prepare(&mut history);
        history.run(&[]).map(|()| history)
    }

    /// Whatever has happened, one more run has to get there. Says how the history ends.
    fn judge(&self) -> Result<String, String> {
        if !matches!(self.outcome, Outcome::Abandoned | Outcome::Stalled(_)) {
            return self.ending().map(String::from);
        }
        let last = self.again(|_| {})?;
        let ending = last.ending()?;
        let Outcome::Stalled(waits) = &last.outcome else { return Ok(ending.into()) };
        if stalls::with_good_images(&last, waits).is_none() {
            // If the images or the volumes are the cause, then the same command gets there once they work.
            last.again(|history| history.trial.mend_the_world())?.ending_by(stalls::with_good_images)?;
        }
        // And good manifests get there, unless the stall is one of those that a revert does not end.
        let good = last.again(|history| {
            (history.app, history.command, history.waiver) = (history.app.mended(), Command::Revert, None);
        })?;
        good.ending().map(|_| format!("stalled, as {ending}"))
    }

    fn ending(&self) -> Result<&'static str, String> {
        self.ending_by(stalls::excuse)
    }

    fn ending_by(&self, excuse: fn(&Self, &[stalls::Wait]) -> Option<&'static str>) -> Result<&'static str, String> {
        match &self.outcome {
            Outcome::Converged => Ok("converged"),
            Outcome::Refused => match self.refusals.iter().find(|it| !refusals::is_deserved(self, it)) {
                Some(refusal) => Err(format!("promise 3: a refusal is not deserved: {refusal:?}")),
                None => Ok("refused"),
            },
            Outcome::Stalled(waits) => excuse(self, waits).ok_or_else(|| format!("promise 4: stalled: {waits:?}")),
            other => Err(format!("{other:?}")),
        }
        .map_err(|what| self.failure(what))
    }

    /// Promise 7. `turn` picks the other order.
    fn check_order_of_inputs(&self, turn: usize) -> Result<(), String> {
        let bytes = |arrange: &dyn Fn(Vec<Value>) -> Vec<Value>| {
            let plan = plan(&desired(&arrange(self.app.manifests())), &observed(arrange(self.state())));
            serde_json::to_string(&plan).unwrap() + &plan.to_text(false) + &plan.to_markdown()
        };
        let shuffled = |objects: Vec<Value>| {
            let mut numbered: Vec<_> = objects.into_iter().zip(1usize..).collect();
            numbered.sort_by_key(|(_, number)| number.wrapping_mul(turn | 1).wrapping_mul(0x9e37_79b9) as u32);
            numbered.into_iter().map(|(object, _)| object).collect()
        };
        let is_same = bytes(&|objects| objects) == bytes(&shuffled);
        is_same.then_some(()).ok_or_else(|| self.failure("promise 7: the order of the inputs changes the plan".into()))
    }
}

fn as_rendered(mut manifest: Value) -> Object {
    fn drop_nulls(value: &mut Value) {
        value.as_object_mut().into_iter().for_each(|map| map.retain(|_, field| !field.is_null()));
        value.as_object_mut().into_iter().flat_map(|map| map.values_mut()).for_each(drop_nulls);
        value.as_array_mut().into_iter().flatten().for_each(drop_nulls);
    }
    drop_nulls(&mut manifest);
    manifest["metadata"]["namespace"] = "default".into();
    Object::new(manifest).unwrap()
}

fn observed(items: Vec<Value>) -> Observed {
    let mut observed = Observed::default();
    observed.read("state", json!({"kind": "List", "items": items}).to_string().as_bytes()).unwrap();
    observed
}

/// The error is the first failure, with its history.
pub fn play(tree: &Tree, counts: &mut Counts) -> Result<(), String> {
    let (app, (sizes, grown_from, asked_from)) = (tree.app.clone(), Default::default());
    let (trial, earlier_app) = (Trial::new(World::default(), tree.seed), app.clone());
    let (command, outcome) = (Command::Revert, Outcome::Converged);
    let mut install = History {
        trial,
        app,
        earlier_app,
        command,
        changes: Vec::new(),
        waiver: None,
        has_asked_for_moves: false,
        is_undisturbed: true,
        replaced: Vec::new(),
        outcome,
        refusals: Vec::new(),
        tool: tree.tool,
        sizes,
        grown_from,
        asked_from,
    };
    install.run(&[])?;
    add(counts, install.trial.take_counts());
    let mut histories = vec![install];
    for change in &tree.changes {
        let before = &histories[(histories.len() - 1).saturating_sub(change.back)];
        let mut history = History { command: change.command.clone(), waiver: change.waiver, ..before.clone() };
        let (name, app) = match &change.command {
            Command::Apply(edits) => ("apply", before.app.edited(edits)),
            Command::Revert if before.outcome == Outcome::Abandoned => ("revert halfway", before.earlier_app.clone()),
            Command::Revert => ("revert", before.earlier_app.clone()),
            Command::Restart => ("restart", before.app.clone()),
            Command::Replace(choices) => {
                let pods = before.all("Pod");
                history.replaced =
                    choices.iter().filter_map(|it| Some(pods.get(it % pods.len().max(1))?.id().name.clone())).collect();
                ("replace", before.app.clone())
            }
            Command::Destroy { .. } => ("destroy", before.app.clone()),
        };
        history.changes.push(change.clone());
        (history.app, history.earlier_app) = (app, before.app.clone());
        history.is_undisturbed =
            before.outcome == Outcome::Converged && change.prelude.is_none() && change.faults.is_empty();
        change.prelude.into_iter().for_each(|fault| _ = history.trial.strike(fault));
        history.run(&change.faults)?;
        let taken = history.trial.take_counts();
        if taken.contains_key("refusal: endless-plan") {
            return Err(history.failure("promise 4: the plan has no end".into()));
        }
        let waiver = change.waiver.map(|rule| format!("waiver: {rule}"));
        let ending = [format!("command: {name}"), format!("end: {}", history.judge()?), "histories".into()];
        add(counts, ending.into_iter().chain(waiver).map(|what| (what, 1)).chain(taken));
        add(counts, tree.tool.map(|tool| (format!("tool: {tool:?}"), 1)));
        // Once its guard has gone, Kubernetes rolls a set past every gate.
        let is_unguarded = tree.tool.is_some() && matches!(change.command, Command::Destroy { .. });
        histories.extend((!is_unguarded).then_some(history));
    }
    let unfinished = histories.iter().rev().find(|history| history.outcome == Outcome::Abandoned);
    unfinished.or(histories.last()).unwrap().check_order_of_inputs(tree.seed as usize)
}
