//! Rolls, scaling and growth.

use serde_json::{Value, json};
use stsplan_planner::model::rehearse;
use stsplan_planner::seam;
use stsplan_planner::seam::model::Outcome;
use stsplan_planner::{Approval, Plan};

use crate::manifests::*;
use crate::{ALL_THREE, Cluster, desired};

fn waits(outcome: &Outcome) -> Vec<&str> {
    let Outcome::Stalled(waits) = outcome else { panic!("{outcome:?}") };
    waits.iter().map(|(code, _)| *code).collect()
}

#[test]
fn claims_grow_side_by_side_and_the_rest_goes_in_turn() {
    let plan = Cluster::with(&[&set("web")]).plan(&[&set("web").with(SIZE, "2Gi").with(IMAGE, "app:2")]);
    let after: Vec<_> = plan.steps.iter().map(|step| (step.to_string(), step.after.clone())).collect();
    let expected: [(&str, &[usize]); 8] = [
        ("resize-claim PersistentVolumeClaim/data-web-0", &[]),
        ("resize-claim PersistentVolumeClaim/data-web-1", &[]),
        ("resize-claim PersistentVolumeClaim/data-web-2", &[]),
        ("recreate StatefulSet/web", &[1, 2, 3]),
        ("bounce Pod/web-2", &[4]),
        ("bounce Pod/web-1", &[5]),
        ("bounce Pod/web-0", &[6]),
        ("update StatefulSet/web", &[7]),
    ];
    assert_eq!(after, expected.map(|(step, after)| (step.to_owned(), after.to_vec())));
}

#[test]
fn an_updated_pod_that_is_not_ready_halts_the_roll() {
    let mut cluster = Cluster::with(&[&set("web")]);
    let (outcome, down) = cluster.try_apply(&[&set("web").with(IMAGE, "broken:1")], &[]);
    assert_eq!((waits(&outcome), down), (vec!["pod-not-ready"], vec!["web-2".into()]));
    // An outdated pod that turns unready may still be voting, and the new image would take that away.
    cluster.0.fail_pod(&cluster.all("Pod")[0].id().clone());
    assert!(cluster.observe(&desired(&[&set("web").with(IMAGE, "broken:1")])).1.only_waits());
}

#[test]
fn a_sick_member_that_stays_holds_up_a_scale_down_but_one_that_leaves_does_not() {
    for (sick, converges) in [(0, false), (2, true)] {
        let mut cluster = Cluster::with(&[&set("web")]);
        cluster.0.fail_pod(&cluster.all("Pod")[sick].id().clone());
        let (outcome, _) = cluster.try_apply(&[&set("web").with(REPLICAS, 2)], &[]);
        assert_eq!((outcome == Outcome::Converged, cluster.all("Pod").len()), (converges, 3 - usize::from(converges)));
    }
}

#[test]
fn no_member_leaves_while_one_of_another_set_has_yet_to_go() {
    let mut cluster = Cluster::with(&[&set("a"), &set("b")]);
    let goal = desired(&[&set("a").with(REPLICAS, 2), &set("b").with(REPLICAS, 2)]);
    let (_, pass) = cluster.observe(&goal);
    assert_eq!(
        pass.operations.iter().map(|operation| operation.step.to_string()).collect::<Vec<_>>(),
        ["scale-down StatefulSet/a (a-2)"]
    );
    seam::model::requests(&pass.operations[0]).iter().for_each(|request| drop(cluster.0.send(request).unwrap()));
    while cluster.all("Pod").len() == 6 {
        assert_eq!(cluster.observe(&goal).1.operations.len(), 0);
        // With this choice, the controller says that it has seen the change before it acts on it.
        assert!(seam::model::step(&mut cluster.0, 1 << 32));
    }
}

#[test]
fn of_two_executors_that_saw_the_same_state_only_one_gets_to_disrupt() {
    let mut cluster = Cluster::with(&[&set("a"), &set("b")]);
    let goals = [[&set("a").with(REPLICAS, 2), &set("b")], [&set("a"), &set("b").with(REPLICAS, 2)]];
    let swaps = goals.map(|goal| cluster.observe(&desired(&goal)).1.record.unwrap());
    assert_eq!(swaps.map(|swap| cluster.0.send(&swap).is_ok()), [true, false]);
}

#[test]
fn a_budget_does_not_keep_pods_that_never_started_from_their_repair() {
    let (web, strict) = (set("web").with("/spec/podManagementPolicy", "Parallel"), budget("web", 1));
    let mut cluster = Cluster::default();
    cluster.try_apply(&[&web.with(IMAGE, "missing:1"), &strict], &[]);
    cluster.apply(&[&web, &strict]);
}

#[test]
fn a_budget_protects_pods_that_run_unready_until_it_says_otherwise() {
    let (mut cluster, strict) = (Cluster::default(), budget("web", 1));
    cluster.try_apply(&[&set("web").with(IMAGE, "broken:1"), &strict], &[]);
    assert!(cluster.plan(&[&set("web"), &strict]).to_text(false).contains("unhealthyPodEvictionPolicy: AlwaysAllow"));
    assert_eq!(waits(&cluster.try_apply(&[&set("web"), &strict], &[]).0), ["disruption-budget"]);
    cluster.apply(&[&set("web"), &strict.with("/spec/unhealthyPodEvictionPolicy", "AlwaysAllow")]);
}

#[test]
fn one_or_two_members_have_their_outage_named() {
    for (replicas, expected) in [(1, &["outage"][..]), (2, &["late-crash", "outage"]), (3, &["late-crash"])] {
        let web = set("web").with(REPLICAS, replicas);
        assert_eq!(Cluster::with(&[&web]).warnings(&[&web.with(IMAGE, "app:2")]), expected);
    }
}

#[test]
fn every_claim_template_grows_and_departed_claims_grow_before_they_are_used_again() {
    let web = set("web").with("/spec/volumeClaimTemplates/1", claim_template("logs")).with(REPLICAS, 2);
    let grown = web.with(SIZE, "1025Mi").with(&SIZE.replace("/0/", "/1/"), "3Gi");
    let mut cluster = Cluster::with(&[&web]);
    cluster.apply(&[&grown.with(REPLICAS, 1)]);
    assert_eq!(cluster.capacities(), ["1025Mi", "1Gi", "3Gi", "1Gi"]);
    cluster.apply(&[&grown]);
    assert_eq!(cluster.capacities(), ["1025Mi", "1025Mi", "3Gi", "3Gi"]);
}

#[test]
fn our_own_growth_can_be_rolled_back_and_the_claims_stay_large() {
    let mut cluster = Cluster::with(&[&set("web")]);
    cluster.apply(&[&set("web").with(SIZE, "3Gi")]);
    assert_eq!(cluster.refusals(&[&set("web").with(SIZE, "2Gi")]), ["claim-shrink"]);
    assert_eq!(cluster.warnings(&[&set("web")]), ["claims-stay-large"]);
    assert_eq!(cluster.apply(&[&set("web")]), [""; 0]);
    assert_eq!(cluster.capacities(), ["3Gi"; 3]);
}

#[test]
fn what_cannot_be_done_is_refused_with_its_field() {
    let (web, spec) = (set("web").with(CLASS, "fixed"), "spec.volumeClaimTemplates[0].spec");
    let cases = [
        (web.with(SIZE, "2Gi"), "class-cannot-expand", format!("{spec}.resources.requests.storage")),
        (web.with(SIZE, "1G"), "claim-shrink", format!("{spec}.resources.requests.storage")),
        (web.with(CLASS, "standard"), "claim-class-change", format!("{spec}.storageClassName")),
        (
            web.with("/spec/volumeClaimTemplates/0/spec/volumeMode", "Block"),
            "claim-volume-mode-change",
            format!("{spec}.volumeMode"),
        ),
        (web.with("/spec/ordinals/start", 9), "ordinals-jump", "spec.ordinals.start".into()),
        (web.with(REPLICAS, -1), "invalid-replicas", "spec.replicas".into()),
    ];
    for (changed, code, field) in cases {
        let plan = Cluster::with(&[&web]).plan(&[&changed]);
        assert_eq!(plan.refusals.iter().map(|r| (r.code, r.field.clone())).collect::<Vec<_>>(), [(code, field)]);
    }
}

#[test]
fn claims_that_a_retention_policy_deletes_are_named() {
    let mut cluster = Cluster::with(&[&set("web").with(RETENTION, deleting_claims()), &config("settings", "1")]);
    let smaller = set("web").with(RETENTION, deleting_claims()).with(REPLICAS, 2);
    assert!(cluster.plan(&[&smaller]).headline().ends_with("DATA IS DELETED in 1 claim: data-web-2"));
    assert!(
        cluster.plan(&[&config("settings", "1")]).headline().ends_with("DATA IS DELETED in 3 claims: data-web-{0,1,2}")
    );
}

#[test]
fn a_dropped_set_keeps_the_claims_that_only_scaling_would_delete() {
    let mut cluster = Cluster::with(&[&set("web").with(RETENTION, json!({"whenScaled": "Delete"}))]);
    let claims = cluster.claims();
    cluster.apply(&[&config("settings", "1")]);
    assert_eq!((cluster.all("StatefulSet"), cluster.claims()), (vec![], claims));
}

#[test]
fn an_approval_covers_only_the_disruption_and_the_deletion_that_it_saw() {
    let mut cluster = Cluster::with(&[&set("web")]);
    let mut plan = |set: Value| cluster.plan(&[&set]);
    let covers = |approved: &Plan, needed: &Plan| {
        assert_ne!(needed.steps, []);
        needed.steps.iter().all(|step| Approval::of(approved).allows(step))
    };
    let (roll, shrink) = (plan(set("web").with(IMAGE, "app:2")), plan(set("web").with(REPLICAS, 2)));
    assert!(covers(&roll, &plan(set("web").with(IMAGE, "app:2").with(REPLICAS, 4))));
    assert!(!covers(&roll, &shrink) && !covers(&shrink, &roll));
    assert!(!covers(&shrink, &plan(set("web").with(REPLICAS, 1))));
    assert!(!covers(&shrink, &plan(set("web").with(REPLICAS, 2).with(RETENTION, deleting_claims()))));
}

#[test]
fn a_record_of_a_later_format_is_refused_and_one_of_this_format_is_read() {
    let mut cluster = Cluster::with(&[&set("web"), &service("old")]);
    let record = |version: u32| {
        let inventory = json!([{"apiVersion": "v1", "kind": "Service", "namespace": "default", "name": "old"}]);
        json!({"formatVersion": version, "serial": 4, "inventory": inventory}).to_string()
    };
    for version in [1, 2] {
        cluster.edit("ConfigMap", 0, "/data/record.json", record(version));
        assert_eq!(cluster.steps(&[&set("web")]), ["delete Service/old"]);
    }
    cluster.edit("ConfigMap", 0, "/data/record.json", record(4));
    assert_eq!(cluster.refusals(&[&set("web")]), ["unreadable-record"]);
}

#[test]
fn a_partitioned_set_is_rolled_down_to_its_partition() {
    let mut cluster = Cluster::with(&[&set("web").with(PARTITION, 1)]);
    assert_eq!(cluster.apply(&[&set("web").with(PARTITION, 1).with(IMAGE, "app:2")]), ALL_THREE[..2]);
}

#[test]
fn a_partition_cannot_be_set_while_pods_still_lack_a_claim() {
    let with_logs = set("web").with("/spec/volumeClaimTemplates/1", claim_template("logs"));
    let mut cluster = Cluster::with(&[&set("web")]);
    assert_eq!(cluster.try_apply(&[&with_logs.with(IMAGE, "broken:1")], &[]).1, ["web-0"]);
    assert_eq!(cluster.refusals(&[&with_logs.with(PARTITION, 2)]), ["partition-conflict"]);
}

#[test]
fn new_members_start_updated_though_a_hold_has_left_the_partition_above_them() {
    let web = set("web").with(PARTITION, 1).with(IMAGE, "app:2");
    let mut cluster = Cluster::with(&[&set("web").with(PARTITION, 1).with(REPLICAS, 1)]);
    cluster.apply(&[&web.with(PARTITION, 3).with(REPLICAS, 1)]);
    assert_eq!(cluster.apply(&[&web]), ["web-1", "web-2"]);
    assert_eq!(cluster.each("Pod", "/spec/containers/0/image"), ["app:1", "app:2", "app:2"]);
}

#[test]
fn a_pod_that_started_just_before_its_claim_awaited_a_restart_still_gets_one() {
    let web = set("web").with(CLASS, "offline").with(REPLICAS, 1);
    let (mut cluster, grown) = (Cluster::with(&[&web]), web.with(SIZE, "2Gi"));
    cluster.edit("PersistentVolumeClaim", 0, "/spec/resources/requests/storage", "2Gi");
    cluster.0.settle();
    let notes = json!({"StatefulSet/default/web": {"resizing": {"data-web-0 2147483648000000000n": "an earlier pod"}}});
    cluster.edit("ConfigMap", 0, "/data/record.json", json!({"formatVersion": 1, "notes": notes}).to_string());
    assert_eq!(cluster.apply(&[&grown]), ["web-0"]);
}

#[test]
fn a_large_rehearsal_tells_its_progress_and_still_sees_a_second_member_go_down() {
    let web = set("web").with(REPLICAS, 8);
    let goal = desired(&[&web.with(IMAGE, "app:2")]);
    let mut progress = Vec::new();
    let observed = Cluster::with(&[&web]).observe(&goal).0;
    let rehearsal =
        stsplan_planner::model::rehearse_with_progress(&goal, &observed, |done, total| progress.push((done, total)));
    assert_eq!(rehearsal.violation(), None);
    let report = rehearsal.to_string();
    assert!(
        report.contains("7 of 8 ready with a crash") && report.contains("6 of 8 ready with a pod that fails"),
        "{report}"
    );
    let (done, total) = progress[progress.len() - 1];
    assert!(progress.is_sorted() && progress.len() > 8 && done == total, "{progress:?}");
}

#[test]
fn a_rehearsal_shows_the_shortest_history_that_breaks_a_promise() {
    let goal = desired(&[&set("web").with(SIZE, "200Ti")]);
    let rehearsal = rehearse(&goal, &Cluster::with(&[&set("web")]).observe(&goal).0);
    assert_eq!(rehearsal.violation().unwrap().promise, 4);
    let report = rehearsal.to_string();
    assert!(report.contains("The shortest history that shows it") && report.contains("growing to 200Ti"), "{report}");
}

#[test]
fn a_new_set_does_not_stretch_to_a_pod_that_is_far_from_its_members() {
    let far = set("web").with(REPLICAS, 1).with("/spec/ordinals/start", 2024);
    let mut cluster = Cluster::with(&[&far]);
    cluster.0.pass_time(5);
    cluster.0.send(&stsplan_planner::Request::delete(&cluster.all("StatefulSet")[0], "Orphan")).unwrap();
    cluster.0.settle();
    assert_eq!(cluster.refusals(&[&set("web")]), ["stray-pod"]);
    assert_eq!(cluster.refusals(&[&far.with("/spec/ordinals/start", 2_000_000_000)]), ["stray-pod"]);
    assert_eq!(cluster.apply(&[&far]), [""; 0]);
}

#[test]
fn a_roll_reads_none_of_the_pods_and_claims_of_its_neighbours() {
    let mut cluster = Cluster::with(&[&set("web")]);
    let mut neighbour = stsplan_planner::Manifests::default();
    neighbour.add("test", set("other")).unwrap();
    let placement = stsplan_planner::Placement::new("default");
    let neighbour = stsplan_planner::Desired::new(&neighbour, &placement, &Default::default()).unwrap();
    cluster.pass(&neighbour);
    cluster.0.settle();
    let others = [cluster.all("Pod")[0].id().clone(), cluster.all("PersistentVolumeClaim")[0].id().clone()];
    let seen = |cluster: &mut Cluster, web| {
        let (observed, _) = cluster.observe(&crate::desired(&[&web]));
        others.iter().filter(|id| id.name.contains("other") && observed.get(id).is_some()).count()
    };
    assert_eq!(seen(&mut cluster, set("web").with(IMAGE, "app:2")), 0);
    assert_eq!(seen(&mut cluster, set("web").with(REPLICAS, 4)), 2);

    // A claim that has no labels is found all the same.
    cluster.edit("PersistentVolumeClaim", 3, "/metadata/labels", serde_json::Value::Null);
    assert_eq!(seen(&mut cluster, set("web")), 2);
}

#[test]
fn a_new_member_waits_until_the_claim_of_its_namesake_has_been_collected() {
    let web = set("web");
    let mut scaled = Cluster::with(&[&web]);
    scaled.apply(&[&web.with(REPLICAS, 2)]);
    let mut dropped = scaled.clone();
    dropped.apply(&[&config("settings", "1")]);
    for mut cluster in [scaled, dropped] {
        let (claims, owner) =
            (cluster.claims(), json!({"apiVersion": "v1", "kind": "Pod", "name": "web-2", "uid": "gone"}));
        cluster.edit("PersistentVolumeClaim", 2, "/metadata/ownerReferences", json!([owner]));
        let (_, pass) = cluster.observe(&desired(&[&web]));
        assert!(pass.operations.is_empty());
        assert_eq!(
            pass.waiting_on[0].to_string(),
            "PersistentVolumeClaim/data-web-2: about to be deleted, as its member has left [terminating]"
        );
        cluster.0.settle();
        cluster.apply(&[&web]);
        assert!(cluster.claims()[..2] == claims[..2] && cluster.claims()[2] != claims[2]);
    }
}
