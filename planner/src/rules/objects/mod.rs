//! The rules for every kind but StatefulSet.

pub(crate) mod admission;
pub(crate) mod bootstrap;
pub(crate) mod configuration;
pub(crate) mod hooks;
mod jobs;
pub(crate) mod prune;
pub(crate) mod readiness;
pub(crate) mod stateful_app;
pub(crate) mod write;
