//! Fields that the server or a controller fills in, and that must neither linger nor be fought over.

use serde_json::{Value, json};

use super::{ALL_THREE, installed};
use crate::harness::{Sandbox, eventually};
use crate::manifests::*;

const POD: &str = "/spec/template/spec";

#[test]
#[ignore = "needs the lab"]
fn a_dropped_service_account_goes_under_both_its_names() {
    let account = object("v1", "ServiceAccount", "admin");
    for (install, field) in [
        ("stsplan apply --app web --yes", "serviceAccountName"),
        ("kubectl apply", "serviceAccountName"),
        ("kubectl apply --server-side", "serviceAccount"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.feed(install, &[&account, &set("web").with(&format!("{POD}/{field}"), "admin")]).exits(0);
        sandbox.await_set("web");
        let watch = sandbox.watch();
        sandbox.apply(&[&set("web")]).says("-      serviceAccountName: admin");
        watch.history().assert_rolled(&ALL_THREE);
        assert_eq!(sandbox.get("pods/web-0")["spec"]["serviceAccountName"], "default", "{install}");
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_choice_in_the_manifest_replaces_another_whoever_made_it() {
    let (probe, volumes) = (format!("{POD}/containers/0/readinessProbe"), format!("{POD}/volumes"));
    let web = set("web").with(REPLICAS, 1).with(&probe, json!({"exec": {"command": ["true"]}}));
    let sandbox = installed(&[&web.with(&volumes, json!([{"name": "files", "emptyDir": null}]))]);
    let edit = json!([{"op": "replace", "path": probe, "value": {"tcpSocket": {"port": 80}}}]);
    sandbox.run(&format!("kubectl patch statefulset web --type json -p {edit}")).exits(0);
    sandbox.run("kubectl rollout status statefulset/web").exits(0);

    sandbox.apply(&[&web.with(&volumes, json!([{"name": "files", "configMap": {"name": "files"}}]))]);
    let live = sandbox.get("statefulsets/web");
    assert_eq!(
        [format!("{probe}/tcpSocket"), format!("{volumes}/0/emptyDir")].map(|gone| live.pointer(&gone)),
        [None; 2]
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_network_policy_that_drops_its_egress_rules_does_not_deny_all_egress() {
    let policy = object("networking.k8s.io/v1", "NetworkPolicy", "web")
        .with("/spec", json!({"podSelector": {}, "ingress": [{}]}));
    let sandbox = installed(&[&policy.with("/spec/egress", json!([{}]))]);
    sandbox.apply(&[&policy]);
    assert_eq!(sandbox.run("kubectl get networkpolicy web -o json").json()["spec"]["policyTypes"], json!(["Ingress"]));
}

#[test]
#[ignore = "needs the lab"]
fn empty_placeholders_are_left_to_the_controllers_that_fill_them() {
    let sandbox = Sandbox::new();
    let selectors = json!([{"matchLabels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"}}]);
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", &sandbox.namespace).with("/rules", json!([]));
    let role = role.with("/aggregationRule/clusterRoleSelectors", selectors);
    let spec = claim_template("data")["spec"].with("/volumeName", "");
    let claim = object("v1", "PersistentVolumeClaim", "data").with("/spec", spec);
    sandbox.try_apply(&[&role, &claim]).exits(0);
    sandbox.await_claims();
    let path = format!("/apis/rbac.authorization.k8s.io/v1/clusterroles/{}", sandbox.namespace);
    eventually("the role has rules", || sandbox.api.call("GET", &path, &Value::Null)["rules"][0].is_object());
    sandbox.assert_quiet(&[&role, &claim]);
}

#[test]
#[ignore = "needs the lab"]
fn a_deployments_revision_is_no_change_and_its_pause_is_named() {
    let (sandbox, api, before) = (Sandbox::new(), deployment("api"), hook("before", "pre-upgrade"));
    sandbox.feed("kubectl apply", &[&api]).exits(0);
    sandbox.run("kubectl rollout status deployment/api").exits(0);
    sandbox.try_apply(&[&api, &before]).exits(0).says("web: 1 step,").says("  adopt\n");
    sandbox.run("kubectl rollout pause deployment/api").exits(0);
    sandbox.try_apply(&[&api.with(IMAGE, "app:2")]).exits(0).says("Deployment/api: is paused");
}
