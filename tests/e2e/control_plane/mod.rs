//! Tests for the lab without containers: the API server and the controllers are real, and pods are stand-ins.

mod admission;
mod adoption;
mod any_set;
mod client;
mod commands;
mod controller;
mod corpus;
mod derived;
mod faults;
mod guard;
mod history;
mod immutable;
mod interruptions;
mod kinds;
mod model;
mod moves;
mod order;
mod other_writers;
mod pipelines;
mod quantities;
mod rollouts;
mod secrets;
mod storage;

use serde_json::Value;

use crate::harness::Sandbox;

const ALL_THREE: [&str; 3] = ["web-2", "web-1", "web-0"];

fn installed(objects: &[&Value]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.try_apply(objects).exits(0);
    sandbox.await_claims();
    sandbox
}
