//! Node drains.

use std::sync::Mutex;

use serde_json::{Value, json};

use super::super::ALL_THREE;
use super::{deployed, web_guard};
use crate::harness::controller::app;
use crate::harness::guard::Tool;
use crate::harness::{Sandbox, eventually, side_by_side};
use crate::manifests::*;

fn drain(resources: &[&Value]) {
    let (sandbox, _controller) = deployed(Tool::Kubectl, resources);
    let (watch, replies) = (sandbox.watch(), Mutex::new(Vec::new()));
    // A controller-owned set is Ready before the API server has heard of it.
    eventually("the webhook answers", || {
        let configuration = format!("kubectl get mutatingwebhookconfiguration zz-{} -o json", sandbox.namespace);
        sandbox.run(&configuration).text().contains("evictions.stsplan.dev")
    });
    let dry_run = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "web-0"}});
    assert_eq!(sandbox.api.call("POST", &sandbox.path("pods/web-0/eviction?dryRun=All"), &dry_run)["code"], 201);
    assert!(!sandbox.get("configmaps/stsplan.web").to_string().contains("evictions"));

    side_by_side(3, 3, |member| {
        eventually("the pod is evicted", || {
            let reply = sandbox.evict(ALL_THREE[member]);
            replies.lock().unwrap().push(reply.clone());
            reply["code"] == 201
        });
    });
    let replies = replies.into_inner().unwrap();
    let refused: Vec<_> = replies.iter().filter(|reply| reply["code"] != 201).collect();
    assert!(refused.iter().all(|reply| reply["code"] == 429), "{refused:?}");
    assert!(
        refused.iter().any(|reply| reply["message"].to_string().contains("can't be evicted yet: waiting for Pod/web-"))
    );
    sandbox.await_set("web");
    assert_eq!((watch.history().gone.len(), watch.history().most_down), (3, 1));

    // The command's own evictions have passed the same gates, under the same Lease.
    eventually("the controller is at rest", || sandbox.get("leases/stsplan.web").is_null());
    let watch = sandbox.watch();
    sandbox.run("stsplan restart --app web --yes").exits(0);
    watch.history().assert_rolled(&ALL_THREE);
}

fn slow_set() -> Value {
    set("web").with("/spec/minReadySeconds", 1).with("/spec/podManagementPolicy", "Parallel")
}

#[test]
#[ignore = "needs the lab"]
fn a_guarded_set_loses_one_member_at_a_time() {
    drain(&[&slow_set(), &web_guard()]);
}

#[test]
#[ignore = "needs the lab"]
fn so_does_a_set_that_the_controller_owns() {
    drain(&[&app(&[&slow_set()])]);
}

#[test]
#[ignore = "needs the lab"]
fn a_stuck_roll_keeps_ready_members_and_lets_the_broken_one_go() {
    let (sandbox, _controller) = deployed(Tool::Kubectl, &[&set("web"), &web_guard()]);
    sandbox.deploy(Tool::Kubectl, &[&set("web").with(IMAGE, "broken:1")]).exits(0);
    eventually("the roll is stuck", || sandbox.images().contains(&json!("broken:1")));
    let reply = sandbox.evict("web-0");
    assert!(reply["code"] == 429 && reply["message"].to_string().contains("Pod/web-2: not ready"), "{reply}");
    eventually("the broken pod may go", || sandbox.evict("web-2")["code"] == 201);
}

#[test]
#[ignore = "needs the lab"]
fn the_command_warns_of_what_it_cant_guard() {
    let (sandbox, node) = (Sandbox::new(), "/api/v1/nodes");
    let name = &*sandbox.namespace;
    sandbox.api.call("POST", node, &json!({"metadata": {"name": name, "labels": {"rack": name}}}));
    let web = set("web").with("/spec/template/spec/nodeSelector/rack", name);
    let quorum = policy(json!({"quorums": [{"name": "voters", "sets": ["web"]}]}));
    sandbox.try_apply(&[&web, &quorum]).exits(0).says("has no PodDisruptionBudget");
    let binding = json!({"metadata": {"name": "web-2"}, "target": {"kind": "Node", "name": name}});
    assert_eq!(sandbox.api.call("POST", &sandbox.path("pods/web-2/binding"), &binding)["code"], 201);

    let changed = [&web.with(IMAGE, "app:2"), &quorum, &budget("web", 1)];
    let tolerant = changed[0].with(
        "/spec/template/spec/tolerations",
        json!([{"key": "node.kubernetes.io/not-ready", "operator": "Exists"}]),
    );
    let plan = || sandbox.feed("stsplan plan --app web --soak 1m", &[&tolerant, changed[1], changed[2]]).exits(0);
    assert!(!plan().text().contains("warning"), "{}", plan().text());
    sandbox.run(&format!("kubectl cordon {name}")).exits(0);
    plan().says("Pod/web-2: may stay Pending");
    sandbox.api.call("DELETE", &format!("{node}/{name}"), &Value::Null);
}
