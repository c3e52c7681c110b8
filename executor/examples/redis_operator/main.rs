//! An operator for Redis Cluster. It describes the objects, and the library does the rest, later changes included.
//!
//! ```sh
//! cargo run --example redis_operator -- crd | kubectl apply -f -
//! cargo run --example redis_operator &
//! kubectl apply -f executor/examples/redis_operator/cache.yaml
//! ```
//!
//! `REDIS_REPOSITORY` and `EXPORTER_IMAGE` name other images.

mod objects;
mod spec;

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use kube::api::{Patch, PatchParams};
use kube::runtime::controller::{Action, Controller};
use kube::runtime::finalizer::{self, Event, finalizer};
use kube::runtime::watcher;
use kube::{Api, Client, Config, CustomResourceExt, ResourceExt};
use serde_json::json;
use stsplan::planner::{App, Approval, Desired, Manifests, Placement};
use stsplan::{ApplyOptions, Error, KubeCluster, Session};

use crate::objects::{Images, objects};
use crate::spec::{RedisCluster, RedisClusterStatus};

/// An apply can stop anywhere and go on later, so short ones let a new spec take over soon.
const SLICE: Duration = Duration::from_secs(20);

struct Operator {
    client: Client,
    cluster: KubeCluster,
    images: Images,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    if std::env::args().nth(1).as_deref() == Some("crd") {
        println!("{:#}", json!(RedisCluster::crd()));
        return Ok(());
    }
    let config = Config::infer().await?;
    let setting = |name: &str, default: &str| std::env::var(name).unwrap_or_else(|_| default.into());
    let images = Images {
        redis_repository: setting("REDIS_REPOSITORY", "redis"),
        exporter: setting("EXPORTER_IMAGE", "oliver006/redis_exporter:alpine"),
    };
    let client = Client::try_from(config.clone())?;
    let operator = Operator { client: client.clone(), cluster: KubeCluster::new(config)?, images };
    let retry = |_, error: &_, _| {
        eprintln!("{error}");
        Action::requeue(Duration::from_secs(2))
    };
    Controller::new(Api::all(client.clone()), watcher::Config::default())
        .owns(Api::<StatefulSet>::all(client.clone()), watcher::Config::default())
        .owns(Api::<Deployment>::all(client), watcher::Config::default())
        .shutdown_on_signal()
        .run(reconcile, retry, Arc::new(operator))
        .for_each(async |_| {})
        .await;
    Ok(())
}

async fn reconcile(redis: Arc<RedisCluster>, operator: Arc<Operator>) -> Result<Action, finalizer::Error<Error>> {
    let api = Api::namespaced(operator.client.clone(), &redis.namespace().unwrap_or_default());
    let handle = async |event| match event {
        Event::Apply(redis) => {
            let outcome = operator.converge(&redis).await;
            operator.report(&api, &redis, &outcome).await.and(outcome)
        }
        Event::Cleanup(redis) => run(Session::new(&operator.cluster, Desired::destroyed(app(&redis)?)), &redis).await,
    };
    finalizer(&api, "example.stsplan.dev/teardown", redis, handle).await
}

fn app(redis: &RedisCluster) -> Result<App, Error> {
    Ok(App::new(&redis.name_any(), &redis.namespace().unwrap_or_default())?)
}

async fn run(session: Session<'_, KubeCluster>, redis: &RedisCluster) -> Result<Action, Error> {
    let mut session = session.instance(redis.uid().unwrap_or_default());
    let approval = Approval::of(&session.plan().await?);
    session.apply(&approval, ApplyOptions::default().timeout(SLICE)).await?;
    Ok(Action::requeue(Duration::from_secs(60)))
}

impl Operator {
    async fn converge(&self, redis: &RedisCluster) -> Result<Action, Error> {
        let mut manifests = Manifests::default();
        objects(redis, &self.images).into_iter().try_for_each(|object| manifests.add("RedisCluster", object))?;
        run(Session::open(&self.cluster, &manifests, &Placement::new(app(redis)?.namespace())).await?, redis).await
    }

    async fn report(
        &self,
        api: &Api<RedisCluster>,
        redis: &RedisCluster,
        outcome: &Result<Action, Error>,
    ) -> Result<(), Error> {
        let sets = Session::status(&self.cluster, &app(redis)?).await?.map(|status| status.sets).unwrap_or_default();
        let status = RedisClusterStatus {
            observed_generation: redis.metadata.generation,
            ready_members: sets.iter().flat_map(|set| &set.pods).filter(|pod| pod.ready).count(),
            message: outcome.as_ref().map_or_else(ToString::to_string, |_| "as desired".into()),
        };
        if redis.status.as_ref() != Some(&status) {
            let patch = Patch::Merge(json!({"status": status}));
            if let Err(error) = api.patch_status(&redis.name_any(), &PatchParams::default(), &patch).await {
                eprintln!("can't write the status: {error}");
            }
        }
        Ok(())
    }
}
