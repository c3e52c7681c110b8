//! The controller at rest, with an application that turns unhealthy.

use serde_json::json;

use crate::harness::Sandbox;
use crate::harness::controller::app;
use crate::manifests::*;

#[test]
#[ignore = "needs the lab"]
fn an_application_that_says_it_is_unhealthy_is_not_ready() {
    let sandbox = Sandbox::direct();
    sandbox.install(&[], Some(&["CustomResourceDefinition"]));
    let account = format!("--serviceaccount={}:default", sandbox.namespace);
    sandbox.run(&format!("kubectl create rolebinding all --clusterrole=cluster-admin {account}")).exits(0);
    let _controller = sandbox.start("stsplan controller --listen 127.0.0.1:0", "");
    let check = json!({"exec": {"command": ["test", "!", "-e", "/data/sick"]}});
    let sets = json!([{"name": "web", "adapter": "custom", "custom": {"healthy": check}}]);
    sandbox.converge(&app(&[&set("web").with(REPLICAS, 1).with(IMAGE, "lab.test/busybox:1")]).with("/spec/sets", sets));

    for (command, state) in [("touch", "Unhealthy"), ("rm", "Ready")] {
        let mut kubectl = sandbox.command("kubectl");
        assert!(
            kubectl
                .args(["exec", "-n", &sandbox.namespace, "web-0", "--", command, "/data/sick"])
                .status()
                .unwrap()
                .success()
        );
        let status = sandbox.await_state("web", state);
        assert_eq!(status["conditions"][0]["status"] == "True", state == "Ready");
    }
    sandbox.run("kubectl delete statefulapp/web --timeout=60s").exits(0);
}
