//! The commands on a large application, and on a small one among others.

use std::cell::Cell;
use std::io::{BufRead, BufReader, Seek, SeekFrom};

use serde_json::Value;
use stsplan_tests::manifests::config;
use stsplan_tests::{Running, Sandbox, setting};

use crate::measure::{manifests, medians, time_and_peak};

/// Makes an application of `sets` sets of one pod each, and returns the arguments that name it.
fn install(sandbox: &Sandbox, app: &str, sets: usize) -> String {
    let text: String = (0..sets).map(|number| manifests(&format!("{app}{number}"), 1)).collect();
    let arguments = format!("--app {app} -f {}", sandbox.file(&format!("{app}.yaml"), &text));
    sandbox.run(&format!("stsplan apply --yes --timeout 20m {arguments}")).exits(0);
    sandbox.await_claims();
    arguments
}

/// The verbs of the requests that a command makes, by the lab's audit log.
fn requests(sandbox: &Sandbox, line: &str) -> Vec<String> {
    let mut log = std::fs::File::open(sandbox.kubeconfig.with_file_name("log/audit")).unwrap();
    log.seek(SeekFrom::End(0)).unwrap();
    sandbox.run(line).exits(0);
    let events = BufReader::new(log).lines().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    events.map(|event| event["verb"].as_str().unwrap().into()).collect()
}

pub fn at_rest() {
    for sets in [300, 1000] {
        let sandbox = Sandbox::direct();
        let arguments = install(&sandbox, "db", sets);
        let file = arguments.split(' ').next_back().unwrap();
        let run = |line: &str| drop(sandbox.run(line).exits(0));
        let (plan, apply) =
            (format!("stsplan plan --detailed-exitcode {arguments}"), format!("stsplan apply {arguments}"));
        let [diff, native] =
            ["diff", "apply"].map(|verb| format!("kubectl {verb} --server-side --force-conflicts -f {file}"));
        // The first makes kubectl an owner of each field, so that no later one writes.
        run(&native);

        let lists = || {
            for resource in ["statefulsets", "services", "configmaps", "pods", "persistentvolumeclaims"] {
                let mut kubectl = sandbox.command("kubectl");
                Running::start(kubectl.args(["get", "--raw", &sandbox.path(resource)]), "").wait().exits(0);
            }
        };
        let [plan_time, apply_time, list_time] = medians(15, [&|| run(&plan), &|| run(&apply), &lists]);
        let [diff_time, native_time] = medians(setting("ROUNDS", 3), [&|| run(&diff), &|| run(&native)]);
        let [planned, diffed, applied] = [&plan, &diff, &apply].map(|line| requests(&sandbox, line));
        println!(
            "{sets} sets, plan: {plan_time:.3} s and {} requests; kubectl diff {diff_time:.2} s and {} ({:.0}x); bare lists {list_time:.3} s ({:.2}x)",
            planned.len(),
            diffed.len(),
            diff_time / plan_time,
            plan_time / list_time
        );
        println!(
            "{sets} sets, apply: {apply_time:.3} s and {} writes; kubectl apply {native_time:.2} s ({:.0}x)",
            applied.iter().filter(|verb| !["get", "list"].contains(&verb.as_str())).count(),
            native_time / apply_time
        );
        // To delete the namespace would keep the lab busy through the next size.
        std::mem::forget(sandbox);
    }
}

pub fn among_neighbours() {
    let [alone, crowded] = [Sandbox::direct(), Sandbox::direct()];
    install(&crowded, "other", 1000);
    let web = manifests("web", 3);
    for sandbox in [&alone, &crowded] {
        sandbox.start("stsplan apply --yes --app web -f -", &web).wait().exits(0);
        sandbox.await_claims();
    }
    for (change, text, code) in [("no change", &web, 0), ("a new image", &web.replace("redis:7.2", "redis:7.4"), 2)] {
        let plan = |sandbox: &Sandbox| {
            drop(sandbox.start("stsplan plan --detailed-exitcode --app web -f -", text).wait().exits(code))
        };
        let [alone, crowded] = medians(51, [&|| plan(&alone), &|| plan(&crowded)]);
        println!("{change}: {crowded:.4} s among 1,000 other sets, {alone:.4} s alone ({:.2}x)", crowded / alone);
    }
}

pub fn one_set_changes() {
    let [alone, crowded] = [Sandbox::direct(), Sandbox::direct()];
    let others: String = (1..1000).map(|number| manifests(&format!("db{number}"), 1)).collect();
    let (web, versions) = (manifests("web", 3), Cell::new(0));
    let run = |sandbox: &Sandbox, line: &str, others: &str| {
        let text = others.to_owned() + &web.replace("redis:7.2", &format!("redis:{}", versions.get()));
        drop(sandbox.start(&format!("stsplan {line} --app db -f -"), &text).wait().exits(0));
    };
    let roll = |sandbox: &Sandbox, others: &str| {
        versions.update(|version| version + 1);
        run(sandbox, "apply --yes --timeout 20m", others);
    };
    for (sandbox, others) in [(&alone, ""), (&crowded, &*others)] {
        roll(sandbox, others);
        sandbox.await_claims();
    }
    // In this order, the plan is of the version that has just been applied.
    let plan = || run(&crowded, "plan --detailed-exitcode", &others);
    let [whole, plan, roll] = medians(7, [&|| roll(&crowded, &others), &plan, &|| roll(&alone, "")]);
    println!(
        "one set among 1,000: {whole:.2} s; the plan with no change {plan:.2} s, and the roll alone {roll:.2} s ({:.2}x)",
        whole / (plan + roll)
    );
    std::mem::forget(crowded);
}

pub fn largest() {
    let most = setting("OBJECTS", 50_000);
    for count in [most / 10, most] {
        let sandbox = Sandbox::direct();
        let text: String =
            (0..count).map(|number| format!("{}\n", config(&format!("settings-{number}"), "on"))).collect();
        let file = sandbox.file("all.json", &text);
        let measured = |command: &str| {
            let line = format!("{command} --app large -f {file} -n {}", sandbox.namespace);
            let (time, peak) = time_and_peak(sandbox.command("stsplan").args(line.split(' ')));
            format!("{time:.2} s and {peak:.0} MiB")
        };
        let (install, plan) = (measured("apply --yes --timeout 19m"), measured("plan --detailed-exitcode"));
        println!("{count} objects: the install {install}; a plan with no change {plan}");
        std::mem::forget(sandbox);
    }
}
