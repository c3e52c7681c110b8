//! Finding the cluster and the namespace, as kubectl does, and an application in them.

use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use stsplan::KubeCluster;
use stsplan::planner::{App, Placement};
use stsplan::seam::Found;

use crate::args::{Connection, Source};
use crate::failure::Failure;

impl Connection {
    /// The cluster, and the namespace to work in.
    pub async fn open(&self) -> Result<(KubeCluster, String), Failure> {
        self.open_if(|_| Ok(())).await
    }

    pub async fn open_if(&self, check: fn(&Config) -> Result<(), Failure>) -> Result<(KubeCluster, String), Failure> {
        let config = self.config().await.map_err(|error| {
            // A parse error goes on to quote the file, tokens and all.
            let cause = error.to_string().lines().next().unwrap_or_default().to_owned();
            Failure::error(format!("can't use the kubeconfig: {cause}"))
        })?;
        check(&config)?;
        let namespace = self.given_namespace().unwrap_or(&config.default_namespace).to_owned();
        let cluster = KubeCluster::new(config).map_err(|error| Failure::error(error.to_string()))?;
        Ok((cluster, namespace))
    }

    async fn config(&self) -> Result<Config, KubeconfigError> {
        let is_named = self.context.is_some() || self.kubeconfig.is_some() || std::env::var_os("KUBECONFIG").is_some();
        let kubeconfig = match self.kubeconfig.as_ref().map_or_else(read_usual_files, Kubeconfig::read_from) {
            Err(error @ (KubeconfigError::ReadConfig(..) | KubeconfigError::FindPath)) if !is_named => {
                return Config::incluster().map_err(|_| error);
            }
            kubeconfig => kubeconfig?,
        };
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        Config::from_custom_kubeconfig(kubeconfig, &options).await
    }

    pub fn given_namespace(&self) -> Option<&str> {
        self.namespace.as_deref().filter(|namespace| !namespace.is_empty())
    }

    pub fn placement(&self, source: &Source, namespace: String) -> Placement {
        let mut placement = Placement::new(namespace);
        placement.app.clone_from(&source.app);
        placement.enforce_namespace = self.given_namespace().is_some();
        placement.prune = !source.no_prune;
        placement
    }
}

/// With its record alone.
pub async fn find<'a>(
    cluster: &'a KubeCluster,
    namespace: &str,
    name: &str,
) -> Result<Found<'a, KubeCluster>, Failure> {
    let app = App::new(name, namespace)?;
    Found::by_name(cluster, app.clone()).await?.ok_or_else(|| Failure::no_such(&app))
}

/// kube fails on a file in `KUBECONFIG` that is not there, and kubectl skips it.
fn read_usual_files() -> Result<Kubeconfig, KubeconfigError> {
    let list = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let present: Vec<_> = std::env::split_paths(&list).filter(|path| path.try_exists().unwrap_or(true)).collect();
    if present.is_empty() {
        return Kubeconfig::read();
    }
    present.iter().try_fold(Kubeconfig::default(), |merged, path| merged.merge(Kubeconfig::read_from(path)?))
}
