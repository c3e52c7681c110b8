//! All that the executor needs of a cluster.

pub(crate) mod api;
mod connection;
pub(crate) mod discovery;
pub(crate) mod events;
mod exchange;
pub(crate) mod kube_cluster;

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use stsplan_planner::{ApiError, Object, ObjectRef, Query};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::sleep;

use self::api::Api;

/// An API server: [`KubeCluster`](crate::KubeCluster) or [`FakeCluster`](crate::testing::FakeCluster). Other crates can't
/// implement it.
pub trait Cluster: Api {}

/// A connection to a pod.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// What a command in a container has come to.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Output {
    /// The exit code.
    pub code: i32,
    /// The standard output.
    pub stdout: String,
    /// The standard error.
    pub stderr: String,
}

pub(crate) async fn get(cluster: &impl Cluster, id: &ObjectRef) -> Result<Option<Object>, ApiError> {
    Ok(cluster.list(&Query::one(id)).await?.objects.pop())
}

/// Tries a read a few times.
pub(crate) async fn patiently<T, F: Future<Output = Result<T, ApiError>>>(read: impl Fn() -> F) -> Result<T, ApiError> {
    let mut delays = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_times(3).build();
    loop {
        match (read().await, delays.next()) {
            (Err(error), Some(delay)) if error.is_transient() => sleep(delay).await,
            (result, _) => return result,
        }
    }
}
