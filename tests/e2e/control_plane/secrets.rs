//! A marker in every kind of secret value, and a search for it in all that stsplan prints or stores.

use serde_json::{Value, json};

use crate::harness::{Fate, Sandbox};
use crate::manifests::*;

/// A whole number of base64 groups long, so that every value that starts with it has the same start when encoded.
const MARKER: &str = "ZQXJ-marker-";
const ENCODED: &str = "WlFYSi1tYXJrZXIt";

fn objects(version: u32) -> [Value; 4] {
    let value = format!("{MARKER}{version}");
    let variables =
        ["DB_PASSWORD", "apiToken", "CLIENT_SECRET", "ACCESS_KEY"].map(|name| json!({"name": name, "value": value}));
    [
        set("web").with(ENV, json!(variables)).with(SIZE, format!("{version}Gi")),
        secret("plain", &value).with("/data/encoded", ENCODED),
        secret("frozen", &value).with("/immutable", true),
        job("seed", "job:1").with(ENV, json!(variables)),
    ]
}

#[test]
#[ignore = "needs the lab"]
fn no_command_format_or_error_shows_a_secret_value() {
    let sandbox = Sandbox::new();
    let mut printed = Vec::new();
    let mut run = |line: &str, input: &str, code: i32| {
        let ran = sandbox.start(&format!("stsplan {line} --app web"), input).wait().exits(code);
        printed.push((line.to_owned(), ran.text()));
        ran.stdout
    };
    let [old, new] = [1, 2].map(|version| stream(&objects(version).each_ref()));
    // kubectl copies each manifest into an annotation.
    sandbox.start("kubectl apply -f -", &old).wait().exits(0);
    sandbox.await_set("web");

    let snapshot = sandbox.file("snapshot.json", &run("snapshot -f -", &old, 0));
    let dump = sandbox.file("dump.yaml", &sandbox.run("kubectl get all,pvc,secret -o yaml").stdout);
    for state in [String::new(), format!("--state {snapshot}"), format!("--state {dump}")] {
        for format in ["text", "json", "markdown"] {
            assert!(run(&format!("plan -f - -o {format} {state}"), &new, 0).contains("(hidden, changed)"));
        }
    }
    run("rehearse -f -", &new, 0);
    run("apply --yes -f -", &old, 0);

    // What the server rejects, it quotes.
    let [web, plain, frozen, seed] = objects(2);
    let both =
        json!({"name": "DB_PASSWORD", "value": MARKER, "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}});
    let bad_json = secret("registry", MARKER)
        .with("/type", "kubernetes.io/dockerconfigjson")
        .with("/stringData/.dockerconfigjson", MARKER);
    let quoted = plain.with("/metadata/labels/copy", format!("{MARKER}2 !"));
    for rejected in
        [web.with(ENV, json!([both])), seed.with("/spec/template/spec/restartPolicy", "Always"), bad_json, quoted]
    {
        run("plan -o json -f -", &rejected.to_string(), 3);
        run("apply --yes -f -", &rejected.to_string(), 3);
    }
    let head = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\n";
    for flaw in [
        "data: {a: @}",
        "stringData: {a: [@]}",
        "stringData: @",
        "stringData: {a: \"@}",
        "stringData: {a: @, a: @}",
        "stringData: {a: *@}",
        "stringData:\n  a: @: b",
    ] {
        run("plan -f -", &format!("{head}{}\n", flaw.replace('@', MARKER)), 1);
    }
    run(&format!("apply -f - --plan {dump}"), &new, 1);

    // Halfway through a recreate, the record holds the old set.
    sandbox.proxy.script(|call| {
        if call.is_write() && call.method == "DELETE" && call.is_for("statefulsets") {
            Fate::Fail(403)
        } else {
            Fate::Pass
        }
    });
    run("apply --yes -f -", &new, 1);
    run("snapshot -f -", &new, 0);
    run("status -o json", "", 0);
    sandbox.proxy.pass_all();
    run("apply --yes -f -", &new, 0);

    let last_words =
        json!({"terminated": {"exitCode": 1, "reason": "Error", "message": format!("bad password {MARKER}2")}});
    let container =
        json!({"name": "app", "ready": false, "restartCount": 1, "image": "app:1", "imageID": "", "state": last_words});
    sandbox.patch(
        "pods/web-0/status",
        json!({"status": {"conditions": [{"type": "Ready", "status": "False"}], "containerStatuses": [container]}}),
    );
    assert!(run("status", "", 0).contains("bad password (hidden)"));
    run("snapshot -f -", &new, 0);
    run("apply --yes --timeout 3s -f -", &stream(&[&web, &plain, &frozen, &seed]), 4);
    run("restart --yes", "", 0);
    run("destroy --yes", "", 0);

    printed.push(("events".into(), sandbox.get("events?fieldSelector=source=stsplan").to_string()));
    for (what, text) in printed {
        assert!(!text.contains("ZQXJ") && !text.contains(ENCODED), "{what}:\n{text}");
    }
}
