//! The parts of a policy that need no adapter.

use serde_json::{Value, json};
use stsplan_planner::policy::Waiver;
use stsplan_planner::seam::model::{Fault, Outcome};
use stsplan_planner::{App, Desired, Observed, Request, plan};

use crate::manifests::*;
use crate::{ALL_THREE, Cluster, desired};

fn for_set(settings: Value) -> Value {
    policy(json!({"sets": [settings.with("/name", "web")]}))
}

fn for_object(name: &str, settings: Value) -> Value {
    policy(json!({"objects": [settings.with("/name", name)]}))
}

/// The pods that go before any has come back.
fn first_to_go(cluster: &mut Cluster, objects: &[&Value]) -> Vec<String> {
    cluster.pass(&desired(objects));
    cluster.0.settle();
    std::iter::repeat_with(|| cluster.pass(&desired(objects))).take_while(|steps| !steps.is_empty()).flatten().collect()
}

#[test]
fn a_budget_lets_several_pods_go_and_a_set_can_have_a_smaller_one() {
    let (web, wide) = (set("web").with(REPLICAS, 5), policy(json!({"budget": {"maxUnavailable": 3}})));
    for (policy, count) in
        [(wide.clone(), 3), (wide.with("/spec/sets", json!([{"name": "web", "maxUnavailable": 2}])), 2)]
    {
        let mut cluster = Cluster::with(&[&web, &policy]);
        assert_eq!(first_to_go(&mut cluster, &[&web.with(IMAGE, "app:2"), &policy]).len(), count);
    }
}

#[test]
fn a_roll_takes_one_zone_at_a_time_by_the_labels_of_the_nodes() {
    let (web, zoned) =
        (set("web").with(REPLICAS, 4), policy(json!({"budget": {"maxUnavailable": 3, "zoneLabel": "zone"}})));
    let mut cluster = Cluster::with(&[&web, &zoned]);
    for (index, zone) in ["a", "b", "a", "b"].into_iter().enumerate() {
        cluster.0.insert(object("v1", "Node", &format!("node-{index}")).with("/metadata/labels/zone", zone));
        cluster.edit("Pod", index, "/spec/nodeName", format!("node-{index}"));
    }
    let objects = [&web.with(IMAGE, "app:2"), &zoned];
    assert_eq!(first_to_go(&mut cluster, &objects), ["bounce Pod/web-2", "bounce Pod/web-0"]);
    assert_eq!(cluster.observe(&desired(&objects)).1.waiting_on[0].rule, Some("zone"));
}

#[test]
fn a_waived_budget_passes_another_sets_sick_pod_but_a_bad_image_still_stops_at_one() {
    let (other, waiving) = (set("other"), policy(json!({"waive": ["budget"]})));
    let mut cluster = Cluster::with(&[&set("web"), &other]);
    cluster.fail("other-0");
    let broken = set("web").with(IMAGE, "broken:1");
    assert!(cluster.stall(&[&broken, &other]).0.ends_with("[budget]"));
    assert!(cluster.plan(&[&broken, &other]).waiting_on[0].to_string().ends_with("[pod-not-ready]"));
    assert_eq!(cluster.warnings(&[&broken, &other, &waiving]), ["late-crash", "waived"]);
    let (wait, down) = cluster.stall(&[&broken, &other, &waiving]);
    assert!(wait.ends_with("[updated-ready]") && down == ["web-2"], "{wait} {down:?}");
}

#[test]
fn an_object_waits_only_for_those_that_it_comes_after() {
    let order = for_object("StatefulSet/web", json!({"after": ["Job/migrate"]}));
    let needs_the_set = deployment("api").with(IMAGE, "broken:1");
    let mut cluster = Cluster::default();
    assert!(cluster.stall(&[&set("web"), &job("migrate", "broken:1"), &order]).0.starts_with("Job/migrate: failed"));
    assert_eq!(cluster.all("StatefulSet"), []);
    assert!(
        cluster.stall(&[&set("web"), &job("migrate", "job:1"), &needs_the_set, &order]).0.starts_with("Deployment/api")
    );
    assert_eq!(cluster.all("Pod").len(), 3);
}

#[test]
fn a_pause_shows_the_plan_and_runs_none_of_it() {
    let (paused, changed) = (policy(json!({"paused": true})), set("web").with(IMAGE, "app:2"));
    let mut cluster = Cluster::with(&[&set("web")]);
    cluster.apply(&[&set("web"), &paused]);
    assert_eq!(cluster.steps(&[&changed, &paused]).len(), 5);
    assert_eq!(cluster.stall(&[&changed, &paused]).0, "StatefulApp/web: the policy pauses the application [paused]");
    assert_eq!(cluster.each("StatefulSet", IMAGE), ["app:1"]);
    assert_eq!(
        cluster.clone().pass(&desired(&[&changed, &paused]).waiving(Waiver::Paused)),
        ["update StatefulSet/web"]
    );
    assert_eq!(cluster.apply(&[&changed, &policy(json!({}))]), ALL_THREE);
}

#[test]
fn a_locked_set_neither_shrinks_nor_is_dropped_even_if_the_policy_is_left_out() {
    let locked = for_set(json!({"lockScaleDown": true}));
    let mut cluster = Cluster::with(&[&set("web"), &locked]);
    let smaller = set("web").with(REPLICAS, 2);
    for objects in [&[&smaller, &locked][..], &[&smaller], &[&config("last", "1"), &policy(json!({}))]] {
        assert_eq!(cluster.refusals(objects), ["scale-down-lock"]);
    }
    assert_eq!(cluster.warnings(&[&set("web")]), ["stored-policy"]);
    let plan = cluster.plan(&[&smaller, &policy(json!({}))]);
    assert!(plan.steps[0].diff.contains("-    lockScaleDown: true"), "{}", plan.steps[0].diff);
    assert_eq!(plan.steps[1].to_string(), "scale-down StatefulSet/web (web-2)");
}

#[test]
fn a_saved_plan_fits_only_its_own_policy_and_waivers() {
    let mut cluster = Cluster::default();
    let goals = [
        desired(&[&set("web")]),
        desired(&[&set("web")]).waiving(Waiver::Drain),
        desired(&[&set("web"), &for_set(json!({"maxUnavailable": 1}))]),
    ];
    assert_eq!(std::collections::BTreeSet::from(goals.map(|goal| cluster.plan_for(&goal).digest)).len(), 3);
}

#[test]
fn preserved_fields_come_from_the_manifest_at_first_and_from_the_live_object_ever_after() {
    let fields =
        json!(["spec.replicas", "spec.template.spec.containers[app].env[MODE]", "metadata.annotations[a.b/c]"]);
    let keeps = policy(
        json!({"objects": [{"name": "StatefulSet/web", "preserve": fields}, {"name": "Secret/auth", "preserve": ["data.password"]}]}),
    );
    let with_mode = |mode: &str| {
        set("web").with(ENV, json!([{"name": "MODE", "value": mode}])).with("/metadata/annotations/a.b~1c", mode)
    };
    let mut cluster = Cluster::with(&[&with_mode("first"), &secret("auth", "first"), &keeps]);
    assert_eq!(cluster.steps(&[&with_mode("second").with(REPLICAS, 1), &secret("auth", "second"), &keeps]), [""; 0]);
    assert_eq!(cluster.apply(&[&set("web").with(SIZE, "2Gi"), &secret("auth", "second"), &keeps]), [""; 0]);
    assert_eq!(cluster.each("StatefulSet", &format!("{ENV}/0/value")), ["first"]);
    assert_eq!(
        cluster.refusals(&[
            &set("web").with(SIZE, "2Gi"),
            &secret("auth", "second").with("/type", "a.b/other"),
            &keeps
        ]),
        ["immutable-field"]
    );
}

#[test]
fn the_initial_masters_are_set_at_first_creation_and_at_no_other_time() {
    let masters = |sets: &[&str]| {
        let own = |name: &&str| json!({"name": format!("StatefulSet/{name}"), "fill": [{"env": "MASTERS", "sets": sets, "once": true}]});
        let sizes = sets.iter().map(|name| set(name).with(REPLICAS, 2));
        Example(sizes.collect()).and(policy(json!({"objects": sets.iter().map(own).collect::<Value>()})))
    };
    let (value, first) = (format!("{ENV}/0/value"), json!("a-0,a-1,b-0,b-1"));
    let mut cluster = Cluster::default();
    cluster.try_apply(&masters(&["a", "b"]).objects(), &[(2, Fault::Abandon)]);
    assert_eq!(cluster.all("StatefulSet").len(), 1);
    cluster.apply(&masters(&["a", "b"]).objects());
    let later = masters(&["a", "b", "c"]).with("StatefulSet/a", REPLICAS, 3);
    assert!(cluster.plan(&later.objects()).restarts().is_empty());
    cluster.apply(&later.objects());
    assert_eq!(cluster.each("StatefulSet", &value), [first.clone(), first, Value::Null]);

    let mut adopted = Cluster::with(&masters(&["a"]).without("StatefulApp").objects());
    assert_eq!(adopted.steps(&masters(&["a"]).objects()), ["update StatefulApp/web"]);
}

fn configured(name: &str) -> Value {
    set("web").with(
        "/spec/template/spec/containers/0/envFrom",
        json!([{"configMapRef": {"name": name}}, {"secretRef": {"name": name}}]),
    )
}

#[test]
fn a_change_of_configuration_restarts_each_pod_once_and_turning_that_on_restarts_none() {
    let (web, restarts) = (configured("settings"), for_set(json!({"restartOnConfigChange": true})));
    let mut start = Cluster::with(&[&web, &config("settings", "1")]);
    assert_eq!(start.apply(&[&web, &config("settings", "1"), &restarts]), [""; 0]);
    assert_eq!(start.apply(&[&web, &config("settings", "1").with("/metadata/labels/a", "b"), &restarts]), [""; 0]);

    let changed = [&web, &config("settings", "2"), &restarts];
    assert!(start.plan(&changed).restarts().len() == 3 && start.warnings(&changed) == ["late-crash"]);
    for point in 0..8 {
        let mut cluster = start.clone();
        let (_, before) = cluster.try_apply(&changed, &[(point, Fault::Abandon)]);
        assert_eq!([before, cluster.apply(&changed)].concat(), ALL_THREE);
    }
}

#[test]
fn a_secret_that_someone_else_rotates_restarts_the_pods_but_not_in_a_snapshot_of_before() {
    let objects = [&configured("tls"), &for_set(json!({"restartOnConfigChange": true}))];
    let mut cluster = Cluster::default();
    cluster.0.insert(object("v1", "Secret", "tls").with("/metadata/namespace", "default").with("/data/key", "b2xk"));
    cluster.apply(&objects);
    let mut saved = Observed::default();
    saved
        .read("snapshot", cluster.observe(&desired(&objects)).0.snapshot(&desired(&objects)).to_string().as_bytes())
        .unwrap();
    assert_eq!(plan(&desired(&objects), &saved).steps, []);
    cluster.edit("Secret", 0, "/data/key", "bmV3");
    assert_eq!(cluster.apply(&objects), ALL_THREE);
}

#[test]
fn the_storage_class_is_overridden_and_existing_claims_never_change_theirs() {
    let claim = object("v1", "PersistentVolumeClaim", "shared").with("/spec", claim_template("")["spec"].clone());
    let classes = for_set(json!({"claims": {"storageClass": "fixed"}})).with("/spec/storageClass", "offline");
    let (web, other) = (set("web").with(REPLICAS, 1).with(CLASS, "standard"), set("other").with(REPLICAS, 1));
    let mut cluster = Cluster::with(&[&web, &other, &claim, &classes]);
    assert_eq!(cluster.each("PersistentVolumeClaim", "/spec/storageClassName"), ["offline", "fixed", "offline"]);
    assert_eq!(
        cluster.refusals(&[&web, &other, &claim, &classes.with("/spec/sets", Value::Null)]),
        ["claim-class-change"]
    );
}

#[test]
fn claims_that_their_set_owns_go_with_it_and_the_plan_names_them() {
    let mut cluster = Cluster::with(&[&set("web"), &for_set(json!({"claims": {"whenDeleted": "Delete"}}))]);
    assert_eq!(cluster.each("PersistentVolumeClaim", "/metadata/ownerReferences/0/name"), ["web"; 3]);
    assert_eq!(cluster.plan_for(&Desired::destroyed(App::new("web", "default").unwrap())).deleted_claims().len(), 3);
    assert_eq!(cluster.plan(&[&config("last", "1"), &policy(json!({}))]).deleted_claims().len(), 3);
}

#[test]
fn a_retired_claim_is_never_silently_reused() {
    let (retires, two) = (for_set(json!({"claims": {"whenScaled": "Retire"}})), set("web").with(REPLICAS, 2));
    let mut cluster = Cluster::with(&[&set("web"), &retires]);
    let claims = cluster.claims();
    cluster.apply(&[&two, &retires]);
    assert_eq!(cluster.claims(), claims);
    assert_eq!(cluster.refusals(&[&set("web"), &policy(json!({}))]), ["claim-retired"]);

    let (mut scaled, discards) = (cluster.clone(), retires.with("/spec/sets/0/claims/whenReused", "Delete"));
    scaled
        .0
        .send_as("outsider", &Request::patch(&cluster.all("StatefulSet")[0], json!({"spec": {"replicas": 3}})))
        .unwrap();
    assert_eq!(scaled.refusals(&[&set("web"), &discards]), ["claim-retired"]);

    assert_eq!(cluster.plan(&[&set("web"), &discards]).deleted_claims().len(), 1);
    cluster.apply(&[&set("web"), &discards]);
    assert!(cluster.claims()[..2] == claims[..2] && cluster.claims()[2] != claims[2]);
}

fn bootstrapped() -> Example {
    let fill = |format: &str| json!([{"env": "MEMBERS", "sets": ["web"], "format": format, "separator": " "}]);
    let objects = json!([
        {"name": "Job/create", "bootstrap": ["web"], "fill": fill("{ip}:6379")},
        {"name": "Deployment/exporter", "after": ["Job/create"], "fill": fill("{host}")},
    ]);
    Example(vec![
        set("web").with(REPLICAS, 2),
        job("create", "job:1"),
        deployment("exporter"),
        policy(json!({"objects": objects})),
    ])
}

#[test]
fn the_bootstrap_job_gets_the_addresses_of_the_sets_own_pods_and_the_exporter_their_names() {
    let (mut cluster, value) = (Cluster::default(), format!("{ENV}/0/value"));
    let lookalike = json!({"labels": {"app": "web"}, "namespace": "default", "name": "web-debug", "ownerReferences": [{"kind": "ReplicaSet", "controller": true}]});
    cluster.0.insert(
        object("v1", "Pod", "")
            .with("/metadata", lookalike)
            .with("/status/podIP", "10.9.9.9")
            .with("/status/phase", "Running"),
    );
    assert_eq!(
        cluster.steps(&bootstrapped().objects()),
        ["create StatefulSet/web", "create Job/create", "create Deployment/exporter"]
    );
    cluster.apply(&bootstrapped().objects());
    let addresses: Vec<_> =
        cluster.each("Pod", "/status/podIP")[..2].iter().map(|ip| format!("{}:6379", ip.as_str().unwrap())).collect();
    assert_eq!(cluster.each("Job", &value), [addresses.join(" ")]);
    assert_eq!(cluster.each("Deployment", &value), ["web-0.web.default.svc web-1.web.default.svc"]);
    let three = bootstrapped().with("StatefulSet", REPLICAS, 3);
    assert_eq!(cluster.steps(&three.objects()), ["scale-up StatefulSet/web", "update Deployment/exporter"]);
}

#[test]
fn the_bootstrap_job_waits_for_every_member_and_one_that_failed_runs_again_when_it_is_mended() {
    let mut cluster = Cluster::default();
    cluster.stall(&bootstrapped().with("StatefulSet", IMAGE, "broken:1").objects());
    assert_eq!(cluster.all("Job"), []);
    assert!(
        cluster.stall(&bootstrapped().with("Job", IMAGE, "broken:1").objects()).0.starts_with("Job/create: failed")
    );
    assert_eq!(cluster.all("Deployment"), []);
    assert_eq!(cluster.try_apply(&bootstrapped().objects(), &[]).0, Outcome::Converged);
}

/// OT-CONTAINER-KIT/redis-operator#1251
#[test]
fn nothing_that_happens_later_bootstraps_the_cluster_again() {
    let (example, mut cluster) = (bootstrapped(), Cluster::with(&bootstrapped().objects()));
    for (kind, repairs) in [("Pod", 0), ("Job", 0), ("ConfigMap", 0), ("StatefulSet", 1)] {
        cluster.0.send(&Request::delete(&cluster.all(kind)[0], "Background")).unwrap();
        cluster.0.settle();
        assert_eq!(cluster.steps(&example.objects()), ["create StatefulSet/web"].repeat(repairs), "{kind}");
        cluster.apply(&example.objects());
    }
    let mut adopted = Cluster::with(&[&set("web").with(REPLICAS, 2)]);
    assert_eq!(adopted.warnings(&example.objects()), ["bootstrap-skipped"]);
    adopted.apply(&example.objects());
    assert_eq!((adopted.all("Job").len(), adopted.all("Deployment").len()), (0, 1));
}

#[test]
fn a_waived_budget_still_lets_no_member_leave_while_another_zone_is_down() {
    let in_zone = |name: &str| set(name).with("/spec/template/metadata/labels/zone", name);
    let zones = policy(json!({"budget": {"zoneLabel": "zone"}, "waive": ["budget"]}));
    let mut cluster = Cluster::with(&[&in_zone("a"), &in_zone("b"), &zones]);
    cluster.fail("a-0");
    let (waits, down) = cluster.stall(&[&in_zone("a"), &in_zone("b").with(REPLICAS, 2), &zones]);
    assert!(waits.contains("Pod/a-0") && waits.ends_with("[zone]") && down.is_empty(), "{waits}");
    assert_eq!(cluster.all("Pod").len(), 6);
}

#[test]
fn a_wait_names_its_check_beside_its_rule() {
    let mut cluster = Cluster::with(&[&set("web")]);
    let changed = desired(&[&set("web").with(IMAGE, "app:2")]);
    while !cluster.pass(&changed).contains(&"bounce Pod/web-2".into()) {
        cluster.0.settle();
    }
    let wait = json!(cluster.plan_for(&changed).waiting_on[0]);
    assert_eq!(
        [&wait["code"], &wait["rule"], &wait["check"]],
        ["pod-terminating", "one-at-a-time", "no-pod-terminating"]
    );
}
