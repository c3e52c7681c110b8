//! The loop: observe, plan, send what is ready, wait, and again.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::FutureExt;
use futures::future::{BoxFuture, Fuse, pending};
use stsplan_planner::{Approval, Notice, Operation, Pass, Plan, Step};
use tokio::time::{Instant, sleep_until};

use crate::cluster::Cluster;
use crate::error::Error;
use crate::lease::{self, Lease};
use crate::session::Session;
use crate::writer::Writer;

/// What an apply is doing. No text holds a secret value.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// These writes have landed.
    Done(&'a Operation),
    /// It now waits for these things. It is reported only when they change.
    Waiting(&'a [String]),
}

/// How an apply runs.
pub struct ApplyOptions<'a> {
    timeout: Duration,
    progress: Box<dyn FnMut(Progress<'_>) + Send + 'a>,
    on_plan: Option<Box<dyn FnMut(Plan) + Send + 'a>>,
    stop: BoxFuture<'a, ()>,
}

/// Ten minutes, in silence.
impl Default for ApplyOptions<'_> {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(600), progress: Box::new(|_| {}), on_plan: None, stop: pending().boxed() }
    }
}

impl<'a> ApplyOptions<'a> {
    /// How long the whole apply may take. Running out undoes nothing: a held roll stays held.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Whom to tell what happens.
    #[must_use]
    pub fn on_progress(self, progress: impl FnMut(Progress<'_>) + Send + 'a) -> Self {
        Self { progress: Box::new(progress), ..self }
    }

    /// Whom to give what is left of the plan, whenever that may have changed. It is for a resource's status.
    #[must_use]
    pub fn on_plan(self, on_plan: impl FnMut(Plan) + Send + 'a) -> Self {
        Self { on_plan: Some(Box::new(on_plan)), ..self }
    }

    /// Stops, between writes, once `signal` completes. A hook gets two seconds to end.
    ///
    /// To drop the apply's future is safe too, but leaves the Lease to expire.
    #[must_use]
    pub fn stop_on(self, signal: impl Future<Output = ()> + Send + 'a) -> Self {
        Self { stop: signal.boxed(), ..self }
    }
}

/// Reports progress, and remembers the last wait for the error of a timeout.
pub(crate) struct Reporter<'a> {
    progress: Box<dyn FnMut(Progress<'_>) + Send + 'a>,
    on_plan: Option<Box<dyn FnMut(Plan) + Send + 'a>>,
    waiting_for: Vec<String>,
}

impl Reporter<'_> {
    pub fn done(&mut self, operation: &Operation) {
        self.waiting_for.clear();
        (self.progress)(Progress::Done(operation));
    }

    pub fn waiting(&mut self, reasons: Vec<String>) {
        if reasons != self.waiting_for {
            (self.progress)(Progress::Waiting(&reasons));
            self.waiting_for = reasons;
        }
    }

    fn waiting_on(&mut self, pass: &Pass, plan: &dyn Fn() -> Plan) {
        let reasons = Vec::from_iter(pass.waiting_on.iter().map(Notice::to_string));
        if reasons != self.waiting_for {
            self.planned(plan);
            self.waiting(reasons);
        }
    }

    fn planned(&mut self, plan: &dyn Fn() -> Plan) {
        self.on_plan.iter_mut().for_each(|on_plan| on_plan(plan()));
    }
}

const HOOK_GRACE: Duration = Duration::from_secs(2);

/// The two things that end an apply from outside.
struct Limits<'a> {
    deadline: Instant,
    stop: Fuse<BoxFuture<'a, ()>>,
}

impl Limits<'_> {
    /// Runs something that is safe to abandon.
    async fn around<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Error> {
        tokio::select! {
            biased;
            () = &mut self.stop => Err(Error::Interrupted),
            () = sleep_until(self.deadline) => Err(Error::Timeout(Vec::new())),
            result = work => Ok(result),
        }
    }

    /// The same, but with a moment to end first: a hook that is cut off may leave a master's writes held.
    async fn around_hook<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Error> {
        let mut work = std::pin::pin!(work);
        let result = self.around(&mut work).await;
        if result.is_err() {
            let _ = tokio::time::timeout(HOOK_GRACE, work).await;
        }
        result
    }
}

struct Run<'a> {
    approval: &'a Approval,
    limits: Limits<'a>,
    reporter: Reporter<'a>,
    writer: Writer,
    backoff: ExponentialBackoff,
}

fn backoff() -> ExponentialBackoff {
    let delays =
        ExponentialBuilder::new().with_min_delay(Duration::from_millis(25)).with_max_delay(Duration::from_secs(3));
    delays.with_jitter().without_max_times().build()
}

impl Run<'_> {
    fn unapproved<'a>(&self, pass: &'a Pass) -> Option<&'a Step> {
        pass.operations.iter().map(|operation| &operation.step).find(|step| !self.approval.allows(step))
    }

    async fn retry_after(&mut self, reasons: Vec<String>) -> Result<(), Error> {
        self.retry_from(Instant::now(), reasons).await
    }

    /// The delay counts from `start`, so that a hook which has been at work for that long goes straight on.
    async fn retry_from(&mut self, start: Instant, reasons: Vec<String>) -> Result<(), Error> {
        let delay = self.backoff.next().unwrap_or_default();
        // A conflict or two is routine.
        if delay.max(start.elapsed()) > Duration::from_millis(100) {
            self.reporter.waiting(reasons);
        }
        self.limits.around(sleep_until(start + delay)).await
    }
}

/// Why a stretch of the loop ended without an error.
enum Stretch {
    Converged,
    /// There is something to write.
    NeedsLease,
}

impl<C: Cluster> Session<'_, C> {
    /// Takes the application to its desired state, running no step that `approval` does not allow.
    pub async fn apply(&mut self, approval: &Approval, options: ApplyOptions<'_>) -> Result<(), Error> {
        let ApplyOptions { timeout, progress, on_plan, stop } = options;
        let deadline = Instant::now() + timeout.min(Duration::from_secs(u32::MAX.into()));
        let reporter = Reporter { progress, on_plan, waiting_for: Vec::new() };
        let limits = Limits { deadline, stop: stop.fuse() };
        let holder = lease::new_holder();
        let mut run = Run { approval, limits, reporter, writer: Writer::new(holder.clone()), backoff: backoff() };
        match self.run_under_lease(&mut run, &holder).await {
            Err(Error::Timeout(_)) if run.reporter.waiting_for.is_empty() && !self.probing.is_empty() => Err(
                Error::Timeout(self.probing.iter().map(|name| format!("the members of {name} to answer")).collect()),
            ),
            Err(Error::Timeout(_)) if run.reporter.waiting_for.is_empty() => {
                Err(Error::Timeout(vec!["the API server".into()]))
            }
            Err(Error::Timeout(_)) => Err(Error::Timeout(run.reporter.waiting_for)),
            result => result,
        }
    }

    /// Waits out the Lease of an executor that has died, and fails if its holder is alive. It writes nothing.
    ///
    /// [`apply`](Self::apply) does this too, but a plan that is made afterwards is less likely to be outdated.
    pub async fn await_turn(&self, waiting_for: impl FnMut(&str) + Send) -> Result<(), Error> {
        lease::vacancy(self.cluster, &self.app().lease(), None, waiting_for).await.map(drop)
    }

    /// The Lease is taken only once there is something to write, so that an apply at rest writes nothing at all.
    async fn run_under_lease(&mut self, run: &mut Run<'_>, holder: &str) -> Result<(), Error> {
        let (cluster, id) = (self.cluster, self.app().lease());
        if self.planned.is_some() {
            run.writer.trail.follow(self.observed.get(&self.app().record())).map_err(Error::Superseded)?;
        }
        // Nothing is sent on the strength of the plan's observation, but it spares a look for whether there is work.
        let has_work = |pass: Pass| pass.has_writes() && !pass.founds_namespace && run.unapproved(&pass).is_none();
        let mut stretch = match self.planned.take().is_some_and(has_work) {
            true => Stretch::NeedsLease,
            false => self.converge(run, false).await?,
        };
        while let Stretch::NeedsLease = stretch {
            let waiting =
                |holder: &str| run.reporter.waiting(vec![format!("the Lease of {holder} to be renewed or to expire")]);
            let mut lease = match run.limits.around(Lease::acquire(cluster, &id, holder, waiting)).await? {
                Err(error) if error.is_transient() => {
                    run.retry_after(vec![error.to_string()]).await?;
                    continue;
                }
                lease => lease?,
            };
            let result = tokio::select! {
                biased;
                () = lease.keep() => None,
                result = self.converge(run, true) => Some(result),
            };
            stretch = match result {
                Some(result) => {
                    lease.release().await;
                    result?
                }
                // Before it is taken again, see whether someone has used it meanwhile.
                None => self.converge(run, false).await?,
            };
        }
        Ok(())
    }

    async fn converge(&mut self, run: &mut Run<'_>, has_lease: bool) -> Result<Stretch, Error> {
        loop {
            let pass = match run.limits.around(self.observe()).await? {
                Err(error) if error.is_transient() => {
                    run.retry_after(vec![error.to_string()]).await?;
                    continue;
                }
                pass => pass?,
            };
            if !pass.is_converged() {
                run.writer.trail.follow(self.observed.get(&self.app().record())).map_err(Error::Superseded)?;
            }
            run.reporter.planned(&|| self.last_plan());
            if let Some(step) = run.unapproved(&pass) {
                return Err(Error::Unapproved { step: Box::new(step.clone()) });
            }
            if pass.has_writes() {
                if !has_lease && !pass.founds_namespace {
                    return Ok(Stretch::NeedsLease);
                }
                let start = Instant::now();
                let (mut setbacks, hooks) = run.writer.send(self, &pass, &mut run.reporter).await?;
                for hook in hooks {
                    let called = run.limits.around_hook(run.writer.call(self, hook, &mut run.reporter)).await;
                    if called.is_err() && run.reporter.waiting_for.is_empty() {
                        run.reporter.waiting_for.push(hook.step.to_string());
                    }
                    setbacks.extend(called?);
                }
                if !setbacks.is_empty() {
                    run.retry_from(start, setbacks).await?;
                    continue;
                }
                run.backoff = backoff();
            }
            if !pass.failures.is_empty() && pass.operations.is_empty() {
                return Err(Error::Failed(pass.failures));
            } else if pass.is_paused {
                return Err(Error::Paused);
            } else if pass.only_waits() {
                run.reporter.waiting_on(&pass, &|| self.last_plan());
                run.limits.around(self.wait(|pass, plan| run.reporter.waiting_on(pass, plan))).await?;
            } else if pass.is_converged() {
                self.planned = Some(pass);
                return Ok(Stretch::Converged);
            } else if !pass.has_writes() {
                return Err(Error::Refused(pass.refusals));
            }
        }
    }
}
