//! A program that uses all that the reference of release 0.1.0 shows. It has to compile, and is never edited.

#![allow(dead_code, unused_imports, unreachable_patterns, clippy::all)]

use futures::future::BoxFuture;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{Debug, Display};
use std::net::SocketAddr;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;
use stsplan::adapters::{Adapter, Answer, Endpoint, Link};
use stsplan::controller::Options;
use stsplan::planner::model::{Rehearsal, Violation, World};
use stsplan::planner::policy::{Connection, Credentials, Port, SetPolicy, Tls, Waiver};
use stsplan::planner::{
    Action, Address, ApiError, App, Approval, ClaimStatus, Desired, Facts, Hook, HookCall, InputError, Manifests,
    MemberFacts, Notice, Object, ObjectRef, Observed, Operation, Peer, Placement, Plan, PodStatus, Probe, Query,
    Refusal, Request, SavedPlanError, SetStatus, Status, Step, Verb,
};
use stsplan::testing::FakeCluster;
use stsplan::{ApplyOptions, Cluster, Error, KubeCluster, Output, Progress, Session, Stream};

macro_rules! implements {
    ($type:ty: $($trait:path),+) => {
        const _: () = {
            fn check<T: $($trait +)+>() {}
            let _ = check::<$type>;
        };
    };
}

fn is<T>(_: &T) {}

struct OwnAdapter;

impl Adapter for OwnAdapter {
    fn facts<'a>(&'a self, _: &'a Link<'_>, _: &'a Probe) -> Answer<'a, Facts> {
        Box::pin(async { Ok(Facts::default()) })
    }

    fn run<'a>(&'a self, _: &'a Link<'_>, _: &'a HookCall) -> Answer<'a, ()> {
        Box::pin(async { Ok(()) })
    }
}

implements!(Violation: Clone, Debug, Display, PartialEq, Send, Sync);
const _: () = {
    fn fields(it: &Violation) {
        let _: &usize = &it.promise;
        let _: &String = &it.message;
    }
};

implements!(Rehearsal: Clone, Debug, Display, Send, Sync);
const _: () = {
    fn plan(it: &Rehearsal) -> &Plan {
        Rehearsal::plan(it)
    }
    fn violation(it: &Rehearsal) -> Option<&Violation> {
        Rehearsal::violation(it)
    }
};

fn rehearse(desired: &Desired, observed: &Observed) -> Rehearsal {
    stsplan::planner::model::rehearse(desired, observed)
}
implements!(World: Clone, Debug, Default, Send, Sync);
const _: () = {
    fn send(it: &mut World, request: &Request) -> Result<Value, ApiError> {
        World::send(it, request)
    }
    fn send_as(it: &mut World, manager: &str, request: &Request) -> Result<Value, ApiError> {
        World::send_as(it, manager, request)
    }
    fn fail_pod(it: &mut World, id: &ObjectRef) {
        World::fail_pod(it, id)
    }
    fn heal_pods(it: &mut World) -> bool {
        World::heal_pods(it)
    }
    fn of(observed: &Observed) -> World {
        World::of(observed)
    }
    fn list(it: &World, query: &Query) -> Vec<Object> {
        World::list(it, query)
    }
    fn get<'a>(it: &'a World, id: &ObjectRef) -> Option<&'a Object> {
        World::get(it, id)
    }
    fn insert(it: &mut World, object: Value) {
        World::insert(it, object)
    }
    fn edit(it: &mut World, id: &ObjectRef, edit: impl FnOnce(&mut Value)) {
        World::edit(it, id, edit)
    }
    fn now(it: &World) -> std::time::SystemTime {
        World::now(it)
    }
    fn pass_time(it: &mut World, seconds: u32) {
        World::pass_time(it, seconds)
    }
    fn settle(it: &mut World) {
        World::settle(it)
    }
};

implements!(Connection: Clone, Debug, Default, DeserializeOwned, JsonSchema, PartialEq, Send, Serialize, Sync);
const _: () = {
    fn fields(it: &Connection) {
        let _: &Option<Port> = &it.port;
        let _: &Option<Tls> = &it.tls;
        let _: &Option<Credentials> = &it.credentials;
    }
    fn timeout(it: &Connection) -> Duration {
        Connection::timeout(it)
    }
};

implements!(Credentials: Clone, Debug, DeserializeOwned, JsonSchema, PartialEq, Send, Serialize, Sync);
const _: () = {
    fn fields(it: &Credentials) {
        let _: &String = &it.secret;
        let _: &String = &it.password_key;
        let _: &Option<String> = &it.username_key;
        let _: &Option<String> = &it.username;
    }
};

implements!(Port: Clone, Debug, DeserializeOwned, JsonSchema, PartialEq, Send, Serialize, Sync);
const _: () = {
    fn variants(it: &Port) {
        match it {
            Port::Number(a) => is::<std::num::NonZeroU16>(a),
            Port::Name(a) => is::<String>(a),
            _ => {}
        }
    }
};

implements!(Tls: Clone, Debug, Default, DeserializeOwned, JsonSchema, PartialEq, Send, Serialize, Sync);
const _: () = {
    fn fields(it: &Tls) {
        let _: &Option<String> = &it.ca_secret;
        let _: &Option<String> = &it.client_secret;
        let _: &Option<String> = &it.server_name;
        let _: &bool = &it.insecure_skip_verify;
    }
};

fn schema() -> Value {
    stsplan::planner::policy::schema()
}
implements!(SetPolicy: Clone, Debug, Default, DeserializeOwned, JsonSchema, PartialEq, Send, Serialize, Sync);
const _: () = {
    fn fields(it: &SetPolicy) {
        let _: &String = &it.name;
        let _: &Connection = &it.connection;
    }
};

implements!(Waiver: Clone, Copy, Debug, DeserializeOwned, Display, Eq, FromStr, JsonSchema, Ord, PartialEq, PartialOrd, Send, Serialize, Sync);
const _: () = {
    fn variants(it: &Waiver) {
        match it {
            Waiver::Budget
            | Waiver::Zone
            | Waiver::Quorum
            | Waiver::QuorumSize
            | Waiver::UpdatedReady
            | Waiver::ClusterHealthy
            | Waiver::MemberReady
            | Waiver::FullyUpdated
            | Waiver::Handover
            | Waiver::Drain
            | Waiver::Join
            | Waiver::ScaleDownLock
            | Waiver::Paused => {}
            _ => {}
        }
    }
    fn name(it: Waiver) -> &'static str {
        Waiver::name(it)
    }
};

implements!(App: Clone, Debug, Display, Eq, Ord, PartialEq, PartialOrd, Send, Sync);
const _: () = {
    fn new(name: &str, namespace: &str) -> Result<App, InputError> {
        App::new(name, namespace)
    }
    fn name(it: &App) -> &str {
        App::name(it)
    }
    fn namespace(it: &App) -> &str {
        App::namespace(it)
    }
};

implements!(Approval: Clone, Debug, Default, DeserializeOwned, Send, Serialize, Sync);
const _: () = {
    fn of(plan: &Plan) -> Approval {
        Approval::of(plan)
    }
    fn from_saved(name: &str, bytes: &[u8], current: &Plan) -> Result<Approval, SavedPlanError> {
        Approval::from_saved(name, bytes, current)
    }
    fn allows(it: &Approval, step: &Step) -> bool {
        Approval::allows(it, step)
    }
};

implements!(SavedPlanError: Clone, Debug, Display, From<InputError>, Send, Sync, std::error::Error);
const _: () = {
    fn variants(it: &SavedPlanError) {
        match it {
            SavedPlanError::Unreadable(a) => is::<InputError>(a),
            SavedPlanError::Stale(a) => is::<String>(a),
            _ => {}
        }
    }
};

fn plan(desired: &Desired, observed: &Observed) -> Plan {
    stsplan::planner::plan(desired, observed)
}
implements!(Desired: Clone, Debug, Send, Sync);
const _: () = {
    fn new(manifests: &Manifests, placement: &Placement, observed: &Observed) -> Result<Desired, InputError> {
        Desired::new(manifests, placement, observed)
    }
    fn waiving(it: Desired, rule: Waiver) -> Desired {
        Desired::waiving(it, rule)
    }
    fn instance(it: Desired, uid: impl Into<String>) -> Desired {
        Desired::instance(it, uid)
    }
    fn destroyed(app: App) -> Desired {
        Desired::destroyed(app)
    }
    fn destroyed_with_claims(app: App) -> Desired {
        Desired::destroyed_with_claims(app)
    }
    fn app(it: &Desired) -> &App {
        Desired::app(it)
    }
};

implements!(Placement: Clone, Debug, Send, Sync);
const _: () = {
    fn fields(it: &Placement) {
        let _: &Option<String> = &it.app;
        let _: &String = &it.namespace;
        let _: &bool = &it.enforce_namespace;
    }
    fn new(namespace: impl Into<String>) -> Placement {
        Placement::new(namespace)
    }
    fn app(it: Placement, name: impl Into<String>) -> Placement {
        Placement::app(it, name)
    }
};

implements!(Address: Clone, Debug, Default, PartialEq, Send, Sync);
const _: () = {
    fn fields(it: &Address) {
        let _: &String = &it.name;
        let _: &u32 = &it.ordinal;
        let _: &String = &it.host;
        let _: &Option<String> = &it.ip;
    }
    fn fill_in(it: &Address, text: &str) -> String {
        Address::fill_in(it, text)
    }
    fn answers_to(it: &Address, text: &str) -> bool {
        Address::answers_to(it, text)
    }
};

implements!(Facts: Clone, Debug, Default, DeserializeOwned, PartialEq, Send, Serialize, Sync);
const _: () = {
    fn fields(it: &Facts) {
        let _: &Option<String> = &it.trouble;
        let _: &bool = &it.is_unformed;
        let _: &BTreeMap<String, MemberFacts> = &it.members;
    }
};

implements!(Hook: Clone, Copy, Debug, DeserializeOwned, Display, Eq, JsonSchema, Ord, PartialEq, PartialOrd, Send, Serialize, Sync);
const _: () = {
    fn variants(it: &Hook) {
        match it {
            Hook::Form
            | Hook::Join
            | Hook::Rebalance
            | Hook::Handover
            | Hook::Resume
            | Hook::Drain
            | Hook::Undrain
            | Hook::Forget => {}
            _ => {}
        }
    }
};

implements!(HookCall: Clone, Debug, Send, Sync);
const _: () = {
    fn fields(it: &HookCall) {
        let _: &Hook = &it.hook;
        let _: &Peer = &it.member;
        let _: &Arc<Probe> = &it.probe;
    }
};

implements!(MemberFacts: Clone, Debug, Default, DeserializeOwned, PartialEq, Send, Serialize, Sync);
const _: () = {
    fn fields(it: &MemberFacts) {
        let _: &Option<String> = &it.trouble;
        let _: &bool = &it.is_leader;
        let _: &bool = &it.is_handed_over;
        let _: &bool = &it.is_spare;
        let _: &bool = &it.is_unjoined;
        let _: &bool = &it.is_drained;
    }
};

implements!(Peer: Clone, Debug, Send, Sync);
const _: () = {
    fn fields(it: &Peer) {
        let _: &Address = &it.address;
        let _: &Option<Object> = &it.pod;
        let _: &Arc<SetPolicy> = &it.policy;
        let _: &bool = &it.is_staying;
        let _: &bool = &it.is_outdated;
    }
};

implements!(Probe: Clone, Debug, Send, Sync);
const _: () = {
    fn fields(it: &Probe) {
        let _: &String = &it.cluster;
        let _: &Vec<Peer> = &it.members;
        let _: &Vec<Peer> = &it.helpers;
    }
};

implements!(InputError: Clone, Debug, Display, Eq, PartialEq, Send, Sync, std::error::Error);

implements!(Manifests: Clone, Debug, Default, Send, Sync);
const _: () = {
    fn lenient() -> Manifests {
        Manifests::lenient()
    }
    fn read(it: &mut Manifests, name: &str, bytes: &[u8]) -> Result<usize, InputError> {
        Manifests::read(it, name, bytes)
    }
    fn add(it: &mut Manifests, name: &str, object: Value) -> Result<(), InputError> {
        Manifests::add(it, name, object)
    }
};

implements!(Notice: Clone, Debug, Display, Eq, Ord, PartialEq, PartialOrd, Send, Serialize, Sync);
const _: () = {
    fn fields(it: &Notice) {
        let _: &&'static str = &it.code;
        let _: &ObjectRef = &it.target;
        let _: &String = &it.message;
        let _: &Option<&'static str> = &it.rule;
    }
};

implements!(Refusal: Clone, Debug, Eq, Ord, PartialEq, PartialOrd, Send, Serialize, Sync);
const _: () = {
    fn fields(it: &Refusal) {
        let _: &&'static str = &it.code;
        let _: &ObjectRef = &it.target;
        let _: &String = &it.field;
        let _: &String = &it.message;
        let _: &String = &it.remedy;
    }
};

implements!(Object: Clone, Debug, PartialEq, Send, Sync);
const _: () = {
    fn new(json: Value) -> Option<Object> {
        Object::new(json)
    }
    fn id(it: &Object) -> &ObjectRef {
        Object::id(it)
    }
    fn json(it: &Object) -> &Value {
        Object::json(it)
    }
    fn uid(it: &Object) -> &str {
        Object::uid(it)
    }
};

implements!(ObjectRef: Clone, Debug, DeserializeOwned, Display, Eq, Ord, PartialEq, PartialOrd, Send, Serialize, Sync);
const _: () = {
    fn fields(it: &ObjectRef) {
        let _: &String = &it.api_version;
        let _: &String = &it.kind;
        let _: &String = &it.namespace;
        let _: &String = &it.name;
    }
    fn new(api_version: &str, kind: &str, namespace: &str, name: impl Into<String>) -> ObjectRef {
        ObjectRef::new(api_version, kind, namespace, name)
    }
};

implements!(Observed: Clone, Debug, Default, Send, Sync);
const _: () = {
    fn set_time(it: &mut Observed, now: std::time::SystemTime) {
        Observed::set_time(it, now)
    }
    fn insert(it: &mut Observed, object: Object) {
        Observed::insert(it, object)
    }
    fn remove(it: &mut Observed, id: &ObjectRef) {
        Observed::remove(it, id)
    }
    fn get<'a>(it: &'a Observed, id: &ObjectRef) -> Option<&'a Object> {
        Observed::get(it, id)
    }
    fn read(it: &mut Observed, name: &str, bytes: &[u8]) -> Result<Option<String>, InputError> {
        Observed::read(it, name, bytes)
    }
    fn unredact(it: &mut Observed, desired: &Desired) {
        Observed::unredact(it, desired)
    }
    fn snapshot(it: &Observed, desired: &Desired) -> Value {
        Observed::snapshot(it, desired)
    }
};

implements!(Action: Clone, Copy, Debug, DeserializeOwned, Display, Eq, Ord, PartialEq, PartialOrd, Send, Serialize, Sync);
const _: () = {
    fn variants(it: &Action) {
        match it {
            Action::Create
            | Action::Update
            | Action::ScaleUp
            | Action::ScaleDown
            | Action::Bounce
            | Action::ResizeClaim
            | Action::Recreate
            | Action::Delete
            | Action::Hook => {}
            _ => {}
        }
    }
};

implements!(Plan: Clone, Debug, PartialEq, Send, Serialize, Sync);
const _: () = {
    fn fields(it: &Plan) {
        let _: &u32 = &it.format_version;
        let _: &String = &it.app;
        let _: &String = &it.namespace;
        let _: &Option<String> = &it.cluster;
        let _: &String = &it.digest;
        let _: &u32 = &it.max_unavailable;
        let _: &Vec<Step> = &it.steps;
        let _: &Vec<Refusal> = &it.refusals;
        let _: &Vec<Notice> = &it.waiting_on;
        let _: &Vec<Notice> = &it.warnings;
    }
    fn restarts(it: &Plan) -> BTreeSet<&ObjectRef> {
        Plan::restarts(it)
    }
    fn deleted_claims(it: &Plan) -> BTreeSet<ObjectRef> {
        Plan::deleted_claims(it)
    }
    fn to_markdown(it: &Plan) -> String {
        Plan::to_markdown(it)
    }
    fn to_text(it: &Plan, colour: bool) -> String {
        Plan::to_text(it, colour)
    }
    fn headline(it: &Plan) -> String {
        Plan::headline(it)
    }
};

implements!(Step: Clone, Debug, DeserializeOwned, Display, PartialEq, Send, Serialize, Sync);
const _: () = {
    fn fields(it: &Step) {
        let _: &usize = &it.id;
        let _: &Action = &it.action;
        let _: &ObjectRef = &it.target;
        let _: &Vec<usize> = &it.after;
        let _: &String = &it.reason;
        let _: &Option<String> = &it.member;
        let _: &Option<Hook> = &it.hook;
        let _: &Vec<String> = &it.may_restart;
        let _: &bool = &it.replaces_pods;
        let _: &Vec<String> = &it.deletes_claims;
        let _: &bool = &it.unverified;
        let _: &String = &it.diff;
    }
};

implements!(ApiError: Clone, Debug, Display, Eq, PartialEq, Send, Sync, std::error::Error);
const _: () = {
    fn fields(it: &ApiError) {
        let _: &u16 = &it.code;
        let _: &String = &it.message;
        let _: &String = &it.field;
    }
    fn new(code: u16, message: impl Into<String>) -> ApiError {
        ApiError::new(code, message)
    }
    fn is_conflict(it: &ApiError) -> bool {
        ApiError::is_conflict(it)
    }
    fn is_transient(it: &ApiError) -> bool {
        ApiError::is_transient(it)
    }
};

implements!(Query: Clone, Debug, Eq, Ord, PartialEq, PartialOrd, Send, Sync);
const _: () = {
    fn fields(it: &Query) {
        let _: &String = &it.api_version;
        let _: &String = &it.kind;
        let _: &String = &it.namespace;
        let _: &Option<String> = &it.name;
        let _: &Option<String> = &it.label;
        let _: &bool = &it.optional;
    }
    fn all(api_version: &str, kind: &str, namespace: &str) -> Query {
        Query::all(api_version, kind, namespace)
    }
    fn one(id: &ObjectRef) -> Query {
        Query::one(id)
    }
};

implements!(Request: Clone, Debug, PartialEq, Send, Sync);
const _: () = {
    fn fields(it: &Request) {
        let _: &Verb = &it.verb;
        let _: &ObjectRef = &it.target;
        let _: &Value = &it.body;
        let _: &bool = &it.dry_run;
    }
    fn new(verb: Verb, target: ObjectRef, body: Value) -> Request {
        Request::new(verb, target, body)
    }
};

implements!(Verb: Clone, Copy, Debug, Eq, PartialEq, Send, Sync);
const _: () = {
    fn variants(it: &Verb) {
        match it {
            Verb::Apply | Verb::Create | Verb::Patch | Verb::Delete | Verb::Evict => {}
            _ => {}
        }
    }
};

implements!(ClaimStatus: Clone, Debug, Send, Serialize, Sync);
const _: () = {
    fn fields(it: &ClaimStatus) {
        let _: &String = &it.name;
        let _: &Option<String> = &it.capacity;
    }
};

implements!(PodStatus: Clone, Debug, Send, Serialize, Sync);
const _: () = {
    fn fields(it: &PodStatus) {
        let _: &String = &it.name;
        let _: &bool = &it.ready;
        let _: &bool = &it.updated;
        let _: &Vec<ClaimStatus> = &it.claims;
    }
};

implements!(SetStatus: Clone, Debug, Send, Serialize, Sync);
const _: () = {
    fn fields(it: &SetStatus) {
        let _: &ObjectRef = &it.target;
        let _: &i64 = &it.replicas;
        let _: &Vec<PodStatus> = &it.pods;
    }
};

implements!(Status: Clone, Debug, Display, Send, Serialize, Sync);
const _: () = {
    fn fields(it: &Status) {
        let _: &u32 = &it.format_version;
        let _: &String = &it.app;
        let _: &String = &it.namespace;
        let _: &Vec<SetStatus> = &it.sets;
        let _: &Vec<ObjectRef> = &it.objects;
        let _: &Vec<String> = &it.unfinished;
        let _: &Vec<Notice> = &it.waiting_on;
        let _: &Vec<Refusal> = &it.refusals;
        let _: &Option<String> = &it.holder;
    }
};

implements!(Operation: Clone, Debug, Send, Sync);
const _: () = {
    fn fields(it: &Operation) {
        let _: &Step = &it.step;
        let _: &String = &it.summary;
    }
};

implements!(Endpoint<'static>: Send, Sync);
const _: () = {
    async fn http(it: &Endpoint<'_>, request: http::Request<String>) -> Result<http::Response<String>, String> {
        Endpoint::http(it, request).await
    }
    async fn connect(it: &Endpoint<'_>) -> Result<Box<dyn Stream>, String> {
        Endpoint::connect(it).await
    }
    fn credentials<'a>(it: &'a Endpoint<'_>) -> Option<(Option<&'a str>, &'a str)> {
        Endpoint::credentials(it)
    }
};

implements!(Link<'static>: Send, Sync);
const _: () = {
    async fn endpoint<'b, 'a>(
        it: &'b Link<'a>,
        peer: &'b Peer,
        connection: &Connection,
        usual_port: u16,
    ) -> Result<Endpoint<'b>, String> {
        Link::endpoint(it, peer, connection, usual_port).await
    }
    async fn exec<'a>(
        it: &Link<'a>,
        peer: &Peer,
        container: Option<&str>,
        command: &[String],
    ) -> Result<Output, String> {
        Link::exec(it, peer, container, command).await
    }
};

const _: () = {
    fn is<'a, T>(it: Answer<'a, T>) -> BoxFuture<'a, Result<T, String>> {
        it
    }
};

const _: () = {
    fn facts<'a, T: Adapter>(it: &'a T, link: &'a Link<'_>, probe: &'a Probe) -> Answer<'a, Facts> {
        T::facts(it, link, probe)
    }
    fn run<'a, T: Adapter>(it: &'a T, link: &'a Link<'_>, call: &'a HookCall) -> Answer<'a, ()> {
        T::run(it, link, call)
    }
};

fn manifests(image: &str, namespace: &str) -> Vec<Value> {
    stsplan::controller::manifests(image, namespace)
}
implements!(Options: Clone, Debug, Send, Sync);
const _: () = {
    fn fields(it: &Options) {
        let _: &Vec<String> = &it.namespaces;
        let _: &Option<String> = &it.selector;
        let _: &ObjectRef = &it.lease;
        let _: &SocketAddr = &it.address;
    }
    fn new(lease_name: &str, lease_namespace: &str) -> Options {
        Options::new(lease_name, lease_namespace)
    }
};

async fn run(cluster: KubeCluster, options: Options, shutdown: impl Future<Output = ()>) -> std::io::Result<()> {
    stsplan::controller::run(cluster, options, shutdown).await
}
implements!(FakeCluster: Adapter, Cluster, Default, Send, Sync);
const _: () = {
    fn new(world: World) -> FakeCluster {
        FakeCluster::new(world)
    }
    fn fail_after(it: &FakeCluster, verb: Verb, calls: usize, error: ApiError) {
        FakeCluster::fail_after(it, verb, calls, error)
    }
    fn stop_failing(it: &FakeCluster) {
        FakeCluster::stop_failing(it)
    }
    fn on_change(it: &FakeCluster, hook: impl FnMut(&mut World, &Object) + Send + 'static) {
        FakeCluster::on_change(it, hook)
    }
    fn on_connect(it: &FakeCluster, server: impl FnMut(&ObjectRef, u16, tokio::io::DuplexStream) + Send + 'static) {
        FakeCluster::on_connect(it, server)
    }
    fn with_world<T>(it: &FakeCluster, visit: impl FnOnce(&mut World) -> T) -> T {
        FakeCluster::with_world(it, visit)
    }
    fn writes(it: &FakeCluster) -> Vec<Request> {
        FakeCluster::writes(it)
    }
};

implements!(ApplyOptions<'static>: Default, Send);
const _: () = {
    fn timeout<'a>(it: ApplyOptions<'a>, timeout: Duration) -> ApplyOptions<'a> {
        ApplyOptions::timeout(it, timeout)
    }
    fn on_progress<'a>(it: ApplyOptions<'a>, progress: impl FnMut(Progress<'_>) + Send + 'a) -> ApplyOptions<'a> {
        ApplyOptions::on_progress(it, progress)
    }
    fn on_plan<'a>(it: ApplyOptions<'a>, on_plan: impl FnMut(Plan) + Send + 'a) -> ApplyOptions<'a> {
        ApplyOptions::on_plan(it, on_plan)
    }
    fn stop_on<'a>(it: ApplyOptions<'a>, signal: impl Future<Output = ()> + Send + 'a) -> ApplyOptions<'a> {
        ApplyOptions::stop_on(it, signal)
    }
};

implements!(Progress<'static>: Clone, Copy, Debug, Send, Sync);
const _: () = {
    fn variants<'a>(it: &Progress<'a>) {
        match it {
            Progress::Done(a) => is::<&'a Operation>(a),
            Progress::Waiting(a) => is::<&'a [String]>(a),
            _ => {}
        }
    }
};

implements!(Output: Clone, Default, Send, Sync);
const _: () = {
    fn fields(it: &Output) {
        let _: &i32 = &it.code;
        let _: &String = &it.stdout;
        let _: &String = &it.stderr;
    }
};

implements!(Error: Debug, Display, From<InputError>, Send, Sync, std::error::Error);
const _: () = {
    fn variants(it: &Error) {
        match it {
            Error::Paused | Error::Interrupted => {}
            Error::Input(a) => is::<InputError>(a),
            Error::Request { action, source, .. } => {
                is::<String>(action);
                is::<ApiError>(source);
            }
            Error::Write(a) => is::<Vec<String>>(a),
            Error::Refused(a) => is::<Vec<Refusal>>(a),
            Error::Unapproved { step, .. } => is::<Box<Step>>(step),
            Error::Failed(a) => is::<Vec<Notice>>(a),
            Error::Timeout(a) => is::<Vec<String>>(a),
            Error::Held(a) => is::<String>(a),
            Error::NoProgress(a) => is::<String>(a),
            _ => {}
        }
    }
};

implements!(KubeCluster: Cluster, Send, Sync);
const _: () = {
    fn new(config: stsplan::kube::Config) -> Result<KubeCluster, ApiError> {
        KubeCluster::new(config)
    }
};

implements!(Session<'static, FakeCluster>: Send, Sync);
const _: () = {
    async fn apply<C: Cluster>(
        it: &mut Session<'_, C>,
        approval: &Approval,
        options: ApplyOptions<'_>,
    ) -> Result<(), Error> {
        Session::apply(it, approval, options).await
    }
    async fn await_turn<C: Cluster>(it: &Session<'_, C>, waiting_for: impl FnMut(&str) + Send) -> Result<(), Error> {
        Session::await_turn(it, waiting_for).await
    }
    async fn open<'a, C: Cluster>(
        cluster: &'a C,
        manifests: &Manifests,
        placement: &Placement,
    ) -> Result<Session<'a, C>, Error> {
        Session::open(cluster, manifests, placement).await
    }
    fn new<'a, C: Cluster>(cluster: &'a C, desired: Desired) -> Session<'a, C> {
        Session::new(cluster, desired)
    }
    async fn restart<'a, C: Cluster>(cluster: &'a C, app: App) -> Result<Session<'a, C>, Error> {
        Session::restart(cluster, app).await
    }
    async fn status<'a, C: Cluster>(cluster: &'a C, app: &App) -> Result<Option<Status>, Error> {
        Session::status(cluster, app).await
    }
    fn with_adapter<'a, C: Cluster>(it: Session<'a, C>, adapter: &'a dyn Adapter) -> Session<'a, C> {
        Session::with_adapter(it, adapter)
    }
    fn waiving<'a, C: Cluster>(it: Session<'a, C>, rules: impl IntoIterator<Item = Waiver>) -> Session<'a, C> {
        Session::waiving(it, rules)
    }
    fn instance<'a, C: Cluster>(it: Session<'a, C>, uid: impl Into<String>) -> Session<'a, C> {
        Session::instance(it, uid)
    }
    fn app<'a, C: Cluster>(it: &'a Session<'_, C>) -> &'a App {
        Session::app(it)
    }
    async fn plan<'a, C: Cluster>(it: &mut Session<'a, C>) -> Result<Plan, Error> {
        Session::plan(it).await
    }
    fn is_converged<'a, C: Cluster>(it: &Session<'a, C>) -> bool {
        Session::is_converged(it)
    }
    async fn identify_cluster<'a, C: Cluster>(it: &mut Session<'a, C>) -> Result<(), Error> {
        Session::identify_cluster(it).await
    }
    async fn snapshot<'a, C: Cluster>(it: &mut Session<'a, C>) -> Result<Value, Error> {
        Session::snapshot(it).await
    }
    async fn rehearse<'a, C: Cluster>(it: &mut Session<'a, C>) -> Result<Rehearsal, Error> {
        Session::rehearse(it).await
    }
};
