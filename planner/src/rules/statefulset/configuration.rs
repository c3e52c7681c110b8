//! Restarting a set's pods when the ConfigMaps and Secrets that they use change.
//!
//! The record notes each source's content. A checksum in the pod template would roll the set when it is first put there.

use serde_json::json;

use super::Set;
use crate::k8s::json::digest;
use crate::k8s::object::Object;
use crate::k8s::request::Query;
use crate::k8s::secrets::{REDACTED, each_secret, redact};
use crate::rules::objects::configuration::sources;
use crate::rules::view::View;
use crate::state::record::{Notes, Source};

/// The notes, with the pods that have outlived their configuration. And whether a change that is still to be written
/// will outdate them all.
pub(super) fn follow(set: &Set, mut notes: Notes, view: &View<'_>) -> (Notes, bool) {
    let Some(manifest) = set.spec.manifest() else { return (notes, false) };
    let recorded = std::mem::take(&mut notes.sources);
    if !set.policy.restart_on_config_change {
        notes.misconfigured.clear();
        return (notes, false);
    }
    let mut will_change = false;
    for id in sources(manifest) {
        let (known, planned) = (recorded.get(&id.key()), view.desired.objects.get(&id));
        if planned.is_none() {
            view.want(Query::one(&id));
        }
        let differs = |now: &Source| known.is_some_and(|known| known.digest != now.digest);
        let live = view.observed.get(&id).filter(|live| !live.is_terminating());
        let now = live.and_then(|live| source(live, known));
        if now.as_ref().is_some_and(differs) {
            notes.misconfigured.extend(set.members.all().map(|member| member.pod.uid().to_owned()));
        }
        if let (None, Some(_), Some(planned)) = (live, known, planned) {
            will_change |= source(planned, None).as_ref().is_some_and(differs);
        }
        will_change |= view.earlier.changing_configuration.contains(&id);
        if let Some(source) = now.or(known.cloned()) {
            notes.sources.insert(id.key(), source);
        }
    }
    (notes, will_change)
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
