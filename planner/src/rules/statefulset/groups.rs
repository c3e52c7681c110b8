//! What sets have in common: clusters that share an adapter, and quorums.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::application::Answer;
use super::member::is_running;
use super::{Goal, Set};
use crate::input::desired::Aim;
use crate::k8s::address::Address;
use crate::k8s::json::Json;
use crate::k8s::object::{Object, ObjectRef, POD, selects};
use crate::k8s::request::Query;
use crate::k8s::statefulset::main_container;
use crate::plan::refusals::Refuse;
use crate::policy::Quorum;
use crate::policy::hook::Hook;
use crate::policy::waiver::Waiver;
use crate::rules::context::Context;
use crate::rules::objects::bootstrap;
use crate::state::facts::{Peer, Probe};

/// A quorum as it stands.
#[derive(Clone)]
pub(super) struct Tally {
    pub quorum: Arc<Quorum>,
    /// Its members, whether or not they are ready.
    pub size: u32,
    pub wanted: u32,
}

/// Completes the survey of an application's sets.
pub(crate) fn relate(sets: &mut [&mut Set], cx: &mut Context<'_>) {
    let mut clusters: BTreeMap<String, Vec<&mut Set>> = BTreeMap::new();
    for set in sets.iter_mut().filter(|set| set.policy.adapter.is_some()) {
        clusters.entry(set.policy.cluster().into()).or_default().push(set);
    }
    for (name, mut cluster) in clusters {
        ask(name, &mut cluster, cx);
    }
    for quorum in cx.desired.policy.all_quorums() {
        let mut voters = Vec::from_iter(sets.iter_mut().filter(|set| quorum.sets.contains(&set.id.name)));
        let size = voters.iter().map(|set| set.size()).sum();
        let tally =
            Tally { quorum: Arc::new(quorum), size, wanted: voters.iter().map(|set| set.wanted.replicas()).sum() };
        for set in &mut voters {
            set.expects_company |= tally.wanted > set.wanted.replicas();
            set.quorums.push(tally.clone());
        }
    }
    sets.iter_mut().for_each(|set| set.finish_survey(cx));
}

fn ask(name: String, sets: &mut [&mut Set], cx: &mut Context<'_>) {
    let wanted: u32 = sets.iter().map(|set| set.wanted.replicas()).sum();
    if wanted == 0 || sets.iter().any(|set| bootstrap::is_owed_to(&set.id, cx)) {
        return;
    }
    let members = sets.iter().filter(|set| set.exists()).flat_map(|set| set.now.members.clone().map(|it| set.peer(it)));
    let members = Vec::from_iter(members);
    let helpers = sets.iter().flat_map(|set| set.helpers(cx)).collect();
    let probe = Arc::new(Probe { cluster: name, members, helpers });
    let facts = match probe.members.iter().any(|member| member.pod.is_some()) {
        true => cx.facts(&probe),
        false => Err("no member is running".into()),
    };
    let (is_empty, has_data) = (probe.members.is_empty(), sets.iter().any(|set| !set.claims.is_empty()));
    let answer = Arc::new(Answer { probe, facts });
    for (index, set) in sets.iter_mut().enumerate() {
        set.hear(answer.clone());
        set.expects_company = wanted > set.wanted.replicas();
        // The plan shows what members that are not there yet will need.
        set.application.is_unformed = index == 0 && (set.application.is_unformed || (is_empty && !has_data));
        if !set.exists() && !is_empty && set.application.protocol.has(Hook::Join) {
            set.application.unjoined = set.now.members.clone().collect();
        }
    }
}

impl Set {
    pub(super) fn exists(&self) -> bool {
        self.subject.base().is_some() || !self.members.is_empty()
    }

    fn size(&self) -> u32 {
        if self.exists() { self.now.replicas() } else { 0 }
    }

    /// The only member of its cluster and its quorums. No gate can keep that up through a restart.
    pub(super) fn is_lone(&self) -> bool {
        let cluster = self.application.answer.iter().map(|answer| answer.probe.members.len() == 1);
        let mut groups = cluster.chain(self.quorums.iter().map(|tally| tally.size == 1)).peekable();
        self.size() == 1 && groups.peek().is_some() && groups.all(|is_single| is_single)
    }

    /// The only member of its cluster, though it may be in a quorum with other sets.
    pub(super) fn has_no_peer(&self) -> bool {
        self.size() == 1 && self.application.answer.as_ref().is_some_and(|answer| answer.probe.members.len() == 1)
    }

    /// The name of its cluster, if an adapter speaks for it.
    pub fn cluster(&self) -> Option<&str> {
        self.application.answer.as_ref().map(|answer| answer.probe.cluster.as_str())
    }

    fn helpers(&self, cx: &mut Context<'_>) -> Vec<Peer> {
        let Some((kind, name)) = self.policy.sentinel.as_ref().and_then(|it| it.workload.as_ref()).map(|it| it.parts())
        else {
            return Vec::new();
        };
        let id = ObjectRef::new("apps/v1", kind, &self.id.namespace, name);
        let Some(workload) = cx.observed.get(&id).filter(|live| cx.desired.app.owns(live)) else { return Vec::new() };
        let selector = &workload.spec()["selector"];
        let label = selector["matchLabels"].entries().next().map(|(key, value)| format!("{key}={}", value.text()));
        cx.want(Query { label, ..Query::of(POD, &id.namespace) });
        let is_its = |pod: &&Object| {
            let replica_set = format!("{name}-{}", pod.label("pod-template-hash").unwrap_or_default());
            let is_owned =
                pod.is_owned_by(workload) || pod.controller().is_some_and(|owner| owner["name"] == replica_set);
            is_owned && selects(selector, &pod.metadata()["labels"]) && is_running(pod)
        };
        let peer = |pod: &Object| {
            let ip = pod.status()["podIP"].as_str().map(String::from);
            let address = Address { name: pod.id().name.clone(), ordinal: 0, host: ip.clone().unwrap_or_default(), ip };
            let (policy, container) = (self.policy.clone(), main_container(&workload.spec()["template"]));
            Peer { address, pod: Some(pod.clone()), policy, is_staying: true, is_outdated: false, container }
        };
        cx.observed.objects.named(POD, &id.namespace, name).filter(is_its).map(peer).collect()
    }

    /// Refuses to lose members that the policy protects.
    pub(super) fn check_departures(&self, cx: &mut Context<'_>) {
        let stays = |ordinal: u32| self.wanted.members.contains(&ordinal);
        if !self.exists() || self.now.members.clone().all(stays) || matches!(cx.desired.aim, Aim::Destroy(_)) {
            return;
        }
        let field = if matches!(self.goal, Goal::Remove) { "" } else { "spec.replicas" };
        if self.policy.lock_scale_down && !self.rules.waives(Waiver::ScaleDownLock) {
            cx.refuse(Refuse::ScaleDownLocked.at(&self.id, field));
        }
        for Tally { quorum, size, wanted } in self.quorums.iter().filter(|_| !self.rules.waives(Waiver::QuorumSize)) {
            if *wanted < quorum.min_size {
                cx.refuse(Refuse::QuorumSize { quorum, from: *size, to: *wanted }.at(&self.id, field));
            }
        }
    }
}
