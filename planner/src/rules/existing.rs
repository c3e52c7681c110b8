//! Where one object stands, allowing for a recreate that may have stopped at any point.
//!
//! A recreate records the old object, deletes it, creates the new one with the values that others had set,
//! and hands those fields back to their owners. Each stage can be told from the cluster and the record alone.

use serde_json::Value;

use super::ruling::Ruling;
use super::view::View;
use super::work::{Now, Task, Work};
use crate::k8s::apply::fields::{Fields, item_key};
use crate::k8s::apply::merge::predict;
use crate::k8s::apply::ownership::{LAST_APPLIED, Ownership};
use crate::k8s::json::{Json, overlay};
use crate::k8s::object::{CONFIG_MAP, Object, ObjectRef, SECRET, SERVICE, content};
use crate::k8s::request::Request;
use crate::plan::notice::Finding;
use crate::plan::refusals::Refuse;
use crate::plan::step::{Action, Step};
use crate::plan::waits::{Blocker, Wait};
use crate::policy::app::App;
use crate::policy::slot::Slot;

pub(crate) struct Existing {
    /// The live object, unless it is being deleted.
    pub live: Option<Object>,
    /// The wait for it to go, if it is.
    pub terminating: Option<Box<Blocker>>,
    /// The object as it was before a recreate that has yet to make the new one.
    pub previous: Option<Object>,
}

impl Existing {
    /// Also returns the last write of a recreate that has made the new object, if that is still to be sent.
    pub fn find(id: &ObjectRef, view: &View<'_>) -> Ruling<(Self, Option<Task>)> {
        let found = view.observed.get(id);
        let mut existing = Self {
            live: found.filter(|live| !live.is_terminating()).cloned(),
            terminating: found.filter(|live| live.is_terminating()).map(|live| terminating(live).into()),
            previous: view.previous.clone().filter(|previous| previous.id() == id),
        };
        let mut last_write = None;
        if let Some(live) = &mut existing.live
            && let Some(previous) = existing.previous.take_if(|previous| previous.uid() != live.uid())
            && let Some((task, as_it_will_be)) = hand_back(live, &previous, view)
        {
            last_write = Some(task);
            *live = as_it_will_be;
        }
        let continues_recreate = last_write.is_some() || existing.half_replaced().is_some();
        Ruling { continues_recreate, ..Ruling::new((existing, last_write)) }
    }

    /// The old object, if it has been deleted and the new one is still to be made.
    pub fn half_replaced(&self) -> Option<&Object> {
        if self.live.is_some() { None } else { self.previous.as_ref() }
    }

    /// The object that the manifest is compared with.
    pub fn base(&self) -> Option<&Object> {
        self.live.as_ref().or(self.previous.as_ref())
    }

    /// The slot for a write. A recreate that is under way goes first, as no other can start until it ends.
    pub fn slot<T>(&self, usual: Slot, write: &Ruling<T>) -> Slot {
        if write.continues_recreate || self.half_replaced().is_some() { Slot::RESUME } else { usual }
    }

    /// Makes the object, once its namesake has gone.
    pub fn create(&self, id: &ObjectRef, body: Value) -> Now {
        match &self.terminating {
            Some(blocker) => Now::Wait(vec![*blocker.clone()]),
            None => Work::new("created", [Request::create(id, body)]).into(),
        }
    }

    /// Refuses an object that is another application's or another controller's.
    pub fn other_owner(&self, manifest: &Object, view: &View<'_>) -> Option<Finding> {
        let live = self.live.as_ref()?;
        if let Some(other) = App::of(live).filter(|app| *app != view.desired.app) {
            return Some(Refuse::OtherApp(other.to_string()).at(live.id(), "metadata.labels"));
        }
        let is_declared = |owner: &&Value| manifest.owners().iter().any(|declared| declared["uid"] == owner["uid"]);
        let owner = live.controller().filter(|owner| !is_declared(owner))?;
        let (kind, name) = (owner["kind"].text(), owner["name"].text());
        Some(Refuse::OtherController { kind, name }.at(live.id(), "metadata.ownerReferences"))
    }
}

/// The write that gives others their fields back, and the object as it leaves it.
fn hand_back(live: &Object, previous: &Object, view: &View<'_>) -> Option<(Task, Object)> {
    let manifest = match view.desired.objects.get(live.id()) {
        Some(manifest) => manifest.json().clone(),
        None => former_manifest(previous),
    };
    let former = Ownership::for_applying(&manifest, previous);
    let mut ownership = Ownership::as_stored(live);
    ownership.hand_back(&former, &carried(&manifest, &former));
    let work = Work::new("fields returned to their owners", [ownership.request(live)?]);
    let step = Step::new(Action::Recreate, live.id().clone(), "finish replacing it");
    let task = Task::new(Step { uid: Some(previous.uid().into()), ..step }, work.into());
    let entries = ownership.entries(live);
    Some((task, live.edited(|json| json.put(&["metadata", "managedFields"], entries))))
}

pub(crate) fn terminating(object: &Object) -> Blocker {
    let finalizers: Vec<_> = object.metadata()["finalizers"].items().iter().map(Json::text).collect();
    let detail = if finalizers.is_empty() { String::new() } else { format!("held by {}", finalizers.join(", ")) };
    Wait::Terminating(detail).on(object.id())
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
    let mut body = if carried.is_leaf() {
        manifest.clone()
    } else {
        predict(manifest, &carried.extract(&content(previous.json())), &Fields::default(), &carried)
    };
    if previous.id().is(SERVICE) && matches!(manifest["spec"]["type"].text(), "NodePort" | "LoadBalancer") {
        let key = |port: &Value| item_key(port, &["port", "protocol"]);
        for port in body.at_mut(&["spec", "ports"]).and_then(Value::as_array_mut).into_iter().flatten() {
            let old = previous.spec()["ports"].items().iter().find(|old| key(old) == key(port));
            if let Some(old) = old
                && port["nodePort"].int() == 0
            {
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
