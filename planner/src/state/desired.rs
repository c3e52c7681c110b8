//! The parts of [`Desired`] that depend on what is live.

use std::collections::BTreeSet;

use super::needs::find;
use super::observed::Observed;
use super::procedures::Procedures;
use super::record::{Record, Unreadable};
use crate::input::desired::{Aim, Desired};
use crate::input::manifests::Manifests;
use crate::input::placement::Placement;
use crate::k8s::error::InputError;
use crate::k8s::object::{ObjectRef, POD, SET};
use crate::k8s::request::Query;
use crate::policy::app::App;

impl Desired {
    /// Settles the manifests' namespaces and application.
    ///
    /// `observed` tells which kinds have namespaces, and the application's name if nothing else does.
    pub fn new(manifests: &Manifests, placement: &Placement, observed: &Observed) -> Result<Self, InputError> {
        Self::place(manifests, placement, observed.known())
    }

    /// The application with each of its sets' pods replaced, unless an interrupted restart is still to be finished.
    ///
    /// `observed` is an observation for [`Desired::unchanged`].
    pub(crate) fn restarted(app: App, observed: &Observed) -> Self {
        let record = Record::read(&app, observed).ok().flatten().unwrap_or_default();
        let members = |set: &ObjectRef| observed.objects.numbered(POD, &set.namespace, &set.name);
        let pods = record.inventory.iter().filter(|id| id.is(SET)).flat_map(members);
        let pods: BTreeSet<String> = pods.map(|(_, pod)| pod.uid().into()).collect();
        let is_under_way = record.notes.values().any(|notes| !notes.restart.is_disjoint(&pods));
        Self::without_manifests(app, Aim::Restart { pods: if is_under_way { BTreeSet::new() } else { pods } })
    }

    pub(crate) fn record(&self, observed: &Observed) -> Result<Option<Record>, Unreadable> {
        let own = |record: Record| match self.is_instance_of(&record) {
            true => record,
            // A set that is half replaced has to be put back, whoever started that.
            false => Record {
                serial: record.serial,
                instance: record.instance,
                procedures: Procedures { recreate: record.procedures.recreate, ..Procedures::default() },
                later_fields: record.later_fields,
                ..Record::default()
            },
        };
        Ok(Record::read(&self.app, observed)?.map(own))
    }

    pub(crate) fn is_instance_of(&self, record: &Record) -> bool {
        self.instance.is_none() || record.instance.is_none() || self.instance == record.instance
    }
}

impl Manifests {
    /// The lists that [`Desired::new`] needs in order to infer the application's name, if it has to.
    pub(crate) fn queries(&self, placement: &Placement, observed: &Observed) -> Result<BTreeSet<Query>, InputError> {
        Ok(match self.given_name(placement)? {
            Some(_) => BTreeSet::new(),
            None => find(self.place(placement, observed.known())?.keys()),
        })
    }
}
