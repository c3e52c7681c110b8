//! Copies of a real cluster's objects.

use serde_json::{Value, json};
use stsplan_tests::manifests::With;

use crate::measure::FIXTURES;

/// For each set, a manifest with a new image, and its live objects: the set, its pods and claims, and one of each of
/// `other_kinds`.
pub fn copies(sets: usize, pods: usize, other_kinds: &[&str]) -> impl Iterator<Item = (String, Vec<Value>)> + use<> {
    let read = |name: &str| std::fs::read_to_string(format!("{FIXTURES}/web/{name}")).unwrap();
    let state: Value = serde_json::from_str(&read("state.json")).unwrap();
    let find = |kind: &str| state["items"].as_array().unwrap().iter().find(|item| item["kind"] == kind).unwrap();
    let volume = find("PersistentVolumeClaim")["spec"]["volumeName"].as_str().unwrap();
    let set_uid = find("StatefulSet")["metadata"]["uid"].as_str().unwrap().to_owned();
    let own = |object: &Value| object.with("/metadata/labels/stsplan.dev~1app", "fleet").to_string();
    let mut texts = vec![own(&find("StatefulSet").with("/spec/replicas", pods))];
    texts.extend(other_kinds.iter().map(|kind| own(find(kind))));
    for kind in ["Pod", "PersistentVolumeClaim"] {
        let first = find(kind).to_string().replace(volume, "pvc-web-0");
        texts.extend((0..pods).map(|ordinal| first.replace("web-0", &format!("web-{ordinal}"))));
    }
    let all = read("v1.yaml").replace("redis:7.2", "redis:7.4").replace("replicas: 3", &format!("replicas: {pods}"));
    let manifest = if other_kinds.contains(&"Service") { &all } else { all.split("---\n").last().unwrap() }.to_owned();

    (0..sets).map(move |number| {
        let name = format!("db{number}");
        let copy = |text: &String| {
            let mut json: Value = serde_json::from_str(&text.replace(&set_uid, "web").replace("web", &name)).unwrap();
            let suffix = if json["kind"] == "Service" { "-service" } else { "" };
            json["metadata"]["uid"] = json!(format!("{}{suffix}", json["metadata"]["name"].as_str().unwrap()));
            json
        };
        (manifest.replace("web", &name), texts.iter().map(copy).collect())
    })
}
