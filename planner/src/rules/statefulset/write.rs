//! Writing a set's spec without letting its controller disrupt anything.

use serde_json::{Value, json};

use super::act::Act;
use super::procedures::RECREATE;
use super::spec::SetSpec;
use super::{Set, recreate, rollout};
use crate::k8s::diff;
use crate::k8s::json::{Json, merge_patch, overlay};
use crate::k8s::object::Object;
use crate::k8s::ordinal::Ordinal;
use crate::k8s::pod::Health;
use crate::k8s::request::Request;
use crate::k8s::statefulset::{RETENTION, Spec, Strategy};
use crate::plan::notice::Finding;
use crate::plan::step::{Action, Step};
use crate::plan::waits::Wait;
use crate::planted::Bug;
use crate::rules::as_created;
use crate::rules::change::Change;
use crate::rules::existing::Existing;
use crate::rules::view::View;
use crate::rules::work::Now;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum WriteKind {
    Create,
    Update,
    Recreate,
    /// Put back what an interrupted recreate changed.
    Undo,
}

/// One round of requests for a [`Write`].
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Edit {
    Create,
    Update,
    RetainClaims,
    RestoreRetention,
    DetachClaims,
    /// Delete the set, and leave its pods.
    Orphan,
}

/// All that is kept of a set's change once it has been surveyed. The objects themselves would take ten times the room.
pub(super) struct Write {
    pub kind: WriteKind,
    step: Step,
    alters_template: bool,
    /// Why the server has given no verdict on the set that is to replace this one, though it was asked.
    pub doubt: Option<String>,
    /// The update of the pod template, where a recreate leaves that for later. A new set has no earlier revision, so
    /// otherwise the pods below its partition would come back on the new template.
    pub then: Option<Box<Write>>,
}

/// How the set differs from its manifest.
#[derive(Default)]
pub(super) struct Difference {
    pub change: Option<Change>,
    pub write: Option<Box<Write>>,
    pub strategy_diff: String,
    pub is_verified: bool,
    pub refusals: Vec<Finding>,
}

/// `matches_manifest` is what a local prediction says.
pub(super) fn compare(set: &Set, matches_manifest: bool, view: &View<'_>) -> Difference {
    let spec = &set.spec;
    let Some(manifest) = spec.manifest() else { return Difference { write: undoing(set), ..Difference::default() } };
    if matches_manifest && spec.existing.live.is_some() {
        return Difference::default();
    }
    let Some(base) = spec.existing.base() else {
        let change = Change::creation(&set.id, manifest.json(), view);
        let reason = if set.members.is_empty() { "new" } else { "new; adopts the pods that are running" };
        let write = Write::new(WriteKind::Create, change.step(Action::Create, &set.id, reason, view), &change);
        let (is_verified, refusals) = (change.is_verified, change.refusals.clone());
        return Difference { change: Some(change), write: Some(write), is_verified, refusals, ..Difference::default() };
    };

    let steady = spec.body(set.current(), spec.current.strategy);
    let change = match spec.existing.half_replaced() {
        Some(previous) => Some(Change::replacement(&steady, previous, view)),
        None => Change::between(&steady, base, view),
    };
    // Any write would put the manifest's template in place, so this holds only while none is due.
    if let (Some(change), Some(live)) = (&change, &spec.existing.live)
        && steady == *manifest.json()
        && as_created::body(&steady, live, change, view)
            .is_some_and(|body| Change::between(&body, live, view).is_none())
    {
        return Difference::default();
    }
    let is_recreated = spec.existing.live.is_none() || change.as_ref().is_some_and(|it| !it.immutable.is_empty());
    let (is_verified, refusal) = match &change {
        Some(change) if is_recreated || steady == *manifest.json() => (change.is_verified, None),
        // Replicas and strategy are written later, and one verdict on them will do for every pass.
        Some(_) | None => {
            let key = format!("finish {} {}", base.uid(), view.desired.digest.fast());
            view.verify_once(key, last_write(spec, manifest, base))
        }
    };
    Difference {
        write: change.as_ref().map(|it| if is_recreated { recreating(set, it, view) } else { updating(set, it, view) }),
        strategy_diff: if view.is_for_plan { strategy_diff(spec) } else { String::new() },
        is_verified,
        refusals: change.iter().flat_map(|change| change.refusals.clone()).chain(refusal).collect(),
        change,
    }
}

impl Write {
    fn new(kind: WriteKind, step: Step, change: &Change) -> Box<Self> {
        let alters_template = change.alters(&["spec", "template"]);
        Box::new(Self { kind, step, alters_template, doubt: change.doubt.clone(), then: None })
    }
}

fn updating(set: &Set, change: &Change, view: &View<'_>) -> Box<Write> {
    let holds_a_roll = change.alters(&["spec", "template"]) && !set.current().is_empty();
    let reason = if holds_a_roll { "pod template changed; its own roll is held" } else { change.summary() };
    Write::new(WriteKind::Update, change.step(Action::Update, &set.id, reason, view), change)
}

fn recreating(set: &Set, change: &Change, view: &View<'_>) -> Box<Write> {
    let name = |field: &&'static str| match *field {
        "spec.volumeClaimTemplates" => "claim template",
        field => field.trim_start_matches("spec."),
    };
    let reason = if change.immutable.is_empty() {
        "finish an interrupted recreate; pods keep running".into()
    } else {
        format!("{} changed; pods keep running", change.immutable.iter().map(name).collect::<Vec<_>>().join(", "))
    };
    if !set.spec.is_partitioned() || set.members.is_empty() || !change.alters(&["spec", "template"]) {
        return Write::new(WriteKind::Recreate, change.step(Action::Recreate, &set.id, reason, view), change);
    }
    let mut halfway = change.after.clone();
    halfway.put(&["spec", "template"], change.before["spec"]["template"].clone());
    let first = Change { after: halfway.clone(), ..change.clone() };
    let mut write = Write::new(WriteKind::Recreate, first.step(Action::Recreate, &set.id, reason, view), change);
    write.then = Some(updating(set, &Change { before: halfway, overwrites: None, ..change.clone() }, view));
    write
}

fn undoing(set: &Set) -> Option<Box<Write>> {
    let Existing { live, previous, .. } = &set.spec.existing;
    let action = match (live, previous.as_ref()?) {
        (Some(live), previous) if live.spec()[RETENTION] == previous.spec()[RETENTION] => return None,
        (Some(_), _) => Action::Update,
        (None, _) => Action::Recreate,
    };
    let step = Step::new(action, set.id.clone(), "undo an interrupted recreate");
    Some(Write::new(WriteKind::Undo, step, &Change::default()))
}

/// A stand-in for the write that brings the set's replicas and strategy to the manifest's.
fn last_write(spec: &SetSpec, manifest: &Object, live: &Object) -> Request {
    let strategy = merge_patch(&spec.current.strategy_json, &spec.wanted.strategy_json);
    let mut patch = json!({"spec": {"updateStrategy": strategy}});
    for field in ["replicas", "ordinals"] {
        patch.put(&["spec", field], manifest.spec()[field].clone());
    }
    Request::patch(live, patch)
}

fn strategy_diff(SetSpec { current, wanted, .. }: &SetSpec) -> String {
    if current.strategy == wanted.strategy {
        return String::new();
    }
    // With no kind, no default is left out, so both sides name their type.
    let only = |spec: &Spec| {
        let mut strategy = spec.strategy.to_json();
        overlay(&mut strategy, &json!({"rollingUpdate": spec.strategy_json["rollingUpdate"]}));
        if spec.strategy.partition() == 0 {
            strategy.remove(&["rollingUpdate", "partition"]);
        }
        strategy.retain_fields(&|field| *field != json!({}));
        json!({"spec": {"updateStrategy": strategy}})
    };
    diff::unified(only(current), only(wanted))
}

/// See [`Notes::strategy`](crate::state::record::Notes::strategy). `None` unless the set is about to change.
pub(super) fn strategy_to_note(set: &Set) -> Option<Value> {
    let (spec, strategy) = (&set.spec, &set.spec.manifest()?.spec()["updateStrategy"]);
    let changes = spec.write.is_some() || spec.current.strategy != spec.wanted.strategy;
    (changes && set.exists()).then(|| if strategy.is_null() { json!({}) } else { strategy.clone() })
}

pub(super) fn next(set: &Set) -> Option<Act> {
    match set.spec.write_kind()? {
        WriteKind::Create => Some(Act::Write(Edit::Create)),
        WriteKind::Update => Some(Act::Write(Edit::Update)),
        WriteKind::Recreate => RECREATE.next(set, ()),
        WriteKind::Undo => RECREATE.revert(set, ()),
    }
}

/// The strategy that the pending write sets.
pub(super) fn written_strategy(set: &Set) -> Strategy {
    let could_roll = set.spec.write.as_ref().is_some_and(|write| match write.kind {
        WriteKind::Undo => false,
        WriteKind::Create => !set.members.is_empty(),
        WriteKind::Update => (write.alters_template || rollout::hold(set).is_some()) && !Bug::RollsUnheld.is_planted(),
        // Even with the same manifest, a webhook or a newer server may give the new set another template.
        WriteKind::Recreate => true,
    });
    if could_roll && !set.current().is_empty() { set.spec.holding_strategy() } else { set.spec.current.strategy }
}

pub(super) fn step(set: &Set) -> Option<Step> {
    let (spec, write) = (&set.spec, set.spec.write.as_ref()?);
    let mut step = write.step.clone();
    // Once a recreate has begun, what it overwrites includes its own first writes.
    if spec.existing.previous.is_some() {
        step.overwrites = None;
    }
    if written_strategy(set) == spec.wanted.strategy {
        step.diff.push_str(&spec.strategy_diff);
    }
    // A member that is between pods may get its next one from the set as it is now.
    if write.kind != WriteKind::Create && (write.alters_template || spec.current.shape() != spec.wanted.shape()) {
        let is_between_pods =
            |member: &Ordinal| set.members.get(*member).is_none_or(|it| it.health == Health::Terminating);
        step.may_restart = set.current().iter().filter(is_between_pods).map(|member| set.pod_name(member)).collect();
    }
    Some(step)
}

pub(super) fn perform(set: &Set, edit: Edit, live: &Object) -> Now {
    match edit {
        // Until the controller has settled on a current revision, the partition protects nothing.
        Edit::Update if set.spec.is_partitioned() && !set.spec.is_synced => Wait::ControllerBehind.on(&set.id).into(),
        Edit::Update => set.spec.apply("updated", live, written_strategy(set)).into(),
        Edit::RetainClaims => recreate::retain_claims(set, live),
        Edit::RestoreRetention => recreate::restore_retention(set, live),
        Edit::DetachClaims => recreate::detach_claims(set, live),
        Edit::Orphan => recreate::orphan(set, live),
        Edit::Create => Wait::ControllerBehind.on(&set.id).into(),
    }
}

/// A plan has one step for all the edits of a write.
pub(super) fn assume(set: &mut Set) {
    let strategy = written_strategy(set);
    let Some(write) = set.spec.write.take() else { return };
    if write.kind != WriteKind::Undo {
        set.spec.current = Spec { ordinals: set.current(), strategy, ..set.spec.wanted.clone() };
    }
    set.spec.write = write.then;
}
