//! What is generated: an application, and a tree of commands, edits and faults.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use stsplan_planner::policy::Waiver;
use stsplan_planner::seam::model::{Fault, Tool};

use crate::scenario::{self, AppSpec, Edit, PolicySpec, RolloutSpec, SetSpec, rare};

const IMAGES: &[&str] = &[
    "app:2",
    "app:2",
    "app:2",
    "app:2",
    "app:3",
    "app:3",
    "broken:1",
    "app:3",
    "broken:1",
    "missing:1",
    "forbidden:1",
    "app:flaky",
];

/// Every rule, as the published schema lists them.
pub fn rules() -> Vec<Waiver> {
    static RULES: std::sync::LazyLock<Vec<Waiver>> = std::sync::LazyLock::new(|| {
        let schema = stsplan_planner::policy::schema();
        let rules = schema["properties"]["spec"]["properties"]["waive"]["items"]["oneOf"].as_array().unwrap();
        rules.iter().map(|rule| rule["const"].as_str().unwrap().parse().unwrap()).collect()
    });
    RULES.clone()
}

#[derive(Clone, Debug)]
pub enum Command {
    Apply(Vec<Edit>),
    /// Applies the manifests before the last.
    Revert,
    Restart,
    /// Each number picks a pod.
    Replace(Vec<usize>),
    Destroy {
        deletes_claims: bool,
    },
}

#[derive(Clone, Debug)]
pub struct Change {
    /// The history to add to, counted back from the latest. Past the first, it is the install.
    pub back: usize,
    pub command: Command,
    pub waiver: Option<Waiver>,
    /// Strikes before the command. What fails then stays so through it.
    pub prelude: Option<Fault>,
    pub faults: Vec<(usize, Fault)>,
}

#[derive(Clone, Debug)]
pub struct Tree {
    pub app: AppSpec,
    pub changes: Vec<Change>,
    pub seed: u64,
    /// With this, the application is a guard, and the tool deploys its sets.
    pub tool: Option<Tool>,
}

impl Tree {
    /// What a tool prunes is gone with no gate. So its objects stay, and only its sets change.
    pub fn guarded_from(mut self, tool: Tool) -> Self {
        let reverts_to_on_delete = self.app.sets.iter().any(|set| set.partition.is_none());
        let is_of_a_set = |edit: &Edit| {
            use Edit::*;
            let is_of_other = matches!(edit, Config(_) | Role(_) | HashedConfig(_) | ToggleBudget(_) | RenameBudget(_));
            // See "What a rollback can miss" in docs/guard.md.
            let is_ambiguous = match edit {
                ToggleSelector(_) => tool != Tool::ServerSide,
                Start(..) | ToggleClaim(_) | Partition(_, None) => tool == Tool::ClientSide,
                Partition(..) => tool == Tool::ClientSide && reverts_to_on_delete,
                _ => false,
            };
            !is_of_other && !is_ambiguous && !matches!(edit, AddOrDropSet(_))
        };
        for change in &mut self.changes {
            if let Command::Apply(edits) = &mut change.command {
                edits.retain(is_of_a_set);
            }
        }
        let policy = self.app.policy.unwrap_or(PolicySpec { budget: 1, ..PolicySpec::default() });
        self.app = AppSpec { policy: Some(policy), config: None, role: None, hashed_config: None, ..self.app };
        Self { tool: Some(tool), ..self }
    }
}

fn outside_event() -> impl Strategy<Value = Fault> {
    let victim = || 0..6u8;
    prop_oneof![
        8 => victim().prop_map(Fault::PodFails),
        6 => victim().prop_map(Fault::PodDeleted),
        2 => victim().prop_map(Fault::OutsideScale),
        2 => victim().prop_map(Fault::OutsideImage),
        2 => victim().prop_map(Fault::OutsideAnnotation),
        2 => victim().prop_map(Fault::OutsideDeletion),
        2 => victim().prop_map(Fault::OutsideOwner),
        2 => victim().prop_map(Fault::LeaderMoves),
        2 => victim().prop_map(Fault::Silence),
        4 => victim().prop_map(Fault::Unreachable),
        2 => victim().prop_map(Fault::LeaderHidden),
        2 => victim().prop_map(Fault::HooksFail),
        2 => Just(Fault::WebhookDown),
        1 => Just(Fault::FirstRelease),
        2 => Just(Fault::CopiesFail),
        2 => Just(Fault::FinalizerRemoved),
        2 => Just(Fault::NoMetrics),
    ]
}

fn edits() -> impl Strategy<Value = Vec<Edit>> {
    let which = || 0..2usize;
    let edit = prop_oneof![
        100 => scenario::edit(IMAGES),
        2 => Just(Edit::TogglePause),
        1 => which().prop_map(|set| Edit::Image(set, "rejected:1")),
        3 => which().prop_map(Edit::ToggleTypo),
        1 => scenario::set("db-1").prop_map(|set| Edit::AddOrDropSet(SetSpec { class: "missing", ..set })),
        2 => (which(), proptest::option::of(1..3u8)).prop_map(|(set, days)| Edit::Backup(set, days)),
        2 => which().prop_map(Edit::ToggleBudget),
        4 => which().prop_map(Edit::RenameBudget),
        2 => which().prop_map(Edit::CloseBudget),
        5 => role().prop_map(Edit::Role),
        3 => (0..3u8).prop_map(Edit::HashedConfig),
        2 => proptest::option::of(method()).prop_map(Edit::WhenChanged),
        10 => (which(), prop_oneof![5 => 1..4u32, 1 => Just(100)]).prop_map(|(set, cpu)| Edit::Cpu(set, cpu)),
        1 => Just(Edit::ToggleInPlace),
    ];
    let edit = edit.boxed();
    let reason = prop_oneof![
        (which(), scenario::class()).prop_map(|(set, class)| Edit::Class(set, class)),
        which().prop_map(|set| Edit::Size(set, -1)),
    ];
    let moving = (method(), reason).prop_map(|(method, reason)| vec![Edit::WhenChanged(Some(method)), reason]);
    prop_oneof![
        10 => proptest::collection::vec(edit.clone(), 1..4),
        2 => (moving, proptest::collection::vec(edit, 0..2)).prop_map(|(moving, more)| [moving, more].concat()),
    ]
}

fn method() -> impl Strategy<Value = &'static str> + Clone {
    proptest::sample::select(&["Copy", "Copy", "Resync"][..])
}

fn rollout() -> impl Strategy<Value = RolloutSpec> {
    let sometimes = || proptest::bool::weighted(0.15);
    (proptest::option::weighted(0.15, 1..3u32), sometimes(), sometimes(), sometimes())
        .prop_map(|(canary, soaks, has_window, has_metric)| RolloutSpec { canary, soaks, has_window, has_metric })
}

fn role() -> impl Strategy<Value = &'static str> {
    proptest::sample::select(&["", "", "data", "data", "main"][..])
}

fn change() -> impl Strategy<Value = Change> {
    let fault = prop_oneof![
        3 => Just(Fault::Crash),
        3 => Just(Fault::Abandon),
        2 => Just(Fault::LostReply),
        3 => (0..12u8).prop_map(Fault::StaleRead),
        1 => Just(Fault::Unobserved),
        6 => outside_event(),
        2 => Just(Fault::Sync),
        2 => (0..8u8).prop_map(Fault::Drain),
    ];
    let point = prop_oneof![4 => 0..6usize, 2 => 6..16usize, 1 => 8..40usize];
    let faults = proptest::collection::vec((point, fault), 0..4);
    let origin = prop_oneof![
        12 => (Just(usize::MAX), edits().prop_map(Command::Apply)),
        rare(9) => (0..3usize, edits().prop_map(Command::Apply)),
        rare(5) => Just((0, Command::Revert)),
        rare(1) => (0..3usize, Just(Command::Restart)),
        rare(2) => (0..3usize, proptest::collection::vec(0..8usize, 1..3).prop_map(Command::Replace)),
        1 => (0..3usize, any::<bool>().prop_map(|deletes_claims| Command::Destroy { deletes_claims })),
    ];
    let waiver = proptest::option::weighted(0.2, proptest::sample::select(rules()));
    let prelude = prop_oneof![3 => Just(None), rare(1) => outside_event().prop_map(Some)];
    (origin, waiver, prelude, faults).prop_map(|((back, command), waiver, prelude, faults)| Change {
        back,
        command,
        waiver,
        prelude,
        faults,
    })
}

pub fn tree() -> impl Strategy<Value = Tree> {
    let extras = (
        proptest::option::weighted(
            0.65,
            (scenario::policy(), rollout()).prop_map(|(it, rollout)| PolicySpec { rollout, ..it }),
        ),
        proptest::option::weighted(0.4, role()),
        proptest::option::weighted(0.2, Just(0)),
        proptest::option::weighted(0.25, method()),
        proptest::bool::weighted(0.4),
    );
    let app = (scenario::app(), extras).prop_map(|(app, (policy, role, hashed_config, method, resizes))| {
        let sizing = if resizes { vec![Edit::ToggleInPlace, Edit::Cpu(0, 1), Edit::Cpu(1, 1)] } else { Vec::new() };
        AppSpec { policy, role, hashed_config, ..app }.edited(&[Edit::WhenChanged(method)]).edited(&sizing)
    });
    let tools =
        proptest::sample::select(&[Tool::ServerSide, Tool::ServerSide, Tool::ClientSide, Tool::LastApplied][..]);
    let tool = proptest::option::weighted(if std::env::var_os("GUARDS").is_some() { 0.999 } else { 0.25 }, tools);
    (app, proptest::collection::vec(change(), 1..24), any::<u64>(), tool).prop_map(|(app, changes, seed, tool)| {
        tool.into_iter().fold(Tree { app, changes, seed, tool: None }, Tree::guarded_from)
    })
}

/// For one tree of a seed.
pub fn runner(seed: u64, number: u64, max_shrink_iters: u32) -> TestRunner {
    let rng_seed = RngSeed::Fixed(seed << 32 | number);
    TestRunner::new(Config { cases: 1, max_shrink_iters, rng_seed, failure_persistence: None, ..Config::default() })
}

pub fn trees(seed: u64) -> impl Iterator<Item = Tree> {
    let strategy = tree();
    (0..).map(move |number| strategy.new_tree(&mut runner(seed, number, 0)).unwrap().current())
}
