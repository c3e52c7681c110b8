//! These need the lab's own storage classes.

use super::{image, running};
use crate::harness::Sandbox;
use crate::manifests::{CLASS, IMAGE, REPLICAS, SIZE, With};

#[test]
#[ignore = "needs the lab"]
fn offline_growth_restarts_each_pod_once_even_beside_a_new_image() {
    let (sandbox, web) = (Sandbox::new(), running("web").with(CLASS, "offline"));
    sandbox.apply(&[&web]);
    for (size, version) in [("2Gi", 1), ("3Gi", 2)] {
        let watch = sandbox.watch();
        sandbox.apply(&[&web.with(SIZE, size).with(IMAGE, image(version))]);
        watch.history().assert_rolled(&["web-2", "web-1", "web-0"]);
        assert_eq!(sandbox.capacities(), [size; 3]);
    }
}

#[test]
#[ignore = "needs the lab"]
fn growth_on_a_fixed_class_is_refused() {
    let (sandbox, web) = (Sandbox::new(), running("web").with(CLASS, "fixed").with(REPLICAS, 1));
    sandbox.apply(&[&web]);
    sandbox.assert_refused(&[&web.with(SIZE, "2Gi")], "class-cannot-expand").says("\"fixed\"");
}

#[test]
#[ignore = "needs the lab"]
fn a_misspelt_class_is_corrected() {
    let (sandbox, web) = (Sandbox::new(), running("web").with(REPLICAS, 1));
    sandbox.start_apply(&[&web.with(CLASS, "standrad")]).waits_for("unbound immediate PersistentVolumeClaims");
    sandbox.break_lease();
    sandbox.apply(&[&web.with(CLASS, "standard")]).says("never bound, so it holds no data");
    assert_eq!(sandbox.capacities(), ["1Gi"]);
}
