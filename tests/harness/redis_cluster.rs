//! The Redis Cluster example, and a client for it.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::Value;

use crate::Sandbox;
use crate::application::{PASSWORD, SET, Writes, addresses, ask, redis, while_writing};
use crate::manifests::{Example, IMAGE};

pub fn example() -> Example {
    let example =
        Example::read("redis-cluster").with(SET, IMAGE, "lab.test/redis:1").with("Job", IMAGE, "lab.test/redis:1");
    example.with("Deployment", IMAGE, "lab.test/redis_exporter:1")
}

/// The adapter has to form this one itself.
pub fn bare_example() -> Example {
    example().without("Job").without("Deployment").with("StatefulApp", "/spec/objects", Value::Null)
}

/// The same on another server, such as `valkey`.
pub fn bare_example_of(server: &str) -> Example {
    bare_example().with(SET, IMAGE, format!("lab.test/{server}:1"))
}

/// It follows the cluster's redirections, and tries nothing else again.
pub struct Client<'a> {
    sandbox: &'a Sandbox,
    connections: HashMap<String, redis::Connection>,
    /// Ranges of slots, each with the address of its master.
    masters: Vec<(u16, u16, String)>,
    database: u32,
}

impl<'a> Client<'a> {
    pub fn new(sandbox: &'a Sandbox) -> Self {
        Self::of_database(sandbox, 0)
    }

    pub fn of_database(sandbox: &'a Sandbox, database: u32) -> Self {
        Self { sandbox, connections: HashMap::new(), masters: Vec::new(), database }
    }

    pub fn ask<T: redis::FromRedisValue>(&mut self, address: &str, line: &str) -> redis::RedisResult<T> {
        let connect = || redis(&format!("{address}/{}", self.database), Some(PASSWORD));
        let mut connection = self.connections.remove(address).map_or_else(connect, Ok)?;
        let reply = ask(&mut connection, line);
        if !reply.as_ref().is_err_and(redis::RedisError::is_io_error) {
            self.connections.insert(address.into(), connection);
        }
        reply
    }

    /// The words of each line of `CLUSTER NODES`.
    pub fn nodes_at(&mut self, address: &str) -> Option<Vec<Vec<String>>> {
        let text: String = self.ask(address, "CLUSTER NODES").ok()?;
        Some(text.lines().map(|line| line.split(' ').map(String::from).collect()).collect())
    }

    fn learn(&mut self, hint: Option<String>) {
        let pods = std::iter::once_with(|| addresses(self.sandbox, "rc").into_values().map(|ip| format!("{ip}:6379")));
        let seeds: Vec<_> = hint.clone().into_iter().chain(pods.filter(|_| hint.is_none()).flatten()).collect();
        self.masters.clear();
        // A pod that has yet to join knows only itself.
        let views: Vec<_> = seeds.iter().filter_map(|seed| self.nodes_at(seed)).collect();
        for node in views.into_iter().max_by_key(Vec::len).unwrap_or_default() {
            for range in node[8..].iter().filter(|word| !word.starts_with('[')) {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                self.masters.push((
                    first.parse().unwrap(),
                    last.parse().unwrap(),
                    node[1].split('@').next().unwrap().into(),
                ));
            }
        }
    }

    pub fn command<T: redis::FromRedisValue>(&mut self, line: &str) -> Result<T, String> {
        if self.masters.is_empty() {
            self.learn(None);
        }
        let slot = slot_of(line.split(' ').nth(1).unwrap());
        let master = self.masters.iter().find(|(first, last, _)| (*first..=*last).contains(&slot));
        let mut address = master.map(|(.., address)| address.clone());
        for _ in 0..16 {
            let Some(at) = address.take() else { break };
            let error = match self.ask(&at, line) {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            address = error.redirect_node().map(|(address, _)| address.into());
            match (error.code(), &address) {
                (Some("ASK"), Some(next)) => self.ask(next, "ASKING").map_err(|error| error.to_string())?,
                (_, Some(_)) => self.learn(address.clone()),
                (_, None) => {
                    self.masters.clear();
                    return Err(format!("{line} at {at}: {error}"));
                }
            }
        }
        self.masters.clear();
        Err(format!("{line}: no master takes it"))
    }

    /// Writes for as long as `work` takes, and then reads back every write that was acknowledged.
    pub fn during(&mut self, name: &str, work: impl FnOnce()) -> Writes {
        let writes = while_writing(Duration::from_millis(3), |n| self.command(&format!("SET {name}{n} {n}")), work);
        self.assert_holds(name, &writes);
        writes
    }

    pub fn assert_holds(&mut self, name: &str, writes: &Writes) {
        for number in &writes.acknowledged {
            assert_eq!(self.command(&format!("GET {name}{number}")), Ok(Some(*number)), "{name}{number}");
        }
    }

    /// Every member knows just these many masters, each with an even share of the slots and one replica.
    pub fn assert_layout(&mut self, masters: usize) {
        self.connections.clear();
        for ip in addresses(self.sandbox, "rc").into_values() {
            let nodes = self.nodes_at(&format!("{ip}:6379")).unwrap();
            assert_eq!(nodes.len(), 2 * masters, "{nodes:#?}");
            let replicas = |master: &&Vec<String>| nodes.iter().filter(|node| node[3] == master[0]).count();
            // A Valkey replica also has more than eight fields while it has the marks of a move.
            let has_slots = |node: &&Vec<String>| node[2].contains("master") && node.len() > 8;
            assert_eq!(
                nodes.iter().filter(has_slots).map(|it| replicas(&it)).collect::<Vec<_>>(),
                vec![1; masters],
                "{nodes:#?}"
            );
        }
        self.learn(None);
        let mut shares: HashMap<&str, usize> = HashMap::new();
        self.masters
            .iter()
            .for_each(|(first, last, at)| *shares.entry(at).or_default() += usize::from(last - first) + 1);
        assert!(
            shares.len() == masters && shares.values().all(|share| share.abs_diff(16384 / masters) <= 1),
            "{shares:?}"
        );
    }
}

/// CRC-16/XMODEM.
pub fn slot_of(key: &str) -> u16 {
    let shift = |crc: u16, _| if crc & 0x8000 == 0 { crc << 1 } else { crc << 1 ^ 0x1021 };
    key.bytes().fold(0, |crc, byte| (0..8).fold(crc ^ u16::from(byte) << 8, shift)) % 16384
}
