//! Living with others who write to the same objects.

use serde_json::{Value, json};
use stsplan_planner::seam::desired::disowned;
use stsplan_planner::seam::guard::{Verdict, judge_eviction};
use stsplan_planner::seam::model::{Fault, Outcome, Tool, Trial};
use stsplan_planner::{App, Object, ObjectRef, Observed, Request, Verb};

use crate::adapters::{run_by, run_until, running};
use crate::manifests::*;
use crate::{Cluster, desired};

const SET: &str = "StatefulSet";

#[test]
fn what_argo_cd_and_flux_applied_is_taken_over_but_for_their_marks() {
    for (manager, mark) in [
        ("argocd-controller", "app.kubernetes.io~1instance"),
        ("helm-controller", "helm.toolkit.fluxcd.io~1name"),
        ("kustomize-controller", "kustomize.toolkit.fluxcd.io~1name"),
    ] {
        let (mut cluster, mark) = (Cluster::default(), format!("/metadata/labels/{mark}"));
        let theirs =
            config("c", "1").with("/metadata/namespace", "default").with("/data/dropped", "1").with(&mark, "web");
        cluster
            .0
            .send_as(manager, &Request::new(Verb::Apply, ObjectRef::new("v1", "ConfigMap", "default", "c"), theirs))
            .unwrap();
        cluster.apply(&[&config("c", "1")]);
        assert_eq!(cluster.each("ConfigMap", "/data")[0], json!({"setting": "1"}));
        assert_eq!(cluster.each("ConfigMap", &mark)[0], "web");
    }
}

#[test]
fn pull_secrets_that_others_add_stay_and_ours_come_and_go() {
    let secrets = |names: &[&str]| names.iter().map(|name| json!({"name": name})).collect::<Value>();
    let account = |names: &[&str]| object("v1", "ServiceAccount", "db").with("/imagePullSecrets", secrets(names));
    let mut cluster = Cluster::with(&[&account(&["first"])]);
    cluster.patch_as("openshift", "ServiceAccount", 0, json!({"imagePullSecrets": secrets(&["first", "theirs"])}));
    assert_eq!(cluster.steps(&[&account(&["first"])]), [""; 0]);
    for (ours, all) in [(&["second"][..], &["theirs", "second"][..]), (&[], &["theirs"])] {
        cluster.apply(&[&account(ours)]);
        assert_eq!(cluster.each("ServiceAccount", "/imagePullSecrets"), [secrets(all)]);
    }
}

#[test]
fn a_revert_to_a_revision_from_before_1_34_restarts_only_the_changed_pod() {
    let mut cluster = Cluster::with(&[&set("web")]);
    let old = cluster.all("ControllerRevision").remove(0);
    cluster.stall(&[&set("web").with(IMAGE, "broken:1")]);
    cluster.0.edit(old.id(), |json| json["data"]["spec"]["template"]["metadata"]["creationTimestamp"] = Value::Null);
    let uids = cluster.each("Pod", "/metadata/uid");
    cluster.apply(&[&set("web")]);
    assert_eq!(cluster.each("Pod", "/metadata/uid")[..2], uids[..2]);
    assert_ne!(cluster.each(SET, "/status/updateRevision"), [&*old.id().name]);
}

#[test]
fn a_set_is_not_made_on_claims_that_go_with_its_deleted_namesake() {
    let web = set("web").with("/spec/persistentVolumeClaimRetentionPolicy/whenDeleted", "Delete");
    let (before, mut cluster) = (Cluster::with(&[&web]), Cluster::with(&[&service("web")]));
    let claim = before.all("PersistentVolumeClaim").remove(0);
    cluster.0.insert(claim.json().with("/metadata/annotations", json!({"stsplan.dev/retired": "true"})));
    let pass = cluster.observe(&desired(&[&service("web"), &web])).1;
    assert!(pass.refusals.is_empty() && pass.operations.is_empty());
    assert_eq!(pass.waiting_on.iter().map(|it| it.code).collect::<Vec<_>>(), ["terminating"]);
}

#[test]
fn a_new_sets_pod_is_not_outdated_for_being_listed_before_its_revision() {
    let mut cluster = Cluster::with(&[&set("web")]);
    cluster.edit("Pod", 0, "/metadata/labels/controller-revision-hash", "web-unlisted");
    assert!(cluster.steps(&[&set("web")]).contains(&"bounce Pod/web-0".into()));
    cluster.edit(SET, 0, "/status", Value::Null);
    assert_eq!(cluster.steps(&[&set("web")]), [""; 0]);
}

#[test]
fn a_member_that_was_scaled_away_with_no_drain_is_named_and_then_forgotten() {
    let (four, three) = (run_by("etcd", 4), run_by("etcd", 3));
    let mut cluster = Cluster::with(&four.objects());
    cluster.patch_as("kubectl", SET, 0, Value::Null.with(REPLICAS, 3));
    assert!(cluster.warnings(&three.objects()).contains(&"left-undrained"));
    assert!(cluster.steps(&three.objects()).contains(&"hook Pod/web-3 (forget)".into()));
    cluster.apply(&three.objects());
    assert_eq!(cluster.each("Database", "/spec/members/web-3"), [Value::Null]);
    assert_eq!(cluster.warnings(&three.objects()), ["no-disruption-budget"]);
    assert_eq!(cluster.warnings(&three.and(budget("web", 1)).objects()), [""; 0]);
}

#[test]
fn an_application_that_a_controller_keeps_is_warned_of_and_not_disowned() {
    let (mut cluster, disown) = (Cluster::default(), disowned(App::new("web", "default").unwrap(), None));
    cluster.0.insert(policy(json!({})).with("/metadata/namespace", "default").with("/metadata/uid", "resource"));
    cluster.pass(&desired(&[&config("c", "1")]).instance("resource"));
    assert_eq!(cluster.warnings(&[&config("c", "2")]), ["controller-owned"]);
    assert_eq!(cluster.plan_for(&disown).refusals[0].code, "other-owner");

    cluster.0.edit(&ObjectRef::new("stsplan.dev/v1alpha1", "StatefulApp", "default", "web"), |json| {
        json["metadata"]["uid"] = "other".into()
    });
    assert_eq!(cluster.warnings(&[&config("c", "2")]), [""; 0]);
    assert_eq!(cluster.plan_for(&disown).refusals, []);
}

#[test]
fn an_application_in_mid_roll_is_not_disowned() {
    let mut cluster = Cluster::with(&[&set("web")]);
    run_until(&mut cluster, &Example(vec![set("web").with(IMAGE, "app:2")]), "bounce Pod/web-2");
    let plan = cluster.plan_for(&disowned(App::new("web", "default").unwrap(), None));
    assert_eq!((plan.refusals[0].code, plan.steps), ("unfinished", vec![]));
}

#[test]
fn a_pod_that_is_stuck_terminating_says_why() {
    let mut cluster = Cluster::with(&[&set("web")]);
    cluster.0.insert(
        object("v1", "Node", "far").with("/status/conditions", json!([{"type": "Ready", "status": "Unknown"}])),
    );
    cluster.edit("Pod", 1, "/metadata/deletionTimestamp", "2020-01-01T00:00:00Z");
    for (pointer, value, words) in [
        ("/spec/nodeName", json!("far"), "its node far is not ready"),
        ("/metadata/finalizers", json!(["example.com/backup"]), "held by example.com/backup"),
    ] {
        cluster.edit("Pod", 1, pointer, value);
        let wait = cluster.plan(&[&set("web")]).waiting_on.remove(0).message;
        assert!(wait.contains(words), "{wait}");
    }
}

#[test]
fn a_pod_whose_native_sidecar_runs_is_not_provably_down() {
    let example = Example(vec![set("web").with(REPLICAS, 1), budget("web", 0)]);
    for (sidecar, is_deleted) in [("running", false), ("waiting", true)] {
        let mut cluster = Cluster::with(&example.objects());
        cluster.fail("web-0");
        cluster.edit("Pod", 0, "/status/containerStatuses", json!([{"name": "app", "state": {"waiting": {}}}]));
        cluster.edit("Pod", 0, "/status/initContainerStatuses", json!([{"name": "proxy", "state": {sidecar: {}}}]));
        let uid = cluster.each("Pod", "/metadata/uid");
        cluster.try_apply(&example.with(SET, IMAGE, "app:2").objects(), &[]);
        assert_eq!(cluster.each("Pod", "/metadata/uid") != uid, is_deleted, "{sidecar}");
    }
}

#[test]
fn a_sync_that_takes_an_outside_image_back_in_mid_roll_is_a_roll_of_its_own() {
    let guard = desired(&[&policy(json!({"guard": true, "sets": [{"name": "web"}]}))]).instance("the guard");
    let deploy = |trial: &mut Trial, set: &Value, faults: &[(usize, Fault)]| {
        let set = Object::new(set.with("/metadata/namespace", "default")).unwrap();
        assert!(trial.deploy(&guard, Tool::ClientSide, &[set]).is_ok());
        let outcome = trial.apply(&guard, faults);
        assert_eq!((outcome, trial.violation()), (Outcome::Converged, None), "{:#?}", trial.history());
    };
    let mut start = Trial::new(Cluster::default().0, 0);
    deploy(&mut start, &set("web"), &[]);
    let with_logs = set("web").with("/spec/volumeClaimTemplates", json!(["data", "logs"].map(claim_template)));
    for write in 3..20 {
        let mut trial = start.clone();
        deploy(&mut trial, &with_logs, &[(2, Fault::OutsideImage(0)), (write, Fault::Sync)]);
        assert!(trial.history().iter().any(|line| line.ends_with("the tool takes an outside edit back")), "{write}");
        assert_eq!(Cluster(trial.world().clone()).each("Pod", "/spec/containers/0/image"), ["app:1"; 3]);
    }
}

#[test]
fn an_eviction_waits_for_a_member_that_is_in_maintenance_but_not_for_its_own() {
    let example = run_by("redpanda", 3);
    let mut cluster = running(&example, "web-0");
    run_until(&mut cluster, &example.with(SET, IMAGE, "app:2"), "hook Pod/web-2 (handover)");
    let mut verdict = |pod: &str| {
        let (app, pod) = (App::new("web", "default").unwrap(), ObjectRef::new("v1", "Pod", "default", pod));
        let mut observed = Observed::default();
        observed.set_time(cluster.0.now());
        loop {
            match judge_eviction(&app, &observed, &pod) {
                Ok(verdict) => return verdict,
                Err(questions) => cluster.answer(&mut observed, questions),
            }
        }
    };
    let Verdict::Wait(reasons) = verdict("web-1") else { panic!("a second member is taken out") };
    assert_eq!(reasons[0].target.name, "web-2");
    assert!(reasons[0].message.contains("it has handed over"), "{reasons:?}");
    assert!(matches!(verdict("web-2"), Verdict::Admit(_)));
}
