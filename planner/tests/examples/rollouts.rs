//! Careful rolls: crashes, a soak, a canary, windows and metrics.

use serde_json::{Value, json};
use stsplan_planner::policy::Waiver;
use stsplan_planner::seam::model::{Fault, Outcome};

use crate::manifests::*;
use crate::{ALL_THREE, Cluster, desired};

fn rollout(fields: Value) -> Value {
    policy(json!({"rollout": fields}))
}

fn resume(cluster: &mut Cluster, objects: &[&Value]) -> (Outcome, Vec<String>) {
    let resumed = cluster.command("web", |present, _| present.resuming(desired(objects)));
    cluster.run(&resumed, &[])
}

#[test]
fn a_crash_halts_the_roll_until_that_crash_is_let_pass_or_the_change_is_reverted() {
    let (mut cluster, flaky) = (Cluster::with(&[&set("web")]), set("web").with(IMAGE, "app:flaky"));
    let (waits, down) = cluster.stall(&[&flaky]);
    assert!(waits.contains("Pod/web-2: has crashed once") && down == ["web-2"], "{waits}");
    assert_eq!(cluster.stall(&[&flaky]).1, [""; 0]);
    assert_eq!(cluster.clone().apply(&[&set("web")]), ["web-2"]);
    assert_eq!(resume(&mut cluster, &[&flaky]).1, ["web-1"]);
    assert!(cluster.stall(&[&flaky]).0.contains("Pod/web-1: has crashed once"));
}

#[test]
fn canaries_are_counted_across_sets_and_a_budget_takes_down_no_more() {
    let rules = rollout(json!({"canary": 2})).with("/spec/budget/maxUnavailable", 3);
    let mut cluster = Cluster::with(&[&set("web"), &set("other"), &rules]);
    let changed = [&set("web").with(IMAGE, "app:2"), &set("other").with(IMAGE, "app:2"), &rules];
    let (waits, down) = cluster.stall(&changed);
    assert!(waits.ends_with("until it is resumed [canary]") && down.len() == 2, "{waits} {down:?}");
    let (outcome, rest) = resume(&mut cluster, &changed);
    assert_eq!((outcome, rest.len()), (Outcome::Converged, 4));
    // The next roll has canaries of its own.
    assert_eq!(cluster.stall(&[&set("web"), &set("other"), &rules]).1.len(), 2);
}

#[test]
fn a_roll_stays_stopped_when_its_canary_leaves_and_takes_another_once_it_is_resumed() {
    let (rules, changed) = (rollout(json!({"canary": 1})), set("web").with(IMAGE, "app:2"));
    let mut cluster = Cluster::with(&[&set("web"), &rules]);
    assert_eq!(cluster.stall(&[&changed, &rules]).1, ["web-2"]);
    let smaller = [&changed.with(REPLICAS, 2), &rules];
    assert!(cluster.stall(&smaller).0.ends_with("until it is resumed [canary]"));
    assert_eq!(cluster.each("Pod", "/spec/containers/0/image"), ["app:1", "app:1"]);
    assert_eq!(resume(&mut cluster, &smaller).1, ["web-1"]);
    assert_eq!(resume(&mut cluster, &smaller), (Outcome::Converged, vec!["web-0".into()]));
}

#[test]
fn each_pod_soaks_and_the_last_one_too() {
    let rules = rollout(json!({"soak": "2m"}));
    let mut cluster = Cluster::with(&[&set("web"), &rules]);
    let (changed, start) = ([&set("web").with(IMAGE, "app:2"), &rules], cluster.0.now());
    assert_eq!(cluster.warnings(&changed), [""; 0]);
    assert_eq!(cluster.apply(&changed), ALL_THREE);
    assert!(cluster.0.now().duration_since(start).unwrap().as_secs() >= 3 * 120);
}

#[test]
fn no_data_blocks_a_roll_but_not_the_repair_of_a_member_that_is_down() {
    let rules = rollout(json!({"metrics": [{"prometheus": {"service": "prometheus"}, "query": "errors", "max": 0}]}));
    let mut cluster = Cluster::with(&[&set("web"), &rules]);
    assert_eq!(cluster.stall(&[&set("web").with(IMAGE, "missing:1"), &rules]).1, ["web-2"]);
    cluster.suffer(Fault::NoMetrics);
    let (waits, down) = cluster.stall(&[&set("web").with(IMAGE, "app:2"), &rules]);
    assert!(waits.ends_with("it has no data [metrics]") && down.is_empty(), "{waits} {down:?}");
    assert_eq!(cluster.each("Pod", "/spec/containers/0/image"), ["app:1", "app:1", "app:2"]);
}

#[test]
fn a_restart_that_comes_late_for_a_volume_or_a_resize_is_part_of_the_same_roll() {
    let rules = rollout(json!({"canary": 1})).with("/spec/sets", json!([{"name": "web", "resize": "InPlace"}]));
    let cpu = "/spec/template/spec/containers/0/resources/requests/cpu";
    let web = set("web").with(CLASS, "offline").with(cpu, "1");
    let grown = web.with(SIZE, "2Gi").with(IMAGE, "app:2").with(PARTITION, 2);
    for changed in [grown, web.with(cpu, "100")] {
        let (waits, down) = Cluster::with(&[&web, &rules]).stall(&[&changed, &rules]);
        assert!(waits.contains("until it is resumed [canary]") && down == ["web-2"], "{waits} {down:?}");
    }
}

#[test]
fn a_broken_pod_of_a_set_that_is_dropped_is_not_soaked() {
    let rules = rollout(json!({"soak": "2m"}));
    let mut cluster = Cluster::with(&[&set("web"), &set("other"), &rules]);
    cluster.stall(&[&set("web"), &set("other").with(IMAGE, "broken:1"), &rules]);
    cluster.apply(&[&set("web").with(IMAGE, "app:2"), &rules]);
    assert_eq!(cluster.each("Pod", "/spec/containers/0/image"), ["app:2"; 3]);
}

#[test]
fn a_resume_passes_the_canary_of_no_later_roll() {
    let rules = rollout(json!({"canary": 1}));
    let mut cluster = Cluster::with(&[&set("web"), &rules]);
    cluster.stall(&[&set("web").with(IMAGE, "app:2"), &rules]);
    let (outcome, down) = resume(&mut cluster, &[&set("web").with(IMAGE, "app:3"), &rules]);
    assert!(matches!(outcome, Outcome::Stalled(waits) if waits[0].0 == "canary") && down == ["web-2"], "{down:?}");
}

#[test]
fn a_new_pod_is_still_watched_after_a_failed_attempt_to_restart_it_again() {
    let cases = [(json!({"canary": 1}), "app:2", Waiver::Canary), (json!({}), "app:flaky", Waiver::NoCrash)];
    for (fields, image, rule) in cases {
        let (rules, changed) = (rollout(fields), set("web").with(IMAGE, image));
        let mut cluster = Cluster::with(&[&set("web"), &rules]);
        assert_eq!(cluster.stall(&[&changed, &rules]).1, ["web-2"]);
        let restart = cluster.command("web-2", |present, pod| present.restarting(&[pod]).unwrap()).waiving(rule);
        let pass = cluster.observe(&restart).1;
        assert_eq!(pass.operations[0].step.to_string(), "bounce Pod/web-2");
        // The record is written, and the eviction is not.
        cluster.0.send(&pass.record.unwrap()).unwrap();
        let (waits, down) = cluster.stall(&[&changed, &rules]);
        assert!(waits.ends_with(&format!("[{rule}]")) && down.is_empty(), "{waits} {down:?}");
    }
}
