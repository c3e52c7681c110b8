//! kube's client, with sockets that suit short exchanges, and a credential that is renewed when it is turned down.

use std::sync::Arc;
use std::time::Duration;

use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tower::{BoxError, ServiceBuilder};
use tower_http::decompression::DecompressionLayer;

/// A watch on a connection that has silently died ends a while after this.
const KEEP_ALIVE: Duration = Duration::from_secs(30);
/// Each idle connection keeps the buffers of its largest reply.
const MOST_IDLE: usize = 16;

/// On a 401 that has made the credential plugin run again.
#[derive(Clone)]
pub(super) struct Renewed;

/// kube keeps a plugin's credential until it expires, though the server may drop it sooner. A new client asks anew.
pub(crate) fn client(config: kube::Config) -> Result<kube::Client, kube::Error> {
    let first = plain_client(config.clone())?;
    if config.auth_info.exec.is_none() {
        return Ok(first);
    }
    let namespace = config.default_namespace.clone();
    let shared = Arc::new((config, Mutex::new(Arc::new(first))));
    let send = move |request: http::Request<Body>| {
        let shared = shared.clone();
        async move {
            let (config, latest) = &*shared;
            let used = latest.lock().await.clone();
            let mut reply = used.send(request).await?;
            if reply.status() == http::StatusCode::UNAUTHORIZED {
                let mut latest = latest.lock().await;
                // Of several requests that fail together, only the first runs the plugin.
                if Arc::ptr_eq(&latest, &used) {
                    let config = config.clone();
                    *latest = Arc::new(spawn_blocking(|| plain_client(config)).await??);
                }
                reply.extensions_mut().insert(Renewed);
            }
            Ok::<_, BoxError>(reply)
        }
    };
    Ok(kube::Client::new(tower::service_fn(send), namespace))
}

/// kube's own sockets lack `TCP_NODELAY`, so the first request on each waits 40 ms for a delayed acknowledgement.
fn plain_client(config: kube::Config) -> Result<kube::Client, kube::Error> {
    if config.proxy_url.is_some() {
        return config.try_into();
    }
    let mut sockets = HttpConnector::new();
    sockets.enforce_http(false);
    sockets.set_nodelay(true);
    sockets.set_keepalive(Some(KEEP_ALIVE));
    sockets.set_connect_timeout(config.connect_timeout);
    let mut pool = Client::builder(TokioExecutor::new());
    pool.pool_timer(TokioTimer::new()).pool_max_idle_per_host(MOST_IDLE);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .layer(DecompressionLayer::new().gzip(!config.disable_compression))
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(pool.build::<_, Body>(config.rustls_https_connector_with_connector(sockets)?));
    Ok(kube::Client::new(service, config.default_namespace))
}
