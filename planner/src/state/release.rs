//! The writes that take all of ours off a set that another tool deploys.

use serde_json::{Value, json};

use super::wish::{self, BORROWED, MANAGERS_ANNOTATION, WISH_ANNOTATION, Wish, wanted_spec};
use crate::k8s::json::{Json, merge_patch};
use crate::k8s::object::Object;
use crate::k8s::request::Request;

/// Ends a wish, and gives back what was borrowed. The spec has to change as the wish goes, or the set's controller
/// would write no status, and the old one would go on saying `Reconciling`.
pub(super) fn behind_the_webhook(set: &Object) -> Vec<Request> {
    if set.annotation(WISH_ANNOTATION).is_none() {
        return disowning(set);
    }
    let last = with_all_given_back(set);
    let write = |from: &Value, to: &Value, wish: Option<Wish>| {
        let metadata =
            json!({"annotations": {WISH_ANNOTATION: wish.as_ref().map(Wish::text), MANAGERS_ANNOTATION: null}});
        Request::patch(set, json!({"metadata": metadata, "spec": merge_patch(from, to)}))
    };
    if last != *set.spec() {
        return vec![write(set.spec(), &last, None)];
    }
    let mut nudged = last.clone();
    wish::nudge(&mut nudged);
    let wish = Wish::between(&nudged, &wanted_spec(set.json()));
    vec![write(&last, &nudged, Some(wish)), write(&nudged, &last, None)]
}

/// Here our own writes have taken fields from their managers, and a recreate all of them. They get them back last, as a
/// write that changes the spec would take some again.
pub(super) fn with_no_webhook(set: &Object) -> Vec<Request> {
    let mut requests = Vec::new();
    if set.annotation(WISH_ANNOTATION).is_some() {
        let spec = merge_patch(set.spec(), &with_all_given_back(set));
        requests.push(Request::patch(set, json!({"metadata": {"annotations": {WISH_ANNOTATION: null}}, "spec": spec})));
    }
    if set.annotation(MANAGERS_ANNOTATION).is_none() {
        return if requests.is_empty() { disowning(set) } else { requests };
    }
    let of_status = theirs(set).into_iter().filter(|entry| entry["subresource"] == "status");
    let managers: Vec<_> = managers_of(set).into_iter().chain(of_status).collect();
    let metadata = json!({"annotations": {MANAGERS_ANNOTATION: null}, "managedFields": managers});
    requests.push(Request::patch(set, json!({"metadata": metadata})));
    requests
}

fn with_all_given_back(set: &Object) -> Value {
    let (wanted, mut spec) = (wanted_spec(set.json()), set.spec().clone());
    BORROWED.iter().for_each(|field| spec.put(&[field], wanted[field].clone()));
    spec
}

/// Drops the entries of ours that the webhook was not there to drop.
fn disowning(set: &Object) -> Vec<Request> {
    let theirs = theirs(set);
    // The server takes an empty list to mean "no change".
    if theirs.is_empty() || theirs.len() == set.managed_fields().items().len() {
        return Vec::new();
    }
    vec![Request::patch(set, json!({"metadata": {"managedFields": theirs}}))]
}

fn theirs(set: &Object) -> Vec<Value> {
    let mut json = json!({"metadata": {"managedFields": set.managed_fields()}});
    wish::drop_our_managers(&mut json);
    json["metadata"]["managedFields"].items().into()
}

/// Those that a new set is to have. They include any that an earlier recreate has yet to give back.
pub(super) fn managers_of(set: &Object) -> Vec<Value> {
    let mut managers: Vec<_> = theirs(set).into_iter().filter(|entry| entry["subresource"] != "status").collect();
    let earlier: Vec<Value> =
        serde_json::from_str(set.annotation(MANAGERS_ANNOTATION).unwrap_or_default()).unwrap_or_default();
    for entry in earlier {
        if !managers.iter().any(|it| ["manager", "operation", "subresource"].iter().all(|key| it[key] == entry[key])) {
            managers.push(entry);
        }
    }
    managers
}
