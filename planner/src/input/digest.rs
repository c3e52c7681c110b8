//! A digest of manifests that can be shown and stored, though they hold passwords.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use serde::Serialize;
use serde_json::Value;

use crate::k8s::json::digest;
use crate::k8s::secrets::{each_secret, slow_hash};
use crate::policy::app::App;

#[derive(Clone)]
pub(crate) struct Digest {
    /// Guesses at a password could be tried against this at full speed, so it never leaves the process.
    fast: String,
    has_secrets: bool,
    /// The slow hashes so far, by fast hash and salt. Each pass needs the same ones.
    slow: Arc<Mutex<BTreeMap<[String; 2], String>>>,
}

/// Of no manifests.
impl Default for Digest {
    fn default() -> Self {
        Self { fast: digest(&()), has_secrets: false, slow: Arc::default() }
    }
}

impl Digest {
    pub fn of(objects: Vec<&Value>) -> Self {
        let has_secrets = objects.iter().any(|object| {
            let mut found = false;
            each_secret(&mut (*object).clone(), &mut |_, _| found = true);
            found
        });
        Self { fast: digest(&objects), has_secrets, slow: Arc::default() }
    }

    pub fn and(&self, more: &impl Serialize) -> Self {
        Self { fast: digest(&(&self.fast, more)), ..self.clone() }
    }

    /// For keys that stay in memory.
    pub fn fast(&self) -> &str {
        &self.fast
    }

    /// For the record: a slow hash, if there are secret values.
    pub fn stored(&self, app: &App) -> String {
        self.salted(&app.to_string())
    }

    /// For a plan, which is passed around. The record's UID is in no plan, so without the cluster no guess can be tried.
    pub fn shown(&self, app: &App, record_uid: Option<&str>) -> String {
        record_uid.map_or_else(|| self.stored(app), |uid| self.salted(uid))
    }

    /// Whether `text` was stored for the same manifests. The first release stored the fast hash.
    pub fn was_stored_as(&self, text: &str, app: &App) -> bool {
        text == self.fast || text == self.stored(app)
    }

    fn salted(&self, salt: &str) -> String {
        if !self.has_secrets {
            return self.fast.clone();
        }
        let mut known = self.slow.lock().unwrap_or_else(PoisonError::into_inner);
        known.entry([self.fast.clone(), salt.into()]).or_insert_with(|| slow_hash(&self.fast, salt)).clone()
    }
}

impl PartialEq for Digest {
    fn eq(&self, other: &Self) -> bool {
        self.fast == other.fast
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Digest").finish_non_exhaustive()
    }
}
