//! The data that the garbage collector would delete along with an object.
//!
//! Nothing lists an object's dependents. So this starts from all that holds data, and follows its owners upward.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::observed::Observed;
use crate::k8s::json::Json;
use crate::k8s::kinds::{is_built_in, is_cluster_scoped};
use crate::k8s::object::{CLAIM, CRD, Kind, NAMESPACE, Object, ObjectRef, POD, SET, VOLUME};
use crate::k8s::request::Query;

const HOLDERS: [Kind; 4] = [CLAIM, VOLUME, NAMESPACE, CRD];

pub(crate) enum Loss {
    Certain(ObjectRef),
    /// With what could not be read.
    Possible(String),
}

/// What goes with each object of one namespace, or with each cluster-scoped one.
#[derive(Default)]
pub(crate) struct Cascades<'a> {
    /// By the UID of each owner, at any depth.
    holders: BTreeMap<&'a str, Vec<&'a Object>>,
    /// The first read that was forbidden, such as `list PersistentVolume objects`.
    pub unreadable: Option<String>,
    /// The lists that all this rests on.
    pub queries: Vec<Query>,
}

impl<'a> Cascades<'a> {
    /// An object in a namespace can own only objects there. A cluster-scoped one can own any.
    pub fn find(namespace: &str, observed: &'a Observed) -> Self {
        let mut cascades = Self::default();
        let kinds: &[Kind] = if namespace.is_empty() { &HOLDERS } else { &[CLAIM] };
        for kind in kinds {
            let list = Query::of(*kind, namespace);
            if !observed.answered.contains(&list) && !cascades.may_read(list, observed) {
                cascades.unreadable.get_or_insert(format!("list {} objects", kind.1));
            }
            for holder in observed.objects.all(*kind) {
                if namespace.is_empty() || holder.id().namespace == namespace {
                    cascades.climb(holder, namespace, observed);
                }
            }
        }
        cascades
    }

    /// Something that holds data and would go with `owner`. A set's own claims are left out, as its removal settles
    /// what becomes of them.
    pub fn lost_with(&self, owner: &Object) -> Option<&ObjectRef> {
        let id = owner.id();
        let is_member = |reference: &Value| {
            reference["kind"] == POD.1
                && reference["name"].text().rsplit_once('-').is_some_and(|(set, _)| set == id.name)
        };
        let is_its_own =
            |claim: &Object| id.is(SET) && (claim.is_owned_by(owner) || claim.owners().iter().any(is_member));
        self.holders.get(owner.uid())?.iter().find(|holder| !is_its_own(holder)).map(|holder| holder.id())
    }

    fn climb(&mut self, holder: &'a Object, namespace: &str, observed: &'a Observed) {
        let mut dependents = vec![holder];
        let mut seen = BTreeSet::new();
        while let Some(dependent) = dependents.pop() {
            for reference in dependent.owners().iter().filter(|reference| seen.insert(reference["uid"].text())) {
                match owner_of(dependent, reference, observed) {
                    Some(pod) if is_ephemeral(holder, pod) => continue,
                    Some(owner) => dependents.push(owner),
                    None => self.look_for_owner(dependent, reference, namespace, observed),
                }
                self.holders.entry(reference["uid"].text()).or_default().push(holder);
            }
        }
    }

    fn look_for_owner(&mut self, dependent: &Object, reference: &Value, namespace: &str, observed: &Observed) {
        for id in places(dependent, reference) {
            let is_in_reach = namespace.is_empty() || !id.namespace.is_empty();
            if is_in_reach && !self.may_read(Query::one(&id), observed) {
                self.unreadable.get_or_insert(format!("get {id}, which owns {}", dependent.id()));
            }
        }
    }

    fn may_read(&mut self, query: Query, observed: &Observed) -> bool {
        let query = query.optional();
        let is_forbidden = observed.forbidden.contains(&query);
        self.queries.push(query);
        !is_forbidden
    }
}

/// Where an owner may be. A reference does not say whether its kind has namespaces.
fn places(dependent: &Object, reference: &Value) -> Vec<ObjectRef> {
    let [api_version, kind, name] = ["apiVersion", "kind", "name"].map(|field| reference[field].text());
    let beside = dependent.id().namespace.as_str();
    let namespaces = match is_cluster_scoped(api_version, kind) || beside.is_empty() {
        true => vec![""],
        false if is_built_in(api_version) => vec![beside],
        false => vec![beside, ""],
    };
    namespaces.into_iter().map(|namespace| ObjectRef::new(api_version, kind, namespace, name)).collect()
}

fn owner_of<'a>(dependent: &Object, reference: &Value, observed: &'a Observed) -> Option<&'a Object> {
    let places = places(dependent, reference);
    places.iter().filter_map(|id| observed.get(id)).find(|owner| reference["uid"] == owner.uid())
}

/// Such a claim is its pod's scratch space, as an `emptyDir` is.
fn is_ephemeral(claim: &Object, pod: &Object) -> bool {
    let is_it = |volume: &Value| {
        !volume["ephemeral"].is_null() && claim.id().name == format!("{}-{}", pod.id().name, volume["name"].text())
    };
    pod.id().is(POD) && pod.spec()["volumes"].items().iter().any(is_it)
}

/// For a snapshot: each holder of data that has an owner, and its owners, with only what this module reads of them.
pub(crate) fn links(observed: &Observed) -> BTreeMap<&ObjectRef, Value> {
    let holders = HOLDERS.into_iter().flat_map(|kind| observed.objects.all(kind));
    let (mut objects, mut links) = (holders.filter(|it| !it.owners().is_empty()).collect::<Vec<_>>(), BTreeMap::new());
    while let Some(object) = objects.pop() {
        let mut link = object.id().skeleton();
        for field in ["uid", "ownerReferences"] {
            link.put(&["metadata", field], object.metadata()[field].clone());
        }
        if object.id().is(POD) {
            link.put(&["spec", "volumes"], object.spec()["volumes"].clone());
        }
        if links.insert(object.id(), link).is_none() {
            objects.extend(object.owners().iter().filter_map(|reference| owner_of(object, reference, observed)));
        }
    }
    links
}
