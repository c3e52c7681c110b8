//! A status for the terminal.

use std::fmt;

use super::{ClaimStatus, ClusterHealth, Keeper, PodStatus, SetStatus, State, Status};
use crate::plan::notice::Notice;
use crate::report::printable;

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { app, namespace, state, objects, .. } = self;
        let keeper = match self.kept_by {
            Keeper::Command => "",
            Keeper::Controller => ", kept by a controller",
            Keeper::Guard => ", guarded",
        };
        let objects = crate::report::count(objects.len(), "object", "objects");
        let mut lines = vec![format!("{app} in namespace {namespace}: {state:?}, {objects}{keeper}")];
        lines.extend(self.sets.iter().flat_map(of_set));
        lines.extend(self.health.iter().map(of_cluster));
        lines.extend(self.progress.iter().map(|progress| format!("running: {progress}")));
        lines.extend(self.holder.iter().map(|holder| format!("the Lease is held by {holder}")));
        lines.extend(self.unfinished.iter().map(|what| format!("unfinished: {what}")));
        if (*state, self.kept_by) == (State::Unfinished, Keeper::Command) {
            lines.push(format!("  next: stsplan resume --app {app} -n {namespace}"));
        }
        lines.extend(self.held_by.iter().flat_map(|notice| of_notice("held by", notice)));
        lines.extend(self.waiting_on.iter().flat_map(|notice| of_notice("waiting on", notice)));
        lines.extend(self.refusals.iter().map(|it| format!("refused: {}: {} [{}]", it.target, it.message, it.code)));
        lines.iter().try_for_each(|line| writeln!(f, "{}", printable(line.trim_end())))
    }
}

fn of_set(set: &SetStatus) -> Vec<String> {
    let count = |holds: fn(&PodStatus) -> bool| set.pods.iter().filter(|pod| holds(pod)).count();
    let (ready, updated) = (count(|pod| pod.ready), count(|pod| pod.updated));
    let mut lines = vec![format!("  {}: {ready}/{} ready, {updated}/{1} updated", set.target, set.replicas)];
    let width = set.pods.iter().map(|pod| pod.name.len()).max().unwrap_or(0).min(253);
    for pod in &set.pods {
        let (ready, updated) =
            (if pod.ready { "ready" } else { "not ready" }, if pod.updated { "updated" } else { "outdated" });
        let role = pod.role.map(|role| format!("{role:8}  ")).unwrap_or_default();
        let claims = pod.claims.iter().map(of_claim).collect::<Vec<_>>().join(", ");
        lines.push(format!("    {:width$}  {ready:9}  {updated:8}  {role}{claims}", pod.name));
        lines.extend(pod.old_configuration.iter().map(|it| format!("      started before {it} last changed")));
    }
    for claim in &set.leftover_claims {
        lines.push(format!("    leftover claim: {}{}", of_claim(claim), if claim.retired { ", retired" } else { "" }));
    }
    for old in &set.old_volumes {
        let size = old.capacity.as_deref().unwrap_or("unbound");
        lines.push(format!("    old volume: {} {size}; delete it with: {}", old.claim, old.delete_with));
    }
    lines
}

fn of_claim(ClaimStatus { name, capacity, storage_class, .. }: &ClaimStatus) -> String {
    let class = storage_class.as_ref().map(|class| format!(" ({class})")).unwrap_or_default();
    format!("{name} {}{class}", capacity.as_deref().unwrap_or("unbound"))
}

fn of_cluster(ClusterHealth { cluster, healthy, trouble }: &ClusterHealth) -> String {
    let trouble = trouble.as_deref().unwrap_or_default();
    match healthy {
        Some(true) => format!("cluster {cluster}: healthy"),
        Some(false) => format!("cluster {cluster}: not healthy: {trouble}"),
        None => format!("cluster {cluster}: no answer: {trouble}"),
    }
}

fn of_notice(label: &str, notice: &Notice) -> Vec<String> {
    std::iter::once(format!("{label}: {notice}")).chain(notice.more_lines()).collect()
}
