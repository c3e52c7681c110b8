//! The way from an adapter to a pod.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::FutureExt;
use futures::future::BoxFuture;
use stsplan_planner::policy::{Connection, Port};
use stsplan_planner::{ApiError, Object, ObjectRef, Peer};

use super::tls;
use crate::cluster::{Cluster, Output, Stream, get};

/// What a link needs of a [`Cluster`], in a form that keeps adapters free of its type.
trait Pods: Sync {
    fn secret(&self, id: ObjectRef) -> BoxFuture<'_, Result<Option<Object>, ApiError>>;
    fn dial<'a>(&'a self, pod: &'a ObjectRef, port: u16) -> BoxFuture<'a, Result<Box<dyn Stream>, ApiError>>;
    fn execute<'a>(
        &'a self,
        pod: &'a ObjectRef,
        container: &'a str,
        command: &'a [String],
    ) -> BoxFuture<'a, Result<Output, ApiError>>;
}

impl<C: Cluster> Pods for C {
    fn secret(&self, id: ObjectRef) -> BoxFuture<'_, Result<Option<Object>, ApiError>> {
        async move { get(self, &id).await }.boxed()
    }

    fn dial<'a>(&'a self, pod: &'a ObjectRef, port: u16) -> BoxFuture<'a, Result<Box<dyn Stream>, ApiError>> {
        self.connect(pod, port).boxed()
    }

    fn execute<'a>(
        &'a self,
        pod: &'a ObjectRef,
        container: &'a str,
        command: &'a [String],
    ) -> BoxFuture<'a, Result<Output, ApiError>> {
        self.exec(pod, container, command).boxed()
    }
}

/// Reaches the pods of one probe or hook. The passwords that it reads are kept out of all that the adapter returns.
pub struct Link<'a> {
    pods: &'a dyn Pods,
    secrets: tokio::sync::Mutex<BTreeMap<ObjectRef, Object>>,
    hidden: Mutex<Vec<String>>,
    failures: Failures,
}

/// For each pod whose last request got no answer, why.
#[derive(Default)]
struct Failures(Mutex<BTreeMap<String, String>>);

impl Failures {
    fn all(&self) -> MutexGuard<'_, BTreeMap<String, String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs one request to a pod, for at most `limit`.
    async fn within<T>(
        &self,
        limit: Duration,
        pod: &ObjectRef,
        work: impl Future<Output = Result<T, String>>,
    ) -> Result<T, String> {
        let late = |_| Err(format!("no answer within {}s", limit.as_secs()));
        let result = tokio::time::timeout(limit, work).await.unwrap_or_else(late);
        let result = result.map_err(|why| format!("{}: {why}", pod.name));
        match &result {
            Ok(_) => self.all().remove(&pod.name),
            Err(why) => self.all().insert(pod.name.clone(), why.clone()),
        };
        result
    }
}

/// One port of one pod, with all that it takes to talk to it.
pub struct Endpoint<'a> {
    pods: &'a dyn Pods,
    failures: &'a Failures,
    pod: &'a ObjectRef,
    port: u16,
    tls: Option<tls::Client>,
    pub(crate) host: &'a str,
    pub(crate) timeout: Duration,
    pub(crate) login: Option<(Option<String>, String)>,
}

const LONGEST_TEXT: usize = 400;

impl<'a> Link<'a> {
    pub(crate) fn new(cluster: &'a impl Cluster) -> Self {
        let (secrets, hidden, failures) = Default::default();
        Self { pods: cluster, secrets, hidden, failures }
    }

    /// `usual_port` is for a connection that names none.
    pub async fn endpoint<'b>(
        &'b self,
        peer: &'b Peer,
        connection: &Connection,
        usual_port: u16,
    ) -> Result<Endpoint<'b>, String> {
        let pod = running(peer)?;
        let namespace = &pod.id().namespace;
        let mut login = None;
        if let Some(credentials) = &connection.credentials {
            let secret = self.secret(namespace, &credentials.secret).await?;
            let text = |key: &str| value(&secret, key).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
            let user = match (&credentials.username, &credentials.username_key) {
                (_, Some(key)) => Some(text(key)?),
                (name, None) => name.clone().or_else(|| text("username").ok()),
            };
            // A Secret that was made from a file often ends in a line break, which a shell drops for the server too.
            let password = text(&credentials.password_key)?.trim_end_matches(['\r', '\n']).to_owned();
            let basic = BASE64_STANDARD.encode(format!("{}:{password}", user.as_deref().unwrap_or_default()));
            self.hidden.lock().unwrap_or_else(PoisonError::into_inner).extend([basic, password.clone()]);
            login = Some((user, password));
        }
        let mut client = None;
        if let Some(settings) = &connection.tls {
            let (mut authority, mut identity) = (None, None);
            if let Some(name) = &settings.ca_secret {
                authority = Some(value(&self.secret(namespace, name).await?, "ca.crt")?);
            }
            if let Some(name) = &settings.client_secret {
                let secret = self.secret(namespace, name).await?;
                identity = Some((value(&secret, "tls.crt")?, value(&secret, "tls.key")?));
            }
            let name = peer.address.fill_in(settings.server_name.as_deref().unwrap_or("{host}"));
            client = Some(tls::Client::new(name, authority, identity)?);
        }
        let port = connection.port.as_ref().map_or(Ok(usual_port), |port| number(port, pod))?;
        let (host, timeout) = (&peer.address.host, connection.timeout());
        Ok(Endpoint {
            pods: self.pods,
            failures: &self.failures,
            pod: pod.id(),
            port,
            tls: client,
            host,
            timeout,
            login,
        })
    }

    /// Runs a command in a container, by default the one that the pod template has first or names as its default.
    ///
    /// A command that could not be run, or was killed, has given no answer. That is an error, and not an exit code.
    pub async fn exec(&self, peer: &Peer, container: Option<&str>, command: &[String]) -> Result<Output, String> {
        let pod = running(peer)?;
        let run = async {
            let container = container.map_or_else(|| main_container(peer, pod), Ok)?;
            let output = self.pods.execute(pod.id(), container, command).await.map_err(|error| error.message)?;
            let cause = match output.code {
                126 | 127 => "could not be run",
                137 | 143 => "was killed",
                _ => return Ok(output),
            };
            Err(format!("the command {cause} in container {container}: exit code {}: {}", output.code, output.stderr))
        };
        self.failures.within(peer.policy.connection.timeout(), pod.id(), run).await
    }

    pub(crate) fn last_failure(&self, pod: &str) -> Option<String> {
        self.failures.all().get(pod).cloned()
    }

    async fn secret(&self, namespace: &str, name: &str) -> Result<Object, String> {
        let (id, mut secrets) = (ObjectRef::new("v1", "Secret", namespace, name), self.secrets.lock().await);
        if let Some(secret) = secrets.get(&id) {
            return Ok(secret.clone());
        }
        let secret = self.pods.secret(id.clone()).await.map_err(|error| format!("can't read {id}: {error}"))?;
        let secret = secret.ok_or_else(|| format!("there is no {id}"))?;
        Ok(secrets.entry(id).or_insert(secret).clone())
    }

    /// One short line, without the passwords.
    pub(crate) fn scrub(&self, text: &str) -> String {
        let hidden = self.hidden.lock().unwrap_or_else(PoisonError::into_inner);
        let text =
            hidden.iter().filter(|it| !it.is_empty()).fold(text.to_owned(), |text, it| text.replace(it, "(hidden)"));
        // Whole words, as half of a secret value would get past the planner's own scrubbing.
        let mut length = 0;
        let fits = |word: &&str| {
            length += word.len() + 1;
            length <= LONGEST_TEXT
        };
        text.split_whitespace().take_while(fits).collect::<Vec<_>>().join(" ")
    }
}

impl Endpoint<'_> {
    /// Opens a connection, with TLS if the policy asks for it.
    pub async fn connect(&self) -> Result<Box<dyn Stream>, String> {
        self.within(async {
            let stream = self.pods.dial(self.pod, self.port).await.map_err(|error| error.message)?;
            match &self.tls {
                Some(client) => client.wrap(stream).await,
                None => Ok(stream),
            }
        })
        .await
    }

    /// The user's name, if there is one, and the password.
    pub fn credentials(&self) -> Option<(Option<&str>, &str)> {
        self.login.as_ref().map(|(user, password)| (user.as_deref(), password.as_str()))
    }

    pub(crate) fn port(&self) -> u16 {
        self.port
    }

    pub(crate) fn name(&self) -> &str {
        &self.pod.name
    }

    pub(crate) async fn within<T>(&self, work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
        self.failures.within(self.timeout, self.pod, work).await
    }
}

/// An outdated pod may lack the template's container. Of several others, there is no telling which is a proxy.
fn main_container<'a>(peer: &'a Peer, pod: &'a Object) -> Result<&'a str, String> {
    let names = |list: &str| -> Vec<&str> {
        let containers = pod.json()["spec"][list].as_array().into_iter().flatten();
        containers.filter_map(|container| container["name"].as_str()).collect()
    };
    // A template may name a native sidecar as its default, and that is among the init containers.
    match (peer.container.as_deref(), &names("containers")[..]) {
        (Some(name), own) if own.contains(&name) || names("initContainers").contains(&name) => Ok(name),
        (_, [only]) => Ok(only),
        _ => Err("it lacks its template's first container; name one of its own in the call".into()),
    }
}

fn running(peer: &Peer) -> Result<&Object, String> {
    peer.pod.as_ref().ok_or_else(|| format!("{} is not running", peer.address.name))
}

fn value(secret: &Object, key: &str) -> Result<Vec<u8>, String> {
    let decoded = secret.json()["data"][key].as_str().and_then(|text| BASE64_STANDARD.decode(text).ok());
    decoded.ok_or_else(|| format!("{} has no key {key:?}", secret.id()))
}

fn number(port: &Port, pod: &Object) -> Result<u16, String> {
    let name = match port {
        Port::Number(number) => return Ok(number.get()),
        Port::Name(name) => name,
        _ => return Err("the port has a form that is not known".into()),
    };
    let spec = &pod.json()["spec"];
    let containers = ["containers", "initContainers"].into_iter().filter_map(|list| spec[list].as_array()).flatten();
    let found =
        containers.filter_map(|container| container["ports"].as_array()).flatten().find(|it| it["name"] == *name);
    let number = found.and_then(|port| u16::try_from(port["containerPort"].as_u64()?).ok());
    number.ok_or_else(|| format!("{} has no port named {name:?}", pod.id().name))
}
