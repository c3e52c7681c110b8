//! No answer is neither a yes nor a no, and nothing goes down without a sign that it can come back.

use serde_json::{Value, json};
use stsplan_planner::policy::Waiver;
use stsplan_planner::seam::model::{Fault, Outcome};
use stsplan_planner::seam::observation::learn;
use stsplan_planner::seam::{Next, Pass, Questions, Reply, next};
use stsplan_planner::{ApiError, Observed};

use crate::adapters::{SET, run_by, running};
use crate::manifests::*;
use crate::{ALL_THREE, Cluster, desired};

#[test]
fn a_member_that_serves_and_does_not_answer_is_not_taken_for_sick() {
    for silent in ALL_THREE {
        let mut cluster = running(&run_by("etcd", 3), "web-0");
        cluster.edit("Database", 0, "/spec/unreachable", json!([silent]));
        let (waits, down) = cluster.stall(&run_by("etcd", 3).with(SET, IMAGE, "app:2").objects());
        assert!(waits.starts_with(&format!("Pod/{silent}: the application's health is not known")), "{waits}");
        assert_eq!(down, [""; 0]);
    }
}

#[test]
fn a_roll_waits_while_no_member_leads() {
    let (mut cluster, changed) = (running(&run_by("etcd", 3), "web-2"), run_by("etcd", 3).with(SET, IMAGE, "app:2"));
    cluster.edit("Database", 0, "/spec/isLeaderHidden", true);
    let (waits, down) = cluster.stall(&changed.objects());
    assert!(waits.contains("no member leads") && waits.ends_with("[handover]"), "{waits}");
    assert_eq!(down, [""; 0]);
    assert_eq!(cluster.pass(&desired(&changed.objects()).waiving(Waiver::Handover)), ["bounce Pod/web-2"]);
}

#[test]
fn the_only_member_does_not_leave_while_it_is_down_and_no_other_has_its_data() {
    let sets = ["old", "new"].map(|name| json!({"name": name, "adapter": "redis-sentinel", "cluster": "c"}));
    let mut cluster = Cluster::with(&[&set("old").with(REPLICAS, 1), &policy(json!({"sets": sets[..1]}))]);
    cluster.fail("old-0");
    let goal = [&set("old").with(REPLICAS, 0), &set("new").with(IMAGE, "broken:1"), &policy(json!({"sets": sets}))];
    cluster.stall(&goal);
    assert_eq!(cluster.each("StatefulSet", "/spec/replicas"), [3, 1]);
}

#[test]
fn nothing_is_taken_down_while_a_webhook_is() {
    let mut cluster = Cluster::with(&[&set("web")]);
    let (uid, healthy) = (cluster.each(SET, "/metadata/uid"), cluster.clone());
    cluster.suffer(Fault::WebhookDown);
    for changed in [set("web").with("/spec/podManagementPolicy", "Parallel"), set("web").with(IMAGE, "app:2")] {
        let mut cluster = cluster.clone();
        let (waits, down) = cluster.stall(&[&changed]);
        assert!(waits.contains("failed calling webhook"), "{waits}");
        assert_eq!((down, cluster.each(SET, "/metadata/uid")), (vec![], uid.clone()));
        assert_eq!(healthy.clone().try_apply(&[&changed], &[]).0, Outcome::Converged);
    }
}

#[test]
fn a_template_whose_pods_are_not_admitted_is_refused() {
    for workload in [set("web"), deployment("front").with("/spec/strategy/type", "Recreate")] {
        let mut cluster = Cluster::with(&[&workload]);
        assert_eq!(cluster.refusals(&[&workload.with(IMAGE, "forbidden:1")]), ["pod-not-admitted"]);
    }
}

/// The pass that follows when the server answers each dry run of a pod with this.
fn pass_when_pods_get(message: &str, cluster: &mut Cluster, goal: &Value) -> Pass {
    let (goal, mut observed) = (desired(&[goal]), Observed::default());
    loop {
        match next(&goal, &observed) {
            Next::Act(pass) => return *pass,
            Next::Ask(Questions { queries, dry_runs, .. }) => {
                for query in queries {
                    learn(&mut observed, Reply::List(query.clone(), cluster.0.list(&query)));
                }
                for run in dry_runs {
                    let is_pod = run.request.target.kind == "Pod" && run.request.is_create();
                    let reply = if is_pod { Err(ApiError::new(403, message)) } else { cluster.0.send(&run.request) };
                    learn(&mut observed, Reply::DryRun(run, reply));
                }
            }
        }
    }
}

#[test]
fn a_full_quota_refuses_only_a_pod_that_would_not_fit_in_its_predecessors_place() {
    let cpu = "/spec/template/spec/containers/0/resources/requests/cpu";
    let mut cluster = Cluster::with(&[&set("web").with(cpu, "1")]);
    (0..3).for_each(|pod| cluster.edit("Pod", pod, cpu.strip_prefix("/spec/template").unwrap(), "1"));
    let mut refusals = |message: &str, amount: &str| {
        let pass = pass_when_pods_get(message, &mut cluster, &set("web").with(IMAGE, "app:2").with(cpu, amount));
        pass.refusals.iter().map(|refusal| refusal.code).collect::<Vec<_>>()
    };
    let quota = |amount: &str| {
        format!("exceeded quota: q, requested: requests.cpu={amount}, used: requests.cpu=3, limited: requests.cpu=3")
    };
    assert_eq!(refusals(&quota("1"), "1"), [""; 0]);
    assert_eq!(refusals(&quota("1500m"), "1500m"), ["pod-not-admitted"]);
    assert_eq!(refusals("User \"ci\" cannot create resource \"pods\"", "1"), ["forbidden"]);
}

/// kubernetes, pull request 141094
#[test]
fn a_pod_that_the_controller_takes_for_a_member_is_named_before_a_roll() {
    let mut cluster = Cluster::with(&[&set("web")]);
    let stray = object("v1", "Pod", "web-01").with("/metadata/namespace", "default");
    cluster.0.insert(stray.with("/metadata/labels/app", "web"));
    let plan = cluster.plan(&[&set("web").with(IMAGE, "app:2")]);
    assert_eq!(
        plan.refusals.iter().map(|it| (it.code, &*it.target.name)).collect::<Vec<_>>(),
        [("stray-pod", "web-01")]
    );
}

#[test]
fn a_partitioned_set_is_not_made_anew_with_a_template_whose_pods_are_rejected() {
    let web = set("web").with(PARTITION, 3);
    let mut cluster = Cluster::with(&[&web]);
    cluster.edit("StatefulSet", 0, IMAGE, "forbidden:1");
    cluster.0.settle();
    let mended = web.with(IMAGE, "app:2");
    assert_eq!(cluster.refusals(&[&mended.with(SIZE, "2Gi")]), ["pod-not-admitted"]);
    cluster.apply(&[&mended]);
    cluster.apply(&[&mended.with(SIZE, "2Gi")]);
}
