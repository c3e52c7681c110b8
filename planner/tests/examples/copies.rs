//! Moving members to other volumes by Copy.

use serde_json::{Value, json};
use stsplan_planner::Object;
use stsplan_planner::model::rehearse;
use stsplan_planner::seam::model::{Fault, Outcome, Trial};

use crate::adapters::{SET, run_by, run_until};
use crate::manifests::*;
use crate::moves::{WHEN_CHANGED, each_claim, replacing, run};
use crate::{ALL_THREE, Cluster, desired};

fn copying(members: u32) -> Example {
    Example(vec![set("web").with(REPLICAS, members), policy(json!({"sets": [{"name": "web"}]}))]).with(
        "StatefulApp",
        WHEN_CHANGED,
        "Copy",
    )
}

#[test]
fn the_refusals_name_the_ways_to_move() {
    let fixed = set("web").with(CLASS, "fixed");
    let mut cluster = Cluster::with(&[&fixed]);
    for changed in [fixed.with(SIZE, "512Mi"), fixed.with(SIZE, "2Gi"), fixed.with(CLASS, "standard")] {
        let remedy = cluster.plan(&[&changed]).refusals.remove(0).remedy;
        assert!(["claims.whenChanged", "Copy", "Resync"].iter().all(|word| remedy.contains(word)), "{remedy}");
        let (mut moved, policy) = (cluster.clone(), &copying(3).0[1]);
        assert_eq!(moved.apply(&[&changed, policy]), ALL_THREE);
        assert_eq!(each_claim(&moved, "", "/status/capacity/storage"), vec![changed.pointer(SIZE).unwrap().clone(); 3]);
        assert_eq!(each_claim(&moved, ".old-", "/spec/volumeName"), each_claim(&cluster, "", "/spec/volumeName"));
    }
}

#[test]
fn every_smaller_copy_is_measured_before_any_member_stops() {
    let mut cluster = Cluster::with(&copying(2).objects());
    let expected = "copy-claims 1, copy-claims 0, copy-claims 1, bounce 1, switch-claims 1, copy-claims 0, bounce 0, switch-claims 0";
    let steps = cluster.steps(&copying(2).with(SET, SIZE, "512Mi").objects());
    assert_eq!(steps[1..9].join(", ").replace("Pod/web-", ""), expected);
}

#[test]
fn a_claim_that_was_grown_by_hand_is_not_moved_back() {
    let mut cluster = Cluster::with(&copying(1).objects());
    cluster.patch_as(
        "kubectl",
        "PersistentVolumeClaim",
        0,
        json!({"spec": {"resources": {"requests": {"storage": "5Gi"}}}}),
    );
    assert_eq!(cluster.steps(&copying(1).objects()), [""; 0]);
    assert_eq!(cluster.warnings(&copying(1).objects()), ["claims-stay-large"]);
}

#[test]
fn a_claim_that_admission_keeps_in_its_class_is_moved_only_once() {
    let (mut cluster, moved) = (Cluster::with(&copying(1).objects()), copying(1).with(SET, CLASS, "offline"));
    cluster.apply(&moved.objects());
    cluster.edit("PersistentVolumeClaim", 0, "/spec/storageClassName", "standard");
    assert_eq!(cluster.steps(&moved.objects()), [""; 0]);
}

#[test]
fn a_copy_that_is_abandoned_at_any_write_goes_on_or_back() {
    let (old, new) = (copying(1), copying(1).with(SET, CLASS, "offline").with(SET, SIZE, "512Mi"));
    let start = Cluster::with(&old.objects());
    let without_policy = old.with("StatefulApp", WHEN_CHANGED, Value::Null);
    let mut refusals = 0;
    for write in 0.. {
        let mut cluster = start.clone();
        if cluster.try_apply(&new.objects(), &[(write, Fault::Abandon)]).0 == Outcome::Converged {
            assert!(write > 20 && (1..write).contains(&refusals), "{refusals} of {write}");
            break;
        }
        for (manifests, class) in [(&new, "offline"), (&old, "standard")] {
            let mut cluster = cluster.clone();
            let mut trial = Trial::new(cluster.0.clone(), 0);
            assert_eq!(trial.apply(&desired(&manifests.objects()), &[]), Outcome::Converged);
            // The plan has shown all of it, so one run does.
            assert!(
                trial.violation().is_none() && !trial.take_counts().contains_key("stop: unapproved step"),
                "{:#?}",
                trial.history()
            );
            cluster.0 = trial.world().clone();
            assert_eq!(each_claim(&cluster, "", "/spec/storageClassName"), [class], "{write}");
        }
        // Without the policy, a member that has moved can't move back. But none stays down.
        refusals += usize::from(cluster.try_apply(&without_policy.objects(), &[]).0 == Outcome::Refused);
        assert_eq!(cluster.each("Pod", "/status/conditions/0/type"), ["Ready"], "{write}");
    }
}

#[test]
fn a_failed_copy_backs_out_and_stops_no_member_again() {
    let (mut cluster, moved) = (Cluster::with(&copying(1).objects()), copying(1).with(SET, CLASS, "offline"));
    let claims = cluster.claims();
    cluster.0.pass_time(5);
    run_until(&mut cluster, &moved, "bounce Pod/web-0");
    cluster.suffer(Fault::CopiesFail);
    for expected_down in [vec!["web-0"], vec![]] {
        let (waits, down) = cluster.stall(&moved.objects());
        assert!(waits.contains("No space left on device") && down == expected_down, "{waits} {down:?}");
        assert_eq!(each_claim(&cluster, "", "/metadata/uid"), claims);
    }
    cluster.0.heal_pods();
    assert_eq!(cluster.apply(&moved.objects()), ["web-0"]);
}

#[test]
fn what_can_not_be_moved_is_refused() {
    let block = copying(1).with(SET, "/spec/volumeClaimTemplates/0/spec/volumeMode", "Block");
    assert_eq!(Cluster::with(&block.objects()).refusals(&block.with(SET, CLASS, "offline").objects()), ["cannot-copy"]);
    let canary = copying(3).with(SET, PARTITION, 1);
    assert_eq!(
        Cluster::with(&canary.objects()).refusals(&canary.with(SET, CLASS, "offline").objects()),
        ["partition-conflict"]
    );
    for example in [copying(3), run_by("etcd", 1)] {
        let resync = example.with("StatefulApp", WHEN_CHANGED, "Resync").with(SET, CLASS, "offline");
        assert_eq!(Cluster::with(&example.objects()).refusals(&resync.objects()), ["data-elsewhere"]);
    }
}

#[test]
fn moves_are_rehearsed() {
    for (example, method) in [(copying(1), "Copy"), (run_by("redis-sentinel", 2), "Resync")] {
        let moved = example.with("StatefulApp", WHEN_CHANGED, method).with(SET, SIZE, "512Mi");
        let goal = desired(&moved.objects());
        let rehearsal = rehearse(&goal, &Cluster::with(&example.objects()).observe(&goal).0).to_string();
        assert!(rehearsal.contains("No history broke a promise") && rehearsal.contains("restarts once"), "{rehearsal}");
    }
}

#[test]
fn a_move_does_not_wait_for_a_pod_that_a_new_claim_template_keeps_from_being_made() {
    let old = copying(2).with(SET, "/spec/podManagementPolicy", "OrderedReady");
    let new = old.with(SET, CLASS, "offline").with(SET, "/spec/volumeClaimTemplates/1", claim_template("logs"));
    let mut start = Cluster::with(&old.objects());
    start.fail("web-0");
    start.suffer(Fault::PodDeleted(1));
    start.0.settle();
    for write in 0..8 {
        let mut cluster = start.clone();
        run(&mut cluster, &desired(&new.objects()), &[(write, Fault::Abandon)]);
        cluster.0.heal_pods();
        match run(&mut cluster, &desired(&new.objects()), &[]) {
            Outcome::Stalled(waits) => assert_eq!(waits[0].0, "claim-template-order", "{write}: {waits:?}"),
            outcome => assert_eq!(outcome, Outcome::Converged, "{write}"),
        }
    }
}

#[test]
fn a_replace_that_turns_into_a_copy_shows_each_restart() {
    let old = run_by("redis-cluster", 4);
    let new = old.with("StatefulApp", WHEN_CHANGED, "Copy").with(SET, IMAGE, "app:2").with(SET, CLASS, "offline");
    let mut start = Cluster::with(&old.objects());
    let goal = replacing(&mut start, &["web-2"]);
    for write in 0..8 {
        let mut cluster = start.clone();
        run(&mut cluster, &goal, &[(write, Fault::Abandon)]);
        assert_eq!(run(&mut cluster, &desired(&new.objects()), &[]), Outcome::Converged, "{write}");
    }
}

#[test]
fn a_lone_member_restarts_before_the_move_of_one_that_is_yet_to_come_back() {
    let start = copying(2).with(SET, SIZE, "2Gi");
    let mut cluster = Cluster::with(&start.objects());
    cluster.apply(&copying(1).objects());
    let leading = json!({"leader": {"exec": {"command": ["leader"]}}, "handover": {"exec": {"command": ["handover"]}}});
    let changed = copying(2).with(SET, IMAGE, "app:2").with("StatefulApp", "/spec/sets/0/adapter", "custom");
    let changed = changed.with("StatefulApp", "/spec/sets/0/custom", leading);
    // The new member is down as it starts, and again for its move.
    assert_eq!(cluster.apply(&changed.objects()), ["web-0", "web-1", "web-1"]);
    assert_eq!(each_claim(&cluster, "", "/status/capacity/storage"), ["1Gi"; 2]);
}

#[test]
fn a_plain_restart_does_not_hold_down_a_member_that_was_about_to_move() {
    let moved = copying(2).with(SET, CLASS, "offline");
    let with_logs = moved.with(SET, "/spec/volumeClaimTemplates/1", claim_template("logs"));
    let start = Cluster::with(&copying(2).objects());
    let mut marked = 0;
    for write in 0..16 {
        let mut cluster = start.clone();
        run(&mut cluster, &desired(&moved.objects()), &[(write, Fault::Abandon)]);
        let is_marked = |pod: &Object| pod.json()["metadata"]["finalizers"][0].is_string();
        marked += cluster.all("Pod").iter().filter(|pod| is_marked(pod)).count();
        assert_eq!(run(&mut cluster, &desired(&with_logs.objects()), &[]), Outcome::Converged, "{write}");
    }
    assert!(marked > 0);
}

#[test]
fn a_typo_that_waits_behind_an_earlier_growth_needs_no_move() {
    let example = copying(3).with(SET, CLASS, "offline");
    let mut cluster = Cluster::with(&example.objects());
    for size in ["2Gi", "200Ti"] {
        cluster.stall(&example.with(SET, SIZE, size).with(SET, IMAGE, "broken:1").objects());
    }
    let corrected = example.with(SET, SIZE, "2Gi");
    assert!(cluster.plan(&corrected.objects()).steps.iter().all(|step| !step.to_string().starts_with("copy-claims")));
    cluster.apply(&corrected.objects());
    assert_eq!(cluster.capacities(), ["2Gi", "2Gi", "2049Mi"]);
}
