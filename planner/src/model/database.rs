//! The model's application: members that join, catch up, lead and are drained.
//!
//! Its state is an object like any other, of the kind `Database`, so that the checker and stale reads see it too.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::World;
use super::controller::claim_names;
use super::data::Data;
use super::faults::Fault;
use super::kubelet::claims_of;
use crate::k8s::json::Json;
use crate::k8s::object::{CLAIM, CONFIG_MAP, JOB, Kind, Object, ObjectRef, POD, SET};
use crate::policy::hook::Hook;
use crate::policy::sets::{AdapterName, WhenScaled};
use crate::state::facts::{Facts, HookCall, MemberFacts, Peer, Probe};
use crate::state::record::RECORD_KEY;

pub(super) const DATABASE: Kind = ("model.stsplan.dev/v1", "Database");

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Database {
    sets: BTreeMap<String, Traits>,
    is_formed: bool,
    is_silent: bool,
    /// The members that serve, but give no answer.
    unreachable: BTreeSet<String>,
    is_leader_hidden: bool,
    do_hooks_fail: bool,
    data: Data,
    /// The UIDs of the claims of each drained member that has yet to leave, where its old data could win.
    drained_claims: BTreeMap<String, Vec<String>>,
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
    old_data_wins: bool,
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
    pub(crate) fn facts(&mut self, probe: &Probe) -> Result<Facts, String> {
        let (id, database) = (id_of(probe), self.database(probe));
        self.save(&id, &database);
        if database.is_silent {
            return Err("it does not answer".into());
        }
        let said = |peer: &Peer| {
            let (name, member) = (&peer.address.name, database.members.get(&peer.address.name));
            if member.is_some() && database.unreachable.contains(name) {
                return (name.clone(), MemberFacts::unknown("it does not answer"));
            }
            let trouble = if member.is_none() { "it has not joined" } else { "it has not caught up" };
            let facts = MemberFacts {
                trouble: (!self.is_synced(&id, &database, name)).then(|| trouble.into()),
                is_confirmed: true,
                is_leader: database.leader.as_ref() == Some(name) && !database.is_leader_hidden,
                is_handed_over: member.is_none_or(|member| member.in_maintenance),
                is_spare: false,
                is_unjoined: member.is_none(),
                is_drained: member.is_none_or(|member| member.is_drained),
            };
            (name.clone(), facts)
        };
        let members: BTreeMap<_, _> = probe.members.iter().map(said).collect();
        let is_moving_data = members.keys().any(|name| database.members.get(name).is_some_and(|it| it.is_draining));
        let is_short = members.values().any(|it| it.trouble.is_some() && it.is_confirmed && !it.is_drained);
        let trouble = (is_short || is_moving_data).then(|| "some data is short of copies".into());
        Ok(Facts { trouble, is_unformed: !database.is_formed, members, ..Facts::default() })
    }

    /// Runs a hook on the model's application. A drain that can be cancelled takes two calls.
    pub(crate) fn call(&mut self, call: &HookCall) -> Result<(), String> {
        let (id, mut database, name) = (id_of(&call.probe), self.database(&call.probe), &call.member.address.name);
        let profile = call.member.policy.profile();
        let mut outcome = Ok(());
        let has_copy = |other: &String| database.data.is_held_by(&self.claims(&id, other));
        let others: Vec<_> =
            call.probe.members.iter().map(|peer| &peer.address.name).filter(|it| *it != name).collect();
        let is_heir =
            |other: &&String| has_copy(other) && database.members.get(*other).is_some_and(|it| !it.is_drained);
        let can_store = others.iter().any(|other| !self.claims(&id, other).is_empty());
        let has_last_copy = has_copy(name) && can_store && !others.iter().any(is_heir);
        if matches!(call.hook, Hook::Join | Hook::Undrain) {
            database.drained_claims.remove(name);
        }
        match (call.hook, database.members.get_mut(name)) {
            _ if database.is_silent => return Err("it does not answer".into()),
            _ if database.do_hooks_fail => return Err("the hook fails".into()),
            (Hook::Handover | Hook::Drain, _) if database.unreachable.contains(name) => {
                return Err("it does not answer".into());
            }
            (Hook::Drain, Some(_)) if has_last_copy => return Err("no other member can take its data".into()),
            (Hook::Form, _) => {
                let founders = call.probe.members.iter().filter(|peer| peer.is_staying);
                database.members.extend(founders.map(|peer| (peer.address.name.clone(), Member::default())));
                database.is_formed = true;
            }
            (Hook::Join, None) => drop(database.members.insert(name.clone(), Member::default())),
            (Hook::Handover, Some(member)) => {
                member.in_maintenance = profile.has(Hook::Resume);
                let others = call.probe.members.iter().filter(|peer| peer.address.name != *name);
                let may_lead = |it: &Member| !it.is_drained && !it.in_maintenance;
                let others = others.filter(|peer| database.members.get(&peer.address.name).is_some_and(may_lead));
                let others = others.filter(|peer| self.is_synced(&id, &database, &peer.address.name));
                match others.min_by_key(|peer| (!peer.is_staying, peer.is_outdated)) {
                    _ if database.leader.as_ref() != Some(name) => {}
                    Some(successor) => database.leader = Some(successor.address.name.clone()),
                    None if profile.has(Hook::Resume) => database.leader = None,
                    None => return Err("no other member can take over".into()),
                }
            }
            (Hook::Resume, Some(member)) => member.in_maintenance = false,
            (Hook::Drain, Some(member)) if profile.has(Hook::Undrain) && !member.is_draining => {
                member.is_draining = true;
                outcome = Err("data is on the move".into());
            }
            (Hook::Drain, Some(member)) => {
                (member.is_draining, member.is_drained) = (false, true);
                if profile.drain_is_final || profile.has(Hook::Join) {
                    database.members.remove(name);
                }
                database.leader.take_if(|leader| leader == name);
                if database.sets.get(&call.member.policy.name).is_some_and(|traits| traits.old_data_wins) {
                    database.drained_claims.insert(name.clone(), self.claims(&id, name));
                }
                if profile.drain_is_final
                    && let Some(pod) = self.get(&ObjectRef::of(POD, &id.namespace, name))
                {
                    database.banned.extend(self.traces(pod));
                }
            }
            (Hook::Undrain, Some(member)) => (member.is_draining, member.is_drained) = (false, false),
            (Hook::Undrain, None) if profile.drain_is_final => return Err("it has left for good".into()),
            (Hook::Forget, _) => drop(database.members.remove(name)),
            _ => {}
        }
        self.save(&id, &database);
        outcome
    }

    /// Lets one member join or catch up, a leader be elected, or a write be acknowledged.
    pub(super) fn run_database(&mut self, object: &Object) -> bool {
        let (id, mut database) = (object.id(), read(object));
        let mut pods = database.sets.iter().flat_map(|(set, traits)| {
            self.state.objects.numbered(POD, &id.namespace, set).into_iter().map(move |(_, pod)| (pod, traits))
        });
        let is_due = |(pod, traits): &(&Object, &Traits)| {
            let may_join = database.members.contains_key(&pod.id().name) || !traits.hooks.contains(&Hook::Join);
            let is_behind = may_join && is_up(pod) && !self.is_synced(id, &database, &pod.id().name);
            is_behind && !self.traces(pod).iter().any(|uid| database.banned.contains(uid))
        };
        if let Some(pod) = pods.find(is_due).map(|(pod, _)| pod.clone()) {
            database.members.entry(pod.id().name.clone()).or_default().synced = Some(pod.uid().into());
            database.data.catch_up(&pod.id().name, self.claims(id, &pod.id().name));
        } else if database.leader.as_ref().is_none_or(|leader| !self.is_synced(id, &database, leader)) {
            database.leader = self.electable(id, &database).pop();
        } else {
            self.acknowledge_a_write(id, &mut database);
        }
        let has_left = |name: &String, _: &mut _| self.set_of(id, name).is_none() && !self.awaits_its_set(id, name);
        database.data.outdate(database.drained_claims.extract_if(.., has_left).flat_map(|(_, claims)| claims));
        self.save(id, &database)
    }

    /// It takes a majority of the members that hold data.
    fn acknowledge_a_write(&self, id: &ObjectRef, database: &mut Database) {
        let voters = database.members.iter().filter(|(name, it)| !it.is_drained && self.set_of(id, name).is_some());
        let (serving, out): (Vec<_>, Vec<_>) =
            voters.map(|(name, _)| name).partition(|name| self.is_synced(id, database, name));
        if serving.len() > out.len() {
            database.data.write(serving.into_iter().flat_map(|name| self.claims(id, name)).collect());
        }
    }

    /// The set that has this member. `Some(None)` while it is being recreated.
    fn set_of(&self, id: &ObjectRef, member: &str) -> Option<Option<&Object>> {
        let (name, ordinal) = member.rsplit_once('-')?;
        let Some(set) = self.get(&ObjectRef::of(SET, &id.namespace, name)) else {
            return self.get(&ObjectRef::of(POD, &id.namespace, member)).map(|_| None);
        };
        let (start, ordinal) = (set.spec()["ordinals"]["start"].int(), ordinal.parse::<i64>().ok()?);
        (start..start + set.spec()["replicas"].int()).contains(&ordinal).then_some(Some(set))
    }

    /// Whether a member's set has been deleted only to be made anew. Its pod may have gone meanwhile.
    fn awaits_its_set(&self, id: &ObjectRef, member: &str) -> bool {
        let set = ObjectRef::of(SET, &id.namespace, member.rsplit_once('-').unwrap_or_default().0);
        let recreates_it = |record: &Object| {
            let record: Value = serde_json::from_str(record.json()["data"][RECORD_KEY].text()).unwrap_or_default();
            record["procedures"]["recreate"]["old"]["metadata"]["name"] == set.name
        };
        self.get(&set).is_none() && self.state.objects.named(CONFIG_MAP, &id.namespace, "").any(recreates_it)
    }

    /// The origins of the data on the claims that a member has, or gets back with its next pod.
    fn claims(&self, id: &ObjectRef, member: &str) -> Vec<String> {
        let names = match self.get(&ObjectRef::of(POD, &id.namespace, member)) {
            Some(pod) => claims_of(pod).map(|claim| claim.name).collect(),
            None => self.set_of(id, member).flatten().map(|set| claim_names(set, member)).unwrap_or_default(),
        };
        let claims = names.into_iter().filter_map(|name| self.get(&ObjectRef::of(CLAIM, &id.namespace, name)));
        claims.map(|claim| self.origin_of(claim)).collect()
    }

    pub(super) fn move_leader(&mut self, object: &Object, choice: usize) {
        let mut database = read(object);
        let electable = self.electable(object.id(), &database);
        database.leader = electable.get(choice % electable.len().max(1)).cloned();
        self.save(object.id(), &database);
    }

    pub(super) fn afflict(&mut self, object: &Object, fault: Fault) {
        let mut database = read(object);
        match fault {
            Fault::Unreachable(choice) => {
                let victim = database.members.keys().nth(usize::from(choice) % database.members.len().max(1));
                database.unreachable.extend(victim.cloned());
            }
            Fault::LeaderHidden(_) => database.is_leader_hidden = true,
            Fault::HooksFail(_) => database.do_hooks_fail = true,
            _ => database.is_silent = true,
        }
        self.save(object.id(), &database);
    }

    /// Says whether that changed anything.
    pub(super) fn cure(&mut self, object: &Object) -> bool {
        let (is_silent, unreachable, is_leader_hidden, do_hooks_fail) = Default::default();
        self.save(object.id(), &Database { is_silent, unreachable, is_leader_hidden, do_hooks_fail, ..read(object) })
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

    /// The UID of a pod, and the origins of its data.
    fn traces(&self, pod: &Object) -> Vec<String> {
        let claims = claims_of(pod).filter_map(|claim| self.get(&claim));
        claims.map(|claim| self.origin_of(claim)).chain([pod.uid().to_owned()]).collect()
    }

    fn database(&self, probe: &Probe) -> Database {
        let id = id_of(probe);
        let mut database = self.get(&id).map_or_else(|| self.founded(&id, probe), read);
        for peer in &probe.members {
            let profile = peer.policy.profile();
            let (all_hand_over, drain_is_final) = (profile.all_hand_over, profile.drain_is_final);
            let is_declared = matches!(peer.policy.adapter, Some(AdapterName::Custom | AdapterName::External));
            let old_data_wins = is_declared && peer.policy.claims.when_scaled != Some(WhenScaled::Retain);
            let traits = Traits { hooks: profile.hooks, all_hand_over, drain_is_final, old_data_wins };
            database.sets.insert(peer.policy.name.clone(), traits);
        }
        database
    }

    /// A cluster that needs forming has been if the real one was, or a Job has run.
    fn founded(&self, id: &ObjectRef, probe: &Probe) -> Database {
        let real = self.state.facts.get(&probe.cluster).and_then(|facts| facts.as_ref().ok());
        let has_had_job =
            self.state.objects.named(JOB, &id.namespace, "").any(|job| job.condition("Complete").is_some());
        let forms_itself = probe.members.iter().all(|peer| !peer.policy.profile().has(Hook::Form));
        let is_formed = real.map_or(forms_itself || has_had_job, |facts| !facts.is_unformed);
        let said =
            |peer: &Peer| real.and_then(|facts| facts.members.get(&peer.address.name)).cloned().unwrap_or_default();
        let member = |peer: &Peer| {
            let synced = peer.pod.as_ref().map(|pod| pod.uid().to_owned());
            (peer.address.name.clone(), Member { synced, ..Member::default() })
        };
        let members = probe.members.iter().filter(|peer| is_formed && !said(peer).is_unjoined).map(member).collect();
        let leader = probe.members.iter().find(|peer| said(peer).is_leader).map(|peer| peer.address.name.clone());
        let mut database = Database { is_formed, leader, members, ..Database::default() };
        for (name, _) in database.members.iter().filter(|(_, member)| member.synced.is_some()) {
            database.data.catch_up(name, self.claims(id, name));
        }
        database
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
