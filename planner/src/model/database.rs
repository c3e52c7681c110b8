//! The model's application: members that join, catch up, lead and are drained.
//!
//! Its state is an object like any other, of the kind `Database`, so that the checker and stale reads see it too.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::World;
use super::kubelet::claims_of;
use crate::facts::{Facts, Hook, HookCall, MemberFacts, Peer, Probe};
use crate::json::Json;
use crate::object::{JOB, Kind, Object, ObjectRef, POD};

pub(super) const DATABASE: Kind = ("model.stsplan.dev/v1", "Database");

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Database {
    sets: BTreeMap<String, Traits>,
    is_formed: bool,
    is_silent: bool,
    leader: Option<String>,
    members: BTreeMap<String, Member>,
    /// The UIDs of pods and claims that have been put out for good.
    banned: BTreeSet<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Traits {
    hooks: BTreeSet<Hook>,
    all_hand_over: bool,
    drain_is_final: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Member {
    /// The UID of its pod, once that has caught up.
    synced: Option<String>,
    in_maintenance: bool,
    is_draining: bool,
    is_drained: bool,
}

fn id_of(probe: &Probe) -> ObjectRef {
    let pod = probe.members.iter().find_map(|member| member.pod.as_ref());
    ObjectRef::of(DATABASE, pod.map_or("", |pod| &pod.id().namespace), &*probe.cluster)
}

fn read(object: &Object) -> Database {
    Database::deserialize(object.spec()).unwrap_or_default()
}

impl World {
    /// What the model's application says. The first probe of a cluster makes it.
    #[doc(hidden)]
    pub fn facts(&mut self, probe: &Probe) -> Result<Facts, String> {
        let (id, database) = (id_of(probe), self.database(probe));
        self.save(&id, &database);
        if database.is_silent {
            return Err("it does not answer".into());
        }
        let said = |peer: &Peer| {
            let (name, member) = (&peer.address.name, database.members.get(&peer.address.name));
            let trouble = if member.is_none() { "it has not joined" } else { "it has not caught up" };
            let facts = MemberFacts {
                trouble: (!self.is_synced(&id, &database, name)).then(|| trouble.into()),
                is_confirmed: true,
                is_leader: database.leader.as_ref() == Some(name),
                is_handed_over: member.is_none_or(|member| member.in_maintenance),
                is_spare: false,
                is_unjoined: member.is_none(),
                is_drained: member.is_none_or(|member| member.is_drained),
            };
            (name.clone(), facts)
        };
        let members = BTreeMap::from_iter(probe.members.iter().map(said));
        let is_moving_data = members.keys().any(|name| database.members.get(name).is_some_and(|it| it.is_draining));
        let is_short = members.values().any(|member| member.trouble.is_some() && !member.is_drained);
        let trouble = (is_short || is_moving_data).then(|| "some data is short of copies".into());
        Ok(Facts { trouble, is_unformed: !database.is_formed, members })
    }

    /// Runs a hook on the model's application. A drain that can be cancelled takes two calls.
    #[doc(hidden)]
    pub fn call(&mut self, call: &HookCall) -> Result<(), String> {
        let (id, mut database, name) = (id_of(&call.probe), self.database(&call.probe), &call.member.address.name);
        let protocol = call.member.policy.protocol();
        let mut outcome = Ok(());
        match (call.hook, database.members.get_mut(name)) {
            _ if database.is_silent => return Err("it does not answer".into()),
            (Hook::Form, _) => {
                let founders = call.probe.members.iter().filter(|peer| peer.is_staying);
                database.members.extend(founders.map(|peer| (peer.address.name.clone(), Member::default())));
                database.is_formed = true;
            }
            (Hook::Join, None) => drop(database.members.insert(name.clone(), Member::default())),
            (Hook::Handover, Some(member)) => {
                member.in_maintenance = protocol.has(Hook::Resume);
                let others = call.probe.members.iter().filter(|peer| peer.address.name != *name);
                let others = others.filter(|peer| self.is_synced(&id, &database, &peer.address.name));
                match others.min_by_key(|peer| (!peer.is_staying, peer.is_outdated)) {
                    _ if database.leader.as_ref() != Some(name) => {}
                    Some(successor) => database.leader = Some(successor.address.name.clone()),
                    None => database.leader = None,
                }
            }
            (Hook::Resume, Some(member)) => member.in_maintenance = false,
            (Hook::Drain, Some(member)) if protocol.has(Hook::Undrain) && !member.is_draining => {
                member.is_draining = true;
                outcome = Err("data is on the move".into());
            }
            (Hook::Drain, Some(member)) => {
                (member.is_draining, member.is_drained) = (false, true);
                if protocol.drain_is_final || protocol.has(Hook::Join) {
                    database.members.remove(name);
                }
                database.leader.take_if(|leader| leader == name);
                let pod = self.get(&ObjectRef::of(POD, &id.namespace, name)).filter(|_| protocol.drain_is_final);
                database.banned.extend(pod.into_iter().flat_map(|pod| self.traces(pod)));
            }
            (Hook::Undrain, Some(member)) => (member.is_draining, member.is_drained) = (false, false),
            (Hook::Undrain, None) if protocol.drain_is_final => return Err("it has left for good".into()),
            (Hook::Forget, _) => drop(database.members.remove(name)),
            _ => {}
        }
        self.save(&id, &database);
        outcome
    }

    /// Lets one member join or catch up, or a leader be elected.
    pub(super) fn run_database(&mut self, object: &Object) -> bool {
        let (id, mut database) = (object.id(), read(object));
        let mut pods = database.sets.iter().flat_map(|(set, traits)| {
            self.state.numbered(POD, &id.namespace, set).into_iter().map(move |(_, pod)| (pod, traits))
        });
        let is_due = |(pod, traits): &(&Object, &Traits)| {
            let may_join = database.members.contains_key(&pod.id().name) || !traits.hooks.contains(&Hook::Join);
            let is_behind = may_join && is_up(pod) && !self.is_synced(id, &database, &pod.id().name);
            is_behind && !self.traces(pod).iter().any(|uid| database.banned.contains(uid))
        };
        if let Some(pod) = pods.find(is_due).map(|(pod, _)| pod.clone()) {
            database.members.entry(pod.id().name.clone()).or_default().synced = Some(pod.uid().into());
        } else if database.leader.as_ref().is_none_or(|leader| !self.is_synced(id, &database, leader)) {
            database.leader = self.electable(id, &database).pop();
        }
        self.save(id, &database)
    }

    pub(super) fn move_leader(&mut self, object: &Object, choice: usize) {
        let mut database = read(object);
        let electable = self.electable(object.id(), &database);
        database.leader = electable.get(choice % electable.len().max(1)).cloned();
        self.save(object.id(), &database);
    }

    /// Says whether that changed anything.
    pub(super) fn set_silence(&mut self, object: &Object, is_silent: bool) -> bool {
        self.save(object.id(), &Database { is_silent, ..read(object) })
    }

    fn electable(&self, id: &ObjectRef, database: &Database) -> Vec<String> {
        let is_free =
            |(_, member): &(&String, &Member)| !(member.in_maintenance || member.is_draining || member.is_drained);
        let names = database.members.iter().filter(is_free).map(|(name, _)| name);
        names.filter(|name| self.is_synced(id, database, name)).cloned().collect()
    }

    fn is_synced(&self, id: &ObjectRef, database: &Database, name: &str) -> bool {
        let pod = self.get(&ObjectRef::of(POD, &id.namespace, name)).filter(|pod| is_up(pod));
        pod.zip(database.members.get(name)).is_some_and(|(pod, member)| member.synced.as_deref() == Some(pod.uid()))
    }

    /// The UIDs of a pod and its claims.
    fn traces(&self, pod: &Object) -> Vec<String> {
        claims_of(pod).filter_map(|claim| self.get(&claim)).chain([pod]).map(|it| it.uid().to_owned()).collect()
    }

    fn database(&self, probe: &Probe) -> Database {
        let id = id_of(probe);
        let mut database = self.get(&id).map_or_else(|| self.founded(&id, probe), read);
        for peer in &probe.members {
            let protocol = peer.policy.protocol();
            let (all_hand_over, drain_is_final) = (protocol.all_hand_over, protocol.drain_is_final);
            database
                .sets
                .insert(peer.policy.name.clone(), Traits { hooks: protocol.hooks, all_hand_over, drain_is_final });
        }
        database
    }

    /// A cluster that needs forming has been if the real one was, or a Job has run.
    fn founded(&self, id: &ObjectRef, probe: &Probe) -> Database {
        let real = self.state.facts.get(&probe.cluster).and_then(|facts| facts.as_ref().ok());
        let has_had_job = self.state.named(JOB, &id.namespace, "").any(|job| job.condition("Complete").is_some());
        let forms_itself = probe.members.iter().all(|peer| !peer.policy.protocol().has(Hook::Form));
        let is_formed = real.map_or(forms_itself || has_had_job, |facts| !facts.is_unformed);
        let said =
            |peer: &Peer| real.and_then(|facts| facts.members.get(&peer.address.name)).cloned().unwrap_or_default();
        let member = |peer: &Peer| {
            let synced = peer.pod.as_ref().map(|pod| pod.uid().to_owned());
            (peer.address.name.clone(), Member { synced, ..Member::default() })
        };
        let members = probe.members.iter().filter(|peer| is_formed && !said(peer).is_unjoined).map(member).collect();
        let leader = probe.members.iter().find(|peer| said(peer).is_leader).map(|peer| peer.address.name.clone());
        Database { is_formed, leader, members, ..Database::default() }
    }

    fn save(&mut self, id: &ObjectRef, database: &Database) -> bool {
        let (mut json, spec) = (self.get(id).map_or_else(|| id.skeleton(), |it| it.json().clone()), json!(database));
        let is_new = json["spec"] != spec;
        json.put(&["spec"], spec);
        is_new && self.store(json).is_some()
    }
}

fn is_up(pod: &Object) -> bool {
    pod.condition("Ready").is_some() && !pod.is_terminating()
}
