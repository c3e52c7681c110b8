//! Writing a set's spec without letting its controller disrupt anything.
//!
//! Each write applies the whole manifest, but with the members and the strategy that the rules have reached so far.

use std::ops::Range;

use serde_json::{Value, json};

use super::member::Health;
use super::{Act, Goal, Set};
use crate::k8s::diff;
use crate::k8s::json::{Json, merge_patch};
use crate::k8s::object::Object;
use crate::k8s::request::Request;
use crate::k8s::statefulset::{RETENTION, Spec, Strategy};
use crate::plan::step::{Action, Step};
use crate::plan::waits::Wait;
use crate::planted::Bug;
use crate::rules::change::Change;
use crate::rules::context::Context;
use crate::rules::objects::step;
use crate::rules::work::{Now, Work};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum WriteKind {
    Create,
    Update,
    Recreate,
    /// A recreate that leaves the pod template to an update after it. A new set has no earlier revision, so
    /// otherwise the pods below its partition would come back on the new template.
    RecreateThenUpdate,
    /// Put back what an interrupted recreate changed.
    Undo,
}

pub(super) struct Write {
    pub kind: WriteKind,
    pub change: Change,
}

impl Set {
    pub(super) fn find_write(&mut self, matches_manifest: bool, cx: &mut Context<'_>) {
        self.write = match &self.goal {
            Goal::Match(_) if matches_manifest && self.subject.live.is_some() => None,
            Goal::Match(manifest) => self.compare(&manifest.clone(), cx),
            _ => self.undoing(),
        };
        if self.is_being_recreated() || self.write.as_ref().is_some_and(|write| write.kind == WriteKind::Undo) {
            self.subject.keep_intent(cx);
        }
    }

    fn compare(&mut self, manifest: &Object, cx: &mut Context<'_>) -> Option<Write> {
        let Some(base) = self.subject.base().cloned() else {
            let change = Change::creation(&self.id, manifest.json(), cx);
            self.is_verified = change.verified;
            return Some(Write { kind: WriteKind::Create, change });
        };

        let steady = self.body(self.now.members.clone(), self.now.strategy);
        let change = match self.subject.half_replaced() {
            Some(previous) => Some(Change::replacement(&steady, previous, cx)),
            None => Change::between(&steady, &base, cx),
        };
        let is_recreated = self.subject.live.is_none() || change.as_ref().is_some_and(|c| !c.immutable.is_empty());
        self.is_verified = match &change {
            Some(change) if is_recreated || steady == *manifest.json() => change.verified,
            // Replicas and strategy are written later, and one verdict on them will do for every pass.
            _ => cx.verify_once(
                format!("finish {} {}", base.uid(), cx.desired.digest.fast()),
                self.last_write(manifest, &base),
            ),
        };
        if self.now.strategy != self.wanted.strategy && cx.wants_diffs {
            let only = |spec: &Spec| json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "spec": {"updateStrategy": spec.strategy_json}});
            self.strategy_diff = diff::unified(only(&self.now), only(&self.wanted));
        }
        let change = change?;
        let kind = match is_recreated {
            false => WriteKind::Update,
            true if self.is_partitioned() && !self.members.is_empty() && change.alters(&["spec", "template"]) => {
                WriteKind::RecreateThenUpdate
            }
            true => WriteKind::Recreate,
        };
        Some(Write { kind, change })
    }

    /// A stand-in for the write that brings the set's replicas and strategy to the manifest's.
    fn last_write(&self, manifest: &Object, live: &Object) -> Request {
        let mut patch =
            json!({"spec": {"updateStrategy": merge_patch(&self.now.strategy_json, &self.wanted.strategy_json)}});
        ["replicas", "ordinals"].iter().for_each(|field| patch.put(&["spec", field], manifest.spec()[field].clone()));
        Request::patch(live, patch)
    }

    fn undoing(&self) -> Option<Write> {
        let previous = self.subject.previous.as_ref()?;
        let is_as_it_was =
            self.subject.live.as_ref().is_some_and(|live| live.spec()[RETENTION] == previous.spec()[RETENTION]);
        let change = Change::of(&self.id, Value::Null, Value::Null);
        (!is_as_it_was).then_some(Write { kind: WriteKind::Undo, change })
    }

    pub(super) fn is_being_recreated(&self) -> bool {
        self.write
            .as_ref()
            .is_some_and(|write| matches!(write.kind, WriteKind::Recreate | WriteKind::RecreateThenUpdate))
    }

    pub(super) fn resumption(&self) -> Option<Act> {
        let is_due = match self.write.as_ref()?.kind {
            WriteKind::Undo => true,
            _ => self.is_being_recreated() && self.subject.previous.is_some(),
        };
        is_due.then_some(Act::Write)
    }

    /// The manifest, with these members and this strategy.
    pub(super) fn body(&self, members: Range<u32>, strategy: Strategy) -> Value {
        let Goal::Match(manifest) = &self.goal else { return Value::Null };
        let mut body = manifest.json().clone();
        // Where the manifest gives no count, an autoscaler may own it.
        if !manifest.spec()["replicas"].is_null() || members != self.wanted.members {
            body.put(&["spec", "replicas"], members.len());
        }
        if members.start != self.wanted.members.start {
            body.put(&["spec", "ordinals"], (members.start > 0).then(|| json!({"start": members.start})));
        }
        if strategy != self.wanted.strategy {
            let json = if strategy == self.now.strategy { self.now.strategy_json.clone() } else { strategy.to_json() };
            body.put(&["spec", "updateStrategy"], json);
        }
        body
    }

    pub(super) fn apply(
        &self,
        summary: impl Into<String>,
        live: &Object,
        members: Range<u32>,
        strategy: Strategy,
    ) -> Now {
        Now::Send(Work::apply(summary, live, self.body(members, strategy)))
    }

    /// The strategy that the pending write sets.
    pub(super) fn written_strategy(&self) -> Strategy {
        let Some(write) = &self.write else { return self.now.strategy };
        let could_roll = match write.kind {
            WriteKind::Undo => false,
            WriteKind::Update if Bug::RollsUnheld.is_planted() => false,
            WriteKind::Create => !self.members.is_empty(),
            WriteKind::Update => write.change.alters(&["spec", "template"]) || self.hold().is_some(),
            // Even with the same manifest, a webhook or a newer server may give the new set another template.
            WriteKind::Recreate | WriteKind::RecreateThenUpdate => true,
        };
        if could_roll && !self.now.members.is_empty() { self.holding_strategy() } else { self.now.strategy }
    }

    pub(super) fn write(&self, live: &Object) -> Now {
        match self.write.as_ref().map(|write| write.kind) {
            // Until the controller has settled on a current revision, the partition protects nothing.
            Some(WriteKind::Update) if self.is_partitioned() && !self.is_synced => {
                Now::wait(Wait::ControllerBehind.on(&self.id))
            }
            Some(WriteKind::Update) => self.apply("updated", live, self.now.members.clone(), self.written_strategy()),
            Some(WriteKind::Undo) => self.restore_retention(live),
            _ => self.retire(live),
        }
    }

    pub(super) fn describe_write(&self) -> Option<Step> {
        let Write { kind, change } = self.write.as_ref()?;
        let mut step = match kind {
            WriteKind::Create if self.members.is_empty() => step(Action::Create, &self.id, "new", change),
            WriteKind::Create => step(Action::Create, &self.id, "new; adopts the pods that are running", change),
            WriteKind::Update if change.alters(&["spec", "template"]) && !self.now.members.is_empty() => {
                step(Action::Update, &self.id, "pod template changed; its own roll is held", change)
            }
            WriteKind::Update => step(Action::Update, &self.id, change.summary(), change),
            WriteKind::Recreate => step(Action::Recreate, &self.id, recreation_reason(change), change),
            WriteKind::RecreateThenUpdate => {
                let first = Change { after: halfway(change), ..change.clone() };
                step(Action::Recreate, &self.id, recreation_reason(change), &first)
            }
            WriteKind::Undo => {
                let action = if self.subject.live.is_some() { Action::Update } else { Action::Recreate };
                Step::new(action, self.id.clone(), "undo an interrupted recreate")
            }
        };
        // Once a recreate has begun, what it overwrites includes its own first writes.
        step.overwrites.take_if(|_| self.subject.previous.is_some());
        if self.written_strategy() == self.wanted.strategy {
            step.diff.push_str(&self.strategy_diff);
        }
        // A member that is between pods may get its next one from the set as it is now.
        if *kind != WriteKind::Create
            && (change.alters(&["spec", "template"]) || self.now.shape() != self.wanted.shape())
        {
            let is_absent = |ordinal: &u32| self.members.get(ordinal).is_none_or(|m| m.health == Health::Terminating);
            step.may_restart =
                self.now.members.clone().filter(is_absent).map(|ordinal| self.pod_name(ordinal)).collect();
        }
        Some(step)
    }

    pub(super) fn assume_written(&mut self) {
        let strategy = self.written_strategy();
        let Some(Write { kind, change }) = self.write.take() else { return };
        if kind != WriteKind::Undo {
            self.now = Spec { members: self.now.members.clone(), strategy, ..self.wanted.clone() };
        }
        if kind == WriteKind::RecreateThenUpdate {
            let rest = Change { before: halfway(&change), overwrites: None, ..change };
            self.write = Some(Write { kind: WriteKind::Update, change: rest });
        }
    }
}

/// The new set with the old pod template.
fn halfway(change: &Change) -> Value {
    let mut set = change.after.clone();
    set.put(&["spec", "template"], change.before["spec"]["template"].clone());
    set
}

fn recreation_reason(change: &Change) -> String {
    let names = change.immutable.iter().map(|field| match *field {
        "spec.volumeClaimTemplates" => "claim template",
        field => field.trim_start_matches("spec."),
    });
    match Vec::from_iter(names).join(", ") {
        names if names.is_empty() => "finish an interrupted recreate; pods keep running".into(),
        names => format!("{names} changed; pods keep running"),
    }
}
