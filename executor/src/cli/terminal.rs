//! Talking to the person: results on standard output, and questions and progress on standard error.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use stsplan::Progress;
use stsplan::planner::seam::printable;
use stsplan::planner::{Operation, Plan, Step};

use crate::failure::Failure;

/// A reader that has stopped listening, such as `head`, is no error.
pub fn print(text: &str) -> Result<(), Failure> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::error(format!("can't write the output: {error}")))
        }
        _ => Ok(()),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> Result<(), Failure> {
    print(&(serde_json::to_string_pretty(value).map_err(|error| Failure::error(error.to_string()))? + "\n"))
}

pub fn print_yaml(documents: &[serde_json::Value]) -> Result<(), Failure> {
    print(&serde_saphyr::to_string_multiple(documents).map_err(|error| Failure::error(error.to_string()))?)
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

/// A line for each write. On a terminal the wait is a live line under them; elsewhere each new wait is a line too.
pub struct Display<'a> {
    steps: &'a [Step],
    started: Instant,
    spinner: Option<ProgressBar>,
    /// The waits that plain lines have already told of.
    shown: Vec<String>,
}

const MOST_WAITS_SHOWN: usize = 5;

impl<'a> Display<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let spinner = Some(ProgressBar::new_spinner()).filter(|spinner| !spinner.is_hidden()).inspect(|spinner| {
            spinner.set_style(
                ProgressStyle::with_template("{spinner} {msg}").unwrap_or_else(|_| ProgressStyle::default_spinner()),
            );
            spinner.enable_steady_tick(Duration::from_millis(120));
        });
        Self { steps: &plan.steps, started: Instant::now(), spinner, shown: Vec::new() }
    }

    pub fn show(&mut self, progress: Progress<'_>) {
        match (progress, &self.spinner) {
            (Progress::Done(operation), None) => tell(&self.done(operation)),
            (Progress::Done(operation), Some(spinner)) => {
                spinner.println(printable(&self.done(operation)));
                spinner.set_message("");
            }
            (Progress::Waiting(reasons), None) => {
                let lines = waits(reasons);
                lines.iter().filter(|line| !self.shown.contains(line)).for_each(|line| tell(&self.stamped(line)));
                self.shown = lines;
            }
            (Progress::Waiting(reasons), Some(spinner)) => spinner.set_message(waits(reasons).join("\n  ")),
            (Progress::Warning(text), None) => tell(&self.stamped(&format!("warning: {text}"))),
            (Progress::Warning(text), Some(spinner)) => {
                spinner.println(printable(&self.stamped(&format!("warning: {text}"))))
            }
            _ => {}
        }
    }

    fn done(&self, operation: &Operation) -> String {
        let step = &operation.step;
        let alike = self.steps.iter().filter(|planned| {
            (planned.action, &planned.target, &planned.member, planned.hook)
                == (step.action, &step.target, &step.member, step.hook)
        });
        let planned = alike.min_by_key(|planned| planned.reason != step.reason);
        let number = planned.map_or_else(String::new, |planned| format!("[{}/{}] ", planned.id, self.steps.len()));
        self.stamped(&format!("{number}{step}: {}", operation.summary))
    }

    fn stamped(&self, line: &str) -> String {
        format!("{:>4}s {line}", self.started.elapsed().as_secs())
    }
}

impl Drop for Display<'_> {
    fn drop(&mut self) {
        self.spinner.iter().for_each(ProgressBar::finish_and_clear);
    }
}

fn waits(reasons: &[String]) -> Vec<String> {
    let mut lines: Vec<_> =
        reasons.iter().take(MOST_WAITS_SHOWN).map(|reason| format!("waiting for {}", printable(reason))).collect();
    lines.extend(
        (reasons.len() > MOST_WAITS_SHOWN).then(|| format!("and for {} more", reasons.len() - MOST_WAITS_SHOWN)),
    );
    lines
}
