//! Where one object stands, allowing for a recreate that may have stopped at any point.
//!
//! A recreate records the old object, deletes it, creates the new one with the values that others had set,
//! and hands those fields back to their owners. Each phase can be told from the cluster and the record alone.

use serde_json::Value;

use super::context::Context;
use super::work::{Move, Now, Work};
use crate::k8s::apply::fields::{Fields, item_key};
use crate::k8s::apply::merge::predict;
use crate::k8s::apply::ownership::{LAST_APPLIED, Ownership};
use crate::k8s::json::{Json, overlay};
use crate::k8s::object::{CONFIG_MAP, Object, ObjectRef, SECRET, SERVICE, content};
use crate::k8s::request::Request;
use crate::plan::notice::Notice;
use crate::plan::refusals::Refuse;
use crate::plan::step::{Action, Step};
use crate::plan::waits::Wait;
use crate::policy::app::App;
use crate::policy::slot::Stage;

pub(crate) struct Subject {
    /// The live object, unless it is being deleted.
    pub live: Option<Object>,
    /// The wait for it to go, if it is.
    pub terminating: Option<Notice>,
    /// The object as it was before a recreate that has yet to make the new one.
    pub previous: Option<Object>,
    /// The last write of a recreate that has.
    pub hand_back: Option<Move>,
}

impl Subject {
    pub fn find(id: &ObjectRef, cx: &mut Context<'_>) -> Self {
        let found = cx.observed.get(id);
        let mut subject = Self {
            live: found.filter(|live| !live.is_terminating()).cloned(),
            terminating: found.filter(|live| live.is_terminating()).map(terminating),
            previous: cx.previous.clone().filter(|previous| previous.id() == id),
            hand_back: None,
        };
        match (&subject.live, &subject.previous) {
            (None, Some(_)) => subject.keep_intent(cx),
            (Some(live), Some(previous)) if live.uid() != previous.uid() => {
                let manifest =
                    cx.desired.objects.get(id).map_or_else(|| former_manifest(previous), |m| m.json().clone());
                let former = Ownership::for_applying(&manifest, previous);
                let mut ownership = Ownership::as_stored(live);
                ownership.hand_back(&former, &carried(&manifest, &former));
                if let Some(request) = ownership.request(live) {
                    let summary = "fields returned to their owners";
                    let uid = Some(previous.uid().to_owned());
                    let step = Step { uid, ..Step::new(Action::Recreate, id.clone(), "finish replacing it") };
                    subject.hand_back = Some(Move { step: Some(step), now: Now::Send(Work::new(summary, [request])) });
                    let entries = ownership.entries(live);
                    subject.live = Some(live.edited(|json| json.put(&["metadata", "managedFields"], entries)));
                    subject.keep_intent(cx);
                }
                subject.previous = None;
            }
            _ => {}
        }
        subject
    }

    pub fn keep_intent(&self, cx: &mut Context<'_>) {
        if let Some(previous) = &self.previous {
            cx.record.recreating = Some(previous.json().clone());
        }
    }

    /// The old object, if it has been deleted and the new one is still to be made.
    pub fn half_replaced(&self) -> Option<&Object> {
        self.previous.as_ref().filter(|_| self.live.is_none())
    }

    /// A recreate that is under way goes first, as no other can start until it ends.
    pub fn stage(&self, usual: Stage, cx: &Context<'_>) -> Stage {
        if self.previous.is_some() && cx.record.recreating.is_some() { Stage::RESUME } else { usual }
    }

    /// Makes the object, once its namesake has gone.
    pub fn create(&self, id: &ObjectRef, body: Value) -> Now {
        self.terminating.clone().map_or_else(|| Now::Send(Work::new("created", [Request::create(id, body)])), Now::wait)
    }

    /// The object that the manifest is compared with.
    pub fn base(&self) -> Option<&Object> {
        self.live.as_ref().or(self.previous.as_ref())
    }

    /// Refuses an object that is another application's or another controller's.
    pub fn is_ours_to_take(&self, manifest: &Object, cx: &mut Context<'_>) -> bool {
        let Some(live) = &self.live else { return true };
        let is_declared = |owner: &&Value| manifest.owners().iter().any(|declared| declared["uid"] == owner["uid"]);
        let refusal = if let Some(other) = App::of(live).filter(|app| *app != cx.desired.app) {
            Refuse::OtherApp(other.to_string()).at(live.id(), "metadata.labels")
        } else if let Some(owner) = live.controller().filter(|owner| !is_declared(owner)) {
            let (kind, name) = (owner["kind"].text(), owner["name"].text());
            Refuse::OtherController { kind, name }.at(live.id(), "metadata.ownerReferences")
        } else {
            return true;
        };
        cx.refuse(refusal);
        false
    }
}

pub(crate) fn terminating(object: &Object) -> Notice {
    let finalizers = Vec::from_iter(object.metadata()["finalizers"].items().iter().map(Json::text)).join(", ");
    Wait::Terminating(if finalizers.is_empty() { finalizers } else { format!("held by {finalizers}") }).on(object.id())
}

/// What the record keeps of an object that is about to be deleted: never a Secret's values, nor our own bulky data.
pub(crate) fn remembered(live: &Object, manifest: &Value) -> Value {
    let mut json = live.json().clone();
    json.remove(&["status"]);
    json.remove(&["metadata", "annotations", LAST_APPLIED]);
    if live.id().is_any(&[CONFIG_MAP, SECRET]) {
        let foreign = foreign_values(live, manifest);
        ["data", "binaryData"].iter().for_each(|field| json.put(&[field], foreign[field].clone()));
    }
    json
}

/// What others have set on an object, and its manifest does not.
pub(crate) fn foreign_values(live: &Object, manifest: &Value) -> Value {
    let carried = carried(manifest, &Ownership::for_applying(manifest, live));
    if carried.is_leaf() { Value::Null } else { carried.extract(&content(live.json())) }
}

fn carried(manifest: &Value, former: &Ownership) -> Fields {
    let mut fields = former.theirs().without(&Fields::of(manifest));
    // A recreate sets the strategy itself, and has to own it in order to restore it.
    fields.take(&["spec", "updateStrategy"]);
    fields
}

/// The manifest together with what others had set on the old object.
pub(crate) fn rebuilt(manifest: &Value, previous: &Object) -> Value {
    let carried = carried(manifest, &Ownership::for_applying(manifest, previous));
    let mut body = match carried.is_leaf() {
        true => manifest.clone(),
        false => predict(manifest, &carried.extract(&content(previous.json())), &Fields::default(), &carried),
    };
    if previous.id().is(SERVICE) && matches!(manifest["spec"]["type"].text(), "NodePort" | "LoadBalancer") {
        let key = |port: &Value| item_key(port, &["port", "protocol"]);
        for port in body.at_mut(&["spec", "ports"]).and_then(Value::as_array_mut).into_iter().flatten() {
            let old = previous.spec()["ports"].items().iter().find(|old| key(old) == key(port));
            if let Some(old) = old.filter(|_| port["nodePort"].int() == 0) {
                port.put(&["nodePort"], old["nodePort"].clone());
            }
        }
    }
    body
}

/// The manifest that would give the old object back.
pub(crate) fn former_manifest(previous: &Object) -> Value {
    let written = content(previous.json());
    let mut manifest = Ownership::for_applying(&written, previous).ours().extract(&written);
    overlay(&mut manifest, &previous.id().skeleton());
    // A set can't be made without these, whoever owned them.
    for field in ["selector", "serviceName", "volumeClaimTemplates"] {
        manifest.put(&["spec", field], written["spec"][field].clone());
    }
    manifest
}
