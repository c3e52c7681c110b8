//! Reads what `plan -o json` has printed.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::notice::{Notice, Refusal};
use super::step::Step;
use super::{FORMAT_VERSION, Plan};
use crate::input::digest::Digest;
use crate::input::syntax;
use crate::k8s::error::InputError;
use crate::k8s::object::ObjectRef;

/// `T` has those of a plan's fields that are needed.
pub(super) fn read<T: DeserializeOwned>(name: &str, bytes: &[u8]) -> Result<T, InputError> {
    let not_a_plan =
        |cause: String| InputError::new(format!("not the output of `plan -o json`: {cause}")).in_file(name, None);
    let text = syntax::decode(bytes).map_err(not_a_plan)?;
    let value: serde_json::Value = serde_json::from_str(&text).map_err(|error| not_a_plan(error.to_string()))?;
    if value["formatVersion"] != FORMAT_VERSION {
        return Err(not_a_plan(format!("its formatVersion is not {FORMAT_VERSION}")));
    }
    serde_json::from_value(value).map_err(|error| not_a_plan(error.to_string()))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SavedPlan {
    app: String,
    namespace: String,
    cluster: Option<String>,
    digest: String,
    max_unavailable: u32,
    steps: Vec<Step>,
    refusals: Vec<SavedFinding>,
    waiting_on: Vec<SavedFinding>,
    warnings: Vec<SavedFinding>,
}

#[derive(Deserialize)]
struct SavedFinding {
    code: String,
    target: ObjectRef,
    message: String,
    #[serde(default)]
    field: String,
    #[serde(default)]
    remedy: String,
    rule: Option<String>,
    check: Option<String>,
    #[serde(default)]
    next: String,
}

/// The plan, to be shown again. Its codes are never freed, so this is for a command that then ends.
pub fn read_plan(name: &str, bytes: &[u8]) -> Result<Plan, InputError> {
    let refusal = |SavedFinding { code, target, message, field, remedy, .. }| Refusal {
        code: code.leak(),
        target,
        field,
        message,
        remedy,
    };
    let notice = |SavedFinding { code, target, message, rule, check, next, .. }| Notice {
        rule: rule.map(|rule| &*rule.leak()),
        check: check.map(|check| &*check.leak()),
        next,
        ..Notice::new(code.leak(), &target, message)
    };
    let step = |saved: Step| {
        let Step { preconditions, until, .. } = Step::new(saved.action, saved.target.clone(), "");
        Step { preconditions, until, ..saved }
    };
    let SavedPlan { app, namespace, cluster, digest, max_unavailable, steps, refusals, waiting_on, warnings } =
        read(name, bytes)?;
    Ok(Plan {
        format_version: FORMAT_VERSION,
        app,
        namespace,
        cluster,
        digest,
        manifests: Digest::default(),
        max_unavailable,
        steps: steps.into_iter().map(step).collect(),
        refusals: refusals.into_iter().map(refusal).collect(),
        waiting_on: waiting_on.into_iter().map(notice).collect(),
        warnings: warnings.into_iter().map(notice).collect(),
    })
}
