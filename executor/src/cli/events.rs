//! A run's progress, for a program: one JSON object on each line of standard output. See docs/formats.md.

use serde_json::{Value, json};
use stsplan::planner::{Obstacle, Operation, Plan};
use stsplan::seam::Numbers;

use crate::failure::Failure;
use crate::progress::Audience;
use crate::terminal;

const FORMAT_VERSION: u32 = 1;

/// A reader that has gone is no reason to stop in mid-roll.
fn emit(kind: &str, mut event: Value) {
    (event["formatVersion"], event["event"]) = (FORMAT_VERSION.into(), kind.into());
    event["time"] = format!("{:.3}", jiff::Timestamp::now()).into();
    let _ = terminal::print(&format!("{event}\n"));
}

pub fn plan(plan: &Plan) {
    emit("plan", json!({"plan": plan}));
}

pub fn end(result: &Result<(), Failure>) {
    let (code, message) = result.as_ref().err().map_or((0, ""), |failure| (failure.code, &failure.message));
    emit("end", json!({"exitCode": code, "message": message}));
}

pub struct Events(pub Numbers);

impl Audience for Events {
    fn done(&mut self, Operation { step, summary, .. }: &Operation) {
        let id = self.0.of(step);
        emit("step", json!({"id": id, "action": step.action, "target": step.target, "message": summary}));
    }

    fn waiting(&mut self, obstacles: &[Obstacle]) {
        let as_json = |obstacle: &Obstacle| match obstacle {
            Obstacle::Wait(notice) => json!(notice),
            other => json!({"message": other.to_string()}),
        };
        emit("waiting", json!({"waitingOn": obstacles.iter().map(as_json).collect::<Vec<_>>()}));
    }

    fn warned(&mut self, text: &str) {
        emit("warning", json!({"message": text}));
    }
}
