//! What each API version serves, as far as it is known. Clients of one server can share it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::Value;

pub(crate) struct Resource {
    pub plural: String,
    pub is_namespaced: bool,
}

/// By kind.
pub(crate) type Resources = HashMap<String, Resource>;

#[derive(Default)]
pub(crate) struct Discovery(Mutex<HashMap<String, Arc<Resources>>>);

impl Discovery {
    fn all(&self) -> MutexGuard<'_, HashMap<String, Arc<Resources>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The last answer, if it has the kind that is needed or can't have grown. Every CRD's group has a dot.
    pub fn known(&self, api_version: &str, needed: Option<&str>) -> Option<Arc<Resources>> {
        let is_enough = |known: &Resources| needed.map_or(!api_version.contains('.'), |kind| known.contains_key(kind));
        self.all().get(api_version).filter(|known| is_enough(known)).cloned()
    }

    /// `reply` is an `APIResourceList`.
    pub fn learn(&self, api_version: &str, reply: &Value) -> Arc<Resources> {
        let resource = |entry: &Value| {
            let plural = entry["name"].as_str().filter(|name| !name.contains('/'))?.into();
            Some((entry["kind"].as_str()?.into(), Resource { plural, is_namespaced: entry["namespaced"] == true }))
        };
        let resources =
            Arc::new(Resources::from_iter(reply["resources"].as_array().into_iter().flatten().filter_map(resource)));
        if !resources.is_empty() {
            self.all().insert(api_version.into(), resources.clone());
        }
        resources
    }

    /// A kind and its plural.
    #[cfg(feature = "controller")]
    pub fn find(&self, api_version: &str, is_it: impl Fn(&str, &str) -> bool) -> Option<(String, String)> {
        let all = self.all();
        let (kind, resource) = all.get(api_version)?.iter().find(|(kind, it)| is_it(kind, &it.plural))?;
        Some((kind.clone(), resource.plural.clone()))
    }
}
