//! Why a session stopped.

use stsplan_planner::{ApiError, InputError, Notice, Obstacle, Refusal, Step};

/// Why a session stopped. No message holds a secret value. After any of these it is safe to apply again.
///
/// Where a variant holds text, [`Session::obstacles`](crate::Session::obstacles) has the same as values.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The manifests can't be used.
    #[error(transparent)]
    Input(#[from] InputError),
    /// A request failed that is no step of the plan, such as a read.
    #[error("can't {action}: {source}")]
    #[non_exhaustive]
    Request {
        /// What it was for.
        action: String,
        /// The server's answer.
        source: ApiError,
    },
    /// The server rejected writes, each given here with its cause.
    #[error("{}", .0.join("\n"))]
    Write(Vec<String>),
    /// The planner refuses the change.
    #[error("refused:{}", bullets(.0.iter().map(|r| format!("{}: {}; {}", r.target, r.message, r.remedy))))]
    Refused(Vec<Refusal>),
    /// The cluster has changed, so that a step is needed which the approved plan lacks.
    #[error("stopped before a step that was not approved: {step}: {}", step.reason)]
    #[non_exhaustive]
    Unapproved {
        /// The step.
        step: Box<Step>,
    },
    /// Something that was waited for has failed, such as a Job.
    #[error("{}", .0.iter().map(Notice::to_string).collect::<Vec<_>>().join("\n"))]
    Failed(Vec<Notice>),
    /// The time ran out while waiting for these things.
    #[error("not converged in time; waiting for:{}", bullets(.0.iter().cloned()))]
    Timeout(Vec<String>),
    /// There is work to do, and the application is paused: by its policy, by hand, or at a canary.
    #[error("the application is paused")]
    Paused,
    /// [`ApplyOptions::stop_on`](crate::ApplyOptions::stop_on) asked for it.
    #[error("interrupted")]
    Interrupted,
    /// Another executor, named here, is at work on the application.
    #[error("the application is being changed by {0}; wait for that to end, or stop it")]
    Held(String),
    /// Another executor, named here, has changed the application while this one had no Lease.
    #[error("stopped, as the application has been changed meanwhile by {0}")]
    Superseded(String),
    /// A write keeps succeeding without taking effect.
    #[error("{0} keeps being undone; look for a controller or a webhook that sets the same fields")]
    NoProgress(String),
}

impl Error {
    #[cfg(feature = "controller")]
    pub(crate) fn is_forbidden(&self) -> bool {
        matches!(self, Self::Request { source, .. } if source.code == 403)
    }

    /// The failed request, if the same may work later.
    pub(crate) fn if_transient(self) -> Result<Obstacle, Self> {
        match self {
            Self::Request { action, source } if source.is_transient() => {
                Ok(Obstacle::Request { action: format!("can't {action}"), error: source })
            }
            error => Err(error),
        }
    }
}

fn bullets(lines: impl Iterator<Item = String>) -> String {
    lines.map(|line| format!("\n  {line}")).collect()
}
