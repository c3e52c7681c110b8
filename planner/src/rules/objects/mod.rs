//! The rules for every kind but StatefulSet.

pub(crate) mod admission;
pub(crate) mod bootstrap;
mod claims;
pub(crate) mod clearance;
pub(crate) mod configuration;
pub(crate) mod disown;
pub(crate) mod hooks;
mod jobs;
mod needed;
pub(crate) mod prune;
mod pull_secrets;
pub(crate) mod readiness;
pub(crate) mod services;
pub(crate) mod stateful_app;
pub(crate) mod workloads;
pub(crate) mod write;
