//! The examples in `fixtures/`, on real servers, under a client that keeps writing.

mod conformance;
mod custom;
pub mod etcd;
mod health;
mod opensearch;
mod operator;
mod postgres;
mod prometheus;
mod redis_cluster;
mod redis_sentinel;
mod redis_slots;
mod sequences;
mod servers;

use crate::harness::Ran;
use crate::harness::application::*;

#[track_caller]
fn assert_in_order(ran: &Ran, parts: &[&str]) {
    parts.iter().fold(&*ran.stderr, |rest, part| {
        rest.split_once(part).unwrap_or_else(|| panic!("no {part:?} in its place in:\n{}", ran.text())).1
    });
}
