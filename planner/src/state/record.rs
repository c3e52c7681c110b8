//! The application's record: its inventory and its unfinished intents, in one ConfigMap.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::observed::Observed;
use super::procedures::Procedures;
use super::roll::Roll;
use super::{gzip, migration};
use crate::input::desired::Replacements;
use crate::input::orders::Resize;
use crate::k8s::json::{Json, overlay};
use crate::k8s::object::{Object, ObjectRef};
use crate::k8s::ordinal::Ordinal;
use crate::k8s::reader::read;
use crate::k8s::request::{Request, Verb};
use crate::k8s::statefulset::Shape;
use crate::policy::app::App;
use crate::policy::stored::StoredPolicy;

/// Version 2 differs from 1 only in how it keeps the procedures that are under way. Version 3 compresses its bulk.
const FORMAT_VERSION: i64 = 3;
/// Half of what a ConfigMap can hold.
const LARGEST_PLAIN: usize = 512 << 10;
const BULK: [&str; 2] = ["inventory", "notes"];
/// On the record: who has paused the application, and when. It is no part of the data, so it takes no Lease to set it.
/// A run that has not seen it fails to swap the record, and so starts nothing more.
pub(crate) const PAUSED_ANNOTATION: &str = "stsplan.dev/paused";
/// On the record: the step that its last writer was about to take.
pub const PROGRESS_ANNOTATION: &str = "stsplan.dev/progress";
/// On the record: its application's name.
pub const RECORD_LABEL: &str = "stsplan.dev/record";
/// On a guard's record too. Its sets have no label of ours, so this is how they are traced to it.
pub(crate) const GUARD_LABEL: &str = "stsplan.dev/guard";
pub(crate) const RECORD_KEY: &str = "record.json";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Record {
    /// Rises before each round of writes. An executor that acts on an old observation then fails to swap the record.
    pub serial: u64,
    /// The UID of the resource that describes the application, if one does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance: Option<String>,
    /// Written ahead of the objects. Only what is here, and still carries our label, is ever pruned.
    pub inventory: BTreeSet<ObjectRef>,
    #[serde(skip_serializing_if = "Procedures::is_empty")]
    pub procedures: Procedures,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub notes: BTreeMap<String, Notes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<Release>,
    /// What an unfinished `replace` has set out to do, so that to run it again replaces no member twice.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub replacing: Replacements,
    /// What an unfinished `resize` has set out to do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resize: Option<Resize>,
    #[serde(skip_serializing_if = "Roll::is_empty")]
    pub roll: Roll,
    /// It is for one command on a set that is nobody's application, and is deleted at its end.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_temporary: bool,
    #[serde(rename = "terms", skip_serializing_if = "Option::is_none")]
    pub policy: Option<StoredPolicy>,
    /// What a later release has added. It is written back as it is.
    #[serde(flatten)]
    pub later_fields: BTreeMap<String, Value>,
}

/// Why the ConfigMap in the record's place can't be used.
#[derive(Clone)]
pub(crate) enum Unreadable {
    Damaged(String),
    /// A later release has written a policy or a procedure that this one could not honour.
    Newer {
        place: String,
        name: String,
    },
}

/// What has to be remembered about one object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Notes {
    /// We have sent its creation and not seen it yet. It stays in the inventory, as that write may still land.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_awaited: bool,
    /// The digest of a Job's manifest that has run to completion, so that its removal doesn't run it again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completed: Option<String>,
    /// For each claim template, the sizes that we grew it from. Going back to one is a rollback, not a shrink.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub grown_from: BTreeMap<String, BTreeSet<String>>,
    /// The claim templates that a set has had. A member that leaves has those claims retired too.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub former_templates: BTreeSet<String>,
    /// The UIDs of pods that `restart` has yet to replace.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub restart: BTreeSet<String>,
    /// Pods that were made by an earlier set of another shape.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inherited: Vec<Inherited>,
    /// For each claim that waits for a restart, the UID of the pod that was using it. Its successor is left alone.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub resizing: BTreeMap<String, String>,
    /// The ConfigMaps and Secrets that a set restarts for, as they were last seen.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub sources: BTreeMap<String, Source>,
    /// The UIDs of pods that were there when one of those changed.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub misconfigured: BTreeSet<String>,
    /// The configuration that pods had when we set out to change it. If it is put back, they need no restart.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub started_on: Vec<StartedOn>,
    /// The UIDs of claims that had never been bound when their template changed.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unbound: BTreeSet<String>,
    /// The UIDs of claims that have to move for a reason that only their template's change has shown.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub moving: BTreeSet<String>,
    /// A digest of each copy that is still to come, and has been found to fit.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub measured: BTreeSet<String>,
    /// By the UID of each pod that may have been resized in place, since when its node has been waited for.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub resized: BTreeMap<String, Option<i64>>,
    /// Revisions that have a set's template in another spelling, so that its controller may not take them back.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub respelled: BTreeSet<String>,
    /// The ordinals that a set had when it was last seen, where there is more to a departure than the scale-down.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub members: BTreeSet<Ordinal>,
    /// By the UID of each pod that someone else is about to evict, the time after which that counts as given up.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub evictions: BTreeMap<String, i64>,
    /// The `updateStrategy` of a set's manifest, as of its last change. While its roll is held, the set has another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub strategy: Option<Value>,
    /// When we last changed the data of a ConfigMap or a Secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed_at: Option<i64>,
    /// A Service keeps its old selector until its pods have been replaced.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub holds_selector: bool,
    /// The pull secrets of a ServiceAccount that are from our manifests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_secrets: Option<BTreeSet<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bootstrap: Option<Bootstrap>,
    /// Where nothing checks a returning member's data: the ordinals whose claims we would have retired, had they been
    /// drained. The first release retired none of these.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub undrained: BTreeSet<Ordinal>,
    #[serde(flatten)]
    pub later_fields: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Source {
    pub digest: String,
    /// Secret values get a slow hash, which is not worked out again for the same resourceVersion.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StartedOn {
    /// The digest of each source.
    pub sources: BTreeMap<String, String>,
    /// By the UID of each pod, how often its containers had restarted. One that restarts reads its sources again.
    pub pods: BTreeMap<String, i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Bootstrap {
    /// With the UID of a Job that was there before the sets were, and so is of an earlier cluster.
    #[serde(rename = "owed")]
    Due {
        leftover: Option<String>,
    },
    Done,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Inherited {
    pub shape: Shape,
    pub pods: BTreeSet<String>,
}

/// One install or upgrade, for manifests that have hooks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Release {
    pub number: u64,
    pub install: bool,
    pub finished: bool,
    pub manifests_digest: String,
    pub hooks_digest: String,
    pub hooks_done: BTreeSet<String>,
}

impl Record {
    pub fn read(app: &App, observed: &Observed) -> Result<Option<Self>, Unreadable> {
        let Some(stored) = observed.get(&app.record()) else { return Ok(None) };
        let mut value: Value = serde_json::from_str(stored.json()["data"][RECORD_KEY].text())
            .map_err(|_| Unreadable::Damaged(format!("its {RECORD_KEY} is missing or not JSON")))?;
        let version = value.remove(&["formatVersion"]).unwrap_or_default();
        let record = match version.int() {
            1 => migration::from_version_1(value),
            2 => read(&value, false),
            FORMAT_VERSION => {
                let bulk = value.remove(&["bulk"]).and_then(|bulk| gzip::decompressed(bulk.text()));
                let bulk =
                    bulk.ok_or_else(|| Unreadable::Damaged("it has been edited, and bulk is not valid".into()))?;
                overlay(&mut value, &bulk);
                read(&value, false)
            }
            _ => {
                let cause = format!("it has format version {version}, and this stsplan reads up to {FORMAT_VERSION}");
                return Err(Unreadable::Damaged(cause));
            }
        };
        record.map(Some).map_err(|flaw| match &flaw.unknown {
            Some(name) => Unreadable::Newer { place: flaw.place(), name: name.clone() },
            None => Unreadable::Damaged(format!("it has been edited, and {} is not valid", flaw.place())),
        })
    }

    /// Whether `restart` has pods left to replace.
    pub fn has_restarts_due(&self) -> bool {
        self.notes.values().any(|notes| !notes.restart.is_empty())
    }

    /// Forgets what commands have asked for. A roll of manifests keeps its canary, as it can still be resumed.
    pub fn give_up(&mut self) {
        if self.has_restarts_due() || !self.replacing.is_empty() {
            self.roll = Roll::default();
        }
        self.notes.values_mut().for_each(|notes| notes.restart.clear());
        (self.replacing, self.resize) = Default::default();
    }

    pub fn notes_on(&mut self, id: &ObjectRef) -> &mut Notes {
        self.notes.entry(id.key()).or_default()
    }

    /// Drops the notes that are empty, or are about objects that are gone. Procedures stay, as a set may come back on
    /// its claims.
    pub fn tidy(&mut self) {
        let members: BTreeSet<String> = self.inventory.iter().map(ObjectRef::key).collect();
        self.notes.retain(|key, notes| members.contains(key) && *notes != Notes::default());
        self.procedures.members.retain(|_, under_way| !under_way.is_empty());
    }

    /// The object that is being replaced.
    pub fn previous(&self) -> Option<Object> {
        Object::new(self.procedures.recreate.as_ref()?.old.clone())
    }

    /// A compare-and-swap against the record as it was observed.
    pub fn write(&self, app: &App, observed: &Observed) -> Request {
        let mut value = json!(self);
        // The oldest version that can hold it, so that an earlier release can still read an application at rest.
        value.put(&["formatVersion"], if self.procedures.is_empty() { 1 } else { 2 });
        let mut text = value.to_string();
        if text.len() > LARGEST_PLAIN {
            let bulk: Value = BULK.into_iter().filter_map(|field| Some((field, value.remove(&[field])?))).collect();
            overlay(&mut value, &json!({"formatVersion": FORMAT_VERSION, "bulk": gzip::compressed(&bulk)}));
            text = value.to_string();
        }
        let data = json!({RECORD_KEY: text});
        if let Some(stored) = observed.get(&app.record()) {
            return Request::patch(stored, json!({"data": data}));
        }
        let mut body = app.record().skeleton();
        body.put(&["metadata", "labels", RECORD_LABEL], app.name());
        body.put(&["data"], data);
        Request::new(Verb::Create, app.record(), body)
    }
}

/// The words of the pause that a person has set, if there is one.
pub(crate) fn pause_of<'a>(app: &App, observed: &'a Observed) -> Option<&'a str> {
    observed.get(&app.record())?.annotation(PAUSED_ANNOTATION)
}
