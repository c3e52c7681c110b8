//! The model's kubelet, and the controllers of kinds that simply succeed.

use serde_json::{Value, json};

use super::World;
use super::database::DATABASE;
use crate::k8s::json::Json;
use crate::k8s::object::{CLAIM, Object, ObjectRef};

impl World {
    pub(super) fn run_pod(&mut self, pod: &Object) -> bool {
        if pod.is_terminating() {
            self.remove(pod.id());
            return true;
        }
        let is_bound = |claim: ObjectRef| self.get(&claim).is_some_and(|claim| claim.status()["phase"] != "Pending");
        let status = match pod.status()["phase"].text() {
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
        self.edit(pod.id(), |json| json.put(&["status"], status));
        true
    }

    /// Makes a running pod unready, until it is healed or replaced.
    pub fn fail_pod(&mut self, id: &ObjectRef) {
        self.sick.extend(self.get(id).map(|pod| pod.uid().to_owned()));
        self.edit(id, |json| drop(json.remove(&["status", "conditions"])));
    }

    /// Lets every failed pod turn ready again, and every application answer. False if all did.
    pub fn heal_pods(&mut self) -> bool {
        let cured = self.all(DATABASE).iter().filter(|database| self.cure(database)).count();
        cured + std::mem::take(&mut self.sick).len() + usize::from(std::mem::take(&mut self.is_webhook_down)) > 0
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

/// Each new pod gets another.
fn address(pod: &Object) -> String {
    let number: u32 = pod.uid().trim_start_matches("uid-").parse().unwrap_or(1);
    std::net::Ipv4Addr::from(10 << 24 | number & 0xff_ffff).to_string()
}

pub(super) fn claims_of(pod: &Object) -> impl Iterator<Item = ObjectRef> {
    let names =
        pod.spec()["volumes"].items().iter().filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str());
    names.map(|name| ObjectRef::of(CLAIM, &pod.id().namespace, name))
}
