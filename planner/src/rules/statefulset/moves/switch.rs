//! Giving a stopped member's claim names to other volumes.
//!
//! A PersistentVolume whose `claimRef` has a name and no UID is reserved for the next claim of that name. It is never
//! `Released`, so its reclaim policy plays no part and is left as it is. For each claim:
//!
//! 1. The old volume is reserved for a retired claim, and a copy for the member's claim name.
//! 2. The old claim and the scratch claim, which now hold nothing, are deleted.
//! 3. The member's claim is made anew, and a copy is seen to be bound to it.
//! 4. The member's pod is let go, and the retired claim is made.
//!
//! No pod can start on a claim whose volume is reserved for another. So if the held pod is still there after step 1, the
//! member has not run since its copy. If someone has let that pod go, step 1 is taken back.

use serde_json::{Value, json};

use super::super::storage::RETIRED_ANNOTATION;
use super::super::{Set, retirement};
use super::names;
use super::scene::{Claims, Scene};
use crate::k8s::json::Json;
use crate::k8s::object::Object;
use crate::k8s::pod::has_ended;
use crate::k8s::request::{Request, Verb};
use crate::k8s::volume::{self, PROTECTION, SIZE};
use crate::plan::waits::Wait;
use crate::planted::Bug;
use crate::rules::existing::terminating;
use crate::rules::work::{Now, Work};
use crate::state::procedures::{HOLD_FINALIZER, MOVED_FROM_LABEL, Move, MovedClaim, RECLAIM_ANNOTATION};

/// The next round of the switch. `None` once it has ended.
pub(super) fn rebind(set: &Set, record: &Move, scene: &Scene) -> Option<Now> {
    // A volume that can't be seen would count as gone, and be deleted with its claim.
    if !scene.may_read_volumes {
        return Some(Wait::VolumesUnreadable.on(&set.pod_id(record.member)).into());
    }
    let claims = || record.claims.iter().zip(&scene.claims);
    let each = |request: fn(&Set, &MovedClaim, &Claims) -> Option<Request>| {
        claims().filter_map(move |(moved, claims)| request(set, moved, claims))
    };
    let send =
        |summary: &str, requests: Vec<Request>| (!requests.is_empty()).then(|| Work::new(summary, requests).into());
    let old_claims = || scene.claims.iter().filter_map(|claims| claims.old.as_ref());
    let delete = |object: &Object| Request::delete(object, "Background");

    if scene.has_lost_its_hold(record) {
        return send("backed out, as someone has let its pod go", each(return_new).chain(each(return_old)).collect());
    }
    let reserve = || send("volumes reserved", each(reserve_old).chain(each(reserve_new)).collect());
    let clear = || {
        let claims = old_claims().filter(|claim| !claim.is_terminating()).chain(scene.live_scratch_claims());
        send("old claims deleted, without their volumes", claims.chain(scene.copier.live_pod()).map(delete).collect())
    };
    // The stopped pod still names them, and Kubernetes would keep them for its sake.
    let unprotect = || {
        let protected = old_claims().filter(|claim| claim.has_finalizer(PROTECTION));
        send("old claims let go", protected.map(|claim| Request::set_finalizer(claim, PROTECTION, false)).collect())
    };
    // If their template came back, the member would start on half of what it had before it was replaced.
    let retire = || {
        let claims = scene.former_claims.iter().filter(|_| scene.marked_pod().is_some());
        send("claims of former templates retired", claims.map(retirement::request).collect())
    };
    // Once the member has been let go on them, its claims are its set's again.
    let awaited =
        || claims().filter(|(_, it)| scene.marked_pod().is_some() || it.new_volume.as_ref().is_some_and(is_reserved));
    let release = || {
        let pod = scene.marked_pod().map(|pod| Request::set_finalizer(pod, HOLD_FINALIZER, false));
        send("starts on its new volumes", pod.into_iter().chain(each(create_retired)).collect())
    };
    old_claims()
        .next()
        .and_then(|claim| user_of(claim, scene))
        .or_else(reserve)
        .or_else(|| scene.claims.iter().find_map(unnoticed_reservation))
        .or_else(clear)
        .or_else(unprotect)
        .or_else(|| old_claims().next().map(|claim| terminating(claim).into()))
        .or_else(retire)
        .or_else(|| {
            send("new claims made", awaited().filter_map(|(moved, it)| create_successor(set, moved, it)).collect())
        })
        .or_else(|| awaited().find_map(unbound_copy))
        .or_else(release)
}

/// The member's own pod runs only if someone has taken our finalizer off its predecessor.
fn user_of(claim: &Object, scene: &Scene) -> Option<Now> {
    let running = scene.pod.as_ref().filter(|pod| pod.status()["phase"] != "Pending" && !has_ended(pod));
    let own = running.map(|pod| Wait::ClaimInUse { by: pod.id().name.clone() }.on(claim.id()));
    own.or_else(|| scene.other_user.clone()).map(Now::from)
}

/// Whether a volume is bound to the claim of this name, or reserved for it.
fn is_for(volume: &Object, claim: &str) -> bool {
    volume.spec()["claimRef"]["name"] == claim
}

fn is_reserved(volume: &Object) -> bool {
    volume.spec()["claimRef"]["uid"].text().is_empty() && volume.spec()["claimRef"].is_object()
}

pub(super) fn reservation(volume: &Object, claim: &str) -> Request {
    Request::patch(volume, json!({"spec": {"claimRef": {"name": claim, "uid": null, "resourceVersion": null}}}))
}

/// A volume that is gone, or being deleted, can't be kept.
fn reserve_old(_: &Set, moved: &MovedClaim, claims: &Claims) -> Option<Request> {
    let volume = claims.old_volume.as_ref().filter(|volume| !volume.is_terminating())?;
    let is_its = moved.uid.is_some() && volume.spec()["claimRef"]["uid"].as_str() == moved.uid.as_deref();
    (is_its && !Bug::DropsOldVolume.is_planted()).then(|| reservation(volume, &names::retired(moved)))
}

fn reserve_new(_: &Set, moved: &MovedClaim, claims: &Claims) -> Option<Request> {
    let volume = claims.new_volume.as_ref().filter(|volume| is_for(volume, &names::scratch(moved)))?;
    Some(reservation(volume, names::claim(moved)))
}

fn return_old(_: &Set, moved: &MovedClaim, claims: &Claims) -> Option<Request> {
    Some(binding(
        claims.old_volume.as_ref().filter(|volume| is_for(volume, &names::retired(moved)))?,
        claims.old.as_ref()?,
    ))
}

fn return_new(_: &Set, moved: &MovedClaim, claims: &Claims) -> Option<Request> {
    Some(binding(
        claims.new_volume.as_ref().filter(|volume| is_for(volume, names::claim(moved)))?,
        claims.scratch.as_ref()?,
    ))
}

fn binding(volume: &Object, claim: &Object) -> Request {
    Request::patch(volume, json!({"spec": {"claimRef": {"name": claim.id().name, "uid": claim.uid()}}}))
}

/// Until the volume controller has seen a reservation, it might act on the binding before.
fn unnoticed_reservation(claims: &Claims) -> Option<Now> {
    let mut volumes = claims.old_volume.iter().chain(&claims.new_volume);
    let volume = volumes.find(|volume| is_reserved(volume) && volume.status()["phase"] != "Available")?;
    Some(Wait::Rebinding.on(volume.id()).into())
}

fn create_successor(set: &Set, moved: &MovedClaim, claims: &Claims) -> Option<Request> {
    if claims.successor.is_some() {
        return None;
    }
    let mut claim = moved.successor.clone();
    if let Some(name) = &moved.new_volume {
        claim.put(&["spec", "volumeName"], &**name);
    }
    if let Some(volume) = &claims.new_volume {
        claim.put(&["spec", "storageClassName"], volume.spec()["storageClassName"].text());
    }
    Some(Request::new(Verb::Create, names::claim_id(set, names::claim(moved)), claim))
}

/// Any other claim under that name would start the member without its data.
fn unbound_copy((moved, claims): (&MovedClaim, &Claims)) -> Option<Now> {
    let (wanted, claim) = (moved.new_volume.as_deref()?, claims.successor.as_ref()?);
    match volume::volume_name(claim) {
        Some(name) if name != wanted => Some(Wait::NameTaken.on(claim.id()).into()),
        Some(_) if volume::is_bound(claim) => None,
        Some(_) | None => Some(Wait::Rebinding.on(claim.id()).into()),
    }
}

fn create_retired(set: &Set, moved: &MovedClaim, claims: &Claims) -> Option<Request> {
    let id = names::claim_id(set, names::retired(moved));
    let volume = claims.old_volume.as_ref().filter(|volume| is_for(volume, &id.name) && is_reserved(volume))?;
    if claims.retired.is_some() {
        return None;
    }
    let mut claim: Value = id.skeleton();
    claim.put(&["metadata", "labels", MOVED_FROM_LABEL], &*set.id.name);
    claim.put(&["metadata", "annotations", RETIRED_ANNOTATION], "true");
    claim.put(&["metadata", "annotations", RECLAIM_ANNOTATION], volume.spec()["persistentVolumeReclaimPolicy"].clone());
    for field in ["accessModes", "volumeMode", "volumeAttributesClassName"] {
        claim.put(&["spec", field], volume.spec()[field].clone());
    }
    claim.put(&["spec", "storageClassName"], volume.spec()["storageClassName"].text());
    claim.put(&["spec", "volumeName"], &*volume.id().name);
    claim.put(&SIZE, volume.spec()["capacity"]["storage"].clone());
    Some(Request::new(Verb::Create, id, claim))
}
