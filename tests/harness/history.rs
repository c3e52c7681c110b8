//! What happens to the pods of a namespace, as a watch sees it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;

use super::api::Api;
use super::eventually;

pub struct Watch {
    api: Api,
    path: String,
    history: Arc<Mutex<History>>,
}

/// Only StatefulSets' pods count.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// The pods that went, or began to, in order.
    pub gone: Vec<String>,
    /// The most pods that were down at once, of those that were ready at the start. A pod that is gone is down.
    pub most_down: usize,
    /// The most pods that were shutting down at once.
    pub most_terminating: usize,
    pods: BTreeMap<String, Pod>,
    ready_at_start: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
struct Pod {
    uid: String,
    is_ready: bool,
    is_terminating: bool,
}

fn read(pod: &Value) -> (String, Pod) {
    let (metadata, conditions) = (&pod["metadata"], pod["status"]["conditions"].as_array());
    let is_terminating = !metadata["deletionTimestamp"].is_null();
    let is_ready = conditions.into_iter().flatten().any(|c| c["type"] == "Ready" && c["status"] == "True");
    let pod = Pod { uid: metadata["uid"].to_string(), is_ready: is_ready && !is_terminating, is_terminating };
    (metadata["name"].as_str().unwrap().into(), pod)
}

/// The pods, and the list's version.
fn list(api: &Api, path: &str) -> Option<(BTreeMap<String, Pod>, Value)> {
    let list = api.stream(path).next()?;
    Some((list["items"].as_array()?.iter().map(read).collect(), list["metadata"]["resourceVersion"].clone()))
}

impl Watch {
    pub(super) fn start(api: &Api, namespace: &str) -> Self {
        let path = format!("/api/v1/namespaces/{namespace}/pods?labelSelector=statefulset.kubernetes.io/pod-name");
        let (pods, version) = list(api, &path).unwrap();
        let ready_at_start = pods.iter().filter(|(_, pod)| pod.is_ready).map(|(name, _)| name.clone()).collect();
        let watch = Self {
            api: api.clone(),
            path,
            history: Arc::new(Mutex::new(History { pods, ready_at_start, ..History::default() })),
        };
        let follower = Self { api: api.clone(), path: watch.path.clone(), history: watch.history.clone() };
        std::thread::spawn(move || follower.follow(version));
        watch
    }

    fn follow(self, mut version: Value) {
        while Arc::strong_count(&self.history) > 1 {
            for event in
                self.api.stream(&format!("{}&watch=1&resourceVersion={}", self.path, version.as_str().unwrap()))
            {
                if event["object"]["kind"] == "Pod" {
                    let (name, pod) = read(&event["object"]);
                    self.history.lock().unwrap().see(name, Some(pod).filter(|_| event["type"] != "DELETED"));
                    version = event["object"]["metadata"]["resourceVersion"].clone();
                } else if let Some((pods, latest)) = list(&self.api, &self.path) {
                    // Only a restart of the API server leaves a gap that a watch can't resume over.
                    let mut history = self.history.lock().unwrap();
                    let names: Vec<_> = history.pods.keys().chain(pods.keys()).cloned().collect();
                    let (up, down): (Vec<_>, _) =
                        names.into_iter().partition(|name| pods.get(name).is_some_and(|pod| pod.is_ready));
                    up.into_iter().chain(down).for_each(|name| history.see(name.clone(), pods.get(&name).cloned()));
                    version = latest;
                }
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// The history up to now.
    pub fn history(&self) -> History {
        eventually("the watch has caught up", || {
            list(&self.api, &self.path).is_some_and(|(pods, _)| pods == self.history.lock().unwrap().pods)
        });
        self.history.lock().unwrap().clone()
    }
}

impl History {
    fn see(&mut self, name: String, pod: Option<Pod>) {
        let running = |pod: Option<&Pod>| pod.filter(|pod| !pod.is_terminating).map(|pod| pod.uid.clone());
        if running(self.pods.get(&name)).is_some_and(|uid| running(pod.as_ref()) != Some(uid)) {
            self.gone.push(name.clone());
        }
        match pod {
            Some(pod) => self.pods.insert(name, pod),
            None => self.pods.remove(&name),
        };
        let down = self.ready_at_start.iter().filter(|name| self.pods.get(*name).is_none_or(|pod| !pod.is_ready));
        self.most_down = self.most_down.max(down.count());
        self.most_terminating = self.most_terminating.max(self.pods.values().filter(|pod| pod.is_terminating).count());
    }

    /// Exactly these pods restarted, in this order, and never two were down.
    #[track_caller]
    pub fn assert_rolled(&self, pods: &[&str]) {
        assert_eq!(self.gone, pods);
        assert_eq!(self.most_down, pods.len().min(1), "pods down at once");
    }
}
