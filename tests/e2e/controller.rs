//! The controller as real pods, from `stsplan install`'s own output. It restarts the API server, so it runs alone.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::controller::app;
use crate::harness::{Ran, Running, Sandbox, eventually, lab};
use crate::manifests::*;

pub const HOME: &str = "stsplan-test-controller";

pub fn leader(sandbox: &Sandbox) -> String {
    let lease = sandbox.api.call(
        "GET",
        &format!("/apis/coordination.k8s.io/v1/namespaces/{HOME}/leases/stsplan-controller"),
        &Value::Null,
    );
    lease["spec"]["holderIdentity"].as_str().unwrap_or_default().split(' ').next().unwrap().into()
}

/// `kill -9`, of the process whose environment says that it is this pod's.
pub fn kill(pod: &str) {
    let is_it = |path: &std::path::PathBuf| {
        let has = |file: &str, text: &str| {
            std::fs::read(path.join(file))
                .is_ok_and(|bytes| bytes.split(|byte| *byte == 0).any(|it| it == text.as_bytes()))
        };
        has("environ", &format!("HOSTNAME={pod}")) && has("cmdline", "controller")
    };
    let process = std::fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().path()).find(is_it).unwrap();
    Running::start(Command::new("kill").arg("-9").arg(process.file_name().unwrap()), "").wait().exits(0);
}

/// In no namespace but the one that `line` names.
#[track_caller]
pub fn kubectl(sandbox: &Sandbox, line: &str) -> Ran {
    Running::start(sandbox.command("kubectl").args(line.split(' ')), "").wait().exits(0)
}

pub fn install(sandbox: &Sandbox, flags: &[&str]) {
    let program = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("stsplan");
    match std::env::var("STSPLAN_TEST_IMAGE_ARCHIVE") {
        Ok(archive) => lab(&["load", &archive, "lab.test/stsplan:1"]),
        // With the Containerfile's user.
        Err(_) => lab(&["image", "--user", "65532:65532", "lab.test/stsplan:1", program.to_str().unwrap()]),
    };
    sandbox.install(&[&["--image", "lab.test/stsplan:1", "--namespace", HOME], flags].concat(), None);
    kubectl(sandbox, &format!("rollout status deployment/stsplan -n {HOME} --timeout=120s"));
}

#[test]
#[ignore = "needs the lab"]
fn it_sees_an_application_through_its_life_and_through_the_loss_of_its_leader_and_the_api_server() {
    let sandbox = Sandbox::direct();
    install(&sandbox, &[]);
    let kubectl = |line: &str| kubectl(&sandbox, line);
    let dry_run =
        kubectl(&format!("label --dry-run=server namespace {HOME} pod-security.kubernetes.io/enforce=restricted"));
    assert_eq!(dry_run.stderr, "");
    sandbox.empower("database");

    let web = set("web").with(IMAGE, "lab.test/busybox:1").with("/spec/minReadySeconds", 1);
    let as_app = |set: &Value| app(&[set, &service("web")]).with("/spec/serviceAccountName", "database");
    sandbox.converge(&as_app(&web));
    let (claims, watch) = (sandbox.claims(), sandbox.watch());
    let grown = web.with(SIZE, "2Gi");
    sandbox.converge(&as_app(&grown));
    assert_eq!(sandbox.capacities(), ["2Gi"; 3]);

    let first = leader(&sandbox);
    sandbox.submit(&as_app(&grown.with(IMAGE, "lab.test/busybox:2")));
    eventually("the roll has started", || !watch.history().gone.is_empty());
    kill(&first);
    // Or the kubelet would start it again, and it might win the next election itself.
    kubectl(&format!("delete pod {first} -n {HOME} --wait=false"));
    assert_eq!(watch.history().gone, ["web-2"]);
    sandbox.await_state("web", "Ready");
    assert_ne!(leader(&sandbox), first);
    watch.history().assert_rolled(&["web-2", "web-1", "web-0"]);

    let watch = sandbox.watch();
    sandbox.submit(&as_app(&grown));
    eventually("the roll has started", || !watch.history().gone.is_empty());
    lab(&["restart-api-server"]);
    sandbox.await_state("web", "Ready");
    watch.history().assert_rolled(&["web-2", "web-1", "web-0"]);

    sandbox.converge(&as_app(&grown.with(REPLICAS, 2)));
    assert_eq!(sandbox.images(), ["lab.test/busybox:1"; 2]);
    assert_eq!(sandbox.claims(), claims);

    // A move reaches outside the namespace, for which the account needs a role of its own.
    let copying = json!([{"name": "web", "claims": {"whenChanged": "Copy", "copyImage": "lab.test/busybox:1"}}]);
    sandbox.shell("web-0", "echo kept >/data/file");
    sandbox.submit(&as_app(&grown.with(REPLICAS, 2).with(CLASS, "late")).with("/spec/sets", copying));
    assert!(sandbox.await_state("web", "Refused").to_string().contains("stsplan-moves"));
    let (name, account) = (&sandbox.namespace, format!("--serviceaccount={}:database", sandbox.namespace));
    kubectl(&format!("create clusterrolebinding {name} --clusterrole=stsplan-moves {account}"));
    sandbox.await_state("web", "Ready");
    assert_eq!(sandbox.shell("web-0", "cat /data/file"), "kept\n");
    let claims = sandbox.claims();
    assert_eq!(claims.len(), 5);

    let watch = sandbox.watch();
    sandbox.run("kubectl delete statefulapp/web --timeout=90s").exits(0);
    assert_eq!((watch.history().gone, watch.history().most_terminating), (vec!["web-1".into(), "web-0".into()], 1));
    assert_eq!(
        json!([sandbox.list("pods"), sandbox.list("statefulsets"), sandbox.list("services")]),
        json!([[], [], []])
    );
    assert_eq!(sandbox.claims(), claims);

    // A namespace's roles go before its applications do, which must not leave a finalizer stuck.
    sandbox.converge(&app(&[&config("last", "1")]).with("/spec/serviceAccountName", "database"));
    sandbox.run("kubectl delete rolebinding/database").exits(0);
    sandbox.api.call("DELETE", &format!("/api/v1/namespaces/{}", sandbox.namespace), &Value::Null);
    eventually("the application has gone", || sandbox.get("statefulapps/web").is_null());
    kubectl(&format!("delete deployment/stsplan -n {HOME}"));
}
