//! What `apply`, `restart` and `destroy` share: show the plan, get it approved, and carry it out.

use std::path::Path;

use stsplan::planner::{Approval, MAX_STATE_BYTES};
use stsplan::{ApplyOptions, KubeCluster, Session};

use crate::args::Execution;
use crate::failure::{ERROR, Failure, HOW_TO_GO_ON, REFUSED};
use crate::input;
use crate::terminal::{self, Display};

pub async fn execute(
    mut session: Session<'_, KubeCluster>,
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
    let plan = session.plan().await?;
    let approval = match &saved {
        Some((name, bytes)) => Approval::from_saved(name, bytes, &plan)?,
        None => Approval::of(&plan),
    };
    terminal::print_plan(&plan)?;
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
    let mut display = Display::new(&plan);
    let options = ApplyOptions::default().timeout(execution.timeout).stop_on(interruption());
    session.apply(&approval, options.on_progress(move |progress| display.show(progress))).await?;
    if plan.steps.is_empty() && plan.waiting_on.is_empty() {
        Ok(())
    } else {
        terminal::print(&format!("{}: done\n", plan.app))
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
