//! What most adapters need in order to ask their members.

use futures::future::join_all;
use stsplan_planner::{Facts, HookCall, MemberFacts, Peer, Probe};

/// Asks each peer, side by side.
pub(super) async fn ask_each<'a, F: Future>(
    peers: impl IntoIterator<Item = &'a Peer>,
    ask: impl Fn(&'a Peer) -> F,
) -> Vec<F::Output> {
    join_all(peers.into_iter().map(ask)).await
}

/// Asks one running peer after another, until one answers.
pub(super) async fn ask_any<'a, T, F>(peers: Vec<&'a Peer>, ask: impl Fn(&'a Peer) -> F) -> Result<T, String>
where
    F: Future<Output = Result<T, String>>,
{
    let mut first_error = None;
    for peer in peers.into_iter().filter(|peer| peer.pod.is_some()) {
        match ask(peer).await {
            Ok(answer) => return Ok(answer),
            Err(why) => first_error = first_error.or(Some(why)),
        }
    }
    Err(first_error.unwrap_or_else(|| "no member that could be asked is running".into()))
}

/// The members other than `member`, the best to take over from it first.
pub(super) fn successors<'a>(probe: &'a Probe, member: &Peer) -> Vec<&'a Peer> {
    let mut others: Vec<_> = probe.members.iter().filter(|peer| peer.address.name != member.address.name).collect();
    others.sort_by_key(|peer| (!peer.is_staying, peer.is_outdated));
    others
}

/// For a member that has answered, or that its cluster has answered for.
pub(super) fn answered(trouble: Option<String>) -> MemberFacts {
    trouble.map_or_else(MemberFacts::ready, MemberFacts::not_ready)
}

/// `members` are in the order of the probe's.
pub(super) fn gathered(
    probe: &Probe,
    trouble: Option<String>,
    members: impl IntoIterator<Item = MemberFacts>,
) -> Facts {
    let mut facts = Facts::default();
    facts.trouble = trouble;
    facts.members = probe.members.iter().map(|peer| peer.address.name.clone()).zip(members).collect();
    facts
}

pub(super) fn ensure(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise()) }
}

pub(super) fn unsupported(call: &HookCall) -> Result<(), String> {
    Err(format!("the adapter has no hook {}", call.hook))
}
