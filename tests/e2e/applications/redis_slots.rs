//! What a Redis Cluster's slot moves and returning members must not lose.

use std::collections::BTreeMap;

use serde_json::json;

use super::{PASSWORD, SET, addresses, apply, ask, redis, start};
use crate::harness::redis_cluster::{Client, bare_example_of, slot_of};
use crate::harness::{Sandbox, eventually};
use crate::manifests::{Example, REPLICAS};

const KEYS: usize = 3000;

/// For Valkey 9.
pub fn with_databases(example: &Example) -> Example {
    let settings = example.0.iter().find(|it| it["kind"] == "ConfigMap").unwrap()["data"]["redis.conf"].clone();
    example.with("ConfigMap", "/data/redis.conf", format!("{}cluster-databases 4\n", settings.as_str().unwrap()))
}

fn write_all(client: &mut Client, value: &str) {
    (0..KEYS).for_each(|key| client.command(&format!("SET key{key} {value}")).unwrap());
}

#[track_caller]
fn assert_all(client: &mut Client, value: &str) {
    let is_wrong = |key: &usize| client.command(&format!("GET key{key}")) != Ok(Some(value.to_owned()));
    assert_eq!((0..KEYS).filter(is_wrong).count(), 0, "so many keys are not {value}");
}

struct Node {
    id: String,
    master: String,
    slots: Vec<String>,
    connection: redis::Connection,
    ip: String,
}

fn nodes(sandbox: &Sandbox) -> BTreeMap<String, Node> {
    let node = |(pod, ip): (String, String)| {
        let mut connection = redis(&format!("{ip}:6379"), Some(PASSWORD)).unwrap();
        let text: String = ask(&mut connection, "CLUSTER NODES").unwrap();
        let words: Vec<_> =
            text.lines().find(|line| line.contains("myself")).unwrap().split(' ').map(String::from).collect();
        (pod, Node { id: words[0].clone(), master: words[3].clone(), slots: words[8..].into(), connection, ip })
    };
    addresses(sandbox, "rc").into_iter().map(node).collect()
}

fn fail_over(sandbox: &Sandbox, master: &str) {
    let (pod, mut replica) = nodes(sandbox).into_iter().find(|(_, node)| node.master == master).unwrap();
    ask::<()>(&mut replica.connection, "CLUSTER FAILOVER").unwrap();
    eventually("the replica has taken over", || {
        let nodes = nodes(sandbox);
        nodes.values().any(|node| node.id == master && node.master == nodes[&pod].id)
    });
}

/// The first release reset a leaving replica, and left its keys on its claim.
#[test]
#[ignore = "needs the lab"]
fn a_member_that_comes_back_on_old_keys_does_not_bring_them_back() {
    let (sandbox, six) = (Sandbox::direct(), bare_example_of("redis"));
    apply(&sandbox, &six.with(SET, REPLICAS, 7));
    let mut client = Client::new(&sandbox);
    write_all(&mut client, "old");
    let mut all = nodes(&sandbox);
    let mut leaver = all.remove("rc-6").unwrap();
    eventually("it has keys", || ask::<usize>(&mut leaver.connection, "DBSIZE").unwrap() > KEYS / 4);
    ask::<()>(&mut leaver.connection, "CLUSTER RESET SOFT").unwrap();
    all.values_mut().for_each(|node| ask(&mut node.connection, &format!("CLUSTER FORGET {}", leaver.id)).unwrap());
    apply(&sandbox, &six);

    write_all(&mut client, "new");
    apply(&sandbox, &six.with(SET, REPLICAS, 8)).says("data-rc-6: is used again");
    assert_all(&mut client, "new");
    client.assert_layout(4);
}

#[test]
#[ignore = "needs the lab"]
fn a_member_of_another_cluster_is_neither_joined_nor_emptied() {
    let (sandbox, three) = (Sandbox::direct(), bare_example_of("redis").with(SET, REPLICAS, 3));
    apply(&sandbox, &three);
    sandbox.patch("statefulsets/rc", json!({"spec": {"replicas": 4}}));
    sandbox.await_set("rc");
    let mut stranger = nodes(&sandbox).remove("rc-3").unwrap().connection;
    ask::<()>(&mut stranger, "CLUSTER ADDSLOTSRANGE 0 16383").unwrap();
    eventually("it takes a key", || ask::<()>(&mut stranger, "SET theirs 1").is_ok());

    start(&sandbox, &three.with(SET, REPLICAS, 4)).waits_for("it belongs to another cluster");
    assert_eq!(ask(&mut stranger, "GET theirs"), Ok(1));
    apply(&sandbox, &three);
}

/// Leaves one slot half moved, fails both of its shards over, and then has the cluster grow.
fn a_failover_in_mid_move_hides_no_key(example: &Example, database: u32) {
    let sandbox = Sandbox::direct();
    apply(&sandbox, example);
    let mut client = Client::of_database(&sandbox, database);
    write_all(&mut client, "kept");
    let mut masters: Vec<_> = nodes(&sandbox).into_values().filter(|node| !node.slots.is_empty()).collect();
    let library = "#!lua name=kept\nredis.register_function{function_name='one', callback=function() return 1 end, flags={'no-writes'}}";
    for master in &mut masters {
        redis::cmd("FUNCTION").arg("LOAD").arg(library).query::<String>(&mut master.connection).unwrap();
    }
    masters.sort_by_key(|master| !master.slots[0].starts_with("0-"));
    let key = (0..KEYS).map(|key| format!("key{key}")).find(|key| slot_of(key) < 1000).unwrap();
    let ([from, to, _], slot) = (&mut masters[..], slot_of(&key)) else { panic!("not three masters") };
    ask::<()>(&mut to.connection, &format!("CLUSTER SETSLOT {slot} IMPORTING {}", from.id)).unwrap();
    ask::<()>(&mut from.connection, &format!("CLUSTER SETSLOT {slot} MIGRATING {}", to.id)).unwrap();
    ask::<()>(&mut from.connection, &format!("SELECT {database}")).unwrap();
    ask::<()>(&mut from.connection, &format!("MIGRATE {} 6379 {key} {database} 5000 AUTH {PASSWORD}", to.ip)).unwrap();
    fail_over(&sandbox, &from.id);
    fail_over(&sandbox, &to.id);

    apply(&sandbox, &example.with(SET, REPLICAS, 8));
    assert_all(&mut client, "kept");
    Client::new(&sandbox).assert_layout(4);
    for mut master in nodes(&sandbox).into_values().filter(|node| !node.slots.is_empty()) {
        assert_eq!(ask(&mut master.connection, "FCALL_RO one 0"), Ok(1));
    }
}

#[test]
#[ignore = "needs the lab"]
fn redis_8_keeps_its_keys_and_functions_through_moves_and_failovers() {
    a_failover_in_mid_move_hides_no_key(&bare_example_of("redis8"), 0);
}

#[test]
#[ignore = "needs the lab"]
fn valkey_keeps_its_other_databases_and_functions_through_moves_and_failovers() {
    a_failover_in_mid_move_hides_no_key(&with_databases(&bare_example_of("valkey")), 3);
}
