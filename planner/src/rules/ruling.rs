//! What a rule returns.

use std::collections::BTreeSet;

use super::work::Task;
use crate::k8s::object::ObjectRef;
use crate::plan::notice::Finding;
use crate::state::record::Notes;

/// What a rule has decided about one object.
pub(crate) struct Ruling<T = Option<Task>> {
    pub value: T,
    pub findings: Vec<Finding>,
    /// What the record is to say of the object. `None` leaves that as it is.
    pub notes: Option<Notes>,
    /// The record has the object as being recreated, and that still holds.
    pub continues_recreate: bool,
    pub effects: Effects,
}

impl<T> Ruling<T> {
    pub fn new(value: T) -> Self {
        Self { value, findings: Vec::new(), notes: None, continues_recreate: false, effects: Effects::default() }
    }

    pub fn with_findings(mut self, findings: impl IntoIterator<Item = Finding>) -> Self {
        self.findings.extend(findings);
        self
    }

    /// Takes in a ruling on a part of the same object, and returns its value.
    pub fn include<Part>(&mut self, part: Ruling<Part>) -> Part {
        self.findings.extend(part.findings);
        self.notes = part.notes.or(self.notes.take());
        self.continues_recreate |= part.continues_recreate;
        self.effects.add(part.effects);
        part.value
    }
}

/// What the steps for some objects mean to the rules for those that come later.
#[derive(Default)]
pub(crate) struct Effects {
    /// Some object changes by more than being adopted.
    pub has_changes: bool,
    /// Some object that a first install would have made is there already.
    pub is_installed: bool,
    /// Something that decides which pods are admitted, such as a quota, changes.
    pub changes_admission: bool,
    /// Workloads whose pods are replaced.
    pub restarting: BTreeSet<ObjectRef>,
    /// ConfigMaps and Secrets whose data changes.
    pub changing_configuration: BTreeSet<ObjectRef>,
    /// CRDs that are not yet served as their manifests say.
    pub pending_definitions: BTreeSet<ObjectRef>,
    /// Services that ask for an address or a node port which a pruned one gives up first.
    pub inheriting_addresses: BTreeSet<ObjectRef>,
    pub pruned: Vec<ObjectRef>,
}

impl Effects {
    pub fn add(&mut self, more: Self) {
        self.has_changes |= more.has_changes;
        self.is_installed |= more.is_installed;
        self.changes_admission |= more.changes_admission;
        self.restarting.extend(more.restarting);
        self.changing_configuration.extend(more.changing_configuration);
        self.pending_definitions.extend(more.pending_definitions);
        self.inheriting_addresses.extend(more.inheriting_addresses);
        self.pruned.extend(more.pruned);
    }
}
