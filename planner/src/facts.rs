//! What the planner asks of an application, and what it hears back.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::object::{Object, ObjectRef};
use crate::planted::Bug;
use crate::policy::{SetPolicy, Waiver};

/// A request for the [`Facts`] of one cluster: the members of one or more sets that share an adapter.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Probe {
    /// The cluster's name.
    pub cluster: String,
    /// Each member that the sets have or should have by now, by set and then by ordinal.
    pub members: Vec<Peer>,
    /// The running pods of a workload that the policy names, such as sentinels.
    pub helpers: Vec<Peer>,
}

/// One pod of a [`Probe`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Peer {
    /// How the others know it.
    pub address: Address,
    /// The pod, if it can be asked: it is running, and is not shutting down.
    pub pod: Option<Object>,
    /// The policy of its set.
    pub policy: Arc<SetPolicy>,
    /// Whether it is to remain a member.
    pub is_staying: bool,
    /// Whether it still has to be restarted.
    pub is_outdated: bool,
    /// The container that runs the application. A pod's first may be a proxy that a webhook has put there.
    #[doc(hidden)]
    pub container: Option<String>,
}

/// The names of a member.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Address {
    /// Its pod's name.
    pub name: String,
    /// The number at the end of that.
    pub ordinal: u32,
    /// Its name in the cluster's DNS, such as `db-0.db.default.svc`.
    pub host: String,
    /// Its pod's address, if it has one.
    pub ip: Option<String>,
}

pub(crate) const PLACEHOLDERS: [&str; 4] = ["name", "ordinal", "host", "ip"];

impl Address {
    /// Replaces `{name}`, `{ordinal}`, `{host}` and `{ip}`, but not a shell's `${name}`.
    pub fn fill_in(&self, text: &str) -> String {
        let values = [&self.name, &self.ordinal.to_string(), &self.host, &self.ip.clone().unwrap_or_default()];
        let fill = |part: &str| {
            let pairs = PLACEHOLDERS.iter().zip(values);
            pairs.fold(part.to_owned(), |text, (word, value)| text.replace(&format!("{{{word}}}"), value))
        };
        Vec::from_iter(text.split("${").map(fill)).join("${")
    }

    /// Whether a name, host or URL that the application gives is this member's.
    pub fn answers_to(&self, text: &str) -> bool {
        let host = text.split_once("://").map_or(text, |(_, rest)| rest).trim_end_matches('/');
        let bare = host.rsplit_once(':').map_or(host, |(bare, _port)| bare).trim_matches(['[', ']']);
        let is_named = match Vec::from_iter(bare.split('.'))[..] {
            // A pod of the same name in another namespace is another cluster's.
            [name, _, namespace, "svc", ..] => name == self.name && self.host.split('.').nth(2) == Some(namespace),
            [name, ..] => name == self.name,
            [] => false,
        };
        is_named || [host, bare].map(Some).contains(&self.ip.as_deref())
    }
}

/// What an application says of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Facts {
    /// Why the cluster is not healthy, if it is not. A member that is drained is no reason.
    pub trouble: Option<String>,
    /// Its members are running, but have never been made a cluster.
    pub is_unformed: bool,
    /// By the name of each member's pod. Nothing is known of one that is left out.
    pub members: BTreeMap<String, MemberFacts>,
}

/// What an application says of one member.
///
/// Start from [`ready`](Self::ready), [`not_ready`](Self::not_ready) or [`unknown`](Self::unknown). The default is
/// `ready`, unless the adapter's last request to that pod got no answer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct MemberFacts {
    /// Why it does not count as ready, if it does not.
    pub trouble: Option<String>,
    /// The trouble is the word of the member or of its cluster. Any other trouble counts as no answer.
    #[doc(hidden)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_confirmed: bool,
    /// It goes last, and hands over first.
    pub is_leader: bool,
    /// Where every member hands over: this one has.
    pub is_handed_over: bool,
    /// Whatever ails the cluster does not touch it, as with another shard's restart. Under a budget above 1, it may go.
    pub is_spare: bool,
    /// It is known not to be part of the cluster.
    pub is_unjoined: bool,
    /// It is known to hold nothing that the cluster needs.
    pub is_drained: bool,
}

impl MemberFacts {
    /// The member has answered that it is ready.
    pub fn ready() -> Self {
        Self::default()
    }

    /// The member, or its cluster, has answered that it is not ready. If it is outdated, it is restarted first.
    pub fn not_ready(why: impl Into<String>) -> Self {
        Self { trouble: Some(why.into()), is_confirmed: true, ..Self::default() }
    }

    /// There was no answer. The member may be serving, so nothing is taken down while it runs.
    pub fn unknown(why: impl Into<String>) -> Self {
        Self { trouble: Some(why.into()), ..Self::default() }
    }

    /// Why nothing is known of the member, if nothing is.
    pub(crate) fn silence(&self) -> Option<&String> {
        self.trouble.as_ref().filter(|_| !self.is_confirmed && !Bug::TakesSilenceForNo.is_planted())
    }
}

/// Something that an application is asked to do. Each is safe to repeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Hook {
    /// Make a cluster of members that have never been one.
    Form,
    /// Make a member part of the cluster.
    Join,
    /// Share the data and the roles out among the members.
    Rebalance,
    /// Move leadership away from a member.
    Handover,
    /// Let a member that has handed over lead again.
    Resume,
    /// Move all that the cluster needs off a member.
    Drain,
    /// Cancel a drain.
    Undrain,
    /// Clear away what is left of a member that has gone.
    Forget,
}

impl Hook {
    pub(crate) const ALL: [Self; 8] = [
        Self::Form,
        Self::Join,
        Self::Rebalance,
        Self::Handover,
        Self::Resume,
        Self::Drain,
        Self::Undrain,
        Self::Forget,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Form => "form",
            Self::Join => "join",
            Self::Rebalance => "rebalance",
            Self::Handover => "handover",
            Self::Resume => "resume",
            Self::Drain => "drain",
            Self::Undrain => "undrain",
            Self::Forget => "forget",
        }
    }

    /// The rule to waive in order to do without it.
    #[doc(hidden)]
    pub fn rule(self) -> Waiver {
        match self {
            Self::Form | Self::Join | Self::Rebalance => Waiver::Join,
            Self::Handover | Self::Resume => Waiver::Handover,
            Self::Drain | Self::Undrain | Self::Forget => Waiver::Drain,
        }
    }
}

impl fmt::Display for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A hook to run now. Once it has worked, tell [`Observed::finish`](crate::Observed::finish).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HookCall {
    /// What to do.
    pub hook: Hook,
    /// The member that it is about. For [`Hook::Forget`] that is no longer in the probe. A hook for the whole cluster
    /// has the set's first member.
    pub member: Peer,
    /// The cluster, as it was observed.
    pub probe: Arc<Probe>,
    pub(crate) target: ObjectRef,
    /// The record's serial when it is run. Its success counts only for as long as that stands.
    pub(crate) serial: u64,
}
