//! Kubernetes' objects and requests, as plain data. Nothing here knows of applications, policies or plans.

pub(crate) mod address;
pub(crate) mod apply;
pub(crate) mod diff;
pub(crate) mod environment;
pub(crate) mod error;
pub(crate) mod json;
pub(crate) mod kinds;
pub(crate) mod node;
pub(crate) mod object;
pub(crate) mod ordinal;
pub(crate) mod page;
pub(crate) mod pod;
pub(crate) mod quantity;
pub(crate) mod reader;
pub(crate) mod request;
pub(crate) mod secrets;
pub(crate) mod statefulset;
pub(crate) mod store;
pub(crate) mod volume;
