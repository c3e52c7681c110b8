//! Each refusal, with its code, its cause and its remedy.

use super::notice::{Finding, Refusal};
use crate::k8s::object::{ObjectRef, SET};
use crate::k8s::quantity::Quantity;
use crate::k8s::request::ApiError;
use crate::policy::Quorum;
use crate::state::cascade::Loss;
use crate::state::record::Unreadable;

pub(crate) enum Refuse<'a> {
    ClaimShrink { from: &'a Quantity, to: &'a Quantity },
    ClassCannotExpand { class: &'a str, why: &'a str },
    ClaimSetting { setting: VolumeSetting, from: String, to: String },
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
    BudgetNeverAllows { budget: &'a str },
    BudgetsOverlap { budgets: Vec<&'a str> },
    Unfinished,
    ControllerOwned,
    DataNotElsewhere { why: &'a str, can_copy: bool },
    BlockCopy,
    Unmeasurable,
    ClassMissing(&'a str),
    NoRightToVolumes(String),
    CopierNotAdmitted(String),
    QuotaTooSmall { quota: &'a str, resource: &'a str, short_by: String },
    OnlyGuarded,
    GuardedTwice(&'a str),
    BadWish,
    NeedsWebhook { has_wish: bool },
    RetentionAgainstPolicy,
    CannotHandOver(&'a str),
}

pub(crate) enum VolumeSetting {
    Class,
    AccessModes,
    Mode,
}

const MIGRATE: &str = "restore the old value, or make a new StatefulSet and move the data to it";

/// The way to other volumes. A claim that has a manifest of its own is no member's, and has none of ours.
fn by_moving(target: &ObjectRef) -> &'static str {
    if target.is(SET) {
        "set claims.whenChanged in the set's policy: Copy moves the files, and Resync refills each member from the others"
    } else {
        "move the data to a new claim"
    }
}

impl Refuse<'_> {
    pub fn at(self, target: &ObjectRef, field: impl Into<String>) -> Finding {
        let (code, message, remedy): (_, String, String) = match self {
            Self::ClaimShrink { from, to } => (
                "claim-shrink",
                format!("a volume can't shrink from {from} to {to}"),
                format!("ask for {from} or more, or {}", by_moving(target)),
            ),
            Self::ClassCannotExpand { class, why } => (
                "class-cannot-expand",
                format!("the volume can't grow, as storage class {class:?} {why}"),
                format!(
                    "keep the old size, set allowVolumeExpansion on the class if its driver can grow volumes, or {}",
                    by_moving(target)
                ),
            ),
            Self::ClaimSetting { setting, from, to } => {
                let moving = format!("restore the old value, or {}", by_moving(target));
                let (code, what, remedy) = match setting {
                    VolumeSetting::Class => ("claim-class-change", "storage class", moving),
                    VolumeSetting::AccessModes => ("claim-access-mode-change", "access modes", moving),
                    VolumeSetting::Mode => ("claim-volume-mode-change", "volume mode", MIGRATE.into()),
                };
                (code, format!("the {what} of existing volumes can't change from {from} to {to}"), remedy)
            }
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
                "delete the claim if no pod has it yet, scale that member away, or remove the annotation stsplan.dev/retired if the data is good".into(),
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
            Self::BudgetNeverAllows { budget } => (
                "disruption-budget",
                format!("its pods have to restart, and PodDisruptionBudget/{budget} can never allow an eviction"),
                "let the budget allow one, or waive disruption-budget to delete the pods past it, one at a time".into(),
            ),
            Self::BudgetsOverlap { budgets } => (
                "disruption-budget",
                format!(
                    "its pods have to restart, and none can be evicted under several PodDisruptionBudgets: {}",
                    budgets.join(", ")
                ),
                "remove all but one, or waive disruption-budget to delete the pods past them, one at a time".into(),
            ),
            Self::Unfinished => (
                "unfinished",
                "a change is half done, and no other tool would finish it safely".into(),
                "apply the manifests to the end first, or the old ones".into(),
            ),
            Self::ControllerOwned => (
                "other-owner",
                "the application is kept by a controller".into(),
                "delete its StatefulApp with deletionPolicy: Orphan first".into(),
            ),
            Self::DataNotElsewhere { why, can_copy } => (
                "data-elsewhere",
                format!("it would get empty volumes, and nothing shows that its data is elsewhere: {why}"),
                format!(
                    "{}, or waive data-elsewhere to start without that data",
                    if can_copy { "use claims.whenChanged: Copy" } else { "mend that" }
                ),
            ),
            Self::BlockCopy => (
                "cannot-copy",
                "a block volume has no files to copy".into(),
                "use claims.whenChanged: Resync, or restore the old value".into(),
            ),
            Self::Unmeasurable => (
                "cannot-copy",
                "no other pod can mount a ReadWriteOncePod volume, so there is no telling whether its data fits a smaller one"
                    .into(),
                "move it to ReadWriteOnce at its present size first, or use claims.whenChanged: Resync".into(),
            ),
            Self::ClassMissing(class) => (
                "not-found",
                format!("there is no storage class {class:?}, so a member would give up its volumes and get no others"),
                "correct the name, or create the class first".into(),
            ),
            Self::NoRightToVolumes(cause) => (
                "forbidden",
                format!("a move binds the member's PersistentVolumes to other claims: {cause}"),
                "grant the rights to list, watch and patch persistentvolumes, which the controller's ClusterRole stsplan-moves has".into(),
            ),
            Self::CopierNotAdmitted(cause) => (
                "cannot-copy",
                format!("the server rejects the pod that would copy its volumes: {cause}"),
                "let it in, or set claims.copyImage if the image is the cause".into(),
            ),
            Self::QuotaTooSmall { quota, resource, short_by } => (
                "forbidden",
                format!("the old volumes are kept beside the new, and for that ResourceQuota/{quota} is {short_by} short of {resource}"),
                "raise the quota until the old volumes have been deleted".into(),
            ),
            Self::OnlyGuarded => (
                "guarded",
                "it is a guard, and its sets belong to the tool that deploys them".into(),
                "uninstall them with that tool; to stop guarding them, delete the StatefulApp".into(),
            ),
            Self::GuardedTwice(other) => ("other-owner", format!("it is looked after by StatefulApp/{other}"), "name it in only one of the two".into()),
            Self::BadWish => (
                "bad-wish",
                "its annotation stsplan.dev/wish has been edited, or is from a later stsplan".into(),
                "deploy the set again, with its updateStrategy spelled out".into(),
            ),
            Self::NeedsWebhook { has_wish: false } => (
                "needs-webhook",
                "Kubernetes would roll the set past every gate, as the controller has no webhook to hold it".into(),
                "set its updateStrategy to OnDelete, or install the controller with --webhook".into(),
            ),
            Self::NeedsWebhook { has_wish: true } => (
                "needs-webhook",
                "it has a wish, and without the webhook there is no telling who wrote that".into(),
                "install the controller with --webhook, or remove the annotation stsplan.dev/wish and deploy the set again".into(),
            ),
            Self::RetentionAgainstPolicy => (
                "guarded",
                "the set deletes the claims of members that leave, and the guard's claims.whenScaled keeps them".into(),
                "take one of the two out".into(),
            ),
            Self::CannotHandOver(why) => {
                ("cannot-hand-over", format!("it can't hand over, as {why}"), "restart it instead, or use the application's own tools".into())
            }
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
        Finding::Refusal(Refusal { code, target: target.clone(), field: field.into(), message, remedy })
    }
}
