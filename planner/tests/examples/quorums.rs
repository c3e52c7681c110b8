//! Quorums. The table is that of the OpenSearch master plans of Verrazzano's monitoring operator.

use serde_json::{Value, json};
use stsplan_planner::policy::Waiver;
use stsplan_planner::{App, Desired};

use crate::manifests::*;
use crate::{Cluster, desired};

/// Sets of these sizes, all in one quorum with a minimum of 3.
fn voters(sizes: &[(&str, u32)]) -> Example {
    let names: Vec<_> = sizes.iter().map(|(name, _)| name).collect();
    let sets = sizes.iter().map(|(name, size)| set(name).with(REPLICAS, *size));
    Example(sets.collect()).and(policy(json!({"quorums": [{"name": "masters", "sets": names, "minSize": 3}]})))
}

/// The steps but for a change of the policy, or else the refusals.
fn outcome(live: &[(&str, u32)], wanted: &[(&str, u32)]) -> Vec<String> {
    let mut cluster = if live.is_empty() { Cluster::default() } else { Cluster::with(&voters(live).objects()) };
    let destroyed = || Desired::destroyed(App::new("web", "default").unwrap());
    let plan = cluster.plan_for(&if wanted.is_empty() { destroyed() } else { desired(&voters(wanted).objects()) });
    let steps = plan.steps.iter().filter(|step| step.target.kind != "StatefulApp").map(ToString::to_string);
    steps.chain(plan.refusals.iter().map(|refusal| format!("refuse: {}", refusal.message))).collect()
}

#[test]
fn the_eleven_rows_of_the_reference_table() {
    type Sizes = &'static [(&'static str, u32)];
    let below = "refuse: quorum \"masters\" would go from 3 members to";
    let rows: [(Sizes, Sizes, &[&str]); 11] = [
        (&[], &[("foo", 1), ("bar", 2)], &["create StatefulSet/bar", "create StatefulSet/foo"]),
        (&[("foo", 0)], &[("foo", 3)], &["scale-up StatefulSet/foo"]),
        (&[("foo", 1)], &[("foo", 1)], &[]),
        (&[("foo", 1)], &[("foo", 3)], &["scale-up StatefulSet/foo"]),
        (&[("foo", 1)], &[("bar", 1)], &["refuse: the only member of quorum \"masters\" would be lost"]),
        (&[("foo", 1)], &[], &["scale-down StatefulSet/foo (foo-0)", "delete StatefulSet/foo"]),
        (&[("foo", 1), ("bar", 2)], &[("foo", 1), ("bar", 2)], &[]),
        (&[("foo", 1), ("bar", 2)], &[("foo", 1)], &[&format!("{below} 1, below its minimum of 3")]),
        (
            &[("foo", 1), ("bar", 2)],
            &[],
            &[
                "scale-down StatefulSet/bar (bar-1)",
                "scale-down StatefulSet/bar (bar-0)",
                "delete StatefulSet/bar",
                "scale-down StatefulSet/foo (foo-0)",
                "delete StatefulSet/foo",
            ],
        ),
        (&[("foo", 3)], &[("foo", 4)], &["scale-up StatefulSet/foo"]),
        (&[("foo", 3)], &[("foo", 2)], &[&format!("{below} 2, below its minimum of 3")]),
    ];
    for (live, wanted, expected) in rows {
        assert_eq!(outcome(live, wanted), expected, "{live:?} to {wanted:?}");
    }
}

#[test]
fn a_single_member_with_a_new_template_is_bounced_before_others_are_added() {
    let mut cluster = Cluster::with(&voters(&[("foo", 1)]).objects());
    let three = voters(&[("foo", 3)]).with("StatefulSet", IMAGE, "app:2");
    assert_eq!(cluster.steps(&three.objects())[1..3], ["bounce Pod/foo-0", "scale-up StatefulSet/foo"]);
    assert_eq!(cluster.warnings(&three.objects()), ["no-disruption-budget", "outage"]);
    cluster.apply(&three.objects());
}

#[test]
fn the_references_flaws_are_not_inherited() {
    let leaves = |ordinal: u32| format!("scale-down StatefulSet/foo (foo-{ordinal})");
    assert_eq!(outcome(&[("foo", 6)], &[("foo", 3)]), [5, 4, 3].map(leaves));
    assert_eq!(outcome(&[("foo", 2)], &[("foo", 2)]), [""; 0]);

    let mut cluster = Cluster::with(&voters(&[("foo", 5)]).objects());
    ["foo-1", "foo-2", "foo-3", "foo-4"].into_iter().for_each(|pod| cluster.fail(pod));
    assert_eq!(cluster.refusals(&voters(&[("foo", 1)]).objects()), ["quorum-size"]);
}

#[test]
fn a_set_can_be_replaced_by_another_of_the_same_quorum() {
    let steps = outcome(&[("foo", 3)], &[("bar", 3)]);
    assert_eq!((&*steps[0], &*steps[4]), ("create StatefulSet/bar", "delete StatefulSet/foo"));
}

#[test]
fn a_quorum_that_leaves_the_policy_along_with_its_set_still_holds_until_it_is_waived() {
    let mut cluster = Cluster::with(&voters(&[("foo", 1), ("bar", 2)]).objects());
    let objects = [&set("foo").with(REPLICAS, 1), &policy(Value::Null)];
    assert_eq!(cluster.refusals(&objects), ["quorum-size"]);
    assert_eq!(cluster.plan_for(&desired(&objects).waiving(Waiver::QuorumSize)).refusals, []);
}

#[test]
fn no_budget_takes_a_quorum_below_its_majority() {
    let lavish = voters(&[("foo", 1), ("bar", 2)]).with("StatefulApp", "/spec/budget/maxUnavailable", 3);
    let mut cluster = Cluster::with(&lavish.objects());
    cluster.fail("bar-0");
    let changed = lavish.with("StatefulSet/foo", IMAGE, "app:2");
    assert_eq!(cluster.warnings(&changed.objects()), ["no-disruption-budget"; 2]);
    let expected = "Pod/foo-0: without it, quorum \"masters\" would have 1 of 3 members ready [quorum]; \
                    Pod/bar-0: not ready: phase Running [quorum]";
    assert_eq!(cluster.stall(&changed.objects()), (expected.into(), vec![]));
}

#[test]
fn the_only_member_of_a_cluster_does_not_hand_over_to_the_rest_of_its_quorum() {
    let rules =
        policy(json!({"sets": [{"name": "a", "adapter": "etcd"}], "quorums": [{"name": "q", "sets": ["a", "b"]}]}));
    let mut cluster = Cluster::with(&[&set("a").with(REPLICAS, 1), &set("b"), &rules]);
    assert_eq!(cluster.apply(&[&set("a").with(REPLICAS, 1).with(IMAGE, "app:2"), &set("b"), &rules]), ["a-0"]);
}
