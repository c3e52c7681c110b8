use serde_json::{Value, json};

use super::{ALL_THREE, installed};
use crate::manifests::*;

#[test]
#[ignore = "needs the lab"]
fn a_claim_template_is_added_in_ascending_order_and_its_claims_outlive_it() {
    let web = set("web").with("/spec/podManagementPolicy", "Parallel");
    let sandbox = installed(&[&web]);
    let watch = sandbox.watch();
    sandbox.apply(&[&web.with("/spec/volumeClaimTemplates/1", claim_template("logs"))]);
    watch.history().assert_rolled(&["web-0", "web-1", "web-2"]);
    let mounts_logs =
        || sandbox.each("pods", "/spec/volumes").into_values().filter(|v| v.to_string().contains("logs-web")).count();
    assert_eq!(mounts_logs(), 3);

    let (claims, watch) = (sandbox.claims(), sandbox.watch());
    sandbox.apply(&[&web]).says("they are kept, with their data");
    watch.history().assert_rolled(&ALL_THREE);
    assert_eq!((mounts_logs(), sandbox.claims()), (0, claims));
}

#[test]
#[ignore = "needs the lab"]
fn a_recreate_restarts_nothing_and_keeps_what_others_own() {
    let web = set("web").with(REPLICAS, Value::Null).with(RETENTION, deleting_claims());
    let sandbox = installed(&[&web]);
    sandbox.patch("statefulsets/web/scale", json!({"spec": {"replicas": 3}}));
    sandbox.patch("statefulsets/web", json!({"metadata": {"annotations": {"team": "storage"}}}));
    sandbox.run("kubectl rollout restart statefulset/web").exits(0);
    sandbox.run("kubectl rollout status statefulset/web").exits(0);
    sandbox.await_set("web");
    let (before, claims, watch) = (sandbox.get("statefulsets/web"), sandbox.claims(), sandbox.watch());

    let labelled = web.with("/spec/volumeClaimTemplates/0/metadata/labels/chart", "v2");
    sandbox.apply(&[&labelled.with("/spec/podManagementPolicy", "Parallel")]).says("no pod restarts");

    let after = sandbox.get("statefulsets/web");
    assert_ne!(after["metadata"]["uid"], before["metadata"]["uid"]);
    for pointer in ["/metadata/annotations", "/spec/template", REPLICAS, RETENTION, "/spec/updateStrategy"] {
        assert_eq!(after.pointer(pointer), before.pointer(pointer), "{pointer}");
    }
    watch.history().assert_rolled(&[]);
    assert_eq!(sandbox.claims(), claims);
}

#[test]
#[ignore = "needs the lab"]
fn a_new_service_name_and_a_new_selector_reach_every_pod() {
    let sandbox = installed(&[&set("web")]);
    let (renamed, labels) = (set("web").with("/spec/serviceName", "peers"), json!({"name": "web"}));
    let reselected =
        renamed.with("/spec/selector/matchLabels", labels.clone()).with("/spec/template/metadata/labels", labels);
    for changed in [renamed, reselected] {
        let watch = sandbox.watch();
        sandbox.apply(&[&changed]);
        watch.history().assert_rolled(&ALL_THREE);
        assert_eq!(sandbox.each("pods", "/spec/subdomain").into_values().collect::<Vec<_>>(), ["peers"; 3]);
    }
}

#[test]
#[ignore = "needs the lab"]
fn other_kinds_are_replaced_where_they_cannot_change() {
    let objects = |version: &str, cluster_ip: Value| {
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": version});
        [
            config("frozen", version).with("/immutable", true),
            secret("frozen", version).with("/immutable", true),
            job("migrate", &format!("job:{version}")),
            service("web").with("/spec/clusterIP", cluster_ip),
            object("rbac.authorization.k8s.io/v1", "Role", version),
            object("rbac.authorization.k8s.io/v1", "RoleBinding", "web").with("/roleRef", role),
        ]
    };
    let sandbox = installed(&objects("one", "None".into()).each_ref());
    sandbox.patch("services/web", json!({"metadata": {"annotations": {"dns": "web.example"}}}));
    let ran = sandbox.apply(&objects("two", Value::Null).each_ref());
    assert_eq!(ran.stdout.matches(" recreate ").count(), 5, "{}", ran.stdout);
    let service = sandbox.get("services/web");
    assert_ne!(service["spec"]["clusterIP"], "None");
    assert_eq!(service["metadata"]["annotations"]["dns"], "web.example");
    assert_eq!(sandbox.get("jobs/migrate")["status"]["succeeded"], 1);
}

#[test]
#[ignore = "needs the lab"]
fn what_volumes_cannot_follow_is_refused() {
    let sandbox = installed(&[&set("web")]);
    let modes = "/spec/volumeClaimTemplates/0/spec/accessModes/0";
    sandbox.assert_refused(&[&set("web").with(CLASS, "offline")], "claim-class-change");
    sandbox.assert_refused(&[&set("web").with(modes, "ReadWriteMany")], "claim-access-mode-change");
}

#[test]
#[ignore = "needs the lab"]
fn what_the_server_would_reject_is_refused_before_any_write() {
    let quota = object("v1", "ResourceQuota", "few").with("/spec/hard/services", "0");
    let sandbox = installed(&[&set("web"), &quota]);
    crate::harness::eventually("the quota is counted", || {
        !sandbox.get("resourcequotas/few")["status"]["used"].is_null()
    });
    let harmless = config("new", "x");
    let invalid = set("web").with(SIZE, "2Gi").with("/spec/template/spec/dnsPolicy", "Nonsense");
    sandbox.assert_refused(&[&invalid, &quota, &harmless], "rejected").says("spec.template.spec.dnsPolicy");
    sandbox.assert_refused(&[&set("web"), &quota, &harmless, &service("web")], "forbidden").says("exceeded quota");

    let reader = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]);
    let role = object("rbac.authorization.k8s.io/v1", "Role", "reader").with("/rules", reader);
    sandbox.feed("kubectl create", &[&role]).exits(0);
    sandbox.run("kubectl create rolebinding reader --role reader --user reader").exits(0);
    let mut kubeconfig = sandbox.run("kubectl config view --raw --minify -o json").json();
    kubeconfig["users"][0]["user"]["as"] = "reader".into();
    let kubeconfig = sandbox.file("reader", &kubeconfig.to_string());
    let line = format!("stsplan apply --app web --yes --kubeconfig {kubeconfig}");
    sandbox.feed(&line, &[&set("web"), &quota, &harmless]).exits(3).says("[forbidden]").says("User \"reader\" cannot");
}
