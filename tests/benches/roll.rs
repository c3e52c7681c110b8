//! A roll of 20 real pods with no adapter, beside Kubernetes' own.

use stsplan_tests::Sandbox;
use stsplan_tests::manifests::{IMAGE, REPLICAS, With, set};

use crate::measure::seconds;

pub fn run() {
    let sandbox = Sandbox::direct();
    let web = |tag: u8| set("web").with(REPLICAS, 20).with(IMAGE, format!("lab.test/busybox:{tag}"));
    sandbox.try_apply(&[&web(1)]).exits(0);
    let (mut native, mut own) = (0.0, 0.0);
    for _ in 0..2 {
        native += seconds(|| {
            sandbox.run("kubectl set image statefulset/web app=lab.test/busybox:2").exits(0);
            sandbox.run("kubectl rollout status statefulset/web").exits(0);
        });
        assert_eq!(sandbox.images(), ["lab.test/busybox:2"; 20]);
        own += seconds(|| drop(sandbox.try_apply(&[&web(1)]).exits(0)));
        assert_eq!(sandbox.images(), ["lab.test/busybox:1"; 20]);
    }
    println!("20 pods: {:.1} s; native {:.1} s ({:.2}x)", own / 2.0, native / 2.0, own / native);
}
