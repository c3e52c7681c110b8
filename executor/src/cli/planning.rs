//! The commands that look ahead, and write nothing: `plan`, `show`, `rehearse` and `snapshot`.

use std::path::Path;
use std::time::SystemTime;

use stsplan::planner::model::rehearse_with_progress;
use stsplan::planner::seam::{self, MAX_STATE_BYTES};
use stsplan::planner::{self, Desired, Observed, Plan};
use stsplan::seam::edited;
use stsplan::{KubeCluster, Session};

use crate::args::{Connection, Pace, PlanFormat, Source};
use crate::failure::{CHANGES_PENDING, Failure, NOT_CONVERGED, REFUSED};
use crate::{input, terminal};

impl Pace {
    pub fn set_on(&self, desired: Desired) -> Desired {
        let desired = self.canary.into_iter().fold(desired, Desired::canary);
        self.soak.into_iter().fold(desired, Desired::soak)
    }
}

pub async fn plan(
    connection: &Connection,
    source: &Source,
    state: Option<&Path>,
    output: PlanFormat,
    edit: impl FnOnce(Desired) -> Desired,
) -> Result<Plan, Failure> {
    if let Some(state) = state {
        let (desired, observed) = offline(connection, source, state)?;
        return Ok(planner::plan(&edit(desired), &observed));
    }
    let plan = async |session: Session<'_, KubeCluster>| {
        let mut session = edited(session, edit);
        // Only the JSON form can be applied later.
        if output == PlanFormat::Json {
            session.identify_cluster().await?;
        }
        let plan = session.plan().await?;
        leave_to_the_exit(session);
        Ok(plan)
    };
    live(connection, source, plan).await
}

pub fn print(plan: &Plan, output: PlanFormat) -> Result<(), Failure> {
    match output {
        PlanFormat::Text => terminal::print_plan(plan),
        PlanFormat::Json => terminal::print_json(plan),
        PlanFormat::Markdown => terminal::print(&plan.to_markdown()),
    }
}

pub fn verdict(plan: &Plan, is_detailed: bool) -> Result<(), Failure> {
    if !plan.refusals.is_empty() {
        Err(Failure::silent(REFUSED))
    } else if is_detailed && !plan.steps.is_empty() {
        Err(Failure::silent(CHANGES_PENDING))
    } else {
        Ok(())
    }
}

pub fn show(path: &Path, output: PlanFormat) -> Result<(), Failure> {
    print(&seam::read_plan(&input::name_of(path), &input::read(path, MAX_STATE_BYTES)?)?, output)
}

pub async fn rehearse(
    connection: &Connection,
    source: &Source,
    state: Option<&Path>,
    pace: &Pace,
) -> Result<(), Failure> {
    let progress = terminal::rehearsal_progress();
    let rehearsal = match state {
        Some(state) => {
            let (desired, observed) = offline(connection, source, state)?;
            rehearse_with_progress(&pace.set_on(desired), &observed, progress)
        }
        None => {
            let rehearse = async |session: Session<'_, KubeCluster>| {
                Ok(edited(session, |desired| pace.set_on(desired)).rehearse_with_progress(progress).await?)
            };
            live(connection, source, rehearse).await?
        }
    };
    terminal::print(&rehearsal.to_string())?;
    verdict(rehearsal.plan(), false)?;
    rehearsal.violation().map_or(Ok(()), |_| Err(Failure::silent(NOT_CONVERGED)))
}

pub async fn snapshot(connection: &Connection, source: &Source) -> Result<(), Failure> {
    let snapshot = async |mut session: Session<'_, KubeCluster>| {
        session.identify_cluster().await?;
        terminal::print_json(&session.snapshot().await?)
    };
    live(connection, source, snapshot).await
}

pub async fn live<T>(
    connection: &Connection,
    source: &Source,
    work: impl AsyncFnOnce(Session<'_, KubeCluster>) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let manifests = input::manifests(source)?;
    let (cluster, namespace) = connection.open().await?;
    let session = Session::open(&cluster, &manifests, &connection.placement(source, namespace)).await?;
    leave_to_the_exit(manifests);
    work(session.waiving(source.waivers.rules.clone())).await
}

/// To free a large application piece by piece takes a good part of a plan's time.
fn leave_to_the_exit<T>(objects: T) {
    std::mem::forget(objects);
}

fn offline(connection: &Connection, source: &Source, state: &Path) -> Result<(Desired, Observed), Failure> {
    let mut observed = Observed::default();
    observed.set_time(SystemTime::now());
    // The state comes first, as it takes the most memory while it is being read.
    let namespace = observed.read(&input::name_of(state), &input::read(state, MAX_STATE_BYTES)?)?;
    let namespace = connection.given_namespace().map(String::from).or(namespace).unwrap_or_else(|| "default".into());
    let desired = Desired::new(&input::manifests(source)?, &connection.placement(source, namespace), &observed)?;
    observed.unredact(&desired);
    Ok((source.waivers.rules.iter().copied().fold(desired, Desired::waiving), observed))
}
