//! A PersistentVolumeClaim that has a manifest of its own.

use serde_json::Value;

use crate::k8s::json::Json;
use crate::k8s::object::Object;
use crate::k8s::volume::{SIZE, Volume};
use crate::plan::warnings::Warn;
use crate::rules::context::Context;
use crate::rules::volumes;

/// `None` if the change is refused. Otherwise the growth that `body` asks for, in words, if it asks for any.
pub(super) fn check(body: &mut Value, live: &Object, cx: &mut Context<'_>) -> Option<Option<String>> {
    let (id, refusals) = (live.id(), cx.refusals.len());
    let (old, mut new) = (Volume::parse(live.json()), Volume::parse(body));
    // The server fills in the class, and keeps it.
    new.class = new.class.or_else(|| old.class.clone());
    volumes::check_change(id, "spec", (&old, &new), &[live], cx);
    let mut growth = None;
    if let (Some(from), Some(to)) = (&old.size, &new.size) {
        if to > from {
            volumes::check_expandable(id, "spec", live, cx);
            growth = Some(format!("{from} -> {to}"));
        } else if to < from {
            cx.warn(Warn::ClaimsStayLarge { template: &id.name, size: to }.about(id));
            body.put(&SIZE, live.json().at(&SIZE).clone());
        }
    }
    (cx.refusals.len() == refusals).then_some(growth)
}
