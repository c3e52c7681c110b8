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

mod app;
mod approval;
mod compare;
mod context;
mod decide;
mod desired;
mod digest;
mod facts;
mod json;
mod kinds;
mod manifest;
pub mod model;
mod needs;
mod notice;
mod object;
mod objects;
mod observed;
mod order;
mod plan;
mod planted;
pub mod policy;
mod quantity;
mod record;
mod render;
mod request;
mod schedule;
mod secrets;
mod sets;
mod snapshot;
mod status;
mod subject;
mod survey;
mod volumes;
mod work;

pub use app::App;
pub use approval::{Approval, SavedPlanError};
pub use decide::plan;
pub use desired::{Desired, Placement};
pub use facts::{Address, Facts, Hook, HookCall, MemberFacts, Peer, Probe};
pub use manifest::{InputError, Manifests};
pub use notice::{Notice, Refusal};
pub use object::{Object, ObjectRef};
pub use observed::Observed;
pub use plan::{Action, Plan, Step};
pub use request::{ApiError, Query, Request, Verb};
pub use status::{ClaimStatus, PodStatus, SetStatus, Status};
pub use work::Operation;

#[cfg(feature = "planted-faults")]
#[doc(hidden)]
pub use planted::Bug;

// What is hidden, here and elsewhere, is for the `stsplan` crate of the same version. It may change in any release.
#[doc(hidden)]
pub use {
    app::APP_LABEL,
    decide::{Next, Pass, next},
    manifest::MAX_INPUT_BYTES,
    observed::{DryRun, Kinds},
    render::printable,
    request::FIELD_MANAGER,
    secrets::Scrubber,
    snapshot::MAX_STATE_BYTES,
};
