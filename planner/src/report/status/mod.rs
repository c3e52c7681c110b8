//! An application as it is, without its manifests.

mod sets;
mod text;

use std::collections::BTreeSet;

use serde::Serialize;

use crate::engine::decide::plan;
use crate::engine::export::held_from;
use crate::engine::trail::WRITER_ANNOTATION;
use crate::input::desired::Desired;
use crate::k8s::json::Json;
use crate::k8s::object::{CLAIM, Object, ObjectRef, SET};
use crate::k8s::request::Query;
use crate::plan::notice::{Notice, Refusal};
use crate::plan::waits::{POD_CRASHED, Wait};
use crate::policy::Waiver;
use crate::policy::app::App;
use crate::policy::document::StatefulApp;
use crate::rules::statefulset::pace;
use crate::state::observed::Observed;
use crate::state::record::{PROGRESS_ANNOTATION, Record, pause_of};
use crate::state::scrubber::Scrubber;

/// It serializes to what `status -o json` prints.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Status {
    /// The version of the JSON form.
    pub format_version: u32,
    /// The application's name.
    pub app: String,
    /// The application's namespace.
    pub namespace: String,
    /// Its StatefulSets.
    pub sets: Vec<SetStatus>,
    /// All its objects that exist.
    pub objects: Vec<ObjectRef>,
    /// What an interrupted run has left to do, in words.
    pub unfinished: Vec<String>,
    /// What is not ready.
    pub waiting_on: Vec<Notice>,
    /// Why the application can't be read, if it can't.
    pub refusals: Vec<Refusal>,
    /// Who holds its Lease.
    pub holder: Option<String>,
    /// All of this in one word.
    pub state: State,
    /// Who carries out its changes.
    pub kept_by: Keeper,
    /// What the holder of the Lease is doing, if that is alive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<String>,
    /// What keeps it from changing until a person says so: a pause, a canary or a crash.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub held_by: Vec<Notice>,
    /// What each adapter says.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub health: Vec<ClusterHealth>,
}

/// How an application stands. The first that holds is the one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub enum State {
    /// Its record can't be read, or what is under way can't go on.
    Refused,
    /// A run holds its Lease.
    Changing,
    /// A pod has crashed in its roll.
    Halted,
    /// By its policy, by hand, or at a canary.
    Paused,
    /// A change has been left half done.
    Unfinished,
    /// A member is missing or not ready.
    NotReady,
    /// An adapter says that it is not healthy, or gives no answer.
    Unhealthy,
    /// None of these.
    Ready,
}

/// Who carries out an application's changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Keeper {
    /// `stsplan apply`, or a program that uses the library.
    Command,
    /// The controller, or an operator, for a resource in the cluster.
    Controller,
    /// The controller, for the tool that deploys its sets.
    Guard,
}

/// What an adapter says of one cluster.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ClusterHealth {
    /// The cluster's name.
    pub cluster: String,
    /// `None` if there was no answer.
    pub healthy: Option<bool>,
    /// Why it is not healthy, or not known to be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trouble: Option<String>,
}

/// One StatefulSet of a [`Status`].
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SetStatus {
    /// The set.
    pub target: ObjectRef,
    /// How many members it should have.
    pub replicas: i64,
    /// The pods that it has.
    pub pods: Vec<PodStatus>,
    /// The claims that keep the volumes which its members were moved from.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub old_volumes: Vec<OldVolume>,
    /// The claims of members that have left, and of claim templates that it no longer has.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub leftover_claims: Vec<ClaimStatus>,
}

/// A volume that a member was moved from, and that only its user deletes.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct OldVolume {
    /// The name of the claim that keeps it.
    pub claim: String,
    /// The name of the PersistentVolume.
    pub volume: String,
    /// Its size, once that claim is bound.
    pub capacity: Option<String>,
    /// The command that deletes it.
    pub delete_with: String,
}

/// One pod of a [`SetStatus`].
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PodStatus {
    /// The pod's name.
    pub name: String,
    /// Whether it is ready, and not terminating.
    pub ready: bool,
    /// Whether it has the set's latest revision.
    pub updated: bool,
    /// Its claims.
    pub claims: Vec<ClaimStatus>,
    /// By its adapter's word: `leader`, `member`, `unjoined`, `drained` or `unknown`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<&'static str>,
    /// The ConfigMaps and Secrets that stsplan has changed since it started.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub old_configuration: Vec<ObjectRef>,
}

/// One claim of a [`PodStatus`].
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ClaimStatus {
    /// The claim's name.
    pub name: String,
    /// The claim's UID, by which a StatefulApp asks for its member to be replaced.
    pub uid: String,
    /// The size of its volume, once it is bound.
    pub capacity: Option<String>,
    /// The name of its storage class.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_class: Option<String>,
    /// No member may start on it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub retired: bool,
}

impl Status {
    /// The lists that it needs besides those of a plan.
    pub(crate) fn queries(observed: &Observed) -> Vec<Query> {
        let namespaces: BTreeSet<_> = observed.objects.all(SET).map(|set| &set.id().namespace).collect();
        namespaces.into_iter().map(|namespace| Query::of(CLAIM, namespace)).collect()
    }

    /// `None` if there is no such application. `observed` is an observation for [`Desired::unchanged`].
    pub(crate) fn of(app: &App, observed: &Observed) -> Option<Self> {
        observed.get(&app.record())?;
        let record = Record::read(app, observed).ok().flatten().unwrap_or_default();
        let to_finish = plan(&Desired::unchanged(app.clone()), observed);
        let is_guard = record.policy.as_ref().is_some_and(|policy| policy.declared.guard);
        let live = record.inventory.iter().filter_map(|id| observed.get(id));
        let live: Vec<_> = live.filter(|live| is_guard || app.owns(live)).collect();
        let live_sets = || live.iter().filter(|live| live.id().is(SET));
        let sets: Vec<_> = live_sets().map(|set| sets::status(set, &record, observed)).collect();
        let mut unfinished: Vec<_> = to_finish.steps.iter().map(|step| format!("{step}: {}", step.reason)).collect();
        let held = live_sets().filter(|set| held_from(set, &record).is_some());
        unfinished.extend(held.map(|set| format!("the change of {}, whose own roll is held", set.id())));
        unfinished.extend(record.resize.iter().map(|resize| format!("the resize of {}", resize.set)));
        unfinished.extend(record.release.iter().filter(|it| !it.finished).map(|_| "hooks have yet to run".into()));
        let held_by = holds(app, &record, &sets, observed);
        let mut waiting_on = to_finish.waiting_on;
        waiting_on.retain(|wait| held_by.iter().all(|hold| (hold.code, &hold.target) != (wait.code, &wait.target)));
        let (lease, progress) = (observed.get(&app.lease()), progress(app, observed));
        let mut status = Self {
            format_version: 1,
            app: app.name().into(),
            namespace: app.namespace().into(),
            sets,
            objects: live.iter().map(|live| live.id().clone()).collect(),
            // What a run is at work on has not been interrupted.
            unfinished: if progress.is_some() { Vec::new() } else { unfinished },
            waiting_on,
            refusals: to_finish.refusals,
            holder: lease.and_then(|lease| lease.spec()["holderIdentity"].as_str()).map(String::from),
            state: State::Ready,
            kept_by: match &record.instance {
                None => Keeper::Command,
                Some(_) if is_guard => Keeper::Guard,
                Some(_) => Keeper::Controller,
            },
            progress,
            held_by,
            health: health(app, observed),
        };
        status.state = status.summed_up();
        Some(status)
    }

    fn summed_up(&self) -> State {
        let is_short = |set: &SetStatus| (set.pods.iter().filter(|pod| pod.ready).count() as i64) < set.replicas;
        let states = [
            (State::Refused, !self.refusals.is_empty()),
            (State::Changing, self.progress.is_some()),
            (State::Halted, self.held_by.iter().any(|hold| hold.code == POD_CRASHED)),
            (State::Paused, !self.held_by.is_empty()),
            (State::Unfinished, !self.unfinished.is_empty()),
            (State::NotReady, self.sets.iter().any(is_short)),
            (State::Unhealthy, self.health.iter().any(|cluster| cluster.healthy != Some(true))),
        ];
        states.into_iter().find(|(_, holds)| *holds).map_or(State::Ready, |(state, _)| state)
    }
}

fn holds(app: &App, record: &Record, sets: &[SetStatus], observed: &Observed) -> Vec<Notice> {
    let policy = record.policy.as_ref().map(|stored| stored.declared.clone()).unwrap_or_default();
    let has_pods_left = record.has_restarts_due() || sets.iter().flat_map(|set| &set.pods).any(|pod| !pod.updated);
    let canaries = record.roll.canaries(&policy).filter(|_| record.roll.has_all_canaries(&policy, observed));
    let reasons = [
        policy.paused.then_some(Wait::Paused),
        pause_of(app, observed).map(|who| Wait::PausedBy(who.into())),
        canaries.filter(|_| has_pods_left).map(|members| Wait::Canary { members }),
    ];
    let id = StatefulApp::id(app.namespace(), app.name());
    let of_the_app = reasons.into_iter().flatten().map(|reason| reason.on(&id));
    let crashed = record.roll.crashed(observed).filter(|_| !policy.waives(Waiver::NoCrash));
    of_the_app.chain(crashed.map(pace::crash)).map(|blocker| blocker.notice(str::to_owned).advised(app)).collect()
}

/// `None` unless the Lease has been renewed in time.
fn progress(app: &App, observed: &Observed) -> Option<String> {
    let is_alive = |lease: &&Object| {
        let end =
            lease.spec()["renewTime"].time().map(|it| it.saturating_add(lease.spec()["leaseDurationSeconds"].int()));
        end >= Some(observed.now)
    };
    let holder = observed.get(&app.lease()).filter(is_alive)?.spec()["holderIdentity"].as_str()?;
    let record = observed.get(&app.record());
    let own = record.filter(|it| it.annotation(WRITER_ANNOTATION) == Some(holder));
    Some(own.and_then(|record| record.annotation(PROGRESS_ANNOTATION)).unwrap_or("a change").into())
}

fn health(app: &App, observed: &Observed) -> Vec<ClusterHealth> {
    let scrubber = std::cell::LazyCell::new(|| Scrubber::new(&Desired::unchanged(app.clone()), observed));
    let of_each = observed.facts.iter().map(|(cluster, facts)| {
        let (healthy, trouble) = match facts {
            Ok(facts) => (Some(facts.trouble.is_none()), facts.trouble.as_ref()),
            Err(why) => (None, Some(why)),
        };
        ClusterHealth { cluster: cluster.clone(), healthy, trouble: trouble.map(|why| scrubber.scrub(why)) }
    });
    of_each.collect()
}
