//! How an apply runs, and whom it tells.

use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, pending};
use stsplan_planner::{Notice, Obstacle, Operation, Plan};

use super::chronicle::Chronicle;

/// What an apply is doing. No text holds a secret value.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// These writes have landed.
    Done(&'a Operation),
    /// It now waits for these things. It is reported only when they change.
    Waiting(&'a [String]),
    /// The server has warned of a write, in words that the plan did not have.
    Warning(&'a str),
}

/// How an apply runs.
pub struct ApplyOptions<'a> {
    pub(super) timeout: Duration,
    pub(super) reporter: Reporter<'a>,
    pub(super) stop: BoxFuture<'a, ()>,
    pub(crate) chronicle: Option<Chronicle>,
    pub(super) reads_logs: bool,
    /// It gives up the Lease while the application does not answer. That is for a run with no end in time.
    pub(crate) rests_in_silence: bool,
    /// It gives up the Lease in any longer wait, so that evictions can be judged meanwhile.
    pub(crate) shares_lease: bool,
    /// It is interrupted once its plan has another digest, as a guard's has when something new is asked of its sets.
    pub(crate) only_for: Option<String>,
}

/// Ten minutes, in silence.
impl Default for ApplyOptions<'_> {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(600),
            reporter: Reporter::default(),
            stop: pending().boxed(),
            chronicle: None,
            reads_logs: false,
            rests_in_silence: false,
            shares_lease: false,
            only_for: None,
        }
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
    pub fn on_progress(mut self, progress: impl FnMut(Progress<'_>) + Send + 'a) -> Self {
        self.reporter.on_progress = Some(Box::new(progress));
        self
    }

    /// Whom to give what is left of the plan, whenever that may have changed. It is for a resource's status.
    #[must_use]
    pub fn on_plan(mut self, on_plan: impl FnMut(Plan) + Send + 'a) -> Self {
        self.reporter.on_plan = Some(Box::new(on_plan));
        self
    }

    /// Whom to give what [`Progress::Waiting`] tells, as values.
    #[must_use]
    pub fn on_obstacles(mut self, on_obstacles: impl FnMut(&[Obstacle]) + Send + 'a) -> Self {
        self.reporter.on_obstacles = Some(Box::new(on_obstacles));
        self
    }

    /// Adds the run to the application's history under this name, and keeps its manifests in a Secret for `undo`.
    #[must_use]
    pub fn in_history(self, command: impl Into<String>, plan: &Plan) -> Self {
        Self { chronicle: Some(Chronicle::new(command.into(), plan)), ..self }
    }

    /// Gives the wait for a stuck pod its [`details`](Notice::details): its last log lines, masked, and its Events.
    #[must_use]
    pub fn reading_logs(self) -> Self {
        Self { reads_logs: true, ..self }
    }

    /// Stops, between writes, once `signal` completes. A hook gets two seconds to end.
    ///
    /// To drop the apply's future is safe too, but leaves the Lease to expire.
    #[must_use]
    pub fn stop_on(self, signal: impl Future<Output = ()> + Send + 'a) -> Self {
        Self { stop: signal.boxed(), ..self }
    }
}

type OnProgress<'a> = Box<dyn FnMut(Progress<'_>) + Send + 'a>;
type OnObstacles<'a> = Box<dyn FnMut(&[Obstacle]) + Send + 'a>;

#[derive(Default)]
pub(super) struct Reporter<'a> {
    on_progress: Option<OnProgress<'a>>,
    on_plan: Option<Box<dyn FnMut(Plan) + Send + 'a>>,
    on_obstacles: Option<OnObstacles<'a>>,
    /// The last that were reported, which the error of a timeout names.
    pub obstacles: Vec<Obstacle>,
}

pub(super) fn in_words(obstacles: &[Obstacle]) -> Vec<String> {
    obstacles.iter().map(Obstacle::to_string).collect()
}

impl Reporter<'_> {
    pub fn done(&mut self, operation: &Operation) {
        self.obstacles.clear();
        if let Some(on_progress) = &mut self.on_progress {
            on_progress(Progress::Done(operation));
        }
    }

    pub fn warned(&mut self, text: &str) {
        if let Some(on_progress) = &mut self.on_progress {
            on_progress(Progress::Warning(text));
        }
    }

    pub fn held_by(&mut self, obstacles: Vec<Obstacle>) {
        if obstacles == self.obstacles {
            return;
        }
        let reasons = in_words(&obstacles);
        if let Some(on_progress) = self.on_progress.as_mut().filter(|_| reasons != in_words(&self.obstacles)) {
            on_progress(Progress::Waiting(&reasons));
        }
        if let Some(on_obstacles) = &mut self.on_obstacles {
            on_obstacles(&obstacles);
        }
        self.obstacles = obstacles;
    }

    pub fn waiting_on(&mut self, waits: &[Notice], plan: &dyn Fn() -> Plan) {
        let obstacles: Vec<_> = waits.iter().cloned().map(Obstacle::Wait).collect();
        if obstacles != self.obstacles {
            self.planned(plan);
            self.held_by(obstacles);
        }
    }

    pub fn planned(&mut self, plan: &dyn Fn() -> Plan) {
        if let Some(on_plan) = &mut self.on_plan {
            on_plan(plan());
        }
    }
}
