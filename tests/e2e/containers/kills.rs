//! `kill -9` during a grow-and-roll of a set that deletes its claims. `ROUNDS` sets how often, and
//! `BUSY_THREADS` the load on the CPU.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::{image, running};
use crate::harness::{Sandbox, eventually, setting, side_by_side};
use crate::manifests::{IMAGE, RETENTION, SIZE, With, deleting_claims};

/// A grow-and-roll of three pods prints this many lines for its writes.
const PROGRESS_LINES: usize = 11;

fn round(number: usize, reverts: bool) {
    let sandbox = Sandbox::direct();
    let old = running("web")
        .with(RETENTION, deleting_claims())
        .with("/spec/podManagementPolicy", ["OrderedReady", "Parallel"][number % 2]);
    let new = old.with(SIZE, "2Gi").with(IMAGE, image(2));
    sandbox.try_apply(&[&old]).exits(0);
    let (claims, watch) = (sandbox.claims(), sandbox.watch());

    // Most of the time goes in waiting, so the moments are spread over the writes, and then over what follows each.
    let (lines, delay) = (number * 4 % PROGRESS_LINES, [0, 5, 20, 60, 200, 700][number % 6]);
    let mut apply = sandbox.start_apply(&[&new]);
    while apply.stderr().matches("s [").count() < lines && !apply.has_ended() {
        std::thread::sleep(Duration::from_millis(2));
    }
    std::thread::sleep(Duration::from_millis(delay));
    let first = apply.kill();

    let goal = if reverts { &old } else { &new };
    let second = sandbox.try_apply(&[goal]);
    let story = format!("round {number}:\n{}\n{}", first.text(), second.text());
    let history = watch.history();
    assert_eq!(second.code, Some(0), "{story}");
    assert_eq!(sandbox.claims(), claims, "{story}");
    assert!(history.most_down <= 1, "{story}");
    assert_eq!(sandbox.images(), [goal.pointer(IMAGE).unwrap().as_str().unwrap(); 3], "{story}");
    assert_eq!(sandbox.get("statefulsets/web").pointer(RETENTION), Some(&deleting_claims()), "{story}");
    if !reverts {
        assert_eq!(history.gone, ["web-2", "web-1", "web-0"], "{story}");
        eventually("the claims have grown", || sandbox.capacities() == ["2Gi"; 3]);
    }
    sandbox.feed("stsplan plan --app web --detailed-exitcode", &[goal]).exits(0);
    println!(
        "round {number}: {} after {lines} writes and {delay} ms",
        if first.code.is_none() { "killed" } else { "ended" }
    );
}

fn rounds(reverts: bool) {
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for _ in 0..setting("BUSY_THREADS", 1) {
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    std::hint::spin_loop()
                }
            });
        }
        let rounds = scope.spawn(|| side_by_side(setting("ROUNDS", 4), 4, |number| round(number, reverts))).join();
        is_over.store(true, Ordering::Relaxed);
        assert!(rounds.is_ok(), "a round failed");
    });
}

#[test]
#[ignore = "needs a cluster"]
fn one_more_apply_finishes_the_change() {
    rounds(false);
}

#[test]
#[ignore = "needs a cluster"]
fn the_old_spec_takes_the_change_back() {
    rounds(true);
}
