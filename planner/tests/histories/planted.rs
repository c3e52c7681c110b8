//! The histories have to notice each fault that is planted in the planner.

use std::sync::Mutex;
use std::time::Instant;

use stsplan_planner::policy::Waiver;
use stsplan_planner::seam::model::Bug;
use stsplan_planner::seam::model::Fault;

use crate::generator::{Change, Command, Tree, rules, trees};
use crate::history::{Counts, play};
use crate::scenario::{Edit, PolicySpec};
use crate::{on_each_core, setting};

/// A fault, the words of the failure that it has to cause, and the trees that are worth playing for it.
struct Case(Bug, &'static str, fn(&Tree) -> bool);

fn has_policy(tree: &Tree, holds: impl Fn(&PolicySpec) -> bool) -> bool {
    tree.app.policy.as_ref().is_some_and(holds)
}

fn has_adapter(tree: &Tree, adapters: &[&str]) -> bool {
    has_policy(tree, |policy| policy.adapter.is_some_and(|adapter| adapters.contains(&adapter)))
}

fn has_any_adapter(tree: &Tree) -> bool {
    has_policy(tree, |policy| policy.adapter.is_some())
}

fn edits(change: &Change, holds: impl Fn(&Edit) -> bool) -> bool {
    matches!(&change.command, Command::Apply(edits) if edits.iter().any(holds))
}

fn rolls(change: &Change) -> bool {
    edits(change, |edit| matches!(edit, Edit::Image(..)))
}

fn has_change(tree: &Tree, holds: impl Fn(&Change) -> bool) -> bool {
    tree.changes.iter().any(holds)
}

fn copies(tree: &Tree) -> bool {
    tree.app.policy.is_some() && has_change(tree, |it| edits(it, |it| matches!(it, Edit::WhenChanged(Some("Copy")))))
}

fn is_shrunk_and_reverted(tree: &Tree) -> bool {
    let shrinks = |change: &Change| {
        edits(
            change,
            |edit| matches!(edit, Edit::Replicas(0, Some(count)) if (1..tree.app.sets[0].replicas.unwrap()).contains(count)),
        )
    };
    tree.changes.windows(2).any(|pair| shrinks(&pair[0]) && matches!(pair[1].command, Command::Revert))
}

fn drops_an_owner(tree: &Tree, parity: u8) -> bool {
    let has_owner = |change: &Change| matches!(change.prelude, Some(Fault::OutsideOwner(it)) if it % 2 == parity);
    let drops =
        |it: &Change| matches!(it.command, Command::Destroy { .. }) || edits(it, |it| matches!(it, Edit::Config(None)));
    tree.app.config.is_some() && has_change(tree, |change| has_owner(change) && drops(change))
}

fn has_budget_edit(tree: &Tree, holds: fn(&Edit) -> bool) -> bool {
    tree.app.sets[0].has_budget && has_change(tree, |change| edits(change, holds) && rolls(change))
}

fn ignoring(rule: Waiver) -> Case {
    let (words, is_worth_playing): (_, fn(&Tree) -> bool) = match rule {
        Waiver::Budget => ("against the rule budget", |_| true),
        Waiver::Zone => ("against the rule zone", |tree| {
            tree.app.sets.len() > 1 && has_policy(tree, |it| it.has_zones && it.budget > 1 && it.adapter.is_none())
        }),
        Waiver::Quorum => ("against the rule quorum", |tree| {
            has_policy(tree, |it| it.quorum.is_some() && it.budget > 1 && it.adapter.is_none())
        }),
        Waiver::QuorumSize => ("against the rule quorum-size", |tree| has_policy(tree, |it| it.quorum == Some(3))),
        Waiver::UpdatedReady => {
            ("which was updated", |tree| has_change(tree, |it| it.waiver == Some(Waiver::Budget) && rolls(it)))
        }
        Waiver::ClusterHealthy => ("known", has_any_adapter),
        Waiver::MemberReady => ("is left behind", has_any_adapter),
        Waiver::FullyUpdated => ("left before", has_any_adapter),
        Waiver::Handover => ("without a handover", has_any_adapter),
        Waiver::Drain => ("without being drained", has_any_adapter),
        Waiver::Join => ("it has not joined", |tree| has_adapter(tree, &["etcd"])),
        Waiver::ScaleDownLock => ("against the rule scale-down-lock", |tree| has_policy(tree, |it| it.is_locked)),
        Waiver::Paused => ("the application is paused", |tree| has_policy(tree, |_| true)),
        Waiver::PodAdmitted => ("could not be admitted", |_| true),
        Waiver::OwnersKnown => ("which no manifest asked for", |tree| drops_an_owner(tree, 1)),
        Waiver::DisruptionBudget => {
            ("past its PodDisruptionBudget", |tree| has_budget_edit(tree, |it| matches!(it, Edit::CloseBudget(_))))
        }
        Waiver::DataElsewhere => {
            ("lost its volumes", |tree| has_change(tree, |it| matches!(it.command, Command::Replace(_))))
        }
        Waiver::NoCrash => ("against the rule no-crash", |tree| {
            has_change(tree, |it| edits(it, |it| matches!(it, Edit::Image(_, "app:flaky"))))
        }),
        Waiver::Soak => ("against the rule soak", |tree| has_policy(tree, |it| it.rollout.soaks && it.budget == 1)),
        Waiver::Canary => ("against the rule canary", |tree| has_policy(tree, |it| it.rollout.canary.is_some())),
        Waiver::Window => ("against the rule window", |tree| has_policy(tree, |it| it.rollout.has_window)),
        Waiver::Metrics => ("against the rule metrics", |tree| {
            has_policy(tree, |it| it.rollout.has_metric)
                && has_change(tree, |it| it.prelude == Some(Fault::NoMetrics) && rolls(it))
        }),
        rule => panic!("no fault is planted for the rule {rule}"),
    };
    Case(Bug::Ignores(rule.name()), words, is_worth_playing)
}

const CASES: [Case; 30] = [
    Case(Bug::StoresUnheld, "doomed by a write to its guarded set", |tree| tree.tool.is_some()),
    Case(Bug::MissesRollback, "differs from its manifest", |tree| tree.tool.is_some()),
    Case(Bug::ForgetsEvictions, "against the rule budget", |tree| {
        has_change(tree, |change| change.faults.iter().any(|(_, fault)| matches!(fault, Fault::Drain(_))))
    }),
    Case(Bug::ShrinksUnderDelete, "promise 1", |tree| tree.app.sets.iter().any(|set| set.delete_when_scaled)),
    Case(Bug::IgnoresCascade, "promise 1", |tree| drops_an_owner(tree, 0)),
    Case(Bug::ReusesRetiredClaim, "put out for good", |tree| {
        has_adapter(tree, &["redpanda"]) && is_shrunk_and_reverted(tree)
    }),
    Case(Bug::TrustsOldData, "rolled back", |tree| {
        has_adapter(tree, &["joining", "draining"]) && is_shrunk_and_reverted(tree)
    }),
    Case(Bug::DropsLastCopy, "writes were lost", |tree| {
        let is_down = |change: &Change| matches!(change.prelude, Some(Fault::PodFails(_)));
        has_any_adapter(tree)
            && has_change(tree, |it| {
                is_down(it) && edits(it, |it| matches!(it, Edit::Start(..) | Edit::AddOrDropSet(_)))
            })
    }),
    Case(Bug::RollsUnheld, "promise 2", |_| true),
    Case(Bug::TakesSilenceForNo, "promise 2", |tree| {
        has_any_adapter(tree) && has_change(tree, |it| matches!(it.prelude, Some(Fault::Unreachable(_))) && rolls(it))
    }),
    Case(Bug::NeedsNoLeader, "without a handover", |tree| {
        has_any_adapter(tree) && has_change(tree, |it| matches!(it.prelude, Some(Fault::LeaderHidden(_))) && rolls(it))
    }),
    Case(Bug::RecreatesInDoubt, "no set could be created", |tree| {
        has_change(tree, |it| it.prelude == Some(Fault::WebhookDown))
    }),
    Case(Bug::ForgetsImpliedQuorum, "against the rule quorum", |tree| {
        has_adapter(tree, &["etcd"]) && has_policy(tree, |it| it.quorum.is_none())
    }),
    Case(Bug::WritesUnderRefusal, "promise 3", |_| true),
    Case(Bug::AllowsShrink, "promise 3", |_| true),
    Case(Bug::RefusesRollback, "not deserved", |_| true),
    Case(Bug::ForgetsResume, "in maintenance", |tree| has_adapter(tree, &["redpanda", "draining"])),
    Case(Bug::AwaitsBrokenPod, "promise 4", |_| true),
    Case(Bug::NarrowsServiceFirst, "lost its endpoint", |tree| {
        tree.app.role == Some("") && has_change(tree, |it| edits(it, |it| matches!(it, Edit::Role("data"))))
    }),
    Case(Bug::PrunesBudgetLast, "promise 4", |tree| has_budget_edit(tree, |it| matches!(it, Edit::RenameBudget(_)))),
    Case(Bug::PrunesWhatIsNeeded, "needs it", |tree| {
        tree.app.hashed_config.is_some() && tree.app.sets[0].partition > Some(0)
    }),
    Case(Bug::AwaitsFailedGrowth, "promise 4", |tree| {
        let grows = |change: &Change| edits(change, |it| matches!(it, Edit::Size(_, 1)));
        has_change(tree, |it| grows(it) && edits(it, |it| matches!(it, Edit::ToggleTypo(_))))
    }),
    Case(Bug::SkipsLastPass, "lacks writes", copies),
    Case(Bug::CopiesUnderRunningPod, "lacks writes", copies),
    Case(Bug::DropsOldVolume, "promise 1", copies),
    Case(Bug::ApprovesAnything, "promise 5", |_| true),
    Case(Bug::ApprovesHarmlessWrites, "promise 5", |tree| tree.app.config.is_some()),
    Case(Bug::PlansAtRest, "promise 6", |_| true),
    Case(Bug::DependsOnOrder, "promise 7", |_| true),
    Case(Bug::ShowsSecrets, "promise 8", |tree| tree.app.config >= Some(2)),
];

const MOST_TREES: usize = 300;

/// Gives a fault the application that it needs, where that is too seldom generated to wait for.
fn suited_to(bug: Bug, mut tree: Tree) -> Tree {
    if let (Bug::DropsLastCopy, Some(policy)) = (bug, &mut tree.app.policy) {
        (policy.adapter, policy.quorum, policy.is_locked) = (Some("leading"), None, false);
        tree.app.sets.truncate(1);
        (tree.app.sets[0].replicas, tree.app.sets[0].partition) = (Some(1), Some(0));
    }
    tree
}

/// How many trees it took. The tree that fails has to pass without the fault.
fn catch(Case(bug, words, is_worth_playing): &Case) -> Option<usize> {
    let fails = |tree: &Tree| {
        let failure = bug.planted_in(|| play(tree, &mut Counts::new())).err();
        failure.is_some_and(|failure| failure.lines().next().unwrap().contains(words))
    };
    let trees = trees(setting("SEED", 1)).map(|tree| suited_to(*bug, tree));
    let mut trees = trees.filter(is_worth_playing).take(MOST_TREES);
    trees.position(|tree| fails(&tree) && play(&tree, &mut Counts::new()).is_ok()).map(|index| index + 1)
}

#[test]
fn every_planted_fault_is_caught() {
    let missed = Mutex::new(Vec::new());
    on_each_core(rules().into_iter().map(ignoring).chain(CASES), |case| {
        let start = Instant::now();
        match catch(&case) {
            Some(trees) => println!("{:?} is caught in tree {trees}, after {:.0?}", case.0, start.elapsed()),
            None => missed.lock().unwrap().push(case.0),
        }
    });
    assert_eq!(missed.into_inner().unwrap(), [], "the histories do not notice these");
}
