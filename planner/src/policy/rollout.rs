//! How carefully pods are rolled: a canary, a soak, metrics and maintenance windows.

use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::app::App;
use super::connection::Port;
use super::require::{Checked, each, require};
use super::window::Window;

/// How carefully pods are rolled.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct Rollout {
    /// A roll stops after this many members, until `stsplan resume`.
    pub canary: Option<NonZeroU32>,
    /// How long each restarted pod has to stay ready before the roll goes on, such as `2m`.
    pub soak: Option<String>,
    /// Queries that have to be within their bounds before a member is taken down.
    pub metrics: Vec<Metric>,
    /// With any of these, a ready member is taken down only within one.
    pub windows: Vec<Window>,
}

/// A Prometheus query. Every series of its result has to be within the bounds, and there has to be one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct Metric {
    /// Where to ask.
    pub prometheus: Prometheus,
    /// An instant query, in PromQL.
    pub query: String,
    /// The lowest value that passes.
    pub min: Option<f64>,
    /// The highest value that passes.
    pub max: Option<f64>,
}

/// A Service that has Prometheus' HTTP API. It is reached through the API server's proxy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct Prometheus {
    /// The Service's name.
    pub service: String,
    /// The default is the application's.
    pub namespace: Option<String>,
    /// A port of the Service. The default is 9090.
    pub port: Option<Port>,
    /// What comes before `/api/v1/query`, such as `/prometheus`.
    pub path: Option<String>,
    /// The port speaks TLS. The API server does not verify its certificate.
    #[serde(default)]
    pub https: bool,
}

impl Metric {
    /// With no bounds yet.
    pub fn new(service: impl Into<String>, query: impl Into<String>) -> Self {
        let prometheus = Prometheus { service: service.into(), ..Prometheus::default() };
        Self { prometheus, query: query.into(), min: None, max: None }
    }

    fn check(&self) -> Checked {
        let Prometheus { service, namespace, port, path, .. } = &self.prometheus;
        let is_name = |name: &str| App::new("app", name).is_ok();
        let is_segment = |it: &str| it != ".." && it.chars().all(|c| c.is_ascii_alphanumeric() || "-_.~:".contains(c));
        require(is_name(service), "prometheus.service", "expected the name of a Service")?;
        require(namespace.as_deref().is_none_or(is_name), "prometheus.namespace", "expected a namespace's name")?;
        require(
            !matches!(port, Some(Port::Name(name)) if !is_name(name)),
            "prometheus.port",
            "expected a port's name",
        )?;
        let is_path = path.as_ref().is_none_or(|path| path.starts_with('/') && path.split('/').all(is_segment));
        require(is_path, "prometheus.path", "expected a plain path, such as /prometheus")?;
        require(!self.query.trim().is_empty(), "query", "is empty")?;
        require(self.min.is_some() || self.max.is_some(), "", "needs min or max")?;
        require(self.min.zip(self.max).is_none_or(|(min, max)| min <= max), "min", "is above max")
    }

    /// The path on the API server that takes the query. `home` is the application's namespace.
    pub(crate) fn endpoint(&self, home: &str) -> String {
        const USUAL_PORT: Port = Port::Number(NonZeroU16::new(9090).unwrap());
        let Prometheus { service, namespace, port, path, https } = &self.prometheus;
        let port = match port.as_ref().unwrap_or(&USUAL_PORT) {
            Port::Number(number) => number.to_string(),
            Port::Name(name) => name.clone(),
        };
        let (scheme, namespace) = (if *https { "https:" } else { "" }, namespace.as_deref().unwrap_or(home));
        let path = path.as_deref().unwrap_or_default().trim_end_matches('/');
        format!("/api/v1/namespaces/{namespace}/services/{scheme}{service}:{port}/proxy{path}/api/v1/query")
    }
}

impl Rollout {
    pub(crate) fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn soak_time(&self) -> Option<Duration> {
        self.soak.as_ref()?.parse::<jiff::SignedDuration>().ok()?.try_into().ok()
    }

    pub(super) fn check(&self) -> Checked {
        require(self.soak.is_none() || self.soak_time().is_some(), "soak", "expected a time such as 90s or 2m")?;
        each("metrics", &self.metrics, |metric, _| metric.check())?;
        each("windows", &self.windows, |window, _| window.check())
    }
}
