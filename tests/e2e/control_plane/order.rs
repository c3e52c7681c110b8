//! What stands in the way goes first, and what pods need stays.

use serde_json::json;

use super::{ALL_THREE, installed};
use crate::manifests::*;

#[test]
#[ignore = "needs the lab"]
fn a_budget_is_renamed_and_a_selector_narrowed_in_one_roll() {
    let sandbox = installed(&[&set("web"), &budget("web", 1), &service("web")]);
    let watch = sandbox.watch();
    let ran = sandbox.apply(&[
        &set("web").with("/spec/template/metadata/labels/role", "data"),
        &budget("web", 1).with("/metadata/name", "new"),
        &service("web").with("/spec/selector/role", "data"),
    ]);
    watch.history().assert_rolled(&ALL_THREE);
    let at = |words: &str| ran.stderr.find(words).unwrap();
    assert!(
        at("PodDisruptionBudget/web: deleted") < at("web-2: evicted") && at("web-0: evicted") < at("selector changed")
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_renamed_service_keeps_its_address_and_its_node_port() {
    let old = service("web").with("/spec/type", "NodePort");
    let sandbox = installed(&[&old]);
    let spec = sandbox.get("services/web")["spec"].take();
    let old = old
        .with("/spec/clusterIP", spec["clusterIP"].clone())
        .with("/spec/ports/0/nodePort", spec["ports"][0]["nodePort"].clone());
    sandbox.apply(&[&old.with("/metadata/name", "new")]).says("is deleted before Service/new is there");
    assert_eq!(sandbox.get("services/new")["spec"]["clusterIP"], spec["clusterIP"]);
}

#[test]
#[ignore = "needs the lab"]
fn a_config_map_stays_while_a_canary_leaves_pods_on_it() {
    let using = |name: &str| {
        set("web").with("/spec/template/spec/containers/0/envFrom", json!([{"configMapRef": {"name": name}}]))
    };
    let sandbox = installed(&[&using("old"), &config("old", "1")]);
    sandbox.apply(&[&using("new").with(PARTITION, 2), &config("new", "2")]).says("may need it in order to start");
    assert!(sandbox.get("configmaps/old").is_object());
    sandbox.apply(&[&using("new"), &config("new", "2")]);
    assert!(sandbox.get("configmaps/old").is_null());
}
