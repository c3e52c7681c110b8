//! The commands that change an application, or any StatefulSet, without its manifests.

use stsplan::planner::seam::{self, Heir, Present, Target};
use stsplan::planner::{App, Desired, Request};
use stsplan::seam::{Found, edited, send};
use stsplan::{KubeCluster, Session};

use crate::args::{Connection, Named, Pace, Run, Tool};
use crate::connect::find;
use crate::failure::{Failure, REFUSED};
use crate::{planning, terminal, wait};

/// The application of this name, or else the one that has the target.
async fn owner<'a>(
    (cluster, namespace): &'a (KubeCluster, String),
    name: Option<&str>,
    target: &Target<'_>,
    run: &Run,
) -> Result<Found<'a, KubeCluster>, Failure> {
    let finding = async {
        Ok(match name {
            Some(name) => find(cluster, namespace, name).await?.with_objects().await?,
            None => Found::by_target(cluster, namespace, target).await?,
        })
    };
    run.execution.bounded(finding).await
}

async fn named(connection: &Connection, name: &str, run: &Run) -> Result<(KubeCluster, App), Failure> {
    let (cluster, namespace) = connection.open().await?;
    let app = run.execution.bounded(find(&cluster, &namespace, name)).await?.app().clone();
    Ok((cluster, app))
}

pub async fn resize(connection: &Connection, set: &str, sizes: &[String], run: &Run) -> Result<(), Failure> {
    let (target, place) = (Target::parse(set)?, connection.open().await?);
    let (cluster, found) = (&place.0, owner(&place, None, &target, run).await?);
    let mut desired = found.present().resizing(&target, sizes)?;
    if let Some(wish) = found.present().wish_for(&desired) {
        let mut dry_run = wish.clone();
        dry_run.dry_run = true;
        match send(cluster, &dry_run).await {
            // With no webhook to take the wish, the server says that the field is immutable.
            Err(error) if error.code == 422 && !error.message.contains("admission webhook") => {
                desired = Present::without_its_guard(&desired)?;
            }
            _ => return resize_behind_a_guard(cluster, desired, &wish, run).await,
        }
    }
    run.execute(Session::new(cluster, desired), &format!("resize {set} {}", sizes.join(" "))).await
}

/// The controller carries it out, so that the two never work on one set.
async fn resize_behind_a_guard(
    cluster: &KubeCluster,
    desired: Desired,
    wish: &Request,
    run: &Run,
) -> Result<(), Failure> {
    if !run.waivers.rules.is_empty() {
        return Err(Failure::error("the controller resizes a guarded set; put the waiver in its StatefulApp"));
    }
    let (execution, mut session) = (&run.execution, Session::new(cluster, desired));
    let plan = execution.bounded(async { Ok(session.plan().await?) }).await?;
    execution.show(&plan)?;
    planning::verdict(&plan, false)?;
    if plan.steps.is_empty() {
        return Ok(());
    }
    if !execution.yes {
        terminal::confirm()?;
    }
    send(cluster, wish).await.map_err(|error| match error.message.contains("denied the request") {
        true => Failure { code: REFUSED, message: error.message },
        false => Failure::error(format!("can't write {}: {error}", wish.target)),
    })?;
    wait::follow(cluster, session.app(), execution.time_left()).await?;
    execution.say(&format!("{}: done", plan.app))
}

pub async fn restart(
    connection: &Connection,
    names: &[String],
    app: Option<&str>,
    pace: &Pace,
    run: &Run,
) -> Result<(), Failure> {
    let targets = names.iter().map(|name| Target::parse(name)).collect::<Result<Vec<_>, _>>()?;
    let Some(first) = targets.first() else {
        let (cluster, app) = named(connection, app.unwrap_or_default(), run).await?;
        let session = run.execution.bounded(async { Ok(Session::restart(&cluster, app).await?) }).await?;
        return run.execute(edited(session, |desired| pace.set_on(desired)), "restart").await;
    };
    let place = connection.open().await?;
    let desired = owner(&place, app, first, run).await?.present().restarting(&targets)?;
    run.execute(Session::new(&place.0, pace.set_on(desired)), &format!("restart {}", names.join(" "))).await
}

pub async fn handover(connection: &Connection, pod: &str, app: Option<&str>, run: &Run) -> Result<(), Failure> {
    let (target, place) = (Target::parse(pod)?, connection.open().await?);
    let desired = owner(&place, app, &target, run).await?.present().handing_over(&target)?;
    run.execute(Session::new(&place.0, desired), &format!("handover {pod}")).await
}

pub async fn replace(
    connection: &Connection,
    app: &Named,
    pods: &[String],
    pace: &Pace,
    run: &Run,
) -> Result<(), Failure> {
    let (cluster, app) = named(connection, &app.name, run).await?;
    let session = run.execution.bounded(async { Ok(Session::replace(&cluster, app, pods).await?) }).await?;
    run.execute(edited(session, |desired| pace.set_on(desired)), &format!("replace {}", pods.join(" "))).await
}

pub async fn destroy(connection: &Connection, app: &Named, deletes_claims: bool, run: &Run) -> Result<(), Failure> {
    let (cluster, app) = named(connection, &app.name, run).await?;
    let desired = if deletes_claims { Desired::destroyed_with_claims(app) } else { Desired::destroyed(app) };
    run.execute(Session::new(&cluster, desired), "destroy").await
}

pub async fn disown(connection: &Connection, app: &Named, to: Option<Tool>, run: &Run) -> Result<(), Failure> {
    let (cluster, app) = named(connection, &app.name, run).await?;
    let heir = to.map(|tool| match tool {
        Tool::Helm => Heir::Helm,
        Tool::Kubectl => Heir::Kubectl,
    });
    run.execute(Session::new(&cluster, seam::desired::disowned(app, heir)), "disown").await
}
