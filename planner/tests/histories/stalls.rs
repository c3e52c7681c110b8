//! The stalls that a history may end in.

use serde_json::Value;
use stsplan_planner::Object;
use stsplan_planner::policy::Waiver;

use crate::history::History;
use crate::refusals::{has_hidden_owner, is_put_out, ordinals, template_sizes};
use crate::scenario::TYPO;

/// Its code and its text.
pub type Wait = (&'static str, String);

/// The stalls that need no bad image.
pub fn with_good_images(history: &History, waits: &[Wait]) -> Option<&'static str> {
    let lacks_a_claim = |pod: &Object| {
        let name = pod.id().name.rsplit_once('-').unwrap().0;
        let mounts = |template: &str| pod.json()["spec"]["volumes"].to_string().contains(template);
        let live = history.sets().into_iter().filter(|set| set["metadata"]["name"] == name);
        let live: Vec<_> = live.flat_map(|set| template_sizes(&set).collect::<Vec<_>>()).collect();
        let wanted = history.app.sets.iter().filter(|set| set.name == name).flat_map(|set| &set.claims);
        !wanted.map(|it| it.0).chain(live.iter().map(|((_, it), _)| &**it)).all(mounts)
    };
    let is_wedged =
        waits.iter().any(|wait| wait.0 == "claim-template-order") && history.all("Pod").iter().any(lacks_a_claim);
    let is_buried = |set: &Value| {
        let name = set["metadata"]["name"].as_str().unwrap();
        let departures = history.departures(name);
        let is_departing = |it: &u32| departures.contains(it);
        ordinals(set).rev().skip(1).filter(is_departing).any(|it| is_put_out(history, &format!("{name}-{it}")))
    };
    let lacks_majority = waits.iter().any(|wait| wait.0 == "no-majority") && history.sets().iter().any(is_buried);
    let is_for_a_dropped_pod = |wait: &Wait| {
        let pod = wait.1.strip_prefix("Pod/").and_then(|rest| rest.split_once(':')?.0.rsplit_once('-'));
        pod.is_some_and(|(name, _)| history.app.sets.iter().all(|set| set.name != name))
    };
    let is_held_by_a_kept_set =
        history.all("PersistentVolumeClaim").iter().any(has_hidden_owner) && waits.iter().any(is_for_a_dropped_pod);
    let is_on_a_retired_claim = |claim: &Object| {
        let pod = claim.id().name.split_once('-').unwrap_or_default().1;
        !claim.json()["metadata"]["annotations"]["stsplan.dev/retired"].is_null()
            && waits.iter().any(|wait| wait.0 == "member-not-ready" && wait.1.starts_with(&format!("Pod/{pod}:")))
    };
    let is_revived = !history.is_an_apply() && history.all("PersistentVolumeClaim").iter().any(is_on_a_retired_claim);
    let holds_a_template =
        |set: &Value| set["metadata"]["annotations"]["stsplan.dev/wish"].to_string().contains("containers");
    let is_busy = waits.iter().any(|wait| wait.0 == "busy") && history.sets().iter().any(holds_a_template);
    by_request(history, waits)
        .or(awaits_a_given_up_drain(history, waits)
            .then_some("a drain that has begun is waived, or a destroy has forgotten it"))
        .or(has_only_strangers(history, waits).then_some("a destroy has left only pods that are no members"))
        .or(is_busy.then_some("a guarded set's template is held for a recreate that can't go on"))
        .or(is_revived.then_some("someone has scaled up onto a retired claim"))
        .or(is_held_by_a_kept_set.then_some("a set that is not ready is dropped, and has to be kept"))
        .or(is_wedged.then_some("a pod is out while a claim template is added"))
        .or(lacks_majority.then_some("someone has scaled up past a member that was drained for good"))
}

fn awaits_a_given_up_drain(history: &History, waits: &[Wait]) -> bool {
    let has_member = |state: &str| history.all("Database").iter().any(|it| it.json().to_string().contains(state));
    let only_waits_for = |code: &str| waits.iter().all(|wait| wait.0 == code);
    let is_forgotten = history.trial.has_forgotten_debts() && history.record()["procedures"].is_null();
    let is_half_done = only_waits_for("cluster-unhealthy") && has_member(r#""isDraining":true"#);
    // The member that is left drained is no place for another's data.
    let is_not_undone = only_waits_for("last-copy") && has_member(r#""isDrained":true"#);
    (is_half_done && (history.waiver == Some(Waiver::Drain) || is_forgotten)) || (is_not_undone && is_forgotten)
}

fn has_only_strangers(history: &History, waits: &[Wait]) -> bool {
    let has_lost_its_members = |database: &Object| {
        let members = database.json()["spec"]["members"].as_object().unwrap();
        !members.is_empty() && history.all("Pod").iter().all(|pod| !members.contains_key(&pod.id().name))
    };
    waits.iter().all(|wait| wait.0 == "last-copy") && history.all("Database").iter().any(has_lost_its_members)
}

/// The members whose pods have a bad image, and those that can't be made as theirs is forbidden.
fn bad_members(history: &History) -> Vec<String> {
    let (pods, revisions) = (history.all("Pod"), history.all("ControllerRevision"));
    let bad_pods = pods.iter().filter(|pod| is_bad(image(&pod.json()["spec"])));
    let mut names: Vec<_> = bad_pods.map(|pod| pod.id().name.clone()).collect();
    for set in history.sets() {
        let current = revisions.iter().find(|it| set["status"]["currentRevision"] == it.id().name);
        let is_forbidden = |set: &Value| image(&set["spec"]["template"]["spec"]).starts_with("forbidden");
        // Any other set's template is for its manifest to correct.
        let is_dropped = history.app.sets.iter().all(|wanted| set["metadata"]["name"] != wanted.name);
        if current.is_some_and(|it| is_forbidden(&it.json()["data"])) || (is_dropped && is_forbidden(&set)) {
            let members = ordinals(&set).map(|it| format!("{}-{it}", set["metadata"]["name"].as_str().unwrap()));
            names.extend(members.filter(|name| pods.iter().all(|pod| pod.id().name != *name)));
        }
    }
    names
}

fn image(pod_spec: &Value) -> &str {
    pod_spec["containers"][0]["image"].as_str().unwrap()
}

fn is_bad(image: &str) -> bool {
    !image.starts_with("app:") && !image.starts_with("outsider:")
}

/// The stalls that the user has asked for.
fn by_request(history: &History, waits: &[Wait]) -> Option<&'static str> {
    let is_paused = match history.is_an_apply() {
        true => history.app.policy.as_ref().is_some_and(|policy| policy.is_paused),
        false => history.record()["terms"]["declared"]["paused"] == true,
    };
    let awaits_a_join = waits.iter().any(|wait| wait.1.contains("it has not joined"));
    let joins_nobody = history.waiver == Some(Waiver::Join) || !history.is_an_apply();
    if is_paused && history.waiver != Some(Waiver::Paused) && waits.iter().all(|wait| wait.0 == "paused") {
        Some("it is paused")
    } else {
        (awaits_a_join && joins_nobody).then_some("the command joins no member")
    }
}

/// The stalls that the documentation lists as limits. Any other is a failure to converge.
pub fn excuse(history: &History, waits: &[Wait]) -> Option<&'static str> {
    let (app, pods) = (&history.app, history.all("Pod"));
    let bad_pods = bad_members(history);
    let is_protected = |pod: &str| {
        app.sets.iter().any(|set| {
            (0..set.partition.unwrap_or(0)).any(|index| pod == format!("{}-{}", set.name, set.start + index))
        })
    };
    // A member is repaired on its way out only if its set has a manifest, and no partition.
    let is_beyond_repair = |pod: &str| {
        let (name, ordinal) = pod.rsplit_once('-').unwrap();
        app.sets.iter().find(|set| set.name == name).is_none_or(|set| {
            let members = set.replicas.map(|count| set.start..set.start + count);
            set.partition > Some(0) && members.is_some_and(|members| !members.contains(&ordinal.parse().unwrap()))
        })
    };
    let sets = history.all("StatefulSet");
    let members: u64 = sets.iter().filter_map(|set| set.json()["spec"]["replicas"].as_u64()).sum();
    let ready = pods.iter().filter(|pod| pod.json()["status"]["conditions"].is_array()).count() as u64;
    let waits_for = |code: &str| waits.iter().any(|wait| wait.0 == code);
    let live_image = |set: &Object| is_bad(image(&set.json()["spec"]["template"]["spec"]));
    let asks_for_a_bad_image =
        if history.is_an_apply() { app.sets.iter().any(|set| is_bad(set.image)) } else { sets.iter().any(live_image) };
    let asks_for_a_bad_volume = if history.is_an_apply() {
        app.sets.iter().any(|set| set.claims.iter().any(|(_, size)| *size > TYPO / 2 || set.class == "missing"))
    } else {
        history.all("PersistentVolumeClaim").iter().any(|claim| claim.json()["status"]["phase"] == "Pending")
    };
    let is_budget_closed = history.all("PodDisruptionBudget").iter().any(|it| it.json()["spec"]["maxUnavailable"] == 0);
    // No manifest is left to correct its claim.
    let is_of_a_dropped_set = |claim: &Object| {
        let pod = claim.id().name.split_once('-').unwrap_or_default().1;
        let name = pod.rsplit_once('-').unwrap_or_default().0;
        pods.iter().any(|it| it.id().name == pod) && app.sets.iter().all(|set| set.name != name)
    };
    let claims = history.all("PersistentVolumeClaim");
    let one_lacks_its_volume =
        claims.iter().any(|claim| claim.json()["status"]["phase"] == "Pending" && is_of_a_dropped_set(claim));
    let broken = [
        (asks_for_a_bad_volume, "the manifests' own volume can't be had"),
        (
            waits_for("disruption-budget") && !bad_pods.is_empty() && is_budget_closed,
            "a budget protects a running but broken pod",
        ),
        (asks_for_a_bad_image, "the manifests' own image is bad"),
        (!history.is_an_apply() && !bad_pods.is_empty(), "a restart does not mend a pod of a bad image"),
        (bad_pods.iter().any(|pod| is_protected(pod)), "a broken pod is below the partition"),
        (waits_for("partition-order"), "a broken pod is out of the partition's reach"),
        (
            waits_for("disruption-budget") && !bad_pods.is_empty() && members > ready + 1,
            "a budget protects a running but broken pod",
        ),
        (
            waits.iter().all(|wait| wait.1.ends_with("[cluster-healthy]"))
                && bad_pods.len() + usize::from(one_lacks_its_volume) > 1,
            "several members are broken",
        ),
        (
            waits.iter().all(|wait| wait.1.ends_with("[cluster-healthy]") || wait.1.ends_with("[quorum]"))
                && bad_pods.iter().any(|pod| is_beyond_repair(pod)),
            "a broken member is to leave, but not first",
        ),
    ];
    with_good_images(history, waits).or(broken.into_iter().find_map(|(holds, excuse)| holds.then_some(excuse)))
}
