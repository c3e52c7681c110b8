//! What an application should become.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::app::{APP_LABEL, App};
use crate::digest::Digest;
use crate::json::Json;
use crate::kinds::{is_built_in, is_cluster_scoped};
use crate::manifest::syntax::Origin;
use crate::manifest::{Flaw, InputError, Manifests};
use crate::needs::find;
use crate::object::{CRD, Object, ObjectRef, POD, SET};
use crate::objects::hooks::Timing;
use crate::objects::jobs::keep_long_enough;
use crate::observed::Observed;
use crate::planted::Bug;
use crate::policy::completion::Terms;
use crate::policy::{Policy, StatefulApp, Waiver};
use crate::record::{Record, Unreadable};
use crate::request::Query;

/// What the command line says about where manifests go.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Placement {
    /// The application's name. Without one here or in a StatefulApp, it is inferred and nothing is pruned.
    pub app: Option<String>,
    /// The namespace of objects that name none.
    pub namespace: String,
    /// Whether an object that names another namespace is an error, as with kubectl's `-n`.
    pub enforce_namespace: bool,
    /// Whether objects that the manifests no longer have are deleted. They are by default, if the application is named.
    pub prune: bool,
}

impl Placement {
    /// Objects that name no namespace go into this one.
    pub fn new(namespace: impl Into<String>) -> Self {
        Self { app: None, namespace: namespace.into(), enforce_namespace: false, prune: true }
    }

    /// Names the application.
    #[must_use]
    pub fn app(self, name: impl Into<String>) -> Self {
        Self { app: Some(name.into()), ..self }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Aim {
    /// Match the manifests.
    Converge {
        prune: bool,
    },
    /// Change no object, and replace the pods with these UIDs.
    Restart {
        pods: BTreeSet<String>,
    },
    Destroy(Losses),
}

/// The claims that a destroy deletes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Losses {
    All,
    ByPolicy,
    ByPolicyWithin(BTreeSet<String>),
}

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
    pub(crate) terms: Option<Terms>,
    pub(crate) instance: Option<String>,
    pub(crate) is_recovery: bool,
}

impl Desired {
    /// Settles the manifests' namespaces and application.
    ///
    /// `observed` tells which kinds have namespaces, and the application's name if nothing else does.
    pub fn new(manifests: &Manifests, placement: &Placement, observed: &Observed) -> Result<Self, InputError> {
        let placed = manifests.place(placement, observed)?;
        let named = manifests.given_name(placement)?;
        let name = named.map_or_else(|| infer_name(&placed, observed), |name| Ok(name.into()))?;
        let app = App::new(&name, manifests.home(&placed, placement))?;
        let marked = |object: &Object| {
            object.edited(|json| {
                app.mark(json);
                keep_long_enough(object.id(), json);
            })
        };
        let (mut objects, mut skipped) = (BTreeMap::new(), BTreeMap::new());
        for (id, object) in &placed {
            match Timing::of(object) {
                Ok(Timing::Skipped(hook)) => drop(skipped.insert(id.clone(), hook)),
                _ => drop(objects.insert(id.clone(), marked(object))),
            }
        }
        if objects.is_empty() {
            return Err(InputError("the input holds only hooks that are skipped, and no objects to apply".into()));
        }
        if let Some((document, origin)) = &manifests.app {
            let id = StatefulApp::id("", &document.name);
            document.policy.check_against(&placed).map_err(|flaw| origin.error(Some(&id), &flaw))?;
        }
        let document = manifests.app.as_ref().map(|(app, _)| app.policy.clone());
        let policy = document.as_ref().filter(|policy| **policy != Policy::default()).map(Policy::to_json);
        let first = manifests.objects.first().map(|(it, _)| it.json()).filter(|_| Bug::DependsOnOrder.is_planted());
        let digest = Digest::of(Vec::from_iter(objects.values().map(Object::json).chain(&policy).chain(first)));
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

    /// Ties the application to the UID of the resource that describes it. What is on record for another resource of
    /// the same name is then not this one's to prune or to finish.
    #[must_use]
    pub fn instance(self, uid: impl Into<String>) -> Self {
        Self { instance: Some(uid.into()), ..self }
    }

    pub(crate) fn record(&self, observed: &Observed) -> Result<Option<Record>, Unreadable> {
        let own = |record: Record| match self.is_instance_of(&record) {
            true => record,
            // A set that is half replaced has to be put back, whoever started that.
            false => Record {
                serial: record.serial,
                instance: record.instance,
                recreating: record.recreating,
                later_fields: record.later_fields,
                ..Record::default()
            },
        };
        Ok(Record::read(&self.app, observed)?.map(own))
    }

    pub(crate) fn is_instance_of(&self, record: &Record) -> bool {
        self.instance.is_none() || record.instance.is_none() || self.instance == record.instance
    }

    /// The digest that an approval goes by.
    pub(crate) fn approval_digest(&self) -> Digest {
        if self.policy.waive.is_empty() { self.digest.clone() } else { self.digest.and(&self.policy.waive) }
    }

    /// The application as it is. Its plan holds only what an interrupted run left owed.
    #[doc(hidden)]
    pub fn unchanged(app: App) -> Self {
        Self::without_manifests(app, Aim::Restart { pods: BTreeSet::new() })
    }

    /// The application with each of its sets' pods replaced, unless an interrupted restart is still to be finished.
    ///
    /// `observed` is an observation for [`Desired::unchanged`].
    #[doc(hidden)]
    pub fn restarted(app: App, observed: &Observed) -> Self {
        let record = Record::read(&app, observed).ok().flatten().unwrap_or_default();
        let members = |set: &ObjectRef| observed.numbered(POD, &set.namespace, &set.name);
        let pods = record.inventory.iter().filter(|id| id.is(SET)).flat_map(members);
        let pods: BTreeSet<String> = pods.map(|(_, pod)| pod.uid().into()).collect();
        let is_under_way = record.notes.values().any(|notes| !notes.restart.is_disjoint(&pods));
        Self::without_manifests(app, Aim::Restart { pods: if is_under_way { BTreeSet::new() } else { pods } })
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
    #[doc(hidden)]
    pub fn destroyed_within(app: App, sets: BTreeSet<String>) -> Self {
        Self::without_manifests(app, Aim::Destroy(Losses::ByPolicyWithin(sets)))
    }

    /// Only what is done under a refusal: a recreate, handover or drain that is under way is finished or undone.
    #[doc(hidden)]
    pub fn recovered(app: App) -> Self {
        Self { is_recovery: true, ..Self::unchanged(app) }
    }

    fn without_manifests(app: App, aim: Aim) -> Self {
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
            terms: None,
            instance: None,
            is_recovery: false,
        }
    }

    /// The application.
    pub fn app(&self) -> &App {
        &self.app
    }

    pub(crate) fn is_pruning(&self) -> bool {
        self.aim == Aim::Converge { prune: true }
    }

    /// The CRD among the manifests that defines this object's kind and serves its version.
    pub(crate) fn definition_of(&self, id: &ObjectRef) -> Option<&Object> {
        self.objects.values().find(|crd| defines(crd, id))
    }
}

fn defines(crd: &Object, id: &ObjectRef) -> bool {
    let (spec, version) = (crd.spec(), id.api_version.rsplit('/').next().unwrap_or_default());
    crd.id().is(CRD)
        && spec["group"] == id.group()
        && spec["names"]["kind"] == *id.kind
        && spec["versions"].items().iter().any(|v| v["name"] == version && v["served"] != false)
}

type Placed = BTreeMap<ObjectRef, Object>;

impl Manifests {
    /// The lists that [`Desired::new`] needs in order to infer the application's name, if it has to.
    #[doc(hidden)]
    pub fn queries(&self, placement: &Placement, observed: &Observed) -> Result<BTreeSet<Query>, InputError> {
        Ok(match self.given_name(placement)? {
            Some(_) => BTreeSet::new(),
            None => find(self.place(placement, observed)?.keys()),
        })
    }

    fn given_name<'a>(&'a self, placement: &'a Placement) -> Result<Option<&'a str>, InputError> {
        match (&self.app, &placement.app) {
            (Some((document, origin)), Some(flag)) if document.name != *flag => {
                let cause = format!("the StatefulApp is named {:?}, but --app says {flag:?}", document.name);
                Err(origin.error(None, &Flaw::new(&["metadata", "name"], cause)))
            }
            (document, flag) => Ok(flag.as_deref().or(document.as_ref().map(|(app, _)| app.name.as_str()))),
        }
    }

    fn place(&self, placement: &Placement, observed: &Observed) -> Result<Placed, InputError> {
        let check = |namespace: &str, id: Option<&ObjectRef>, origin: &Origin| {
            let cause = || format!("the manifest says {namespace:?}, but --namespace says {:?}", placement.namespace);
            let differs = placement.enforce_namespace && !namespace.is_empty() && namespace != placement.namespace;
            if differs { Err(origin.error(id, &Flaw::new(&["metadata", "namespace"], cause()))) } else { Ok(()) }
        };
        let home = self.app.as_ref().and_then(|(app, origin)| Some((app.namespace.as_deref()?, origin)));
        home.map_or(Ok(()), |(namespace, origin)| check(namespace, None, origin))?;
        let default = home.map_or(&*placement.namespace, |(namespace, _)| namespace);

        let mut placed: BTreeMap<ObjectRef, (Object, &Origin)> = BTreeMap::new();
        for (object, origin) in &self.objects {
            let own = object.id().namespace.as_str();
            let namespace =
                self.is_namespaced(object.id(), observed).then_some(if own.is_empty() { default } else { own });
            check(namespace.unwrap_or_default(), Some(object.id()), origin)?;
            let mut json = object.json().clone();
            json.put(&["metadata", "namespace"], namespace);
            let Some(object) = Object::new(json) else { continue };
            Timing::of(&object).map_err(|flaw| origin.error(Some(object.id()), &flaw))?;
            if let Some((twin, first)) = placed.insert(object.id().clone(), (object, origin)) {
                return Err(origin.error(Some(twin.id()), &Flaw::new(&[], format!("defined twice; also at {first}"))));
            }
        }
        if placed.is_empty() {
            return Err(InputError(
                "the input holds no objects to apply; to remove an application, use destroy".into(),
            ));
        }
        Ok(placed.into_iter().map(|(id, (object, _))| (id, object)).collect())
    }

    fn is_namespaced(&self, id: &ObjectRef, observed: &Observed) -> bool {
        if let Some(namespaced) = observed.kinds.get(&id.api_version).and_then(|kinds| kinds.get(&id.kind)) {
            return *namespaced;
        }
        if is_built_in(&id.api_version) {
            return !is_cluster_scoped(&id.api_version, &id.kind);
        }
        let mut definitions = self.objects.iter().map(|(object, _)| object).chain(observed.named(CRD, "", ""));
        match definitions.find(|crd| defines(crd, id)) {
            Some(crd) => crd.spec()["scope"] != "Cluster",
            None => observed.get(&ObjectRef { namespace: String::new(), ..id.clone() }).is_none(),
        }
    }

    /// The application lives where its StatefulApp says, or else where its objects are.
    fn home<'a>(&'a self, placed: &'a Placed, placement: &'a Placement) -> &'a str {
        let namespaces = |only_sets: bool| -> BTreeSet<&str> {
            let ids = placed.keys().filter(|id| !id.namespace.is_empty() && (!only_sets || id.is(SET)));
            ids.map(|id| id.namespace.as_str()).collect()
        };
        let used = Some(namespaces(true)).filter(|sets| !sets.is_empty()).unwrap_or_else(|| namespaces(false));
        let by_use = used.first().copied().filter(|_| !used.contains(&*placement.namespace));
        self.app.as_ref().and_then(|(app, _)| app.namespace.as_deref()).or(by_use).unwrap_or(&placement.namespace)
    }
}

fn infer_name(placed: &Placed, observed: &Observed) -> Result<String, InputError> {
    let labelled: BTreeSet<&str> = placed.keys().filter_map(|id| observed.get(id)?.label(APP_LABEL)).collect();
    let first_set = placed.keys().filter(|id| id.is(SET)).map(|id| id.name.as_str()).min();
    let name = match (labelled.first(), labelled.len()) {
        (Some(name), 1) => Ok(*name),
        (None, _) => first_set.ok_or_else(|| "the manifests hold no StatefulSet to name the application after".into()),
        _ => Err(format!("these objects belong to several applications ({})", Vec::from_iter(labelled).join(", "))),
    };
    let name = name.map_err(|cause: String| InputError(format!("{cause}; name it with --app")))?;
    Ok(name[..name.floor_char_boundary(63)].trim_end_matches(['-', '.']).into())
}
