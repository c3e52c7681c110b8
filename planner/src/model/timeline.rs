//! When each member was up, in one history.

use std::collections::BTreeSet;

use super::checker::Frame;

const WIDEST_TIMELINE: usize = 80;

/// How many members are ready at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Availability {
    pub ready: usize,
    pub members: usize,
}

/// For each frame. A member counts from when it is first ready, or adding members would read as an outage.
pub(super) fn availabilities(frames: &[Frame]) -> Vec<Availability> {
    let mut never_ready = BTreeSet::new();
    let mut all = Vec::new();
    for (index, frame) in frames.iter().enumerate() {
        never_ready.retain(|pod| frame.get(*pod) == Some(&false));
        let down = frame.iter().filter(|(_, is_ready)| !**is_ready).map(|(pod, _)| pod);
        let is_new = |pod| index > 0 && !frames[index - 1].contains_key(pod);
        never_ready.extend(down.clone().filter(|pod| is_new(*pod)));
        all.push(Availability { ready: frame.len() - down.count(), members: frame.len() - never_ready.len() });
    }
    all
}

/// The moment at which the most were down.
pub(super) fn lowest(moments: &[Availability]) -> Availability {
    let severity = |it: &Availability| (it.members - it.ready, it.members > 0, usize::MAX - it.ready);
    moments.iter().copied().max_by_key(severity).unwrap_or_default()
}

/// For each pod, whether it is ready in each frame. `None` while it is no member.
#[derive(Clone, Debug, Default)]
pub(super) struct Timeline(Vec<(String, Vec<Option<bool>>)>);

impl Timeline {
    pub fn of(frames: &[Frame]) -> Self {
        let pods: BTreeSet<_> = frames.iter().flat_map(|frame| frame.keys()).collect();
        let mut pods: Vec<_> = pods.into_iter().collect();
        pods.sort_by_key(|(namespace, name)| {
            (namespace, name.rsplit_once('-').map(|(set, ordinal)| (set, ordinal.len(), ordinal)))
        });
        let states = |pod| frames.iter().map(|frame| frame.get(pod).copied()).collect();
        Self(pods.into_iter().map(|pod| (pod.1.clone(), states(pod))).collect())
    }

    pub fn lines(&self) -> Vec<String> {
        let width = self.0.iter().map(|(pod, _)| pod.len()).max().unwrap_or(0).min(253);
        let line = |(pod, states): &(String, Vec<Option<bool>>)| {
            // Where frames share a column, being down shows.
            let mark = |frames: &[Option<bool>]| match frames.iter().flatten().min() {
                Some(true) => "#",
                Some(false) => ".",
                None => " ",
            };
            let columns = states.chunks(states.len().div_ceil(WIDEST_TIMELINE));
            let bar: String =
                columns.map(|frames| mark(frames).repeat((WIDEST_TIMELINE / states.len()).clamp(1, 3))).collect();
            let restarts = states.windows(2).filter(|pair| *pair == [Some(true), Some(false)]).count();
            let fate = match (states.first(), states.last(), restarts) {
                (_, Some(None), _) => "leaves".into(),
                (_, Some(Some(false)), _) => "ends not ready".into(),
                (Some(None), ..) => "joins".into(),
                (Some(Some(false)), _, 0) => "recovers".into(),
                (_, _, 0) => "stays up".into(),
                (_, _, 1) => "restarts once".into(),
                (_, _, count) => format!("restarts {count} times"),
            };
            format!("  {pod:width$}  |{bar}|  {fate}")
        };
        self.0.iter().map(line).collect()
    }
}
