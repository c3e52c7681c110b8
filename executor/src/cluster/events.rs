//! One Kubernetes Event for each write.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use stsplan_planner::{ObjectRef, Operation, Request, Verb};

use super::Cluster;

/// An Event is not worth holding up a roll for.
const PATIENCE: Duration = Duration::from_secs(2);
/// The most bytes that an Event's message may have.
const LONGEST_MESSAGE: usize = 1024;

/// `outcome` is the server's reply, or why there was none. A failure to record it is ignored.
pub(crate) async fn record(
    cluster: &impl Cluster,
    operation: &Operation,
    request: &Request,
    outcome: Result<&Value, &str>,
) {
    let (step, target) = (&operation.step, &request.target);
    let action: String = step.action.to_string().split('-').map(|word| word[..1].to_uppercase() + &word[1..]).collect();
    let (kind, reason, message) = match outcome {
        Ok(_) => ("Normal", format!("Successful{action}"), format!("{step}: {} ({})", operation.summary, step.reason)),
        Err(cause) => ("Warning", format!("Failed{action}"), format!("{step}: {cause}")),
    };
    let body = &request.body;
    let places = [&body["metadata"], &body["preconditions"], &body["deleteOptions"]["preconditions"]];
    let uid =
        places.into_iter().chain(outcome.ok().map(|reply| &reply["metadata"])).find_map(|place| place["uid"].as_str());
    send(cluster, (target, uid), kind, &reason, message).await;
}

/// A hook may be run many times over, and gets one Event, at its start.
pub(crate) async fn record_hook(cluster: &impl Cluster, operation: &Operation, uid: Option<&str>) {
    let step = &operation.step;
    send(cluster, (&step.target, uid), "Normal", "StartedHook", format!("{step}: {}", step.reason)).await;
}

/// `kubectl describe` finds an object's Events by its UID.
pub(crate) async fn send(
    cluster: &impl Cluster,
    (target, uid): (&ObjectRef, Option<&str>),
    kind: &str,
    reason: &str,
    mut message: String,
) {
    message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
    let mut involved = json!(target);
    involved["uid"] = uid.into();

    let namespace = if target.namespace.is_empty() { "default" } else { &target.namespace };
    let now = format!("{:.0}", timestamp(cluster.now()));
    let event = json!({
        "apiVersion": "v1", "kind": "Event",
        "metadata": {"generateName": "stsplan-", "namespace": namespace},
        "involvedObject": involved, "type": kind, "reason": reason, "message": message,
        "source": {"component": "stsplan"}, "reportingComponent": "stsplan",
        "firstTimestamp": now, "lastTimestamp": now, "count": 1,
    });
    let request = Request::new(Verb::Create, ObjectRef::new("v1", "Event", namespace, ""), event);
    let _ = tokio::time::timeout(PATIENCE, cluster.send(&request)).await;
}

pub(crate) fn timestamp(time: SystemTime) -> jiff::Timestamp {
    time.try_into().unwrap_or_default()
}
