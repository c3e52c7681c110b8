//! The model's kubelet, and the controllers of kinds that simply succeed.

use serde_json::{Value, json};

use super::World;
use super::copier::is_copier;
use super::database::DATABASE;
use crate::k8s::json::{Json, overlay};
use crate::k8s::object::{CLAIM, Object, ObjectRef};
use crate::k8s::pod::{claim_names, has_ended};
use crate::k8s::quantity::Quantity;
use crate::state::procedures::HOLD_FINALIZER;

impl World {
    pub(super) fn run_pod(&mut self, pod: &Object) -> bool {
        if pod.is_terminating() {
            return self.stop_pod(pod);
        } else if is_copier(pod) {
            return self.run_copier(pod);
        } else if self.resize_pod(pod) {
            return true;
        }
        let is_bound = |claim: ObjectRef| self.is_mountable(&claim);
        let mut status = match pod.status()["phase"].text() {
            _ if pod.condition("Ready").is_some() || self.sick.contains(pod.uid()) => return false,
            "" if pod.controller().is_none() => json!({"phase": "Succeeded"}),
            "Pending" if !self.has_bad_image(pod.spec(), "missing") && claims_of(pod).all(is_bound) => {
                json!({"phase": "Running", "podIP": address(pod)})
            }
            "Running" if !self.has_bad_image(pod.spec(), "broken") => {
                // A container takes longer to turn ready than the garbage collector takes to hear of its pod.
                self.newly_owned.remove(pod.id());
                let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": self.timestamp()});
                json!({"phase": "Running", "podIP": address(pod), "conditions": [ready]})
            }
            _ => return false,
        };
        if pod.status()["phase"] == "Pending" {
            self.write_to_volumes(pod);
        }
        status.put(&["containerStatuses"], pod.status().get("containerStatuses").cloned().or_else(|| allocations(pod)));
        if status["conditions"].is_array() && pod.spec()["containers"][0]["image"].text().contains("flaky") {
            let mut first = json!({"name": pod.spec()["containers"][0]["name"], "state": {"running": {}}});
            overlay(&mut first, &json!({"resources": status["containerStatuses"][0]["resources"], "restartCount": 1}));
            status.put(&["containerStatuses"], json!([first]));
        }
        self.edit(pod.id(), |json| json.put(&["status"], status));
        true
    }

    /// A member writes once more as it shuts down. A finalizer keeps its pod, in a final phase.
    fn stop_pod(&mut self, pod: &Object) -> bool {
        if pod.status()["phase"] == "Running" && !is_copier(pod) {
            // The worst order: its last write comes after a last pass that has begun too soon.
            if pod.has_finalizer(HOLD_FINALIZER) && self.is_in_last_pass(pod) {
                return false;
            }
            self.write_to_volumes(pod);
        }
        if pod.metadata()["finalizers"].items().is_empty() {
            self.remove(pod.id());
        } else if has_ended(pod) {
            return false;
        } else {
            self.edit(pod.id(), |json| json.put(&["status"], json!({"phase": "Succeeded"})));
        }
        true
    }

    fn resize_pod(&mut self, pod: &Object) -> bool {
        let Some(wanted) = allocations(pod).filter(|_| pod.status()["phase"] == "Running") else { return false };
        let resources =
            |statuses: &Value| statuses.items().iter().map(|it| it["resources"].clone()).collect::<Vec<_>>();
        let is_resized = resources(&wanted) == resources(&pod.status()["containerStatuses"]);
        let is_too_much = |it: &Value| Quantity::from_json(&it["requests"]["cpu"]) >= Quantity::parse("100");
        let is_infeasible = !is_resized && resources(&wanted).iter().any(is_too_much);
        if is_infeasible == pod.condition("PodResizePending").is_some() && (is_resized || is_infeasible) {
            return false;
        }
        let others = pod.status()["conditions"].items().iter().filter(|it| it["type"] != "PodResizePending").cloned();
        let pending =
            json!({"type": "PodResizePending", "status": "True", "reason": "Infeasible", "message": "too few CPUs"});
        let conditions: Vec<_> = others.chain(is_infeasible.then_some(pending)).collect();
        self.edit(pod.id(), |json| {
            json.put(&["status", "conditions"], (!conditions.is_empty()).then_some(conditions));
            if !is_infeasible {
                json.put(&["status", "containerStatuses"], wanted);
            }
        });
        true
    }

    /// Makes a running pod unready, until it is healed or replaced.
    pub fn fail_pod(&mut self, id: &ObjectRef) {
        if let Some(copier) = self.get(id).filter(|pod| is_copier(pod)).cloned() {
            return self.evict_copier(&copier);
        }
        self.sick.extend(self.get(id).map(|pod| pod.uid().to_owned()));
        self.edit(id, |json| drop(json.remove(&["status", "conditions"])));
    }

    /// Lets every failed pod turn ready again, and every application answer. False if all did.
    pub fn heal_pods(&mut self) -> bool {
        let cured =
            self.all(DATABASE).iter().filter(|database| self.cure(database)).count() + usize::from(self.retry_copies());
        let services = [&mut self.is_webhook_down, &mut self.has_no_metrics].map(std::mem::take);
        cured + std::mem::take(&mut self.sick).len() > 0 || services.contains(&true)
    }

    pub(super) fn has_bad_image(&self, pod_spec: &Value, word: &str) -> bool {
        let is_bad = |container: &Value| container["image"].text().contains(word);
        !self.does_everything_work && pod_spec["containers"].items().iter().any(is_bad)
    }

    pub(super) fn run_other(&mut self, object: &Object) -> bool {
        let spec = object.spec();
        let works = || !["broken", "missing"].iter().any(|word| self.has_bad_image(&spec["template"]["spec"], word));
        let condition = |name: &str| json!({"conditions": [{"type": name, "status": "True", "reason": "Modelled"}]});
        let status = match object.id().kind.as_str() {
            "Deployment" | "DaemonSet" => {
                let replicas = spec["replicas"].as_i64().unwrap_or(1);
                let available = if works() { replicas } else { 0 };
                let generation = &object.metadata()["generation"];
                json!({"observedGeneration": generation, "replicas": replicas, "updatedReplicas": replicas, "availableReplicas": available})
            }
            "Job" if object.condition("Failed").is_some() => return false,
            "Job" => condition(if works() { "Complete" } else { "Failed" }),
            "CustomResourceDefinition" => condition("Established"),
            _ => return false,
        };
        let is_new = *object.status() != status;
        if is_new {
            self.edit(object.id(), |json| json.put(&["status"], status));
        }
        is_new
    }
}

/// The statuses of its containers, if any has resources for the kubelet to report.
fn allocations(pod: &Object) -> Option<Value> {
    let containers = pod.spec()["containers"].items();
    let status = |it: &Value| json!({"name": it["name"], "resources": it["resources"], "state": {"running": {}}});
    containers
        .iter()
        .any(|it| it["resources"].entries().next().is_some())
        .then(|| containers.iter().map(status).collect())
}

/// Each new pod gets another.
fn address(pod: &Object) -> String {
    let number: u32 = pod.uid().trim_start_matches("uid-").parse().unwrap_or(1);
    std::net::Ipv4Addr::from(10 << 24 | number & 0xff_ffff).to_string()
}

pub(super) fn claims_of(pod: &Object) -> impl Iterator<Item = ObjectRef> {
    claim_names(pod).map(|name| ObjectRef::of(CLAIM, &pod.id().namespace, name))
}
