//! A reviewed plan approves what it showed, and nothing else.

use serde_json::{Value, json};
use stsplan_planner::policy::Waiver;
use stsplan_planner::{App, Approval, Desired, Request, plan};

use crate::manifests::*;
use crate::{Cluster, desired};

/// Saves the plan for `goal`, lets something happen, and reads it again.
fn reuse(cluster: &Cluster, goal: &[&Value], meanwhile: impl FnOnce(&mut Cluster)) -> Result<Approval, String> {
    let plan_of = |cluster: &mut Cluster| {
        let (mut observed, _) = cluster.observe(&desired(goal));
        stsplan_planner::seam::observation::learn(
            &mut observed,
            stsplan_planner::seam::Reply::Cluster("the cluster".into()),
        );
        plan(&desired(goal), &observed)
    };
    let mut cluster = cluster.clone();
    let saved = serde_json::to_vec(&plan_of(&mut cluster)).unwrap();
    meanwhile(&mut cluster);
    cluster.0.settle();
    Approval::from_saved("plan.json", &saved, &plan_of(&mut cluster)).map_err(|error| error.to_string())
}

fn patch(kind: &'static str, patch: Value) -> impl FnOnce(&mut Cluster) {
    move |cluster| drop(cluster.0.send_as("outsider", &Request::patch(&cluster.all(kind)[0], patch)).unwrap())
}

#[test]
fn a_saved_plan_makes_no_write_that_it_did_not_show() {
    let cluster = Cluster::with(&[&set("web"), &secret("auth", "first")]);
    let (rolled, rotated) = (set("web").with(IMAGE, "app:2"), json!({"data": {"password": "dGhpcmQ="}}));
    let (same, other) = ([&rolled, &secret("auth", "first")], [&rolled, &secret("auth", "second")]);
    for (goal, kind, change, words) in [
        (same, "Secret", rotated.clone(), "update Secret/auth"),
        (other, "Secret", rotated, "changed or replaced since"),
        (same, "StatefulSet", json!({"spec": {"replicas": 2}}), "scale-up StatefulSet/web"),
    ] {
        let error = reuse(&cluster, &goal, patch(kind, change)).unwrap_err();
        assert!(error.contains("does not approve what is needed now") && error.contains(words), "{error}");
    }
    reuse(&cluster, &other, patch("StatefulSet", json!({"metadata": {"annotations": {"note": "unrelated"}}}))).unwrap();
}

#[test]
fn a_saved_plan_deletes_only_the_very_objects_that_it_named() {
    let (three, two) = (set("web").with(RETENTION, deleting_claims()), config("settings", "1"));
    let cluster = Cluster::with(&[&three, &two]);
    let goal = [&three.with(REPLICAS, 2)];
    reuse(&cluster, &goal, |_| {}).unwrap();
    for (kind, index) in [("ConfigMap", 0), ("PersistentVolumeClaim", 2)] {
        let error =
            reuse(&cluster, &goal, |cluster| cluster.edit(kind, index, "/metadata/uid", "another")).unwrap_err();
        assert!(error.contains("changed or replaced since"), "{kind}: {error}");
    }
}

#[test]
fn a_digest_of_secret_values_is_of_no_use_without_the_cluster() {
    let digests = |manifest: &Value| {
        [0, 1].map(|earlier_objects| {
            let mut cluster = Cluster::default();
            (0..earlier_objects).for_each(|_| cluster.0.insert(object("v1", "Namespace", "other")));
            cluster.apply(&[&service("web")]);
            cluster.plan(&[manifest]).digest
        })
    };
    let ([here, there], [plain, same]) = (digests(&secret("auth", "weak")), digests(&config("settings", "1")));
    assert!(here != there && plain == same);
    assert_ne!(digests(&secret("auth", "other"))[0], here);
}

#[test]
fn a_paused_application_is_not_destroyed() {
    let mut cluster = Cluster::with(&[&set("web"), &policy(json!({}))]);
    cluster.apply(&[&set("web"), &policy(json!({"paused": true}))]);
    let app = App::new("web", "default").unwrap();
    for destroy in [Desired::destroyed(app.clone()), Desired::destroyed_with_claims(app)] {
        let (_, pass) = cluster.observe(&destroy);
        assert!(pass.is_paused && pass.operations.is_empty());
        assert_eq!(cluster.clone().pass(&destroy.waiving(Waiver::Paused)), ["scale-down StatefulSet/web (web-2)"]);
    }
}

#[test]
fn the_headline_counts_what_is_deleted_and_names_sets_and_secrets() {
    let mut cluster = Cluster::with(&[&set("web"), &secret("auth", "x"), &config("settings", "1"), &service("web")]);
    let plan = cluster.plan(&[&service("web")]);
    let headline = plan.headline();
    assert!(
        ["3 objects are deleted", "StatefulSet/web", "Secret/auth"].iter().all(|it| headline.contains(it)),
        "{headline}"
    );
    assert_eq!(cluster.warnings(&[&service("web")]), ["most-is-pruned"]);
}
