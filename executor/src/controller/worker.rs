//! One application's task: plan, apply, report, and rest until something changes.

use std::sync::Arc;
use std::time::Duration;

use futures::future::pending;
use serde_json::{Value, json};
use stsplan_planner::seam::{self};
use stsplan_planner::{Approval, Obstacle, Plan, Query};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::Shared;
use super::feeds::Feed;
use super::resource::Resource;
use super::status::{Publisher, Report, State, approval_code};
use crate::adapters::Adapter;
use crate::cluster::kube_cluster::KubeCluster;
use crate::error::Error;
use crate::session::Session;
use crate::session::options::{ApplyOptions, Progress};

const HEALTH_POLL: Duration = Duration::from_secs(15);
/// Rights, quotas and storage classes have no watch, so a refusal or a failure is looked at again after a while.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// While an apply is at work, its status is written at most this often.
const STATUS_PACE: Duration = Duration::from_millis(250);
/// After this long an application that waits gives up its turn and goes on without, so that it holds up no other.
const TURN: Duration = Duration::from_secs(2);
/// One that is at work keeps it longer. Otherwise, the slower the API server was, the more would be at work at once.
const LONGEST_TURN: Duration = Duration::from_secs(15);
const RECOVERY_PATIENCE: Duration = Duration::from_secs(30);

type Updates = watch::Receiver<Arc<Resource>>;

pub(super) struct Worker {
    pub shared: Arc<Shared>,
    pub updates: Updates,
    pub feeds: Vec<Arc<Feed>>,
    publisher: Publisher,
    bell: Arc<Notify>,
    /// Rung when an apply has to wait.
    idle: Arc<Notify>,
    /// A generation of the spec, and the steps that a person has approved for it.
    approved: Value,
    /// What the last apply stopped at.
    obstacles: Vec<Obstacle>,
    /// It has stopped at a pause, a canary or a crash, which `resume` ends by a write of the record.
    awaits_resume: bool,
}

/// `idle` is rung when the application has to wait.
async fn end_of_turn(idle: &Notify) {
    sleep(TURN).await;
    let _ = timeout(LONGEST_TURN - TURN, idle.notified()).await;
}

/// It ends when the sender of `updates` is dropped.
pub(super) async fn run(shared: Arc<Shared>, updates: Updates) {
    let publisher = Publisher::new(&updates.borrow());
    let approved = publisher.last["approved"].clone();
    let mut worker = Worker {
        shared,
        updates,
        publisher,
        bell: Arc::default(),
        idle: Arc::default(),
        feeds: Vec::new(),
        approved,
        obstacles: Vec::new(),
        awaits_resume: false,
    };
    let (shared, mut retry, mut is_urgent) = (worker.shared.clone(), FIRST_RETRY, false);
    loop {
        let turn = if is_urgent { None } else { shared.turns.acquire().await.ok() };
        if worker.updates.has_changed().is_err() {
            return;
        }
        let resource = worker.updates.borrow_and_update().clone();
        worker.publisher.stamps.clear();
        let cluster = shared.clients.acting_as(&resource.account());
        worker.idle = Arc::default();
        let idle = worker.idle.clone();
        let turn = async {
            end_of_turn(&idle).await;
            drop(turn);
            pending().await
        };
        // Boxed, so that an application at rest does not keep the room that this takes.
        let outcome = tokio::select! {
            outcome = Box::pin(worker.reconcile(&resource, &cluster, shared.adapter.as_deref())) => outcome,
            never = turn => never,
        };
        let (report, session) = match outcome {
            Ok(Some(rest)) => rest,
            Ok(None) => {
                is_urgent = true;
                continue;
            }
            Err(error) => {
                (Report { approved: worker.approved.clone(), ..Report::setback(&error, &worker.obstacles) }, None)
            }
        };
        let is_published = Box::pin(worker.publisher.publish(&shared, &resource, &report)).await;
        let state = report.state;
        drop(report);
        // Nothing tells a paused teardown that its namespace is being deleted.
        let is_settled = is_published
            && matches!(state, State::Ready | State::AwaitingApproval | State::Paused)
            && !resource.is_deleted();
        let timer = async {
            match session {
                _ if state == State::Unhealthy => sleep(retry.min(HEALTH_POLL)).await,
                _ if !is_settled => sleep(retry).await,
                Some(session) => Box::pin(until_unhealthy(session)).await,
                None => pending().await,
            }
        };
        (is_urgent, retry) = tokio::select! {
            _ = worker.updates.changed() => (true, FIRST_RETRY),
            // After a failure it has been rung by the very writes that failed to help.
            () = worker.bell.notified(), if state != State::Failed || worker.awaits_resume => (false, retry),
            () = timer => (false, (2 * retry).min(LONGEST_RETRY)),
        };
        if is_settled {
            retry = FIRST_RETRY;
        }
    }
}

async fn until_unhealthy(mut session: Box<Session<'_, KubeCluster>>) {
    loop {
        sleep(HEALTH_POLL).await;
        if !session.poll().await.is_some_and(|pass| pass.is_converged() && pass.ill_health.is_empty()) {
            return;
        }
    }
}

/// Where the application has come to rest, and the session if its health is to be polled. `None` to start over.
type Rest<'a> = Option<(Report, Option<Box<Session<'a, KubeCluster>>>)>;

impl Worker {
    async fn reconcile<'a>(
        &mut self,
        resource: &Resource,
        cluster: &'a KubeCluster,
        adapter: Option<&'a dyn Adapter>,
    ) -> Result<Rest<'a>, Error> {
        if resource.is_deleted() {
            return self.tear_down(resource, cluster).await.map(|()| None);
        }
        if resource.is_guard()
            && let Some(report) = self.take_on(resource).await?
        {
            return Ok(Some((report, None)));
        }
        let start = Instant::now();
        let mut session = match resource.open(cluster).await {
            Err(error @ Error::Input(_)) if resource.is_held() => {
                let _ = self.recover(resource, cluster).await;
                return Err(error);
            }
            session => Session { adapter, ..session? },
        };
        if resource.is_guard() {
            session.desired = self.situate(resource, session.desired).await;
        }
        let mut updates = self.updates.clone();
        let mut plan = tokio::select! {
            plan = session.plan() => plan?,
            _ = updates.changed() => return Ok(None),
        };
        self.shared.metrics.plan_seconds.observe(start.elapsed().as_secs_f64());
        self.follow(resource, &session);

        // An application that has never been able to write has nothing to tear down, and could not if it tried.
        if !resource.is_held() && !resource.is_guard() && plan.refusals.is_empty() {
            self.hold(resource, cluster).await?;
        }
        let (approval, mut state) = (self.approval(resource, &plan), State::Ready);
        match approval {
            _ if session.is_converged() => self.awaits_resume = false,
            None => {
                // What an earlier spec left half done is not left so while a person decides.
                let _ = self.recover(resource, cluster).await;
                state = State::AwaitingApproval;
            }
            Some(approval) => match self.apply(resource, &mut session, &plan, &approval, State::Working).await? {
                None => return Ok(None),
                // It has come to a step that was not approved. The next look shows what needs approval now.
                Some(State::AwaitingApproval) => {
                    sleep(STATUS_PACE).await;
                    return Ok(None);
                }
                Some(end) => (state, plan) = (end, session.last_plan()),
            },
        }
        if state == State::Ready && !self.approved.is_null() {
            resource.spend_approval(&self.shared.clients.own).await?;
            self.approved = Value::Null;
        }
        let mut report = Report { state, plan: Some(plan), approved: self.approved.clone(), ..Report::default() };
        let ill_health = session.planned.as_ref().and_then(|pass| pass.ill_health.first());
        if let Some(notice) = ill_health
            && state == State::Ready
        {
            (report.state, report.message) = (State::Unhealthy, notice.to_string());
        }
        let is_polled = report.state == State::Ready && resource.has_adapter();
        Ok(Some((report, is_polled.then(|| session.into()))))
    }

    /// Finishes or undoes what is half done, where there are no manifests to go on with.
    pub async fn recover(&self, resource: &Resource, cluster: &KubeCluster) -> Result<(), Error> {
        let mut session = Session::new(cluster, seam::desired::recovered(resource.app()?)).instance(resource.uid());
        session.adapter = self.shared.adapter.as_deref();
        let (approval, mut updates) = (Approval::of(&session.plan().await?), self.updates.clone());
        let options = ApplyOptions::default().timeout(RECOVERY_PATIENCE);
        session.apply(&approval, options.stop_on(async move { drop(updates.changed().await) })).await
    }

    fn follow(&mut self, resource: &Resource, session: &Session<'_, KubeCluster>) {
        let (Shared { clients, feeds, .. }, account) = (&*self.shared, resource.account());
        // Others write the record: `resume`, and the webhook of any replica, which may leave a handover to be undone.
        let record = Query::one(&seam::record_of(session.app()));
        let queries = session.versions.iter().map(|(query, _)| query);
        let queries = queries.filter(|query| **query != record || self.awaits_resume || clients.has_webhook);
        self.feeds =
            queries.filter_map(|query| feeds.follow(clients, &account, session.app(), query, &self.bell)).collect();
        self.note_stamps(resource, session);
    }

    fn note_stamps(&mut self, resource: &Resource, session: &Session<'_, KubeCluster>) {
        if resource.is_guard() {
            self.publisher.stamps = seam::guard::stamps(&session.observed);
        }
    }

    /// What a person has approved is kept in the status, as the plan's digest changes with each step that is taken.
    ///
    /// `None` if the plan needs an approval that it lacks. Then not even its harmless steps are taken: a pod that
    /// restarts would get a template or a ConfigMap that nobody has approved.
    fn approval(&mut self, resource: &Resource, plan: &Plan) -> Option<Approval> {
        // What a guard is to do changes with its sets, and not with its own spec.
        let digest = json!(resource.is_guard().then_some(&plan.digest));
        if self.approved["generation"] != resource.generation() || self.approved["digest"] != digest {
            self.approved = Value::Null;
        }
        if !resource.needs_approval() {
            return Some(Approval::of(plan));
        }
        if resource.approved_code() == approval_code(resource.generation(), plan) {
            self.approved = json!({"generation": resource.generation(), "steps": Approval::exactly(plan)});
            if resource.is_guard() {
                self.approved["digest"] = digest;
            }
        }
        let given = serde_json::from_value::<Approval>(self.approved["steps"].clone()).ok();
        let given = given.filter(|given| plan.steps.iter().all(|step| given.allows(step)));
        // Under a pause or a refusal, the only steps that run are those that finish or undo an interrupted one.
        let is_held_back = resource.is_paused() || !plan.refusals.is_empty();
        given.or_else(|| (is_held_back || !seam::plans::needs_approval(plan)).then(|| Approval::of(plan)))
    }

    /// Keeps the status up to date meanwhile. `None` if the resource has changed, or the controller is stopping.
    pub async fn apply(
        &mut self,
        resource: &Resource,
        session: &mut Session<'_, KubeCluster>,
        plan: &Plan,
        approval: &Approval,
        state: State,
    ) -> Result<Option<State>, Error> {
        let change_of_keeper = self.change_of_keeper(resource);
        let (shared, publisher, mut updates) = (&self.shared, &mut self.publisher, self.updates.clone());
        let (reports, mut latest) =
            watch::channel(Report { state, approved: self.approved.clone(), ..Report::default() });
        // A pass that ends in a refusal or a stop is no progress, and must not flicker through the status.
        let planned = reports.clone();
        let on_plan = move |plan| {
            planned.send_if_modified(|report| {
                report.plan = Some(plan);
                false
            });
        };
        let (waiting, idle) = (reports.clone(), self.idle.clone());
        let on_obstacles = move |obstacles: &[Obstacle]| {
            if !obstacles.is_empty() {
                idle.notify_one();
            }
            waiting.send_modify(|report| report.waits = obstacles.to_vec());
        };
        let on_progress = move |progress: Progress<'_>| {
            if let Progress::Done(operation) = progress {
                info!(step = %operation.step, summary = operation.summary, "step");
                shared.metrics.steps.get_or_create(&[("action", operation.step.action.to_string())]).inc();
                reports.send_modify(|report| report.waits.clear());
            } else if let Progress::Warning(text) = progress {
                warn!(text, "warning");
            }
        };
        let mut options = ApplyOptions::default()
            .timeout(Duration::MAX)
            .on_plan(on_plan)
            .on_progress(on_progress)
            .on_obstacles(on_obstacles)
            .in_history(resource.cause(), plan);
        options.chronicle.iter_mut().for_each(|chronicle| chronicle.is_a_controllers = true);
        (options.rests_in_silence, options.shares_lease) = (true, shared.webhook.is_some());
        options.only_for = self.approved["digest"].as_str().filter(|_| state == State::Working).map(String::from);
        let news = async move {
            tokio::select! {
                _ = updates.changed() => {}
                () = change_of_keeper => {}
            }
        };
        let applying = session.apply(approval, options.stop_on(news));
        // It ends with the apply, which drops the senders.
        let publishing = async {
            while latest.changed().await.is_ok() && latest.has_changed().is_ok() {
                let report = latest.borrow_and_update().clone().with_missing_right();
                if !publisher.publish(shared, resource, &report).await {
                    latest.mark_changed();
                }
                let _ = timeout(STATUS_PACE, latest.clone().wait_for(|_| false)).await;
            }
        };
        let (result, ()) = tokio::join!(applying, publishing);
        self.obstacles = session.obstacles().to_vec();
        self.note_stamps(resource, session);
        self.awaits_resume = match &result {
            Err(Error::Failed(failures)) => failures.iter().any(seam::is_crash),
            result => matches!(result, Err(Error::Paused)),
        };
        // Any other run may have been cut short in mid-observation.
        if result.is_ok() || self.awaits_resume {
            self.follow(resource, session);
        }
        match result {
            Ok(()) => Ok(Some(State::Ready)),
            Err(Error::Unapproved { .. }) => Ok(Some(State::AwaitingApproval)),
            Err(Error::Paused) => Ok(Some(State::Paused)),
            Err(Error::Interrupted) => Ok(None),
            // The webhook notes evictions in the record.
            Err(Error::Superseded(_)) if self.shared.webhook.is_some() => Ok(None),
            Err(error) => Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn length_of_turn(waits_after: Duration) -> Duration {
        let (idle, start) = (Arc::new(Notify::new()), Instant::now());
        let bell = idle.clone();
        tokio::spawn(async move {
            sleep(waits_after).await;
            bell.notify_one();
        });
        end_of_turn(&idle).await;
        start.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn only_an_application_that_waits_gives_up_its_turn_early() {
        assert_eq!(length_of_turn(Duration::ZERO).await, TURN);
        assert_eq!(length_of_turn(TURN * 2).await, TURN * 2);
        assert_eq!(length_of_turn(LONGEST_TURN * 2).await, LONGEST_TURN);
    }
}
