//! `controller`, `install` and `wrap`.

use std::collections::BTreeSet;

use stsplan::controller::{self, Options, WebhookOptions};
use stsplan::planner::{App, seam};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::args::{Connection, Controller, Source};
use crate::execute::interruption;
use crate::failure::Failure;
use crate::{input, terminal};

pub async fn run(connection: &Connection, settings: Controller) -> Result<(), Failure> {
    let namespaces: BTreeSet<_> =
        settings.namespaces.into_iter().chain(connection.given_namespace().map(String::from)).collect();
    namespaces.iter().try_for_each(|namespace| check(namespace))?;
    let (cluster, home) = connection.open_if(acts_as_itself).await?;
    let mut options = Options::new(&settings.lease, &home);
    (options.namespaces, options.selector, options.address) =
        (namespaces.into_iter().collect::<Vec<_>>(), settings.selector, settings.listen);
    let mut addresses = settings.listen.to_string();
    if let Some(name) = settings.webhook {
        check(&name).map_err(|_| Failure::error(format!("--webhook: {name:?} can't be the name of a Service")))?;
        let webhook = options.webhook.insert(WebhookOptions::new(name));
        (webhook.address, webhook.host) = (settings.webhook_listen, settings.webhook_host);
        addresses += &format!(" and {}", webhook.address);
    }

    // kube's own lines repeat at every retry, and may quote a reply.
    let only_ours = Targets::new().with_target("stsplan", LevelFilter::INFO);
    let lines = tracing_subscriber::fmt::layer().json().flatten_event(true).with_span_list(false).with_target(false);
    let _ = tracing_subscriber::registry().with(lines.with_writer(std::io::stderr)).with(only_ours).try_init();
    let listen = |error| Failure::error(format!("can't listen on {addresses}: {error}"));
    controller::run(cluster, options, interruption()).await.map_err(listen)
}

fn acts_as_itself(kube::Config { auth_info, .. }: &kube::Config) -> Result<(), Failure> {
    match (&auth_info.impersonate, &auth_info.impersonate_groups) {
        (None, None) => Ok(()),
        _ => Err(Failure::error(
            "the kubeconfig has `as` or `as-groups`, which would lend every application those rights",
        )),
    }
}

pub fn install(connection: &Connection, image: &str, has_webhook: bool) -> Result<(), Failure> {
    let namespace = connection.given_namespace().unwrap_or("stsplan-system");
    check(namespace)?;
    let manifests = if has_webhook { controller::manifests_with_webhook } else { controller::manifests };
    terminal::print_yaml(&manifests(image, namespace))
}

pub fn wrap(connection: &Connection, source: &Source, service_account: Option<String>) -> Result<(), Failure> {
    if !source.waivers.rules.is_empty() {
        return Err(Failure::error("--waive holds for one run; to waive a rule for good, put it in spec.waive"));
    }
    if source.no_prune {
        return Err(Failure::error("--no-prune holds for one run, and the controller always prunes"));
    }
    let placement = connection.placement(source, connection.given_namespace().unwrap_or("default").into());
    let mut wrapped = seam::manifests::wrapped(&input::manifests(source)?, &placement)?;
    if let Some(name) = service_account {
        let not_a_name =
            |_| Failure::error(format!("--service-account: {name:?} can't be the name of a ServiceAccount"));
        App::new(&name, "default").map_err(not_a_name)?;
        wrapped["spec"]["serviceAccountName"] = name.into();
    }
    terminal::print_yaml(&[wrapped])
}

fn check(namespace: &str) -> Result<(), Failure> {
    Ok(App::new("stsplan", namespace).map(drop)?)
}
