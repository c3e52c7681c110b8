//! An application's identity, and the marks that its members carry.

use std::fmt;

use serde_json::Value;

use crate::k8s::error::InputError;
use crate::k8s::json::Json;
use crate::k8s::object::{CONFIG_MAP, Object, ObjectRef};

/// The label that names the application that an object belongs to.
pub const APP_LABEL: &str = "stsplan.dev/app";
/// On members outside the application's namespace, where the name alone could mean another application.
pub(crate) const HOME_ANNOTATION: &str = "stsplan.dev/namespace";

/// An application: a name within a namespace, which holds its record and its Lease.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct App {
    name: String,
    namespace: String,
}

impl App {
    /// Fails if a name can't be both a label value and part of an object's name.
    pub fn new(name: &str, namespace: &str) -> Result<Self, InputError> {
        let is_word = |word: &str| {
            let is_legal = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
            !word.is_empty() && word.chars().all(is_legal) && !word.starts_with('-') && !word.ends_with('-')
        };
        let rule = "use at most 63 lower-case letters, digits and inner hyphens";
        if namespace.len() > 63 || !is_word(namespace) {
            return Err(InputError::new(format!("{namespace:?} can't be a namespace: {rule}")));
        }
        if name.len() > 63 || !name.split('.').all(is_word) {
            return Err(InputError::new(format!("{name:?} can't be an application's name: {rule}")));
        }
        Ok(Self { name: name.into(), namespace: namespace.into() })
    }

    /// The application's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The namespace of its record and its Lease.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The Lease that keeps two executors off the application.
    pub(crate) fn lease(&self) -> ObjectRef {
        ObjectRef::new("coordination.k8s.io/v1", "Lease", &self.namespace, format!("stsplan.{}", self.name))
    }

    /// The ConfigMap that holds its record.
    pub(crate) fn record(&self) -> ObjectRef {
        ObjectRef::of(CONFIG_MAP, &self.namespace, format!("stsplan.{}", self.name))
    }

    /// The application that an object belongs to.
    pub(crate) fn of(object: &Object) -> Option<Self> {
        let namespace = object.annotation(HOME_ANNOTATION).unwrap_or(&object.id().namespace);
        Some(Self { name: object.label(APP_LABEL)?.into(), namespace: namespace.into() })
    }

    pub(crate) fn owns(&self, object: &Object) -> bool {
        Self::of(object).as_ref() == Some(self)
    }

    pub(crate) fn mark(&self, object: &mut Value) {
        object.put(&["metadata", "labels", APP_LABEL], &*self.name);
        let is_away = object["metadata"]["namespace"] != *self.namespace;
        object.put(&["metadata", "annotations", HOME_ANNOTATION], is_away.then_some(&*self.namespace));
    }
}

impl fmt::Display for App {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in namespace {}", self.name, self.namespace)
    }
}
