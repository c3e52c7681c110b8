use serde_json::{Value, json};

use super::{ALL_THREE, installed};
use crate::harness::Sandbox;
use crate::manifests::*;

#[test]
#[ignore = "needs the lab"]
fn what_kubectl_installed_is_adopted_and_then_loses_dropped_fields() {
    for install in ["kubectl apply", "kubectl apply --server-side", "kubectl create"] {
        let (sandbox, web, settings) = (Sandbox::new(), set("web"), config("settings", "1"));
        let fuller = [web.with(ENV, json!([{"name": "MODE", "value": "old"}])), settings.with("/data/extra", "1")];
        sandbox.feed(install, &fuller.each_ref()).exits(0);
        sandbox.await_set("web");
        let watch = sandbox.watch();

        sandbox.apply(&fuller.each_ref()).says("no pod restarts").says("adopt");
        watch.history().assert_rolled(&[]);

        sandbox.apply(&[&web, &settings]);
        watch.history().assert_rolled(&ALL_THREE);
        assert_eq!(sandbox.get("statefulsets/web").pointer(ENV), None, "{install}");
        assert_eq!(sandbox.get("configmaps/settings")["data"], json!({"setting": "1"}), "{install}");
    }
}

#[test]
#[ignore = "needs the lab"]
fn what_helm_installed_is_adopted_and_runs_its_hooks_only_on_a_change() {
    let (sandbox, chart) = (Sandbox::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/chart"));
    let helm = |verb: &str, values: &[&str]| {
        let mut helm = sandbox.command("helm");
        crate::harness::Running::start(helm.args([verb, "web", chart, "-n", &sandbox.namespace]).args(values), "")
            .wait()
            .exits(0)
    };
    let apply = |values: &[&str]| {
        sandbox.start("stsplan apply --app web --yes -f -", &helm("template", values).stdout).wait().exits(0)
    };
    helm("install", &[]);
    sandbox.await_set("web");
    let watch = sandbox.watch();

    apply(&[]).says("no pod restarts").says("is a test hook, and is skipped");
    watch.history().assert_rolled(&[]);
    assert_eq!(sandbox.get("jobs/web-backup"), Value::Null);

    let values = ["--set", "size=2Gi,image=app:2,verbose=false"];
    apply(&values).says("pre-upgrade hook");
    watch.history().assert_rolled(&ALL_THREE);
    assert_eq!(sandbox.capacities(), ["2Gi"; 3]);
    assert_eq!(sandbox.get("configmaps/web")["data"]["verbose"], Value::Null);
    assert_eq!(sandbox.get("statefulsets/web")["metadata"]["annotations"]["meta.helm.sh/release-name"], "web");
    assert_eq!(sandbox.get("jobs/web-backup")["status"]["succeeded"], 1);
    apply(&values).says("web: no changes");
}

#[test]
#[ignore = "needs the lab"]
fn to_drop_replicas_from_the_manifest_keeps_the_count() {
    let sandbox = installed(&[&set("web").with(RETENTION, deleting_claims())]);
    let (unscaled, claims) =
        (set("web").with(RETENTION, deleting_claims()).with(REPLICAS, Value::Null), sandbox.claims());
    sandbox.apply(&[&unscaled]);
    sandbox.apply(&[&unscaled.with(IMAGE, "app:2").with(SIZE, "2Gi")]);
    assert_eq!(sandbox.images(), ["app:2"; 3]);
    assert_eq!(sandbox.claims(), claims);
}

#[test]
#[ignore = "needs the lab"]
fn what_is_anothers_is_refused_by_name() {
    let sandbox = Sandbox::new();
    sandbox.feed("stsplan apply --yes --app other", &[&config("theirs", "1")]).exits(0);
    sandbox.assert_refused(&[&config("theirs", "2")], "other-owner").says("application other");

    let uid = &sandbox.get("configmaps/theirs")["metadata"]["uid"];
    let owner = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "theirs", "uid": uid, "controller": true}]);
    sandbox.feed("kubectl create", &[&config("child", "1").with("/metadata/ownerReferences", owner)]).exits(0);
    sandbox.assert_refused(&[&config("child", "2")], "other-owner").says("controlled by ConfigMap/theirs");
}

#[test]
#[ignore = "needs the lab"]
fn admission_that_rewrites_the_set_and_its_pods_causes_no_endless_diff() {
    let sandbox = Sandbox::new();
    let rule = json!({"apiGroups": ["", "apps"], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["statefulsets"]});
    let pods = rule.with("/resources/0", "pods").with("/operations", json!(["CREATE"]));
    let rewrite = r#"object.kind == "Pod"
        ? [JSONPatch{op: "add", path: "/spec/containers/-", value: Object.spec.containers{name: "mesh", image: "mesh:1"}}]
        : [JSONPatch{op: "replace", path: "/spec/template/spec/containers/0/image",
            value: "mirror/" + object.spec.template.spec.containers[0].image.replace("mirror/", "")}]"#;
    sandbox.mutate(&[rule, pods], rewrite, &set("web"));

    sandbox.apply(&[&set("web")]);
    let watch = sandbox.watch();
    sandbox.apply(&[&set("web").with(SIZE, "2Gi")]);
    watch.history().assert_rolled(&[]);
    sandbox.apply(&[&set("web").with(SIZE, "2Gi").with(IMAGE, "app:2")]);
    watch.history().assert_rolled(&ALL_THREE);
    assert_eq!(sandbox.images(), ["mirror/app:2"; 3]);
    assert_eq!(sandbox.get("pods/web-0")["spec"]["containers"][1]["name"], "mesh");
}
