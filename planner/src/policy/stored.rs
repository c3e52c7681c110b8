//! The policy that outlasts the manifests.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Policy;

/// The policy as the record keeps it, for the commands that have no manifests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct StoredPolicy {
    /// The last StatefulApp's.
    pub declared: Policy,
    /// What earlier ones said of sets that have been dropped, and are not gone yet.
    pub leftover: Policy,
    /// The values of `once`, so that objects which are made after a crash get the same.
    pub first_values: BTreeMap<String, String>,
}

impl Policy {
    /// Takes over what `earlier` says of dropped sets, and copies that to `taken`.
    pub(crate) fn inherit(&mut self, earlier: &Self, is_dropped: impl Fn(&str) -> bool, taken: &mut Self) {
        for set in earlier.sets.iter().filter(|set| is_dropped(&set.name)) {
            if self.set(&set.name).is_none() {
                self.sets.push(set.clone());
                taken.sets.push(set.clone());
            }
        }
        for quorum in earlier.quorums.iter().filter(|quorum| quorum.sets.iter().any(|set| is_dropped(set))) {
            let dropped = quorum.sets.iter().filter(|set| is_dropped(set)).cloned();
            match self.quorums.iter_mut().find(|own| own.name == quorum.name) {
                Some(own) if dropped.clone().all(|set| own.sets.contains(&set)) => continue,
                Some(own) => own.sets.extend(dropped),
                None => self.quorums.push(quorum.clone()),
            }
            taken.quorums.push(quorum.clone());
        }
    }
}
