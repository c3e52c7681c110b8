//! The controller's own client, and one for each service account that it acts as. All share one pool of connections.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use http::header::CONTENT_TYPE;
use http::{HeaderName, HeaderValue, Method, Request, Response};
use kube::client::Body;
use serde_json::json;
use tokio::time::Instant;

use super::metrics::{Metrics, RequestLabels};
use crate::cluster::discovery::Discovery;
use crate::cluster::kube_cluster::KubeCluster;

/// In the `extra` of each account that a controller with a webhook acts as. The account alone would not tell its
/// writes from those of a deploy tool that uses the same one.
pub(super) const CONTROLLER_EXTRA: &str = "stsplan.dev/controller";
const EXTRA_HEADER: HeaderName = HeaderName::from_static("impersonate-extra-stsplan.dev%2fcontroller");

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Account {
    pub namespace: String,
    pub name: String,
}

pub(super) struct Clients {
    pub own: KubeCluster,
    pub discovery: Arc<Discovery>,
    base: kube::Client,
    metrics: Arc<Metrics>,
    pub has_webhook: bool,
    tenants: Mutex<HashMap<Account, Weak<KubeCluster>>>,
}

impl Clients {
    pub fn new(cluster: KubeCluster, metrics: Arc<Metrics>, has_webhook: bool) -> Self {
        let (base, discovery) = (cluster.client, Arc::<Discovery>::default());
        let own = layered(&base, &discovery, &metrics, None, false);
        Self { own, discovery, base, metrics, has_webhook, tenants: Mutex::default() }
    }

    pub fn acting_as(&self, account: &Account) -> Arc<KubeCluster> {
        let mut tenants = self.tenants.lock().unwrap_or_else(PoisonError::into_inner);
        tenants.get(account).and_then(Weak::upgrade).unwrap_or_else(|| {
            let Self { base, discovery, metrics, has_webhook, .. } = self;
            let cluster = Arc::new(layered(base, discovery, metrics, Some(account.clone()), *has_webhook));
            tenants.retain(|_, other| other.strong_count() > 0);
            tenants.insert(account.clone(), Arc::downgrade(&cluster));
            cluster
        })
    }
}

/// Every request passes through here, so none can miss its impersonation, its namespace's fence or its count.
fn layered(
    base: &kube::Client,
    discovery: &Arc<Discovery>,
    metrics: &Arc<Metrics>,
    account: Option<Account>,
    is_marked: bool,
) -> KubeCluster {
    let parts = Arc::new((base.clone(), discovery.clone(), metrics.clone(), account));
    let send = move |mut request: Request<Body>| {
        let parts = parts.clone();
        async move {
            let (base, discovery, metrics, account) = &*parts;
            let (route, start) = (Route::of(&request), Instant::now());
            let reply = match account.as_ref().map(|account| route.admit(account)).transpose() {
                Err(why) => Ok(forbidden(&why)),
                Ok(user) => {
                    let headers = request.headers_mut();
                    headers.extend(user.map(|user| (HeaderName::from_static("impersonate-user"), user)));
                    headers.extend(is_marked.then(|| (EXTRA_HEADER, HeaderValue::from_static("true"))));
                    base.send(request).await
                }
            };
            metrics.requested(
                route.labels(discovery, reply.as_ref().ok().map(|it| it.status().as_u16())),
                start.elapsed(),
            );
            reply
        }
    };
    KubeCluster::over(kube::Client::new(tower::service_fn(send), "default"), discovery.clone())
}

fn forbidden(message: &str) -> Response<Body> {
    let status = json!({"kind": "Status", "status": "Failure", "reason": "Forbidden", "code": 403, "message": message});
    let mut reply = Response::new(status.to_string().into_bytes().into());
    *reply.status_mut() = http::StatusCode::FORBIDDEN;
    reply
}

#[derive(Debug, Default, PartialEq)]
struct Route {
    api_version: String,
    namespace: String,
    /// Empty for discovery.
    plural: String,
    verb: &'static str,
    /// It is what a move sends for a PersistentVolume: a list of that one, or a merge patch. A manifest takes others.
    is_of_a_move: bool,
    /// It is a query to a Prometheus, which is mostly in a namespace of its own.
    is_a_metric: bool,
}

impl Route {
    fn of<B>(request: &Request<B>) -> Self {
        let segments: Vec<_> = request.uri().path().split('/').filter(|segment| !segment.is_empty()).collect();
        let (api_version, rest) = match &segments[..] {
            ["api", version, rest @ ..] => ((*version).into(), rest),
            ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
            rest => (String::new(), rest),
        };
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            rest => ("", rest),
        };
        let has = |option: &str| request.uri().query().is_some_and(|query| query.split('&').any(|it| it == option));
        let verb = match (request.method().clone(), rest.get(2).copied()) {
            _ if has("dryRun=All") => "dry-run",
            (_, Some("eviction")) => "evict",
            (_, Some("portforward" | "exec")) => "connect",
            (Method::GET, _) if has("watch=true") => "watch",
            (Method::GET, _) if rest.len() == 1 => "list",
            (Method::GET, _) => "get",
            (Method::POST, _) => "create",
            (Method::DELETE, _) => "delete",
            _ => "patch",
        };
        let query = request.uri().query().unwrap_or_default();
        let is_by_name = query.starts_with("fieldSelector=metadata.name") && !query.contains("labelSelector");
        let is_merge = request.headers().get(CONTENT_TYPE).is_some_and(|it| it == "application/merge-patch+json");
        let is_of_a_move = matches!((rest, request.method().as_str()), (["persistentvolumes"], "GET") if is_by_name)
            || matches!((rest, request.method().as_str()), (["persistentvolumes", _], "PATCH") if is_merge);
        Self {
            api_version,
            is_of_a_move,
            is_a_metric: verb == "get" && matches!(rest, ["services", _, "proxy", .., "api", "v1", "query"]),
            namespace: namespace.into(),
            plural: rest.first().copied().unwrap_or_default().into(),
            verb,
        }
    }

    /// The user to act as. Outside its namespace an application may only read what tells of volumes and zones,
    /// rebind its own volumes, and query a Prometheus.
    fn admit(&self, account: &Account) -> Result<HeaderValue, String> {
        let is_harmless =
            ["", "storageclasses", "nodes"].contains(&&*self.plural) && ["get", "list", "watch"].contains(&self.verb);
        let is_exempt = self.is_a_metric || ((is_harmless || self.is_of_a_move) && self.namespace.is_empty());
        if self.namespace != account.namespace && !is_exempt {
            return Err(format!("a StatefulApp acts only within its own namespace, {}", account.namespace));
        }
        let is_name =
            !account.name.is_empty() && account.name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
        let user = format!("system:serviceaccount:{}:{}", account.namespace, account.name).try_into().ok();
        match user {
            Some(user) if is_name => Ok(user),
            _ => Err(format!("spec.serviceAccountName: {:?} is not a name", account.name)),
        }
    }

    fn labels(self, discovery: &Discovery, status: Option<u16>) -> RequestLabels {
        let kind = discovery.find(&self.api_version, |_, plural| plural == self.plural).map(|(kind, _)| kind);
        let error = match status {
            None => "no-answer",
            Some(..=399) => "",
            Some(401 | 403) => "forbidden",
            Some(404) => "not-found",
            Some(409) => "conflict",
            Some(429) => "throttled",
            Some(500..) => "server",
            Some(_) => "invalid",
        };
        let kind = kind.unwrap_or_else(|| if self.plural.is_empty() { "discovery" } else { "other" }.into());
        let outcome = if error.is_empty() { "success" } else { "error" };
        RequestLabels { namespace: self.namespace, kind, verb: self.verb, outcome, error }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_account_is_kept_within_its_namespace() {
        let admits = |name: &str, method: &str, uri: &str| {
            let request = Request::builder().method(method).uri(uri);
            let media_type =
                if uri.contains("force") { "application/apply-patch+yaml" } else { "application/merge-patch+json" };
            let request = request.header(CONTENT_TYPE, media_type).body(()).unwrap();
            Route::of(&request).admit(&Account { namespace: "team".into(), name: name.into() }).is_ok()
        };
        let cases = [
            ("PATCH", "/apis/apps/v1/namespaces/team/statefulsets/db", true),
            ("GET", "/api/v1/namespaces/team/pods/db-0/portforward?ports=1", true),
            ("GET", "/apis/apps/v1", true),
            ("GET", "/apis/storage.k8s.io/v1/storageclasses?limit=1", true),
            ("DELETE", "/apis/storage.k8s.io/v1/storageclasses/fast", false),
            ("GET", "/api/v1/nodes/a/exec", false),
            ("GET", "/api/v1/secrets", false),
            ("GET", "/api/v1/persistentvolumes?fieldSelector=metadata.name%3Da&limit=1", true),
            ("GET", "/api/v1/persistentvolumes?fieldSelector=metadata.name%3Da&labelSelector=a", false),
            ("GET", "/api/v1/persistentvolumes?limit=1", false),
            ("PATCH", "/api/v1/persistentvolumes/a", true),
            ("PATCH", "/api/v1/persistentvolumes/a?force=true", false),
            ("DELETE", "/api/v1/persistentvolumes/a", false),
            ("GET", "/api/v1/namespaces/team-b/secrets/a", false),
            ("GET", "/api/v1/namespaces/monitoring/services/prometheus:9090/proxy/api/v1/query?query=up", true),
            ("POST", "/api/v1/namespaces/monitoring/services/prometheus:9090/proxy/api/v1/query", false),
            ("GET", "/api/v1/namespaces/monitoring/services/prometheus:9090/proxy/-/quit", false),
            ("PATCH", "/api/v1/namespaces/team", false),
            ("PATCH", "/apis/rbac.authorization.k8s.io/v1/clusterroles/a?dryRun=All", false),
        ];
        for (method, uri, expected) in cases {
            assert_eq!(admits("db", method, uri), expected, "{method} {uri}");
        }
        assert!(!admits("", "GET", "/api/v1") && !admits("a:b", "GET", "/api/v1"));
    }
}
