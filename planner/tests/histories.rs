//! The promises, over generated applications, sequences of specs, interleavings and faults.
//!
//! `HISTORIES` sets how many are played, and `SEED` which ones.

#[path = "support/scenario.rs"]
mod scenario;

use std::cell::RefCell;
use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestError, TestRunner};
use scenario::{AppSpec, Edit};
use serde_json::Value;
use stsplan_planner::model::{Fault, Outcome, Trial, World};
use stsplan_planner::{Desired, Manifests, Observed, Placement, Query, plan};

/// The trials spend a third of their time in the system allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const IMAGES: &[&str] = &["app:2", "app:2", "app:2", "app:3", "broken:1", "missing:1"];

#[derive(Clone, Debug)]
struct Change {
    /// `None` goes back to the manifests before the last.
    edits: Option<Vec<Edit>>,
    /// Strikes before the apply. A pod that fails stays sick through it.
    prelude: Option<Fault>,
    faults: Vec<(usize, Fault)>,
}

#[derive(Clone, Debug)]
struct History {
    app: AppSpec,
    changes: Vec<Change>,
    seed: u64,
}

fn outside_event() -> impl Strategy<Value = Fault> {
    let victim = || 0..6u8;
    prop_oneof![
        4 => victim().prop_map(Fault::PodFails),
        3 => victim().prop_map(Fault::PodDeleted),
        1 => victim().prop_map(Fault::OutsideScale),
        1 => victim().prop_map(Fault::OutsideImage),
        1 => victim().prop_map(Fault::OutsideAnnotation),
        1 => victim().prop_map(Fault::OutsideDeletion),
    ]
}

fn change(edits: impl Strategy<Value = Option<Vec<Edit>>>) -> impl Strategy<Value = Change> {
    let fault = prop_oneof![
        3 => Just(Fault::Crash),
        3 => Just(Fault::Abandon),
        2 => Just(Fault::LostReply),
        3 => (0..12u8).prop_map(Fault::StaleRead),
        1 => Just(Fault::Unobserved),
        5 => outside_event(),
    ];
    let point = prop_oneof![2 => 0..6usize, 1 => 6..16usize];
    (edits, proptest::option::weighted(0.2, outside_event()), proptest::collection::vec((point, fault), 0..4))
        .prop_map(|(edits, prelude, faults)| Change { edits, prelude, faults })
}

fn history() -> impl Strategy<Value = History> {
    let edits = || proptest::collection::vec(scenario::edit(IMAGES), 1..4);
    let later = || change(proptest::option::weighted(0.4, edits()));
    let later = prop_oneof![5 => Just(vec![]), 4 => proptest::collection::vec(later(), 1), 1 => proptest::collection::vec(later(), 2)];
    (scenario::app(), change(edits().prop_map(Some)), later, any::<u64>()).prop_map(|(app, first, later, seed)| {
        History { app, changes: [first].into_iter().chain(later).collect(), seed }
    })
}

fn desired(objects: &[Value]) -> Desired {
    let mut manifests = Manifests::default();
    objects.iter().for_each(|object| manifests.add("generated", object.clone()).unwrap());
    Desired::new(&manifests, &Placement::new("default").app("db"), &Observed::default()).unwrap()
}

/// The stalls that the documentation lists as limits. Any other is a failure to converge.
fn excuse(trial: &Trial, app: &AppSpec, waits: &[(&'static str, String)]) -> Option<&'static str> {
    let pods = trial.world().list(&Query::all("v1", "Pod", "default"));
    let is_bad = |image: &str| !image.starts_with("app:") && !image.starts_with("outsider:");
    let bad_pods = Vec::from_iter(
        pods.iter().filter(|pod| is_bad(pod.json()["spec"]["containers"][0]["image"].as_str().unwrap())),
    );
    let is_protected = |pod: &str| {
        app.sets.iter().any(|set| {
            (0..set.partition.unwrap_or(0)).any(|index| pod == format!("{}-{}", set.name, set.start + index))
        })
    };
    let waits_for = |code: &str| waits.iter().any(|wait| wait.0 == code);
    [
        (app.sets.iter().any(|set| is_bad(set.image)), "the manifests' own image is bad"),
        (bad_pods.iter().any(|pod| is_protected(&pod.id().name)), "a broken pod is below the partition"),
        (waits_for("partition-order"), "a broken pod is out of the partition's reach"),
        (waits_for("claim-template-order"), "a pod is out while a claim template is added"),
        (waits_for("disruption-budget") && bad_pods.len() > 1, "a budget protects several running but broken pods"),
    ]
    .into_iter()
    .find_map(|(holds, excuse)| holds.then_some(excuse))
}

fn play(history: &History, counts: &mut BTreeMap<String, u64>) -> Result<(), TestCaseError> {
    let mut trial = Trial::new(World::default(), history.seed);
    let mut specs = vec![history.app.clone()];
    let mut goal = desired(&history.app.manifests());
    let mut outcome = trial.apply(&goal, &[]);
    for change in &history.changes {
        let last = &specs[specs.len() - 1];
        specs.push(change.edits.as_ref().map_or_else(|| specs[specs.len() - 2].clone(), |edits| last.edited(edits)));
        *counts.entry("spec: reverted halfway".into()).or_default() +=
            u64::from(change.edits.is_none() && outcome == Outcome::Abandoned);
        if let Some(fault) = change.prelude {
            trial.strike(fault);
        }
        goal = desired(&specs[specs.len() - 1].manifests());
        outcome = trial.apply(&goal, &change.faults);
    }
    if matches!(outcome, Outcome::Abandoned | Outcome::Stalled(_)) {
        trial.heal();
        outcome = trial.apply(&goal, &[]);
    }
    let story = || trial.history().join("\n");
    prop_assert!(trial.violation().is_none(), "{}\n{}", trial.violation().unwrap(), story());
    let end = match &outcome {
        Outcome::Stalled(waits) => {
            let excuse = excuse(&trial, &specs[specs.len() - 1], waits);
            format!(
                "stalled, as {}",
                excuse.ok_or_else(|| TestCaseError::fail(format!("stalled: {waits:?}\n{}", story())))?
            )
        }
        other => format!("{other:?}").to_lowercase(),
    };
    for (what, count) in trial.counts().iter().chain([(&format!("end: {end}"), &1)]) {
        *counts.entry(what.clone()).or_default() += count;
    }
    Ok(())
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

#[test]
fn the_promises_hold_in_every_history() {
    // A fixed number of shards, so that a seed means the same histories on any machine.
    const SHARDS: u64 = 2;
    let (histories, seed) = (setting("HISTORIES", 3000), setting("SEED", 1));
    let shard = |index: u64| {
        let cases = histories.div_ceil(SHARDS).try_into().unwrap();
        let config = Config {
            cases,
            rng_seed: RngSeed::Fixed(seed * SHARDS + index),
            failure_persistence: None,
            ..Config::default()
        };
        let counts = RefCell::default();
        let result = TestRunner::new(config).run(&history(), |history| play(&history, &mut counts.borrow_mut()));
        if let Err(TestError::Fail(reason, history)) = &result {
            panic!("{reason}\n{history:?}");
        }
        result.unwrap();
        counts.into_inner()
    };
    let mut counts: BTreeMap<String, u64> = BTreeMap::new();
    std::thread::scope(|scope| {
        for thread in Vec::from_iter((0..SHARDS).map(|index| scope.spawn(move || shard(index)))) {
            let shard: BTreeMap<String, u64> = thread.join().unwrap();
            shard.into_iter().for_each(|(what, count)| *counts.entry(what).or_default() += count);
        }
    });
    println!("{histories} histories from seed {seed}:");
    counts.iter().for_each(|(what, count)| println!("{count:>10}  {what}"));

    let seen = |prefix: &str| counts.iter().filter(|(what, count)| what.starts_with(prefix) && **count > 0).count();
    let kinds = ["action:", "fault:", "refusal:", "spec: reverted", "fallback:"].map(seen);
    assert!(kinds.iter().zip([8, 11, 5, 1, 0]).all(|(seen, least)| *seen >= least), "a generator is idle: {kinds:?}");
    assert!(counts["end: converged"] * 2 > histories, "most histories should end converged");
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_order_of_the_inputs_changes_no_byte_of_the_plan(history in history(), order in Just(Vec::from_iter(0..200usize)).prop_shuffle()) {
        let mut trial = Trial::new(World::default(), history.seed);
        trial.apply(&desired(&history.app.manifests()), &[]);
        let changed = history.app.edited(history.changes[0].edits.as_ref().unwrap()).manifests();
        trial.apply(&desired(&changed), &[((history.seed % 8) as usize, Fault::Abandon)]);
        let kinds = [("apps/v1", "StatefulSet"), ("apps/v1", "ControllerRevision"), ("v1", "Pod"), ("v1", "PersistentVolumeClaim"), ("v1", "ConfigMap")];
        let state = kinds.iter().flat_map(|(api_version, kind)| trial.world().list(&Query::all(api_version, kind, "default")));
        let state = Vec::from_iter(state.map(|object| object.json().clone()));
        let bytes = |order: &[usize]| {
            let arranged = |objects: &[Value]| Vec::from_iter(order.iter().filter_map(|index| objects.get(*index).cloned()));
            let mut observed = Observed::default();
            observed.read("state", Value::from_iter([("kind", "List".into()), ("items", Value::from(arranged(&state)))]).to_string().as_bytes()).unwrap();
            let plan = plan(&desired(&arranged(&changed)), &observed);
            serde_json::to_string(&plan).unwrap() + &plan.to_text(false) + &plan.to_markdown()
        };
        prop_assert_eq!(bytes(&order), bytes(&Vec::from_iter(0..200)));
    }
}
