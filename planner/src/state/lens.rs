//! Shows guarded sets to the rules as an application's own, and turns the rules' writes into ones that own nothing.
//!
//! The rules see a set with our label and our fields, and a manifest that is the set with its wish granted. What they
//! write goes out as a patch, with the wish that is left. So no rule has to know who owns the set.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::observed::Observed;
use super::procedures::Stage;
use super::record::{GUARD_LABEL, RECORD_KEY, Record};
use super::release;
use super::wish::{self, COUNTS, MANAGERS_ANNOTATION, STRATEGY, WARM_UP, WISH_ANNOTATION, Wish, wanted_spec};
use crate::input::desired::{Aim, Desired};
use crate::input::digest::Digest;
use crate::input::guard::{Guard, GuardedSet};
use crate::k8s::apply::fields::Fields;
use crate::k8s::apply::ownership::{LAST_APPLIED, Ownership, apply_entry};
use crate::k8s::json::{Json, merge_patch, overlay};
use crate::k8s::object::{Object, ObjectRef, SET, content};
use crate::k8s::request::{FIELD_MANAGER, Query, Request, Verb};
use crate::k8s::statefulset::{RETENTION, Strategy};
use crate::policy::Policy;
use crate::policy::app::{APP_LABEL, App};
use crate::policy::document::StatefulApp;
use crate::policy::stored::StoredPolicy;

/// In place of OnDelete on a set that has no status yet, which `helm --wait` and Flux would take to be done.
const HOLDING_ALL: Strategy = Strategy::Rolling { partition: i32::MAX.cast_unsigned() };

pub(crate) struct Lens {
    pub desired: Desired,
    pub observed: Observed,
    pub record: Option<Record>,
    /// What has to be read before the rest is of any use.
    pub missing: Vec<Query>,
    /// Each set as it is stored, or as it was before a recreate deleted it.
    stored: BTreeMap<ObjectRef, Object>,
    /// The spec that each of those is to end on.
    wanted: BTreeMap<ObjectRef, Value>,
}

impl Lens {
    /// `None` unless the application is a guard.
    pub fn over(desired: &Desired, observed: &Observed, record: Option<&Record>) -> Option<Self> {
        let policy = desired.guarding_policy(record)?;
        let id_of = |name: &String| ObjectRef::of(SET, desired.app.namespace(), name);
        let named: Vec<_> = policy.sets.iter().map(|set| id_of(&set.name)).collect();
        let former = record.iter().flat_map(|record| &record.inventory).filter(|id| id.is(SET) && !named.contains(id));
        let ids: Vec<_> = named.iter().chain(former).cloned().collect();
        let helpers = helpers(policy, &desired.app);
        let queries = ids.iter().chain(&helpers).map(Query::watching).chain([Query::one(&desired.app.record())]);
        let mut lens = Self {
            desired: Desired { objects: BTreeMap::new(), skipped: BTreeMap::new(), ..desired.clone() },
            observed: observed.clone(),
            record: record.cloned(),
            missing: queries.filter(|query| !observed.answered.contains(query)).collect(),
            stored: BTreeMap::new(),
            wanted: BTreeMap::new(),
        };
        lens.desired.guard.get_or_insert_with(Guard::default);
        if let Aim::Converge { prune } = &mut lens.desired.aim {
            *prune = false;
        }
        if desired.orders.is_temporary || record.is_some_and(|record| record.is_temporary) {
            lens.show_temporary_record(policy, &named);
        }
        lens.show_recreate();
        for id in &ids {
            lens.show_set(id, named.contains(id), desired);
        }
        for helper in helpers.iter().filter(|id| !ids.contains(id)).filter_map(|id| observed.get(id)) {
            lens.observed.insert(helper.edited(|json| desired.app.mark(json)));
        }
        lens.show_dry_runs();
        lens.desired.digest = Digest::of(lens.wanted.values().chain([&policy.to_json()]).collect());
        Some(lens)
    }

    /// As if the sets had been guarded all along, so that a plan has no step for taking them on.
    fn show_temporary_record(&mut self, policy: &Policy, sets: &[ObjectRef]) {
        let record = self.record.get_or_insert_default();
        record.is_temporary = true;
        record.inventory.extend(sets.iter().cloned());
        record.policy = Some(StoredPolicy { declared: policy.clone(), ..StoredPolicy::default() });
        self.desired.orders.is_temporary = true;
        self.desired.guard.get_or_insert_default().is_ending |= self.desired.orders.is_abort;
    }

    fn show_recreate(&mut self) {
        let Some(record) = &mut self.record else { return };
        let Some(old) = record.previous() else { return };
        let is_gone = self.observed.get(old.id()).is_none_or(Object::is_terminating);
        let is_an_earlier_guards = !self.desired.is_instance_of(record);
        let Some(recreate) = &mut record.procedures.recreate else { return };
        if is_gone && (recreate.stage != Stage::Delete || is_an_earlier_guards) {
            // Someone else has deleted or uninstalled it, and it is not ours to bring back.
            record.procedures.recreate = None;
            return;
        }
        recreate.old = as_our_own(&old, &self.desired.app).json().clone();
        recreate.old.put(&["spec", RETENTION], wanted_spec(old.json())[RETENTION].take());
        self.stored.insert(old.id().clone(), old);
    }

    fn show_set(&mut self, id: &ObjectRef, is_named: bool, asked: &Desired) {
        let live = self.observed.get(id).cloned();
        if let Some(live) = live.as_ref().filter(|live| !live.is_terminating()) {
            self.stored.insert(id.clone(), live.clone());
        }
        let stored = self.stored.get(id).cloned();
        let wish = stored.as_ref().map_or(Ok(None), |set| Wish::of(set.json()));
        let is_under_way = self.record.as_ref().is_some_and(|record| record.procedures.involve(id));
        let has_wish = !matches!(wish, Ok(None));
        let is_taken = asked.guard.as_ref().is_some_and(|guard| guard.taken.contains_key(&id.name));
        let release =
            if self.desired.orders.is_temporary { release::with_no_webhook } else { release::behind_the_webhook };
        let release = stored.as_ref().filter(|_| !is_taken).map(release).unwrap_or_default();
        if (is_taken || !is_named) && !is_under_way && release.is_empty() {
            return;
        }
        if let Some(live) = &live {
            self.observed.insert(as_our_own(live, &asked.app));
        }
        if let Some(set) = &stored {
            self.wanted.insert(id.clone(), wanted_spec(set.json()));
            if is_named && !is_taken && matches!(asked.aim, Aim::Converge { .. }) {
                let manifest = manifest_of(set, asked);
                self.wanted.insert(id.clone(), manifest.spec().clone());
                self.desired.objects.insert(id.clone(), with_any_nudge(&manifest, set));
            }
        }
        let set = GuardedSet {
            is_named,
            is_there: stored.is_some(),
            is_wish_unreadable: wish.is_err(),
            has_wish,
            release,
            wanted_retention: self.wanted.get(id).map(|spec| spec[RETENTION].clone()).unwrap_or_default(),
        };
        self.desired.guard.iter_mut().for_each(|guard| drop(guard.sets.insert(id.clone(), set.clone())));
    }

    /// A dry run that is not the controller's comes back from the webhook in two parts.
    fn show_dry_runs(&mut self) {
        let Observed { objects, dry_runs, .. } = &mut self.observed;
        for reply in dry_runs.values_mut().filter_map(|result| result.as_mut().ok()?.as_mut()) {
            let Some(seen) = objects.get(reply.id()).filter(|it| self.stored.contains_key(it.id())) else { continue };
            let mut spec = wanted_spec(reply.json());
            for field in COUNTS.into_iter().chain([STRATEGY]) {
                spec.put(&[field], seen.spec()[field].clone());
            }
            if self.wanted.get(reply.id()).is_some_and(|wanted| wanted[WARM_UP] == spec[WARM_UP]) {
                spec.put(&[WARM_UP], self.desired.objects.get(reply.id()).unwrap_or(seen).spec()[WARM_UP].clone());
            }
            *reply = as_our_own(reply, &self.desired.app).edited(|json| json.put(&["spec"], spec));
        }
    }

    /// The request that stands for one of the rules'. `None` if it would only take fields over.
    pub fn outward(&self, request: Request) -> Option<Request> {
        let Some((stored, wanted)) = self.stored.get(&request.target).zip(self.wanted.get(&request.target)) else {
            return Some(request);
        };
        let metadata = &request.body["metadata"];
        let releases = self.desired.guard.iter().filter_map(|guard| guard.sets.get(stored.id()));
        let is_release = releases.flat_map(|set| &set.release).any(|release| *release == request);
        if !matches!(request.verb, Verb::Apply | Verb::Patch | Verb::Create) || is_release {
            return Some(request);
        }
        if !metadata["managedFields"].is_null() {
            return None;
        }
        let seen = content(as_our_own(stored, &self.desired.app).body());
        let mut target = content(&request.body);
        if request.verb == Verb::Patch {
            let patch = std::mem::replace(&mut target, seen.clone());
            overlay(&mut target, &patch);
        }
        // A dry run of an apply to a set that is gone has lost the mark of a creation.
        let is_gone = self.observed.get(&request.target).is_none_or(Object::is_terminating);
        let is_create = request.is_create() || is_gone;
        if is_create && target["spec"][STRATEGY]["type"] == "OnDelete" {
            target.put(&["spec", STRATEGY], HOLDING_ALL.to_json());
        }
        let wish = (!request.dry_run).then(|| Wish::between(&target["spec"], wanted));
        let mut new = content(stored.body());
        overlay(&mut new["metadata"], &merge_patch(&seen["metadata"], &target["metadata"]));
        new.put(&["spec"], target["spec"].take());
        wish::set_wish(&mut new, wish.as_ref());
        let (verb, body) = if is_create {
            new.put(&["metadata", "annotations", MANAGERS_ANNOTATION], json!(release::managers_of(stored)).to_string());
            (Verb::Create, new)
        } else {
            let mut patch = merge_patch(&content(stored.body()), &new);
            ["uid", "resourceVersion"].iter().for_each(|key| patch.put(&["metadata", key], metadata[key].clone()));
            (Verb::Patch, patch)
        };
        Some(Request { verb, body, ..request })
    }

    /// A write of the record, with the set that is being replaced as it really is.
    pub fn outward_record(&self, mut write: Request) -> Request {
        let Ok(mut record) = serde_json::from_str::<Value>(write.body["data"][RECORD_KEY].text()) else { return write };
        if let Some(old) = record.pointer_mut("/procedures/recreate/old")
            && let Some(real) = self.stored.values().find(|set| old["metadata"]["uid"] == set.uid())
        {
            *old = real.json().clone();
            old.remove(&["status"]);
        }
        // It goes with the guard, whose account may go first. But a foreground deletion must not take what is under way.
        if let Some(uid) = &self.desired.instance {
            let guard = StatefulApp::id("", self.desired.app.name());
            let owner = json!({"apiVersion": guard.api_version, "kind": guard.kind, "name": guard.name, "uid": uid});
            let owners = if record["procedures"].is_null() { json!([owner]) } else { json!([]) };
            write.body.put(&["metadata", "ownerReferences"], owners);
        }
        if !self.desired.orders.is_temporary {
            write.body.put(&["metadata", "labels", GUARD_LABEL], self.desired.app.name());
        }
        write.body.put(&["data", RECORD_KEY], record.to_string());
        write
    }
}

impl Desired {
    /// The policy, if it is a guard's.
    pub(crate) fn guarding_policy<'a>(&'a self, record: Option<&'a Record>) -> Option<&'a Policy> {
        let stored = || Some(&record?.policy.as_ref()?.declared);
        self.document.as_ref().or_else(stored).filter(|policy| policy.guard)
    }
}

/// The workloads that adapters need besides the members.
fn helpers(policy: &Policy, app: &App) -> Vec<ObjectRef> {
    let names = policy.sets.iter().filter_map(|set| Some(set.helpers()?.parts()));
    names.map(|(kind, name)| ObjectRef::new("apps/v1", kind, app.namespace(), name)).collect()
}

/// One that has another application's label keeps it, and is refused for that.
fn as_our_own(set: &Object, app: &App) -> Object {
    set.edited(|json| {
        for key in [WISH_ANNOTATION, MANAGERS_ANNOTATION, LAST_APPLIED] {
            json.remove(&["metadata", "annotations", key]);
        }
        if json["metadata"]["annotations"] == json!({}) {
            json.remove(&["metadata", "annotations"]);
        }
        if set.label(APP_LABEL).is_none() {
            app.mark(json);
        }
        if json["spec"][STRATEGY] == HOLDING_ALL.to_json() {
            json.put(&["spec", STRATEGY], Strategy::OnDelete.to_json());
        }
        let mut entry = apply_entry(FIELD_MANAGER, set);
        entry.put(&["fieldsV1"], Fields::of(&content(json)).to_json());
        json.put(&["metadata", "managedFields"], json!([entry]));
    })
}

/// The set with its wish granted, and then with what a preview or a write under review asks for.
fn manifest_of(set: &Object, asked: &Desired) -> Object {
    let mut wanted = content(set.body());
    let proposed = asked.guard.as_ref().and_then(|guard| guard.proposed.get(set.id()));
    wanted.put(&["spec"], proposed.cloned().unwrap_or_else(|| wanted_spec(set.json())));
    asked.orders.resize.iter().filter(|resize| resize.set == *set.id()).for_each(|resize| resize.apply_to(&mut wanted));
    if let Some(render) = asked.objects.get(set.id()) {
        wanted = Ownership::for_applying(render.json(), set).predict(render.json(), &wanted);
        wanted.put(&["metadata", "labels", APP_LABEL], set.label(APP_LABEL));
    }
    let own = as_our_own(&set.edited(|json| *json = wanted), &asked.app);
    own.edited(|json| drop(json.remove(&["metadata", "managedFields"])))
}

/// A nudge stays until the wish goes, and is no step of a plan.
fn with_any_nudge(manifest: &Object, set: &Object) -> Object {
    if manifest.spec()[WARM_UP] != wanted_spec(set.json())[WARM_UP] {
        return manifest.clone();
    }
    manifest.edited(|json| json.put(&["spec", WARM_UP], set.spec()[WARM_UP].clone()))
}
