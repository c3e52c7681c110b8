//! The policy that is in force, and the manifests as it leaves them. Both depend on what is live.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::observed::Observed;
use super::record::Record;
use crate::input::desired::Desired;
use crate::k8s::address::Address;
use crate::k8s::json::Json;
use crate::k8s::kinds::pod_spec_path;
use crate::k8s::object::{CLAIM, Object, ObjectRef, SECRET, SET};
use crate::k8s::statefulset::{RETENTION, roster};
use crate::k8s::volume::set_class;
use crate::policy::objects::Fill;
use crate::policy::sets::{WhenDeleted, WhenScaled};
use crate::policy::stored::StoredPolicy;
use crate::policy::{Policy, field};

impl Desired {
    pub(crate) fn completed(&self, observed: &Observed, record: Option<&Record>) -> Cow<'_, Self> {
        let stored = record.and_then(|record| record.policy.as_ref());
        let Some(declared) = self.document.as_ref().or(stored.map(|stored| &stored.declared)) else {
            return Cow::Borrowed(self);
        };
        let is_dropped = |name: &str| {
            let mut inventory = record.iter().flat_map(|record| &record.inventory);
            inventory.any(|id| id.is(SET) && id.name == name && !self.objects.contains_key(id))
        };
        let (mut policy, mut leftover) = (declared.clone(), Policy::default());
        for earlier in stored.iter().flat_map(|stored| [&stored.declared, &stored.leftover]) {
            policy.inherit(earlier, is_dropped, &mut leftover);
        }
        policy.waive.extend(&self.policy.waive);
        let mut completion = Completion {
            desired: Self { policy: Arc::new(policy), ..self.clone() },
            observed,
            previous: record.and_then(Record::previous),
            stored_values: stored.map(|stored| stored.first_values.clone()).unwrap_or_default(),
            first_values: BTreeMap::new(),
        };
        let first_values = if self.has_manifests() {
            // Counts may be preserved, so members can be listed only after that.
            completion.edit_each(Completion::override_and_preserve);
            completion.edit_each(Completion::fill);
            completion.first_values
        } else {
            completion.stored_values
        };
        let to_store = StoredPolicy { declared: declared.clone(), leftover, first_values };
        Cow::Owned(Self { to_store: (to_store != StoredPolicy::default()).then_some(to_store), ..completion.desired })
    }
}

struct Completion<'a> {
    desired: Desired,
    observed: &'a Observed,
    previous: Option<Object>,
    stored_values: BTreeMap<String, String>,
    first_values: BTreeMap<String, String>,
}

impl Completion<'_> {
    fn edit_each(&mut self, edit: fn(&mut Self, &Policy, &ObjectRef, &mut Value)) {
        let policy = self.desired.policy.clone();
        let is_touched = |id: &ObjectRef| id.is_any(&[SET, CLAIM]) || policy.object(id).is_some();
        for manifest in self.desired.objects.values().filter(|it| is_touched(it.id())).cloned().collect::<Vec<_>>() {
            let edited = manifest.edited(|json| edit(self, &policy, manifest.id(), json));
            self.desired.objects.insert(manifest.id().clone(), edited);
        }
    }

    fn live(&self, id: &ObjectRef) -> Option<&Object> {
        let live = self.observed.get(id).filter(|live| !live.is_terminating());
        live.or(self.previous.as_ref().filter(|previous| previous.id() == id))
    }

    fn override_and_preserve(&mut self, policy: &Policy, id: &ObjectRef, json: &mut Value) {
        if id.is(CLAIM) {
            policy.storage_class.iter().for_each(|class| set_class(json, class));
        } else if id.is(SET) {
            let claims = policy.set(&id.name).map(|set| set.claims.clone()).unwrap_or_default();
            let templates = json.at_mut(&["spec", "volumeClaimTemplates"]).and_then(Value::as_array_mut);
            if let (Some(class), Some(templates)) = (claims.storage_class.or(policy.storage_class.clone()), templates) {
                templates.iter_mut().for_each(|template| set_class(template, &class));
            }
            let deletes = [
                ("whenScaled", claims.when_scaled.map(|choice| choice == WhenScaled::Delete)),
                ("whenDeleted", claims.when_deleted.map(|choice| choice == WhenDeleted::Delete)),
            ];
            for (when, deletes) in deletes.into_iter().filter_map(|(when, deletes)| Some((when, deletes?))) {
                json.put(&["spec", RETENTION, when], if deletes { "Delete" } else { "Retain" });
            }
        }
        if let (Some(own), Some(live)) = (policy.object(id), self.live(id)) {
            own.preserve.iter().for_each(|path| field::copy(live.json(), json, &path.keys()));
        }
    }

    fn fill(&mut self, policy: &Policy, id: &ObjectRef, json: &mut Value) {
        for fill in policy.object(id).iter().flat_map(|own| &own.fill) {
            let is_set = |set: &&Object| set.id().is(SET);
            let named = |name: &String| self.desired.objects.values().filter(is_set).find(|set| set.id().name == *name);
            let sets: Vec<_> = fill.sets.iter().filter_map(named).collect();
            let members = sets.iter().flat_map(|set| roster(set, self.live(set.id()), &self.observed.objects));
            let mut value = Some(listed(fill, members));
            if fill.once {
                let key = format!("{} {}", id.key(), json!([fill.env, fill.field]));
                if sets.iter().any(|set| self.live(set.id()).is_some()) {
                    value = self.stored_values.get(&key).cloned();
                }
                self.first_values.extend(value.clone().map(|value| (key, value)));
            }
            let live = if fill.once { self.live(id).map(Object::json) } else { None };
            put(fill, id, json, live, value);
        }
    }
}

fn listed(fill: &Fill, members: impl Iterator<Item = Address>) -> String {
    // Only a plan shows this stand-in, as the bootstrap Job waits for every address.
    let one = |member: Address| {
        let ip = member.ip.clone().or_else(|| Some(format!("(address of {})", member.name)));
        Address { ip, ..member }.fill_in(&fill.format)
    };
    members.map(one).collect::<Vec<_>>().join(&fill.separator)
}

/// Sets what `fill` is for as `live` has it, or else to `value`.
fn put(fill: &Fill, id: &ObjectRef, json: &mut Value, live: Option<&Value>, value: Option<String>) {
    let value = if live.is_some() { None } else { value };
    if let Some(path) = &fill.field {
        live.into_iter().for_each(|live| field::copy(live, json, &path.keys()));
        if let Some((value, slot)) = value.and_then(|value| Some((value, field::slot(json, &path.keys())?))) {
            let is_encoded = id.is(SECRET) && path.keys().first() == Some(&"data");
            *slot = if is_encoded { BASE64_STANDARD.encode(value) } else { value }.into();
        }
        return;
    }
    let (pod, variable) = (pod_spec_path(id), fill.env.as_deref().unwrap_or_default());
    for list in ["initContainers", "containers"] {
        let containers = json.at_mut(&[pod, &[list]].concat()).and_then(Value::as_array_mut);
        for container in containers.into_iter().flatten() {
            let computed = value.as_ref().map(|value| json!({"env": [{"name": variable, "value": value}]}));
            let running = live.and_then(|live| field::get(live.at(pod), &[list, container["name"].text()]));
            if let Some(source) = running.or(computed.as_ref()) {
                field::copy(source, container, &["env", variable]);
            }
        }
    }
}
