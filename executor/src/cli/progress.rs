//! A run's progress, for a person: a line for each write. On a terminal the wait is a live line under them; elsewhere
//! each new wait is a line too.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use stsplan::planner::seam::printable;
use stsplan::planner::{Obstacle, Operation, Plan};
use stsplan::seam::Numbers;

use crate::failure::in_lines;
use crate::terminal::tell;

const MOST_WAITS_SHOWN: usize = 5;

/// Whom a run tells what happens.
pub trait Audience: Send {
    fn done(&mut self, operation: &Operation);
    fn waiting(&mut self, obstacles: &[Obstacle]);
    fn warned(&mut self, text: &str);
}

pub struct Display {
    numbers: Numbers,
    started: Instant,
    spinner: Option<ProgressBar>,
    /// The waits that plain lines have already told of, each with the lines under it.
    shown: Vec<Vec<String>>,
}

impl Display {
    pub fn new(plan: &Plan) -> Self {
        let spinner = Some(ProgressBar::new_spinner()).filter(|spinner| !spinner.is_hidden()).inspect(|spinner| {
            spinner.set_style(
                ProgressStyle::with_template("{spinner} {msg}").unwrap_or_else(|_| ProgressStyle::default_spinner()),
            );
            spinner.enable_steady_tick(Duration::from_millis(120));
        });
        Self { numbers: Numbers::new(plan), started: Instant::now(), spinner, shown: Vec::new() }
    }

    fn print(&self, line: &str) {
        let line = format!("{:>4}s {line}", self.started.elapsed().as_secs());
        match &self.spinner {
            Some(spinner) => spinner.println(printable(&line)),
            None => tell(&line),
        }
    }
}

impl Audience for Display {
    fn done(&mut self, Operation { step, summary, .. }: &Operation) {
        let number = self.numbers.of(step).map(|it| format!("[{it}/{}] ", self.numbers.total));
        self.print(&format!("{}{step}: {summary}", number.unwrap_or_default()));
        self.spinner.iter().for_each(|spinner| spinner.set_message(""));
    }

    fn waiting(&mut self, obstacles: &[Obstacle]) {
        let mut waits: Vec<_> = obstacles.iter().take(MOST_WAITS_SHOWN).map(lines_of).collect();
        let more = obstacles.len() - waits.len();
        waits.extend((more > 0).then(|| vec![format!("and for {more} more")]));
        if let Some(spinner) = &self.spinner {
            return spinner.set_message(waits.concat().join("\n  "));
        }
        for lines in waits.iter().filter(|lines| !self.shown.contains(lines)) {
            self.print(&lines[0]);
            // A log would be mostly advice, if each routine wait of a roll had its next command.
            if lines.len() > 2 {
                lines[1..].iter().for_each(|line| tell(&format!("      {line}")));
            }
        }
        self.shown = waits;
    }

    fn warned(&mut self, text: &str) {
        self.print(&format!("warning: {text}"));
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        self.spinner.iter().for_each(ProgressBar::finish_and_clear);
    }
}

fn lines_of(obstacle: &Obstacle) -> Vec<String> {
    let mut lines: Vec<String> = in_lines(obstacle).iter().map(|line| printable(line).into()).collect();
    lines[0].insert_str(0, "waiting for ");
    lines
}
