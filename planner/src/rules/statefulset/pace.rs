//! What a careful roll waits for: crashes, a soak, a canary, a maintenance window and metrics.
//!
//! The record has the pods that the roll has replaced. All else is read from their successors, so a roll that is run
//! again, or by someone else, stops where this one would have.

use std::sync::Arc;

use super::members::{Cause, Member};
use super::{Set, activity};
use crate::input::desired::{Aim, whole_seconds};
use crate::k8s::json::Json;
use crate::k8s::object::Object;
use crate::k8s::ordinal::Ordinal;
use crate::k8s::pod::{Health, crashes, last_exit, why_not_ready};
use crate::plan::notice::Finding;
use crate::plan::waits::{Blocker, Wait};
use crate::plan::warnings::Warn;
use crate::policy::Waiver;
use crate::rules::disruption::candidate::Pace;
use crate::rules::objects::stateful_app;
use crate::rules::view::View;
use crate::rules::work::{Now, Task};
use crate::state::metrics::Reading;
use crate::state::roll::{Replaced, Roll};

#[derive(Default)]
pub(crate) struct Pacing {
    /// What the record is to say from now on.
    pub roll: Roll,
    /// The soak of the last pods, which no gate comes after.
    pub last_wait: Option<Task>,
    pub warning: Option<Finding>,
}

/// Tells each set what its gates are to wait for.
pub(crate) fn set_for(sets: &mut [Set], view: &View<'_>) -> Pacing {
    let mut roll = followed(sets, view);
    let is_rolling = sets.iter().any(|set| set.restarting().next().is_some());
    if view.desired.orders.is_eviction || (roll.pods.is_empty() && !sets.iter().any(activity::will_disrupt)) {
        return Pacing::default();
    }
    let policy = view.policy();
    let soak_seconds = roll.soak_seconds.or(policy.rollout.soak_time().map(whole_seconds)).filter(|it| *it > 0);
    let mut pace = Pace { crashes: roll.crashed(view.observed).map(crash).collect(), ..Pace::default() };
    pace.soak = soak_seconds.map(|seconds| soak(&roll, seconds, view)).unwrap_or_default();
    pace.canary = canary(&roll, sets, view);
    if sets.iter().any(activity::will_disrupt) {
        pace.window.extend(closed_windows(view));
        read_metrics(&mut pace, view);
    }
    let is_watched = soak_seconds.is_some() && !policy.waives(Waiver::Soak);
    let last_wait = if is_watched && !is_rolling { last_wait(&pace, view) } else { None };
    let is_caught = is_watched || roll.canary.or(policy.rollout.canary).is_some() || !policy.rollout.metrics.is_empty();
    let warning = if is_caught { None } else { late_crash(sets) };
    if !is_rolling && last_wait.is_none() && has_ended(&roll, sets, view) {
        roll = Roll::default();
    }
    let pace = Arc::new(pace);
    sets.iter_mut().for_each(|set| set.pace = Some(pace.clone()));
    // A command that touches no set only has the record to write.
    let touches_sets = view.desired.orders.only_sets.as_ref().is_none_or(|only| !only.is_empty());
    Pacing { roll, last_wait: last_wait.filter(|_| touches_sets), warning }
}

/// The set that the pod was of, and its ordinal. A set that is being removed holds up no roll.
fn origin_of<'a>(old: &Replaced, sets: &'a [Set]) -> Option<(&'a Set, Ordinal)> {
    let (name, ordinal) = Ordinal::of_pod(&old.name)?;
    let set = sets.iter().find(|set| set.id.name == name && set.id.namespace == old.namespace)?;
    (!set.spec.is_removed()).then_some((set, ordinal))
}

/// The same, unless a scale-down has taken the member away.
fn place_of<'a>(old: &Replaced, sets: &'a [Set]) -> Option<(&'a Set, Ordinal)> {
    origin_of(old, sets).filter(|(set, ordinal)| set.has_member(*ordinal))
}

/// The roll on record, with what has happened since and what this run says.
fn followed(sets: &[Set], view: &View<'_>) -> Roll {
    let (orders, observed) = (&view.desired.orders, view.observed);
    let mut roll = view.record.map(|record| record.roll.clone().resumed(&orders.resumption)).unwrap_or_default();
    let is_overtaken = |old: &Replaced| {
        let cause = place_of(old, sets).and_then(|(set, ordinal)| set.members.get(ordinal)?.outdated);
        old.successor(observed).is_some()
            && matches!(cause, Some(Cause::Revision | Cause::Shape | Cause::Configuration))
    };
    // Other manifests have come, such as the old ones again. That is a new roll.
    if view.desired.has_manifests() && roll.pods.iter().any(is_overtaken) {
        roll = Roll::default();
    }
    // Nobody could look at canaries that have all left, so a `resume` goes on to new ones.
    let is_resumed_now = roll.is_past_canary && view.record.is_some_and(|record| !record.roll.is_past_canary);
    roll.is_past_canary &= !is_resumed_now || roll.pods.iter().any(|old| place_of(old, sets).is_some());
    (roll.canary, roll.soak_seconds) = (orders.canary.or(roll.canary), orders.soak_seconds.or(roll.soak_seconds));
    // A canary that leaves still counts, or its scale-down would send the roll on with nobody's word.
    let counts_leavers = !is_resumed_now && roll.canaries(view.policy()).is_some();
    roll.pods.retain(|old| {
        origin_of(old, sets).is_some_and(|(set, ordinal)| {
            let is_due = || set.restarting().any(|member| member == ordinal);
            (set.has_member(ordinal) || counts_leavers) && (old.has_gone(observed) || is_due())
        })
    });
    roll.forget_the_oldest(view.policy());
    roll
}

/// Without manifests there is no telling whether a pod of an older revision is yet to be rolled.
fn has_ended(roll: &Roll, sets: &[Set], view: &View<'_>) -> bool {
    let knows_all = matches!(view.desired.aim, Aim::Converge { .. } | Aim::Destroy(_));
    let is_held = |set: &Set| set.members.all().any(|member| member.is_behind) && !knows_all;
    // A volume's growth and a resize in place may each turn out to need a restart.
    let may_restart = |set: &Set| !set.storage.growing.is_empty() || !set.members.outdated.is_empty();
    let mut rolled = roll.pods.iter().filter_map(|old| place_of(old, sets));
    rolled.all(|(set, _)| set.members.is_settled) && !sets.iter().any(|set| is_held(set) || may_restart(set))
}

pub(crate) fn crash(pod: &Object) -> Blocker {
    Wait::PodCrashed { times: crashes(pod), exit: last_exit(pod).unwrap_or_default() }.on(pod.id())
}

/// A member that has no new pod yet is left to the budget, so that several can go at once.
fn soak(roll: &Roll, seconds: u64, view: &View<'_>) -> Vec<Blocker> {
    let wait = |pod: &Object| {
        let Some(ready) = pod.condition("Ready") else {
            return Some(Wait::PodNotReady(why_not_ready(pod)).on(pod.id()));
        };
        let end = ready["lastTransitionTime"].time().map(|since| since.saturating_add_unsigned(seconds));
        end.is_none_or(|end| end >= view.observed.now).then(|| Wait::Soaking { seconds }.on(pod.id()))
    };
    roll.pods.iter().filter_map(|old| wait(old.successor(view.observed)?)).collect()
}

/// It stops only once the canaries are back, so that there is something to look at.
fn canary(roll: &Roll, sets: &[Set], view: &View<'_>) -> Vec<Blocker> {
    if !roll.has_all_canaries(view.policy(), view.observed) {
        return Vec::new();
    }
    let canaries = || roll.pods.iter().filter(|old| old.has_gone(view.observed));
    let absence = |(set, ordinal): (&Set, Ordinal)| match set.members.get(ordinal) {
        Some(member) => member.blocker(set.spec.current.min_ready_seconds),
        None => Some(super::outages::missing(set, ordinal)),
    };
    // One that is to leave may never come back, as nothing joins it to its cluster.
    let staying = canaries().filter_map(|old| place_of(old, sets)).filter(|(set, it)| set.wanted().contains(*it));
    let absences: Vec<_> = staying.filter_map(absence).collect();
    let stop = || vec![Wait::Canary { members: canaries().count() }.on(&stateful_app::id(view))];
    if absences.is_empty() { stop() } else { absences }
}

fn closed_windows(view: &View<'_>) -> Option<Blocker> {
    let windows = &view.policy().rollout.windows;
    let now = jiff::Timestamp::from_second(view.observed.now).unwrap_or_default();
    let opening = match windows.iter().filter_map(|window| window.opening(now)).min() {
        None if windows.is_empty() => return None,
        Some(opening) if opening.timestamp() <= now => return None,
        Some(opening) => opening.strftime("on %a %Y-%m-%d at %H:%M %Q").to_string(),
        None => "at no time that can be told".into(),
    };
    Some(Wait::OutsideWindow { opening }.on(&stateful_app::id(view)))
}

fn read_metrics(pace: &mut Pace, view: &View<'_>) {
    for metric in view.policy().rollout.metrics.iter().filter(|_| !view.policy().waives(Waiver::Metrics)) {
        let (id, query) = (stateful_app::id(view), metric.query.split_whitespace().collect::<Vec<_>>().join(" "));
        match view.reading(metric) {
            Reading::Within => {}
            Reading::Outside(detail) => pace.failing_metrics.push(Wait::MetricOutside { query, detail }.on(&id)),
            Reading::Unknown(cause) => pace.unknown_metrics.push(Wait::MetricUnknown { query, cause }.on(&id)),
        }
    }
}

fn last_wait(pace: &Pace, view: &View<'_>) -> Option<Task> {
    let has_crashes = !pace.crashes.is_empty() && !view.policy().waives(Waiver::NoCrash);
    let (blockers, rule) = if has_crashes { (&pace.crashes, Waiver::NoCrash) } else { (&pace.soak, Waiver::Soak) };
    let blockers: Vec<_> = blockers.iter().map(|blocker| blocker.clone().under(rule)).collect();
    (!blockers.is_empty()).then(|| Task::without_step(Now::Wait(blockers)))
}

/// For the first set that would lose all its ready members to a new version, with no time between them.
fn late_crash(sets: &[Set]) -> Option<Finding> {
    let is_at_stake = |member: &&Member| {
        member.health == Health::Available && matches!(member.outdated, Some(Cause::Revision | Cause::Configuration))
    };
    let is_exposed =
        |set: &&Set| set.spec.wanted.min_ready_seconds == 0 && set.members.all().filter(is_at_stake).nth(1).is_some();
    Some(Warn::LateCrash.about(&sets.iter().find(is_exposed)?.id))
}
