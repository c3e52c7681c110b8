//! Each wait, with its code and its rule.

use super::notice::Notice;
use crate::k8s::object::ObjectRef;
use crate::k8s::quantity::Quantity;
use crate::policy::waiver::Waiver;

pub(crate) const HEALTH_UNKNOWN: &str = "health-unknown";
pub(crate) const OUTSIDE_WINDOW: &str = "outside-window";
pub(crate) const POD_NOT_READY: &str = "pod-not-ready";
pub(crate) const POD_MISSING: &str = "pod-missing";
pub(crate) const POD_CRASHED: &str = "pod-crashed";
pub(crate) const COPYING: &str = "copying";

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
        Notice { rule: Some(rule), check: self.check, ..Notice::new(code, &self.target, message) }
    }
}

#[derive(Clone)]
pub(crate) enum Wait {
    PodNotReady(String),
    PodMissing { is_queued: bool },
    PodTerminating,
    PodHeld { finalizers: String },
    PodOverdue { node: String, is_lost: bool },
    PodGoing,
    PodWarmingUp(i64),
    ControllerBehind,
    Terminating(String),
    NotAdopted,
    JustCreated,
    ClaimUnbound,
    ClaimUncollected,
    ClaimGrowing(Box<Growing>),
    ClaimModifying { class: String, detail: String },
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
    HeldForMove,
    Copying(Copying),
    CopierPending(String),
    CopyFailed(String),
    NameTaken,
    ClaimInUse { by: String },
    Rebinding,
    VolumesUnreadable,
    NoOtherCopy,
    PodResizing(String),
    PodEvicted,
    HandedOver,
    NotDeployed,
    BeingReplaced,
    PausedBy(String),
    PodCrashed { times: i64, exit: String },
    Soaking { seconds: u64 },
    Canary { members: usize },
    OutsideWindow { opening: String },
    MetricOutside { query: String, detail: String },
    MetricUnknown { query: String, cause: String },
}

/// What a copier is at.
#[derive(Clone, Copy)]
pub(crate) enum Copying {
    Measuring,
    FirstPass,
    LastPass,
}

impl Copying {
    pub fn words(self) -> &'static str {
        match self {
            Self::Measuring => "measuring",
            Self::FirstPass => "copying",
            Self::LastPass => "copying what has changed, and verifying",
        }
    }
}

/// A claim that has yet to reach its size.
#[derive(Clone)]
pub(crate) struct Growing {
    pub size: Quantity,
    pub capacity: Quantity,
    /// The driver's own words, where there are any.
    pub detail: String,
    pub hitch: Option<Hitch>,
}

/// What may keep a growth from ever ending.
#[derive(Clone, Copy)]
pub(crate) enum Hitch {
    NoResizer,
    NeedsDetaching,
    Failed,
    NodeAtWork,
    NodeFailed,
}

impl Growing {
    fn way_out(&self) -> String {
        let way_out = match self.hitch {
            None => return String::new(),
            Some(Hitch::NoResizer) => "if that lasts, its driver has no resizer: install that",
            Some(Hitch::NeedsDetaching) => {
                "the volume has to be detached: apply with replicas: 0, and with the members again once it has grown"
            }
            Some(Hitch::Failed) => "wait for the driver's next try, ask for a size that it can give",
            Some(Hitch::NodeAtWork) => "if that lasts, have it mounted anew with `stsplan restart`",
            Some(Hitch::NodeFailed) => "mend the file system on its node",
        };
        format!("; {way_out}, or go back to {}", self.capacity)
    }
}

impl Wait {
    pub fn on(self, target: &ObjectRef) -> Blocker {
        Blocker { target: target.clone(), reason: self, rule: None, check: None }
    }

    fn quotes_cluster(&self) -> bool {
        matches!(
            self,
            Self::PodNotReady(_)
                | Self::ClaimGrowing(_)
                | Self::ClaimModifying { .. }
                | Self::RollingOut(_)
                | Self::JobFailed(_)
                | Self::CopierPending(_)
                | Self::CopyFailed(_)
                | Self::HookFailed(_)
                | Self::MemberNotReady(_)
                | Self::Unhealthy(_)
                | Self::HealthUnknown(_)
                | Self::MetricOutside { .. }
                | Self::MetricUnknown { .. }
        )
    }

    fn waiver(&self) -> Option<Waiver> {
        match self {
            Self::MemberNotReady(_) | Self::HealthUnknown(_) => Some(Waiver::MemberReady),
            Self::NoOtherCopy => Some(Waiver::DataElsewhere),
            Self::PodUnchecked(_) => Some(Waiver::PodAdmitted),
            _ => None,
        }
    }

    /// The code and the message.
    fn words(self) -> (&'static str, String) {
        let with =
            |text: &str, detail: String| if detail.is_empty() { text.into() } else { format!("{text}: {detail}") };
        match self {
            Self::PodNotReady(reason) => (POD_NOT_READY, with("not ready", reason)),
            Self::PodMissing { is_queued: true } => (POD_MISSING, "to be created after the pod before it".into()),
            Self::PodMissing { .. } => (POD_MISSING, "not created yet; if that lasts, the set's Events say why".into()),
            Self::PodTerminating => ("pod-terminating", "shutting down".into()),
            Self::PodHeld { finalizers } => (
                "pod-terminating",
                format!("shutting down, and held by {finalizers}; if that lasts, see to whatever owns that finalizer"),
            ),
            Self::PodOverdue { node, is_lost } => {
                let cause = if is_lost { "is not ready" } else { "has not confirmed its end, past its grace period" };
                let way_out = "once that machine is sure to be off, delete the Node or taint it node.kubernetes.io/out-of-service";
                ("pod-terminating", format!("shutting down, and its node {node} {cause}; {way_out}"))
            }
            Self::PodGoing => ("pod-terminating", "about to be deleted by its controller".into()),
            Self::PodEvicted => ("pod-terminating", "about to be evicted, as by the drain of its node".into()),
            Self::HandedOver => ("member-not-ready", "it has handed over, and has yet to be resumed".into()),
            Self::NotDeployed => ("not-deployed", "there is no such set; deploy it, or correct spec.sets".into()),
            Self::BeingReplaced => ("terminating", "being made anew around its pods".into()),
            Self::PodWarmingUp(seconds) => ("min-ready-seconds", format!("ready, but not yet for {seconds}s")),
            Self::ControllerBehind => ("controller-behind", "its controller has not seen the latest change".into()),
            Self::Terminating(finalizers) => ("terminating", with("being deleted", finalizers)),
            Self::NotAdopted => ("pod-not-adopted", "its owner reference has yet to follow its StatefulSet".into()),
            Self::JustCreated => ("just-created", "too new for the garbage collector to know all its pods".into()),
            Self::ClaimUnbound => (
                "claim-not-bound",
                "it can grow only once it is bound; if it never binds, delete it, and it is made anew".into(),
            ),
            Self::ClaimUncollected => ("terminating", "about to be deleted, as its member has left".into()),
            Self::ClaimGrowing(growing) => {
                let way_out = growing.way_out();
                ("claim-resizing", with(&format!("growing to {}", growing.size), growing.detail) + &way_out)
            }
            Self::ClaimModifying { class, detail } => {
                let way_out = "; if that lasts, name another class in the template, or none";
                ("claim-modifying", with(&format!("moving to the attributes class {class}"), detail) + way_out)
            }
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
            Self::HealthUnknown(reason) => (HEALTH_UNKNOWN, with("the application's health is not known", reason)),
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
            Self::HeldForMove => {
                ("member-held", "held down for the move of its volumes, until stsplan finishes or undoes that".into())
            }
            Self::Copying(what) => (COPYING, what.words().into()),
            Self::CopierPending(why) => ("copy-pending", with("the copy has not started", why)),
            Self::CopyFailed(why) => (
                "copy-failed",
                with("the copy has failed, and the member stays on its old volumes", why)
                    + "; change the claim template, or mend the cause and delete this pod to try again",
            ),
            Self::NameTaken => ("name-taken", "has a name that the move needs; rename or delete it".into()),
            Self::ClaimInUse { by } => ("claim-in-use", format!("can't be moved while Pod/{by} mounts it too")),
            Self::Rebinding => ("rebinding", "not bound as the move has asked yet".into()),
            Self::VolumesUnreadable => {
                ("rebinding", "its move can end only with the rights to list, watch and patch persistentvolumes".into())
            }
            Self::NoOtherCopy => {
                ("last-copy", "it keeps its volumes until another member is known to be up to date".into())
            }
            Self::PodResizing(detail) => ("pod-resizing", with("its node has yet to resize it", detail)),
            Self::Paused => ("paused", "the policy pauses the application".into()),
            Self::PausedBy(who) => ("paused-by-hand", format!("paused by {who}")),
            Self::PodCrashed { times, exit } => {
                let times = if times == 1 { "once".into() } else { format!("{times} times") };
                (POD_CRASHED, with(&format!("has crashed {times} since it was replaced, so the roll halts"), exit))
            }
            Self::Soaking { seconds } => ("soaking", format!("has to stay ready for {seconds}s")),
            Self::Canary { members } => {
                let which = if members == 1 { "its canary".into() } else { format!("its {members} canaries") };
                ("canary", format!("the roll stops after {which}, until it is resumed"))
            }
            Self::OutsideWindow { opening } => (OUTSIDE_WINDOW, format!("its next maintenance window opens {opening}")),
            Self::MetricOutside { query, detail } => ("metric-outside", format!("the query {query}: {detail}")),
            Self::MetricUnknown { query, cause } => ("metric-unknown", format!("the query {query}: {cause}")),
        }
    }
}
