//! `kubectl stsplan`. kubectl finds a plugin by its file's name, and this one hands over to the `stsplan` beside it.

use std::io;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    hand_over().unwrap_or_else(|error| {
        eprintln!("error: can't run the stsplan that belongs beside kubectl-stsplan: {error}");
        ExitCode::FAILURE
    })
}

fn hand_over() -> io::Result<ExitCode> {
    let program = std::env::current_exe()?.with_file_name(format!("stsplan{}", std::env::consts::EXE_SUFFIX));
    let mut command = Command::new(program);
    command.args(std::env::args_os().skip(1));
    #[cfg(unix)]
    {
        use std::os::unix::process::CommandExt;
        Err(command.arg0("kubectl-stsplan").exec())
    }
    #[cfg(not(unix))]
    Ok(command.status()?.code().and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
}
