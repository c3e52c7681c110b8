//! Order between objects, hooks, pruning, and the application's name.

use serde_json::Value;
use stsplan_planner::{Desired, Manifests, Placement, Request};

use crate::manifests::*;
use crate::{Cluster, desired};

const WAVE: &str = "/metadata/annotations/argocd.argoproj.io~1sync-wave";

#[test]
fn objects_are_made_in_order_and_pruned_in_reverse() {
    let (namespace, binding) =
        (object("v1", "Namespace", "extra"), object("rbac.authorization.k8s.io/v1", "RoleBinding", "b"));
    let (a, b) = (set("a").with(REPLICAS, 2), set("b").with(REPLICAS, 1));
    let objects = [&deployment("api"), &a, &b, &binding, &service("web"), &namespace];
    let made = ["Namespace/extra", "Service/web", "RoleBinding/b", "Deployment/api", "StatefulSet/a", "StatefulSet/b"];
    assert_eq!(Cluster::default().steps(&objects), made.map(|object| format!("create {object}")));

    let mut cluster = Cluster::with(&objects);
    let pruned = [
        "create ConfigMap/last",
        "delete Deployment/api",
        "scale-down StatefulSet/a (a-1)",
        "scale-down StatefulSet/a (a-0)",
        "delete StatefulSet/a",
        "scale-down StatefulSet/b (b-0)",
        "delete StatefulSet/b",
        "delete RoleBinding/b",
        "delete Service/web",
    ];
    assert_eq!(cluster.steps(&[&config("last", "1")]), pruned);
    assert_eq!(cluster.warnings(&[&config("last", "1")]), ["kept", "most-is-pruned"]);
}

#[test]
fn a_later_wave_waits_until_the_earlier_one_is_ready() {
    let (early, late) = (set("web").with(WAVE, "-1"), config("late", "1"));
    assert_eq!(Cluster::default().steps(&[&late, &early]), ["create StatefulSet/web", "create ConfigMap/late"]);
    let mut cluster = Cluster::default();
    cluster.try_apply(&[&late, &early.with(IMAGE, "broken:1")], &[]);
    assert_eq!(cluster.each("ConfigMap", "/metadata/name"), ["stsplan.web"]);
}

#[test]
fn a_later_wave_that_cannot_make_a_pod_is_mended_before_the_earlier_one_shrinks() {
    let (early, late) = (set("front"), set("web").with(WAVE, "1"));
    let mut cluster = Cluster::with(&[&early, &late]);
    // The controller stops at the first pod that lacks the new claim.
    let goal = desired(&[&early, &late.with("/spec/volumeClaimTemplates/1", claim_template("logs"))]);
    assert!((0..30).any(|_| {
        cluster.pass(&goal);
        cluster.0.settle();
        cluster.0.pass_time(10);
        cluster.each("StatefulSet", "/spec/volumeClaimTemplates/1").iter().any(Value::is_object)
    }));
    cluster.0.send(&Request::delete(&cluster.all("Pod")[5], "Background")).unwrap();
    cluster.0.settle();
    assert_eq!(cluster.all("Pod").len(), 5);
    cluster.apply(&[&early.with(REPLICAS, 2), &late]);
    assert_eq!(cluster.each("Pod", "/metadata/name"), ["front-0", "front-1", "web-0", "web-1", "web-2"]);
}

#[test]
fn after_a_later_waves_repair_the_plan_shows_the_waves_in_the_order_that_they_run() {
    let (early, late) = (set("front").with(REPLICAS, 1), set("web").with(WAVE, "1"));
    let mut cluster = Cluster::with(&[&early, &late]);
    cluster.fail("web-0");
    let changed = [&early.with(IMAGE, "app:2"), &late.with(IMAGE, "app:2").with(REPLICAS, 2)];
    let (shown, mut run) = (cluster.steps(&changed), Vec::new());
    for _ in 0..30 {
        run.extend(cluster.pass(&desired(&changed)));
        cluster.0.settle();
        cluster.0.pass_time(10);
    }
    for mut steps in [shown, run] {
        steps.retain(|step| !step.starts_with("update"));
        assert_eq!(
            steps,
            ["bounce Pod/web-0", "bounce Pod/front-0", "scale-down StatefulSet/web (web-2)", "bounce Pod/web-1"]
        );
    }
}

#[test]
fn hooks_run_by_event_and_weight_and_not_again_at_rest() {
    let cleaned = hook("a", "pre-install").with("/metadata/annotations/helm.sh~1hook-delete-policy", "hook-succeeded");
    let first = hook("z", "pre-install,pre-upgrade").with("/metadata/annotations/helm.sh~1hook-weight", "-5");
    let synced = job("synced", "job:1").with("/metadata/annotations/argocd.argoproj.io~1hook", "PostSync");
    let hooks =
        [cleaned, first, synced, hook("upgraded", "post-upgrade"), hook("check", "test"), hook("bye", "pre-delete")];
    let with = |value: &str| hooks.iter().cloned().chain([config("settings", value)]).collect::<Vec<_>>();
    let (old, new) = (with("1"), with("2"));
    let (old, new) = (old.iter().collect::<Vec<_>>(), new.iter().collect::<Vec<_>>());

    let mut cluster = Cluster::default();
    let install = ["create Job/z", "create Job/a", "delete Job/a", "create ConfigMap/settings", "create Job/synced"];
    assert_eq!(cluster.steps(&old), install);
    assert_eq!(cluster.warnings(&old), ["hook-skipped"; 2]);
    cluster.apply(&old);
    assert_eq!(cluster.steps(&old), [""; 0]);
    let upgrade = ["recreate Job/z", "update ConfigMap/settings", "create Job/upgraded", "recreate Job/synced"];
    assert_eq!(cluster.steps(&new), upgrade);
    cluster.apply(&new);
}

#[test]
fn a_job_that_has_run_is_not_run_again_once_it_is_cleaned_up() {
    let mut cluster = Cluster::with(&[&job("seed", "job:1")]);
    let live = cluster.0.list(&stsplan_planner::Query::all("batch/v1", "Job", "default"));
    cluster.0.send(&stsplan_planner::Request::delete(&live[0], "Background")).unwrap();
    assert_eq!(cluster.steps(&[&job("seed", "job:1")]), [""; 0]);
    assert_eq!(cluster.steps(&[&job("seed", "job:2")]), ["create Job/seed"]);
}

#[test]
fn a_job_that_is_still_being_deleted_does_not_get_its_successor_refused() {
    for job in [job("seed", "job:1"), hook("seed", "pre-install,pre-upgrade")] {
        let mut cluster = Cluster::with(&[&job]);
        let live = cluster.0.list(&stsplan_planner::Query::all("batch/v1", "Job", "default"));
        cluster.0.send(&stsplan_planner::Request::delete(&live[0], "Foreground")).unwrap();
        assert_eq!(cluster.steps(&[&job.with(IMAGE, "job:2")]), ["create Job/seed"]);
    }
}

#[test]
fn only_a_named_application_is_pruned_and_only_of_what_it_made() {
    let pinned = config("pinned", "1").with("/metadata/annotations/helm.sh~1resource-policy", "keep");
    let mut cluster = Cluster::with(&[&set("db"), &service("old"), &pinned]);
    cluster.0.insert(
        service("copy").with("/metadata/namespace", "default").with("/metadata/labels/stsplan.dev~1app", "web"),
    );
    assert_eq!(cluster.steps(&[&set("db")]), ["delete Service/old"]);

    let mut manifests = Manifests::default();
    manifests.add("test", set("db")).unwrap();
    let (observed, _) = cluster.observe(&desired(&[&set("db")]));
    let plan = cluster.plan_for(&Desired::new(&manifests, &Placement::new("default"), &observed).unwrap());
    assert_eq!((&*plan.app, plan.steps.len()), ("web", 0));
    assert!(plan.warnings.iter().any(|warning| warning.code == "not-pruned"));
}

#[test]
fn the_name_comes_from_the_flag_the_document_or_the_first_set() {
    let name = |objects: &[&Value], placement: Placement| {
        let mut manifests = Manifests::default();
        objects.iter().for_each(|object| manifests.add("test", (*object).clone()).unwrap());
        let desired = Desired::new(&manifests, &placement, &Default::default());
        desired.map_or_else(|error| error.to_string(), |desired| desired.app().name().into())
    };
    let (unnamed, document) = (Placement::new("default"), object("stsplan.dev/v1alpha1", "StatefulApp", "shop"));
    assert_eq!(name(&[&set("b"), &set("a")], unnamed.clone()), "a");
    assert_eq!(name(&[&set("a"), &document], unnamed.clone()), "shop");
    assert!(name(&[&set("a"), &document], unnamed.clone().app("x")).contains("but --app says \"x\""));
    assert!(name(&[&service("a")], unnamed.clone()).contains("name it with --app"));
    assert!(name(&[&document], unnamed.clone()).contains("no objects to apply"));
    assert!(name(&[&set("a")], unnamed.app("a,b=c")).contains("can't be an application's name"));
}
