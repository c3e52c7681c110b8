//! One application's task: plan, apply, report, and rest until something changes.

use std::sync::Arc;
use std::time::Duration;

use futures::future::pending;
use serde_json::{Value, json};
use stsplan_planner::{ApiError, Approval, Desired, ObjectRef, Placement, Plan, Request};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};
use tracing::info;

use super::Shared;
use super::feeds::Feed;
use super::resource::Resource;
use super::status::{Publisher, Report, State};
use crate::apply::{ApplyOptions, Progress};
use crate::cluster::{Cluster, get};
use crate::error::Error;
use crate::kube_cluster::KubeCluster;
use crate::session::Session;

const HEALTH_POLL: Duration = Duration::from_secs(15);
/// Rights, quotas and storage classes have no watch, so a refusal or a failure is looked at again after a while.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// While an apply is at work, its status is written at most this often.
const STATUS_PACE: Duration = Duration::from_millis(250);

type Updates = watch::Receiver<Arc<Resource>>;

struct Worker {
    shared: Arc<Shared>,
    updates: Updates,
    publisher: Publisher,
    bell: Arc<Notify>,
    feeds: Vec<Arc<Feed>>,
    /// The manifests' digest, and the steps that a person has approved for them.
    approved: Value,
}

/// It ends when the sender of `updates` is dropped.
pub(super) async fn run(shared: Arc<Shared>, updates: Updates) {
    let publisher = Publisher::new(&updates.borrow());
    let approved = publisher.last["approved"].clone();
    let mut worker = Worker { shared, updates, publisher, bell: Arc::default(), feeds: Vec::new(), approved };
    let mut retry = FIRST_RETRY;
    while worker.updates.has_changed().is_ok() {
        let resource = worker.updates.borrow_and_update().clone();
        let cluster = worker.shared.clients.acting_as(&resource.account());
        // Boxed, so that an application at rest does not keep the room that this takes.
        let (report, session) = match Box::pin(worker.reconcile(&resource, &cluster)).await {
            Ok(Some(rest)) => rest,
            Ok(None) => continue,
            Err(error) => (Report { approved: worker.approved.clone(), ..setback(&error) }, None),
        };
        let is_published = Box::pin(worker.publisher.publish(&worker.shared, &resource, &report)).await;
        let is_settled = is_published && matches!(report.state, State::Ready | State::AwaitingApproval | State::Paused);
        drop(report);
        let timer = async {
            match session {
                _ if !is_settled => sleep(retry).await,
                Some(session) => Box::pin(until_unhealthy(session)).await,
                None => pending().await,
            }
        };
        tokio::select! {
            _ = worker.updates.changed() => retry = FIRST_RETRY,
            () = worker.bell.notified() => {}
            () = timer => retry = (2 * retry).min(LONGEST_RETRY),
        }
        if is_settled {
            retry = FIRST_RETRY;
        }
    }
}

async fn until_unhealthy(mut session: Box<Session<'_, KubeCluster>>) {
    loop {
        sleep(HEALTH_POLL).await;
        if !session.poll().await.is_some_and(|pass| pass.is_converged()) {
            return;
        }
    }
}

fn setback(error: &Error) -> Report {
    let (state, code) = match error {
        Error::Input(_) => (State::Refused, "invalid"),
        Error::Read { source, .. } if source.code == 403 => (State::Refused, "forbidden"),
        Error::Write(causes) if causes.iter().any(|cause| cause.contains("is forbidden")) => {
            (State::Refused, "forbidden")
        }
        Error::Refused(refusals) => (State::Refused, refusals.first().map_or("", |refusal| refusal.code)),
        Error::Held(_) => (State::Working, ""),
        _ => (State::Failed, ""),
    };
    let message = error.to_string();
    Report { state, code, message: message.trim_start_matches("refused:").trim().into(), ..Report::default() }
}

fn own_write(source: ApiError) -> Error {
    Error::Read { what: "or write the StatefulApp".into(), source }
}

/// Where the application has come to rest, and the session if its health is to be polled. `None` to start over.
type Rest<'a> = Option<(Report, Option<Box<Session<'a, KubeCluster>>>)>;

impl Worker {
    async fn reconcile<'a>(&mut self, resource: &Resource, cluster: &'a KubeCluster) -> Result<Rest<'a>, Error> {
        if resource.is_deleted() {
            return self.tear_down(resource, cluster).await;
        }
        let (app, start) = (resource.app()?, Instant::now());
        let mut placement = Placement::new(app.namespace());
        placement.enforce_namespace = true;
        let mut session = Session::open(cluster, &resource.manifests()?, &placement).await?.instance(resource.uid());
        let pass = session.observe().await?;
        let plan = session.last_plan();
        self.shared.metrics.plan_seconds.observe(start.elapsed().as_secs_f64());
        self.follow(resource, &session);

        // An application that has never been able to write has nothing to tear down, and could not if it tried.
        if !resource.is_held() && pass.refusals.is_empty() {
            resource.hold(&self.shared.clients.own, true).await.map_err(own_write)?;
        }
        let approval = self.approval(resource, &plan);
        let state = match pass.is_converged() {
            true => Some(State::Ready),
            false => self.apply(resource, &mut session, &approval, State::Working).await?,
        };
        let Some(state) = state else { return Ok(None) };
        let plan = if pass.is_converged() { plan } else { session.last_plan() };
        self.follow(resource, &session);
        if state == State::AwaitingApproval
            && (!resource.needs_approval() || plan.approval_code() == resource.approved_code())
        {
            return Ok(None);
        }
        if state == State::Ready && !self.approved.is_null() {
            resource.spend_approval(&self.shared.clients.own).await.map_err(own_write)?;
            self.approved = Value::Null;
        }
        let report = Report { state, plan: Some(plan), approved: self.approved.clone(), ..Report::default() };
        Ok(Some((report, (state == State::Ready && resource.has_adapter()).then(|| session.into()))))
    }

    fn follow(&mut self, resource: &Resource, session: &Session<'_, KubeCluster>) {
        let (Shared { clients, feeds, .. }, account) = (&*self.shared, resource.account());
        let follow = |(query, _): &(_, String)| feeds.follow(clients, &account, session.app(), query, &self.bell);
        self.feeds = session.versions.iter().filter_map(follow).collect();
    }

    /// What a person has approved is kept in the status, as the plan's digest changes with each step that is taken.
    fn approval(&mut self, resource: &Resource, plan: &Plan) -> Approval {
        if !resource.needs_approval() {
            self.approved = Value::Null;
            return Approval::of(plan);
        }
        if resource.approved_code() == plan.approval_code() {
            self.approved = json!({"manifests": plan.digest, "steps": Approval::of(plan)});
        } else if self.approved["manifests"] != plan.digest {
            self.approved = Value::Null;
        }
        serde_json::from_value(self.approved["steps"].clone()).unwrap_or_default()
    }

    /// Keeps the status up to date meanwhile. `None` if the resource has changed, or the controller is stopping.
    async fn apply(
        &mut self,
        resource: &Resource,
        session: &mut Session<'_, KubeCluster>,
        approval: &Approval,
        state: State,
    ) -> Result<Option<State>, Error> {
        let (shared, publisher, mut updates) = (&self.shared, &mut self.publisher, self.updates.clone());
        let (reports, mut latest) =
            watch::channel(Report { state, approved: self.approved.clone(), ..Report::default() });
        // A pass that ends in a refusal or a stop is no progress, and must not flicker through the status.
        let on_plan = |plan| {
            reports.send_if_modified(|report| {
                report.plan = Some(plan);
                false
            });
        };
        let on_progress = |progress: Progress<'_>| match progress {
            Progress::Done(operation) => {
                info!(step = %operation.step, summary = operation.summary, "step");
                shared.metrics.steps.get_or_create(&[("action", operation.step.action.to_string())]).inc();
                reports.send_modify(|report| report.waits.clear());
            }
            Progress::Waiting(reasons) => reports.send_modify(|report| report.waits = reasons.to_vec()),
        };
        let options = ApplyOptions::default().timeout(Duration::MAX).on_plan(on_plan).on_progress(on_progress);
        let applying = async {
            let result = session.apply(approval, options.stop_on(async move { drop(updates.changed().await) })).await;
            reports.send_modify(|report| report.plan = None);
            result
        };
        let publishing = async {
            while latest.changed().await.is_ok() {
                let report = latest.borrow_and_update().clone();
                if report.plan.is_none() {
                    break;
                }
                publisher.publish(shared, resource, &report).await;
                let _ =
                    tokio::time::timeout(STATUS_PACE, latest.clone().wait_for(|report| report.plan.is_none())).await;
            }
        };
        match tokio::join!(applying, publishing).0 {
            Ok(()) => Ok(Some(State::Ready)),
            Err(Error::Unapproved { .. }) => Ok(Some(State::AwaitingApproval)),
            Err(Error::Paused) => Ok(Some(State::Paused)),
            Err(Error::Interrupted) => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn tear_down<'a>(&mut self, resource: &Resource, cluster: &'a KubeCluster) -> Result<Rest<'a>, Error> {
        let shared = self.shared.clone();
        self.feeds.clear();
        if resource.is_held() {
            match self.remove(resource, cluster).await {
                Ok(Some(State::Ready)) => {}
                Ok(_) => return Ok(None),
                // A namespace that is being deleted has lost its roles, takes no Lease, and clears itself out.
                Err(_) if is_going(&shared.clients.own, &resource.id().namespace).await => {}
                Err(error) => return Err(error),
            }
            match resource.hold(&shared.clients.own, false).await {
                Err(error) if error.code != 404 => return Err(own_write(error)),
                _ => info!(is_orphaned = resource.is_orphaning(), "deleted"),
            }
        }
        let _ = self.updates.changed().await;
        Ok(None)
    }

    async fn remove(&mut self, resource: &Resource, cluster: &KubeCluster) -> Result<Option<State>, Error> {
        let app = resource.app()?;
        if resource.is_orphaning() {
            // A record that stays is harmless, as it names this resource's UID.
            if let Ok(Some(record)) = get(cluster, &app.record()).await {
                let _ = cluster.send(&Request::delete(&record, "Background")).await;
            }
            return Ok(Some(State::Ready));
        }
        let mut session = Session::new(cluster, Desired::destroyed(app, false)).instance(resource.uid());
        let approval = Approval::of(&session.plan().await?);
        self.apply(resource, &mut session, &approval, State::Deleting).await
    }
}

async fn is_going(cluster: &KubeCluster, namespace: &str) -> bool {
    let namespace = get(cluster, &ObjectRef::new("v1", "Namespace", "", namespace)).await;
    matches!(namespace, Ok(Some(namespace)) if namespace.json()["metadata"]["deletionTimestamp"].is_string())
}
