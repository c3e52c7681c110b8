//! No step blocks a later one, or causes an outage that the plan does not name.

use serde_json::{Value, json};
use stsplan_planner::seam::{Next, next, next_in_a_run, observation};

use crate::adapters::{run_by, run_until};
use crate::manifests::*;
use crate::{ALL_THREE, Cluster, desired};

const ROLE: &str = "/spec/template/metadata/labels/role";
const SELECTED_ROLE: &str = "/spec/selector/role";

fn position(steps: &[String], step: &str) -> usize {
    steps.iter().position(|it| it == step).unwrap_or_else(|| panic!("no {step} in {steps:#?}"))
}

#[test]
fn a_renamed_budget_goes_before_the_roll_and_after_its_successor_is_there() {
    let mut cluster = Cluster::with(&[&set("web"), &budget("web", 1)]);
    let changed = [&set("web").with(IMAGE, "app:2"), &budget("web", 1).with("/metadata/name", "new")];
    assert_eq!(cluster.steps(&changed)[..2], ["create PodDisruptionBudget/new", "delete PodDisruptionBudget/web"]);
    assert_eq!(cluster.apply(&changed), ALL_THREE);
}

#[test]
fn a_budget_that_can_never_allow_an_eviction_is_refused_until_it_is_waived() {
    let least =
        |amount: Value| budget("web", 0).with("/spec/maxUnavailable", Value::Null).with("/spec/minAvailable", amount);
    let second = budget("web", 1).with("/metadata/name", "second");
    for budgets in
        [vec![budget("web", 0)], vec![least(3.into())], vec![least("67%".into())], vec![budget("web", 1), second]]
    {
        let example = Example(budgets).and(set("web"));
        let (mut cluster, changed) = (Cluster::with(&example.objects()), example.with("StatefulSet", IMAGE, "app:2"));
        assert_eq!(cluster.refusals(&changed.objects()), ["disruption-budget"]);
        assert_eq!(cluster.apply(&changed.and(policy(json!({"waive": ["disruption-budget"]}))).objects()), ALL_THREE);
    }
    let mut cluster = Cluster::with(&[&set("web"), &least(3.into())]);
    assert_eq!(cluster.apply(&[&set("web").with(IMAGE, "app:2").with(REPLICAS, 4), &least(3.into())])[1..], ALL_THREE);
}

#[test]
fn what_holds_a_claim_or_a_port_that_its_successor_needs_goes_first() {
    let claim = |mode: &str| {
        claim_template("home")
            .with("/apiVersion", "v1")
            .with("/kind", "PersistentVolumeClaim")
            .with("/spec/accessModes/0", mode)
    };
    let mount =
        ("/spec/template/spec/volumes", json!([{"name": "home", "persistentVolumeClaim": {"claimName": "home"}}]));
    let port = ("/spec/template/spec/containers/0/ports", json!([{"containerPort": 80, "hostPort": 80}]));
    for ((pointer, value), mode, goes_first) in
        [(&mount, "ReadWriteOnce", true), (&mount, "ReadWriteMany", false), (&port, "ReadWriteMany", true)]
    {
        let mut cluster = Cluster::with(&[&deployment("old").with(pointer, value.clone()), &claim(mode)]);
        let changed = [&set("web").with(pointer, value.clone()), &claim(mode)];
        let steps = cluster.steps(&changed);
        assert_eq!(position(&steps, "delete Deployment/old") < position(&steps, "create StatefulSet/web"), goes_first);
        assert_eq!(cluster.warnings(&changed).contains(&"outage"), goes_first);
        cluster.apply(&changed);
    }
}

#[test]
fn a_config_map_stays_while_a_pod_below_the_partition_needs_it() {
    let using = |name: &str| {
        set("web").with("/spec/template/spec/containers/0/envFrom", json!([{"configMapRef": {"name": name}}]))
    };
    let mut cluster = Cluster::with(&[&using("old"), &config("old", "1")]);
    let canary = [&using("new").with(PARTITION, 2), &config("new", "2")];
    cluster.apply(&canary);
    assert_eq!(cluster.warnings(&canary), ["kept"]);
    assert_eq!(cluster.each("ConfigMap", "/metadata/name"), ["new", "old", "stsplan.web"]);
    cluster.apply(&[&using("new"), &config("new", "2")]);
    assert_eq!(cluster.each("ConfigMap", "/metadata/name"), ["new", "stsplan.web"]);
}

#[test]
fn a_narrower_selector_comes_after_the_roll_and_the_rest_of_the_service_before_it() {
    let mut cluster = Cluster::with(&[&set("web"), &service("web")]);
    let narrow =
        [&set("web").with(ROLE, "data"), &service("web").with(SELECTED_ROLE, "data").with("/spec/ports/0/port", 81)];
    let plan = cluster.plan(&narrow);
    let (first, last) = (plan.steps.first().unwrap(), plan.steps.last().unwrap());
    assert!(first.diff.contains("port: 81") && !first.diff.contains("role"), "{}", first.diff);
    assert!(
        last.target.kind == "Service" && last.diff.contains("+    role: data") && !last.diff.contains("81"),
        "{last:?}"
    );
    assert_eq!(cluster.warnings(&narrow), ["late-crash"]);
    cluster.apply(&narrow);
    assert_eq!(cluster.steps(&[&set("web"), &service("web")])[0], "update Service/web");
}

#[test]
fn a_service_moves_to_another_workload_once_that_is_ready() {
    let mut cluster =
        Cluster::with(&[&set("old").with(REPLICAS, 1), &service("web").with("/spec/selector/app", "old")]);
    let steps = cluster.steps(&[&set("web"), &service("web")]);
    assert_eq!(steps[..3], ["create StatefulSet/web", "update Service/web", "scale-down StatefulSet/old (old-0)"]);
}

#[test]
fn a_loss_of_endpoints_that_no_order_avoids_is_named() {
    let (web, selecting) = (set("web").with(ROLE, "a"), service("web").with(SELECTED_ROLE, "a"));
    let mut cluster = Cluster::with(&[&web, &selecting]);
    let mut warning = |objects: &[&Value]| {
        cluster.plan(objects).warnings.into_iter().find(|it| it.target.kind == "Service").unwrap().message
    };
    assert!(
        warning(&[&web.with(ROLE, "b"), &selecting.with(SELECTED_ROLE, "b")]).contains("until its new pods are up")
    );
    assert!(warning(&[&web.with(ROLE, "b"), &selecting]).contains("will select no pod"));
    let canary = web.with("/spec/template/metadata/labels/more", "x").with(PARTITION, 2);
    assert!(warning(&[&canary, &selecting.with("/spec/selector/more", "x")]).contains("below its partition"));
}

#[test]
fn to_revert_a_configuration_restarts_only_the_pods_that_have_seen_it() {
    let web = set("web").with("/spec/template/spec/volumes", json!([{"name": "c", "configMap": {"name": "c"}}]));
    let good = Example(vec![
        web,
        config("c", "good"),
        policy(json!({"sets": [{"name": "web", "restartOnConfigChange": true}]})),
    ]);
    let mut cluster = Cluster::with(&good.objects());
    run_until(&mut cluster, &good.with("ConfigMap", "/data/setting", "bad"), "bounce Pod/web-2");
    cluster.0.settle();
    assert_eq!(cluster.apply(&good.objects()), ["web-2"]);
}

#[test]
fn no_application_is_asked_while_its_set_is_deleted() {
    let mut cluster = Cluster::with(&run_by("etcd", 3).objects());
    let goal = desired(&run_by("etcd", 3).with("StatefulSet", "/spec/podManagementPolicy", "Parallel").objects());
    while !cluster.all("StatefulSet").is_empty() {
        cluster.0.pass_time(5);
        cluster.pass(&goal);
        cluster.0.settle();
    }
    let (mut observed, _) = cluster.observe(&goal);
    observation::forget_facts(&mut observed);
    assert!(matches!(next(&goal, &observed), Next::Ask(questions) if questions.probes.len() == 1));
    let Next::Act(pass) = next_in_a_run(&goal, &observed) else { panic!("it asks") };
    assert_eq!(pass.operations[0].summary, "created around its pods");
}
