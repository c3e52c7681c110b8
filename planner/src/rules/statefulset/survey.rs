//! Reads one set, its pods and its claims into the state that the rules work on.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use serde_json::Value;

use super::application::Application;
use super::member::{Health, Member, Staleness};
use super::{Goal, Set};
use crate::input::desired::Aim;
use crate::k8s::apply::defaults::{Place, canonical};
use crate::k8s::apply::ownership::Ownership;
use crate::k8s::json::Json;
use crate::k8s::object::{CLAIM, NODE, Object, ObjectRef, POD, REVISION, content, selects};
use crate::k8s::request::Query;
use crate::k8s::statefulset::{REVISION_LABEL, Shape, Spec};
use crate::plan::refusals::Refuse;
use crate::policy::hook::Hook;
use crate::rules::context::Context;
use crate::rules::objects::Pending;
use crate::rules::subject::Subject;
use crate::state::needs;
use crate::state::record::{Inherited, Notes};

impl Set {
    pub fn survey(id: &ObjectRef, goal: Goal, subject: Subject, cx: &mut Context<'_>) -> Self {
        let base = subject.base().cloned();
        let present = base.as_ref().map(|base| content(base.json())).unwrap_or_default();
        // What the set will be, with what others have set and the manifest leaves alone.
        let outcome = match (&goal, &base) {
            (Goal::Match(manifest), Some(base)) => {
                Ownership::for_applying(manifest.json(), base).predict(manifest.json(), &present)
            }
            (Goal::Match(manifest), None) => manifest.json().clone(),
            _ => present.clone(),
        };
        let pods = pods_of(id, &subject, &outcome, cx);
        let mut wanted = Spec::parse(&outcome);
        let mut now = base.as_ref().map_or_else(|| wanted.clone(), |base| Spec::parse(base.json()));
        if base.is_none() {
            now.members = adopting(&pods, now.members, cx);
        }
        if matches!(goal, Goal::Remove) {
            wanted.members = now.members.start..now.members.start;
        }
        let mut set = Self {
            id: id.clone(),
            is_synced: subject.live.as_ref().is_some_and(Object::is_synced),
            goal,
            subject,
            rules: cx.desired.policy.clone(),
            policy: Arc::new(cx.desired.policy.set(&id.name).cloned().unwrap_or_default()),
            application: Application::default(),
            quorums: Vec::new(),
            expects_company: false,
            time: cx.observed.now,
            now,
            wanted,
            write: None,
            strategy_diff: String::new(),
            removal: super::Removal::default(),
            is_verified: false,
            admission_doubt: None,
            is_settled: false,
            members: BTreeMap::new(),
            claims: Vec::new(),
            owned_claims: Vec::new(),
            just_departed: None,
            leaving: BTreeSet::new(),
            outdated: BTreeSet::new(),
            turns: BTreeSet::new(),
            sick: BTreeSet::new(),
            old_revision: BTreeSet::new(),
            lacking_claims: BTreeSet::new(),
            growing: BTreeSet::new(),
        };
        let latest = set.subject.live.as_ref().and_then(|live| live.status()["updateRevision"].as_str());
        let member =
            |pod: Object| Member::new(pod.clone(), Health::of(&pod, set.now.min_ready_seconds, set.time), latest);
        set.members = pods.into_iter().map(|(ordinal, pod)| (ordinal, member(pod))).collect();
        set.find_claims(cx);
        let is_reachable = set.check_spec(&outcome, cx);
        if is_reachable {
            set.find_write(outcome == present, cx);
            set.find_growth(cx);
        }
        set.find_outdated(cx);
        if is_reachable {
            set.check_next_pod(cx);
            set.check_namesakes(cx);
        }
        if let Some(base) = base.filter(|_| matches!(set.goal, Goal::Remove) || set.is_being_recreated()) {
            set.owned_claims =
                cx.observed.objects.named(CLAIM, &id.namespace, "").filter(|c| c.is_owned_by(&base)).cloned().collect();
        }
        set.plan_removal(cx);
        if !set.is_steady(cx) {
            needs::of_all_sets(&id.namespace).into_iter().for_each(|query| cx.want(query));
        }
        set
    }

    /// Whether it is enough to know its present members' claims, and those have all been found.
    fn is_steady(&self, cx: &mut Context<'_>) -> bool {
        let found = self.claims.iter().filter(|claim| self.now.members.contains(&claim.ordinal)).count();
        found == self.now.members.len() * self.now.templates.len()
            && self.now.members == self.wanted.members
            && !matches!(self.goal, Goal::Remove)
            && !self.is_being_recreated()
            && self.leaving.is_empty()
            && cx.record.notes_on(&self.id).owed.is_empty()
    }

    /// The part that has to wait until the set's cluster and quorums are known.
    pub(super) fn finish_survey(&mut self, cx: &mut Context<'_>) {
        let Application { answer, protocol, .. } = &self.application;
        // When all go there is nowhere to drain to, and they may all come back.
        let others_stay = answer.is_some() || (self.policy.adapter.is_none() && !self.wanted.members.is_empty());
        self.application.tracks_departures =
            others_stay && (protocol.has(Hook::Drain) || protocol.has(Hook::Forget) || self.policy.retires_claims());
        self.settle_debts(cx);
        // A restart does nothing for a member that has been put out of its cluster.
        let Application { protocol, owed, drained, .. } = &self.application;
        self.sick.retain(|it| !(protocol.drain_is_final && owed.departures.contains(it) && drained.contains(it)));
        self.find_zones(cx);
        self.turns = self.outdated.range(self.wanted.members.clone()).map(|ordinal| self.turn(*ordinal)).collect();
        self.check_departures(cx);
        self.check_reuse(cx);
        self.check_returns(cx);
        self.check_disruption(cx);
        self.is_settled = self.unsettled().is_empty();
    }

    fn find_zones(&mut self, cx: &mut Context<'_>) {
        let Some(label) = self.rules.budget.zone_label.as_deref().filter(|_| !self.outdated.is_empty()) else { return };
        for member in self.members.values_mut() {
            let of_node = || {
                let node = ObjectRef::of(NODE, "", member.pod.spec()["nodeName"].as_str()?);
                cx.want(Query::one(&node).optional());
                cx.observed.get(&node)?.label(label)
            };
            member.zone = member.pod.label(label).or_else(of_node).map(String::from);
        }
    }

    pub fn report(&self, pending: &mut Pending) {
        let is_written = self.write.as_ref().is_some_and(|write| !write.change.is_adoption());
        let is_changed = self.now.members != self.wanted.members || self.now.strategy != self.wanted.strategy;
        pending.has_changes |= is_written || is_changed;
        pending.restarting.extend((!self.outdated.is_empty()).then(|| self.id.clone()));
    }

    pub fn needs_repair(&self) -> bool {
        let is_doomed_and_down = |ordinal: u32| {
            !self.wanted.members.contains(&ordinal) && self.members.get(&ordinal).is_none_or(|m| !m.health.is_ready())
        };
        // Once begun, a join or a departure is seen through in the same place of the order.
        let Application { unjoined, owed, .. } = &self.application;
        let is_incomplete = self.exists() && (!unjoined.is_empty() || owed.rebalance || !owed.departures.is_empty());
        // The set as it stands may be what keeps the controller from making a pod.
        let lacks_a_pod = self.exists() && self.members.len() - self.leaving.len() < self.now.members.len();
        !self.sick.is_empty()
            || is_incomplete
            || (lacks_a_pod && self.write.is_some())
            || self.now.members.clone().any(is_doomed_and_down)
    }

    pub fn will_disrupt(&self) -> bool {
        let shrinks = self.now.members.clone().any(|ordinal| !self.wanted.members.contains(&ordinal));
        let needs_its_cluster = self.cluster().is_some() && self.exists() && self.mend().is_some();
        !self.outdated.is_empty() || shrinks || needs_its_cluster
    }

    /// Judges each pod against the set as it will be written, and brings the record's notes on pods up to date.
    fn find_outdated(&mut self, cx: &mut Context<'_>) {
        let old_revision = self.pods_of_old_revisions(cx);
        let mut notes = std::mem::take(cx.record.notes_on(&self.id));
        if let Aim::Restart { pods } = &cx.desired.aim {
            notes
                .restart
                .extend(self.members.values().map(|m| m.pod.uid().to_owned()).filter(|uid| pods.contains(uid)));
        }
        let is_reconfigured = self.follow_configuration(&mut notes, cx);
        let present = LazyCell::new(|| BTreeSet::from_iter(self.members.values().map(|member| member.pod.uid())));
        notes.restart.retain(|uid| present.contains(&**uid));
        notes.misconfigured.retain(|uid| present.contains(&**uid));
        drop(present);
        let resizing = self.pods_holding_up_growth(&mut notes);
        let (own_shape, wanted_shape) = (self.now.shape(), self.wanted.shape());
        let mut inherited: BTreeMap<Shape, BTreeSet<String>> = BTreeMap::new();
        for (ordinal, member) in &mut self.members {
            let uid = member.pod.uid();
            let shape = shape_of(uid, &notes).unwrap_or(&own_shape);
            // A pod without a note has the shape of the set that there is, and during a recreate that set changes.
            if *shape != own_shape || (self.subject.live.is_none() && *shape != wanted_shape) {
                inherited.entry(shape.clone()).or_default().insert(uid.into());
            }
            if !self.now.members.contains(ordinal) {
                self.leaving.insert(*ordinal);
                continue;
            }
            let causes = [
                (old_revision.contains(ordinal), Staleness::Revision),
                (*shape != wanted_shape, Staleness::Shape),
                (notes.restart.contains(uid), Staleness::Requested),
                (is_reconfigured || notes.misconfigured.contains(uid), Staleness::Configuration),
                (resizing.contains(ordinal), Staleness::Resize),
            ];
            let cause = causes.into_iter().find(|(holds, _)| *holds).map(|(_, cause)| cause);
            member.stale = cause.filter(|_| member.health != Health::Terminating);
            let Some(cause) = member.stale else { continue };
            self.outdated.insert(*ordinal);
            self.sick.extend(member.health.is_sick().then_some(ordinal));
            self.old_revision.extend((cause == Staleness::Revision).then_some(ordinal));
            self.lacking_claims
                .extend((!wanted_shape.claim_templates.is_subset(&shape.claim_templates)).then_some(ordinal));
        }
        notes.inherited = inherited.into_iter().map(|(shape, pods)| Inherited { shape, pods }).collect();
        *cx.record.notes_on(&self.id) = notes;
    }

    fn pods_of_old_revisions(&self, cx: &mut Context<'_>) -> BTreeSet<u32> {
        let Goal::Match(_) = self.goal else { return BTreeSet::new() };
        let base = self.subject.base();
        let template =
            self.write.as_ref().map_or_else(|| base.map(|base| base.spec()), |write| Some(&write.change.after["spec"]));
        let template =
            LazyCell::new(|| canonical(template.map_or(&Value::Null, |spec| &spec["template"]), Place::pod_template()));
        let is_rewritten = self.write.as_ref().is_some_and(|write| write.change.alters(&["spec", "template"]));
        let update_revision =
            self.subject.live.as_ref().filter(|_| self.is_synced).map(|live| &live.status()["updateRevision"]);
        let mut verdicts: BTreeMap<&str, bool> = BTreeMap::new();
        let mut is_current = |revision: &str| match update_revision {
            Some(update) if !is_rewritten => update.is_null() || *update == revision,
            Some(update) if *update == revision => false,
            // The controller takes an old revision back into use if the template returns to it, as in a revert.
            _ => {
                cx.want(Query::of(REVISION, &self.id.namespace).optional());
                let stored = cx.observed.get(&ObjectRef::of(REVISION, &self.id.namespace, revision));
                stored.is_some_and(|stored| {
                    let mut old = stored.json()["data"]["spec"]["template"].clone();
                    old.remove(&["$patch"]);
                    canonical(&old, Place::pod_template()) == *template
                })
            }
        };
        let released = self.members.range(self.wanted.strategy.partition().saturating_add(self.now.members.start)..);
        let mut old = BTreeSet::new();
        for (ordinal, member) in released {
            let revision = member.pod.label(REVISION_LABEL).unwrap_or_default();
            if !*verdicts.entry(revision).or_insert_with(|| is_current(revision)) {
                old.insert(*ordinal);
            }
        }
        old
    }
}

/// The members of a new set. Pods that an earlier one left running are adopted, and then leave one at a time.
fn adopting(pods: &BTreeMap<u32, Object>, wanted: Range<u32>, cx: &mut Context<'_>) -> Range<u32> {
    let Some((first, last)) = pods.first_key_value().zip(pods.last_key_value()) else { return wanted };
    let span = wanted.start.min(*first.0)..wanted.end.max(last.0 + 1);
    // Each gap would be a new member with new claims, made only to leave again.
    let gaps = span.len() - wanted.len() - (pods.len() - pods.range(wanted.clone()).count());
    if gaps <= pods.len() {
        return span;
    }
    let stray = if *last.0 > wanted.end { last.1 } else { first.1 };
    cx.refuse(Refuse::StrayPod.at(stray.id(), "metadata.name"));
    wanted
}

fn shape_of<'a>(uid: &str, notes: &'a Notes) -> Option<&'a Shape> {
    notes.inherited.iter().find(|group| group.pods.contains(uid)).map(|group| &group.shape)
}

/// The pods that the set owns, or will adopt.
fn pods_of(id: &ObjectRef, subject: &Subject, outcome: &Value, cx: &Context<'_>) -> BTreeMap<u32, Object> {
    let selector = &subject.base().map_or(outcome, Object::json)["spec"]["selector"];
    let uid = subject.base().map(Object::uid);
    let is_member = |pod: &Object| match pod.controller() {
        Some(owner) => uid.is_some_and(|uid| owner["uid"] == uid),
        None => subject.half_replaced().is_some() || selects(selector, &pod.metadata()["labels"]),
    };
    let pods = cx.observed.objects.numbered(POD, &id.namespace, &id.name).into_iter();
    pods.filter(|(_, pod)| is_member(pod)).map(|(ordinal, pod)| (ordinal, pod.clone())).collect()
}
