//! The same life for each adapter, on its real server, under a client that writes one new key after another.
//!
//! With `NATIVE=1` it ends in a roll and a scale-down by kubectl, which are only measured. With `ROLLS=n`, all that
//! it does is that many rolls by stsplan and by kubectl, in turns.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::{Duration, Instant};

use serde_json::json;

use super::servers::{self, Remote, Server, Store};
use super::{PASSWORD, apply, certificates, start, while_writing};
use crate::harness::{Ran, Sandbox, eventually, setting};
use crate::manifests::{Example, IMAGE, With, object};

struct Trial<'a> {
    server: &'a Server,
    sandbox: &'a Sandbox,
    store: Box<dyn Store + 'a>,
    next_key: usize,
    acknowledged: Vec<usize>,
}

impl<'a> Trial<'a> {
    fn new(server: &'a Server, sandbox: &'a Sandbox) -> Self {
        Self { server, sandbox, store: (server.connect)(sandbox), next_key: 0, acknowledged: Vec::new() }
    }

    /// Does some work under the writer, and prints a row of the docs' table.
    fn step(&mut self, what: &str, work: impl FnOnce()) {
        let (mut last, mut pause, mut length) = (None::<Instant>, Duration::ZERO, Duration::ZERO);
        let write = |_| {
            self.next_key += 1;
            self.store.put(self.next_key, self.next_key)?;
            self.acknowledged.push(self.next_key);
            pause = pause.max(last.replace(Instant::now()).map(|it| it.elapsed()).unwrap_or_default());
            Ok(())
        };
        let timed = || {
            let start = Instant::now();
            work();
            length = start.elapsed();
        };
        let failures = while_writing(self.server.pace, write, timed).failures;
        let (name, failed, example) = (self.server.name, failures.len(), failures.first().map_or("", |it| it));
        println!("RESULT {name}: {what}: {length:.0?}, longest pause {pause:.1?}, {failed} writes failed {example}");
    }

    fn lost(&mut self) -> BTreeSet<usize> {
        let is_lost = |key: &usize| {
            let mut found = Err(String::new());
            eventually("a key can be read", || {
                found = self.store.get(*key);
                found.is_ok()
            });
            found != Ok(Some(*key))
        };
        self.acknowledged.iter().copied().filter(is_lost).collect()
    }

    #[track_caller]
    fn assert_nothing_lost(&mut self) {
        assert_eq!(self.lost(), BTreeSet::new(), "of {} acknowledged writes", self.acknowledged.len());
        println!("RESULT {}: none of {} acknowledged writes is lost", self.server.name, self.acknowledged.len());
    }

    fn name_of(&self, kind: &str) -> String {
        let object = self.server.example.0.iter().find(|it| it["kind"] == kind).unwrap();
        object["metadata"]["name"].as_str().unwrap().into()
    }

    /// `is_enough` is given what the apply has printed.
    fn kill(sandbox: &Sandbox, manifests: &Example, is_enough: impl Fn(&str) -> bool) {
        let mut running = start(sandbox, manifests);
        eventually("the apply is under way", || running.has_ended() || is_enough(&running.stderr()));
        let ran = running.kill();
        assert_eq!(ran.code, None, "it has ended too soon: {}", ran.text());
        eprintln!("{}killed", ran.stderr);
        sandbox.break_lease();
    }

    /// Returns what the roll has printed.
    fn conform(&mut self) -> Ran {
        let (server, sandbox) = (self.server, self.sandbox);
        let (app, set) = (self.name_of("StatefulApp"), self.name_of("StatefulSet"));
        let (few, many) = (*server.sizes.start(), *server.sizes.end());
        let to = |members, tag| drop(apply(sandbox, &server.manifests(members, tag)));
        eprintln!("{}", sandbox.run(&format!("stsplan check --app {app}")).exits(0).stdout);

        let (watch, mut roll) = (sandbox.watch(), None);
        self.step("roll", || roll = Some(apply(sandbox, &server.manifests(few, 2))));
        assert_eq!(watch.history().gone.len(), few as usize);
        self.step("grow", || to(many, 2));
        self.step("shrink", || to(few, 2));
        self.step("grow again", || to(many, 2));
        let replace = format!("stsplan replace {set}-0 --app {app} --yes --timeout 8m");
        self.step("replace", || eprintln!("{}", sandbox.run(&replace).exits(0).stderr));
        self.step("kill in a roll, and revert", || {
            Self::kill(sandbox, &server.manifests(many, 1), |said| said.contains("bounce Pod/"));
            to(many, 2);
        });
        self.step("kill in a shrink, and go on", || {
            Self::kill(sandbox, &server.manifests(few, 2), |said| {
                said.contains("): done") || said.contains("scaled to")
            });
            to(few, 2);
        });
        self.assert_nothing_lost();
        roll.unwrap()
    }

    /// Back to the first image.
    fn roll_natively(&mut self) {
        let (server, sandbox, set) = (self.server, self.sandbox, self.name_of("StatefulSet"));
        let settle = || drop(sandbox.run(&format!("kubectl rollout status statefulset/{set} --timeout 5m")).exits(0));
        let container = &server.set()["spec"]["template"]["spec"]["containers"][0]["name"];
        let change =
            format!("{}={}", container.as_str().unwrap(), server.set().pointer(IMAGE).unwrap().as_str().unwrap());
        self.step("native roll", || {
            sandbox.run(&format!("kubectl set image statefulset/{set} {change}")).exits(0);
            settle();
        });
    }

    fn scale_down_natively(&mut self) {
        let (server, sandbox, set) = (self.server, self.sandbox, self.name_of("StatefulSet"));
        let (few, many) = (*server.sizes.start(), *server.sizes.end());
        apply(sandbox, &server.manifests(many, 1));
        let scale_down = || {
            sandbox.run(&format!("kubectl scale statefulset/{set} --replicas {few}")).exits(0);
            eventually("the pods have gone", || sandbox.get(&format!("pods/{set}-{few}")).is_null());
        };
        // The writer and the reader give up with a panic, and here that is a result.
        let is_about_the_store =
            |words: &str| words.ends_with("writes are acknowledged") || words.ends_with("a key can be read");
        let lost = catch_unwind(AssertUnwindSafe(|| {
            self.step("native scale-down", scale_down);
            self.lost().len()
        }));
        match lost {
            Ok(lost) => println!("RESULT {}: kubectl has lost {lost} writes", server.name),
            Err(panic) if panic.downcast_ref::<String>().is_some_and(|words| is_about_the_store(words)) => {
                println!("RESULT {}: the native scale-down has not recovered", server.name);
            }
            Err(panic) => resume_unwind(panic),
        }
    }
}

/// `also` is given what the roll has printed, and tests what is particular to the server.
fn conform(server: &Server, sandbox: &Sandbox, also: impl FnOnce(&mut Trial<'_>, Ran)) {
    apply(sandbox, &server.manifests(*server.sizes.start(), 1));
    let mut trial = Trial::new(server, sandbox);
    if let rolls @ 1.. = setting("ROLLS", 0) {
        for _ in 0..rolls {
            trial.step("roll", || drop(apply(sandbox, &server.manifests(*server.sizes.start(), 2))));
            trial.roll_natively();
        }
        return;
    }
    let roll = trial.conform();
    also(&mut trial, roll);
    if setting("NATIVE", 0) == 1 {
        trial.roll_natively();
        trial.scale_down_natively();
    }
}

/// A sandbox with certificates and a client, for a server whose adapter is a document.
fn prepared(name: &'static str) -> (Server, Sandbox) {
    let sandbox = Sandbox::direct();
    let names = format!("DNS:*.db.{}.svc,DNS:localhost", sandbox.namespace);
    sandbox.feed("kubectl create", &[&certificates(&sandbox, "db-tls", "/CN=db", &names)]).exits(0);
    Remote::start(&sandbox, name);
    (servers::declared(name), sandbox)
}

/// The leader went last, and handed over first.
#[track_caller]
fn assert_handed_over(roll: &Ran) {
    let (_, rest) = roll.stderr.rsplit_once("(handover): done").unwrap_or_else(|| panic!("{}", roll.stderr));
    assert_eq!(rest.matches("bounce Pod/").count(), 1, "{}", roll.stderr);
}

#[test]
#[ignore = "needs the lab"]
fn patroni() {
    let (server, sandbox) = prepared("patroni");
    conform(&server, &sandbox, |_, roll| assert_handed_over(&roll));
}

#[test]
#[ignore = "needs the lab"]
fn mongodb() {
    let (server, sandbox) = prepared("mongodb");
    conform(&server, &sandbox, |_, roll| assert_handed_over(&roll));
}

#[test]
#[ignore = "needs the lab"]
fn mongodb_with_an_arbiter() {
    let (server, sandbox) = prepared("mongodb");
    let ask = |script: &str| {
        let login = "--tls --tlsAllowInvalidCertificates --tlsCertificateKeyFile /tmp/identity.pem -u root";
        let address = "'mongodb://localhost/admin?replicaSet=rs0'";
        sandbox.shell("db-0", &format!("HOME=/tmp mongosh --quiet {login} -p {PASSWORD} {address} --eval '{script}'"))
    };
    let members = || ask("rs.conf().members.map((m) => m.arbiterOnly ? \"arbiter\" : m.priority).sort().join()");
    start(&sandbox, &servers::with_an_arbiter(&server.manifests(2, 1))).waits_for("setDefaultRWConcern");
    ask("db.adminCommand({setDefaultRWConcern: 1, defaultWriteConcern: {w: \"majority\"}})");
    apply(&sandbox, &servers::with_an_arbiter(&server.manifests(2, 1)));
    assert_eq!(members().trim(), "1,1,arbiter");

    let mut trial = Trial::new(&server, &sandbox);
    trial.step("roll", || assert_handed_over(&apply(&sandbox, &servers::with_an_arbiter(&server.manifests(2, 2)))));
    trial.step("replace", || drop(sandbox.run("stsplan replace db-1 --app db --yes --timeout 8m").exits(0)));
    assert_eq!(members().trim(), "1,1,arbiter");
    trial.step("trade the arbiter for a member", || drop(apply(&sandbox, &server.manifests(3, 2))));
    assert_eq!(members().trim(), "1,1,1");
    trial.assert_nothing_lost();
}

#[test]
#[ignore = "needs the lab"]
fn nats() {
    let (server, sandbox) = prepared("nats");
    conform(&server, &sandbox, |_, roll| assert_handed_over(&roll));
}

#[test]
#[ignore = "needs the lab"]
fn zookeeper() {
    let (server, sandbox) = prepared("zookeeper");
    conform(&server, &sandbox, |_, _| {});
}

#[test]
#[ignore = "needs the lab"]
fn rabbitmq() {
    let (server, sandbox) = prepared("rabbitmq");
    conform(&server, &sandbox, |_, roll| {
        assert_eq!(roll.stderr.matches("(handover): done").count(), 3);
        for status in ["rabbitmq-queues quorum_status quorum", "rabbitmq-diagnostics stream_status stream"] {
            let members = sandbox.shell("db-1", status);
            assert_eq!([0, 1, 2, 3].map(|it| members.contains(&format!("@db-{it}"))), [true, true, true, false]);
        }
    });
}

#[test]
#[ignore = "needs the lab"]
fn galera() {
    let (server, sandbox) = prepared("galera");
    conform(&server, &sandbox, |trial, _| {
        sandbox.shell("db-1", "MYSQL_PWD=$MARIADB_ROOT_PASSWORD mariadb -u root -e 'SET GLOBAL wsrep_desync = ON'");
        let watch = sandbox.watch();
        start(&sandbox, &server.manifests(3, 1)).waits_for("db-1 is a donor");
        watch.history().assert_rolled(&[]);
        sandbox.shell("db-1", "MYSQL_PWD=$MARIADB_ROOT_PASSWORD mariadb -u root -e 'SET GLOBAL wsrep_desync = OFF'");

        apply(&sandbox, &server.manifests(0, 2));
        assert_eq!(
            (watch.history().gone, watch.history().most_terminating),
            (["db-2", "db-1", "db-0"].map(String::from).into(), 1)
        );
        apply(&sandbox, &server.manifests(3, 2));
        trial.assert_nothing_lost();
    });
}

#[test]
#[ignore = "needs the lab"]
fn vault() {
    let (server, sandbox) = prepared("vault");
    start(&sandbox, &server.example).waits_for("run `vault operator init`");
    // From here on, the client also stands in for the person who unseals.
    let token = Remote::open(&sandbox).call(json!(["initialize"])).unwrap();
    sandbox.feed("kubectl create", &[&object("v1", "Secret", "db-token").with("/stringData/token", token)]).exits(0);
    conform(&server, &sandbox, |_, roll| assert_handed_over(&roll.says("waits for a person")));
}

#[test]
#[ignore = "needs the lab"]
fn etcd() {
    conform(&servers::etcd(), &Sandbox::direct(), |_, roll| assert_handed_over(&roll));
}

#[test]
#[ignore = "needs the lab"]
fn opensearch() {
    conform(&servers::opensearch(), &Sandbox::direct(), |_, _| {});
}

#[test]
#[ignore = "needs the lab"]
fn redis_cluster() {
    conform(&servers::redis_cluster("redis8"), &Sandbox::direct(), |_, _| {});
}

#[test]
#[ignore = "needs the lab"]
fn redis_sentinel() {
    conform(&Server { sizes: 3..=4, ..servers::sentinel() }, &Sandbox::direct(), |_, roll| assert_handed_over(&roll));
}
