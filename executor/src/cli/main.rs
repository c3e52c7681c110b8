//! The `stsplan` command.

mod args;
mod change;
mod connect;
mod controller;
mod events;
mod execute;
mod explain;
mod failure;
mod history;
mod input;
mod interrupt;
mod planning;
mod policy;
mod progress;
mod status;
mod terminal;
mod wait;

use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};
use stsplan::Session;
use stsplan::planner::seam;

use crate::args::{Cli, Command, StatusFormat};
use crate::failure::{ERROR, Failure};
use crate::planning::live;

/// Most of the work is making and dropping small pieces of JSON.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> ExitCode {
    let result = match parse() {
        Ok(cli) if cli.command.execution().is_some_and(|it| it.output == StatusFormat::Json) => {
            let result = run(cli).await;
            events::end(&result);
            result
        }
        Ok(cli) => run(cli).await,
        // clap's own code for a usage error is 2, which here means that changes are pending.
        Err(usage) => match (usage.print(), usage.use_stderr()) {
            (_, false) => Ok(()),
            _ => Err(Failure::silent(ERROR)),
        },
    };
    let Err(failure) = result else { return ExitCode::SUCCESS };
    if !failure.message.is_empty() {
        terminal::tell(&format!("error: {}", failure.message));
    }
    failure.code.into()
}

fn parse() -> Result<Cli, clap::Error> {
    let is_plugin = std::env::args_os()
        .next()
        .is_some_and(|name| Path::new(&name).file_stem().is_some_and(|stem| stem == "kubectl-stsplan"));
    let grammar = Cli::command().bin_name(if is_plugin { "kubectl stsplan" } else { "stsplan" });
    Cli::from_arg_matches(&grammar.try_get_matches()?)
}

async fn run(Cli { command, connection }: Cli) -> Result<(), Failure> {
    let connection = &connection;
    match command {
        Command::Plan { source, state, output, detailed_exitcode, no_dry_run, pace } => {
            let edit = |desired| if no_dry_run { seam::desired::without_dry_runs(desired) } else { desired };
            let plan =
                planning::plan(connection, &source, state.as_deref(), output, |it| edit(pace.set_on(it))).await?;
            planning::print(&plan, output)?;
            planning::verdict(&plan, detailed_exitcode)
        }
        Command::Show { plan, output } => planning::show(&plan, output),
        Command::Apply { source, plan, pace, execution } => {
            let apply = async |session: Session<'_, _>| {
                let session = stsplan::seam::edited(session, |desired| pace.set_on(desired));
                execute::execute(session, "apply", &execution, plan.as_deref()).await
            };
            live(connection, &source, apply).await
        }
        Command::Rehearse { source, state, pace } => {
            planning::rehearse(connection, &source, state.as_deref(), &pace).await
        }
        Command::Snapshot { source } => planning::snapshot(connection, &source).await,
        Command::List { all_namespaces, output } => status::list(connection, all_namespaces, output).await,
        Command::Status { app, output, watch } => status::show(connection, &app, output, watch).await,
        Command::History { app, output } => history::show(connection, &app, output).await,
        Command::Export { app, revision, show_secrets } => {
            history::export(connection, &app, revision, show_secrets).await
        }
        Command::Wait { app, timeout } => wait::run(connection, &app, timeout).await,
        Command::Resize { set, sizes, run } => change::resize(connection, &set, &sizes, &run).await,
        Command::Restart { targets, app, pace, run } => {
            change::restart(connection, &targets, app.as_deref(), &pace, &run).await
        }
        Command::Handover { pod, app, run } => change::handover(connection, &pod, app.as_deref(), &run).await,
        Command::Undo { app, to, pace, run } => history::undo(connection, &app, to, &pace, &run).await,
        Command::Pause { app } => interrupt::pause(connection, &app).await,
        Command::Resume { app, run } => interrupt::resume(connection, &app, &run).await,
        Command::Abort { app, run } => interrupt::abort(connection, &app, &run).await,
        Command::Replace { pods, app, pace, run } => change::replace(connection, &app, &pods, &pace, &run).await,
        Command::Destroy { app, delete_claims, run } => change::destroy(connection, &app, delete_claims, &run).await,
        Command::Disown { app, to, run } => change::disown(connection, &app, to, &run).await,
        Command::Init { source } => policy::init(&source),
        Command::Check { source, output } if source.files.is_empty() => {
            let (cluster, namespace) = connection.open().await?;
            let found = connect::find(&cluster, &namespace, &source.app.unwrap_or_default()).await?;
            policy::check(Session::new(&cluster, seam::desired::unchanged(found.app().clone())), output).await
        }
        Command::Check { source, output } => {
            live(connection, &source, async |session| policy::check(session, output).await).await
        }
        Command::Adapters { name } => name.map_or_else(policy::list_adapters, |name| policy::print_adapter(&name)),
        Command::Controller(settings) => controller::run(connection, settings).await,
        Command::Install { image, webhook } => controller::install(connection, &image, webhook),
        Command::Wrap { source, service_account } => controller::wrap(connection, &source, service_account),
        Command::Explain { code } => explain::print(code.as_deref()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "stsplan", &mut script);
            terminal::print(&String::from_utf8_lossy(&script))
        }
    }
}
