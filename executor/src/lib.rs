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

pub mod adapters;
mod apply;
mod cluster;
mod connection;
#[cfg(feature = "controller")]
pub mod controller;
mod discovery;
mod error;
mod events;
mod kube_cluster;
mod lease;
mod session;
pub mod testing;
mod trail;
mod writer;

pub use apply::{ApplyOptions, Progress};
pub use cluster::{Cluster, Output, Stream};
#[doc(hidden)]
pub use cluster::{Listing, WatchEvent};
pub use error::Error;
pub use kube;
pub use kube_cluster::KubeCluster;
pub use session::Session;
pub use stsplan_planner as planner;
