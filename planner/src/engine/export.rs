//! An application's manifests, read back from its objects or kept for an undo.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::commands::Present;
use crate::input::desired::Desired;
use crate::input::digest::Digest;
use crate::input::manifests::Manifests;
use crate::input::placement::Placement;
use crate::k8s::apply::defaults::{Place, without_defaults};
use crate::k8s::apply::ownership::{LAST_APPLIED, Ownership};
use crate::k8s::error::InputError;
use crate::k8s::json::{Json, overlay};
use crate::k8s::object::{Object, ObjectRef, SET, content};
use crate::k8s::secrets::each_secret;
use crate::k8s::statefulset::{Spec, Strategy};
use crate::policy::app::{APP_LABEL, App, HOME_ANNOTATION};
use crate::policy::document::StatefulApp;
use crate::policy::{Name, Policy};
use crate::rules::existing::former_manifest;
use crate::state::observed::Observed;
use crate::state::record::Record;

const FORMAT_VERSION: u32 = 1;

/// All that it takes to apply an application again. It may hold secret values.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    format_version: u32,
    /// The StatefulApp comes first, if there is one.
    pub manifests: Vec<Value>,
    /// Whether they were the whole application, so that an object which they lack is deleted.
    prunes: bool,
}

/// The strategy of the set's manifest, if its roll is held under another.
pub(crate) fn held_from<'a>(set: &Object, record: &'a Record) -> Option<&'a Value> {
    let noted = record.notes.get(&set.id().key())?.strategy.as_ref()?;
    let [own, wanted] = [set.body(), &json!({"spec": {"updateStrategy": noted}})].map(|it| Spec::parse(it).strategy);
    (own != wanted && own != Strategy::Rolling { partition: 0 }).then_some(noted)
}

/// The fields that we have set on an object, with nothing that the server or anyone else has added.
pub(super) fn live_manifest(live: &Object, record: &Record) -> Value {
    if !live.id().is(SET) {
        let written = content(live.body());
        let ownership = Ownership::for_applying(&written, live);
        let mut manifest = if ownership.ours().is_leaf() { json!({}) } else { ownership.ours().extract(&written) };
        overlay(&mut manifest, &live.id().skeleton());
        return manifest;
    }
    let mut manifest = former_manifest(live);
    // The list is owned as a whole, defaults and all.
    let place = Place::root(live.body()).child("spec").child("volumeClaimTemplates");
    let templates = without_defaults(&manifest["spec"]["volumeClaimTemplates"], place);
    manifest.put(&["spec", "volumeClaimTemplates"], templates);
    if let Some(strategy) = held_from(live, record) {
        manifest.put(&["spec", "updateStrategy"], (*strategy != json!({})).then(|| strategy.clone()));
    }
    manifest
}

fn unmarked(mut manifest: Value) -> Value {
    for (map, key) in [("labels", APP_LABEL), ("annotations", HOME_ANNOTATION), ("annotations", LAST_APPLIED)] {
        manifest.remove(&["metadata", map, key]);
        if manifest["metadata"][map] == json!({}) {
            manifest.remove(&["metadata", map]);
        }
    }
    manifest
}

fn document(app: &App, policy: &Policy) -> Value {
    let mut document = StatefulApp::id(app.namespace(), app.name()).skeleton();
    document.put(&["spec"], policy.to_json());
    document
}

impl Present<'_> {
    /// Its policy and its objects as they are now. `None` for a guard, and where there are no objects.
    pub fn export(&self) -> Option<Revision> {
        let (app, mut policy) = (&self.desired.app, self.policy());
        let objects: Vec<_> = self.record.inventory.iter().filter_map(|id| self.object(id)).collect();
        let objects: Vec<_> = objects.into_iter().filter(|live| app.owns(live)).collect();
        if policy.guard || objects.is_empty() {
            return None;
        }
        // A Job may have been cleaned up, and a policy can name only what is in the manifests.
        let is_there = |name: &Name| objects.iter().any(|live| name.is(live.id()));
        policy.objects.retain(|object| is_there(&object.name));
        policy.objects.iter_mut().for_each(|object| object.after.retain(is_there));
        let manifests = objects.iter().map(|live| unmarked(live_manifest(live, &self.record)));
        let manifests = std::iter::once(document(app, &policy)).chain(manifests).collect();
        Some(Revision { format_version: FORMAT_VERSION, manifests, prunes: true })
    }
}

impl Revision {
    /// What a run is about to apply. `None` for one that changes no manifest.
    pub fn of(desired: &Desired, observed: &Observed) -> Option<Self> {
        let present = Present::new(desired, observed);
        if present.policy().guard {
            return None;
        }
        if let Some(resize) = &desired.orders.resize {
            let mut revision = present.export()?;
            let is_the_set = |it: &&mut Value| Object::new((**it).clone()).is_some_and(|it| *it.id() == resize.set);
            revision.manifests.iter_mut().filter(is_the_set).for_each(|set| resize.apply_to(set));
            return Some(Self { prunes: false, ..revision });
        }
        let objects = desired.objects.values().map(|manifest| unmarked(manifest.json().clone()));
        let manifests = desired.document.iter().map(|policy| document(&desired.app, policy)).chain(objects).collect();
        desired.has_manifests().then(|| Self {
            format_version: FORMAT_VERSION,
            manifests,
            prunes: desired.is_pruning(),
        })
    }

    /// For a baseline: it deletes what has been added since only if the run that added it would.
    #[must_use]
    pub fn pruning_as(self, other: &Self) -> Self {
        Self { prunes: other.prunes, ..self }
    }

    /// `None` if it has been edited, or is a later release's.
    pub fn read(json: Value) -> Option<Self> {
        serde_json::from_value(json).ok().filter(|it: &Self| it.format_version == FORMAT_VERSION)
    }

    /// It gives no secret value away to someone who lacks the record's UID, which is its salt.
    pub fn digest(&self, app: &App, record_uid: &str) -> String {
        Digest::of(self.manifests.iter().collect()).shown(app, Some(record_uid))
    }

    /// The objects that hold a secret value.
    pub fn with_secrets(&self) -> Vec<ObjectRef> {
        let if_it_has_one = |manifest: &Value| {
            let (mut manifest, mut has_one) = (manifest.clone(), false);
            each_secret(&mut manifest, &mut |_, _| has_one = true);
            Some(Object::new(manifest).filter(|_| has_one)?.id().clone())
        };
        self.manifests.iter().filter_map(if_it_has_one).collect()
    }

    /// As input. `name` is for error messages.
    pub fn to_input(&self, app: &App, name: &str) -> Result<(Manifests, Placement), InputError> {
        let mut manifests = Manifests::lenient();
        self.manifests.iter().try_for_each(|manifest| manifests.add(name, manifest.clone()))?;
        Ok((manifests, Placement { prune: self.prunes, ..Placement::new(app.namespace()).app(app.name()) }))
    }
}
