//! What a pipeline uses: a plan with the right to read alone, a saved plan's Markdown, and a stream of events.

use serde_json::{Value, json};

use super::installed;
use crate::manifests::*;

#[test]
#[ignore = "needs a cluster"]
fn the_right_to_read_is_enough_for_a_plan_that_can_be_shown_and_applied() {
    let (sandbox, changed) = (installed(&[&set("web")]), set("web").with(IMAGE, "app:2").with(SIZE, "2Gi"));
    let kinds = "configmaps,statefulsets,controllerrevisions,pods,persistentvolumeclaims,poddisruptionbudgets,services";
    sandbox.run(&format!("kubectl create role reader --verb=get,list --resource={kinds}")).exits(0);
    let account = format!("--serviceaccount={}:default", sandbox.namespace);
    sandbox.run(&format!("kubectl create rolebinding reader --role=reader {account}")).exits(0);
    let config = sandbox.run("kubectl config view --raw --flatten -o json").exits(0).json();
    let token = sandbox.run("kubectl create token default").exits(0).stdout;
    let reader = sandbox.file("reader", &config.with("/users/0/user", json!({"token": token.trim()})).to_string());

    let plan = |flags: &str| sandbox.feed(&format!("stsplan plan --kubeconfig {reader} {flags}"), &[&changed]);
    assert_ne!(plan("").says("forbidden").code, Some(0));
    let saved = sandbox.file("plan.json", &plan("--no-dry-run -o json").exits(0).stdout);
    for format in ["markdown", "text", "json"] {
        let shown = sandbox.run(&format!("stsplan show {saved} -o {format}")).exits(0).says("app:2");
        let direct = plan(&format!("--no-dry-run -o {format}")).exits(0).stdout;
        assert!(shown.stdout == direct, "{}\n{direct}", shown.stdout);
    }
    sandbox.feed(&format!("stsplan apply --plan {saved}"), &[&changed]).exits(0);
    sandbox.assert_quiet(&[&changed]);
}

#[test]
#[ignore = "needs a cluster"]
fn events_tell_the_plan_each_step_and_the_end() {
    let sandbox = installed(&[&set("web")]);
    let events = |image: &str, flags: &str, code: i32| -> Vec<Value> {
        let ran = sandbox.feed(&format!("stsplan apply --yes -o json {flags}"), &[&set("web").with(IMAGE, image)]);
        ran.exits(code).stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    let roll = events("app:2", "", 0);
    let planned = roll[0]["plan"]["steps"].as_array().unwrap();
    let steps = roll.iter().filter(|event| event["event"] == "step");
    let told = |step: &Value| json!([step["id"], step["action"], step["target"]]);
    assert_eq!(steps.map(told).collect::<Vec<_>>(), planned.iter().map(told).collect::<Vec<_>>());
    assert_eq!(json!([roll.last().unwrap()["event"], roll.last().unwrap()["exitCode"]]), json!(["end", 0]));
    assert!(planned.iter().all(|step| !step["diff"].to_string().contains("spec: {}")), "{planned:#?}");

    let stuck = events("broken:1", "--timeout 10s", 4);
    let wait = &stuck.iter().rfind(|event| event["event"] == "waiting").unwrap()["waitingOn"][0];
    assert_eq!(wait["code"], "pod-not-ready");
    assert_eq!(wait["next"], format!("kubectl describe pod/web-2 -n {}", sandbox.namespace));
    assert_eq!(stuck.last().unwrap()["exitCode"], 4);
    assert_eq!(events("app:2", "--plan missing.json", 1).len(), 1);
}

#[test]
#[ignore = "needs a cluster"]
fn wrap_names_the_account_that_the_controller_acts_as() {
    let sandbox = crate::harness::Sandbox::direct();
    let _controller = super::controller::start(&sandbox, "");
    sandbox.empower("deployer");
    let wrapped = sandbox.feed("stsplan wrap --service-account deployer", &[&set("web")]).exits(0).stdout;
    sandbox.start("kubectl apply -f -", &wrapped).wait().exits(0);
    sandbox.await_state("web", "Ready");
    sandbox.feed("stsplan wrap --service-account a:b", &[&set("web")]).exits(1).says("--service-account");
}
