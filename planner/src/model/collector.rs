//! The model's garbage collector.

use serde_json::Value;

use super::World;
use crate::k8s::json::Json;
use crate::k8s::object::{CLAIM, Object, ObjectRef, POD};

impl World {
    pub(super) fn collect(&mut self, id: &ObjectRef) -> bool {
        let Some(object) = self.get(id).cloned() else { return false };
        if !object.is_terminating() {
            // An owner of another kind may just not have been observed, unless it was seen to go.
            let is_gone = |owner: &Value| {
                let id = ObjectRef::new(
                    owner["apiVersion"].text(),
                    owner["kind"].text(),
                    &id.namespace,
                    owner["name"].text(),
                );
                (matches!(&*id.kind, "StatefulSet" | "Pod") || self.removed.contains(owner["uid"].text()))
                    && self.get(&id).is_none_or(|live| live.uid() != owner["uid"].text())
            };
            let is_garbage = !object.owners().is_empty() && object.owners().iter().all(is_gone);
            if is_garbage {
                self.delete(&object, None);
            }
            return is_garbage;
        }
        if id.is_any(&[POD, CLAIM]) {
            return false;
        }
        // A dependent that the collector has not seen keeps its reference, and is garbage once the owner is gone.
        let is_known_dependent = |other: &&Object| other.is_owned_by(&object) && !self.newly_owned.contains(other.id());
        let orphans = object.metadata()["finalizers"].items().contains(&"orphan".into());
        let dependent = if orphans { self.state.objects.iter().find(is_known_dependent).cloned() } else { None };
        match dependent {
            Some(dependent) => {
                let others: Vec<_> =
                    dependent.owners().iter().filter(|owner| owner["uid"] != object.uid()).cloned().collect();
                self.edit(dependent.id(), |json| json.put(&["metadata", "ownerReferences"], others));
            }
            None => self.remove(id),
        }
        true
    }
}
