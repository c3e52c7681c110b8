//! Carries a Redis Cluster's slots and replicas to where the layout wants them.

use std::collections::BTreeSet;

use redis::Pipeline;
use stsplan_planner::Peer;
use tokio::time::{Instant, sleep};

use super::layout::{Change, Seat, next_change};
use super::nodes::{Member, SLOTS, Survey};
use super::{POLL, SLICE};
use crate::adapters::ensure;

/// How many slots are half moved at once, and how many keys of each go in one request.
const SLOTS_AT_ONCE: usize = 128;
const KEYS_AT_ONCE: usize = 100;

impl Survey<'_> {
    pub(super) async fn reshape(&mut self, replicas: usize, stays: fn(&Peer) -> bool) -> Result<(), String> {
        if let Some((_, why)) = self.silent.iter().find(|(peer, _)| peer.is_staying) {
            return Err(why.clone());
        }
        let deadline = Instant::now() + SLICE;
        loop {
            // A new master turns down all keys for its first few seconds.
            if let Some(member) = self.members.iter().find(|member| self.is_joined(member) && !member.is_up()) {
                ensure(Instant::now() < deadline, || format!("the cluster_state of {} is not ok yet", member.name()))?;
                sleep(POLL).await;
                self.refresh().await?;
                continue;
            }
            self.close_slots().await?;
            let members = Vec::from_iter(self.members.iter().filter(|member| self.is_joined(member)));
            let seat = |member: &&Member<'_>| Seat {
                master: member.me.master.as_ref().and_then(|id| members.iter().position(|it| it.me.id == *id)),
                slots: member.me.slot_count(),
                is_staying: stays(member.peer),
                is_synced: member.info.lag().is_none(),
            };
            let seats = Vec::from_iter(members.iter().map(seat));
            let owned: usize = seats.iter().map(|seat| seat.slots).sum();
            ensure(owned == SLOTS, || format!("the members that answer have {owned} slots, and not all {SLOTS}"))?;
            let Some(change) = next_change(&seats, replicas) else { return Ok(()) };
            let doing = match change {
                Change::Promote(heir) => {
                    let (id, doing) = (members[heir].me.id.clone(), format!("{} has taken over", members[heir].name()));
                    self.promote(&id).await.map(|()| doing)?
                }
                Change::Follow { replica, master } => {
                    members[replica].client.run(&["CLUSTER", "REPLICATE", &members[master].me.id]).await?;
                    format!("{} now follows {}", members[replica].name(), members[master].name())
                }
                Change::MoveSlots { from, to, count } => {
                    let (from, to) = (members[from], members[to]);
                    let slots = from.me.slots.iter().cloned().flatten().rev().take(count.min(SLOTS_AT_ONCE));
                    self.move_slots(&Vec::from_iter(slots), from, to).await?;
                    format!("moving {count} slots from {} to {}", from.name(), to.name())
                }
                Change::AwaitSync(replica) => {
                    sleep(POLL).await;
                    format!("{} is not in sync yet", members[replica].name())
                }
            };
            ensure(Instant::now() < deadline, || doing)?;
            self.refresh().await?;
        }
    }

    /// Ends the moves that were cut short. Some of their keys may be on either side, so they can only go on.
    pub(super) async fn close_slots(&mut self) -> Result<(), String> {
        let open = BTreeSet::from_iter(self.members.iter().flat_map(|member| member.me.open_slots.clone()));
        for (slot, source, target) in &open {
            let ends = self.by_id(source).zip(self.by_id(target));
            let (from, to) =
                ends.ok_or_else(|| format!("slot {slot} is half moved, and one of its nodes does not answer"))?;
            match (from.me.owns(*slot), to.me.owns(*slot)) {
                (_, true) => self.assign(&[*slot], from, to).await?,
                (true, false) => self.move_slots(&[*slot], from, to).await?,
                (false, false) => return Err(format!("slot {slot} is half moved between nodes that don't own it")),
            }
        }
        if open.is_empty() { Ok(()) } else { self.refresh().await }
    }

    async fn move_slots(&self, slots: &[u16], from: &Member<'_>, to: &Member<'_>) -> Result<(), String> {
        to.client.pipeline::<()>(&set_slots(slots, "IMPORTING", from)).await?;
        from.client.pipeline::<()>(&set_slots(slots, "MIGRATING", to)).await?;
        let port = from.sees(&to.me.id).map_or(&to.me.port, |seen| &seen.port);
        let patience = from.client.endpoint.timeout.as_millis().to_string();
        let login = match to.client.endpoint.credentials() {
            Some((Some(user), password)) => vec!["AUTH2", user, password],
            Some((None, password)) => vec!["AUTH", password],
            None => Vec::new(),
        };
        let mut listing = Pipeline::new();
        for slot in slots {
            listing.cmd("CLUSTER").arg("GETKEYSINSLOT").arg(slot).arg(KEYS_AT_ONCE);
        }
        loop {
            let keys: Vec<Vec<Vec<u8>>> = from.client.pipeline(&listing).await?;
            let mut migration = Pipeline::new();
            for keys in keys.iter().filter(|keys| !keys.is_empty()) {
                // A key that is on both sides was cut off on its way, and the source's is the one in use.
                migration
                    .cmd("MIGRATE")
                    .arg(&[to.ip(), port, "", "0", &patience, "REPLACE"])
                    .arg(&login)
                    .arg("KEYS")
                    .arg(keys);
            }
            if migration.is_empty() {
                return self.assign(slots, from, to).await;
            }
            from.client.pipeline::<()>(&migration).await?;
        }
    }

    /// The target first: if the source gave a slot up and then all stopped, nobody would own it.
    async fn assign(&self, slots: &[u16], from: &Member<'_>, to: &Member<'_>) -> Result<(), String> {
        let assignment = set_slots(slots, "NODE", to);
        to.client.pipeline::<()>(&assignment).await?;
        let is_third = |other: &&Member<'_>| ![&from.me.id, &to.me.id].contains(&&other.me.id);
        for master in [from].into_iter().chain(self.owners().filter(is_third)) {
            match master.client.pipeline::<()>(&assignment).await {
                // A master that hears of the loss of its last slot turns into a replica.
                Err(why) if !why.contains("only with masters") => return Err(why),
                _ => {}
            }
        }
        Ok(())
    }
}

fn set_slots(slots: &[u16], state: &str, node: &Member<'_>) -> Pipeline {
    let mut commands = Pipeline::new();
    for slot in slots {
        commands.cmd("CLUSTER").arg("SETSLOT").arg(slot).arg(state).arg(&node.me.id);
    }
    commands
}
