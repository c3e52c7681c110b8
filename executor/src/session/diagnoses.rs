//! The last log lines and the Events of the stuck pods that are waited for. They are only shown.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::OptionFuture;
use stsplan_planner::seam::{LOG_LINES, Scrubber, StuckPod};
use stsplan_planner::{Notice, ObjectRef};
use tokio::time::{Instant, timeout};

use super::Session;
use super::observe::lists;
use crate::cluster::Cluster;
use crate::cluster::api::Tail;

const PATIENCE: Duration = Duration::from_secs(3);
const FRESH_FOR: Duration = Duration::from_secs(30);
/// Pods that are stuck together mostly have one cause.
const MOST_PODS: usize = 3;

#[derive(Default)]
pub(super) struct Diagnoses(BTreeMap<ObjectRef, Diagnosis>);

struct Diagnosis {
    stamp: String,
    made: Instant,
    lines: Vec<String>,
}

impl Diagnoses {
    pub async fn add_to(&mut self, waits: &mut [Notice], session: &Session<'_, impl Cluster>) {
        let stuck = waits.iter_mut().filter_map(|wait| Some((StuckPod::of(wait, &session.observed)?, wait)));
        for (pod, wait) in stuck.take(MOST_PODS).collect::<Vec<_>>() {
            let stamp = pod.stamp();
            let known = self.0.remove(&wait.target).filter(|it| it.stamp == stamp && it.made.elapsed() < FRESH_FOR);
            let diagnosis = match known {
                Some(known) => known,
                None => {
                    let lines = timeout(PATIENCE, look_into(&pod, &wait.target, session)).await;
                    Diagnosis { stamp, made: Instant::now(), lines: lines.ok().flatten().unwrap_or_default() }
                }
            };
            wait.details.clone_from(&diagnosis.lines);
            self.0.insert(wait.target.clone(), diagnosis);
        }
    }
}

/// `None` if a read has failed, as the log could then not be masked.
async fn look_into(pod: &StuckPod, id: &ObjectRef, session: &Session<'_, impl Cluster>) -> Option<Vec<String>> {
    let tail = pod.container().map(|(container, is_previous)| Tail { container, lines: LOG_LINES, is_previous });
    let log = OptionFuture::from(tail.map(|tail| session.cluster.log(id, tail))).await.flatten();
    let read = lists(session.cluster, pod.sources().into_iter().chain([pod.events()])).await.ok()?;
    let read: Vec<_> = read.into_iter().map(|(query, listing)| (query, listing.map(|it| it.objects))).collect();
    Some(pod.details(log.as_deref(), &read, Scrubber::new(&session.desired, &session.observed)))
}
