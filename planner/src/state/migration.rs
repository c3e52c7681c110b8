//! Opens records of earlier format versions.

use serde::Deserialize;
use serde_json::Value;

use super::procedures::{Begun, Procedure, Procedures, Recreate, Stage, UnderWay};
use super::record::{Notes, Record};
use crate::k8s::error::Flaw;
use crate::k8s::json::Json;
use crate::k8s::ordinal::Ordinal;
use crate::k8s::reader::read;

/// The field `owed` of a set's notes in version 1.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Version1Hooks {
    resumptions: Vec<Ordinal>,
    departures: Vec<Ordinal>,
    rebalance: bool,
}

/// Version 1 has a field for each thing that can be left unfinished, and no UIDs but the recreated object's.
pub(super) fn from_version_1(mut json: Value) -> Result<Record, Flaw> {
    let old = json.remove(&["recreating"]).filter(|old| !old.is_null());
    let mut procedures =
        Procedures { recreate: old.map(|old| Recreate { stage: Stage::Delete, old }), ..Procedures::default() };
    for (key, notes) in json.get_mut("notes").and_then(Value::as_object_mut).into_iter().flatten() {
        let Some(hooks) = notes.remove(&["owed"]) else { continue };
        let hooks = read(&hooks, false).map_err(|flaw| flaw.under("owed").under(key).under("notes"))?;
        procedures.members.insert(key.clone(), under_way(hooks));
    }
    let mut record: Record = read(&json, false)?;
    record.notes.retain(|_, notes| *notes != Notes::default());
    Ok(Record { procedures, ..record })
}

fn under_way(Version1Hooks { resumptions, departures, rebalance }: Version1Hooks) -> UnderWay {
    let mut under_way = UnderWay::default();
    let mut add = |procedure, stage, member| under_way.add(Begun { procedure, stage, member, uid: None });
    for member in resumptions {
        let procedure = if departures.contains(&member) { Procedure::Leave } else { Procedure::Restart };
        add(procedure, Stage::Handover, Some(member));
    }
    for member in departures {
        add(Procedure::Leave, Stage::Drain, Some(member));
    }
    if rebalance {
        add(Procedure::Join, Stage::Join, None);
    }
    under_way
}
