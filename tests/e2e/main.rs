//! The `stsplan` command on a real cluster.
//!
//! Every test here is ignored unless asked for, and uses only the cluster that `STSPLAN_TEST_KUBECONFIG` names.
//! `tests/run` starts the lab that each module needs.

mod applications;
mod containers;
mod control_plane;
mod controller;
mod guard;
mod manual;
mod released;
mod restart;
#[path = "../../planner/tests/support/scenario.rs"]
mod scenario;

use stsplan_tests::{self as harness, manifests};
