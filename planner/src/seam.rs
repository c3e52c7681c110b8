//! All that the `stsplan` crate and this project's tests use of the planner, beyond its public items.
//!
//! It is for the same version of that crate alone, and may change in any release.

pub use crate::engine::attempt::Attempt;
pub use crate::engine::commands::Present;
pub use crate::engine::decide::{Next, Pass, Questions, next, next_in_a_run};
pub use crate::engine::driver::{Driver, Instruction, Stop};
pub use crate::engine::export::Revision;
pub use crate::engine::target::{Target, applications, records_in};
pub use crate::engine::trail::WRITER_ANNOTATION;
pub use crate::input::desired::Heir;
pub use crate::input::manifests::MAX_INPUT_BYTES;
pub use crate::k8s::page::Page;
pub use crate::k8s::request::FIELD_MANAGER;
pub use crate::k8s::store::Kinds;
pub use crate::plan::saved::read_plan;
pub use crate::policy::app::APP_LABEL;
pub use crate::report::diagnosis::{LOG_LINES, StuckPod};
pub use crate::report::printable;
pub use crate::state::gzip::{compressed, decompressed};
pub use crate::state::metrics::MetricQuery;
pub use crate::state::observed::{DryRun, Reply};
pub use crate::state::record::{PROGRESS_ANNOTATION, RECORD_LABEL};
pub use crate::state::scrubber::Scrubber;
pub use crate::state::snapshot::MAX_STATE_BYTES;

use std::collections::BTreeSet;

use serde_json::Value;

use crate::k8s::object::ObjectRef;
use crate::k8s::request::ApiError;
use crate::plan::notice::Notice;
use crate::plan::waits::{COPYING, Copying, HEALTH_UNKNOWN, OUTSIDE_WINDOW, POD_CRASHED};
use crate::policy::app::App;
use crate::state::procedures::{FIRST_PASS, LAST_PASS};

/// The Lease that keeps two executors off the application.
pub fn lease_of(app: &App) -> ObjectRef {
    app.lease()
}

/// The ConfigMap that holds the application's record.
pub fn record_of(app: &App) -> ObjectRef {
    app.record()
}

/// The error that a `Status` object stands for.
pub fn api_error(code: u16, status: &Value) -> ApiError {
    ApiError::from_status(code, status)
}

/// Whether the server has given no verdict, so that a dry run is worth sending again.
pub fn is_outage(error: &ApiError) -> bool {
    error.is_outage()
}

/// Whether a wait may last for hours: for an application that gives no answer, or for a maintenance window.
pub fn is_silence(wait: &Notice) -> bool {
    [HEALTH_UNKNOWN, OUTSIDE_WINDOW].contains(&wait.code)
}

/// Whether a roll has halted at this.
pub fn is_crash(notice: &Notice) -> bool {
    notice.code == POD_CRASHED
}

/// Its details and its next command, to go under its own line.
pub fn more_lines(notice: &Notice) -> Vec<String> {
    notice.more_lines().collect()
}

/// Whether a member's trouble is its own word or its cluster's, and not the lack of an answer.
pub fn is_confirmed(said: &crate::state::facts::MemberFacts) -> bool {
    said.is_confirmed
}

/// The container whose log tells how far a copy has got, if that is what a wait is for.
pub fn copying_container(wait: &Notice) -> Option<&'static str> {
    (wait.code == COPYING).then(|| if wait.message == Copying::FirstPass.words() { FIRST_PASS } else { LAST_PASS })
}

/// Reading manifests, and settling them against a cluster.
pub mod manifests {
    use super::{BTreeSet, Value};
    pub use crate::input::suggestion::Suggestion;
    use crate::input::{manifests::Manifests, placement::Placement};
    use crate::k8s::{error::InputError, request::Query};
    use crate::state::observed::Observed;

    /// Has the plan warn that this folder has manifests, and was not read.
    pub fn skip_folder(manifests: &mut Manifests, name: String) {
        manifests.skipped_folders.push(name);
    }

    /// Adds a StatefulApp as an API server has sent it. It fails if there is a Secret in it.
    pub fn add_resource(manifests: &mut Manifests, name: &str, json: &str) -> Result<(), InputError> {
        manifests.add_stored(name, json)?;
        manifests.check_for_secrets()
    }

    /// One StatefulApp that holds them all.
    pub fn wrapped(manifests: &Manifests, placement: &Placement) -> Result<Value, InputError> {
        manifests.wrapped(placement)
    }

    /// A StatefulApp that fits them.
    pub fn suggestion(manifests: &Manifests, name: Option<&str>) -> Result<Suggestion, InputError> {
        manifests.suggestion(name)
    }

    /// The API versions whose kinds have to be observed first.
    pub fn api_versions(manifests: &Manifests) -> BTreeSet<String> {
        manifests.objects.iter().map(|(object, _)| object.id().api_version.clone()).collect()
    }

    /// The lists that have to be observed next, to infer the application's name.
    pub fn queries(
        manifests: &Manifests,
        placement: &Placement,
        observed: &Observed,
    ) -> Result<BTreeSet<Query>, InputError> {
        manifests.queries(placement, observed)
    }
}

/// Keeping an observation up to date.
pub mod observation {
    use super::{BTreeSet, ObjectRef, Reply};
    use crate::k8s::request::Query;
    use crate::policy::app::App;
    use crate::report::status::Status;
    use crate::state::observed::Observed;

    /// Adds what has been found out.
    pub fn learn(observed: &mut Observed, reply: Reply) {
        observed.learn(reply);
    }

    /// The warnings that dry runs have had so far, each with its object. A plan has shown these.
    pub fn warnings(observed: &Observed) -> BTreeSet<(ObjectRef, String)> {
        let of_each = observed.warnings.values();
        of_each.flat_map(|(target, texts)| texts.iter().map(|text| (target.clone(), text.clone()))).collect()
    }

    /// Forgets all that no watch tells of.
    pub fn forget_facts(observed: &mut Observed) {
        observed.forget_facts();
    }

    /// Forgets the objects too, so that they are read again.
    pub fn forget_objects(observed: &mut Observed) {
        observed.forget_objects();
    }

    /// The lists that a snapshot holds besides those that its manifests need.
    pub fn snapshot_queries(observed: &Observed) -> Vec<Query> {
        observed.snapshot_queries()
    }

    /// The lists that a status needs besides those of a plan.
    pub fn status_queries(observed: &Observed) -> Vec<Query> {
        Status::queries(observed)
    }

    /// `None` if there is no such application. `observed` is for [`unchanged`](super::desired::unchanged).
    pub fn status(app: &App, observed: &Observed) -> Option<Status> {
        Status::of(app, observed)
    }
}

/// The desired states that need no manifests.
pub mod desired {
    use super::BTreeSet;
    use crate::input::desired::{Aim, Desired, Heir};
    use crate::policy::app::App;
    use crate::state::observed::Observed;

    /// As it is. Its plan holds only what an interrupted run has left.
    pub fn unchanged(app: App) -> Desired {
        Desired::unchanged(app)
    }

    /// With each of its sets' pods replaced. `observed` is for [`unchanged`].
    pub fn restarted(app: App, observed: &Observed) -> Desired {
        Desired::restarted(app, observed)
    }

    /// With only what is under way finished or undone.
    pub fn recovered(app: App) -> Desired {
        Desired::recovered(app)
    }

    /// With no write checked by the server, so that to plan it takes only the right to read.
    pub fn without_dry_runs(mut desired: Desired) -> Desired {
        desired.orders.skips_dry_runs = true;
        desired
    }

    /// Left to another tool.
    pub fn disowned(app: App, heir: Option<Heir>) -> Desired {
        Desired::without_manifests(app, Aim::Disown(heir))
    }

    /// Gone, where a policy that is newer than the record's lets only these sets' claims go.
    pub fn destroyed_within(app: App, sets: BTreeSet<String>) -> Desired {
        Desired::destroyed_within(app, sets)
    }
}

/// Guards, and the webhook's part.
pub mod guard {
    use std::collections::BTreeMap;

    use super::{App, ObjectRef, Value};
    pub use crate::engine::eviction::{Verdict, judge_eviction};
    use crate::input::desired::Desired;
    use crate::input::guard::Guard;
    use crate::k8s::error::InputError;
    use crate::k8s::json::short_digest;
    use crate::k8s::object::{Object, SET};
    use crate::plan::{Plan, notice::Refusal};
    pub use crate::rules::guard::scale::update as scale;
    pub use crate::rules::guard::split::{Busy, Split, hides_its_rollback, own_write, status, unguarded, update};
    use crate::state::observed::Observed;
    use crate::state::record::Record;
    pub use crate::state::wish::{SCALE_WISH_PREFIX, WISH_ANNOTATION};
    use crate::state::wish::{Wish, set_wish};

    fn edited(mut desired: Desired, edit: impl FnOnce(&mut Guard)) -> Desired {
        desired.guard.as_mut().map(edit);
        desired
    }

    /// For a controller that has no webhook.
    pub fn without_webhook(desired: Desired) -> Desired {
        edited(desired, |guard| guard.lacks_webhook = true)
    }

    /// By their names, the sets that other StatefulApps look after, each with that one's name.
    pub fn beside(desired: Desired, taken: BTreeMap<String, String>) -> Desired {
        edited(desired, |guard| guard.taken = taken.into())
    }

    /// As if this set had a wish for this spec.
    pub fn proposing(desired: Desired, set: &ObjectRef, spec: Value) -> Desired {
        edited(desired, |guard| drop(guard.proposed.insert(set.clone(), spec)))
    }

    /// With what is under way finished or undone, and then with nothing of ours left on its sets.
    pub fn ended(desired: Desired) -> Desired {
        let guard = Some(Guard { is_ending: true, ..Guard::default() });
        let Desired { app, document, instance, .. } = desired;
        Desired { document, instance, guard, ..Desired::recovered(app) }
    }

    /// The refusals that a write brings about.
    pub fn objections(with_it: &Plan, without_it: &Plan) -> Vec<Refusal> {
        with_it.objections(without_it)
    }

    /// Fails for manifests that can only be planned, as another tool deploys their sets.
    pub fn check_applicable(desired: &Desired, observed: &Observed) -> Result<(), InputError> {
        let is_guard = || desired.guarding_policy(desired.record(observed).ok().flatten().as_ref()).is_some();
        let is_temporary = || super::Present::new(desired, observed).is_temporary();
        if desired.instance.is_none() && desired.has_manifests() && is_guard() && !is_temporary() {
            let advice = "deploy these manifests with helm, Argo CD, Flux or kubectl, and follow with `stsplan wait`";
            return Err(InputError::new(format!("{} is a guard, and applies nothing; {advice}", desired.app.name())));
        }
        Ok(())
    }

    /// Whether the record has this set as deleted by a recreate, which this guard is about to make again.
    pub fn is_being_replaced(app: &App, uid: &str, observed: &Observed, set: &ObjectRef) -> bool {
        let record = Record::read(app, observed).ok().flatten().filter(|it| it.instance.as_deref() == Some(uid));
        record.and_then(|it| it.previous()).is_some_and(|old| old.id() == set)
    }

    /// A new set, without any wish that has been copied into its manifest.
    pub fn created(mut set: Value) -> Value {
        set_wish(&mut set, None);
        set
    }

    /// Whether a change to this set is under way.
    pub fn has_wish(set: &Value) -> bool {
        !matches!(Wish::of(set), Ok(None))
    }

    /// It changes whenever something new is asked of the set.
    pub fn stamp(set: &Object) -> String {
        short_digest(&(set.uid(), &set.metadata()["generation"], Wish::of(set.json()).ok()))
    }

    /// The stamp of each set that has been observed, by its name.
    pub fn stamps(observed: &Observed) -> BTreeMap<String, String> {
        observed.objects.all(SET).map(|set| (set.id().name.clone(), stamp(set))).collect()
    }
}

/// What the controller's status says of a plan.
pub mod plans {
    use crate::plan::Plan;

    /// The headline, without the application's name.
    pub fn summary(plan: &Plan) -> String {
        plan.summary()
    }

    /// A short digest of the manifests and of the steps.
    pub fn approval_code(plan: &Plan) -> String {
        plan.approval_code()
    }

    /// Whether any step disrupts, destroys or can't be undone, or may come to.
    pub fn needs_approval(plan: &Plan) -> bool {
        plan.needs_approval()
    }
}

/// The built-in adapters.
pub mod catalog {
    use crate::policy::AdapterName;
    pub use crate::policy::catalog::{CATALOG, Entry};

    /// For one that is not written in Rust: its fields of a set's policy, as YAML with comments.
    pub fn document(adapter: AdapterName) -> Option<&'static str> {
        adapter.text()
    }
}

/// Running a declared adapter.
pub mod declared {
    use super::Value;
    pub use crate::policy::expression::{Scope, reply_variables};
    pub use crate::policy::placeholders::placeholders;
    use crate::policy::{Call, CallStep, Condition, Custom, Expression, SetPolicy};

    /// For an adapter that is a document: the same policy as a `custom` one.
    pub fn spelled_out(set: &SetPolicy) -> Option<SetPolicy> {
        set.spelled_out()
    }

    /// Its steps, or else its own fields as the only one.
    pub fn steps(call: &Call) -> Vec<CallStep> {
        call.all_steps()
    }

    /// Whether it, or anything that it reads, sends a request to the leader.
    pub fn asks_the_leader(custom: &Custom, call: &Call) -> bool {
        custom.asks_the_leader(call)
    }

    /// Whether it puts the password where it wants it.
    pub fn places_password(custom: &Custom) -> bool {
        custom.places_password()
    }

    /// The expression that a condition is.
    pub fn expression(condition: &Condition) -> &Expression {
        &condition.0
    }

    /// The variables that it reads.
    pub fn variables(expression: &Expression) -> Vec<String> {
        expression.variables().map(String::from).collect()
    }

    /// The error says why it can't be worked out, and may quote a reply.
    pub fn evaluate(expression: &Expression, scope: &Scope) -> Result<Value, String> {
        expression.evaluate(scope)
    }

    /// `None` if it holds, and otherwise the values that have made it false.
    pub fn objection(condition: &Condition, scope: &Scope) -> Result<Option<Vec<String>>, String> {
        Ok((!condition.holds_in(scope)?).then(|| condition.explain(scope)))
    }
}

/// Driving the model by hand.
pub mod model {
    use super::Kinds;

    use crate::engine::frontier::Operation;
    use crate::k8s::object::Object;
    use crate::k8s::request::{Query, Request};
    use crate::model::World;
    pub use crate::model::faults::Fault;
    pub use crate::model::journal::Change;
    pub use crate::model::trial::{Outcome, Trial};
    pub use crate::model::webhook::{Denial, Tool};
    #[cfg(feature = "planted-faults")]
    pub use crate::planted::Bug;
    use crate::state::facts::{Facts, HookCall, Probe};

    /// Lets one controller make one write. `choice` picks among those that have one to make. False if none has.
    pub fn step(world: &mut World, choice: u64) -> bool {
        world.step(choice)
    }

    /// The changes since the last call, in order.
    pub fn take_changes(world: &mut World) -> Vec<Change> {
        world.take_changes()
    }

    /// The kinds that an API version serves.
    pub fn kinds(world: &World, api_version: &str) -> Kinds {
        world.kinds(api_version)
    }

    /// Whether a list would hold this object.
    pub fn is_listed(object: &Object, query: &Query) -> bool {
        query.matches(object)
    }

    /// What the model's application says.
    pub fn facts(world: &mut World, probe: &Probe) -> Result<Facts, String> {
        world.facts(probe)
    }

    /// What the model's Prometheus says.
    pub fn metric(world: &World) -> super::Value {
        world.metric()
    }

    /// Runs a hook on the model's application.
    pub fn call(world: &mut World, call: &HookCall) -> Result<(), String> {
        world.call(call)
    }

    /// The writes that an operation would send.
    pub fn requests(operation: &Operation) -> &[Request] {
        &operation.requests
    }
}
