//! The commands that have no manifests.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use stsplan_planner::seam::model::{Fault, Outcome};
use stsplan_planner::seam::observation::learn;
use stsplan_planner::seam::{Present, Reply, Target};
use stsplan_planner::{Desired, Observed, Request, Verb};

use crate::adapters::{run_by, running};
use crate::manifests::*;
use crate::{ALL_THREE, Cluster, desired};

impl Cluster {
    /// What a command makes of the application that has this set or pod.
    pub fn command<T>(&mut self, target: &str, make: impl FnOnce(&Present<'_>, Target<'_>) -> T) -> T {
        let (target, mut observed) = (Target::parse(target).unwrap(), Observed::default());
        for query in target.queries("default") {
            let objects = self.0.list(&query);
            learn(&mut observed, Reply::List(query, objects));
        }
        let unchanged = target.application("default", &observed).unwrap();
        make(&Present::new(&unchanged, &self.observe(&unchanged).0), target)
    }

    fn resizing(&mut self) -> Desired {
        self.command("web", |present, web| present.resizing(&web, &["2Gi".into()]).unwrap())
    }

    fn restarting(&mut self, target: &str) -> Desired {
        self.command(target, |present, target| present.restarting(&[target]).unwrap())
    }

    pub fn pause(&mut self) {
        let write = self.command("web", |present, _| present.pausing("a test").unwrap());
        self.0.send(&write).unwrap();
    }
}

fn managed_and_not(web: &Value) -> [Cluster; 2] {
    let mut unmanaged = Cluster::default();
    let body = web.with("/metadata/namespace", "default");
    let id = stsplan_planner::Object::new(body.clone()).unwrap().id().clone();
    unmanaged.0.send_as("helm", &Request::new(Verb::Apply, id, body)).unwrap();
    unmanaged.0.settle();
    [Cluster::with(&[web]), unmanaged]
}

/// All that tells whose a set is, and how it rolls.
fn standing(cluster: &Cluster) -> Value {
    let managers = cluster.each("StatefulSet", "/metadata/managedFields");
    let managers: BTreeSet<_> = managers[0].as_array().unwrap().iter().map(|it| it["manager"].to_string()).collect();
    let fields = ["/metadata/labels", "/metadata/annotations", "/spec/updateStrategy/type", RETENTION];
    let values = fields.map(|field| cluster.each("StatefulSet", field).pop().filter(|it| *it != json!({})));
    json!([managers, values, cluster.all("ConfigMap").len()])
}

/// Gives `go_on` the cluster after the command has been killed at each of its writes, with the pods that went down.
fn after_each_death(start: &Cluster, command: impl Fn(&mut Cluster) -> Desired, go_on: impl Fn(Cluster, Vec<String>)) {
    for write in 0.. {
        let mut cluster = start.clone();
        let desired = command(&mut cluster);
        match cluster.run(&desired, &[(write, Fault::Abandon)]) {
            (Outcome::Abandoned, down) => go_on(cluster, down),
            (outcome, _) => return assert!(outcome == Outcome::Converged && write > 3, "{outcome:?} at {write}"),
        }
    }
}

#[test]
fn a_resize_ends_the_same_wherever_it_is_killed() {
    for class in ["standard", "offline"] {
        for start in managed_and_not(&set("web").with(CLASS, class).with(RETENTION, deleting_claims())) {
            after_each_death(&start, Cluster::resizing, |mut cluster, mut down| {
                let rest = cluster.command("web", |present, _| present.unfinished_command());
                for desired in rest.into_iter().chain([cluster.clone().resizing()]) {
                    let (outcome, more) = cluster.run(&desired, &[]);
                    assert_eq!(outcome, Outcome::Converged);
                    down.extend(more);
                }
                assert_eq!(cluster.capacities(), ["2Gi"; 3]);
                assert_eq!((cluster.claims(), standing(&cluster)), (start.claims(), standing(&start)));
                assert_eq!(down, if class == "offline" { &ALL_THREE[..] } else { &[] });
            });
        }
    }
}

#[test]
fn an_abort_at_any_point_leaves_a_whole_set_and_restarts_no_more() {
    let commands: [fn(&mut Cluster) -> Desired; 2] = [Cluster::resizing, |cluster| cluster.restarting("web")];
    for start in managed_and_not(&set("web").with(RETENTION, deleting_claims())) {
        for command in commands {
            after_each_death(&start, command, |mut cluster, _| {
                let abort = cluster.command("web", |present, _| present.aborting());
                assert_eq!(cluster.run(&abort, &[]), (Outcome::Converged, vec![]));
                assert_eq!((cluster.claims(), standing(&cluster)), (start.claims(), standing(&start)));
                let rest = cluster.command("web", |present, _| present.left_alone());
                assert_eq!(cluster.plan_for(&rest).steps, []);
            });
        }
    }
}

#[test]
fn an_abort_says_so_if_a_sick_member_keeps_the_set_held() {
    let held = std::cell::Cell::new(0);
    after_each_death(&Cluster::with(&[&set("web")]), Cluster::resizing, |mut cluster, _| {
        cluster.0.settle();
        let is_held = cluster.each("StatefulSet", "/spec/updateStrategy/type") == ["OnDelete"];
        cluster.fail("web-1");
        let abort = cluster.command("web", |present, _| present.aborting());
        assert_eq!(cluster.plan_for(&abort).warnings.iter().any(|it| it.code == "stays-held"), is_held);
        held.update(|count| count + u32::from(is_held));
    });
    assert!(held.get() > 0);
}

#[test]
fn a_restart_that_is_run_again_replaces_no_pod_twice_and_leaves_other_sets_alone() {
    for start in managed_and_not(&set("web")) {
        after_each_death(
            &start,
            |cluster| cluster.restarting("web"),
            |mut cluster, down| {
                let rest = cluster.command("web", |present, _| present.unfinished_command());
                let more = rest.map(|rest| cluster.run(&rest, &[]).1).unwrap_or_default();
                let all = [down, more].concat();
                assert!(all.is_empty() || all == ALL_THREE, "{all:?}");
                assert_eq!(standing(&cluster), standing(&start));
            },
        );
    }
    let mut cluster = Cluster::with(&[&set("web"), &set("other")]);
    let one = cluster.restarting("other-1");
    assert_eq!(cluster.run(&one, &[]), (Outcome::Converged, vec!["other-1".into()]));
}

#[test]
fn a_pause_at_any_point_lets_no_more_pods_go_down_until_it_is_resumed() {
    let changed = set("web").with(IMAGE, "app:2").with(SIZE, "2Gi");
    after_each_death(
        &Cluster::with(&[&set("web")]),
        |_| desired(&[&changed]),
        |mut cluster, down| {
            cluster.pause();
            assert_eq!(cluster.try_apply(&[&changed], &[]).1, [""; 0]);
            assert_eq!(cluster.all("StatefulSet").len(), 1);
            let resumed = cluster.command("web", |present, _| present.resuming(desired(&[&changed])));
            let (outcome, more) = cluster.run(&resumed, &[]);
            assert_eq!((outcome, [down, more].concat()), (Outcome::Converged, ALL_THREE.map(String::from).into()));
            assert!(cluster.command("web", |present, _| present.pause().is_none()));
        },
    );
}

#[test]
fn a_handover_moves_the_lead_unless_every_member_leads() {
    let mut brokers = running(&run_by("redpanda", 3), "web-1");
    let handover = brokers.command("web-1", |present, pod| present.handing_over(&pod).unwrap());
    assert_eq!(brokers.plan_for(&handover).refusals[0].code, "cannot-hand-over");
    for adapter in ["etcd", "redis-sentinel"] {
        let mut cluster = running(&run_by(adapter, 3), "web-1");
        let handover = cluster.command("web-1", |present, pod| present.handing_over(&pod).unwrap());
        let plan = cluster.plan_for(&handover);
        assert_eq!(plan.steps[0].to_string(), "hook Pod/web-1 (handover)", "{adapter}");
        assert_eq!(cluster.run(&handover, &[]), (Outcome::Converged, vec![]), "{adapter}");
        assert_ne!(cluster.each("Database", "/spec/leader"), ["web-1"], "{adapter}");
        assert_eq!(cluster.steps(&run_by(adapter, 3).objects()), [""; 0], "{adapter}");
    }
}

#[test]
fn a_record_of_50_000_objects_fits_its_config_map_and_is_read_back() {
    let mut cluster = Cluster::with(&[&set("web")]);
    let text = |cluster: &Cluster| cluster.each("ConfigMap", "/data/record.json")[0].as_str().unwrap().to_owned();
    let objects: Vec<_> = (0..50_000).map(|number| object("v1", "ServiceAccount", &format!("a-{number}"))).collect();
    let all = desired(&objects.iter().chain([&set("web")]).collect::<Vec<_>>());
    let write = cluster.observe(&all).1.record.unwrap();
    cluster.0.send(&write).unwrap();
    assert!(text(&cluster).len() < 512 << 10 && text(&cluster).contains("\"formatVersion\":3"));
    assert_eq!(cluster.refusals(&[&set("web")]), [""; 0]);
}
