//! The record forgets no procedure that is under way, nor what a later release has put there.

use serde_json::{Value, json};
use stsplan_planner::policy::Waiver;
use stsplan_planner::seam::model::{Outcome, Trial};
use stsplan_planner::{App, Desired, Notice, ObjectRef};

use crate::adapters::{SET, run_by, run_until, running};
use crate::manifests::*;
use crate::{Cluster, desired};

fn codes(notices: &[Notice]) -> Vec<(&str, &str)> {
    notices.iter().filter(|it| it.code != "waived").map(|it| (it.code, &*it.target.name)).collect()
}

fn declared(calls: &[&str], members: u32) -> Example {
    let custom: Value = calls.iter().map(|name| (*name, json!({"exec": {"command": [name]}}))).collect();
    run_by("custom", members).with("StatefulApp", "/spec/sets/0/custom", custom)
}

#[test]
fn a_waiver_puts_off_a_resume_and_says_so() {
    let three = run_by("redpanda", 3);
    let mut cluster = running(&three, "web-0");
    run_until(&mut cluster, &three.with(SET, IMAGE, "app:2"), "hook Pod/web-2 (handover)");
    let waived = desired(&three.objects()).waiving(Waiver::Handover);
    assert_eq!(codes(&cluster.plan_for(&waived).warnings), [("hook-owed", "web-2")]);

    cluster.apply(&three.with("StatefulApp", "/spec/waive", json!(["handover"])).objects());
    assert_eq!(cluster.each("Database", "/spec/members/web-2/inMaintenance"), [true]);
    assert_eq!(cluster.steps(&three.objects()), ["update StatefulApp/web", "hook Pod/web-2 (resume)"]);
}

#[test]
fn an_unfinished_drain_outlasts_its_adapter_until_it_is_waived() {
    let mut cluster = running(&run_by("redpanda", 4), "web-0");
    run_until(&mut cluster, &run_by("redpanda", 3), "hook Pod/web-3 (drain)");
    let bare = run_by("redpanda", 4).with("StatefulApp", "/spec", json!({}));
    while !cluster.observe(&desired(&bare.objects())).1.is_converged() {
        cluster.pass(&desired(&bare.objects()));
    }
    assert_eq!(codes(&cluster.plan(&bare.objects()).warnings), [("hook-owed", "web-3")]);
    assert_eq!(
        cluster.clone().steps(&run_by("redpanda", 4).objects()),
        ["update StatefulApp/web", "hook Pod/web-3 (undrain)"]
    );
    cluster.pass(&desired(&bare.objects()).waiving(Waiver::Drain));
    assert_eq!(cluster.warnings(&bare.objects()), [""; 0]);
}

#[test]
fn a_reverted_drain_that_can_not_be_undone_is_told_for_as_long_as_it_lasts() {
    let with = |members| declared(&["drained", "drain"], members);
    let mut cluster = running(&with(3), "web-0");
    run_until(&mut cluster, &with(2), "hook Pod/web-2 (drain)");
    for _ in 0..2 {
        assert_eq!(codes(&cluster.plan(&with(3).objects()).warnings), [("left-drained", "web-2")]);
        cluster.pass(&desired(&with(3).objects()));
    }
}

#[test]
fn a_drained_member_does_not_come_back_on_data_that_nothing_checks() {
    let with = |members| declared(&["drained", "drain", "joined", "join"], members);
    let mut cluster = running(&with(3), "web-0");
    cluster.apply(&with(2).objects());
    assert_eq!(cluster.refusals(&with(3).objects()), ["claim-retired"]);

    // The claim itself says so, as a destroy deletes the record.
    let mut destroyed = cluster.clone();
    let mut trial = Trial::new(destroyed.0.clone(), 0);
    assert_eq!(trial.apply(&Desired::destroyed(App::new("web", "default").unwrap()), &[]), Outcome::Converged);
    destroyed.0 = trial.world().clone();
    assert_eq!(destroyed.refusals(&with(3).objects()), ["claim-retired"]);

    // The first release neither retired the claim, nor kept a note of who had been drained.
    cluster.edit("PersistentVolumeClaim", 2, "/metadata/annotations", Value::Null);
    edit_record(&mut cluster, |record| record.with("/notes", Value::Null));
    assert_eq!(cluster.refusals(&with(3).objects()), ["claim-retired"]);

    let coping = with(3).with("StatefulApp", "/spec/sets/0/claims/whenScaled", "Retain");
    assert_eq!(
        cluster.steps(&coping.objects()),
        ["update StatefulApp/web", "scale-up StatefulSet/web", "hook Pod/web-2 (join)"]
    );
    cluster.apply(&with(0).objects());
    cluster.apply(&with(2).objects());
}

fn record_id() -> ObjectRef {
    ObjectRef::new("v1", "ConfigMap", "default", "stsplan.web")
}

fn record(cluster: &Cluster) -> Value {
    serde_json::from_str(cluster.0.get(&record_id()).unwrap().json()["data"]["record.json"].as_str().unwrap()).unwrap()
}

fn edit_record(cluster: &mut Cluster, edit: impl FnOnce(Value) -> Value) {
    let text = edit(record(cluster)).to_string();
    cluster.0.edit(&record_id(), |json| json["data"]["record.json"] = text.into());
}

#[test]
fn fields_that_a_later_release_has_added_to_the_record_are_kept() {
    let note = "/notes/StatefulSet~1default~1web/laterNote";
    let mut cluster = Cluster::with(&[&set("web")]);
    edit_record(&mut cluster, |record| record.with("/laterField", json!([1])).with(note, "kept"));
    cluster.apply(&[&set("web").with(SIZE, "2Gi").with(IMAGE, "app:2")]);
    let record = record(&cluster);
    assert_eq!((&record["laterField"], record.pointer(note)), (&json!([1]), Some(&json!("kept"))));
}

#[test]
fn a_policy_or_a_debt_of_a_later_release_is_refused_by_name() {
    let example = run_by("etcd", 3);
    for (pointer, value, name) in [
        ("/terms/declared/sets/0/adapter", json!("later-adapter"), "later-adapter"),
        ("/terms/declared/laterRule", json!(true), "laterRule"),
        ("/notes/StatefulSet~1default~1web/owed/laterDebt", json!([1]), "laterDebt"),
    ] {
        let mut cluster = running(&example, "web-0");
        edit_record(&mut cluster, |record| record.with(pointer, value));
        let refusals = cluster.plan(&example.objects()).refusals;
        assert!(
            matches!(&refusals[..], [it] if it.code == "newer-record" && it.message.contains(name)),
            "{refusals:?}"
        );
    }
}

#[test]
fn a_resume_outlasts_its_set_and_a_destroy_warns_that_it_is_forgotten() {
    let three = run_by("redpanda", 3);
    let mut cluster = running(&three, "web-0");
    run_until(&mut cluster, &three.with(SET, IMAGE, "app:2"), "hook Pod/web-2 (handover)");
    let destroy = cluster.plan_for(&Desired::destroyed(App::new("web", "default").unwrap()));
    assert!(codes(&destroy.warnings).contains(&("hook-owed", "stsplan.web")), "{:?}", destroy.warnings);

    cluster.apply(&[&service("web"), &policy(json!({}))]);
    assert_eq!(cluster.all(SET).len(), 0);
    cluster.apply(&three.objects());
    assert_eq!(cluster.each("Database", "/spec/members/web-2/inMaintenance"), [false]);
}

#[test]
fn a_member_that_leaves_with_its_drain_waived_is_resumed_only_if_it_comes_back() {
    let kept = |members| run_by("redpanda", members).with("StatefulApp", "/spec/sets/0/claims/whenScaled", "Retain");
    let waived = |members| kept(members).with("StatefulApp", "/spec/waive", json!(["drain"]));
    let mut cluster = running(&waived(4), "web-0");
    cluster.apply(&waived(3).objects());
    assert_eq!(cluster.each("Database", "/spec/members/web-3/inMaintenance"), [true]);
    cluster.apply(&waived(4).objects());
    assert_eq!(cluster.each("Database", "/spec/members/web-3/inMaintenance"), [false]);
}

#[test]
fn a_member_that_was_drained_as_its_set_was_dropped_does_not_come_back_unchecked() {
    let calls = ["drained", "drain", "joined", "join"].map(|name| (name, json!({"exec": {"command": [name]}})));
    let own = |name| json!({"name": name, "adapter": "custom", "cluster": "c", "custom": calls.clone().into_iter().collect::<Value>()});
    let both = Example(vec![set("a"), set("b"), policy(json!({"sets": [own("a"), own("b")]}))]);
    let mut cluster = running(&both, "a-0");
    cluster.apply(&both.with("StatefulSet/b", IMAGE, "app:2").objects());
    run_until(&mut cluster, &Example(vec![set("a"), policy(json!({"sets": [own("a")]}))]), "hook Pod/b-1 (drain)");
    let refusals = cluster.plan(&both.objects()).refusals;
    assert_eq!(
        refusals.iter().map(|it| (it.code, &*it.target.name)).collect::<Vec<_>>(),
        [("claim-retired", "data-b-2")]
    );
}

#[test]
fn the_record_has_each_stage_that_has_begun_and_is_of_version_1_at_rest() {
    let mut cluster = running(&run_by("redpanda", 4), "web-0");
    let uid = cluster.each("Pod", "/metadata/uid")[3].clone();
    run_until(&mut cluster, &run_by("redpanda", 3), "hook Pod/web-3 (drain)");
    let drain = json!({"procedure": "leave", "stage": "drain", "member": 3, "uid": uid});
    assert_eq!(record(&cluster)["procedures"], json!({"members": {"StatefulSet/default/web": [drain]}}));
    assert_eq!(record(&cluster)["formatVersion"], 2);
    cluster.apply(&run_by("redpanda", 3).objects());
    assert_eq!((&record(&cluster)["formatVersion"], &record(&cluster)["procedures"]), (&json!(1), &Value::Null));
}

#[test]
fn each_unfinished_hook_of_a_version_1_record_is_run() {
    for (adapter, owed, hook) in [
        ("redpanda", json!({"resumptions": [1], "departures": [], "rebalance": false}), "hook Pod/web-1 (resume)"),
        ("redpanda", json!({"resumptions": [], "departures": [2], "rebalance": false}), "hook Pod/web-2 (undrain)"),
        ("redis-cluster", json!({"rebalance": true}), "hook StatefulSet/web (rebalance)"),
    ] {
        let three = run_by(adapter, 3);
        let mut cluster = running(&three, "web-0");
        edit_record(&mut cluster, |record| record.with("/notes/StatefulSet~1default~1web/owed", owed.clone()));
        assert_eq!(cluster.steps(&three.objects()), [hook]);
        cluster.apply(&three.objects());
        assert_eq!(record(&cluster)["notes"], json!({"StatefulSet/default/web": {"members": [0, 1, 2]}}));
    }
}

#[test]
fn a_recreate_in_a_version_1_record_is_finished_with_the_old_sets_size() {
    let autoscaled = set("web").with(REPLICAS, Value::Null);
    let mut cluster = Cluster::with(&[&autoscaled]);
    let scale = stsplan_planner::Request::patch(&cluster.all(SET)[0], json!({"spec": {"replicas": 3}}));
    cluster.0.send_as("autoscaler", &scale).unwrap();
    cluster.0.settle();
    cluster.0.pass_time(5);
    let (old, pods) = (cluster.all("StatefulSet").remove(0), cluster.each("Pod", "/metadata/uid"));
    cluster.0.send(&stsplan_planner::Request::delete(&old, "Orphan")).unwrap();
    cluster.0.settle();
    edit_record(&mut cluster, |record| record.with("/recreating", old.json().clone()));
    assert_eq!(cluster.steps(&[&autoscaled])[0], "recreate StatefulSet/web");
    cluster.apply(&[&autoscaled]);
    assert_eq!(cluster.each("Pod", "/metadata/uid"), pods);
    assert_eq!(cluster.each("StatefulSet", REPLICAS), [3]);
}
