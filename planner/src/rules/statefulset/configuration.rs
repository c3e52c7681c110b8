//! Restarting a set's pods when the ConfigMaps and Secrets that they use change.
//!
//! The record notes each source's content. A checksum in the pod template would roll the set when it is first put there.

use std::collections::BTreeMap;

use serde_json::json;

use super::{Goal, Set};
use crate::k8s::json::digest;
use crate::k8s::object::Object;
use crate::k8s::request::Query;
use crate::k8s::secrets::{REDACTED, each_secret, redact};
use crate::rules::context::Context;
use crate::rules::objects::configuration::sources;
use crate::state::record::{Notes, Source};

impl Set {
    /// Notes the pods that have outlived their configuration. Returns whether a change that is still to be written
    /// will outdate them all.
    pub(super) fn follow_configuration(&self, notes: &mut Notes, cx: &mut Context<'_>) -> bool {
        let Goal::Match(manifest) = &self.goal else { return false };
        let recorded = std::mem::take(&mut notes.sources);
        if !self.policy.restart_on_config_change {
            notes.misconfigured.clear();
            return false;
        }
        let (mut present, mut will_change) = (BTreeMap::new(), false);
        for id in sources(manifest) {
            let (known, planned) = (recorded.get(&id.key()), cx.desired.objects.get(&id));
            if planned.is_none() {
                cx.want(Query::one(&id));
            }
            let live = cx.observed.get(&id).filter(|live| !live.is_terminating());
            let now = live.and_then(|live| source(live, known));
            let differs = |now: &Source| known.is_some_and(|known| known.digest != now.digest);
            if now.as_ref().is_some_and(differs) {
                notes.misconfigured.extend(self.members.values().map(|member| member.pod.uid().to_owned()));
            }
            let new = planned.filter(|_| live.is_none() && known.is_some()).and_then(|it| source(it, None));
            will_change |= cx.changing_configuration.contains(&id) || new.as_ref().is_some_and(differs);
            present.extend(now.or(known.cloned()).map(|source| (id.key(), source)));
        }
        notes.sources = present;
        will_change
    }
}

/// `None` if a snapshot has hidden its values.
fn source(object: &Object, known: Option<&Source>) -> Option<Source> {
    let (mut has_secret, mut is_redacted) = (false, false);
    each_secret(&mut object.json().clone(), &mut |place, value| {
        has_secret |= place.starts_with("/data/");
        is_redacted |= value.as_str().is_some_and(|text| text.starts_with(REDACTED));
    });
    let data = json!([object.json()["data"], object.json()["binaryData"]]);
    if !has_secret {
        return Some(Source { digest: digest(&data), version: None });
    }
    let version = object.metadata()["resourceVersion"].as_str().map(String::from);
    match known {
        Some(known) if version.is_some() && known.version == version => Some(known.clone()),
        _ => (!is_redacted).then(|| Source { digest: redact(&data, &object.id().key()), version }),
    }
}
