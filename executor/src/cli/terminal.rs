//! Talking to the person: results on standard output, and questions and progress on standard error.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Write};

use stsplan::planner::Plan;
use stsplan::planner::seam::printable;

use crate::failure::Failure;

/// A reader that has stopped listening, such as `head`, is no error.
pub fn print(text: &str) -> Result<(), Failure> {
    print_on(text).map(drop)
}

/// Returns whether the reader still listens.
pub fn print_on(text: &str) -> Result<bool, Failure> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Failure::error(format!("can't write the output: {error}"))),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> Result<(), Failure> {
    print(&(serde_json::to_string_pretty(value).map_err(|error| Failure::error(error.to_string()))? + "\n"))
}

pub fn print_yaml(documents: &[serde_json::Value]) -> Result<(), Failure> {
    print(&serde_saphyr::to_string_multiple(documents).map_err(|error| Failure::error(error.to_string()))?)
}

/// The first row is the heading. Each column is as wide as its widest cell.
pub fn print_table<const N: usize>(rows: &[[String; N]]) -> Result<(), Failure> {
    let rows: Vec<_> = rows.iter().map(|row| row.each_ref().map(|cell| printable(cell))).collect();
    let width = |column: usize| rows.iter().map(|row| console::measure_text_width(&row[column])).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[_; N]| {
        let pad = |(cell, width): (&std::borrow::Cow<'_, str>, usize)| {
            console::pad_str(cell, width, console::Alignment::Left, None).into_owned()
        };
        format!("{}\n", row.iter().zip(widths).map(pad).collect::<Vec<_>>().join("  ").trim_end())
    };
    print(&rows.iter().map(line).collect::<String>())
}

pub fn print_plan(plan: &Plan) -> Result<(), Failure> {
    print(&plan.to_text(console::colors_enabled()))
}

pub fn tell(text: &str) {
    for line in text.lines() {
        let _ = writeln!(io::stderr(), "{}", printable(line));
    }
}

/// Asks on the terminal itself, as standard input may be the manifests.
pub fn confirm() -> Result<(), Failure> {
    let no_terminal = || Failure::error("there is no terminal to ask on; review the plan, and pass --yes");
    let mut keyboard: Box<dyn BufRead> = if io::stdin().is_terminal() {
        Box::new(io::stdin().lock())
    } else if io::stderr().is_terminal() {
        let device = if cfg!(windows) { "CONIN$" } else { "/dev/tty" };
        Box::new(BufReader::new(File::open(device).map_err(|_| no_terminal())?))
    } else {
        return Err(no_terminal());
    };
    let _ = write!(io::stderr(), "Go ahead? [y/N] ");
    let mut answer = String::new();
    let _ = keyboard.read_line(&mut answer);
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Failure::error("cancelled; nothing was written")),
    }
}

/// A line for each tenth of the writes. A small change is rehearsed too soon to need any.
pub fn rehearsal_progress() -> impl FnMut(usize, usize) {
    const FEWEST_WRITES: usize = 50;
    let mut told = None;
    move |done, total| {
        if total >= FEWEST_WRITES && told.replace(10 * done / total) != Some(10 * done / total) {
            tell(&format!("rehearsing: {done} of {total} writes"));
        }
    }
}
