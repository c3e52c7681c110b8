//! The rules that a user can set aside.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::k8s::error::InputError;
use crate::k8s::reader::read;

/// A rule that can be waived, by the name that its waits and refusals give.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Waiver {
    /// No ready member goes while too many others are down.
    Budget,
    /// Only members of one zone are down at once.
    Zone,
    /// A quorum keeps its majority.
    Quorum,
    /// A quorum does not shrink below its minimum size.
    QuorumSize,
    /// An updated pod that is not ready halts the roll.
    UpdatedReady,
    /// The application is healthy before each disruption.
    ClusterHealthy,
    /// A member counts as ready only once it says so itself.
    MemberReady,
    /// Members leave only once all are updated.
    FullyUpdated,
    /// A leader hands over before it goes.
    Handover,
    /// A member is drained before it leaves.
    Drain,
    /// New members are joined to the cluster.
    Join,
    /// A locked set does not shrink.
    ScaleDownLock,
    /// A paused application is not changed.
    Paused,
    /// A pod goes only once the server has admitted its successor, in a dry run.
    PodAdmitted,
    /// An object is deleted only once all owners of claims have been read, to see that none goes with it.
    OwnersKnown,
    /// A running pod goes only once its PodDisruptionBudget allows that.
    DisruptionBudget,
    /// A member gets empty volumes only while its adapter shows that its data is elsewhere.
    DataElsewhere,
    /// A roll halts once a container of a pod that it has replaced restarts.
    NoCrash,
    /// Each restarted pod stays ready for the soak before the roll goes on.
    Soak,
    /// A roll stops after its canaries, until it is resumed.
    Canary,
    /// A ready member goes only within a maintenance window.
    Window,
    /// A member goes only while the policy's metrics are within their bounds.
    Metrics,
}

impl Waiver {
    /// Such as `cluster-healthy`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Budget => "budget",
            Self::Zone => "zone",
            Self::Quorum => "quorum",
            Self::QuorumSize => "quorum-size",
            Self::UpdatedReady => "updated-ready",
            Self::ClusterHealthy => "cluster-healthy",
            Self::MemberReady => "member-ready",
            Self::FullyUpdated => "fully-updated",
            Self::Handover => "handover",
            Self::Drain => "drain",
            Self::Join => "join",
            Self::ScaleDownLock => "scale-down-lock",
            Self::Paused => "paused",
            Self::PodAdmitted => "pod-admitted",
            Self::OwnersKnown => "owners-known",
            Self::DisruptionBudget => "disruption-budget",
            Self::DataElsewhere => "data-elsewhere",
            Self::NoCrash => "no-crash",
            Self::Soak => "soak",
            Self::Canary => "canary",
            Self::Window => "window",
            Self::Metrics => "metrics",
        }
    }
}

impl fmt::Display for Waiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Waiver {
    type Err = InputError;

    fn from_str(name: &str) -> Result<Self, InputError> {
        read(&name.into(), false).map_err(|flaw| InputError::new(flaw.cause))
    }
}
