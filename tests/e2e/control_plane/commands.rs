use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use super::{ALL_THREE, installed};
use crate::harness::{Call, Fate, Sandbox, eventually};
use crate::manifests::*;

#[test]
#[ignore = "needs the lab"]
fn a_saved_plan_does_only_what_was_approved() {
    let (web, changed) = (set("web"), set("web").with(IMAGE, "app:2"));
    let sandbox = installed(&[&web]);
    let plan = sandbox.feed("stsplan plan --app web -o json --detailed-exitcode", &[&changed]).exits(2).json();
    let apply = |plan: &Value, set: &Value| {
        let line = format!("stsplan apply --app web -f - --plan {}", sandbox.file("plan.json", &plan.to_string()));
        sandbox.start(&line, &set.to_string())
    };
    let watch = sandbox.watch();

    apply(&plan, &web.with(IMAGE, "app:3")).wait().exits(3).says("made from other manifests");
    apply(&plan.with("/cluster", "elsewhere"), &changed).wait().exits(3).says("made for another cluster");
    sandbox.run("kubectl scale statefulset/web --replicas 4").exits(0);
    sandbox.await_set("web");
    apply(&plan, &changed).wait().exits(3).says("does not approve what is needed now: scale-down");
    watch.history().assert_rolled(&[]);

    sandbox.run("kubectl scale statefulset/web --replicas 3").exits(0);
    eventually("the extra member is gone", || sandbox.get("pods/web-3").is_null());
    sandbox.patch("statefulsets/web", json!({"metadata": {"annotations": {"unrelated": "write"}}}));
    let watch = sandbox.watch();
    sandbox.proxy.script(|call| if call.is_write() && call.is_for("web-1") { Fate::Fail(403) } else { Fate::Pass });
    apply(&plan, &changed).wait().exits(1);
    watch.history().assert_rolled(&["web-2"]);
    sandbox.proxy.pass_all();
    apply(&plan, &changed).wait().exits(0);
    watch.history().assert_rolled(&ALL_THREE);
}

#[test]
#[ignore = "needs the lab"]
fn offline_plans_from_a_snapshot_and_from_kubectl_match_the_live_one() {
    let (web, password) = (set("web"), secret("auth", "correct horse"));
    let sandbox = installed(&[&web, &password, &service("web")]);
    let snapshot = sandbox.feed("stsplan snapshot --app web", &[&web, &password, &service("web")]).exits(0).stdout;
    let dump =
        sandbox.run("kubectl get all,pvc,secret,configmap,storageclass -o yaml --show-managed-fields").exits(0).stdout;
    let steps = |source: &str| {
        let changed = web.with(SIZE, "2Gi").with(IMAGE, "app:2").with(REPLICAS, 2);
        let plan =
            sandbox.feed(&format!("stsplan plan --app web -o json {source}"), &[&changed, &password]).exits(0).json();
        plan["steps"].as_array().unwrap().iter().map(|step| step.with("/unverified", Value::Null)).collect::<Vec<_>>()
    };
    let live = steps("");
    assert_eq!(live.len(), 8);
    assert_eq!(steps(&format!("--state {}", sandbox.file("snapshot.json", &snapshot))), live);
    assert_eq!(steps(&format!("--state {}", sandbox.file("dump.yaml", &dump))), live);
}

#[test]
#[ignore = "needs the lab"]
fn status_restart_and_destroy_need_only_the_name() {
    let sandbox = installed(&[&set("web").with(RETENTION, deleting_claims()), &service("web")]);
    sandbox.run("kubectl stsplan status --app web").exits(0).says("StatefulSet/web: 3/3 ready, 3/3 updated");
    sandbox.run("stsplan status --app absent").exits(1).says("there is no application absent");

    let (claims, watch) = (sandbox.claims(), sandbox.watch());
    sandbox.run("stsplan restart --app web --yes").exits(0);
    watch.history().assert_rolled(&ALL_THREE);

    sandbox.patch("pods/web-0/status", json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}));
    sandbox.run("stsplan destroy --app web --yes").exits(0).says("no data is deleted");
    for object in ["statefulsets/web", "services/web", "pods/web-0", "configmaps/stsplan.web", "leases/stsplan.web"] {
        assert_eq!(sandbox.get(object), Value::Null, "{object}");
    }

    sandbox.apply(&[&set("web")]);
    assert_eq!(sandbox.claims(), claims);
    sandbox.run("stsplan destroy --app web --yes --delete-claims").exits(0).says("DATA IS DELETED in 3 claims");
    assert_eq!(sandbox.list("persistentvolumeclaims").len(), 0);
}

#[test]
#[ignore = "needs the lab"]
fn rehearse_starts_from_the_live_state_and_writes_nothing() {
    let sandbox = installed(&[&set("web")]);
    sandbox.proxy.pass_all();
    let ran = sandbox.feed("stsplan rehearse --app web", &[&set("web").with(IMAGE, "app:2")]).exits(0);
    ran.says("2 of 3 ready with a crash").says("No history broke a promise");
    assert_eq!(sandbox.proxy.writes(), [""; 0]);
}

#[test]
#[ignore = "needs the lab"]
fn apply_asks_on_a_terminal_and_needs_yes_off_one() {
    let sandbox = Sandbox::new();
    sandbox.feed("stsplan apply --app web", &[&config("settings", "1")]).exits(1).says("pass --yes");
    let manifest = sandbox.file("settings.json", &config("settings", "1").to_string());
    let answer = |answer: &str| {
        // `script` gives the command a terminal. The manifests come through a pipe, as they do from helm.
        let line = format!("cat '{manifest}' | stsplan apply --app web -n {} -f -", sandbox.namespace);
        let mut script = sandbox.command("script");
        script.args(["-qec", &line, "/dev/null"]).env("TERM", "xterm").env_remove("NO_COLOR");
        let mut terminal = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        terminal.stdin.as_mut().unwrap().write_all(answer.as_bytes()).unwrap();
        let output = terminal.wait_with_output().unwrap();
        let screen = String::from_utf8_lossy(&output.stdout);
        assert!(screen.contains("Go ahead? [y/N]") && screen.contains("\x1b[32mcreate"), "{screen}");
        (output.status.code(), sandbox.get("configmaps/settings").is_object())
    };
    assert_eq!(answer("\n"), (Some(1), false));
    assert_eq!(answer("y\n"), (Some(0), true));
}

#[test]
#[ignore = "needs the lab"]
fn an_apply_names_its_rival_and_ctrl_c_frees_the_application() {
    let sandbox = installed(&[&set("web")]);
    let (changed, watch) = (set("web").with(IMAGE, "app:2"), sandbox.watch());
    let is_held_up = |call: &Call| call.is_write() && call.is_for("web-1");
    sandbox.proxy.script(move |call| if is_held_up(call) { Fate::Fail(429) } else { Fate::Pass });
    let first = sandbox.start_apply(&[&changed]);
    eventually("the first apply is at work", || sandbox.proxy.calls().iter().any(is_held_up));

    sandbox.try_apply(&[&changed]).exits(1).says("is being changed by").says(&format!("(pid {},", first.id()));
    sandbox.run("stsplan status --app web").exits(0).says("1/3 updated").says("the Lease is held by");

    first.interrupt();
    first.wait().exits(1).says("interrupted").says("Run the same command to go on");
    assert_eq!(sandbox.get("leases/stsplan.web"), Value::Null);
    sandbox.proxy.pass_all();
    sandbox.apply(&[&changed]);
    watch.history().assert_rolled(&ALL_THREE);
}

#[test]
#[ignore = "needs the lab"]
fn of_two_applies_at_once_one_works_and_the_other_names_it() {
    let web = set("web").with("/spec/minReadySeconds", 3);
    let sandbox = installed(&[&web]);
    let (changed, watch) = (web.with(IMAGE, "app:2"), sandbox.watch());
    let applies = [(); 2].map(|()| sandbox.start_apply(&[&changed]));
    let mut results = applies.map(|apply| (apply.id(), apply.wait()));
    results.sort_by_key(|(_, ran)| ran.code);
    let [(winner, first), (_, second)] = results;
    first.exits(0);
    second.exits(1).says(&format!("(pid {winner},"));
    watch.history().assert_rolled(&ALL_THREE);
}

#[test]
#[ignore = "needs the lab"]
fn an_apply_that_was_suspended_stops_and_says_who_came_between() {
    let web = set("web").with("/spec/minReadySeconds", 3);
    let sandbox = installed(&[&web]);
    let suspended = sandbox.start_apply(&[&web.with(IMAGE, "app:2")]);
    eventually("it has taken a pod down", || suspended.stderr().contains("bounce Pod/web-2"));
    suspended.signal("-STOP");
    let other = sandbox.start_apply(&[&web]);
    let pid = other.id();
    other.wait().exits(0);

    let watch = sandbox.watch();
    suspended.signal("-CONT");
    suspended.wait().exits(3).says("has been changed meanwhile by").says(&format!("(pid {pid},"));
    watch.history().assert_rolled(&[]);
    sandbox.assert_quiet(&[&web]);
}

#[test]
#[ignore = "needs the lab"]
fn a_saved_plan_does_not_revert_a_secret_that_has_been_rotated_since() {
    let (changed, password) = (set("web").with(IMAGE, "app:2"), secret("auth", "first"));
    let sandbox = installed(&[&set("web"), &password]);
    let plan = sandbox.feed("stsplan plan --app web -o json", &[&changed, &password]).exits(0).stdout;
    sandbox.patch("secrets/auth", json!({"stringData": {"password": "rotated"}}));
    sandbox.proxy.pass_all();
    let line = format!("stsplan apply --app web --plan {}", sandbox.file("plan.json", &plan));
    sandbox.feed(&line, &[&changed, &password]).exits(3).says("update Secret/auth");
    assert_eq!(sandbox.proxy.writes(), [""; 0]);
}

#[test]
#[ignore = "needs the lab"]
fn a_paused_application_is_destroyed_only_with_a_waiver() {
    let sandbox = installed(&[&set("web")]);
    sandbox.try_apply(&[&set("web"), &policy(json!({"paused": true}))]).exits(0);
    sandbox.run("stsplan destroy --app web --yes --delete-claims").exits(4).says("paused");
    assert_eq!((sandbox.claims().len(), sandbox.images().len()), (3, 3));
    sandbox.run("stsplan destroy --app web --yes --delete-claims --waive paused").exits(0);
    assert_eq!(sandbox.claims().len(), 0);
}
