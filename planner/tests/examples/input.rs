//! Reading manifests. The values that scalars have here are those that kubectl gives them.

use serde_json::{Value, json};
use stsplan_planner::seam;
use stsplan_planner::seam::MAX_INPUT_BYTES;
use stsplan_planner::{Desired, Manifests, Observed, Placement, Plan, plan};

use crate::Cluster;

pub const CLEAN: &str = "\
apiVersion: v1
kind: ConfigMap
metadata:
  name: a
  labels:
    team: café
data:
  file: |
    one
    two
---
apiVersion: v1
kind: Pod
metadata:
  name: b
  labels:
    team: café
spec:
  volumes:
    - name: a
      configMap:
        name: a
        defaultMode: 493
";

fn read(bytes: &[u8]) -> Result<Desired, String> {
    let mut manifests = Manifests::default();
    manifests.read("app.yaml", bytes).map_err(|error| error.to_string())?;
    Desired::new(&manifests, &Placement::new("default").app("web"), &Observed::default())
        .map_err(|error| error.to_string())
}

fn planned(bytes: &[u8]) -> Plan {
    plan(&read(bytes).unwrap(), &Observed::default())
}

#[track_caller]
fn error(text: &str) -> String {
    read(text.as_bytes()).map(drop).unwrap_err()
}

#[test]
fn every_ordinary_form_gives_the_plan_of_the_clean_file() {
    let a = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "labels": {"team": "café"}}, "data": {"file": "one\ntwo\n"}});
    let volumes = json!([{"name": "a", "configMap": {"name": "a", "defaultMode": 493}}]);
    let b = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "b", "labels": {"team": "café"}}, "spec": {"volumes": volumes}});
    let anchored = r#"kind: List
items:
  - {<<: &core {apiVersion: v1}, kind: ConfigMap, metadata: &meta {name: a, labels: {team: café}}, data: {file: "one\ntwo\n"}}
  - {<<: *core, kind: Pod, metadata: {<<: *meta, name: b}, spec: {volumes: [{name: a, configMap: {name: a, defaultMode: 0o755}}]}}
"#;
    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{CLEAN}").replace('\n', "\r\n").encode_utf16().flat_map(unit).collect::<Vec<_>>()
    };
    let texts = [
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace("---\n", "---\n\u{feff}"),
        CLEAN.trim_end().into(),
        CLEAN.replace("493", "0755"),
        CLEAN
            .replace("  name: b\n", "  name: b\n  creationTimestamp: null\n  annotations:\nstatus: {}\n")
            .replace("status: {}\n  labels", "  labels"),
        format!("---\n# Source: empty.yaml\n---\n---\nnull\n---\n{CLEAN}...\n---\n"),
        CLEAN.replace("---", "--- # next"),
        anchored.into(),
        format!("{b}{a}"),
        format!("{a:#}\n{b:#}\n").replace("  ", "\t").replace('é', "\\u00e9"),
        format!("{a}\n---\n{b}"),
        json!({"apiVersion": "v1", "kind": "List", "items": [a, {"kind": "List", "items": [b]}]}).to_string(),
    ];
    for form in texts.map(String::into_bytes).into_iter().chain([utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]) {
        assert_eq!(planned(&form), planned(CLEAN.as_bytes()), "{}", String::from_utf8_lossy(&form));
    }
}

#[test]
fn scalars_mean_what_they_do_to_kubectl() {
    let cases = [
        ("y", json!(true)),
        ("Off", json!(false)),
        ("'no'", json!("no")),
        ("0644", json!(420)),
        // The one exception. It is no octal number, and kubectl drops the zero.
        ("089", json!("089")),
        ("0x1F", json!(31)),
        ("0b11", json!(3)),
        ("1_000", json!(1000)),
        ("1e3", json!(1000)),
        ("1.0", json!(1)),
        ("1.50", json!(1.5)),
        ("9007199254740993", json!(9_007_199_254_740_993u64)),
        ("2024-01-02", json!("2024-01-02")),
        ("1:30", json!("1:30")),
        ("1.2.3", json!("1.2.3")),
        ("!!str 12", json!("12")),
        ("{8080: a, true: b}", json!({"8080": "a", "true": "b"})),
        ("\"\\U0001F600\"", json!("😀")),
    ];
    let stored = |text: String| {
        let (_, pass) = Cluster::default().observe(&read(text.as_bytes()).unwrap());
        seam::model::requests(&pass.operations[0])[0].body["spec"].clone()
    };
    for (text, value) in cases {
        assert_eq!(
            stored(format!("apiVersion: a.b/v1\nkind: C\nmetadata: {{name: d}}\nspec: {text}\n")),
            value,
            "{text}"
        );
    }
    let json = r#"{"apiVersion": "a.b/v1", "kind": "C", "metadata": {"name": "d"}, "spec": "\ud83d\ude00\/"}"#;
    assert_eq!(stored(json.into()), Value::from("😀/"));
}

#[test]
fn a_mistake_is_named_with_its_file_line_object_and_field() {
    let cases = [
        (
            "defaultMode",
            "defaultMod",
            "app.yaml:23: Pod/b: spec.volumes[0].configMap.defaultMod: unknown field; did you mean defaultMode?",
        ),
        (
            "493",
            "rwx",
            "app.yaml:23: Pod/b: spec.volumes[0].configMap.defaultMode: expected a whole number within range, found a string",
        ),
        (
            "team: café\ndata",
            "team: no\ndata",
            "app.yaml:6: ConfigMap/a: metadata.labels.team: expected a string, found a boolean; put it in quotes",
        ),
        ("  name: b\n", "", "app.yaml:14: metadata.name: missing"),
        ("name: b", "name: ../b", "app.yaml:15: metadata.name: \"../b\" is not valid here"),
    ];
    for (good, bad, expected) in cases {
        assert_eq!(error(&CLEAN.replace(good, bad)), expected);
        assert_eq!(error(&CLEAN.replace(good, bad).replace('\n', "\r\n")), expected);
    }
    let unlike = error(&format!("{CLEAN}---\n{}", CLEAN.replace("one", "1")));
    assert_eq!(unlike, "app.yaml:25: ConfigMap/a: defined twice, and not alike; also at app.yaml:1");
    let twice = error(&CLEAN.replace("  name: b\n", "  name: b\n  name: c\n"));
    assert!(twice.starts_with("app.yaml:16: ") && twice.contains("duplicate") && twice.contains("name"), "{twice}");
    assert!(error("{\"kind\": \"List\"}\n{\"kind\": \"A\",\n\"kind\": \"B\"}").starts_with("app.yaml:3: "));
    assert!(error(&CLEAN.replace("  name: b", "\tname: b")).starts_with("app.yaml:15: "));
    assert_eq!(read(b"a: 1\nb: caf\xe9").unwrap_err(), "app.yaml: line 2 is not valid UTF-8; save the file as UTF-8");
}

#[test]
fn empty_input_is_an_error() {
    for text in ["", "\n", "---\n# nothing\n---\n", "{\"kind\": \"List\", \"items\": []}"] {
        assert!(error(text).contains("holds no objects"), "{text}");
    }
}

#[test]
fn input_past_a_limit_is_refused_with_that_limit() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 10].join(", "));
    let bomb = format!("a0: &a0 [x]\n{}", (1..12).map(level).collect::<String>());
    assert!(error(&bomb).contains("aliases expand past the limit"), "{}", error(&bomb));
    for deep in [
        "[".repeat(100_000),
        "{\"a\":".repeat(100_000),
        "- ".repeat(100_000),
        format!("{}1{}", "{\"a\":".repeat(500), "}".repeat(500)),
    ] {
        assert!(error(&deep).contains("deeper than the limit of 100 levels"), "{}", error(&deep));
    }
    assert_eq!(read(&vec![b' '; MAX_INPUT_BYTES + 1]).unwrap_err(), "app.yaml: larger than the limit of 64 MiB");
}

#[test]
fn an_object_from_a_state_file_is_whole() {
    let entries = json!([{"manager": "helm", "fieldsV1": {"f:data": {"f:a": {}}}}]);
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "managedFields": entries}});
    for document in [json!({"apiVersion": "v1", "kind": "List", "items": [object]}), object.clone()] {
        let mut observed = Observed::default();
        observed.read("state.json", document.to_string().as_bytes()).unwrap();
        assert_eq!(*observed.get(&stsplan_planner::ObjectRef::new("v1", "ConfigMap", "", "a")).unwrap().json(), object);
    }
}

#[test]
fn a_format_version_that_is_not_read_is_named_as_it_was_written() {
    for version in ["2", "1.0", "\"1\""] {
        let snapshot = format!(
            r#"{{"apiVersion": "v1", "kind": "List", "items": [], "stsplan": {{"formatVersion": {version}}}}}"#
        );
        let error = Observed::default().read("state.json", snapshot.as_bytes()).unwrap_err();
        assert_eq!(
            error.to_string(),
            format!("state.json:1: stsplan: format version {version}, but this stsplan reads 1")
        );
    }
}

#[test]
fn an_object_that_is_given_twice_alike_is_one_object() {
    assert_eq!(planned(format!("{CLEAN}---\n{CLEAN}").as_bytes()), planned(CLEAN.as_bytes()));
}

#[test]
fn what_helm_prints_for_people_is_named_as_that() {
    let pulled = error(&format!("Pulled: registry.example/charts/db:1.0\nDigest: sha256:0a1b\n---\n{CLEAN}"));
    assert!(pulled.starts_with("app.yaml:1: this is helm's report of pulling the chart"), "{pulled}");
    let notes = error(&format!("{CLEAN}\nNOTES:\n1. Get the URL: run this\n  export A=$(b)\n"));
    assert!(notes.starts_with("app.yaml:25: ") && notes.contains("`helm get manifest`"), "{notes}");
    assert!(read(CLEAN.replace("one", "NOTES:").as_bytes()).is_ok());
}

#[test]
fn a_large_file_is_read_as_its_documents_are_and_its_errors_name_their_lines() {
    let filler = "x".repeat(9000);
    let document = |number| {
        format!(
            "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: c{number}\ndata:\n  a: |+\n    {filler}\n    ---\n\n"
        )
    };
    let documents: Vec<_> = (0..40).map(document).collect();
    let mut one_by_one = Manifests::default();
    documents.iter().for_each(|text| assert_eq!(one_by_one.read("part", text.as_bytes()).unwrap(), 1));
    let expected = Desired::new(&one_by_one, &Placement::new("default").app("web"), &Observed::default()).unwrap();
    let expected = plan(&expected, &Observed::default()).digest;

    let whole = documents.join("---\n");
    for text in [&whole, &whole.replace('\n', "\r\n"), &documents.join("...\n%YAML 1.2\n---\n")] {
        assert_eq!(planned(text.as_bytes()).digest, expected);
    }
    assert!(error(&whole.replace("name: c39", "name: [c39]")).starts_with("app.yaml:394:"));
    assert!(error(&whole.replace("name: c21", "name: c: 21")).starts_with("app.yaml:214:"));
}
