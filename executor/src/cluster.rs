//! All that the executor needs of a cluster.

use std::time::SystemTime;

use futures::stream::BoxStream;
use serde_json::Value;
use stsplan_planner::{ApiError, Kinds, Object, ObjectRef, Query, Request};
use tokio::io::{AsyncRead, AsyncWrite};

/// An API server: [`KubeCluster`](crate::KubeCluster) or [`FakeCluster`](crate::testing::FakeCluster). It is not for
/// other crates to implement.
// No method retries a write: a late retry could land long after its safety check.
pub trait Cluster: Sync {
    /// The kinds that an API version serves. One that the cluster lacks serves none.
    #[doc(hidden)]
    fn kinds(&self, api_version: &str) -> impl Future<Output = Result<Kinds, ApiError>> + Send;

    /// A list that is at least as new as every write that has been answered. A kind that is not served has no objects.
    #[doc(hidden)]
    fn list(&self, query: &Query) -> impl Future<Output = Result<Listing, ApiError>> + Send;

    /// The changes to a list since a [`Listing::version`]. The stream may end at any time, and does on any failure.
    #[doc(hidden)]
    fn watch(&self, query: &Query, version: &str) -> BoxStream<'_, WatchEvent>;

    /// Sends one write, and returns the server's reply.
    #[doc(hidden)]
    fn send(&self, request: &Request) -> impl Future<Output = Result<Value, ApiError>> + Send;

    /// Opens a connection to a port of a pod.
    #[doc(hidden)]
    fn connect(&self, pod: &ObjectRef, port: u16) -> impl Future<Output = Result<Box<dyn Stream>, ApiError>> + Send;

    /// Runs a command in a container, to its end.
    #[doc(hidden)]
    fn exec(
        &self,
        pod: &ObjectRef,
        container: &str,
        command: &[String],
    ) -> impl Future<Output = Result<Output, ApiError>> + Send;

    /// The time by the cluster's clock.
    #[doc(hidden)]
    fn now(&self) -> SystemTime;
}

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

/// The result of [`Cluster::list`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Listing {
    /// The objects.
    pub objects: Vec<Object>,
    /// The list's resourceVersion, or empty if it can't be watched.
    pub version: String,
}

/// One item of [`Cluster::watch`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum WatchEvent {
    /// The object was added or changed.
    Changed(Object),
    /// The object has left the list.
    Gone(ObjectRef),
}

pub(crate) async fn get(cluster: &impl Cluster, id: &ObjectRef) -> Result<Option<Object>, ApiError> {
    Ok(cluster.list(&Query::one(id)).await?.objects.pop())
}
