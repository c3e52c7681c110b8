//! One run's own entry in the history.

use std::collections::BTreeSet;
use std::time::Duration;

use stsplan_planner::seam::{self, Present, Revision};
use stsplan_planner::{App, Desired, Observed, Plan, Step};
use tokio::time::timeout;

use super::history::{Entry, History};
use super::numbers::Numbers;
use crate::cluster::Cluster;
use crate::cluster::events::timestamp;
use crate::error::Error;

const PATIENCE: Duration = Duration::from_secs(5);
const MOST_TARGETS: usize = 10;

pub(crate) struct Chronicle {
    /// What the plan alone tells of the run.
    entry: Entry,
    numbers: Numbers,
    /// A controller keeps no manifests, as its resource has them, and its tries at one spec share an entry.
    pub is_a_controllers: bool,
    stage: Stage,
    /// `None` until there is a record.
    record_uid: Option<String>,
}

enum Stage {
    NothingToWrite,
    Due { manifests: Option<Revision>, as_found: Option<Revision> },
    Written { number: u64 },
    Closed,
}

fn now(cluster: &impl Cluster) -> String {
    format!("{:.0}", timestamp(cluster.now()))
}

fn outcome(result: &Result<(), Error>) -> &'static str {
    match result {
        Ok(()) => Entry::DONE,
        Err(Error::Refused(_) | Error::Unapproved { .. }) => "refused",
        Err(Error::Timeout(_)) => "timed out",
        Err(Error::Paused) => "paused",
        Err(Error::Interrupted) => "interrupted",
        Err(Error::Held(_) | Error::Superseded(_)) => "superseded",
        Err(Error::Failed(failures)) if failures.iter().any(seam::is_crash) => "halted",
        Err(Error::Input(_) | Error::Request { .. } | Error::Write(_) | Error::Failed(_) | Error::NoProgress(_)) => {
            "failed"
        }
    }
}

impl Chronicle {
    pub fn new(command: String, plan: &Plan) -> Self {
        let mut seen = BTreeSet::new();
        let targets = plan.steps.iter().map(|step| step.target.to_string()).filter(|it| seen.insert(it.clone()));
        let (summary, targets) = (seam::plans::summary(plan), targets.take(MOST_TARGETS).collect());
        let entry = Entry { command, summary, targets, ..Entry::default() };
        Self {
            entry,
            numbers: Numbers::new(plan),
            is_a_controllers: false,
            stage: Stage::NothingToWrite,
            record_uid: None,
        }
    }

    /// Such as `apply, step 3 of 7: bounce Pod/db-2`.
    pub fn progress(&self, step: &Step) -> String {
        let command = &self.entry.command;
        match self.numbers.of(step) {
            Some(number) => format!("{command}, step {number} of {}: {step}", self.numbers.total),
            None => format!("{command}: {step}"),
        }
    }

    /// Takes in the observation before the run's first write.
    pub fn prepare(&mut self, desired: &Desired, observed: &Observed) {
        if !matches!(self.stage, Stage::NothingToWrite) {
            return;
        }
        let app = desired.app();
        self.record_uid = observed.get(&seam::record_of(app)).map(|record| record.uid().into());
        let manifests = if self.is_a_controllers { None } else { Revision::of(desired, observed) };
        let as_found = manifests.as_ref().and_then(|manifests| {
            Some(Present::new(&seam::desired::unchanged(app.clone()), observed).export()?.pruning_as(manifests))
        });
        let is_temporary = Present::new(desired, observed).is_temporary();
        self.stage = if is_temporary { Stage::Closed } else { Stage::Due { manifests, as_found } };
    }

    /// Takes the record's UID after each write of it, which is `None` once it has been deleted.
    pub fn follow(&mut self, record_uid: Option<&str>) {
        self.record_uid = record_uid.map(String::from);
    }

    /// Writes the entry, if that is due. It returns a warning for what it could not keep.
    pub async fn begin(&mut self, cluster: &impl Cluster, app: &App, holder: &str) -> Option<String> {
        let record_uid = self.record_uid.clone().filter(|_| matches!(self.stage, Stage::Due { .. }))?;
        let Stage::Due { manifests, as_found } = std::mem::replace(&mut self.stage, Stage::Closed) else { return None };
        let write = async {
            let (history, user) = tokio::join!(History::read(cluster, app, &record_uid), cluster.user());
            let (mut history, mut unkept) = (history?, Ok(()));
            let mut entry = Entry { user, holder: holder.into(), started: now(cluster), ..self.entry.clone() };
            if let Some(manifests) = &manifests {
                entry.has_manifests = true;
                unkept = history.keep(manifests).await.map(|name| entry.revision = Some(name));
            }
            if let Some(as_found) = as_found.filter(|_| unkept.is_ok() && history.current().is_none()) {
                let revision = history.keep(&as_found).await.ok();
                let (command, outcome) = ("(as found)".into(), Some(Entry::DONE.into()));
                let started = entry.started.clone();
                history.add(Entry { command, started, outcome, revision, has_manifests: true, ..Entry::default() });
            }
            let is_the_same = |last: &&mut Entry| last.command == entry.command && !last.is_done();
            let number = match history.entries.last_mut().filter(|_| self.is_a_controllers).filter(is_the_same) {
                Some(last) => {
                    (last.ended, last.outcome) = (None, None);
                    last.number
                }
                None => history.add(entry),
            };
            history.write().await?;
            self.stage = Stage::Written { number };
            Ok(unkept)
        };
        match in_time(write).await {
            Ok(unkept) => unkept.err().map(|error| format!("`undo` can't come back to this change: {error}")),
            Err(cause) => Some(format!("this run is not in the history: {cause}")),
        }
    }

    /// Adds how the run has ended. It returns a warning if it could not.
    pub async fn end(&self, cluster: &impl Cluster, app: &App, result: &Result<(), Error>) -> Option<String> {
        let (Stage::Written { number }, Some(record_uid)) = (&self.stage, &self.record_uid) else { return None };
        let write = async || {
            let mut history = History::read(cluster, app, record_uid).await?;
            let Some(entry) = history.entries.iter_mut().find(|entry| entry.number == *number) else { return Ok(()) };
            (entry.ended, entry.outcome) = (Some(now(cluster)), Some(outcome(result).into()));
            history.write().await
        };
        // The Lease is free by now, so the next run may be adding its entry.
        let write = async {
            match write().await {
                Err(Error::Request { source, .. }) if source.is_conflict() => write().await,
                result => result,
            }
        };
        in_time(write).await.err().map(|cause| format!("the history lacks how this run has ended: {cause}"))
    }
}

async fn in_time<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, String> {
    let result = timeout(PATIENCE, work).await.map_err(|_| format!("no answer within {}s", PATIENCE.as_secs()))?;
    result.map_err(|error| error.to_string())
}
