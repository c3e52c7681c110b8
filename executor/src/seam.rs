//! What the `stsplan` command uses of this library, beyond its public items. It may change in any release.

pub use crate::session::found::{Found, applications, diagnosed_status, edited, resources, send, signature};
pub use crate::session::history::{Entry, History};
pub use crate::session::numbers::Numbers;
