//! What the planner knows of each adapter, so that it can plan without asking one.

use std::collections::BTreeSet;

use super::hook::Hook;
use super::sets::{AdapterName, Role, SetPolicy};
use crate::planted::Bug;

#[derive(Clone, Debug, Default)]
pub(crate) struct Protocol {
    pub hooks: BTreeSet<Hook>,
    /// In a cluster that works, some member says that it leads.
    pub has_leader: bool,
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
    pub old_data: OldData,
}

/// What becomes of a drained member's data, if a new member starts on its claim.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum OldData {
    /// The application brings it up to date, or turns the member away.
    #[default]
    IsSeenTo,
    /// The adapter drops it before the member joins.
    IsDropped,
    /// Nobody has said, so it might win over newer data.
    MayWin,
}

impl Protocol {
    pub fn has(&self, hook: Hook) -> bool {
        self.hooks.contains(&hook)
    }
}

impl SetPolicy {
    pub(crate) fn protocol(&self) -> Protocol {
        let protocol = self.ways_of_its_adapter();
        let is_declared = self.custom.as_ref().is_some_and(|custom| custom.leader.is_some());
        let old_data = match self.adapter {
            Some(AdapterName::RedisCluster) => OldData::IsDropped,
            Some(AdapterName::Custom | AdapterName::External) if protocol.has(Hook::Drain) => OldData::MayWin,
            _ => OldData::IsSeenTo,
        };
        let has_leader = is_declared || (protocol.has(Hook::Handover) && !protocol.all_hand_over);
        Protocol { has_leader: has_leader && !Bug::NeedsNoLeader.is_planted(), old_data, ..protocol }
    }

    fn ways_of_its_adapter(&self) -> Protocol {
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
