//! How far the copies that are waited for have got. It is only shown, and nothing is decided on it.

use std::collections::BTreeMap;
use std::time::Duration;

use stsplan_planner::{Notice, ObjectRef, seam};
use tokio::time::{Instant, timeout};

use crate::cluster::Cluster;
use crate::cluster::api::Tail;

const PATIENCE: Duration = Duration::from_secs(1);

/// What each copier's container has last said.
#[derive(Default)]
pub(super) struct Copies(BTreeMap<(ObjectRef, &'static str), Reading>);

struct Reading {
    since: Instant,
    next: Instant,
    words: String,
}

impl Copies {
    /// The waits, with the bytes, the rate and the time left of each copy. The longer one takes, the more seldom that is
    /// read, as each reading may be a line in a pipeline's log or a write to a status.
    pub async fn told_in(&mut self, cluster: &impl Cluster, waits: &[Notice]) -> Vec<Notice> {
        let (mut earlier, mut waits, now) = (std::mem::take(&mut self.0), waits.to_vec(), Instant::now());
        for wait in &mut waits {
            let Some(container) = seam::copying_container(wait) else { continue };
            let key = (wait.target.clone(), container);
            let fresh = || Reading { since: now, next: now + PATIENCE, words: String::new() };
            let mut reading = earlier.remove(&key).unwrap_or_else(fresh);
            if reading.next <= now {
                let tail = Tail { container, lines: 1, is_previous: false };
                let words = timeout(PATIENCE, cluster.log(&wait.target, tail)).await;
                reading.words = words.ok().flatten().unwrap_or_default();
                reading.next = now + ((now - reading.since) / 10).clamp(PATIENCE, Duration::from_secs(30));
            }
            if !reading.words.is_empty() {
                wait.message = format!("{}: {}", wait.message, reading.words);
            }
            self.0.insert(key, reading);
        }
        waits
    }
}
