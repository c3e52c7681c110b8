//! Reads one set, its pods and its claims into the state that the rules work on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use serde_json::Value;

use super::application::Application;
use super::growth::{self, Resizes};
use super::life::Life;
use super::members::{Member, Members};
use super::moves::Moves;
use super::moves::queue::Arrangement;
use super::removal::Removal;
use super::removed::{self, Removed};
use super::revisions::{self, Revisions};
use super::spec::{Goal, SetSpec};
use super::storage::{self, Storage};
use super::unfinished::{self, Review};
use super::write::{self, Difference, WriteKind};
use super::{
    Set, budgets, checks, claim_settings, evictions, handover, in_place, moves, next_pod, nodes, outages, outdated,
    retirement, terminating, unbound,
};
use crate::k8s::apply::ownership::Ownership;
use crate::k8s::object::{CLAIM, NODE, Object, ObjectRef, POD, content, selects};
use crate::k8s::ordinal::{Ordinal, Ordinals};
use crate::k8s::pod::Health;
use crate::k8s::request::{Query, Request};
use crate::k8s::statefulset::{Spec, Strategy};
use crate::plan::notice::{Finding, has_refusal};
use crate::plan::refusals::Refuse;
use crate::policy::hook::Hook;
use crate::policy::sets::SetPolicy;
use crate::rules::change::Change;
use crate::rules::existing::Existing;
use crate::rules::objects::admission::Admission;
use crate::rules::ruling::{Effects, Ruling};
use crate::rules::view::View;
use crate::state::needs;
use crate::state::procedures::{Move, UnderWay};
use crate::state::record::Notes;

static NO_POLICY: LazyLock<Arc<SetPolicy>> = LazyLock::new(Arc::default);

/// All that can be told of a set on its own.
pub(crate) fn begin(id: &ObjectRef, goal: Goal, existing: Existing, view: &View<'_>) -> Ruling<Set> {
    let present = existing.base().map(|base| content(base.body())).unwrap_or_default();
    // What the set will be, with what others have set and the manifest leaves alone.
    let outcome = match (&goal, existing.base()) {
        (Goal::Match(manifest), Some(base)) => {
            Ownership::for_applying(manifest.json(), base).predict(manifest.json(), &present)
        }
        (Goal::Match(manifest), None) => manifest.json().clone(),
        (Goal::Keep | Goal::Remove, _) => present.clone(),
    };
    let (mut set, stray_pod) = read_set(id, goal, existing, &outcome, view);
    let mut notes = view.notes(id);
    evictions::mark(&mut set, &notes);
    notes.former_templates = storage::former_templates(&set, &notes.former_templates);
    set.storage = Storage::find(&set, &notes.former_templates, view);

    let (mut findings, grown_from) = checks::of_claim_templates(&set, std::mem::take(&mut notes.grown_from), view);
    notes.grown_from = grown_from;
    findings.extend(checks::of_spec(&set, &outcome, &notes, view));
    let is_reachable = !has_refusal(&findings);
    findings.extend(stray_pod);

    let difference = if is_reachable { write::compare(&set, outcome == present, view) } else { Difference::default() };
    findings.extend(difference.refusals);
    set.spec.write = difference.write;
    set.spec.strategy_diff = difference.strategy_diff;
    set.spec.is_verified = difference.is_verified;
    let change = difference.change.as_ref();
    notes.strategy = write::strategy_to_note(&set).or(notes.strategy);

    set.moves = moves::due::find(&set, &mut notes, view);
    let mut resizes = Resizes::default();
    if set.spec.manifest().is_some() {
        if is_reachable {
            set.storage.unbound = unbound::find(&set, &notes.unbound, view);
            notes.unbound = set.storage.unbound.iter().map(|it| set.storage.claims[*it].object.uid().into()).collect();
            resizes = growth::find(&set, &notes, view);
            let (updates, more) = claim_settings::find(&set, view);
            set.storage.updates = updates;
            findings.extend(more);
        }
        notes.resizing = resizes.users;
    }
    findings.extend(resizes.findings);
    for (index, resize) in resizes.claims {
        set.storage.claims[index].resize = Some(resize.into());
        set.storage.growing.insert(index);
    }

    let Revisions { mut old, mislabelled, respelled } = revisions::find(&set, change, &notes.respelled, view);
    // Whoever deploys such a set replaces its pods, and a resize is no reason to do that in their stead.
    if view.desired.orders.is_temporary && set.spec.wanted.strategy == Strategy::OnDelete {
        old.clear();
    }
    (set.members.mislabelled, notes.respelled) = (mislabelled, respelled);
    let mut in_place = in_place::find(&set, change, &old, &mut notes.resized, view);
    let (outdated, notes) = outdated::find(&set, &old, &resizes.restarts, &mut in_place, notes, view);
    set.members.in_place = in_place;
    for pod in outdated {
        set.members.mark_outdated(pod);
    }
    if is_reachable {
        match next_pod::admission(&set, change, view) {
            Admission::NoObjection => {}
            Admission::Unchecked(why) => set.spec.admission_doubt = Some(why),
            Admission::Refused(refusal) => findings.push(*refusal),
        }
        findings.extend(next_pod::namesakes(&set, view));
    }
    findings.extend(prepare_deletion(&mut set, view));
    findings.extend(moves::checks::of_old_volumes(&set, view));
    if !is_steady(&set, view) {
        for query in needs::of_all_sets(&id.namespace) {
            view.want(query);
        }
    }
    let is_recreate = matches!(set.spec.write_kind(), Some(WriteKind::Recreate | WriteKind::Undo));
    let continues_recreate = is_recreate && set.spec.existing.previous.is_some();
    Ruling { effects: effects_of(&set, change), value: set, findings, notes: Some(notes), continues_recreate }
}

/// The set's spec and pods, and the refusal of a pod that it would adopt by mistake.
fn read_set(
    id: &ObjectRef,
    goal: Goal,
    existing: Existing,
    outcome: &Value,
    view: &View<'_>,
) -> (Set, Option<Finding>) {
    let pods = pods_of(id, &existing, outcome, view);
    let mut wanted = Spec::parse(outcome);
    let mut current = existing.base().map_or_else(|| wanted.clone(), |base| Spec::parse(base.body()));
    let mut stray_pod = None;
    if existing.base().is_none() {
        match adopting(&pods, wanted.ordinals) {
            Ok(ordinals) => current.ordinals = ordinals,
            Err(pod) => stray_pod = Some(Refuse::StrayPod.at(pod.id(), "metadata.name")),
        }
    }
    if matches!(goal, Goal::Remove) {
        wanted.ordinals = Ordinals::none_at(current.ordinals.start);
    }
    let time = view.observed.now;
    let latest = existing.live.as_ref().and_then(|live| live.status()["updateRevision"].as_str());
    let member = |pod: &Object| Member::new(pod, Health::of(pod, current.min_ready_seconds, time), latest);
    let mut members = Members::new(pods.iter().map(|(ordinal, pod)| (*ordinal, member(pod))).collect());
    members.leaving = pods.into_keys().filter(|ordinal| !current.ordinals.contains(*ordinal)).collect();
    terminating::explain(&mut members, view);
    let set = Set {
        id: id.clone(),
        app_policy: view.desired.policy.clone(),
        policy: view.policy().set(&id.name).map_or_else(|| NO_POLICY.clone(), |own| Arc::new(own.clone())),
        time,
        spec: SetSpec {
            is_synced: existing.live.as_ref().is_some_and(Object::is_synced),
            goal,
            existing,
            current,
            wanted,
            write: None,
            strategy_diff: String::new(),
            is_verified: false,
            admission_doubt: None,
        },
        members,
        storage: Storage::default(),
        moves: Moves::default(),
        application: Application::default(),
        removal: Removal::default(),
        pace: None,
    };
    (set, stray_pod)
}

/// The pods that the set owns, or will adopt.
fn pods_of<'a>(id: &ObjectRef, existing: &Existing, outcome: &Value, view: &View<'a>) -> BTreeMap<Ordinal, &'a Object> {
    let selector = &existing.base().map_or(outcome, Object::body)["spec"]["selector"];
    let uid = existing.base().map(Object::uid);
    let is_member = |pod: &Object| match pod.controller_uid() {
        Some(owner) => uid == Some(owner),
        None => existing.half_replaced().is_some() || selects(selector, &pod.metadata()["labels"]),
    };
    view.observed.objects.numbered(POD, &id.namespace, &id.name).into_iter().filter(|(_, pod)| is_member(pod)).collect()
}

/// The ordinals of a new set. Pods that an earlier one left running are adopted, and then leave one at a time.
///
/// The error is a pod whose ordinal is too far from the others.
fn adopting<'a>(pods: &BTreeMap<Ordinal, &'a Object>, wanted: Ordinals) -> Result<Ordinals, &'a Object> {
    let (Some((lowest, first)), Some((highest, last))) = (pods.first_key_value(), pods.last_key_value()) else {
        return Ok(wanted);
    };
    let span = Ordinals::new(wanted.start.min(*lowest), wanted.end.max(highest.next()));
    // Each gap would be a new member with new claims, made only to leave again.
    let unwanted_pods = pods.len() - pods.range(wanted).count();
    let gaps = (span.len() - wanted.len()) as usize - unwanted_pods;
    if gaps <= pods.len() {
        return Ok(span);
    }
    Err(if *highest > wanted.end { last } else { first })
}

/// For a set that is removed or recreated.
fn prepare_deletion(set: &mut Set, view: &View<'_>) -> Option<Finding> {
    if let Some(base) = set.spec.existing.base()
        && (set.spec.is_removed() || set.spec.is_being_recreated())
    {
        let claims = view.observed.objects.named(CLAIM, &set.id.namespace, "");
        set.storage.owned = claims.filter(|claim| claim.is_owned_by(base)).cloned().collect();
    }
    if !set.spec.is_removed() {
        return None;
    }
    set.removal = Removal::of(set, view);
    let (is_verified, refusal) = view.verify(Request::delete(set.spec.existing.live.as_ref()?, "Background"), None);
    set.spec.is_verified = is_verified;
    refusal
}

/// Whether it is enough to know its present members' claims, and those have all been found.
fn is_steady(set: &Set, view: &View<'_>) -> bool {
    let found = set.storage.claims.iter().filter(|claim| set.current().contains(claim.ordinal)).count();
    found == set.current().len() as usize * set.spec.current.templates.len()
        && set.current() == set.wanted()
        && !set.spec.is_removed()
        && !set.spec.is_being_recreated()
        && set.members.leaving.is_empty()
        && view.under_way(&set.id).is_empty()
        && !set.has_moves()
}

fn effects_of(set: &Set, change: Option<&Change>) -> Effects {
    let mut effects = Effects::default();
    if set.spec.manifest().is_some() {
        effects.has_changes = change.is_some_and(|change| !change.is_adoption())
            || set.current() != set.wanted()
            || set.spec.current.strategy != set.spec.wanted.strategy;
        if set.restarting().next().is_some() {
            effects.restarting.insert(set.id.clone());
        }
    }
    effects
}

/// What is left of a set's survey once its cluster and its quorums are known.
pub(crate) struct Conclusion {
    pub findings: Vec<Finding>,
    /// The stages that stay on record.
    pub under_way: UnderWay,
    /// See [`Notes::undrained`].
    pub undrained: BTreeSet<Ordinal>,
    /// See [`Notes::members`].
    pub members: BTreeSet<Ordinal>,
    /// The move that stays on record.
    pub moving: Option<Move>,
    /// See [`Notes::measured`].
    pub measured: BTreeSet<String>,
}

pub(crate) fn conclude(set: &mut Set, view: &View<'_>) -> Conclusion {
    let Application { answer, profile, .. } = &set.application;
    // When all go there is nowhere to drain to, and they may all come back.
    let others_stay = answer.is_some() || (set.policy.adapter.is_none() && !set.wanted().is_empty());
    set.application.tracks_departures =
        others_stay && (profile.has(Hook::Drain) || profile.has(Hook::Forget) || set.policy.retires_claims());
    set.application.under_way = view.under_way(&set.id);
    let Notes { undrained, members, measured, .. } = view.notes(&set.id);
    let Removed { members, begun, warnings } = removed::find(set, &members);
    begun.into_iter().chain(moves::queue::departure(set, view)).for_each(|begun| set.application.under_way.add(begun));
    let Review { due, mut kept, warnings: mut findings } = unfinished::review(set, view);
    findings.extend(warnings);
    set.application.under_way = due;

    // A restart does nothing for a member that has been put out of its cluster.
    for member in set.application.under_way.departures() {
        if matches!(Life::of(set, member), Life::Expelled | Life::Draining { is_drained: true })
            && (set.application.profile.drain_is_final || set.application.is_unjoined(member))
        {
            set.members.repairs.remove(&member);
        }
    }
    if !set.members.outdated.is_empty() || set.has_moves() {
        find_zones(&mut set.members, view);
    }
    set.members.order_the_roll(set.wanted(), set.spec.is_partitioned());
    let Arrangement { under_way: moving, left_drained, measured, findings: of_moves } =
        moves::queue::arrange(set, measured, view);
    findings.extend(of_moves);
    left_drained.into_iter().for_each(|drain| kept.add(drain));
    // Nor for one that has left it in order to be replaced.
    if let Some(member) = moving.as_ref().filter(|it| it.has_drain && it.switching_under.is_none()).map(|it| it.member)
        && set.application.is_drained(member)
        && moves::stages::needs_stop(set, member)
    {
        set.members.repairs.remove(&member);
    }

    let (leader, finding) = handover::asked_of(set, view);
    set.application.asked_to_hand_over = leader;
    findings.extend(finding);

    let (refusals, spent_claims) = retirement::check_reuse(set);
    set.storage.growing.retain(|claim| !spent_claims.contains(claim));
    set.storage.updates.retain(|claim, _| !spent_claims.contains(claim));
    findings.extend(refusals);
    findings.extend(retirement::check_returns(set, &undrained));
    findings.extend(checks::of_departures(set, view));
    findings.extend(checks::of_readiness(set));
    findings.extend(checks::of_adapter(set));
    findings.extend(checks::of_resize(set, view));
    findings.extend(checks::of_restarts(set));
    findings.extend(checks::of_health(set, view));
    findings.extend(budgets::check(set, view));
    findings.extend(nodes::warnings(set, view));
    set.members.is_settled = outages::unsettled(set).is_empty();
    Conclusion {
        findings,
        under_way: kept,
        undrained: retirement::undrained(set, undrained),
        members,
        moving,
        measured,
    }
}

fn find_zones(members: &mut Members, view: &View<'_>) {
    let Some(label) = &view.policy().budget.zone_label else { return };
    for member in members.all_mut() {
        let of_node = || {
            let node = ObjectRef::of(NODE, "", member.pod.spec()["nodeName"].as_str()?);
            view.want(Query::one(&node).optional());
            view.observed.get(&node)?.label(label)
        };
        member.zone = member.pod.label(label).or_else(of_node).map(String::from);
    }
}
