use serde_json::json;

use super::{ALL_THREE, installed};
use crate::harness::eventually;
use crate::manifests::*;

#[test]
#[ignore = "needs the lab"]
fn ordinals_are_numbers_and_start_where_the_set_says() {
    let web = set("web").with("/spec/ordinals/start", 8).with("/spec/minReadySeconds", 1);
    let sandbox = installed(&[&web]);
    let watch = sandbox.watch();
    sandbox.apply(&[&web.with(IMAGE, "app:2")]);
    watch.history().assert_rolled(&["web-10", "web-9", "web-8"]);
}

#[test]
#[ignore = "needs the lab"]
fn a_partition_protects_the_pods_below_it_until_it_is_lowered() {
    let web = set("web").with(PARTITION, 1);
    let sandbox = installed(&[&web]);
    let watch = sandbox.watch();
    sandbox.apply(&[&web.with(IMAGE, "app:2").with(SIZE, "2Gi")]);
    assert_eq!(sandbox.images(), ["app:1", "app:2", "app:2"]);
    sandbox.apply(&[&web.with(IMAGE, "app:2").with(SIZE, "2Gi").with(PARTITION, 0)]);
    watch.history().assert_rolled(&ALL_THREE);
}

#[test]
#[ignore = "needs the lab"]
fn a_manifests_own_on_delete_set_is_rolled_and_stays_on_delete() {
    let web = set("web").with("/spec/updateStrategy/type", "OnDelete");
    let sandbox = installed(&[&web]);
    let watch = sandbox.watch();
    sandbox.apply(&[&web.with(IMAGE, "app:2")]);
    watch.history().assert_rolled(&ALL_THREE);
}

#[test]
#[ignore = "needs the lab"]
fn all_sets_share_one_budget() {
    let sandbox = installed(&[&set("a"), &set("b")]);
    let watch = sandbox.watch();
    sandbox.apply(&[&set("a").with(IMAGE, "app:2"), &set("b").with(IMAGE, "app:2")]);
    watch.history().assert_rolled(&["a-2", "a-1", "a-0", "b-2", "b-1", "b-0"]);
}

#[test]
#[ignore = "needs the lab"]
fn a_disruption_budget_holds_the_roll_and_one_that_always_would_is_refused() {
    let (web, changed) = (set("web"), set("web").with(IMAGE, "app:2"));
    let (other, shared) = (deployment("other").with(IMAGE, "broken:1"), budget("web", 1));
    let other = other.with("/spec/template/metadata/labels/app", "web").with("/spec/selector/matchLabels/app", "web");
    let sandbox = installed(&[&web, &budget("web", 0)]);
    let watch = sandbox.watch();
    sandbox.assert_refused(&[&changed, &budget("web", 0)], "disruption-budget").says("can never allow an eviction");

    sandbox.feed("kubectl create", &[&other]).exits(0);
    eventually("the budget is counted", || sandbox.get("poddisruptionbudgets/web")["status"]["expectedPods"] == 4);
    sandbox.start_apply(&[&changed, &shared]).waits_for("The disruption budget web needs 3 healthy pods");
    watch.history().assert_rolled(&[]);
    sandbox.break_lease();
    sandbox.feed("stsplan apply --app web --yes --waive disruption-budget", &[&changed, &shared]).exits(0);
    watch.history().assert_rolled(&ALL_THREE);
}

#[test]
#[ignore = "needs the lab"]
fn an_unready_outdated_pod_goes_first() {
    let web = set("web");
    let sandbox = installed(&[&web]);
    sandbox.patch("pods/web-1/status", json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}));
    let watch = sandbox.watch();
    sandbox.apply(&[&web.with(IMAGE, "app:2")]);
    watch.history().assert_rolled(&["web-1", "web-2", "web-0"]);
}

#[test]
#[ignore = "needs the lab"]
fn drift_is_undone_and_a_dropped_field_goes() {
    let web = set("web");
    let sidecar = json!({"name": "sidecar", "image": "sidecar:1"});
    let (with_sidecar, settings) = (web.with("/spec/template/spec/containers/1", sidecar), config("settings", "ours"));
    let sandbox = installed(&[&with_sidecar, &settings.with("/data/extra", "1")]);
    sandbox.patch("configmaps/settings", json!({"data": {"setting": "edited", "theirs": "stays"}}));
    let watch = sandbox.watch();
    sandbox.apply(&[&web, &settings]).says("-  setting: edited");
    watch.history().assert_rolled(&ALL_THREE);
    assert_eq!(sandbox.get("configmaps/settings")["data"], json!({"setting": "ours", "theirs": "stays"}));
    assert_eq!(sandbox.get("pods/web-0")["spec"]["containers"].as_array().unwrap().len(), 1);
}

#[test]
#[ignore = "needs the lab"]
fn other_spellings_and_spelled_out_defaults_are_no_change() {
    let resources = "/spec/template/spec/containers/0/resources/requests";
    let web = set("web").with(resources, json!({"cpu": "1000m", "memory": "1024Mi"}));
    let sandbox = installed(&[&web, &service("web")]);
    let respelled = web
        .with(resources, json!({"cpu": 1, "memory": "1Gi"}))
        .with(SIZE, "1024Mi")
        .with(ENV, json!([]))
        .with("/spec/template/spec/hostNetwork", false)
        .with("/spec/template/spec/dnsPolicy", "ClusterFirst")
        .with("/spec/volumeClaimTemplates/0/apiVersion", "v1")
        .with("/spec/volumeClaimTemplates/0/kind", "PersistentVolumeClaim")
        .with("/spec/volumeClaimTemplates/0/status", json!({}));
    sandbox.assert_quiet(&[&web, &service("web")]);
    sandbox.assert_quiet(&[&respelled, &service("web").with("/spec/ports/0/targetPort", 80)]);
}

#[test]
#[ignore = "needs the lab"]
fn each_write_leaves_one_event() {
    let sandbox = installed(&[&set("web")]);
    sandbox.apply(&[&set("web").with(IMAGE, "app:2")]);
    let events = sandbox.list("events?fieldSelector=source=stsplan");
    let count = |reason: &str| events.iter().filter(|event| event["reason"] == reason).count();
    assert_eq!([count("SuccessfulCreate"), count("SuccessfulBounce")], [1, 3]);
    assert!(count("SuccessfulUpdate") >= 2);
    assert!(events.iter().all(|event| event["involvedObject"]["uid"].is_string()));
}

#[test]
#[ignore = "needs the lab"]
fn the_requests_of_a_plan_do_not_grow_with_the_objects() {
    let requests = |count: usize| {
        let objects = (0..count).flat_map(|n| [set(&format!("s{n}")).with(REPLICAS, 1), config(&format!("c{n}"), "x")]);
        let objects: Vec<_> = objects.collect();
        let objects: Vec<_> = objects.iter().collect();
        let sandbox = installed(&objects);
        sandbox.proxy.pass_all();
        sandbox.feed("stsplan plan --app web --detailed-exitcode", &objects).exits(0);
        sandbox.proxy.calls().len()
    };
    // Up to eight sets have their pods and claims listed one by one, in place of the namespace's.
    let [one, eight, nine, many] = [1, 8, 9, 24].map(requests);
    assert_eq!(nine, many);
    assert_eq!([one, eight], [many + 1, many + 14]);
}
