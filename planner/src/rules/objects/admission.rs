//! Whether the server would admit a workload's next pod. No running pod is taken down without that.
//!
//! Pod Security, quotas and webhooks judge pods and not their workloads. And before Kubernetes 1.34 the server stores a
//! StatefulSet whose pod spec is not valid.

use serde_json::{Value, json};

use crate::k8s::json::Json;
use crate::k8s::object::{Object, ObjectRef, POD};
use crate::k8s::pod::containers;
use crate::k8s::quantity::Quantity;
use crate::k8s::request::{ApiError, Request, Verb};
use crate::plan::notice::Finding;
use crate::plan::refusals::Refuse;
use crate::policy::Waiver;
use crate::rules::view::{Verdict, View};

/// The pod that a workload's controller would make.
pub(crate) struct NextPod<'a> {
    pub workload: &'a Object,
    pub name: String,
    pub template: Value,
    /// A running pod is taken down for it.
    pub is_needed: bool,
    /// The pod whose share of a quota it gets, if that is known.
    pub predecessor: Option<&'a Object>,
    /// The server is asked again whenever this changes.
    pub round: usize,
}

pub(crate) enum Admission {
    NoObjection,
    /// With why the server has given no verdict, though it was asked.
    Unchecked(String),
    Refused(Box<Finding>),
}

impl NextPod<'_> {
    pub fn admission(&self, view: &View<'_>) -> Admission {
        let (id, request) = (self.workload.id(), self.request());
        let error = match view.dry_run_once(format!("{} {}", view.key_of(&request, None), self.round), request) {
            Verdict::Accepted(_) | Verdict::Unknown => return Admission::NoObjection,
            Verdict::Failed(error) => return Admission::Unchecked(view.quote(error)),
            Verdict::Rejected(error) => error,
        };
        let lacks_the_right = error.lacks_right_to_create();
        if error.code == 422 && !error.field.is_empty() {
            let error = ApiError { field: format!("spec.template.{}", error.field), ..error.clone() };
            Admission::Refused(view.rejection(id, &error).into())
        } else if view.policy().waives(Waiver::PodAdmitted) || self.fits_once_its_predecessor_is_gone(error) {
            Admission::NoObjection
        } else if view.earlier.changes_admission && !lacks_the_right {
            Admission::Unchecked(view.quote(error))
        } else if self.is_needed || !lacks_the_right {
            let refusal = Refuse::PodNotAdmitted { cause: view.quote(error), lacks_the_right };
            Admission::Refused(refusal.at(id, "spec.template").into())
        } else {
            Admission::NoObjection
        }
    }

    fn request(&self) -> Request {
        let (owner, id) = (self.workload.id(), ObjectRef::of(POD, &self.workload.id().namespace, &*self.name));
        let mut pod = id.skeleton();
        for field in ["labels", "annotations"] {
            pod.put(&["metadata", field], self.template["metadata"][field].clone());
        }
        // Some policies admit only pods that have a controller.
        let (api_version, kind, name, uid) = (&owner.api_version, &owner.kind, &owner.name, self.workload.uid());
        let reference = json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": true});
        pod.put(&["metadata", "ownerReferences"], json!([reference]));
        pod.put(&["spec"], self.template["spec"].clone());
        Request::new(Verb::Create, id, pod)
    }

    /// A quota counts the old pod too. It says `exceeded quota: q, requested: cpu=2, used: cpu=3, limited: cpu=4`.
    fn fits_once_its_predecessor_is_gone(&self, error: &ApiError) -> bool {
        let Some((_, figures)) = error.message.split_once("exceeded quota: ") else { return false };
        let Some(old) = self.predecessor else { return true };
        let amounts = |label: &str| {
            let list = figures.split_once(label).and_then(|(_, rest)| rest.split(", ").next()).unwrap_or_default();
            let pairs = list.split(',').filter_map(|pair| pair.split_once('='));
            pairs
                .filter_map(|(resource, amount)| Some((resource, Quantity::parse(amount)?.nanos())))
                .collect::<Vec<_>>()
        };
        let rows = amounts(" requested: ").into_iter().zip(amounts(" used: ")).zip(amounts(" limited: "));
        rows.into_iter().all(|(((resource, requested), (_, used)), (_, limit))| {
            let freed = share_of(old, resource).unwrap_or(requested);
            used.saturating_sub(freed).saturating_add(requested) <= limit
        })
    }
}

/// What a pod's containers take of a quota. `None` for a count, of which every pod takes the same.
fn share_of(pod: &Object, resource: &str) -> Option<i128> {
    let (bound, name) = match resource.split_once('.') {
        _ if resource.ends_with("pods") => return None,
        Some((bound @ ("requests" | "limits"), name)) => (bound, name),
        _ => ("requests", resource),
    };
    let amount =
        |container: &Value| Quantity::from_json(&container["resources"][bound][name]).map_or(0, |it| it.nanos());
    let running = containers(pod.spec()).map(amount).fold(0, i128::saturating_add);
    Some(pod.spec()["initContainers"].items().iter().map(amount).fold(running, i128::max))
}
