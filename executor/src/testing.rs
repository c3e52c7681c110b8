//! A cluster in memory, for testing code that uses this library.
//!
//! [`FakeCluster`] is the planner's [model](stsplan_planner::model) behind the [`Cluster`] trait. Its clock is tokio's,
//! so under `start_paused` a ten-minute timeout takes no time.
//!
//! ```
//! use stsplan::planner::{ApiError, Approval, Manifests, Placement, Verb};
//! use stsplan::testing::FakeCluster;
//! use stsplan::{ApplyOptions, Error, Session};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let mut manifests = Manifests::default();
//! manifests.read("db.yaml", b"
//!   apiVersion: apps/v1
//!   kind: StatefulSet
//!   metadata: {name: db}
//!   spec:
//!     selector: {matchLabels: {app: db}}
//!     template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: db:1}]}}
//! ")?;
//! let cluster = FakeCluster::default();
//! let mut session = Session::open(&cluster, &manifests, &Placement::new("default")).await?;
//! let approval = Approval::of(&session.plan().await?);
//!
//! // Every apply fails, from the first on.
//! cluster.fail_after(Verb::Apply, 0, ApiError::new(403, "quota exceeded"));
//! assert!(matches!(session.apply(&approval, ApplyOptions::default()).await, Err(Error::Write(_))));
//!
//! // Now writes work, but each pod fails as soon as it is there.
//! cluster.stop_failing();
//! cluster.on_change(|world, changed| {
//!     if changed.id().kind == "Pod" {
//!         world.fail_pod(changed.id());
//!     }
//! });
//! assert!(matches!(session.apply(&approval, ApplyOptions::default()).await, Err(Error::Timeout(_))));
//! # Ok(()) }
//! ```

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use serde_json::Value;
use stsplan_planner::model::World;
use stsplan_planner::seam::model::{self, Change};
use stsplan_planner::seam::{Kinds, MetricQuery};
use stsplan_planner::{ApiError, Facts, HookCall, Object, ObjectRef, Probe, Query, Request, Verb};
use tokio::io::DuplexStream;
use tokio::time::{Instant, sleep};

use crate::adapters::{Adapter, Answer, Link};
use crate::cluster::api::{Api, Listing, WatchEvent};
use crate::cluster::{Cluster, Output, Stream};

/// How long each request takes, and how often the controllers make a write.
const BEAT: Duration = Duration::from_millis(10);

type Hook = Box<dyn FnMut(&mut World, &Object) + Send>;

type Server = Box<dyn FnMut(&ObjectRef, u16, DuplexStream) + Send>;

/// A [`Cluster`] in memory. It starts as [`World::default`].
pub struct FakeCluster(Mutex<State>);

struct State {
    world: World,
    started: Instant,
    /// How far the world has been moved since then.
    beats: u32,
    seconds: u64,
    /// A watch's version is an index into this.
    log: Vec<Change>,
    writes: Vec<Request>,
    /// Each verb that is to fail, how many more calls pass, and the error.
    failures: Vec<(Verb, usize, ApiError)>,
    hook: Option<Hook>,
    server: Option<Server>,
}

impl Default for FakeCluster {
    fn default() -> Self {
        Self::new(World::default())
    }
}

impl FakeCluster {
    /// A cluster that starts as `world`.
    pub fn new(world: World) -> Self {
        let (log, writes, failures) = Default::default();
        Self(Mutex::new(State {
            world,
            started: Instant::now(),
            beats: 0,
            seconds: 0,
            log,
            writes,
            failures,
            hook: None,
            server: None,
        }))
    }

    /// Lets `calls` more writes with this verb pass, and fails all after them. Dry runs neither count nor fail.
    pub fn fail_after(&self, verb: Verb, calls: usize, error: ApiError) {
        self.state().failures.push((verb, calls, error));
    }

    /// Undoes [`fail_after`](Self::fail_after).
    pub fn stop_failing(&self) {
        self.state().failures.clear();
    }

    /// Calls `hook` with each object that is added or changed, but not for its own changes. It can set any status.
    pub fn on_change(&self, hook: impl FnMut(&mut World, &Object) + Send + 'static) {
        self.state().hook = Some(Box::new(hook));
    }

    /// Hands `server` the far end of each connection to a pod's port. Without one, connections are refused.
    pub fn on_connect(&self, server: impl FnMut(&ObjectRef, u16, DuplexStream) + Send + 'static) {
        self.state().server = Some(Box::new(server));
    }

    /// Reads or changes the cluster directly.
    pub fn with_world<T>(&self, visit: impl FnOnce(&mut World) -> T) -> T {
        visit(&mut self.state().world)
    }

    /// Every write so far but dry runs, whether or not it worked.
    pub fn writes(&self) -> Vec<Request> {
        self.state().writes.clone()
    }

    /// The state, brought up to the present.
    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let elapsed = state.started.elapsed();
        let due = u32::try_from(elapsed.as_millis() / BEAT.as_millis()).unwrap_or(u32::MAX);
        state.log_changes();
        for beat in state.beats..due {
            if !model::step(&mut state.world, beat.into()) {
                break;
            }
            state.log_changes();
        }
        let seconds = u32::try_from(elapsed.as_secs() - state.seconds).unwrap_or(u32::MAX);
        state.world.pass_time(seconds);
        (state.beats, state.seconds) = (due, elapsed.as_secs());
        state
    }
}

impl State {
    fn log_changes(&mut self) {
        let changes = model::take_changes(&mut self.world);
        for changed in changes.iter().filter_map(|change| change.after.as_ref()) {
            self.hook.iter_mut().for_each(|hook| hook(&mut self.world, changed));
        }
        self.log.extend(changes.into_iter().chain(model::take_changes(&mut self.world)));
    }
}

impl Cluster for FakeCluster {}

impl Api for FakeCluster {
    async fn kinds(&self, api_version: &str) -> Result<Kinds, ApiError> {
        Ok(model::kinds(&self.state().world, api_version))
    }

    async fn list(&self, query: &Query) -> Result<Listing, ApiError> {
        sleep(BEAT).await;
        let state = self.state();
        Ok(Listing { objects: state.world.list(query), version: state.log.len().to_string() })
    }

    fn watch(&self, query: &Query, version: &str) -> BoxStream<'_, WatchEvent> {
        let poll = move |(query, seen): (Query, usize)| async move {
            sleep(5 * BEAT).await;
            let state = self.state();
            let event = |change: &Change| match (&change.before, &change.after) {
                (_, Some(after)) if model::is_listed(after, &query) => Some(WatchEvent::Changed(after.clone())),
                (Some(before), _) if model::is_listed(before, &query) => Some(WatchEvent::Gone(before.id().clone())),
                _ => None,
            };
            let events: Vec<_> = state.log.get(seen..)?.iter().filter_map(event).collect();
            Some((stream::iter(events), (query, state.log.len())))
        };
        stream::unfold((query.clone(), version.parse().unwrap_or(usize::MAX)), poll).flatten().boxed()
    }

    async fn send(&self, request: &Request) -> Result<Value, ApiError> {
        sleep(BEAT).await;
        let mut state = self.state();
        if !request.dry_run {
            state.writes.push(request.clone());
            for (_, calls, error) in state.failures.iter_mut().filter(|(verb, ..)| *verb == request.verb) {
                *calls = calls.checked_sub(1).ok_or_else(|| error.clone())?;
            }
        }
        state.world.send(request)
    }

    async fn connect(&self, pod: &ObjectRef, port: u16) -> Result<Box<dyn Stream>, ApiError> {
        let (near, far) = tokio::io::duplex(1 << 16);
        self.state().server.as_mut().ok_or_else(|| ApiError::new(0, "connection refused"))?(pod, port, far);
        Ok(Box::new(near))
    }

    async fn exec(&self, _: &ObjectRef, _: &str, _: &[String], _: Option<&str>) -> Result<Output, ApiError> {
        Err(ApiError::new(501, "a pod in memory runs no commands"))
    }

    async fn metric(&self, _: &MetricQuery) -> Result<Value, String> {
        Ok(model::metric(&self.state().world))
    }

    fn now(&self) -> SystemTime {
        self.state().world.now()
    }
}

/// The model's own application, for [`Session::with_adapter`](crate::Session::with_adapter). It answers for every set
/// that has an adapter, of whatever kind.
impl Adapter for FakeCluster {
    fn is_stand_in(&self) -> bool {
        true
    }

    fn facts<'a>(&'a self, _: &'a Link<'_>, probe: &'a Probe) -> Answer<'a, Facts> {
        Box::pin(async { model::facts(&mut self.state().world, probe) })
    }

    fn run<'a>(&'a self, _: &'a Link<'_>, call: &'a HookCall) -> Answer<'a, ()> {
        Box::pin(async { model::call(&mut self.state().world, call) })
    }
}
