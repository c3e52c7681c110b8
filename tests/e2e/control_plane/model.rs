//! The same generated changes on the model and on the real control plane. `SCENARIOS` sets how many.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};
use stsplan_planner::Query;
use stsplan_planner::model::World;
use stsplan_planner::seam::model::{Outcome, Trial};

use crate::harness::{Sandbox, setting, side_by_side};
use crate::scenario::{self, desired};

const IMAGES: &[&str] = &["app:2", "app:2", "app:3", "broken:1"];

/// For each kind: its API version, its resource, and the fields that are compared.
const COMPARED: [(&str, &str, &str, &[&str]); 6] = [
    ("v1", "Pod", "pods", &["/spec/containers/0/image", "/spec/subdomain", "/metadata/labels/tier"]),
    (
        "v1",
        "PersistentVolumeClaim",
        "persistentvolumeclaims",
        &["/spec/resources", "/status/capacity", "/metadata/ownerReferences/0/kind"],
    ),
    ("v1", "ConfigMap", "configmaps", &["/data/v"]),
    ("v1", "Secret", "secrets", &["/data"]),
    ("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", &["/spec"]),
    (
        "apps/v1",
        "StatefulSet",
        "statefulsets",
        &[
            "/spec/replicas",
            "/spec/ordinals/start",
            "/spec/selector",
            "/spec/podManagementPolicy",
            "/spec/updateStrategy",
            "/spec/persistentVolumeClaimRetentionPolicy",
            "/spec/template/spec/containers/0/image",
            "/spec/volumeClaimTemplates/0/spec/resources",
        ],
    ),
];

type Summary = BTreeMap<String, Value>;

/// One side's objects, with a count of how often each has been replaced.
#[derive(Clone, Default)]
struct Ledger(BTreeMap<String, Vec<Value>>);

impl Ledger {
    fn summary(&mut self, list: impl Fn(&str, &str, &str) -> Vec<Value>) -> Summary {
        let mut summary = BTreeMap::new();
        for (api_version, kind, resource, fields) in COMPARED {
            for object in list(api_version, kind, resource).iter().filter(|object| is_modelled(object)) {
                let name = format!("{kind} {}", object["metadata"]["name"].as_str().unwrap());
                let uids = self.0.entry(name.clone()).or_default();
                uids.push(object["metadata"]["uid"].clone());
                uids.dedup();
                let values: Vec<_> = fields.iter().map(|field| object.pointer(field)).collect();
                summary.insert(name, json!({"incarnation": uids.len(), "values": values}));
            }
        }
        summary
    }
}

/// The model pumps the planner's driver, and the history is the executor's own.
fn is_modelled(object: &Value) -> bool {
    let metadata = &object["metadata"];
    metadata["name"] != "kube-root-ca.crt" && metadata["labels"]["stsplan.dev/history"].is_null()
}

/// The model, after one of the ways in which its controllers can interleave with a change.
#[derive(Clone, Default)]
struct Modelled {
    world: World,
    ledger: Ledger,
    summary: Summary,
    exit_code: i32,
}

impl Modelled {
    fn after(&self, manifests: &[Value], seed: u64) -> Self {
        let mut trial = Trial::new(self.world.clone(), seed);
        let exit_code = match trial.apply(&desired(manifests), &[]) {
            Outcome::Converged => 0,
            Outcome::Refused => 3,
            _ => 4,
        };
        let (mut world, mut ledger) = (trial.world().clone(), self.ledger.clone());
        world.settle();
        let summary = ledger.summary(|api_version, kind, _| {
            world.list(&Query::all(api_version, kind, "default")).iter().map(|object| object.json().clone()).collect()
        });
        Self { world, ledger, summary, exit_code }
    }
}

/// Some outcomes rest on a race, such as whether a pod is back before its member leaves. The real one has to be
/// among the model's.
const INTERLEAVINGS: u64 = 4;

fn compare(seed: u64) {
    let edits = proptest::collection::vec(proptest::collection::vec(scenario::edit(IMAGES), 1..4), 3);
    let mut runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(seed), ..Config::default() });
    let (mut app, changes) = (scenario::app(), edits).new_tree(&mut runner).unwrap().current();
    let (sandbox, mut modelled, mut ledger) = (Sandbox::direct(), Modelled::default(), Ledger::default());
    for edits in [Vec::new()].iter().chain(&changes) {
        let (manifests, story) = (app.edited(edits).manifests(), format!("scenario {seed}: {edits:?} on {app:?}"));
        let outcomes: Vec<_> = (0..INTERLEAVINGS).map(|seed| modelled.after(&manifests, seed)).collect();
        let (code, expected) = (outcomes[0].exit_code, &outcomes[0].summary);
        let apply = || {
            let line = format!("stsplan apply --app db --yes --timeout {}", if code == 4 { "8s" } else { "3m" });
            let ran = sandbox.feed(&line, &manifests.iter().collect::<Vec<_>>());
            assert_eq!(ran.code, Some(code), "{story}\n{}", ran.text());
        };
        let watch = sandbox.watch();
        apply();
        // The real controllers finish in their own time, and a stalled apply may not have got as far as it can.
        for attempt in 1.. {
            let actual = ledger.summary(|_, _, resource| sandbox.list(resource));
            if let Some(outcome) = outcomes.iter().find(|outcome| outcome.summary == actual) {
                modelled = outcome.clone();
                break;
            }
            let sides = expected.keys().chain(actual.keys()).map(|name| (name, expected.get(name), actual.get(name)));
            let differences: Vec<_> = sides.filter(|(_, expected, actual)| expected != actual).collect();
            assert!(attempt < 150, "{story}\n(object, model, cluster): {differences:#?}");
            if code == 4 && attempt % 30 == 0 {
                apply();
            }
            std::thread::sleep(std::time::Duration::from_millis(200));
        }
        let gone = watch.history().gone;
        for pod in &gone {
            let departures = usize::from(!modelled.summary.contains_key(&format!("Pod {pod}")));
            let restarts = gone.iter().filter(|other| *other == pod).count() - departures;
            assert!(restarts <= 1, "{story}\n{pod} restarted twice: {gone:?}");
        }
        println!("scenario {seed}: exit {code}, {} pods gone", gone.len());
        // As a user would, drop an edit that was refused.
        app = if code == 3 { app } else { app.edited(edits) };
    }
}

#[test]
#[ignore = "needs the lab"]
fn the_model_and_the_control_plane_agree() {
    let first = setting("SEED", 1);
    side_by_side(setting("SCENARIOS", 12), 4, |index| compare((first + index) as u64));
}
