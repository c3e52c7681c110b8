//! A set's refusals and warnings.

use serde_json::Value;

use super::member::Health;
use super::{Goal, Set};
use crate::k8s::apply::ownership::Ownership;
use crate::k8s::json::Json;
use crate::k8s::object::Object;
use crate::k8s::request::Request;
use crate::k8s::statefulset::{MOST_MEMBERS, REVISION_LABEL};
use crate::plan::refusals::Refuse;
use crate::plan::warnings::Warn;
use crate::rules::context::{Context, Verdict};
use crate::rules::volumes;

/// A pod's revision label is the set's name and 11 more characters, and a label holds 63.
const LONGEST_NAME: usize = 52;

/// Signs that a readiness probe asks about the whole cluster.
const QUORUM_PROBES: [&str; 6] =
    ["_cluster/health", "cluster_state", "endpoint health", "ready=1", "quorum", "health_overview"];

impl Set {
    /// Whether the spec can be reached. `outcome` is the set as it would be.
    pub(super) fn check_spec(&self, outcome: &Value, cx: &mut Context<'_>) -> bool {
        let Goal::Match(manifest) = &self.goal else { return true };
        let (id, refusals) = (&self.id, cx.refusals.len());
        if id.name.len() > LONGEST_NAME && self.members.is_empty() {
            cx.refuse(Refuse::SetName.at(id, "metadata.name"));
        }
        let spec = &outcome["spec"];
        if !(0..=MOST_MEMBERS.into()).contains(&spec["replicas"].int()) || spec["ordinals"]["start"].int() < 0 {
            cx.refuse(Refuse::TooManyMembers(MOST_MEMBERS).at(id, "spec.replicas"));
        }
        if let Some(base) = self.subject.base() {
            self.check_templates(cx);
            self.check_ordinals(manifest, cx);
            self.check_partition(manifest, base, outcome, cx);
        }
        cx.refusals.len() == refusals
    }

    fn check_templates(&self, cx: &mut Context<'_>) {
        for old in &self.now.templates {
            let claims = Vec::from_iter(self.claims.iter().filter(|c| c.template == old.name).map(|c| &c.object));
            match self.wanted.templates.iter().enumerate().find(|(_, new)| new.name == old.name) {
                Some((index, new)) => {
                    volumes::check_change(
                        &self.id,
                        &format!("spec.volumeClaimTemplates[{index}].spec"),
                        (old, new),
                        &claims,
                        cx,
                    );
                }
                None if claims.is_empty() => {}
                None => cx.warn(Warn::ClaimsKept { template: &old.name }.about(&self.id)),
            }
        }
    }

    fn check_ordinals(&self, manifest: &Object, cx: &mut Context<'_>) {
        let (now, wanted) = (&self.now.members, &self.wanted.members);
        if now.start == wanted.start || now.is_empty() {
            return;
        }
        // A cluster that grows by one takes no new member until a departure has ended.
        let departures = &cx.record.notes_on(&self.id).owed.departures;
        let opens_a_gap =
            self.policy.protocol().grows_by_one && self.bridge().is_some_and(|it| departures.contains(&it));
        if now.end < wanted.start || wanted.end < now.start || opens_a_gap || manifest.spec()["replicas"].is_null() {
            cx.refuse(Refuse::OrdinalsJump.at(&self.id, "spec.ordinals.start"));
        } else if self.is_partitioned() {
            cx.refuse(Refuse::PartitionForbidsRestart.at(&self.id, "spec.ordinals.start"));
        }
    }

    fn check_partition(&self, manifest: &Object, base: &Object, outcome: &Value, cx: &mut Context<'_>) {
        if !self.is_partitioned() || self.members.is_empty() {
            return;
        }
        let alters = |field: &str| base.spec()[field] != outcome["spec"][field];
        let (shape, inherited) = (self.wanted.shape(), &cx.record.notes_on(&self.id).inherited);
        let mut unreached = inherited.iter().filter(|group| group.shape != shape);
        let is_owed = unreached.any(|group| self.members.values().any(|member| group.pods.contains(member.pod.uid())));
        if self.now.shape() != shape || is_owed || alters("selector") {
            cx.refuse(Refuse::PartitionForbidsRestart.at(&self.id, "spec.updateStrategy.rollingUpdate.partition"));
        }
        let is_recreated = alters("volumeClaimTemplates") || alters("podManagementPolicy");
        let revision = base.status()["updateRevision"].as_str();
        let mut protected = self.members.range(..self.wanted.first_released());
        if is_recreated && revision.is_some() && protected.any(|(_, m)| m.pod.label(REVISION_LABEL) != revision) {
            cx.warn(Warn::CanaryUnpinned.about(&self.id));
        }
        let path = ["spec", "updateStrategy", "rollingUpdate", "partition"];
        if manifest.json().at(&path).is_null() && (is_recreated || alters("template")) {
            let ownership = Ownership::for_applying(manifest.json(), base);
            let manager = ownership.foreign_owner(&path).unwrap_or("someone");
            cx.refuse(Refuse::ForeignPartition { manager }.at(&self.id, path.join(".")));
        }
    }

    /// What a reviewer should know about the restarts to come, and whether the server would allow them.
    pub(super) fn check_disruption(&self, cx: &mut Context<'_>) {
        if self.write.is_some() && self.wanted.ordered && self.wanted.replicas() > 1 && self.is_ready_only_with_peers()
        {
            cx.warn(Warn::QuorumReadiness.about(&self.id));
        }
        let mut bounced =
            self.outdated.range(self.wanted.members.clone()).filter_map(|ordinal| self.members.get(ordinal));
        let (Some(set), Some(member)) = (self.subject.base(), bounced.find(|m| m.health != Health::Down)) else {
            return;
        };
        let voters = self.quorums.iter().map(|tally| tally.wanted).min();
        let members = if self.is_lone() { 1 } else { voters.unwrap_or(self.wanted.replicas()) };
        if members <= 2 {
            cx.warn(Warn::Outage { members }.about(&self.id));
        }
        match cx.dry_run_once(format!("evict {}", set.uid()), Request::evict(&member.pod, false)) {
            Verdict::Rejected(error) if error.code == 429 => {
                cx.warn(Warn::BudgetSpent { error, is_ready: member.health.is_ready() }.about(&self.id))
            }
            Verdict::Rejected(error) => cx.reject(member.pod.id(), error),
            Verdict::Accepted(_) | Verdict::Failed(_) | Verdict::Unknown => {}
        }
    }

    fn is_ready_only_with_peers(&self) -> bool {
        let Goal::Match(manifest) = &self.goal else { return false };
        let containers = manifest.spec()["template"]["spec"]["containers"].items();
        let mut probes = containers.iter().map(|container| container["readinessProbe"].to_string());
        probes.any(|probe| QUORUM_PROBES.iter().any(|sign| probe.contains(sign)) && !probe.contains("local=true"))
    }
}
