//! Talking to the application in an application's pods.
//!
//! An [`Adapter`] answers the planner's [`Probe`]s and runs its hooks. It decides nothing about order or safety: it says
//! what is so, and does what it is asked. It reaches pods only through a [`Link`], and so through the API server.

mod custom;
mod etcd;
mod http;
mod identity;
mod link;
mod opensearch;
mod redis;
mod redpanda;
mod tidb;
mod tls;

use futures::future::{BoxFuture, join_all};
use stsplan_planner::policy::AdapterName;
use stsplan_planner::{Facts, HookCall, MemberFacts, Peer, Probe};

pub use self::link::{Endpoint, Link};
use crate::cluster::Cluster;

/// What an adapter returns. An error is shown as the reason for a wait, and the adapter is then asked again.
pub type Answer<'a, T> = BoxFuture<'a, Result<T, String>>;

/// One kind of application.
pub trait Adapter: Send + Sync {
    /// What the cluster says of itself. Where that can't be told, fail: unknown health blocks. It changes nothing.
    fn facts<'a>(&'a self, link: &'a Link<'_>, probe: &'a Probe) -> Answer<'a, Facts>;

    /// Runs a hook, which may have been run before, in whole or in part. For work that takes more than a few seconds,
    /// start it or do some of it, and fail with how far it has come.
    fn run<'a>(&'a self, link: &'a Link<'_>, call: &'a HookCall) -> Answer<'a, ()>;

    /// Whether it takes the place of the built-in adapters too.
    #[doc(hidden)]
    fn is_stand_in(&self) -> bool {
        false
    }
}

fn choose<'a>(member: Option<&Peer>, own: Option<&'a dyn Adapter>) -> Result<&'a dyn Adapter, String> {
    if let Some(stand_in) = own.filter(|own| own.is_stand_in()) {
        return Ok(stand_in);
    }
    Ok(match member.and_then(|member| member.policy.adapter) {
        Some(AdapterName::RedisCluster) => &redis::RedisCluster,
        Some(AdapterName::RedisSentinel) => &redis::RedisSentinel,
        Some(AdapterName::Etcd) => &etcd::Etcd,
        Some(AdapterName::Opensearch) => &opensearch::OpenSearch,
        Some(AdapterName::Redpanda) => &redpanda::Redpanda,
        Some(AdapterName::Tidb) => &tidb::TiDb,
        Some(AdapterName::Custom) => &custom::Declared,
        _ => own.ok_or("its adapter is external, so only the program that has it can ask")?,
    })
}

pub(crate) async fn facts(cluster: &impl Cluster, own: Option<&dyn Adapter>, probe: &Probe) -> Result<Facts, String> {
    let (adapter, link) = (choose(probe.members.first(), own)?, Link::new(cluster));
    let mut facts = adapter.facts(&link, probe).await.map_err(|why| link.scrub(&why))?;
    if probe.members.first().is_some_and(|member| member.policy.adapter == Some(AdapterName::External)) {
        facts.members.iter_mut().for_each(|(name, said)| hold_to_what_was_heard(said, link.last_failure(name)));
    }
    let troubles = facts.members.values_mut().map(|member| &mut member.trouble).chain([&mut facts.trouble]);
    troubles.flatten().for_each(|trouble| *trouble = link.scrub(trouble));
    Ok(facts)
}

/// A program's adapter may leave a member's facts at their default, which is no answer if its pod gave none.
fn hold_to_what_was_heard(said: &mut MemberFacts, failure: Option<String>) {
    if said.trouble.is_none() {
        said.trouble = failure;
    }
}

pub(crate) async fn run(cluster: &impl Cluster, own: Option<&dyn Adapter>, call: &HookCall) -> Result<(), String> {
    let (adapter, link) = (choose(Some(&call.member), own)?, Link::new(cluster));
    adapter.run(&link, call).await.map_err(|why| link.scrub(&why))
}

/// Asks each peer, side by side.
async fn ask_each<'a, F: Future>(
    peers: impl IntoIterator<Item = &'a Peer>,
    ask: impl Fn(&'a Peer) -> F,
) -> Vec<F::Output> {
    join_all(peers.into_iter().map(ask)).await
}

/// Asks one running peer after another, until one answers.
async fn ask_any<'a, T, F>(peers: Vec<&'a Peer>, ask: impl Fn(&'a Peer) -> F) -> Result<T, String>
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
fn successors<'a>(probe: &'a Probe, member: &Peer) -> Vec<&'a Peer> {
    let mut others = Vec::from_iter(probe.members.iter().filter(|peer| peer.address.name != member.address.name));
    others.sort_by_key(|peer| (!peer.is_staying, peer.is_outdated));
    others
}

/// For a member that has answered, or that its cluster has answered for.
fn answered(trouble: Option<String>) -> MemberFacts {
    trouble.map_or_else(MemberFacts::ready, MemberFacts::not_ready)
}

/// `members` are in the order of the probe's.
fn gathered(probe: &Probe, trouble: Option<String>, members: impl IntoIterator<Item = MemberFacts>) -> Facts {
    let mut facts = Facts::default();
    facts.trouble = trouble;
    facts.members = probe.members.iter().map(|peer| peer.address.name.clone()).zip(members).collect();
    facts
}

fn ensure(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise()) }
}

fn unsupported(call: &HookCall) -> Result<(), String> {
    Err(format!("the adapter has no hook {}", call.hook))
}
