//! Admission, the server's warnings, old revisions, and the way back to helm and kubectl.

use serde_json::{Value, json};

use super::installed;
use crate::harness::{Running, Sandbox, eventually};
use crate::manifests::*;

#[test]
#[ignore = "needs the lab"]
fn helm_takes_an_application_back() {
    let (sandbox, chart) = (Sandbox::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/chart"));
    let helm = |verb: &str, values: &str| {
        let mut helm = sandbox.command("helm");
        Running::start(helm.args([verb, "web", chart, "-n", &sandbox.namespace, "--no-hooks", "--set", values]), "")
            .wait()
    };
    helm("install", "verbose=false").exits(0);
    sandbox.await_set("web");
    let manifests = helm("template", "image=app:2,verbose=true").exits(0).stdout;
    sandbox.start("stsplan apply --app web --yes -f -", &manifests).wait().exits(0);
    assert!(sandbox.get("configmaps/web")["data"]["verbose"].is_string());
    helm("upgrade", "image=app:3").exits(1).says("conflict");

    let watch = sandbox.watch();
    sandbox.run("stsplan disown --app web --yes").exits(0).says("leave it to helm");
    watch.history().assert_rolled(&[]);
    assert!(!json!(sandbox.list("statefulsets")).to_string().contains("stsplan."));
    sandbox.run("stsplan status --app web").exits(1).says("there is no application");
    helm("upgrade", "image=app:3,verbose=false").exits(0);
    assert_eq!(sandbox.get("statefulsets/web").pointer(IMAGE).unwrap(), "app:3");
    assert_eq!(sandbox.get("configmaps/web")["data"]["verbose"], Value::Null);
}

#[test]
#[ignore = "needs the lab"]
fn kubectl_takes_an_application_back() {
    for apply in ["kubectl apply", "kubectl apply --server-side"] {
        let sandbox = installed(&[&config("c", "1").with("/data/dropped", "1")]);
        sandbox.run("stsplan disown --app web --yes").exits(0).says("leave it to kubectl");
        sandbox.feed(apply, &[&config("c", "2")]).exits(0);
        assert_eq!(sandbox.get("configmaps/c")["data"], json!({"setting": "2"}), "{apply}");
    }
}

#[test]
#[ignore = "needs the lab"]
fn the_servers_warnings_are_shown_whether_or_not_there_was_a_dry_run() {
    let (sandbox, web) = (Sandbox::new(), set("web").with(REPLICAS, 0));
    let (label, name) = ("pod-security.kubernetes.io/warn", format!("{}-new", sandbox.namespace));
    sandbox.run(&format!("kubectl label namespace {} {label}=restricted", sandbox.namespace)).exits(0);
    let ran = sandbox.try_apply(&[&web]).exits(0).says("the server warns: would violate PodSecurity \"restricted");
    assert_eq!(ran.text().matches("the server warns").count(), 1);

    let namespace = object("v1", "Namespace", &name).with("/metadata/labels", json!({label: "restricted"}));
    let mut command = sandbox.command("stsplan");
    let input = stream(&[&namespace, &web.with("/metadata/namespace", &*name)]);
    let ran = Running::start(command.args(["apply", "--yes", "-f", "-"]), &input).wait().exits(0);
    assert!(ran.stderr.contains("warning: StatefulSet/web: the server warns: would violate"), "{}", ran.text());
    sandbox.run(&format!("kubectl delete namespace {name} --wait=false")).exits(0);
}

#[test]
#[ignore = "needs the lab"]
fn admission_that_rewrites_only_on_create_runs_no_job_again() {
    let sandbox = Sandbox::new();
    let rule = json!({"apiGroups": ["batch"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["jobs"]});
    sandbox.mutate(
        &[rule],
        &format!(r#"[JSONPatch{{op: "replace", path: "{IMAGE}", value: "mirror/job:1"}}]"#),
        &job("once", "job:1"),
    );
    sandbox.try_apply(&[&job("once", "job:1")]).exits(0);
    sandbox.assert_quiet(&[&job("once", "job:1")]);
    let jobs: Vec<_> =
        sandbox.list("events?fieldSelector=source=stsplan").iter().map(|event| event["reason"].clone()).collect();
    assert_eq!(jobs, ["SuccessfulCreate"]);
}

#[test]
#[ignore = "needs the lab"]
fn a_revert_to_a_revision_from_before_1_34_restarts_only_the_changed_pod() {
    let sandbox = installed(&[&set("web")]);
    let name = sandbox.get("statefulsets/web")["status"]["updateRevision"].as_str().unwrap().to_owned();
    sandbox.start_apply(&[&set("web").with(IMAGE, "broken:1")]).waits_for("web-2: not ready");
    sandbox.break_lease();
    // A revision's data can't be changed in place.
    let mut old = sandbox.run(&format!("kubectl get controllerrevision {name} -o json")).exits(0).json();
    old["data"]["spec"]["template"]["metadata"]["creationTimestamp"] = Value::Null;
    sandbox.feed("kubectl replace --force", &[&old]).exits(0);
    eventually("the broken pod is there", || sandbox.images() == ["app:1", "app:1", "broken:1"]);

    let watch = sandbox.watch();
    sandbox.apply(&[&set("web")]);
    assert_eq!(watch.history().gone, ["web-2"]);
}
