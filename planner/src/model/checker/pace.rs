//! Promise 2, for a careful roll: crashes, the soak, the canary, maintenance windows and metrics.

use std::collections::BTreeMap;

use serde_json::Value;

use super::cluster::{Name, items, ready_since};
use super::{Checker, limits};

/// What one command has done so far.
#[derive(Clone, Default)]
pub(in crate::model) struct Pace {
    /// Since the plan was made.
    pub has_no_metrics: bool,
    /// The record had the roll as resumed.
    is_past_canary: bool,
    /// The UID of each pod that it has taken down.
    taken: BTreeMap<Name, String>,
}

impl Pace {
    pub(super) fn begin(is_past_canary: bool) -> Self {
        Self { is_past_canary, ..Self::default() }
    }
}

impl Checker {
    /// For a pod that we have taken down, and that is to come back.
    pub(super) fn judge_pace(&mut self, pod: &Name, was_ready: bool) {
        // It has yet to join, or has ended a drain that an earlier run began.
        let is_outside =
            (self.strangers.contains(&pod.1) || self.moving.contains(&pod.1)) && self.disruptions.databases.lacks(pod);
        let is_serving = was_ready && !is_outside && self.disruptions.is_undisturbed;
        if let Some(rule) = self.breach_of_pace(pod).filter(|_| is_serving) {
            self.broken(2, format!("{} was taken down, against the rule {rule}", pod.1));
        }
        self.pace.taken.insert(pod.clone(), self.cluster.pods.get(pod).map_or("", |it| it.uid()).into());
    }

    fn breach_of_pace(&self, pod: &Name) -> Option<&'static str> {
        let (policy, now) = (&self.disruptions.policy, self.cluster.now);
        let earlier = || self.pace.taken.iter().filter(|(name, _)| *name != pod);
        // Under a larger budget, a successor may have come since the observation.
        let is_serial =
            policy["budget"]["maxUnavailable"].as_u64().unwrap_or(1) == 1 && !limits::is_waived(policy, "budget");
        let successors = || {
            let pods = earlier().filter_map(|(name, uid)| self.cluster.pods.get(name).filter(|new| new.uid() != *uid));
            pods.filter(|_| is_serial)
        };
        let has_crashed =
            |pod: &Value| items(&pod["status"]["containerStatuses"]).iter().any(|it| it["restartCount"] == 1);
        let rollout = &policy["rollout"];
        let soak = rollout["soak"].as_str().and_then(|it| it.parse::<jiff::SignedDuration>().ok());
        let is_soaking = |since: Option<&str>| {
            let since = since.and_then(|it| it.parse::<jiff::Timestamp>().ok()).map_or(now, |it| it.as_second());
            soak.is_some_and(|soak| now - since < soak.as_secs())
        };
        let is_resumed = self.pace.is_past_canary || self.record()["roll"]["isPastCanary"] == true;
        let canary = rollout["canary"].as_u64().filter(|_| !is_resumed);
        let windows = items(&rollout["windows"]);
        let breaches = [
            ("no-crash", successors().any(|new| has_crashed(new.json()))),
            ("soak", successors().any(|new| is_soaking(ready_since(new)))),
            ("canary", canary.is_some_and(|most| earlier().count() as u64 >= most)),
            // It may have closed since the observation.
            ("window", !windows.is_empty() && windows.iter().all(|it| is_closed(it, now) && is_closed(it, now - 60))),
            ("metrics", self.pace.has_no_metrics && !items(&rollout["metrics"]).is_empty()),
        ];
        breaches.into_iter().find(|(rule, is_breached)| *is_breached && !limits::is_waived(policy, rule)).map(|it| it.0)
    }
}

/// It can tell only of a daily one in UTC.
fn is_closed(window: &Value, now: i64) -> bool {
    let minutes = |field: &str| {
        let (hours, minutes) = window[field].as_str()?.split_once(':')?;
        Some(hours.parse::<i64>().ok()? * 60 + minutes.parse::<i64>().ok()?)
    };
    let since_start = |time: i64| Some((time - minutes("start")?).rem_euclid(24 * 60));
    let length = minutes("end").and_then(since_start).filter(|length| *length > 0);
    window["timeZone"] == "UTC"
        && items(&window["days"]).is_empty()
        && length.is_some()
        && since_start(now / 60) >= length
}
