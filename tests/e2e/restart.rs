//! This restarts the lab's API server, so nothing may run beside it.

use crate::harness::{Sandbox, eventually, lab};
use crate::manifests::{IMAGE, SIZE, With, set};

#[test]
#[ignore = "needs the lab to itself"]
fn an_apply_outlasts_a_restart_of_the_api_server() {
    let (sandbox, web) = (Sandbox::direct(), set("web").with("/spec/minReadySeconds", 4));
    sandbox.apply(&[&web]);
    let (claims, watch) = (sandbox.claims(), sandbox.watch());

    let changed = web.with(SIZE, "2Gi").with(IMAGE, "app:2");
    let mut apply = sandbox.start_apply(&[&changed]);
    eventually("the first pod is evicted", || apply.stderr().contains("evicted"));
    lab(&["restart-api-server"]);
    assert!(!apply.has_ended(), "the restart came too late: {}", apply.stderr());
    apply.wait().exits(0);

    watch.history().assert_rolled(&["web-2", "web-1", "web-0"]);
    assert_eq!(sandbox.claims(), claims);
    sandbox.assert_quiet(&[&changed]);
}
