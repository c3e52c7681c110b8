//! The client behaves as kubectl's does.

use std::time::Duration;

use serde_json::{Value, json};

use super::installed;
use crate::harness::{Fate, Running, Sandbox};
use crate::manifests::*;

#[test]
#[ignore = "needs the lab"]
fn a_read_and_a_write_are_repeated_only_after_the_time_that_the_server_asks_for() {
    let sandbox = installed(&[&config("c", "1")]);
    for (is_write, value) in [(false, "2"), (true, "3")] {
        let mut is_due = true;
        sandbox.proxy.script(move |call| {
            let is_it = call.is_write() == is_write && call.is_for("stsplan.web") && call.is_for("configmaps");
            if is_it && std::mem::take(&mut is_due) { Fate::Throttle(2) } else { Fate::Pass }
        });
        sandbox.try_apply(&[&config("c", value)]).exits(0);
        let mut calls = sandbox.proxy.calls();
        calls.retain(|call| call.is_write() == is_write && call.is_for("stsplan.web") && call.is_for("configmaps"));
        assert!(calls[1].at - calls[0].at >= Duration::from_secs(2), "{calls:#?}");
    }
}

/// A kubeconfig whose plugin gives a token that the server rejects, and from its second run on a good one.
fn with_stale_plugin(sandbox: &Sandbox) -> String {
    let mut config = sandbox.run("kubectl config view --raw --minify --flatten -o json").exits(0).json();
    let token = config["users"][0]["user"]["token"].take();
    let credential = |token: Value| {
        json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential",
            "status": {"token": token, "expirationTimestamp": "2999-01-01T00:00:00Z"}})
    };
    let [stale, good] = [("stale", credential("dropped".into())), ("good", credential(token))]
        .map(|(name, it)| sandbox.file(name, &it.to_string()));
    let script = format!("cat {stale}; cp {good} {stale}");
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script], "interactiveMode": "Never"});
    sandbox.file("plugin", &config.with("/users/0/user", json!({"exec": exec})).to_string())
}

#[test]
#[ignore = "needs the lab"]
fn a_missing_kubeconfig_is_skipped_and_a_rejected_credential_is_renewed() {
    let sandbox = Sandbox::direct();
    let mut command = sandbox.command("stsplan");
    command.env("KUBECONFIG", format!("/no/such/file:{}", with_stale_plugin(&sandbox)));
    command.args(["apply", "--yes", "--app", "web", "-f", "-", "-n", &sandbox.namespace]);
    Running::start(&mut command, &stream(&[&config("c", "1")])).wait().exits(0).says("web: done");
}
