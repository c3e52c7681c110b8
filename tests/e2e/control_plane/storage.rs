//! Volumes that fail to bind or to grow, on the real API server and StatefulSet controller.

use serde_json::{Value, json};

use super::installed;
use crate::harness::eventually;
use crate::manifests::*;

#[test]
#[ignore = "needs the lab"]
fn a_failed_growth_is_corrected_or_reverted() {
    let web = set("web").with(REPLICAS, 1);
    let sandbox = installed(&[&web]);
    for capacity in ["2Gi", "2049Mi"] {
        sandbox.start_apply(&[&web.with(SIZE, "200Ti")]).waits_for("a disk can have at most 64Ti");
        sandbox.break_lease();
        sandbox.apply(&[&web.with(SIZE, "2Gi")]);
        eventually("the volume has grown", || sandbox.capacities() == [capacity]);
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_growth_that_cannot_end_has_a_way_out_that_works() {
    let (stuck, detached) = (set("stuck").with(CLASS, "no-resizer"), set("web").with(CLASS, "detached"));
    let (stuck, detached) = (stuck.with(REPLICAS, 1), detached.with(REPLICAS, 1));
    let sandbox = installed(&[&stuck, &detached]);
    sandbox.start_apply(&[&stuck.with(SIZE, "2Gi"), &detached]).waits_for("its driver has no resizer");
    sandbox.break_lease();

    let grown = detached.with(SIZE, "2Gi");
    sandbox.start_apply(&[&stuck, &grown]).waits_for("the disk is attached to a node; the volume has to be detached");
    sandbox.break_lease();
    sandbox.apply(&[&stuck, &grown.with(REPLICAS, 0)]);
    eventually("the volume has grown", || sandbox.capacities() == ["1Gi", "2Gi"]);
    sandbox.apply(&[&stuck, &grown]);
}

#[test]
#[ignore = "needs the lab"]
fn a_templates_annotations_and_attributes_class_reach_its_claims() {
    let (sandbox, template) = (installed(&[&set("web")]), "/spec/volumeClaimTemplates/0");
    let name = &*sandbox.namespace;
    let class = object("storage.k8s.io/v1", "VolumeAttributesClass", name);
    let class = class.with("/driverName", "lab.test").with("/parameters", json!({"iops": "9000"}));
    // Before 1.34 there is no such kind, and the server drops the field.
    let expected = if sandbox.feed("kubectl create", &[&class]).code == Some(0) { name.into() } else { Value::Null };
    let changed = set("web").with(&format!("{template}/metadata/annotations/backup"), "daily");
    let watch = sandbox.watch();
    sandbox.apply(&[&changed.with(&format!("{template}/spec/volumeAttributesClassName"), expected.clone())]);
    watch.history().assert_rolled(&[]);
    let each = |pointer: &str| sandbox.each("persistentvolumeclaims", pointer).into_values().collect::<Vec<_>>();
    assert_eq!(each("/metadata/annotations/backup"), ["daily"; 3]);
    assert_eq!(each("/status/currentVolumeAttributesClassName"), vec![expected; 3]);
}

#[test]
#[ignore = "needs the lab"]
fn a_claim_that_was_grown_by_hand_holds_nothing_up() {
    let own = claim_template("own").with("/apiVersion", "v1").with("/kind", "PersistentVolumeClaim");
    let sandbox = installed(&[&own, &config("c", "1")]);
    sandbox.patch("persistentvolumeclaims/own", Value::Null.with("/spec/resources/requests/storage", "3Gi"));
    sandbox.try_apply(&[&own, &config("c", "2")]).exits(0).says("larger than 1Gi, and stay so");
    sandbox.assert_quiet(&[&own, &config("c", "2")]);
}
