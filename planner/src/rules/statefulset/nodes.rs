//! Warnings about nodes, for users of the command. It is not there when a node is drained, as the webhook is.

use serde_json::Value;

use super::Set;
use crate::input::desired::Aim;
use crate::k8s::json::Json;
use crate::k8s::node;
use crate::k8s::object::{BUDGET, CLAIM, NODE, Object, ObjectRef, VOLUME, covers};
use crate::k8s::pod::claim_names;
use crate::k8s::request::Query;
use crate::plan::notice::Finding;
use crate::plan::warnings::Warn;
use crate::rules::objects::prune;
use crate::rules::view::View;

pub(super) fn warnings(set: &Set, view: &View<'_>) -> Vec<Finding> {
    if view.desired.instance.is_some() || view.desired.guard.is_some() {
        return Vec::new();
    }
    unbudgeted_quorum(set, view).into_iter().chain(homeless_pod(set, view)).collect()
}

fn unbudgeted_quorum(set: &Set, view: &View<'_>) -> Option<Finding> {
    let labels = &set.spec.manifest()?.spec()["template"]["metadata"]["labels"];
    let tally = set.application.quorums.iter().find(|tally| tally.wanted > 1)?;
    if view.desired.manifests_of(BUDGET, &set.id.namespace).any(|budget| covers(budget, labels)) {
        return None;
    }
    let list = Query::of(BUDGET, &set.id.namespace).optional();
    view.want(list.clone());
    let mut live = view.observed.objects.named(BUDGET, &set.id.namespace, "");
    let stays = |it: &Object| !view.desired.objects.contains_key(it.id()) && !prune::is_doomed(it, view);
    let lacks_one = view.observed.has_read(&list) && !live.any(|budget| covers(budget, labels) && stays(budget));
    lacks_one.then(|| Warn::NoBudget { quorum: &tally.quorum.name }.about(&set.id))
}

/// A cluster may have thousands of nodes. So they are read only as a change begins, and all of them only if a pod could
/// not come back to its own.
fn homeless_pod(set: &Set, view: &View<'_>) -> Option<Finding> {
    let is_asked_for = matches!(&view.desired.aim, Aim::Restart { pods } if !pods.is_empty());
    if set.spec.write.is_none() && !(is_asked_for && view.notes(&set.id).restart.is_empty()) {
        return None;
    }
    let template = &set.spec.manifest().or(set.spec.existing.base())?.spec()["template"]["spec"];
    let staying = set.restarting().filter(|member| set.wanted().contains(*member));
    let pods = staying.filter_map(|member| Some(&set.members.get(member)?.pod));
    let mut placed = pods.filter_map(|pod| Some((pod, ObjectRef::of(NODE, "", pod.spec()["nodeName"].as_str()?))));
    let (all, first) = (Query::of(NODE, "").optional(), placed.clone().next()?.1);
    view.want(Query::one(&first).optional());
    view.want(Query { field: Some("spec.unschedulable=true".into()), ..all.clone() });
    placed.find_map(|(pod, own)| {
        view.observed.get(&own).filter(|own| !node::takes(own, template))?;
        view.want(all.clone());
        let pins = volume_affinities(pod, view);
        let fits = |node: &Object| node::takes(node, template) && pins.iter().all(|pin| node::is_selected(node, pin));
        let has_none = view.observed.has_read(&all) && !view.observed.objects.all(NODE).any(fits);
        has_none.then(|| Warn::NoNode { node: &own.name }.about(pod.id()))
    })
}

fn volume_affinities<'a>(pod: &Object, view: &View<'a>) -> Vec<&'a Value> {
    let affinity = |claim: &str| {
        let claim = view.observed.get(&ObjectRef::of(CLAIM, &pod.id().namespace, claim))?;
        let volume = ObjectRef::of(VOLUME, "", Some(claim.spec()["volumeName"].text()).filter(|it| !it.is_empty())?);
        view.want(Query::one(&volume).optional());
        Some(&view.observed.get(&volume)?.spec()["nodeAffinity"]["required"])
    };
    claim_names(pod).filter_map(affinity).collect()
}
