//! A grow-and-roll through a layer that makes requests fail.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{ALL_THREE, installed};
use crate::harness::{Call, Fate, Running, Sandbox, eventually, side_by_side};
use crate::manifests::*;

type Filter = fn(&Call) -> bool;

fn old() -> Value {
    set("web").with(RETENTION, deleting_claims())
}

fn new() -> Value {
    old().with(SIZE, "2Gi").with(IMAGE, "app:2")
}

fn grow_and_roll<T>(change: impl FnOnce(&Sandbox) -> T) -> T {
    let sandbox = installed(&[&old()]);
    let (claims, watch) = (sandbox.claims(), sandbox.watch());
    let result = change(&sandbox);
    watch.history().assert_rolled(&ALL_THREE);
    assert_eq!(sandbox.claims(), claims);
    assert_eq!(sandbox.capacities(), ["2Gi"; 3]);
    assert_eq!(sandbox.get("statefulsets/web").pointer(RETENTION), old().pointer(RETENTION));
    sandbox.proxy.pass_all();
    sandbox.feed("stsplan plan --app web --detailed-exitcode", &[&new()]).exits(0);
    result
}

/// Every other try of a write or a watch meets `fate`, and one in five of a read or a swap of the record.
fn flaky(fate: Fate, applies_to: Filter) -> impl FnMut(&Call) -> Fate {
    let mut tries: BTreeMap<String, usize> = BTreeMap::new();
    move |call| {
        let tries =
            tries.entry(format!("{} {}", call.method, call.path.split("resourceVersion").next().unwrap())).or_default();
        *tries += 1;
        let period = if call.is_watch() || (call.is_write() && !call.is_for("configmaps")) { 2 } else { 5 };
        if applies_to(call) && *tries % period == 1 { fate } else { Fate::Pass }
    }
}

#[test]
#[ignore = "needs the lab"]
fn one_apply_gets_through_errors_lost_replies_and_broken_watches() {
    let faults: [(Fate, Filter); 8] = [
        (Fate::Fail(409), Call::is_write),
        (Fate::Fail(429), |_| true),
        (Fate::Fail(500), |_| true),
        (Fate::Fail(504), |_| true),
        (Fate::Drop, |_| true),
        (Fate::LoseReply, |_| true),
        (Fate::Expire, Call::is_watch),
        (Fate::Cut, Call::is_watch),
    ];
    side_by_side(faults.len(), 4, |index| {
        let (fate, applies_to) = faults[index];
        grow_and_roll(|sandbox| {
            sandbox.proxy.script(flaky(fate, applies_to));
            let ran = sandbox.try_apply(&[&new()]);
            assert_eq!(ran.code, Some(0), "{fate:?}: {}", ran.text());
            assert!(sandbox.proxy.calls().iter().any(applies_to), "{fate:?} never struck");
        });
    });
}

#[test]
#[ignore = "needs the lab"]
fn a_request_that_is_never_answered_times_out() {
    grow_and_roll(|sandbox| {
        sandbox.proxy.script(|call| {
            if call.is_write() && call.method == "DELETE" && call.is_for("statefulsets") {
                Fate::Hang
            } else {
                Fate::Pass
            }
        });
        sandbox.try_apply(&[&new()]).exits(0);
        assert!(sandbox.proxy.has_hung());
    });
}

#[test]
#[ignore = "needs the lab"]
fn a_holder_that_cannot_renew_its_lease_stops_writing() {
    let web = old().with("/spec/minReadySeconds", 5);
    let sandbox = installed(&[&web]);
    let watch = sandbox.watch();
    sandbox
        .proxy
        .script(|call| if call.is_for("leases") && call.method == "PATCH" { Fate::Fail(500) } else { Fate::Pass });
    sandbox.feed("stsplan apply --app web --yes --timeout 25s", &[&web.with(IMAGE, "app:2")]).exits(4).says("Lease");
    assert!(watch.history().gone.len() < 3);
}

/// A read changes nothing, so to die after one is to die after the write before it. `EVERY_REQUEST=1` tries those too.
#[test]
#[ignore = "needs the lab"]
fn death_after_any_request_loses_nothing() {
    let counts: Filter = match crate::harness::setting("EVERY_REQUEST", 0) {
        0 => |call| call.is_write() && !call.is_for("events"),
        _ => |_| true,
    };
    let requests = grow_and_roll(|sandbox| {
        sandbox.proxy.pass_all();
        sandbox.try_apply(&[&new()]).exits(0);
        sandbox.proxy.calls().iter().filter(|call| counts(call)).count()
    });
    assert!(requests >= 20, "{requests}");
    side_by_side(requests, 4, |index| {
        grow_and_roll(|sandbox| {
            dies_after(sandbox, index + 1, counts, || sandbox.start_apply(&[&new()]));
            let second = sandbox.try_apply(&[&new()]);
            assert_eq!(second.code, Some(0), "after request {index}:\n{}", second.text());
        });
    });
    println!("died after each of {requests} requests");
}

/// Kills a command once the server has carried out so many of the requests that count. False if it has ended before.
pub fn dies_after(sandbox: &Sandbox, requests: usize, counts: Filter, start: impl FnOnce() -> Running) -> bool {
    let mut seen = 0;
    sandbox.proxy.script(move |call| {
        let is_dead = seen >= requests;
        seen += usize::from(counts(call));
        match () {
            () if is_dead => Fate::Drop,
            () if seen >= requests => Fate::Hang,
            () => Fate::Pass,
        }
    });
    let mut command = start();
    eventually("the request has been made", || sandbox.proxy.has_hung() || command.has_ended());
    let has_died = sandbox.proxy.has_hung();
    command.kill();
    sandbox.proxy.pass_all();
    sandbox.break_lease();
    has_died
}
