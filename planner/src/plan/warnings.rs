//! Each warning, with its code.

use super::notice::{Finding, Notice};
use crate::k8s::object::ObjectRef;
use crate::k8s::quantity::Quantity;
use crate::k8s::request::ApiError;
use crate::policy::AdapterName;
use crate::policy::hook::Hook;
use crate::policy::waiver::Waiver;
use crate::state::cascade::Loss;

pub(crate) enum Warn<'a> {
    ClaimsStayLarge { template: &'a str, size: &'a Quantity },
    ClaimsKept { template: &'a str },
    ClaimNeedsRestart,
    ClaimsOfOtherClass { template: &'a str, class: &'a str, wanted: &'a str },
    ClaimsKeepAttributes { template: &'a str },
    GoesFirst { successor: &'a ObjectRef, needs: &'a str },
    EndpointsLost { workload: &'a ObjectRef, loss: EndpointLoss },
    StillNeeded { user: &'a ObjectRef },
    LeftUndrained { is_cleared: bool },
    Unhealthy(String),
    ControllerOwned,
    Server(String),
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
    HookNotRun { hook: Hook, is_missing: bool },
    HooksForgotten,
    LeftDrained,
    HookSkipped(&'a str),
    BudgetSpent { error: &'a ApiError, is_ready: bool },
    NewAddress,
    Paused,
    NoManagedFields,
    Waived(Waiver),
    StoredPolicy,
    BootstrapSkipped,
    DataLost { claims: String, why: &'a str },
    StaysDrained,
    NothingToReplace { uid: &'a str },
    ColdCopy,
    OldVolumeKept,
    NoBudget { quorum: &'a str },
    NoNode { node: &'a str },
    NoAdapter { application: &'a str, adapter: AdapterName },
    JoinsItself,
    LateCrash,
    NotLeader,
    StaysHeld,
    ManifestBehind { source: String, template: &'a str, size: &'a str },
}

/// Which pods a Service does not select.
#[derive(Clone, Copy)]
pub(crate) enum EndpointLoss {
    UntilReplaced,
    BelowPartition,
    ForGood,
}

impl Warn<'_> {
    pub fn about(self, target: &ObjectRef) -> Finding {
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
            Self::ClaimsOfOtherClass { template, class, wanted } => (
                "claims-differ",
                format!("some {template:?} claims have the storage class {class:?}, and not their template's {wanted:?}; they stay so, unless claims.whenChanged moves them"),
            ),
            Self::ClaimsKeepAttributes { template } => (
                "claims-differ",
                format!("the {template:?} claims keep their volumeAttributesClassName, as that can be changed but not removed"),
            ),
            Self::GoesFirst { successor, needs } => {
                ("outage", format!("is deleted before {successor} is there to take over, as both need {needs}"))
            }
            Self::EndpointsLost { workload, loss } => (
                "outage",
                match loss {
                    EndpointLoss::UntilReplaced => format!(
                        "selects no pod of {workload} until its new pods are up; to avoid this, change the selector in an apply of its own, to labels that old and new pods share"
                    ),
                    EndpointLoss::BelowPartition => format!("will not select the pods of {workload} that are below its partition"),
                    EndpointLoss::ForGood => format!("will select no pod of {workload}, and none of any other workload in the manifests"),
                },
            ),
            Self::StillNeeded { user } => {
                ("kept", format!("is not deleted yet, as pods of {user} may need it in order to start"))
            }
            Self::LeftUndrained { is_cleared } => {
                let way_out = if is_cleared {
                    "its cluster is told to forget it once the other members are ready; if they can't be, scale the set back up"
                } else {
                    "scale the set back up and let stsplan remove it, or see to it by hand and waive drain once"
                };
                ("left-undrained", format!("was removed with no drain, as by an autoscaler or kubectl scale; {way_out}"))
            }
            Self::Unhealthy(why) => ("cluster-unhealthy", format!("the application is not healthy: {why}")),
            Self::ControllerOwned => (
                "controller-owned",
                "is kept by a controller, which will undo whatever is done here; change its resource in the cluster instead".into(),
            ),
            Self::Server(words) => ("server-warning", format!("the server warns: {words}")),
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
            Self::HookNotRun { hook, is_missing } => {
                let state = match hook {
                    Hook::Resume => "is left as it was after its handover, such as in maintenance",
                    Hook::Undrain => "is left drained, in whole or in part",
                    Hook::Forget => "has left, and its cluster has not been told to forget it",
                    _ => "has yet to share out its data",
                };
                let way_out = if is_missing { format!("the policy has no such hook: see to it by hand, and waive {} once", hook.rule()) } else { format!("it runs in the next apply that does not waive {}", hook.rule()) };
                ("hook-owed", format!("{state}, as the hook {hook} has not run; {way_out}"))
            }
            Self::HooksForgotten => (
                "hook-owed",
                "has hooks that are still owed, and is deleted: a member that comes back on its claim may be left drained or in maintenance"
                    .into(),
            ),
            Self::LeftDrained => {
                ("left-drained", "is to stay after all, and its adapter has no hook undrain: undo its drain by hand".into())
            }
            Self::HookSkipped(hook) => ("hook-skipped", format!("is a {hook} hook, and is skipped")),
            Self::BudgetSpent { error, is_ready } => {
                let way_out = "; unhealthyPodEvictionPolicy: AlwaysAllow would let a pod that is not ready go, as would waiving disruption-budget";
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
            Self::DataLost { claims, why } => (
                "data-lost",
                format!("starts without all that is in {claims}, and nothing shows that the data is elsewhere: {why}; the old volumes are kept"),
            ),
            Self::StaysDrained => {
                ("left-drained", "is drained, and its adapter has no hook join or undrain: bring it back by hand".into())
            }
            Self::NothingToReplace { uid } => {
                ("replace-done", format!("has no claim with the UID {uid}, so its entry under replace does nothing and can go"))
            }
            Self::ColdCopy => (
                "outage",
                "has ReadWriteOncePod volumes, which no other pod can read, so each member is down for its whole copy".into(),
            ),
            Self::OldVolumeKept => ("kept", "has a volume that a member was moved from, and is not deleted".into()),
            Self::NoBudget { quorum } => (
                "no-disruption-budget",
                format!("votes in the quorum {quorum:?} and has no PodDisruptionBudget, so a node drain may evict its members all at once; add one with maxUnavailable: 1"),
            ),
            Self::NoNode { node } => (
                "no-node",
                format!("may stay Pending once it restarts: neither its node {node} nor any other takes it, by cordons, taints, selectors and its volumes' affinity"),
            ),
            Self::NoAdapter { application, adapter } => (
                "no-adapter",
                format!("looks like {application}, and has no adapter, so only its pods' readiness is asked; `stsplan init -f PATH` prints a policy with the adapter {}", serde_json::json!(adapter)),
            ),
            Self::JoinsItself => (
                "joins-itself",
                "has an image whose own scripts add its members, and the adapter would add them too; put join under spec.waive".into(),
            ),
            Self::LateCrash => (
                "late-crash",
                "a version that crashes some time after it turns ready would reach every member; --soak 2m or --canary 1 would catch it".into(),
            ),
            Self::NotLeader => ("not-leader", "does not lead, so it has nothing to hand over".into()),
            Self::StaysHeld => (
                "stays-held",
                "keeps the updateStrategy that holds its roll, as a member is outdated or not ready; the next apply gives it its own".into(),
            ),
            Self::ManifestBehind { source, template, size } => (
                "manifest-behind",
                format!("set the size of the claim template {template:?} to {size} in {source} too, or its next deploy asks for the old size"),
            ),
            Self::BootstrapSkipped => {
                ("bootstrap-skipped", "does not run, as its sets or their claims are there already".into())
            }
        };
        Finding::Warning(Notice::new(code, target, message))
    }
}
