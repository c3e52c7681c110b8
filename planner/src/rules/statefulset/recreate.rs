//! Replacing a set around its running pods.
//!
//! A bare orphan-delete can lose pods and claims: the garbage collector orphans only the dependents that it has seen,
//! and deletes the rest once their owner is gone. So first nothing may depend on the set but pods that it has long had.

use serde_json::{Value, json};

use super::writes::WriteKind;
use super::{Goal, Set};
use crate::k8s::json::Json;
use crate::k8s::object::{Object, selects};
use crate::k8s::request::Request;
use crate::k8s::statefulset::RETENTION;
use crate::plan::waits::Wait;
use crate::rules::subject::{former_manifest, rebuilt, remembered};
use crate::rules::work::{Now, Work};

/// How long a set has to have had each of its pods for the garbage collector to know.
const SETTLING_SECONDS: i64 = 2;

impl Set {
    /// The next write on the way to deleting the old set.
    pub(super) fn retire(&self, live: &Object) -> Now {
        if let Some(why) = self.write.as_ref().and_then(|write| write.change.doubt.clone()) {
            return Now::wait(Wait::SuccessorUnchecked(why).on(&self.id));
        }
        if let Some(ordinal) = self.would_be_stranded() {
            return Now::wait(Wait::Wedged.on(&self.pod_id(ordinal)));
        }
        let mut old = remembered(live, &Value::Null);
        if let Some(first_seen) = &self.subject.previous {
            old.put(&["spec", RETENTION], first_seen.spec()[RETENTION].clone());
        }
        let last_change = self.members.values().map(|member| &member.pod).chain([live]).filter_map(owned_since).max();
        let is_young = last_change.is_some_and(|time| (time - self.time).abs() < SETTLING_SECONDS);
        let work = if self.now.deletes_claims_with_set || self.now.deletes_claims_with_member {
            let patch = json!({"spec": {RETENTION: {"whenDeleted": "Retain", "whenScaled": "Retain"}}});
            Work::new("retain its claims", [Request::patch(live, patch)])
        } else if !self.is_synced {
            return Now::wait(Wait::ControllerBehind.on(&self.id));
        } else if !self.owned_claims.is_empty() {
            self.disown_claims(live)
        } else if let Some(member) = self.members.values().find(|m| !m.pod.is_owned_by(live) && !m.pod.is_terminating())
        {
            return Now::wait(Wait::NotAdopted.on(member.pod.id()));
        } else if is_young {
            return Now::wait(Wait::JustCreated.on(&self.id));
        } else {
            Work::new("deleted, leaving its pods", [Request::delete(live, "Orphan")]).disruptive()
        };
        Now::Send(Work { recreating: Some(old), ..work })
    }

    /// A member that is out, above a ready one. A new claim template would keep it out until that one had gone too.
    fn would_be_stranded(&self) -> Option<u32> {
        let is_ready = |ordinal: &u32| self.members.get(ordinal).is_some_and(|member| member.health.is_ready());
        let first_ready = self.lacking_claims.iter().copied().find(is_ready)?;
        (first_ready..self.now.members.end).find(|ordinal| !is_ready(ordinal))
    }

    /// The controller clears these references only for members that it reaches, and never for departed ones.
    pub(super) fn disown_claims(&self, live: &Object) -> Work {
        let disown = |claim: &Object| {
            let others = Vec::from_iter(claim.owners().iter().filter(|owner| owner["uid"] != live.uid()));
            Request::patch(claim, json!({"metadata": {"ownerReferences": others}}))
        };
        Work::new("detach its claims", self.owned_claims.iter().map(disown))
    }

    pub(super) fn restore_retention(&self, live: &Object) -> Now {
        let retention = self.subject.previous.as_ref().map(|previous| &previous.spec()[RETENTION]);
        Now::Send(Work::new(
            "restore its claim retention",
            [Request::patch(live, json!({"spec": {RETENTION: retention}}))],
        ))
    }

    /// The next write on the way to a set where there is none.
    pub(super) fn create(&self) -> Now {
        let mut body = self.body(self.now.members.clone(), self.written_strategy());
        let Some(previous) = &self.subject.previous else {
            return Now::Send(Work::new("created", [Request::create(&self.id, body)]));
        };
        if let Some(member) = self.members.values().find(|member| member.pod.is_owned_by(previous)) {
            return Now::wait(Wait::NotAdopted.on(member.pod.id()));
        }
        let is_undo = !matches!(self.goal, Goal::Match(_));
        body = rebuilt(&if is_undo { former_manifest(previous) } else { body }, previous);
        body.put(&["spec", "replicas"], self.now.replicas());
        if is_undo {
            body.put(&["spec", "updateStrategy"], self.now.strategy_json.clone());
        }
        if self.write.as_ref().is_some_and(|write| write.kind == WriteKind::RecreateThenUpdate) {
            body.put(&["spec", "template"], previous.spec()["template"].clone());
        }
        // A set adopts only the pods that its selector matches.
        let (selector, labels) = (&body["spec"]["selector"], &body["spec"]["template"]["metadata"]["labels"]);
        let strays = self.members.values().filter(|member| !selects(selector, &member.pod.metadata()["labels"]));
        let relabel = |pod: &Object| {
            let keys = selector["matchExpressions"].items().iter().map(|expression| expression["key"].text());
            let mut patch = Value::from_iter(keys.map(|key| (key, Value::Null)));
            labels.entries().for_each(|(key, value)| patch.put(&[key], value.clone()));
            Request::patch(pod, json!({"metadata": {"labels": patch}}))
        };
        let relabelling = Vec::from_iter(strays.map(|member| relabel(&member.pod)));
        Now::Send(Work::new(
            "created around its pods",
            relabelling.into_iter().chain([Request::create(&self.id, body)]),
        ))
    }
}

/// When an object was made, or a pod last adopted.
fn owned_since(object: &Object) -> Option<i64> {
    let is_adoption = |entry: &&Value| entry["manager"] == "kube-controller-manager" && entry["subresource"].is_null();
    let adoptions = object.metadata()["managedFields"].items().iter().filter(is_adoption).map(|entry| &entry["time"]);
    adoptions.chain([&object.metadata()["creationTimestamp"]]).filter_map(Json::time).max()
}
