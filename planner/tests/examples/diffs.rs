//! What a reviewer sees.

use serde_json::json;

use crate::Cluster;
use crate::manifests::*;

#[test]
fn multi_line_configuration_is_diffed_by_line() {
    let file = |memory: &str| config("settings", &format!("port 1\nbind all\nmemory {memory}\nsave no\nlog yes\n"));
    let plan = Cluster::with(&[&file("1gb")]).plan(&[&file("2gb")]);
    assert_eq!(
        plan.steps[0].diff,
        "@@ data.setting @@\n     bind all\n-    memory 1gb\n+    memory 2gb\n     save no\n"
    );
}

#[test]
fn configuration_that_changes_under_pods_that_stay_is_warned_of() {
    let web =
        set("web").with("/spec/template/spec/volumes", json!([{"name": "auth", "secret": {"secretName": "auth"}}]));
    let mut cluster = Cluster::with(&[&web, &secret("auth", "old"), &secret("unused", "old")]);
    assert_eq!(cluster.warnings(&[&web, &secret("auth", "new")]), ["config-without-restart"]);
    assert_eq!(cluster.warnings(&[&web.with(IMAGE, "app:2"), &secret("auth", "new")]), ["late-crash"]);
    assert_eq!(cluster.warnings(&[&web, &secret("auth", "old"), &secret("unused", "new")]), [""; 0]);
}

#[test]
fn a_long_run_of_like_steps_is_one_line() {
    let web = set("web").with(REPLICAS, 12);
    let text = Cluster::with(&[&web]).plan(&[&web.with(IMAGE, "app:2")]).to_text(false);
    assert!(text.starts_with("web: 14 steps, 12 pods restart (1 at a time), no data is deleted\n"), "{text}");
    assert!(text.contains("  2-13  bounce  web-{11..0} "), "{text}");
}

#[test]
fn variables_are_masked_by_their_names() {
    let variables = |value: &str| json!([{"name": "Db_Password", "value": value}, {"name": "MODE", "value": "mode-".to_owned() + value}]);
    let plan = Cluster::with(&[&set("web").with(ENV, variables("a"))]).plan(&[&set("web").with(ENV, variables("b"))]);
    let changed: Vec<_> =
        plan.steps[0].diff.lines().filter(|line| line.starts_with('+')).map(|line| line[1..].trim()).collect();
    assert_eq!(changed, ["value: (hidden, changed)", "value: mode-b"]);
}

#[test]
fn keys_of_a_config_map_are_masked_by_their_names() {
    let data = json!({"API_KEY": "a", "db.password": "b", "token.txt": "c", "keydb.conf": "d"});
    let plan = Cluster::default().plan(&[&object("v1", "ConfigMap", "settings").with("/data", data)]);
    let expected = "+data:\n+  API_KEY: (hidden)\n+  db.password: (hidden)\n+  keydb.conf: d\n+  token.txt: (hidden)\n";
    assert_eq!(plan.steps[0].diff, expected);
}

#[test]
fn a_custom_resources_password_is_masked_and_the_name_of_its_secret_is_not() {
    let spec = json!({"adminPassword": "hunter22", "existingSecret": "auth"});
    let plan = Cluster::default().plan(&[&object("example.com/v1", "Database", "db").with("/spec", spec)]);
    assert_eq!(plan.steps[0].diff, "+spec:\n+  adminPassword: (hidden)\n+  existingSecret: auth\n");
}

#[test]
fn a_manifests_text_stays_text_on_a_terminal_and_in_markdown() {
    let role = object("rbac.authorization.k8s.io/v1", "Role", "<b>|[x](y)\x1b[2J@all");
    let plan = Cluster::default().plan(&[&role, &config("settings", "```\n\x1b[31m\u{202e}\n# title\n")]);
    let (text, markdown) = (plan.to_text(false), plan.to_markdown());
    assert!(!(text + &markdown).contains(['\x1b', '\u{202e}']));
    assert!(markdown.contains("Role/&lt;b&gt;\\|\\[x\\](y)") && !markdown.contains("@all"), "{markdown}");
    assert!(markdown.contains("````diff\n"), "{markdown}");
    assert!(plan.to_text(true).contains("\x1b[32m+data:\x1b[0m"));
}
