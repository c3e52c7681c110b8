//! Pumps the planner's driver against a cluster, under the application's Lease.

use std::collections::{BTreeSet, HashMap};
use std::sync::OnceLock;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::{FutureExt, StreamExt, stream};
use stsplan_planner::seam::{self, Attempt, Driver, Instruction, Scrubber, Stop};
use stsplan_planner::{
    ApiError, Approval, HookCall, Notice, Object, ObjectRef, Obstacle, Operation, Plan, Request, Verb,
};
use tokio::time::{Instant, sleep_until, timeout};

use super::chronicle::Chronicle;
use super::copies::Copies;
use super::diagnoses::Diagnoses;
use super::lease::{self, Lease};
use super::limits::Limits;
use super::observe::{Details, Silence};
use super::options::{ApplyOptions, Reporter, in_words};
use super::{CONCURRENCY, Session};
use crate::adapters;
use crate::cluster::{Cluster, events};
use crate::error::Error;

/// One call to [`Session::apply`].
struct Run<'a> {
    driver: Driver,
    limits: Limits<'a>,
    reporter: Reporter<'a>,
    backoff: ExponentialBackoff,
    /// The last failure of each write, so that trying it again makes no second Event.
    failures: HashMap<String, ApiError>,
    /// The server's warnings that have been told, by the plan or since.
    warnings: BTreeSet<(ObjectRef, String)>,
    silence: Silence,
    details: Details,
    chronicle: Option<Chronicle>,
    holder: String,
    rests_in_silence: bool,
    shares_lease: bool,
    only_for: Option<String>,
}

/// After this long without an answer from the application, a run that may rest gives up its Lease.
const LONG_SILENCE: Duration = Duration::from_secs(10);
/// After this long a wait, so does a run that shares it.
const LONG_WAIT: Duration = Duration::from_secs(2);

fn backoff() -> ExponentialBackoff {
    let delays =
        ExponentialBuilder::new().with_min_delay(Duration::from_millis(25)).with_max_delay(Duration::from_secs(3));
    delays.with_jitter().without_max_times().build()
}

impl Run<'_> {
    /// The delay counts from `start`, so that a hook which has been at work for that long goes straight on.
    async fn back_off(&mut self, start: Instant, obstacles: Vec<Obstacle>) -> Result<(), Error> {
        let delay = self.backoff.next().unwrap_or_default();
        // A conflict or two is routine.
        if delay.max(start.elapsed()) > Duration::from_millis(100) {
            self.reporter.held_by(obstacles);
        }
        self.limits.around(sleep_until(start + delay)).await
    }
}

/// Why the pump has stopped without an error.
#[derive(PartialEq)]
enum Pause {
    Converged,
    NeedsLease,
    /// There will be nothing to write for a while.
    Idle,
}

impl<C: Cluster> Session<'_, C> {
    /// Takes the application to its desired state, running no step that `approval` does not allow.
    pub async fn apply(&mut self, approval: &Approval, options: ApplyOptions<'_>) -> Result<(), Error> {
        seam::guard::check_applicable(&self.desired, &self.observed)?;
        let ApplyOptions { timeout, reporter, stop, chronicle, reads_logs, rests_in_silence, shares_lease, only_for } =
            options;
        let deadline = Instant::now() + timeout.min(Duration::from_secs(u32::MAX.into()));
        let holder = lease::new_holder();
        let mut run = Run {
            driver: Driver::new(approval.clone(), holder.clone()),
            limits: Limits { deadline, stop: stop.fuse() },
            reporter,
            backoff: backoff(),
            failures: HashMap::new(),
            warnings: seam::observation::warnings(&self.observed),
            silence: Silence::default(),
            details: Details { copies: Copies::default(), diagnoses: reads_logs.then(Diagnoses::default) },
            chronicle,
            holder: holder.clone(),
            rests_in_silence,
            shares_lease,
            only_for,
        };
        self.obstacles.clear();
        let mut result = self.run_under_lease(&mut run, &holder).await;
        if let Err(Error::Failed(failures)) = &mut result {
            *failures = run.details.added_to(failures, self).await;
        }
        if let Some(chronicle) = &mut run.chronicle {
            let warnings = [
                chronicle.begin(self.cluster, self.app(), &holder).await,
                chronicle.end(self.cluster, self.app(), &result).await,
            ];
            warnings.iter().flatten().for_each(|text| run.reporter.warned(text));
        }
        let Err(Error::Timeout(_)) = result else { return result };
        self.obstacles = if !run.reporter.obstacles.is_empty() {
            run.reporter.obstacles
        } else if !self.probing.is_empty() {
            self.probing.iter().cloned().map(Obstacle::Probe).collect()
        } else {
            vec![Obstacle::ApiServer]
        };
        Err(Error::Timeout(in_words(&self.obstacles)))
    }

    /// Waits out the Lease of an executor that has died, and fails if its holder is alive. It writes nothing.
    ///
    /// [`apply`](Self::apply) does this too, but a plan that is made afterwards is less likely to be outdated.
    pub async fn await_turn(&self, waiting_for: impl FnMut(&str) + Send) -> Result<(), Error> {
        lease::vacancy(self.cluster, &seam::lease_of(self.app()), None, waiting_for).await.map(drop)
    }

    /// The Lease is taken only once there is something to write, so that an apply at rest writes nothing at all.
    async fn run_under_lease(&mut self, run: &mut Run<'_>, holder: &str) -> Result<(), Error> {
        let (cluster, id) = (self.cluster, seam::lease_of(self.app()));
        let planned = self.planned.take();
        let has_work = planned.is_some_and(|pass| run.driver.follow_plan(&pass, &self.desired, &self.observed));
        let mut pause = if has_work { Pause::NeedsLease } else { self.pump(run, false).await? };
        while pause == Pause::NeedsLease {
            let waiting = |holder: &str| run.reporter.held_by(vec![Obstacle::Lease(holder.into())]);
            let mut lease = match run.limits.around(Lease::acquire(cluster, &id, holder, waiting)).await? {
                Ok(lease) => lease,
                Err(error) => {
                    run.back_off(Instant::now(), vec![error.if_transient()?]).await?;
                    continue;
                }
            };
            run.chronicle.iter_mut().for_each(|chronicle| chronicle.prepare(&self.desired, &self.observed));
            let result = tokio::select! {
                biased;
                () = lease.keep() => None,
                result = self.pump(run, true) => Some(result),
            };
            if result.is_some() {
                lease.release().await;
            }
            pause = match result.transpose()? {
                Some(pause @ (Pause::Converged | Pause::NeedsLease)) => pause,
                // The Lease is given up, or lost. Before it is taken again, see whether someone has used it meanwhile.
                Some(Pause::Idle) | None => self.pump(run, false).await?,
            };
        }
        Ok(())
    }

    async fn pump(&mut self, run: &mut Run<'_>, has_lease: bool) -> Result<Pause, Error> {
        run.driver.start_over(has_lease);
        let mut decided_at = Instant::now();
        loop {
            match run.driver.next(&self.desired, &mut self.observed) {
                Instruction::Begin => {
                    // Here it comes between no safety check and its write.
                    if let Some(chronicle) = &mut run.chronicle
                        && let Some(text) = chronicle.begin(self.cluster, self.app(), &run.holder).await
                    {
                        run.reporter.warned(&text);
                    }
                    run.limits.around(async { self.begin_observation() }).await?
                }
                Instruction::Read(questions) => {
                    if let Err(error) = run.limits.around(self.answer(questions)).await? {
                        run.back_off(Instant::now(), vec![error.if_transient()?]).await?;
                        run.driver.start_over(has_lease);
                    }
                }
                Instruction::Decided => {
                    if run.only_for.as_ref().is_some_and(|digest| *digest != self.last_plan().digest) {
                        return Err(Error::Interrupted);
                    }
                    decided_at = Instant::now();
                    run.reporter.planned(&|| self.last_plan());
                }
                Instruction::TakeLease => return Ok(Pause::NeedsLease),
                Instruction::Record(request) => self.record(run, request).await,
                Instruction::Send(attempts) => self.send(run, attempts).await,
                Instruction::Call { operation, call, is_repeat } => {
                    self.call(run, &operation, &call, is_repeat).await?
                }
                Instruction::Advanced => (run.backoff, run.silence) = (backoff(), Silence::default()),
                Instruction::Retry(obstacles) => run.back_off(decided_at, obstacles).await?,
                Instruction::Wait(waits) => {
                    run.reporter.waiting_on(&run.details.added_to(&waits, self).await, &|| self.last_plan());
                    run.silence.follow(&waits);
                    if has_lease && run.rests_in_silence && run.silence.length() > LONG_SILENCE {
                        return Ok(Pause::Idle);
                    }
                    let patience = if has_lease && run.shares_lease { LONG_WAIT } else { Duration::MAX };
                    let report = |waits: &[Notice], plan: &dyn Fn() -> Plan| run.reporter.waiting_on(waits, plan);
                    let waiting = timeout(patience, self.wait(&mut run.silence, &mut run.details, report));
                    if run.limits.around(waiting).await?.is_err() {
                        return Ok(Pause::Idle);
                    }
                }
                Instruction::Stop(stop) => return self.end(stop, &run.driver),
            }
        }
    }

    fn end(&mut self, stop: Stop, driver: &Driver) -> Result<Pause, Error> {
        Err(match stop {
            Stop::Converged => {
                self.planned = Some(driver.pass().clone());
                return Ok(Pause::Converged);
            }
            Stop::Refused(refusals) => Error::Refused(refusals),
            Stop::Failed(failures) => Error::Failed(failures),
            Stop::Paused => {
                self.obstacles = driver.pass().waiting_on.iter().cloned().map(Obstacle::Wait).collect();
                Error::Paused
            }
            Stop::Unapproved(step) => Error::Unapproved { step },
            Stop::Superseded(other) => Error::Superseded(other),
            Stop::Rejected(obstacles) => {
                self.obstacles = obstacles;
                Error::Write(in_words(&self.obstacles))
            }
            Stop::NoProgress(step) => {
                let words = step.to_string();
                self.obstacles = vec![Obstacle::Undone(step)];
                Error::NoProgress(words)
            }
        })
    }

    /// The record also tells `status` what the run is at.
    async fn record(&self, run: &mut Run<'_>, mut request: Request) {
        let is_kept = request.verb != Verb::Delete;
        if let Some(Operation { step, .. }) = run.driver.pass().operations.first().filter(|_| is_kept) {
            let progress = run.chronicle.as_ref().map_or_else(|| step.to_string(), |it| it.progress(step));
            request.body["metadata"]["annotations"][seam::PROGRESS_ANNOTATION] = progress.into();
        }
        let reply = self.cluster.send(&request).await;
        if let (Some(chronicle), Ok(record)) = (&mut run.chronicle, &reply) {
            chronicle.follow(record["metadata"]["uid"].as_str().filter(|_| is_kept));
        }
        run.driver.recorded(reply);
    }

    async fn send(&self, run: &mut Run<'_>, attempts: Vec<Attempt>) {
        let scrubber = OnceLock::new();
        let scrub = |text: &str| scrubber.get_or_init(|| Scrubber::new(&self.desired, &self.observed)).scrub(text);
        let mut sends = Vec::new();
        for attempt in attempts {
            let last_failure = run.failures.remove(&key(attempt.operation()));
            sends.push(make(self.cluster, &run.holder, attempt, last_failure, &scrub));
        }
        let mut ended = stream::iter(sends).buffered(CONCURRENCY);
        while let Some(Made { attempt, failure, warnings }) = ended.next().await {
            let target = &attempt.operation().step.target;
            for text in warnings.into_iter().filter(|text| run.warnings.insert((target.clone(), text.clone()))) {
                run.reporter.warned(&format!("{target}: the server warns: {}", scrub(&text)));
            }
            run.failures.extend(failure.map(|error| (key(attempt.operation()), error)));
            if let Some(operation) = run.driver.sent(attempt) {
                run.reporter.done(&operation);
            }
        }
    }

    async fn call(
        &mut self,
        run: &mut Run<'_>,
        operation: &Operation,
        call: &HookCall,
        is_repeat: bool,
    ) -> Result<(), Error> {
        let hook = async {
            let result = adapters::run(self.cluster, self.adapter, call).await;
            if !is_repeat {
                let uid = self.observed.get(&operation.step.target).map(Object::uid);
                events::record_hook(self.cluster, operation, uid).await;
            }
            result
        };
        let result = run.limits.around_hook(hook).await;
        if result.is_err() && run.reporter.obstacles.is_empty() {
            run.reporter.obstacles.push(Obstacle::Hook { step: operation.step.clone().into(), cause: None });
        }
        if run.driver.called(operation, result?, &mut self.observed) {
            run.reporter.done(operation);
        }
        Ok(())
    }
}

fn key(Operation { step, summary, .. }: &Operation) -> String {
    format!("{step} in {}: {summary}", step.target.namespace)
}

/// An attempt that has ended.
struct Made {
    attempt: Attempt,
    failure: Option<ApiError>,
    warnings: Vec<String>,
}

/// Sends an attempt's requests, with an Event for each.
async fn make(
    cluster: &impl Cluster,
    holder: &str,
    mut attempt: Attempt,
    last_failure: Option<ApiError>,
    scrub: &(impl Fn(&str) -> String + Sync),
) -> Made {
    let (mut failure, mut warnings) = (None, Vec::new());
    while let Some(mut request) = attempt.request().cloned() {
        // So that the webhook knows an eviction that has passed the gates under the Lease.
        if request.verb == Verb::Evict {
            request.body["metadata"]["annotations"][seam::WRITER_ANNOTATION] = holder.into();
        }
        let request = &request;
        let (reply, more) = cluster.send_noting(request).await;
        warnings.extend(more);
        match &reply {
            _ if request.dry_run => {}
            Ok(reply) => events::record(cluster, attempt.operation(), request, Ok(reply)).await,
            Err(error) if Some(error) == last_failure.as_ref() || (error.code == 409 && request.is_create()) => {}
            Err(error) => events::record(cluster, attempt.operation(), request, Err(&scrub(&error.message))).await,
        }
        failure = reply.as_ref().err().cloned();
        attempt.answer(reply);
    }
    Made { attempt, failure, warnings }
}
