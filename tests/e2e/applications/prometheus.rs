//! A roll's gate on a query, against a real Prometheus that scrapes itself.

use serde_json::{Value, json};

use crate::harness::controller::app;
use crate::harness::{Sandbox, eventually};
use crate::manifests::*;

fn start_prometheus() -> Sandbox {
    let job = json!({"job_name": "self", "static_configs": [{"targets": ["localhost:9090"]}]});
    let settings = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]});
    let script = format!(
        "echo '{settings}' >/tmp/config && exec prometheus --config.file=/tmp/config --storage.tsdb.path=/tmp/data"
    );
    let container = json!({"name": "main", "image": "lab.test/prometheus:1", "command": ["sh", "-c", script]});
    let pod = object("v1", "Pod", "prometheus").with("/metadata/labels/app", "prometheus");
    let sandbox = Sandbox::direct();
    let service = service("prometheus").with("/spec/ports/0/port", 9090);
    sandbox.feed("kubectl create", &[&pod.with("/spec/containers", json!([container])), &service]).exits(0);
    eventually("it has scraped itself", || {
        let path = sandbox.path("services/prometheus:9090/proxy/api/v1/query?query=up");
        sandbox.run(&format!("kubectl get --raw {path}")).stdout.contains("self")
    });
    sandbox
}

#[test]
#[ignore = "needs the lab"]
fn a_roll_goes_on_only_while_a_query_has_data_within_its_bounds() {
    let (monitoring, sandbox) = (start_prometheus(), Sandbox::direct());
    let rollout = |service: &str, query: &str| -> Value {
        let prometheus = json!({"service": service, "namespace": monitoring.namespace});
        json!({"metrics": [{"prometheus": prometheus, "query": query, "min": 1}]})
    };
    let web = |version: u8| set("web").with(REPLICAS, 1).with(IMAGE, format!("lab.test/busybox:{version}"));
    sandbox.try_apply(&[&web(1)]).exits(0);
    let blocked = [
        ("prometheus", "up - 1", "is 0, below 1"),
        ("prometheus", "up{job=\"none\"}", "it has no data"),
        ("prometheus", "0 / 0", "is not a number"),
        ("prometheus", "up[1m]", "neither an instant vector nor a scalar"),
        ("prometheus", "up{", "parse error"),
        ("absent", "up", "not found"),
    ];
    for (service, query, words) in blocked {
        sandbox.start_apply(&[&web(2), &policy(json!({"rollout": rollout(service, query)}))]).waits_for(words);
        assert_eq!(sandbox.images(), ["lab.test/busybox:1"]);
    }
    // It takes encoding, and comes true only while the apply waits.
    let soon = jiff::Timestamp::now().as_second() + 5;
    let query = format!("up{{job=~\"self|a&b#c\"}} + 0 and on() vector(time()) > {soon}");
    sandbox.try_apply(&[&web(2), &policy(json!({"rollout": rollout("prometheus", &query)}))]).exits(0).says("no data");
    assert_eq!(sandbox.images(), ["lab.test/busybox:2"]);
    sandbox.run("stsplan destroy --app web --yes").exits(0);

    // The controller asks as the application's account, which needs the right to.
    sandbox.install(&[], Some(&["CustomResourceDefinition", "ClusterRole"]));
    let _controller = sandbox.start("stsplan controller --listen 127.0.0.1:0", "");
    let gated = |version: u8| app(&[&web(version)]).with("/spec/rollout", rollout("prometheus", "up"));
    sandbox.empower("default");
    sandbox.converge(&gated(1));
    sandbox.submit(&gated(2));
    assert!(sandbox.await_state("web", "Refused")["summary"].to_string().contains("services/proxy"));
    monitoring.run("kubectl create role queries --verb=get --resource=services/proxy").exits(0);
    let account = format!("--serviceaccount={}:default", sandbox.namespace);
    monitoring.run(&format!("kubectl create rolebinding queries --role=queries {account}")).exits(0);
    sandbox.await_state("web", "Ready");
    assert_eq!(sandbox.images(), ["lab.test/busybox:2"]);
}
