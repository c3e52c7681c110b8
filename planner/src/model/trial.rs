//! Plays the executor's loop on the model, one request at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::World;
use super::checker::{Actor, Checker, Command, Violation};
use super::faults::{Fault, HIDDEN_KIND};
use crate::engine::decide::{Next, Pass, next, plan};
use crate::input::desired::{Aim, Desired, Losses};
use crate::k8s::request::{ApiError, Request};
use crate::plan::Plan;
use crate::plan::approval::Approval;
use crate::plan::notice::{Notice, Refusal};
use crate::state::facts::HookCall;
use crate::state::observed::Observed;

/// How an apply ended.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Outcome {
    /// The application is as desired.
    Converged,
    /// The planner refused.
    Refused,
    /// [`Fault::Abandon`] struck.
    Abandoned,
    /// Nothing moves any more. Each wait is given as its code and its text.
    Stalled(Vec<(&'static str, String)>),
}

/// A sequence of applies on one [`World`], and the verdict on its history.
#[derive(Clone)]
pub struct Trial {
    world: World,
    checker: Checker,
    /// The state of the generator that interleaves the controllers' writes with ours.
    dice: u64,
    /// In how many of eight cases the cluster has done all that it can by the time that we look again.
    briskness: u64,
    /// The world at each observation so far, with its place in the history, for stale reads.
    past: Vec<Arc<(World, usize)>>,
    counts: BTreeMap<String, u64>,
    refusals: Vec<Refusal>,
}

/// One process of the executor.
struct Run<'a> {
    desired: &'a Desired,
    observed: Observed,
    approval: Approval,
    /// Each with the number of the write that it comes before.
    faults: Vec<(usize, Fault)>,
    writes: usize,
    stale_by: Option<u8>,
    /// Whether a pod that a fault made sick has yet to recover.
    has_patient: bool,
}

enum Interruption {
    Crash,
    Abandon,
    Failed(ApiError),
    /// A hook has not done its work yet.
    Unfinished(String),
}

/// When nothing else can move, the clock does, by each of these in turn. They outlast any timer of the planner's.
const PATIENCE: [u32; 3] = [3, 300, 100_000];
/// Far more than any plan needs for each object, so that only a loop reaches it.
const MOST_PASSES_PER_OBJECT: usize = 100;

impl Trial {
    /// The same seed gives the same history.
    pub fn new(mut world: World, seed: u64) -> Self {
        world.take_changes();
        let checker = Checker::new(world.state.objects.iter(), world.state.now);
        Self {
            world,
            checker,
            dice: seed,
            briskness: [0, 5, 7, 7][seed as usize % 4],
            past: Vec::new(),
            counts: BTreeMap::new(),
            refusals: Vec::new(),
        }
    }

    /// The cluster.
    pub fn world(&self) -> &World {
        &self.world
    }

    /// The first promise that was broken.
    pub fn violation(&self) -> Option<&Violation> {
        self.checker.violation()
    }

    /// What has happened, a line for each plan, write, fault and change of a pod.
    pub fn history(&self) -> &[String] {
        self.checker.history()
    }

    /// How often each action, refusal, wait and fault has come up since the last call.
    pub fn take_counts(&mut self) -> BTreeMap<String, u64> {
        std::mem::take(&mut self.counts)
    }

    /// Why the last apply that was refused was.
    pub fn refusals(&self) -> &[Refusal] {
        &self.refusals
    }

    /// From now on every image works, whatever its name. A stall that this ends was a bad image's doing.
    pub fn mend_images(&mut self) {
        self.world.do_all_images_work = true;
        self.checker.mend_images();
    }

    pub(super) fn checker(&self) -> &Checker {
        &self.checker
    }

    /// Lets a fault strike between applies. A pod that fails now stays sick until it is replaced or [healed](Self::heal).
    pub fn strike(&mut self, fault: Fault) -> bool {
        let victim = self.world.suffer(fault);
        self.count("fault", &fault.to_string());
        self.checker
            .fault(victim.as_ref().map_or_else(|| fault.to_string(), |victim| format!("{fault}: {}", victim.id())));
        self.show_checker(Actor::Outsider);
        victim.is_some()
    }

    /// Lets sick pods recover.
    pub fn heal(&mut self) {
        self.world.heal_pods();
        self.checker.healed();
        self.show_checker(Actor::Cluster);
    }

    /// Applies until there is nothing more to do. Each fault comes before the write of its number, counted from 0.
    ///
    /// Whenever the executor stops by a crash or for want of approval, it is run again and its new plan approved.
    pub fn apply(&mut self, desired: &Desired, faults: &[(usize, Fault)]) -> Outcome {
        let observed = Observed { kinds: self.world.state.kinds.clone(), ..Observed::default() };
        let (approval, faults) = (Approval::default(), faults.to_vec());
        let mut run = Run { desired, observed, approval, faults, writes: 0, stale_by: None, has_patient: false };
        let record = desired.record(&self.world.state).ok().flatten();
        let asked = desired.completed(&self.world.state, record.as_ref());
        let command = match &desired.aim {
            Aim::Converge { prune } => Command::Apply { prunes: *prune },
            Aim::Restart { pods } => Command::Restart { pods: pods.clone() },
            Aim::Destroy(losses) => Command::Destroy { deletes_claims: *losses == Losses::All },
        };
        self.checker.begin(command, asked.objects.values(), asked.policy.to_json());
        self.start(&mut run);
        let outcome = self.converge(&mut run);
        if outcome == Outcome::Converged {
            let again = plan(desired, &run.observed);
            self.checker.converged(&again);
        }
        if run.has_patient {
            self.heal();
        }
        outcome
    }

    fn start(&mut self, run: &mut Run<'_>) {
        run.observed.dry_runs.clear();
        run.observed.finished = None;
        self.observe(run, false);
        let plan = plan(run.desired, &run.observed);
        self.count_plan(&plan);
        run.approval = Approval::exactly(&plan);
        self.checker.shown(plan, self.world.clone().step(0), self.world.is_webhook_down);
    }

    fn converge(&mut self, run: &mut Run<'_>) -> Outcome {
        let mut patience = PATIENCE.iter();
        let size = self.world.state.objects.len() + run.desired.objects.len() + self.checker.planned_steps();
        for _ in 0..MOST_PASSES_PER_OBJECT * size {
            let is_stale = run.stale_by.is_some();
            let earlier_version = self.world.version;
            let (pass, observed_at) = self.observe(run, true);
            let version = self.world.version;
            if version != earlier_version {
                patience = PATIENCE.iter();
            }
            let mut waits = Vec::from_iter(
                pass.waiting_on.iter().chain(&pass.failures).map(|wait| (wait.code, Notice::to_string(wait))),
            );
            waits.iter().for_each(|(code, _)| self.count("wait", code));
            if let Some(operation) = pass.operations.iter().find(|operation| !run.approval.allows(&operation.step)) {
                self.count("stop", "unapproved step");
                self.checker.stopped_before(&operation.step);
                self.start(run);
                continue;
            }
            match self.send_all(run, &pass, observed_at) {
                Err(Interruption::Abandon) => return Outcome::Abandoned,
                Err(Interruption::Crash) => {
                    self.wander(8);
                    self.start(run);
                    continue;
                }
                Err(Interruption::Failed(error)) if error.is_budget_refusal() => {
                    waits.push(("disruption-budget", error.message))
                }
                Err(Interruption::Unfinished(why)) => waits.push(("hook", why)),
                Err(Interruption::Failed(error)) if error.code == 500 => waits.push(("server-error", error.message)),
                Err(Interruption::Failed(_)) => continue,
                Ok(()) if !pass.failures.is_empty() && pass.operations.is_empty() && !is_stale => {
                    return Outcome::Stalled(waits);
                }
                Ok(()) if pass.has_writes() || is_stale => {
                    self.catch_up();
                    patience = PATIENCE.iter();
                    continue;
                }
                Ok(()) if pass.is_converged() && !self.checker.was_disturbed_since(observed_at) => {
                    return Outcome::Converged;
                }
                Ok(()) if pass.is_converged() => continue,
                Ok(()) if waits.is_empty() => {
                    self.refusals = pass.refusals;
                    return Outcome::Refused;
                }
                Ok(()) => {}
            }
            let was_outdated = self.checker.has_moved_since(observed_at)
                && pass.operations.is_empty()
                && version == self.world.version;
            if self.step() {
                self.wander(12);
                self.catch_up();
            } else if was_outdated {
                continue;
            } else if let Some(seconds) = patience.next() {
                self.world.pass_time(*seconds);
                self.show_checker(Actor::Cluster);
                continue;
            } else if std::mem::take(&mut run.has_patient) {
                self.heal();
            } else {
                return Outcome::Stalled(waits);
            }
            patience = PATIENCE.iter();
        }
        self.checker.looped();
        Outcome::Stalled(Vec::new())
    }

    /// Also returns the observation's place in the history. With `is_racy`, the cluster moves between the lists.
    fn observe(&mut self, run: &mut Run<'_>, is_racy: bool) -> (Pass, usize) {
        let age = run.stale_by.take().filter(|_| is_racy);
        let stale = age.and_then(|age| self.past.iter().rev().take(usize::from(age) + 1).next_back().cloned());
        self.past.push(Arc::new((self.world.clone(), self.checker.position())));
        let observed_at = stale.as_deref().map_or(self.checker.position(), |(_, position)| *position);
        run.observed.now = self.world.state.now;
        run.observed.forget_objects();
        loop {
            run.observed.now = self.world.state.now;
            match next(run.desired, &run.observed) {
                Next::Act(pass) => return (pass, observed_at),
                Next::Ask { mut queries, dry_runs, probes } => {
                    let turn = self.roll() as usize % queries.len().max(1);
                    queries.rotate_left(turn);
                    for query in queries {
                        if query.kind == HIDDEN_KIND {
                            run.observed.forbid(query);
                            continue;
                        }
                        let objects = stale.as_deref().map_or(&self.world, |(world, _)| world).list(&query);
                        run.observed.answer(query, objects);
                        if is_racy && self.roll().is_multiple_of(4) {
                            self.wander(3);
                        }
                    }
                    for probe in probes {
                        let facts = match stale.as_deref() {
                            Some((world, _)) => world.clone().facts(&probe),
                            None => self.world.facts(&probe),
                        };
                        self.show_checker(Actor::Cluster);
                        run.observed.answer_probe(&probe, facts);
                    }
                    for dry_run in dry_runs {
                        let result = self.world.send(&dry_run.request);
                        run.observed.answer_dry_run(dry_run, result);
                    }
                }
            }
        }
    }

    fn send_all(&mut self, run: &mut Run<'_>, pass: &Pass, observed_at: usize) -> Result<(), Interruption> {
        if let Some(record) = &pass.record {
            self.send(run, record, "write the record", observed_at)?;
        }
        let mut outcome = Ok(());
        for operation in &pass.operations {
            let mut reply = Ok(Value::Null);
            let what = format!("{}: {}", operation.step, operation.summary);
            if let Some(call) = &operation.call {
                reply = self.call(run, call, &what, observed_at);
            }
            for request in &operation.requests {
                let Ok(last) = &reply else { break };
                reply = self.send(run, &request.clone().following(last), &what, observed_at);
                if let (Err(Interruption::Failed(error)), Some(fallback)) = (&reply, &operation.fallback)
                    && error.is_budget_refusal()
                {
                    self.count("fallback", "deleted past its budget");
                    reply = self.send(run, fallback, &what, observed_at);
                }
            }
            match reply {
                Ok(_) => self.checker.performed(&operation.step),
                Err(failure @ (Interruption::Failed(_) | Interruption::Unfinished(_))) => outcome = Err(failure),
                Err(death) => return Err(death),
            }
        }
        outcome
    }

    fn send(
        &mut self,
        run: &mut Run<'_>,
        request: &Request,
        what: &str,
        observed_at: usize,
    ) -> Result<Value, Interruption> {
        let loses_reply = self.before_write(run)?;
        let result = self.world.send(request);
        self.checker.wrote(&request.target, what, result.as_ref().err());
        self.show_checker(Actor::Us { observed_at });
        if loses_reply { Err(ApiError::new(0, "no answer")) } else { result }.map_err(Interruption::Failed)
    }

    fn call(
        &mut self,
        run: &mut Run<'_>,
        call: &HookCall,
        what: &str,
        observed_at: usize,
    ) -> Result<Value, Interruption> {
        let loses_reply = self.before_write(run)?;
        let result = self.world.call(call);
        self.count("hook", call.hook.name());
        self.checker.wrote(&call.target, what, result.as_ref().err().map(|why| ApiError::new(0, why)).as_ref());
        self.show_checker(Actor::Us { observed_at });
        result.map_err(Interruption::Unfinished)?;
        if loses_reply {
            return Err(Interruption::Failed(ApiError::new(0, "no answer")));
        }
        run.observed.finish(call.clone());
        Ok(Value::Null)
    }

    /// Lets the faults that are due strike. Returns whether the reply is to be lost.
    fn before_write(&mut self, run: &mut Run<'_>) -> Result<bool, Interruption> {
        let mut loses_reply = false;
        while let Some(index) = run.faults.iter().position(|(before, _)| *before <= run.writes) {
            let (_, fault) = run.faults.remove(index);
            let has_victim = self.strike(fault);
            match fault {
                Fault::Crash => return Err(Interruption::Crash),
                Fault::Abandon => return Err(Interruption::Abandon),
                Fault::LostReply => loses_reply = true,
                Fault::StaleRead(age) => run.stale_by = Some(age),
                Fault::Unobserved => while self.step() {},
                _ => run.has_patient |= has_victim && fault.lasts(),
            }
        }
        if self.roll().is_multiple_of(4) {
            self.wander(3);
        }
        run.writes += 1;
        Ok(loses_reply)
    }

    /// Lets the cluster make up to `most` writes, and now and then a second pass.
    fn wander(&mut self, most: u64) {
        for _ in 0..self.roll() % (most + 1) {
            if self.roll().is_multiple_of(16) {
                self.world.pass_time(1);
                self.show_checker(Actor::Cluster);
            } else if !self.step() {
                break;
            }
        }
    }

    fn catch_up(&mut self) {
        if self.roll() % 8 < self.briskness {
            while self.step() {}
        }
    }

    fn step(&mut self) -> bool {
        let choice = self.roll();
        let has_moved = self.world.step(choice);
        self.show_checker(Actor::Cluster);
        has_moved
    }

    fn show_checker(&mut self, actor: Actor) {
        self.checker.see(actor, self.world.take_changes(), self.world.state.now);
    }

    /// SplitMix64.
    fn roll(&mut self) -> u64 {
        self.dice = self.dice.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.dice ^ (self.dice >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    fn count(&mut self, what: &str, which: &str) {
        *self.counts.entry(format!("{what}: {which}")).or_default() += 1;
    }

    fn count_plan(&mut self, plan: &Plan) {
        plan.steps.iter().for_each(|step| self.count("action", &step.action.to_string()));
        plan.refusals.iter().for_each(|refusal| self.count("refusal", refusal.code));
    }
}
