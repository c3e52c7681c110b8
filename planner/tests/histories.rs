//! The promises, over generated applications, sequences of specs, interleavings and faults.
//!
//! A history is an install and then one or more changes. Each generated application gets a tree of them, in which a
//! history adds one change to an earlier one. `HISTORIES` sets how many are played, and `SEED` the first seed.

#[path = "support/scenario.rs"]
mod scenario;

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Mutex;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestError, TestRunner};
use scenario::{AppSpec, Edit, desired, rare};
use serde_json::Value;
use stsplan_planner::model::{Fault, Outcome, Trial, World};
use stsplan_planner::{Observed, Query, plan};

/// The trials spend a third of their time in the system allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const IMAGES: &[&str] = &["app:2", "app:2", "app:2", "app:3", "broken:1", "missing:1"];

#[derive(Clone, Debug)]
struct Change {
    /// The history to add to, counted back from the latest. Past the first, it is the install.
    back: usize,
    /// `None` goes back to the manifests before the last.
    edits: Option<Vec<Edit>>,
    /// Strikes before the apply. A pod that fails stays sick through it.
    prelude: Option<Fault>,
    faults: Vec<(usize, Fault)>,
}

#[derive(Clone, Debug)]
struct Tree {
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
        1 => victim().prop_map(Fault::LeaderMoves),
        1 => victim().prop_map(Fault::Silence),
    ]
}

fn edits() -> impl Strategy<Value = Vec<Edit>> {
    proptest::collection::vec(scenario::edit(IMAGES), 1..4)
}

fn change() -> impl Strategy<Value = Change> {
    let fault = prop_oneof![
        3 => Just(Fault::Crash),
        3 => Just(Fault::Abandon),
        2 => Just(Fault::LostReply),
        3 => (0..12u8).prop_map(Fault::StaleRead),
        1 => Just(Fault::Unobserved),
        5 => outside_event(),
    ];
    let point = prop_oneof![2 => 0..6usize, 1 => 6..16usize];
    let faults = proptest::collection::vec((point, fault), 0..4);
    let origin = prop_oneof![
        3 => (Just(usize::MAX), edits().prop_map(Some)),
        rare(2) => (0..3usize, edits().prop_map(Some)),
        rare(1) => Just((0, None)),
    ];
    (origin, prop_oneof![4 => Just(None), rare(1) => outside_event().prop_map(Some)], faults)
        .prop_map(|((back, edits), prelude, faults)| Change { back, edits, prelude, faults })
}

fn app() -> impl Strategy<Value = AppSpec> {
    (scenario::app(), proptest::option::of(scenario::policy())).prop_map(|(app, policy)| AppSpec { policy, ..app })
}

fn tree() -> impl Strategy<Value = Tree> {
    (app(), proptest::collection::vec(change(), 1..24), any::<u64>()).prop_map(|(app, changes, seed)| Tree {
        app,
        changes,
        seed,
    })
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
    // A member is repaired on its way out only if its set has a manifest, and no partition.
    let is_beyond_repair = |pod: &str| {
        let (name, ordinal) = pod.rsplit_once('-').unwrap();
        app.sets.iter().find(|set| set.name == name).is_none_or(|set| {
            let members = set.replicas.map(|count| set.start..set.start + count);
            set.partition > Some(0) && members.is_some_and(|members| !members.contains(&ordinal.parse().unwrap()))
        })
    };
    let sets = trial.world().list(&Query::all("apps/v1", "StatefulSet", "default"));
    let members: u64 = sets.iter().filter_map(|set| set.json()["spec"]["replicas"].as_u64()).sum();
    let ready = pods.iter().filter(|pod| pod.json()["status"]["conditions"].is_array()).count() as u64;
    let waits_for = |code: &str| waits.iter().any(|wait| wait.0 == code);
    [
        (app.sets.iter().any(|set| is_bad(set.image)), "the manifests' own image is bad"),
        (bad_pods.iter().any(|pod| is_protected(&pod.id().name)), "a broken pod is below the partition"),
        (waits_for("partition-order"), "a broken pod is out of the partition's reach"),
        (waits_for("claim-template-order"), "a pod is out while a claim template is added"),
        (
            waits_for("disruption-budget") && !bad_pods.is_empty() && members > ready + 1,
            "a budget protects a running but broken pod",
        ),
        (
            waits.iter().all(|wait| wait.1.ends_with("[cluster-healthy]")) && bad_pods.len() > 1,
            "several members run but are broken",
        ),
        (
            waits.iter().all(|wait| wait.1.ends_with("[cluster-healthy]") || wait.1.ends_with("[quorum]"))
                && bad_pods.iter().any(|pod| is_beyond_repair(&pod.id().name)),
            "a broken member is to leave, but not first",
        ),
    ]
    .into_iter()
    .find_map(|(holds, excuse)| holds.then_some(excuse))
}

/// A history, as its last apply left it.
#[derive(Clone)]
struct History {
    trial: Trial,
    app: AppSpec,
    earlier_app: AppSpec,
    outcome: Outcome,
}

type Counts = BTreeMap<String, u64>;

fn add(counts: &mut Counts, more: impl IntoIterator<Item = (String, u64)>) {
    more.into_iter().for_each(|(what, count)| *counts.entry(what).or_default() += count);
}

fn play(tree: &Tree, counts: &mut Counts) -> Result<(), TestCaseError> {
    let mut trial = Trial::new(World::default(), tree.seed);
    let outcome = trial.apply(&desired(&tree.app.manifests()), &[]);
    add(counts, trial.take_counts());
    let mut histories = vec![History { trial, app: tree.app.clone(), earlier_app: tree.app.clone(), outcome }];
    for change in &tree.changes {
        let before = &histories[(histories.len() - 1).saturating_sub(change.back)];
        let app = change.edits.as_ref().map_or_else(|| before.earlier_app.clone(), |edits| before.app.edited(edits));
        let mut trial = before.trial.clone();
        if let Some(fault) = change.prelude {
            trial.strike(fault);
        }
        let outcome = trial.apply(&desired(&app.manifests()), &change.faults);
        let is_halfway_revert = change.edits.is_none() && before.outcome == Outcome::Abandoned;
        add(counts, [("spec: reverted halfway".into(), is_halfway_revert.into()), ("histories".into(), 1)]);
        let taken = trial.take_counts();
        prop_assert!(!taken.contains_key("refusal: endless-plan"), "no end:\n{}", trial.history().join("\n"));
        add(counts, taken);
        let history = History { trial, app, earlier_app: before.app.clone(), outcome };
        add(counts, [(format!("end: {}", judge(&history)?), 1)]);
        histories.push(history);
    }
    Ok(())
}

/// Whatever has happened, one more apply has to get there. Says how the history ends.
fn judge(history: &History) -> Result<String, TestCaseError> {
    let (mut trial, mut outcome) = (Cow::Borrowed(&history.trial), history.outcome.clone());
    if matches!(outcome, Outcome::Abandoned | Outcome::Stalled(_)) {
        trial.to_mut().heal();
        outcome = trial.to_mut().apply(&desired(&history.app.manifests()), &[]);
    }
    let failure = |what: String| TestCaseError::fail(format!("{what}\n{}", trial.history().join("\n")));
    match (trial.violation(), outcome) {
        (Some(violation), _) => Err(failure(violation.to_string())),
        (None, Outcome::Stalled(waits)) => match excuse(&trial, &history.app, &waits) {
            Some(excuse) => Ok(format!("stalled, as {excuse}")),
            None => Err(failure(format!("stalled: {waits:?}"))),
        },
        (None, outcome) => Ok(format!("{outcome:?}").to_lowercase()),
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

/// A seed stands for this many histories, or a few more, on any machine.
const HISTORIES_PER_SEED: u64 = 1000;

fn play_seed(seed: u64) -> Result<Counts, Box<TestError<Tree>>> {
    let counts = RefCell::new(Counts::from([("histories".into(), 0)]));
    for number in (0..).take_while(|_| counts.borrow()["histories"] < HISTORIES_PER_SEED) {
        let rng_seed = RngSeed::Fixed(seed << 32 | number);
        let config = Config {
            cases: 1,
            max_shrink_iters: setting("SHRINK", 2000) as u32,
            rng_seed,
            failure_persistence: None,
            ..Config::default()
        };
        TestRunner::new(config).run(&tree(), |tree| play(&tree, &mut counts.borrow_mut()))?;
    }
    Ok(counts.into_inner())
}

#[test]
fn the_promises_hold_in_every_history() {
    let (histories, first) = (setting("HISTORIES", 2000), setting("SEED", 1));
    let seeds = Mutex::new(first..first + histories.div_ceil(HISTORIES_PER_SEED));
    let (counts, failed) = (Mutex::new(Counts::new()), Mutex::new(Vec::new()));
    let work = || {
        for seed in std::iter::from_fn(|| seeds.lock().unwrap().next()) {
            match play_seed(seed) {
                Ok(more) => add(&mut counts.lock().unwrap(), more),
                Err(error) => {
                    match *error {
                        TestError::Fail(reason, tree) => println!("SEED={seed} fails: {reason}\n{tree:?}"),
                        TestError::Abort(reason) => println!("SEED={seed} fails: {reason}"),
                    }
                    failed.lock().unwrap().push(seed);
                }
            }
            if seed.is_multiple_of(50) {
                println!("seed {seed} is done");
            }
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    let counts = counts.into_inner().unwrap();
    counts.iter().for_each(|(what, count)| println!("{count:>10}  {what}"));
    assert_eq!(failed.into_inner().unwrap(), [0; 0], "these seeds fail");
    // One seed that is played again need not meet every kind.
    if histories <= HISTORIES_PER_SEED {
        return;
    }
    for (prefix, kinds) in
        [("action:", 9), ("fault:", 13), ("hook:", 8), ("refusal:", 7), ("spec:", 1), ("stop:", 1), ("wait:", 11)]
    {
        let seen = counts.iter().filter(|(what, count)| what.starts_with(prefix) && **count > 0).count();
        assert!(seen >= kinds, "a generator is idle: only {seen} kinds of {prefix}");
    }
    assert!(counts["end: converged"] * 2 > histories, "most histories should end converged");
}

proptest! {
    #![proptest_config(Config { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_order_of_the_inputs_changes_no_byte_of_the_plan(app in app(), edits in edits(), seed in 0..8usize, order in Just(Vec::from_iter(0..200usize)).prop_shuffle()) {
        let mut trial = Trial::new(World::default(), seed as u64);
        trial.apply(&desired(&app.manifests()), &[]);
        let changed = app.edited(&edits).manifests();
        trial.apply(&desired(&changed), &[(seed, Fault::Abandon)]);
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
