//! Plays a real change on the model, with a fault at every point.

use std::fmt;

use super::World;
use super::checker::Violation;
use super::faults::Fault;
use super::pump::Run;
use super::timeline::{Availability, Timeline, availabilities, lowest};
use super::trial::{Outcome, Trial};
use crate::engine::commands::Present;
use crate::engine::decide::plan;
use crate::input::desired::Desired;
use crate::k8s::object::{CLAIM, POD};
use crate::k8s::volume::Volume;
use crate::plan::Plan;
use crate::plan::step::Action;
use crate::policy::Waiver;
use crate::report::printable;
use crate::state::observed::Observed;

/// The product of histories and writes that a rehearsal stays under, by trying only every so many points.
const MOST_WRITES: usize = 60_000;
/// Up to this many pods, each is failed at each point. Past that they take turns.
const MOST_VICTIMS: usize = 6;

/// What [`rehearse`] found. It prints as a report.
#[derive(Clone, Debug)]
pub struct Rehearsal {
    plan: Plan,
    writes: usize,
    /// Faults were tried before every write of which this divides the number.
    stride: usize,
    tries_offline_growth: bool,
    /// Of the history without faults.
    timeline: Timeline,
    groups: Vec<Group>,
    /// The broken promise with the shortest history.
    finding: Option<(Violation, Vec<String>)>,
}

/// The histories with one kind of fault.
#[derive(Clone, Debug)]
struct Group {
    name: &'static str,
    histories: usize,
    lowest: Availability,
}

/// Plays the change from `observed` to `desired` on the model: once undisturbed, then with a crash, a lost reply and a
/// pod's failure before each write.
pub fn rehearse(desired: &Desired, observed: &Observed) -> Rehearsal {
    rehearse_with_progress(desired, observed, |_, _| {})
}

/// As [`rehearse`]. It tells `progress` how many of the writes have had their faults tried, and how many there are.
pub fn rehearse_with_progress(
    desired: &Desired,
    observed: &Observed,
    mut progress: impl FnMut(usize, usize),
) -> Rehearsal {
    let plan = plan(desired, observed);
    let mut rehearsal = Rehearsal {
        tries_offline_growth: plan.steps.iter().any(|step| step.action == Action::ResizeClaim),
        plan,
        writes: 0,
        stride: 1,
        timeline: Timeline::default(),
        groups: Vec::new(),
        finding: None,
    };
    if !rehearsal.plan.refusals.is_empty() || rehearsal.plan.steps.is_empty() {
        return rehearsal;
    }
    let desired = &unattended(desired, observed);
    let online = World::of(observed);
    let mut worlds = vec![online.clone()];
    if rehearsal.tries_offline_growth {
        let offline_classes = online.all(CLAIM).iter().filter_map(|claim| Volume::parse(claim.json()).class).collect();
        worlds.push(World { offline_classes, ..online });
    }
    let baselines: Vec<_> = worlds.into_iter().map(|world| Baseline::play(world, desired)).collect();
    rehearsal.writes = baselines[0].writes();
    rehearsal.timeline = Timeline::of(baselines[0].trial.checker.frames());
    let (mut done, total) = (0, baselines.iter().map(Baseline::writes).sum());
    for baseline in &baselines {
        rehearsal.judge("with no fault", &baseline.trial, Some(&baseline.outcome), None);
        if rehearsal.finding.is_some() {
            break;
        }
        rehearsal.try_faults(baseline, desired, |writes| progress(done + writes, total));
        done += baseline.writes();
    }
    rehearsal
}

/// The model has no person to resume a roll, no calendar and no real metrics.
fn unattended(desired: &Desired, observed: &Observed) -> Desired {
    let waivers = [Waiver::Canary, Waiver::Window, Waiver::Metrics];
    let record = desired.record(observed).ok().flatten();
    let is_careful = !desired.completed(observed, record.as_ref()).policy.rollout.is_default()
        || record.is_some_and(|record| record.roll.canary.is_some());
    let desired = Present::new(desired, observed).resuming(desired.clone());
    waivers.into_iter().filter(|_| is_careful).fold(desired, Desired::waiving)
}

/// The history without faults.
struct Baseline {
    start: World,
    trial: Trial,
    outcome: Outcome,
    /// For what was left to do at each moment that the application was whole, the lowest availability from then on.
    lowest_after: Vec<(Vec<u64>, Availability)>,
}

impl Baseline {
    fn play(start: World, desired: &Desired) -> Self {
        let mut trial = Trial::without_stale_reads(start.clone());
        let mut run = Run::start(&mut trial, desired, &[]);
        let mut moments = Vec::new();
        let outcome = run.finish_unless(&mut trial, |rest, trial| {
            moments.push((rest, trial.checker.frames().len()));
            false
        });
        let frames = availabilities(trial.checker.frames());
        let lowest_after = moments.into_iter().map(|(rest, frame)| (rest, lowest(&frames[frame - 1..]))).collect();
        Self { start, trial, outcome: outcome.unwrap_or(Outcome::Abandoned), lowest_after }
    }

    fn pods(&self) -> usize {
        self.trial.world().all(POD).len().max(self.start.all(POD).len())
    }

    /// The lowest availability in the rest of a history, if the baseline has played that rest. Among many pods, it may
    /// lack steps of the baseline's, such as the restart of a pod that a fault has replaced early.
    fn lowest_in(&self, rest: &[u64]) -> Option<Availability> {
        let may_skip = self.pods() > MOST_VICTIMS;
        let covers = |own: &[u64]| {
            let mut ahead = own.iter();
            own == rest
                || (may_skip && own.first() == rest.first() && rest.iter().all(|step| ahead.any(|it| it == step)))
        };
        self.lowest_after.iter().find(|(own, _)| covers(own)).map(|(_, lowest)| *lowest)
    }

    fn writes(&self) -> usize {
        self.trial.checker.writes()
    }
}

impl Rehearsal {
    /// The plan that was played.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The broken promise with the shortest history, if any was broken.
    pub fn violation(&self) -> Option<&Violation> {
        self.finding.as_ref().map(|(violation, _)| violation)
    }

    /// Plays the baseline again, and branches off from it before each write.
    fn try_faults(&mut self, baseline: &Baseline, desired: &Desired, mut progress: impl FnMut(usize)) {
        let pods = baseline.pods();
        let victims = if pods <= MOST_VICTIMS { pods } else { 1 };
        let histories = baseline.writes() * (2 + 2 * victims);
        self.stride = (histories * baseline.writes()).div_ceil(MOST_WRITES).max(self.stride);
        let mut trial = Trial::without_stale_reads(baseline.start.clone());
        let mut run = Run::start(&mut trial, desired, &[]);
        let mut has_ended = false;
        while !has_ended {
            let before = (trial.clone(), run.clone());
            has_ended = run.play_pass(&mut trial).is_some();
            for point in before.0.checker.writes()..trial.checker.writes() {
                if !point.is_multiple_of(self.stride) {
                    continue;
                }
                self.branch("with a crash", before.clone(), (point, Fault::Crash), baseline);
                self.branch("with a lost reply", before.clone(), (point, Fault::LostReply), baseline);
                for victim in (point..point + victims).map(|number| (number % pods.min(256)) as u8) {
                    self.branch("with a pod that fails", before.clone(), (point, Fault::PodFails(victim)), baseline);
                    self.branch(
                        "with a pod that is deleted",
                        before.clone(),
                        (point, Fault::PodDeleted(victim)),
                        baseline,
                    );
                }
            }
            progress(trial.checker.writes());
        }
    }

    /// Plays one history with a fault. It ends early where it meets the baseline again: the application is whole, and
    /// the same steps are left.
    fn branch(
        &mut self,
        name: &'static str,
        (mut trial, mut run): (Trial, Run<'_>),
        fault: (usize, Fault),
        baseline: &Baseline,
    ) {
        run.faults.push(fault);
        let mut lowest_in_the_rest = None;
        let outcome = run.finish_unless(&mut trial, |rest, _| {
            lowest_in_the_rest = baseline.lowest_in(&rest);
            lowest_in_the_rest.is_some()
        });
        self.judge(name, &trial, outcome.as_ref(), lowest_in_the_rest);
    }

    fn judge(&mut self, name: &'static str, trial: &Trial, outcome: Option<&Outcome>, rest: Option<Availability>) {
        let stall = match outcome {
            Some(Outcome::Stalled(waits)) => Some(waits.iter().map(|(_, text)| &**text).collect::<Vec<_>>().join("; ")),
            Some(Outcome::Refused) => Some("the change is refused halfway".into()),
            Some(Outcome::Converged | Outcome::Abandoned) | None => None,
        };
        let position = trial.history().len();
        let stall =
            stall.map(|why| Violation { promise: 4, message: format!("it does not converge: {why}"), position });
        if let Some(violation) = trial.violation().cloned().or(stall)
            && self.violation().is_none_or(|shortest| violation.position < shortest.position)
        {
            let history = trial.history()[..violation.position].to_vec();
            self.finding = Some((violation, history));
        }
        let mut all = availabilities(trial.checker.frames());
        all.extend(rest);
        match self.groups.iter_mut().find(|group| group.name == name) {
            Some(group) => {
                group.histories += 1;
                group.lowest = lowest(&[group.lowest, lowest(&all)]);
            }
            None => self.groups.push(Group { name, histories: 1, lowest: lowest(&all) }),
        }
    }
}

impl fmt::Display for Rehearsal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.groups.is_empty() {
            return writeln!(f, "{}There is nothing to rehearse.", self.plan.to_text(false));
        }
        let mut lines = vec![self.plan.headline(), String::new()];
        lines.push(
            "This is a model of Kubernetes, not your cluster, and nothing was written. It takes every new pod to turn"
                .into(),
        );
        lines
            .push("ready, unless its image's name has \"broken\" or \"missing\" in it, and every hook to work.".into());
        lines.extend([String::new(), "With no fault (# ready, . down):".into()]);
        lines.extend(self.timeline.lines());
        let points = match self.stride {
            1 => format!("each of its {} writes", self.writes),
            stride => format!("one in {stride} of its {} writes", self.writes),
        };
        let growth = if self.tries_offline_growth { ", and volumes that grow both online and offline" } else { "" };
        lines.extend([String::new(), format!("Lowest availability, with a fault before {points}{growth}:")]);
        for Group { name, histories, lowest: Availability { ready, members } } in &self.groups {
            let noun = if *histories == 1 { "history" } else { "histories" };
            lines.push(format!("  {ready} of {members} ready {name} ({histories} {noun})"));
        }
        lines.push(String::new());
        match &self.finding {
            None => lines.push("No history broke a promise.".into()),
            Some((violation, history)) => {
                lines.push(format!("Broken: {violation}"));
                lines.push("The shortest history that shows it:".into());
                lines.extend(history.iter().zip(1..).map(|(line, number)| format!("  {number:>3}  {line}")));
            }
        }
        lines.iter().try_for_each(|line| writeln!(f, "{}", printable(line)))
    }
}
