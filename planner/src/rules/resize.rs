//! Where the growth of a claim stands, by what the claim itself says.

use super::view::View;
use crate::k8s::json::Json;
use crate::k8s::object::{CLAIM, EVENT, Object};
use crate::k8s::quantity::Quantity;
use crate::k8s::request::Query;
use crate::k8s::volume::{self, resize_status};
use crate::plan::waits::{Blocker, Growing, Hitch, Wait};
use crate::planted::Bug;

/// How far a claim is from a size.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Growth {
    /// Too small, and the server lets only a bound claim grow.
    Unbound,
    Small,
    /// It asks for more than is wanted, and can't get that. See [`lowered_request`].
    Excessive,
    /// The storage system is at work.
    Expanding,
    /// Only the file system is left. Some drivers grow it under a running pod, others when it is next mounted.
    AwaitsNode {
        since: Option<i64>,
    },
    /// The node is growing the file system, or has failed to. A restart would not help, and the pod may not come back.
    OnNode,
}

impl Growth {
    /// `None` if the claim is large enough.
    pub fn toward(size: &Quantity, claim: &Object) -> Option<Self> {
        if volume::request(claim)? < *size {
            return Some(if volume::is_bound(claim) { Self::Small } else { Self::Unbound });
        }
        if volume::capacity(claim)? >= *size {
            return None;
        }
        let began = |name: &str| claim.condition(name).map(|condition| condition["lastTransitionTime"].time());
        Some(match (resize_status(claim), began("FileSystemResizePending")) {
            ("NodeResizeInProgress" | "NodeResizeInfeasible", _) => Self::OnNode,
            _ if claim.condition("NodeResizeError").is_some() => Self::OnNode,
            ("NodeResizePending", since) => Self::AwaitsNode { since: since.flatten() },
            // A resizer may leave `Resizing` in place, so that is a growth of its own only if it is the later one.
            ("", Some(since)) if since.is_none() || began("Resizing").flatten() <= since => Self::AwaitsNode { since },
            _ => Self::Expanding,
        })
    }

    pub fn wait(self, size: &Quantity, claim: &Object, view: &View<'_>) -> Blocker {
        let Some(capacity) = volume::capacity(claim) else { return Wait::ClaimUnbound.on(claim.id()) };
        let said = |name: &str| claim.condition(name).map(|condition| condition["message"].text());
        let (detail, hitch) = match (self, said("NodeResizeError")) {
            (Self::Unbound | Self::Small | Self::Excessive, _) => ("", None),
            (Self::AwaitsNode { .. }, _) => ("the node has yet to grow the file system", None),
            (Self::OnNode, Some(error)) => (error, Some(Hitch::NodeFailed)),
            (Self::OnNode, None) => (resize_status(claim), Some(Hitch::NodeAtWork)),
            (Self::Expanding, _) => match said("ControllerResizeError").or_else(|| last_failure(claim, view)) {
                Some(error) if needs_detaching(error) => (error, Some(Hitch::NeedsDetaching)),
                Some(error) => (error, Some(Hitch::Failed)),
                None if claim.condition("Resizing").is_some() || !resize_status(claim).is_empty() => {
                    (resize_status(claim), None)
                }
                None => ("no resizer has taken it up yet", Some(Hitch::NoResizer)),
            },
        };
        let growing = Growing { size: size.clone(), capacity, detail: detail.into(), hitch };
        Wait::ClaimGrowing(growing.into()).on(claim.id())
    }
}

/// What a claim is to ask for in place of a growth that has failed, or that is rolled back before it has begun.
///
/// The server takes only what is above its capacity, so a rollback gets as near to that as it can. A failed growth by
/// someone else is left to them, unless more is wanted.
pub(crate) fn lowered_request(size: &Quantity, claim: &Object, is_rollback: bool) -> Option<Quantity> {
    let capacity = volume::capacity(claim)?;
    let lowered = if !volume::has_failed_to_grow(claim) {
        earlier_growth(claim).filter(|_| is_rollback)?.max(size.clone())
    } else if *size > capacity {
        size.clone()
    } else {
        capacity.next_mebibyte().filter(|_| is_rollback)?
    };
    (lowered < volume::request(claim)? && !Bug::AwaitsFailedGrowth.is_planted()).then_some(lowered)
}

/// The size of a growth that awaits the node, though more has been asked for since. The resizer ends that one first.
pub(crate) fn earlier_growth(claim: &Object) -> Option<Quantity> {
    let allocated = Quantity::from_json(&claim.status()["allocatedResources"]["storage"])?;
    (resize_status(claim).starts_with("Node") && allocated < volume::request(claim)?).then_some(allocated)
}

/// Many failures show in no condition. The resizer also makes an Event as each try begins.
fn last_failure<'a>(claim: &Object, view: &View<'a>) -> Option<&'a str> {
    let (namespace, field) = (&claim.id().namespace, Some(format!("involvedObject.kind={}", CLAIM.1)));
    view.want(Query { field, ..Query::of(EVENT, namespace).optional() });
    let has_failed = |event: &Object| event.body()["reason"] == "VolumeResizeFailed";
    let events = view.observed.objects.named(EVENT, namespace, &claim.id().name).filter(|event| {
        event.body()["involvedObject"]["uid"] == claim.uid()
            && (has_failed(event) || event.body()["reason"] == "Resizing")
    });
    let last = events.max_by_key(|event| (event.body()["lastTimestamp"].time(), has_failed(event)))?;
    has_failed(last).then(|| last.body()["message"].text())
}

/// The first is the resizer's wording, and the second the code that CSI has a driver give.
fn needs_detaching(error: &str) -> bool {
    error.contains("only supports offline expansion") || error.contains("code = FailedPrecondition")
}
