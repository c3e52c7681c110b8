use serde_json::Value;

use super::{image, running};
use crate::harness::{Running, Sandbox};
use crate::manifests::{IMAGE, REPLICAS, SIZE, With, config, service};

fn shell(sandbox: &Sandbox, pod: &str, script: &str) -> String {
    let mut kubectl = sandbox.command("kubectl");
    kubectl.args(["exec", "-n", &sandbox.namespace, pod, "--", "sh", "-c", script]);
    Running::start(&mut kubectl, "").wait().exits(0).stdout
}

#[test]
#[ignore = "needs a cluster"]
fn one_apply_grows_the_volumes_and_changes_the_image() {
    let (sandbox, web, pods) = (Sandbox::direct(), running("web"), ["web-2", "web-1", "web-0"]);
    sandbox.apply(&[&web, &service("web")]);
    pods.iter().for_each(|pod| drop(shell(&sandbox, pod, &format!("echo {pod} >/data/file"))));
    let (claims, watch) = (sandbox.claims(), sandbox.watch());

    let changed = web.with(SIZE, "2Gi").with(IMAGE, image(2));
    sandbox.apply(&[&changed, &service("web")]).says("3 pods restart (1 at a time), no data is deleted");

    watch.history().assert_rolled(&pods);
    assert_eq!(sandbox.claims(), claims);
    assert_eq!(sandbox.capacities(), ["2Gi"; 3]);
    assert_eq!(sandbox.images(), [&*image(2); 3]);
    pods.iter().for_each(|pod| assert_eq!(shell(&sandbox, pod, "cat /data/file").trim(), *pod));
}

#[test]
#[ignore = "needs a cluster"]
fn growth_alone_restarts_nothing_and_reaches_later_members() {
    let (sandbox, web) = (Sandbox::new(), running("web"));
    sandbox.apply(&[&web]);
    let watch = sandbox.watch();
    sandbox.apply(&[&web.with(SIZE, "2Gi")]);
    sandbox.apply(&[&web.with(SIZE, "2Gi").with(REPLICAS, 4)]);
    watch.history().assert_rolled(&[]);
    assert_eq!(sandbox.capacities(), ["2Gi"; 4]);
}

#[test]
#[ignore = "needs a cluster"]
fn members_leave_one_at_a_time_and_their_claims_stay() {
    // Under Parallel, the controller would remove all at once.
    let parallel = |name: &str| running(name).with("/spec/podManagementPolicy", "Parallel");
    let (sandbox, web, old) = (Sandbox::new(), parallel("web"), parallel("old").with(REPLICAS, 2));
    sandbox.apply(&[&web.with(REPLICAS, 5), &old]);
    let (claims, watch) = (sandbox.claims(), sandbox.watch());

    sandbox.apply(&[&web, &old]);
    assert_eq!(watch.history().gone, ["web-4", "web-3"]);
    sandbox.apply(&[&web]);

    let history = watch.history();
    assert_eq!(history.gone, ["web-4", "web-3", "old-1", "old-0"]);
    assert_eq!(history.most_terminating, 1);
    assert_eq!(sandbox.get("statefulsets/old"), Value::Null);
    assert_eq!(sandbox.claims(), claims);
}

#[test]
#[ignore = "needs a cluster"]
fn a_broken_image_stops_at_one_pod_and_the_old_manifest_heals_it() {
    let (sandbox, web) = (Sandbox::new(), running("web"));
    sandbox.apply(&[&web]);
    let watch = sandbox.watch();

    let broken = web.with(IMAGE, "lab.test/absent:1").with("/spec/template/spec/containers/0/imagePullPolicy", "Never");
    let ran = sandbox.feed("stsplan apply --app web --yes --timeout 25s", &[&broken]).exits(4);
    ran.says("not converged in time; waiting for:\n  Pod/web-2: not ready: container app: ErrImageNeverPull");
    watch.history().assert_rolled(&["web-2"]);

    sandbox.apply(&[&web]).says("1 pod restarts");
    watch.history().assert_rolled(&["web-2", "web-2"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_shrink_is_refused_and_so_is_the_change_beside_it() {
    let (sandbox, web) = (Sandbox::new(), running("web").with(REPLICAS, 1));
    sandbox.apply(&[&web.with(SIZE, "2Gi"), &config("settings", "old")]);
    sandbox.assert_refused(&[&web, &config("settings", "new")], "claim-shrink").says("from 2Gi to 1Gi");
    assert_eq!(sandbox.get("configmaps/settings")["data"]["setting"], "old");
}
