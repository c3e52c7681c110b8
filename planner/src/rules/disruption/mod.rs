//! When a member may be taken down: budgets, quorums and the application's health.
//!
//! Nothing here knows how a StatefulSet works. Each rule reads plain data, and returns a typed reason.

pub(crate) mod candidate;
pub(crate) mod gates;
pub(crate) mod health;
pub(crate) mod limits;
pub(crate) mod outage;
