//! Whether a set's pods can be made again.

use serde_json::{Value, json};

use super::member::Health;
use super::{Goal, Set};
use crate::k8s::json::Json;
use crate::k8s::object::{POD, selects};
use crate::plan::refusals::Refuse;
use crate::rules::context::Context;
use crate::rules::objects::admission::NextPod;
use crate::state::needs;

impl Set {
    pub(super) fn check_next_pod(&mut self, cx: &mut Context<'_>) {
        let change = self.write.as_ref().map(|write| &write.change).filter(|change| !change.after.is_null());
        let alters = |field: &str| change.is_some_and(|change| change.alters(&["spec", field]));
        let mut outdated = self.outdated.iter().filter_map(|ordinal| self.members.get(ordinal));
        let running = outdated.find(|member| member.health != Health::Down);
        // A new claim template has to reach even the members that are to leave.
        let makes_pods =
            !self.wanted.members.is_empty() || (matches!(self.goal, Goal::Match(_)) && !self.lacking_claims.is_empty());
        let Some(set) = self.subject.base().filter(|_| !self.members.is_empty() && makes_pods) else { return };
        // A verdict on the set itself comes first, as its webhooks may complete the template.
        let is_due = running.is_some() || alters("template") || alters("volumeClaimTemplates");
        if !is_due || change.is_some_and(|change| !change.verified) {
            return;
        }
        let ordinal = self.wanted.members.start;
        let pod = NextPod {
            workload: set,
            name: self.pod_name(ordinal),
            template: self.with_claims(&change.map_or(set.spec(), |change| &change.after["spec"])["template"], ordinal),
            is_needed: running.is_some(),
            predecessor: running.map(|member| &member.pod),
            turn: self.outdated.len(),
        };
        self.admission_doubt = pod.check(cx);
    }

    fn with_claims(&self, template: &Value, ordinal: u32) -> Value {
        let claims = Vec::from_iter(self.wanted.templates.iter().map(|template| &*template.name));
        let own = template["spec"]["volumes"].items().iter().filter(|volume| !claims.contains(&volume["name"].text()));
        let claimed = claims
            .iter()
            .map(|name| json!({"name": name, "persistentVolumeClaim": {"claimName": self.claim_name(name, ordinal)}}));
        let mut template = template.clone();
        template.put(&["spec", "volumes"], Value::from_iter(own.cloned().chain(claimed)));
        template
    }

    /// The controller takes a pod named `web-01` for member 1, and then never makes `web-1` again.
    pub(super) fn check_namesakes(&self, cx: &mut Context<'_>) {
        let is_whole = self.now.members == self.wanted.members && self.members.len() == self.now.members.len();
        let Some(set) = self.subject.base().filter(|_| !(is_whole && self.outdated.is_empty())) else { return };
        if self.wanted.members.is_empty() {
            return;
        }
        cx.want(needs::pods_of_no_set(set, cx.stored.as_ref()));
        let prefix = format!("{}-0", self.id.name);
        for pod in cx.observed.objects.named(POD, &self.id.namespace, &prefix) {
            let digits = &pod.id().name[prefix.len()..];
            let is_taken = pod.is_owned_by(set)
                || (pod.controller().is_none() && selects(&set.spec()["selector"], &pod.metadata()["labels"]));
            if let Some(ordinal) = digits.parse::<u32>().ok().filter(|_| is_taken && !pod.is_terminating()) {
                cx.refuse(Refuse::Namesake { member: self.pod_name(ordinal) }.at(pod.id(), "metadata.name"));
            }
        }
    }
}
