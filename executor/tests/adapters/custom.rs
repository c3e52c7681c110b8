use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::manifests::{Example, IMAGE, REPLICAS, policy, secret, set};
use crate::{Reply, Request, Rig, SET, Stub};

#[derive(Default)]
struct Database {
    members: BTreeSet<String>,
    leader: String,
}

impl Stub for Database {
    fn answer(&mut self, request: &Request) -> Reply {
        // admin:open-sesame
        if !request.head.contains("authorization: Basic YWRtaW46b3Blbi1zZXNhbWU=") {
            return (401, format!("wrong-password is wrong in {}", request.head).into());
        }
        assert!(request.port == 8008 && request.head.contains(&format!("host: {}.web.default.svc:8008", request.pod)));
        match request.line.split_once(" /members/") {
            _ if request.line == "GET /cluster" => {
                return (200, json!({"leader": self.leader, "members": self.members}));
            }
            _ if request.pod != self.leader => return (503, "not the leader".into()),
            Some(("PUT", name)) => self.members.insert(name.into()),
            Some(("DELETE", name)) => self.members.remove(name),
            _ => std::mem::replace(&mut self.leader, request.body["to"].as_str().unwrap().into()).is_empty(),
        };
        (200, "".into())
    }

    fn started(&mut self, _: &str) {}

    fn stopped(&mut self, pod: &str) {
        assert_ne!(pod, self.leader);
    }
}

fn example(members: u32) -> Example {
    let check = |expect: &str| json!({"http": {"path": "/cluster"}, "expect": expect});
    let member = |method: &str| json!({"to": "Leader", "http": {"method": method, "path": "/members/{name}"}});
    let custom = json!({
        "ready": check("member.name in body.members"), "leader": check("body.leader == member.name"),
        "joined": check("member.name in body.members"), "drained": check("!(member.name in body.members)"),
        "healthy": check("size(body.members) > 1"),
        "handover": {"http": {"path": "/switchover", "body": "{\"to\": \"{successor}\"}"}},
        "join": member("PUT"), "drain": member("DELETE"),
    });
    let connection = json!({"port": 8008, "credentials": {"secret": "login", "username": "admin"}});
    let own = json!({"name": "web", "adapter": "custom", "connection": connection, "custom": custom});
    Example(vec![set("web"), secret("login", "open-sesame"), policy(json!({"sets": [own]}))])
        .with(SET, REPLICAS, members)
}

async fn running() -> Rig<Database> {
    Rig::with(&example(3), Database { members: ["web-2".into()].into(), leader: "web-2".into() }).await
}

#[tokio::test(start_paused = true)]
async fn declared_requests_join_hand_over_and_drain() {
    let rig = running().await;
    assert_eq!(rig.state().log, ["PUT /members/web-0", "PUT /members/web-1"]);
    let log = rig.apply(&example(2).with(SET, IMAGE, "app:2")).await.unwrap();
    assert_eq!(log, ["stop web-1", "stop web-0", "POST /switchover", "DELETE /members/web-2", "stop web-2"]);
}

#[tokio::test(start_paused = true)]
async fn a_condition_that_can_not_be_worked_out_blocks() {
    let misspelt = example(3).with("StatefulApp", "/spec/sets/0/custom/leader/expect", "body.laeder == member.name");
    running().await.assert_blocked(&misspelt.with(SET, IMAGE, "app:2"), "No such key: laeder [cluster-healthy]").await;
}

#[tokio::test(start_paused = true)]
async fn a_server_that_repeats_a_password_does_not_get_it_printed() {
    let rig = running().await;
    let outside = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "outside", "namespace": "default"}, "data": {"password": "d3JvbmctcGFzc3dvcmQ="}});
    rig.cluster.with_world(|world| world.insert(outside));
    let wrong = example(3).with("StatefulApp", "/spec/sets/0/connection/credentials/secret", "outside");
    let error =
        rig.apply(&wrong.with("StatefulApp", "/spec/sets/0/custom/ready/expect", Value::Null)).await.unwrap_err();
    assert!(error.contains("answers 401: (hidden) is wrong") && error.contains("Basic (hidden)"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_leader_check_that_is_never_true_holds_the_roll() {
    let never = example(3).with("StatefulApp", "/spec/sets/0/custom/leader/expect", "body.leader == member.host");
    running().await.assert_blocked(&never.with(SET, IMAGE, "app:2"), "no member leads").await;
}

#[tokio::test(start_paused = true)]
async fn a_check_that_is_turned_away_or_never_answered_makes_no_member_sick() {
    let rig = running().await;
    let changed =
        example(3).with(SET, IMAGE, "app:2").with("StatefulApp", "/spec/sets/0/custom/ready/expect", Value::Null);
    for (reply, words) in [(Some((403, "".into())), "answers 403"), (None, "no answer within 10s")] {
        rig.state().fault = Some(("GET", reply));
        rig.assert_blocked(&changed, words).await;
    }
}
