//! Each layer of each crate imports only from those below it. See docs/architecture.md.

use std::path::{Path, PathBuf};

/// For each folder, its parts from the lowest up.
const LAYERS: [(&str, &[&str]); 5] = [
    (
        "planner/src",
        &["planted", "k8s", "policy", "input", "state", "plan", "rules", "engine", "report", "model", "seam"],
    ),
    (
        "planner/src/rules",
        &[
            "rule",
            "work",
            "ruling",
            "view",
            "existing",
            "change",
            "as_created",
            "resize",
            "volumes",
            "objects",
            "disruption",
            "statefulset",
            "guard",
        ],
    ),
    ("executor/src", &["error", "cluster", "adapters", "session", "controller", "testing", "seam", "cli"]),
    ("executor/src/adapters", &["transport", "adapter", "members", "identity", "checkup", "declared", "native"]),
    ("planner/src/rules/disruption", &["outage", "health", "limits", "candidate", "gates"]),
];

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

/// Such as `["rules", "objects"]` for `planner/src/rules/objects/mod.rs`.
fn module_of(path: &Path) -> Vec<String> {
    let path = path.strip_prefix(repository()).unwrap().with_extension("");
    let parts = path.iter().skip(2).map(|part| part.to_str().unwrap().to_owned());
    parts.filter(|part| part != "mod" && part != "lib").collect()
}

/// Each path in the code that starts at `crate` or `super`, made absolute.
fn imports(code: &str, module: &[String]) -> Vec<Vec<String>> {
    let code = code.split("#[cfg(test)]").next().unwrap();
    let lines = code.lines().filter(|line| !line.trim_start().starts_with("//"));
    let words = lines.flat_map(|line| line.split(|c: char| !(c.is_alphanumeric() || c == '_' || c == ':')));
    let absolute = |word: &str| {
        let mut path = if word.starts_with("super::") { module.to_vec() } else { Vec::new() };
        for part in word.split("::").filter(|part| *part != "crate") {
            match part {
                "super" => drop(path.pop()),
                name => path.push(name.into()),
            }
        }
        path
    };
    words.filter(|word| word.starts_with("crate::") || word.starts_with("super::")).map(absolute).collect()
}

/// The imports that go from one part of `parent` to a higher one, or to something that is no layer.
fn breaches(code: &str, module: &[String], parent: &[String], layers: &[&str]) -> Vec<String> {
    let rank =
        |path: &[String]| layers.iter().position(|layer| path.get(parent.len()).is_some_and(|part| part == layer));
    let own = rank(module).unwrap_or_else(|| panic!("{module:?} is in no layer"));
    let within = imports(code, module).into_iter().filter(|path| path.starts_with(parent));
    within.filter(|path| rank(path).is_none_or(|rank| rank > own)).map(|path| path.join("::")).collect()
}

#[test]
fn no_import_goes_against_the_order_of_the_layers() {
    for (folder, layers) in LAYERS {
        let folder = repository().join(folder);
        let parent = module_of(&folder);
        let files = sources(&folder);
        assert!(files.len() >= layers.len(), "{folder:?}");
        for file in files {
            let module = module_of(&file);
            // The command is a crate of its own, and can reach only what the library exports.
            if module != parent && module[0] != "cli" {
                let code = std::fs::read_to_string(&file).unwrap();
                // The seam's inner modules have it as their `super`.
                let module = if module == ["seam"] { vec!["seam".into(), "inner".into()] } else { module };
                assert_eq!(breaches(&code, &module, &parent, layers), [""; 0], "in {file:?}");
            }
        }
    }
}

#[test]
fn an_import_against_the_order_is_noticed() {
    let (module, layers) = (["state".to_owned(), "record".to_owned()], LAYERS[0].1);
    let found = |code: &str| breaches(code, &module, &[], layers);
    assert_eq!(found("use crate::k8s::json::Json;\nuse super::facts::Facts;"), [""; 0]);
    assert_eq!(found("use crate::rules::view::View;"), ["rules::view::View"]);
    assert_eq!(found("let plan = super::super::engine::plan();"), ["engine::plan"]);
    assert_eq!(found("use crate::Plan;"), ["Plan"]);
    assert_eq!(found("use crate::{k8s, rules};"), [""]);
}

#[test]
fn the_rules_and_the_engine_name_no_product() {
    let files = ["planner/src/rules", "planner/src/engine"].map(|folder| sources(&repository().join(folder))).concat();
    assert!(files.len() > 40);
    for file in files {
        let code = std::fs::read_to_string(&file).unwrap().to_lowercase();
        for name in ["adaptername", "redis", "valkey", "sentinel", "etcd", "opensearch", "redpanda", "tidb", "tikv"] {
            assert!(!code.contains(name), "{file:?} names {name}");
        }
    }
}
