//! The pod that copies a member's files. `copy.sh` says how it does that.
//!
//! Its init container copies while the member runs. Its main container then waits for an annotation, which says that the
//! member has stopped, and makes the last pass. The member's pod owns it: if that is replaced by anyone else, the copier
//! goes too, and can't keep a volume attached to the wrong node.

use serde_json::{Value, json};

use super::super::{Set, outages};
use super::scene::Claims;
use super::{checks, names};
use crate::k8s::json::Json;
use crate::k8s::object::Object;
use crate::k8s::pod::{claim_names, container_statuses, has_ended, why_not_ready};
use crate::k8s::request::{Request, Verb};
use crate::k8s::volume::Volume;
use crate::plan::waits::{Blocker, Copying, Wait};
use crate::rules::view::{Verdict, View};
use crate::state::procedures::{COPIER_ANNOTATION, FIRST_PASS, GO_ANNOTATION, LAST_PASS, Method, Move};

const SCRIPT: &str = include_str!("copy.sh");
const USUAL_IMAGE: &str = "busybox:1.37";

pub(super) enum Copier {
    /// With the pod to make.
    Absent(Value),
    /// None can be made, or used, for now.
    Blocked(Blocker),
    /// The server's words.
    Rejected(String),
    /// It is for another move, another pod or another scratch claim.
    Stale(Object),
    /// It is starting, or on its first pass.
    Busy(Object),
    /// It waits for the member to stop.
    Ready(Object),
    Finishing(Object),
    Verified(Object),
    Failed(Object, String),
}

impl Copier {
    pub fn observe(set: &Set, record: &Move, member: Option<&Object>, claims: &[Claims], view: &View<'_>) -> Self {
        let id = names::copier(set, record);
        let Some(pod) = view.observed.get(&id).cloned() else {
            return match member {
                Some(member) if record.method != Method::Empty && record.switching_under.is_none() => {
                    Self::admitted(set, record, member, view)
                }
                Some(_) | None => Self::Blocked(outages::missing(set, record.member)),
            };
        };
        let Some(purpose) = pod.annotation(COPIER_ANNOTATION) else { return Self::Blocked(Wait::NameTaken.on(&id)) };
        if pod.is_terminating() {
            return Self::Blocked(Wait::PodTerminating.on(&id));
        }
        // A node that is short of room, or shuts down, says nothing of the copy.
        if purpose != purpose_of(record) || pod.condition("DisruptionTarget").is_some() {
            return Self::Stale(pod);
        }
        if let Some(why) = failure(&pod) {
            return Self::Failed(pod, why);
        }
        let has_sources = record.claims.iter().all(|moved| claim_names(&pod).any(|name| name == names::claim(moved)));
        let has_targets = record.method == Method::Measure
            || claims.iter().all(|claims| claims.scratch.as_ref().is_some_and(|scratch| !scratch.is_terminating()));
        if !member.is_some_and(|member| pod.is_owned_by(member) && (has_sources || !has_ended(member))) || !has_targets
        {
            return Self::Stale(pod);
        }
        match (state_of(&pod, LAST_PASS), pod.annotation(GO_ANNOTATION)) {
            (state, _) if state["terminated"].is_object() => Self::Verified(pod),
            (state, None) if state["running"].is_object() && record.method == Method::Copy => Self::Ready(pod),
            (_, Some(_)) => Self::Finishing(pod),
            (_, None) => Self::Busy(pod),
        }
    }

    /// As root if the namespace allows that, which can keep any owner. If not, as the member itself.
    fn admitted(set: &Set, record: &Move, member: &Object, view: &View<'_>) -> Self {
        let (id, mut rejection) = (names::copier(set, record), String::new());
        for as_root in [true, false] {
            let body = manifest(set, record, member, as_root, view);
            match view.dry_run(Request::new(Verb::Create, id.clone(), body.clone()), None) {
                Verdict::Accepted(_) | Verdict::Unknown => return Self::Absent(body),
                Verdict::Failed(error) => return Self::Blocked(Wait::CopierPending(view.quote(error)).on(&id)),
                Verdict::Rejected(error) => rejection = view.quote(error),
            }
        }
        Self::Rejected(rejection)
    }

    pub fn live_pod(&self) -> Option<&Object> {
        match self {
            Self::Absent(_) | Self::Blocked(_) | Self::Rejected(_) => None,
            Self::Stale(pod) | Self::Busy(pod) | Self::Ready(pod) | Self::Finishing(pod) => Some(pod),
            Self::Verified(pod) | Self::Failed(pod, _) => Some(pod),
        }
    }

    pub fn has_first_pass(&self) -> bool {
        matches!(self, Self::Ready(_) | Self::Finishing(_) | Self::Verified(_))
    }

    pub fn has_ended_well(&self) -> bool {
        matches!(self, Self::Verified(_))
    }
}

fn purpose_of(record: &Move) -> String {
    format!("{} {}", if record.method == Method::Measure { "measure" } else { "copy" }, names::digest(record))
}

fn state_of<'a>(pod: &'a Object, container: &str) -> &'a Value {
    container_statuses(pod).find(|status| status["name"] == container).map_or(&Value::Null, |status| &status["state"])
}

fn failure(pod: &Object) -> Option<String> {
    let ends = [FIRST_PASS, LAST_PASS].map(|container| &state_of(pod, container)["terminated"]);
    let end = ends.into_iter().find(|end| end["exitCode"].int() != 0);
    let end = end.or((pod.status()["phase"] == "Failed" && !ends[1].is_object()).then(|| pod.status()))?;
    let mut words = [&end["message"], &end["reason"]].into_iter().filter_map(|text| text.text().trim().lines().last());
    Some(words.next().unwrap_or("its pod has failed").into())
}

/// The wait for a copier that is at work, or about to be.
pub(super) fn wait(pod: &Object, record: &Move) -> Blocker {
    let what = match [FIRST_PASS, LAST_PASS].map(|container| state_of(pod, container)["running"].is_object()) {
        [true, _] => Copying::FirstPass,
        [_, true] if record.method == Method::Measure => Copying::Measuring,
        [_, true] => Copying::LastPass,
        [false, false] => return Wait::CopierPending(why_not_ready(pod)).on(pod.id()),
    };
    Wait::Copying(what).on(pod.id())
}

fn manifest(set: &Set, record: &Move, member: &Object, as_root: bool, view: &View<'_>) -> Value {
    let is_stopped = has_ended(member) && member.is_terminating();
    let has_sources = is_stopped || !checks::is_exclusive(set, record, view);
    let go = json!([{"path": "go", "fieldRef": {"fieldPath": format!("metadata.annotations['{GO_ANNOTATION}']")}}]);
    let mut volumes =
        vec![json!({"name": "work", "emptyDir": {}}), json!({"name": "signal", "downwardAPI": {"items": go}})];
    let mut mounts: Vec<_> =
        ["work", "signal"].map(|name| json!({"name": name, "mountPath": format!("/copy/{name}")})).into();
    let mut arguments = Vec::new();
    for (index, moved) in record.claims.iter().enumerate() {
        let source = has_sources.then(|| ("old", names::claim(moved).to_owned()));
        let target = (record.method == Method::Copy).then(|| ("new", names::scratch(moved)));
        for (side, claim) in source.into_iter().chain(target) {
            let (name, path) = (format!("{side}-{index}"), format!("/copy/{side}/{}", names::claim(moved)));
            volumes.push(json!({"name": name, "persistentVolumeClaim": {"claimName": claim}}));
            mounts.push(json!({"name": name, "mountPath": path, "readOnly": side == "old"}));
        }
        let kibibytes = Volume::parse(&moved.successor).size.map_or(0, |size| size.bytes() / 1024);
        arguments.push(format!("{}:{kibibytes}", names::claim(moved)));
    }
    let (pod_security, security) = security_contexts(set, member, as_root);
    // The kubelet turns `$$` into `$`.
    let script = SCRIPT.replace('$', "$$");
    let container = |name: &str, mode: &str| {
        json!({
            "name": name, "image": set.policy.claims.copy_image.as_deref().unwrap_or(USUAL_IMAGE),
            "command": ["sh", "-c", script, "copy", mode], "args": arguments, "workingDir": "/copy",
            "terminationMessagePath": "/copy/message", "terminationMessagePolicy": "FallbackToLogsOnError",
            "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "2", "memory": "1Gi"}},
            "securityContext": security, "volumeMounts": mounts,
        })
    };
    let mut pod = names::copier(set, record).skeleton();
    let owner =
        json!({"apiVersion": "v1", "kind": "Pod", "name": member.id().name, "uid": member.uid(), "controller": true});
    pod.put(&["metadata", "ownerReferences"], json!([owner]));
    pod.put(&["metadata", "labels", "sidecar.istio.io/inject"], "false");
    pod.put(
        &["metadata", "annotations"],
        json!({COPIER_ANNOTATION: purpose_of(record), "linkerd.io/inject": "disabled"}),
    );
    pod["spec"] = json!({
        "restartPolicy": "Never", "terminationGracePeriodSeconds": 1, "automountServiceAccountToken": false,
        "enableServiceLinks": false, "securityContext": pod_security, "volumes": volumes,
        "containers": [container(LAST_PASS, if record.method == Method::Measure { "measure" } else { "last" })],
    });
    if record.method == Method::Copy {
        pod.put(&["spec", "initContainers"], json!([container(FIRST_PASS, "first")]));
    }
    place_beside(member, &mut pod["spec"]);
    pod
}

/// On the member's node, where its volumes are attached. It goes by way of the scheduler, which is what has a volume of
/// a `WaitForFirstConsumer` class made in that zone.
fn place_beside(member: &Object, spec: &mut Value) {
    for field in ["serviceAccountName", "imagePullSecrets", "nodeSelector", "hostUsers"] {
        spec.put(&[field], member.spec()[field].clone());
    }
    let cordon = json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists", "effect": "NoSchedule"});
    spec.put(&["tolerations"], member.spec()["tolerations"].items().iter().cloned().chain([cordon]).collect::<Value>());
    let affinity = match member.spec()["nodeName"].as_str() {
        Some(node) => {
            let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
            json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}})
        }
        None => member.spec()["affinity"]["nodeAffinity"].clone(),
    };
    spec.put(&["affinity", "nodeAffinity"], affinity);
}

/// The pod's, and each container's. The root's passes the Pod Security level `baseline`, and the other `restricted`.
fn security_contexts(set: &Set, member: &Object, as_root: bool) -> (Value, Value) {
    let mut containers = member.spec()["containers"].items().iter();
    let main = containers.find(|it| it["name"].as_str() == set.spec.current.container.as_deref());
    let own = |field: &str| {
        let of_container = main.and_then(|container| container["securityContext"].get(field));
        of_container.unwrap_or(&member.spec()["securityContext"][field]).clone()
    };
    let mut pod = json!({"seccompProfile": {"type": "RuntimeDefault"}});
    let mut container =
        json!({"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}});
    // With another level, the runtime would relabel the volume away from the member.
    pod.put(&["seLinuxOptions"], own("seLinuxOptions"));
    if as_root {
        pod.put(&["runAsUser"], 0);
        container.put(&["capabilities", "add"], json!(["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "MKNOD"]));
        return (pod, container);
    }
    let mut statuses = container_statuses(member);
    let status = statuses.find(|status| status["name"].as_str() == set.spec.current.container.as_deref());
    for (field, reported) in [("runAsUser", "uid"), ("runAsGroup", "gid")] {
        let of_image = || status.map(|status| status["user"]["linux"][reported].clone());
        pod.put(&[field], Some(own(field)).filter(|id| !id.is_null()).or_else(of_image));
    }
    for field in ["fsGroup", "supplementalGroups"] {
        pod.put(&[field], own(field));
    }
    pod.put(&["runAsNonRoot"], true);
    // Otherwise the kubelet would change the modes of the member's files under it.
    pod.put(&["fsGroupChangePolicy"], "OnRootMismatch");
    (pod, container)
}
