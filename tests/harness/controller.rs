//! What the tests of the controller share.

use serde_json::{Value, json};

use super::{Running, Sandbox, eventually};
use crate::manifests::{With, policy};

/// A StatefulApp named `web`.
pub fn app(resources: &[&Value]) -> Value {
    policy(json!({"resources": resources}))
}

impl Sandbox {
    /// Applies what `stsplan install` prints. With `kinds`, only the objects of those.
    pub fn install(&self, arguments: &[&str], kinds: Option<&[&str]>) {
        let printed = Running::start(self.command("stsplan").arg("install").args(arguments), "").wait().exits(0).stdout;
        let is_wanted = |document: &&str| {
            kinds.is_none_or(|kinds| kinds.iter().any(|kind| document.contains(&format!("\nkind: {kind}\n"))))
        };
        let input = printed.split("---\n").filter(is_wanted).collect::<Vec<_>>().join("---\n");
        Running::start(
            self.command("kubectl").args(["apply", "--server-side", "--validate=strict", "-f", "-"]),
            &input,
        )
        .wait()
        .exits(0);
        eventually("the CRD is served", || self.run("kubectl get statefulapps").code == Some(0));
    }

    /// Gives an account of this namespace the role that comes with the controller.
    pub fn empower(&self, account: &str) {
        let subject = format!("--serviceaccount={}:{account}", self.namespace);
        self.run(&format!("kubectl create rolebinding {account} --clusterrole=stsplan-application {subject}")).exits(0);
    }

    #[track_caller]
    pub fn submit(&self, app: &Value) {
        self.feed("kubectl apply --server-side", &[app]).exits(0);
    }

    /// Waits until the status speaks of the present spec, and gives this state.
    #[track_caller]
    pub fn await_state(&self, name: &str, state: &str) -> Value {
        let mut status = Value::Null;
        let deadline = std::time::Instant::now() + std::time::Duration::from_secs(150);
        eventually("the state is reached", || {
            let app = self.get(&format!("statefulapps/{name}"));
            status = app["status"].clone();
            assert!(std::time::Instant::now() < deadline, "{name} is not {state}: {status:#}");
            status["observedGeneration"] == app["metadata"]["generation"] && status["state"] == state
        });
        status
    }

    #[track_caller]
    pub fn converge(&self, app: &Value) {
        self.submit(app);
        self.await_state(app["metadata"]["name"].as_str().unwrap(), "Ready");
    }
}

pub fn named(app: &Value, name: &str) -> Value {
    app.with("/metadata/name", name)
}
