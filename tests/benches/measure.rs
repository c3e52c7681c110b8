//! Timing, and the application that is timed.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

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

/// Of a command that has to succeed: its time in seconds, and its peak of resident memory in MiB.
pub fn time_and_peak(command: &mut Command) -> (f64, f64) {
    let mut peak = 0.0;
    let time = seconds(|| {
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        while child.try_wait().unwrap().is_none() {
            peak = peak_so_far(child.id()).unwrap_or(peak);
            std::thread::sleep(Duration::from_millis(10));
        }
        assert!(child.wait().unwrap().success(), "{command:?} has failed");
    });
    (time, peak)
}

fn peak_so_far(process: u32) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim().trim_end_matches(" kB");
    Some(kibibytes.parse::<f64>().ok()? / 1024.0)
}
