//! A version that crashes, at once or some time after it has turned ready.

use serde_json::{Value, json};

use super::running;
use crate::harness::Sandbox;
use crate::manifests::*;

fn with_script(script: &str) -> Value {
    let password = json!([{"name": "LOGIN", "valueFrom": {"secretKeyRef": {"name": "auth", "key": "password"}}}]);
    running("web").with("/spec/template/spec/containers/0/command/2", script).with(ENV, password)
}

#[test]
#[ignore = "needs a cluster"]
fn a_soak_catches_a_late_crash_at_one_member_and_shows_its_masked_log() {
    let (sandbox, good) = (Sandbox::direct(), with_script("trap exit TERM; sleep 86400 & wait"));
    sandbox.feed("kubectl create", &[&secret("auth", "hunter2-value")]).exits(0);
    sandbox.try_apply(&[&good]).exits(0);
    let watch = sandbox.watch();

    let late = with_script("echo logging in with $LOGIN; sleep 4; echo the disk is on fire; exit 17");
    let halted = sandbox.feed("stsplan apply --yes --soak 30s", &[&late]).exits(1).says("the roll halts");
    let status = sandbox.run("stsplan status --app web").exits(0).says(": Halted");
    for ran in [halted, status] {
        let ran = ran.says("exited with code 17").says("log: the disk is on fire").says("log: logging in with");
        assert!(!ran.text().contains("hunter2") && !ran.text().contains("[budget]"), "{}", ran.text());
    }
    // Without the flag it is the same roll.
    sandbox.try_apply(&[&late]).exits(1).says("the roll halts");
    sandbox.run("stsplan history --app web").exits(0).says("halted");

    sandbox.run("stsplan undo --app web --yes").exits(0);
    watch.history().assert_rolled(&["web-2", "web-2"]);
    sandbox.assert_quiet(&[&good]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_pod_that_never_starts_shows_its_events() {
    let (sandbox, web) = (Sandbox::direct(), running("web").with(REPLICAS, 1));
    let unmountable =
        web.with("/spec/template/spec/volumes", json!([{"name": "s", "secret": {"secretName": "absent"}}]));
    let unmountable =
        unmountable.with("/spec/template/spec/containers/0/volumeMounts/1", json!({"name": "s", "mountPath": "/s"}));
    let stuck = sandbox.feed("stsplan apply --yes --timeout 30s", &[&unmountable]).exits(4);
    stuck.says("[pod-not-ready]").says("event: FailedMount").says("next: kubectl describe pod/web-0");
}
