//! The loop, as a state machine with no I/O.
//!
//! `apply`, the controller, `rehearse` and the tests' histories all pump this one. Each pass goes the same way:
//!
//! 1. Observe anew, until the rules have no more questions.
//! 2. Stop if another run has come between, or if a step is due that was not approved.
//! 3. Swap the record. If that fails, the observation was outdated, and nothing else is sent.
//! 4. Send the operations side by side, and then run the hooks.
//! 5. Go round again, at once or after a wait, or stop.
//!
//! All that it remembers from pass to pass is for noticing that it gets nowhere. So a pump may drop it at any point.

use std::collections::BTreeMap;

use serde_json::Value;

use super::attempt::Attempt;
use super::decide::{self, Next, Pass, Questions};
use super::frontier::Operation;
use super::obstacle::Obstacle;
use super::trail::Trail;
use crate::input::desired::Desired;
use crate::k8s::request::{ApiError, Request};
use crate::plan::approval::Approval;
use crate::plan::notice::{Notice, Refusal};
use crate::plan::step::Step;
use crate::state::facts::HookCall;
use crate::state::observed::Observed;
use crate::state::scrubber::Scrubber;

/// How often one write may succeed in one apply before it counts as a fight with someone else.
const MOST_REPEATS: u32 = 10;

/// What the pump is to do before it calls [`Driver::next`] again.
pub enum Instruction {
    /// Nothing: a pass begins, and all that was observed has been forgotten.
    Begin,
    /// Add the answers to the observation, and set its time.
    Read(Questions),
    /// Nothing: the observation is complete, and [`Driver::pass`] is what follows from it.
    Decided,
    /// There is something to write. Take the Lease, and call [`Driver::start_over`].
    TakeLease,
    /// Send this write of the record, and call [`Driver::recorded`].
    Record(Request),
    /// Make these attempts, side by side if you like, and give each to [`Driver::sent`].
    Send(Vec<Attempt>),
    /// Run a hook, and call [`Driver::called`].
    Call {
        /// The hook's operation.
        operation: Box<Operation>,
        /// What the adapter gets.
        call: Box<HookCall>,
        /// The last hook that was run was the same.
        is_repeat: bool,
    },
    /// Nothing: the pass has made all its writes.
    Advanced,
    /// Let a moment pass, which may clear these.
    Retry(Vec<Obstacle>),
    /// Wait until the cluster or the time has changed.
    Wait(Vec<Notice>),
    /// The apply has ended.
    Stop(Stop),
}

/// How an apply ends.
pub enum Stop {
    /// The application is as desired.
    Converged,
    /// The planner refuses, and what was under way has been finished or undone.
    Refused(Vec<Refusal>),
    /// Something that was waited for has failed.
    Failed(Vec<Notice>),
    /// There is work to do, and a pause or a canary holds it back.
    Paused,
    /// This step is due, and was not approved.
    Unapproved(Box<Step>),
    /// The record has been written by this other run.
    Superseded(String),
    /// The server rejects these writes, and would again.
    Rejected(Vec<Obstacle>),
    /// This step keeps succeeding, and stays due.
    NoProgress(Box<Step>),
}

/// What the next call to [`Driver::next`] does.
#[derive(Clone, Copy)]
enum State {
    Begin,
    Observe,
    Check,
    Send,
    /// With how many of the pass's hooks have been run.
    Call(usize),
}

/// One apply.
#[derive(Clone)]
pub struct Driver {
    approval: Approval,
    trail: Trail,
    has_lease: bool,
    state: State,
    pass: Pass,
    /// What has gone wrong in this pass. It has yet to be scrubbed.
    obstacles: Vec<Obstacle>,
    /// By the key of each operation.
    successes: BTreeMap<String, u32>,
    undone: Option<Box<Step>>,
    /// The key of the last hook that was run, and whether it has worked.
    last_hook: Option<(String, bool)>,
}

impl Driver {
    /// `holder` is the name of this run, which the record will have as its last writer.
    pub fn new(approval: Approval, holder: String) -> Self {
        Self {
            approval,
            trail: Trail::new(holder),
            has_lease: false,
            state: State::Begin,
            pass: Pass::default(),
            obstacles: Vec::new(),
            successes: BTreeMap::new(),
            undone: None,
            last_hook: None,
        }
    }

    /// Takes in the observation that the plan was made on, so that a run which has come between since is noticed.
    ///
    /// Returns whether there is a write to make. Nothing is sent on the strength of this, but it spares a look.
    pub fn follow_plan(&mut self, pass: &Pass, desired: &Desired, observed: &Observed) -> bool {
        // A trail that is still empty accepts any record.
        let _ = self.trail.follow(observed.get(&desired.app.record()));
        pass.has_writes() && !pass.founds_namespace && self.unapproved(pass).is_none()
    }

    /// Abandons the present pass.
    pub fn start_over(&mut self, has_lease: bool) {
        self.has_lease = has_lease;
        self.state = State::Begin;
    }

    /// What the last complete observation has led to.
    pub fn pass(&self) -> &Pass {
        &self.pass
    }

    /// Moves on by one instruction.
    pub fn next(&mut self, desired: &Desired, observed: &mut Observed) -> Instruction {
        // Every instruction that does not say otherwise ends the pass.
        match std::mem::replace(&mut self.state, State::Begin) {
            State::Begin => {
                observed.forget_objects();
                self.obstacles.clear();
                self.then(State::Observe, Instruction::Begin)
            }
            State::Observe => match decide::next_in_a_run(desired, observed) {
                Next::Ask(questions) => self.then(State::Observe, Instruction::Read(questions)),
                Next::Act(pass) => {
                    self.pass = *pass;
                    self.then(State::Check, Instruction::Decided)
                }
            },
            State::Check => self.check(desired, observed),
            State::Send if self.obstacles.is_empty() => self.send(),
            State::Send => self.conclude(desired, observed),
            State::Call(done) => self.call(done).unwrap_or_else(|| self.conclude(desired, observed)),
        }
    }

    fn then(&mut self, state: State, instruction: Instruction) -> Instruction {
        self.state = state;
        instruction
    }

    fn unapproved<'a>(&self, pass: &'a Pass) -> Option<&'a Step> {
        pass.operations.iter().map(|operation| &operation.step).find(|step| !self.approval.allows(step))
    }

    fn check(&mut self, desired: &Desired, observed: &Observed) -> Instruction {
        if self.pass.is_converged() {
            return Instruction::Stop(Stop::Converged);
        }
        if let Err(other) = self.trail.follow(observed.get(&desired.app.record())) {
            return Instruction::Stop(Stop::Superseded(other));
        }
        if let Some(step) = self.unapproved(&self.pass) {
            return Instruction::Stop(Stop::Unapproved(step.clone().into()));
        }
        if !self.pass.has_writes() {
            return self.conclude(desired, observed);
        }
        if !self.has_lease && !self.pass.founds_namespace {
            return Instruction::TakeLease;
        }
        match self.pass.record.as_ref().map(|write| self.trail.sign(write)) {
            Some(write) => self.then(State::Send, Instruction::Record(write)),
            None => self.send(),
        }
    }

    /// Takes the reply to [`Instruction::Record`].
    pub fn recorded(&mut self, reply: Result<Value, ApiError>) {
        if let (Err(error), Some(write)) = (reply, &self.pass.record) {
            self.obstacles.push(Obstacle::Request { action: format!("write {}", write.target), error });
        }
    }

    fn send(&mut self) -> Instruction {
        let writes = self.pass.operations.iter().filter(|operation| operation.call.is_none());
        let attempts = writes.cloned().map(Attempt::new).collect();
        self.then(State::Call(0), Instruction::Send(attempts))
    }

    /// Takes an attempt that has ended. Returns its operation, if that has worked. A failure stops no other.
    pub fn sent(&mut self, Attempt { operation, failure, .. }: Attempt) -> Option<Operation> {
        if let Some(error) = failure {
            self.obstacles.push(Obstacle::Write { step: operation.step.into(), error });
            return None;
        }
        let successes = self.successes.entry(operation.key()).or_default();
        *successes += 1;
        if *successes > MOST_REPEATS {
            self.undone.get_or_insert_with(|| operation.step.clone().into());
        }
        Some(operation)
    }

    fn call(&mut self, done: usize) -> Option<Instruction> {
        if self.undone.is_some() || self.obstacles.iter().any(is_final) {
            return None;
        }
        let operation = self.pass.operations.iter().filter(|operation| operation.call.is_some()).nth(done)?;
        let is_repeat = self.last_hook.as_ref().is_some_and(|(key, _)| *key == operation.key());
        let call = operation.call.clone()?.into();
        let instruction = Instruction::Call { operation: operation.clone().into(), call, is_repeat };
        Some(self.then(State::Call(done + 1), instruction))
    }

    /// Takes the result of [`Instruction::Call`], and returns whether that is progress.
    ///
    /// A hook is run until the application's own answers end it, so no failure is final.
    pub fn called(&mut self, operation: &Operation, result: Result<(), String>, observed: &mut Observed) -> bool {
        let key = operation.key();
        let has_worked_before = self.last_hook.take().is_some_and(|(last, has_worked)| last == key && has_worked);
        self.last_hook = Some((key, result.is_ok() || has_worked_before));
        if result.is_ok() {
            observed.finished.clone_from(&operation.call);
        }
        let cause = match result {
            Ok(()) if !has_worked_before => return true,
            Ok(()) => "it has yet to take effect".into(),
            Err(cause) => cause,
        };
        self.obstacles.push(Obstacle::Hook { step: operation.step.clone().into(), cause: Some(cause) });
        false
    }

    fn conclude(&mut self, desired: &Desired, observed: &Observed) -> Instruction {
        let mut obstacles = scrubbed(std::mem::take(&mut self.obstacles), desired, observed);
        let pass = &self.pass;
        let stop = if obstacles.iter().any(is_final) {
            obstacles.retain(is_final);
            Stop::Rejected(obstacles)
        } else if let Some(step) = self.undone.take() {
            Stop::NoProgress(step)
        } else if !obstacles.is_empty() {
            // A PodDisruptionBudget does not say which pods have spent it.
            if obstacles.iter().any(|it| matches!(it, Obstacle::Write { error, .. } if error.is_budget_refusal())) {
                obstacles.extend(pass.waiting_on.iter().cloned().map(Obstacle::Wait));
            }
            return Instruction::Retry(obstacles);
        } else if !pass.failures.is_empty() && pass.operations.is_empty() {
            Stop::Failed(pass.failures.clone())
        } else if pass.is_paused {
            Stop::Paused
        } else if pass.has_writes() {
            return Instruction::Advanced;
        } else if pass.only_waits() {
            return Instruction::Wait(pass.waiting_on.clone());
        } else {
            Stop::Refused(pass.refusals.clone())
        };
        Instruction::Stop(stop)
    }
}

/// Whether observing again can't clear it.
fn is_final(obstacle: &Obstacle) -> bool {
    match obstacle {
        // A quota goes on counting the claims that a move has just deleted, for a moment.
        Obstacle::Write { step, error } if step.action.moves_claims() && error.exceeds_quota() => false,
        Obstacle::Request { error, .. } | Obstacle::Write { error, .. } => {
            !error.is_conflict() && !error.is_transient()
        }
        Obstacle::Wait(_) | Obstacle::Hook { .. } | Obstacle::Undone(_) => false,
        Obstacle::Lease(_) | Obstacle::Probe(_) | Obstacle::ApiServer => false,
    }
}

fn scrubbed(mut obstacles: Vec<Obstacle>, desired: &Desired, observed: &Observed) -> Vec<Obstacle> {
    if obstacles.is_empty() {
        return obstacles;
    }
    let scrubber = Scrubber::new(desired, observed);
    for obstacle in &mut obstacles {
        if let Obstacle::Request { error: ApiError { message, .. }, .. }
        | Obstacle::Write { error: ApiError { message, .. }, .. }
        | Obstacle::Hook { cause: Some(message), .. } = obstacle
        {
            *message = scrubber.scrub(message);
        }
    }
    obstacles
}

impl Operation {
    /// The same in every pass that has this operation.
    pub(crate) fn key(&self) -> String {
        format!("{} in {}: {}", self.step, self.step.target.namespace, self.summary)
    }
}
