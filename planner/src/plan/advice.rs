//! The command that each wait and warning names as the next.

use super::notice::Notice;
use crate::k8s::object::{CLAIM, DAEMON_SET, DEPLOYMENT, JOB, POD, SET};
use crate::policy::app::App;

impl Notice {
    pub(crate) fn advised(self, app: &App) -> Self {
        let next = self.command(app).unwrap_or_else(|| format!("stsplan explain {}", self.code));
        Self { next, ..self }
    }

    fn command(&self, app: &App) -> Option<String> {
        let (target, namespace) = (&self.target, &self.target.namespace);
        let ours = |command: &str| format!("stsplan {command} --app {} -n {}", app.name(), app.namespace());
        // A manifest's name may be anything until the server has seen it, and must not become part of a command then.
        let is_plain = App::new(&target.name, namespace).is_ok();
        let kubectl = |command: &str| {
            let is_known = target.is_any(&[POD, SET, CLAIM, JOB, DEPLOYMENT, DAEMON_SET]);
            let object = format!("{}/{}", target.kind.to_lowercase(), target.name);
            (is_plain && is_known).then(|| format!("kubectl {command} {object} -n {namespace}"))
        };
        match self.code {
            "pod-not-ready"
            | "pod-terminating"
            | "pod-without-address"
            | "pod-resizing"
            | "copy-pending"
            | "no-node"
            | "claim-not-bound"
            | "claim-resizing"
            | "claim-modifying"
            | "rollout-in-progress"
            | "job-running"
            | "terminating" => kubectl("describe"),
            "pod-missing" => {
                let (set, _) = target.name.rsplit_once('-').filter(|_| is_plain)?;
                Some(format!("kubectl describe statefulset/{set} -n {namespace}"))
            }
            "job-failed" | "copying" | "copy-failed" | "soaking" => kubectl("logs --all-containers"),
            "member-not-ready" | "cluster-unhealthy" | "health-unknown" | "no-leader" | "no-majority" | "last-copy"
            | "not-leader" => Some(ours("check")),
            "paused-by-hand" | "canary" => Some(ours("resume")),
            "min-ready-seconds" | "controller-behind" | "rebinding" | "member-held" => Some(ours("status")),
            "config-without-restart" | "claim-needs-restart" => Some(ours("restart")),
            _ => None,
        }
    }
}
