//! A Redis Cluster, as each of its members sees it.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use futures::future::try_join_all;
use stsplan_planner::{Peer, Probe};

use super::USUAL_PORT;
use super::client::{Client, Fields};
use super::outsiders::Outsider;
use crate::adapters::members::{ask_each, ensure};
use crate::adapters::transport::link::Link;

pub(super) const SLOTS: usize = 16384;

/// One line of `CLUSTER NODES`.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Node {
    pub id: String,
    pub ip: String,
    pub port: String,
    pub bus_port: String,
    flags: Vec<String>,
    pub master: Option<String>,
    is_connected: bool,
    pub slots: Vec<RangeInclusive<u16>>,
    /// Each slot that is half moved, with its source and its target.
    pub open_slots: Vec<(u16, String, String)>,
}

impl Node {
    fn parse(line: &str) -> Option<Self> {
        let words: Vec<_> = line.split_whitespace().collect();
        let [id, address, flags, master, _, _, _, link, slots @ ..] = &words[..] else { return None };
        let (address, bus_port) = address.split(',').next()?.split_once('@')?;
        let (ip, port) = address.rsplit_once(':')?;
        let mut node = Self {
            id: (*id).into(),
            ip: ip.into(),
            port: port.into(),
            bus_port: bus_port.into(),
            flags: flags.split(',').map(String::from).collect(),
            master: (*master != "-").then(|| (*master).into()),
            is_connected: *link == "connected",
            ..Self::default()
        };
        let number = |text: &str| text.parse().ok().filter(|slot: &u16| usize::from(*slot) < SLOTS);
        for word in slots {
            let open = word.trim_matches(['[', ']']);
            if let Some((slot, target)) = open.split_once("->-") {
                node.open_slots.push((number(slot)?, node.id.clone(), target.into()));
            } else if let Some((slot, source)) = open.split_once("-<-") {
                node.open_slots.push((number(slot)?, source.into(), node.id.clone()));
            } else {
                let (first, last) = word.split_once('-').unwrap_or((word, word));
                node.slots.push(number(first)?..=number(last)?);
            }
        }
        // From Valkey 8, a replica shows its master's marks. Only the master's own can be acted on.
        if node.master.is_some() {
            node.open_slots.clear();
        }
        Some(node)
    }

    pub fn has(&self, flag: &str) -> bool {
        self.flags.iter().any(|it| it == flag)
    }

    pub fn is_failing(&self) -> bool {
        !self.is_connected || ["fail", "fail?", "noaddr"].iter().any(|flag| self.has(flag))
    }

    pub fn slot_count(&self) -> usize {
        self.slots.iter().map(|range| range.len()).sum()
    }

    pub fn owns(&self, slot: u16) -> bool {
        self.slots.iter().any(|range| range.contains(&slot))
    }
}

/// A member that answers.
pub(super) struct Member<'a> {
    pub peer: &'a Peer,
    pub client: Client<'a>,
    pub me: Node,
    /// Every node that it knows, itself too.
    pub view: Vec<Node>,
    pub info: Fields,
}

impl<'a> Member<'a> {
    async fn open(link: &'a Link<'_>, peer: &'a Peer) -> Result<Self, String> {
        let client = Client::open(link, peer, &peer.policy.connection, USUAL_PORT).await?;
        let mut member = Self { peer, client, me: Node::default(), view: Vec::new(), info: Fields::default() };
        member.refresh().await?;
        Ok(member)
    }

    async fn refresh(&mut self) -> Result<(), String> {
        let client = &self.client;
        let (nodes, mut info, state) = tokio::try_join!(
            client.call::<String>(&["CLUSTER", "NODES"]),
            client.fields(&["INFO"]),
            client.fields(&["CLUSTER", "INFO"]),
        )?;
        info.0.extend(state.0);
        let garbled = || format!("{}: CLUSTER NODES can't be read", self.name());
        let view: Vec<Node> = nodes.lines().map(Node::parse).collect::<Option<_>>().ok_or_else(garbled)?;
        self.me = view.iter().find(|node| node.has("myself")).ok_or_else(garbled)?.clone();
        self.view = view.into_iter().filter(|node| !node.has("handshake")).collect();
        self.info = info;
        Ok(())
    }

    pub fn name(&self) -> &str {
        &self.peer.address.name
    }

    pub fn sees(&self, id: &str) -> Option<&Node> {
        self.view.iter().find(|node| node.id == id)
    }

    /// Whether it reaches the other where that is now, and knows its role.
    pub fn is_in_touch_with(&self, other: &Self) -> bool {
        let is_current =
            |seen: &Node| seen.master == other.me.master && [other.ip(), &other.me.ip].contains(&&*seen.ip);
        self.sees(&other.me.id).is_some_and(|seen| !seen.is_failing() && is_current(seen))
    }

    pub fn uptime(&self) -> u64 {
        self.info.get("uptime_in_seconds").parse().unwrap_or(0)
    }

    pub fn is_up(&self) -> bool {
        self.info.get("cluster_state") == "ok" && self.info.get("cluster_slots_assigned") == SLOTS.to_string()
    }

    pub fn has_keys(&self) -> bool {
        !self.info.databases().is_empty()
    }

    pub fn is_master(&self) -> bool {
        self.me.master.is_none()
    }

    /// Whether every slot has an owner in its view.
    pub fn covers_all_slots(&self) -> bool {
        self.view.iter().map(Node::slot_count).sum::<usize>() >= SLOTS
    }

    /// What it says of itself at this moment.
    pub async fn current_node(&self) -> Result<Node, String> {
        let nodes: String = self.client.call(&["CLUSTER", "NODES"]).await?;
        let me = nodes.lines().filter_map(Node::parse).find(|node| node.has("myself"));
        me.ok_or_else(|| format!("{}: CLUSTER NODES can't be read", self.name()))
    }

    /// The address that the others reach it at. Its own idea of that may be from before its restart.
    pub fn ip(&self) -> &str {
        self.peer.address.ip.as_deref().unwrap_or(&self.me.ip)
    }
}

pub(super) struct Survey<'a> {
    pub members: Vec<Member<'a>>,
    /// Those that answer, and whose word is not believed.
    pub outsiders: Vec<(Member<'a>, Outsider)>,
    /// The peers that do not answer, and why.
    pub silent: Vec<(&'a Peer, String)>,
}

impl<'a> Survey<'a> {
    pub async fn take(link: &'a Link<'_>, probe: &'a Probe) -> Result<Self, String> {
        let mut survey = Self { members: Vec::new(), outsiders: Vec::new(), silent: Vec::new() };
        for (peer, answer) in probe.members.iter().zip(ask_each(&probe.members, |peer| Member::open(link, peer)).await)
        {
            match answer {
                Ok(member) => survey.members.push(member),
                Err(why) => survey.silent.push((peer, why)),
            }
        }
        survey.set_outsiders_apart(probe.members.len())?;
        match survey.silent.iter().min_by_key(|(peer, _)| peer.pod.is_none()) {
            // A member that is silent may be all that is left of a cluster.
            Some((peer, why))
                if !survey.is_formed() && (peer.is_staying || peer.pod.is_some() || survey.members.is_empty()) =>
            {
                Err(why.clone())
            }
            _ => Ok(survey),
        }
    }

    pub async fn refresh(&mut self) -> Result<(), String> {
        try_join_all(self.members.iter_mut().map(Member::refresh)).await.map(drop)
    }

    pub fn member(&self, peer: &Peer) -> Result<&Member<'a>, String> {
        let is_it = |other: &Peer| other.address.name == peer.address.name;
        let silence = self.silent.iter().find(|(other, _)| is_it(other));
        let why = || silence.map_or_else(|| "it is not part of the cluster".into(), |(_, why)| why.clone());
        self.members.iter().find(|member| is_it(member.peer)).ok_or_else(why)
    }

    pub fn by_id(&self, id: &str) -> Option<&Member<'a>> {
        self.members.iter().find(|member| member.me.id == id)
    }

    /// A forming that was cut short has left slots without an owner, and no keys.
    pub fn is_formed(&self) -> bool {
        self.owned_slots() >= SLOTS || self.members.iter().any(|member| member.covers_all_slots() || member.has_keys())
    }

    fn owned_slots(&self) -> usize {
        self.members.iter().map(|member| member.me.slot_count()).sum()
    }

    /// Fails during a failover, when a slot may show two owners or none.
    pub fn ensure_one_owner_for_each_slot(&self) -> Result<(), String> {
        let owned = self.owned_slots();
        let distinct: BTreeSet<_> = self.owners().flat_map(|owner| owner.me.slots.iter().cloned().flatten()).collect();
        ensure(owned == SLOTS && distinct.len() == SLOTS, || {
            format!("the members that answer have {owned} slots, and not each of the {SLOTS} once")
        })
    }

    /// The master of this node's shard, as it is now.
    pub fn master_of(&self, id: &str) -> Option<&Member<'a>> {
        let node = self.by_id(id)?;
        node.me.master.as_ref().map_or(Some(node), |master| self.by_id(master))
    }

    pub fn owners(&self) -> impl Iterator<Item = &Member<'a>> {
        self.members.iter().filter(|member| !member.me.slots.is_empty())
    }

    pub fn is_joined(&self, member: &Member<'_>) -> bool {
        let is_acquainted =
            |other: &Member<'_>| other.sees(&member.me.id).is_some() && member.sees(&other.me.id).is_some();
        !member.me.slots.is_empty() || (member.view.len() > 1 && self.owners().all(is_acquainted))
    }

    /// The nodes that some member knows, and that none that answers is.
    pub fn strangers(&self) -> BTreeSet<&str> {
        let known = self.members.iter().flat_map(|member| &member.view).map(|node| node.id.as_str());
        known.filter(|id| self.by_id(id).is_none()).collect()
    }

    /// Why the members that have joined don't all have the same picture, if they don't.
    pub fn disagreement(&self) -> Option<String> {
        let joined: Vec<_> = self.members.iter().filter(|member| self.is_joined(member)).collect();
        joined.iter().find_map(|member| {
            let is_misjudged = |other: &&&Member<'_>| {
                member
                    .sees(&other.me.id)
                    .is_none_or(|seen| (&seen.master, &seen.slots) != (&other.me.master, &other.me.slots))
            };
            let other = joined.iter().find(is_misjudged)?;
            Some(format!("{} has yet to learn the role of {}", member.name(), other.name()))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Node;

    #[test]
    fn a_line_gives_slots_and_half_moved_ones() {
        let line = "a 10.0.0.1:6379@16379,rc-0 myself,master - 0 0 3 connected 0-9 12 [12->-b] [40-<-c]";
        let node = Node::parse(line).unwrap();
        assert_eq!(
            (&*node.ip, &*node.bus_port, node.slot_count(), node.is_failing()),
            ("10.0.0.1", "16379", 11, false)
        );
        assert_eq!(node.open_slots, [(12, "a".into(), "b".into()), (40, "c".into(), "a".into())]);
        assert_eq!(
            Node::parse("d 10.0.0.4:6379@16379 myself,slave a 0 0 3 connected [12->-b]").unwrap().open_slots,
            []
        );
        assert!(Node::parse("b fd00::1:6379@16379 slave,fail? a 0 0 3 connected").is_some_and(|it| it.is_failing()));
        for garbled in ["", "a b c", "a :0@0 master - 0 0 3 connected 0-16384", "a x master - 0 0 3 connected"] {
            assert_eq!(Node::parse(garbled), None);
        }
    }
}
