use serde_json::{Value, json};

use super::installed;
use crate::harness::{Running, Sandbox};
use crate::manifests::*;

#[test]
#[ignore = "needs the lab"]
fn a_crd_its_resources_a_new_namespace_and_cluster_scoped_objects_go_in_one_apply() {
    let sandbox = Sandbox::new();
    let (home, away) = (&*sandbox.namespace, format!("{}-away", sandbox.namespace));
    let group = format!("{home}.example");
    let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": {"size": {"type": "integer"}}}}});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": "Cache", "plural": "caches"}, "versions": [version]});
    let crd =
        object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("caches.{group}")).with("/spec", spec);
    let cache =
        object(&format!("{group}/v1"), "Cache", "hot").with("/metadata/namespace", &*away).with("/spec/size", 1);
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", home).with("/metadata/namespace", "ignored");
    let (namespace, web) = (object("v1", "Namespace", &away), set("web").with("/metadata/namespace", home));
    let apply = |objects: &[&Value]| {
        let mut stsplan = sandbox.command("stsplan");
        Running::start(stsplan.args(["apply", "--app", "web", "--yes", "-f", "-"]), &stream(objects)).wait()
    };
    let get = |path: String| sandbox.api.call("GET", &path, &Value::Null);
    let cache_now = || get(format!("/apis/{group}/v1/namespaces/{away}/caches/hot"));

    apply(&[&cache, &web, &role, &crd, &namespace]).exits(0);
    apply(&[&cache, &web, &role, &crd, &namespace]).exits(0).says("no changes");
    assert_eq!(cache_now()["spec"]["size"], 1);
    apply(&[&cache.with("/spec/sise", 2), &web, &role, &crd, &namespace]).exits(3).says("sise");

    apply(&[&web]).exits(0).says("that could delete data");
    assert_eq!(cache_now()["code"], 404);
    assert_eq!(get(format!("/apis/rbac.authorization.k8s.io/v1/clusterroles/{home}"))["code"], 404);
    assert_eq!(get(format!("/api/v1/namespaces/{away}"))["status"]["phase"], "Active");
}

#[test]
#[ignore = "needs the lab"]
fn removed_and_unknown_kinds_and_impossible_names_are_refused() {
    let (sandbox, web) = (Sandbox::new(), set("web"));
    let removed = budget("web", 1).with("/apiVersion", "policy/v1beta1");
    sandbox.assert_refused(&[&web, &removed], "removed-api").says("its successor is policy/v1");
    sandbox.assert_refused(&[&web, &object("example.com/v1", "Widget", "w")], "unknown-kind");
    sandbox.assert_refused(&[&set(&"a".repeat(53))], "name-too-long");
    sandbox.apply(&[&set(&"a".repeat(52))]);
}

#[test]
#[ignore = "needs the lab"]
fn deployments_and_jobs_are_awaited() {
    let sandbox = installed(&[&deployment("api"), &job("seed", "job:1")]);
    assert_eq!(sandbox.get("deployments/api")["status"]["availableReplicas"], 1);
    assert_eq!(sandbox.get("jobs/seed")["status"]["succeeded"], 1);
    let stuck = deployment("api").with(IMAGE, "broken:1");
    sandbox.start_apply(&[&stuck]).waits_for("Deployment/api: 1 of 1 pods updated");
    sandbox.try_apply(&[&job("seed", "broken:1")]).exits(1).says("Job/seed: failed: BackoffLimitExceeded");
}

#[test]
#[ignore = "needs the lab"]
fn hooks_run_once_for_each_change_and_a_failed_one_holds_back_the_rest() {
    let (before, after, test) =
        (hook("before", "pre-install,pre-upgrade"), hook("after", "post-upgrade"), hook("check", "test"));
    let sandbox = installed(&[&set("web"), &before, &after, &test]);
    let first = sandbox.each("jobs", "/metadata/uid");
    assert_eq!(first.keys().collect::<Vec<_>>(), ["before"]);
    sandbox.assert_quiet(&[&set("web"), &before, &after, &test]);

    let changed = set("web").with(IMAGE, "app:2");
    sandbox.try_apply(&[&changed, &before.with(IMAGE, "broken:1"), &after, &test]).exits(1).says("Job/before: failed");
    assert_eq!(sandbox.images().iter().filter(|image| **image == "app:1").count(), 3);

    let progress = sandbox.try_apply(&[&changed, &before, &after, &test]).exits(0).stderr;
    let order = ["Job/before: created", "Pod/web-0: evicted", "Job/after: created"].map(|line| progress.find(line));
    assert!(order[0].is_some() && order.is_sorted(), "{progress}");
    assert_ne!(sandbox.each("jobs", "/metadata/uid")["before"], first["before"]);
    sandbox.assert_quiet(&[&changed, &before, &after, &test]);
}
