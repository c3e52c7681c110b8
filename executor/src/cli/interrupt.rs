//! `pause`, `resume` and `abort`, which also work on a run in another terminal, and on the controller's.

use std::time::Duration;

use serde_json::Value;
use stsplan::controller::current_status;
use stsplan::planner::{App, seam};
use stsplan::seam::{Found, edited, send, signature};
use stsplan::{Error, KubeCluster, Session};
use tokio::time::{sleep, timeout};

use crate::args::{Connection, Named, Run};
use crate::connect::find;
use crate::failure::Failure;
use crate::{history, terminal};

fn command(name: &str, app: &App) -> String {
    format!("stsplan {name} --app {} -n {}", app.name(), app.namespace())
}

pub async fn pause(connection: &Connection, named: &Named) -> Result<(), Failure> {
    let (cluster, namespace) = connection.open().await?;
    let found = find(&cluster, &namespace, &named.name).await?;
    set_pause(&cluster, &found).await?;
    let state = match found.present().pause() {
        Some(who) => format!("already paused by {}", seam::printable(who)),
        None => "paused; a step that is half done is finished or undone, and no other starts".into(),
    };
    terminal::print(&format!("{}: {state}\n  next: {}\n", named.name, command("resume", found.app())))
}

async fn set_pause(cluster: &KubeCluster, found: &Found<'_, KubeCluster>) -> Result<(), Failure> {
    let Some(write) = found.present().pausing(&signature(cluster).await) else { return Ok(()) };
    send(cluster, &write).await.map_err(|error| Failure::error(format!("can't write {}: {error}", write.target)))
}

pub async fn resume(connection: &Connection, named: &Named, run: &Run) -> Result<(), Failure> {
    let (cluster, namespace) = connection.open().await?;
    let found = run.execution.bounded(find(&cluster, &namespace, &named.name)).await?;
    if found.present().pause().is_some() {
        await_the_lease(&cluster, found.app(), run).await?;
    }
    let found = run.execution.bounded(async { Ok(found.with_objects().await?) }).await?;
    let session = run.execution.bounded(what_is_left(&cluster, &found)).await?;
    run.execute(edited(session, |goal| found.present().resuming(goal)), "resume").await?;
    if found.present().has_a_controller() && found.present().unfinished_command().is_none() {
        await_the_controller(&cluster, found.app()).await;
        run.execution.say(&format!("the controller goes on\n  next: {}", command("wait", found.app())))?;
    }
    Ok(())
}

/// Until it has noticed, its status says that it has stopped, and a `wait` that follows would end at that.
async fn await_the_controller(cluster: &KubeCluster, app: &App) {
    let has_stopped = |status: Value| status["state"] == "Paused" || status["state"] == "Failed";
    let noticed = async {
        while current_status(cluster, app).await.ok().flatten().is_some_and(has_stopped) {
            sleep(Duration::from_millis(200)).await;
        }
    };
    let _ = timeout(Duration::from_secs(15), noticed).await;
}

async fn what_is_left<'a>(
    cluster: &'a KubeCluster,
    found: &Found<'a, KubeCluster>,
) -> Result<Session<'a, KubeCluster>, Failure> {
    let present = found.present();
    if let Some(command) = present.unfinished_command() {
        return Ok(Session::new(cluster, command));
    }
    if present.has_a_controller() {
        return Ok(Session::new(cluster, present.left_alone()));
    }
    let history = found.history().await?;
    let unfinished = history.current().filter(|entry| !entry.is_done()).and_then(|entry| entry.revision.as_ref());
    let manifests = match unfinished {
        Some(revision) => Some(history.revision(revision).await?),
        // The manifests were not kept, but a set whose roll has begun has its new template.
        None => present.export().filter(|_| present.is_in_a_roll()),
    };
    match manifests {
        Some(manifests) => history::open(cluster, found.app(), &manifests).await,
        None => Ok(Session::new(cluster, present.left_alone())),
    }
}

pub async fn abort(connection: &Connection, named: &Named, run: &Run) -> Result<(), Failure> {
    let (cluster, namespace) = connection.open().await?;
    let found = run.execution.bounded(find(&cluster, &namespace, &named.name)).await?;
    let (app, was_paused) = (found.app().clone(), found.present().pause().is_some());
    // The pause is what stops a run elsewhere. It comes before any question, as that run does not wait for an answer.
    set_pause(&cluster, &found).await?;
    if !was_paused {
        terminal::tell(&format!("{} is paused until the abort has ended", app.name()));
    }
    await_the_lease(&cluster, &app, run).await?;
    let found = run.execution.bounded(async { Ok(found.with_objects().await?) }).await?;
    let present = found.present();
    // The controller would go straight on with what its resource says.
    let stays_paused = present.has_a_controller() && present.unfinished_command().is_none();
    let desired = if stays_paused { present.aborting() } else { present.unpausing(present.aborting()) };
    run.execute(Session::new(&cluster, desired), "abort").await?;
    let next = if stays_paused {
        format!(
            "it stays paused, as the controller would go on; put the old manifests back, then\n  next: {}",
            command("resume", &app)
        )
    } else if present.unfinished_command().is_none() && present.is_in_a_roll() {
        let (back, on) = (command("undo", &app), command("resume", &app));
        format!("its roll stays held, with members on both versions\n  next: {back}\n  or:   {on}")
    } else {
        "nothing more is under way".into()
    };
    run.execution.say(&format!("{}: aborted; {next}", app.name()))
}

/// A run that has been paused ends once its step in hand has.
async fn await_the_lease(cluster: &KubeCluster, app: &App, run: &Run) -> Result<(), Failure> {
    let (session, mut has_told) = (Session::new(cluster, seam::desired::unchanged(app.clone())), false);
    let waiting = async {
        loop {
            let tell = |holder: &str| {
                if !std::mem::replace(&mut has_told, true) {
                    terminal::tell(&format!("waiting for {holder} to stop"));
                }
            };
            match session.await_turn(tell).await {
                Err(Error::Held(_)) => {}
                result => return Ok(result?),
            }
        }
    };
    run.execution.bounded(waiting).await
}
