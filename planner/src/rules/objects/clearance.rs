//! Pruned objects that stand in the way of the change. They go before it, and all others after it.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{prune, workloads};
use crate::k8s::json::Json;
use crate::k8s::kinds::Tier;
use crate::k8s::object::{BUDGET, CLAIM, Object, ObjectRef, SERVICE, SET, covers};
use crate::k8s::pod::containers;
use crate::k8s::request::Query;
use crate::k8s::statefulset::Spec;
use crate::k8s::volume::Volume;
use crate::plan::warnings::Warn;
use crate::planted::Bug;
use crate::policy::slot::{Part, Slot};
use crate::rules::ruling::Ruling;
use crate::rules::view::View;

/// When a pruned object is deleted. `manifests` are in the order of their slots.
pub(crate) fn slot(pruned: &Object, manifests: &[(Slot, &Object)], view: &View<'_>) -> Ruling<Slot> {
    let id = pruned.id();
    let mut neighbours = manifests.iter().filter(|(_, manifest)| manifest.id().namespace == id.namespace);
    // A pod under two budgets can't be evicted, and one budget may have been dropped because it allows no eviction.
    if id.is(BUDGET)
        && !Bug::PrunesBudgetLast.is_planted()
        && let Some((slot, _)) = neighbours.find(|(_, manifest)| protects(pruned, manifest, view))
    {
        return Ruling::new(slot.at(Part::Write(Tier::Binding)));
    }
    let held = possessions(pruned);
    let shared = |&(slot, successor): &(Slot, &'_ Object)| {
        let needs = possessions(successor).into_iter().find(|it| held.contains(it) && it.is_exclusive(id, view))?;
        Some((slot, successor.id().clone(), needs))
    };
    let Some((slot, successor, needs)) = (if held.is_empty() { None } else { neighbours.find_map(shared) }) else {
        return Ruling::new(prune::slot(pruned));
    };
    let tier = if id.is(SERVICE) { Tier::Foundation } else { Tier::Binding };
    let warning = Warn::GoesFirst { successor: &successor, needs: &needs.words() }.about(id);
    Ruling::new(slot.at(Part::Write(tier))).with_findings([warning])
}

/// The Services that ask for an address or a node port of one that is pruned.
pub(crate) fn inheriting_addresses(view: &View<'_>) -> BTreeSet<ObjectRef> {
    let mut heirs = BTreeSet::new();
    for pruned in view.observed.objects.all(SERVICE).filter(|live| prune::is_doomed(live, view)) {
        let (held, services) = (possessions(pruned), view.desired.manifests_of(SERVICE, &pruned.id().namespace));
        heirs.extend(services.filter(|service| !possessions(service).is_disjoint(&held)).map(|it| it.id().clone()));
    }
    heirs
}

fn protects(budget: &Object, manifest: &Object, view: &View<'_>) -> bool {
    let mut versions = view.observed.get(manifest.id()).into_iter().chain([manifest]);
    manifest.id().is(SET) && versions.any(|set| covers(budget, workloads::labels(set)))
}

/// What two objects may not be able to have at once.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Possession {
    Claim(String),
    HostPort(i64),
    NodePort(i64),
    ClusterIp(String),
}

impl Possession {
    fn is_exclusive(&self, holder: &ObjectRef, view: &View<'_>) -> bool {
        let Self::Claim(name) = self else { return true };
        let id = ObjectRef::of(CLAIM, &holder.namespace, name);
        view.want(Query::one(&id));
        let has_one_user =
            |claim: &Object| !Volume::parse(claim.body()).access_modes.iter().any(|it| it.ends_with("Many"));
        view.observed.get(&id).is_some_and(has_one_user)
    }

    fn words(&self) -> String {
        match self {
            Self::Claim(name) => format!("the claim {name}"),
            Self::HostPort(port) => format!("the host port {port}"),
            Self::NodePort(port) => format!("the node port {port}"),
            Self::ClusterIp(address) => format!("the address {address}"),
        }
    }
}

fn possessions(object: &Object) -> BTreeSet<Possession> {
    let (id, mut found) = (object.id(), BTreeSet::new());
    let ports = |holder: &Value, field: &str| {
        holder["ports"].items().iter().map(|port| port[field].int()).filter(|port| *port > 0).collect::<Vec<_>>()
    };
    if id.is(SERVICE) {
        found.extend(ports(object.spec(), "nodePort").into_iter().map(Possession::NodePort));
        let address = object.spec()["clusterIP"].as_str().filter(|address| !["", "None"].contains(address));
        found.extend(address.map(|address| Possession::ClusterIp(address.into())));
    } else if id.is_any(&workloads::KINDS) {
        let pod = workloads::pod_spec(object);
        let field = if pod["hostNetwork"] == true { "containerPort" } else { "hostPort" };
        found.extend(containers(pod).flat_map(|container| ports(container, field)).map(Possession::HostPort));
        let claims = pod["volumes"].items().iter().filter_map(|it| it["persistentVolumeClaim"]["claimName"].as_str());
        found.extend(claims.map(|name| Possession::Claim(name.into())));
        let Spec { ordinals, templates, .. } = Spec::parse(object.body());
        for template in templates {
            found.extend(ordinals.iter().map(|it| Possession::Claim(format!("{}-{}-{it}", template.name, id.name))));
        }
    }
    found
}
