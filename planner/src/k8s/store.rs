//! Objects in memory, in order of kind, namespace and name.

use std::collections::BTreeMap;

use super::object::{Kind, Object, ObjectRef};
use super::ordinal::Ordinal;

/// The kinds that one API version serves, each with whether it is namespaced.
pub type Kinds = BTreeMap<String, bool>;

#[derive(Clone, Debug, Default)]
pub(crate) struct Store(BTreeMap<ObjectRef, Object>);

impl Store {
    pub fn get(&self, id: &ObjectRef) -> Option<&Object> {
        self.0.get(id)
    }

    /// Returns the object that it replaces.
    pub fn insert(&mut self, object: Object) -> Option<Object> {
        self.0.insert(object.id().clone(), object)
    }

    pub fn remove(&mut self, id: &ObjectRef) -> Option<Object> {
        self.0.remove(id)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Object> {
        self.0.values()
    }

    /// The objects from `first` on.
    pub fn starting_at(&self, first: ObjectRef) -> impl Iterator<Item = &Object> {
        self.0.range(first..).map(|(_, object)| object)
    }

    /// The objects of a kind in a namespace whose names start with `prefix`, in order of name.
    pub fn named(&self, kind: Kind, namespace: &str, prefix: &str) -> impl Iterator<Item = &Object> + use<'_> {
        let first = ObjectRef::of(kind, namespace, prefix);
        let within = self.starting_at(first.clone());
        within.take_while(move |object| {
            let id = object.id();
            id.is(kind) && id.namespace == first.namespace && id.name.starts_with(&first.name)
        })
    }

    /// The objects of a kind, in all namespaces.
    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Object> + use<'_> {
        let rest = self.starting_at(ObjectRef::of(kind, "", ""));
        rest.take_while(move |object| object.id().is(kind))
    }

    /// The objects named `<prefix>-<ordinal>`.
    pub fn numbered(&self, kind: Kind, namespace: &str, prefix: &str) -> Vec<(Ordinal, &Object)> {
        let prefix = format!("{prefix}-");
        let objects = self.named(kind, namespace, &prefix);
        objects.filter_map(|object| Some((Ordinal::parse(&object.id().name[prefix.len()..])?, object))).collect()
    }
}
