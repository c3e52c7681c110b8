use std::time::Duration;

use serde_json::{Value, json};

use super::{SET, addresses, apply, ask, assert_in_order, redis, start, while_writing};
use crate::harness::Sandbox;
use crate::manifests::{Example, IMAGE, REPLICAS, With, policy, set};

fn master(sandbox: &Sandbox) -> Option<redis::Connection> {
    addresses(sandbox, "kv").into_values().find_map(|ip| {
        let mut connection = redis(&format!("{ip}:6379"), None).ok()?;
        ask::<String>(&mut connection, "INFO replication").ok()?.contains("role:master").then_some(connection)
    })
}

#[test]
#[ignore = "needs the lab"]
fn declared_checks_and_hooks_roll_a_database_with_no_acknowledged_write_lost() {
    let (sandbox, example) = (Sandbox::direct(), Example::read("custom").with(SET, IMAGE, "lab.test/redis:1"));
    apply(&sandbox, &example);
    let (watch, changed) = (sandbox.watch(), example.with(SET, IMAGE, "lab.test/redis:2"));

    let absent = changed.with("StatefulApp", "/spec/sets/0/custom/healthy/exec/command", json!(["absent"]));
    start(&sandbox, &absent).waits_for("absent").says("[cluster-healthy]");
    watch.history().assert_rolled(&[]);

    let mut connection = None;
    let write = |number: usize| {
        let mut open = connection.take().or_else(|| master(&sandbox)).ok_or("no master")?;
        ask::<()>(&mut open, &format!("SET {number} {number}")).map_err(|error| error.to_string())?;
        connection = Some(open);
        Ok(())
    };
    let roll = || assert_in_order(&apply(&sandbox, &changed), &["Pod/kv-0 (handover): done", "bounce Pod/kv-0"]);
    let writes = while_writing(Duration::from_millis(3), write, roll);

    watch.history().assert_rolled(&["kv-2", "kv-1", "kv-0"]);
    let mut master = master(&sandbox).unwrap();
    for number in writes.acknowledged {
        assert_eq!(ask(&mut master, &format!("GET {number}")), Ok(Some(number)));
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_command_that_can_not_be_run_is_no_answer_and_none_lands_in_a_proxy() {
    let checked_by = |script: &str, image: &str| {
        let ready = json!({"exec": {"command": ["sh", "-c", script]}});
        let sets = json!([{"name": "web", "adapter": "custom", "custom": {"ready": ready}}]);
        let web = set("web").with(REPLICAS, 2).with(IMAGE, image);
        let containers = &web["spec"]["template"]["spec"]["containers"];
        let proxy = containers[0].with("/name", "proxy").with("/volumeMounts", Value::Null);
        let web = web
            .with("/spec/template/spec/containers", json!([proxy, containers[0]]))
            .with("/spec/template/metadata/annotations/kubectl.kubernetes.io~1default-container", "app");
        Example(vec![web, policy(json!({"sets": sets}))])
    };
    let sandbox = Sandbox::direct();
    apply(&sandbox, &checked_by("test -d /data", "lab.test/busybox:1"));
    let watch = sandbox.watch();
    for (script, code) in [("absent", "exit code 127"), ("/etc/image", "exit code 126")] {
        start(&sandbox, &checked_by(script, "lab.test/busybox:2")).waits_for(code).says("health is not known");
    }
    watch.history().assert_rolled(&[]);
}
