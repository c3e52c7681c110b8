//! The methods of a [`Cluster`](super::Cluster). Other crates can't name them, so they can change.

use std::time::SystemTime;

use futures::stream::BoxStream;
use serde_json::Value;
use stsplan_planner::seam::{Kinds, MetricQuery};
use stsplan_planner::{ApiError, Object, ObjectRef, Query, Request};

use super::{Output, Stream};

/// No method retries a write: a late retry could land long after its safety check.
pub trait Api: Sync {
    /// The kinds that an API version serves. One that the cluster lacks serves none.
    fn kinds(&self, api_version: &str) -> impl Future<Output = Result<Kinds, ApiError>> + Send;

    /// A list that is at least as new as every write that has been answered. A kind that is not served has no objects.
    fn list(&self, query: &Query) -> impl Future<Output = Result<Listing, ApiError>> + Send;

    /// The changes to a list since a [`Listing::version`]. The stream may end at any time, and does on any failure.
    fn watch(&self, query: &Query, version: &str) -> BoxStream<'_, WatchEvent>;

    /// Sends one write, and returns the server's reply.
    fn send(&self, request: &Request) -> impl Future<Output = Result<Value, ApiError>> + Send;

    /// As [`send`](Self::send), with the server's warnings, which a failure may have too.
    fn send_noting(&self, request: &Request) -> impl Future<Output = (Result<Value, ApiError>, Vec<String>)> + Send {
        async { (self.send(request).await, Vec::new()) }
    }

    /// Opens a connection to a port of a pod.
    fn connect(&self, pod: &ObjectRef, port: u16) -> impl Future<Output = Result<Box<dyn Stream>, ApiError>> + Send;

    /// Runs a command in a container, to its end. Its standard input is not closed after `input`.
    fn exec(
        &self,
        pod: &ObjectRef,
        container: &str,
        command: &[String],
        input: Option<&str>,
    ) -> impl Future<Output = Result<Output, ApiError>> + Send;

    /// The end of a container's log, if it can be had.
    fn log(&self, _pod: &ObjectRef, _tail: Tail<'_>) -> impl Future<Output = Option<String>> + Send {
        async { None }
    }

    /// The reply of a Prometheus, through the API server's proxy. The error says why there is none.
    fn metric(&self, query: &MetricQuery) -> impl Future<Output = Result<Value, String>> + Send;

    /// The user that the server takes us for, if it says.
    fn user(&self) -> impl Future<Output = Option<String>> + Send {
        async { None }
    }

    /// The time by the cluster's clock.
    fn now(&self) -> SystemTime;
}

/// Which lines [`Api::log`] is to give.
#[derive(Clone, Copy)]
pub struct Tail<'a> {
    /// The container's name.
    pub container: &'a str,
    /// How many.
    pub lines: i64,
    /// Of its last run, and not of its present one.
    pub is_previous: bool,
}

/// The result of [`Api::list`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Listing {
    /// The objects.
    pub objects: Vec<Object>,
    /// The list's resourceVersion, or empty if it can't be watched.
    pub version: String,
}

/// One item of [`Api::watch`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum WatchEvent {
    /// The object was added or changed.
    Changed(Object),
    /// The object has left the list.
    Gone(ObjectRef),
}
