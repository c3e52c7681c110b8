//! How many members the policy lets be down at once.

use serde_json::Value;

use super::cluster::{Cluster, Name, items, ordinals, parent};

/// Why `pod` may not go while the pods in `down` are out.
pub(super) fn objection(
    policy: &Value,
    pod: &Name,
    is_leaving: bool,
    down: &[&Name],
    cluster: &Cluster,
) -> Option<String> {
    let set_of = |pod: &Name| parent(pod).map(|(set, _)| set.1).unwrap_or_default();
    let most = |holder: &Value| holder["maxUnavailable"].as_u64().and_then(|most| usize::try_from(most).ok());
    let own_budget = items(&policy["sets"]).iter().find(|set| set["name"] == set_of(pod)).and_then(most);
    let zone = |pod: &Name| {
        let label = policy["budget"]["zoneLabel"].as_str()?;
        cluster.pods.get(pod)?.json()["metadata"]["labels"][label].as_str()
    };
    let lacks_majority = |quorum: &Value| {
        let votes = |set: &str| items(&quorum["sets"]).iter().any(|it| it == set);
        let size: usize =
            cluster.sets.iter().filter(|(set, _)| votes(&set.1)).map(|(_, set)| ordinals(set.json()).count()).sum();
        let out = down.iter().filter(|other| votes(&set_of(other)) && cluster.is_member(other)).count();
        votes(&set_of(pod)) && out > 0 && size.saturating_sub(out + usize::from(!is_leaving)) <= size / 2
    };
    let is_waived = |rule: &str| items(&policy["waive"]).iter().any(|it| it == rule);
    let breaches = [
        ("budget", down.len() >= most(&policy["budget"]).filter(|_| !is_leaving).unwrap_or(1)),
        (
            "budget",
            Some(down.iter().filter(|other| set_of(other) == set_of(pod)).count()) >= own_budget.or(Some(usize::MAX)),
        ),
        ("zone", down.iter().any(|other| zone(other).zip(zone(pod)).is_some_and(|(theirs, ours)| theirs != ours))),
        ("quorum", items(&policy["quorums"]).iter().any(lacks_majority)),
    ];
    let (rule, _) = breaches.into_iter().find(|(rule, is_breached)| *is_breached && !is_waived(rule))?;
    Some(format!("{} was taken down while {} was down, against the rule {rule}", pod.1, down.first()?.1))
}
