//! A real API server, through kube's client. Objects stay raw JSON, so that one that is odd breaks no list.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::stream::{self, BoxStream};
use futures::{AsyncBufReadExt, StreamExt, future};
use http::Method;
use http::header::USER_AGENT;
use hyper::body::Bytes;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{AttachParams, LogParams};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use stsplan_planner::seam::{FIELD_MANAGER, Kinds, MetricQuery, Page};
use stsplan_planner::{ApiError, Object, ObjectRef, Query, Request, Verb};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use super::api::{Api, Listing, Tail, WatchEvent};
use super::discovery::{Discovery, Resources};
use super::exchange::{Call, Server, unanswered};
use super::{Cluster, Output, Stream, connection};

/// A watch that has silently died is found out after this long.
const WATCH_SECONDS: u64 = 30;
const LARGE_PAGE: usize = 256 << 10;
const LARGEST_OUTPUT: u64 = 16 << 20;
const LONGEST_LOG: i64 = 8 << 10;
const METRIC_PATIENCE: Duration = Duration::from_secs(10);
const PAGE_SIZE: usize = 1000;
const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// A [`Cluster`] that is a real API server.
pub struct KubeCluster {
    pub(crate) client: kube::Client,
    discovery: Arc<Discovery>,
    server: Server,
}

impl KubeCluster {
    /// Turns off the client's own retries, which would send a refused eviction again minutes later.
    ///
    /// As with any client of kube's, a program that has both of rustls's providers has to install one as the default first.
    pub fn new(mut config: kube::Config) -> Result<Self, ApiError> {
        config.default_retry = false;
        config
            .headers
            .push((USER_AGENT, http::HeaderValue::from_static(concat!("stsplan/", env!("CARGO_PKG_VERSION")))));
        Ok(Self::over(connection::client(config).map_err(|error| unanswered(&error))?, Arc::default()))
    }

    pub(crate) fn over(client: kube::Client, discovery: Arc<Discovery>) -> Self {
        Self { client, discovery, server: Server::default() }
    }

    pub(crate) async fn call(
        &self,
        method: Method,
        url: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Value, ApiError> {
        object_in(&self.exchange(method, url, body).await?)
    }

    /// The body of a reply that says that the request has worked.
    pub(crate) async fn exchange(
        &self,
        method: Method,
        url: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Bytes, ApiError> {
        let is_harmless = method == Method::GET;
        self.server.exchange(&self.client, Call { method, url, body, is_harmless }).await.0
    }

    /// Asks again if `needed` is not in the last answer, or is not given, as a CRD may be new.
    async fn resources(&self, api_version: &str, needed: Option<&str>) -> Result<Arc<Resources>, ApiError> {
        if let Some(known) = self.discovery.known(api_version, needed) {
            return Ok(known);
        }
        match self.call(Method::GET, &root(api_version), None).await {
            Err(error) if error.code == 404 => Ok(self.discovery.learn(api_version, &Value::Null)),
            reply => Ok(self.discovery.learn(api_version, &reply?)),
        }
    }

    async fn collection(&self, api_version: &str, kind: &str, namespace: &str) -> Result<String, ApiError> {
        let resources = self.resources(api_version, Some(kind)).await?;
        let not_served = || ApiError::new(404, format!("the server has no kind {kind} in {api_version}"));
        let plural = &resources.get(kind).ok_or_else(not_served)?.plural;
        let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{}", encode(namespace)) };
        Ok(format!("{}{scope}/{}", root(api_version), encode(plural)))
    }

    /// A write's method, URL and media type.
    async fn route(&self, request: &Request) -> Result<(Method, String, &'static str), ApiError> {
        let id = &request.target;
        let collection = self.collection(&id.api_version, &id.kind, &id.namespace).await?;
        let object = format!("{collection}/{}", encode(&id.name));
        let write = format!("fieldManager={FIELD_MANAGER}&fieldValidation=Strict");
        let (method, url, media_type) = match request.verb {
            Verb::Apply => (Method::PATCH, format!("{object}?{write}&force=true"), "application/apply-patch+yaml"),
            Verb::Patch => (Method::PATCH, format!("{object}?{write}"), "application/merge-patch+json"),
            Verb::Resize => {
                (Method::PATCH, format!("{object}/resize?{write}"), "application/strategic-merge-patch+json")
            }
            Verb::Create => (Method::POST, format!("{collection}?{write}"), "application/json"),
            Verb::Evict => {
                (Method::POST, format!("{object}/eviction?fieldManager={FIELD_MANAGER}"), "application/json")
            }
            Verb::Delete => (Method::DELETE, format!("{object}?"), "application/json"),
            verb => return Err(ApiError::new(405, format!("{verb:?} is not supported"))),
        };
        Ok((method, if request.dry_run { url + "&dryRun=All" } else { url }, media_type))
    }

    fn pods(&self, pod: &ObjectRef) -> kube::Api<Pod> {
        kube::Api::namespaced(self.client.clone(), &pod.namespace)
    }

    async fn list_url(&self, query: &Query) -> Result<String, ApiError> {
        let mut url = self.collection(&query.api_version, &query.kind, &query.namespace).await? + "?";
        let fields: Vec<_> = query.name.as_deref().map(name_selector).into_iter().chain(query.field.clone()).collect();
        if !fields.is_empty() {
            url += &format!("fieldSelector={}&", encode(&fields.join(",")));
        }
        url.extend(query.label.iter().map(|label| format!("labelSelector={}&", encode(label))));
        Ok(url)
    }

    async fn read(&self, query: &Query) -> Result<Listing, ApiError> {
        if let (Some(name), None, None) = (&query.name, &query.label, &query.field) {
            // A right to get one object is granted more readily than a right to list its kind.
            let url = self.collection(&query.api_version, &query.kind, &query.namespace).await?;
            let object = self.call(Method::GET, &format!("{url}/{}", encode(name)), None).await?;
            return Ok(Listing { objects: Object::new(object).into_iter().collect(), version: String::new() });
        }
        let url = self.list_url(query).await?;
        let (mut listing, mut token) = (Listing::default(), String::new());
        loop {
            let url = format!("{url}limit={PAGE_SIZE}&continue={}", encode(&token));
            let page = page_in(self.exchange(Method::GET, &url, None).await?, query).await?;
            listing.objects.extend(page.objects);
            listing.version = page.version;
            if page.next.is_empty() || page.next == token {
                return Ok(listing);
            }
            token = page.next;
        }
    }
}

impl Cluster for KubeCluster {}

impl Api for KubeCluster {
    async fn kinds(&self, api_version: &str) -> Result<Kinds, ApiError> {
        let resources = self.resources(api_version, None).await?;
        Ok(resources.iter().map(|(kind, resource)| (kind.clone(), resource.is_namespaced)).collect())
    }

    async fn list(&self, query: &Query) -> Result<Listing, ApiError> {
        match self.read(query).await {
            Err(error) if error.code == 404 => Ok(Listing::default()),
            result => result,
        }
    }

    fn watch(&self, query: &Query, version: &str) -> BoxStream<'_, WatchEvent> {
        let (query, version) = (query.clone(), encode(version));
        let open = async move {
            let url = self.list_url(&query).await.ok()?;
            let url = format!("{url}watch=true&resourceVersion={version}&timeoutSeconds={WATCH_SECONDS}");
            let lines = self.client.request_stream(http::Request::get(url).body(Vec::new()).ok()?).await.ok()?.lines();
            Some(
                lines
                    .map(move |line| watch_event(&line.ok()?, &query))
                    .take_while(|event| future::ready(event.is_some())),
            )
        };
        let events = stream::once(open).filter_map(future::ready).flatten().filter_map(future::ready);
        events.take_until(tokio::time::sleep(Duration::from_secs(WATCH_SECONDS + 5))).boxed()
    }

    async fn send(&self, request: &Request) -> Result<Value, ApiError> {
        self.send_noting(request).await.0
    }

    async fn send_noting(&self, request: &Request) -> (Result<Value, ApiError>, Vec<String>) {
        let (method, url, media_type) = match self.route(request).await {
            Ok(route) => route,
            Err(error) => return (Err(error), Vec::new()),
        };
        let call = Call { method, url: &url, body: Some((media_type, &request.body)), is_harmless: request.dry_run };
        let (reply, warnings) = self.server.exchange(&self.client, call).await;
        (reply.and_then(|bytes| object_in(&bytes)), warnings)
    }

    async fn connect(&self, pod: &ObjectRef, port: u16) -> Result<Box<dyn Stream>, ApiError> {
        let mut tunnel =
            self.pods(pod).portforward(&pod.name, &[port]).await.map_err(|it| unopened("portforward", &it))?;
        Ok(Box::new(tunnel.take_stream(port).ok_or_else(|| ApiError::new(0, "the tunnel has no stream"))?))
    }

    async fn exec(
        &self,
        pod: &ObjectRef,
        container: &str,
        command: &[String],
        input: Option<&str>,
    ) -> Result<Output, ApiError> {
        let options = AttachParams::default().container(container).stdin(input.is_some());
        let mut process =
            self.pods(pod).exec(&pod.name, command, &options).await.map_err(|it| unopened("exec", &it))?;
        // It is held open to the end: before Kubernetes 1.30, to close it closes the output too.
        let mut stdin = process.stdin();
        if let Some((stdin, input)) = stdin.as_mut().zip(input) {
            stdin.write_all(input.as_bytes()).await.map_err(|error| ApiError::new(0, error.to_string()))?;
        }
        let (stdout, stderr, end) = (process.stdout(), process.stderr(), process.take_status());
        let (stdout, stderr) = tokio::try_join!(read_all(stdout), read_all(stderr))?;
        let status = serde_json::json!(future::OptionFuture::from(end).await.flatten());
        let mut causes = status["details"]["causes"].as_array().into_iter().flatten();
        let code = causes
            .find(|cause| cause["reason"] == "ExitCode")
            .and_then(|cause| cause["message"].as_str()?.parse().ok());
        let code = code.or((status["status"] == "Success").then_some(0));
        let failure = || ApiError::new(0, status["message"].as_str().unwrap_or("the command's end was not seen"));
        Ok(Output { code: code.ok_or_else(failure)?, stdout, stderr })
    }

    async fn log(&self, pod: &ObjectRef, Tail { container, lines, is_previous }: Tail<'_>) -> Option<String> {
        let options = LogParams {
            container: Some(container.into()),
            tail_lines: Some(lines),
            limit_bytes: Some(LONGEST_LOG),
            previous: is_previous,
            ..LogParams::default()
        };
        let mut bytes = Vec::new();
        let log = self.pods(pod).log_stream(&pod.name, &options).await.ok()?;
        futures::AsyncReadExt::read_to_end(&mut std::pin::pin!(log), &mut bytes).await.ok()?;
        // A line that is cut short may end in half of a password, which no mask would know.
        if bytes.len() as i64 >= LONGEST_LOG {
            bytes.truncate(bytes.iter().rposition(|byte| *byte == b'\n').unwrap_or(0));
        }
        Some(String::from_utf8_lossy(&bytes).trim_end().into())
    }

    async fn metric(&self, MetricQuery { path, query }: &MetricQuery) -> Result<Value, String> {
        let url = format!("{path}?query={}", encode(query));
        let reply = tokio::time::timeout(METRIC_PATIENCE, self.call(Method::GET, &url, None)).await;
        let late = |_| format!("no answer within {}s", METRIC_PATIENCE.as_secs());
        reply.map_err(late)?.map_err(|error| error.message)
    }

    async fn user(&self) -> Option<String> {
        let review = serde_json::json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let url = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
        let reply = self.call(Method::POST, url, Some(("application/json", &review))).await.ok()?;
        reply["status"]["userInfo"]["username"].as_str().map(String::from)
    }

    fn now(&self) -> SystemTime {
        self.server.now()
    }
}

fn object_in(reply: &[u8]) -> Result<Value, ApiError> {
    match serde_json::from_slice(reply) {
        Ok(object @ Value::Object(_)) => Ok(object),
        _ => Err(ApiError::new(0, "the reply is not a Kubernetes object")),
    }
}

/// A large page is read on a thread of its own, so that the other lists can arrive meanwhile.
async fn page_in(reply: Bytes, query: &Query) -> Result<Page, ApiError> {
    let (is_large, api_version, kind) = (reply.len() > LARGE_PAGE, query.api_version.clone(), query.kind.clone());
    let read = move || Page::read(&reply, &api_version, &kind);
    let page = if is_large { tokio::task::spawn_blocking(read).await.ok().flatten() } else { read() };
    page.ok_or_else(|| ApiError::new(0, "the reply is not a list"))
}

pub(crate) fn encode(text: &str) -> String {
    utf8_percent_encode(text, UNRESERVED).to_string()
}

pub(crate) fn name_selector(name: &str) -> String {
    format!("metadata.name={}", name.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\="))
}

fn root(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", encode(group), encode(version)),
        None => format!("/api/{}", encode(api_version)),
    }
}

fn watch_event(line: &str, query: &Query) -> Option<WatchEvent> {
    let mut event: Value = serde_json::from_str(line).ok()?;
    let mut object = event.get_mut("object")?.take();
    let fields = object.as_object_mut()?;
    fields.insert("apiVersion".into(), query.api_version.as_str().into());
    fields.insert("kind".into(), query.kind.as_str().into());
    let object = Object::new(object)?;
    match event["type"].as_str()? {
        "ADDED" | "MODIFIED" => Some(WatchEvent::Changed(object)),
        "DELETED" => Some(WatchEvent::Gone(object.id().clone())),
        _ => None,
    }
}

async fn read_all(output: Option<impl AsyncRead + Unpin>) -> Result<String, ApiError> {
    let (mut bytes, Some(output)) = (Vec::new(), output) else { return Ok(String::new()) };
    match output.take(LARGEST_OUTPUT).read_to_end(&mut bytes).await {
        Ok(length) if (length as u64) < LARGEST_OUTPUT => Ok(String::from_utf8_lossy(&bytes).into()),
        Ok(_) => Err(ApiError::new(0, "the command's output is too large")),
        Err(error) => Err(ApiError::new(0, error.to_string())),
    }
}

fn unopened(subresource: &str, error: &kube::Error) -> ApiError {
    let kube::Error::Api(status) = error else { return unanswered(error) };
    // The server names only the first right that is missing.
    let advice = match status.code {
        403 => format!("; it takes the rights to get and create pods/{subresource}"),
        _ => String::new(),
    };
    ApiError::new(status.code, format!("{subresource}: {}{advice}", status.message))
}
