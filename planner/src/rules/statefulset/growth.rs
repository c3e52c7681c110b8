//! Growing the claims that a set's templates have made.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::Set;
use super::members::Member;
use super::storage::Fate;
use crate::k8s::json::Json;
use crate::k8s::object::Object;
use crate::k8s::ordinal::Ordinal;
use crate::k8s::pod::Health;
use crate::k8s::quantity::Quantity;
use crate::k8s::request::Request;
use crate::k8s::volume::{SIZE, Volume};
use crate::plan::notice::Finding;
use crate::plan::refusals::Refuse;
use crate::plan::step::{Action, Step};
use crate::plan::warnings::Warn;
use crate::rules::view::{Verdict, View};
use crate::rules::volumes::{self, Growth};
use crate::rules::work::{Now, Work};
use crate::state::record::Notes;

/// A claim awaits its node for a while even if the driver grows it online. The kubelet looks about once a minute.
const ONLINE_GROWTH_SECONDS: i64 = 120;

pub(super) struct Resize {
    size: Quantity,
    growth: Growth,
    is_verified: bool,
    /// Its pod runs, so it is about to be bound. If not, the pod may need its repair before the claim can be.
    is_in_use: bool,
    /// Its pod has been restarted for it, or is due to be.
    has_restart: bool,
}

impl Resize {
    pub fn holds_up_the_roll(&self) -> bool {
        match self.growth {
            Growth::Small | Growth::Expanding => true,
            Growth::Unbound => self.is_in_use,
            Growth::OnNode { .. } => false,
        }
    }
}

/// The claims that have to grow.
#[derive(Default)]
pub(super) struct Resizes {
    /// By the index of each claim.
    pub claims: BTreeMap<usize, Resize>,
    /// The members whose volumes grow only at a restart that they have not had yet.
    pub restarts: BTreeSet<Ordinal>,
    /// See [`Notes::resizing`].
    pub users: BTreeMap<String, String>,
    pub findings: Vec<Finding>,
}

/// Judges each live claim on its own, whatever the set's template says. Those of departed members are left alone.
pub(super) fn find(set: &Set, notes: &Notes, view: &View<'_>) -> Resizes {
    let (mut resizes, templates) = (Resizes::default(), &set.spec.wanted.templates);
    for (index, claim) in set.storage.claims.iter().enumerate() {
        if !set.wanted().contains(claim.ordinal) || claim.fate == Fate::Retired {
            continue;
        }
        let Some(position) = templates.iter().position(|template| template.name == claim.template) else { continue };
        let Some(size) = &templates[position].size else { continue };
        // Nearly every claim is just as its template spells it.
        let sizes = [claim.object.body().at(&SIZE), &claim.object.status()["capacity"]["storage"]];
        if sizes.iter().all(|own| size.is_spelled(own)) {
            continue;
        }
        if Volume::parse(claim.object.body()).size.is_some_and(|own| own > *size) {
            resizes.findings.push(Warn::ClaimsStayLarge { template: &claim.template, size }.about(&set.id));
        }
        let Some(growth) = Growth::toward(size, &claim.object) else { continue };
        let field = format!("spec.volumeClaimTemplates[{position}].spec");
        let (is_verified, refusal) = verify_growth(set, &field, &claim.object, size, growth, view);
        resizes.findings.extend(refusal);
        let is_in_use = set.members.is_ready(claim.ordinal);
        let mut resize = Resize { size: size.clone(), growth, is_verified, is_in_use, has_restart: false };
        if let Growth::OnNode { since } = growth {
            let member = set.members.get(claim.ordinal);
            let key = format!("{} {}", claim.object.id().name, size.canonical());
            let present = member.map_or("", |member| member.pod.uid());
            let user = notes.resizing.get(&key).map_or(present, String::as_str);
            let restart = restart_for(member, user, since, set.time);
            resize.has_restart = restart != Restart::NotYet;
            if restart == Restart::Due {
                resizes.restarts.insert(claim.ordinal);
            }
            resizes.users.insert(key, user.into());
        }
        resizes.claims.insert(index, resize);
    }
    resizes
}

fn verify_growth(
    set: &Set,
    field: &str,
    claim: &Object,
    size: &Quantity,
    growth: Growth,
    view: &View<'_>,
) -> (bool, Option<Finding>) {
    if matches!(growth, Growth::Expanding | Growth::OnNode { .. }) {
        return (true, None);
    }
    let refusal = volumes::unexpandable(&set.id, field, claim, view);
    if refusal.is_some() || growth == Growth::Unbound {
        return (false, refusal);
    }
    match view.dry_run(growth_request(claim, size), Some(claim)) {
        Verdict::Accepted(_) => (true, None),
        Verdict::Rejected(error) if error.forbids_resize() => {
            let class = &Volume::parse(claim.body()).class.unwrap_or_default();
            let refusal = Refuse::ClassCannotExpand { class, why: "is missing or does not allow expansion" };
            (false, Some(refusal.at(&set.id, format!("{field}.resources.requests.storage"))))
        }
        Verdict::Rejected(error) => (false, Some(view.rejection(claim.id(), error))),
        Verdict::Failed(_) | Verdict::Unknown => (false, None),
    }
}

/// The restart that lets a node grow a file system.
#[derive(PartialEq)]
enum Restart {
    /// The volume may still grow online.
    NotYet,
    Due,
    Done,
}

/// `user` is the UID of the pod that had the volume when it began to await its node, which it has done `since`.
fn restart_for(member: Option<&Member>, user: &str, since: Option<i64>, now: i64) -> Restart {
    let Some(member) = member else { return Restart::Done };
    let is_user = user == member.pod.uid();
    // The note may name an earlier pod, as pods and claims are not listed at one instant.
    let born = member.pod.metadata()["creationTimestamp"].time();
    if !is_user && born.is_none_or(|born| Some(born) > since) {
        return Restart::Done;
    }
    // A pod that crashes on a full disk can't wait for an online growth.
    let is_down = is_user && member.health == Health::Down;
    let is_overdue = since.is_none_or(|since| since + ONLINE_GROWTH_SECONDS <= now);
    if is_down || is_overdue { Restart::Due } else { Restart::NotYet }
}

/// `None` where only a restart is left, which has a step of its own.
pub(super) fn step(set: &Set, index: usize) -> Option<Step> {
    let claim = &set.storage.claims[index];
    let resize = claim.resize.as_ref().filter(|resize| !resize.has_restart)?;
    let capacity = Quantity::from_json(&claim.object.status()["capacity"]["storage"]);
    let from = capacity.or(Volume::parse(claim.object.body()).size)?;
    let (is_under_way, state) = match resize.growth {
        Growth::Small => (false, ""),
        Growth::Unbound => (false, ", once it is bound"),
        Growth::Expanding | Growth::OnNode { .. } => (true, ", under way"),
    };
    let mut step =
        Step::new(Action::ResizeClaim, claim.object.id().clone(), format!("{from} -> {}{state}", resize.size));
    // Nothing tells beforehand whether a driver can grow a mounted volume.
    if set.current().contains(claim.ordinal) && !set.members.outdated.contains(&claim.ordinal) {
        step.may_restart.push(set.pod_name(claim.ordinal));
    }
    Some(Step { unverified: !resize.is_verified, is_under_way, ..step })
}

pub(super) fn grow(set: &Set, index: usize) -> Now {
    let claim = &set.storage.claims[index];
    let Some(Resize { size, growth, .. }) = claim.resize.as_deref() else { return Now::Wait(Vec::new()) };
    if *growth == Growth::Small {
        Work::new(format!("asked for {size}"), [growth_request(&claim.object, size)]).into()
    } else {
        growth.wait(size, &claim.object).into()
    }
}

fn growth_request(claim: &Object, size: &Quantity) -> Request {
    let mut patch = Value::Null;
    patch.put(&SIZE, size.to_string());
    Request::patch(claim, patch)
}
