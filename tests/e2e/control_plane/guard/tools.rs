//! What each deploy tool gets.

use serde_json::{Value, json};

use super::super::ALL_THREE;
use super::{deployed, pause, web_guard};
use crate::harness::guard::{Tool, guard};
use crate::harness::{Sandbox, eventually};
use crate::manifests::*;

/// helm is asked to wait, and has to have done so by itself.
#[track_caller]
fn upgrade(sandbox: &Sandbox, tool: Tool, web: &Value, headline: &str) {
    sandbox.start_deploy(tool, "--wait --timeout 4m", &[web, &web_guard()]).wait().exits(0).says(headline);
    if !tool.is_helm() {
        sandbox.await_guard();
    }
    sandbox.assert_no_trace(web);
}

fn roll_back(sandbox: &Sandbox, tool: Tool, web: &Value) {
    if tool.is_helm() { sandbox.run("helm rollback web") } else { sandbox.deploy(tool, &[web, &web_guard()]) }.exits(0);
}

#[track_caller]
fn assert_a_sync_changes_nothing(sandbox: &Sandbox, tool: Tool, web: &Value) {
    let state = || {
        let set = sandbox.get("statefulsets/web");
        [&set["metadata"]["generation"], &set["metadata"]["annotations"], &set["spec"]].map(Value::clone)
    };
    let before = state();
    for _ in 0..2 {
        let ran = sandbox.deploy(tool, &[web, &web_guard()]).exits(0);
        assert!(!ran.text().contains("stsplan:"), "{}", ran.text());
        assert_eq!(state(), before);
    }
}

fn day_two(tool: Tool) {
    let web = set("web");
    let (sandbox, _controller) = deployed(tool, &[&web, &web_guard()]);
    let (claims, watch) = (sandbox.claims(), sandbox.watch());

    let grown = web.with(SIZE, "2Gi");
    upgrade(&sandbox, tool, &grown, "stsplan: web: 5 steps, no pod restarts");
    assert_eq!((sandbox.capacities(), watch.history().gone), (vec![json!("2Gi"); 3], Vec::new()));

    let rolled = grown.with(IMAGE, "app:2").with("/spec/podManagementPolicy", "Parallel");
    upgrade(&sandbox, tool, &rolled, "3 pods restart (1 at a time)");
    assert_eq!(sandbox.images(), ["app:2"; 3]);
    watch.history().assert_rolled(&ALL_THREE);
    assert_a_sync_changes_nothing(&sandbox, tool, &rolled);
    // With or without a guard, a second manager's claim templates conflict, as the server has added defaults to them.
    let side = if matches!(tool, Tool::Kubectl | Tool::LikeArgo) { "" } else { "--server-side --force-conflicts" };
    sandbox.feed(&format!("kubectl diff {side}"), &[&rolled]).exits(0);

    let shrunk = rolled.with(SIZE, "512Mi");
    sandbox
        .feed("kubectl apply --server-side --force-conflicts --dry-run=server", &[&shrunk])
        .exits(1)
        .says("[claim-shrink]");
    let denied = sandbox.deploy(tool, &[&shrunk, &web_guard()]).exits(1);
    denied.says("a volume can't shrink from 2Gi to 512Mi").says("set claims.whenChanged");
    sandbox.assert_no_trace(&rolled);

    let (one, watch) = (rolled.with(REPLICAS, 1), sandbox.watch());
    upgrade(&sandbox, tool, &one, "stsplan: web: 2 steps");
    assert_eq!((watch.history().gone, watch.history().most_terminating), (vec!["web-2".into(), "web-1".into()], 1));
    assert_eq!(sandbox.claims(), claims);
}

fn second_thoughts(tool: Tool) {
    let web = set("web");
    let (sandbox, _controller) = deployed(tool, &[&web, &web_guard()]);

    // Nothing of this is stored, so its rollback asks for the live values.
    let (held, watch) = (web.with(REPLICAS, 1).with(SIZE, "2Gi"), sandbox.watch());
    pause(&sandbox, true);
    sandbox.deploy(tool, &[&held, &web_guard()]).exits(0);
    sandbox.run("stsplan wait --app web").exits(4).says("paused");
    assert_a_sync_changes_nothing(&sandbox, tool, &held);
    sandbox.run("kubectl label statefulset/web team=storage").exits(0);
    assert!(sandbox.get("statefulsets/web")["metadata"]["annotations"]["stsplan.dev/wish"].to_string().contains("2Gi"));
    if tool.is_helm() { sandbox.run("helm rollback web 1") } else { sandbox.deploy(tool, &[&web, &web_guard()]) }
        .exits(0);
    pause(&sandbox, false);
    sandbox.await_guard();
    sandbox.assert_no_trace(&web);
    assert_eq!((sandbox.capacities(), watch.history().gone), (vec![json!("1Gi"); 3], Vec::new()));

    // Kubernetes alone would leave the broken pod for good.
    let broken = web.with(IMAGE, "broken:1").with(SIZE, "2Gi");
    sandbox.deploy(tool, &[&broken, &web_guard()]).exits(0);
    eventually("the roll is stuck", || sandbox.images().contains(&json!("broken:1")));
    roll_back(&sandbox, tool, &web);
    sandbox.await_guard();
    sandbox.assert_no_trace(&web);
    assert_eq!((sandbox.images(), watch.history().gone), (vec![json!("app:1"); 3], vec!["web-2".into(); 2]));

    sandbox.deploy(tool, &[&web.with(IMAGE, "broken:1"), &web_guard()]).exits(0);
    eventually("the roll is stuck", || sandbox.images().contains(&json!("broken:1")));
    if tool.is_helm() {
        sandbox.run("helm uninstall web --wait --timeout 2m").exits(0);
        assert!(sandbox.list("statefulsets").is_empty());
    } else {
        sandbox.run("kubectl delete statefulapp/web --timeout 2m").exits(0);
        sandbox.assert_no_trace(&web);
    }
    eventually("nothing of the guard is left", || {
        sandbox.list("statefulapps").is_empty() && sandbox.get("configmaps/stsplan.web").is_null()
    });
}

macro_rules! with_each_tool {
    ($($name:ident: $tool:ident),*) => {$(
        mod $name {
            #[test]
            #[ignore = "needs the lab"]
            fn grows_rolls_is_refused_and_scales_down() {
                super::day_two(super::Tool::$tool);
            }

            #[test]
            #[ignore = "needs the lab"]
            fn rolls_back_and_uninstalls_in_mid_change() {
                super::second_thoughts(super::Tool::$tool);
            }
        }
    )*};
}

with_each_tool!(helm: Helm, helm_client_side: HelmClientSide, kubectl: Kubectl, like_flux: LikeFlux, like_argo: LikeArgo);

#[test]
#[ignore = "needs the lab"]
fn kubectls_own_commands_and_an_autoscaler_pass_the_gates() {
    let web = set("web").with(REPLICAS, 5).with("/spec/podManagementPolicy", "Parallel");
    let quorum = web_guard().with("/spec/quorums", json!([{"name": "voters", "sets": ["web"]}]));
    let (sandbox, _controller) = deployed(Tool::Kubectl, &[&web, &quorum]);
    let watch = sandbox.watch();
    sandbox
        .run("kubectl scale statefulset/web --replicas 2")
        .exits(1)
        .says("below its minimum of 3")
        .says("[quorum-size]");
    sandbox.run("kubectl scale statefulset/web --replicas 3 --dry-run=server").exits(0).says("stsplan: web: 2 steps");

    pause(&sandbox, true);
    sandbox.run("kubectl scale statefulset/web --replicas 3").exits(0);
    sandbox.run("stsplan wait --app web").exits(4);
    sandbox.run("kubectl scale statefulset/web --replicas 5").exits(0);
    pause(&sandbox, false);
    sandbox.await_guard();
    assert!(watch.history().gone.is_empty());

    // An autoscaler puts the whole Scale back, with its resourceVersion.
    let scale = sandbox.get("statefulsets/web/scale").with(REPLICAS, 4);
    assert_eq!(sandbox.api.call("PUT", &sandbox.path("statefulsets/web/scale"), &scale)["kind"], "Scale");
    sandbox.await_guard();
    sandbox.run("kubectl scale statefulset/web --replicas 3").exits(0).says("stsplan: web: 1 step");
    sandbox.await_guard();
    assert_eq!(watch.history().gone, ["web-4", "web-3"]);

    let watch = sandbox.watch();
    sandbox.run("kubectl rollout restart statefulset/web").exits(0).says("3 pods restart");
    sandbox.await_guard().says("bounce Pod/web-");
    watch.history().assert_rolled(&ALL_THREE);
    sandbox.assert_no_trace(&web);
}

#[test]
#[ignore = "needs the lab"]
fn a_new_selector_and_claim_template_wait_for_the_recreate_with_their_pod_template() {
    let web = set("web").with("/spec/updateStrategy/type", "OnDelete").with(RETENTION, deleting_claims());
    let (sandbox, _controller) = deployed(Tool::Helm, &[&web, &web_guard()]);
    let (claims, watch, labels) = (sandbox.claims(), sandbox.watch(), json!({"component": "web"}));
    let changed =
        (web.with("/spec/selector/matchLabels", labels.clone()).with("/spec/template/metadata/labels", labels))
            .with("/spec/volumeClaimTemplates/1", claim_template("logs"))
            .with("/spec/template/spec/containers/0/volumeMounts/1", json!({"name": "logs", "mountPath": "/logs"}));
    upgrade(&sandbox, Tool::Helm, &changed, "3 pods restart");
    watch.history().assert_rolled(&["web-0", "web-1", "web-2"]);
    assert!(sandbox.claims().len() == 6 && claims.iter().all(|(name, uid)| sandbox.claims()[name] == *uid));
    assert_eq!(sandbox.get("statefulsets/web").pointer(RETENTION), Some(&deleting_claims()));

    // Nothing that Kubernetes would wait for changes here.
    upgrade(&sandbox, Tool::Helm, &changed.with(SIZE, "2Gi"), "no pod restarts");
    assert_eq!(sandbox.capacities().iter().filter(|size| *size == "2Gi").count(), 3);
}

#[test]
#[ignore = "needs the lab"]
fn an_uninstall_that_takes_the_account_along_leaves_nothing() {
    let (sandbox, web) = (Sandbox::direct(), set("web"));
    let _controller = sandbox.start_webhook();
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "stsplan-application"});
    let binding = (object("rbac.authorization.k8s.io/v1", "RoleBinding", "web").with("/roleRef", role))
        .with("/subjects", json!([{"kind": "ServiceAccount", "name": "web"}]));
    let own = guard(json!([{"name": "web"}])).with("/spec/serviceAccountName", "web");
    let chart = [&object("v1", "ServiceAccount", "web"), &binding, &web, &own];
    sandbox.start_deploy(Tool::Helm, "--wait", &chart).wait().exits(0);
    sandbox.run("helm uninstall web --wait --timeout 2m").exits(0);
    eventually("the record has gone", || sandbox.get("configmaps/stsplan.web").is_null());
}

#[test]
#[ignore = "needs the lab"]
fn a_helm_rollback_brings_a_canarys_partition_back() {
    for tool in [Tool::Helm, Tool::HelmClientSide] {
        let web = set("web").with(PARTITION, 2);
        let (sandbox, _controller) = deployed(tool, &[&web, &web_guard()]);
        let (canary, watch) = (web.with(IMAGE, "app:2"), sandbox.watch());
        upgrade(&sandbox, tool, &canary, "1 pod restarts");

        pause(&sandbox, true);
        sandbox.deploy(tool, &[&canary.with(PARTITION, 0), &web_guard()]).exits(0);
        sandbox.run("stsplan wait --app web").exits(4).says("paused");
        roll_back(&sandbox, tool, &canary);
        pause(&sandbox, false);
        sandbox.await_guard();
        sandbox.assert_no_trace(&canary);
        assert_eq!(sandbox.images(), ["app:1", "app:1", "app:2"]);
        assert_eq!(watch.history().gone, ["web-2"]);
    }
}
