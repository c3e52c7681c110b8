//! The model's volume provisioner and resizer.

use serde_json::json;

use super::World;
use super::kubelet::claims_of;
use crate::k8s::json::Json;
use crate::k8s::object::{Object, POD, STORAGE_CLASS};
use crate::k8s::quantity::Quantity;
use crate::k8s::volume::SIZE;

impl World {
    pub(super) fn default_class(&self) -> Option<String> {
        let is_default =
            |class: &&Object| class.annotation("storageclass.kubernetes.io/is-default-class") == Some("true");
        self.state.objects.named(STORAGE_CLASS, "", "").find(is_default).map(|class| class.id().name.clone())
    }

    pub(super) fn run_claim(&mut self, claim: &Object) -> bool {
        let (id, size) = (claim.id(), claim.json().at(&SIZE));
        let capacity = &claim.status()["capacity"]["storage"];
        if !claim.is_terminating() && (capacity == size || Quantity::from_json(capacity) >= Quantity::from_json(size)) {
            return false;
        }
        let user = self
            .state
            .objects
            .named(POD, &id.namespace, "")
            .find(|pod| claims_of(pod).any(|used| used == *id))
            .cloned();
        let user_uid = user.as_ref().map_or("", Object::uid);
        let grown = json!({"phase": "Bound", "capacity": {"storage": size}});
        let awaiting = |name: &str| {
            let condition = json!({"type": name, "status": "True", "lastTransitionTime": self.timestamp()});
            json!({"phase": "Bound", "capacity": {"storage": capacity}, "conditions": [condition]})
        };
        let status = if claim.is_terminating() {
            // Its protection finalizer holds it for as long as a pod uses it.
            if user.is_none() {
                self.remove(id);
            }
            return user.is_none();
        } else if capacity.is_null() {
            grown
        } else if claim.condition("FileSystemResizePending").is_some() {
            let is_offline = self.offline_classes.contains(claim.spec()["storageClassName"].text());
            let mounted_by = self.mounted_by.entry(id.clone()).or_insert_with(|| user_uid.into());
            if user.is_none() || (is_offline && mounted_by == user_uid) {
                return false;
            }
            grown
        } else if claim.condition("Resizing").is_some() {
            let status = awaiting("FileSystemResizePending");
            self.mounted_by.insert(id.clone(), user_uid.into());
            status
        } else {
            awaiting("Resizing")
        };
        self.edit(id, |json| json.put(&["status"], status));
        true
    }
}
