//! The watches that wake an application at rest. Applications of one account share them, and they carry only metadata.
//!
//! Pods and claims need none: whatever happens to those shows in their set's status.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use futures::StreamExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, PartialObjectMeta};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use stsplan_planner::seam::{self, APP_LABEL, RECORD_LABEL};
use stsplan_planner::{App, Query};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tracing::warn;

use super::clients::{Account, Clients};
use crate::cluster::kube_cluster::name_selector;

/// By the name that each listens for, and then by its application's.
type Listeners = Mutex<BTreeMap<(String, String), Weak<Notify>>>;

/// One watch. It ends when its last application drops it.
pub(super) struct Feed {
    listeners: Arc<Listeners>,
    _task: JoinSet<()>,
}

/// An account, an API version, a kind, and which objects of that.
type Key = (Account, String, String, Scope);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Scope {
    /// Those with this label, whose value names the application to wake.
    Labelled(&'static str),
    /// One object, which wakes all who follow it.
    Named(String),
    /// All of them, each of which wakes the guard that goes by its name.
    Guarded,
}

/// What has to be watched for a query, if anything, and the name to listen under.
fn scope_of(query: &Query, app: &App) -> Option<(Scope, String)> {
    let scope = if query.label == Some(format!("{APP_LABEL}={}", app.name())) {
        Scope::Labelled(APP_LABEL)
    } else if *query == Query::one(&seam::record_of(app)) {
        Scope::Labelled(RECORD_LABEL)
    } else if ["ConfigMap", "Secret"].contains(&&*query.kind) {
        Scope::Named(query.name.clone()?)
    } else {
        let set = query.field.as_ref().filter(|_| query.kind == "StatefulSet")?.strip_prefix("metadata.name=")?;
        return Some((Scope::Guarded, set.into()));
    };
    Some((scope, app.name().into()))
}

#[derive(Default)]
pub(super) struct Feeds(Mutex<HashMap<Key, Weak<Feed>>>);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Feeds {
    /// Has `bell` rung when the answer to this query may have changed, if that is one that needs a watch.
    pub fn follow(
        &self,
        clients: &Clients,
        account: &Account,
        app: &App,
        query: &Query,
        bell: &Arc<Notify>,
    ) -> Option<Arc<Feed>> {
        let (scope, listener) = scope_of(query, app)?;
        let (_, plural) = clients.discovery.find(&query.api_version, |kind, _| kind == query.kind)?;
        let (key, mut feeds) = ((account.clone(), query.api_version.clone(), query.kind.clone(), scope), lock(&self.0));
        let feed = feeds.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let feed = Arc::new(Feed::start(clients.acting_as(account).client.clone(), &key, &plural));
            feeds.retain(|_, other| other.strong_count() > 0);
            feeds.insert(key, Arc::downgrade(&feed));
            feed
        });
        let earlier = lock(&feed.listeners).insert((listener, app.name().into()), Arc::downgrade(bell));
        // It may have missed a change between its observation and now.
        if earlier.is_none_or(|earlier| earlier.strong_count() == 0) {
            bell.notify_one();
        }
        Some(feed)
    }
}

impl Feed {
    fn start(client: kube::Client, (account, api_version, kind, scope): &Key, plural: &str) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural);
        let api = Api::<PartialObjectMeta<DynamicObject>>::namespaced_with(client, &account.namespace, &resource);
        let config = match scope {
            Scope::Labelled(label) => watcher::Config::default().labels(label),
            Scope::Named(name) => watcher::Config::default().fields(&name_selector(name)),
            Scope::Guarded => watcher::Config::default(),
        };
        let (listeners, scope, mut task) = (Arc::<Listeners>::default(), scope.clone(), JoinSet::new());
        let (shared, is_for_all) = (listeners.clone(), matches!(scope, Scope::Named(_)));
        let (namespace, mut has_warned) = (account.namespace.clone(), false);
        task.spawn(watcher(api, config).default_backoff().for_each(move |event| {
            let mut listeners = lock(&shared);
            let ring = |bell: &Weak<Notify>| bell.upgrade().map(|bell| bell.notify_one()).is_some();
            match event {
                Ok(watcher::Event::Apply(object) | watcher::Event::Delete(object)) if !is_for_all => {
                    let name = if let Scope::Labelled(label) = scope {
                        object.labels().get(label)
                    } else {
                        object.metadata.name.as_ref()
                    };
                    let name = name.cloned().unwrap_or_default();
                    let from_there_on = listeners.range((name.clone(), String::new())..);
                    for (_, bell) in from_there_on.take_while(|((wanted, _), _)| *wanted == name) {
                        ring(bell);
                    }
                }
                // Without the right to watch, the retries stand in for a poll.
                Err(error) if is_forbidden(&error) => {
                    if !std::mem::replace(&mut has_warned, true) {
                        warn!(namespace, cause = %error, "can't watch, so drift is noticed late");
                    }
                    listeners.retain(|_, bell| ring(bell));
                }
                Ok(watcher::Event::Init | watcher::Event::InitApply(_)) | Err(_) => {}
                Ok(_) => listeners.retain(|_, bell| ring(bell)),
            }
            std::future::ready(())
        }));
        Self { listeners, _task: task }
    }
}

fn is_forbidden(error: &watcher::Error) -> bool {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status))
        | WatchError(status) => status.code == 403,
        _ => false,
    }
}
