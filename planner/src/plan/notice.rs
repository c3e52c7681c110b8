//! Refusals, waits and warnings, as they are shown.

use serde::Serialize;

use super::waits::{POD_MISSING, POD_NOT_READY};
use crate::k8s::object::ObjectRef;

/// A change that can't be made safely.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct Refusal {
    /// Such as `claim-shrink`.
    pub code: &'static str,
    /// The object at fault.
    pub target: ObjectRef,
    /// The field at fault, or empty.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub field: String,
    /// The cause.
    pub message: String,
    /// What to do instead.
    pub remedy: String,
}

/// A wait or a warning.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct Notice {
    /// Such as `pod-not-ready`.
    pub code: &'static str,
    /// The object that it is about.
    pub target: ObjectRef,
    /// What is the matter.
    pub message: String,
    /// For a wait, the rule that it is for, such as `budget`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<&'static str>,
    /// For a wait, the one check under that rule which holds it, such as `no-pod-terminating`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<&'static str>,
    /// The command that tells more, or gets past it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub next: String,
    /// For a stuck pod, its last log lines and its Events. A plan has none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub details: Vec<String>,
}

/// What a rule has to say to a reviewer.
#[derive(Clone)]
pub(crate) enum Finding {
    Refusal(Refusal),
    Warning(Notice),
}

pub(crate) fn has_refusal(findings: &[Finding]) -> bool {
    findings.iter().any(|finding| matches!(finding, Finding::Refusal(_)))
}

impl Refusal {
    /// As a reason to try again later.
    pub(crate) fn as_notice(&self) -> Notice {
        let message = format!("{}; {}", self.message, self.remedy);
        Notice { rule: Some(self.code), ..Notice::new(self.code, &self.target, message) }
    }
}

impl Finding {
    pub(crate) fn into_notices(self) -> Vec<Notice> {
        match self {
            Self::Refusal(refusal) => vec![refusal.as_notice()],
            Self::Warning(notice) => vec![notice],
        }
    }
}

impl Notice {
    pub(crate) fn new(code: &'static str, target: &ObjectRef, message: String) -> Self {
        let (rule, check, next, details) = Default::default();
        Self { code, target: target.clone(), message, rule, check, next, details }
    }

    /// Its details and its next command, to go under its own line.
    pub(crate) fn more_lines(&self) -> impl Iterator<Item = String> {
        let next = (!self.next.is_empty()).then(|| format!("  next: {}", self.next));
        self.details.iter().map(|line| format!("  {line}")).chain(next)
    }

    /// The message, and then its rule or its code in brackets. A pod that is missing or not ready needs mending,
    /// so it names no rule to waive.
    pub(crate) fn text(&self) -> String {
        let tag = self.rule.filter(|_| ![POD_NOT_READY, POD_MISSING].contains(&self.code)).unwrap_or(self.code);
        format!("{} [{tag}]", self.message)
    }
}

/// Such as `Pod/web-2: not ready: CrashLoopBackOff [pod-not-ready]`.
impl std::fmt::Display for Notice {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.target, self.text())
    }
}
