//! The `stsplan` command, with no cluster. `UPDATE_GOLDEN=1` rewrites the golden files.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/web");

/// The exit code, the standard output and the standard error.
fn run_in(folder: &Path, program: &str, line: &str, input: Stdio) -> (i32, String, String) {
    let mut command = Command::new(program);
    command.current_dir(folder).args(line.split_whitespace()).stdin(input).env_clear().env("KUBECONFIG", "absent");
    let output = command.output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

fn run(line: &str) -> (i32, String, String) {
    run_in(FIXTURES.as_ref(), env!("CARGO_BIN_EXE_stsplan"), line, Stdio::null())
}

#[test]
fn plans_match_their_golden_files() {
    let cases = [
        ("plan -f v1.yaml", "unchanged.txt", 0),
        ("plan -f v2.yaml", "v2.txt", 0),
        ("plan -f v2.yaml -o json --detailed-exitcode", "v2.json", 2),
        ("plan -f v2.yaml -o markdown", "v2.md", 0),
        ("rehearse -f v2.yaml", "v2-rehearsal.txt", 0),
        ("plan -f scale-down.yaml --app web", "scale-down.txt", 0),
        ("plan -f shrink.yaml", "shrink.txt", 3),
        ("plan -f shrink.yaml -o json --detailed-exitcode", "shrink.json", 3),
    ];
    for (line, name, expected_code) in cases {
        let (path, (code, output, errors)) =
            (format!("{FIXTURES}/golden/{name}"), run(&format!("{line} --state state.json")));
        if std::env::var_os("UPDATE_GOLDEN").is_some() {
            fs::write(&path, &output).unwrap();
        }
        assert_eq!((code, output, errors), (expected_code, fs::read_to_string(path).unwrap(), String::new()), "{line}");
    }
}

#[test]
fn the_readme_shows_the_real_plan() {
    let readme = fs::read_to_string(format!("{FIXTURES}/../../README.md")).unwrap();
    assert!(readme.contains("plan -f fixtures/web/v2.yaml --state fixtures/web/state.json"));
    assert!(readme.contains(&run("plan -f v2.yaml --state state.json").1));
}

#[test]
fn errors_exit_1_and_say_what_is_wrong() {
    let cases = [
        ("plan", "--filename"),
        ("plan -f v1.yaml --nonsense", "--nonsense"),
        ("apply -f v1.yaml --timeout 10", "such as 90s"),
        ("plan -f ../chart", "is a helm chart"),
        ("plan -f ../chart/templates/web.yaml", "if this is a template, render it first"),
        ("plan -f absent.yaml", "can't read absent.yaml"),
        ("apply --yes -f -", "standard input holds no objects"),
        ("apply --yes -f v1.yaml -f -", "standard input holds no objects"),
        ("wrap -f v1.yaml --waive budget", "put it in spec.waive"),
        ("plan -f v1.yaml", "can't use the kubeconfig"),
        ("plan -f v1.yaml --state golden/v2.json", "golden/v2.json:1: not a Kubernetes object"),
        ("plan -f v1.yaml v2.yaml --state state.json", "defined twice, and not alike; also at v1.yaml:1"),
        ("plan -f v1.yaml --state state.json -n a/b", "can't be a namespace"),
    ];
    for (line, words) in cases {
        let (code, output, errors) = run(line);
        assert!(code == 1 && output.is_empty() && errors.contains(words), "{line}: {code} {output}{errors}");
    }
}

#[test]
fn folders_and_standard_input_are_read_as_kubectl_reads_them() {
    let folder = tempfile::tempdir().unwrap();
    let manifests = fs::read_to_string(format!("{FIXTURES}/v2.yaml")).unwrap();
    let (first, rest) = manifests.split_once("---\n").unwrap();
    fs::create_dir_all(folder.path().join("app/inner")).unwrap();
    for (name, text) in [("app/a.YML", first), ("app/inner/b.yaml", rest), ("app/notes.txt", "{"), ("all", &manifests)]
    {
        fs::write(folder.path().join(name), text).unwrap();
    }
    fs::copy(format!("{FIXTURES}/state.json"), folder.path().join("state")).unwrap();
    let plan = |source: &str| {
        let input = fs::File::open(folder.path().join("all")).unwrap().into();
        run_in(folder.path(), env!("CARGO_BIN_EXE_stsplan"), &format!("plan --state state {source}"), input).1
    };
    let expected = run("plan -f v2.yaml --state state.json").1;
    assert_eq!([plan("-R -f app"), plan("-f app -f app/inner"), plan("-f -")], [&*expected; 3]);
    assert!(plan("-f app").starts_with("web: no changes\n"));
    assert!(plan("-f app").contains("the folder app/inner has manifests, and is not read without -R"));
    let forgotten = plan("-f app --app web");
    assert!(forgotten.contains("3 members leave, 1 object is deleted (StatefulSet/web), no data"), "{forgotten}");
    assert!(forgotten.contains("check for a missing -f or -R"), "{forgotten}");
    assert!(plan("-f app --app web --no-prune").starts_with("web: no changes\n"));

    fs::write(folder.path().join("app/inner/b.yaml"), "").unwrap();
    let line = "plan --state state -R -f app";
    let (code, _, errors) = run_in(folder.path(), env!("CARGO_BIN_EXE_stsplan"), line, Stdio::null());
    assert!(code == 1 && errors.contains("b.yaml holds no objects"), "{errors}");
}

#[test]
fn it_runs_as_a_kubectl_plugin_and_completes_in_a_shell() {
    let (code, help, _) =
        run_in(FIXTURES.as_ref(), env!("CARGO_BIN_EXE_kubectl-stsplan"), "plan --help", Stdio::null());
    assert!(code == 0 && help.contains("Usage: kubectl stsplan plan"), "{help}");
    for shell in ["bash", "zsh", "fish"] {
        assert!(run(&format!("completions {shell}")).1.contains("detailed-exitcode"));
    }
}

#[test]
fn what_a_credential_plugin_prints_is_not_shown() {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(format!("{FIXTURES}/v1.yaml"), folder.path().join("v1.yaml")).unwrap();
    fs::write(folder.path().join("token"), "\"QQQQ-token\"\n").unwrap();
    // One fails, and one prints what is no credential. So nothing is sent, and no server can have port 0.
    for end in ["exit 1", "exit 0"] {
        let script = format!("read -r token <token; echo $token; {end}");
        let plugin =
            format!("{{apiVersion: client.authentication.k8s.io/v1, command: /bin/sh, args: [-c, '{script}']}}");
        let config = format!(
            "{{current-context: a, contexts: [{{name: a, context: {{cluster: a, user: a}}}}], users: [{{name: a, user: {{exec: {plugin}}}}}], \
            clusters: [{{name: a, cluster: {{server: 'https://127.0.0.1:0', insecure-skip-tls-verify: true}}}}]}}"
        );
        fs::write(folder.path().join("config"), config).unwrap();
        let line = "plan -f v1.yaml --kubeconfig config";
        let (code, _, errors) = run_in(folder.path(), env!("CARGO_BIN_EXE_stsplan"), line, Stdio::null());
        assert!(code == 1 && errors.contains("plugin"), "{errors}");
        assert!(!errors.contains("QQQQ") && !errors.contains("81, 81"), "{errors}");
    }
}

#[test]
fn the_controller_takes_no_kubeconfig_that_impersonates() {
    let folder = tempfile::tempdir().unwrap();
    let config = "{current-context: a, contexts: [{name: a, context: {cluster: a, user: a}}], \
        clusters: [{name: a, cluster: {server: 'https://cluster.invalid'}}], users: [{name: a, user: {as-groups: [root]}}]}";
    fs::write(folder.path().join("config"), config).unwrap();
    let line = "controller --kubeconfig config";
    let (code, _, errors) = run_in(folder.path(), env!("CARGO_BIN_EXE_stsplan"), line, Stdio::null());
    assert!(code == 1 && errors.contains("as-groups"), "{errors}");
}

fn run_on(text: &str, line: &str) -> (i32, String, String) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("app.yaml"), text).unwrap();
    fs::write(folder.path().join("state.json"), r#"{"apiVersion": "v1", "kind": "List", "items": []}"#).unwrap();
    run_in(folder.path(), env!("CARGO_BIN_EXE_stsplan"), line, Stdio::null())
}

/// An example's StatefulApp, and the rest of it.
fn example(name: &str) -> (serde_json::Value, String) {
    let text = fs::read_to_string(format!("{FIXTURES}/../{name}/app.yaml")).unwrap();
    let (policy, rest) = text.split_once("\n---\n").unwrap();
    (serde_saphyr::from_str(policy).unwrap(), rest.into())
}

#[test]
fn each_adapter_is_listed_and_one_that_is_printed_plans_as_the_built_in_one_does() {
    let listed = run("adapters").1;
    let names: Vec<_> = listed.lines().skip(1).map(|line| line.split(' ').next().unwrap()).collect();
    let mut documents = 0;
    for name in &names {
        let (code, printed, _) = run(&format!("adapters {name}"));
        assert_eq!(code, 0);
        if printed.contains("adapter: custom") {
            let plan = |policy: &str| {
                run_on(&format!("{policy}---\n{}", example(name).1), "plan -f app.yaml --state state.json")
            };
            let short = format!("{}adapter: {name}\n", printed.split("adapter: custom").next().unwrap());
            assert_eq!((plan(&printed), plan(&printed).0), (plan(&short), 0), "{name}");
            documents += 1;
        }
    }
    assert_eq!((names.len(), documents), (13, 7));
    assert!(run("adapters postgres").2.contains("`stsplan adapters` lists them"));
}

#[test]
fn init_picks_the_adapters_of_each_example_and_a_plan_without_them_says_so() {
    let listed = run("adapters").1;
    for name in listed.lines().skip(1).map(|line| line.split(' ').next().unwrap()) {
        let (written, manifests) = example(name);
        let (code, printed, errors) = run_on(&manifests, "init -f app.yaml");
        assert_eq!(code, 0, "{errors}");
        let found: serde_json::Value = serde_saphyr::from_str(&printed).unwrap();
        let gist = |policy: &serde_json::Value| {
            let sets = policy["spec"]["sets"].as_array().unwrap_or_else(|| panic!("{name}: {policy}")).iter();
            sets.map(|set| {
                [&set["name"], &set["adapter"], &set["role"], &set["sentinel"]["workload"]].map(Clone::clone)
            })
            .collect::<Vec<_>>()
        };
        assert_eq!(gist(&found), gist(&written), "{name}");
    }
    let manifests = example("patroni").1;
    let found: serde_json::Value = serde_saphyr::from_str(&run_on(&manifests, "init -f app.yaml").1).unwrap();
    let credentials = serde_json::json!({"secret": "db", "passwordKey": "password", "username": "patroni"});
    assert_eq!(
        found["spec"]["sets"][0]["connection"],
        serde_json::json!({"credentials": credentials, "tls": {"caSecret": "db-tls"}})
    );
    assert!(run_on(&manifests, "plan -f app.yaml --state state.json").1.contains("with the adapter \"patroni\""));
    assert!(run("init -f v1.yaml").1.starts_with("# No built-in adapter fits web"));
}

#[test]
fn every_code_is_explained_and_every_explanation_has_a_code() {
    let at_the_start_of_a_tuple = regex::Regex::new(r#"(?:[^a-z]\(\s*|: &str = )"([a-z-]+)"[,;]"#).unwrap();
    let mut codes = BTreeSet::from(["one-at-a-time".to_owned()]);
    for file in ["refusals", "waits", "warnings"] {
        let source = fs::read_to_string(format!("{FIXTURES}/../../planner/src/plan/{file}.rs")).unwrap();
        codes.extend(at_the_start_of_a_tuple.captures_iter(&source).map(|found| found[1].to_owned()));
    }
    let schema = stsplan::planner::policy::schema();
    let rules = schema["properties"]["spec"]["properties"]["waive"]["items"]["oneOf"].as_array().unwrap();
    codes.extend(rules.iter().map(|rule| rule["const"].as_str().unwrap().to_owned()));

    let listed: BTreeSet<_> = run("explain").1.lines().map(String::from).collect();
    assert_eq!(codes.symmetric_difference(&listed).collect::<Vec<_>>(), [""; 0]);
    let page = fs::read_to_string(format!("{FIXTURES}/../../docs/troubleshooting.md")).unwrap();
    for code in &codes {
        let (status, text, _) = run(&format!("explain [{code}]"));
        let text = text.strip_prefix(&format!("{code}\n")).unwrap();
        assert!(status == 0 && text.len() > 60 && page.contains(text) && !text.contains('#'), "{code}: {text}");
    }
    assert!(run("explain shrink").2.contains("try claim-shrink"));
}

#[test]
fn every_link_in_the_docs_leads_somewhere() {
    let root = Path::new(FIXTURES).join("../..");
    let folders = ["", "docs", "docs/how-to"].map(|folder| fs::read_dir(root.join(folder)).unwrap());
    let pages = folders.into_iter().flatten().map(|entry| entry.unwrap().path());
    let link = regex::Regex::new(r"\]\(([^):#]*)(?:#([^)]+))?\)").unwrap();
    let anchor_of = |heading: &str| {
        let kept = heading.trim_start_matches('#').trim().chars().filter(|c| c.is_alphanumeric() || " -".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    let mut broken = Vec::new();
    for page in pages.filter(|path| path.extension().is_some_and(|it| it == "md")) {
        for found in link.captures_iter(&fs::read_to_string(&page).unwrap()) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let has = |anchor: regex::Match<'_>| {
                let text = fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor_of(line) == anchor.as_str())
            };
            if !target.exists() || !found.get(2).is_none_or(has) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
