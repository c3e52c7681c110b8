//! Restarting a set's pods when the ConfigMaps and Secrets that they use change.
//!
//! The record notes each source's content. A checksum in the pod template would roll the set when it is first put there.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::Set;
use crate::k8s::json::{Json, digest};
use crate::k8s::object::Object;
use crate::k8s::pod::container_statuses;
use crate::k8s::request::Query;
use crate::k8s::secrets::{REDACTED, each_secret, redact};
use crate::rules::objects::configuration::sources;
use crate::rules::view::View;
use crate::state::record::{Notes, Source, StartedOn};

/// The notes, with the pods that have outlived their configuration. And the UIDs of the pods that will have, once all
/// changes have been written.
pub(super) fn follow(set: &Set, mut notes: Notes, view: &View<'_>) -> (Notes, BTreeSet<String>) {
    let Some(manifest) = set.spec.manifest() else {
        let misconfigured = notes.misconfigured.clone();
        return (notes, misconfigured);
    };
    let recorded = std::mem::take(&mut notes.sources);
    if !set.policy.restart_on_config_change {
        return (Notes { misconfigured: BTreeSet::new(), started_on: Vec::new(), ..notes }, BTreeSet::new());
    }
    let uids = || set.members.all().map(|member| member.pod.uid().to_owned());
    // The digests that sources will have, where those are still to be written.
    let mut coming = BTreeMap::new();
    for id in sources(manifest) {
        let (known, planned) = (recorded.get(&id.key()), view.desired.objects.get(&id));
        if planned.is_none() {
            view.want(Query::one(&id));
        }
        let differs = |now: &Source| known.is_some_and(|known| known.digest != now.digest);
        let live = view.observed.get(&id).filter(|live| !live.is_terminating());
        let now = live.and_then(|live| source(live, known));
        if now.as_ref().is_some_and(differs) {
            notes.misconfigured.extend(uids());
        }
        let is_changing = view.earlier.changing_configuration.contains(&id);
        if is_changing || (live.is_none() && known.is_some()) {
            let next = planned.and_then(|planned| source(planned, None));
            if is_changing || next.as_ref().is_some_and(differs) {
                coming.insert(id.key(), next.map(|next| next.digest).unwrap_or_default());
            }
        }
        if let Some(source) = now.or(known.cloned()) {
            notes.sources.insert(id.key(), source);
        }
    }
    let will_change = !coming.is_empty();
    let spared = spare_pods(set, &mut notes, coming);
    let outdated = uids().filter(|uid| (will_change || notes.misconfigured.contains(uid)) && !spared.contains(uid));
    let outdated = outdated.collect();
    (notes, outdated)
}

/// Keeps [`Notes::started_on`], and returns the pods that started on just what the sources are to hold.
///
/// It is known only before a change of our own. A pod may have started at any time after someone else's.
fn spare_pods(set: &Set, notes: &mut Notes, coming: BTreeMap<String, String>) -> BTreeSet<String> {
    if coming.is_empty() && notes.started_on.is_empty() {
        return BTreeSet::new();
    }
    let restarts =
        |pod: &Object| container_statuses(pod).map(|it| it["restartCount"].int()).fold(0, i64::saturating_add);
    let running = set.members.all().filter(|member| member.is_running());
    let mut pods: BTreeMap<_, _> = running.map(|member| (member.pod.uid().to_owned(), restarts(&member.pod))).collect();
    for group in &mut notes.started_on {
        group.pods.retain(|uid, restarts| pods.remove(uid) == Some(*restarts));
    }
    let mut sources: BTreeMap<_, _> = notes.sources.iter().map(|(key, it)| (key.clone(), it.digest.clone())).collect();
    let will_change = !coming.is_empty();
    if will_change {
        pods.retain(|uid, _| !notes.misconfigured.contains(uid));
        notes.started_on.push(StartedOn { sources: sources.clone(), pods });
        sources.extend(coming);
    }
    let back = notes.started_on.iter().filter(|group| group.sources == sources);
    let spared: BTreeSet<_> = back.flat_map(|group| group.pods.keys().cloned()).collect();
    if !will_change {
        notes.misconfigured.retain(|uid| !spared.contains(uid));
    }
    notes.started_on.retain(|group| !group.pods.is_empty() && (will_change || group.sources != sources));
    spared
}

/// `None` if a snapshot has hidden its values.
fn source(object: &Object, known: Option<&Source>) -> Option<Source> {
    let (mut has_secret, mut is_redacted) = (false, false);
    each_secret(&mut object.body().clone(), &mut |place, value| {
        has_secret |= place.starts_with("/data/");
        is_redacted |= value.as_str().is_some_and(|text| text.starts_with(REDACTED));
    });
    let data = json!([object.body()["data"], object.body()["binaryData"]]);
    if !has_secret {
        return Some(Source { digest: digest(&data), version: None });
    }
    let version = object.metadata()["resourceVersion"].as_str().map(String::from);
    if let Some(known) = known.filter(|known| version.is_some() && known.version == version) {
        return Some(known.clone());
    }
    (!is_redacted).then(|| Source { digest: redact(&data, &object.id().key()), version })
}
