//! What the planner knows of each adapter, so that it can plan without asking one.

use std::collections::BTreeSet;

use super::{AdapterName, Role, SetPolicy};
use crate::facts::Hook;

#[derive(Clone, Debug, Default)]
pub(crate) struct Protocol {
    pub hooks: BTreeSet<Hook>,
    /// Every member leads something, so each hands over.
    pub all_hand_over: bool,
    /// A drain moves leadership too, so no handover comes before it.
    pub drain_hands_over: bool,
    /// A drained member's data can never join again.
    pub drain_is_final: bool,
    /// The members are a quorum.
    pub votes: bool,
    /// A new member has to be joined before the next is added.
    pub grows_by_one: bool,
}

impl Protocol {
    pub fn has(&self, hook: Hook) -> bool {
        self.hooks.contains(&hook)
    }
}

impl SetPolicy {
    pub(crate) fn protocol(&self) -> Protocol {
        use Hook::{Drain, Forget, Form, Handover, Join, Rebalance, Resume, Undrain};
        let with = |hooks: &[Hook]| Protocol { hooks: hooks.iter().copied().collect(), ..Protocol::default() };
        let voters = |hooks| Protocol { drain_is_final: true, votes: true, grows_by_one: true, ..with(hooks) };
        match (self.adapter, self.role) {
            (Some(AdapterName::RedisCluster), _) => {
                Protocol { drain_hands_over: true, ..with(&[Form, Join, Rebalance, Handover, Drain, Undrain]) }
            }
            (Some(AdapterName::RedisSentinel), _) => with(&[Handover, Forget]),
            (Some(AdapterName::Etcd), _) => voters(&[Join, Handover, Drain]),
            (Some(AdapterName::Opensearch), _) => with(&[Drain, Undrain, Forget]),
            (Some(AdapterName::Tidb), Some(Role::Pd)) => voters(&[Handover, Drain]),
            (Some(AdapterName::Redpanda), _) | (Some(AdapterName::Tidb), Some(Role::Tikv)) => Protocol {
                all_hand_over: true,
                drain_hands_over: true,
                drain_is_final: true,
                ..with(&[Handover, Resume, Drain, Undrain])
            },
            (Some(AdapterName::Custom), _) => self.custom.as_ref().map_or_else(Protocol::default, |custom| Protocol {
                hooks: Hook::ALL.into_iter().filter(|hook| custom.hook(*hook).is_some()).collect(),
                all_hand_over: custom.handed_over.is_some(),
                ..Protocol::default()
            }),
            (Some(AdapterName::External), _) => Protocol { hooks: self.hooks.clone().unwrap_or_default(), ..with(&[]) },
            (Some(AdapterName::Tidb) | None, _) => Protocol::default(),
        }
    }
}
