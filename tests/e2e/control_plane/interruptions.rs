//! Canaries, windows, and `pause`, `resume` and `abort` from a second terminal.

use serde_json::json;

use super::{ALL_THREE, installed};
use crate::harness::controller::app;
use crate::harness::{Running, Sandbox, eventually};
use crate::manifests::*;

fn await_soak(run: &Running) {
    eventually("the first pod soaks", || run.stderr().contains("has to stay ready"));
}

#[test]
#[ignore = "needs a cluster"]
fn a_canary_holds_until_it_is_resumed_whoever_applies_meanwhile() {
    let (sandbox, changed) = (installed(&[&set("web")]), set("web").with(IMAGE, "app:2"));
    let watch = sandbox.watch();
    sandbox.feed("stsplan plan", &[&changed]).exits(0).says("[late-crash]");
    let next = format!("next: stsplan resume --app web -n {}", sandbox.namespace);
    sandbox.feed("stsplan apply --yes --canary 1", &[&changed]).exits(4).says("[canary]").says(&next);
    sandbox.try_apply(&[&changed]).exits(4).says("[canary]");
    sandbox.run("stsplan status --app web").exits(0).says(": Paused").says(&next);
    sandbox.run("stsplan wait --app web").exits(4).says("[canary]");
    assert_eq!(sandbox.images(), ["app:1", "app:1", "app:2"]);

    sandbox.run("stsplan resume --app web --yes").exits(0);
    watch.history().assert_rolled(&ALL_THREE);
    sandbox.assert_quiet(&[&changed]);
    sandbox.run("stsplan resume --app web --yes").exits(0).says("no changes");
}

#[test]
#[ignore = "needs a cluster"]
fn a_pause_stops_a_run_elsewhere_and_an_abort_leaves_its_roll_to_be_undone() {
    let (sandbox, changed) = (installed(&[&set("web")]), set("web").with(IMAGE, "app:2"));
    let run = sandbox.start("stsplan apply --yes --soak 1h -f -", &stream(&[&changed]));
    await_soak(&run);
    let status = sandbox.run("stsplan status --app web").exits(0).says(": Changing").says("running: apply, step 2 of");
    assert!(!status.text().contains("unfinished"), "{}", status.text());

    sandbox.run("stsplan pause --app web").exits(0);
    run.wait().exits(4).says("paused by");
    sandbox.run("stsplan pause --app web").exits(0).says("already paused by");
    sandbox.try_apply(&[&changed]).exits(4).says("next: stsplan resume");
    let resumed = sandbox.start("stsplan resume --app web --yes", "");
    await_soak(&resumed);

    sandbox.run("stsplan abort --app web --yes").exits(0).says("next: stsplan undo");
    resumed.wait().exits(4);
    assert_eq!(sandbox.images(), ["app:1", "app:1", "app:2"]);
    sandbox.run("stsplan undo --app web --yes").exits(0).says("1 pod restarts");
    sandbox.assert_quiet(&[&set("web")]);
}

#[test]
#[ignore = "needs a cluster"]
fn abort_cancels_a_restart_also_of_a_set_that_is_nobodys() {
    for (is_managed, name) in [(true, "web"), (false, "set.web")] {
        let sandbox = if is_managed { installed(&[&set("web")]) } else { Sandbox::direct() };
        if !is_managed {
            sandbox.feed("kubectl apply", &[&set("web")]).exits(0);
            sandbox.await_set("web");
        }
        let watch = sandbox.watch();
        let run = sandbox.start("stsplan restart web --yes --soak 1h", "");
        await_soak(&run);
        sandbox.run(&format!("stsplan abort --app {name} --yes")).exits(0).says("nothing more is under way");
        run.wait().exits(4);
        if is_managed {
            sandbox.assert_quiet(&[&set("web")]);
        } else {
            sandbox.assert_no_trace(&set("web"));
            sandbox.run("stsplan list").exits(0).says("no application");
        }
        watch.history().assert_rolled(&["web-2"]);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn the_controller_stops_at_a_canary_and_a_pause_and_goes_on_when_it_is_resumed() {
    let sandbox = Sandbox::new();
    let _controller = super::controller::start(&sandbox, "");
    let with_image = |image: &str| app(&[&set("web").with(IMAGE, image)]).with("/spec/rollout/canary", 1);
    sandbox.converge(&with_image("app:1"));
    sandbox.submit(&with_image("app:2"));
    assert!(sandbox.await_state("web", "Paused")["waitingOn"].to_string().contains("[canary]"));
    sandbox.run("stsplan wait --app web").exits(4).says("[canary]");
    assert_eq!(sandbox.images(), ["app:1", "app:1", "app:2"]);
    sandbox.run("stsplan resume --app web --yes").exits(0).says("the controller goes on");
    sandbox.run("stsplan wait --app web").exits(0);
    assert_eq!(sandbox.images(), ["app:2"; 3]);

    sandbox.run("stsplan pause --app web").exits(0);
    sandbox.submit(&with_image("app:3").with("/spec/rollout", json!(null)));
    sandbox.await_state("web", "Paused");
    sandbox.run("stsplan abort --app web --yes").exits(0).says("it stays paused");
    assert_eq!(sandbox.images(), ["app:2"; 3]);
    sandbox.run("stsplan resume --app web --yes").exits(0);
    sandbox.await_state("web", "Ready");
    assert_eq!(sandbox.images(), ["app:3"; 3]);
    sandbox.run("stsplan history --app web").exits(0).says("StatefulApp generation 2");
}

#[test]
#[ignore = "needs a cluster"]
fn a_roll_waits_for_its_window_in_the_zone_that_it_names() {
    let window = |hours_from_now: i64| {
        // Kathmandu is 5:45 ahead of UTC all year.
        let now =
            jiff::Timestamp::now().to_zoned(jiff::tz::TimeZone::UTC).time() + jiff::SignedDuration::from_mins(345);
        let at = |hours: i64| (now + jiff::SignedDuration::from_hours(hours)).strftime("%H:%M").to_string();
        let window = json!({"start": at(hours_from_now), "end": at(hours_from_now + 2), "timeZone": "Asia/Kathmandu"});
        policy(json!({"rollout": {"windows": [window]}}))
    };
    let (sandbox, changed) = (installed(&[&set("web")]), set("web").with(IMAGE, "app:2"));
    sandbox.start_apply(&[&changed, &window(1)]).waits_for("Asia/Kathmandu [window]");
    assert_eq!(sandbox.images(), ["app:1"; 3]);
    sandbox.try_apply(&[&changed, &window(-1)]).exits(0);
    assert_eq!(sandbox.images(), ["app:2"; 3]);
}
