//! What the commands that change something share: show the plan, get it approved, and carry it out.

use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use stsplan::planner::seam::MAX_STATE_BYTES;
use stsplan::planner::{Approval, Plan};
use stsplan::seam::Numbers;
use stsplan::{ApplyOptions, Error, KubeCluster, Progress, Session};

use crate::args::{Execution, Run, StatusFormat};
use crate::events::{self, Events};
use crate::failure::{ERROR, Failure, HOW_TO_GO_ON, REFUSED};
use crate::progress::{Audience, Display};
use crate::{input, terminal};

impl Run {
    pub async fn execute(&self, session: Session<'_, KubeCluster>, command: &str) -> Result<(), Failure> {
        execute(session.waiving(self.waivers.rules.clone()), command, &self.execution, None).await
    }
}

/// `command` is what the history calls it.
pub async fn execute(
    mut session: Session<'_, KubeCluster>,
    command: &str,
    execution: &Execution,
    saved: Option<&Path>,
) -> Result<(), Failure> {
    let saved =
        saved.map(|path| input::read(path, MAX_STATE_BYTES).map(|bytes| (input::name_of(path), bytes))).transpose()?;
    if saved.is_some() {
        session.identify_cluster().await?;
    }
    session
        .await_turn(|holder| terminal::tell(&format!("waiting for the Lease of {holder} to be renewed or to expire")))
        .await?;
    let plan = execution.bounded(async { Ok(session.plan().await?) }).await?;
    let approval = match &saved {
        Some((name, bytes)) => Approval::from_saved(name, bytes, &plan)?,
        // With nobody to review the plan, it is the manifests that are approved.
        None if execution.yes => Approval::of(&plan),
        None => Approval::exactly(&plan),
    };
    execution.show(&plan)?;
    if session.is_converged() {
        return Ok(());
    }
    // Under a refusal, the only steps are those that finish or undo an interrupted one.
    if !plan.refusals.is_empty() && plan.steps.is_empty() {
        return Err(Failure::silent(REFUSED));
    }
    if !plan.steps.is_empty() && !execution.yes && saved.is_none() {
        terminal::confirm()?;
    }
    let audience = Mutex::new(execution.audience(&plan));
    let tell = || audience.lock().unwrap_or_else(PoisonError::into_inner);
    let on_progress = |progress: Progress<'_>| match progress {
        Progress::Done(operation) => tell().done(operation),
        Progress::Warning(text) => tell().warned(text),
        _ => {}
    };
    let options = ApplyOptions::default()
        .timeout(execution.time_left())
        .stop_on(interruption())
        .in_history(command, &plan)
        .reading_logs()
        .on_progress(on_progress)
        .on_obstacles(|obstacles| tell().waiting(obstacles));
    let result = session.apply(&approval, options).await;
    drop(audience);
    result.map_err(|error| Failure::of_an_apply(error, session.obstacles()))?;
    if plan.steps.is_empty() && plan.waiting_on.is_empty() {
        return Ok(());
    }
    execution.say(&format!("{}: done", plan.app))
}

impl Execution {
    pub fn show(&self, plan: &Plan) -> Result<(), Failure> {
        match self.output {
            StatusFormat::Text => terminal::print_plan(plan)?,
            StatusFormat::Json => events::plan(plan),
        }
        Ok(())
    }

    /// Standard output is the events' alone, where there are any.
    pub fn say(&self, line: &str) -> Result<(), Failure> {
        match self.output {
            StatusFormat::Text => terminal::print(&format!("{line}\n"))?,
            StatusFormat::Json => terminal::tell(line),
        }
        Ok(())
    }

    fn audience(&self, plan: &Plan) -> Box<dyn Audience> {
        match self.output {
            StatusFormat::Text => Box::new(Display::new(plan)),
            StatusFormat::Json => Box::new(Events(Numbers::new(plan))),
        }
    }

    pub fn time_left(&self) -> Duration {
        self.timeout.saturating_sub(self.spent.get())
    }

    /// Counts reading and probing against `--timeout`. The time that a person takes to answer does not count.
    pub async fn bounded<T>(&self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let start = Instant::now();
        let result = tokio::time::timeout(self.time_left(), work).await;
        self.spent.update(|spent| spent + start.elapsed());
        result.map_err(|_| Error::Timeout(vec!["the API server and the application to answer".into()]))?
    }
}

/// The first signal lets the write in flight end and the Lease go. A second does not wait for that.
pub async fn interruption() {
    signal().await;
    tokio::spawn(async {
        signal().await;
        terminal::tell(&format!("error: interrupted\n{HOW_TO_GO_ON}"));
        std::process::exit(ERROR.into());
    });
}

async fn signal() {
    #[cfg(unix)]
    if let Ok(mut terminate) = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate()) {
        return tokio::select! {
            _ = terminate.recv() => {}
            Ok(()) = tokio::signal::ctrl_c() => {}
        };
    }
    if tokio::signal::ctrl_c().await.is_err() {
        std::future::pending().await
    }
}
