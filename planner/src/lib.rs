//! Plans safe changes to stateful applications on Kubernetes.
//!
//! This crate has no I/O, clock or randomness. [`plan`] turns a [`Desired`] and an [`Observed`] into a [`Plan`] to
//! review. The `stsplan` crate observes a cluster, and sends the writes that the same rules allow.
//!
//! ```
//! use stsplan_planner::{Action, Desired, Manifests, Observed, Placement, plan};
//!
//! let mut manifests = Manifests::default();
//! manifests.read("app.yaml", b"{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}")?;
//! let observed = Observed::default();
//! let desired = Desired::new(&manifests, &Placement::new("default").app("web"), &observed)?;
//!
//! let plan = plan(&desired, &observed);
//! assert_eq!(plan.steps[0].action, Action::Create);
//! println!("{}", plan.to_text(false));
//! # Ok::<(), stsplan_planner::InputError>(())
//! ```

// The layers, from the lowest up, are k8s, policy, input, state, plan, rules, engine, report and model.
mod engine;
mod input;
mod k8s;
pub mod model;
mod plan;
mod planted;
pub mod policy;
mod report;
mod rules;
#[doc(hidden)]
pub mod seam;
mod state;

pub use engine::decide::plan;
pub use engine::frontier::Operation;
pub use engine::obstacle::Obstacle;
pub use input::desired::Desired;
pub use input::manifests::Manifests;
pub use input::placement::Placement;
pub use k8s::address::Address;
pub use k8s::error::InputError;
pub use k8s::object::{Object, ObjectRef};
pub use k8s::request::{ApiError, Query, Request, Verb};
pub use plan::Plan;
pub use plan::approval::{Approval, SavedPlanError};
pub use plan::notice::{Notice, Refusal};
pub use plan::step::{Action, Step};
pub use policy::app::App;
pub use policy::hook::Hook;
pub use report::status::{ClaimStatus, ClusterHealth, Keeper, OldVolume, PodStatus, SetStatus, State, Status};
pub use state::facts::{Facts, HookCall, MemberFacts, Peer, Probe};
pub use state::observed::Observed;
