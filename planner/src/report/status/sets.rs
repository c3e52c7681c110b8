//! A set's pods and claims, for a status.

use super::{ClaimStatus, OldVolume, PodStatus, SetStatus};
use crate::k8s::json::Json;
use crate::k8s::object::{CLAIM, Object, ObjectRef, POD, selects};
use crate::k8s::ordinal::Ordinal;
use crate::k8s::statefulset::{REVISION_LABEL, Spec};
use crate::k8s::volume::Volume;
use crate::rules::objects::configuration::sources;
use crate::rules::statefulset::RETIRED_ANNOTATION;
use crate::state::observed::Observed;
use crate::state::procedures::{MOVED_FROM_LABEL, RECLAIM_ANNOTATION};
use crate::state::record::Record;

pub(super) fn status(set: &Object, record: &Record, observed: &Observed) -> SetStatus {
    let id = set.id();
    let mut pods = observed.objects.numbered(POD, &id.namespace, &id.name);
    pods.sort_by_key(|(ordinal, _)| *ordinal);
    let changes: Vec<_> =
        sources(set).into_iter().filter_map(|it| Some((record.notes.get(&it.key())?.changed_at?, it))).collect();
    let pod_status = |pod: &Object| {
        let claim = |template: &serde_json::Value| {
            let name = format!("{}-{}", template["metadata"]["name"].text(), pod.id().name);
            observed.get(&ObjectRef::of(CLAIM, &id.namespace, name)).map(claim_status)
        };
        let missed = changes.iter().filter(|(time, _)| started_at(pod).is_some_and(|start| start < *time));
        PodStatus {
            name: pod.id().name.clone(),
            ready: pod.condition("Ready").is_some() && !pod.is_terminating(),
            updated: pod.label(REVISION_LABEL) == set.status()["updateRevision"].as_str(),
            claims: set.spec()["volumeClaimTemplates"].items().iter().filter_map(claim).collect(),
            role: role(pod, set, record, observed),
            old_configuration: missed.map(|(_, source)| source.clone()).collect(),
        }
    };
    SetStatus {
        target: id.clone(),
        replicas: set.spec()["replicas"].int(),
        pods: pods.into_iter().filter(|(_, pod)| pod.is_owned_by(set)).map(|(_, pod)| pod_status(pod)).collect(),
        old_volumes: old_volumes(id, observed),
        leftover_claims: leftover_claims(set, observed),
    }
}

/// A container that restarts reads its variables and files anew.
fn started_at(pod: &Object) -> Option<i64> {
    let starts = pod.status()["containerStatuses"].items().iter().map(|it| it["state"]["running"]["startedAt"].time());
    starts.flatten().min().or(pod.metadata()["creationTimestamp"].time())
}

fn role(pod: &Object, set: &Object, record: &Record, observed: &Observed) -> Option<&'static str> {
    let policy = record.policy.as_ref()?.declared.set(&set.id().name).filter(|policy| policy.adapter.is_some())?;
    let facts = observed.facts.get(policy.cluster()).and_then(|facts| facts.as_ref().ok());
    Some(match facts.and_then(|facts| facts.members.get(&pod.id().name)) {
        Some(said) if said.is_leader => "leader",
        Some(said) if said.is_unjoined => "unjoined",
        Some(said) if said.is_drained => "drained",
        Some(said) if said.trouble.is_none() || said.is_confirmed => "member",
        Some(_) | None => "unknown",
    })
}

fn capacity(claim: &Object) -> Option<String> {
    claim.status()["capacity"]["storage"].as_str().map(String::from)
}

fn claim_status(claim: &Object) -> ClaimStatus {
    ClaimStatus {
        name: claim.id().name.clone(),
        uid: claim.uid().into(),
        capacity: capacity(claim),
        storage_class: Volume::parse(claim.body()).class.filter(|class| !class.is_empty()),
        retired: claim.annotation(RETIRED_ANNOTATION).is_some(),
    }
}

fn live_claims<'a>(namespace: &str, observed: &'a Observed) -> impl Iterator<Item = &'a Object> + use<'a> {
    observed.objects.named(CLAIM, namespace, "").filter(|claim| !claim.is_terminating())
}

/// The claim of a template that is gone is known by its name and by the labels that the set's controller gave it.
fn leftover_claims(set: &Object, observed: &Observed) -> Vec<ClaimStatus> {
    let (spec, suffix) = (Spec::parse(set.body()), format!("-{}", set.id().name));
    let is_leftover = |claim: &&Object| {
        let parts = Ordinal::of_pod(&claim.id().name).and_then(|(stem, it)| Some((stem.strip_suffix(&suffix)?, it)));
        parts.is_some_and(|(template, ordinal)| match spec.has_template(template) {
            true => !spec.ordinals.contains(ordinal),
            false => selects(&set.spec()["selector"], &claim.metadata()["labels"]),
        })
    };
    live_claims(&set.id().namespace, observed).filter(is_leftover).map(claim_status).collect()
}

fn old_volumes(set: &ObjectRef, observed: &Observed) -> Vec<OldVolume> {
    let old_volume = |claim: &Object| {
        let (name, volume) = (claim.id().name.clone(), claim.spec()["volumeName"].text().to_owned());
        let mut delete_with = format!("kubectl delete -n {} pvc/{name}", set.namespace);
        if claim.annotation(RECLAIM_ANNOTATION) == Some("Retain") {
            delete_with += &format!(" pv/{volume}");
        }
        OldVolume { claim: name, volume, capacity: capacity(claim), delete_with }
    };
    let claims = live_claims(&set.namespace, observed);
    claims.filter(|claim| claim.label(MOVED_FROM_LABEL) == Some(&set.name)).map(old_volume).collect()
}
