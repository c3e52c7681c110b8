//! Volumes, judged by what each claim really says.

use serde_json::{Value, json};

use crate::manifests::*;
use crate::{ALL_THREE, Cluster};

const CLAIM: &str = "PersistentVolumeClaim";
const REQUEST: &str = "/spec/resources/requests/storage";
const TEMPLATE: &str = "/spec/volumeClaimTemplates/0";

fn claim(name: &str) -> Value {
    claim_template(name).with("/apiVersion", "v1").with("/kind", CLAIM)
}

/// One member whose claim asks for 2Gi, has 1Gi, and has had this status for years.
fn growing(stage: &str, conditions: &[(&str, &str)]) -> (Cluster, Value) {
    let web = set("web").with(REPLICAS, 1).with(SIZE, "2Gi");
    let mut cluster = Cluster::with(&[&web]);
    let condition = |(name, message): &(&str, &str)| json!({"type": name, "status": "True", "message": message, "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let status = json!({"phase": "Bound", "capacity": {"storage": "1Gi"}, "conditions": conditions.iter().map(condition).collect::<Value>()});
    cluster.edit(
        CLAIM,
        0,
        "/status",
        status.with("/allocatedResourceStatuses", (!stage.is_empty()).then(|| json!({"storage": stage}))),
    );
    (cluster, web)
}

#[test]
fn only_a_volume_that_awaits_its_node_gets_a_restart() {
    let pending = [("Resizing", ""), ("FileSystemResizePending", "")];
    for (stage, restarts) in
        [("", 1), ("NodeResizePending", 1), ("NodeResizeInProgress", 0), ("NodeResizeInfeasible", 0)]
    {
        let (mut cluster, web) = growing(stage, &pending);
        assert_eq!(cluster.plan(&[&web]).restarts().len(), restarts, "{stage}");
    }
}

#[test]
fn a_growth_that_cannot_end_has_the_drivers_words_and_a_way_out() {
    let cases = [
        ("", &[][..], "no resizer has taken it up yet; if that lasts, its driver has no resizer"),
        (
            "ControllerResizeInProgress",
            &[("ControllerResizeError", "wait 6 hours")],
            "wait 6 hours; wait for the driver's next try",
        ),
        ("ControllerResizeInProgress", &[("ControllerResizeError", "code = FailedPrecondition")], "has to be detached"),
        ("NodeResizeInfeasible", &[("NodeResizeError", "bad superblock")], "bad superblock; mend the file system"),
    ];
    for (stage, conditions, words) in cases {
        let (mut cluster, web) = growing(stage, conditions);
        let wait = cluster.plan(&[&web]).waiting_on.remove(0).message;
        assert!(wait.contains(words) && wait.ends_with("or go back to 1Gi"), "{wait}");
    }
}

#[test]
fn a_failed_growth_is_corrected_or_reverted() {
    for (size, capacity) in [("2Gi", "2Gi"), ("1Gi", "1025Mi")] {
        let mut cluster = Cluster::with(&[&set("web"), &claim("own")]);
        let (waits, down) = cluster.stall(&[&set("web").with(SIZE, "200Ti"), &claim("own").with(REQUEST, "200Ti")]);
        assert!(waits.contains("growing to 200Ti") && down.is_empty(), "{waits}");
        cluster.apply(&[&set("web").with(SIZE, size), &claim("own").with(REQUEST, size)]);
        assert_eq!(cluster.each(CLAIM, REQUEST), [capacity; 4]);
        assert_eq!(cluster.capacities()[..3], [capacity; 3]);
    }
}

#[test]
fn a_claim_that_never_bound_is_made_anew_and_counts_as_no_data() {
    let (mut cluster, own) = (Cluster::default(), claim("own").with("/spec/storageClassName", "missing"));
    cluster.stall(&[&set("web").with(CLASS, "missing"), &own]);
    let corrected = [&set("web").with(CLASS, "standard"), &own.with("/spec/storageClassName", "standard")];
    let headline = cluster.plan(&corrected).headline();
    assert!(headline.ends_with("1 object is deleted, no data is deleted"), "{headline}");
    cluster.apply(&corrected);
    assert_eq!(cluster.capacities(), ["1Gi"; 4]);
}

#[test]
fn a_claim_that_someone_else_has_grown_stays_large_and_one_of_ours_does_not_shrink() {
    let own = claim("own").with(REQUEST, "2Gi");
    let mut cluster = Cluster::with(&[&set("web"), &own]);
    assert_eq!(cluster.refusals(&[&set("web"), &claim("own")]), ["claim-shrink"]);
    cluster.patch_as("kubectl-patch", CLAIM, 3, Value::Null.with(REQUEST, "3Gi"));
    assert_eq!(cluster.warnings(&[&set("web"), &own]), ["claims-stay-large"]);
    assert_eq!(cluster.apply(&[&set("web").with(IMAGE, "app:2"), &own]), ALL_THREE);
    assert_eq!(cluster.each(CLAIM, REQUEST)[3], "3Gi");
}

#[test]
fn a_templates_labels_annotations_and_attributes_reach_its_claims() {
    let mut cluster = Cluster::with(&[&set("web").with(&format!("{TEMPLATE}/metadata/labels/old"), "1")]);
    let changed = set("web")
        .with(&format!("{TEMPLATE}/metadata/annotations/backup"), "daily")
        .with(&format!("{TEMPLATE}/spec/volumeAttributesClassName"), "fast");
    assert_eq!(cluster.apply(&[&changed]), [""; 0]);
    assert_eq!(cluster.each(CLAIM, "/metadata/annotations/backup"), ["daily"; 3]);
    assert_eq!(cluster.each(CLAIM, "/status/currentVolumeAttributesClassName"), ["fast"; 3]);
    assert_eq!(cluster.each(CLAIM, "/metadata/labels"), vec![json!({"app": "web"}); 3]);
    assert_eq!(cluster.warnings(&[&set("web")]), ["claims-differ"]);
}

#[test]
fn claims_of_another_class_than_their_templates_are_reported() {
    let web = set("web").with(CLASS, "standard");
    let mut cluster = Cluster::with(&[&web]);
    cluster.edit(CLAIM, 1, "/spec/storageClassName", "fixed");
    assert_eq!((cluster.steps(&[&web]), cluster.warnings(&[&web])), (vec![], vec!["claims-differ"]));
}

#[test]
fn a_later_waves_claims_are_made_anew_before_an_earlier_wave_rolls() {
    let late = set("late").with("/metadata/annotations/argocd.argoproj.io~1sync-wave", "1");
    let mut cluster = Cluster::with(&[&set("web")]);
    cluster.stall(&[&set("web"), &late.with(CLASS, "missing")]);
    assert!(cluster.apply(&[&set("web").with(IMAGE, "app:2"), &late]).ends_with(&ALL_THREE.map(String::from)));
}

#[test]
fn a_typo_that_waits_behind_an_earlier_growth_is_taken_back_at_once() {
    let web = set("web").with(CLASS, "offline");
    let mut cluster = Cluster::with(&[&web]);
    for size in ["2Gi", "200Ti"] {
        cluster.stall(&[&web.with(SIZE, size).with(IMAGE, "broken:1")]);
    }
    cluster.apply(&[&web.with(SIZE, "2Gi")]);
    assert_eq!(cluster.capacities(), ["2Gi", "2Gi", "2049Mi"]);
}
