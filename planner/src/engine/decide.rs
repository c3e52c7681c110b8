//! The planner's two entry points. Both run the same rules.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::schedule::Schedule;
use super::survey::{recovery, survey};
use crate::input::desired::{Aim, Desired};
use crate::input::digest::Digest;
use crate::k8s::object::{NAMESPACE, Object, ObjectRef};
use crate::k8s::request::{Query, Request};
use crate::plan::notice::{Notice, Refusal};
use crate::plan::refusals::Refuse;
use crate::plan::step::{Action, Step};
use crate::plan::warnings::Warn;
use crate::plan::{FORMAT_VERSION, Plan};
use crate::planted::Bug;
use crate::rules::context::Context;
use crate::rules::work::Operation;
use crate::state::facts::Probe;
use crate::state::needs;
use crate::state::observed::{DryRun, Observed};
use crate::state::record::{Record, Unreadable};

/// What an executor does next.
#[derive(Clone, Debug)]
pub enum Next {
    /// Add the answers to these to [`Observed`], and ask again.
    Ask {
        /// Lists to read.
        queries: Vec<Query>,
        /// Writes for the server to check.
        dry_runs: Vec<DryRun>,
        /// Applications to ask.
        probes: Vec<Arc<Probe>>,
    },
    /// Enough is known.
    Act(Pass),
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
    /// There is work to do, and the policy holds it back.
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
        !self.has_writes() && !self.waiting_on.is_empty() && self.failures.is_empty()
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
    let completed = desired.completed(observed, stored.as_ref().ok().and_then(Option::as_ref));
    let (mut cx, schedule) = prepare(&completed, observed, stored, true);
    let frontier = schedule.frontier(&mut cx.record);
    forecast(cx, schedule, frontier.waits.into_iter().chain(frontier.failures).collect(), desired.approval_digest())
}

fn forecast(mut cx: Context<'_>, schedule: Schedule, mut waiting_on: BTreeSet<Notice>, digest: Digest) -> Plan {
    let (desired, observed) = (cx.desired, cx.observed);
    let obstacles = schedule.obstacles();
    let mut steps = schedule.forecast().map_err(|set| cx.refuse(Refuse::Endless.at(&set, ""))).unwrap_or_default();
    if steps.is_empty() && Bug::PlansAtRest.is_planted() {
        steps.push(Step::new(Action::Update, desired.app.record(), "planted"));
    }
    name_uids(&mut steps, &cx);
    if steps.iter().any(|step| matches!(step.action, Action::Bounce | Action::ScaleDown)) {
        let is_told =
            |notice: &Notice| waiting_on.iter().any(|it| (it.code, &it.target) == (notice.code, &notice.target));
        waiting_on.extend(Vec::from_iter(obstacles.into_iter().filter(|notice| !is_told(notice))));
    }
    let live = Vec::from_iter(desired.objects.keys().filter_map(|id| observed.get(id)));
    if observed.answered.is_empty() && live.iter().all(|object| object.metadata()["managedFields"].is_null()) {
        cx.warnings.extend(live.last().map(|object| Warn::NoManagedFields.about(object.id())));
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
        waiting_on: scrubbed(waiting_on, &cx),
        refusals: cx.refusals.into_iter().collect(),
        warnings: cx.warnings.into_iter().collect(),
    }
}

/// The writes that are ready now, or what has to be known first.
pub fn next(desired: &Desired, observed: &Observed) -> Next {
    let stored = desired.record(observed);
    let queries = needs::missing(desired, stored.as_ref().ok().and_then(Option::as_ref), observed);
    if !queries.is_empty() {
        return Next::Ask { queries: queries.into_iter().collect(), dry_runs: Vec::new(), probes: Vec::new() };
    }
    let digest = desired.approval_digest();
    let desired = &*desired.completed(observed, stored.as_ref().ok().and_then(Option::as_ref));
    let (mut cx, schedule) = prepare(desired, observed, stored, false);
    if !cx.queries.is_empty() || !cx.dry_runs.is_empty() {
        return Next::Ask {
            dry_runs: cx.take_dry_runs(),
            queries: cx.queries.into_iter().collect(),
            probes: Vec::new(),
        };
    } else if !cx.probes.is_empty() {
        // Last, as a probe may need any of the lists, and facts go stale soonest.
        return Next::Ask { dry_runs: Vec::new(), queries: Vec::new(), probes: cx.probes };
    }
    let mut frontier = schedule.frontier(&mut cx.record);
    name_uids(frontier.operations.iter_mut().map(|operation| &mut operation.step), &cx);
    let mut pass = Pass {
        operations: frontier.operations,
        waiting_on: scrubbed(frontier.waits, &cx),
        failures: scrubbed(frontier.failures, &cx),
        refusals: cx.refusals.iter().cloned().collect(),
        is_paused: frontier.is_paused,
        ill_health: scrubbed(schedule.ill_health(), &cx),
        ..Pass::default()
    };
    let home = ObjectRef::of(NAMESPACE, "", desired.app.namespace());
    if cx.is_yet_to_come(&home) {
        pass.operations.retain(|operation| operation.step.target == home);
        pass.founds_namespace = true;
    } else if matches!(desired.aim, Aim::Destroy(_)) && pass.is_converged() {
        let is_own = |_: &&Object| desired.is_instance_of(&cx.record);
        pass.record =
            observed.get(&desired.app.record()).filter(is_own).map(|record| Request::delete(record, "Background"));
    } else if cx.record != cx.stored.take().unwrap_or_default() {
        pass.record = Some(cx.record.write(&desired.app, observed));
    } else if pass.is_converged() {
        pass.empty_plan = Some(forecast(cx, schedule, BTreeSet::new(), digest).into());
    }
    Next::Act(pass)
}

fn prepare<'a>(
    desired: &'a Desired,
    observed: &'a Observed,
    stored: Result<Option<Record>, Unreadable>,
    wants_diffs: bool,
) -> (Context<'a>, Schedule) {
    let stored = match stored {
        Ok(stored) => stored,
        Err(cause) => {
            let mut cx = Context::new(desired, observed, None);
            cx.refuse(Refuse::BadRecord(cause).at(&desired.app.record(), "data"));
            return (cx, Schedule::default());
        }
    };
    let mut cx = Context::new(desired, observed, stored.clone());
    cx.wants_diffs = wants_diffs;
    let schedule = if desired.is_recovery { recovery(&BTreeSet::new(), &mut cx) } else { survey(&mut cx) };
    if cx.record != stored.clone().unwrap_or_default() {
        let write = cx.record.write(&desired.app, observed);
        cx.verify_once("record".into(), write);
    }
    if cx.refusals.is_empty() || Bug::WritesUnderRefusal.is_planted() {
        return (cx, schedule);
    }
    let refused = cx.refusals.iter().map(|refusal| refusal.target.clone()).collect();
    let mut fallback = Context::new(desired, observed, stored);
    let schedule = recovery(&refused, &mut fallback);
    fallback.refusals = cx.refusals;
    fallback.queries.extend(cx.queries);
    fallback.dry_runs.extend(cx.dry_runs);
    // A refusal may rest on facts that have not been asked for yet.
    if !cx.probes.is_empty() {
        fallback.probes = cx.probes;
    }
    (fallback, schedule)
}

/// Ties each step to the very objects that it is about. One that an earlier step makes has no UID yet.
fn name_uids<'a>(steps: impl IntoIterator<Item = &'a mut Step>, cx: &Context<'_>) {
    let uid = |object: &Object| Some(object.uid().to_owned()).filter(|uid| !uid.is_empty());
    let mut replaced = BTreeSet::new();
    for step in steps.into_iter().filter(|step| step.action != Action::Hook && step.uid.is_none()) {
        // A recreate goes by the old object, also once that has been deleted.
        let previous = cx.previous.as_ref().filter(|old| step.action == Action::Recreate && *old.id() == step.target);
        let target = cx.observed.get(&step.target).or(previous);
        if step.action != Action::Create && !replaced.contains(&step.target) {
            step.uid = target.and_then(uid);
        }
        let claims = step.deleted_claims().filter(|id| !replaced.contains(id));
        step.claim_uids = claims.filter_map(|id| Some((id.name.clone(), uid(cx.observed.get(&id)?)?))).collect();
        if matches!(step.action, Action::Create | Action::Recreate) {
            replaced.insert(step.target.clone());
        }
        replaced.extend(step.deleted_claims());
    }
}

/// A pod's or a Job's status can quote its environment.
fn scrubbed(notices: impl IntoIterator<Item = Notice>, cx: &Context<'_>) -> Vec<Notice> {
    let scrub = |notice: Notice| match notice.quotes_cluster {
        true => Notice { message: cx.scrub(&notice.message), quotes_cluster: false, ..notice },
        false => notice,
    };
    notices.into_iter().map(scrub).collect()
}
