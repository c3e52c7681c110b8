//! The commands that need no manifests, on sets that stsplan manages and on those that it does not.

use serde_json::{Value, json};

use super::{ALL_THREE, installed};
use crate::harness::controller::app;
use crate::harness::guard::{Tool, guard};
use crate::harness::{Sandbox, eventually};
use crate::manifests::*;

fn deployed_by(tool: Tool, objects: &[&Value]) -> Sandbox {
    let sandbox = Sandbox::direct();
    sandbox.deploy(tool, objects).exits(0);
    sandbox.await_set("web");
    sandbox
}

#[track_caller]
fn assert_nothing_is_left(sandbox: &Sandbox, manifest: &Value) {
    sandbox.assert_no_trace(manifest);
    assert_eq!(sandbox.each("configmaps", "").into_keys().collect::<Vec<_>>(), ["kube-root-ca.crt"]);
    assert!(sandbox.each("secrets", "").keys().all(|name| !name.contains("stsplan")));
}

#[test]
#[ignore = "needs a cluster"]
fn resize_grows_a_set_of_helm_or_kubectl_and_adopts_nothing() {
    for (tool, source) in [(Tool::Helm, "helm release web"), (Tool::Kubectl, "manifest")] {
        let sandbox = deployed_by(tool, &[&set("web")]);
        let (claims, watch) = (sandbox.claims(), sandbox.watch());
        sandbox.run("stsplan resize web 2Gi").exits(1).says("pass --yes");
        sandbox.run("stsplan resize web 2Gi --yes").exits(0).says("[manifest-behind]").says(source);
        assert_eq!(sandbox.capacities(), ["2Gi"; 3]);
        assert_eq!(sandbox.get("statefulsets/web").pointer(SIZE).unwrap(), "2Gi");
        assert_nothing_is_left(&sandbox, &set("web"));
        sandbox.run("stsplan resize sts/web data=2Gi --yes").exits(0).says("no changes");
        sandbox.run("stsplan resize web 1Gi --yes").exits(3).says("[claim-shrink]");

        // Its own tool goes on from there.
        sandbox.deploy(tool, &[&set("web").with(SIZE, "2Gi")]).exits(0);
        watch.history().assert_rolled(&[]);
        assert_eq!(sandbox.claims(), claims);
        assert_nothing_is_left(&sandbox, &set("web"));
    }
}

#[test]
#[ignore = "needs a cluster"]
fn resize_names_what_is_wrong_with_its_arguments_and_grows_a_managed_set() {
    let web = set("web").with("/spec/volumeClaimTemplates/1", claim_template("logs"));
    let sandbox = installed(&[&web, &service("web")]);
    let mistakes = [
        ("web 2Gi", "has the claim templates data, logs"),
        ("web wal=2Gi", "has the claim templates data, logs"),
        ("web data=20", "not a size"),
        ("web data=2GB", "not a size"),
        ("web data=2Gi data=3Gi", "two sizes"),
        ("web-1 data=2Gi", "name their set, web"),
        ("db 2Gi", "no StatefulSet or pod of one named db"),
        ("deploy/web 2Gi", "names neither"),
    ];
    for (arguments, words) in mistakes {
        sandbox.run(&format!("stsplan resize {arguments} --yes")).exits(1).says(words);
    }
    sandbox.run("stsplan resize web logs=2Gi --yes").exits(0);
    assert_eq!(sandbox.capacities(), ["1Gi", "1Gi", "1Gi", "2Gi", "2Gi", "2Gi"]);
    let grown = web.with("/spec/volumeClaimTemplates/1/spec/resources/requests/storage", "2Gi");
    sandbox.assert_quiet(&[&grown, &service("web")]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_resize_that_is_killed_at_any_write_ends_when_it_is_run_again() {
    for writes in 1.. {
        let sandbox = Sandbox::new();
        sandbox.deploy(Tool::Kubectl, &[&set("web").with(REPLICAS, 1)]).exits(0);
        sandbox.await_set("web");
        let watch = sandbox.watch();
        if !super::faults::dies_after(
            &sandbox,
            writes,
            |call| call.is_write() && !call.is_for("events"),
            || sandbox.start("stsplan resize web 2Gi --yes", ""),
        ) {
            return assert!(writes > 4, "{writes}");
        }
        sandbox.run("stsplan resize web 2Gi --yes").exits(0);
        assert_eq!(sandbox.capacities(), ["2Gi"]);
        assert_nothing_is_left(&sandbox, &set("web"));
        watch.history().assert_rolled(&[]);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn resize_asks_the_controller_of_a_guarded_set() {
    let sandbox = Sandbox::direct();
    let _controller = sandbox.start_webhook();
    sandbox.empower("default");
    let guard = guard(json!([{"name": "web"}]));
    sandbox.deploy(Tool::Helm, &[&set("web"), &guard]).exits(0);
    sandbox.await_guard();
    sandbox.await_claims();
    sandbox.run("stsplan resize web 2Gi --yes").exits(0).says("[manifest-behind]");
    assert_eq!(sandbox.capacities(), ["2Gi"; 3]);
    sandbox.run("stsplan history --app web").exits(0).says("guard");
    sandbox.run("stsplan undo --app web --yes").exits(1).says("the tool that deploys");
    sandbox.deploy(Tool::Helm, &[&set("web").with(SIZE, "2Gi"), &guard]).exits(0);
    sandbox.await_guard();
    sandbox.run("stsplan list").exits(0).says("Ready  3/3    guard");
}

#[test]
#[ignore = "needs a cluster"]
fn restart_takes_a_pod_or_a_set_of_anybodys() {
    let sandbox = deployed_by(Tool::Helm, &[&set("web")]);
    let watch = sandbox.watch();
    sandbox.run("stsplan restart web-1 --yes").exits(0).says("1 pod restarts");
    sandbox.run("stsplan restart web --yes").exits(0);
    watch.history().assert_rolled(&["web-1", "web-2", "web-1", "web-0"]);
    assert_nothing_is_left(&sandbox, &set("web"));
    sandbox.run("stsplan restart web-7 --yes").exits(1).says("web-7");
    sandbox.run("stsplan handover web-0 --yes").exits(3).says("[cannot-hand-over]");
    assert_nothing_is_left(&sandbox, &set("web"));

    let sandbox = installed(&[&set("web"), &set("other")]);
    let watch = sandbox.watch();
    sandbox.run("stsplan restart web --yes").exits(0);
    sandbox.run("stsplan restart pod/other-0 --app web --yes").exits(0);
    watch.history().assert_rolled(&[&ALL_THREE[..], &["other-0"]].concat());
    sandbox.assert_quiet(&[&set("web"), &set("other")]);
}

#[test]
#[ignore = "needs a cluster"]
fn list_and_status_tell_how_each_application_stands() {
    let web = set("web").with("/spec/template/spec/volumes", json!([{"name": "s", "configMap": {"name": "settings"}}]));
    let sandbox = installed(&[&web, &config("settings", "old")]);
    let _controller = super::controller::start(&sandbox, "");
    sandbox.submit(&app(&[&secret("inline", "hunter2")]).with("/metadata/name", "refused"));
    sandbox.await_state("refused", "Refused");
    let watching = sandbox.start("stsplan status --app web --watch", "");
    eventually("the status is shown", || watching.stdout().contains("web-2  ready"));

    // Times are in whole seconds.
    std::thread::sleep(std::time::Duration::from_secs(1));
    sandbox.try_apply(&[&web.with(REPLICAS, 2), &config("settings", "new")]).exits(0);
    let status = sandbox.run("stsplan status --app web").exits(0).says(": Ready, 2 objects");
    status.says("leftover claim: data-web-2 1Gi (").says("started before ConfigMap/settings last changed");
    eventually("the watch has seen it", || watching.stdout().contains("leftover claim"));

    let everywhere = sandbox.run("stsplan list -A -o json").exits(0).json();
    let rows = everywhere["applications"].as_array().unwrap().iter().filter(|it| it["namespace"] == *sandbox.namespace);
    let rows: Vec<_> = rows.map(|row| json!([row["app"], row["state"], row["ready"], row["keptBy"]])).collect();
    assert_eq!(rows, [json!(["refused", "Refused", 0, "controller"]), json!(["web", "Ready", 2, "command"])]);
    assert!(!sandbox.run("stsplan list").exits(0).says("web      Ready    2/2").text().contains("hunter2"));
}
