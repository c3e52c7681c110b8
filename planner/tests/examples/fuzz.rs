//! No input and no reply makes the planner panic. `FUZZ` sets how many are tried.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};
use stsplan_planner::seam;
use stsplan_planner::seam::model::Fault;
use stsplan_planner::seam::next;
use stsplan_planner::{Desired, Manifests, Observed, Placement, plan};

use crate::input::CLEAN;
use crate::manifests::*;
use crate::{Cluster, desired};

const TOKENS: [&str; 26] = [
    "&a ",
    "*a",
    "<<: ",
    "- ",
    ": ",
    "? ",
    "\n",
    "\r",
    "\t",
    "---\n",
    "...\n",
    "{",
    "}",
    "[",
    "]",
    "\"",
    "'",
    "|+9",
    ">-",
    "!!binary ",
    "\u{feff}",
    "\\u",
    "%YAML 1.1\n",
    "kind: List\nitems: ",
    "0o",
    "1e999",
];

fn config() -> Config {
    let cases = std::env::var("FUZZ").map_or(1000, |text| text.parse().expect("FUZZ is a number"));
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn pointers(value: &Value, prefix: String, all: &mut Vec<String>) {
    let escaped = |key: &str| key.replace('~', "~0").replace('/', "~1");
    value
        .as_object()
        .into_iter()
        .flatten()
        .for_each(|(key, child)| pointers(child, format!("{prefix}/{}", escaped(key)), all));
    value
        .as_array()
        .into_iter()
        .flatten()
        .enumerate()
        .for_each(|(index, child)| pointers(child, format!("{prefix}/{index}"), all));
    all.push(prefix);
}

/// An application's manifests, and a snapshot from the middle of its change.
fn halfway() -> &'static (Value, Vec<String>) {
    static BOTH: std::sync::OnceLock<(Value, Vec<String>)> = std::sync::OnceLock::new();
    BOTH.get_or_init(|| {
        let web = set("web").with(REPLICAS, 2).with("/spec/minReadySeconds", 1).with("/spec/ordinals/start", 1);
        let mut cluster = Cluster::with(&[&web, &service("web"), &hook("before", "pre-upgrade")]);
        let changed = [&web.with(SIZE, "2Gi").with(IMAGE, "app:2"), &deployment("api"), &hook("before", "pre-upgrade")];
        cluster.try_apply(&changed, &[(7, Fault::Abandon)]);
        let both =
            json!({"manifests": changed, "state": cluster.observe(&desired(&changed)).0.snapshot(&desired(&changed))});
        let mut all = Vec::new();
        pointers(&both, String::new(), &mut all);
        (both, all)
    })
}

fn use_all(manifests: &[u8], state: &[u8]) {
    let (mut read, mut observed) = (Manifests::default(), Observed::default());
    let _ = (read.read("fuzz", manifests), observed.read("fuzz", state));
    if let Ok(desired) = Desired::new(&read, &Placement::new("default").app("web"), &observed) {
        let plan = plan(&desired, &observed);
        assert!(!plan.to_text(true).is_empty() && !plan.to_markdown().is_empty());
        drop((next(&desired, &observed), seam::observation::status(desired.app(), &observed)));
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn damaged_text(
        is_json in any::<bool>(),
        edits in proptest::collection::vec((any::<Index>(), 0..6usize, prop_oneof![
            4 => select(&TOKENS[..]).prop_map(|token| token.as_bytes().to_vec()),
            1 => proptest::collection::vec(any::<u8>(), 0..3),
        ]), 1..5),
    ) {
        let mut bytes = if is_json { stream(&[&set("web"), &service("web")]) } else { CLEAN.into() }.into_bytes();
        for (place, length, inserted) in edits {
            let start = place.index(bytes.len());
            bytes.splice(start..bytes.len().min(start + length), inserted);
        }
        use_all(&bytes, &bytes);
    }

    #[test]
    fn values_of_the_wrong_type_or_size(edits in proptest::collection::vec((any::<Index>(), select(vec![
        json!(null), json!(""), json!("é"), json!(-1), json!(0), json!(40), json!(i32::MAX), json!(i64::MAX), json!(i64::MIN), json!(1e300),
        json!(true), json!([]), json!([null]), json!({}), json!("9999-12-30T00:00:00Z"), json!("8Ei"),
    ])), 1..4)) {
        let (mut both, pointers) = (halfway().0.clone(), &halfway().1);
        for (place, value) in edits {
            both.pointer_mut(place.get::<String>(pointers)).into_iter().for_each(|slot| *slot = value.clone());
        }
        let manifests = json!({"kind": "List", "items": both.get("manifests")});
        use_all(manifests.to_string().as_bytes(), both.get("state").map(Value::to_string).unwrap_or_default().as_bytes());
    }
}
