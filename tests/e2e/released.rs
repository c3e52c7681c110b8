//! Changes that a released stsplan has begun, and that this one has to finish.
//!
//! `STSPLAN_RELEASED` names that binary. With `CAPTURE=FOLDER`, what it writes is saved there as fixtures.

use std::path::Path;

use serde_json::{Value, json};

use crate::harness::controller::app;
use crate::harness::{Ran, Running, Sandbox, eventually};
use crate::manifests::*;

const ALL_THREE: [&str; 3] = ["web-2", "web-1", "web-0"];

fn released() -> String {
    std::env::var("STSPLAN_RELEASED").expect("no released binary was given; use tests/run released")
}

fn capture(name: &str, contents: &str) {
    if let Some(folder) = std::env::var_os("CAPTURE") {
        let path = Path::new(&folder).join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
    }
}

fn web(tag: u32) -> Value {
    set("web").with(IMAGE, format!("lab.test/busybox:{tag}")).with("/spec/podManagementPolicy", "Parallel")
}

fn slow(tag: u32) -> Value {
    web(tag).with("/spec/minReadySeconds", 4)
}

/// One change, which the released binary plans and begins.
struct Change<'a> {
    name: &'static str,
    sandbox: Sandbox,
    goal: &'a [&'a Value],
}

impl<'a> Change<'a> {
    fn new(name: &'static str, before: &[&Value], goal: &'a [&'a Value]) -> Self {
        let sandbox = Sandbox::direct();
        sandbox.feed(&format!("{} apply --app web --yes", released()), before).exits(0);
        capture(&format!("{name}/before.json"), &stream(before));
        Self { name, sandbox, goal }
    }

    fn run_released(&self, line: &str) -> Ran {
        self.sandbox.feed(&format!("{} {line} --app web", released()), self.goal).exits(0)
    }

    /// Returns the saved plan's file.
    fn begin(&self, last_wait: &str) -> String {
        let plan = self.run_released("plan -o json").stdout;
        capture(&format!("{}/plan.json", self.name), &plan);
        let file = self.sandbox.file("plan.json", &plan);
        let line = format!("{} apply --app web --plan {file} -f -", released());
        self.sandbox.start(&line, &stream(self.goal)).waits_for(last_wait);
        file
    }

    fn capture_state(&self) {
        let snapshot = self.run_released("snapshot").json().to_string();
        let rest = self.run_released(&format!("plan -o json --state {}", self.sandbox.file("state.json", &snapshot)));
        for (file, contents) in [("goal", stream(self.goal)), ("halfway", snapshot), ("rest", rest.stdout)] {
            capture(&format!("{}/{file}.json", self.name), &contents);
        }
    }

    /// The released binary has to agree with the result, so that going back to it is safe too.
    fn finish(&self, approval: &str) -> Ran {
        let ran = self.sandbox.feed(&format!("stsplan apply --app web {approval}"), self.goal).exits(0);
        self.sandbox.assert_quiet(self.goal);
        self.run_released("plan --detailed-exitcode");
        ran
    }

    fn let_hooks_work(&self) {
        for pod in ALL_THREE {
            let words = ["exec", "-n", &self.sandbox.namespace, pod, "--", "touch", "/tmp/go"];
            Running::start(self.sandbox.command("kubectl").args(words), "").wait().exits(0);
        }
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_roll_with_a_secret_and_a_hook_is_finished() {
    let migration = hook("migrate", "pre-upgrade").with(IMAGE, "lab.test/busybox:1");
    let goal = [&slow(2), &secret("auth", "second"), &migration];
    let change = Change::new("roll", &[&slow(1), &secret("auth", "first"), &migration], &goal);
    let watch = change.sandbox.watch();
    let plan = change.begin("Pod/web-2: ready, but not yet");
    change.capture_state();
    let job = change.sandbox.each("jobs", "/metadata/uid")["migrate"].clone();
    change.finish(&format!("--plan {plan}"));
    watch.history().assert_rolled(&ALL_THREE);
    assert_eq!(change.sandbox.each("jobs", "/metadata/uid")["migrate"], job);
}

#[test]
#[ignore = "needs the lab"]
fn a_recreate_is_finished() {
    let old = web(1).with(RETENTION, deleting_claims());
    let goal = [&old.with(SIZE, "2Gi")];
    let change = Change::new("recreate", &[&old], &goal);
    let (sandbox, watch, claims) = (&change.sandbox, change.sandbox.watch(), change.sandbox.claims());
    sandbox.patch("statefulsets/web", json!({"metadata": {"finalizers": ["example.com/pause"]}}));
    let plan = change.begin("being deleted");
    eventually("its pods are let go", || sandbox.get("statefulsets/web")["metadata"]["finalizers"][1].is_null());
    sandbox.patch("statefulsets/web", json!({"metadata": {"finalizers": null}}));
    eventually("the set has gone", || sandbox.get("statefulsets/web").is_null());
    change.capture_state();
    change.finish(&format!("--plan {plan}"));
    watch.history().assert_rolled(&[]);
    assert_eq!((sandbox.claims(), sandbox.capacities()), (claims, vec!["2Gi".into(); 3]));
}

fn declared(scripts: &[(&str, &str)]) -> Value {
    let call = |(name, script): &(&str, &str)| (name.to_string(), json!({"exec": {"command": ["sh", "-c", script]}}));
    policy(
        json!({"sets": [{"name": "web", "adapter": "custom", "custom": scripts.iter().map(call).collect::<Value>()}]}),
    )
}

#[test]
#[ignore = "needs the lab"]
fn a_drain_is_finished() {
    let drain = "test -e /tmp/go && touch /data/drained";
    let rules = declared(&[("drained", "test -e /data/drained"), ("drain", drain), ("undrain", "true")]);
    let goal = [&web(1).with(REPLICAS, 2), &rules];
    let change = Change::new("drain", &[&web(1), &rules], &goal);
    let plan = change.begin("[drain]");
    change.capture_state();
    change.let_hooks_work();
    change.finish(&format!("--plan {plan}")).says("Pod/web-2 (drain): done");
}

#[test]
#[ignore = "needs the lab"]
fn a_handover_is_finished() {
    let handover = "test -e /tmp/go && touch /data/aside";
    let rules =
        declared(&[("handedOver", "test -e /data/aside"), ("handover", handover), ("resume", "rm -f /data/aside")]);
    let goal = [&web(2), &rules];
    let change = Change::new("handover", &[&web(1), &rules], &goal);
    let plan = change.begin("[handover]");
    change.capture_state();
    change.let_hooks_work();
    change.finish(&format!("--plan {plan}")).says("Pod/web-2 (resume): done");
}

#[test]
#[ignore = "needs the lab"]
fn a_restart_is_finished() {
    let goal = [&slow(1)];
    let change = Change::new("restart", &goal, &goal);
    let watch = change.sandbox.watch();
    change.sandbox.start(&format!("{} restart --app web --yes", released()), "").waits_for("ready, but not yet");
    change.capture_state();
    change.finish("--yes");
    watch.history().assert_rolled(&ALL_THREE);
}

#[test]
#[ignore = "needs the lab"]
fn an_approved_roll_of_a_controller_is_finished() {
    let sandbox = Sandbox::direct();
    sandbox.install(&[], Some(&["CustomResourceDefinition", "ClusterRole"]));
    sandbox.empower("default");
    let start = |program: &str| sandbox.start(&format!("{program} controller --listen 127.0.0.1:0"), "");
    let manual = |tag| app(&[&slow(tag)]).with("/spec/approval", "Manual");
    let earlier = start(&released());
    sandbox.converge(&manual(1));
    let watch = sandbox.watch();
    sandbox.submit(&manual(2));
    let digest = &sandbox.await_state("web", "AwaitingApproval")["digest"];
    sandbox.patch("statefulapps/web", json!({"metadata": {"annotations": {"stsplan.dev/approve": digest}}}));
    eventually("a pod is back", || {
        sandbox.get("statefulapps/web")["status"]["waitingOn"].to_string().contains("not yet")
    });
    earlier.interrupt();
    earlier.wait().exits(0);

    let stored = sandbox.get("statefulapps/web");
    let change = Change { name: "controller", sandbox, goal: &[&stored] };
    capture("controller/before.json", &stream(&[&manual(1)]));
    change.capture_state();
    let _controller = change.sandbox.start("stsplan controller --listen 127.0.0.1:0", "");
    change.sandbox.await_state("web", "Ready");
    watch.history().assert_rolled(&ALL_THREE);
    change.sandbox.run("kubectl delete statefulapp/web --timeout=60s").exits(0);
}

#[test]
#[ignore = "needs the lab"]
fn its_flags_and_its_installation_still_hold() {
    let sandbox = Sandbox::direct();
    let run = |words: &[&str]| Running::start(sandbox.command(&released()).args(words), "").wait().exits(0).stdout;
    let commands = "plan apply rehearse snapshot status restart destroy controller install wrap completions";
    let flags_of = |command| {
        let help = run(&[command, "--help"]);
        let options = help.lines().map(str::trim).filter(|line| line.starts_with('-') && !line.starts_with("- "));
        let flags = options
            .flat_map(|line| line.split([' ', ',']).filter(|it| !it.is_empty()).take_while(|it| it.starts_with('-')));
        format!("{command} {}\n", flags.collect::<Vec<_>>().join(" "))
    };
    capture("flags.txt", &commands.split(' ').map(flags_of).collect::<String>());

    // An upgrade applies the new CRD over the old.
    let printed = run(&["install"]);
    let definition = printed.split("---\n").find(|it| it.contains("kind: CustomResourceDefinition")).unwrap();
    capture("definition.yaml", definition);
    sandbox.start("kubectl apply --server-side -f -", definition).wait().exits(0);
    sandbox.install(&[], Some(&["CustomResourceDefinition"]));
}
