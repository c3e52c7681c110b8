//! The loop, on the cluster in memory.

#[path = "../../planner/tests/support/manifests.rs"]
mod manifests;

use std::collections::BTreeSet;
use std::time::Duration;

use manifests::*;
use serde_json::{Value, json};
use stsplan::planner::{ApiError, Approval, Manifests, ObjectRef, Obstacle, Placement, Query, Request, Verb};
use stsplan::testing::FakeCluster;
use stsplan::{ApplyOptions, Error, Progress, Session};
use tokio::time::{Instant, sleep, timeout};

async fn open<'a>(cluster: &'a FakeCluster, objects: &[&Value]) -> (Session<'a, FakeCluster>, Approval) {
    let mut manifests = Manifests::default();
    objects.iter().for_each(|object| manifests.add("test", (*object).clone()).unwrap());
    let mut session = Session::open(cluster, &manifests, &Placement::new("default").app("web")).await.unwrap();
    let approval = Approval::of(&session.plan().await.unwrap());
    (session, approval)
}

async fn apply(cluster: &FakeCluster, objects: &[&Value]) -> Result<(), Error> {
    let (mut session, approval) = open(cluster, objects).await;
    session.apply(&approval, ApplyOptions::default().timeout(Duration::from_secs(60))).await
}

async fn installed(web: &Value) -> FakeCluster {
    let cluster = FakeCluster::default();
    apply(&cluster, &[web]).await.unwrap();
    cluster
}

fn each(cluster: &FakeCluster, kind: &str, pointer: &str) -> Vec<Value> {
    let objects = cluster.with_world(|world| world.list(&Query::all("v1", kind, "default")));
    objects.iter().map(|object| object.json().pointer(pointer).cloned().unwrap_or_default()).collect()
}

fn evictions(cluster: &FakeCluster) -> Vec<String> {
    cluster.writes().into_iter().filter(|write| write.verb == Verb::Evict).map(|write| write.target.name).collect()
}

#[tokio::test(start_paused = true)]
async fn progress_names_each_write_and_each_wait() {
    let cluster = installed(&set("web").with("/spec/minReadySeconds", 5)).await;
    let (mut session, approval) =
        open(&cluster, &[&set("web").with("/spec/minReadySeconds", 5).with(IMAGE, "app:2")]).await;
    let mut lines = Vec::new();
    let options = ApplyOptions::default().on_progress(|progress| match progress {
        Progress::Done(operation) => lines.push(operation.step.to_string()),
        Progress::Waiting(reasons) => lines.extend_from_slice(reasons),
        _ => {}
    });
    session.apply(&approval, options).await.unwrap();
    let expected = ["bounce Pod/web-2", "Pod/web-2: ready, but not yet for 5s [budget]", "bounce Pod/web-1"];
    let places = expected.map(|line| lines.iter().position(|shown| shown == line));
    assert!(places[0].is_some() && places.is_sorted(), "{lines:#?}");
}

#[tokio::test(start_paused = true)]
async fn an_apply_at_rest_writes_nothing() {
    let cluster = installed(&set("web")).await;
    let writes = cluster.writes().len();
    apply(&cluster, &[&set("web")]).await.unwrap();
    assert_eq!(cluster.writes().len(), writes);
}

#[tokio::test(start_paused = true)]
async fn one_claims_failure_does_not_stop_the_others_from_growing() {
    let cluster = installed(&set("web")).await;
    let (mut session, approval) = open(&cluster, &[&set("web").with(SIZE, "2Gi")]).await;
    // The first patch swaps the record. Then the first claim loses its class's right to grow.
    cluster.on_change(|world, changed| {
        if changed.id().name == "stsplan.web" && changed.id().kind == "ConfigMap" {
            let mut class = object("storage.k8s.io/v1", "StorageClass", "standard");
            class["allowVolumeExpansion"] = false.into();
            world.insert(class);
        } else if changed.id().kind == "Event" {
            world.insert(object("storage.k8s.io/v1", "StorageClass", "standard").with("/allowVolumeExpansion", true));
        }
    });
    let error = session.apply(&approval, ApplyOptions::default()).await.unwrap_err();
    assert!(matches!(error, Error::Write(_)), "{error}");
    let Obstacle::Write { step, error } = &session.obstacles()[0] else { panic!("{:?}", session.obstacles()) };
    assert_eq!((&*step.target.name, error.code), ("data-web-0", 403));
    let asked = cluster.writes().into_iter().filter(|write| write.target.kind == "PersistentVolumeClaim");
    assert_eq!(asked.map(|write| write.target.name).collect::<Vec<_>>(), ["data-web-0", "data-web-1", "data-web-2"]);
}

#[tokio::test(start_paused = true)]
async fn conflicts_are_retried_with_backoff_and_leave_one_event() {
    let cluster = installed(&set("web")).await;
    cluster.fail_after(Verb::Evict, 1, ApiError::new(409, "modified"));
    let error = apply(&cluster, &[&set("web").with(IMAGE, "app:2")]).await.unwrap_err();
    assert!(matches!(&error, Error::Timeout(waits) if waits == &["bounce Pod/web-1: modified"]), "{error}");
    assert!((5..40).contains(&evictions(&cluster).len()), "{}", evictions(&cluster).len());
    // To hold the roll takes two writes: one for the ownership of the strategy, and one for the spec.
    let reasons = ["SuccessfulCreate", "SuccessfulUpdate", "SuccessfulUpdate", "SuccessfulBounce", "FailedBounce"];
    assert_eq!(each(&cluster, "Event", "/reason"), reasons);
}

#[tokio::test(start_paused = true)]
async fn a_create_that_finds_the_object_there_leaves_no_event() {
    let cluster = FakeCluster::default();
    cluster.on_change(|world, changed| {
        if changed.id().kind == "ConfigMap" && world.get(&ObjectRef::new("v1", "Service", "default", "web")).is_none() {
            world.insert(service("web").with("/metadata/namespace", "default"));
        }
    });
    apply(&cluster, &[&service("web")]).await.unwrap();
    assert!(cluster.writes().iter().any(|write| write.is_create() && write.target.kind == "Service"));
    // To adopt it takes two writes: one for the ownership of its fields, and one for its label.
    assert_eq!(each(&cluster, "Event", "/reason"), ["SuccessfulUpdate", "SuccessfulUpdate"]);
}

#[tokio::test(start_paused = true)]
async fn a_disruption_that_was_not_approved_stops_the_apply() {
    let cluster = installed(&set("web")).await;
    let (mut session, approval) = open(&cluster, &[&set("web").with(IMAGE, "app:2")]).await;
    let scale = Request::new(
        Verb::Patch,
        ObjectRef::new("apps/v1", "StatefulSet", "default", "web"),
        json!({"spec": {"replicas": 4}}),
    );
    cluster.with_world(|world| world.send_as("someone", &scale)).unwrap();
    let error = session.apply(&approval, ApplyOptions::default()).await.unwrap_err();
    assert!(matches!(&error, Error::Unapproved { step, .. } if step.member.as_deref() == Some("web-3")), "{error}");
    assert_eq!(evictions(&cluster), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_sent_after_a_failed_swap_of_the_record() {
    let cluster = installed(&set("web")).await;
    let writes = cluster.writes().len();
    cluster.fail_after(Verb::Patch, 0, ApiError::new(409, "modified"));
    apply(&cluster, &[&set("web").with(REPLICAS, 2)]).await.unwrap_err();
    let targets: BTreeSet<_> = cluster.writes()[writes..].iter().map(|write| write.target.to_string()).collect();
    assert_eq!(targets.into_iter().collect::<Vec<_>>(), ["ConfigMap/stsplan.web", "Lease/stsplan.web"]);
}

#[tokio::test(start_paused = true)]
async fn a_dead_holders_lease_frees_within_fifteen_seconds() {
    let web = set("web").with("/spec/minReadySeconds", 5);
    let cluster = installed(&web).await;
    timeout(Duration::from_secs(3), apply(&cluster, &[&web.with(IMAGE, "app:2")])).await.unwrap_err();
    let (died, (session, _)) = (Instant::now(), open(&cluster, &[&web]).await);
    session.await_turn(|_| {}).await.unwrap();
    assert!((5..15).contains(&died.elapsed().as_secs()), "{:?}", died.elapsed());
    apply(&cluster, &[&web.with(IMAGE, "app:2")]).await.unwrap();
    assert_eq!(evictions(&cluster), ["web-2", "web-1", "web-0"]);
}

#[tokio::test(start_paused = true)]
async fn the_lease_is_given_up_though_a_late_renewal_gets_in_the_way() {
    let (cluster, web) = (FakeCluster::default(), set("web"));
    cluster.fail_after(Verb::Delete, 0, ApiError::new(409, "modified"));
    let once = async {
        while !cluster.writes().iter().any(|write| write.verb == Verb::Delete) {
            sleep(Duration::from_millis(10)).await;
        }
        cluster.stop_failing();
    };
    let objects = [&web];
    tokio::join!(apply(&cluster, &objects), once).0.unwrap();
    let lease = ObjectRef::new("coordination.k8s.io/v1", "Lease", "default", "stsplan.web");
    assert!(cluster.with_world(|world| world.get(&lease).is_none()));
}

#[tokio::test(start_paused = true)]
async fn a_holder_whose_lease_is_taken_stops() {
    let web = set("web").with("/spec/minReadySeconds", 8);
    let (cluster, changed) = (installed(&web).await, web.with(IMAGE, "app:2"));
    let rival = async {
        loop {
            sleep(Duration::from_secs(1)).await;
            let spec = json!({"holderIdentity": "rival", "leaseDurationSeconds": 10, "renewTime": jiff::Timestamp::try_from(cluster.with_world(|world| world.now())).unwrap().to_string()});
            let lease = ObjectRef::new("coordination.k8s.io/v1", "Lease", "default", "stsplan.web");
            cluster.with_world(|world| world.edit(&lease, |json| json["spec"] = spec));
        }
    };
    let objects = [&changed];
    let error =
        tokio::select! { result = apply(&cluster, &objects) => result.unwrap_err(), () = rival => unreachable!() };
    assert!(matches!(&error, Error::Held(holder) if holder == "rival"), "{error}");
    assert_eq!(evictions(&cluster), ["web-2"]);
}

#[tokio::test(start_paused = true)]
async fn an_apply_that_was_suspended_does_not_undo_one_that_came_between() {
    let first = set("web").with("/spec/minReadySeconds", 5);
    let (cluster, second) = (installed(&first).await, first.with(IMAGE, "app:2"));
    let objects = [&second];
    let mut suspended = std::pin::pin!(apply(&cluster, &objects));
    timeout(Duration::from_secs(3), &mut suspended).await.unwrap_err();
    assert_eq!(evictions(&cluster), ["web-2"]);
    apply(&cluster, &[&first]).await.unwrap();

    let writes = cluster.writes().len();
    let error = suspended.await.unwrap_err();
    assert!(matches!(&error, Error::Superseded(who) if who.contains("pid")), "{error}");
    assert_eq!(cluster.writes()[writes..].iter().find(|write| write.target.kind != "Lease").map(|it| &it.target), None);
    assert_eq!(each(&cluster, "Pod", "/spec/containers/0/image"), ["app:1"; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_always_undone_is_given_up() {
    let cluster = FakeCluster::default();
    cluster.on_change(|world, changed| {
        if changed.id().name == "settings" {
            world.edit(changed.id(), |json| json["data"]["setting"] = "theirs".into());
        }
    });
    let error = apply(&cluster, &[&config("settings", "ours")]).await.unwrap_err();
    assert!(matches!(error, Error::NoProgress(_)), "{error}");
}
