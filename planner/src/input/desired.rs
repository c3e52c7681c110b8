//! What an application should become.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::digest::Digest;
use super::guard::Guard;
use super::manifests::Manifests;
use super::orders::Orders;
use super::placement::{Known, Placement, defines, infer_name};
use crate::k8s::error::InputError;
use crate::k8s::json::Json;
use crate::k8s::object::{JOB, Kind, Object, ObjectRef};
use crate::planted::Bug;
use crate::policy::Policy;
use crate::policy::app::App;
use crate::policy::document::StatefulApp;
use crate::policy::stored::StoredPolicy;
use crate::policy::timing::Timing;
use crate::policy::waiver::Waiver;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Aim {
    /// Match the manifests.
    Converge {
        prune: bool,
    },
    /// Change no object but a set that is resized, and replace the pods with these UIDs.
    Restart {
        pods: BTreeSet<String>,
    },
    Destroy(Losses),
    /// Leave every object to another tool. `None` picks helm if it has installed any of them, and else kubectl.
    Disown(Option<Heir>),
}

/// The tool that an application is left to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Heir {
    /// Its next upgrade takes over.
    Helm,
    /// Its next apply takes over, on the client's side or the server's.
    Kubectl,
}

/// The claims that a destroy deletes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Losses {
    All,
    ByPolicy,
    ByPolicyWithin(BTreeSet<String>),
}

/// By the name of each pod that is to get empty volumes, the UIDs of its claims, or its own if it has none. It is due
/// for as long as it has one of those.
pub(crate) type Replacements = BTreeMap<String, BTreeSet<String>>;

/// An application and the state that it should reach.
#[derive(Clone, Debug)]
pub struct Desired {
    pub(crate) app: App,
    pub(crate) aim: Aim,
    /// Each carries the application's marks.
    pub(crate) objects: BTreeMap<ObjectRef, Object>,
    /// Hooks that never run here, each with its kind of hook.
    pub(crate) skipped: BTreeMap<ObjectRef, String>,
    pub(crate) skipped_folders: Vec<String>,
    pub(crate) default_namespace: String,
    pub(crate) digest: Digest,
    /// The StatefulApp's policy. Without one, the record's holds.
    pub(crate) document: Option<Policy>,
    /// The policy in force. Until [`Desired::completed`], it has only the waivers of this run.
    pub(crate) policy: Arc<Policy>,
    /// What the record is to say of the policy, from then on.
    pub(crate) to_store: Option<StoredPolicy>,
    pub(crate) instance: Option<String>,
    pub(crate) is_recovery: bool,
    pub(crate) replace: Replacements,
    pub(crate) orders: Orders,
    /// For a guard, `objects` has only the sets that a preview asks about, until an observation completes it.
    pub(crate) guard: Option<Guard>,
}

impl Desired {
    pub(crate) fn place(manifests: &Manifests, placement: &Placement, cluster: Known<'_>) -> Result<Self, InputError> {
        let placed = manifests.place(placement, cluster)?;
        let named = manifests.given_name(placement)?;
        let name = named.map_or_else(|| infer_name(&placed, cluster), |name| Ok(name.into()))?;
        let app = App::new(&name, manifests.home(&placed, placement))?;
        if let Some((document, _)) = manifests.app.as_ref().filter(|_| manifests.is_guard()) {
            let bare = Self::without_manifests(app, Aim::Converge { prune: false });
            let (document, guard) = (Some(document.policy.clone()), Some(Guard::default()));
            return Ok(Self { objects: placed, document, guard, ..bare });
        }
        let policy_error = manifests.app.as_ref().and_then(|(document, origin)| {
            let flaw = document.policy.check_against(&placed).err()?;
            Some(origin.error(Some(&StatefulApp::id("", &document.name)), &flaw))
        });
        let (mut objects, mut skipped) = (BTreeMap::new(), BTreeMap::new());
        for (id, object) in placed {
            if let Ok(Timing::Skipped(hook)) = Timing::of(&object) {
                skipped.insert(id, hook);
                continue;
            }
            let marked = object.into_edited(|json| {
                app.mark(json);
                keep_long_enough(&id, json);
            });
            objects.insert(id, marked);
        }
        if objects.is_empty() {
            return Err(InputError::new("the input holds only hooks that are skipped, and no objects to apply"));
        }
        if let Some(error) = policy_error {
            return Err(error);
        }
        let document = manifests.app.as_ref().map(|(app, _)| app.policy.clone());
        let policy = document.as_ref().filter(|policy| **policy != Policy::default()).map(Policy::to_json);
        let first =
            if Bug::DependsOnOrder.is_planted() { manifests.objects.first().map(|(it, _)| it.json()) } else { None };
        let digest = Digest::of(objects.values().map(Object::json).chain(&policy).chain(first).collect::<Vec<_>>());
        let bare = Self::without_manifests(app, Aim::Converge { prune: named.is_some() && placement.prune });
        let (skipped_folders, default_namespace) = (manifests.skipped_folders.clone(), placement.namespace.clone());
        Ok(Self { objects, skipped, skipped_folders, default_namespace, digest, document, ..bare })
    }

    /// Sets a rule aside for this run. A saved plan fits only the same waivers.
    #[must_use]
    pub fn waiving(mut self, rule: Waiver) -> Self {
        Arc::make_mut(&mut self.policy).waive.insert(rule);
        self
    }

    /// Stops the roll after so many members, until it is resumed. It takes the place of the policy's `rollout.canary`.
    #[must_use]
    pub fn canary(mut self, members: NonZeroU32) -> Self {
        self.orders.canary = Some(members);
        self
    }

    /// Has each restarted pod stay ready for so long. It takes the place of the policy's `rollout.soak`.
    #[must_use]
    pub fn soak(mut self, time: Duration) -> Self {
        self.orders.soak_seconds = Some(whole_seconds(time));
        self
    }

    /// Ties the application to the UID of the resource that describes it. What is on record for another resource of
    /// the same name is then not this one's to prune or to finish.
    #[must_use]
    pub fn instance(self, uid: impl Into<String>) -> Self {
        Self { instance: Some(uid.into()), ..self }
    }

    /// The digest that an approval goes by.
    pub(crate) fn approval_digest(&self) -> Digest {
        if self.policy.waive.is_empty() { self.digest.clone() } else { self.digest.and(&self.policy.waive) }
    }

    /// The application as it is. Its plan holds only what an interrupted run has left to do.
    pub(crate) fn unchanged(app: App) -> Self {
        Self::without_manifests(app, Aim::Restart { pods: BTreeSet::new() })
    }

    /// The application gone. Its claims stay, unless its policy says otherwise.
    pub fn destroyed(app: App) -> Self {
        Self::without_manifests(app, Aim::Destroy(Losses::ByPolicy))
    }

    /// The application gone, with its claims and so its data.
    pub fn destroyed_with_claims(app: App) -> Self {
        Self::without_manifests(app, Aim::Destroy(Losses::All))
    }

    /// As [`Desired::destroyed`], where a policy that is newer than the record's lets only these sets' claims go.
    pub(crate) fn destroyed_within(app: App, sets: BTreeSet<String>) -> Self {
        Self::without_manifests(app, Aim::Destroy(Losses::ByPolicyWithin(sets)))
    }

    /// Only what is done under a refusal: a recreate, handover or drain that is under way is finished or undone.
    pub(crate) fn recovered(app: App) -> Self {
        Self { is_recovery: true, ..Self::unchanged(app) }
    }

    pub(crate) fn without_manifests(app: App, aim: Aim) -> Self {
        Self {
            default_namespace: app.namespace().into(),
            app,
            aim,
            objects: BTreeMap::new(),
            skipped: BTreeMap::new(),
            skipped_folders: Vec::new(),
            digest: Digest::default(),
            document: None,
            policy: Arc::default(),
            to_store: None,
            instance: None,
            is_recovery: false,
            replace: Replacements::new(),
            orders: Orders::default(),
            guard: None,
        }
    }

    /// The application.
    pub fn app(&self) -> &App {
        &self.app
    }

    pub(crate) fn has_manifests(&self) -> bool {
        matches!(self.aim, Aim::Converge { .. })
    }

    pub(crate) fn is_pruning(&self) -> bool {
        self.aim == Aim::Converge { prune: true }
    }

    pub(crate) fn manifests_of<'a>(
        &'a self,
        kind: Kind,
        namespace: &str,
    ) -> impl Iterator<Item = &'a Object> + use<'a> {
        let first = ObjectRef::of(kind, namespace, "");
        let rest = self.objects.range(&first..).map(|(_, manifest)| manifest);
        rest.take_while(move |manifest| manifest.id().is(kind) && manifest.id().namespace == first.namespace)
    }

    /// The CRD among the manifests that defines this object's kind and serves its version.
    pub(crate) fn definition_of(&self, id: &ObjectRef) -> Option<&Object> {
        self.objects.values().find(|crd| defines(crd, id))
    }
}

/// A pod's timestamps have no fractions.
pub(crate) fn whole_seconds(time: Duration) -> u64 {
    time.as_secs().saturating_add(u64::from(time.subsec_nanos() > 0))
}

/// A Job that vanished sooner could end unseen, and then be run again and again.
const SHORTEST_TTL: i64 = 60;

fn keep_long_enough(id: &ObjectRef, manifest: &mut Value) {
    let path = ["spec", "ttlSecondsAfterFinished"];
    if id.is(JOB) && manifest.at(&path).as_i64().is_some_and(|ttl| (0..SHORTEST_TTL).contains(&ttl)) {
        manifest.put(&path, SHORTEST_TTL);
    }
}
