//! What keeps an apply from going on.

use std::fmt;

use crate::k8s::request::ApiError;
use crate::plan::notice::Notice;
use crate::plan::step::Step;

/// What keeps an apply from going on. It holds no secret value, and prints as the text that errors and progress give.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Obstacle {
    /// A rule waits for something.
    Wait(Notice),
    /// A request that is no step of the plan has failed, such as a read or the write of the record.
    Request {
        /// What it was for, such as `write ConfigMap/stsplan.db`.
        action: String,
        /// The server's answer.
        error: ApiError,
    },
    /// A step's write has failed.
    Write {
        /// The step.
        step: Box<Step>,
        /// The server's answer.
        error: ApiError,
    },
    /// A hook has not done its work yet.
    Hook {
        /// The hook's step.
        step: Box<Step>,
        /// The adapter's words. `None` if it was cut off.
        cause: Option<String>,
    },
    /// A step keeps succeeding, and something keeps undoing it.
    Undone(Box<Step>),
    /// The Lease is another executor's, which is named here.
    Lease(String),
    /// The members of the cluster of this name have yet to answer.
    Probe(String),
    /// The API server has yet to answer.
    ApiServer,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Wait(notice) => notice.fmt(f),
            Self::Request { action, error } => write!(f, "{action}: {error}"),
            Self::Write { step, error } => write!(f, "{step}: {error}"),
            Self::Hook { step, cause: None } => step.fmt(f),
            Self::Hook { step, cause: Some(cause) } => {
                write!(f, "{step}: {cause}")?;
                step.hook.iter().try_for_each(|hook| write!(f, " [{}]", hook.rule()))
            }
            Self::Undone(step) => write!(f, "{step} keeps being undone"),
            Self::Lease(holder) => write!(f, "the Lease of {holder} to be renewed or to expire"),
            Self::Probe(cluster) => write!(f, "the members of {cluster} to answer"),
            Self::ApiServer => f.write_str("the API server"),
        }
    }
}
