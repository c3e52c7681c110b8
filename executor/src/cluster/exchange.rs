//! One request to a real API server, and what its reply's headers say.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use http::header::{CONTENT_TYPE, DATE, RETRY_AFTER, WARNING};
use http::response::Parts;
use http::{HeaderValue, Method};
use hyper::body::Bytes;
use kube::client::AuthError;
use serde_json::Value;
use stsplan_planner::{ApiError, seam};
use tokio::time::{Instant, sleep_until, timeout};

use super::connection::Renewed;

/// kube has no read timeout of its own.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(40);
/// As in client-go.
const MOST_RETRIES: usize = 10;
const LONGEST_RETRY_AFTER: u64 = 60;

pub(super) struct Call<'a> {
    pub method: Method,
    pub url: &'a str,
    /// With its media type.
    pub body: Option<(&'a str, &'a Value)>,
    /// A read or a dry run. Only these are ever held back or sent again, as a write would outlive its safety check.
    pub is_harmless: bool,
}

/// What the replies so far have said of the server.
#[derive(Default)]
pub(super) struct Server {
    /// Its time at some instant, from its Date headers. Its timestamps are compared with this clock.
    clock: Mutex<Option<(SystemTime, Instant)>>,
    /// It has asked to be left alone until then. A write that has failed is tried again only after new reads.
    busy_until: Mutex<Option<Instant>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Server {
    /// The body of a reply that says that the request has worked, and the reply's warnings.
    pub async fn exchange(&self, client: &kube::Client, call: Call<'_>) -> (Result<Bytes, ApiError>, Vec<String>) {
        let (mut retries, mut may_renew) = (0..MOST_RETRIES, true);
        loop {
            let busy_until = lock(&self.busy_until).filter(|until| call.is_harmless && *until > Instant::now());
            if let Some(until) = busy_until {
                sleep_until(until).await;
            }
            let (head, bytes) = match send(client, &call).await {
                Ok(reply) => reply,
                Err(error) => return (Err(error), Vec::new()),
            };
            head.headers.get(DATE).into_iter().for_each(|date| self.set_clock(date.as_bytes()));
            let warnings = head.headers.get_all(WARNING).iter().filter_map(warning_text).collect();
            if head.status.is_success() {
                return (Ok(bytes), warnings);
            }
            let error = seam::api_error(head.status.as_u16(), &serde_json::from_slice(&bytes).unwrap_or_default());
            let is_renewed = head.extensions.get::<Renewed>().is_some();
            if is_renewed && !call.is_harmless {
                return (Err(ApiError::new(0, "the credential had run out, and has been renewed")), warnings);
            }
            let is_busy = seam::is_outage(&error) && self.heed_retry_after(&head);
            let is_worth_repeating = is_busy || (is_renewed && std::mem::take(&mut may_renew));
            if !call.is_harmless || !is_worth_repeating || retries.next().is_none() {
                return (Err(error), warnings);
            }
        }
    }

    /// Whether the reply has that header.
    fn heed_retry_after(&self, head: &Parts) -> bool {
        let seconds = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
        let until = seconds.map(|seconds| Instant::now() + Duration::from_secs(seconds.min(LONGEST_RETRY_AFTER)));
        let mut busy_until = lock(&self.busy_until);
        *busy_until = until.max(*busy_until);
        until.is_some()
    }

    /// Each header is rounded down to the second, so the latest estimate is the best, unless the clock was set back.
    fn set_clock(&self, date: &[u8]) {
        let Ok(date) = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date) else { return };
        let (date, mut clock) = (SystemTime::from(date), lock(&self.clock));
        let estimate = clock.map(|(time, at)| time + at.elapsed());
        if estimate.is_none_or(|estimate| date > estimate || date + REQUEST_TIMEOUT < estimate) {
            *clock = Some((date, Instant::now()));
        }
    }

    pub fn now(&self) -> SystemTime {
        lock(&self.clock).map_or_else(SystemTime::now, |(time, at)| time + at.elapsed())
    }
}

async fn send(client: &kube::Client, call: &Call<'_>) -> Result<(Parts, Bytes), ApiError> {
    let request = http::Request::builder().method(&call.method).uri(call.url);
    let request = match call.body {
        Some((media_type, json)) => request.header(CONTENT_TYPE, media_type).body(json.to_string().into_bytes()),
        None => request.body(Vec::new()),
    };
    let request = request.map_err(|error| ApiError::new(400, error.to_string()))?;
    let exchange = async {
        let (head, body) = client.send(request.map(Into::into)).await?.into_parts();
        Ok::<_, kube::Error>((head, body.collect_bytes().await?))
    };
    let late = |_| ApiError::new(0, format!("no answer within {}s", REQUEST_TIMEOUT.as_secs()));
    timeout(REQUEST_TIMEOUT, exchange).await.map_err(late)?.map_err(|error| unanswered(&error))
}

/// The header is `299 - "text"`, with the text's quotes and backslashes escaped as in JSON.
fn warning_text(header: &HeaderValue) -> Option<String> {
    let quoted = str::from_utf8(header.as_bytes()).ok()?.strip_prefix("299 ")?.split_once(' ')?.1;
    serde_json::Deserializer::from_str(quoted).into_iter().next()?.ok()
}

/// The innermost cause is the one that says something, such as "Connection refused".
pub(super) fn unanswered(error: &kube::Error) -> ApiError {
    let mut cause: &dyn std::error::Error = error;
    while let Some(inner) = cause.source() {
        cause = inner;
        if let Some(failure) = cause.downcast_ref().and_then(credential_failure) {
            return ApiError::new(
                0,
                format!("the kubeconfig's credential plugin {failure}; run it by hand to see more"),
            );
        }
    }
    let first_line = cause.to_string().lines().next().unwrap_or_default().to_owned();
    ApiError::new(0, format!("no answer from the API server: {first_line}"))
}

/// kube's own words for these quote the plugin's arguments, environment and output, and so its token.
fn credential_failure(error: &AuthError) -> Option<String> {
    match error {
        AuthError::AuthExecRun { out, .. } => Some(format!("has failed with {}", out.status)),
        AuthError::AuthExec(_) => Some("has failed".into()),
        AuthError::AuthExecParse(_) | AuthError::ParseTokenKey(_) => Some("has printed no credential".into()),
        _ => None,
    }
}
