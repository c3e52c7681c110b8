//! What the webhook makes of a write to a guarded set: a part that is safe to store now, and a wish.

use serde_json::{Value, json};

use super::statements::Statements;
use crate::k8s::json::Json;
use crate::k8s::statefulset::{RETENTION, Spec, Strategy};
use crate::planted::Bug;
use crate::state::wish::{
    self, BORROWED, COUNTS, IMMUTABLE, MANAGERS_ANNOTATION, STRATEGY, WARM_UP, WISH_ANNOTATION, Wish, wanted_spec,
};

const TEMPLATE: &str = "template";
const RECONCILING: &str = "Reconciling";

/// A write, as it may be stored.
pub struct Split {
    /// What takes the place of the object that was sent.
    pub object: Value,
    /// The spec that the set is to reach, if this write has changed that. The planner has to judge it.
    pub proposed: Option<Value>,
}

/// The set is about to be replaced, and the write would be lost or misread.
pub struct Busy;

/// For an update by anyone but the controller. `writer` is its field manager.
pub fn update(old: &Value, new: &Value, writer: &str) -> Result<Split, Busy> {
    let (earlier, was_wanted) = (Wish::of(old).ok().flatten(), wanted_spec(old));
    let mut wanted = match &earlier {
        Some(wish) => {
            let statements = Statements::of(old, new, writer);
            settle_template(wish, &old["spec"], reread(wish, &statements), &statements)?
        }
        None => new["spec"].clone(),
    };
    tidy_strategy(&mut wanted, &was_wanted);
    let proposed = (wanted != was_wanted).then(|| wanted.clone());
    if proposed.is_some() && earlier.is_some() && !old["metadata"]["deletionTimestamp"].is_null() {
        return Err(Busy);
    }
    let mut stored = held(&old["spec"], &was_wanted, &wanted, earlier.as_ref());
    let has_work = earlier.is_some() || stored != wanted || stored[TEMPLATE] != old["spec"][TEMPLATE];
    // Without a new generation, whoever waits for the set would take its old status for the answer.
    if has_work && stored == old["spec"] && !is_reconciling(old) {
        wish::nudge(&mut stored);
    }
    let mut object = new.clone();
    wish::set_wish(&mut object, has_work.then(|| Wish::between(&stored, &wanted)).as_ref());
    object.put(&["spec"], stored);
    Ok(Split { object, proposed })
}

fn is_reconciling(set: &Value) -> bool {
    !set["metadata"]["annotations"][WISH_ANNOTATION].is_null()
}

/// The spec that was sent, with the wish in place of the live values that the writer has only left as they were.
fn reread(wish: &Wish, statements: &Statements<'_>) -> Value {
    let (was_wanted, mut wanted) = (wish.granted(&statements.old["spec"]), statements.new["spec"].clone());
    let mut keep_unless = |is_stated: bool, path: &[&str]| {
        if !is_stated && wish.has(path[0]) {
            wanted.put(path, was_wanted.at(path).clone());
        }
    };
    for field in COUNTS.into_iter().chain(IMMUTABLE) {
        keep_unless(statements.repeats(&[field]) && !Bug::MissesRollback.is_planted(), &[field]);
    }
    let borrowed: [(&[&str], Value); 6] = [
        (&[WARM_UP], Value::Null),
        (&[RETENTION, "whenDeleted"], "Retain".into()),
        (&[RETENTION, "whenScaled"], "Retain".into()),
        (&[STRATEGY, "type"], "RollingUpdate".into()),
        (&[STRATEGY, "rollingUpdate", "partition"], 0.into()),
        (&[STRATEGY, "rollingUpdate", "maxUnavailable"], 1.into()),
    ];
    for (path, default) in borrowed {
        let may_be_left_out = was_wanted.at(path).is_null() || *was_wanted.at(path) == default;
        keep_unless(if may_be_left_out { statements.declares(path) } else { statements.repeats(path) }, path);
    }
    wanted
}

/// Spells a strategy that has been put together from two as the server would, or as it was if it means the same.
fn tidy_strategy(wanted: &mut Value, was_wanted: &Value) {
    let (Some(strategy), earlier) = (wanted.get_mut(STRATEGY), &was_wanted[STRATEGY]) else { return };
    if strategy["type"] == "OnDelete" || strategy["rollingUpdate"] == json!({}) {
        strategy.remove(&["rollingUpdate"]);
    } else if strategy["rollingUpdate"].is_object() && strategy["rollingUpdate"]["partition"].is_null() {
        strategy.put(&["rollingUpdate", "partition"], 0);
    }
    let meaning = |it: &Value| {
        let rolling = &it["rollingUpdate"];
        (it["type"].clone(), rolling["partition"].int(), rolling["maxUnavailable"].clone())
    };
    if meaning(strategy) == meaning(earlier) {
        strategy.clone_from(earlier);
    }
}

/// A template that is held back can't be merged with a write that was merged with the live one. So until it is in
/// place, a write may only leave it as it is wished for, or take the change back.
fn settle_template(wish: &Wish, live: &Value, mut wanted: Value, statements: &Statements<'_>) -> Result<Value, Busy> {
    let was_wanted = wish.granted(live);
    let is_taken_back = needs_recreate(live, &was_wanted) && !needs_recreate(live, &wanted);
    if !wish.has(TEMPLATE) || is_taken_back {
        return Ok(wanted);
    }
    let is_left_alone = wanted[TEMPLATE] == was_wanted[TEMPLATE] || !statements.repeats(&[TEMPLATE]);
    wanted.put(&[TEMPLATE], was_wanted[TEMPLATE].clone());
    let shape = |spec: &Value| (spec["selector"].clone(), Spec::parse(&json!({"spec": spec})).shape().claim_templates);
    if is_left_alone && shape(&wanted) == shape(&was_wanted) { Ok(wanted) } else { Err(Busy) }
}

fn needs_recreate(live: &Value, wanted: &Value) -> bool {
    IMMUTABLE.iter().any(|field| live[field] != wanted[field])
}

/// The part of `wanted` that the set's own controller can't do harm with.
fn held(live: &Value, was_wanted: &Value, wanted: &Value, earlier: Option<&Wish>) -> Value {
    let [now, then] = [live, wanted].map(|spec| Spec::parse(&json!({"spec": spec})));
    // Such a template may not fit the live set. And a new set would give it to the pods below its partition.
    let is_tied_to_the_recreate = live["selector"] != wanted["selector"]
        || now.shape().claim_templates != then.shape().claim_templates
        || (then.strategy.partition() > 0 && needs_recreate(live, wanted));
    let is_with_the_controller = |field: &str| earlier.is_some_and(|wish| wish.has(field));
    let awaits_its_write = is_with_the_controller(TEMPLATE) && was_wanted[TEMPLATE] == wanted[TEMPLATE];
    let mut fields = [&COUNTS[..], &IMMUTABLE, &[STRATEGY]].concat();
    fields.extend((is_tied_to_the_recreate || awaits_its_write).then_some(TEMPLATE));
    fields.extend(is_with_the_controller(RETENTION).then_some(RETENTION));
    let keeps_its_nudge = earlier.is_some() && was_wanted[WARM_UP] == wanted[WARM_UP];
    fields.extend(keeps_its_nudge.then_some(WARM_UP));
    let mut stored = wanted.clone();
    for field in fields {
        stored.put(&[field], live[field].clone());
    }
    // If the old partition stayed, a client-side rollback to it would look like a manifest that has none.
    let drops_its_partition =
        Spec::parse(&json!({"spec": was_wanted})).strategy.partition() > 0 && then.strategy.partition() == 0;
    if drops_its_partition || (stored[TEMPLATE] != live[TEMPLATE] && !Bug::StoresUnheld.is_planted()) {
        stored.put(&[STRATEGY], Strategy::holding(then.strategy, now.replicas()).to_json());
    }
    stored
}

/// For a set that is no longer guarded: the write as it was sent, without our marks.
pub fn unguarded(old: &Value, new: &Value, writer: &str) -> Value {
    let mut object = new.clone();
    if let Ok(Some(wish)) = Wish::of(old) {
        let mut wanted = reread(&wish, &Statements::of(old, new, writer));
        tidy_strategy(&mut wanted, &wish.granted(&old["spec"]));
        BORROWED.iter().for_each(|field| object.put(&["spec", field], wanted[field].clone()));
    }
    wish::set_wish(&mut object, None);
    object
}

/// For the controller's own write, which is to leave every field with the manager that has it.
pub fn own_write(old: Option<&Value>, new: &Value) -> Value {
    let mut object = new.clone();
    let handed_on = object.remove(&["metadata", "annotations", MANAGERS_ANNOTATION]).unwrap_or_default();
    let managers = match old {
        Some(old) => old["metadata"]["managedFields"].clone(),
        None => serde_json::from_str(handed_on.text()).unwrap_or_default(),
    };
    object.put(&["metadata", "managedFields"], managers);
    wish::drop_our_managers(&mut object);
    object
}

/// For a write of the status, which the set's controller makes anew each time. It can't change the wish.
///
/// kstatus, which helm and Flux wait by, takes any OnDelete set to be done unless it has this condition.
pub fn status(old: &Value, new: &Value, now: &str) -> Value {
    let mut object = new.clone();
    let place = ["metadata", "annotations", WISH_ANNOTATION];
    object.put(&place, old.at(&place).clone());
    let is_ours = |condition: &&Value| condition["type"] == RECONCILING;
    let mut conditions: Vec<_> =
        new["status"]["conditions"].items().iter().filter(|it| !is_ours(it)).cloned().collect();
    if is_reconciling(old) {
        let first = json!({
            "type": RECONCILING, "status": "True", "reason": "Guarded", "lastTransitionTime": now,
            "message": "stsplan is carrying out a change; the status of its StatefulApp says how far it is",
        });
        conditions.push(old["status"]["conditions"].items().iter().find(is_ours).cloned().unwrap_or(first));
    }
    object.put(&["status", "conditions"], (!conditions.is_empty()).then_some(conditions));
    object
}

/// Whether a rollback of this write could go unseen. On the client's side, helm sends nothing if its manifest has the
/// live values, which a claim template never has.
pub fn hides_its_rollback(split: &Split, writer: &str) -> bool {
    let (set, wish) = (&split.object, Wish::of(&split.object).ok().flatten().unwrap_or_default());
    let is_client_side = |entry: &Value| entry["manager"] == writer && entry["operation"] == "Update";
    writer.starts_with("helm")
        && set["metadata"]["managedFields"].items().iter().any(is_client_side)
        && set["spec"]["volumeClaimTemplates"].items().is_empty()
        && COUNTS.into_iter().chain(IMMUTABLE).any(|field| wish.has(field))
}
