//! Nothing is taken down that the server would not let come back, and nothing is deleted on a guess.

use serde_json::{Value, json};

use super::{ALL_THREE, installed};
use crate::harness::{Fate, eventually};
use crate::manifests::*;

#[test]
#[ignore = "needs the lab"]
fn pod_security_and_quotas_refuse_a_template_before_any_write() {
    let cpu = "/spec/template/spec/containers/0/resources/requests/cpu";
    let web = set("web").with(cpu, "100m");
    let sandbox = installed(&[&web]);
    let label = format!("kubectl label namespace {} pod-security.kubernetes.io/enforce=baseline", sandbox.namespace);
    sandbox.run(&label).exits(0);
    sandbox.run("kubectl create quota full --hard=pods=3,requests.cpu=300m").exits(0);
    eventually("the quota is counted", || sandbox.get("resourcequotas/full")["status"]["used"]["pods"] == "3");

    let privileged = web.with("/spec/template/spec/containers/0/securityContext/privileged", true);
    sandbox.assert_refused(&[&privileged], "pod-not-admitted").says("violates PodSecurity");
    sandbox.assert_refused(&[&web.with(cpu, "200m")], "pod-not-admitted").says("exceeded quota");
    let watch = sandbox.watch();
    sandbox.apply(&[&web.with(IMAGE, "app:2")]);
    watch.history().assert_rolled(&ALL_THREE);
}

#[test]
#[ignore = "needs the lab"]
fn a_set_is_not_deleted_while_a_webhook_keeps_its_successor_from_being_checked() {
    let sandbox = installed(&[&set("web")]);
    let namespace = &sandbox.namespace;
    let webhook = json!({
        "name": "down.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"], "timeoutSeconds": 1,
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "rules": [{"operations": ["CREATE"], "apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["statefulsets"]}],
        "clientConfig": {"service": {"namespace": namespace, "name": "absent"}},
    });
    let kind = "ValidatingWebhookConfiguration";
    let configuration = object("admissionregistration.k8s.io/v1", kind, namespace).with("/webhooks", json!([webhook]));
    sandbox.feed("kubectl create", &[&configuration]).exits(0);
    eventually("it is called", || sandbox.feed("kubectl create --dry-run=server", &[&set("other")]).code != Some(0));

    let (before, changed) = (sandbox.get("statefulsets/web"), set("web").with("/spec/podManagementPolicy", "Parallel"));
    sandbox.start_apply(&[&changed]).waits_for("down.example.com");
    assert_eq!(sandbox.get("statefulsets/web")["metadata"], before["metadata"]);
    sandbox.run(&format!("kubectl delete {kind} {namespace}")).exits(0);
    sandbox.apply(&[&changed]);
}

#[test]
#[ignore = "needs the lab"]
fn an_object_is_not_pruned_while_a_claim_goes_with_it_or_may() {
    let sandbox = installed(&[&config("owner", "1"), &config("other", "1"), &service("web")]);
    let owned_by = |object: Value, path: &str| {
        let owner = sandbox.get(path);
        let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
        let references = json!([{"apiVersion": "v1", "kind": owner["kind"], "name": name, "uid": uid}]);
        sandbox.feed("kubectl create", &[&object.with("/metadata/ownerReferences", references)]).exits(0);
    };
    owned_by(secret("link", "x"), "configmaps/owner");
    owned_by(
        claim_template("precious").with("/apiVersion", "v1").with("/kind", "PersistentVolumeClaim"),
        "secrets/link",
    );

    sandbox.proxy.script(|call| if call.is_for("secrets") { Fate::Fail(403) } else { Fate::Pass });
    sandbox.try_apply(&[&service("web")]).exits(0).says("the right to get Secret/link");
    assert!(sandbox.get("configmaps/other").is_object());
    sandbox.proxy.pass_all();
    sandbox.try_apply(&[&service("web")]).exits(0).says("PersistentVolumeClaim/precious would go with it");
    assert!(sandbox.get("configmaps/other").is_null() && sandbox.get("configmaps/owner").is_object());
}
