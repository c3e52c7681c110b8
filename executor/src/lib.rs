//! Plan and apply for stateful applications on Kubernetes.
//!
//! A [`Session`] observes a [`Cluster`], shows the [`planner`]'s plan, and carries it out. It holds no state that a
//! crash could lose: to go on after any failure, open a new session and apply again.
//!
//! ```no_run
//! use stsplan::planner::{Approval, Manifests, Placement};
//! use stsplan::{ApplyOptions, KubeCluster, Session};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let cluster = KubeCluster::new(kube::Config::infer().await?)?;
//! let mut manifests = Manifests::default();
//! manifests.read("web.yaml", &std::fs::read("web.yaml")?)?;
//!
//! let mut session = Session::open(&cluster, &manifests, &Placement::new("default").app("web")).await?;
//! let plan = session.plan().await?;
//! println!("{}", plan.to_text(false));
//! session.apply(&Approval::of(&plan), ApplyOptions::default()).await?;
//! # Ok(()) }
//! ```
//!
//! A program that uses this library turns off its default `cli` feature. It then turns on `latest`, or picks a version
//! feature of `k8s-openapi` itself.

// The layers, from the lowest up, are error, cluster, adapters, session and controller.
pub mod adapters;
mod cluster;
#[cfg(feature = "controller")]
pub mod controller;
mod error;
#[doc(hidden)]
pub mod seam;
mod session;
pub mod testing;

pub use cluster::kube_cluster::KubeCluster;
pub use cluster::{Cluster, Output, Stream};
pub use error::Error;
pub use kube;
pub use session::Session;
pub use session::options::{ApplyOptions, Progress};
pub use stsplan_planner as planner;
