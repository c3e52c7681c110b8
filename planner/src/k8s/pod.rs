//! How a pod is doing, by its status alone.

use serde_json::Value;

use super::json::Json;
use super::object::Object;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Health {
    Available,
    /// Ready, but for less than `minReadySeconds`.
    WarmingUp,
    /// Running, so it may still be voting.
    Unready,
    /// Provably not running.
    Down,
    Terminating,
}

impl Health {
    pub fn of(pod: &Object, min_ready_seconds: i64, now: i64) -> Self {
        let has_stopped = || {
            !pod.status()["containerStatuses"].items().is_empty()
                && container_statuses(pod).all(|container| container["state"]["running"].is_null())
        };
        match pod.condition("Ready") {
            _ if pod.is_terminating() => Self::Terminating,
            _ if has_ended(pod) => Self::Down,
            Some(_) if min_ready_seconds == 0 => Self::Available,
            Some(ready) if ready["lastTransitionTime"].time().is_some_and(|t| t + min_ready_seconds < now) => {
                Self::Available
            }
            Some(_) => Self::WarmingUp,
            None if pod.status()["phase"] == "Pending" || (pod.status()["phase"] == "Running" && has_stopped()) => {
                Self::Down
            }
            None => Self::Unready,
        }
    }

    pub fn is_ready(self) -> bool {
        matches!(self, Self::Available | Self::WarmingUp)
    }

    /// Not ready, and not on its way out either.
    pub fn is_sick(self) -> bool {
        matches!(self, Self::Unready | Self::Down)
    }
}

/// With those of its init containers, as a native sidecar is one of them.
pub(crate) fn container_statuses(pod: &Object) -> impl Iterator<Item = &Value> {
    ["initContainerStatuses", "containerStatuses"].into_iter().flat_map(|list| pod.status()[list].items())
}

/// The containers of a pod's spec that run side by side: the ordinary ones, and native sidecars.
pub(crate) fn containers(pod_spec: &Value) -> impl Iterator<Item = &Value> {
    let sidecars = pod_spec["initContainers"].items().iter().filter(|container| container["restartPolicy"] == "Always");
    pod_spec["containers"].items().iter().chain(sidecars)
}

/// None of its containers runs, and none ever will again.
pub(crate) fn has_ended(pod: &Object) -> bool {
    matches!(pod.status()["phase"].text(), "Failed" | "Succeeded")
}

/// It has yet to run, and nothing in it has crashed.
pub(crate) fn is_starting(pod: &Object) -> bool {
    pod.status()["phase"] == "Pending" && container_statuses(pod).all(|container| container["restartCount"].int() == 0)
}

/// The names of the claims that it mounts.
pub(crate) fn claim_names(pod: &Object) -> impl Iterator<Item = &str> {
    pod.spec()["volumes"].items().iter().filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str())
}

pub(crate) fn is_running(pod: &Object) -> bool {
    !matches!(Health::of(pod, 0, 0), Health::Down | Health::Terminating)
}

pub(crate) fn why_not_ready(pod: &Object) -> String {
    let status = pod.status();
    let words = |state: &Value| {
        let words = [&state["reason"], &state["message"]].map(Json::text);
        words.into_iter().filter(|text| !text.is_empty()).collect::<Vec<_>>().join(": ")
    };
    let stopped = container_statuses(pod).filter(|container| container["ready"] != true).find_map(|container| {
        let state = ["waiting", "terminated"].iter().find_map(|name| container["state"].get(name))?;
        Some(format!("container {}: {}", container["name"].text(), words(state)))
    });
    let failing =
        || status["conditions"].items().iter().filter(|c| c["status"] == "False").map(words).find(|w| !w.is_empty());
    let why =
        stopped.or_else(failing).unwrap_or_else(|| format!("phase {}", status["phase"].as_str().unwrap_or("unknown")));
    last_exit(pod).map_or_else(|| why.clone(), |exit| format!("{why}; {exit}"))
}

/// How often its containers and native sidecars have restarted.
pub(crate) fn crashes(pod: &Object) -> i64 {
    let is_init = |status: &Value| {
        let mut containers = pod.spec()["initContainers"].items().iter();
        containers.any(|container| container["name"] == status["name"] && container["restartPolicy"] != "Always")
    };
    container_statuses(pod).filter(|it| !is_init(it)).map(|it| it["restartCount"].int()).fold(0, i64::saturating_add)
}

/// A container that has failed or been restarted, and how it has ended. One that is not ready comes first.
pub(crate) fn failed_container(pod: &Object) -> Option<(&Value, &Value)> {
    let ended = container_statuses(pod).filter_map(|container| {
        let ending = container["state"].get("terminated").or(container["lastState"].get("terminated"))?;
        let has_done_its_work = container["state"]["terminated"]["exitCode"] == 0 && container["ready"] == true;
        (!has_done_its_work).then_some((container, ending))
    });
    ended.min_by_key(|(container, _)| container["ready"] == true)
}

/// Such as `container db last exited with code 137 (OOMKilled)`.
pub(crate) fn last_exit(pod: &Object) -> Option<String> {
    let (container, ending) = failed_container(pod)?;
    let reason = ending["reason"].as_str().map(|reason| format!(" ({reason})")).unwrap_or_default();
    Some(format!("container {} last exited with code {}{reason}", container["name"].text(), ending["exitCode"]))
}
