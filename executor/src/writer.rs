//! Sends one pass's writes.

use std::collections::HashMap;

use futures::{StreamExt, stream};
use serde_json::Value;
use stsplan_planner::{ApiError, Operation, Pass, Request, Scrubber};

use crate::apply::Reporter;
use crate::cluster::Cluster;
use crate::error::Error;
use crate::events;
use crate::session::{CONCURRENCY, Session};

/// How often one write may succeed in one apply before it counts as a fight with someone else.
const MOST_REPEATS: u32 = 10;

#[derive(Default)]
pub(crate) struct Writer {
    successes: HashMap<String, u32>,
    /// The last failure of each write, so that trying it again makes no second Event.
    failures: HashMap<String, ApiError>,
}

impl Writer {
    /// Returns the setbacks that observing again may clear. One operation's failure does not stop the others.
    pub async fn send<C: Cluster>(
        &mut self,
        session: &Session<'_, C>,
        pass: &Pass,
        reporter: &mut Reporter<'_>,
    ) -> Result<Vec<String>, Error> {
        let cluster = session.cluster;
        let scrubber = std::sync::OnceLock::new();
        let scrub = |error: &ApiError| {
            scrubber.get_or_init(|| Scrubber::new(&session.desired, &session.observed)).scrub(&error.message)
        };
        let (mut setbacks, mut fatal) = (Vec::new(), Vec::new());
        let mut note = |what: &str, error: &ApiError| {
            let can_pass = error.is_conflict() || error.is_transient();
            if can_pass { &mut setbacks } else { &mut fatal }.push(format!("{what}: {}", scrub(error)));
        };
        let swap = match &pass.record {
            Some(record) => {
                cluster.send(record).await.map_err(|error| note(&format!("write {}", record.target), &error))
            }
            None => Ok(Value::Null),
        };

        let operations = if swap.is_ok() { &pass.operations[..] } else { &[] };
        let known = &self.failures.clone();
        let sends = Vec::from_iter(operations.iter().map(|operation| async move {
            (operation, perform(cluster, operation, known.get(&key(operation)), &scrub).await)
        }));
        let mut results = stream::iter(sends).buffered(CONCURRENCY);
        let mut undone = None;
        while let Some((operation, result)) = results.next().await {
            if let Err(error) = result {
                note(&operation.step.to_string(), &error);
                self.failures.insert(key(operation), error);
                continue;
            }
            reporter.done(operation);
            self.failures.remove(&key(operation));
            let successes = self.successes.entry(key(operation)).or_default();
            *successes += 1;
            undone = undone.or((*successes > MOST_REPEATS).then(|| operation.step.to_string()));
        }
        match undone {
            _ if !fatal.is_empty() => Err(Error::Write(fatal)),
            Some(step) => Err(Error::NoProgress(step)),
            None => Ok(setbacks),
        }
    }
}

fn key(operation: &Operation) -> String {
    format!("{} in {}: {}", operation.step, operation.step.target.namespace, operation.summary)
}

async fn perform(
    cluster: &impl Cluster,
    operation: &Operation,
    last_failure: Option<&ApiError>,
    scrub: &(impl Fn(&ApiError) -> String + Sync),
) -> Result<(), ApiError> {
    let send = async |request: &Request| {
        let result = cluster.send(request).await;
        match &result {
            _ if request.dry_run => {}
            Ok(reply) => events::record(cluster, operation, request, Ok(reply)).await,
            Err(error) if Some(error) == last_failure || (error.code == 409 && request.is_create()) => {}
            Err(error) => events::record(cluster, operation, request, Err(&scrub(error))).await,
        }
        result
    };
    let mut reply = Value::Null;
    for request in &operation.requests {
        reply = match (send(&request.clone().following(&reply)).await, &operation.fallback) {
            (Err(error), Some(fallback)) if error.is_budget_refusal() => send(fallback).await?,
            (result, _) => result?,
        };
    }
    Ok(())
}
