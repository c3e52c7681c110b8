//! Sends one pass's writes.

use std::collections::HashMap;

use futures::{StreamExt, stream};
use serde_json::Value;
use stsplan_planner::{ApiError, Object, Operation, Pass, Request, Scrubber};

use crate::adapters;
use crate::apply::Reporter;
use crate::cluster::Cluster;
use crate::error::Error;
use crate::events;
use crate::session::{CONCURRENCY, Session};
use crate::trail::Trail;

/// How often one write may succeed in one apply before it counts as a fight with someone else.
const MOST_REPEATS: u32 = 10;

pub(crate) struct Writer {
    pub trail: Trail,
    successes: HashMap<String, u32>,
    /// The last failure of each write, so that trying it again makes no second Event.
    failures: HashMap<String, ApiError>,
    /// The last hook that was run, and whether it has worked.
    last_hook: Option<(String, bool)>,
}

impl Writer {
    pub fn new(holder: String) -> Self {
        Self { trail: Trail::new(holder), successes: HashMap::new(), failures: HashMap::new(), last_hook: None }
    }

    /// Returns the setbacks that observing again may clear, and the hooks that may now be [called](Self::call).
    ///
    /// One operation's failure does not stop the others.
    pub async fn send<'a, C: Cluster>(
        &mut self,
        session: &Session<'_, C>,
        pass: &'a Pass,
        reporter: &mut Reporter<'_>,
    ) -> Result<(Vec<String>, Vec<&'a Operation>), Error> {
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
            Some(record) => cluster
                .send(&self.trail.sign(record))
                .await
                .map_err(|error| note(&format!("write {}", record.target), &error)),
            None => Ok(Value::Null),
        };

        let operations = if swap.is_ok() { &pass.operations[..] } else { &[] };
        let (hooks, operations): (Vec<_>, Vec<_>) = operations.iter().partition(|operation| operation.call.is_some());
        let known = &self.failures.clone();
        let sends = Vec::from_iter(operations.into_iter().map(|operation| async move {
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
        drop(results);
        match undone {
            _ if !fatal.is_empty() => Err(Error::Write(fatal)),
            Some(step) => Err(Error::NoProgress(step)),
            None => Ok((setbacks, hooks)),
        }
    }

    /// A hook is run until the application's own answers end it, so no failure is final. Returns why it is not done.
    pub async fn call<C: Cluster>(
        &mut self,
        session: &mut Session<'_, C>,
        operation: &Operation,
        reporter: &mut Reporter<'_>,
    ) -> Option<String> {
        let call = operation.call.as_ref()?;
        let earlier = self.last_hook.take().filter(|(last, _)| *last == key(operation)).map(|(_, worked)| worked);
        let result = adapters::run(session.cluster, session.adapter, call).await;
        self.last_hook = Some((key(operation), result.is_ok() || earlier == Some(true)));
        if earlier.is_none() {
            let pod = session.observed.get(&operation.step.target).map(Object::uid);
            events::record_hook(session.cluster, operation, pod).await;
        }
        if result.is_ok() {
            session.observed.finish(call.clone());
        }
        let why = match result {
            Err(why) => Scrubber::new(&session.desired, &session.observed).scrub(&why),
            Ok(()) if earlier == Some(true) => "it has yet to take effect".into(),
            Ok(()) => {
                reporter.done(operation);
                return None;
            }
        };
        Some(format!("{}: {why} [{}]", operation.step, call.hook.rule()))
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
