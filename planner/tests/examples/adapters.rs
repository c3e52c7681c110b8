//! Health gates and hooks, on the model's application.

use serde_json::{Value, json};
use stsplan_planner::model::rehearse;
use stsplan_planner::policy::Waiver;
use stsplan_planner::seam;
use stsplan_planner::seam::model::{Fault, Outcome};
use stsplan_planner::{App, Approval, Desired, Manifests, Observed, Placement, plan};

use crate::manifests::*;
use crate::{ALL_THREE, Cluster, desired};

pub const SET: &str = "StatefulSet";

pub fn run_by(adapter: &str, members: u32) -> Example {
    Example(vec![set("web").with(REPLICAS, members), policy(json!({"sets": [{"name": "web", "adapter": adapter}]}))])
}

pub fn running(example: &Example, leader: &str) -> Cluster {
    let mut cluster = Cluster::with(&example.objects());
    cluster.edit("Database", 0, "/spec/leader", leader);
    cluster
}

/// Goes on with a change until a step has been taken.
pub fn run_until(cluster: &mut Cluster, example: &Example, step: &str) {
    let goal = desired(&example.objects());
    let mut passes = std::iter::repeat_with(|| {
        cluster.0.settle();
        cluster.pass(&goal)
    });
    assert!(passes.by_ref().take(30).any(|steps| steps.iter().any(|it| it == step)));
}

#[test]
fn followers_go_first_and_the_leader_last_after_a_handover() {
    let mut cluster = running(&run_by("etcd", 3), "web-1");
    let changed = run_by("etcd", 3).with(SET, IMAGE, "app:2");
    let roll = ["bounce Pod/web-2", "bounce Pod/web-0", "hook Pod/web-1 (handover)", "bounce Pod/web-1"];
    assert_eq!(cluster.steps(&changed.objects())[1..5], roll);
    assert_eq!(cluster.apply(&changed.objects()), ["web-2", "web-0", "web-1"]);
}

#[test]
fn the_set_that_has_the_leader_goes_last() {
    let sets =
        json!([{"name": "a", "adapter": "etcd", "cluster": "c"}, {"name": "b", "adapter": "etcd", "cluster": "c"}]);
    let example = Example(vec![set("a").with(REPLICAS, 2), set("b").with(REPLICAS, 1), policy(json!({"sets": sets}))]);
    assert_eq!(running(&example, "a-1").apply(&example.with(SET, IMAGE, "app:2").objects()), ["b-0", "a-0", "a-1"]);
}

#[test]
fn a_restart_has_the_gates_of_the_last_policy_applied() {
    let mut cluster = running(&run_by("etcd", 3), "web-2");
    let app = App::new("web", "default").unwrap();
    let (observed, _) = cluster.observe(&seam::desired::unchanged(app.clone()));
    let steps = cluster.plan_for(&seam::desired::restarted(app, &observed)).steps;
    assert_eq!(steps[2].to_string(), "hook Pod/web-2 (handover)");
}

#[test]
fn unknown_health_blocks_until_that_one_rule_is_waived() {
    let mut cluster = running(&run_by("opensearch", 3), "web-0");
    cluster.edit("Database", 0, "/spec/isSilent", true);
    let changed = run_by("opensearch", 3).with(SET, IMAGE, "app:2");
    let wait = "StatefulSet/web: the application's health is not known: it does not answer [cluster-healthy]";
    assert!(cluster.plan(&changed.objects()).to_text(false).contains(wait));
    assert_eq!(cluster.stall(&changed.objects()), (wait.into(), vec![]));

    assert_eq!(cluster.pass(&desired(&changed.objects()).waiving(Waiver::Budget)), [""; 0]);
    assert_eq!(cluster.pass(&desired(&changed.objects()).waiving(Waiver::ClusterHealthy)), ["bounce Pod/web-2"]);
}

#[test]
fn a_ready_pod_that_has_not_caught_up_halts_the_roll() {
    let (mut cluster, changed) =
        (running(&run_by("opensearch", 3), "web-0"), run_by("opensearch", 3).with(SET, IMAGE, "app:2"));
    run_until(&mut cluster, &changed, "bounce Pod/web-2");
    cluster.0.settle();
    cluster.edit("Database", 0, "/spec/members/web-2/synced", "an earlier pod");
    let (_, pass) = cluster.observe(&desired(&changed.objects()));
    assert!(
        pass.only_waits()
            && (pass.waiting_on[0].code, &*pass.waiting_on[0].target.name) == ("member-not-ready", "web-2")
    );
}

#[test]
fn health_gates_do_not_hold_a_member_that_is_down_or_is_the_only_one() {
    for (members, image) in [(3, "missing:1"), (1, "app:1")] {
        let example = run_by("opensearch", members);
        let mut cluster = running(&example, "web-0");
        cluster.try_apply(&example.with(SET, IMAGE, image).objects(), &[]);
        cluster.edit("Database", 0, "/spec/isSilent", true);
        run_until(&mut cluster, &example.with(SET, IMAGE, "app:2"), &format!("bounce Pod/web-{}", members - 1));
    }
}

#[test]
fn a_revert_replaces_the_member_that_a_bad_template_keeps_out_of_the_cluster() {
    let example = run_by("etcd", 3);
    let mut cluster = running(&example, "web-0");
    assert_eq!(cluster.stall(&example.with(SET, IMAGE, "broken:1").objects()).1, ["web-2"]);
    assert_eq!(cluster.apply(&example.objects()), [""; 0]);
}

#[test]
fn a_broken_pod_is_repaired_before_a_ready_one_that_has_not_caught_up() {
    let example = run_by("opensearch", 3).and(budget("web", 1));
    let mut cluster = running(&example, "web-0");
    cluster.stall(&example.with(SET, IMAGE, "broken:1").objects());
    cluster.edit("Database", 0, "/spec/members/web-1/synced", "an earlier pod");
    let steps = cluster.steps(&example.with(SET, IMAGE, "app:2").objects());
    assert_eq!(steps[1..3], ["bounce Pod/web-2", "bounce Pod/web-1"]);
}

#[test]
fn members_are_drained_one_at_a_time_and_only_once_the_rest_are_updated() {
    let mut cluster = running(&run_by("opensearch", 4), "web-0");
    let changed = run_by("opensearch", 2).with(SET, IMAGE, "app:2");
    let leaving = |pod: &str| {
        [format!("hook Pod/{pod} (drain)"), format!("scale-down {SET}/web ({pod})"), format!("hook Pod/{pod} (forget)")]
    };
    let steps = cluster.steps(&changed.objects());
    assert_eq!(steps[1..3], ["bounce Pod/web-1", "bounce Pod/web-0"]);
    assert_eq!(steps[3..9], [leaving("web-3"), leaving("web-2")].concat());
    cluster.apply(&changed.objects());
}

#[test]
fn a_drain_is_cancelled_by_a_revert_and_even_by_manifests_that_are_refused() {
    let four = run_by("redpanda", 4);
    let mut draining = running(&four, "web-0");
    run_until(&mut draining, &run_by("redpanda", 3), "hook Pod/web-3 (drain)");
    assert_eq!(draining.steps(&four.objects()), ["hook Pod/web-3 (undrain)"]);
    for (example, outcome) in [(four.clone(), Outcome::Converged), (four.with(SET, CLASS, "fixed"), Outcome::Refused)] {
        let mut cluster = draining.clone();
        assert_eq!(cluster.each("Database", "/spec/members/web-3/isDraining"), [true]);
        assert_eq!(cluster.try_apply(&example.objects(), &[]), (outcome, vec![]));
        assert_eq!(cluster.each("Database", "/spec/members/web-3/isDraining"), [false]);
    }
}

/// tidb-operator, pull request 26
#[test]
fn a_new_member_never_starts_on_a_removed_ones_data_wherever_the_scale_down_stopped() {
    let (four, three) = (run_by("etcd", 4), run_by("etcd", 3));
    let (start, discarding) =
        (running(&four, "web-3"), four.with("StatefulApp", "/spec/sets/0/claims/whenReused", "Delete"));
    let mut was_removed = Vec::new();
    for point in 0..12 {
        let mut cluster = start.clone();
        cluster.try_apply(&three.objects(), &[(point, Fault::Abandon)]);
        let is_removed = cluster.each("Database", "/spec/members/web-3") == [Value::Null];
        was_removed.push(is_removed);
        assert_eq!(cluster.clone().try_apply(&four.objects(), &[]).0 == Outcome::Refused, is_removed);
        cluster.apply(&discarding.objects());
        assert_eq!(cluster.claims()[3] != start.claims()[3], is_removed);
    }
    assert!(was_removed.contains(&true) && was_removed.contains(&false));
}

#[test]
fn a_departure_retires_the_claims_of_templates_that_have_gone() {
    let (logs, plain) = ("/spec/volumeClaimTemplates/1", run_by("etcd", 4));
    let with_logs = plain.with(SET, logs, claim_template("logs"));
    let retired = "/metadata/annotations/stsplan.dev~1retired";
    for changes in [vec![run_by("etcd", 3)], vec![plain.clone(), run_by("etcd", 3)]] {
        let mut cluster = running(&with_logs, "web-0");
        changes.iter().for_each(|example| drop(cluster.apply(&example.objects())));
        let marks = cluster.each("PersistentVolumeClaim", retired);
        assert_eq!(marks.iter().map(|it| !it.is_null()).collect::<Vec<_>>(), [false, false, false, true].repeat(2));

        // Only a claim that the new member would get is in its way.
        cluster.apply(&plain.with("StatefulApp", "/spec/sets/0/claims/whenReused", "Delete").objects());
        assert_eq!(cluster.each("PersistentVolumeClaim", retired)[7], "true");
        assert_eq!(cluster.refusals(&with_logs.objects()), ["claim-retired"]);
    }
}

#[test]
fn a_drain_is_finished_though_an_outsider_has_added_a_member_above_it() {
    let (mut cluster, three) = (running(&run_by("opensearch", 4), "web-0"), run_by("opensearch", 3));
    run_until(&mut cluster, &three, "hook Pod/web-3 (drain)");
    let scale = json!({"spec": {"replicas": 5}});
    cluster.0.send_as("outsider", &stsplan_planner::Request::patch(&cluster.all(SET)[0], scale)).unwrap();
    cluster.0.settle();
    assert_eq!(cluster.steps(&three.objects())[..2], ["hook Pod/web-3 (drain)", "hook Pod/web-4 (drain)"]);
    cluster.apply(&three.objects());
}

#[test]
fn a_drained_member_does_not_hold_up_the_restarts_that_it_waits_for() {
    let mut cluster = running(&run_by("redis-cluster", 3), "web-1");
    let moved = run_by("redis-cluster", 2).with(SET, "/spec/ordinals/start", 1);
    run_until(&mut cluster, &moved, "hook Pod/web-0 (drain)");
    cluster.apply(&moved.with(SET, "/spec/volumeClaimTemplates/1", claim_template("logs")).objects());
    assert_eq!(cluster.each("Pod", "/metadata/name"), ["web-1", "web-2"]);
}

#[test]
fn a_later_sets_drain_is_finished_or_cancelled_before_an_earlier_one_rolls() {
    let sets = ["a", "b"].map(|name| json!({"name": name, "adapter": "opensearch", "cluster": "c"}));
    let order = json!([{"name": "StatefulSet/b", "after": ["StatefulSet/a"]}]);
    let example = Example(vec![set("a"), set("b"), policy(json!({"sets": sets, "objects": order}))]);
    let (mut cluster, smaller) = (running(&example, "a-0"), example.with("StatefulSet/b", REPLICAS, 2));
    run_until(&mut cluster, &smaller, "hook Pod/b-2 (drain)");
    for (goal, pods) in [(smaller, 5), (example, 6)] {
        let mut cluster = cluster.clone();
        assert_eq!(cluster.apply(&goal.with("StatefulSet/a", IMAGE, "app:2").objects()), ["a-2", "a-1", "a-0"]);
        assert_eq!(cluster.all("Pod").len(), pods);
    }
}

#[test]
fn a_move_of_all_ordinals_keeps_the_member_that_the_new_ones_grow_from() {
    for (from, to, bridge) in [(0, 3, "web-2"), (3, 0, "web-3")] {
        let at = |start: u32| run_by("etcd", 3).with(SET, "/spec/ordinals/start", start);
        let mut cluster = running(&at(from), bridge);
        cluster.fail(bridge);
        let steps = cluster.steps(&at(to).objects());
        assert_eq!(steps.iter().find(|step| step.starts_with("scale")).unwrap(), "scale-up StatefulSet/web");
    }
    let mut cluster = running(&run_by("etcd", 4), "web-0");
    run_until(&mut cluster, &run_by("etcd", 3), "hook Pod/web-3 (drain)");
    let refusals = cluster.plan(&run_by("etcd", 3).with(SET, "/spec/ordinals/start", 4).objects()).refusals;
    assert_eq!(refusals.iter().map(|it| it.code).collect::<Vec<_>>(), ["ordinals-jump"]);
}

#[test]
fn a_wait_for_health_says_why_a_member_is_out() {
    let sets = ["a", "b"].map(|name| json!({"name": name, "adapter": "redis-sentinel", "cluster": "c"}));
    let rules = policy(json!({"sets": sets, "budget": {"maxUnavailable": 2}}));
    let mut cluster = Cluster::with(&[&set("a"), &set("b"), &rules]);
    cluster.edit("Database", 0, "/spec/leader", "b-0");
    cluster.fail("b-2");
    let (waits, down) = cluster.stall(&[&set("a").with(IMAGE, "app:2"), &set("b"), &rules]);
    assert!(waits.starts_with("Pod/b-2: not ready") && waits.ends_with("[cluster-healthy]"), "{waits}");
    assert_eq!(down, [""; 0]);
}

#[test]
fn a_single_member_that_is_to_leave_waits_for_its_successor() {
    let mut cluster = running(&run_by("opensearch", 1), "web-0");
    let moved = run_by("opensearch", 1).with(SET, "/spec/ordinals/start", 1).with(SET, IMAGE, "app:2");
    assert_eq!(cluster.steps(&moved.objects())[1..3], ["scale-up StatefulSet/web", "hook Pod/web-0 (drain)"]);
    cluster.apply(&moved.objects());
}

#[test]
fn a_set_with_a_partition_is_emptied_only_after_the_set_that_takes_its_place_is_made() {
    let sets = ["old", "new"].map(|name| json!({"name": name, "adapter": "redis-sentinel", "cluster": "c"}));
    let old = set("old").with(REPLICAS, 1).with(PARTITION, 1);
    let mut cluster = Cluster::with(&[&old, &policy(json!({"sets": sets[..1]}))]);
    let order = json!([{"name": "StatefulSet/new", "after": ["StatefulSet/old"]}]);
    let goal = [&old.with(REPLICAS, 0), &set("new"), &policy(json!({"sets": sets, "objects": order}))];
    assert_eq!(cluster.steps(&goal)[1..3], ["create StatefulSet/new", "scale-down StatefulSet/old (old-0)"]);
    cluster.apply(&goal);
}

#[test]
fn a_handover_is_undone_when_a_cluster_that_was_scaled_to_nothing_comes_back() {
    let three = run_by("redpanda", 3);
    let mut cluster = running(&three, "web-0");
    run_until(&mut cluster, &three.with(SET, IMAGE, "app:2"), "hook Pod/web-2 (handover)");
    cluster.apply(&run_by("redpanda", 0).objects());
    assert_eq!(cluster.steps(&three.objects()), ["scale-up StatefulSet/web", "hook Pod/web-2 (resume)"]);
    cluster.apply(&three.objects());
    assert_eq!(cluster.each("Database", "/spec/members/web-2/inMaintenance"), [false]);
}

#[test]
fn a_member_that_has_yet_to_join_a_later_set_does_not_hold_up_an_earlier_one() {
    let spec = json!({
        "sets": [{"name": "b", "adapter": "redis-cluster"}],
        "objects": [{"name": "StatefulSet/b", "after": ["StatefulSet/a"]}],
    });
    let (first, second) = (set("a"), set("b").with(REPLICAS, 4));
    let mut cluster = Cluster::with(&[&first, &set("b"), &policy(spec.clone())]);
    cluster.pass(&desired(&[&first, &second, &policy(spec.clone())]));
    cluster.0.settle();
    assert_eq!(cluster.apply(&[&first.with(IMAGE, "app:2"), &second, &policy(spec)]), ["a-2", "a-1", "a-0"]);
}

#[test]
fn voters_are_added_one_at_a_time_but_those_that_an_outsider_took_away_come_straight_back() {
    let mut cluster = running(&run_by("etcd", 3), "web-0");
    let steps =
        ["scale-up StatefulSet/web", "hook Pod/web-3 (join)", "scale-up StatefulSet/web", "hook Pod/web-4 (join)"];
    assert_eq!(cluster.steps(&run_by("etcd", 5).objects()), steps);
    cluster.apply(&run_by("etcd", 5).objects());
    assert_eq!(cluster.refusals(&run_by("etcd", 2).objects()), ["quorum-size"]);

    let scale = json!({"spec": {"replicas": 2}});
    cluster.0.send_as("outsider", &stsplan_planner::Request::patch(&cluster.all(SET)[0], scale)).unwrap();
    cluster.0.settle();
    cluster.edit("Database", 0, "/spec/isSilent", true);
    cluster.stall(&run_by("etcd", 5).objects());
    assert_eq!(cluster.all("Pod").len(), 5);
}

#[test]
fn a_cluster_that_is_scaled_to_nothing_is_not_drained() {
    let mut cluster = running(&run_by("redis-cluster", 3), "web-0");
    let leaving = ALL_THREE.map(|pod| format!("scale-down {SET}/web ({pod})"));
    assert_eq!(cluster.steps(&run_by("redis-cluster", 0).objects()), leaving);
}

#[test]
fn an_approval_covers_the_handover_of_any_member_that_it_lets_go_and_no_other_drain() {
    let mut cluster = running(&run_by("etcd", 4), "web-0");
    let changed = run_by("etcd", 4).with(SET, IMAGE, "app:2");
    let approval = Approval::of(&cluster.plan(&changed.objects()));
    cluster.edit("Database", 0, "/spec/leader", "web-3");
    let steps = cluster.plan(&changed.objects()).steps;
    assert!(steps.iter().any(|step| step.to_string() == "hook Pod/web-3 (handover)"));
    assert!(steps.iter().all(|step| approval.allows(step)));
    let shrink = cluster.plan(&run_by("etcd", 3).objects()).steps;
    assert!(shrink[1].to_string() == "hook Pod/web-3 (drain)" && !approval.allows(&shrink[1]));
    assert!(shrink[0].to_string() == "hook Pod/web-3 (handover)" && !Approval::default().allows(&shrink[0]));
}

#[test]
fn a_snapshot_keeps_what_the_application_said() {
    let mut cluster = running(&run_by("etcd", 3), "web-2");
    let goal = desired(&run_by("etcd", 3).with(SET, IMAGE, "app:2").objects());
    let (live, mut saved) = (cluster.observe(&goal).0, Observed::default());
    saved.read("snapshot", live.snapshot(&goal).to_string().as_bytes()).unwrap();
    assert_eq!(plan(&goal, &saved).steps[3].to_string(), "hook Pod/web-2 (handover)");
    assert_eq!(rehearse(&goal, &saved).violation(), None);
}

#[test]
fn every_example_installs_and_rolls_on_the_model() {
    for name in ["redis-cluster", "redis-sentinel", "etcd", "opensearch", "redpanda", "tidb", "custom"] {
        let example = Example::read(name).with("StatefulApp", "/metadata/name", "web");
        let mut cluster = Cluster::with(&example.objects());
        let members = cluster.all("Pod").len();
        assert_eq!(cluster.apply(&example.with(SET, IMAGE, "app:2").objects()).len(), members, "{name}");

        let (mut manifests, path) =
            (Manifests::default(), format!("{}/../fixtures/{name}/app.yaml", env!("CARGO_MANIFEST_DIR")));
        manifests.read(name, &std::fs::read(path).unwrap()).unwrap();
        Desired::new(&manifests, &Placement::new("default"), &Observed::default()).unwrap();
    }
}

/// Goes on with a change until the set has its new claim template, and no pod has been replaced for that.
fn add_claim_template(cluster: &mut Cluster, example: &Example, set: usize) {
    let has_logs = |cluster: &Cluster| {
        cluster.each(SET, "/spec/volumeClaimTemplates").get(set).is_some_and(|it| it.to_string().contains("logs"))
    };
    while !has_logs(cluster) {
        cluster.0.settle();
        cluster.0.pass_time(5);
        cluster.pass(&desired(&example.objects()));
    }
    cluster.0.settle();
}

#[test]
fn a_broken_pod_that_lacks_a_claim_is_repaired_though_the_pod_above_it_is_missing() {
    let good = run_by("redis-cluster", 2).with(SET, "/spec/podManagementPolicy", "Parallel");
    let mut cluster = running(&good, "web-1");
    cluster.stall(&good.with(SET, IMAGE, "broken:1").objects());
    let widened = good.with(SET, "/spec/volumeClaimTemplates/1", claim_template("logs"));
    add_claim_template(&mut cluster, &widened, 0);
    cluster.suffer(Fault::PodDeleted(1));
    cluster.0.settle();
    assert_eq!(cluster.each("Pod", "/spec/containers/0/image"), ["broken:1"]);
    cluster.apply(&widened.objects());
    assert_eq!(cluster.each("Pod", "/spec/containers/0/image"), ["app:1"; 2]);
}

#[test]
fn a_dropped_set_retires_no_claim_that_its_pod_has_yet_to_get() {
    let own = |name| json!({"name": name, "adapter": "etcd", "cluster": "c"});
    let bare = set("b").with("/spec/volumeClaimTemplates", Value::Null);
    let both = Example(vec![set("a"), bare, policy(json!({"sets": [own("a"), own("b")]}))]);
    let mut cluster = running(&both, "a-0");
    let widened = both.with("StatefulSet/b", "/spec/volumeClaimTemplates", json!([claim_template("logs")]));
    add_claim_template(&mut cluster, &widened, 1);
    let rest = [&set("a"), &policy(json!({"sets": [own("a")]}))];
    let mut of_last = cluster.steps(&rest);
    of_last.retain(|step| step.contains("b-2"));
    assert_eq!(of_last, ["hook Pod/b-2 (drain)", "scale-down StatefulSet/b (b-2)"]);
    cluster.apply(&rest);
}

/// A cluster of one, in a set of three.
fn with_two_strangers() -> Cluster {
    let mut cluster = running(&run_by("redis-cluster", 1), "web-0");
    cluster.edit(SET, 0, REPLICAS, 3);
    cluster.edit(SET, 0, "/metadata/generation", 2);
    cluster.0.settle();
    cluster
}

#[test]
fn a_member_that_has_never_joined_and_is_next_to_leave_is_not_restarted() {
    let (mut cluster, changed) = (with_two_strangers(), run_by("redis-cluster", 1).with(SET, IMAGE, "app:2"));
    run_until(&mut cluster, &changed, "scale-down StatefulSet/web (web-2)");
    let generation = cluster.each(SET, "/metadata/generation").remove(0);
    cluster.edit(SET, 0, "/status/observedGeneration", generation);
    assert_eq!(cluster.pass(&desired(&changed.objects())), ["scale-down StatefulSet/web (web-2)"]);
    assert_eq!(cluster.apply(&changed.objects()), ["web-0"]);
}

#[test]
fn a_leader_does_not_hand_over_to_members_that_have_never_joined() {
    let waived = run_by("redis-cluster", 1).with("StatefulApp", "/spec/waive", json!(["member-ready"]));
    assert_eq!(with_two_strangers().apply(&waived.with(SET, IMAGE, "app:2").objects()), ["web-0"]);
}

#[test]
fn a_budget_does_not_protect_a_drained_pod_that_keeps_the_next_from_being_made() {
    let four = run_by("redis-cluster", 4).and(budget("web", 1));
    let (mut cluster, moved) =
        (running(&four, "web-3"), four.with(SET, REPLICAS, 3).with(SET, "/spec/ordinals/start", 1));
    // The model's drain takes two calls.
    (0..2).for_each(|_| run_until(&mut cluster, &moved, "hook Pod/web-0 (drain)"));
    let widened = moved.with(SET, "/spec/volumeClaimTemplates/1", claim_template("logs"));
    add_claim_template(&mut cluster, &widened, 0);
    cluster.suffer(Fault::PodDeleted(1));
    cluster.apply(&widened.objects());
    assert_eq!(cluster.each("Pod", "/metadata/name"), ["web-1", "web-2", "web-3"]);
}

#[test]
fn a_budget_that_a_stranded_pod_has_spent_is_told_with_that_cause() {
    let waived = Example(vec![set("web"), budget("web", 1), policy(json!({"waive": ["budget"]}))]);
    let mut cluster = Cluster::with(&waived.objects());
    let widened = waived.with(SET, "/spec/volumeClaimTemplates/1", claim_template("logs"));
    add_claim_template(&mut cluster, &widened, 0);
    cluster.suffer(Fault::PodDeleted(2));
    let (waits, _) = cluster.stall(&widened.with("StatefulApp", "/spec/waive/1", "updated-ready").objects());
    assert!(
        waits.contains("Pod/web-2: not ready, and a new claim template") && waits.contains("budget web"),
        "{waits}"
    );
    cluster.apply(&waived.objects());
}

#[test]
fn a_member_that_was_drained_for_good_comes_back_through_a_recreate() {
    let four = run_by("etcd", 4).with(SET, RETENTION, deleting_claims());
    let mut cluster = running(&four, "web-0");
    run_until(&mut cluster, &four.with(SET, REPLICAS, 3), "hook Pod/web-3 (drain)");
    cluster.apply(&four.with(SET, "/spec/podManagementPolicy", "Parallel").objects());
}
