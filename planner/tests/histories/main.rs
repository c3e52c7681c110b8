//! The promises, over generated applications, sequences of commands, interleavings and faults.
//!
//! A history is an install and then one or more commands. Each generated application gets a tree of them, in which a
//! history adds one command to an earlier one. `HISTORIES` sets how many are played, and `SEED` the first seed.
//! `TREE` plays one tree of each seed, and `SHRINK` is how many tries a failure is given to get smaller.

mod generator;
mod history;
mod planted;
mod refusals;
#[path = "../support/scenario.rs"]
mod scenario;
mod stalls;

use std::cell::RefCell;
use std::sync::Mutex;

use generator::{rules, runner, tree};
use history::{Counts, add, play};
use proptest::test_runner::{TestCaseError, TestError};

/// The trials spend a third of their time in the system allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

/// A seed stands for this many histories, or a few more, on any machine.
const HISTORIES_PER_SEED: u64 = 1000;

fn on_each_core<T>(items: impl Iterator<Item = T> + Send, work: impl Fn(T) + Sync) {
    let items = Mutex::new(items);
    let worker = || std::iter::from_fn(|| items.lock().unwrap().next()).for_each(&work);
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(worker))));
}

/// The error is what to print of the first tree that fails.
fn play_seed(seed: u64) -> Result<Counts, String> {
    let counts = RefCell::new(Counts::from([("histories".into(), 0)]));
    let numbers =
        if std::env::var_os("TREE").is_some() { setting("TREE", 0)..=setting("TREE", 0) } else { 0..=u64::MAX };
    for number in numbers.take_while(|_| counts.borrow()["histories"] < HISTORIES_PER_SEED) {
        let mut runner = runner(seed, number, setting("SHRINK", 0) as u32);
        let played = runner.run(&tree(), |tree| play(&tree, &mut counts.borrow_mut()).map_err(TestCaseError::fail));
        played.map_err(|error| match error {
            TestError::Fail(reason, tree) => format!("SEED={seed} TREE={number} fails: {reason}\n{tree:?}"),
            TestError::Abort(reason) => format!("SEED={seed} TREE={number} fails: {reason}"),
        })?;
    }
    Ok(counts.into_inner())
}

#[test]
fn the_promises_hold_in_every_history() {
    let (histories, first) = (setting("HISTORIES", 2000), setting("SEED", 1));
    let (counts, failed) = (Mutex::new(Counts::new()), Mutex::new(Vec::new()));
    on_each_core(first..first + histories.div_ceil(HISTORIES_PER_SEED), |seed| {
        match play_seed(seed) {
            Ok(more) => return add(&mut counts.lock().unwrap(), more),
            Err(failure) => println!("{failure}"),
        }
        failed.lock().unwrap().push(seed);
    });
    let counts = counts.into_inner().unwrap();
    counts.iter().for_each(|(what, count)| println!("{count:>10}  {what}"));
    assert_eq!(failed.into_inner().unwrap(), [0; 0], "these seeds fail");
    // One seed that is played again need not meet every kind, and nor need a few adapters.
    if histories <= HISTORIES_PER_SEED || std::env::var_os("ADAPTERS").is_some() {
        return;
    }
    for (prefix, kinds) in [
        ("action:", 13),
        ("command:", 6),
        ("eviction:", 3),
        ("fault:", 24),
        ("hook:", 8),
        ("refusal:", 8),
        ("stop:", 1),
        ("tool:", 3),
        ("wait:", 14),
        ("waiver:", rules().len()),
    ] {
        let seen = counts.iter().filter(|(what, count)| what.starts_with(prefix) && **count > 0).count();
        assert!(seen >= kinds, "a generator is idle: only {seen} kinds of {prefix}");
    }
    assert!(counts["end: converged"] * 2 > histories, "most histories should end converged");
}
