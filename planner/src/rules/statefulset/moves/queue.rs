//! The order of a set's moves, and what becomes of the one that is on record.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::super::Set;
use super::super::life::Life;
use super::scene::Scene;
use super::{Job, checks, due, names, stages};
use crate::k8s::ordinal::Ordinal;
use crate::k8s::volume::{self, Volume};
use crate::plan::notice::Finding;
use crate::plan::warnings::Warn;
use crate::policy::hook::Hook;
use crate::rules::view::View;
use crate::state::procedures::{Begun, Method, Move, Procedure, Stage};

/// What the record is to say from now on, and what a reviewer should know.
#[derive(Default)]
pub(in super::super) struct Arrangement {
    pub under_way: Option<Move>,
    /// The drain of a move that has ended without its undrain, as that is waived. A later run undoes it.
    pub left_drained: Option<Begun>,
    /// See [`Notes::measured`](crate::state::record::Notes::measured).
    pub measured: BTreeSet<String>,
    pub findings: Vec<Finding>,
}

/// The departure that a move's drain becomes, if its member is not to come back after all.
pub(in super::super) fn departure(set: &Set, view: &View<'_>) -> Option<Begun> {
    let record = view.move_under_way(&set.id).filter(|record| record.has_drain && record.switching_under.is_none())?;
    (!stays(set, record)).then(|| drain_of(record.member))
}

fn drain_of(member: Ordinal) -> Begun {
    Begun { procedure: Procedure::Leave, stage: Stage::Drain, member: Some(member), uid: None }
}

fn stays(set: &Set, record: &Move) -> bool {
    set.current().contains(record.member) && set.wanted().contains(record.member)
}

/// It comes once the application has been heard, as its leader goes last.
pub(in super::super) fn arrange(set: &mut Set, mut measured: BTreeSet<String>, view: &View<'_>) -> Arrangement {
    let recorded = view.move_under_way(&set.id);
    if recorded.is_none() && set.moves.queue.is_empty() {
        return Arrangement { findings: checks::of_requests(set, view), ..Arrangement::default() };
    }
    let mut jobs: Vec<_> = std::mem::take(&mut set.moves.queue).into();
    jobs.retain(|job| Life::of(set, job.record.member) != Life::Expelled);
    jobs.sort_by_key(|job| {
        let member = job.record.member;
        let absentee = (set.has_member(member) && !set.members.is_ready(member)).then_some(Reverse(member));
        (!job.is_requested, Reverse(absentee), set.members.place(member))
    });
    measured.retain(|digest| jobs.iter().any(|job| names::digest(&job.record) == *digest));

    // To look at a switch may show that it has come to nothing.
    let recorded = recorded.cloned().map(|mut record| {
        Scene::observe(set, &mut record, view);
        record
    });
    let mut first = recorded.map(|record| resume(set, &record, &mut jobs, view));
    if let Some(job) = &mut first {
        look_at(job, set, view);
        if job.record.method == Method::Measure && job.scene.as_ref().is_some_and(|scene| scene.copier.has_ended_well())
        {
            measured.insert(names::digest(&job.record));
        }
        if job.record.method == Method::Measure && measured.contains(&names::digest(&job.record)) {
            job.progress.has_first_pass = !job.progress.has_leftovers;
        }
    }
    // A member that has left for good gets empty volumes as the template has them now, and needs no copy after that.
    let has_left =
        |job: &&Job| job.record.has_drain && !job.is_switching() && set.application.is_drained(job.record.member);
    if let Some(job) = first.as_ref().filter(has_left).filter(|_| set.application.profile.drain_is_final) {
        jobs.retain(|other| other.record.member != job.record.member);
    }
    let measures = measures(set, &jobs, first.as_ref(), &measured, view);
    let requested = jobs.iter().take_while(|job| job.is_requested).count();
    jobs.splice(requested..requested, measures);
    let is_recorded = first.is_some();
    set.moves.queue = first.into_iter().chain(jobs).collect();
    let to_be_emptied = set.moves.queue.iter().filter(|job| job.empties() && !job.progress.is_switched);
    set.moves.emptied = to_be_emptied
        .filter(|job| job.is_wanted || job.record.has_drain || job.is_switching())
        .map(|job| job.record.member)
        .collect();

    // A drain that may have ended stays on record until the application tells.
    let is_undecided = |job: &Job| job.record.has_drain && !job.is_switching() && is_unknown(set, &job.record);
    let has_ended = super::next(set).is_none() && !set.moves.queue.front().is_some_and(is_undecided);
    let under_way = set.moves.queue.front().filter(|_| is_recorded && !has_ended).map(|job| job.record.clone());
    let waived = waived_undrain(set);
    if is_recorded && has_ended {
        drop_first(set);
    }
    if let Some(mut job) = set.moves.queue.pop_front() {
        if job.scene.is_none() {
            look_at(&mut job, set, view);
        }
        set.moves.queue.push_front(job);
    }
    let (is_verified, mut findings) = checks::of_moves(set, view);
    let owed = Warn::HookNotRun { hook: Hook::Undrain, is_missing: false };
    findings.extend(waived.map(|member| owed.about(&set.pod_id(member))));
    set.moves.queue.iter_mut().for_each(|job| job.is_verified = is_verified);
    Arrangement { under_way, left_drained: waived.filter(|_| has_ended).map(drain_of), measured, findings }
}

/// The member of the first move, if its drain is to be undone and this run may not do that.
fn waived_undrain(set: &Set) -> Option<Ordinal> {
    let is_waived = set.policy.profile().has(Hook::Undrain) && set.app_policy.waives(Hook::Undrain.rule());
    let member = set.moves.queue.front()?.record.member;
    (is_waived && stages::owes_undrain(set, member)).then_some(member)
}

fn is_unknown(set: &Set, record: &Move) -> bool {
    set.application.answer.as_ref().is_some_and(|answer| answer.facts.is_err())
        || set.application.silence(record.member).is_some()
}

/// For a move that has ended.
pub(super) fn drop_first(set: &mut Set) {
    let Some(job) = set.moves.queue.pop_front() else { return };
    if !set.moves.queue.iter().any(|other| other.empties() && other.record.member == job.record.member) {
        set.moves.emptied.remove(&job.record.member);
    }
}

/// A member with no claim has its data in its pod. So the request to replace it ends with that pod, however it goes.
pub(super) fn fulfil_by_restart(set: &mut Set, member: Ordinal) {
    let has_no_claim = |job: &Job| job.record.claims.iter().all(|moved| moved.uid.is_none());
    for job in set.moves.queue.iter_mut().filter(|job| job.record.member == member) {
        job.is_wanted &= !(job.is_requested && has_no_claim(job));
    }
}

/// The job for the move on record. If that is still what is due, it takes the place of that job.
fn resume(set: &Set, record: &Move, jobs: &mut Vec<Job>, view: &View<'_>) -> Job {
    let is_same = |job: &Job| match (record.method, job.record.method) {
        _ if job.record.member != record.member || record.switching_under.is_some() => false,
        (Method::Empty, Method::Empty) => true,
        (Method::Copy | Method::Measure, Method::Copy) => names::digest(&job.record) == names::digest(record),
        _ => false,
    };
    // A member that someone has asked to replace may be what this move is waiting for.
    let gives_way = !record.has_drain
        && jobs.iter().any(|job| job.is_requested)
        && !jobs.iter().any(|job| job.is_requested && job.record.member == record.member);
    let unwanted = |record: Move| Job { is_wanted: false, ..Job::new(record, String::new(), false) };
    match jobs.iter().position(is_same).filter(|_| !gives_way && stays(set, record)) {
        Some(index) if record.method == Method::Measure => Job::new(record.clone(), jobs[index].change.clone(), false),
        Some(index) => {
            let job = jobs.remove(index);
            Job { record: Move { has_drain: record.has_drain, ..job.record }, ..job }
        }
        None if record.method == Method::Empty && record.switching_under.is_none() => {
            let claims = due::moved_claims(set, record.member, Method::Empty, &[], view);
            unwanted(Move { claims, has_drain: record.has_drain && stays(set, record), ..record.clone() })
        }
        None => unwanted(record.clone()),
    }
}

fn look_at(job: &mut Job, set: &Set, view: &View<'_>) {
    let scene = Scene::observe(set, &mut job.record, view);
    job.progress = scene.progress(set, &job.record);
    job.scene = Some(scene.into());
}

/// A check of each smaller copy, so that no member stops before all are known to fit. A lone copy is its own check.
fn measures(set: &Set, jobs: &[Job], first: Option<&Job>, measured: &BTreeSet<String>, view: &View<'_>) -> Vec<Job> {
    let shrinks = |job: &&Job| {
        job.record.claims.iter().any(|moved| {
            let old = set.storage.named(&names::claim_id(set, names::claim(moved)), view.observed);
            old.and_then(volume::capacity) > Volume::parse(&moved.successor).size
        })
    };
    let is_known = |job: &&Job| {
        let digest = names::digest(&job.record);
        measured.contains(&digest) || first.is_some_and(|it| it.is_wanted && names::digest(&it.record) == digest)
    };
    let copies: Vec<_> = jobs.iter().filter(|job| job.record.method == Method::Copy).collect();
    let is_alone =
        copies.len() == 1 && measured.is_empty() && first.is_none_or(|it| it.record.method != Method::Measure);
    let due = copies.into_iter().filter(|job| !is_alone && set.has_member(job.record.member) && !is_known(job));
    let readable = due.filter(shrinks).filter(|job| !checks::is_exclusive(set, &job.record, view));
    readable
        .map(|job| Job::new(Move { method: Method::Measure, ..job.record.clone() }, job.change.clone(), false))
        .collect()
}
