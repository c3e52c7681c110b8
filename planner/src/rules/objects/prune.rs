//! Removing what is no longer wanted.

use std::cmp::Reverse;

use super::cascade;
use crate::input::desired::{Aim, Losses};
use crate::k8s::kinds::{Tier, tier};
use crate::k8s::object::{CLAIM, DAEMON_SET, DEPLOYMENT, JOB, Object, ObjectRef, POD, SET};
use crate::k8s::request::Request;
use crate::plan::refusals::Refuse;
use crate::plan::step::{Action, Step};
use crate::plan::warnings::Warn;
use crate::policy::slot::{Part, Phase, Stage};
use crate::policy::timing::{self, Timing};
use crate::rules::context::Context;
use crate::rules::subject::terminating;
use crate::rules::work::{Move, Now, Work};
use crate::state::cascade::Loss;

/// Whether a member that has no manifest goes. If it stays, a warning says why.
pub(crate) fn is_removed(member: &Object, cx: &mut Context<'_>) -> bool {
    let id = member.id();
    let is_destroy = matches!(cx.desired.aim, Aim::Destroy(_));
    let argo_options = member.annotation("argocd.argoproj.io/sync-options").unwrap_or_default();
    let is_pinned = member.annotation("helm.sh/resource-policy") == Some("keep")
        || argo_options.contains(if is_destroy { "Delete=false" } else { "Prune=false" });
    // A chart may render a hook only on install, though its Secret is needed ever after.
    let is_lasting_hook = timing::is_hook(member) && !id.is_any(&[JOB, POD]);
    let desired = cx.desired;
    let warning = match desired.aim {
        Aim::Restart { .. } => return false,
        _ if cx.desired.skipped.contains_key(id) || (is_lasting_hook && !is_destroy) => return false,
        _ if is_pinned => Warn::Kept("an annotation says to keep it"),
        Aim::Destroy(Losses::All) if id.is(CLAIM) => return true,
        _ if id.holds_data() => Warn::Kept("that could delete data; delete it by hand if you mean to"),
        _ if member.controller().is_some_and(|owner| owner["uid"].as_str() != desired.instance.as_deref())
            && !is_destroy =>
        {
            Warn::Kept("a controller has taken it over")
        }
        Aim::Converge { prune: false } => Warn::NotPruned,
        _ if member.is_terminating() => return true,
        Aim::Converge { prune: true } | Aim::Destroy(_) => match cascade::loss(member, cx) {
            // A destroy ends by deleting the record, so no later run could come back to this object.
            Some(loss @ Loss::Possible(_)) if is_destroy => {
                cx.refuse(Refuse::Cascade(loss).at(id, ""));
                return false;
            }
            Some(loss) => Warn::Cascade(loss),
            None => return true,
        },
    };
    cx.warn(warning.about(id));
    false
}

/// The reverse of the order of creation.
pub(crate) fn stage(member: &Object) -> Stage {
    let tier = tier(member.id());
    let part = match tier {
        _ if member.id().is(SET) => Part::RemoveSets,
        Tier::Workload | Tier::Extension | Tier::Interceptor => Part::RemoveObjects(Reverse(tier)),
        _ => Part::RemoveRest(Reverse(tier)),
    };
    Stage::new(Phase::Prune, -Timing::main_wave(member).unwrap_or(0), part)
}

/// A workload is not gone until its pods are.
pub(crate) fn propagation(id: &ObjectRef) -> &'static str {
    if id.is_any(&[JOB, DEPLOYMENT, DAEMON_SET]) { "Foreground" } else { "Background" }
}

pub(crate) fn reason(cx: &Context<'_>) -> &'static str {
    if matches!(cx.desired.aim, Aim::Destroy(_)) { "the application is destroyed" } else { "not in the manifests" }
}

pub(crate) fn delete(live: &Object, cx: &mut Context<'_>) -> Move {
    let mut step = Step::new(Action::Delete, live.id().clone(), reason(cx));
    step.unverified = !cx.verify(Request::delete(live, "Background"), None);
    step.deletes_claims.extend(live.id().is(CLAIM).then(|| live.id().name.clone()));
    Move { step: Some(step).filter(|_| !live.is_terminating()), now: deletion(live) }
}

pub(crate) fn deletion(live: &Object) -> Now {
    match live.is_terminating() {
        true => Now::wait(terminating(live)),
        false => Now::Send(Work::new("deleted", [Request::delete(live, propagation(live.id()))])),
    }
}
