//! Carries a Redis Cluster's slots and replicas to where the layout wants them.

use stsplan_planner::Peer;
use tokio::time::{Instant, sleep};

use super::layout::{Change, Seat, next_change};
use super::nodes::{Member, Survey};
use super::slots::SLOTS_AT_ONCE;
use super::{POLL, SLICE};
use crate::adapters::members::ensure;

impl Survey<'_> {
    pub(super) async fn reshape(&mut self, replicas: usize, stays: fn(&Peer) -> bool) -> Result<(), String> {
        if let Some((_, why)) = self.silent.iter().find(|(peer, _)| peer.is_staying) {
            return Err(why.clone());
        }
        let (deadline, mut is_tidy) = (Instant::now() + SLICE, false);
        loop {
            // A new master turns down all keys for its first few seconds.
            if let Some(member) = self.members.iter().find(|member| self.is_joined(member) && !member.is_up()) {
                ensure(Instant::now() < deadline, || format!("the cluster_state of {} is not ok yet", member.name()))?;
                sleep(POLL).await;
                self.refresh().await?;
                continue;
            }
            let has_marks = self.members.iter().any(|member| !member.me.open_slots.is_empty());
            if !is_tidy || has_marks {
                self.finish_moves().await?;
                is_tidy = true;
            }
            self.ensure_one_owner_for_each_slot()?;
            let members: Vec<_> = self.members.iter().filter(|member| self.is_joined(member)).collect();
            let seat = |member: &&Member<'_>| Seat {
                master: member.me.master.as_ref().and_then(|id| members.iter().position(|it| it.me.id == *id)),
                slots: member.me.slot_count(),
                is_staying: stays(member.peer),
                is_synced: member.info.lag().is_none(),
            };
            let seats: Vec<_> = members.iter().map(seat).collect();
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
                    self.move_slots(&slots.collect::<Vec<_>>(), from, to).await?;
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
}
