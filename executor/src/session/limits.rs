//! The timeout and the stop signal.

use std::time::Duration;

use futures::future::{BoxFuture, Fuse};
use tokio::time::{Instant, sleep_until};

use crate::error::Error;

const HOOK_GRACE: Duration = Duration::from_secs(2);

/// The two things that end an apply from outside.
pub(super) struct Limits<'a> {
    pub deadline: Instant,
    pub stop: Fuse<BoxFuture<'a, ()>>,
}

impl Limits<'_> {
    /// Runs something that is safe to abandon.
    pub async fn around<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Error> {
        tokio::select! {
            biased;
            () = &mut self.stop => Err(Error::Interrupted),
            () = sleep_until(self.deadline) => Err(Error::Timeout(Vec::new())),
            result = work => Ok(result),
        }
    }

    /// The same, but with a moment to end first: a hook that is cut off may leave a master's writes held.
    pub async fn around_hook<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Error> {
        let mut work = std::pin::pin!(work);
        let result = self.around(&mut work).await;
        if result.is_err() {
            let _ = tokio::time::timeout(HOOK_GRACE, work).await;
        }
        result
    }
}
