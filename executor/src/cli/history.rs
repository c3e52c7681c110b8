//! `history`, `undo` and `export`.

use serde_json::json;
use stsplan::planner::App;
use stsplan::planner::seam::Revision;
use stsplan::seam::{Entry, History, edited};
use stsplan::{KubeCluster, Session};

use crate::args::{Connection, Named, Pace, Run, StatusFormat};
use crate::connect::find;
use crate::failure::Failure;
use crate::terminal;

pub async fn show(connection: &Connection, named: &Named, output: StatusFormat) -> Result<(), Failure> {
    let (cluster, namespace) = connection.open().await?;
    let entries = find(&cluster, &namespace, &named.name).await?.history().await?.entries;
    if output == StatusFormat::Json {
        return terminal::print_json(&json!({"formatVersion": 1, "entries": entries}));
    }
    let row = |entry: Entry| {
        // The holder ends in its process and its run, which only matter while it lives.
        let machine = entry.holder.split(" (").next().unwrap_or_default();
        let who = entry.user.map_or_else(|| machine.into(), |user| format!("{user} ({machine})"));
        let what = match &entry.targets[..] {
            [] => entry.summary,
            [first, second, third, _, ..] => format!("{}: {first}, {second}, {third}, ...", entry.summary),
            targets => format!("{}: {}", entry.summary, targets.join(", ")),
        };
        let (outcome, is_kept) = (entry.outcome.unwrap_or_else(|| "not ended".into()), entry.revision.is_some());
        [
            entry.number.to_string(),
            entry.started,
            who,
            entry.command,
            outcome,
            if is_kept { "kept" } else { "-" }.into(),
            what,
        ]
    };
    let heading = ["N", "STARTED", "BY", "COMMAND", "ENDED", "MANIFESTS", "PLAN"].map(String::from);
    terminal::print_table(&std::iter::once(heading).chain(entries.into_iter().map(row)).collect::<Vec<_>>())
}

async fn manifests_of(history: &History<'_, KubeCluster>, number: u64) -> Result<Revision, Failure> {
    let entry = history.entries.iter().find(|entry| entry.number == number);
    let entry =
        entry.ok_or_else(|| Failure::error(format!("the history has no entry {number}; see `stsplan history`")))?;
    let unkept =
        || Failure::error(format!("entry {number}, {}, has kept no manifests; see `stsplan history`", entry.command));
    Ok(history.revision(entry.revision.as_ref().ok_or_else(unkept)?).await?)
}

pub async fn open<'a>(
    cluster: &'a KubeCluster,
    app: &App,
    revision: &Revision,
) -> Result<Session<'a, KubeCluster>, Failure> {
    let (manifests, placement) = revision.to_input(app, "the kept manifests")?;
    Ok(Session::open(cluster, &manifests, &placement).await?)
}

pub async fn undo(
    connection: &Connection,
    named: &Named,
    to: Option<u64>,
    pace: &Pace,
    run: &Run,
) -> Result<(), Failure> {
    let (cluster, namespace) = connection.open().await?;
    let opening = async {
        let found = find(&cluster, &namespace, &named.name).await?;
        if found.present().is_guard() || found.present().has_a_controller() {
            let way = if found.present().is_guard() { "the tool that deploys its sets" } else { "its StatefulApp" };
            return Err(Failure::error(format!("a controller keeps {}; go back through {way}", named.name)));
        }
        let history = found.history().await?;
        // Whoever means to take that back would lose the last good apply instead.
        if let Some(Entry { number, command, .. }) = history.setback_without_manifests().filter(|_| to.is_none()) {
            return Err(Failure::error(format!(
                "entry {number}, {command}, has changed no manifests, so there is nothing of it to undo; \
                 `resume` or `abort` it, or name earlier manifests with --to"
            )));
        }
        let nothing = || Failure::error("the history has no earlier manifests that converged; see `stsplan history`");
        let number = to.or(history.before_the_current().map(|entry| entry.number)).ok_or_else(nothing)?;
        let session = open(&cluster, found.app(), &manifests_of(&history, number).await?).await?;
        Ok((number, edited(session, |desired| found.present().unpausing(pace.set_on(desired)))))
    };
    let (number, session) = run.execution.bounded(opening).await?;
    terminal::tell(&format!("going back to the manifests of entry {number}"));
    run.execute(session, &format!("undo to {number}")).await
}

pub async fn export(
    connection: &Connection,
    named: &Named,
    number: Option<u64>,
    shows_secrets: bool,
) -> Result<(), Failure> {
    let (cluster, namespace) = connection.open().await?;
    let found = find(&cluster, &namespace, &named.name).await?;
    let revision = match number {
        Some(number) => manifests_of(&found.history().await?, number).await?,
        None => {
            let none = || Failure::error(format!("{} has no manifests: it is a guard, or has no objects", named.name));
            found.with_objects().await?.present().export().ok_or_else(none)?
        }
    };
    // To leave them out, or to mask them, would make manifests that delete or overwrite them.
    let with_secrets: Vec<_> = revision.with_secrets().iter().map(ToString::to_string).collect();
    if !shows_secrets && !with_secrets.is_empty() {
        let objects = with_secrets.join(", ");
        return Err(Failure::error(format!("there are secret values in {objects}; pass --show-secrets to print them")));
    }
    terminal::print_yaml(&revision.manifests)
}
