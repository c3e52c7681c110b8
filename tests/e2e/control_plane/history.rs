//! `history`, `undo` and `export`.

use serde_json::{Value, json};

use super::installed;
use crate::harness::{Sandbox, eventually};
use crate::manifests::*;

fn entries(sandbox: &Sandbox) -> Vec<Value> {
    sandbox.run("stsplan history --app web -o json").exits(0).json()["entries"].as_array().unwrap().clone()
}

fn outcomes(sandbox: &Sandbox) -> Vec<String> {
    let line = |it: &Value| format!("{} {}: {}", it["number"], it["command"], it["outcome"]).replace('"', "");
    entries(sandbox).iter().map(line).collect()
}

#[test]
#[ignore = "needs a cluster"]
fn undo_goes_back_past_changes_that_failed_and_no_secret_is_outside_a_secret() {
    let first = [&set("web").with(REPLICAS, 2), &secret("auth", "hunter2-old"), &config("dropped", "a")];
    let sandbox = installed(&first);
    sandbox.run("stsplan undo --app web --yes").exits(1).says("no earlier manifests");
    for image in ["broken:1", "broken:2"] {
        sandbox.start_apply(&[&first[0].with(IMAGE, image), &secret("auth", "hunter2-new")]).waits_for("not ready");
    }
    sandbox.run("stsplan undo --app web").exits(1).says("entry 1").says("pass --yes");
    sandbox.run("stsplan undo --app web --yes").exits(0);
    sandbox.assert_quiet(&first);
    let expected = ["1 apply: done", "2 apply: interrupted", "3 apply: interrupted", "4 undo to 1: done"];
    assert_eq!(outcomes(&sandbox), expected);
    let user = sandbox.run("kubectl auth whoami -o jsonpath={.status.userInfo.username}").exits(0).stdout;
    sandbox.run("stsplan history --app web").exits(0).says(&user).says("StatefulSet/web");

    sandbox.run("stsplan undo --app web --to 3").exits(1).says("broken:2");
    sandbox.run("stsplan undo --app web --to 9").exits(1).says("no entry 9");
    let outside = json!([sandbox.list("configmaps"), sandbox.list("events")]).to_string();
    assert!(!outside.contains("hunter2") && !outside.contains("aHVudGVyMi"));

    sandbox.try_apply(&[first[0], first[1]]).exits(0);
    sandbox.run("stsplan restart --app web --yes --canary 1").exits(4);
    sandbox.run("stsplan undo --app web --yes").exits(1).says("entry 6, restart, has changed no manifests");
    sandbox.run("stsplan abort --app web --yes").exits(0);

    sandbox.run("stsplan destroy --app web --yes").exits(0);
    eventually("the history has gone with the record", || {
        sandbox.list("secrets").is_empty() && sandbox.list("configmaps").len() == 1
    });
}

#[test]
#[ignore = "needs a cluster"]
fn the_history_is_bounded_and_starts_from_what_an_earlier_release_left() {
    let sandbox = installed(&[&config("settings", "0")]);
    sandbox.run("kubectl delete configmaps,secrets -l stsplan.dev/history=web").exits(0);
    sandbox.try_apply(&[&config("settings", "1")]).exits(0);
    sandbox.run("stsplan undo --app web --yes").exits(0);
    assert_eq!(sandbox.get("configmaps/settings")["data"]["setting"], "0");
    assert_eq!(outcomes(&sandbox), ["1 (as found): done", "2 apply: done", "3 undo to 1: done"]);

    for number in 4..=23 {
        sandbox.try_apply(&[&config("settings", &number.to_string())]).exits(0);
    }
    assert_eq!((entries(&sandbox)[0]["number"].clone(), entries(&sandbox).len()), (json!(4), 20));
    assert_eq!(sandbox.list("secrets").len(), 20);

    // It is a help, and no condition of a change.
    sandbox.patch("configmaps/stsplan-history.web", json!({"data": {"history.json": "edited"}}));
    sandbox.try_apply(&[&config("settings", "last")]).exits(0).says("this run is not in the history");
    sandbox.run("stsplan history --app web").exits(1).says("delete it to start a new history");
}

#[test]
#[ignore = "needs a cluster"]
fn an_export_applies_again_with_no_change_also_in_mid_roll() {
    let rules = policy(json!({"quorums": [{"name": "voters", "sets": ["web"], "minSize": 3}]}));
    let objects =
        [&set("web"), &service("web"), &budget("web", 1), &deployment("ui"), &secret("auth", "hunter2"), &rules];
    let sandbox = installed(&objects);
    sandbox.run("stsplan export --app web").exits(1).says("secret values in Secret/auth; pass --show-secrets");
    let export = |flags: &str| sandbox.run(&format!("stsplan export --app web --show-secrets {flags}")).exits(0).stdout;
    for text in [export(""), export("--revision 1")] {
        for noise in ["uid", "resourceVersion", "status", "managedFields", "clusterIP", "stsplan.dev/app", "dnsPolicy"]
        {
            assert!(!text.contains(noise), "{noise} in:\n{text}");
        }
        sandbox.start("stsplan plan --detailed-exitcode -f -", &text).wait().exits(0).says("web: no changes");
    }

    let changed = objects[0].with(IMAGE, "app:2");
    let changed = [&[&changed][..], &objects[1..]].concat();
    sandbox.feed("stsplan apply --yes --canary 1", &changed).exits(4);
    let held = export("");
    assert!(held.contains("app:2") && !held.contains("OnDelete") && !held.contains("partition"), "{held}");
}
