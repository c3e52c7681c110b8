//! What Prometheus is asked, and what its answer means.

use serde_json::Value;

use crate::k8s::json::Json;
use crate::policy::Metric;

/// One query, as a request to the API server.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MetricQuery {
    /// It needs no more encoding.
    pub path: String,
    /// The value of the parameter `query`.
    pub query: String,
}

pub(crate) enum Reading {
    Within,
    /// With the series, its value and the bound.
    Outside(String),
    /// With why.
    Unknown(String),
}

impl Reading {
    pub fn of(metric: &Metric, reply: Result<&Value, &String>) -> Self {
        let data = match reply {
            Ok(reply) if reply["status"] == "success" => &reply["data"],
            Ok(_) => return Self::Unknown("the reply is not one of Prometheus".into()),
            Err(why) => return Self::Unknown(why.clone()),
        };
        let samples: Vec<_> = match data["resultType"].text() {
            "vector" => data["result"].items().iter().map(|it| (&it["metric"], &it["value"][1])).collect(),
            "scalar" => vec![(&Value::Null, &data["result"][1])],
            _ => return Self::Unknown("its result is neither an instant vector nor a scalar".into()),
        };
        let mut reading = if samples.is_empty() { Self::Unknown("it has no data".into()) } else { Self::Within };
        for (labels, value) in samples {
            let pairs: Vec<_> = labels.entries().map(|(name, value)| format!("{name}={value}")).collect();
            let series = if pairs.is_empty() { "it".into() } else { format!("{{{}}}", pairs.join(",")) };
            let Some(value) = value.text().parse::<f64>().ok().filter(|value| !value.is_nan()) else {
                reading = Self::Unknown(format!("{series} is not a number"));
                continue;
            };
            if let Some(min) = metric.min.filter(|min| value < *min) {
                return Self::Outside(format!("{series} is {value}, below {min}"));
            } else if let Some(max) = metric.max.filter(|max| value > *max) {
                return Self::Outside(format!("{series} is {value}, above {max}"));
            }
        }
        reading
    }
}
