//! The data that the garbage collector would delete along with an object.
//!
//! Nothing lists an object's dependents. So this starts from all that holds data, and follows its owners upward.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::context::Context;
use crate::json::Json;
use crate::kinds::{is_built_in, is_cluster_scoped};
use crate::notice::Refuse;
use crate::object::{CLAIM, CRD, Kind, NAMESPACE, Object, ObjectRef, POD, SET, VOLUME};
use crate::observed::Observed;
use crate::planted::Bug;
use crate::policy::Waiver;
use crate::request::Query;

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
    unreadable: Option<String>,
}

/// A set's own claims are left out, as its removal settles what becomes of them.
pub(crate) fn loss(owner: &Object, cx: &mut Context<'_>) -> Option<Loss> {
    let id = owner.id();
    if !cx.cascades.contains_key(&id.namespace) {
        let cascades = Cascades::find(&id.namespace, cx);
        cx.cascades.insert(id.namespace.clone(), cascades);
    }
    let cascades = cx.cascades.get(&id.namespace)?;
    let is_member = |it: &Value| it["kind"] == POD.1 && it["name"].text().rsplit_once('-').unzip().0 == Some(&id.name);
    let is_its_own = |claim: &Object| id.is(SET) && (claim.is_owned_by(owner) || claim.owners().iter().any(is_member));
    let certain = cascades.holders.get(owner.uid()).into_iter().flatten().find(|holder| !is_its_own(holder));
    let possible = cascades.unreadable.clone().filter(|_| !cx.desired.policy.waives(Waiver::OwnersKnown));
    let certain = certain.filter(|_| !Bug::IgnoresCascade.is_planted());
    certain.map(|holder| Loss::Certain(holder.id().clone())).or(possible.map(Loss::Possible))
}

/// For an object that has to be deleted if the change is to go on.
pub(crate) fn refuse_any_loss(owner: &Object, cx: &mut Context<'_>) {
    if let Some(loss) = loss(owner, cx) {
        cx.refuse(Refuse::Cascade(loss).at(owner.id(), ""));
    }
}

impl<'a> Cascades<'a> {
    /// An object in a namespace can own only objects there. A cluster-scoped one can own any.
    fn find(namespace: &str, cx: &mut Context<'a>) -> Self {
        let mut cascades = Self::default();
        for kind in &HOLDERS[..if namespace.is_empty() { HOLDERS.len() } else { 1 }] {
            let list = Query::of(*kind, namespace);
            if !cx.observed.answered.contains(&list) && !may_read(list, cx) {
                cascades.unreadable.get_or_insert(format!("list {} objects", kind.1));
            }
            let holders = cx.observed.all(*kind).filter(|it| namespace.is_empty() || it.id().namespace == namespace);
            holders.for_each(|holder| cascades.climb(holder, namespace, cx));
        }
        cascades
    }

    fn climb(&mut self, holder: &'a Object, namespace: &str, cx: &mut Context<'a>) {
        let (mut dependents, mut seen) = (vec![holder], BTreeSet::new());
        while let Some(dependent) = dependents.pop() {
            for reference in dependent.owners().iter().filter(|reference| seen.insert(reference["uid"].text())) {
                let owner = owner_of(dependent, reference, cx.observed);
                if owner.is_some_and(|pod| is_ephemeral(holder, pod)) {
                    continue;
                }
                self.holders.entry(reference["uid"].text()).or_default().push(holder);
                dependents.extend(owner);
                let mut places = places(dependent, reference);
                places.retain(|id| owner.is_none() && (namespace.is_empty() || !id.namespace.is_empty()));
                for id in places.iter().filter(|id| !may_read(Query::one(id), cx)) {
                    self.unreadable.get_or_insert(format!("get {id}, which owns {}", dependent.id()));
                }
            }
        }
    }
}

fn may_read(query: Query, cx: &mut Context<'_>) -> bool {
    let query = query.optional();
    let is_forbidden = cx.observed.forbidden.contains(&query);
    cx.want(query);
    !is_forbidden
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
    let holders = HOLDERS.into_iter().flat_map(|kind| observed.all(kind));
    let (mut objects, mut links) = (Vec::from_iter(holders.filter(|it| !it.owners().is_empty())), BTreeMap::new());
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
