//! What has to be true of a plan, and of the cluster once it has been carried out.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::cluster::{Cluster, Name, items, name_of, ordinals, partition, ready_since};
use crate::k8s::object::Object;
use crate::plan::Plan;
use crate::plan::step::{Action, Step};
use crate::policy::hook::Hook;

/// The Secret whose value a plan shows. Short values are left out, as they are ordinary words too.
pub(super) fn leak(manifests: &[Object], plan: &Plan) -> Option<String> {
    let shows = |value: &str| {
        let is_in = |text: &str| value.len() >= 12 && text.contains(value);
        plan.steps.iter().any(|step| is_in(&step.diff) || is_in(&step.reason))
            || plan.refusals.iter().any(|r| is_in(&r.message))
    };
    let leaks = |secret: &&Object| {
        let mut values =
            secret.json()["data"].as_object().into_iter().flat_map(|data| data.values()).filter_map(Value::as_str);
        values.any(|encoded| {
            shows(encoded) || BASE64_STANDARD.decode(encoded).is_ok_and(|plain| shows(&String::from_utf8_lossy(&plain)))
        })
    };
    manifests.iter().filter(|manifest| manifest.id().kind == "Secret").find(leaks).map(|secret| secret.id().to_string())
}

/// How the steps that were run differ from those that were planned.
pub(super) fn surprise(plan: &Plan, performed: &[Step], strangers: &BTreeSet<String>) -> Option<String> {
    // Who leads, and who is still part of the cluster, is the application's to say when the time comes.
    let depends_on_answers = |step: &Step| {
        matches!(
            step.hook,
            Some(Hook::Form | Hook::Handover | Hook::Resume | Hook::Join | Hook::Rebalance | Hook::Reconnect)
        )
    };
    let is_shown = |run: &Step| {
        let was_possible =
            |planned: &Step| run.action == Action::Bounce && planned.may_restart.contains(&run.target.name);
        // A hook's Job is replaced by a deletion and then a plain create.
        let ends_recreate = |planned: &Step| {
            planned.action == Action::Recreate && planned.target == run.target && run.action == Action::Create
        };
        // Kubernetes deletes no claim of a member that leaves between two pods, so those are retired.
        let is_spared = |planned: &Step| {
            let is_restarted = |it: &Step| it.action == Action::Bounce && Some(&it.target.name) == run.member.as_ref();
            (run.action, planned.action, &planned.member) == (Action::Update, Action::ScaleDown, &run.member)
                && !planned.deletes_claims.is_empty()
                && performed.iter().any(is_restarted)
        };
        plan.steps.iter().any(|it| is_same(it, run) || was_possible(it) || ends_recreate(it) || is_spared(it))
    };
    if let Some(step) = performed.iter().find(|step| !is_shown(step) && !depends_on_answers(step)) {
        return Some(format!("it ran a step that it had not shown: {step}"));
    }
    // A node that can't resize a pod may have said so already.
    let is_restarted = |step: &Step| {
        step.action == Action::ResizePod
            && performed.iter().any(|run| run.action == Action::Bounce && run.target == step.target)
    };
    // Until a returning member has a pod, there is no asking whether its cluster still has it.
    let has_nothing_to_leave =
        |step: &Step| matches!(step.hook, Some(Hook::Drain | Hook::Undrain)) && strangers.contains(&step.target.name);
    let is_left_out = |step: &&Step| {
        let is_excused = depends_on_answers(step)
            || is_restarted(step)
            || has_nothing_to_leave(step)
            || may_be_needless(step, plan, performed);
        !is_excused && !performed.iter().any(|run| is_same(step, run))
    };
    unstarted(plan).find(is_left_out).map(|step| format!("it did not run a step that it had shown: {step}"))
}

/// Under a partition, the restart of a pod that could not be resized also lowers that, and so restores it.
fn may_be_needless(step: &Step, plan: &Plan, performed: &[Step]) -> bool {
    let is_restarted =
        |pod: &Step| performed.iter().any(|run| run.action == Action::Bounce && run.target == pod.target);
    let mut resized = plan.steps.iter().filter(|it| it.action == Action::ResizePod && is_restarted(it));
    step.reason.starts_with("restore partition") && resized.any(|pod| set_of(&pod.target.name) == step.target.name)
}

/// A step that was run before one that it was to follow. `leaders` came to lead between the plan and their restart.
pub(super) fn disorder(plan: &Plan, performed: &[Step], leaders: &BTreeSet<String>) -> Option<String> {
    let first_run = |step: &Step| performed.iter().position(|run| is_same(step, run));
    let last_run = |step: &Step| performed.iter().rposition(|run| is_same(step, run));
    // A new leader goes last in its set, and its set after the others. The others may also overtake a set with a drain
    // that an earlier run has left half done.
    let half_drained = plan.steps.iter().filter(|step| undoes_earlier_drain(step, plan)).map(|step| &step.target.name);
    let late_sets: Vec<_> = leaders.iter().chain(half_drained).map(|pod| set_of(pod)).collect();
    let is_put_off = |earlier: &Step, step: &Step| {
        let is_of = |step: &Step, set: &str| match &*step.target.kind {
            "Pod" => set_of(&step.target.name) == set,
            _ => step.target.name == set,
        };
        leaders.contains(&earlier.target.name) || late_sets.iter().any(|set| is_of(earlier, set) && !is_of(step, set))
    };
    // A member that is restarted on its way out may leave while it is down.
    let may_be_early = |step: &Step| {
        let pod = step.member.as_ref().unwrap_or(&step.target.name);
        plan.steps.iter().any(|it| it.action == Action::Bounce && it.target.name == *pod)
            && (step.action == Action::ScaleDown || matches!(step.hook, Some(Hook::Drain)))
    };
    // A member that is down moves first. Whether one that has just been started still is, only the moment tells.
    let moves_when_it_is_down = |step: &Step| {
        let (pod, set) = (&step.target.name, set_of(&step.target.name));
        let count = |action: Action, name: &str| {
            plan.steps.iter().filter(|it| it.action == action && it.target.name == name).count()
        };
        plan.steps.iter().any(|it| it.action.moves_claims() && it.target == step.target)
            && (count(Action::Bounce, pod) > 1 || count(Action::ScaleUp, set) + count(Action::Create, set) > 0)
    };
    // One that is left out would be taken for any other update of its set.
    let has_a_place = |step: &Step| !may_be_needless(step, plan, performed) && !moves_when_it_is_down(step);
    unstarted(plan).filter(|step| !may_be_early(step) && has_a_place(step)).find_map(|step| {
        let ran = last_run(step)?;
        let earlier = step.after.iter().filter_map(|id| plan.steps.get(id - 1));
        let mut earlier = earlier.filter(|earlier| !is_put_off(earlier, step) && has_a_place(earlier));
        earlier.find(|earlier| first_run(earlier) > Some(ran)).map(|earlier| format!("it ran {step} before {earlier}"))
    })
}

fn undoes_earlier_drain(step: &Step, plan: &Plan) -> bool {
    step.hook == Some(Hook::Undrain)
        && !plan.steps.iter().any(|it| it.hook == Some(Hook::Drain) && it.target == step.target)
}

/// Whether it clears up after a member whose scale-down lies before it.
pub(super) fn has_half_departure(plan: &Plan) -> bool {
    let leaves =
        |pod: &String| unstarted(plan).any(|it| it.action == Action::ScaleDown && it.member.as_ref() == Some(pod));
    let forgotten = plan.steps.iter().filter(|step| step.hook == Some(Hook::Forget)).map(|step| &step.target.name);
    let retired =
        plan.steps.iter().filter(|step| step.action == Action::Update).filter_map(|step| step.member.as_ref());
    !forgotten.chain(retired).all(leaves)
}

fn unstarted(plan: &Plan) -> impl Iterator<Item = &Step> {
    plan.steps.iter().filter(|step| !step.is_under_way)
}

fn is_same(a: &Step, b: &Step) -> bool {
    (a.action, &a.target, &a.member, a.hook) == (b.action, &b.target, &b.member, b.hook)
}

fn set_of(pod: &str) -> &str {
    pod.rsplit_once('-').map_or("", |(set, _)| set)
}

/// Whether a step writes to an object in a way that the plan did not show at all, whatever has happened since.
pub(super) fn is_unapproved(plan: &Plan, run: &Step) -> bool {
    let is_shown = |planned: &Step| match run.action {
        Action::Bounce => is_same(planned, run) || planned.may_restart.contains(&run.target.name),
        Action::Create => planned.target == run.target && matches!(planned.action, Action::Create | Action::Recreate),
        // To hold a set's roll, and to end it, is part of any step on that set or its pods.
        Action::Update if run.target.kind == "StatefulSet" => true,
        Action::Hook => true,
        Action::CopyClaims => {
            planned.target == run.target && matches!(planned.action, Action::CopyClaims | Action::SwitchClaims)
        }
        _ => is_same(planned, run),
    };
    !plan.steps.iter().any(is_shown)
}

/// An object that is not in the manifests, and is still there. `again` is a plan made at the end.
pub(super) fn unpruned(manifests: &[Object], cluster: &Cluster, again: &Plan) -> Option<String> {
    let has_odd_owner = |claim: &Object| {
        let mut owners = items(&claim.json()["metadata"]["ownerReferences"]).iter();
        claim.id().kind == "PersistentVolumeClaim"
            && owners.any(|it| it["kind"] != "Pod" && it["kind"] != "StatefulSet")
    };
    let has_old_pods =
        |set: &Object| partition(set.json()) > 0 || manifests.iter().all(|manifest| manifest.id() != set.id());
    let is_dropped = |live: &&Object| {
        let metadata = &live.json()["metadata"];
        let pins =
            ["helm.sh/resource-policy", "helm.sh/hook", "argocd.argoproj.io/sync-options", "argocd.argoproj.io/hook"];
        let is_pinned = pins.iter().any(|key| !metadata["annotations"][key].is_null());
        let is_owner = |it: &Object| it.json()["metadata"]["ownerReferences"][0]["uid"] == live.uid();
        let owns_a_tenant = cluster.all().any(|it| it.id().kind.ends_with("Tenant") && is_owner(it));
        let is_said_to_stay = again.warnings.iter().any(|it| it.code == "kept" && it.target == *live.id());
        let may_be_needed =
            live.id().kind == "ConfigMap" && cluster.all().any(|it| it.id().kind == "StatefulSet" && has_old_pods(it));
        let may_stay =
            is_pinned || owns_a_tenant || (is_said_to_stay && (may_be_needed || cluster.all().any(has_odd_owner)));
        !metadata["labels"]["stsplan.dev/app"].is_null()
            && ["StatefulSet", "ConfigMap", "PodDisruptionBudget"].contains(&&*live.id().kind)
            && !manifests.iter().any(|manifest| manifest.id() == live.id())
            && !may_stay
    };
    cluster.all().find(is_dropped).map(|live| format!("{} was not pruned", live.id()))
}

/// How the cluster falls short of the manifests.
pub(super) fn gap(manifests: &[Object], cluster: &Cluster, annotated: &BTreeSet<Name>) -> Option<String> {
    let is_hook = |manifest: &Object| {
        manifest.json()["metadata"]["annotations"]
            .as_object()
            .is_some_and(|all| all.keys().any(|key| key.ends_with("/hook")))
    };
    manifests.iter().filter(|manifest| manifest.id().kind != "Job" && !is_hook(manifest)).find_map(|manifest| {
        let (id, name) = (manifest.id(), name_of(manifest));
        let gap = match cluster.get(&id.kind, &name) {
            None => Some("is missing".into()),
            Some(live) if id.kind == "ConfigMap" && !contains(live, &manifest.json()["data"], "data") => {
                Some("has other data".into())
            }
            Some(live)
                if id.kind == "Service"
                    && !contains(&live["spec"], &manifest.json()["spec"]["selector"], "selector") =>
            {
                Some("has another selector".into())
            }
            Some(live)
                if id.kind == "StatefulSet"
                    && annotated.contains(&name)
                    && live["metadata"]["annotations"]["outsider"].is_null() =>
            {
                Some("has lost an outsider's annotation".into())
            }
            Some(live) if id.kind == "StatefulSet" => set_gap(&name, &manifest.json()["spec"], live, cluster),
            Some(_) => None,
        };
        gap.map(|gap| format!("{id} {gap}"))
    })
}

fn contains(object: &Value, wanted: &Value, field: &str) -> bool {
    wanted.as_object().into_iter().flatten().all(|(key, value)| object[field][key] == *value)
}

fn set_gap(name: &Name, wanted: &Value, live: &Value, cluster: &Cluster) -> Option<String> {
    let spec = &live["spec"];
    let partition = |spec: &Value| spec["updateStrategy"]["rollingUpdate"]["partition"].as_u64().unwrap_or(0);
    let images = |template: &Value| {
        items(&template["spec"]["containers"]).iter().map(|c| c["image"].clone()).collect::<Vec<_>>()
    };
    let sizes = |spec: &Value| {
        let size = |template: &Value| {
            (template["metadata"]["name"].clone(), bytes(&template["spec"]["resources"]["requests"]["storage"]))
        };
        items(&spec["volumeClaimTemplates"]).iter().map(size).collect::<Vec<_>>()
    };
    let retention = "persistentVolumeClaimRetentionPolicy";
    let mismatches = [
        ("replicas", !wanted["replicas"].is_null() && wanted["replicas"] != spec["replicas"]),
        ("ordinals", wanted["ordinals"]["start"].as_u64().unwrap_or(0) != ordinals(live).start),
        (
            "strategy",
            (wanted["updateStrategy"]["type"] == "OnDelete") != (spec["updateStrategy"]["type"] == "OnDelete"),
        ),
        ("partition", partition(wanted) != partition(spec) && !wanted["updateStrategy"].is_null()),
        ("images", !images(&wanted["template"]).iter().all(|image| images(&spec["template"]).contains(image))),
        ("selector", wanted["selector"]["matchLabels"] != spec["selector"]["matchLabels"]),
        ("claim templates", sizes(wanted) != sizes(spec)),
        ("retention", !contains(spec, &wanted[retention], retention)),
    ];
    if let Some((what, _)) = mismatches.iter().find(|(_, differs)| *differs) {
        return Some(format!("differs from its manifest in its {what}"));
    }
    let members = ordinals(live);
    let is_surplus =
        |pod: &&Name| super::cluster::parent(pod).is_some_and(|(set, n)| set == *name && !members.contains(&n));
    if let Some(pod) = cluster.pods.keys().find(is_surplus) {
        return Some(format!("still has {}", pod.1));
    }
    members.clone().find_map(|ordinal| {
        let pod_name = format!("{}-{ordinal}", name.1);
        let Some(pod) = cluster.pods.get(&(name.0.clone(), pod_name.clone())) else {
            return Some(format!("lacks {pod_name}"));
        };
        let claims = sizes(spec)
            .into_iter()
            .map(|(template, size)| (format!("{}-{pod_name}", template.as_str().unwrap_or_default()), size));
        let claims: Vec<_> = claims.collect();
        let mounted: Vec<_> = items(&pod.json()["spec"]["volumes"])
            .iter()
            .filter_map(|v| v["persistentVolumeClaim"]["claimName"].as_str())
            .collect();
        let is_own = |claim: &&&str| claim.ends_with(&format!("-{pod_name}"));
        let is_small = |(claim, size): &(String, f64)| {
            let claim = cluster.get("PersistentVolumeClaim", &(name.0.clone(), claim.clone()));
            claim.is_some_and(|claim| bytes(&claim["status"]["capacity"]["storage"]) < *size)
        };
        let lacks_annotations = |template: &Value| {
            let claim = format!("{}-{pod_name}", template["metadata"]["name"].as_str().unwrap_or_default());
            let claim = cluster.get("PersistentVolumeClaim", &(name.0.clone(), claim));
            claim
                .is_some_and(|claim| !contains(&claim["metadata"], &template["metadata"]["annotations"], "annotations"))
        };
        let fault = if ordinal - members.start >= partition(spec) && cluster.template_of(pod) != Some(&spec["template"])
        {
            "has an old template"
        } else if cluster.template_of(pod).is_some_and(|template| has_other_cpu(pod.json(), template)) {
            "has another amount of CPU than its template"
        } else if pod.json()["spec"]["subdomain"].as_str().unwrap_or_default()
            != spec["serviceName"].as_str().unwrap_or_default()
        {
            "has the old service"
        } else if mounted.iter().filter(is_own).count() != claims.len()
            || claims.iter().any(|(claim, _)| !mounted.contains(&&**claim))
        {
            "has the wrong claims"
        } else if claims.iter().any(is_small) {
            "has a volume that is too small"
        } else if items(&wanted["volumeClaimTemplates"]).iter().any(lacks_annotations) {
            "has a claim without its template's annotations"
        } else if ready_since(pod).is_none() {
            "is not ready"
        } else {
            return None;
        };
        Some(format!("has {pod_name}, which {fault}"))
    })
}

fn has_other_cpu(pod: &Value, template: &Value) -> bool {
    let cpu = |container: &Value| {
        container["resources"]["requests"].get("cpu").map(|it| (bytes(it), it.to_string().contains('m')))
    };
    let own = [&pod["spec"]["containers"][0], &pod["status"]["containerStatuses"][0]].map(cpu);
    cpu(&template["spec"]["containers"][0]).is_some_and(|wanted| own.iter().flatten().any(|it| *it != wanted))
}

/// Near enough for the sizes of volumes.
fn bytes(quantity: &Value) -> f64 {
    let Some(text) = quantity.as_str() else { return quantity.as_f64().unwrap_or(0.0) };
    let number = text.trim_end_matches(char::is_alphabetic);
    let power = text[number.len()..]
        .chars()
        .next()
        .and_then(|unit| "KMGTPE".find(unit.to_ascii_uppercase()))
        .map_or(0, |index| index + 1);
    number.parse().unwrap_or(0.0) * if text.ends_with('i') { 1024f64 } else { 1000f64 }.powi(power as i32)
}
