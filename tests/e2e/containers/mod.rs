//! Tests whose pods are real containers. They run on any cluster whose default storage class grows online.

mod changes;
mod crashes;
mod in_place;
mod kills;
mod lab_storage;
mod moves;

use serde_json::Value;

use crate::manifests::{IMAGE, With, set};

/// Two images that have a shell.
fn image(version: usize) -> String {
    let images = std::env::var("STSPLAN_TEST_IMAGES").expect("no images were given; use tests/run");
    images.split_whitespace().nth(version - 1).expect("STSPLAN_TEST_IMAGES names two images").into()
}

fn running(name: &str) -> Value {
    set(name).with(IMAGE, image(1))
}
