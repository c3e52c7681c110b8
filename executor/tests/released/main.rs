//! What the released stsplan has written still opens, and what it has begun is finished.
//!
//! Its own binary wrote `fixtures/released`, on a real cluster. See `tests/e2e/released.rs`.

mod api;

use std::process::Command;

use serde_json::{Value, json};
use stsplan::planner::model::World;
use stsplan::planner::{Approval, Desired, Manifests, Observed, Placement, Plan, Query, plan};
use stsplan::testing::FakeCluster;
use stsplan::{ApplyOptions, Progress, Session};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/released/0.1.0");
const CHANGES: [&str; 6] = ["roll", "recreate", "drain", "handover", "restart", "controller"];

fn read(path: &str) -> Vec<u8> {
    std::fs::read(format!("{FIXTURES}/{path}")).unwrap()
}

fn read_json(change: &str, file: &str) -> Value {
    serde_json::from_slice(&read(&format!("{change}/{file}.json"))).unwrap()
}

fn halfway(change: &str) -> Observed {
    let mut observed = Observed::default();
    observed.read("halfway.json", &read(&format!("{change}/halfway.json"))).unwrap();
    observed
}

fn manifests(change: &str, file: &str) -> (Manifests, Placement) {
    let mut manifests = Manifests::default();
    manifests.read(file, &read(&format!("{change}/{file}.json"))).unwrap();
    (manifests, Placement::new(read_json(change, "rest")["namespace"].as_str().unwrap()).app("web"))
}

/// Every field of `old` has to be in `new`, with the same value unless its name is among `free`.
#[track_caller]
fn assert_kept(old: &Value, new: &Value, free: &[&str], path: &str) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            for (key, value) in old {
                let later = new.get(key).unwrap_or_else(|| panic!("{path}.{key} has gone"));
                if !free.contains(&&**key) {
                    assert_kept(value, later, free, &format!("{path}.{key}"));
                }
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            old.iter().zip(new).for_each(|(old, new)| assert_kept(old, new, free, &format!("{path}[]")));
        }
        (Value::Array(old), Value::Array(new)) if path.ends_with(".enum") => {
            assert!(old.iter().all(|it| new.contains(it)), "{path} has lost a value");
        }
        _ => assert_eq!(new, old, "{path}"),
    }
}

#[test]
fn a_snapshot_gives_the_plan_that_it_gave() {
    for change in CHANGES {
        let (mut observed, (manifests, placement)) = (halfway(change), manifests(change, "goal"));
        let desired = Desired::new(&manifests, &placement, &observed).unwrap();
        observed.unredact(&desired);
        let plan = plan(&desired, &observed);
        assert_ne!(plan.steps, []);
        let prose = ["reason", "message", "preconditions", "until", "digest"];
        let (mut released, mut plan) = (read_json(change, "rest"), json!(plan));
        // A corrected result: the release left a drained member's claim unmarked, so that its old data could come back.
        if change == "drain" {
            let added = plan["steps"].as_array_mut().unwrap().pop().unwrap();
            assert_eq!([&added["action"], &added["member"]], ["update", "web-2"]);
        }
        // The release lacked this warning.
        plan["warnings"].as_array_mut().unwrap().retain(|warning| warning["code"] != "late-crash");
        // Another: it did not say that the controller would undo an apply.
        if change == "controller" {
            assert_eq!(plan["warnings"].as_array_mut().unwrap().pop().unwrap()["code"], "controller-owned");
        }
        // A third: a strategy that was restored showed as if the whole spec went.
        for step in released["steps"].as_array_mut().unwrap() {
            if step["diff"] == "@@ . @@\n-spec:\n-  updateStrategy:\n-    type: OnDelete\n+spec: {}\n" {
                step["diff"] =
                    "@@ spec.updateStrategy @@\n   updateStrategy:\n-    type: OnDelete\n+    type: RollingUpdate\n"
                        .into();
            }
        }
        assert_kept(&released, &plan, &prose, change);
    }
}

/// Goes on from halfway to `goal.json` or back to `before.json`. Returns the steps that were taken.
async fn go_on(change: &str, file: &str, approve: impl FnOnce(&Plan) -> Approval) -> Vec<String> {
    let mut world = World::of(&halfway(change));
    let identity = read_json(change, "rest")["cluster"].as_str().unwrap().split(',').next().unwrap().to_owned();
    world
        .insert(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "kube-system", "uid": identity}}));
    let (cluster, (manifests, placement)) = (FakeCluster::new(world), manifests(change, file));
    let claims = || {
        let claims = cluster.with_world(|world| world.list(&Query::all("v1", "PersistentVolumeClaim", "")));
        claims.iter().map(|claim| claim.uid().to_owned()).collect::<Vec<_>>()
    };
    let (before, mut steps) = (claims(), Vec::new());
    let mut session = Session::open(&cluster, &manifests, &placement).await.unwrap().with_adapter(&cluster);
    session.identify_cluster().await.unwrap();
    let approval = approve(&session.plan().await.unwrap());
    let options = ApplyOptions::default().on_progress(|progress| {
        if let Progress::Done(operation) = progress {
            steps.push(operation.step.to_string());
        }
    });
    session.apply(&approval, options).await.unwrap_or_else(|error| panic!("{change}, to {file}: {error}"));
    assert_eq!((session.plan().await.unwrap().steps, claims().len()), (vec![], 3), "{change}");
    assert_eq!(claims(), before, "{change}");
    assert!(change != "recreate" || !steps.iter().any(|step| step.starts_with("bounce")), "{steps:?}");
    steps
}

#[tokio::test(start_paused = true)]
async fn each_change_is_finished_under_the_approval_that_it_had() {
    for (change, step) in [
        ("roll", "bounce Pod/web-0"),
        ("recreate", "recreate StatefulSet/web"),
        ("drain", "scale-down StatefulSet/web (web-2)"),
        ("handover", "hook Pod/web-2 (resume)"),
        ("restart", "bounce Pod/web-0"),
        ("controller", "bounce Pod/web-0"),
    ] {
        let approve = |plan: &Plan| match change {
            "restart" => Approval::of(plan),
            "controller" => {
                serde_json::from_value(read_json(change, "goal")["status"]["approved"]["steps"].take()).unwrap()
            }
            _ => Approval::from_saved("plan.json", &read(&format!("{change}/plan.json")), plan).unwrap(),
        };
        let steps = go_on(change, "goal", approve).await;
        assert!(steps.iter().any(|it| it == step), "{change}: {steps:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_change_can_be_reverted() {
    for (change, step) in [
        ("roll", "bounce Pod/web-2"),
        ("recreate", "recreate StatefulSet/web"),
        ("drain", "hook Pod/web-2 (undrain)"),
        ("handover", "hook Pod/web-2 (resume)"),
        ("controller", "bounce Pod/web-2"),
    ] {
        let steps = go_on(change, "before", Approval::of).await;
        assert!(steps.iter().any(|it| it == step), "{change}: {steps:?}");
    }
}

fn run(words: &[&str]) -> String {
    String::from_utf8(Command::new(env!("CARGO_BIN_EXE_stsplan")).args(words).output().unwrap().stdout).unwrap()
}

#[test]
fn every_command_has_its_flags() {
    let flags = String::from_utf8(read("flags.txt")).unwrap();
    assert!(flags.lines().count() > 10);
    for (command, flags) in flags.lines().map(|line| line.split_once(' ').unwrap()) {
        let help = run(&[command, "--help"]);
        for flag in flags.split(' ') {
            assert!(help.split([' ', ',', '\n']).any(|word| word == flag), "{command} has lost {flag}");
        }
    }
}

#[test]
fn the_custom_resource_has_its_fields() {
    let documents: Vec<Value> = serde_saphyr::from_multiple(&run(&["install"])).unwrap();
    let new = documents.iter().find(|it| it["kind"] == "CustomResourceDefinition").unwrap();
    let old: Value = serde_saphyr::from_slice(&read("definition.yaml")).unwrap();
    assert_kept(&old, new, &["description"], "");
}
