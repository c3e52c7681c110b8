//! How a command ends when it has not done what was asked.

use stsplan::Error;
use stsplan::planner::{App, InputError, Obstacle, SavedPlanError, seam};

pub const ERROR: u8 = 1;
pub const CHANGES_PENDING: u8 = 2;
pub const REFUSED: u8 = 3;
pub const NOT_CONVERGED: u8 = 4;

pub const HOW_TO_GO_ON: &str = "Nothing is lost. Run the same command to go on, or apply the old manifests to go back.";

pub struct Failure {
    pub code: u8,
    /// Empty if the output has said it all.
    pub message: String,
}

impl Failure {
    pub fn error(message: impl Into<String>) -> Self {
        Self { code: ERROR, message: message.into() }
    }

    pub fn no_such(app: &App) -> Self {
        Self::error(format!("there is no application {app}; check --app and --namespace, or see `stsplan list -A`"))
    }

    /// With the details and the next command of each wait that the apply has stopped at.
    pub fn of_an_apply(error: Error, obstacles: &[Obstacle]) -> Self {
        let lines: String = obstacles.iter().flat_map(in_lines).map(|line| format!("\n  {line}")).collect();
        let message = match error {
            Error::Paused => format!("{error}:{lines}"),
            Error::Timeout(_) => format!("not converged in time; waiting for:{lines}\n{HOW_TO_GO_ON}"),
            _ => return error.into(),
        };
        Self { code: NOT_CONVERGED, message }
    }

    pub fn silent(code: u8) -> Self {
        Self { code, message: String::new() }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let (code, advice) = match error {
            Error::Refused(_) => (REFUSED, ""),
            Error::Unapproved { .. } => {
                (REFUSED, "The cluster has changed since the plan was made. Review a new plan.")
            }
            Error::Superseded(_) => (REFUSED, "Review a new plan before you go on: this run would undo that change."),
            Error::Timeout(_) => (NOT_CONVERGED, HOW_TO_GO_ON),
            Error::Paused => (NOT_CONVERGED, ""),
            Error::Interrupted | Error::Write(_) => (ERROR, HOW_TO_GO_ON),
            Error::Failed(failures) => {
                let lines = failures.iter().flat_map(|it| std::iter::once(it.to_string()).chain(seam::more_lines(it)));
                return Self::error(lines.collect::<Vec<_>>().join("\n"));
            }
            _ => (ERROR, ""),
        };
        Self { code, message: format!("{error}\n{advice}").trim_end().into() }
    }
}

impl From<InputError> for Failure {
    fn from(error: InputError) -> Self {
        Self::error(error.to_string())
    }
}

impl From<SavedPlanError> for Failure {
    fn from(error: SavedPlanError) -> Self {
        Self {
            code: if matches!(error, SavedPlanError::Stale(_)) { REFUSED } else { ERROR },
            message: error.to_string(),
        }
    }
}

/// Its own line, and then any that go under it.
pub fn in_lines(obstacle: &Obstacle) -> Vec<String> {
    let more = if let Obstacle::Wait(notice) = obstacle { seam::more_lines(notice) } else { Vec::new() };
    std::iter::once(obstacle.to_string()).chain(more).collect()
}
