//! Adapters that a program brings.

use std::future::pending;
use std::sync::Mutex;
use std::time::Duration;

use serde_json::json;
use stsplan::adapters::{Adapter, Answer, Link};
use stsplan::planner::{App, Approval, Facts, HookCall, Manifests, MemberFacts, Placement, Probe, Verb};
use stsplan::testing::FakeCluster;
use stsplan::{ApplyOptions, Error, Session};
use tokio::time::{Instant, sleep};

use crate::SET;
use crate::manifests::{Example, IMAGE, REPLICAS, policy, set};

fn example() -> Example {
    let own = json!({"name": "web", "adapter": "external", "hooks": ["drain", "undrain"]});
    Example(vec![set("web"), policy(json!({"sets": [own]}))])
}

async fn open<'a>(cluster: &'a FakeCluster, example: &Example) -> Session<'a, FakeCluster> {
    let mut manifests = Manifests::default();
    example.0.iter().for_each(|object| manifests.add("test", object.clone()).unwrap());
    Session::open(cluster, &manifests, &Placement::new("default")).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_program_can_bring_its_own_adapter() {
    let (cluster, mut steps) = (FakeCluster::default(), Vec::new());
    for example in [example(), example().with(SET, REPLICAS, 2)] {
        let mut session = open(&cluster, &example).await.with_adapter(&cluster);
        let plan = session.plan().await.unwrap();
        session.apply(&Approval::of(&plan), ApplyOptions::default()).await.unwrap();
        steps.extend(plan.steps.iter().map(ToString::to_string));
        let without_it = open(&cluster, &example).await.plan().await.unwrap();
        assert!(without_it.waiting_on[0].message.contains("its adapter is external"));
    }
    let leave = ["hook Pod/web-2 (drain)", "scale-down StatefulSet/web (web-2)", "update StatefulSet/web (web-2)"];
    assert_eq!(steps, [&["create StatefulSet/web"][..], &leave].concat());

    let app = App::new("web", "default").unwrap();
    assert_eq!(Session::status(&cluster, &app).await.unwrap().unwrap().waiting_on[0].code, "health-unknown");
    assert_eq!(Session::status_with_adapter(&cluster, &app, &cluster).await.unwrap().unwrap().waiting_on, []);
}

enum Flawed {
    /// It gives the default facts for a member that it could not reach.
    Careless,
    HangsInProbes,
    HangsInHooks,
}

impl Adapter for Flawed {
    fn facts<'a>(&'a self, link: &'a Link<'_>, probe: &'a Probe) -> Answer<'a, Facts> {
        Box::pin(async move {
            let mut facts = Facts::default();
            for peer in &probe.members {
                match self {
                    Self::Careless => drop(link.endpoint(peer, &peer.policy.connection, 80).await?.connect().await),
                    Self::HangsInProbes => pending().await,
                    Self::HangsInHooks => {}
                }
                facts.members.insert(peer.address.name.clone(), MemberFacts::default());
            }
            Ok(facts)
        })
    }

    fn run<'a>(&'a self, _: &'a Link<'_>, _: &'a HookCall) -> Answer<'a, ()> {
        Box::pin(pending())
    }
}

/// Applies a change that has to fail, and that has to take no pod down.
async fn fail(
    adapter: &dyn Adapter,
    changed: &Example,
    options: impl FnOnce() -> ApplyOptions<'static>,
) -> (Error, Duration) {
    let cluster = FakeCluster::default();
    let mut install = open(&cluster, &example()).await.with_adapter(&cluster);
    install.apply(&Approval::default(), ApplyOptions::default()).await.unwrap();
    let approval = Approval::of(&open(&cluster, changed).await.with_adapter(&cluster).plan().await.unwrap());
    let (mut session, start) = (open(&cluster, changed).await.with_adapter(adapter), Instant::now());
    let error = session.apply(&approval, options()).await.unwrap_err();
    assert_eq!(cluster.writes().iter().filter(|write| write.verb == Verb::Evict).count(), 0);
    (error, start.elapsed())
}

fn a_minute() -> ApplyOptions<'static> {
    ApplyOptions::default().timeout(Duration::from_secs(60))
}

#[tokio::test(start_paused = true)]
async fn the_default_facts_of_a_member_that_was_not_reached_are_no_answer() {
    let (error, _) = fail(&Flawed::Careless, &example().with(SET, IMAGE, "app:2"), a_minute).await;
    assert!(error.to_string().contains("health is not known: web-2: connection refused"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_timeout_and_a_stop_end_a_probe_or_a_hook_that_never_would() {
    let smaller = example().with(SET, REPLICAS, 2);
    for (adapter, words) in [(Flawed::HangsInProbes, "the members of web to answer"), (Flawed::HangsInHooks, "(drain)")]
    {
        let (error, taken) = fail(&adapter, &smaller, a_minute).await;
        assert!(matches!(&error, Error::Timeout(waits) if waits[0].contains(words)), "{error}");
        assert!((60..=62).contains(&taken.as_secs()), "{taken:?}");

        let (error, taken) = fail(&adapter, &smaller, || a_minute().stop_on(sleep(Duration::from_secs(5)))).await;
        assert!(matches!(error, Error::Interrupted) && taken.as_secs() <= 7, "{error} after {taken:?}");
    }
}

/// It never answers, and notes when it was asked.
#[derive(Default)]
struct Unreachable(Mutex<Vec<Instant>>);

impl Adapter for Unreachable {
    fn facts<'a>(&'a self, _: &'a Link<'_>, _: &'a Probe) -> Answer<'a, Facts> {
        self.0.lock().unwrap().push(Instant::now());
        Box::pin(async { Err("connection refused".into()) })
    }

    fn run<'a>(&'a self, _: &'a Link<'_>, _: &'a HookCall) -> Answer<'a, ()> {
        Box::pin(pending())
    }
}

#[tokio::test(start_paused = true)]
async fn an_application_that_gives_no_answer_is_asked_ever_more_seldom() {
    let adapter = Unreachable::default();
    fail(&adapter, &example().with(SET, IMAGE, "app:2"), ApplyOptions::default).await;
    let pauses: Vec<_> = adapter.0.lock().unwrap().windows(2).map(|pair| (pair[1] - pair[0]).as_secs()).collect();
    assert_eq!((&pauses[..3], &pauses[pauses.len() - 3..]), (&[0; 3][..], &[30; 3][..]));
}
