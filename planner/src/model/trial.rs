//! A sequence of commands on the model, with faults, and the verdict on its history.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::World;
use super::checker::{Actor, Checker, Violation};
use super::faults::Fault;
use super::pump::Run;
use super::webhook::Deployed;
use crate::input::desired::Desired;
use crate::plan::Plan;
use crate::plan::notice::Refusal;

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
    /// Nothing moves any more. Each wait is given as its code and its text, which ends in its rule.
    Stalled(Vec<(&'static str, String)>),
}

/// A sequence of applies on one [`World`], and the verdict on its history.
#[derive(Clone)]
pub struct Trial {
    pub(super) world: World,
    pub(super) checker: Checker,
    /// The state of the generator that interleaves the controllers' writes with ours.
    dice: u64,
    /// In how many of eight cases the cluster has done all that it can by the time that we look again.
    briskness: u64,
    /// The world at each observation so far, with its place in the history, for stale reads.
    pub(super) past: Vec<Arc<(World, usize)>>,
    /// A rehearsal has no stale reads, and is spared the copies.
    pub(super) keeps_past: bool,
    counts: BTreeMap<String, u64>,
    pub(super) refusals: Vec<Refusal>,
    /// Where the sets are guarded.
    pub(super) deployed: Option<Deployed>,
    /// The tool has been told to try again. It does, however often the executor dies meanwhile.
    pub(super) owes_a_sync: bool,
}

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
            keeps_past: true,
            counts: BTreeMap::new(),
            refusals: Vec::new(),
            deployed: None,
            owes_a_sync: false,
        }
    }

    pub(super) fn without_stale_reads(world: World) -> Self {
        Self { keeps_past: false, ..Self::new(world, 0) }
    }

    /// The cluster.
    pub fn world(&self) -> &World {
        &self.world
    }

    /// The first promise that was broken.
    pub fn violation(&self) -> Option<&Violation> {
        self.checker.violation()
    }

    /// Whether a destroy has warned that it forgets hooks that have yet to run.
    pub fn has_forgotten_debts(&self) -> bool {
        self.checker.has_forgotten_debts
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

    /// From now on every image works, and every volume can be had. A stall that this ends was their doing.
    pub fn mend_the_world(&mut self) {
        self.world.does_everything_work = true;
        self.checker.mend_the_world();
    }

    /// Lets a fault strike between applies. A pod that fails now stays sick until it is replaced or [healed](Self::heal).
    pub fn strike(&mut self, fault: Fault) -> bool {
        let victim = self.world.suffer(fault);
        self.count("fault", &fault.to_string());
        self.checker
            .fault(victim.as_ref().map_or_else(|| fault.to_string(), |victim| format!("{fault}: {}", victim.id())));
        let is_guarded = self.deployed.is_some() && matches!(fault, Fault::OutsideScale(_) | Fault::OutsideImage(_));
        self.show_checker(if is_guarded { Actor::Tool } else { Actor::Outsider });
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
        Run::start(self, desired, faults).finish(self)
    }

    /// Lets the cluster make up to `most` writes, and now and then a second pass.
    pub(super) fn wander(&mut self, most: u64) {
        for _ in 0..self.roll() % (most + 1) {
            if self.roll().is_multiple_of(16) {
                self.world.pass_time(1);
                self.show_checker(Actor::Cluster);
            } else if !self.step() {
                break;
            }
        }
    }

    pub(super) fn catch_up(&mut self) {
        if self.roll() % 8 < self.briskness {
            while self.step() {}
        }
    }

    pub(super) fn step(&mut self) -> bool {
        let choice = self.roll();
        let has_moved = self.world.step(choice);
        self.show_checker(Actor::Cluster);
        has_moved
    }

    pub(super) fn show_checker(&mut self, actor: Actor) {
        self.checker.see(actor, self.world.take_changes(), self.world.state.now);
    }

    /// SplitMix64.
    pub(super) fn roll(&mut self) -> u64 {
        self.dice = self.dice.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.dice ^ (self.dice >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub(super) fn count(&mut self, what: &str, which: &str) {
        *self.counts.entry(format!("{what}: {which}")).or_default() += 1;
    }

    /// Keeps the world as it is, for a later stale read.
    pub(super) fn remember(&mut self) {
        self.past.push(Arc::new((self.world.clone(), self.checker.position())));
    }

    pub(super) fn count_plan(&mut self, plan: &Plan) {
        plan.steps.iter().for_each(|step| self.count("action", &step.action.to_string()));
        plan.refusals.iter().for_each(|refusal| self.count("refusal", refusal.code));
    }
}
