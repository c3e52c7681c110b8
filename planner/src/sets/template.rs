//! Whether a pod can be made from a set's new template.
//!
//! Before Kubernetes 1.34 the server stores a set with an invalid pod spec, and a roll would take a member down for good.

use serde_json::{Value, json};

use super::Set;
use crate::context::{Context, Verdict};
use crate::json::Json;
use crate::request::{ApiError, Request, Verb};

impl Set {
    pub(super) fn check_pod_template(&self, cx: &mut Context<'_>) {
        let Some(change) = self.write.as_ref().map(|write| &write.change) else { return };
        let alters_pods = ["template", "volumeClaimTemplates"].iter().any(|field| change.alters(&["spec", field]));
        // A verdict on the set itself comes first, as its webhooks may complete the template.
        if !alters_pods || !change.verified || self.members.is_empty() || self.wanted.members.is_empty() {
            return;
        }
        let ordinal = self.wanted.members.start;
        let request = Request::new(Verb::Create, self.pod_id(ordinal), self.pod(&change.after["spec"], ordinal));
        // Only validation names a field. Rights, quotas and policies may treat the controller's pod otherwise than ours.
        if let Verdict::Rejected(error) = cx.dry_run(request, None)
            && error.code == 422
            && !error.field.is_empty()
        {
            cx.reject(&self.id, &ApiError { field: format!("spec.template.{}", error.field), ..error.clone() });
        }
    }

    fn pod(&self, spec: &Value, ordinal: u32) -> Value {
        let (template, mut pod) = (&spec["template"], self.pod_id(ordinal).skeleton());
        for field in ["labels", "annotations"] {
            pod.put(&["metadata", field], template["metadata"][field].clone());
        }
        let claims = Vec::from_iter(self.wanted.templates.iter().map(|template| &*template.name));
        let own = template["spec"]["volumes"].items().iter().filter(|volume| !claims.contains(&volume["name"].text()));
        let claimed = claims
            .iter()
            .map(|name| json!({"name": name, "persistentVolumeClaim": {"claimName": self.claim_name(name, ordinal)}}));
        pod.put(&["spec"], template["spec"].clone());
        pod.put(&["spec", "volumes"], Value::from_iter(own.cloned().chain(claimed)));
        pod
    }
}
