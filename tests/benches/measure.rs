//! Timing, and the application that is timed.

use std::time::Instant;

pub const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures");

pub fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

pub fn percentile(mut samples: Vec<f64>, percent: usize) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() * percent).div_ceil(100) - 1]
}

/// The median time of each piece of work. They take turns, so that a busy spell slows them alike.
pub fn medians<const N: usize>(rounds: usize, works: [&dyn Fn(); N]) -> [f64; N] {
    let samples: Vec<_> = (0..rounds).map(|_| works.map(seconds)).collect();
    std::array::from_fn(|index| percentile(samples.iter().map(|round| round[index]).collect(), 50))
}

/// A set with a claim template, its Service and a ConfigMap, as YAML.
pub fn manifests(name: &str, replicas: usize) -> String {
    let web = std::fs::read_to_string(format!("{FIXTURES}/web/v1.yaml")).unwrap();
    let settings = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: web\ndata:\n  maxmemory: 100mb\n";
    format!("{web}---\n{settings}---\n").replace("web", name).replace("replicas: 3", &format!("replicas: {replicas}"))
}
