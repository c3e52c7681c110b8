//! Moving a Redis Cluster's slots, and finishing the moves that were cut short.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use futures::future::join_all;
use redis::{Pipeline, Value};
use tokio::time::{sleep, timeout};

use super::nodes::{Member, SLOTS, Survey};
use crate::adapters::members::ensure;

/// How many slots are half moved at once, and how many keys of each go in one request.
pub(super) const SLOTS_AT_ONCE: usize = 128;
const KEYS_AT_ONCE: usize = 100;
const PROD: Duration = Duration::from_millis(20);

impl Survey<'_> {
    /// Some keys of a half-moved slot may be on either side, so its move can only go on.
    ///
    /// A failover leaves the marks of a move pointing at a replica, and before Valkey 8 it drops that shard's own. So a
    /// move is told by who owns the slot now, and by which other master has a mark or keys for it.
    pub(super) async fn finish_moves(&mut self) -> Result<(), String> {
        self.ensure_one_owner_for_each_slot()?;
        let owner = |slot: u16| self.owners().find(|owner| owner.me.owns(slot)).ok_or("a slot has no owner");
        let masters: Vec<_> = self.members.iter().filter(|it| it.is_master() && self.is_joined(it)).collect();
        let mut targets = BTreeMap::new();
        for master in &masters {
            targets.extend(self.stray_slots(master).await?.into_iter().map(|slot| (slot, *master)));
        }
        for (slot, _, target) in masters.iter().flat_map(|master| &master.me.open_slots) {
            if !targets.contains_key(slot) {
                let lost = || format!("slot {slot} is half moved, and its target does not answer");
                targets.insert(*slot, self.master_of(target).ok_or_else(lost)?);
            }
        }
        let mut moves: BTreeMap<_, (&Member<'_>, &Member<'_>, Vec<u16>)> = BTreeMap::new();
        for (slot, to) in &targets {
            let from = owner(*slot)?;
            moves.entry((&from.me.id, &to.me.id)).or_insert((from, to, Vec::new())).2.push(*slot);
        }
        if moves.is_empty() {
            return Ok(());
        }
        for (from, to, slots) in moves.into_values() {
            if from.me.id == to.me.id {
                self.assign(&slots, to).await?
            } else {
                self.move_slots(&slots, from, to).await?
            }
        }
        self.refresh().await
    }

    pub(super) async fn move_slots(&self, slots: &[u16], from: &Member<'_>, to: &Member<'_>) -> Result<(), String> {
        copy_functions(from, to).await?;
        set_slots(to, slots, "IMPORTING", from).await?;
        set_slots(from, slots, "MIGRATING", to).await?;
        // From here on the source makes no new key in these slots, so each round leaves fewer.
        let mut has_moved_keys = true;
        while std::mem::take(&mut has_moved_keys) {
            for database in from.client.fields(&["INFO", "keyspace"]).await?.databases() {
                has_moved_keys |= move_some_keys(slots, database, from, to).await?;
            }
        }
        // A source that has failed over lists no keys while it syncs, and its successor deletes those of a slot it loses.
        let source = from.current_node().await?;
        let is_migrating = |slot: &u16| source.owns(*slot) && source.open_slots.iter().any(|(open, ..)| open == slot);
        ensure(slots.iter().all(is_migrating), || format!("{} has failed over during a move", from.name()))?;
        self.assign(slots, to).await
    }

    /// The target first: if the source gave a slot up and then all stopped, nobody would own it.
    async fn assign(&self, slots: &[u16], to: &Member<'_>) -> Result<(), String> {
        set_slots(to, slots, "NODE", to).await?;
        let mut others: Vec<_> = self.members.iter().filter(|it| it.is_master() && it.me.id != to.me.id).collect();
        others.retain(|other| self.is_joined(other) && other.sees(&to.me.id).is_some());
        let results = join_all(others.into_iter().map(|other| set_slots(other, slots, "NODE", to))).await;
        // A master that hears of the loss of its last slot turns into a replica.
        let is_real = |why: &String| !why.contains("only with masters") && !why.contains("UNBLOCKED");
        results.into_iter().filter_map(Result::err).find(is_real).map_or(Ok(()), Err)
    }

    /// The slots in which a master has keys, though it does not own them.
    async fn stray_slots(&self, master: &Member<'_>) -> Result<Vec<u16>, String> {
        let (all, mut strays) = ((0..).take(SLOTS).collect::<Vec<_>>(), Vec::new());
        for database in master.info.databases() {
            master.client.run(&["SELECT", &database.to_string()]).await?;
            let mut counting = Pipeline::new();
            all.iter().for_each(|slot| count_keys(&mut counting, *slot));
            let mut counts: Vec<u64> = master.client.pipeline(counting.cmd("DBSIZE").atomic()).await?;
            if counts.pop() > Some(counts.iter().sum()) {
                counts = master.client.pipeline(&self.counting_hidden_keys(master)).await?;
            }
            let held = all.iter().zip(counts).filter(|(_, count)| *count > 0).map(|(slot, _)| *slot);
            strays.extend(held.filter(|slot| !master.me.owns(*slot)));
        }
        Ok(strays)
    }

    /// From Redis 8.4, a master shows its keys in another's slot only while it imports that. As this is one
    /// transaction, no client sees the marks.
    fn counting_hidden_keys(&self, master: &Member<'_>) -> Pipeline {
        let mut commands = Pipeline::new();
        for slot in (0..).take(SLOTS) {
            let is_marked = master.me.open_slots.iter().any(|(open, ..)| *open == slot);
            match self.owners().find(|owner| owner.me.owns(slot)) {
                Some(owner) if owner.me.id != master.me.id && !is_marked => {
                    commands.cmd("CLUSTER").arg("SETSLOT").arg(slot).arg("IMPORTING").arg(&owner.me.id).ignore();
                    count_keys(&mut commands, slot);
                    commands.cmd("CLUSTER").arg("SETSLOT").arg(slot).arg("STABLE").ignore();
                }
                _ => count_keys(&mut commands, slot),
            }
        }
        commands.atomic();
        commands
    }
}

fn count_keys(commands: &mut Pipeline, slot: u16) {
    commands.cmd("CLUSTER").arg("COUNTKEYSINSLOT").arg(slot);
}

/// Returns whether there were any.
async fn move_some_keys(slots: &[u16], database: u32, from: &Member<'_>, to: &Member<'_>) -> Result<bool, String> {
    let mut listing = in_database(database);
    for slot in slots {
        listing.cmd("CLUSTER").arg("GETKEYSINSLOT").arg(slot).arg(KEYS_AT_ONCE);
    }
    let mut keys: Vec<Vec<Vec<u8>>> = from.client.pipeline(&listing).await?;
    keys.retain(|keys| !keys.is_empty());
    if keys.is_empty() {
        return Ok(false);
    }
    let port = from.sees(&to.me.id).map_or(&to.me.port, |seen| &seen.port);
    let patience = from.client.endpoint.timeout.as_millis().to_string();
    let login = match to.client.endpoint.credentials() {
        Some((Some(user), password)) => vec!["AUTH2", user, password],
        Some((None, password)) => vec!["AUTH", password],
        None => Vec::new(),
    };
    let mut migration = in_database(database);
    for keys in keys {
        // A key that is on both sides was cut off on its way, and the source's is the one in use.
        let options = [to.ip(), port, "", &database.to_string(), &patience, "REPLACE"];
        migration.cmd("MIGRATE").arg(&options).arg(&login).arg("KEYS").arg(keys);
    }
    from.client.pipeline::<()>(&migration).await.map(|()| true)
}

/// Functions belong to no slot, so a new master has none. One that has slots keeps its own versions.
async fn copy_functions(from: &Member<'_>, to: &Member<'_>) -> Result<(), String> {
    let (wanted, present) = tokio::try_join!(libraries(from), libraries(to))?;
    for (name, code) in &wanted {
        if present.get(name).is_none_or(|own| own != code && to.me.slots.is_empty()) {
            to.client.call::<String>(&["FUNCTION", "LOAD", "REPLACE", code]).await?;
        }
    }
    Ok(())
}

/// The code of each library of functions, by its name.
async fn libraries(member: &Member<'_>) -> Result<BTreeMap<String, String>, String> {
    let listed: Vec<HashMap<String, Value>> = match member.client.call(&["FUNCTION", "LIST", "WITHCODE"]).await {
        // Before Redis 7 there are none.
        Err(why) if why.contains("unknown command") => Vec::new(),
        listed => listed?,
    };
    let text = |library: &HashMap<String, Value>, field: &str| {
        let text = library.get(field).and_then(|value| redis::from_redis_value_ref::<String>(value).ok());
        text.ok_or_else(|| format!("{}: FUNCTION LIST can't be read", member.name()))
    };
    listed.iter().map(|library| Ok((text(library, "library_name")?, text(library, "library_code")?))).collect()
}

fn in_database(database: u32) -> Pipeline {
    let mut commands = Pipeline::new();
    commands.cmd("SELECT").arg(database).ignore();
    commands
}

/// Has `member` mark each slot as `state`, with `node` as the other end.
async fn set_slots(member: &Member<'_>, slots: &[u16], state: &str, node: &Member<'_>) -> Result<(), String> {
    let mut commands = Pipeline::new();
    for slot in slots {
        commands.cmd("CLUSTER").arg("SETSLOT").arg(slot).arg(state).arg(&node.me.id);
    }
    // Valkey waits for its replicas at each of these, and may then leave the rest unread until more input comes.
    let prod = async {
        sleep(PROD).await;
        loop {
            let _ = tokio::join!(timeout(PROD, member.client.run(&["PING"])), sleep(PROD));
        }
    };
    tokio::select! {
        result = member.client.pipeline(&commands) => result,
        never = prod => never,
    }
}
