//! Refusals, waits and warnings, and all their wording.

use serde::Serialize;

use crate::facts::Hook;
use crate::object::ObjectRef;
use crate::objects::cascade::Loss;
use crate::policy::{Quorum, Waiver};
use crate::quantity::Quantity;
use crate::record::Unreadable;
use crate::request::ApiError;

/// A change that can't be made safely.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct Refusal {
    /// Such as `claim-shrink`.
    pub code: &'static str,
    /// The object at fault.
    pub target: ObjectRef,
    /// The field at fault, or empty.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub field: String,
    /// The cause.
    pub message: String,
    /// What to do instead.
    pub remedy: String,
}

/// A wait or a warning.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct Notice {
    /// Such as `pod-not-ready`.
    pub code: &'static str,
    /// The object that it is about.
    pub target: ObjectRef,
    /// What is the matter.
    pub message: String,
    /// For a wait, the rule that it is for, such as `budget`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<&'static str>,
    /// Whether the message has yet to be scrubbed.
    #[serde(skip)]
    pub(crate) quotes_cluster: bool,
}

impl Notice {
    pub(crate) fn under(self, rule: &'static str) -> Self {
        Self { rule: Some(rule), ..self }
    }

    /// The message, and then the rule in brackets.
    pub(crate) fn text(&self) -> String {
        self.rule.map_or_else(|| self.message.clone(), |rule| format!("{} [{rule}]", self.message))
    }
}

/// Such as `Pod/web-2: not ready: CrashLoopBackOff [budget]`.
impl std::fmt::Display for Notice {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.target, self.text())
    }
}

pub(crate) enum Refuse<'a> {
    ClaimShrink { from: &'a Quantity, to: &'a Quantity },
    ClassCannotExpand { class: &'a str, why: &'a str },
    ClaimSetting { what: &'a str, from: String, to: String },
    ImmutableData,
    ForeignSecretData,
    Cascade(Loss),
    PodNotAdmitted { cause: String, lacks_the_right: bool },
    Namesake { member: String },
    Rejected(&'a ApiError),
    OtherApp(String),
    OtherController { kind: &'a str, name: &'a str },
    RemovedApi { successor: &'a str },
    UnknownKind,
    SetName,
    TooManyMembers(u32),
    OrdinalsJump,
    StrayPod,
    PartitionForbidsRestart,
    ForeignPartition { manager: &'a str },
    ReservedName,
    BadRecord(Unreadable),
    QuorumSize { quorum: &'a Quorum, from: u32, to: u32 },
    ScaleDownLocked,
    ClaimRetired { is_in_use: bool },
    ClaimUnvetted,
    Expelled,
    PreservedData,
    Endless,
}

const MIGRATE: &str = "restore the old value, or make a new StatefulSet and move the data to it";

impl Refuse<'_> {
    pub fn at(self, target: &ObjectRef, field: impl Into<String>) -> Refusal {
        let (code, message, remedy): (_, String, String) = match self {
            Self::ClaimShrink { from, to } => (
                "claim-shrink",
                format!("a volume can't shrink from {from} to {to}"),
                format!("ask for {from} or more, or move the data to a new, smaller volume"),
            ),
            Self::ClassCannotExpand { class, why } => (
                "class-cannot-expand",
                format!("the volume can't grow, as storage class {class:?} {why}"),
                "set allowVolumeExpansion on the class if its driver can grow volumes, or keep the old size".into(),
            ),
            Self::ClaimSetting { what, from, to } => (
                match what {
                    "storage class" => "claim-class-change",
                    "access modes" => "claim-access-mode-change",
                    _ => "claim-volume-mode-change",
                },
                format!("the {what} of existing volumes can't change from {from} to {to}"),
                MIGRATE.into(),
            ),
            Self::ImmutableData => (
                "immutable-field",
                "the field can't change, and replacing the object could delete data".into(),
                "restore the old value, or make an object with a new name".into(),
            ),
            Self::ForeignSecretData => (
                "immutable-field",
                "the Secret has to be replaced, which would lose keys that others wrote".into(),
                "put those keys in the manifest, or give the Secret a new name".into(),
            ),
            Self::Cascade(Loss::Certain(claim)) => (
                "immutable-field",
                format!("the object has to be replaced, which would delete {claim}, as it owns that"),
                "remove the claim's owner reference first".into(),
            ),
            Self::Cascade(Loss::Possible(read)) => (
                "forbidden",
                format!("the object has to be deleted, and a claim may go with it: the right to {read} is missing"),
                "grant that right, or waive owners-known".into(),
            ),
            Self::PodNotAdmitted { cause, lacks_the_right: true } => (
                "forbidden",
                format!("there is no telling whether its pods would come back: {cause}"),
                "grant the right to create pods, which is used only for dry runs, or waive pod-admitted".into(),
            ),
            Self::PodNotAdmitted { cause, lacks_the_right: false } => (
                "pod-not-admitted",
                format!("its pods would not come back, as the server rejects them: {cause}"),
                "correct the template or what rejects it; if its controller's pods would pass, waive pod-admitted".into(),
            ),
            Self::Namesake { member } => (
                "stray-pod",
                format!("the StatefulSet's controller takes this pod for {member}, which it would then never make"),
                "delete the pod, or change its labels".into(),
            ),
            Self::Rejected(error) => {
                let (code, remedy) = match error.code {
                    401 | 403 => ("forbidden", "get the right, quota or exemption that the server asks for"),
                    404 => ("not-found", "create what is missing first, or add it to the manifests"),
                    _ => ("rejected", "correct the manifest, or whatever rejects it"),
                };
                (code, format!("the server rejects the write: {error}"), remedy.into())
            }
            Self::OtherApp(app) => (
                "other-owner",
                format!("the object belongs to application {app}"),
                "apply it as that application, or remove its stsplan.dev/app label to move it here".into(),
            ),
            Self::OtherController { kind, name } => (
                "other-owner",
                format!("the object is controlled by {kind}/{name}"),
                format!("change {kind}/{name} instead, or take the object out of the manifests"),
            ),
            Self::RemovedApi { successor } => (
                "removed-api",
                format!(
                    "Kubernetes has removed {} from {}; its successor is {successor}",
                    target.kind, target.api_version
                ),
                format!("move the manifest to {successor}"),
            ),
            Self::UnknownKind => (
                "unknown-kind",
                format!("the cluster has no kind {} in {}", target.kind, target.api_version),
                "check the spelling, or install the kind's CRD or add it to the manifests".into(),
            ),
            Self::SetName => (
                "name-too-long",
                format!(
                    "the name has {} characters, so no pod could be made: its revision label would be too long",
                    target.name.len()
                ),
                "use a name of at most 52 characters".into(),
            ),
            Self::TooManyMembers(most) => (
                "invalid-replicas",
                format!("replicas and ordinals can't be negative, and a cluster holds at most {most} pods"),
                "correct the number".into(),
            ),
            Self::OrdinalsJump => (
                "ordinals-jump",
                "the members can't be moved one at a time, as the new ordinals don't adjoin the old or have no count"
                    .into(),
                "set replicas, and move ordinals.start by at most that many in one apply".into(),
            ),
            Self::StrayPod => (
                "stray-pod",
                "the new set would adopt this pod and delete it, and its ordinal is far from those of the members"
                    .into(),
                "delete the pod, or change its labels or the set's ordinals".into(),
            ),
            Self::PartitionForbidsRestart => (
                "partition-conflict",
                "this change has to reach every pod, but the partition holds some back".into(),
                "finish the canary and remove the partition first".into(),
            ),
            Self::ForeignPartition { manager } => (
                "partition-conflict",
                format!("{manager} has set a partition that the manifest lacks, and this change would override it"),
                "put the partition in the manifest, or put partition: 0 there to update every pod".into(),
            ),
            Self::ReservedName => {
                ("reserved-name", "stsplan keeps its own state under this name".into(), "rename the object".into())
            }
            Self::BadRecord(Unreadable::Newer { place, name }) => (
                "newer-record",
                format!("a later stsplan wrote the application's record, and this one does not know {name:?} at {place}"),
                "use that stsplan, or a later one".into(),
            ),
            Self::BadRecord(Unreadable::Damaged(cause)) => (
                "unreadable-record",
                format!("the application's record can't be read: {cause}"),
                "use the stsplan that wrote it, or delete it and lose what it knew, such as what to prune".into(),
            ),
            Self::QuorumSize { quorum: Quorum { name, min_size, .. }, from, to } => (
                "quorum-size",
                match from {
                    1 => format!("the only member of quorum {name:?} would be lost"),
                    _ => {
                        format!("quorum {name:?} would go from {from} members to {to}, below its minimum of {min_size}")
                    }
                },
                format!("keep at least {min_size} members, lower minSize, or use destroy to remove them all"),
            ),
            Self::ScaleDownLocked => (
                "scale-down-lock",
                "members would leave, and the policy locks the set against that".into(),
                "keep the members, or waive scale-down-lock".into(),
            ),
            Self::ClaimRetired { is_in_use: false } => (
                "claim-retired",
                "a new member would start on the data of one that was removed".into(),
                "delete the claim, or let stsplan do that with claims.whenReused: Delete".into(),
            ),
            Self::ClaimRetired { is_in_use: true } => (
                "claim-retired",
                "someone has started a member on the data of one that was removed".into(),
                "scale that member away, or remove the annotation stsplan.dev/retired if the data is good".into(),
            ),
            Self::ClaimUnvetted => (
                "claim-retired",
                "a new member would start on the old data of one that has left, and its adapter has no way to check that"
                    .into(),
                "delete the claim, or set claims.whenScaled: Retain if the application copes with such a member".into(),
            ),
            Self::Expelled => (
                "member-expelled",
                "the member has been drained for good, and someone has since added others around it".into(),
                "scale down until it has left, and then up again".into(),
            ),
            Self::Endless => (
                "endless-plan",
                "its steps would undo each other, which is a fault in stsplan".into(),
                "make the change in smaller parts, and report it with a snapshot".into(),
            ),
            Self::PreservedData => (
                "immutable-field",
                "the object has to be replaced, which could lose the values that the policy keeps".into(),
                "restore the old value, or give the object a new name".into(),
            ),
        };
        Refusal { code, target: target.clone(), field: field.into(), message, remedy }
    }
}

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
    Wedged,
    RollingOut(String),
    JobRunning(String),
    JobFailed(String),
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
    pub fn on(self, target: &ObjectRef) -> Notice {
        let quotes_cluster = matches!(
            self,
            Self::PodNotReady(_)
                | Self::ClaimGrowing { .. }
                | Self::RollingOut(_)
                | Self::JobFailed(_)
                | Self::MemberNotReady(_)
                | Self::Unhealthy(_)
                | Self::HealthUnknown(_)
        );
        let rule = match self {
            Self::MemberNotReady(_) | Self::HealthUnknown(_) => Some(Waiver::MemberReady.name()),
            Self::PodUnchecked(_) => Some(Waiver::PodAdmitted.name()),
            _ => None,
        };
        let with =
            |text: &str, detail: String| if detail.is_empty() { text.into() } else { format!("{text}: {detail}") };
        let (code, message) = match self {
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
            Self::Wedged => (
                "claim-template-order",
                "not ready, and a new claim template can reach it only after the ready pods below it; \
                 get it ready with manifests that lack that template"
                    .into(),
            ),
            Self::NotServed => ("crd-not-established", "not served yet".into()),
            Self::RollingOut(progress) => ("rollout-in-progress", progress),
            Self::JobRunning(detail) => ("job-running", with("not finished", detail)),
            Self::JobFailed(reason) => ("job-failed", with("failed", reason)),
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
        };
        Notice { code, target: target.clone(), message, rule: rule.or(Some(code)), quotes_cluster }
    }
}

pub(crate) enum Warn<'a> {
    ClaimsStayLarge { template: &'a str, size: &'a Quantity },
    ClaimsKept { template: &'a str },
    ClaimNeedsRestart,
    Outage { members: u32 },
    QuorumReadiness,
    CanaryUnpinned,
    StaleConfiguration { users: String },
    Kept(&'a str),
    Cascade(Loss),
    NotPruned,
    MostIsPruned { pruned: usize, of: usize },
    FolderSkipped(&'a str),
    ClaimReused,
    HookOwed { hook: Hook, is_missing: bool },
    DebtsForgotten,
    LeftDrained,
    HookSkipped(&'a str),
    BudgetSpent { error: &'a ApiError, is_ready: bool },
    NewAddress,
    Paused,
    NoManagedFields,
    Waived(Waiver),
    StoredPolicy,
    BootstrapSkipped,
}

impl Warn<'_> {
    pub fn about(self, target: &ObjectRef) -> Notice {
        let (code, message) = match self {
            Self::ClaimsStayLarge { template, size } => {
                ("claims-stay-large", format!("some {template:?} claims are larger than {size}, and stay so"))
            }
            Self::ClaimsKept { template } => {
                ("claims-kept", format!("the {template:?} claims are no longer used; they are kept, with their data"))
            }
            Self::ClaimNeedsRestart => {
                ("claim-needs-restart", "its file system may not grow until the pod that uses it restarts".into())
            }
            Self::Outage { members } => (
                "outage",
                match members {
                    1 => "it has one member, so it is down while that restarts".into(),
                    _ => "it has two members, so it has no majority while one restarts".into(),
                },
            ),
            Self::QuorumReadiness => (
                "ordered-ready",
                "OrderedReady starts a pod only when the one before is ready, so if readiness needs a quorum, \
                 the set can't start from nothing; podManagementPolicy: Parallel can"
                    .into(),
            ),
            Self::CanaryUnpinned => (
                "canary-unpinned",
                "a new set knows no old revision, so a pod below the partition that restarts gets the canary's template".into(),
            ),
            Self::StaleConfiguration { users } => (
                "config-without-restart",
                format!("changes, but the pods of {users} will not restart and may keep the old values"),
            ),
            Self::Kept(why) => ("kept", format!("is not deleted, as {why}")),
            Self::NotPruned => {
                let why = "pruning needs --app or a StatefulApp, and no --no-prune";
                ("not-pruned", format!("is not in the manifests, and stays: {why}"))
            }
            Self::Cascade(Loss::Certain(holder)) => {
                ("kept", format!("is not deleted, as {holder} would go with it, and so would its data"))
            }
            Self::Cascade(Loss::Possible(read)) => {
                let way_out = "grant that, or waive owners-known";
                ("kept", format!("is not deleted, as a claim may go with it: the right to {read} is missing; {way_out}"))
            }
            Self::MostIsPruned { pruned, of } => (
                "most-is-pruned",
                format!("{pruned} of its {of} objects are deleted; check for a missing -f or -R, or pass --no-prune"),
            ),
            Self::FolderSkipped(folder) => {
                ("folder-skipped", format!("the folder {folder} has manifests, and is not read without -R"))
            }
            Self::ClaimReused => (
                "claim-reused",
                "is used again; if its member had left the cluster, the outdated keys on it are dropped before it joins"
                    .into(),
            ),
            Self::HookOwed { hook, is_missing } => {
                let state = match hook {
                    Hook::Resume => "is left as it was after its handover, such as in maintenance",
                    Hook::Undrain => "is left drained, in whole or in part",
                    Hook::Forget => "has left, and its cluster has not been told to forget it",
                    _ => "has yet to share out its data",
                };
                let way_out = match is_missing {
                    true => format!("the policy has no such hook: see to it by hand, and waive {} once", hook.rule()),
                    false => format!("it runs in the next apply that does not waive {}", hook.rule()),
                };
                ("hook-owed", format!("{state}, as the hook {hook} has not run; {way_out}"))
            }
            Self::DebtsForgotten => (
                "hook-owed",
                "has hooks that are still owed, and is deleted: a member that comes back on its claim may be left drained or in maintenance"
                    .into(),
            ),
            Self::LeftDrained => {
                ("left-drained", "is to stay after all, and its adapter has no hook undrain: undo its drain by hand".into())
            }
            Self::HookSkipped(hook) => ("hook-skipped", format!("is a {hook} hook, and is skipped")),
            Self::BudgetSpent { error, is_ready } => {
                let way_out = "; unhealthyPodEvictionPolicy: AlwaysAllow would let a pod that is not ready go";
                ("disruption-budget", format!("no pod can be evicted at present: {error}{}", if is_ready { "" } else { way_out }))
            }
            Self::NewAddress => ("new-address", "is replaced, so its load balancer and address may be too".into()),
            Self::Paused => ("paused", "is paused, so its pods are not replaced until it is resumed".into()),
            Self::NoManagedFields => (
                "no-managed-fields",
                "the state has no managedFields, so removed fields are guessed; save it with --show-managed-fields".into(),
            ),
            Self::Waived(rule) => ("waived", format!("the rule {rule} is waived")),
            Self::StoredPolicy => (
                "stored-policy",
                "is not in the manifests, so the last one applied still holds; one with an empty spec would end it".into(),
            ),
            Self::BootstrapSkipped => {
                ("bootstrap-skipped", "does not run, as its sets or their claims are there already".into())
            }
        };
        Notice { code, target: target.clone(), message, rule: None, quotes_cluster: false }
    }
}
