//! A roll of a Redis Cluster by stsplan, beside Kubernetes' own with a failover in `preStop`.

use serde_json::json;
use stsplan_tests::Sandbox;
use stsplan_tests::application::{SET, apply};
use stsplan_tests::manifests::{Example, IMAGE};
use stsplan_tests::redis_cluster::{Client, bare_example};

use crate::measure;

const READY: &str = "redis-cli cluster info | grep -q cluster_state:ok && \
    redis-cli info replication | grep -qE 'role:master|master_link_status:up'";
const FAIL_OVER: &str = r#"
replica=$(redis-cli info replication | sed -n 's/^slave0:ip=\([^,]*\),.*/\1/p')
[ -n "$replica" ] || exit 0
redis-cli -h "$replica" cluster failover
until redis-cli role | grep -qx slave; do sleep 0.1; done
sleep 1
"#;

fn seconds(name: &str, example: &Example, roll: impl FnOnce(&Sandbox)) -> f64 {
    let (sandbox, mut seconds) = (Sandbox::direct(), 0.0);
    apply(&sandbox, example);
    let writes = Client::new(&sandbox).during("key", || seconds = measure::seconds(|| roll(&sandbox)));
    assert_eq!(sandbox.images(), ["lab.test/redis:2"; 6]);
    println!(
        "{name}: {seconds:.1} s, {} of {} writes failed",
        writes.failures.len(),
        writes.failures.len() + writes.acknowledged.len()
    );
    seconds
}

pub fn run() {
    let (example, container) = (bare_example(), "/spec/template/spec/containers/0");
    let probe = json!({"exec": {"command": ["sh", "-c", READY]}, "periodSeconds": 1});
    let native = (example.with(SET, &format!("{container}/readinessProbe"), probe)).with(
        SET,
        &format!("{container}/lifecycle/preStop/exec/command"),
        json!(["sh", "-c", FAIL_OVER]),
    );
    let baseline = seconds("native", &native, |sandbox| {
        sandbox.run("kubectl set image statefulset/rc redis=lab.test/redis:2").exits(0);
        sandbox.run("kubectl rollout status statefulset/rc --timeout 8m").exits(0);
    });
    for budget in [1, 3] {
        let example = example.with("StatefulApp", "/spec/budget/maxUnavailable", budget);
        let roll = |sandbox: &Sandbox| drop(apply(sandbox, &example.with(SET, IMAGE, "lab.test/redis:2")));
        let name = format!("stsplan, maxUnavailable {budget}");
        println!("{name}: {:.2} of the native time", seconds(&name, &example, roll) / baseline);
    }
}
