//! `wait`: follows a change that the controller or another run is making.

use std::time::{Duration, Instant};

use serde_json::Value;
use stsplan::controller::current_status;
use stsplan::planner::{App, State, Status};
use stsplan::{Error, KubeCluster, Session};

use crate::args::{Connection, Named};
use crate::failure::{ERROR, Failure, NOT_CONVERGED, REFUSED};
use crate::terminal;

const POLL: Duration = Duration::from_millis(500);

enum Standing {
    Done,
    /// With a line for each thing that is under way or waited for.
    Busy(Vec<String>),
    Stopped(Failure),
}

pub async fn run(connection: &Connection, named: &Named, timeout: Duration) -> Result<(), Failure> {
    let (cluster, namespace) = connection.open().await?;
    follow(&cluster, &App::new(&named.name, &namespace)?, timeout).await?;
    terminal::print(&format!("{}: done\n", named.name))
}

pub async fn follow(cluster: &KubeCluster, app: &App, timeout: Duration) -> Result<(), Failure> {
    let (start, mut shown) = (Instant::now(), Vec::new());
    let follow = async {
        loop {
            match standing(cluster, app).await? {
                Standing::Done => return Ok(()),
                Standing::Stopped(failure) => return Err(failure),
                Standing::Busy(lines) => {
                    for line in lines.iter().filter(|line| !shown.contains(*line)) {
                        terminal::tell(&format!("{:>4}s {line}", start.elapsed().as_secs()));
                    }
                    shown = lines;
                }
            }
            tokio::time::sleep(POLL).await;
        }
    };
    tokio::time::timeout(timeout, follow).await.unwrap_or_else(|_| {
        let lines: String = shown.iter().map(|line| format!("\n  {line}")).collect();
        Err(Failure { code: NOT_CONVERGED, message: format!("not converged in time; the change goes on{lines}") })
    })
}

async fn standing(cluster: &KubeCluster, app: &App) -> Result<Standing, Failure> {
    let standing = match current_status(cluster, app).await {
        Ok(Some(status)) => Ok(under_a_controller(&status)),
        Ok(None) => match Session::status(cluster, app).await {
            Ok(status) => Ok(under_the_command(status.ok_or_else(|| Failure::no_such(app))?)),
            Err(error) => Err(error),
        },
        Err(error) => Err(error),
    };
    match standing {
        Err(Error::Request { source, .. }) if source.is_transient() => {
            Ok(Standing::Busy(vec![format!("waiting for the API server: {source}")]))
        }
        standing => Ok(standing?),
    }
}

fn under_a_controller(status: &Value) -> Standing {
    let texts = |field: &str| status[field].as_array().into_iter().flatten().filter_map(Value::as_str);
    let summary = status["summary"].as_str().unwrap_or_default();
    let stopped = |code: u8, prefix: &str| Standing::Stopped(Failure { code, message: format!("{prefix}{summary}") });
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    let may_pass = conditions.any(|it| it["type"] == "Reconciling" && it["status"] == "True");
    match status["state"].as_str() {
        None => Standing::Busy(vec!["waiting for the controller to see the change".into()]),
        Some("Ready") => Standing::Done,
        // An apply ends here too, as there is nothing to do about it.
        Some("Unhealthy") => {
            terminal::tell(&format!("warning: {summary}"));
            Standing::Done
        }
        Some("Refused") => stopped(REFUSED, "refused: "),
        Some("Paused") => paused(texts("waitingOn")),
        Some("Failed") if !may_pass => stopped(ERROR, ""),
        Some(_) => {
            let next = texts("steps").take(1).map(|step| format!("next: {step}"));
            let waits = texts("waitingOn").map(|wait| format!("waiting for {wait}"));
            Standing::Busy(std::iter::once(summary.to_owned()).chain(next).chain(waits).collect())
        }
    }
}

fn under_the_command(status: Status) -> Standing {
    if status.holder.is_none() && !status.refusals.is_empty() {
        return Standing::Stopped(Error::Refused(status.refusals).into());
    }
    match status.state {
        State::Halted => return Standing::Stopped(Error::Failed(status.held_by).into()),
        State::Paused if !status.unfinished.is_empty() => return paused(status.held_by.iter()),
        _ => {}
    }
    let pods = status.sets.iter().flat_map(|set| &set.pods);
    let mut lines: Vec<_> = status.holder.iter().map(|holder| format!("being changed by {holder}")).collect();
    lines.extend(status.progress.clone());
    lines.extend(status.unfinished.iter().map(|step| format!("unfinished: {step}")));
    lines.extend(status.waiting_on.iter().map(|wait| format!("waiting for {wait}")));
    lines.extend(pods.filter(|pod| !pod.ready).map(|pod| format!("Pod/{} is not ready", pod.name)));
    if lines.is_empty() { Standing::Done } else { Standing::Busy(lines) }
}

fn paused(reasons: impl Iterator<Item = impl std::fmt::Display>) -> Standing {
    let lines: String = reasons.map(|reason| format!("\n  {reason}")).collect();
    Standing::Stopped(Failure { code: NOT_CONVERGED, message: format!("{}:{lines}", Error::Paused) })
}
