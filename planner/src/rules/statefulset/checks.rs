//! A set's refusals and warnings.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Set, activity, groups, moves, scaling};
use crate::input::desired::Aim;
use crate::k8s::apply::ownership::Ownership;
use crate::k8s::environment::Environment;
use crate::k8s::json::Json;
use crate::k8s::object::Object;
use crate::k8s::pod::{Health, containers};
use crate::k8s::statefulset::{MOST_MEMBERS, REVISION_LABEL};
use crate::plan::notice::Finding;
use crate::plan::refusals::Refuse;
use crate::plan::warnings::Warn;
use crate::policy::catalog;
use crate::policy::hook::Hook;
use crate::policy::profile;
use crate::rules::disruption::limits::{self, Shrink};
use crate::rules::view::View;
use crate::rules::volumes::VolumeChange;
use crate::state::record::Notes;

/// A pod's revision label is the set's name and 11 more characters, and a label holds 63.
const LONGEST_NAME: usize = 52;

/// What keeps the set from reaching its manifest. `outcome` is the set as it would be.
pub(super) fn of_spec(set: &Set, outcome: &Value, notes: &Notes, view: &View<'_>) -> Vec<Finding> {
    let Some(manifest) = set.spec.manifest() else { return Vec::new() };
    let (mut findings, spec) = (Vec::new(), &outcome["spec"]);
    if set.id.name.len() > LONGEST_NAME && set.members.is_empty() {
        findings.push(Refuse::SetName.at(&set.id, "metadata.name"));
    }
    if !(0..=MOST_MEMBERS.into()).contains(&spec["replicas"].int()) || spec["ordinals"]["start"].int() < 0 {
        findings.push(Refuse::TooManyMembers(MOST_MEMBERS).at(&set.id, "spec.replicas"));
    }
    if let Some(base) = set.spec.existing.base() {
        findings.extend(of_ordinals(set, manifest, view));
        findings.extend(of_partition(set, manifest, base, outcome, notes));
    }
    findings
}

/// What the claims could not follow, and what [`Notes::grown_from`] is to say from now on.
pub(super) fn of_claim_templates(
    set: &Set,
    mut grown_from: BTreeMap<String, BTreeSet<String>>,
    view: &View<'_>,
) -> (Vec<Finding>, BTreeMap<String, BTreeSet<String>>) {
    let mut findings = Vec::new();
    if set.spec.manifest().is_none() || set.spec.existing.base().is_none() {
        return (findings, grown_from);
    }
    for old in &set.spec.current.templates {
        let claims = set.storage.claims.iter().filter(|claim| claim.template == old.name);
        let claims: Vec<_> = claims.map(|claim| &claim.object).collect();
        match set.spec.wanted.templates.iter().enumerate().find(|(_, new)| new.name == old.name) {
            Some((index, new)) => {
                let field = format!("spec.volumeClaimTemplates[{index}].spec");
                let is_moved = moves::due::method(set).is_some();
                let change = VolumeChange { target: &set.id, field: &field, old, new, claims: &claims, is_moved };
                findings.extend(change.refusals(&grown_from, view));
                grown_from = change.noted_in(grown_from);
            }
            None if claims.is_empty() => {}
            None => findings.push(Warn::ClaimsKept { template: &old.name }.about(&set.id)),
        }
    }
    (findings, grown_from)
}

fn of_ordinals(set: &Set, manifest: &Object, view: &View<'_>) -> Option<Finding> {
    let (current, wanted) = (set.current(), set.wanted());
    if current.start == wanted.start || current.is_empty() {
        return None;
    }
    // A cluster that grows by one takes no new member until a departure has ended.
    let opens_a_gap = set.policy.profile().grows_by_one
        && scaling::bridge(set).is_some_and(|bridge| view.under_way(&set.id).is_departing(bridge));
    let has_gap = current.end < wanted.start || wanted.end < current.start;
    if has_gap || opens_a_gap || manifest.spec()["replicas"].is_null() {
        return Some(Refuse::OrdinalsJump.at(&set.id, "spec.ordinals.start"));
    }
    set.spec.is_partitioned().then(|| Refuse::PartitionForbidsRestart.at(&set.id, "spec.ordinals.start"))
}

fn of_partition(set: &Set, manifest: &Object, base: &Object, outcome: &Value, notes: &Notes) -> Vec<Finding> {
    const FIELD: [&str; 4] = ["spec", "updateStrategy", "rollingUpdate", "partition"];
    let mut findings = Vec::new();
    if !set.spec.is_partitioned() || set.members.is_empty() {
        return findings;
    }
    let alters = |field: &str| base.spec()[field] != outcome["spec"][field];
    let shape = set.spec.wanted.shape();
    let mut of_other_shapes = notes.inherited.iter().filter(|group| group.shape != shape);
    let has_old_pods =
        of_other_shapes.any(|group| set.members.all().any(|member| group.pods.contains(member.pod.uid())));
    if set.spec.current.shape() != shape || has_old_pods || alters("selector") {
        findings.push(Refuse::PartitionForbidsRestart.at(&set.id, FIELD.join(".")));
    }
    let is_recreated = alters("volumeClaimTemplates") || alters("podManagementPolicy");
    let revision = base.status()["updateRevision"].as_str();
    let mut protected = set.members.within(..set.spec.wanted.first_released());
    if is_recreated && revision.is_some() && protected.any(|(_, member)| member.pod.label(REVISION_LABEL) != revision) {
        findings.push(Warn::CanaryUnpinned.about(&set.id));
    }
    if manifest.json().at(&FIELD).is_null() && (is_recreated || alters("template")) {
        let ownership = Ownership::for_applying(manifest.json(), base);
        let manager = ownership.foreign_owner(&FIELD).unwrap_or("someone");
        findings.push(Refuse::ForeignPartition { manager }.at(&set.id, FIELD.join(".")));
    }
    findings
}

/// Refuses to lose members that the policy protects.
pub(super) fn of_departures(set: &Set, view: &View<'_>) -> Vec<Finding> {
    if !set.exists() || scaling::surplus(set).next().is_none() || matches!(view.desired.aim, Aim::Destroy(_)) {
        return Vec::new();
    }
    let field = if set.spec.is_removed() { "" } else { "spec.replicas" };
    let shrink = Shrink { policy: &set.policy, quorums: &set.application.quorums };
    limits::refusals_of(&shrink, &set.app_policy).into_iter().map(|refusal| refusal.at(&set.id, field)).collect()
}

/// Warns of a set that could not start from nothing.
pub(super) fn of_readiness(set: &Set) -> Option<Finding> {
    let mut containers = containers(&set.spec.manifest()?.spec()["template"]["spec"]);
    let starts_one_by_one = set.spec.wanted.ordered && set.wanted().len() > 1;
    let is_stuck = set.spec.write.is_some() && starts_one_by_one && containers.any(profile::probes_the_cluster);
    is_stuck.then(|| Warn::QuorumReadiness.about(&set.id))
}

/// Warns of a change to a database whose adapter is missing, or would get in the way of its image's scripts.
pub(super) fn of_adapter(set: &Set) -> Option<Finding> {
    set.spec.write.as_ref()?;
    let pod_spec = &set.spec.manifest()?.spec()["template"]["spec"];
    let (entry, _) = catalog::recognize(pod_spec).filter(|_| set.wanted().len() > 1)?;
    if set.policy.adapter.is_none() {
        return Some(Warn::NoAdapter { application: &entry.application, adapter: entry.adapter }.about(&set.id));
    }
    let joins_itself = entry.joins_itself.iter().any(|name| Environment(pod_spec).literal(name).is_some());
    (joins_itself && set.application.profile.has(Hook::Join)).then(|| Warn::JoinsItself.about(&set.id))
}

/// Warns of restarts that leave no majority.
pub(super) fn of_restarts(set: &Set) -> Option<Finding> {
    set.spec.existing.base()?;
    let mut restarted = set.restarting().filter(|it| set.wanted().contains(*it)).filter_map(|it| set.members.get(it));
    restarted.find(|member| member.health != Health::Down)?;
    let voters = set.application.quorums.iter().map(|tally| tally.wanted).min();
    let members = if groups::is_lone(set) { 1 } else { voters.unwrap_or(set.wanted().len()) };
    (members <= 2).then(|| Warn::Outage { members }.about(&set.id))
}

/// Warns of ill health that holds nothing up, as a plan would otherwise say no more than that nothing changes.
pub(super) fn of_health(set: &Set, view: &View<'_>) -> Option<Finding> {
    let trouble = set.application.answer.as_ref()?.facts.as_ref().ok()?.trouble.as_ref()?;
    (!activity::will_disrupt(set)).then(|| Warn::Unhealthy(view.scrub(trouble)).about(&set.id))
}

/// Says what a `resize` leaves to be changed wherever the set comes from.
pub(super) fn of_resize(set: &Set, view: &View<'_>) -> Vec<Finding> {
    let resize = view.desired.orders.resize.as_ref().filter(|resize| resize.set == set.id);
    let Some((resize, live)) = resize.zip(set.spec.existing.base()) else { return Vec::new() };
    let source = if let Some(owner) = live.controller() {
        format!("{}/{}, which owns it,", owner["kind"].text(), owner["name"].text())
    } else if let Some(release) = live.label("helm.toolkit.fluxcd.io/name") {
        format!("the values of the HelmRelease {release}")
    } else if let Some(release) = live.annotation("meta.helm.sh/release-name") {
        format!("the values of the helm release {release}")
    } else {
        "its manifest or its chart's values".into()
    };
    let warning = |(template, size): (&String, &String)| {
        Warn::ManifestBehind { source: source.clone(), template, size }.about(&set.id)
    };
    resize.sizes.iter().map(warning).collect()
}
