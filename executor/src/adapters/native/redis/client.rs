//! One connection to one Redis.

use std::collections::BTreeMap;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, FromRedisValue, Pipeline, RedisConnectionInfo, RedisError};
use stsplan_planner::Peer;
use stsplan_planner::policy::Connection;

use crate::adapters::transport::link::{Endpoint, Link};

pub(super) struct Client<'a> {
    pub endpoint: Endpoint<'a>,
    connection: MultiplexedConnection,
}

/// The fields of `INFO`, or of one of Sentinel's maps.
#[derive(Clone, Default)]
pub(super) struct Fields(pub BTreeMap<String, String>);

impl Fields {
    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    /// The numbers of the databases that hold keys. From Valkey 9, a cluster may have several.
    pub fn databases(&self) -> Vec<u32> {
        self.0.keys().filter_map(|name| name.strip_prefix("db")?.parse().ok()).collect()
    }

    /// Why a replica is not in step with its master, if it is not.
    pub fn lag(&self) -> Option<String> {
        let is_behind = self.get("role") == "slave" && self.get("master_link_status") != "up";
        (self.get("loading") == "1")
            .then(|| "it is loading its data".into())
            .or(is_behind.then(|| "it is not in sync with its master".into()))
    }
}

impl<'a> Client<'a> {
    pub async fn open(
        link: &'a Link<'_>,
        peer: &'a Peer,
        settings: &Connection,
        usual_port: u16,
    ) -> Result<Self, String> {
        let endpoint = link.endpoint(peer, settings, usual_port).await?;
        let mut info = RedisConnectionInfo::default().set_skip_set_lib_name();
        if let Some((user, password)) = endpoint.credentials() {
            info = user.into_iter().fold(info.set_password(password), RedisConnectionInfo::set_username);
        }
        let (stream, config) = (endpoint.connect().await?, AsyncConnectionConfig::new().set_response_timeout(None));
        let opening = async { MultiplexedConnection::new_with_config(&info, stream, config).await.map_err(explain) };
        let (connection, driver) = endpoint.within(opening).await?;
        // It ends when the connection is dropped.
        tokio::spawn(driver);
        Ok(Self { endpoint, connection })
    }

    pub async fn call<T: FromRedisValue>(&self, words: &[&str]) -> Result<T, String> {
        let mut command = redis::Cmd::new();
        command.arg(words);
        self.endpoint.within(async { command.query_async(&mut self.connection.clone()).await.map_err(explain) }).await
    }

    pub async fn run(&self, words: &[&str]) -> Result<(), String> {
        self.call(words).await
    }

    pub async fn pipeline<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T, String> {
        self.endpoint.within(async { commands.query_async(&mut self.connection.clone()).await.map_err(explain) }).await
    }

    /// For a command that answers in lines of `name:value`.
    pub async fn fields(&self, words: &[&str]) -> Result<Fields, String> {
        let text: String = self.call(words).await?;
        Ok(Fields(
            text.lines().filter_map(|line| line.split_once(':')).map(|(k, v)| (k.into(), v.trim().into())).collect(),
        ))
    }
}

fn explain(error: RedisError) -> String {
    error.to_string()
}
