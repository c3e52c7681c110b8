//! The commands that need no cluster, on large state files. `STSPLAN_BASELINE` names another build to run beside this one.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::copies::copies;
use crate::measure::time_and_peak;

pub fn run() {
    let own = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("stsplan");
    let baseline = std::env::var_os("STSPLAN_BASELINE").map(PathBuf::from);
    for (command, sets, pods) in [("rehearse", 1, 10), ("rehearse", 1, 30), ("rehearse", 1, 100), ("plan", 10_000, 1)] {
        let folder = tempfile::tempdir().unwrap();
        let (manifests, objects): (Vec<_>, Vec<_>) = copies(sets, pods, &["Service", "ControllerRevision"]).unzip();
        let state = json!({"apiVersion": "v1", "kind": "List", "items": objects.concat()}).to_string();
        std::fs::write(folder.path().join("state.json"), &state).unwrap();
        std::fs::write(folder.path().join("app.yaml"), manifests.join("---\n")).unwrap();

        let (time, peak) = measure(&own, command, folder.path());
        let size = state.len() as f64 / f64::from(1 << 20);
        print!("{command}, {sets} sets of {pods} pods in {size:.1} MiB: {time:.1} s and {peak:.0} MiB");
        if let Some((their_time, their_peak)) = baseline.as_ref().map(|other| measure(other, command, folder.path())) {
            print!("; {:.2}x the baseline's time and {:.2}x its memory", time / their_time, peak / their_peak);
        }
        println!();
    }
}

fn measure(program: &Path, command: &str, folder: &Path) -> (f64, f64) {
    let mut stsplan = Command::new(program);
    stsplan.args([command, "--app", "fleet", "-f", "app.yaml", "--state", "state.json"]).current_dir(folder);
    time_and_peak(&mut stsplan)
}
