//! Prometheus metrics. No label holds an object's name, and only so many namespaces get a label of their own.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

const MOST_NAMESPACES: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
pub(super) struct RequestLabels {
    pub namespace: String,
    pub kind: String,
    pub verb: &'static str,
    pub outcome: &'static str,
    pub error: &'static str,
}

type Label = [(&'static str, String); 1];

pub(super) struct Metrics {
    registry: Registry,
    namespaces: Mutex<HashSet<String>>,
    requests: Family<RequestLabels, Counter>,
    request_seconds: Family<Label, Histogram>,
    pub steps: Family<Label, Counter>,
    pub waits: Family<Label, Counter>,
    pub refusals: Family<Label, Counter>,
    pub reviews: Family<[(&'static str, &'static str); 2], Counter>,
    pub plan_seconds: Histogram,
    pub applications: Gauge,
    states: Family<Label, Gauge>,
    pub is_leader: Gauge,
}

/// One application's part in the count of its state, until it is dropped.
pub(super) struct Counted(Gauge);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}

fn latency() -> Histogram {
    Histogram::new(exponential_buckets(0.005, 2.5, 10))
}

impl Metrics {
    pub fn new() -> Self {
        let mut all = Self {
            registry: Registry::with_prefix("stsplan"),
            namespaces: Mutex::default(),
            requests: Family::default(),
            request_seconds: Family::new_with_constructor(latency),
            steps: Family::default(),
            waits: Family::default(),
            refusals: Family::default(),
            reviews: Family::default(),
            plan_seconds: latency(),
            applications: Gauge::default(),
            states: Family::default(),
            is_leader: Gauge::default(),
        };
        let registry = &mut all.registry;
        registry.register("api_requests", "Requests to the API server", all.requests.clone());
        registry.register("api_request_seconds", "Time until a reply starts", all.request_seconds.clone());
        registry.register("steps", "Rounds of writes, and hooks, that have worked", all.steps.clone());
        registry.register("waits", "Waits that have begun", all.waits.clone());
        registry.register("refusals", "Refusals that have come up", all.refusals.clone());
        registry.register("reviews", "Requests that the webhook has answered", all.reviews.clone());
        registry.register("plan_seconds", "Time to observe an application and plan", all.plan_seconds.clone());
        registry.register("applications", "StatefulApps that this replica looks after", all.applications.clone());
        registry.register("application_states", "StatefulApps in each state", all.states.clone());
        registry.register("leader", "Whether this replica leads", all.is_leader.clone());
        all
    }

    pub fn requested(&self, mut labels: RequestLabels, took: Duration) {
        let mut namespaces = self.namespaces.lock().unwrap_or_else(PoisonError::into_inner);
        if namespaces.len() < MOST_NAMESPACES {
            namespaces.insert(labels.namespace.clone());
        } else if !namespaces.contains(&labels.namespace) {
            labels.namespace = "(other)".into();
        }
        self.request_seconds.get_or_create(&[("verb", labels.verb.into())]).observe(took.as_secs_f64());
        self.requests.get_or_create(&labels).inc();
    }

    pub fn count_as(&self, state: String) -> Counted {
        let gauge = self.states.get_or_create(&[("state", state)]).clone();
        gauge.inc();
        Counted(gauge)
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_namespaces_make_only_so_many_series() {
        let metrics = Metrics::new();
        for number in 0..1000 {
            let labels = RequestLabels {
                namespace: number.to_string(),
                kind: "Pod".into(),
                verb: "get",
                outcome: "success",
                error: "",
            };
            metrics.requested(labels, Duration::ZERO);
        }
        assert_eq!(metrics.text().matches("stsplan_api_requests_total{").count(), MOST_NAMESPACES + 1);
    }
}
