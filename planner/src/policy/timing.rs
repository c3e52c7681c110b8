//! The place in the order that helm's and Argo CD's annotations give an object.

use super::slot::{Part, Phase, Slot};
use crate::k8s::error::Flaw;
use crate::k8s::kinds::{Tier, tier};
use crate::k8s::object::{Object, SET};

pub(crate) const ARGO_HOOK: &str = "argocd.argoproj.io/hook";
const HELM_HOOK: &str = "helm.sh/hook";
/// Tells the Job of this run of a hook from one that an earlier run left.
pub(crate) const RUN_ANNOTATION: &str = "stsplan.dev/run";

pub(crate) enum Timing {
    Ordinary(Slot),
    Hook(SyncHook),
    Skipped(String),
}

pub(crate) struct SyncHook {
    pub events: Vec<Event>,
    pub wave: i64,
    pub delete_on_success: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Event {
    pub name: &'static str,
    pub phase: Phase,
    /// `None` for both installs and upgrades.
    pub install: Option<bool>,
}

const EVENTS: [Event; 7] = [
    Event { name: "pre-install", phase: Phase::PreHooks, install: Some(true) },
    Event { name: "pre-upgrade", phase: Phase::PreHooks, install: Some(false) },
    Event { name: "PreSync", phase: Phase::PreHooks, install: None },
    Event { name: "Sync", phase: Phase::Main, install: None },
    Event { name: "post-install", phase: Phase::PostHooks, install: Some(true) },
    Event { name: "post-upgrade", phase: Phase::PostHooks, install: Some(false) },
    Event { name: "PostSync", phase: Phase::SettledHooks, install: None },
];

fn names(object: &Object) -> Option<&str> {
    object.annotation(ARGO_HOOK).or(object.annotation(HELM_HOOK)).filter(|names| *names != "crd-install")
}

pub(crate) fn is_hook(object: &Object) -> bool {
    matches!(Timing::of(object), Ok(Timing::Hook(_)))
}

impl Timing {
    pub fn of(object: &Object) -> Result<Self, Flaw> {
        let keys = ["argocd.argoproj.io/sync-wave", "helm.sh/hook-weight"];
        let keys = &keys[..if names(object).is_some() { 2 } else { 1 }];
        let wave = match keys.iter().find_map(|key| Some((key, object.annotation(key)?.trim()))) {
            None | Some((_, "")) => 0,
            Some((key, text)) => {
                let flaw = |_| Flaw::new(&["metadata", "annotations", key], format!("{text:?} is not a whole number"));
                text.parse::<i32>().map_err(flaw)?.into()
            }
        };
        let ordinary = |phase| match tier(object.id()) {
            Tier::Foundation => Slot::new(Phase::Foundation, 0, Part::Write(Tier::Foundation)),
            tier => Slot::new(phase, wave, Part::Write(tier)),
        };
        let Some(names) = names(object) else { return Ok(Self::Ordinary(ordinary(Phase::Main))) };
        let is_named = |event: &Event| names.split(',').any(|name| name.trim().eq_ignore_ascii_case(event.name));
        let events: Vec<_> = EVENTS.into_iter().filter(is_named).collect();
        let policies = ["argocd.argoproj.io/hook-delete-policy", "helm.sh/hook-delete-policy"];
        let policy = policies.iter().find_map(|key| object.annotation(key)).unwrap_or_default();
        let delete_on_success = policy.contains("hook-succeeded") || policy.contains("HookSucceeded");
        Ok(match events.first() {
            None => Self::Skipped(names.into()),
            // What holds data is never thrown away like a hook. It only takes the hook's place in the order.
            Some(first) if object.id().holds_data() || object.id().is(SET) => Self::Ordinary(ordinary(first.phase)),
            Some(_) => Self::Hook(SyncHook { events, wave, delete_on_success }),
        })
    }

    /// The object's sync wave, if it belongs to the main phase.
    pub fn main_wave(object: &Object) -> Option<i64> {
        match Self::of(object).ok()? {
            Self::Ordinary(slot) => (slot.phase == Phase::Main).then_some(slot.wave),
            Self::Hook(hook) => hook.events.iter().any(|event| event.phase == Phase::Main).then_some(hook.wave),
            Self::Skipped(_) => None,
        }
    }
}
