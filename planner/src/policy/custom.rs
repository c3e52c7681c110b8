//! Checks and hooks that a policy declares.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::condition::Condition;
use super::connection::Port;
use super::hook::Hook;

/// An adapter without code. Each check is made for each member. A hook is repeated until its check holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct Custom {
    /// Check: the cluster is healthy.
    pub healthy: Option<Call>,
    /// Check: this member is ready.
    pub ready: Option<Call>,
    /// Check: this member leads.
    pub leader: Option<Call>,
    /// Check: this member has handed over. With this, every member hands over, and not only leaders.
    pub handed_over: Option<Call>,
    /// Check: this member is part of the cluster.
    pub joined: Option<Call>,
    /// Check: this member holds nothing that the cluster needs.
    pub drained: Option<Call>,
    /// Hook, before a member goes down. It needs `leader` or `handedOver`.
    pub handover: Option<Call>,
    /// Hook, once a member that handed over is back.
    pub resume: Option<Call>,
    /// Hook, for a member that is not part of the cluster. It needs `joined`.
    pub join: Option<Call>,
    /// Hook, before a member leaves. It needs `drained`.
    pub drain: Option<Call>,
    /// Hook, when a member that was being drained is to stay.
    pub undrain: Option<Call>,
    /// Hook, once a member has left. Another member gets it.
    pub forget: Option<Call>,
}

/// One request to a pod. `{name}`, `{ordinal}`, `{host}` and `{ip}` stand for the member that it is about, and
/// `{successor}` for the name of another that is ready.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct Call {
    /// An HTTP request.
    pub http: Option<Http>,
    /// A command.
    pub exec: Option<Exec>,
    /// The pod that gets it.
    pub to: Recipient,
    /// What a yes looks like. The default is a status of 2xx, or an exit code of 0.
    pub expect: Option<Condition>,
}

/// An HTTP request to a pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct Http {
    /// It starts with a slash, and may have a query.
    pub path: String,
    /// The default is GET for a check, and POST for a hook.
    pub method: Option<String>,
    /// The default is the connection's.
    pub port: Option<Port>,
    /// Headers to add.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// It is sent as `application/json`, unless a header says otherwise.
    pub body: Option<String>,
}

/// A command in a pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct Exec {
    /// The program and its arguments. No shell reads them.
    pub command: Vec<String>,
    /// The default is the pod template's default container, or else its first.
    pub container: Option<String>,
}

/// The pod that gets a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Recipient {
    /// The member that the call is about.
    #[default]
    Member,
    /// Another that is ready.
    Successor,
    /// The one for which `leader` holds.
    Leader,
}

impl Http {
    /// With every other field at its default.
    pub fn new(path: impl Into<String>) -> Self {
        Self { path: path.into(), method: None, port: None, headers: BTreeMap::new(), body: None }
    }
}

impl Exec {
    /// In the default container.
    pub fn new(command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { command: command.into_iter().map(Into::into).collect(), container: None }
    }
}

impl Custom {
    /// The call for a hook.
    pub fn hook(&self, hook: Hook) -> Option<&Call> {
        match hook {
            Hook::Handover => self.handover.as_ref(),
            Hook::Resume => self.resume.as_ref(),
            Hook::Join => self.join.as_ref(),
            Hook::Drain => self.drain.as_ref(),
            Hook::Undrain => self.undrain.as_ref(),
            Hook::Forget => self.forget.as_ref(),
            Hook::Form | Hook::Rebalance => None,
        }
    }

    /// Each call, with the name of its field.
    pub(super) fn calls(&self) -> impl Iterator<Item = (&'static str, &Call)> {
        let checks = [
            ("healthy", &self.healthy),
            ("ready", &self.ready),
            ("leader", &self.leader),
            ("handedOver", &self.handed_over),
            ("joined", &self.joined),
            ("drained", &self.drained),
        ];
        let checks = checks.into_iter().filter_map(|(name, call)| Some((name, call.as_ref()?)));
        checks.chain(Hook::ALL.into_iter().filter_map(|hook| Some((hook.name(), self.hook(hook)?))))
    }
}
