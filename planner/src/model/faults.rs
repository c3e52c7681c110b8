//! What can go wrong in a trial.

use std::fmt;

use serde_json::{Value, json};

use super::World;
use super::controller::reference;
use super::database::DATABASE;
use super::kubelet::claims_of;
use crate::k8s::json::Json;
use crate::k8s::object::{CLAIM, CONFIG_MAP, Object, ObjectRef, POD, SET};
use crate::k8s::request::{Request, Verb};
use crate::state::procedures::HOLD_FINALIZER;
use crate::state::record::{RECORD_KEY, RECORD_LABEL};

/// Something that happens just before one of the executor's writes. A number picks a pod, a set or an age.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// The executor dies, and is run again.
    Crash,
    /// The executor dies, and is not run again with these manifests.
    Abandon,
    /// The write lands, but its reply is lost.
    LostReply,
    /// The next observation is the cluster as it was this many observations ago.
    StaleRead(u8),
    /// The cluster does all that it can before the write lands, and nobody sees the states between.
    Unobserved,
    /// A pod turns unready for a while.
    PodFails(u8),
    /// A pod is deleted, as by a node's drain.
    PodDeleted(u8),
    /// Someone adds a member to a set.
    OutsideScale(u8),
    /// Someone changes a set's image.
    OutsideImage(u8),
    /// Someone annotates a set. That has to survive.
    OutsideAnnotation(u8),
    /// Someone deletes a ConfigMap.
    OutsideDeletion(u8),
    /// An application elects another leader.
    LeaderMoves(u8),
    /// An application does not answer for a while.
    Silence(u8),
    /// One member serves, but can't be reached for a while.
    Unreachable(u8),
    /// For a while no member says that it leads, though one does.
    LeaderHidden(u8),
    /// An application's hooks fail for a while.
    HooksFail(u8),
    /// For a while a webhook is down, so that no pod or set can be created.
    WebhookDown,
    /// A ConfigMap comes to own a claim, through a custom resource. With an odd number, that can't be read.
    OutsideOwner(u8),
    /// The first release writes the record, and drops the notes that it does not know.
    FirstRelease,
    /// For a while every new volume is full before a copy to it has ended.
    CopiesFail,
    /// Someone takes our finalizer off a member's pod.
    FinalizerRemoved,
    /// The tool that deploys guarded sets applies its manifests again.
    Sync,
    /// Once the Lease is free, the eviction of every pod is asked for. Of those let through, a few never come.
    Drain(u8),
    /// For a while Prometheus has no data.
    NoMetrics,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Crash => "the executor is killed, and run again",
            Self::Abandon => "the executor is killed",
            Self::LostReply => "the next write's reply is lost",
            Self::StaleRead(_) => "the next observation is stale",
            Self::Unobserved => "the cluster moves on unobserved",
            Self::PodFails(_) => "a pod fails",
            Self::PodDeleted(_) => "a pod is deleted",
            Self::OutsideScale(_) => "someone scales a set up",
            Self::OutsideImage(_) => "someone changes a set's image",
            Self::OutsideAnnotation(_) => "someone annotates a set",
            Self::OutsideDeletion(_) => "someone deletes a ConfigMap",
            Self::LeaderMoves(_) => "the leader changes",
            Self::Silence(_) => "the application stops answering",
            Self::Unreachable(_) => "a member can't be reached",
            Self::LeaderHidden(_) => "no member says that it leads",
            Self::HooksFail(_) => "the application's hooks fail",
            Self::WebhookDown => "a webhook is down",
            Self::OutsideOwner(_) => "a ConfigMap comes to own a claim",
            Self::FirstRelease => "the first release writes the record",
            Self::CopiesFail => "copies fail",
            Self::FinalizerRemoved => "someone removes a pod's finalizer",
            Self::Sync => "the tool syncs again",
            Self::Drain(_) => "a node is drained",
            Self::NoMetrics => "Prometheus has no data",
        })
    }
}

impl Fault {
    /// Whether it lasts until the world is healed.
    pub(super) fn lasts(self) -> bool {
        use Fault::{CopiesFail, HooksFail, LeaderHidden, NoMetrics, PodFails, Silence, Unreachable, WebhookDown};
        matches!(
            self,
            PodFails(_)
                | Silence(_)
                | Unreachable(_)
                | LeaderHidden(_)
                | HooksFail(_)
                | WebhookDown
                | CopiesFail
                | NoMetrics
        )
    }
}

/// The kind of the custom resource that nobody may read.
pub(super) const HIDDEN_KIND: &str = "HiddenTenant";

impl World {
    /// Lets a fault strike the cluster. Returns its victim, if it is that kind of fault and finds one.
    pub(super) fn suffer(&mut self, fault: Fault) -> Option<Object> {
        let (kind, number) = match fault {
            Fault::PodFails(number) | Fault::PodDeleted(number) => (POD, number),
            Fault::OutsideScale(number) | Fault::OutsideImage(number) | Fault::OutsideAnnotation(number) => {
                (SET, number)
            }
            Fault::OutsideDeletion(number) | Fault::OutsideOwner(number) => (CONFIG_MAP, number),
            Fault::LeaderMoves(number)
            | Fault::Silence(number)
            | Fault::Unreachable(number)
            | Fault::LeaderHidden(number)
            | Fault::HooksFail(number) => (DATABASE, number),
            Fault::WebhookDown | Fault::CopiesFail | Fault::NoMetrics => (SET, 0),
            Fault::FinalizerRemoved => return self.remove_finalizer(),
            Fault::FirstRelease => return self.downgrade_record(),
            _ => return None,
        };
        let mut candidates = self.all(kind);
        candidates.retain(|object| !object.is_terminating() && object.label(RECORD_LABEL).is_none());
        // To delete an owner would lose data by no doing of ours.
        candidates.retain(|object| kind != CONFIG_MAP || !self.state.objects.iter().any(|it| it.is_owned_by(object)));
        let victim = candidates.get(usize::from(number) % candidates.len().max(1))?.clone();
        let mut patch =
            |patch: Value| self.send_as("outsider", &Request::new(Verb::Patch, victim.id().clone(), patch)).ok();
        match fault {
            Fault::OutsideScale(_) => drop(patch(json!({"spec": {"replicas": victim.spec()["replicas"].int() + 1}}))?),
            Fault::OutsideAnnotation(_) => drop(patch(json!({"metadata": {"annotations": {"outsider": "was here"}}}))?),
            Fault::OutsideImage(_) => {
                let mut containers = victim.spec()["template"]["spec"]["containers"].clone();
                containers.get_mut(0)?.put(&["image"], "outsider:1");
                patch(json!({"spec": {"template": {"spec": {"containers": containers}}}}))?;
            }
            Fault::PodFails(_) => self.fail_pod(victim.id()),
            Fault::LeaderMoves(choice) => self.move_leader(&victim, choice.into()),
            Fault::Silence(_) | Fault::Unreachable(_) | Fault::LeaderHidden(_) | Fault::HooksFail(_) => {
                self.afflict(&victim, fault);
            }
            Fault::WebhookDown => self.is_webhook_down = true,
            Fault::NoMetrics => self.has_no_metrics = true,
            Fault::CopiesFail => self.do_copies_fail = true,
            Fault::OutsideOwner(number) => {
                self.hang_claim_on(&victim, if number % 2 == 0 { "Tenant" } else { HIDDEN_KIND })
            }
            _ => self.delete(&victim, None),
        }
        Some(victim)
    }

    fn hang_claim_on(&mut self, object: &Object, kind: &str) {
        let (namespace, name) = (&object.id().namespace, format!("tenant{}", self.version));
        let mut owner = Some(object.clone());
        for id in [ObjectRef::new("example.com/v1", kind, namespace, &*name), ObjectRef::of(CLAIM, namespace, &*name)] {
            let mut json = id.skeleton();
            json.put(&["metadata", "ownerReferences"], owner.map(|owner| json!([reference(&owner)])));
            owner = self.store(json);
        }
    }

    /// Once a claim has gone, whoever does this may start the member on an empty one, and nothing can stop that.
    fn remove_finalizer(&mut self) -> Option<Object> {
        let has_its_claims = |pod: &Object| claims_of(pod).all(|claim| self.is_mountable(&claim));
        let pod = self.all(POD).into_iter().find(|pod| pod.has_finalizer(HOLD_FINALIZER) && has_its_claims(pod))?;
        self.edit(pod.id(), |json| drop(json.remove(&["metadata", "finalizers"])));
        Some(pod)
    }

    fn downgrade_record(&mut self) -> Option<Object> {
        let record = self.all(CONFIG_MAP).into_iter().find(|it| it.label(RECORD_LABEL).is_some())?;
        let mut contents: Value = serde_json::from_str(record.json()["data"][RECORD_KEY].text()).ok()?;
        let mut notes = contents["notes"].as_object_mut()?.values_mut();
        notes.by_ref().for_each(|notes| drop(notes.remove(&["undrained"])));
        self.edit(record.id(), |json| json.put(&["data", RECORD_KEY], contents.to_string()));
        Some(record)
    }
}
