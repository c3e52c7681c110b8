//! The real servers that have an adapter, each with its example and a client.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::ops::RangeInclusive;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{PASSWORD, SET, addresses, ask, etcd, opensearch, redis_sentinel};
use crate::harness::redis_cluster::{Client, bare_example_of};
use crate::harness::{Sandbox, eventually};
use crate::manifests::{Example, IMAGE, REPLICAS, With, object};

pub trait Store: Send {
    fn put(&mut self, key: usize, value: usize) -> Result<(), String>;
    fn get(&mut self, key: usize) -> Result<Option<usize>, String>;
}

pub struct Server {
    pub name: &'static str,
    pub example: Example,
    pub sizes: RangeInclusive<u32>,
    pub keys: usize,
    pub pace: Duration,
    pub connect: fn(&Sandbox) -> Box<dyn Store + '_>,
}

impl Server {
    pub fn set(&self) -> &Value {
        self.example.0.iter().find(|it| it["kind"] == SET).unwrap()
    }

    pub fn manifests(&self, members: u32, tag: u32) -> Example {
        let image = self.set().pointer(IMAGE).unwrap().as_str().unwrap().replace(":1", &format!(":{tag}"));
        self.example.with(SET, REPLICAS, members).with(SET, IMAGE, image)
    }
}

/// Each key is in one of the databases, by its number.
struct Cluster<'a>(Vec<Client<'a>>);

impl Cluster<'_> {
    fn command<T: redis::FromRedisValue>(&mut self, key: usize, line: &str) -> Result<T, String> {
        let database = key % self.0.len();
        self.0[database].command(line)
    }
}

impl Store for Cluster<'_> {
    fn put(&mut self, key: usize, value: usize) -> Result<(), String> {
        self.command(key, &format!("SET key{key} {value}"))
    }

    fn get(&mut self, key: usize) -> Result<Option<usize>, String> {
        self.command(key, &format!("GET key{key}"))
    }
}

pub fn redis_cluster(name: &'static str) -> Server {
    Server {
        name,
        example: bare_example_of(name),
        sizes: 6..=8,
        keys: 3000,
        pace: Duration::from_millis(5),
        connect: |sandbox| Box::new(Cluster(vec![Client::new(sandbox)])),
    }
}

pub fn valkey() -> Server {
    let server = redis_cluster("valkey");
    Server {
        example: super::redis_slots::with_databases(&server.example),
        connect: |sandbox| Box::new(Cluster([0, 3].map(|database| Client::of_database(sandbox, database)).into())),
        ..server
    }
}

/// Like any client, it stays with its master until that fails it.
struct Sentinel<'a>(&'a Sandbox, Option<redis::Connection>);

impl Sentinel<'_> {
    fn command<T: redis::FromRedisValue>(&mut self, line: &str) -> Result<T, String> {
        let open = self.1.take().map_or_else(|| redis_sentinel::master(self.0), Ok);
        let mut open = open.map_err(|error| error.to_string())?;
        let reply = ask(&mut open, line).map_err(|error| error.to_string())?;
        self.1 = Some(open);
        Ok(reply)
    }
}

impl Store for Sentinel<'_> {
    fn put(&mut self, key: usize, value: usize) -> Result<(), String> {
        self.command(&format!("SET key{key} {value}"))
    }

    fn get(&mut self, key: usize) -> Result<Option<usize>, String> {
        self.command(&format!("GET key{key}"))
    }
}

pub fn sentinel() -> Server {
    Server {
        name: "sentinel",
        example: redis_sentinel::example(),
        sizes: 2..=4,
        keys: 3000,
        pace: Duration::from_millis(5),
        connect: |sandbox| Box::new(Sentinel(sandbox, None)),
    }
}

struct Etcd<'a>(&'a Sandbox);

impl Store for Etcd<'_> {
    fn put(&mut self, key: usize, value: usize) -> Result<(), String> {
        let [key, value] = [key, value].map(|number| BASE64_STANDARD.encode(number.to_string()));
        etcd::post(self.0, "kv/put", json!({"key": key, "value": value})).map(drop)
    }

    fn get(&mut self, key: usize) -> Result<Option<usize>, String> {
        let reply = etcd::post(self.0, "kv/range", json!({"key": BASE64_STANDARD.encode(key.to_string())}))?;
        let value = reply["kvs"][0]["value"].as_str().map(|text| BASE64_STANDARD.decode(text).unwrap());
        Ok(value.map(|bytes| String::from_utf8(bytes).unwrap().parse().unwrap()))
    }
}

pub fn etcd() -> Server {
    Server {
        name: "etcd",
        example: etcd::example(),
        sizes: 3..=5,
        keys: 100,
        pace: Duration::from_millis(100),
        connect: |sandbox| Box::new(Etcd(sandbox)),
    }
}

/// The index is made by its first write, with one replica.
struct OpenSearch<'a>(&'a Sandbox);

impl Store for OpenSearch<'_> {
    fn put(&mut self, key: usize, value: usize) -> Result<(), String> {
        opensearch::call(self.0, "PUT", &format!("/keys/_doc/{key}"), json!({"value": value})).map(drop)
    }

    fn get(&mut self, key: usize) -> Result<Option<usize>, String> {
        let reply = opensearch::call(self.0, "POST", "/keys/_mget", json!({"ids": [key]}))?;
        Ok(serde_json::from_value(reply["docs"][0]["_source"]["value"].clone()).unwrap())
    }
}

pub fn opensearch() -> Server {
    Server {
        name: "opensearch",
        example: opensearch::example(),
        sizes: 3..=4,
        keys: 100,
        pace: Duration::from_millis(100),
        connect: |sandbox| Box::new(OpenSearch(sandbox)),
    }
}

/// A connection to `client.py`, which runs in a pod.
pub struct Remote(BufReader<TcpStream>);

impl Remote {
    /// Starts the client of this server. It needs the Secret `db-tls`.
    pub fn start(sandbox: &Sandbox, server: &str) {
        let container = json!({
            "name": "client", "image": "lab.test/client:1",
            "command": ["python3", "-c", include_str!("client.py"), server, sandbox.namespace, PASSWORD],
            "volumeMounts": [{"name": "tls", "mountPath": "/tls"}],
        });
        let volumes = json!([{"name": "tls", "secret": {"secretName": "db-tls"}}]);
        let spec = json!({"containers": [container], "volumes": volumes, "terminationGracePeriodSeconds": 1});
        let pod = object("v1", "Pod", "client").with("/metadata/labels/app", "client").with("/spec", spec);
        sandbox.feed("kubectl create", &[&pod]).exits(0);
    }

    pub fn open(sandbox: &Sandbox) -> Self {
        let mut stream = None;
        eventually("the client runs", || {
            stream = addresses(sandbox, "client").get("client").and_then(|ip| TcpStream::connect((&**ip, 7000)).ok());
            stream.is_some()
        });
        Self(BufReader::new(stream.unwrap()))
    }

    pub fn call(&mut self, request: Value) -> Result<Value, String> {
        self.0.get_mut().write_all(format!("{request}\n").as_bytes()).unwrap();
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }
}

impl Store for Remote {
    fn put(&mut self, key: usize, value: usize) -> Result<(), String> {
        self.call(json!(["put", key, value])).map(drop)
    }

    fn get(&mut self, key: usize) -> Result<Option<usize>, String> {
        Ok(serde_json::from_value(self.call(json!(["get", key]))?).unwrap())
    }
}

/// One whose adapter is a document. Its example has a password and TLS.
pub fn declared(name: &'static str) -> Server {
    Server {
        name,
        example: Example::read(name).with(SET, IMAGE, format!("lab.test/{name}:1")),
        sizes: 3..=4,
        keys: 100,
        pace: Duration::from_millis(100),
        connect: |sandbox| Box::new(Remote::open(sandbox)),
    }
}

/// MongoDB's example, with a second set of one arbiter.
pub fn with_an_arbiter(example: &Example) -> Example {
    let first = |kind: &str| example.0.iter().find(|it| it["kind"] == kind).unwrap();
    let arbiter = first(SET).with("/metadata/name", "db-arbiter").with(REPLICAS, 1);
    let arbiter = ["/spec/selector/matchLabels/role", "/spec/template/metadata/labels/role"]
        .iter()
        .fold(arbiter, |set, label| set.with(label, "arbiter"));
    let policy = first("StatefulApp")["spec"]["sets"][0].with("/name", "db-arbiter").with("/cluster", "db");
    example.with("StatefulApp", "/spec/sets/1", policy.with("/custom/values/arbiter", "true")).and(arbiter)
}
