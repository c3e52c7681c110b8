//! The Lease that keeps two executors off one application, or makes one controller the leader.
//!
//! A Lease does not fence. So its holder stops well before others may take it, and each disruption also swaps the record.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use serde_json::{Value, json};
use stsplan_planner::{ApiError, Object, ObjectRef, Request, Verb};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use crate::cluster::events::timestamp;
use crate::cluster::{Cluster, get, patiently};
use crate::error::Error;

const DURATION: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const STOP_AFTER: Duration = Duration::from_secs(7);
const POLL: Duration = Duration::from_millis(250);

pub(crate) struct Lease<'a, C> {
    cluster: &'a C,
    holder: &'a str,
    object: Object,
    /// When the last renewal that worked was sent.
    renewed: Instant,
}

/// A name that a person can find the process by, and that no other apply has.
pub(crate) fn new_holder() -> String {
    let user = ["USER", "USERNAME"]
        .iter()
        .find_map(|name| std::env::var(name).ok())
        .map_or_else(String::new, |user| user + "@");
    let unique = RandomState::new().hash_one(0) & 0xff_ffff;
    format!("{user}{} (pid {}, run {unique:06x})", gethostname::gethostname().to_string_lossy(), std::process::id())
}

pub(crate) fn holder_of(lease: &Object) -> &str {
    lease.json()["spec"]["holderIdentity"].as_str().unwrap_or_default()
}

fn unreachable(id: &ObjectRef) -> impl Fn(ApiError) -> Error {
    move |source| Error::Request { action: format!("read or write {id}"), source }
}

/// Waits until the Lease is free or is `own`, and returns it if it exists. Fails as soon as another renews it.
pub(crate) async fn vacancy(
    cluster: &impl Cluster,
    id: &ObjectRef,
    own: Option<&str>,
    mut waiting_for: impl FnMut(&str),
) -> Result<Option<Object>, Error> {
    let started = Instant::now();
    let mut first_seen: Option<Value> = None;
    loop {
        let Some(lease) = patiently(|| get(cluster, id)).await.map_err(unreachable(id))? else { return Ok(None) };
        let (holder, spec) = (holder_of(&lease), &lease.json()["spec"]);
        let renewed = spec["renewTime"].as_str().and_then(|time| time.parse::<jiff::Timestamp>().ok());
        let age = renewed.and_then(|time| cluster.now().duration_since(time.into()).ok()).unwrap_or_default();
        let duration = spec["leaseDurationSeconds"].as_u64().map_or(DURATION, Duration::from_secs);
        if holder.is_empty() || Some(holder) == own {
            return Ok(Some(lease));
        }
        match &first_seen {
            Some(earlier) if earlier != spec => return Err(Error::Held(holder.into())),
            _ if age.max(started.elapsed()) >= duration => return Ok(Some(lease)),
            // Nobody should wait long for a Lease that someone has set by hand.
            _ if started.elapsed() > 2 * DURATION => return Err(Error::Held(holder.into())),
            Some(_) => {}
            None => waiting_for(holder),
        }
        first_seen = Some(spec.clone());
        sleep(POLL).await;
    }
}

impl<'a, C: Cluster> Lease<'a, C> {
    pub async fn acquire(
        cluster: &'a C,
        id: &ObjectRef,
        holder: &'a str,
        mut waiting_for: impl FnMut(&str),
    ) -> Result<Self, Error> {
        loop {
            let found = vacancy(cluster, id, Some(holder), &mut waiting_for).await?;
            let (renewed, spec) = (Instant::now(), spec(cluster, holder));
            let metadata = json!({"name": id.name, "namespace": id.namespace});
            let new = json!({"apiVersion": id.api_version, "kind": id.kind, "metadata": metadata, "spec": spec});
            let request = match &found {
                Some(lease) => Request::patch(lease, json!({"spec": spec})),
                None => Request::new(Verb::Create, id.clone(), new),
            };
            match cluster.send(&request).await.map(Object::new) {
                Ok(Some(object)) => return Ok(Self { cluster, holder, object, renewed }),
                Err(error) if error.code != 409 && (found.is_none() || !error.is_conflict()) => {
                    return Err(unreachable(id)(error));
                }
                _ => sleep(POLL).await,
            }
        }
    }

    /// Renews the Lease, and returns only once it can't be counted on.
    pub async fn keep(&mut self) {
        loop {
            let renewal = async {
                sleep_until(self.renewed + RENEW_EVERY).await;
                loop {
                    let sent = Instant::now();
                    match timeout(RENEW_EVERY, self.renew()).await {
                        Ok(Ok(object)) => return object.map(|object| (object, sent)),
                        _ => sleep(POLL).await,
                    }
                }
            };
            let deadline = self.renewed + STOP_AFTER;
            // After a suspend, both timers are due at once. Being late comes first.
            let Ok(Some(renewed)) = timeout_at(deadline, renewal).await else { return };
            if Instant::now() >= deadline {
                return;
            }
            (self.object, self.renewed) = renewed;
        }
    }

    /// `None` if the Lease is no longer ours.
    async fn renew(&self) -> Result<Option<Object>, ApiError> {
        let renew = async |lease: &Object| {
            self.cluster.send(&Request::patch(lease, json!({"spec": spec(self.cluster, self.holder)}))).await
        };
        match renew(&self.object).await {
            // An earlier renewal may have landed without our hearing of it.
            Err(error) if error.is_conflict() => match self.current().await? {
                Some(lease) => renew(&lease).await.map(Object::new),
                None => Ok(None),
            },
            result => result.map(Object::new),
        }
    }

    async fn current(&self) -> Result<Option<Object>, ApiError> {
        Ok(get(self.cluster, self.object.id()).await?.filter(|lease| holder_of(lease) == self.holder))
    }

    /// If this fails, the Lease expires.
    pub async fn release(self) {
        let release = async {
            while let Ok(Some(lease)) = self.current().await {
                match self.cluster.send(&Request::delete(&lease, "Background")).await {
                    // A renewal that was under way when the work ended may land only now.
                    Err(error) if error.is_conflict() => sleep(POLL).await,
                    _ => return,
                }
            }
        };
        let _ = timeout(RENEW_EVERY, release).await;
    }
}

fn spec(cluster: &impl Cluster, holder: &str) -> Value {
    let now = format!("{:.6}", timestamp(cluster.now()));
    json!({"holderIdentity": holder, "leaseDurationSeconds": DURATION.as_secs(), "renewTime": now})
}
