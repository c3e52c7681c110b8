//! The groups of flags, and their values.

use std::cell::Cell;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum, ValueHint};
use stsplan::planner::policy::Waiver;

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// The namespace to work in [default: the context's]
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,
    /// The kubeconfig context to use
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// The kubeconfig file to use [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
}

#[derive(Args)]
pub struct Source {
    /// Manifests: a file, a folder, or - for standard input
    #[arg(short, long = "filename", required = true, num_args = 1.., value_name = "PATH", value_hint = ValueHint::AnyPath)]
    pub files: Vec<PathBuf>,
    /// Read folders within folders too
    #[arg(short = 'R', long)]
    pub recursive: bool,
    /// The application's name. Without this or a StatefulApp, nothing is pruned
    #[arg(long, value_name = "NAME")]
    pub app: Option<String>,
    /// Keep the objects that the manifests no longer have
    #[arg(long)]
    pub no_prune: bool,
    /// Leave it to the server to judge fields that this build doesn't know
    #[arg(long)]
    pub allow_unknown_fields: bool,
    #[command(flatten)]
    pub waivers: Waivers,
}

#[derive(Args)]
pub struct Waivers {
    /// Set a rule aside for this run, by the name in brackets after its wait or refusal
    #[arg(long = "waive", value_name = "RULE", value_delimiter = ',')]
    pub rules: Vec<Waiver>,
}

#[derive(Args)]
pub struct Controller {
    /// Watch only these namespaces, and the one of --namespace [default: all]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    pub namespaces: Vec<String>,
    /// Watch only the StatefulApps with these labels
    #[arg(short = 'l', long)]
    pub selector: Option<String>,
    /// The Lease that replicas elect a leader by. Controllers that split a fleet need one each
    #[arg(long, default_value = "stsplan-controller", value_name = "NAME")]
    pub lease: String,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, default_value = "0.0.0.0:8080", value_name = "ADDRESS")]
    pub listen: SocketAddr,
    /// Serve the admission webhook, behind the Service and with the Secret of this name
    #[arg(long, value_name = "NAME")]
    pub webhook: Option<String>,
    /// Where to serve it
    #[arg(long, default_value = "0.0.0.0:8443", value_name = "ADDRESS", requires = "webhook")]
    pub webhook_listen: SocketAddr,
    /// For a controller outside the cluster: the name or address that the API server reaches it by
    #[arg(long, value_name = "HOST", requires = "webhook")]
    pub webhook_host: Option<String>,
}

#[derive(Args)]
pub struct Named {
    /// The application's name
    #[arg(long = "app", value_name = "NAME")]
    pub name: String,
}

#[derive(Args)]
pub struct Pace {
    /// Stop after this many members have been replaced, until `resume`
    #[arg(long, value_name = "N")]
    pub canary: Option<NonZeroU32>,
    /// How long each new pod has to stay ready before the next goes, such as 2m
    #[arg(long, value_parser = duration, value_name = "DURATION")]
    pub soak: Option<Duration>,
}

/// The flags of a command that changes an application without its manifests.
#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub waivers: Waivers,
    #[command(flatten)]
    pub execution: Execution,
}

#[derive(Args)]
pub struct Execution {
    /// Don't ask
    #[arg(short, long)]
    pub yes: bool,
    /// How long to go on, such as 90s or 1h30m
    #[arg(long, default_value = "10m", value_parser = duration, value_name = "DURATION")]
    pub timeout: Duration,
    /// How to tell what happens. JSON is one event on each line
    #[arg(short, long, default_value = "text", value_name = "FORMAT")]
    pub output: StatusFormat,
    /// How much of the time has been used.
    #[arg(skip)]
    pub spent: Cell<Duration>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum PlanFormat {
    Text,
    Json,
    Markdown,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Tool {
    Helm,
    Kubectl,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum StatusFormat {
    Text,
    Json,
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = text.parse::<jiff::SignedDuration>().ok().filter(|duration| duration.is_positive());
    parsed.map(|duration| duration.unsigned_abs()).ok_or("give a positive time with a unit, such as 90s, 10m or 1h30m")
}
