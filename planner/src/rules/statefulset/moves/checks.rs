//! What keeps a set's members from being moved.

use std::collections::BTreeMap;

use super::super::{Set, application, groups};
use super::copier::Copier;
use super::scene::Scene;
use super::{Job, due, names, switch};
use crate::k8s::json::Json;
use crate::k8s::object::{CLAIM, Object, ObjectRef, QUOTA, STORAGE_CLASS};
use crate::k8s::quantity::Quantity;
use crate::k8s::request::{Query, Request, Verb};
use crate::k8s::volume::{self, Volume};
use crate::plan::notice::Finding;
use crate::plan::refusals::Refuse;
use crate::plan::warnings::Warn;
use crate::policy::Waiver;
use crate::policy::hook::Hook;
use crate::rules::view::{Verdict, View};
use crate::rules::volumes;
use crate::state::procedures::{MOVED_FROM_LABEL, Method, Move, MovedClaim, Procedures};

const TEMPLATES: &str = "spec.volumeClaimTemplates";

/// Warns of each entry under `replace` that has done its work, or never had any.
pub(super) fn of_requests(set: &Set, view: &View<'_>) -> Vec<Finding> {
    let entries = set.policy.replace.iter().filter(|_| set.spec.manifest().is_some());
    let idle = entries.filter(|entry| due::member_with(set, &entry.pod, &entry.claim_uid, view).is_none());
    let pod = |name: &String| ObjectRef { name: name.clone(), ..set.pod_id(set.current().start) };
    idle.map(|entry| Warn::NothingToReplace { uid: &entry.claim_uid }.about(&pod(&entry.pod))).collect()
}

/// Names the old volumes of a set that is removed, which `status` will no longer list.
pub(in super::super) fn of_old_volumes(set: &Set, view: &View<'_>) -> Vec<Finding> {
    if !set.spec.is_removed() {
        return Vec::new();
    }
    let claims = view.observed.objects.named(CLAIM, &set.id.namespace, "").filter(|claim| !claim.is_terminating());
    let old = claims.filter(|claim| claim.label(MOVED_FROM_LABEL) == Some(&set.id.name));
    old.map(|claim| Warn::OldVolumeKept.about(claim.id())).collect()
}

/// Whether the server has checked the writes, and the refusals and warnings. A switch that has begun is past refusing.
pub(super) fn of_moves(set: &Set, view: &View<'_>) -> (bool, Vec<Finding>) {
    let is_to_come = |job: &&Job| job.is_wanted && job.record.method != Method::Measure;
    let jobs: Vec<_> = set.moves.queue.iter().filter(is_to_come).collect();
    let mut findings = of_requests(set, view);
    if set.spec.is_partitioned() && jobs.iter().any(|job| !job.is_requested) {
        findings.push(Refuse::PartitionForbidsRestart.at(&set.id, "spec.updateStrategy.rollingUpdate.partition"));
    }
    for job in &jobs {
        findings.extend(if job.empties() { of_emptying(set, job, view) } else { of_copying(set, &job.record, view) });
    }
    findings.extend(of_quotas(set, &jobs, view));
    let mut is_verified = true;
    let successors: BTreeMap<_, _> =
        jobs.iter().rev().flat_map(|job| &job.record.claims).map(|it| (it.successor["spec"].to_string(), it)).collect();
    for moved in successors.into_values() {
        let request = Request::new(Verb::Create, names::claim_id(set, names::claim(moved)), moved.successor.clone());
        match view.dry_run(request, None) {
            Verdict::Accepted(_) => {}
            // The move's own claims have that share.
            Verdict::Rejected(error) if error.exceeds_quota() && view.move_under_way(&set.id).is_some() => {}
            Verdict::Rejected(error) => {
                findings.push(view.rejection(&names::claim_id(set, names::claim(moved)), error))
            }
            Verdict::Failed(_) | Verdict::Unknown => is_verified = false,
        }
    }
    if let Some(Job { scene: Some(scene), is_wanted: true, .. }) = set.moves.queue.front() {
        findings.extend(of_rights(set, scene, view));
    }
    (is_verified, findings)
}

fn of_emptying(set: &Set, job: &Job, view: &View<'_>) -> Vec<Finding> {
    let (pod, profile) = (set.pod_id(job.record.member), &set.application.profile);
    let mut findings: Vec<_> = job.record.claims.iter().filter_map(|it| missing_class(set, it, view)).collect();
    if profile.has(Hook::Drain) && !profile.drain_is_final && !profile.has(Hook::Join) && !profile.has(Hook::Undrain) {
        findings.push(Warn::StaysDrained.about(&pod));
    }
    let Some(why) = why_not_elsewhere(set, job, view) else { return findings };
    findings.push(if set.app_policy.waives(Waiver::DataElsewhere) {
        let claims: Vec<_> = job.record.claims.iter().map(names::claim).collect();
        let claims = if claims.is_empty() { "its pod".into() } else { claims.join(" and ") };
        Warn::DataLost { claims, why }.about(&pod)
    } else if job.is_requested {
        Refuse::DataNotElsewhere { why, can_copy: false }.at(&pod, "")
    } else {
        Refuse::DataNotElsewhere { why, can_copy: true }.at(&set.id, TEMPLATES)
    });
    findings
}

/// What no wait would mend. A command that has yet to begin is also refused for what is so only at present.
fn why_not_elsewhere(set: &Set, job: &Job, view: &View<'_>) -> Option<&'static str> {
    let application = &set.application;
    // What an earlier run has left half done is mended first, which may bring the other members up to date.
    let is_whole = |it: &Procedures| it.members.is_empty() && !it.moves.values().any(|other| other.has_drain);
    let is_new_command = !view.desired.replace.is_empty()
        && view.record.is_none_or(|it| it.replacing != view.desired.replace && is_whole(&it.procedures));
    let judges_the_present = is_new_command || set.app_policy.waives(Waiver::DataElsewhere);
    if set.policy.adapter.is_none() {
        Some("its set has no adapter")
    } else if application.answer.is_none() {
        Some("its cluster has yet to be bootstrapped")
    } else if !application.profile.shows_copies() {
        Some("its adapter neither drains a member nor hands over a leader, or that is waived")
    } else if groups::stays_alone(set) {
        Some("it is its cluster's only member")
    } else if judges_the_present && !application::has_copy_elsewhere(set, job.record.member) {
        Some("no other member is known to be up to date")
    } else {
        None
    }
}

fn missing_class(set: &Set, moved: &MovedClaim, view: &View<'_>) -> Option<Finding> {
    let (class, classes) = (Volume::parse(&moved.successor).class?, Query::of(STORAGE_CLASS, "").optional());
    let old = set.storage.named(&names::claim_id(set, names::claim(moved)), view.observed);
    // Volumes that are made by hand may have a class with no object.
    if class.is_empty() || old.is_some_and(|old| Volume::parse(old.body()).class.as_ref() == Some(&class)) {
        return None;
    }
    view.want(classes.clone());
    let is_known = view.observed.has_read(&classes);
    let is_missing = view.observed.get(&ObjectRef::of(STORAGE_CLASS, "", &*class)).is_none();
    let is_planned = view.desired.objects.contains_key(&ObjectRef::of(STORAGE_CLASS, "", &*class));
    (is_known && is_missing && !is_planned).then(|| Refuse::ClassMissing(&class).at(&set.id, TEMPLATES))
}

fn old_claims<'a>(set: &Set, record: &'a Move, view: &View<'_>) -> Vec<(&'a MovedClaim, Volume)> {
    let old = |moved| {
        Some(Volume::parse(set.storage.named(&names::claim_id(set, names::claim(moved)), view.observed)?.body()))
    };
    record.claims.iter().filter_map(|moved| Some((moved, old(moved)?))).collect()
}

/// Whether no other pod can mount the member's volumes while it runs.
pub(super) fn is_exclusive(set: &Set, record: &Move, view: &View<'_>) -> bool {
    old_claims(set, record, view).iter().any(|(_, old)| old.access_modes.contains("ReadWriteOncePod"))
}

fn of_copying(set: &Set, record: &Move, view: &View<'_>) -> Vec<Finding> {
    let claims = old_claims(set, record, view);
    if claims.iter().any(|(_, old)| old.mode == "Block") {
        vec![Refuse::BlockCopy.at(&set.id, TEMPLATES)]
    } else if !is_exclusive(set, record, view) {
        Vec::new()
    } else if claims.iter().any(|(moved, old)| Volume::parse(&moved.successor).size < old.size) {
        vec![Refuse::Unmeasurable.at(&set.id, TEMPLATES)]
    } else {
        vec![Warn::ColdCopy.about(&set.id)]
    }
}

fn of_rights(set: &Set, scene: &Scene, view: &View<'_>) -> Option<Finding> {
    if !scene.may_read_volumes {
        return Some(Refuse::NoRightToVolumes("they can't be listed".into()).at(&set.id, ""));
    }
    if let Copier::Rejected(why) = &scene.copier {
        return Some(Refuse::CopierNotAdmitted(why.clone()).at(&set.id, TEMPLATES));
    }
    let volume = scene.claims.iter().find_map(|claims| claims.old_volume.as_ref())?;
    match view.dry_run_once(format!("reserve {}", volume.uid()), switch::reservation(volume, "trial")) {
        Verdict::Rejected(error) => Some(Refuse::NoRightToVolumes(view.quote(error)).at(&set.id, "")),
        Verdict::Accepted(_) | Verdict::Failed(_) | Verdict::Unknown => None,
    }
}

/// A dry run judges one claim alone. What is in use is counted here, as a quota's own count lags.
fn of_quotas(set: &Set, jobs: &[&Job], view: &View<'_>) -> Vec<Finding> {
    let namespace = &set.id.namespace;
    if jobs.is_empty() {
        return Vec::new();
    }
    view.want(Query::of(QUOTA, namespace).optional());
    let is_made = |moved: &&MovedClaim| view.observed.get(&names::claim_id(set, names::scratch(moved))).is_some();
    let mut new: Vec<_> = jobs
        .iter()
        .flat_map(|job| &job.record.claims)
        .filter(|it| !is_made(it))
        .map(|it| Volume::parse(&it.successor))
        .collect();
    let mut findings = Vec::new();
    for quota in view.observed.objects.named(QUOTA, namespace, "").filter(|it| it.spec()["scopeSelector"].is_null()) {
        new.iter_mut().filter(|it| it.class.is_none()).for_each(|it| it.class = volumes::default_class(view));
        let live = view.observed.objects.named(CLAIM, namespace, "").filter(|claim| !claim.is_terminating());
        let live: Vec<_> =
            live.map(|claim: &Object| Volume { size: volume::request(claim), ..Volume::parse(claim.body()) }).collect();
        let planned = view.desired.objects.get(quota.id()).unwrap_or(quota);
        for (resource, limit) in planned.spec()["hard"].entries() {
            let total =
                |volumes: &[Volume]| volumes.iter().map(|it| share_of(it, resource)).fold(0, i128::saturating_add);
            let short_by = total(&live).saturating_add(total(&new))
                - Quantity::from_json(limit).map_or(i128::MAX, |it| it.bytes());
            if total(&new) > 0 && short_by > 0 {
                let short_by = if resource.ends_with("storage") {
                    format!("{}Mi", ((short_by - 1) >> 20) + 1)
                } else {
                    short_by.to_string()
                };
                findings
                    .push(Refuse::QuotaTooSmall { quota: &quota.id().name, resource, short_by }.at(&set.id, TEMPLATES));
            }
        }
    }
    findings
}

/// What a claim takes of one of a quota's resources.
fn share_of(volume: &Volume, resource: &str) -> i128 {
    let name = match resource.split_once(".storageclass.storage.k8s.io/") {
        Some((class, _)) if volume.class.as_deref() != Some(class) => return 0,
        Some((_, name)) => name,
        None => resource,
    };
    match name {
        "requests.storage" => volume.size.as_ref().map_or(0, Quantity::bytes),
        "persistentvolumeclaims" | "count/persistentvolumeclaims" => 1,
        _ => 0,
    }
}
