//! Failures that other operators' users have reported. Each comment names the public report.

use serde_json::{Value, json};
use stsplan_planner::seam;
use stsplan_planner::seam::Pass;
use stsplan_planner::seam::model::{Fault, Outcome};
use stsplan_planner::{App, Desired, Request, Verb};

use crate::manifests::*;
use crate::{ALL_THREE, Cluster, desired};

/// Runs `check` on the cluster as a death before each write of a change leaves it, with the pods that had gone down.
fn after_each_death(start: &Cluster, objects: &[&Value], mut check: impl FnMut(Cluster, Vec<String>)) {
    for point in 0.. {
        let mut cluster = start.clone();
        match cluster.try_apply(objects, &[(point, Fault::Abandon)]) {
            (Outcome::Abandoned, down) => check(cluster, down),
            _ => return assert!(point > 3),
        }
    }
}

/// Converges, and returns each pass.
fn passes(cluster: &mut Cluster, desired: &Desired) -> Vec<Pass> {
    let mut passes: Vec<Pass> = Vec::new();
    while !passes.last().is_some_and(Pass::is_converged) {
        let (_, pass) = cluster.observe(desired);
        requests(&pass).for_each(|request| drop(cluster.0.send(request)));
        cluster.0.settle();
        cluster.0.pass_time(3);
        passes.push(pass);
        assert!(passes.len() < 100);
    }
    passes
}

fn requests(pass: &Pass) -> impl Iterator<Item = &Request> {
    pass.record.iter().chain(pass.operations.iter().flat_map(seam::model::requests))
}

/// Even with the record's compare-and-swap left out, each old write has to bounce off its own preconditions.
fn assert_replay_is_harmless(cluster: &mut Cluster, old: &[Pass]) {
    let state = |cluster: &Cluster| ["Pod", "PersistentVolumeClaim", "StatefulSet"].map(|kind| cluster.all(kind));
    let before = state(cluster);
    assert!(old.iter().any(|pass| !pass.operations.is_empty()));
    for request in old.iter().flat_map(requests) {
        assert!(cluster.0.send(request).is_err(), "{request:?}");
    }
    cluster.0.settle();
    assert_eq!(state(cluster), before);
}

/// rabbitmq/cluster-operator#782
#[test]
fn a_growth_that_dies_with_the_set_deleted_is_finished_by_the_next_run() {
    let (web, mut was_without_set) = (set("web").with(RETENTION, deleting_claims()), false);
    let (start, grown) = (Cluster::with(&[&web.with(SIZE, "10Gi")]), web.with(SIZE, "15Gi"));
    after_each_death(&start, &[&grown], |mut cluster, _| {
        was_without_set |= cluster.all("StatefulSet").is_empty();
        assert_eq!(cluster.apply(&[&grown]), [""; 0]);
        assert_eq!((cluster.claims(), cluster.capacities()), (start.claims(), vec!["15Gi".into(); 3]));
    });
    assert!(was_without_set);
}

#[test]
fn a_refusal_still_puts_back_a_set_that_was_half_replaced() {
    let web = set("web").with(RETENTION, deleting_claims());
    after_each_death(&Cluster::with(&[&web]), &[&web.with(SIZE, "2Gi")], |mut cluster, _| {
        assert_eq!(cluster.try_apply(&[&web.with(CLASS, "fixed")], &[]), (Outcome::Refused, vec![]));
        assert_eq!(cluster.each("StatefulSet", RETENTION), [deleting_claims()]);
    });
}

#[test]
fn a_set_that_is_dropped_halfway_through_a_recreate_still_names_the_claims_that_go() {
    let web = set("web").with(RETENTION, deleting_claims());
    after_each_death(&Cluster::with(&[&web]), &[&web.with(SIZE, "2Gi")], |mut cluster, _| {
        assert_eq!(cluster.plan(&[&config("last", "1")]).deleted_claims().len(), 3);
    });
}

/// rabbitmq/cluster-operator#653
#[test]
fn a_size_below_the_one_it_was_made_with_is_refused() {
    let mut cluster = Cluster::with(&[&set("web").with(SIZE, "15Gi")]);
    let objects = [&set("web").with(SIZE, "10Gi"), &config("new", "1")];
    assert_eq!(cluster.refusals(&objects), ["claim-shrink"]);
    assert!(!cluster.observe(&desired(&objects)).1.has_writes());
}

/// cloudnative-pg#9980
#[test]
fn one_restart_serves_both_an_offline_growth_and_a_new_template() {
    let web = set("web").with(CLASS, "offline");
    let mut cluster = Cluster::with(&[&web]);
    assert_eq!(cluster.apply(&[&web.with(SIZE, "2Gi").with(IMAGE, "app:2")]), ALL_THREE);
    assert_eq!(cluster.capacities(), ["2Gi"; 3]);
}

/// cloud-on-k8s#2328
#[test]
fn an_application_that_is_destroyed_and_made_again_gets_its_claims_back() {
    let web = set("web").with(RETENTION, deleting_claims());
    let mut cluster = Cluster::with(&[&web]);
    let claims = cluster.claims();
    passes(&mut cluster, &Desired::destroyed(App::new("web", "default").unwrap()));
    assert_eq!(cluster.all("StatefulSet"), []);
    cluster.apply(&[&web]);
    assert_eq!(cluster.claims(), claims);
}

/// kubernetes#141876
#[test]
fn an_added_claim_template_reaches_every_pod() {
    let mut cluster = Cluster::with(&[&set("web")]);
    let with_logs = set("web").with("/spec/volumeClaimTemplates/1", claim_template("logs"));
    assert_eq!(cluster.apply(&[&with_logs]), ["web-0", "web-1", "web-2"]);
    assert_eq!(
        cluster.each("Pod", "/spec/volumes/1/persistentVolumeClaim/claimName"),
        ["logs-web-0", "logs-web-1", "logs-web-2"]
    );
}

/// opentelemetry-operator#5329
#[test]
fn a_changed_claim_template_takes_no_pod_down() {
    let labelled = set("web").with("/spec/volumeClaimTemplates/0/metadata/labels/version", "2");
    assert_eq!(Cluster::with(&[&set("web")]).apply(&[&labelled]), [""; 0]);
}

/// prometheus-operator#4519
#[test]
fn a_set_that_lingers_in_deletion_is_waited_for() {
    let mut cluster = Cluster::with(&[&set("web")]);
    let live = cluster.all("StatefulSet")[0].clone();
    cluster.0.send(&Request::delete(&live, "Foreground")).unwrap();
    let (_, pass) = cluster.observe(&desired(&[&set("web").with(SIZE, "1024Mi")]));
    assert!(pass.only_waits());
    assert_eq!(
        pass.waiting_on[0].to_string(),
        "StatefulSet/web: being deleted: held by foregroundDeletion [terminating]"
    );
}

/// kubernetes#67250
#[test]
fn a_revert_replaces_the_broken_pod_and_no_other() {
    for image in ["broken:1", "missing:1"] {
        let mut cluster = Cluster::with(&[&set("web"), &budget("web", 1)]);
        let (outcome, down) = cluster.try_apply(&[&set("web").with(IMAGE, image), &budget("web", 1)], &[]);
        assert!(matches!(outcome, Outcome::Stalled(_)) && down == ["web-2"], "{outcome:?} {down:?}");
        assert_eq!(
            cluster.steps(&[&set("web"), &budget("web", 1)]),
            ["update StatefulSet/web", "bounce Pod/web-2", "update StatefulSet/web"]
        );
        assert_eq!(cluster.apply(&[&set("web"), &budget("web", 1)]), [""; 0]);
    }
}

/// redpanda#6884
#[test]
fn a_roll_that_dies_goes_on_and_restarts_no_pod_twice() {
    let changed = set("web").with(IMAGE, "app:2");
    after_each_death(&Cluster::with(&[&set("web")]), &[&changed], |mut cluster, before| {
        assert_eq!([before, cluster.apply(&[&changed])].concat(), ALL_THREE);
    });
}

/// redpanda#3467
#[test]
fn a_removed_sidecar_is_a_change() {
    let with_sidecar = set("web").with("/spec/template/spec/containers/1", json!({"name": "side", "image": "side:1"}));
    assert_eq!(Cluster::with(&[&with_sidecar]).apply(&[&set("web")]), ALL_THREE);
}

/// strimzi-kafka-operator#648
#[test]
fn a_quantity_that_the_server_respells_is_no_change() {
    let cpu = "/spec/template/spec/containers/0/resources/limits/cpu";
    let mut cluster = Cluster::with(&[&set("web").with(cpu, "1")]);
    assert_eq!(cluster.steps(&[&set("web").with(cpu, "1000m")]), [""; 0]);
    assert_eq!(cluster.steps(&[&set("web").with(cpu, "1001m")]).len(), 5);
}

/// prometheus-operator#2950
#[test]
fn a_claim_templates_type_and_status_are_no_change() {
    let typed = claim_template("data")
        .with("/apiVersion", "v1")
        .with("/kind", "PersistentVolumeClaim")
        .with("/status/phase", "Pending");
    let (plain, typed) = (set("web"), set("web").with("/spec/volumeClaimTemplates/0", typed));
    assert_eq!(Cluster::with(&[&plain]).steps(&[&typed]), [""; 0]);
    assert_eq!(Cluster::with(&[&typed]).steps(&[&plain]), [""; 0]);
}

/// koperator, pull request 269
#[test]
fn a_pod_that_a_webhook_rewrote_is_not_outdated() {
    let mut cluster = Cluster::with(&[&set("web")]);
    cluster.edit("Pod", 0, "/spec/containers/0/image", "mirror/app:1");
    assert_eq!(cluster.steps(&[&set("web")]), [""; 0]);
}

/// druid-operator#160
#[test]
fn an_autoscalers_count_is_kept_through_a_recreate_and_a_death() {
    let web = set("web").with(REPLICAS, Value::Null).with(RETENTION, deleting_claims());
    let mut start = Cluster::with(&[&web]);
    let scale = Request::new(Verb::Patch, start.all("StatefulSet")[0].id().clone(), json!({"spec": {"replicas": 3}}));
    start.0.send_as("autoscaler", &scale).unwrap();
    start.0.settle();
    after_each_death(&start, &[&web.with(SIZE, "2Gi")], |mut cluster, _| {
        cluster.apply(&[&web.with(SIZE, "2Gi")]);
        assert_eq!((cluster.each("StatefulSet", REPLICAS), cluster.claims()), (vec![3.into()], start.claims()));
    });
}

/// kubernetes#64023
#[test]
fn a_name_that_leaves_no_room_for_a_revision_label_is_refused() {
    assert_eq!(Cluster::default().refusals(&[&set(&"a".repeat(53))]), ["name-too-long"]);
    assert_eq!(Cluster::default().steps(&[&set(&"a".repeat(52))]).len(), 1);
}

/// opensearch-k8s-operator#289
#[test]
fn ordered_start_with_readiness_that_needs_a_quorum_is_warned_of() {
    let web = set("web").with(
        "/spec/template/spec/containers/0/readinessProbe/httpGet",
        json!({"path": "/_cluster/health", "port": 9200}),
    );
    assert_eq!(Cluster::default().warnings(&[&web]), ["ordered-ready"]);
    assert_eq!(Cluster::default().warnings(&[&web.with("/spec/podManagementPolicy", "Parallel")]), [""; 0]);
}

/// zookeeper-operator#314
#[test]
fn a_stale_view_of_a_scale_down_deletes_nothing_once_the_member_is_back() {
    let sized = |replicas: u32| set("web").with(RETENTION, deleting_claims()).with(REPLICAS, replicas);
    let mut cluster = Cluster::with(&[&sized(2)]);
    let old = passes(&mut cluster, &desired(&[&sized(1)]));
    let mut stale = cluster.clone();
    cluster.apply(&[&sized(2)]);
    let fooled = stale.observe(&desired(&[&sized(2)])).1;
    assert_replay_is_harmless(&mut cluster, &[old, vec![fooled]].concat());
}

/// instaclustr/cassandra-operator#402
#[test]
fn an_old_deletion_leaves_a_new_application_of_the_same_name_alone() {
    let mut cluster = Cluster::with(&[&set("web")]);
    let old = passes(&mut cluster, &Desired::destroyed_with_claims(App::new("web", "default").unwrap()));
    assert_eq!(cluster.claims(), [Value::Null; 0]);
    cluster.apply(&[&set("web")]);
    assert_replay_is_harmless(&mut cluster, &old);
}

/// argo-cd#16193
#[test]
fn neither_an_error_nor_the_last_applied_annotation_shows_a_secret() {
    let mut cluster = Cluster::with(&[&secret("auth", "first-password")]);
    let copy = secret("auth", "first-password").to_string();
    cluster.edit("Secret", 0, "/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration", copy);
    let goal = desired(&[&secret("auth", "second-password")]);
    let (observed, _) = cluster.observe(&goal);
    let error =
        stsplan_planner::seam::Scrubber::new(&goal, &observed).scrub("bad: first-password c2Vjb25kLXBhc3N3b3Jk");
    assert_eq!(error, "bad: (hidden) (hidden)");
    let printed = format!("{:?} {}", cluster.plan_for(&goal), observed.snapshot(&goal));
    for value in ["first-password", "second-password", "Zmlyc3QtcGFzc3dvcmQ", "c2Vjb25kLXBhc3N3b3Jk"] {
        assert!(printed.contains("(hidden, changed)") && !printed.contains(value), "{printed}");
    }
}
