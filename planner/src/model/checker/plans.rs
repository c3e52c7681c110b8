//! Holds what a run does, and how it ends, against the plan that it has shown.

use std::collections::BTreeSet;

use serde_json::Value;

use super::cluster::{Name, items};
use super::{Checker, Command, guard, limits, outcome};
use crate::k8s::object::ObjectRef;
use crate::k8s::request::ApiError;
use crate::plan::Plan;
use crate::plan::step::{Action, Step};

/// After a pod's name, where its stop for a move is counted apart from a restart.
const MOVED: &str = " (moved)";

impl Checker {
    pub fn shown(&mut self, plan: Plan, is_in_motion: bool, is_webhook_down: bool) {
        self.disruptions.was_webhook_down = is_webhook_down;
        self.history.push(format!("plan: {}", plan.headline()));
        for step in &plan.steps {
            self.named_claims
                .extend(step.deletes_claims.iter().map(|name| (step.target.namespace.clone(), name.clone())));
        }
        let outages = plan.warnings.iter().filter(|it| it.code == "outage" && it.target.kind == "Service");
        self.disruptions.named_outages.extend(outages.map(|it| (it.target.namespace.clone(), it.target.name.clone())));
        self.has_forgotten_debts |=
            matches!(self.command, Command::Destroy { .. }) && plan.warnings.iter().any(|it| it.code == "hook-owed");
        if let Some(secret) = outcome::leak(&self.manifests, &plan) {
            self.broken(8, format!("the plan shows a secret value of {secret}"));
        }
        let is_in_motion = is_in_motion || self.disruptions.has_outsider_rolled() || self.awaits_an_eviction();
        self.is_calm = !is_in_motion && self.cluster.members().all(|(name, _)| self.cluster.is_available(&name));
        self.was_whole = self.cluster.members().all(|(name, _)| !self.disruptions.databases.lacks(&name))
            && !outcome::has_half_departure(&plan);
        self.disruptions.is_undisturbed = self.is_calm && self.was_whole && !self.is_departure_on_record();
        let moves = self.procedures()["moves"].take();
        let pod =
            |(set, it): (&String, &Value)| format!("{}-{}", set.rsplit('/').next().unwrap_or_default(), it["member"]);
        self.moving = moves.as_object().into_iter().flatten().map(pod).collect();
        let targets = plan.steps.iter().map(|step| (step.target.namespace.clone(), step.target.name.clone()));
        let strangers = targets.filter(|pod| !self.cluster.is_member(pod) && self.disruptions.databases.lacks(pod));
        self.strangers = strangers.map(|(_, name)| name).collect();
        self.performed.clear();
        self.put_off.clear();
        (self.plan, self.shown_at) = (Some(plan), self.position);
    }

    pub fn wrote(&mut self, target: &ObjectRef, what: &str, error: Option<&ApiError>) {
        self.writes += 1;
        self.history.push(error.map_or_else(|| what.into(), |error| format!("{what}: fails: {error}")));
        let Some(plan) = &self.plan else { return };
        if let Some(error) = error.filter(|error| matches!(error.code, 400 | 403 | 422)) {
            return self.broken(3, format!("the server rejected a write that was not refused: {error}"));
        }
        // Under a refusal, only what was interrupted may be seen to: a recreate, a handover, a departure or a move.
        let is_moving = |name: &str| self.moving.iter().any(|pod| name.contains(pod.as_str()));
        let steps = || plan.steps.iter().filter(|step| !is_moving(step.member.as_ref().unwrap_or(&step.target.name)));
        let ends_departure = |step: &&Step| step.action == Action::Hook || step.member.is_some();
        let others = steps().filter(|step| !ends_departure(step) || self.disruptions.policy["sets"].is_null());
        let is_recovery =
            others.count() <= 1 && steps().all(|step| step.action != Action::Bounce && !step.action.moves_claims());
        let is_recovered = |step: &Step| {
            step.target == *target
                || target.kind == "Pod"
                || step.member.as_ref().is_some_and(|it| target.name.ends_with(it))
        };
        let is_of_move = is_moving(&target.name) || (target.kind == "PersistentVolume" && !self.moving.is_empty());
        let is_allowed =
            is_recovery && (plan.steps.iter().any(is_recovered) || is_of_move || target.name.starts_with("stsplan."));
        if !plan.refusals.is_empty() && !is_allowed && error.is_none() && self.is_calm {
            self.broken(3, format!("{target} was written under a refusal"));
        }
    }

    pub fn performed(&mut self, step: &Step) {
        if matches!(step.action, Action::Bounce | Action::ResizePod | Action::CopyClaims)
            && self.disruptions.databases.was_elected(&step.target.name, self.shown_at)
        {
            self.put_off.insert(step.target.name.clone());
        }
        if self.plan.as_ref().is_some_and(|plan| outcome::is_unapproved(plan, step)) {
            self.broken(5, format!("it made a write that the plan lacks: {step}"));
        }
        self.performed.push(step.clone());
    }

    pub fn stopped_before(&mut self, step: &Step) {
        self.history.push(format!("stops, as the plan lacks: {step}"));
        if self.is_calm {
            self.broken(5, format!("with no outside event, it came to a step that it had not shown: {step}"));
        }
    }

    /// A pod that we have taken down, and that is to come back.
    pub(super) fn judge_restart(&mut self, pod: Name) {
        let is_named = |step: &Step| {
            (step.action == Action::Bounce && step.target.name == pod.1) || step.may_restart.contains(&pod.1)
        };
        if !self.plan.as_ref().is_some_and(|plan| plan.steps.iter().any(is_named))
            && !self.disruptions.has_outsider_rolled()
        {
            self.broken(5, format!("{} was restarted, which the plan did not show", pod.1));
        }
        let is_held =
            self.cluster.pods.get(&pod).is_some_and(|it| !items(&it.json()["metadata"]["finalizers"]).is_empty());
        // A move backs out if its copy or another member fails, and then stops its member again.
        if is_held && !self.is_calm {
            return;
        }
        let count = self.restarts.entry((pod.0.clone(), pod.1.clone() + if is_held { MOVED } else { "" })).or_default();
        *count += 1;
        if *count > 1 && !self.disruptions.has_outsider_rolled() {
            self.broken(4, format!("{} was restarted twice for one change", pod.1));
        }
    }

    /// `again` is a plan made at the end.
    pub fn converged(&mut self, again: &Plan) {
        self.history.push("converged".into());
        if let Some(step) = again.steps.first() {
            self.broken(6, format!("once converged, it still plans: {step}"));
        }
        let unreplaced = |uids: &BTreeSet<String>| {
            let mut pods = self.cluster.pods.iter().filter(|(name, _)| self.cluster.is_member(name));
            pods.find(|(_, pod)| uids.contains(pod.uid())).map(|(name, _)| format!("{} was not restarted", name.1))
        };
        let is_waived = |rule: &str| {
            limits::is_waived(&self.disruptions.policy, rule)
                || (self.has_forgotten_debts && ["handover", "drain"].contains(&rule))
        };
        let gap = match &self.command {
            Command::Apply { prunes } => prunes
                .then(|| outcome::unpruned(&self.manifests, &self.cluster, again))
                .flatten()
                .or_else(|| outcome::gap(&self.manifests, &self.cluster, &self.annotated))
                .or_else(|| self.disruptions.databases.loose_end(&self.cluster, &self.manifests, is_waived)),
            Command::Restart { pods, .. } => unreplaced(pods),
            Command::Destroy { .. } => outcome::unpruned(&[], &self.cluster, again),
            Command::Unguard => None,
        };
        let leaves_sets_alone = matches!(self.command, Command::Restart { .. });
        let trace = || if leaves_sets_alone { None } else { guard::trace(&self.manifests, &self.cluster) };
        let is_guard = self.disruptions.policy["guard"] == true;
        let gap = gap.or_else(|| self.unfinished_move()).or_else(|| if is_guard { trace() } else { None });
        gap.into_iter().for_each(|gap| self.broken(4, format!("it claims to have converged, but {gap}")));
        if let Some(plan) = &self.plan
            && self.is_calm
        {
            let disorder =
                || if self.was_whole { outcome::disorder(plan, &self.performed, &self.put_off) } else { None };
            if let Some(surprise) = outcome::surprise(plan, &self.performed, &self.strangers).or_else(disorder) {
                self.broken(5, surprise);
            }
        }
        self.disruptions.at_rest();
    }
}
