//! The planner's two entry points. Both run the same rules.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::forecast;
use super::frontier::{Frontier, Operation};
use super::survey::Survey;
use crate::input::desired::{Aim, Desired};
use crate::input::digest::Digest;
use crate::k8s::object::{CLAIM, NAMESPACE, Object, ObjectRef, SET};
use crate::k8s::request::{Query, Request};
use crate::plan::notice::{Finding, Notice, Refusal};
use crate::plan::refusals::Refuse;
use crate::plan::step::{Action, Step};
use crate::plan::waits::Blocker;
use crate::plan::warnings::Warn;
use crate::plan::{FORMAT_VERSION, Plan};
use crate::planted::Bug;
use crate::rules::objects::stateful_app;
use crate::rules::statefulset::outages;
use crate::rules::view::{Unanswered, View};
use crate::state::facts::Probe;
use crate::state::lens::Lens;
use crate::state::metrics::MetricQuery;
use crate::state::needs;
use crate::state::observed::{DryRun, Observed};
use crate::state::record::{PAUSED_ANNOTATION, Record, Unreadable};

/// What the rules make of an observation.
#[derive(Clone, Debug)]
pub enum Next {
    /// Add the answers to [`Observed`], and ask again.
    Ask(Questions),
    /// Enough is known.
    Act(Box<Pass>),
}

/// What has to be found out. The answers may be fetched side by side, but the probes come last.
#[derive(Clone, Debug, Default)]
pub struct Questions {
    /// Lists to read.
    pub queries: Vec<Query>,
    /// Writes for the server to check.
    pub dry_runs: Vec<DryRun>,
    /// Applications to ask.
    pub probes: Vec<Arc<Probe>>,
    /// What to ask Prometheus, along with those.
    pub metrics: Vec<MetricQuery>,
}

impl Questions {
    pub(super) fn of(queries: impl IntoIterator<Item = Query>) -> Self {
        Self { queries: queries.into_iter().collect(), ..Self::default() }
    }
}

/// All that can be done on one observation.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Pass {
    /// A compare-and-swap of the application's record. If it fails, nothing else may be sent.
    pub record: Option<Request>,
    /// Independent of each other, so they can go side by side.
    pub operations: Vec<Operation>,
    /// What the steps in turn are waiting for.
    pub waiting_on: Vec<Notice>,
    /// What has failed for good, such as a Job.
    pub failures: Vec<Notice>,
    /// With any of these, the operations only finish or undo an interrupted step.
    pub refusals: Vec<Refusal>,
    /// The operations make the application's namespace, so there can be no Lease yet.
    pub founds_namespace: bool,
    /// There is work to do, and a pause or a canary holds it back.
    pub is_paused: bool,
    /// Why the application does not count as healthy, though there is nothing to do about it.
    pub ill_health: Vec<Notice>,
    /// The plan, if it is empty. That spares a large application at rest a second survey.
    pub empty_plan: Option<Box<Plan>>,
}

impl Pass {
    /// Whether there is anything to send.
    pub fn has_writes(&self) -> bool {
        self.record.is_some() || !self.operations.is_empty()
    }

    /// Whether there is nothing to do but wait.
    pub fn only_waits(&self) -> bool {
        !self.has_writes() && !self.waiting_on.is_empty() && self.failures.is_empty() && !self.is_paused
    }

    /// Whether the application is as desired.
    pub fn is_converged(&self) -> bool {
        !self.has_writes() && self.waiting_on.is_empty() && self.failures.is_empty() && self.refusals.is_empty()
    }
}

/// The whole way from the observed state to the desired one.
///
/// It works with whatever `observed` holds. A write that has no dry run there is marked unverified.
pub fn plan(desired: &Desired, observed: &Observed) -> Plan {
    let stored = desired.record(observed);
    match lens(desired, observed, &stored) {
        Some(lens) => plan_on(&lens.desired, &lens.observed, &Ok(lens.record)),
        None => plan_on(desired, observed, &stored),
    }
}

type Stored = Result<Option<Record>, Unreadable>;

fn lens(desired: &Desired, observed: &Observed, stored: &Stored) -> Option<Lens> {
    Lens::over(desired, observed, stored.as_ref().ok()?.as_ref())
}

fn plan_on(desired: &Desired, observed: &Observed, stored: &Stored) -> Plan {
    let completed = desired.completed(observed, stored.as_ref().ok().and_then(Option::as_ref));
    let (mut survey, _) = survey(&completed, observed, stored, true);
    let blockers = Frontier::blockers(&survey.schedule, std::mem::take(&mut survey.record));
    let waiting_on = notices(&blockers, &survey.view);
    whole_plan(survey, waiting_on, desired.approval_digest())
}

fn whole_plan(mut survey: Survey<'_>, mut waiting_on: Vec<Notice>, digest: Digest) -> Plan {
    let View { desired, observed, .. } = survey.view;
    let lasting: Vec<Blocker> = survey.schedule.sets.iter().flat_map(outages::lasting).collect();
    let mut steps = forecast::steps(std::mem::take(&mut survey.schedule)).unwrap_or_else(|set| {
        survey.note([Refuse::Endless.at(&set, "")]);
        Vec::new()
    });
    if steps.is_empty() && Bug::PlansAtRest.is_planted() {
        steps.push(Step::new(Action::Update, desired.app.record(), "planted"));
    }
    name_uids(&mut steps, &survey.view);
    if steps.iter().any(|step| matches!(step.action, Action::Bounce | Action::ScaleDown)) {
        let mut more = notices(&lasting, &survey.view);
        more.retain(|notice| !waiting_on.iter().any(|told| told.code == notice.code && told.target == notice.target));
        waiting_on.extend(more);
        waiting_on.sort();
    }
    survey.note(server_warnings(&steps, &survey.view));
    let live: Vec<_> = desired.objects.keys().filter_map(|id| observed.get(id)).collect();
    if observed.answered.is_empty() && live.iter().all(|object| object.managed_fields().is_null()) {
        survey.note(live.last().map(|object| Warn::NoManagedFields.about(object.id())));
    }
    Plan {
        format_version: FORMAT_VERSION,
        app: desired.app.name().into(),
        namespace: desired.app.namespace().into(),
        cluster: observed.cluster.clone(),
        digest: digest.shown(&desired.app, observed.get(&desired.app.record()).map(Object::uid)),
        manifests: digest,
        max_unavailable: desired.policy.max_unavailable(),
        steps,
        waiting_on,
        refusals: survey.refusals.into_iter().collect(),
        warnings: survey.warnings.into_iter().map(|warning| warning.advised(&desired.app)).collect(),
    }
}

/// The writes that are ready now, or what has to be known first.
pub fn next(desired: &Desired, observed: &Observed) -> Next {
    decide(desired, observed, false)
}

/// As [`next`], but it asks no application while a recreate has a set deleted. That can take long, and the only work
/// then is to make the set.
pub fn next_in_a_run(desired: &Desired, observed: &Observed) -> Next {
    decide(desired, observed, true)
}

fn decide(desired: &Desired, observed: &Observed, is_in_a_run: bool) -> Next {
    let stored = desired.record(observed);
    match lens(desired, observed, &stored) {
        Some(lens) if !lens.missing.is_empty() => Next::Ask(Questions::of(lens.missing)),
        Some(lens) => outward(decide_on(&lens.desired, &lens.observed, &Ok(lens.record.clone()), is_in_a_run), &lens),
        None => decide_on(desired, observed, &stored, is_in_a_run),
    }
}

fn outward(mut next: Next, lens: &Lens) -> Next {
    match &mut next {
        Next::Ask(Questions { dry_runs, .. }) => {
            for DryRun { request, .. } in dry_runs {
                *request = lens.outward(request.clone()).unwrap_or_else(|| request.clone());
            }
        }
        Next::Act(pass) => {
            pass.record = pass.record.take().map(|write| lens.outward_record(write));
            for Operation { requests, .. } in &mut pass.operations {
                *requests = requests.drain(..).filter_map(|request| lens.outward(request)).collect();
            }
        }
    }
    next
}

fn decide_on(desired: &Desired, observed: &Observed, stored: &Stored, is_in_a_run: bool) -> Next {
    let record = stored.as_ref().ok().and_then(Option::as_ref);
    let queries = needs::missing(desired, record, observed);
    if !queries.is_empty() {
        return Next::Ask(Questions::of(queries));
    }
    let completed = desired.completed(observed, record);
    let (survey, unanswered) = survey(&completed, observed, stored, false);
    let is_deleted = |old: &Object| old.id().is(SET) && observed.get(old.id()).is_none_or(Object::is_terminating);
    let is_urgent = is_in_a_run && survey.view.previous.as_ref().is_some_and(is_deleted);
    match questions(unanswered, !is_urgent) {
        Some(questions) => Next::Ask(questions),
        None => Next::Act(pass(survey, desired.approval_digest()).into()),
    }
}

/// The probes come last, as one may need any of the lists, and facts go stale soonest.
pub(super) fn questions(
    Unanswered { queries, dry_runs, probes, metrics }: Unanswered,
    may_probe: bool,
) -> Option<Questions> {
    if !queries.is_empty() || !dry_runs.is_empty() {
        let dry_runs = dry_runs.into_iter().map(|(key, request)| DryRun { request, key, warnings: Vec::new() });
        return Some(Questions { dry_runs: dry_runs.collect(), ..Questions::of(queries) });
    }
    let has_questions = !probes.is_empty() || !metrics.is_empty();
    (may_probe && has_questions).then(|| Questions { probes, metrics: Vec::from_iter(metrics), ..Questions::default() })
}

fn pass(mut survey: Survey<'_>, digest: Digest) -> Pass {
    let View { desired, observed, record: stored, .. } = survey.view;
    let Frontier { mut operations, waits, failures, is_paused, mut record, .. } =
        Frontier::of(&survey.schedule, std::mem::take(&mut survey.record));
    name_uids(operations.iter_mut().map(|operation| &mut operation.step), &survey.view);
    let ill_health: Vec<_> = survey.schedule.sets.iter().filter_map(outages::ill_health).collect();
    let mut pass = Pass {
        operations,
        waiting_on: notices(&waits, &survey.view),
        failures: notices(&failures, &survey.view),
        refusals: survey.refusals.iter().cloned().collect(),
        is_paused,
        ill_health: notices(&ill_health, &survey.view),
        ..Pass::default()
    };
    if pass.is_converged() && desired.orders.resize.is_some() {
        record.resize = None;
    }
    let is_record_spent =
        matches!(desired.aim, Aim::Destroy(_) | Aim::Disown(_)) || (record.is_temporary && record.resize.is_none());
    let home = ObjectRef::of(NAMESPACE, "", desired.app.namespace());
    if survey.view.is_yet_to_come(&home) {
        pass.operations.retain(|operation| operation.step.target == home);
        pass.founds_namespace = true;
    } else if is_record_spent && pass.is_converged() {
        if desired.is_instance_of(&record) {
            pass.record = observed.get(&desired.app.record()).map(|record| Request::delete(record, "Background"));
        }
    } else if differs(&record, stored) {
        let write = pass.record.insert(record.write(&desired.app, observed));
        if stateful_app::lifted_pause(&survey.view).is_some() && pass.refusals.is_empty() {
            write.body["metadata"]["annotations"][PAUSED_ANNOTATION] = Value::Null;
        }
    } else if pass.is_converged() {
        pass.empty_plan = Some(whole_plan(survey, Vec::new(), digest).into());
    }
    pass
}

fn differs(record: &Record, stored: Option<&Record>) -> bool {
    stored.map_or_else(|| *record != Record::default(), |stored| record != stored)
}

/// The work to be done, and what the rules would have liked to know. A refusal leaves only the work of a recovery.
fn survey<'a>(
    desired: &'a Desired,
    observed: &'a Observed,
    stored: &'a Stored,
    is_for_plan: bool,
) -> (Survey<'a>, Unanswered) {
    let stored = match stored {
        Ok(stored) => stored.as_ref(),
        Err(cause) => {
            let mut survey = Survey::new(View::new(desired, observed, None, false));
            survey.note([Refuse::BadRecord(cause.clone()).at(&desired.app.record(), "data")]);
            return (survey, Unanswered::default());
        }
    };
    let view = View::new(desired, observed, stored, is_for_plan);
    let mut whole = if desired.is_recovery { Survey::recovery(view, &BTreeSet::new()) } else { Survey::whole(view) };
    if differs(&whole.record, stored) {
        let (_, refusal) = whole.view.verify_once("record".into(), whole.record.write(&desired.app, observed));
        whole.note(refusal);
    }
    let mut unanswered = whole.view.take_unanswered();
    if whole.refusals.is_empty() || Bug::WritesUnderRefusal.is_planted() {
        return (whole, unanswered);
    }
    let refused = whole.refusals.iter().map(|refusal| refusal.target.clone()).collect();
    let mut recovery = Survey::recovery(View::new(desired, observed, stored, false), &refused);
    recovery.refusals = whole.refusals;
    let more = recovery.view.take_unanswered();
    unanswered.queries.extend(more.queries);
    for (key, request) in more.dry_runs {
        unanswered.dry_runs.entry(key).or_insert(request);
    }
    // A refusal may rest on facts that have not been asked for yet.
    if unanswered.probes.is_empty() {
        unanswered.probes = more.probes;
    }
    (recovery, unanswered)
}

/// What the server has said in passing of the objects that the steps write.
fn server_warnings(steps: &[Step], view: &View<'_>) -> Vec<Finding> {
    let is_written = |id: &ObjectRef| view.desired.objects.contains_key(id) && steps.iter().any(|it| it.target == *id);
    let mut warnings = Vec::new();
    for (target, texts) in view.observed.warnings.values().filter(|(target, _)| is_written(target)) {
        warnings.extend(texts.iter().map(|text| Warn::Server(view.scrub(text)).about(target)));
    }
    warnings
}

/// Ties each step to the very objects that it is about. One that an earlier step makes has no UID yet.
fn name_uids<'a>(steps: impl IntoIterator<Item = &'a mut Step>, view: &View<'_>) {
    let (mut replaced, mut switched) = (BTreeSet::new(), Vec::new());
    for step in steps {
        if matches!(step.action, Action::SwitchClaims | Action::ReplaceClaims) {
            replaced.insert(step.target.clone());
            switched.push(format!("-{}", step.target.name));
        }
        if step.action == Action::Hook || step.action.moves_claims() || step.uid.is_some() {
            continue;
        }
        let is_new_claim = |id: &ObjectRef| id.is(CLAIM) && switched.iter().any(|pod| id.name.ends_with(pod));
        replaced.extend(step.deleted_claims().chain([step.target.clone()]).filter(is_new_claim));
        if step.action == Action::Bounce {
            let is_first = replaced.insert(step.target.clone());
            step.uid = view.observed.get(&step.target).filter(|_| is_first).and_then(Object::known_uid);
            continue;
        }
        // A recreate goes by the old object, also once that has been deleted.
        let previous = view.previous.as_ref().filter(|old| step.action == Action::Recreate && *old.id() == step.target);
        if step.action != Action::Create && !replaced.contains(&step.target) {
            step.uid = view.observed.get(&step.target).or(previous).and_then(Object::known_uid);
        }
        let claims = step.deleted_claims().filter(|id| !replaced.contains(id));
        step.claim_uids =
            claims.filter_map(|id| Some((id.name.clone(), view.observed.get(&id)?.known_uid()?))).collect();
        if matches!(step.action, Action::Create | Action::Recreate) {
            replaced.insert(step.target.clone());
        }
        replaced.extend(step.deleted_claims());
    }
}

/// In words and in order. Where several checks of one rule wait for the same thing, it is told once.
pub(super) fn notices(blockers: &[Blocker], view: &View<'_>) -> Vec<Notice> {
    let notice = |blocker: &Blocker| blocker.notice(|text| view.scrub(text)).advised(&view.desired.app);
    let mut notices: Vec<_> = blockers.iter().map(notice).collect();
    notices.sort();
    notices.dedup_by(|a, b| (a.code, &a.target, &a.message, a.rule) == (b.code, &b.target, &b.message, b.rule));
    notices
}
