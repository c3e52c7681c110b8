//! Replacing a set around its running pods.
//!
//! A bare orphan-delete can lose pods and claims: the garbage collector orphans only the dependents that it has seen,
//! and deletes the rest once their owner is gone. So first nothing may depend on the set but pods that it has long had.

use serde_json::{Value, json};

use super::{Set, write};
use crate::k8s::json::Json;
use crate::k8s::object::{Object, selects};
use crate::k8s::request::Request;
use crate::k8s::statefulset::RETENTION;
use crate::plan::waits::{Blocker, Wait};
use crate::rules::existing::{former_manifest, rebuilt, remembered};
use crate::rules::work::{Now, Work};
use crate::state::procedures::Stage;

/// How long a set has to have had each of its pods for the garbage collector to know.
const SETTLING_SECONDS: i64 = 2;

pub(super) fn could_lose_claims(set: &Set) -> bool {
    set.spec.current.deletes_claims_with_set || set.spec.current.deletes_claims_with_member
}

pub(super) fn retain_claims(set: &Set, live: &Object) -> Now {
    let patch = json!({"spec": {RETENTION: {"whenDeleted": "Retain", "whenScaled": "Retain"}}});
    let work = Work::new("retain its claims", [Request::patch(live, patch)]);
    unless_blocked(obstacle(set), work.recreating(Stage::RetainClaims, as_first_seen(set, live)))
}

pub(super) fn detach_claims(set: &Set, live: &Object) -> Now {
    let work = disown_claims(set, live).recreating(Stage::DetachClaims, as_first_seen(set, live));
    unless_blocked(obstacle(set).or_else(|| lagging_controller(set)), work)
}

pub(super) fn orphan(set: &Set, live: &Object) -> Now {
    let work = Work::new("deleted, leaving its pods", [Request::delete(live, "Orphan")]).disruptive();
    let blocker = obstacle(set).or_else(|| lagging_controller(set)).or_else(|| pod_unknown_to_the_collector(set, live));
    unless_blocked(blocker, work.recreating(Stage::Delete, as_first_seen(set, live)))
}

fn unless_blocked(blocker: Option<Blocker>, work: Work) -> Now {
    blocker.map_or_else(|| work.into(), Now::from)
}

/// The old set, with the retention policy that it had before the recreate began.
fn as_first_seen(set: &Set, live: &Object) -> Value {
    let mut old = remembered(live, &Value::Null);
    if let Some(previous) = &set.spec.existing.previous {
        old.put(&["spec", RETENTION], previous.spec()[RETENTION].clone());
    }
    old
}

/// What keeps the recreate from beginning at all.
fn obstacle(set: &Set) -> Option<Blocker> {
    if let Some(why) = &set.spec.write.as_ref()?.doubt {
        return Some(Wait::SuccessorUnchecked(why.clone()).on(&set.id));
    }
    // A member that is out, above a ready one. A new claim template would keep it out until that one had gone too.
    let first_ready = set.members.lacking_claims.iter().find(|member| set.members.is_ready(**member))?;
    let stranded = set.current().from(*first_ready).iter().find(|member| !set.members.is_ready(*member))?;
    Some(Wait::BehindClaimTemplate.on(&set.pod_id(stranded)))
}

fn lagging_controller(set: &Set) -> Option<Blocker> {
    (!set.spec.is_synced).then(|| Wait::ControllerBehind.on(&set.id))
}

fn pod_unknown_to_the_collector(set: &Set, live: &Object) -> Option<Blocker> {
    let pods = || set.members.all().map(|member| &member.pod);
    if let Some(pod) = pods().find(|pod| !pod.is_owned_by(live) && !pod.is_terminating()) {
        return Some(Wait::NotAdopted.on(pod.id()));
    }
    let last_change = pods().chain([live]).filter_map(owned_since).max()?;
    ((last_change - set.time).abs() < SETTLING_SECONDS).then(|| Wait::JustCreated.on(&set.id))
}

/// When an object was made, or a pod last adopted.
fn owned_since(object: &Object) -> Option<i64> {
    let is_adoption = |entry: &&Value| entry["manager"] == "kube-controller-manager" && entry["subresource"].is_null();
    let managed_fields = object.managed_fields();
    let adoptions = managed_fields.items().iter().filter(is_adoption).map(|entry| &entry["time"]);
    adoptions.chain([&object.metadata()["creationTimestamp"]]).filter_map(Json::time).max()
}

/// The controller clears these references only for members that it reaches, and never for departed ones.
pub(super) fn disown_claims(set: &Set, live: &Object) -> Work {
    let disown = |claim: &Object| {
        let others: Vec<_> = claim.owners().iter().filter(|owner| owner["uid"] != live.uid()).collect();
        Request::patch(claim, json!({"metadata": {"ownerReferences": others}}))
    };
    Work::new("detach its claims", set.storage.owned.iter().map(disown))
}

pub(super) fn restore_retention(set: &Set, live: &Object) -> Now {
    let retention = set.spec.existing.previous.as_ref().map(|previous| &previous.spec()[RETENTION]);
    Work::new("restore its claim retention", [Request::patch(live, json!({"spec": {RETENTION: retention}}))]).into()
}

/// Makes the set where there is none: a new one, the successor of an old one, or the old one again.
pub(super) fn create(set: &Set) -> Now {
    let body = set.spec.body(set.current(), write::written_strategy(set));
    let Some(previous) = &set.spec.existing.previous else {
        return Work::new("created", [Request::create(&set.id, body)]).into();
    };
    if let Some(member) = set.members.all().find(|member| member.pod.is_owned_by(previous)) {
        return Wait::NotAdopted.on(member.pod.id()).into();
    }
    let is_undo = set.spec.manifest().is_none();
    let mut body = rebuilt(&if is_undo { former_manifest(previous) } else { body }, previous);
    body.put(&["spec", "replicas"], set.current().len());
    if is_undo {
        body.put(&["spec", "updateStrategy"], set.spec.current.strategy_json.clone());
    }
    if set.spec.write.as_ref().is_some_and(|write| write.then.is_some()) {
        body.put(&["spec", "template"], previous.spec()["template"].clone());
    }
    let mut requests: Vec<_> = set.members.all().filter_map(|member| relabelling(&member.pod, &body["spec"])).collect();
    requests.push(Request::create(&set.id, body));
    Work::new("created around its pods", requests).into()
}

/// A set adopts only the pods that its selector matches.
fn relabelling(pod: &Object, spec: &Value) -> Option<Request> {
    if selects(&spec["selector"], &pod.metadata()["labels"]) {
        return None;
    }
    let keys = spec["selector"]["matchExpressions"].items().iter().map(|expression| expression["key"].text());
    let mut labels: Value = keys.map(|key| (key, Value::Null)).collect();
    for (key, value) in spec["template"]["metadata"]["labels"].entries() {
        labels.put(&[key], value.clone());
    }
    Some(Request::patch(pod, json!({"metadata": {"labels": labels}})))
}
