//! Which members have to move, and to what claims.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::super::Set;
use super::super::storage::{Claim, Fate};
use super::{Job, Moves, names};
use crate::k8s::json::{Json, overlay, short_digest};
use crate::k8s::object::Object;
use crate::k8s::ordinal::Ordinal;
use crate::k8s::quantity::Quantity;
use crate::k8s::volume::{self, SIZE, Volume};
use crate::policy::sets::WhenChanged;
use crate::rules::resize;
use crate::rules::view::View;
use crate::rules::volumes;
use crate::state::procedures::{HOLD_FINALIZER, Method, Move, MovedClaim};
use crate::state::record::Notes;

/// On a new claim: a digest of the class and the access modes that it was asked to have. Admission may have given it
/// others, and to move it again would change nothing.
const MOVED_FOR_ANNOTATION: &str = "stsplan.dev/moved-for";
/// Beside it, the size in that template. The claim itself may be larger.
const MOVED_FOR_SIZE_ANNOTATION: &str = "stsplan.dev/moved-for-size";

/// How the set's policy has its volumes moved, if it does.
pub(in super::super) fn method(set: &Set) -> Option<Method> {
    match set.policy.claims.when_changed? {
        WhenChanged::Refuse => None,
        WhenChanged::Copy => Some(Method::Copy),
        WhenChanged::Resync => Some(Method::Empty),
    }
}

/// The moves, in no order yet. It brings [`Notes::moving`] up to date.
pub(in super::super) fn find(set: &Set, notes: &mut Notes, view: &View<'_>) -> Moves {
    let mut differing: BTreeMap<Ordinal, Vec<&Claim>> = BTreeMap::new();
    if set.spec.manifest().is_some() {
        let earlier = std::mem::take(&mut notes.moving);
        for claim in set.storage.claims.iter().filter(|_| method(set).is_some()) {
            let Some(wanted) = set.spec.wanted.templates.iter().find(|it| it.name == claim.template) else { continue };
            if claim.fate != Fate::Kept || volume::was_never_bound(&claim.object) {
                continue;
            }
            let is_noted = earlier.contains(claim.object.uid());
            let old = set.spec.current.templates.iter().find(|old| old.name == wanted.name);
            // A claim that merely is larger, or of a former default class, stays as it is: someone may have grown it in an
            // emergency. It is a change of the template that asks for a move.
            let shrinks = is_noted || old.is_some_and(|old| wanted.size < old.size);
            let drops_class = wanted.class.is_none() && (is_noted || old.is_some_and(|old| old.class.is_some()));
            let is_outgrown = (shrinks && stays_larger(&claim.object, wanted, notes))
                || (drops_class && lacks_default_class(&claim.object, view));
            notes.moving.extend(claim.object.known_uid().filter(|_| is_outgrown));
            if set.wanted().contains(claim.ordinal) && (is_outgrown || cannot_follow(&claim.object, wanted, view)) {
                differing.entry(claim.ordinal).or_default().push(claim);
            }
        }
    }
    let requested = requested(set, view);
    let mut moves = Moves::default();
    for member in differing.keys().chain(&requested).copied().collect::<BTreeSet<_>>() {
        let (is_requested, claims) = (requested.contains(&member), differing.remove(&member).unwrap_or_default());
        let method = method(set).filter(|_| !is_requested).unwrap_or(Method::Empty);
        let record = Move {
            member,
            method,
            claims: moved_claims(set, member, method, &claims, view),
            has_drain: false,
            is_undrained: false,
            switching_under: None,
        };
        let change = claims.iter().filter_map(|claim| change_in_words(set, claim)).collect::<Vec<_>>().join(", ");
        moves.claims.extend(record.claims.iter().map(|moved| names::claim(moved).to_owned()));
        moves.due.insert(member);
        moves.queue.push_back(Job::new(record, change, is_requested));
    }
    moves
}

/// The move whose member is held down in the middle of its switch.
fn in_mid_switch<'a>(set: &Set, view: &View<'a>) -> Option<&'a Move> {
    let record = view.move_under_way(&set.id)?;
    let pod = view.observed.get(&set.pod_id(record.member)).filter(|pod| pod.has_finalizer(HOLD_FINALIZER))?;
    (Some(pod.uid()) == record.switching_under.as_deref()).then_some(record)
}

/// By their names, the claims as a switch that has begun will leave them.
pub(in super::super) fn coming_claims(set: &Set, view: &View<'_>) -> BTreeMap<String, Object> {
    let bound = |moved: &MovedClaim| {
        let mut claim = moved.successor.clone();
        claim.put(&["spec", "volumeName"], moved.new_volume.clone());
        claim["status"] = json!({"phase": "Bound", "capacity": {"storage": claim.at(&SIZE)}});
        if Volume::parse(&claim).class.is_none() {
            claim.put(&["spec", "storageClassName"], volumes::default_class(view));
        }
        Some((names::claim(moved).to_owned(), Object::new(claim)?))
    };
    in_mid_switch(set, view).iter().flat_map(|record| &record.claims).filter_map(bound).collect()
}

fn stays_larger(claim: &Object, wanted: &Volume, notes: &Notes) -> bool {
    let Some(size) = &wanted.size else { return false };
    // A growth that has not begun does not count if it is rolled back, as its request is then lowered.
    let is_rollback = volumes::is_rollback(&wanted.name, size, &notes.grown_from);
    let own = resize::earlier_growth(claim).filter(|_| is_rollback).or(volume::size(claim));
    // A growth that has failed and is reverted ends a mebibyte larger. That, or 1%, is not worth a move.
    own.is_some_and(|own| own.bytes() - size.bytes() > (size.bytes() / 100).max(1 << 20))
}

fn lacks_default_class(claim: &Object, view: &View<'_>) -> bool {
    volumes::default_class(view).is_some_and(|class| Volume::parse(claim.body()).class != Some(class))
}

fn cannot_follow(claim: &Object, wanted: &Volume, view: &View<'_>) -> bool {
    let own = Volume::parse(claim.body());
    let has_other_settings =
        (wanted.class.is_some() && own.class != wanted.class) || own.access_modes != wanted.access_modes;
    (has_other_settings && claim.annotation(MOVED_FOR_ANNOTATION) != Some(&settings_digest(wanted)))
        || (own.size < wanted.size && volumes::why_unexpandable(claim, view).is_some())
}

/// Whether a move has made this claim from a template that has been corrected since, and that the set may never have had.
pub(in super::super) fn is_of_a_corrected_template(claim: &Object, wanted: &Volume) -> bool {
    claim.annotation(MOVED_FOR_ANNOTATION).is_some_and(|digest| digest != settings_digest(wanted))
        || claim.annotation(MOVED_FOR_SIZE_ANNOTATION).and_then(Quantity::parse) > wanted.size
}

fn settings_digest(volume: &Volume) -> String {
    short_digest(&(&volume.class, &volume.access_modes))
}

/// The members that a command or the policy names, and that still have what they had then.
fn requested(set: &Set, view: &View<'_>) -> BTreeSet<Ordinal> {
    let of_command = view.desired.replace.iter().flat_map(|(pod, uids)| uids.iter().map(move |uid| (pod, uid)));
    let of_policy = set.policy.replace.iter().map(|entry| (&entry.pod, &entry.claim_uid));
    let members = of_command.chain(of_policy).filter_map(|(pod, uid)| member_with(set, pod, uid, view));
    let being_emptied = in_mid_switch(set, view).filter(|record| record.method == Method::Empty);
    members.filter(|member| being_emptied.is_none_or(|record| record.member != *member)).collect()
}

/// The member of this name, if it is to stay and it or one of its claims has this UID.
pub(super) fn member_with(set: &Set, pod: &str, uid: &str, view: &View<'_>) -> Option<Ordinal> {
    let (_, member) = Ordinal::of_pod(pod).filter(|(name, _)| *name == set.id.name)?;
    let claims = set.spec.wanted.templates.iter().map(|it| names::claim_id(set, set.claim_name(&it.name, member)));
    let mut own = claims.chain([set.pod_id(member)]).filter_map(|id| view.observed.get(&id));
    (set.wanted().contains(member) && set.has_member(member) && own.any(|it| it.uid() == uid)).then_some(member)
}

/// A copy takes only the claims that differ. A member that starts empty does so on all, as half its data is none.
pub(super) fn moved_claims(
    set: &Set,
    member: Ordinal,
    method: Method,
    differing: &[&Claim],
    view: &View<'_>,
) -> Vec<MovedClaim> {
    let Some(source) = set.spec.manifest().or(set.spec.existing.base()) else { return Vec::new() };
    let mut moved = Vec::new();
    for template in source.spec()["volumeClaimTemplates"].items() {
        let wanted = Volume::parse(template);
        let differs = differing.iter().any(|claim| claim.template == wanted.name);
        if !differs && method != Method::Empty {
            continue;
        }
        let id = names::claim_id(set, set.claim_name(&wanted.name, member));
        let (old, mut successor) = (set.storage.named(&id, view.observed), id.skeleton());
        let mut labels = old.map_or(Value::Null, |old| old.metadata()["labels"].clone());
        for more in [&template["metadata"]["labels"], &source.spec()["selector"]["matchLabels"]] {
            more.is_object().then(|| overlay(&mut labels, more));
        }
        successor.put(&["metadata", "labels"], labels);
        successor.put(&["metadata", "annotations"], template["metadata"]["annotations"].clone());
        successor.put(&["metadata", "annotations", MOVED_FOR_ANNOTATION], settings_digest(&wanted));
        successor.put(
            &["metadata", "annotations", MOVED_FOR_SIZE_ANNOTATION],
            wanted.size.as_ref().map(ToString::to_string),
        );
        successor.put(&["spec"], template["spec"].clone());
        if method == Method::Copy {
            successor.remove(&["spec", "dataSource"]);
            successor.remove(&["spec", "dataSourceRef"]);
        }
        // A growth that has yet to happen may be one that no volume can have.
        let grown = old
            .and_then(|old| volume::size(old).min(volume::capacity(old)))
            .filter(|size| !differs && Some(size) > wanted.size.as_ref());
        grown.inspect(|size| successor.put(&SIZE, size.to_string()));
        let (uid, old_volume) = (old.and_then(Object::known_uid), old.and_then(volume::volume_name).map(String::from));
        moved.push(MovedClaim { successor, uid, old_volume, new_volume: None });
    }
    moved
}

/// Such as `data: 10Gi slow -> 5Gi fast`.
fn change_in_words(set: &Set, claim: &Claim) -> Option<String> {
    let old = Volume::parse(claim.object.body());
    let new = set.spec.wanted.templates.iter().find(|it| it.name == claim.template)?;
    let words = |volume: &Volume| {
        let mut words: Vec<_> = volume.size.iter().map(ToString::to_string).collect();
        if new.class.is_some() && old.class != new.class || old.size == new.size && old.access_modes == new.access_modes
        {
            words.push(volume.class.clone().unwrap_or_else(|| "of the default class".into()));
        }
        if old.access_modes != new.access_modes {
            words.extend(volume.access_modes.iter().cloned());
        }
        words.join(" ")
    };
    Some(format!("{}: {} -> {}", claim.template, words(&old), words(new)))
}
