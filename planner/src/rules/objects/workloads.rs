//! The objects that keep pods running: StatefulSets, Deployments and DaemonSets.

use serde_json::Value;

use crate::k8s::object::{DAEMON_SET, DEPLOYMENT, Kind, Object, SET};
use crate::rules::view::View;

pub(crate) const KINDS: [Kind; 3] = [SET, DEPLOYMENT, DAEMON_SET];

/// The labels that its pods get.
pub(crate) fn labels(workload: &Object) -> &Value {
    &workload.spec()["template"]["metadata"]["labels"]
}

pub(crate) fn pod_spec(workload: &Object) -> &Value {
    &workload.spec()["template"]["spec"]
}

pub(crate) fn manifests<'a>(namespace: &str, view: &View<'a>) -> impl Iterator<Item = &'a Object> {
    KINDS.into_iter().flat_map(move |kind| view.desired.manifests_of(kind, namespace))
}
