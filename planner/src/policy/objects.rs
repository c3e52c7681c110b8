//! The policy of one object of any kind.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::field::Field;
use crate::k8s::object::ObjectRef;

/// The policy of one object of any kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct ObjectPolicy {
    /// The object, such as `Deployment/exporter`.
    pub name: Name,
    /// It is written only once these are ready.
    #[serde(default)]
    pub after: Vec<Name>,
    /// Where the live object has one of these fields, its value is kept.
    #[serde(default)]
    pub preserve: Vec<Field>,
    /// Values that are computed from the members.
    #[serde(default)]
    pub fill: Vec<Fill>,
    /// For a Job: it runs once, when these StatefulSets have been made from nothing and every member is ready.
    #[serde(default)]
    pub bootstrap: Vec<String>,
}

/// A value that lists the members of some sets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct Fill {
    /// The variable to set in each container.
    pub env: Option<String>,
    /// The field to set, in place of a variable.
    pub field: Option<Field>,
    /// The StatefulSets whose members are listed.
    pub sets: Vec<String>,
    /// One member, with `{name}`, `{ordinal}` and `{host}`. A bootstrap Job can have `{ip}` too.
    #[serde(default = "usual_format")]
    pub format: String,
    /// What stands between members.
    #[serde(default = "usual_separator")]
    pub separator: String,
    /// Compute it only while none of the sets exists, and keep it from then on.
    #[serde(default)]
    pub once: bool,
}

impl ObjectPolicy {
    /// With every field at its default.
    pub fn new(name: Name) -> Self {
        Self { name, after: Vec::new(), preserve: Vec::new(), fill: Vec::new(), bootstrap: Vec::new() }
    }
}

impl Fill {
    /// It still needs either `env` or `field`.
    pub fn new(sets: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let sets = sets.into_iter().map(Into::into).collect();
        Self { env: None, field: None, sets, format: usual_format(), separator: usual_separator(), once: false }
    }
}

fn usual_format() -> String {
    "{name}".into()
}

fn usual_separator() -> String {
    ",".into()
}

/// An object of the manifests, such as `Deployment/exporter`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Name(String);

impl Name {
    pub(crate) fn is(&self, id: &ObjectRef) -> bool {
        self.0.split_once('/') == Some((&id.kind, &id.name))
    }

    pub(crate) fn parts(&self) -> (&str, &str) {
        self.0.split_once('/').unwrap_or_default()
    }
}

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_valid = text.starts_with(char::is_uppercase) && text.contains('/') && !text.ends_with('/');
        is_valid.then_some(Self(text)).ok_or("expected a kind and a name, such as Deployment/exporter")
    }
}
