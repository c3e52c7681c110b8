//! The example operator.

use serde_json::{Value, json};

use super::{addresses, ask, redis};
use crate::harness::{Running, Sandbox, eventually};

#[test]
#[ignore = "needs the lab"]
fn it_brings_up_a_redis_cluster_that_serves_keys_and_then_grows_its_volumes() {
    let sandbox = Sandbox::direct();
    let program = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples/redis_operator");
    let operator = || sandbox.command(program.to_str().unwrap());
    let crd = Running::start(operator().arg("crd"), "").wait().exits(0).stdout;
    sandbox.start("kubectl apply -f -", &crd).wait().exits(0);
    eventually("the CRD is served", || sandbox.run("kubectl get redisclusters").code == Some(0));
    let _operator = Running::start(
        operator().env("REDIS_REPOSITORY", "lab.test/redis").env("EXPORTER_IMAGE", "lab.test/redis_exporter:1"),
        "",
    );

    let sample =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../executor/examples/redis_operator/cache.yaml"));
    let sample = sample.unwrap().replace("majorVersion: 7", "majorVersion: 1");
    let converge = |text: &str| {
        sandbox.start("kubectl apply -f -", text).wait().exits(0);
        eventually("the resource is as desired", || {
            let redis = sandbox.run("kubectl get rediscluster/cache -o json").json();
            let status = json!({"observedGeneration": redis["metadata"]["generation"], "readyMembers": 6, "message": "as desired"});
            redis["status"] == status
        });
    };
    let command = |line: &str| {
        let mut address = format!("{}:6380", addresses(&sandbox, "cache")["cache-0"]);
        loop {
            match ask::<String>(&mut redis(&address, None).unwrap(), line) {
                Ok(reply) => return reply,
                Err(error) => address = error.redirect_node().unwrap_or_else(|| panic!("{error}")).0.into(),
            }
        }
    };
    converge(&sample);
    (0..30).for_each(|number| assert_eq!(command(&format!("SET key{number} {number}")), "OK"));
    for kind in ["services", "statefulsets", "jobs", "deployments"] {
        assert_eq!(
            sandbox.each(kind, "/metadata/ownerReferences/0/kind").into_values().collect::<Vec<_>>(),
            ["RedisCluster"]
        );
    }

    sandbox.start("kubectl apply -f -", &sample.replace("6380", "6381")).wait().exits(1).says("would not reach");

    let watch = sandbox.watch();
    converge(&sample.replace("size: 1Gi", "size: 2Gi").replace("metrics: true", "metrics: false"));
    watch.history().assert_rolled(&[]);
    assert_eq!(sandbox.capacities(), ["2Gi"; 6]);
    assert_eq!(sandbox.list("deployments"), [Value::Null; 0]);
    (0..30).for_each(|number| assert_eq!(command(&format!("GET key{number}")), number.to_string()));

    sandbox.run("kubectl delete rediscluster/cache --timeout=90s").exits(0);
    assert_eq!((sandbox.list("statefulsets").len(), sandbox.claims().len()), (0, 6));
}
