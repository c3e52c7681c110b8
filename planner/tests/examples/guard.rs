//! What the webhook makes of a write, and what a guard may say.

use proptest::prelude::*;
use serde_json::{Value, json};
use stsplan_planner::Manifests;
use stsplan_planner::seam::guard::{self, Split};

use crate::manifests::*;

const STRATEGY: &str = "/spec/updateStrategy";

fn live() -> Value {
    set("web").with(STRATEGY, json!({"type": "RollingUpdate", "rollingUpdate": {"partition": 0}}))
}

/// As the server has it once `manager` has written `replicas`.
fn owned_by(set: &Value, manager: &str, operation: &str) -> Value {
    let entry = json!({"manager": manager, "operation": operation, "fieldsV1": {"f:spec": {"f:replicas": {}}}});
    set.with("/metadata/managedFields", json!([entry]))
}

#[track_caller]
fn split(old: &Value, new: &Value, writer: &str) -> Split {
    guard::update(old, new, writer).ok().unwrap()
}

fn wish(set: &Value) -> Value {
    let text = set["metadata"]["annotations"]["stsplan.dev/wish"].as_str().unwrap_or("null");
    serde_json::from_str::<Value>(text).unwrap()["spec"].clone()
}

#[test]
fn only_what_is_harmless_is_stored() {
    let harmless = live().with("/spec/revisionHistoryLimit", 3);
    assert_eq!(split(&live(), &harmless, "helm").object, harmless);

    let asked = live().with(IMAGE, "app:2").with(REPLICAS, 1).with(SIZE, "2Gi");
    let Split { object, proposed } = split(&live(), &asked, "helm");
    assert_eq!(object["spec"], live().with(IMAGE, "app:2").with(STRATEGY, json!({"type": "OnDelete"}))["spec"]);
    let held =
        ["replicas", "updateStrategy", "volumeClaimTemplates"].map(|field| (field, asked["spec"][field].clone()));
    assert_eq!((wish(&object), proposed), (held.into_iter().collect(), Some(asked["spec"].clone())));

    let canary = live().with(PARTITION, 2);
    assert_eq!(split(&canary, &canary.with(IMAGE, "app:2"), "helm").object.pointer(PARTITION), Some(&json!(3)));
}

#[test]
fn the_live_count_takes_a_wish_back_only_from_who_means_it() {
    let cases = [
        ("helm", "Apply", "helm", true),
        ("helm", "Update", "helm", true),
        ("kubectl-patch", "Update", "helm", true),
        ("helm", "Apply", "kubectl-label", false),
        ("kubectl-patch", "Update", "kubectl-patch", false),
    ];
    for (owner, operation, writer, is_taken_back) in cases {
        let held = split(&live(), &owned_by(&live().with(REPLICAS, 1), owner, operation), owner).object;
        let labelled = split(&held, &held.with("/metadata/labels/team", "storage"), writer);
        assert_eq!(wish(&labelled.object)["replicas"].is_null(), is_taken_back, "{owner} {operation} {writer}");
    }
    let held = split(&live(), &owned_by(&live().with(REPLICAS, 1), "kubectl-patch", "Update"), "kubectl-patch").object;
    assert_eq!(split(&held, &held, "kubectl-patch").proposed.unwrap()["replicas"], 3);
}

#[test]
fn a_client_side_rollback_brings_a_partition_back() {
    let canary = owned_by(&live().with(PARTITION, 2), "helm", "Update");
    let held = split(&canary, &canary.with(PARTITION, 0), "helm").object;
    assert_eq!(held.pointer(STRATEGY), Some(&json!({"type": "OnDelete"})));
    let rolled_back = split(&held, &held.with(STRATEGY, canary["spec"]["updateStrategy"].clone()), "helm");
    assert_eq!(rolled_back.proposed, Some(canary["spec"].clone()));
}

#[test]
fn a_write_that_would_be_lost_has_to_come_again() {
    let labels = json!({"tier": "data"});
    let reshaped =
        live().with("/spec/selector/matchLabels", labels.clone()).with("/spec/template/metadata/labels", labels);
    let held = split(&live(), &reshaped, "helm").object;
    assert_eq!(held["spec"]["template"], live()["spec"]["template"]);
    assert!(guard::update(&held, &held.with(IMAGE, "app:2"), "kubectl-set").is_err());
    assert!(split(&held, &held.with("/metadata/labels/team", "storage"), "kubectl-label").proposed.is_none());

    let orphaning = split(&live(), &live().with(SIZE, "2Gi"), "helm").object.with("/metadata/deletionTimestamp", "now");
    assert!(guard::update(&orphaning, &orphaning.with(REPLICAS, 5), "kubectl-patch").is_err());
}

#[test]
fn client_side_helm_is_warned_where_it_would_send_no_rollback() {
    let hides = |set: &Value, operation: &str| {
        guard::hides_its_rollback(&split(set, &owned_by(&set.with(REPLICAS, 1), "helm", operation), "helm"), "helm")
    };
    let volumeless = live().with("/spec/volumeClaimTemplates", Value::Null);
    assert_eq!(
        [hides(&volumeless, "Update"), hides(&volumeless, "Apply"), hides(&live(), "Update")],
        [true, false, false]
    );
}

#[test]
fn a_guard_may_not_change_a_manifest() {
    let cases = [
        ("/spec/sets", json!([]), "spec.sets: a guard has to name a StatefulSet"),
        ("/spec/sets/0/name", json!("Web \"1\""), "spec.sets[0].name: expected the name of a StatefulSet"),
        ("/spec/resources", json!([set("web")]), "spec.resources: a guard has no manifests"),
        ("/spec/sets/0/claims/storageClass", json!("fast"), "spec.sets[0].claims.storageClass: a guard changes no"),
        ("/spec/sets/0/claims/whenScaled", json!("Delete"), "spec.sets[0].claims.whenScaled: a guard changes no"),
        ("/spec/quorums", json!([{"name": "a", "sets": ["db"]}]), "db is not under spec.sets"),
        ("/spec/objects", json!([{"name": "Service/web"}]), "spec.objects[0].name: a guard has only StatefulSets"),
        ("/spec/objects", json!([{"name": "StatefulSet/web", "after": ["StatefulSet/web"]}]), "goes round in a circle"),
        ("/spec/guard", json!("yes"), "spec.guard"),
    ];
    for (pointer, value, words) in cases {
        let document = policy(json!({"guard": true, "sets": [{"name": "web"}]})).with(pointer, value);
        let error = Manifests::default().add("guard.yaml", document).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

fn damaged() -> impl Strategy<Value = Value> {
    let places =
        ["/spec", STRATEGY, PARTITION, REPLICAS, RETENTION, "/spec/minReadySeconds", "/spec/template", "/status"];
    let more = ["/metadata/managedFields", "/metadata/annotations", "/metadata/annotations/stsplan.dev~1wish"];
    let odd_wish = r#"{"formatVersion":1,"spec":{"updateStrategy":7,"template":[],"minReadySeconds":"x"}}"#;
    let values =
        [Value::Null, json!(i64::MAX), json!(-1), json!("{"), json!(odd_wish), json!([1]), json!({"type": []})];
    let damage = (proptest::sample::select([&places[..], &more].concat()), proptest::sample::select(values.to_vec()));
    damage.prop_map(|(place, value)| live().with(place, value))
}

proptest! {
    #[test]
    fn no_object_gets_a_count_past_the_webhook(old in damaged(), new in damaged()) {
        if let Ok(split) = guard::update(&old, &new, "helm") {
            prop_assert_eq!(&split.object["spec"]["replicas"], &old["spec"]["replicas"]);
        }
        prop_assert_eq!(guard::has_wish(&guard::status(&old, &new, "now")), guard::has_wish(&old));
        prop_assert!(!guard::has_wish(&guard::unguarded(&old, &new, "helm")));
    }
}
