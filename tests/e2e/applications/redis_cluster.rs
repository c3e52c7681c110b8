use serde_json::{Value, json};

use super::{SET, Writes, addresses, apply, http, start};
use crate::harness::redis_cluster::{Client, bare_example, example};
use crate::harness::{Sandbox, eventually};
use crate::manifests::{IMAGE, REPLICAS};

#[test]
#[ignore = "needs the lab"]
fn it_is_bootstrapped_once_and_rolled_with_no_failed_write() {
    let (sandbox, example) = (Sandbox::direct(), example());
    apply(&sandbox, &example);
    Client::new(&sandbox).assert_layout(3);
    let exporter = addresses(&sandbox, "rc-exporter").into_values().next().unwrap();
    let metrics = http("GET", &format!("http://{exporter}:9121/metrics"), &Value::Null, 10).unwrap();
    assert!(metrics.as_str().unwrap().contains("redis_cluster_known_nodes 6"), "{metrics}");

    // OT-CONTAINER-KIT/redis-operator#1251
    sandbox.run("kubectl delete job/rc-create pod/rc-0").exits(0);
    apply(&sandbox, &example);
    assert_eq!(sandbox.list("jobs"), [Value::Null; 0]);

    let one_by_one = example.with(SET, IMAGE, "lab.test/redis:2").with("StatefulApp", "/spec/budget", Value::Null);
    for (name, changed, at_once) in [("first", one_by_one, 1..=1), ("second", example, 2..=3)] {
        let (watch, mut client) = (sandbox.watch(), Client::new(&sandbox));
        let writes = client.during(name, || drop(apply(&sandbox, &changed).says("(handover): done")));
        assert_eq!(writes.failures, [""; 0]);
        assert!(
            watch.history().gone.len() == 6 && at_once.contains(&watch.history().most_down),
            "{:?}",
            watch.history()
        );
        client.assert_layout(3);
    }
}

#[test]
#[ignore = "needs the lab"]
fn it_goes_from_six_members_to_eight_and_back_with_no_key_lost() {
    let (sandbox, six) = (Sandbox::direct(), bare_example());
    let eight = six.with(SET, REPLICAS, 8);
    apply(&sandbox, &six).says("(form): done");
    let mut client = Client::new(&sandbox);
    let old = Writes { acknowledged: (0..10_000).collect(), failures: Vec::new() };
    old.acknowledged.iter().for_each(|n| client.command(&format!("SET old{n} {n}")).unwrap());

    assert_eq!(client.during("up", || drop(apply(&sandbox, &eight))).failures, [""; 0]);
    client.assert_layout(4);

    // Killed with slots half moved, and then reverted.
    let revert = || {
        let shrinking = start(&sandbox, &six);
        eventually("a slot is on the move", || {
            let mut views =
                addresses(&sandbox, "rc").into_values().map(|ip| Client::new(&sandbox).nodes_at(&format!("{ip}:6379")));
            views.any(|view| json!(view).to_string().contains("->-"))
        });
        shrinking.kill();
        apply(&sandbox, &eight).says("(undrain): done");
    };
    assert_eq!(client.during("revert", revert).failures, [""; 0]);
    client.assert_layout(4);

    assert_eq!(client.during("down", || drop(apply(&sandbox, &six))).failures, [""; 0]);
    client.assert_layout(3);

    let seven = six.with(SET, REPLICAS, 7);
    apply(&sandbox, &seven);
    sandbox.run("kubectl scale statefulset/rc --replicas 6").exits(0);
    apply(&sandbox, &six).says("was removed with no drain").says("rc-6 (forget): done");
    client.assert_layout(3);
    client.assert_holds("old", &old);
}
