//! How a command ends when it has not done what was asked.

use stsplan::Error;
use stsplan::planner::{InputError, SavedPlanError};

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
