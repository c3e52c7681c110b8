//! The planner's reading of generated quantities, against the API server's. `QUANTITIES` sets how many.

use std::cmp::Ordering;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};
use stsplan_planner::{Desired, Manifests, Object, Observed, Placement, plan};

use crate::harness::{Sandbox, setting};
use crate::manifests::{With, object};

const NUMBER: &str = r"\+?([0-9]{1,7}(\.[0-9]{0,12})?|\.[0-9]{1,4}|1024|1000|0?\.5|[0-9]{16,19})";
const SUFFIX: &str = r"(|[numkMG]|[KMGTPE]i|[eE][-+]?[0-9])";

fn claim(size: &str) -> Value {
    let spec = json!({"storageClassName": "standard", "resources": {"requests": {"storage": size}}});
    object("v1", "PersistentVolumeClaim", "data").with("/metadata/namespace", "default").with("/spec", spec)
}

/// How the planner orders two sizes, as told by what it plans for a claim. `None` if it can't read the first.
fn planners_order(wanted: &str, live: &str) -> Option<Ordering> {
    let (mut manifests, mut observed) = (Manifests::default(), Observed::default());
    manifests.add("claim", claim(wanted)).ok()?;
    observed.insert(Object::new(claim(live).with("/metadata/labels/stsplan.dev~1app", "web"))?);
    let plan = plan(&Desired::new(&manifests, &Placement::new("default").app("web"), &observed).unwrap(), &observed);
    Some(plan.steps.len().cmp(&plan.refusals.len()))
}

fn dry_run(sandbox: &Sandbox, pod_spec: Value) -> Value {
    let pod = object("v1", "Pod", "p").with("/spec", pod_spec).with("/spec/containers/0/image", "app:1");
    sandbox.api.call("POST", &sandbox.path("pods?dryRun=All"), &pod)
}

/// The server's own spelling, or `None` if it can't read the text.
fn respelled(sandbox: &Sandbox, text: &str) -> Option<String> {
    let reply = dry_run(
        sandbox,
        json!({"containers": [{"name": "c"}], "volumes": [{"name": "v", "emptyDir": {"sizeLimit": text}}]}),
    );
    assert!(reply["kind"] == "Pod" || reply["code"] == 400, "{reply}");
    reply["spec"]["volumes"][0]["emptyDir"]["sizeLimit"].as_str().map(String::from)
}

/// A request has to be within its limit. Both are rounded up to thousandths, and the rounded ones are returned.
fn within_limit(sandbox: &Sandbox, request: &str, limit: &str) -> Option<[String; 2]> {
    let resources = json!({"requests": {"cpu": request}, "limits": {"cpu": limit}});
    let reply = dry_run(sandbox, json!({"containers": [{"name": "c", "resources": resources}]}));
    let stored = |name: &str| reply["spec"]["containers"][0]["resources"][name]["cpu"].as_str().map(String::from);
    Some([stored("requests")?, stored("limits")?])
}

fn check<S: Strategy>(strategy: S, property: impl Fn(&Sandbox, S::Value) -> Result<(), TestCaseError>) {
    let (sandbox, cases) = (Sandbox::direct(), setting("QUANTITIES", 300).try_into().unwrap());
    let config = Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    TestRunner::new(config).run(&strategy, |value| property(&sandbox, value)).unwrap();
}

fn quantity() -> impl Strategy<Value = String> {
    (NUMBER, SUFFIX).prop_map(|(number, suffix)| number + &suffix)
}

#[test]
#[ignore = "needs the lab"]
fn the_same_texts_are_quantities_and_have_the_same_values() {
    // With no digit before the unit, the server reads 0. The planner takes that for a template's missing value.
    check(prop_oneof![quantity(), r"[0-9][0-9.]{0,2}[-+ eEiKkMmGgBb.]{0,2}[0-9]?"], |sandbox, text| {
        let stored = respelled(sandbox, &text);
        prop_assert_eq!(
            planners_order(&text, stored.as_deref().unwrap_or("1")),
            stored.as_ref().map(|_| Ordering::Equal),
            "stored as {:?}",
            stored
        );
        Ok(())
    });
}

#[test]
#[ignore = "needs the lab"]
fn quantities_have_the_same_order() {
    let neighbours = (1..i64::MAX as u64 >> 20)
        .prop_map(|mebis| (format!("{mebis}Mi"), ((mebis << 20) + mebis % 3 - 1).to_string()));
    check(prop_oneof![(quantity(), quantity()), neighbours], |sandbox, (a, b)| {
        let (up, down) = (within_limit(sandbox, &a, &b), within_limit(sandbox, &b, &a));
        let expected = if down.is_some() && up.is_some() { Ordering::Equal } else { Ordering::Less };
        let [low, high] = up.or(down).unwrap();
        prop_assert_eq!(planners_order(&low, &high), Some(expected));
        prop_assert_eq!(planners_order(&high, &low), Some(expected.reverse()));
        Ok(())
    });
}
