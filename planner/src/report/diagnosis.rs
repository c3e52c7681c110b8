//! What is shown of a pod that is stuck: its last log lines and its Events, with no secret value in them.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use crate::k8s::json::Json;
use crate::k8s::object::{EVENT, Object, SECRET};
use crate::k8s::pod::{container_statuses, crashes, failed_container};
use crate::k8s::request::Query;
use crate::k8s::secrets::HIDDEN;
use crate::plan::notice::Notice;
use crate::plan::waits::{POD_CRASHED, POD_NOT_READY};
use crate::rules::objects::configuration::references;
use crate::state::observed::Observed;
use crate::state::scrubber::Scrubber;

/// How many lines of the log to ask for.
pub const LOG_LINES: i64 = 8;
const MOST_EVENTS: usize = 3;
/// A pod that has not failed gets this long to turn ready, before it counts as stuck.
const PATIENCE_SECONDS: i64 = 20;

/// Passwords that are in no object, as a program prints them: after their name, in a URL, or as a bearer token.
static LOOKS_SECRET: LazyLock<Regex> = LazyLock::new(|| {
    let named = r#"(?:pass(?:word|wd|phrase)?|pwd|secret|token|(?:api|access|private)[_-]?key)["']?\s*[=:]\s*"#;
    let value = r#"(?:"[^"]*"|'[^']*'|\S+)"#;
    Regex::new(&format!(r"(?i)({named}|\b(?:bearer|basic)\s+){value}|(://[^/\s:]*:)\S+(@)"))
        .expect("the pattern is valid")
});

/// A pod that a wait is for, and that is worth looking into.
pub struct StuckPod(Object);

impl StuckPod {
    /// `None` for any other wait, and for a pod that is only starting.
    pub fn of(wait: &Notice, observed: &Observed) -> Option<Self> {
        let pod = observed.get(&wait.target).filter(|_| [POD_NOT_READY, POD_CRASHED].contains(&wait.code))?;
        let age = observed.now.saturating_sub(pod.metadata()["creationTimestamp"].time().unwrap_or_default());
        (failed_container(pod).is_some() || age > PATIENCE_SECONDS).then(|| Self(pod.clone()))
    }

    /// It changes when there is something new to see.
    pub fn stamp(&self) -> String {
        format!("{} {} {}", self.0.uid(), crashes(&self.0), self.0.status()["phase"])
    }

    /// The container whose log tells the most, and whether that is the log of its last run and not of its present one.
    pub fn container(&self) -> Option<(&str, bool)> {
        let is_unready = |it: &&serde_json::Value| it["ready"] != true && !it["state"]["running"].is_null();
        match failed_container(&self.0) {
            Some((container, _)) => Some((container["name"].text(), container["state"]["terminated"].is_null())),
            None => Some((container_statuses(&self.0).find(is_unready)?["name"].text(), false)),
        }
    }

    /// The ConfigMaps and Secrets that it reads, which its log may quote.
    pub fn sources(&self) -> BTreeSet<Query> {
        references(self.0.spec(), &self.0.id().namespace).iter().map(|it| Query::one(&it.id).optional()).collect()
    }

    /// The list of its Events.
    pub fn events(&self) -> Query {
        let field = Some(format!("involvedObject.uid={}", self.0.uid()));
        Query { field, ..Query::of(EVENT, &self.0.id().namespace).optional() }
    }

    /// `read` has the answers to [`sources`](Self::sources) and [`events`](Self::events), with `None` for one that is
    /// forbidden.
    pub fn details(&self, log: Option<&str>, read: &[(Query, Option<Vec<Object>>)], scrubber: Scrubber) -> Vec<String> {
        let objects = || read.iter().flat_map(|(_, objects)| objects.iter().flatten());
        let scrubber = scrubber.knowing(objects().chain([&self.0]));
        let masked =
            |text: &str| LOOKS_SECRET.replace_all(&scrubber.scrub(text), format!("$1$2{HIDDEN}$3")).into_owned();
        let unread = read.iter().find(|(query, objects)| query.kind == SECRET.1 && objects.is_none());
        let mut lines: Vec<_> = match (log, unread.and_then(|(query, _)| query.name.as_ref())) {
            (Some(_), Some(name)) => {
                vec![format!("log: not shown, as it may quote Secret/{name}, which can't be read")]
            }
            (log, _) => log.iter().flat_map(|log| log.lines()).map(|line| format!("log: {}", masked(line))).collect(),
        };
        let mut events: Vec<_> = objects().filter(|it| it.id().is(EVENT) && it.body()["type"] == "Warning").collect();
        events.sort_by_key(|event| event.body()["lastTimestamp"].time().or(event.body()["eventTime"].time()));
        for event in &events[events.len().saturating_sub(MOST_EVENTS)..] {
            let (reason, message) = (event.body()["reason"].text(), masked(event.body()["message"].text()));
            lines.push(format!("event: {reason}: {}", message.split_whitespace().collect::<Vec<_>>().join(" ")));
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_log_is_masked_or_withheld() {
        let object = |kind: &str, more: serde_json::Value| {
            let mut json = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "db"}});
            crate::k8s::json::overlay(&mut json, &more);
            Object::new(json).unwrap()
        };
        let env = json!([{"name": "DB_PASSWORD", "value": "in-the-spec"}]);
        let pod = StuckPod(object("Pod", json!({"spec": {"containers": [{"env": env}]}})));
        let secret = object("Secret", json!({"data": {"a": "aHVudGVyMg=="}}));
        let log =
            "tried hunter2 and in-the-spec\npassword = \"a b\" token:c\npg://u:p@w@db/x Bearer abc\nno password set";
        let read = [(Query::one(secret.id()), Some(vec![secret.clone()]))];
        let expected = [
            "log: tried (hidden) and (hidden)",
            "log: password = (hidden) token:(hidden)",
            "log: pg://u:(hidden)@db/x Bearer (hidden)",
            "log: no password set",
        ];
        assert_eq!(pod.details(Some(log), &read, Scrubber::default()), expected);
        let withheld = pod.details(Some(log), &[(Query::one(secret.id()), None)], Scrubber::default());
        assert_eq!(withheld, ["log: not shown, as it may quote Secret/db, which can't be read"]);
    }
}
