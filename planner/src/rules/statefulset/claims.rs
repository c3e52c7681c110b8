//! Growing the claims that a set's templates have made.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::member::Health;
use super::retirement::RETIRED_ANNOTATION;
use super::{Act, Goal, Set};
use crate::k8s::json::Json;
use crate::k8s::object::{CLAIM, Object};
use crate::k8s::quantity::Quantity;
use crate::k8s::request::Request;
use crate::k8s::volume::{SIZE, Volume};
use crate::plan::refusals::Refuse;
use crate::plan::step::{Action, Step};
use crate::plan::warnings::Warn;
use crate::rules::context::{Context, Verdict};
use crate::rules::volumes::{self, Growth};
use crate::rules::work::{Now, Work};
use crate::state::record::Notes;

/// A claim awaits its node for a while even if the driver grows it online. The kubelet looks about once a minute.
const ONLINE_GROWTH_SECONDS: i64 = 120;

pub(super) struct Claim {
    pub object: Object,
    pub template: String,
    pub ordinal: u32,
    pub fate: Fate,
    resize: Option<Resize>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fate {
    Kept,
    Retired,
    /// It goes with its pod, or has been deleted.
    Going,
}

struct Resize {
    size: Quantity,
    growth: Growth,
    is_verified: bool,
    /// Its pod runs, so it is about to be bound. If not, the pod may need its repair before the claim can be.
    is_in_use: bool,
    /// Its pod has been restarted for it, or is due to be.
    has_restart: bool,
}

impl Claim {
    /// Pods are restarted only once their volumes are ready for it, so that one restart serves both.
    pub fn holds_up_the_roll(&self) -> bool {
        self.resize.as_ref().is_some_and(|resize| match resize.growth {
            Growth::Small | Growth::Expanding => true,
            Growth::Unbound => resize.is_in_use,
            Growth::OnNode { .. } => false,
        })
    }
}

impl Set {
    pub(super) fn claim_name(&self, template: &str, ordinal: u32) -> String {
        format!("{template}-{}", self.pod_name(ordinal))
    }

    pub(super) fn find_claims(&mut self, cx: &mut Context<'_>) {
        let templates: BTreeSet<&String> =
            self.now.templates.iter().chain(&self.wanted.templates).map(|t| &t.name).collect();
        let notes = cx.record.notes_on(&self.id);
        notes.former_templates.extend(self.now.templates.iter().map(|template| template.name.clone()));
        let is_lasting = |name: &String| self.now.has_template(name) && self.wanted.has_template(name);
        notes.former_templates.retain(|name| self.policy.retires_claims() && !is_lasting(name));
        let is_departing = |ordinal: &u32| {
            notes.owed.departures.contains(ordinal)
                || (self.now.members.contains(ordinal) && !self.wanted.members.contains(ordinal))
        };
        for template in BTreeSet::from_iter(templates.iter().copied().chain(&notes.former_templates)) {
            let mut claims =
                cx.observed.objects.numbered(CLAIM, &self.id.namespace, &format!("{template}-{}", self.id.name));
            claims.retain(|(ordinal, _)| templates.contains(template) || is_departing(ordinal));
            claims.sort_by_key(|(ordinal, _)| *ordinal);
            for (ordinal, object) in claims.into_iter().filter(|(_, claim)| !claim.is_terminating()) {
                let fate = match object.annotation(RETIRED_ANNOTATION) {
                    _ if !self.is_member(ordinal) && self.goes_with_its_pod(object, ordinal) => Fate::Going,
                    Some(_) => Fate::Retired,
                    None => Fate::Kept,
                };
                self.claims.push(Claim {
                    object: object.clone(),
                    template: template.clone(),
                    ordinal,
                    fate,
                    resize: None,
                });
            }
        }
    }

    /// Judges each live claim on its own, whatever the set's template says. Those of departed members are left alone.
    pub(super) fn find_growth(&mut self, cx: &mut Context<'_>) {
        let Goal::Match(_) = self.goal else { return };
        for (index, claim) in self
            .claims
            .iter_mut()
            .enumerate()
            .filter(|(_, c)| self.wanted.members.contains(&c.ordinal) && c.fate != Fate::Retired)
        {
            let Some(position) = self.wanted.templates.iter().position(|t| t.name == claim.template) else { continue };
            let Some(size) = &self.wanted.templates[position].size else { continue };
            // Nearly every claim is just as its template spells it.
            let sizes = [claim.object.json().at(&SIZE), &claim.object.status()["capacity"]["storage"]];
            if sizes.iter().all(|own| size.is_spelled(own)) {
                continue;
            }
            if Volume::parse(claim.object.json()).size.is_some_and(|own| own > *size) {
                cx.warn(Warn::ClaimsStayLarge { template: &claim.template, size }.about(&self.id));
            }
            let Some(growth) = Growth::toward(size, &claim.object) else { continue };
            let spec = format!("spec.volumeClaimTemplates[{position}].spec");
            let mut is_verified = !matches!(growth, Growth::Small | Growth::Unbound);
            if !is_verified && volumes::check_expandable(&self.id, &spec, &claim.object, cx) && growth == Growth::Small
            {
                match cx.dry_run(growth_request(&claim.object, size), Some(&claim.object)) {
                    Verdict::Accepted(_) => is_verified = true,
                    Verdict::Rejected(error) if error.message.contains("must support resize") => {
                        let class = &Volume::parse(claim.object.json()).class.unwrap_or_default();
                        let refusal =
                            Refuse::ClassCannotExpand { class, why: "is missing or does not allow expansion" };
                        cx.refuse(refusal.at(&self.id, format!("{spec}.resources.requests.storage")));
                    }
                    Verdict::Rejected(error) => cx.reject(claim.object.id(), error),
                    Verdict::Failed(_) | Verdict::Unknown => {}
                }
            }
            let is_in_use = self.members.get(&claim.ordinal).is_some_and(|member| member.health.is_ready());
            claim.resize = Some(Resize { size: size.clone(), growth, is_verified, is_in_use, has_restart: false });
            self.growing.insert(index);
        }
    }

    /// The members whose volumes grow only at a restart that they have not had yet.
    pub(super) fn pods_holding_up_growth(&mut self, notes: &mut Notes) -> BTreeSet<u32> {
        let Goal::Match(_) = self.goal else { return BTreeSet::new() };
        let (mut users, mut due) = (BTreeMap::new(), BTreeSet::new());
        for claim in &mut self.claims {
            let Some(resize) = &mut claim.resize else { continue };
            let Growth::OnNode { since } = resize.growth else { continue };
            let member = self.members.get(&claim.ordinal);
            let present = member.map_or("", |member| member.pod.uid());
            let key = format!("{} {}", claim.object.id().name, resize.size.canonical());
            let user = notes.resizing.get(&key).map_or(present, String::as_str).to_owned();
            let is_overdue = since.is_none_or(|since| since + ONLINE_GROWTH_SECONDS <= self.time);
            // The note may name an earlier pod, as pods and claims are not listed at one instant.
            let born = member.and_then(|member| member.pod.metadata()["creationTimestamp"].time());
            let was_there = member.is_some() && (user == present || born.is_some_and(|born| Some(born) <= since));
            // A pod that crashes on a full disk can't wait for an online growth.
            let is_down = member.is_some_and(|member| user == present && member.health == Health::Down);
            let is_due = is_down || (was_there && is_overdue);
            due.extend(is_due.then_some(claim.ordinal));
            resize.has_restart = is_due || !was_there;
            users.insert(key, user);
        }
        notes.resizing = users;
        due
    }

    pub(super) fn growths(&self, counts: impl Fn(&Claim) -> bool) -> Vec<Act> {
        self.growing.iter().copied().filter(|index| counts(&self.claims[*index])).map(Act::Grow).collect()
    }

    pub(super) fn describe_growth(&self, index: usize) -> Option<Step> {
        let claim = &self.claims[index];
        let resize = claim.resize.as_ref().filter(|resize| !resize.has_restart)?;
        let capacity = Quantity::from_json(&claim.object.status()["capacity"]["storage"]);
        let from = capacity.or(Volume::parse(claim.object.json()).size)?;
        let state = match resize.growth {
            Growth::Small => "",
            Growth::Unbound => ", once it is bound",
            Growth::Expanding | Growth::OnNode { .. } => ", under way",
        };
        let mut step =
            Step::new(Action::ResizeClaim, claim.object.id().clone(), format!("{from} -> {}{state}", resize.size));
        // Nothing tells beforehand whether a driver can grow a mounted volume.
        if self.now.members.contains(&claim.ordinal) && !self.outdated.contains(&claim.ordinal) {
            step.may_restart.push(self.pod_name(claim.ordinal));
        }
        Some(Step { unverified: !resize.is_verified, ..step })
    }

    pub(super) fn grow(&self, index: usize) -> Now {
        let claim = &self.claims[index];
        match &claim.resize {
            Some(Resize { size, growth: Growth::Small, .. }) => {
                Now::Send(Work::new(format!("asked for {size}"), [growth_request(&claim.object, size)]))
            }
            resize => Now::Wait(resize.iter().map(|resize| resize.growth.wait(&resize.size, &claim.object)).collect()),
        }
    }
}

fn growth_request(claim: &Object, size: &Quantity) -> Request {
    let mut patch = Value::Null;
    patch.put(&SIZE, size.to_string());
    Request::patch(claim, patch)
}
