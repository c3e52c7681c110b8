//! Starting members on empty volumes: `replace`, and moves by Resync.

use serde_json::{Value, json};
use stsplan_planner::policy::Waiver;
use stsplan_planner::seam::model::{Fault, Outcome, Tool, Trial};
use stsplan_planner::{App, Approval, Desired, Object, Plan, seam};

use crate::adapters::{SET, run_by, run_until, running};
use crate::manifests::*;
use crate::{Cluster, desired};

pub const WHEN_CHANGED: &str = "/spec/sets/0/claims/whenChanged";

pub fn replacing(cluster: &mut Cluster, pods: &[&str]) -> Desired {
    let app = App::new("web", "default").unwrap();
    Desired::replaced(app.clone(), pods, &cluster.observe(&seam::desired::unchanged(app)).0).unwrap()
}

#[track_caller]
pub fn run(cluster: &mut Cluster, goal: &Desired, faults: &[(usize, Fault)]) -> Outcome {
    let mut trial = Trial::new(cluster.0.clone(), 0);
    let outcome = trial.apply(goal, faults);
    assert_eq!(trial.violation(), None, "{:#?}", trial.history());
    cluster.0 = trial.world().clone();
    cluster.0.settle();
    outcome
}

fn steps(cluster: &mut Cluster, goal: &Desired) -> Vec<String> {
    cluster.plan_for(goal).steps.iter().map(ToString::to_string).collect()
}

/// Of the claims that members use, or with `.old-` of those that keep their old volumes.
pub fn each_claim(cluster: &Cluster, infix: &str, pointer: &str) -> Vec<Value> {
    let claims = cluster.all("PersistentVolumeClaim").into_iter();
    let picked =
        claims.filter(|it| if infix.is_empty() { !it.id().name.contains('.') } else { it.id().name.contains(infix) });
    picked.map(|claim| claim.json().pointer(pointer).cloned().unwrap_or_default()).collect()
}

fn has_a_marked_pod(cluster: &Cluster) -> bool {
    cluster.all("Pod").iter().any(|pod| pod.json()["metadata"]["finalizers"].is_array())
}

#[test]
fn a_destroy_warns_of_the_drain_that_a_replace_has_begun() {
    let mut cluster = Cluster::with(&run_by("opensearch", 3).objects());
    let goal = replacing(&mut cluster, &["web-2"]);
    let is_warned = |cluster: &mut Cluster| {
        let plan = cluster.plan_for(&Desired::destroyed(App::new("web", "default").unwrap()));
        plan.warnings.iter().any(|it| it.code == "hook-owed")
    };
    assert!(!is_warned(&mut cluster));
    run(&mut cluster, &goal, &[(2, Fault::Abandon)]);
    assert!(is_warned(&mut cluster));
}

#[test]
fn a_member_that_has_left_for_good_stays_marked_while_another_sets_recreate_keeps_its_adapter_silent() {
    let example = run_by("etcd", 3)
        .and(set("other").with(REPLICAS, 0).with("/metadata/annotations/argocd.argoproj.io~1sync-wave", "-1"));
    let mut cluster = Cluster::with(&example.objects());
    let goal = replacing(&mut cluster, &["web-2"]);
    let stop_before = |writes: usize| {
        let mut cluster = cluster.clone();
        run(&mut cluster, &goal, &[(writes, Fault::Abandon)]);
        cluster
    };
    let mut cluster = (0..10).map(stop_before).find(has_a_marked_pod).unwrap();
    let recreated = example.with("StatefulSet/other", "/spec/podManagementPolicy", "Parallel");
    assert_eq!(run(&mut cluster, &desired(&recreated.objects()), &[]), Outcome::Converged);
}

#[test]
fn a_replaced_member_goes_through_the_hooks_that_its_application_has() {
    for (adapter, expected) in [
        ("etcd", "(handover), (drain), bounce, replace-claims, (join)"),
        ("redis-sentinel", "(handover), bounce, replace-claims"),
        ("opensearch", "(drain), bounce, replace-claims, (undrain)"),
        ("redpanda", "(drain), bounce, replace-claims"),
    ] {
        let mut cluster = running(&run_by(adapter, 3), "web-1");
        let goal = replacing(&mut cluster, &["pod/web-1"]);
        assert_eq!(steps(&mut cluster, &goal).join(", ").replace(" Pod/web-1", "").replace("hook ", ""), expected);
        assert_eq!(run(&mut cluster, &goal, &[]), Outcome::Converged);
        assert_eq!(cluster.steps(&run_by(adapter, 3).objects()), [""; 0]);
    }
}

#[test]
fn a_replace_that_is_run_again_after_a_crash_replaces_no_member_twice() {
    let start = running(&run_by("etcd", 3), "web-0");
    for write in 0.. {
        let mut cluster = start.clone();
        let goal = replacing(&mut cluster, &["web-0", "web-2"]);
        if run(&mut cluster, &goal, &[(write, Fault::Abandon)]) == Outcome::Converged {
            return assert!(write > 40, "{write}");
        }
        let goal = replacing(&mut cluster, &["web-0", "web-2"]);
        assert_eq!(run(&mut cluster, &goal, &[]), Outcome::Converged);
        assert_eq!(each_claim(&cluster, ".old-", "/status/phase"), ["Bound"; 2], "{write}");
    }
}

#[test]
fn a_replace_needs_another_member_that_is_up_to_date_or_a_waiver() {
    let mut cluster = running(&run_by("redis-sentinel", 2), "web-0");
    cluster.fail("web-0");
    let goal = replacing(&mut cluster, &["web-1"]);
    assert_eq!(cluster.plan_for(&goal).refusals[0].code, "data-elsewhere");
    let plan = cluster.plan_for(&goal.waiving(Waiver::DataElsewhere));
    assert!(plan.to_text(false).contains("Pod/web-1: starts without all that is in data-web-1"));

    let goal = replacing(&mut cluster, &["web-0"]);
    assert_eq!(run(&mut cluster, &goal, &[]), Outcome::Converged);
}

#[test]
fn no_member_gives_up_its_volumes_for_a_class_that_is_missing() {
    let codes = |plan: Plan| plan.refusals.iter().map(|it| it.code).collect::<Vec<_>>();
    let mut cluster = running(&run_by("etcd", 3), "web-0");
    let moved = run_by("etcd", 3).with("StatefulApp", WHEN_CHANGED, "Resync").with(SET, CLASS, "missing");
    assert_eq!(codes(cluster.plan(&moved.objects())), ["not-found"]);

    cluster.edit(SET, 0, CLASS, "missing");
    let goal = replacing(&mut cluster, &["web-1"]);
    assert_eq!(codes(cluster.plan_for(&goal)), ["not-found"]);
}

#[test]
fn a_plan_that_only_restarts_a_member_approves_no_move() {
    let mut cluster = running(&run_by("etcd", 3), "web-0");
    let roll = Approval::of(&cluster.plan(&run_by("etcd", 3).with(SET, IMAGE, "app:2").objects()));
    let goal = replacing(&mut cluster, &["web-1"]);
    let unapproved: Vec<_> = cluster.plan_for(&goal).steps.into_iter().filter(|step| !roll.allows(step)).collect();
    assert_eq!(
        unapproved.iter().map(ToString::to_string).collect::<Vec<_>>(),
        ["hook Pod/web-1 (drain)", "replace-claims Pod/web-1"]
    );
}

#[test]
fn a_lone_member_restarts_and_gets_peers_before_it_is_emptied() {
    let one = run_by("redis-sentinel", 1).with("StatefulApp", WHEN_CHANGED, "Resync");
    let three = one.with(SET, REPLICAS, 3).with(SET, IMAGE, "app:2").with(SET, CLASS, "offline");
    let mut cluster = Cluster::with(&one.objects());
    cluster.apply(&three.objects());
    assert_eq!(each_claim(&cluster, "", "/spec/storageClassName"), ["offline"; 3]);
}

#[test]
fn a_member_that_starts_empty_does_not_come_back_on_its_claim_of_a_former_template() {
    let one_claim = run_by("etcd", 3).with("StatefulApp", "/spec/sets/0/claims/whenScaled", "Retire");
    let two_claims = one_claim.with(SET, "/spec/volumeClaimTemplates/1", claim_template("logs"));
    let mut cluster = Cluster::with(&two_claims.objects());
    cluster.apply(&one_claim.objects());
    assert_eq!(cluster.plan(&two_claims.objects()).refusals, []);
    let goal = replacing(&mut cluster, &["web-1"]);
    assert_eq!(run(&mut cluster, &goal, &[]), Outcome::Converged);
    let refusals = cluster.plan(&two_claims.objects()).refusals;
    assert_eq!(
        Vec::from_iter(refusals.iter().map(|it| (it.code, &*it.target.name))),
        [("claim-retired", "logs-web-1")]
    );
}

#[test]
fn a_restart_gives_a_member_its_share_back_before_another_set_rolls() {
    let member = |name| json!({"name": name, "adapter": "redis-cluster", "cluster": "c"});
    let example = Example(vec![set("a"), set("web"), policy(json!({"sets": [member("a"), member("web")]}))]);
    let mut cluster = running(&example, "web-0");
    let resync = example.with("StatefulApp", "/spec/sets/1/claims/whenChanged", "Resync");
    let moved = Example(vec![set("a"), set("web").with(CLASS, "fixed"), resync.0[2].clone()]);
    run_until(&mut cluster, &moved, "hook Pod/web-2 (drain)");
    let app = App::new("web", "default").unwrap();
    let restart = seam::desired::restarted(app.clone(), &cluster.observe(&seam::desired::unchanged(app)).0);
    assert_eq!(steps(&mut cluster, &restart)[..2], ["hook Pod/web-2 (undrain)", "hook StatefulSet/web (rebalance)"]);
    assert_eq!(run(&mut cluster, &restart, &[]), Outcome::Converged);
}

#[test]
fn the_eviction_of_a_member_that_is_about_to_move_passes_the_gates() {
    let mut start = Cluster::with(&run_by("opensearch", 3).objects());
    let goal = replacing(&mut start, &["web-1"]);
    for write in 0..8 {
        assert_eq!(run(&mut start.clone(), &goal, &[(write, Fault::Drain(0))]), Outcome::Converged, "{write}");
    }
}

#[test]
fn a_claim_that_a_replace_has_made_from_a_mistyped_size_is_made_anew() {
    let example = run_by("etcd", 3).with("StatefulApp", "/spec/guard", true);
    let guard = desired(&example.without(SET).objects()).instance("the guard");
    let mut trial = Trial::new(Cluster::default().0, 0);
    let deploy = |trial: &mut Trial, size: &str| {
        let set = set("web").with(SIZE, size).with("/metadata/namespace", "default");
        assert!(trial.deploy(&guard, Tool::ServerSide, &[Object::new(set).unwrap()]).is_ok());
        trial.apply(&guard, &[])
    };
    assert_eq!(deploy(&mut trial, "1Gi"), Outcome::Converged);
    let replace = replacing(&mut Cluster(trial.world().clone()), &["web-2"]);
    let mut unbound = 0;
    for write in 0..10 {
        let mut trial = trial.clone();
        trial.apply(&replace, &[(write, Fault::Abandon)]);
        assert_ne!(deploy(&mut trial, "200Ti"), Outcome::Converged);
        unbound += usize::from(each_claim(&Cluster(trial.world().clone()), "", "/status/phase")[2] == "Pending");
        assert_eq!((deploy(&mut trial, "2Gi"), trial.violation()), (Outcome::Converged, None), "{write}");
    }
    assert!(unbound > 0);
}

#[test]
fn a_member_that_has_not_joined_and_is_to_leave_holds_up_no_roll() {
    let example = run_by("redis-cluster", 3);
    let mut cluster = running(&example, "web-0");
    let goal = replacing(&mut cluster, &["web-1"]).waiving(Waiver::Join);
    assert_ne!(run(&mut cluster, &goal, &[]), Outcome::Converged);
    cluster.apply(&run_by("redis-cluster", 1).with(SET, IMAGE, "app:2").objects());
}

#[test]
fn a_replace_ends_an_earlier_one_that_has_drained_the_only_other_member() {
    for adapter in ["redpanda", "etcd", "opensearch"] {
        let mut start = running(&run_by(adapter, 2), "web-1");
        let first = replacing(&mut start, &["web-0"]);
        for write in 2..12 {
            let mut cluster = start.clone();
            run(&mut cluster, &first, &[(write, Fault::Abandon)]);
            let second = replacing(&mut cluster, &["web-1"]);
            assert_eq!(run(&mut cluster, &second, &[]), Outcome::Converged, "{adapter} {write}");
        }
    }
}

#[test]
fn a_member_that_returns_to_be_emptied_is_drained_only_if_its_cluster_has_it() {
    let example = run_by("redis-cluster", 4).with("StatefulApp", WHEN_CHANGED, "Resync");
    let mut cluster = running(&example, "web-0");
    let moved = example.with(SET, CLASS, "offline");
    cluster.apply(&moved.with(SET, REPLICAS, 3).objects());
    let plan = cluster.plan(&moved.objects()).to_text(false);
    assert!(plan.contains("take it out of the cluster, if it is still in it"), "{plan}");
    assert_eq!(run(&mut cluster, &desired(&moved.objects()), &[]), Outcome::Converged);
    assert_eq!(each_claim(&cluster, "", "/spec/storageClassName"), ["offline"; 4]);
}

#[test]
fn a_member_that_is_drained_out_of_turn_is_not_restarted_before_it_leaves() {
    let calls = ["joined", "join", "drained", "drain"].map(|name| (name, json!({"exec": {"command": [name]}})));
    let example = run_by("custom", 4).with("StatefulApp", "/spec/sets/0/custom", Value::from_iter(calls));
    let start = running(&example, "web-0");
    let shrunk = desired(&example.with(SET, REPLICAS, 2).with(SET, IMAGE, "app:2").objects());
    for write in 1..4 {
        let mut cluster = start.clone();
        let goal = replacing(&mut cluster, &["web-2"]);
        run(&mut cluster, &goal, &[(write, Fault::Abandon)]);
        assert_eq!(run(&mut cluster, &shrunk, &[]), Outcome::Converged, "{write}");
    }
}

#[test]
fn a_member_is_resumed_after_its_restart_wherever_its_move_comes() {
    let example = run_by("redpanda", 4).with("StatefulApp", WHEN_CHANGED, "Resync");
    let changed = example.with(SET, CLASS, "offline").with(SET, "/spec/volumeClaimTemplates/1", claim_template("logs"));
    let steps = running(&example, "web-0").steps(&changed.objects());
    for pod in ["web-0", "web-1", "web-2", "web-3"] {
        let restart = steps.iter().position(|step| *step == format!("bounce Pod/{pod}")).unwrap();
        assert_eq!(steps[restart + 1], format!("hook Pod/{pod} (resume)"), "{steps:#?}");
    }
}

#[test]
fn a_drained_member_is_not_stopped_while_no_other_could_vouch_for_its_data() {
    let mut cluster = running(&run_by("etcd", 2), "web-1");
    let goal = replacing(&mut cluster, &["web-0"]);
    cluster.edit("Database", 0, "/spec/members/web-0", Value::Null);
    cluster.edit("Pod", 0, "/status/conditions", json!([]));
    cluster.edit("Pod", 1, "/status", json!({"phase": "Pending"}));
    let pass = cluster.observe(&goal.waiving(Waiver::Budget).waiving(Waiver::UpdatedReady)).1;
    assert_eq!(pass.waiting_on.iter().map(|it| it.code).collect::<Vec<_>>(), ["last-copy"]);
}

#[test]
fn a_canary_that_has_not_joined_and_is_to_leave_is_not_waited_for() {
    let mut cluster = running(&run_by("redis-cluster", 4), "web-0");
    let goal = replacing(&mut cluster, &["web-2"]).waiving(Waiver::Join);
    assert_ne!(run(&mut cluster, &goal, &[]), Outcome::Converged);
    let changed = run_by("redis-cluster", 2).with(SET, IMAGE, "app:2").with("StatefulApp", "/spec/rollout/canary", 1);
    let (waits, _) = cluster.stall(&changed.objects());
    assert!(waits.ends_with("until it is resumed [canary]"), "{waits}");
}

#[test]
fn a_claim_that_was_never_bound_is_made_anew_though_its_member_is_due_to_move() {
    let example = run_by("opensearch", 1).with("StatefulApp", WHEN_CHANGED, "Resync");
    let mut cluster = Cluster::with(&example.objects());
    let with_logs = |example: &Example, size: &str| {
        let logs = claim_template("logs").with("/spec/resources/requests/storage", size);
        example.with(SET, "/spec/volumeClaimTemplates/1", logs)
    };
    cluster.stall(&with_logs(&example, "200Ti").objects());
    cluster.apply(&with_logs(&example.with(SET, CLASS, "offline").with(SET, REPLICAS, 3), "1Gi").objects());
    assert_eq!(each_claim(&cluster, "", "/status/phase"), ["Bound"; 6]);
}

#[test]
fn a_member_that_is_back_before_its_replace_has_ended_is_shown_in_the_next_roll() {
    let (old, new) = (run_by("redis-sentinel", 3), run_by("redis-sentinel", 3).with(SET, IMAGE, "app:2"));
    let mut start = running(&old, "web-0");
    let goal = replacing(&mut start, &["web-1"]);
    let mut early_returns = 0;
    for write in 0..20 {
        let mut cluster = start.clone();
        run(&mut cluster, &goal, &[(write, Fault::Abandon)]);
        let has_new_claims = each_claim(&cluster, "", "/metadata/uid") != start.claims()
            && each_claim(&cluster, "", "/status/phase") == ["Bound"; 3];
        if has_new_claims && has_a_marked_pod(&cluster) {
            cluster.suffer(Fault::FinalizerRemoved);
            cluster.0.settle();
            let steps = cluster.steps(&new.objects());
            early_returns += 1;
            assert!(steps.contains(&"bounce Pod/web-1".into()), "{write}: {steps:?}");
        }
    }
    assert!(early_returns > 0);
}

#[test]
fn a_refusal_does_not_wait_for_ever_to_join_a_member_whose_volume_can_not_be_had() {
    let example = run_by("redis-cluster", 3);
    let mut cluster = running(&example, "web-0");
    cluster.edit(SET, 0, SIZE, "200Ti");
    let goal = replacing(&mut cluster, &["web-1"]);
    assert!(matches!(run(&mut cluster, &goal, &[]), Outcome::Stalled(_)));
    let refused = example.with(SET, CLASS, "offline");
    assert_eq!(run(&mut cluster, &desired(&refused.objects()), &[]), Outcome::Refused);
    assert_eq!(run(&mut cluster, &desired(&example.objects()), &[]), Outcome::Converged);
}

#[test]
fn a_waiver_leaves_the_undrain_of_an_interrupted_replace_to_a_later_run() {
    let example = run_by("opensearch", 3);
    let (mut start, goal) = (Cluster::with(&example.objects()), desired(&example.objects()));
    let (replace, waiving) = (replacing(&mut start, &["web-1"]), goal.clone().waiving(Waiver::Drain));
    let mut debts = 0;
    for write in 0..24 {
        let mut cluster = start.clone();
        run(&mut cluster, &replace, &[(write, Fault::Abandon)]);
        run(&mut cluster, &waiving, &[]);
        if cluster.plan_for(&waiving).warnings.iter().any(|it| it.code == "hook-owed") {
            assert_eq!(steps(&mut cluster, &goal), ["hook Pod/web-1 (undrain)"], "{write}");
            debts += 1;
        }
        assert_eq!(run(&mut cluster, &goal, &[]), Outcome::Converged, "{write}");
        for state in ["isDraining", "isDrained"] {
            assert_eq!(cluster.each("Database", &format!("/spec/members/web-1/{state}")), [false], "{write}");
        }
    }
    assert!(debts > 0);
}

#[test]
fn a_pod_that_has_not_joined_moves_only_once_a_member_is_back() {
    let example = run_by("etcd", 2);
    let mut cluster = running(&example, "web-1");
    let replace = replacing(&mut cluster, &["web-0"]).waiving(Waiver::Join);
    run(&mut cluster, &replace, &[]);
    cluster.patch_as("kubectl", SET, 0, Value::Null.with(REPLICAS, 1));
    cluster.0.settle();
    let moved = desired(&example.with("StatefulApp", WHEN_CHANGED, "Resync").with(SET, CLASS, "fixed").objects());
    let Outcome::Stalled(waits) = run(&mut cluster, &moved, &[]) else { panic!("it has not stalled") };
    assert_eq!(waits[0].0, "last-copy");
    cluster.patch_as("kubectl", SET, 0, Value::Null.with(REPLICAS, 2));
    assert_eq!(run(&mut cluster, &moved, &[]), Outcome::Converged);
}
