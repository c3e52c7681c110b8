//! Who has changed an application, when, and how it ended. Nothing is decided on it, so a failure to keep it stops no run.
//!
//! The entries are in one ConfigMap, and each revision of the manifests is in a Secret. The record owns them all.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stsplan_planner::seam::{self, Revision};
use stsplan_planner::{ApiError, App, Object, ObjectRef, Request, Verb};

use crate::cluster::{Cluster, get, patiently};
use crate::error::Error;

const FORMAT_VERSION: u32 = 1;
const MOST_ENTRIES: usize = 20;
/// What a Secret can hold, in base64.
const LARGEST_REVISION: usize = (1 << 20) / 3 * 4;
const ENTRIES_KEY: &str = "history.json";
const REVISION_KEY: &str = "manifests.json.gz";
const HISTORY_LABEL: &str = "stsplan.dev/history";

/// One run that had something to write.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Entry {
    /// It counts up from 1.
    pub number: u64,
    /// Such as `apply` or `undo to 3`.
    pub command: String,
    /// The Kubernetes user, if the server says.
    pub user: Option<String>,
    /// The account, the machine and the process.
    pub holder: String,
    /// In RFC 3339.
    pub started: String,
    /// `None` while it runs, and if it was killed.
    pub ended: Option<String>,
    /// As `ended`.
    pub outcome: Option<String>,
    /// Its plan's headline.
    pub summary: String,
    /// The objects that its plan changes.
    pub targets: Vec<String>,
    /// It stands for the manifests that it applied, if they are kept.
    pub revision: Option<String>,
    /// Whether it applied manifests at all.
    pub has_manifests: bool,
}

impl Entry {
    pub(super) const DONE: &str = "done";

    /// Whether it has converged.
    pub fn is_done(&self) -> bool {
        self.outcome.as_deref() == Some(Self::DONE)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    format_version: u32,
    entries: Vec<Entry>,
}

/// The history of one application, as it was read.
pub struct History<'a, C> {
    cluster: &'a C,
    app: App,
    record_uid: String,
    stored: Option<Object>,
    /// The oldest comes first.
    pub entries: Vec<Entry>,
}

fn failed(action: &str, id: &ObjectRef) -> impl FnOnce(ApiError) -> Error {
    let action = format!("{action} {id}");
    |source| Error::Request { action, source }
}

fn entries_id(app: &App) -> ObjectRef {
    ObjectRef::new("v1", "ConfigMap", app.namespace(), format!("stsplan-history.{}", app.name()))
}

impl<'a, C: Cluster> History<'a, C> {
    pub(super) async fn read(cluster: &'a C, app: &App, record_uid: &str) -> Result<Self, Error> {
        let id = entries_id(app);
        let stored = patiently(|| get(cluster, &id)).await.map_err(failed("read", &id))?;
        // One of an earlier application of this name may not have been collected yet.
        let own = stored.as_ref().filter(|it| it.json()["metadata"]["ownerReferences"][0]["uid"] == record_uid);
        let entries = match own.map(|it| serde_json::from_str(it.json()["data"][ENTRIES_KEY].as_str().unwrap_or(""))) {
            None => Vec::new(),
            Some(Ok(Stored { format_version: FORMAT_VERSION, entries })) => entries,
            Some(_) => {
                let cause = "it has been edited, or is a later release's; delete it to start a new history";
                return Err(failed("read", &id)(ApiError::new(422, cause)));
            }
        };
        Ok(Self { cluster, app: app.clone(), record_uid: record_uid.into(), stored, entries })
    }

    fn revision_id(&self, revision: &str) -> ObjectRef {
        ObjectRef::new(
            "v1",
            "Secret",
            self.app.namespace(),
            format!("stsplan-manifests.{}.{revision}", self.app.name()),
        )
    }

    /// The manifests that an entry's `revision` stands for.
    pub async fn revision(&self, revision: &str) -> Result<Revision, Error> {
        let id = self.revision_id(revision);
        let secret = patiently(|| get(self.cluster, &id)).await.map_err(failed("read", &id))?;
        let secret = secret.ok_or_else(|| failed("read", &id)(ApiError::new(404, "it has been deleted")))?;
        let json = secret.json()["data"][REVISION_KEY].as_str().and_then(seam::decompressed);
        let intact = json.and_then(Revision::read).filter(|it| self.name_of(it) == revision);
        intact.ok_or_else(|| failed("read", &id)(ApiError::new(422, "it has been edited, or is a later release's")))
    }

    fn name_of(&self, revision: &Revision) -> String {
        revision.digest(&self.app, &self.record_uid).chars().rev().take(16).collect()
    }

    fn metadata(&self, id: &ObjectRef) -> Value {
        let record = seam::record_of(&self.app);
        let owner = json!({"apiVersion": "v1", "kind": record.kind, "name": record.name, "uid": self.record_uid});
        let labels = json!({HISTORY_LABEL: self.app.name()});
        json!({"name": id.name, "namespace": id.namespace, "labels": labels, "ownerReferences": [owner]})
    }

    fn creation(&self, id: &ObjectRef, data: Value) -> Request {
        let body = json!({"apiVersion": "v1", "kind": id.kind, "metadata": self.metadata(id), "data": data});
        Request::new(Verb::Create, id.clone(), body)
    }

    /// Returns the name for an entry's `revision`.
    pub(super) async fn keep(&self, revision: &Revision) -> Result<String, Error> {
        let name = self.name_of(revision);
        let (id, data) = (self.revision_id(&name), seam::compressed(&json!(revision)));
        if data.len() > LARGEST_REVISION {
            return Err(failed("write", &id)(ApiError::new(413, "the manifests take over 1 MiB, even in gzip")));
        }
        match self.cluster.send(&self.creation(&id, json!({REVISION_KEY: data}))).await {
            Err(error) if error.code != 409 => Err(failed("write", &id)(error)),
            _ => Ok(name),
        }
    }

    /// Returns its number.
    pub(super) fn add(&mut self, entry: Entry) -> u64 {
        let number = self.entries.last().map_or(1, |last| last.number.saturating_add(1));
        self.entries.push(Entry { number, ..entry });
        number
    }

    /// Drops the oldest entries, and the revisions that only they had.
    pub(super) async fn write(mut self) -> Result<(), Error> {
        let dropped = self.drop_the_oldest();
        let (id, stored) =
            (entries_id(&self.app), Stored { format_version: FORMAT_VERSION, entries: self.entries.clone() });
        let data = json!({ENTRIES_KEY: json!(stored).to_string()});
        let request = match &self.stored {
            Some(stored) => Request::patch(stored, json!({"metadata": self.metadata(&id), "data": data})),
            None => self.creation(&id, data),
        };
        self.cluster.send(&request).await.map_err(failed("write", &id))?;
        for revision in dropped {
            // One that is missed goes with the record.
            let _ = self.cluster.send(&Request::new(Verb::Delete, self.revision_id(&revision), json!({}))).await;
        }
        Ok(())
    }

    fn drop_the_oldest(&mut self) -> BTreeSet<String> {
        // However many restarts or failed tries follow, an undo still has somewhere to go.
        let spared = [self.current(), self.before_the_current()].map(|entry| entry.map(|it| it.number));
        let excess = self.entries.len().saturating_sub(MOST_ENTRIES);
        let dropped = self.entries.extract_if(.., |entry| !spared.contains(&Some(entry.number))).take(excess);
        let mut revisions: BTreeSet<_> = dropped.filter_map(|entry| entry.revision).collect();
        revisions.retain(|revision| self.entries.iter().all(|entry| entry.revision.as_ref() != Some(revision)));
        revisions
    }

    /// The last entry that has applied manifests, whether or not it has converged.
    pub fn current(&self) -> Option<&Entry> {
        self.entries.iter().rfind(|entry| entry.has_manifests)
    }

    /// A command that has stopped short since the manifests converged, such as a `restart` that has halted.
    pub fn setback_without_manifests(&self) -> Option<&Entry> {
        let current = self.current().filter(|entry| entry.is_done())?;
        self.entries.iter().rfind(|entry| entry.number > current.number && !entry.is_done())
    }

    /// The last entry that has converged on other manifests than those.
    pub fn before_the_current(&self) -> Option<&Entry> {
        let current = &self.current()?.revision;
        self.entries.iter().rfind(|entry| entry.is_done() && entry.revision.is_some() && entry.revision != *current)
    }
}
