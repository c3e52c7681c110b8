//! The command line's grammar.

mod flags;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand};

pub use self::flags::*;

const EXIT_CODES: &str = "Exit codes: 0 done; 1 error; 2 changes pending (with --detailed-exitcode); 3 refused; 4 not converged in time, or paused.";

/// Plan and apply for stateful applications on Kubernetes.
#[derive(Parser)]
#[command(name = "stsplan", version, after_help = EXIT_CODES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub connection: Connection,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show every step to the desired state, and write nothing
    Plan {
        #[command(flatten)]
        source: Source,
        /// Plan offline, from a snapshot or from `kubectl get -o yaml` output
        #[arg(long, value_name = "FILE")]
        state: Option<PathBuf>,
        /// How to print the plan
        #[arg(short, long, default_value = "text", value_name = "FORMAT")]
        output: PlanFormat,
        /// Exit with 2 if there are changes
        #[arg(long)]
        detailed_exitcode: bool,
        /// Don't have the server check the writes, so that the right to read is enough
        #[arg(long)]
        no_dry_run: bool,
        #[command(flatten)]
        pace: Pace,
    },
    /// Print a plan that `plan -o json` has saved
    Show {
        /// The file, or - for standard input
        #[arg(value_name = "FILE")]
        plan: PathBuf,
        /// How to print the plan
        #[arg(short, long, default_value = "text", value_name = "FORMAT")]
        output: PlanFormat,
    },
    /// Show the plan, ask, and carry it out
    Apply {
        #[command(flatten)]
        source: Source,
        /// Do only what this output of `plan -o json` approves, without asking
        #[arg(long, value_name = "FILE")]
        plan: Option<PathBuf>,
        #[command(flatten)]
        pace: Pace,
        #[command(flatten)]
        execution: Execution,
    },
    /// Play the change on a model of the cluster, with a crash and a pod failure at every point
    Rehearse {
        #[command(flatten)]
        source: Source,
        /// Start from a snapshot or from `kubectl get -o yaml` output, not from the cluster
        #[arg(long, value_name = "FILE")]
        state: Option<PathBuf>,
        #[command(flatten)]
        pace: Pace,
    },
    /// Print the application's live objects, with secret values redacted, for `plan --state`
    Snapshot {
        #[command(flatten)]
        source: Source,
    },
    /// List the applications and their states
    List {
        /// In every namespace
        #[arg(short = 'A', long)]
        all_namespaces: bool,
        /// How to print the list
        #[arg(short, long, default_value = "text", value_name = "FORMAT")]
        output: StatusFormat,
    },
    /// Show an application's sets, pods and claims, and what is unfinished
    Status {
        #[command(flatten)]
        app: Named,
        /// How to print the status
        #[arg(short, long, default_value = "text", value_name = "FORMAT")]
        output: StatusFormat,
        /// Print it again whenever it changes
        #[arg(short, long)]
        watch: bool,
    },
    /// Show who has changed an application, when, and how it ended
    History {
        #[command(flatten)]
        app: Named,
        /// How to print the history
        #[arg(short, long, default_value = "text", value_name = "FORMAT")]
        output: StatusFormat,
    },
    /// Print an application's manifests, clean enough to apply again
    Export {
        #[command(flatten)]
        app: Named,
        /// Those that this entry of `history` applied, and not the live ones
        #[arg(long, value_name = "N")]
        revision: Option<u64>,
        /// Print them even if they hold secret values
        #[arg(long)]
        show_secrets: bool,
    },
    /// Follow a change that the controller or another run is making, until it has ended
    Wait {
        #[command(flatten)]
        app: Named,
        /// How long to wait, such as 90s or 1h30m
        #[arg(long, default_value = "10m", value_parser = duration, value_name = "DURATION")]
        timeout: Duration,
    },
    /// Grow the volumes (PVCs) of any StatefulSet, whoever deployed it
    Resize {
        /// The StatefulSet
        set: String,
        /// The new size, such as 20Gi. A set with several claim templates takes TEMPLATE=SIZE
        #[arg(required = true, value_name = "[TEMPLATE=]SIZE")]
        sizes: Vec<String>,
        #[command(flatten)]
        run: Run,
    },
    /// Replace the pods of any StatefulSet, or of a whole application, by the rules of a roll
    Restart {
        /// Sets or pods, such as db or db-1 [default: all of the application's]
        #[arg(value_name = "SET|POD", required_unless_present = "app")]
        targets: Vec<String>,
        /// The application's name [default: the one that has the first set or pod]
        #[arg(long, value_name = "NAME")]
        app: Option<String>,
        #[command(flatten)]
        pace: Pace,
        #[command(flatten)]
        run: Run,
    },
    /// Have a leader hand over to another member, with no restart
    Handover {
        /// The leader's pod, such as db-1
        pod: String,
        /// The application's name [default: the one that has the pod]
        #[arg(long, value_name = "NAME")]
        app: Option<String>,
        #[command(flatten)]
        run: Run,
    },
    /// Go back to the manifests of an earlier change
    Undo {
        #[command(flatten)]
        app: Named,
        /// The entry of `history` to go back to [default: the last that converged on other manifests]
        #[arg(long, value_name = "N")]
        to: Option<u64>,
        #[command(flatten)]
        pace: Pace,
        #[command(flatten)]
        run: Run,
    },
    /// Let no more steps start, also in a run that is under way
    Pause {
        #[command(flatten)]
        app: Named,
    },
    /// Go on with a change that is paused, at its canary, halted or interrupted
    Resume {
        #[command(flatten)]
        app: Named,
        #[command(flatten)]
        run: Run,
    },
    /// Stop a change, finish or undo its step in hand, and give up the rest of a restart, replace or resize
    Abort {
        #[command(flatten)]
        app: Named,
        #[command(flatten)]
        run: Run,
    },
    /// Give members new, empty volumes, which their application fills from the others. The old volumes are kept
    Replace {
        /// The members' pods, such as db-1
        #[arg(required = true, value_name = "POD")]
        pods: Vec<String>,
        #[command(flatten)]
        app: Named,
        #[command(flatten)]
        pace: Pace,
        #[command(flatten)]
        run: Run,
    },
    /// Delete an application, and keep its claims unless its policy says otherwise
    Destroy {
        #[command(flatten)]
        app: Named,
        /// Delete its claims too, and so their data
        #[arg(long)]
        delete_claims: bool,
        #[command(flatten)]
        run: Run,
    },
    /// Leave an application to helm or kubectl, with nothing restarted or deleted
    Disown {
        #[command(flatten)]
        app: Named,
        /// The tool that takes over [default: helm if it has installed any of the objects, else kubectl]
        #[arg(long, value_name = "TOOL")]
        to: Option<Tool>,
        #[command(flatten)]
        run: Run,
    },
    /// Print a StatefulApp that fits the manifests: adapters, credentials and quorums
    #[command(mut_arg("no_prune", hidden), mut_arg("rules", hidden))]
    #[command(mut_arg("app", |arg| arg.help("The application's name [default: its helm release's, or its first set's]")))]
    Init {
        #[command(flatten)]
        source: Source,
    },
    /// Make a policy's checks on the live pods, show each member's answers, and run no hook
    #[command(mut_arg("no_prune", hidden), mut_arg("rules", hidden))]
    #[command(mut_arg("files", |arg| arg.required(false).required_unless_present("app")))]
    #[command(mut_arg("app", |arg| arg.help("The application's name. Without manifests, its last policy is used")))]
    Check {
        #[command(flatten)]
        source: Source,
        /// How to print the answers
        #[arg(short, long, default_value = "text", value_name = "FORMAT")]
        output: StatusFormat,
    },
    /// List the built-in adapters, or print one to copy and change
    Adapters {
        /// The one to print
        name: Option<String>,
    },
    /// Keep the cluster's StatefulApps as they are described
    Controller(Controller),
    /// Print the CRD, RBAC and Deployment that run the controller [default namespace: stsplan-system]
    Install {
        /// The controller's image, as the Containerfile builds it
        #[arg(long, default_value = concat!("stsplan:", env!("CARGO_PKG_VERSION")))]
        image: String,
        /// Add the admission webhook, which guards sets that other tools deploy, and answers evictions
        #[arg(long)]
        webhook: bool,
    },
    /// Print manifests as one StatefulApp, for the controller
    Wrap {
        #[command(flatten)]
        source: Source,
        /// The ServiceAccount that the controller is to act as [default: the StatefulApp's, or `default`]
        #[arg(long, value_name = "NAME")]
        service_account: Option<String>,
    },
    /// Say what the code in brackets after a wait, a warning or a refusal means, and what to do
    Explain {
        /// Such as pod-not-ready [default: list them all]
        code: Option<String>,
    },
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

impl Command {
    /// `None` for a command that carries out no plan.
    pub fn execution(&self) -> Option<&Execution> {
        match self {
            Self::Apply { execution, .. } => Some(execution),
            Self::Resize { run, .. }
            | Self::Restart { run, .. }
            | Self::Handover { run, .. }
            | Self::Undo { run, .. }
            | Self::Resume { run, .. }
            | Self::Abort { run, .. }
            | Self::Replace { run, .. }
            | Self::Destroy { run, .. }
            | Self::Disown { run, .. } => Some(&run.execution),
            _ => None,
        }
    }
}

/// For a flag that means nothing to some command.
fn hidden(arg: clap::Arg) -> clap::Arg {
    arg.hide(true)
}
