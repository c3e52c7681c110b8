//! The desired state of each command that has no manifests.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::export::live_manifest;
use super::target::{Found, Target};
use crate::input::desired::{Aim, Desired};
use crate::input::orders::{Resize, Resumption};
use crate::k8s::error::InputError;
use crate::k8s::json::Json;
use crate::k8s::object::{Object, ObjectRef, POD, SET};
use crate::k8s::pod::crashes;
use crate::k8s::quantity::Quantity;
use crate::k8s::request::Request;
use crate::k8s::statefulset::Spec;
use crate::policy::Policy;
use crate::state::observed::Observed;
use crate::state::record::{PAUSED_ANNOTATION, Record, pause_of};
use crate::state::wish::wanted_spec;

/// An application as it is, from which a command's desired state is made.
pub struct Present<'a> {
    pub(super) desired: &'a Desired,
    pub(super) observed: &'a Observed,
    pub(super) record: Record,
}

impl<'a> Present<'a> {
    /// `desired` changes nothing, and `observed` is for it.
    pub fn new(desired: &'a Desired, observed: &'a Observed) -> Self {
        let record = Record::read(&desired.app, observed).ok().flatten().unwrap_or_default();
        Self { desired, observed, record }
    }

    pub(super) fn policy(&self) -> Policy {
        let stored = || self.record.policy.as_ref().map(|stored| &stored.declared);
        self.desired.document.as_ref().or_else(stored).cloned().unwrap_or_default()
    }

    /// Whether it is only there for one command on a set that is nobody's.
    pub fn is_temporary(&self) -> bool {
        self.desired.orders.is_temporary || self.record.is_temporary
    }

    /// Whether another tool deploys its sets, and a controller carries that out.
    pub fn is_guard(&self) -> bool {
        self.policy().guard && !self.is_temporary()
    }

    /// Whether a resource in the cluster describes it.
    pub fn has_a_controller(&self) -> bool {
        self.record.instance.is_some()
    }

    /// Whether a roll has begun, and not ended.
    pub fn is_in_a_roll(&self) -> bool {
        !self.record.roll.is_empty()
    }

    /// The object, or what it was before a recreate began.
    pub(super) fn object(&self, id: &ObjectRef) -> Option<Object> {
        let live = self.observed.get(id).filter(|live| !live.is_terminating());
        let previous = self.record.previous().filter(|old| old.id() == id && id.is(SET));
        previous.filter(|old| live.is_none_or(|live| live.uid() == old.uid())).or(live.cloned())
    }

    fn sets(&self) -> Vec<Object> {
        let (policy, namespace) = (self.policy(), self.desired.app.namespace());
        let guarded = policy.sets.iter().filter(|_| policy.guard).map(|set| ObjectRef::of(SET, namespace, &*set.name));
        let ids: BTreeSet<_> = self.record.inventory.iter().filter(|id| id.is(SET)).cloned().chain(guarded).collect();
        ids.iter().filter_map(|id| self.object(id)).collect()
    }

    fn find(&self, target: &Target<'_>) -> Result<Found, InputError> {
        let place = match self.is_temporary() {
            true => "beside the first; name sets that stsplan does not manage one at a time".into(),
            false => format!("in the application {}", self.desired.app.name()),
        };
        target.among(&self.sets(), &place)
    }

    fn touching(&self, sets: impl IntoIterator<Item = ObjectRef>) -> Desired {
        let mut desired = self.desired.clone();
        desired.orders.only_sets = Some(sets.into_iter().collect());
        desired
    }

    /// With these sets' and members' pods replaced, unless a restart of some of them is still to be finished.
    pub fn restarting(&self, targets: &[Target<'_>]) -> Result<Desired, InputError> {
        let (mut sets, mut pods) = (Vec::new(), BTreeSet::<String>::new());
        for target in targets {
            let Found { set, member } = self.find(target)?;
            let all = self.observed.objects.numbered(POD, &set.id().namespace, &set.id().name);
            let named = all.iter().filter(|(ordinal, _)| member.is_none_or(|member| member == *ordinal));
            pods.extend(named.map(|(_, pod)| pod.uid().into()));
            sets.push(set.id().clone());
        }
        if self.record.notes.values().any(|notes| !notes.restart.is_disjoint(&pods)) {
            pods.clear();
        }
        Ok(Desired { aim: Aim::Restart { pods }, ..self.touching(sets) })
    }

    /// With another member in the lead than this one.
    pub fn handing_over(&self, pod: &Target<'_>) -> Result<Desired, InputError> {
        let Found { set, member } = self.find(pod)?;
        let ObjectRef { namespace, name, .. } = set.id();
        let not_a_pod =
            || InputError::new(format!("{name} is a StatefulSet; name its leader's pod, which `status` shows"));
        let mut desired = self.touching([]);
        desired.orders.handover =
            Some(ObjectRef::of(POD, namespace, format!("{name}-{}", member.ok_or_else(not_a_pod)?)));
        Ok(desired)
    }

    /// With this set's claims and claim templates grown. Each size is `SIZE` or `TEMPLATE=SIZE`.
    pub fn resizing(&self, target: &Target<'_>, sizes: &[String]) -> Result<Desired, InputError> {
        let Found { set, member } = self.find(target)?;
        if member.is_some() {
            return Err(InputError::new(format!(
                "all members' volumes grow together; name their set, {}",
                set.id().name
            )));
        }
        let mut resize = Resize { set: set.id().clone(), sizes: BTreeMap::new() };
        for text in sizes {
            let (template, size) = parse_size(text, &set)?;
            if resize.sizes.insert(template.clone(), size).is_some() {
                return Err(InputError::new(format!("the claim template {template} is given two sizes")));
            }
        }
        Ok(self.resizing_to(resize))
    }

    fn resizing_to(&self, resize: Resize) -> Desired {
        let mut desired = self.touching([resize.set.clone()]);
        if self.policy().guard {
            desired.aim = Aim::Converge { prune: false };
        } else if let Some(set) = self.object(&resize.set) {
            let mut manifest = live_manifest(&set, &self.record);
            resize.apply_to(&mut manifest);
            desired.objects.extend(Object::new(manifest).map(|manifest| (resize.set.clone(), manifest)));
        }
        desired.orders.resize = Some(resize);
        desired
    }

    /// For a resize of a guarded set: the write that asks the webhook for it, as its deploy tool would.
    pub fn wish_for(&self, resizing: &Desired) -> Option<Request> {
        let resize = resizing.orders.resize.as_ref().filter(|_| self.is_guard())?;
        let set = self.observed.get(&resize.set)?;
        let mut wanted = json!({"spec": wanted_spec(set.json())});
        resize.apply_to(&mut wanted);
        let templates = wanted.remove(&["spec", "volumeClaimTemplates"]);
        let mut request = Request::patch(set, json!({"spec": {"volumeClaimTemplates": templates}}));
        request.body.remove(&["metadata", "resourceVersion"]);
        Some(request)
    }

    /// The same resize, for a guarded set whose controller has no webhook to take a wish.
    pub fn without_its_guard(resizing: &Desired) -> Result<Desired, InputError> {
        let Some(resize) = resizing.orders.resize.clone() else { return Ok(resizing.clone()) };
        let mut desired = Desired { aim: Aim::Converge { prune: false }, ..Desired::temporary(&resize.set)? };
        desired.orders.resize = Some(resize);
        Ok(desired)
    }

    /// The write that pauses it. `None` if it is paused already.
    pub fn pausing(&self, who: &str) -> Option<Request> {
        let record = self.observed.get(&self.desired.app.record()).filter(|_| self.pause().is_none())?;
        let mut request = Request::patch(record, json!({"metadata": {"annotations": {PAUSED_ANNOTATION: who}}}));
        request.body.remove(&["metadata", "resourceVersion"]);
        Some(request)
    }

    /// Who has paused it by hand.
    pub fn pause(&self) -> Option<&str> {
        pause_of(&self.desired.app, self.observed)
    }

    /// What an unfinished `resize`, `replace` or `restart` has left to do.
    pub fn unfinished_command(&self) -> Option<Desired> {
        if let Some(resize) = &self.record.resize {
            return Some(self.resizing_to(resize.clone()));
        }
        let is_unfinished = !self.record.replacing.is_empty() || self.record.has_restarts_due() || self.is_temporary();
        is_unfinished.then(|| Desired { replace: self.record.replacing.clone(), ..self.desired.clone() })
    }

    /// With no set touched, but for what is half done in it.
    pub fn left_alone(&self) -> Desired {
        self.touching([])
    }

    /// `goal`, past the pause that there is now.
    pub fn unpausing(&self, mut goal: Desired) -> Desired {
        goal.orders.resumption.pause = self.pause().map(String::from);
        goal
    }

    /// `goal`, past the pause, the canary and the crashes that there are now.
    pub fn resuming(&self, mut goal: Desired) -> Desired {
        let roll = &self.record.roll;
        let canary = roll.pods.first().filter(|_| roll.has_all_canaries(&self.policy(), self.observed));
        goal.orders.resumption = Resumption {
            pause: self.pause().map(String::from),
            canary: canary.map(|old| old.uid.clone()),
            crashes: roll.crashed(self.observed).map(|pod| (pod.uid().into(), crashes(pod))).collect(),
        };
        goal
    }

    /// With what is half done finished or undone, and the rest of a `restart`, a `replace` or a `resize` given up.
    pub fn aborting(&self) -> Desired {
        let mut desired = Desired { is_recovery: true, ..self.desired.clone() };
        desired.orders.is_abort = true;
        // A set that a resize has made anew is still held, and only a manifest can let it go.
        let resized = self.record.resize.as_ref().and_then(|resize| self.observed.get(&resize.set));
        let is_new = |set: &&Object| self.record.previous().is_none_or(|old| old.uid() != set.uid());
        if let Some(set) = resized.filter(is_new).filter(|_| !self.policy().guard) {
            desired.objects.extend(Object::new(live_manifest(set, &self.record)).map(|it| (set.id().clone(), it)));
        }
        desired
    }
}

/// The template's name, and its size.
fn parse_size(text: &str, set: &Object) -> Result<(String, String), InputError> {
    let (id, templates) = (set.id(), Spec::parse(set.body()).templates);
    let names: Vec<_> = templates.iter().map(|template| &*template.name).collect();
    let (template, size) = match (text.split_once('='), &names[..]) {
        (_, []) => {
            return Err(InputError::new(format!(
                "{id} has no claim template; grow the PVC that it mounts with kubectl"
            )));
        }
        (Some((template, size)), _) if names.contains(&template) => (template, size),
        (None, [only]) => (*only, text),
        (Some(_) | None, _) => {
            let cause =
                format!("{text:?}: give TEMPLATE=SIZE, where {id} has the claim templates {}", names.join(", "));
            return Err(InputError::new(cause));
        }
    };
    // `20` is 20 bytes and `500m` half of one, which nobody means.
    match Quantity::parse(size).filter(|quantity| quantity.bytes() >= 1000) {
        Some(_) => Ok((template.into(), size.trim().into())),
        None => Err(InputError::new(format!("{size:?} is not a size; give one such as 20Gi or 500Mi"))),
    }
}
