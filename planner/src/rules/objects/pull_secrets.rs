//! The pull secrets of a ServiceAccount, to which OpenShift and others add their own.
//!
//! The list is atomic, so whoever writes it replaces it whole. The record tells which entries are ours.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::k8s::apply::ownership::Ownership;
use crate::k8s::json::Json;
use crate::k8s::object::Object;
use crate::rules::ruling::Ruling;
use crate::rules::view::View;
use crate::state::record::Notes;

const FIELD: &str = "imagePullSecrets";

/// The manifest, with the entries that others have added.
pub(super) fn body(manifest: &Object, live: &Object, view: &View<'_>) -> Ruling<Value> {
    let names = |account: &Object| -> Vec<String> {
        account.body()[FIELD].items().iter().map(|secret| secret["name"].text().into()).collect()
    };
    let (wanted, present, notes) = (names(manifest), names(live), view.notes(live.id()));
    let mut body = manifest.json().clone();
    if wanted.is_empty() && notes.pull_secrets.is_none() {
        return Ruling::new(body);
    }
    let is_all_ours = || Ownership::for_applying(&body, live).foreign_owner(&[FIELD]).is_none();
    let mut ours: BTreeSet<String> = wanted.iter().cloned().collect();
    match &notes.pull_secrets {
        Some(noted) => ours.extend(present.iter().filter(|name| noted.contains(*name)).cloned()),
        None if is_all_ours() => ours.extend(present.iter().cloned()),
        None => {}
    }
    // In the order that they have, as that is part of the value.
    let staying = present.iter().filter(|name| wanted.contains(name) || !ours.contains(*name));
    let added = wanted.iter().filter(|name| !present.contains(name));
    let entries: Vec<_> = staying.chain(added).map(|name| json!({"name": name})).collect();
    body.put(&[FIELD], (!entries.is_empty()).then_some(entries));
    Ruling { notes: Some(Notes { pull_secrets: Some(ours), ..notes }), ..Ruling::new(body) }
}
