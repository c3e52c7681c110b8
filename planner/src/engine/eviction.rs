//! Judges someone else's request to evict a member.

use super::decide::{Questions, notices, questions};
use super::survey::Survey;
use crate::input::desired::{Aim, Desired};
use crate::k8s::object::{Object, ObjectRef};
use crate::k8s::pod::Health;
use crate::k8s::request::Request;
use crate::plan::notice::Notice;
use crate::plan::refusals::Refuse;
use crate::plan::waits::Wait;
use crate::policy::app::App;
use crate::rules::disruption::outage::Outage;
use crate::rules::statefulset::{evictions, outages};
use crate::rules::view::View;
use crate::rules::work::{Begins, Now, Work};
use crate::state::facts::HookCall;
use crate::state::lens::Lens;
use crate::state::needs;
use crate::state::observed::Observed;
use crate::state::record::Record;

/// Longer than the API server goes on with a request.
const NOTED_SECONDS: i64 = 45;

/// What is to be said to a request for an eviction.
pub enum Verdict {
    /// The pod is no member, or is going already.
    NoConcern,
    /// Not now, for these reasons.
    Wait(Vec<Notice>),
    /// Under the Lease: swap the record, run the hook, and ask again.
    HandOver(Request, Box<HookCall>),
    /// Under the Lease: swap the record, and only then say yes.
    Admit(Request),
}

/// It goes by the policy in the application's record. The error is what has to be found out first.
pub fn judge_eviction(app: &App, observed: &Observed, pod: &ObjectRef) -> Result<Verdict, Questions> {
    let desired = Desired::unchanged(app.clone());
    let stored = match Record::read(app, observed) {
        Ok(stored) => stored,
        Err(cause) => return Ok(Verdict::Wait(Refuse::BadRecord(cause).at(&app.record(), "data").into_notices())),
    };
    let write = |record: &Record| record.write(app, observed);
    match Lens::over(&desired, observed, stored.as_ref()) {
        Some(lens) if !lens.missing.is_empty() => Err(Questions::of(lens.missing)),
        Some(lens) => {
            judge(&lens.desired, &lens.observed, lens.record.clone(), pod, |record| lens.outward_record(write(record)))
        }
        None => judge(&desired, observed, stored, pod, write),
    }
}

fn judge(
    desired: &Desired,
    observed: &Observed,
    record: Option<Record>,
    pod: &ObjectRef,
    write: impl Fn(&Record) -> Request,
) -> Result<Verdict, Questions> {
    let missing = needs::missing(desired, record.as_ref(), observed);
    if !missing.is_empty() {
        return Err(Questions::of(missing));
    }
    let (Some(mut record), Some(pod)) = (record, observed.get(pod).filter(|pod| !pod.is_terminating())) else {
        return Ok(Verdict::NoConcern);
    };
    // A pod that is asked for again is judged again.
    for notes in record.notes.values_mut() {
        notes.evictions.retain(|uid, until| uid != pod.uid() && observed.now < *until);
    }
    let mut restart = Desired { aim: Aim::Restart { pods: [pod.uid().into()].into() }, ..desired.clone() };
    restart.orders.is_eviction = true;
    let restart = restart.completed(observed, Some(&record));
    let mut survey = Survey::whole(View::new(&restart, observed, Some(&record), false));
    if let Some(questions) = questions(survey.view.take_unanswered(), true) {
        return Err(questions);
    }
    let sets = &survey.schedule.sets;
    let handed_over = sets.iter().flat_map(|set| outages::handed_over(set, &survey.view));
    let others = handed_over.filter(|outage| outage.blocker.target != *pod.id());
    let outages: Vec<Outage> = sets.iter().flat_map(outages::of).chain(others).collect();
    let Some((set, now)) = sets.iter().find_map(|set| Some((&set.id, evictions::next(set, pod, &outages)?))) else {
        return Ok(Verdict::NoConcern);
    };
    Ok(match hindrance(&survey, pod, now) {
        Err(reasons) => Verdict::Wait(reasons),
        Ok(work) => noting(record.clone(), set, pod, *work, observed.now, write),
    })
}

/// The work that is due, unless something holds it back.
fn hindrance(survey: &Survey<'_>, pod: &Object, now: Now) -> Result<Box<Work>, Vec<Notice>> {
    let view = &survey.view;
    if let Some(old) = &view.previous {
        return Err(notices(&[Wait::BeingReplaced.on(old.id())], view));
    }
    if !survey.refusals.is_empty() && Health::of(pod, 0, 0) != Health::Down {
        return Err(survey.refusals.iter().map(|refusal| refusal.as_notice()).collect());
    }
    match (now, &survey.schedule.pause) {
        (Now::Send(work), Some(pause)) if work.call.is_some() => Err(notices(std::slice::from_ref(pause), view)),
        (Now::Send(work), _) => Ok(work),
        (Now::Wait(blockers), _) => Err(notices(&blockers, view)),
        (Now::Fail(..) | Now::Mark(_) | Now::FinishRelease, _) => Err(Vec::new()),
    }
}

fn noting(
    mut record: Record,
    set: &ObjectRef,
    pod: &Object,
    work: Work,
    now: i64,
    write: impl Fn(&Record) -> Request,
) -> Verdict {
    record.serial = record.serial.wrapping_add(1);
    record.notes_on(set).evictions.insert(pod.uid().into(), now.saturating_add(NOTED_SECONDS));
    if let Some(Begins::Member(set, begun)) = work.begins {
        record.procedures.members.entry(set.key()).or_default().add(begun);
    }
    record.tidy();
    match work.call {
        Some(call) => Verdict::HandOver(write(&record), HookCall { serial: record.serial, ..call }.into()),
        None => Verdict::Admit(write(&record)),
    }
}
