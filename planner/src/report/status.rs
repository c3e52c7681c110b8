//! An application as it is, without its manifests.

use std::fmt;

use serde::Serialize;

use super::printable;
use crate::engine::decide::plan;
use crate::input::desired::Desired;
use crate::k8s::json::Json;
use crate::k8s::object::{CLAIM, Object, ObjectRef, POD, SET};
use crate::k8s::statefulset::REVISION_LABEL;
use crate::plan::notice::{Notice, Refusal};
use crate::policy::app::App;
use crate::state::observed::Observed;
use crate::state::record::Record;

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
}

/// One pod of a [`SetStatus`].
#[derive(Clone, Debug, Serialize)]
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
}

/// One claim of a [`PodStatus`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ClaimStatus {
    /// The claim's name.
    pub name: String,
    /// The size of its volume, once it is bound.
    pub capacity: Option<String>,
}

impl Status {
    /// `None` if there is no such application. `observed` is an observation for [`Desired::unchanged`].
    pub(crate) fn of(app: &App, observed: &Observed) -> Option<Self> {
        observed.get(&app.record())?;
        let record = Record::read(app, observed).ok().flatten().unwrap_or_default();
        let to_finish = plan(&Desired::unchanged(app.clone()), observed);
        let live: Vec<_> =
            record.inventory.iter().filter_map(|id| observed.get(id)).filter(|live| app.owns(live)).collect();
        let sets: Vec<_> = live.iter().filter(|live| live.id().is(SET)).map(|set| set_status(set, observed)).collect();
        let mut unfinished: Vec<_> = to_finish.steps.iter().map(|step| format!("{step}: {}", step.reason)).collect();
        unfinished.extend(record.release.filter(|release| !release.finished).map(|_| "hooks have yet to run".into()));
        Some(Self {
            format_version: 1,
            app: app.name().into(),
            namespace: app.namespace().into(),
            sets,
            objects: live.iter().map(|live| live.id().clone()).collect(),
            unfinished,
            waiting_on: to_finish.waiting_on,
            refusals: to_finish.refusals,
            holder: observed
                .get(&app.lease())
                .and_then(|lease| lease.spec()["holderIdentity"].as_str())
                .map(String::from),
        })
    }
}

fn set_status(set: &Object, observed: &Observed) -> SetStatus {
    let id = set.id();
    let mut pods = observed.objects.numbered(POD, &id.namespace, &id.name);
    pods.sort_by_key(|(ordinal, _)| *ordinal);
    let pod_status = |pod: &Object| {
        let claim = |template: &serde_json::Value| {
            let name = format!("{}-{}", template["metadata"]["name"].text(), pod.id().name);
            let claim = observed.get(&ObjectRef::of(CLAIM, &id.namespace, &*name))?;
            Some(ClaimStatus { name, capacity: claim.status()["capacity"]["storage"].as_str().map(String::from) })
        };
        PodStatus {
            name: pod.id().name.clone(),
            ready: pod.condition("Ready").is_some() && !pod.is_terminating(),
            updated: pod.label(REVISION_LABEL) == set.status()["updateRevision"].as_str(),
            claims: set.spec()["volumeClaimTemplates"].items().iter().filter_map(claim).collect(),
        }
    };
    let pods = pods.into_iter().filter(|(_, pod)| pod.is_owned_by(set)).map(|(_, pod)| pod_status(pod)).collect();
    SetStatus { target: id.clone(), replicas: set.spec()["replicas"].int(), pods }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = vec![format!("{} in namespace {}: {} objects", self.app, self.namespace, self.objects.len())];
        for set in &self.sets {
            let count = |holds: fn(&PodStatus) -> bool| set.pods.iter().filter(|pod| holds(pod)).count();
            let (ready, updated) = (count(|pod| pod.ready), count(|pod| pod.updated));
            lines.push(format!("  {}: {ready}/{} ready, {updated}/{1} updated", set.target, set.replicas));
            let width = set.pods.iter().map(|pod| pod.name.len()).max().unwrap_or(0).min(253);
            for pod in &set.pods {
                let claim = |it: &ClaimStatus| format!("{} {}", it.name, it.capacity.as_deref().unwrap_or("unbound"));
                let claims = pod.claims.iter().map(claim).collect::<Vec<_>>().join(", ");
                let (ready, updated) =
                    (if pod.ready { "ready" } else { "not ready" }, if pod.updated { "updated" } else { "outdated" });
                lines.push(format!("    {:width$}  {ready:9}  {updated:8}  {claims}", pod.name));
            }
        }
        lines.extend(self.unfinished.iter().map(|what| format!("unfinished: {what}")));
        lines.extend(self.waiting_on.iter().map(|notice| format!("waiting on: {notice}")));
        lines.extend(self.refusals.iter().map(|refusal| format!("refused: {}: {}", refusal.target, refusal.message)));
        lines.extend(self.holder.iter().map(|holder| format!("the Lease is held by {holder}")));
        lines.iter().try_for_each(|line| writeln!(f, "{}", printable(line.trim_end())))
    }
}
