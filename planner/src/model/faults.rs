//! What can go wrong in a trial.

use std::fmt;

use serde_json::{Value, json};

use super::World;
use super::database::DATABASE;
use crate::json::Json;
use crate::object::{CONFIG_MAP, Object, POD, SET};
use crate::record::RECORD_LABEL;
use crate::request::{Request, Verb};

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
        })
    }
}

impl World {
    /// Lets a fault strike the cluster. Returns its victim, if it is that kind of fault and finds one.
    pub(super) fn suffer(&mut self, fault: Fault) -> Option<Object> {
        let (kind, number) = match fault {
            Fault::PodFails(number) | Fault::PodDeleted(number) => (POD, number),
            Fault::OutsideScale(number) | Fault::OutsideImage(number) | Fault::OutsideAnnotation(number) => {
                (SET, number)
            }
            Fault::OutsideDeletion(number) => (CONFIG_MAP, number),
            Fault::LeaderMoves(number) | Fault::Silence(number) => (DATABASE, number),
            _ => return None,
        };
        let mut candidates = self.all(kind);
        candidates.retain(|object| !object.is_terminating() && object.label(RECORD_LABEL).is_none());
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
            Fault::Silence(_) => drop(self.set_silence(&victim, true)),
            _ => self.delete(&victim, None),
        }
        Some(victim)
    }
}
