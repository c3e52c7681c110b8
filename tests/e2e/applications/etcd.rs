use std::collections::BTreeSet;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{PASSWORD, SET, Writes, addresses, apply, assert_in_order, certificates, http, start, while_writing};
use crate::harness::{Sandbox, eventually};
use crate::manifests::{CLASS, Example, IMAGE, REPLICAS, SIZE, secret};

pub fn example() -> Example {
    let example = Example::read("etcd").with(SET, IMAGE, "lab.test/etcd:1");
    example.with(SET, "/spec/template/spec/initContainers/0/image", "lab.test/busybox:1")
}

/// Tries each member once. With a quorum, one of them answers.
pub fn post(sandbox: &Sandbox, route: &str, body: Value) -> Result<Value, String> {
    let mut replies = addresses(sandbox, "etcd")
        .into_values()
        .map(|ip| http("POST", &format!("http://{ip}:2379/v3/{route}"), &body, 3));
    let first = replies.next().unwrap();
    first.or_else(|why| replies.find_map(Result::ok).ok_or(why))
}

fn key(number: usize) -> String {
    BASE64_STANDARD.encode(format!("key{number}"))
}

pub fn put(sandbox: &Sandbox, number: usize) -> Result<(), String> {
    post(sandbox, "kv/put", json!({"key": key(number), "value": key(number)})).map(drop)
}

pub fn leader(sandbox: &Sandbox) -> String {
    let leads = |ip: &String| {
        let status = http("POST", &format!("http://{ip}:2379/v3/maintenance/status"), &json!({}), 10).unwrap();
        status["leader"] == status["header"]["member_id"]
    };
    addresses(sandbox, "etcd").into_iter().find(|(_, ip)| leads(ip)).unwrap().0
}

/// Each member has every write in its own store.
#[track_caller]
pub fn assert_stored(sandbox: &Sandbox, writes: &Writes) {
    for (pod, ip) in addresses(sandbox, "etcd") {
        let everything = json!({"key": "AA==", "range_end": "AA=="});
        let all = http("POST", &format!("http://{ip}:2379/v3/kv/range"), &everything, 10).unwrap();
        let stored: BTreeSet<_> =
            all["kvs"].as_array().unwrap().iter().map(|it| it["value"].as_str().unwrap()).collect();
        assert!(writes.acknowledged.iter().all(|number| stored.contains(&*key(*number))), "{pod}");
    }
}

#[track_caller]
pub fn assert_voters(sandbox: &Sandbox, count: usize) {
    let list = post(sandbox, "cluster/member/list", json!({})).unwrap();
    let mut members: Vec<_> =
        list["members"].as_array().unwrap().iter().map(|it| format!("{} {}", it["name"], it["isLearner"])).collect();
    members.sort();
    assert_eq!(members, (0..count).map(|ordinal| format!("\"etcd-{ordinal}\" null")).collect::<Vec<_>>());
}

#[test]
#[ignore = "needs the lab"]
fn it_grows_shrinks_and_rolls_and_never_loses_its_quorum() {
    let (sandbox, three) = (Sandbox::direct(), example());
    let (five, changed) = (three.with(SET, REPLICAS, 5), three.with(SET, IMAGE, "lab.test/etcd:2"));
    apply(&sandbox, &three);
    let write = |number: usize| put(&sandbox, number);

    let writes = while_writing(Duration::from_millis(30), write, || {
        let watch = sandbox.watch();
        assert_in_order(
            &apply(&sandbox, &five),
            &["scaled to 4", "etcd-3 (join): done", "scaled to 5", "etcd-4 (join): done"],
        );
        assert_voters(&sandbox, 5);
        start(&sandbox, &three.with(SET, REPLICAS, 2))
            .wait()
            .exits(3)
            .says("from 5 members to 2, below its minimum of 3 [quorum-size]");

        assert_in_order(
            &apply(&sandbox, &three),
            &["etcd-4 (drain): done", "removing etcd-4", "claims retired", "etcd-3 (drain): done"],
        );
        assert_voters(&sandbox, 3);
        assert_eq!((watch.history().gone, watch.history().most_down), (vec!["etcd-4".into(), "etcd-3".into()], 0));

        let watch = sandbox.watch();
        let ran = apply(&sandbox, &changed);
        let gone = watch.history().gone;
        assert_in_order(&ran, &[&format!("bounce Pod/{}", gone[1]), &format!("{} (handover): done", gone[2])]);
        assert_eq!((gone.len(), watch.history().most_down), (3, 1));

        // tidb-operator, pull request 26
        let (retired, four) = (sandbox.claims()["data-etcd-3"].clone(), changed.with(SET, REPLICAS, 4));
        start(&sandbox, &four.with("StatefulApp", "/spec/sets/0/claims", Value::Null))
            .wait()
            .exits(3)
            .says("[claim-retired]");
        apply(&sandbox, &four).says("DATA IS DELETED in 1 claim: data-etcd-3");
        assert_ne!(sandbox.claims()["data-etcd-3"], retired);
        assert_voters(&sandbox, 4);
    });

    sandbox.run("kubectl scale statefulset/etcd --replicas 3").exits(0);
    apply(&sandbox, &changed).says("was removed with no drain").says("etcd-3 (forget): done");
    assert_voters(&sandbox, 3);

    assert_eq!(writes.failures, [""; 0]);
    assert_stored(&sandbox, &writes);
}

#[test]
#[ignore = "needs the lab"]
fn its_members_are_replaced_and_moved_with_no_write_lost() {
    let (sandbox, three) = (Sandbox::direct(), example());
    apply(&sandbox, &three);
    let replace = |pod: &str| sandbox.run(&format!("stsplan replace {pod} --app etcd --yes --timeout 5m")).exits(0);
    let writes = while_writing(
        Duration::from_millis(30),
        |number| put(&sandbox, number),
        || {
            let leader = leader(&sandbox);
            let stages = ["(handover): done", "(drain): done", "evicted", "starts on its new volumes", "(join): done"];
            assert_in_order(&replace(&leader), &stages);

            let moved = (three.with(SET, CLASS, "late").with(SET, SIZE, "500Mi")).with(
                "StatefulApp",
                "/spec/sets/0/claims/whenChanged",
                "Resync",
            );
            let watch = sandbox.watch();
            apply(&sandbox, &moved).says("3 members start on empty volumes");
            assert_eq!((watch.history().gone.len(), watch.history().most_down), (3, 1));
        },
    );
    assert_eq!(writes.failures, [""; 0]);
    assert_eq!(sandbox.capacities().iter().filter(|size| *size == "500Mi").count(), 3);

    // The first founder's disk is corrupt, so that it can't start.
    let damage = "for file in /data/etcd/member/wal/*.wal; do rm $file; echo junk >$file; done";
    sandbox.shell("etcd-0", damage);
    sandbox.run("kubectl delete pod etcd-0").exits(0);
    eventually("it crashes", || {
        sandbox.get("pods/etcd-0")["status"]["containerStatuses"][0]["restartCount"].as_u64() > Some(0)
    });
    replace("etcd-0");
    assert_voters(&sandbox, 3);
    assert_stored(&sandbox, &writes);
}

fn enable_authentication(sandbox: &Sandbox) {
    let send = |route: &str, body: Value| drop(post(sandbox, route, body).unwrap());
    send("auth/user/add", json!({"name": "root", "password": PASSWORD}));
    send("auth/role/add", json!({"name": "root"}));
    send("auth/user/grant", json!({"user": "root", "role": "root"}));
    send("auth/enable", json!({}));
}

#[test]
#[ignore = "needs the lab"]
fn it_grows_with_authentication_on() {
    let (sandbox, three) = (Sandbox::direct(), example());
    apply(&sandbox, &three);
    enable_authentication(&sandbox);
    let four = (three.and(secret("login", PASSWORD)).with(SET, REPLICAS, 4)).with(
        "StatefulApp",
        "/spec/sets/0/connection/credentials/secret",
        "login",
    );
    apply(&sandbox, &four).says("etcd-3 (join): done");
    assert_voters(&sandbox, 4);
}

#[test]
#[ignore = "needs the lab"]
fn it_is_reached_over_tls_on_a_named_port_and_only_with_the_right_certificates() {
    let (sandbox, container) = (Sandbox::direct(), "/spec/template/spec/containers/0");
    let script =
        example().0.last().unwrap().pointer(&format!("{container}/command/2")).unwrap().as_str().unwrap().to_owned();
    let secure = "--cert-file /tls/tls.crt --key-file /tls/tls.key --trusted-ca-file /tls/ca.crt --client-cert-auth";
    let script = script.replace(
        "--listen-client-urls http://0.0.0.0:2379",
        &format!("{secure} --listen-client-urls https://0.0.0.0:2479"),
    );
    // As in most charts, it names the Service and not the pods.
    let names = format!("DNS:etcd.{}.svc,IP:127.0.0.1", sandbox.namespace);
    let example = (example()
        .and(certificates(&sandbox, "tls", "/O=etcd", &names))
        .and(certificates(&sandbox, "other", "/O=etcd", &names)))
    .with(SET, REPLICAS, 1)
    .with(SET, &format!("{container}/command/2"), script)
    .with(SET, &format!("{container}/ports"), json!([{"name": "client", "containerPort": 2479}]))
    .with(SET, &format!("{container}/readinessProbe/tcpSocket/port"), 2479)
    .with(SET, &format!("{container}/volumeMounts/2"), json!({"name": "tls", "mountPath": "/tls"}))
    .with(SET, "/spec/template/spec/volumes/1", json!({"name": "tls", "secret": {"secretName": "tls"}}));
    let with_tls =
        |tls: Value| example.with("StatefulApp", "/spec/sets/0/connection", json!({"port": "client", "tls": tls}));
    apply(&sandbox, &with_tls(json!({"caSecret": "tls", "clientSecret": "tls"})));
    apply(&sandbox, &with_tls(json!({"insecureSkipVerify": true, "clientSecret": "tls"})));

    for (tls, obstacle) in [
        (json!({"caSecret": "other", "clientSecret": "tls"}), "invalid peer certificate"),
        (json!({"caSecret": "tls", "clientSecret": "tls", "serverName": "else.example"}), "not valid for name"),
        (json!({"caSecret": "tls"}), "health is not known"),
        (json!({"caSecret": "absent"}), "there is no Secret/absent"),
    ] {
        start(&sandbox, &with_tls(tls)).waits_for(obstacle);
    }
}

#[test]
#[ignore = "needs the lab"]
fn its_leader_hands_over_when_asked_and_nothing_restarts() {
    let sandbox = Sandbox::direct();
    apply(&sandbox, &example());
    let (first, watch) = (leader(&sandbox), sandbox.watch());
    let roles = || {
        let status = sandbox.run("stsplan status --app etcd -o json").exits(0).json();
        assert_eq!(status["health"], json!([{"cluster": "etcd", "healthy": true}]));
        let pods = status["sets"][0]["pods"].as_array().unwrap();
        pods.iter().filter(|pod| pod["role"] == "leader").map(|pod| pod["name"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(roles(), [&*first]);
    sandbox.run(&format!("stsplan handover {first} --yes")).exits(0).says("(handover): done");
    let second = leader(&sandbox);
    assert_ne!(second, first);
    assert_eq!(roles(), [&*second]);
    sandbox.run(&format!("stsplan handover {first} --yes")).exits(0).says("[not-leader]");
    assert_eq!(leader(&sandbox), second);
    watch.history().assert_rolled(&[]);
}
