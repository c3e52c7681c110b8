//! Pumps the driver on the model, one request at a time, while the cluster moves and faults strike.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use serde_json::Value;

use super::World;
use super::checker::{Actor, Command};
use super::faults::{Fault, HIDDEN_KIND};
use super::trial::{Outcome, Trial};
use crate::engine::attempt::Attempt;
use crate::engine::decide::{Next, Questions, next, plan};
use crate::engine::driver::{Driver, Instruction, Stop};
use crate::engine::frontier::Operation;
use crate::engine::obstacle::Obstacle;
use crate::input::desired::{Aim, Desired, Losses};
use crate::k8s::object::Object;
use crate::k8s::request::{ApiError, Request};
use crate::plan::approval::Approval;
use crate::plan::notice::Notice;
use crate::plan::step::{Action, Step};
use crate::state::facts::HookCall;
use crate::state::lens::Lens;
use crate::state::observed::{Observed, Reply};

/// When nothing else can move, the clock does, by each of these in turn. They outlast any timer of the planner's.
const PATIENCE: [u32; 3] = [3, 300, 100_000];
/// Far more than any plan needs for each object, so that only a loop reaches it.
const MOST_PASSES_PER_OBJECT: usize = 100;

/// One command, through all the processes that it takes.
#[derive(Clone)]
pub(super) struct Run<'a> {
    desired: &'a Desired,
    observed: Observed,
    driver: Driver,
    /// Each with the number of the write that it comes before.
    pub faults: Vec<(usize, Fault)>,
    writes: usize,
    passes_left: usize,
    /// How often the clock has been moved since anything else did.
    idle_waits: usize,
    /// How many observations old the next one is to be.
    stale_by: Option<u8>,
    /// Whether something that a fault has broken has yet to recover.
    has_patient: bool,
    observation: Observation,
    /// A drain that waits for the end of the present pass.
    drain: Option<u8>,
    /// The evictions that have been let through and have yet to land, each with its place in the history.
    evictions: Vec<(Object, usize)>,
}

/// What the present pass rests on.
#[derive(Clone, Default)]
struct Observation {
    /// Its place in the history.
    at: usize,
    /// The world as it was, if the read is stale.
    stale: Option<Arc<(World, usize)>>,
    /// The world's version once the reads had ended.
    version: u64,
}

/// Each wait, as its code and its text.
type Waits = Vec<(&'static str, String)>;

enum Death {
    Crash,
    Abandon,
}

/// How a pass ends, if the executor lives to see it.
enum Ending {
    Advanced,
    Retry(Vec<Obstacle>),
    Wait,
    Stop(Stop),
}

impl<'a> Run<'a> {
    pub fn start(trial: &mut Trial, desired: &'a Desired, faults: &[(usize, Fault)]) -> Self {
        let state = &trial.world.state;
        let record = desired.record(state).ok().flatten();
        let lens = Lens::over(desired, state, record.as_ref());
        let asked = lens.as_ref().map_or(desired, |lens| &lens.desired).completed(state, record.as_ref());
        // What the tool has asked for, and not our reading of that.
        let manifests = trial.deployed.as_ref().map_or(&asked.objects, |deployed| &deployed.manifests);
        let command = match &desired.aim {
            _ if desired.guard.as_ref().is_some_and(|guard| guard.is_ending) => Command::Unguard,
            Aim::Converge { prune } => Command::Apply { prunes: *prune },
            Aim::Restart { .. } if desired.orders.resize.is_some() => Command::Apply { prunes: false },
            Aim::Restart { pods } => {
                Command::Restart { pods: pods.clone(), replaced: desired.replace.values().flatten().cloned().collect() }
            }
            Aim::Disown(_) => Command::Restart { pods: Default::default(), replaced: Default::default() },
            Aim::Destroy(losses) => Command::Destroy { deletes_claims: *losses == Losses::All },
        };
        trial.checker.begin(command, manifests.values(), asked.policy.to_json());
        trial.world.has_webhook |= lens.as_ref().is_some_and(|lens| !lens.desired.orders.is_temporary);
        let mut run = Self {
            desired,
            observed: Observed { kinds: trial.world.state.kinds.clone(), ..Observed::default() },
            driver: Driver::new(Approval::default(), String::new()),
            faults: faults.to_vec(),
            writes: 0,
            passes_left: 0,
            idle_waits: 0,
            stale_by: None,
            has_patient: false,
            observation: Observation::default(),
            drain: None,
            evictions: Vec::new(),
        };
        run.start_process(trial);
        let size = trial.world.state.objects.len() + desired.objects.len() + trial.checker.planned_steps();
        Self { passes_left: MOST_PASSES_PER_OBJECT * size, ..run }
    }

    /// A new executor plans, and its plan is approved. The model has no Lease, so it has that from the start.
    fn start_process(&mut self, trial: &mut Trial) {
        self.observed.dry_runs.clear();
        self.observed.finished = None;
        self.stale_by = None;
        self.observed.forget_objects();
        self.begin_observation(trial, None);
        while let Next::Ask(questions) = next(self.desired, &self.observed) {
            self.answer(trial, questions, false);
        }
        let shown = plan(self.desired, &self.observed);
        trial.count_plan(&shown);
        self.driver = Driver::new(Approval::exactly(&shown), "the model".into());
        self.driver.start_over(true);
        trial.checker.shown(shown, trial.world.clone().step(0), trial.world.is_webhook_down);
        trial.checker.pace.has_no_metrics = trial.world.has_no_metrics;
    }

    pub fn finish(mut self, trial: &mut Trial) -> Outcome {
        loop {
            if let Some(outcome) = self.play_pass(trial) {
                return outcome;
            }
        }
    }

    /// Before each disruption of an application that is whole, with no fault left to strike, `is_known` gets a hash of
    /// each step that is left. `None` if it has said yes.
    pub fn finish_unless(
        &mut self,
        trial: &mut Trial,
        mut is_known: impl FnMut(Vec<u64>, &Trial) -> bool,
    ) -> Option<Outcome> {
        loop {
            self.observe(trial);
            if self.rest_if_whole(trial).is_some_and(|rest| is_known(rest, trial)) {
                return None;
            }
            if let Some(outcome) = self.act(trial) {
                return Some(outcome);
            }
        }
    }

    fn rest_if_whole(&self, trial: &Trial) -> Option<Vec<u64>> {
        let disrupts = |operation: &Operation| {
            matches!(operation.step.action, Action::Bounce | Action::ScaleDown | Action::Hook | Action::CopyClaims)
        };
        if !self.faults.is_empty() || !self.driver.pass().operations.iter().any(disrupts) {
            return None;
        }
        let steps = plan(self.desired, &self.observed).steps;
        let hash = |step: &Step| BuildHasherDefault::<DefaultHasher>::default().hash_one(step.to_string());
        trial.checker.is_whole_before(&steps).then(|| steps.iter().map(hash).collect())
    }

    /// Returns the outcome, if the command has ended with this pass.
    pub fn play_pass(&mut self, trial: &mut Trial) -> Option<Outcome> {
        self.observe(trial);
        self.act(trial)
    }

    /// The first half of a pass.
    fn observe(&mut self, trial: &mut Trial) {
        let version = trial.world.version;
        loop {
            match self.driver.next(self.desired, &mut self.observed) {
                Instruction::Begin => {
                    let age = self.stale_by.take();
                    self.begin_observation(trial, age);
                }
                Instruction::Read(questions) => self.answer(trial, questions, true),
                _ => break,
            }
        }
        self.observation.version = trial.world.version;
        if trial.world.version != version {
            self.idle_waits = 0;
        }
    }

    fn begin_observation(&mut self, trial: &mut Trial, age: Option<u8>) {
        let stale = age.and_then(|age| trial.past.iter().rev().take(usize::from(age) + 1).next_back().cloned());
        if trial.keeps_past {
            trial.remember();
        }
        let at = stale.as_deref().map_or(trial.checker.position(), |(_, position)| *position);
        self.observation = Observation { at, stale, version: trial.world.version };
        self.observed.now = trial.world.state.now;
        self.observed.forget_facts();
    }

    /// With `is_racy`, the cluster moves between the lists.
    fn answer(&mut self, trial: &mut Trial, questions: Questions, is_racy: bool) {
        let Questions { mut queries, dry_runs, probes, metrics } = questions;
        let stale = self.observation.stale.as_deref().map(|(world, _)| world);
        let first = trial.roll() as usize % queries.len().max(1);
        queries.rotate_left(first);
        for query in queries {
            if query.kind == HIDDEN_KIND {
                self.observed.learn(Reply::Forbidden(query));
                continue;
            }
            let objects = stale.unwrap_or(&trial.world).list(&query);
            self.observed.learn(Reply::List(query, objects));
            if is_racy && trial.roll().is_multiple_of(4) {
                trial.wander(3);
            }
        }
        for probe in probes {
            let facts = match stale {
                Some(world) => world.clone().facts(&probe),
                None => trial.world.facts(&probe),
            };
            trial.show_checker(Actor::Cluster);
            self.observed.learn(Reply::Facts(probe, facts));
        }
        metrics.into_iter().for_each(|query| self.observed.learn(Reply::Metric(query, Ok(trial.world.metric()))));
        for dry_run in dry_runs {
            let result = trial.world.send(&dry_run.request);
            self.observed.learn(Reply::DryRun(dry_run, result));
        }
        self.observed.now = trial.world.state.now;
    }

    /// The second half of a pass.
    fn act(&mut self, trial: &mut Trial) -> Option<Outcome> {
        let pass = self.driver.pass();
        let under_its_rule = |Notice { code, target, message, rule, .. }: &Notice| {
            (*code, format!("{target}: {message} [{}]", rule.unwrap_or(code)))
        };
        let waits: Waits = pass.waiting_on.iter().chain(&pass.failures).map(under_its_rule).collect();
        for (code, _) in &waits {
            trial.count("wait", code);
        }
        self.passes_left = self.passes_left.saturating_sub(1);
        let ending = self.carry_out(trial);
        let has_landed = self.land_evictions(trial);
        let outcome = match ending {
            Ok(Ending::Wait) if has_landed => return None,
            Ok(Ending::Advanced) if self.drain.is_some() => return self.drain(trial).and(None),
            Ok(ending) if self.passes_left > 0 => self.go_on(trial, ending, waits)?,
            Ok(_) => looped(trial),
            Err(Death::Abandon) => Outcome::Abandoned,
            Err(Death::Crash) => {
                trial.wander(8);
                self.start_process(trial);
                return None;
            }
        };
        if outcome == Outcome::Converged {
            trial.checker.converged(&plan(self.desired, &self.observed));
        }
        if self.has_patient {
            trial.heal();
        }
        Some(outcome)
    }

    /// The webhook goes by the policy that is on record, and the checker by this command's.
    fn drain(&mut self, trial: &mut Trial) -> Option<()> {
        let first = self.drain.take().filter(|_| self.driver.pass().refusals.is_empty())?;
        self.catch_up(trial);
        self.evictions = trial.ask_for_evictions(&self.desired.app, first.into());
        self.evictions.retain(|_| !trial.roll().is_multiple_of(4));
        Some(())
    }

    /// A whole pass has gone by since they were let through.
    fn land_evictions(&mut self, trial: &mut Trial) -> bool {
        let evictions = std::mem::take(&mut self.evictions);
        evictions.iter().for_each(|(pod, admitted_at)| trial.evict(pod, *admitted_at));
        !evictions.is_empty()
    }

    fn carry_out(&mut self, trial: &mut Trial) -> Result<Ending, Death> {
        loop {
            match self.driver.next(self.desired, &mut self.observed) {
                Instruction::Record(request) => {
                    let reply = self.send(trial, &request, "write the record")?;
                    self.driver.recorded(reply);
                }
                Instruction::Send(attempts) => {
                    attempts.into_iter().try_for_each(|attempt| self.attempt(trial, attempt))?
                }
                Instruction::Call { operation, call, .. } => self.call(trial, &operation, &call)?,
                Instruction::Retry(obstacles) => return Ok(Ending::Retry(obstacles)),
                Instruction::Wait(_) => return Ok(Ending::Wait),
                Instruction::Stop(stop) => return Ok(Ending::Stop(stop)),
                Instruction::Advanced => return Ok(Ending::Advanced),
                Instruction::Begin | Instruction::Read(_) | Instruction::Decided | Instruction::TakeLease => {
                    unreachable!("the pass has been decided, under the Lease")
                }
            }
        }
    }

    /// What a user would do: run a command again that has stopped on an outdated view, and otherwise take its word.
    fn go_on(&mut self, trial: &mut Trial, ending: Ending, mut waits: Waits) -> Option<Outcome> {
        match ending {
            Ending::Stop(Stop::Unapproved(step)) => {
                trial.count("stop", "unapproved step");
                trial.checker.stopped_before(&step);
                self.start_process(trial);
            }
            Ending::Stop(Stop::Superseded(_)) => {
                trial.count("stop", "superseded");
                trial.checker.superseded();
                self.start_process(trial);
            }
            Ending::Stop(Stop::NoProgress(_)) => return Some(looped(trial)),
            Ending::Retry(obstacles) | Ending::Stop(Stop::Rejected(obstacles)) => {
                let lasting: Waits = obstacles.into_iter().filter_map(as_wait).collect();
                if !lasting.is_empty() {
                    waits.extend(lasting);
                    return self.wait(trial, waits);
                }
            }
            Ending::Advanced => self.catch_up(trial),
            Ending::Wait | Ending::Stop(_) if self.observation.stale.is_some() => self.catch_up(trial),
            Ending::Stop(Stop::Converged) if trial.checker.was_disturbed_since(self.observation.at) => {}
            Ending::Stop(Stop::Converged) if std::mem::take(&mut trial.owes_a_sync) => {
                trial.checker.asked_anew();
                trial.sync(self.desired);
            }
            Ending::Stop(Stop::Converged) => return Some(Outcome::Converged),
            Ending::Stop(Stop::Failed(_)) => return Some(Outcome::Stalled(waits)),
            Ending::Stop(Stop::Refused(refusals)) => {
                trial.refusals = refusals;
                return Some(Outcome::Refused);
            }
            Ending::Wait | Ending::Stop(Stop::Paused) => return self.wait(trial, waits),
        }
        None
    }

    fn catch_up(&mut self, trial: &mut Trial) {
        trial.catch_up();
        self.idle_waits = 0;
    }

    /// Lets the cluster move, or else the clock, or else what is broken recover. If none of that helps, it has stalled.
    fn wait(&mut self, trial: &mut Trial, waits: Waits) -> Option<Outcome> {
        let was_outdated = trial.checker.has_moved_since(self.observation.at)
            && self.driver.pass().operations.is_empty()
            && self.observation.version == trial.world.version;
        if trial.step() {
            trial.wander(12);
            self.catch_up(trial);
        } else if was_outdated {
            return None;
        } else if let Some(seconds) = PATIENCE.get(self.idle_waits) {
            self.idle_waits += 1;
            trial.world.pass_time(*seconds);
            trial.show_checker(Actor::Cluster);
        } else if std::mem::take(&mut self.has_patient) {
            trial.heal();
            self.idle_waits = 0;
        } else {
            return Some(Outcome::Stalled(waits));
        }
        None
    }

    fn attempt(&mut self, trial: &mut Trial, mut attempt: Attempt) -> Result<(), Death> {
        let what = format!("{}: {}", attempt.operation().step, attempt.operation().summary);
        while let Some(request) = attempt.request() {
            if Some(request) == attempt.operation().fallback.as_ref() {
                trial.count("fallback", "deleted past its budget");
            }
            let reply = self.send(trial, request, &what)?;
            attempt.answer(reply);
        }
        if let Some(operation) = self.driver.sent(attempt) {
            trial.checker.performed(&operation.step);
        }
        Ok(())
    }

    fn send(&mut self, trial: &mut Trial, request: &Request, what: &str) -> Result<Result<Value, ApiError>, Death> {
        let loses_reply = self.before_write(trial)?;
        let reply = trial.world.send(request);
        trial.checker.wrote(&request.target, what, reply.as_ref().err());
        trial.show_checker(Actor::Us { observed_at: self.observation.at });
        Ok(if loses_reply { Err(ApiError::new(0, "no answer")) } else { reply })
    }

    fn call(&mut self, trial: &mut Trial, operation: &Operation, call: &HookCall) -> Result<(), Death> {
        let loses_reply = self.before_write(trial)?;
        let version = trial.world.version;
        let result = trial.world.call(call);
        // A hook that fails may still have got further.
        if trial.world.version != version {
            self.idle_waits = 0;
        }
        trial.count("hook", call.hook.name());
        let error = result.as_ref().err().map(|why| ApiError::new(0, why));
        trial.checker.wrote(&call.target, &format!("{}: {}", operation.step, operation.summary), error.as_ref());
        trial.show_checker(Actor::Us { observed_at: self.observation.at });
        let result = if loses_reply { result.and(Err("no answer".into())) } else { result };
        if result.is_ok() {
            trial.checker.performed(&operation.step);
        }
        self.driver.called(operation, result, &mut self.observed);
        Ok(())
    }

    /// Lets the faults that are due strike. Returns whether the reply is to be lost.
    fn before_write(&mut self, trial: &mut Trial) -> Result<bool, Death> {
        let mut loses_reply = false;
        while let Some(index) = self.faults.iter().position(|(before, _)| *before <= self.writes) {
            let (_, fault) = self.faults.remove(index);
            let has_victim = trial.strike(fault);
            match fault {
                Fault::Crash => return Err(Death::Crash),
                Fault::Abandon => return Err(Death::Abandon),
                Fault::LostReply => loses_reply = true,
                Fault::StaleRead(age) => self.stale_by = Some(age),
                Fault::Drain(first) => self.drain = Some(first),
                // A tool that keeps applying takes an outside edit back.
                Fault::Sync | Fault::OutsideScale(_) | Fault::OutsideImage(_) => {
                    let is_through = trial.sync(self.desired);
                    if std::mem::replace(&mut trial.owes_a_sync, !is_through) && is_through {
                        trial.checker.asked_anew();
                    }
                }
                Fault::Unobserved => while trial.step() {},
                _ => self.has_patient |= has_victim && fault.lasts(),
            }
        }
        if trial.roll().is_multiple_of(4) {
            trial.wander(3);
        }
        self.writes += 1;
        Ok(loses_reply)
    }
}

fn looped(trial: &mut Trial) -> Outcome {
    trial.checker.looped();
    Outcome::Stalled(Vec::new())
}

/// `None` for a conflict or a lost reply, which the next pass clears.
fn as_wait(obstacle: Obstacle) -> Option<(&'static str, String)> {
    match obstacle {
        Obstacle::Write { error, .. } | Obstacle::Request { error, .. } if error.is_budget_refusal() => {
            Some(("disruption-budget", error.message))
        }
        Obstacle::Write { error, .. } | Obstacle::Request { error, .. } => {
            (error.code != 0 && !error.is_conflict()).then_some(("server-error", error.message))
        }
        Obstacle::Hook { cause, .. } => Some(("hook", cause?)),
        Obstacle::Wait(_) | Obstacle::Undone(_) | Obstacle::Lease(_) | Obstacle::Probe(_) | Obstacle::ApiServer => None,
    }
}
