//! Each wait, with its code and its rule.

use super::notice::Notice;
use crate::k8s::object::ObjectRef;
use crate::k8s::quantity::Quantity;
use crate::policy::waiver::Waiver;

/// An object that is waited for, and why.
#[derive(Clone)]
pub(crate) struct Blocker {
    pub target: ObjectRef,
    pub reason: Wait,
    /// The rule that has to be waived in order to get past, if the reason does not tell.
    pub rule: Option<&'static str>,
    pub check: Option<&'static str>,
}

impl Blocker {
    pub fn under(self, waiver: Waiver) -> Self {
        Self { rule: Some(waiver.name()), ..self }
    }

    /// A pod's or a Job's status can quote its environment, so words from the cluster go through `scrub`.
    pub fn notice(&self, scrub: impl Fn(&str) -> String) -> Notice {
        let (code, mut message) = self.reason.clone().words();
        if self.reason.quotes_cluster() {
            message = scrub(&message);
        }
        let rule = self.rule.or(self.reason.waiver().map(Waiver::name)).unwrap_or(code);
        Notice { code, target: self.target.clone(), message, rule: Some(rule), check: self.check }
    }
}

#[derive(Clone)]
pub(crate) enum Wait {
    PodNotReady(String),
    PodMissing { is_queued: bool },
    PodTerminating,
    PodGoing,
    PodWarmingUp(i64),
    ControllerBehind,
    Terminating(String),
    NotAdopted,
    JustCreated,
    ClaimUnbound,
    ClaimUncollected,
    ClaimGrowing { size: Quantity, detail: String },
    PartitionInTheWay,
    BehindClaimTemplate,
    RollingOut(String),
    JobRunning(String),
    JobFailed(String),
    HookFailed(String),
    NotServed,
    NoAddress,
    MemberNotReady(String),
    Unhealthy(String),
    HealthUnknown(String),
    NoLeader,
    LastCopy,
    SuccessorUnchecked(String),
    PodUnchecked(String),
    NoMajority { quorum: String, available: u32, size: u32 },
    Paused,
}

impl Wait {
    pub fn on(self, target: &ObjectRef) -> Blocker {
        Blocker { target: target.clone(), reason: self, rule: None, check: None }
    }

    fn quotes_cluster(&self) -> bool {
        matches!(
            self,
            Self::PodNotReady(_)
                | Self::ClaimGrowing { .. }
                | Self::RollingOut(_)
                | Self::JobFailed(_)
                | Self::HookFailed(_)
                | Self::MemberNotReady(_)
                | Self::Unhealthy(_)
                | Self::HealthUnknown(_)
        )
    }

    fn waiver(&self) -> Option<Waiver> {
        match self {
            Self::MemberNotReady(_) | Self::HealthUnknown(_) => Some(Waiver::MemberReady),
            Self::PodUnchecked(_) => Some(Waiver::PodAdmitted),
            _ => None,
        }
    }

    /// The code and the message.
    fn words(self) -> (&'static str, String) {
        let with =
            |text: &str, detail: String| if detail.is_empty() { text.into() } else { format!("{text}: {detail}") };
        match self {
            Self::PodNotReady(reason) => ("pod-not-ready", with("not ready", reason)),
            Self::PodMissing { is_queued: true } => ("pod-missing", "to be created after the pod before it".into()),
            Self::PodMissing { .. } => {
                ("pod-missing", "not created yet; if that lasts, the set's Events say why".into())
            }
            Self::PodTerminating => ("pod-terminating", "shutting down".into()),
            Self::PodGoing => ("pod-terminating", "about to be deleted by its controller".into()),
            Self::PodWarmingUp(seconds) => ("min-ready-seconds", format!("ready, but not yet for {seconds}s")),
            Self::ControllerBehind => ("controller-behind", "its controller has not seen the latest change".into()),
            Self::Terminating(finalizers) => ("terminating", with("being deleted", finalizers)),
            Self::NotAdopted => ("pod-not-adopted", "its owner reference has yet to follow its StatefulSet".into()),
            Self::JustCreated => ("just-created", "too new for the garbage collector to know all its pods".into()),
            Self::ClaimUnbound => ("claim-not-bound", "it can grow only once it is bound".into()),
            Self::ClaimUncollected => ("terminating", "about to be deleted, as its member has left".into()),
            Self::ClaimGrowing { size, detail } => ("claim-resizing", with(&format!("growing to {size}"), detail)),
            Self::PartitionInTheWay => (
                "partition-order",
                "not ready, and the partition can't reach it without releasing the ready pods above it".into(),
            ),
            Self::BehindClaimTemplate => (
                "claim-template-order",
                "not ready, and a new claim template can reach it only after the ready pods below it; \
                 get it ready with manifests that lack that template"
                    .into(),
            ),
            Self::NotServed => ("crd-not-established", "not served yet".into()),
            Self::RollingOut(progress) => ("rollout-in-progress", progress),
            Self::JobRunning(detail) => ("job-running", with("not finished", detail)),
            Self::JobFailed(reason) => {
                ("job-failed", with("failed", reason) + "; change its manifest or delete it to run it again")
            }
            Self::HookFailed(reason) => ("job-failed", with("failed", reason)),
            Self::NoAddress => ("pod-without-address", "has no address yet".into()),
            Self::MemberNotReady(reason) => {
                ("member-not-ready", with("the application says that it is not ready", reason))
            }
            Self::Unhealthy(reason) => ("cluster-unhealthy", with("the application is not healthy", reason)),
            Self::HealthUnknown(reason) => ("health-unknown", with("the application's health is not known", reason)),
            Self::SuccessorUnchecked(cause) => {
                ("dry-run-failed", with("not deleted until the server has checked the object that replaces it", cause))
            }
            Self::PodUnchecked(cause) => ("dry-run-failed", with("the server has not admitted its next pod", cause)),
            Self::LastCopy => {
                ("last-copy", "it may hold the only copy of some data, as no other member is ready".into())
            }
            Self::NoLeader => ("no-leader", "no member leads, so there is no telling which has to hand over".into()),
            Self::NoMajority { quorum, available, size } => {
                ("no-majority", format!("without it, quorum {quorum:?} would have {available} of {size} members ready"))
            }
            Self::Paused => ("paused", "the policy pauses the application".into()),
        }
    }
}
