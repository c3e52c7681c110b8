//! One pod of a StatefulSet.

use serde_json::Value;

use crate::k8s::json::Json;
use crate::k8s::object::Object;
use crate::k8s::statefulset::REVISION_LABEL;
use crate::plan::notice::Notice;
use crate::plan::waits::Wait;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Health {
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
        let containers = pod.status()["containerStatuses"].items();
        let has_stopped = !containers.is_empty() && containers.iter().all(|c| c["state"]["running"].is_null());
        match pod.condition("Ready") {
            _ if pod.is_terminating() => Self::Terminating,
            _ if matches!(pod.status()["phase"].text(), "Failed" | "Succeeded") => Self::Down,
            Some(_) if min_ready_seconds == 0 => Self::Available,
            Some(ready) if ready["lastTransitionTime"].time().is_some_and(|t| t + min_ready_seconds < now) => {
                Self::Available
            }
            Some(_) => Self::WarmingUp,
            None if pod.status()["phase"] == "Pending" || (pod.status()["phase"] == "Running" && has_stopped) => {
                Self::Down
            }
            None => Self::Unready,
        }
    }

    pub fn is_ready(self) -> bool {
        matches!(self, Self::Available | Self::WarmingUp)
    }

    pub fn is_sick(self) -> bool {
        matches!(self, Self::Unready | Self::Down)
    }
}

/// Why a pod has to be replaced. It is never judged by its spec, which webhooks may rewrite.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Staleness {
    Revision,
    Shape,
    Requested,
    Configuration,
    Resize,
}

impl Staleness {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Revision => "outdated template",
            Self::Shape => "the set's claims or service changed",
            Self::Requested => "restart requested",
            Self::Configuration => "its configuration changed",
            Self::Resize => "its volume grows only at a restart",
        }
    }
}

pub(super) struct Member {
    pub pod: Object,
    pub health: Health,
    pub stale: Option<Staleness>,
    /// Its revision is not the one that the set's status has as the latest.
    pub is_behind: bool,
    /// Why the application says that it is not ready, though its pod is.
    pub trouble: Option<String>,
    /// Why nothing is known of the application in it, which is running.
    pub silence: Option<String>,
    pub is_leader: bool,
    pub zone: Option<String>,
}

pub(super) fn is_running(pod: &Object) -> bool {
    !matches!(Health::of(pod, 0, 0), Health::Down | Health::Terminating)
}

impl Member {
    pub fn new(pod: Object, health: Health, latest: Option<&str>) -> Self {
        let is_behind = latest.is_some() && pod.label(REVISION_LABEL) != latest;
        Self { pod, health, is_behind, stale: None, trouble: None, silence: None, is_leader: false, zone: None }
    }

    pub fn is_running(&self) -> bool {
        is_running(&self.pod)
    }

    /// Whether the kubelet says that the application's own container is not running, whatever its sidecars do.
    pub fn has_stopped(&self, container: Option<&str>) -> bool {
        let mut statuses = self.pod.status()["containerStatuses"].items().iter();
        !self.health.is_ready()
            && statuses.any(|status| status["name"].as_str() == container && status["state"]["running"].is_null())
    }

    /// `None` for an available member.
    pub fn wait(&self, min_ready_seconds: i64) -> Option<Notice> {
        let wait = match self.health {
            Health::Available => Wait::HealthUnknown(self.silence.clone()?),
            Health::WarmingUp => Wait::PodWarmingUp(min_ready_seconds),
            Health::Terminating => Wait::PodTerminating,
            Health::Unready | Health::Down => {
                self.trouble.clone().map_or_else(|| Wait::PodNotReady(why_not_ready(&self.pod)), Wait::MemberNotReady)
            }
        };
        Some(wait.on(self.pod.id()))
    }
}

fn why_not_ready(pod: &Object) -> String {
    let status = pod.status();
    let words = |state: &Value| {
        let words = [&state["reason"], &state["message"]].map(Json::text);
        Vec::from_iter(words.into_iter().filter(|text| !text.is_empty())).join(": ")
    };
    let containers = status["initContainerStatuses"].items().iter().chain(status["containerStatuses"].items());
    let stopped = containers.filter(|container| container["ready"] != true).find_map(|container| {
        let state = ["waiting", "terminated"].iter().find_map(|name| container["state"].get(name))?;
        Some(format!("container {}: {}", container["name"].text(), words(state)))
    });
    let failing =
        || status["conditions"].items().iter().filter(|c| c["status"] == "False").map(words).find(|w| !w.is_empty());
    stopped.or_else(failing).unwrap_or_else(|| format!("phase {}", status["phase"].as_str().unwrap_or("unknown")))
}
