//! `status` and `list`.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, stream};
use serde::Serialize;
use serde_json::json;
use stsplan::planner::{App, Keeper, Object, Status};
use stsplan::seam::{applications, diagnosed_status, resources};
use stsplan::{Error, Session};

use crate::args::{Connection, Named, StatusFormat};
use crate::failure::Failure;
use crate::terminal;

const POLL: Duration = Duration::from_secs(1);
const CONCURRENCY: usize = 16;

pub async fn show(connection: &Connection, named: &Named, output: StatusFormat, watches: bool) -> Result<(), Failure> {
    let (cluster, namespace) = connection.open().await?;
    let (app, mut shown) = (App::new(&named.name, &namespace)?, String::new());
    loop {
        let status = match diagnosed_status(&cluster, &app).await {
            Err(error @ Error::Request { .. }) if !shown.is_empty() => {
                terminal::tell(&format!("warning: {error}"));
                tokio::time::sleep(POLL).await;
                continue;
            }
            status => status?.ok_or_else(|| Failure::no_such(&app))?,
        };
        let text = match (output, watches) {
            (StatusFormat::Text, false) => return terminal::print(&status.to_string()),
            (StatusFormat::Json, false) => return terminal::print_json(&status),
            (StatusFormat::Text, true) => format!("{status}\n"),
            (StatusFormat::Json, true) => format!("{}\n", json!(status)),
        };
        if text != shown && !terminal::print_on(&text)? {
            return Ok(());
        }
        shown = text;
        tokio::time::sleep(POLL).await;
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    namespace: String,
    app: String,
    state: String,
    /// `None` if it can't be read.
    kept_by: Option<Keeper>,
    ready: usize,
    replicas: i64,
    note: String,
}

impl Row {
    fn new(namespace: &str, name: &str, state: &str, note: String) -> Self {
        Self {
            namespace: namespace.into(),
            app: name.into(),
            state: state.into(),
            kept_by: None,
            ready: 0,
            replicas: 0,
            note,
        }
    }

    fn of(status: Status) -> Self {
        let troubles = status.health.iter().filter_map(|cluster| cluster.trouble.clone());
        let waits = status.held_by.iter().chain(&status.waiting_on).map(ToString::to_string);
        let refusals = status.refusals.iter().map(|refusal| refusal.message.clone());
        let mut notes =
            refusals.chain(status.progress.clone()).chain(waits).chain(status.unfinished.clone()).chain(troubles);
        let (state, note) = (format!("{:?}", status.state), notes.next().unwrap_or_default());
        Self {
            kept_by: Some(status.kept_by),
            ready: status.sets.iter().flat_map(|set| &set.pods).filter(|pod| pod.ready).count(),
            replicas: status.sets.iter().map(|set| set.replicas).sum(),
            ..Self::new(&status.namespace, &status.app, &state, note)
        }
    }

    /// Only the controller knows that a spec is refused or awaits approval, as nothing of it has been written.
    fn heed(&mut self, resource: &Object) {
        let json = resource.json();
        self.kept_by = Some(if json["spec"]["guard"] == true { Keeper::Guard } else { Keeper::Controller });
        let state = json["status"]["state"].as_str().unwrap_or_default();
        if ["Refused", "AwaitingApproval", "Deleting"].contains(&state) || (state == "Failed" && self.state != "Halted")
        {
            (self.state, self.note) = (state.into(), json["status"]["summary"].as_str().unwrap_or_default().into());
        }
    }
}

pub async fn list(connection: &Connection, is_everywhere: bool, output: StatusFormat) -> Result<(), Failure> {
    let (cluster, namespace) = connection.open().await?;
    let (cluster, scope) = (&cluster, if is_everywhere { "" } else { &namespace });
    let (apps, resources) = tokio::try_join!(applications(cluster, scope), resources(cluster, scope))?;
    let row = async |app: App| match Session::status(cluster, &app).await {
        Ok(status) => status.map(Row::of),
        Err(error) => Some(Row::new(app.namespace(), app.name(), "Unknown", error.to_string())),
    };
    let rows: Vec<_> = stream::iter(apps).map(row).buffer_unordered(CONCURRENCY).collect().await;
    let mut rows: BTreeMap<_, _> =
        rows.into_iter().flatten().map(|it| ((it.namespace.clone(), it.app.clone()), it)).collect();
    for resource in &resources {
        let (namespace, name) = (&resource.id().namespace, &resource.id().name);
        let unseen = || Row::new(namespace, name, "Pending", "no controller has written anything for it".into());
        rows.entry((namespace.clone(), name.clone())).or_insert_with(unseen).heed(resource);
    }
    if output == StatusFormat::Json {
        return terminal::print_json(&json!({"formatVersion": 1, "applications": rows.values().collect::<Vec<_>>()}));
    }
    if rows.is_empty() {
        let place = if is_everywhere { "the cluster".into() } else { format!("namespace {namespace}; try -A") };
        terminal::tell(&format!("there is no application in {place}"));
        return Ok(());
    }
    let cells = |row: Row| {
        let kept_by = json!(row.kept_by).as_str().unwrap_or("-").into();
        [row.namespace, row.app, row.state, format!("{}/{}", row.ready, row.replicas), kept_by, row.note]
    };
    let heading = ["NAMESPACE", "APP", "STATE", "READY", "KEPT BY", "NOTE"].map(String::from);
    terminal::print_table(&std::iter::once(heading).chain(rows.into_values().map(cells)).collect::<Vec<_>>())
}
