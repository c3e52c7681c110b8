//! Pod templates that admission has rewritten on create, and would not on an update.
//!
//! Such an object differs from its manifest from the start. A Job would be made anew, and rewritten, without end.

use serde_json::Value;

use super::change::Change;
use super::view::{Verdict, View};
use crate::k8s::apply::fields::Fields;
use crate::k8s::json::Json;
use crate::k8s::object::{DAEMON_SET, DEPLOYMENT, JOB, Object, ObjectRef, POD, SET};
use crate::k8s::request::{Request, Verb};

/// The manifest with the live template, if that is just what the server would store for a new object.
///
/// A template that can be changed is left so only until the object's first update.
pub(super) fn body(manifest: &Value, live: &Object, change: &Change, view: &View<'_>) -> Option<Value> {
    let id = live.id();
    let path: &[&str] = if id.is(POD) { &["spec"] } else { &["spec", "template"] };
    let with_template = |object: &Value, source: &Value| {
        let mut object = object.clone();
        object.put(path, source.at(path).clone());
        object
    };
    let is_untouched = || {
        id.is_any(&[SET, DEPLOYMENT, DAEMON_SET])
            && live.metadata()["generation"] == 1
            && with_template(&change.after, &change.before) == change.before
    };
    // Offline there is no server to ask.
    if view.observed.answered.is_empty() || !change.alters(path) || !(id.is_any(&[JOB, POD]) || is_untouched()) {
        return None;
    }
    // Under its own name the server would answer 409, and send no object.
    let name = format!("{}x", &id.name[..id.name.floor_char_boundary(50)]);
    let mut twin = manifest.clone();
    twin.put(&["metadata", "name"], &*name);
    let request = Request::new(Verb::Create, ObjectRef { name, ..id.clone() }, twin);
    let Verdict::Accepted(Some(created)) = view.dry_run(request, None) else { return None };
    let fields = Fields::of(manifest);
    let present = fields.extract(live.body());
    (present.at(path) == fields.extract(created.body()).at(path)).then(|| with_template(manifest, &present))
}
