//! What every adapter does.

use futures::future::BoxFuture;
use stsplan_planner::{Facts, HookCall, Probe};

use super::transport::link::Link;

/// What an adapter returns. An error is shown as the reason for a wait, and the adapter is then asked again.
pub type Answer<'a, T> = BoxFuture<'a, Result<T, String>>;

/// One kind of application.
pub trait Adapter: Send + Sync {
    /// What the cluster says of itself. Where that can't be told, fail: unknown health blocks. It changes nothing.
    fn facts<'a>(&'a self, link: &'a Link<'_>, probe: &'a Probe) -> Answer<'a, Facts>;

    /// Runs a hook, which may have been run before, in whole or in part. For work that takes more than a few seconds,
    /// start it or do some of it, and fail with how far it has come.
    fn run<'a>(&'a self, link: &'a Link<'_>, call: &'a HookCall) -> Answer<'a, ()>;

    /// Whether it takes the place of the built-in adapters too, as a test's may.
    fn is_stand_in(&self) -> bool {
        false
    }
}
