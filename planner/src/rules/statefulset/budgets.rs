//! Whether a set's PodDisruptionBudgets will let its pods be evicted.

use serde_json::Value;

use super::{Set, activity, scaling};
use crate::k8s::json::Json;
use crate::k8s::object::{BUDGET, Object, covers};
use crate::k8s::pod::Health;
use crate::k8s::request::{Query, Request};
use crate::plan::notice::Finding;
use crate::plan::refusals::Refuse;
use crate::plan::warnings::Warn;
use crate::policy::Waiver;
use crate::rules::objects::{prune, workloads};
use crate::rules::view::{Verdict, View};

/// Refuses restarts that no wait would bring about, and warns of a budget that is spent for now.
pub(super) fn check(set: &Set, view: &View<'_>) -> Option<Finding> {
    let base = set.spec.existing.base().filter(|_| !set.spec.is_removed())?;
    let due = set.restarting().filter(|member| set.members.is_due_a_restart(*member) || set.moves.is_due(*member));
    let running = due.filter_map(|member| set.members.get(member)).filter(|member| member.health != Health::Down);
    let pod = &running.clone().next()?.pod;
    // A budget counts by the pod's owner, so the answer for an orphan does not hold once it has been adopted.
    let key = format!("evict {} of {}", base.uid(), pod.controller_uid().unwrap_or("nobody"));
    let verdict = view.dry_run_once(key, Request::evict(pod, false));
    let refusal = match verdict {
        Verdict::Rejected(error) if error.is_budget_refusal() => Some(error),
        Verdict::Rejected(error) => return Some(view.rejection(pod.id(), error)),
        Verdict::Accepted(_) | Verdict::Failed(_) | Verdict::Unknown => None,
    };
    if set.app_policy.waives(Waiver::DisruptionBudget) {
        return None;
    }
    let (budgets, are_all_known) = budgets_to_come(pod, refusal.is_some(), view);
    let is_ready = running.clone().any(|member| member.pod.condition("Ready").is_some());
    match (&budgets[..], refusal) {
        ([_, _, ..], _) => {
            let budgets = budgets.iter().map(|budget| budget.id().name.as_str()).collect();
            Some(Refuse::BudgetsOverlap { budgets }.at(&set.id, ""))
        }
        ([budget], _) if is_ready && never_allows(budget, pods_under(budget, set, view)) => {
            Some(Refuse::BudgetNeverAllows { budget: &budget.id().name }.at(&set.id, ""))
        }
        ([], Some(_)) if are_all_known => None,
        (_, Some(error)) if error.code == 429 => Some(Warn::BudgetSpent { error, is_ready }.about(&set.id)),
        (_, Some(error)) if !are_all_known && prune::doomed(BUDGET, &set.id.namespace, view).next().is_none() => {
            Some(view.rejection(pod.id(), error))
        }
        (_, Some(_) | None) => None,
    }
}

/// The budgets that the pod will have when it is evicted, and whether those of others could be read. They are read
/// only if an eviction is refused, or a new budget could come on top of one.
fn budgets_to_come<'a>(pod: &Object, is_refused: bool, view: &View<'a>) -> (Vec<&'a Object>, bool) {
    let (namespace, labels) = (&pod.id().namespace, &pod.metadata()["labels"]);
    let manifests = || view.desired.manifests_of(BUDGET, namespace).filter(|manifest| covers(manifest, labels));
    let list = Query::of(BUDGET, namespace).optional();
    if is_refused || manifests().any(|manifest| view.is_yet_to_come(manifest.id())) {
        view.want(list.clone());
    }
    let stays = |live: &&Object| {
        !view.desired.objects.contains_key(live.id()) && covers(live, labels) && !prune::is_doomed(live, view)
    };
    let others = view.observed.objects.named(BUDGET, namespace, "").filter(stays);
    (manifests().chain(others).collect(), !view.observed.forbidden.contains(&list))
}

/// How many pods the budget counts while the set rolls.
fn pods_under(budget: &Object, set: &Set, view: &View<'_>) -> i64 {
    let own = if set.members.awaits_claim_template() {
        set.current().len() as usize
    } else if activity::shrinks_last(set) {
        set.wanted().len() as usize + scaling::surplus(set).count()
    } else {
        set.wanted().len() as usize
    };
    let is_covered = |other: &&Object| *other.id() != set.id && covers(budget, workloads::labels(other));
    let replicas = |other: &Object| other.spec()["replicas"].as_i64().unwrap_or(1);
    let planned = workloads::manifests(&set.id.namespace, view).filter(is_covered).map(replicas);
    let counted = view.observed.get(budget.id()).map_or(0, |live| live.status()["expectedPods"].int());
    let others = planned.fold(0, i64::saturating_add).max(counted.saturating_sub(set.current().len().into()));
    others.saturating_add(i64::try_from(own).unwrap_or(i64::MAX))
}

/// Whether it allows no eviction even while all its pods are ready. Percentages are rounded up.
fn never_allows(budget: &Object, pods: i64) -> bool {
    let amount = |value: &Value| match value.text().strip_suffix('%').and_then(|it| it.parse::<i64>().ok()) {
        Some(percent) => pods.saturating_mul(percent).saturating_add(99) / 100,
        None => value.int(),
    };
    match (&budget.spec()["maxUnavailable"], &budget.spec()["minAvailable"]) {
        (Value::Null, Value::Null) => false,
        (Value::Null, least) => amount(least) >= pods,
        (most, _) => amount(most) == 0,
    }
}
