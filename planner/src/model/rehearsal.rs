//! Plays a real change on the model, with a fault at every point.

use std::collections::BTreeSet;
use std::fmt;

use super::World;
use super::checker::Violation;
use super::faults::Fault;
use super::trial::{Outcome, Trial};
use crate::engine::decide::plan;
use crate::input::desired::Desired;
use crate::k8s::object::{CLAIM, POD};
use crate::k8s::volume::Volume;
use crate::plan::Plan;
use crate::plan::step::Action;
use crate::report::printable;
use crate::state::observed::Observed;

/// The product of histories and writes that a rehearsal stays under, by trying only every so many points.
const MOST_WRITES: usize = 60_000;
/// Up to this many pods, each is failed at each point. Past that they take turns.
const MOST_VICTIMS: usize = 6;
const WIDEST_TIMELINE: usize = 80;

/// What [`rehearse`] found. It prints as a report.
#[derive(Clone, Debug)]
pub struct Rehearsal {
    plan: Plan,
    writes: usize,
    /// Faults were tried before every write of which this divides the number.
    stride: usize,
    tries_offline_growth: bool,
    /// For each pod, whether it is ready in each frame of the history without faults. `None` while it is no member.
    timeline: Vec<(String, Vec<Option<bool>>)>,
    groups: Vec<Group>,
    /// The broken promise with the shortest history.
    finding: Option<(Violation, Vec<String>)>,
}

/// The histories with one kind of fault.
#[derive(Clone, Debug)]
struct Group {
    name: &'static str,
    histories: usize,
    /// Ready members and all members, where the most were down.
    lowest: (usize, usize),
}

/// Plays the change from `observed` to `desired` on the model: once undisturbed, then with a crash, a lost reply and a
/// pod's failure before each write.
pub fn rehearse(desired: &Desired, observed: &Observed) -> Rehearsal {
    let plan = plan(desired, observed);
    let tries_offline_growth = plan.steps.iter().any(|step| step.action == Action::ResizeClaim);
    let mut rehearsal = Rehearsal {
        plan,
        writes: 0,
        stride: 1,
        tries_offline_growth,
        timeline: Vec::new(),
        groups: Vec::new(),
        finding: None,
    };
    if !rehearsal.plan.refusals.is_empty() || rehearsal.plan.steps.is_empty() {
        return rehearsal;
    }
    let online = World::of(observed);
    let mut worlds = vec![online.clone()];
    if tries_offline_growth {
        let offline_classes = online.all(CLAIM).iter().filter_map(|claim| Volume::parse(claim.json()).class).collect();
        worlds.push(World { offline_classes, ..online });
    }
    for (index, world) in worlds.iter().enumerate() {
        let undisturbed = rehearsal.play("with no fault", world, desired, &[]);
        let writes = undisturbed.checker().writes();
        if index == 0 {
            (rehearsal.writes, rehearsal.timeline) = (writes, timeline(&undisturbed));
        }
        if rehearsal.finding.is_some() {
            break;
        }
        let pods = undisturbed.world().all(POD).len().max(world.all(POD).len());
        let victims = if pods <= MOST_VICTIMS { pods } else { 1 };
        rehearsal.stride = (writes * writes * (2 + 2 * victims)).div_ceil(MOST_WRITES).max(rehearsal.stride);
        for point in (0..writes).step_by(rehearsal.stride) {
            rehearsal.play("with a crash", world, desired, &[(point, Fault::Crash)]);
            rehearsal.play("with a lost reply", world, desired, &[(point, Fault::LostReply)]);
            for victim in (point..point + victims).map(|number| (number % pods.min(256)) as u8) {
                rehearsal.play("with a pod that fails", world, desired, &[(point, Fault::PodFails(victim))]);
                rehearsal.play("with a pod that is deleted", world, desired, &[(point, Fault::PodDeleted(victim))]);
            }
        }
    }
    rehearsal
}

fn timeline(trial: &Trial) -> Vec<(String, Vec<Option<bool>>)> {
    let frames = trial.checker().frames();
    let mut pods = Vec::from_iter(BTreeSet::from_iter(frames.iter().flat_map(|frame| frame.keys())));
    pods.sort_by_key(|(namespace, name)| {
        (namespace, name.rsplit_once('-').map(|(set, ordinal)| (set, ordinal.len(), ordinal)))
    });
    pods.into_iter().map(|pod| (pod.1.clone(), frames.iter().map(|frame| frame.get(pod).copied()).collect())).collect()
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

    fn play(&mut self, name: &'static str, world: &World, desired: &Desired, faults: &[(usize, Fault)]) -> Trial {
        let mut trial = Trial::new(world.clone(), 0);
        let stall = match trial.apply(desired, faults) {
            Outcome::Stalled(waits) => Some(Vec::from_iter(waits.into_iter().map(|(_, text)| text)).join("; ")),
            Outcome::Refused => Some("the change is refused halfway".into()),
            _ => None,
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
        // A member counts from when it is first ready, or adding members would read as an outage.
        let frames = trial.checker().frames();
        let mut counted = BTreeSet::from_iter(frames.first().into_iter().flat_map(|frame| frame.keys()));
        let availability = frames.iter().map(|frame| {
            counted.extend(frame.iter().filter(|(_, ready)| **ready).map(|(pod, _)| pod));
            (frame.values().filter(|ready| **ready).count(), frame.keys().filter(|pod| counted.contains(pod)).count())
        });
        let severity = |(ready, members): &(usize, usize)| (members - ready, *members > 0, usize::MAX - ready);
        let lowest = availability.max_by_key(severity).unwrap_or_default();
        match self.groups.iter_mut().find(|group| group.name == name) {
            Some(group) => {
                (group.histories, group.lowest) =
                    (group.histories + 1, std::cmp::max_by_key(group.lowest, lowest, severity))
            }
            None => self.groups.push(Group { name, histories: 1, lowest }),
        }
        trial
    }

    fn timeline_lines(&self) -> Vec<String> {
        let width = self.timeline.iter().map(|(pod, _)| pod.len()).max().unwrap_or(0).min(253);
        let line = |(pod, states): &(String, Vec<Option<bool>>)| {
            // Where frames share a column, being down shows.
            let mark = |frames: &[Option<bool>]| match frames.iter().flatten().min() {
                Some(true) => "#",
                Some(false) => ".",
                None => " ",
            };
            let columns = states.chunks(states.len().div_ceil(WIDEST_TIMELINE));
            let bar: String =
                columns.map(|frames| mark(frames).repeat((WIDEST_TIMELINE / states.len()).clamp(1, 3))).collect();
            let restarts = states.windows(2).filter(|pair| *pair == [Some(true), Some(false)]).count();
            let fate = match (states.first(), states.last(), restarts) {
                (_, Some(None), _) => "leaves".into(),
                (_, Some(Some(false)), _) => "ends not ready".into(),
                (Some(None), ..) => "joins".into(),
                (Some(Some(false)), _, 0) => "recovers".into(),
                (_, _, 0) => "stays up".into(),
                (_, _, 1) => "restarts once".into(),
                (_, _, count) => format!("restarts {count} times"),
            };
            format!("  {pod:width$}  |{bar}|  {fate}")
        };
        self.timeline.iter().map(line).collect()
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
        lines.extend(self.timeline_lines());
        let points = match self.stride {
            1 => format!("each of its {} writes", self.writes),
            stride => format!("one in {stride} of its {} writes", self.writes),
        };
        let growth = if self.tries_offline_growth { ", and volumes that grow both online and offline" } else { "" };
        lines.extend([String::new(), format!("Lowest availability, with a fault before {points}{growth}:")]);
        for Group { name, histories, lowest: (ready, members) } in &self.groups {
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
