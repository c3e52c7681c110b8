//! Whether a refusal is deserved, by the documented cause of its code. This shares no logic with the planner.

use std::ops::Range;

use serde_json::Value;
use stsplan_planner::policy::Waiver;
use stsplan_planner::{Object, Refusal};

use crate::history::History;
use crate::scenario::SetSpec;

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn mebibytes(quantity: &Value) -> u32 {
    let number = |unit: &str| text(quantity).strip_suffix(unit)?.parse::<u32>().ok();
    number("Gi").map(|size| size << 10).or(number("Mi")).unwrap_or(0)
}

/// In whole GiB.
fn size(claim: &Value) -> u32 {
    mebibytes(&claim["spec"]["resources"]["requests"]["storage"]) >> 10
}

pub fn template_sizes(set: &Value) -> impl Iterator<Item = ((String, String), u32)> {
    let name = |object: &Value| text(&object["metadata"]["name"]).to_owned();
    items(&set["spec"]["volumeClaimTemplates"]).iter().map(move |it| ((name(set), name(it)), size(it)))
}

pub fn ordinals(set: &Value) -> Range<u32> {
    let [start, count] =
        [&set["spec"]["ordinals"]["start"], &set["spec"]["replicas"]].map(|it| it.as_u64().unwrap_or(0) as u32);
    start..start + count
}

/// The set that a refusal is about, as it is and as it should be.
struct Case<'a> {
    history: &'a History,
    name: &'a str,
    live: Value,
    wanted: Option<&'a SetSpec>,
}

pub fn is_deserved(history: &History, refusal: &Refusal) -> bool {
    let target = &*refusal.target.name;
    let pod = if refusal.target.kind == "PersistentVolumeClaim" { target.split_once('-').unwrap().1 } else { target };
    let (name, ordinal) = match &*refusal.target.kind {
        "Pod" | "PersistentVolumeClaim" => pod.rsplit_once('-').map(|(set, it)| (set, it.parse().unwrap())).unwrap(),
        _ => (target, 0),
    };
    let case = Case::of(history, name);
    let holds = |rule| history.waiver != Some(rule);
    let policy = history.app.policy.as_ref();
    let method = history.when_changed();
    match refusal.code {
        "claim-shrink" => method.is_none() && case.shrinks_a_template(),
        "class-cannot-expand" => method.is_none() && case.grows_a_fixed_claim(),
        "claim-class-change" => method.is_none() && case.changes_a_class(),
        "data-elsewhere" if history.is_an_apply() => {
            holds(Waiver::DataElsewhere)
                && method == Some("Resync")
                && case.has_claims_to_move()
                && case.has_no_copies()
        }
        "data-elsewhere" => {
            let is_named = history.replaced.iter().any(|it| it == pod);
            holds(Waiver::DataElsewhere) && is_named && (case.has_no_copies() || !case.has_a_serving_peer(pod))
        }
        "not-found" if history.is_an_apply() => {
            method == Some("Resync") && case.wanted.is_some_and(|set| set.class == "missing")
        }
        "not-found" => case.has_a_member_to_replace() && case.names_a_missing_class(),
        "ordinals-jump" => case.jumps(),
        "partition-conflict" => {
            let is_partitioned = case.wanted.is_some_and(|set| set.partition > Some(0));
            case.has_to_pass_a_partition() || (is_partitioned && method.is_some() && case.has_claims_to_move())
        }
        "scale-down-lock" => {
            holds(Waiver::ScaleDownLock) && case.loses_a_member() && policy.is_some_and(|it| it.is_locked)
        }
        "quorum-size" => holds(Waiver::QuorumSize) && case.loses_a_member() && case.leaves_too_few_voters(),
        "claim-retired" => {
            (case.members().contains(&ordinal) || ordinals(&case.live).contains(&ordinal)) && case.has_left(pod, target)
        }
        "member-expelled" => is_put_out(history, pod) && case.is_inside(ordinal),
        "pod-not-admitted" => {
            holds(Waiver::PodAdmitted) && (case.image().starts_with("forbidden") || case.pins_a_forbidden_image())
        }
        "rejected" => case.image().starts_with("rejected"),
        "disruption-budget" => holds(Waiver::DisruptionBudget) && case.can_never_be_evicted(),
        "forbidden" => holds(Waiver::OwnersKnown) && history.all("PersistentVolumeClaim").iter().any(has_hidden_owner),
        _ => false,
    }
}

pub fn has_hidden_owner(claim: &Object) -> bool {
    claim.json()["metadata"]["ownerReferences"][0]["kind"] == "HiddenTenant"
}

pub fn is_put_out(history: &History, pod: &str) -> bool {
    history.all("Database").iter().all(|database| database.json()["spec"]["members"][pod].is_null())
}

impl<'a> Case<'a> {
    fn of(history: &'a History, name: &'a str) -> Self {
        let live = history.sets().into_iter().find(|set| set["metadata"]["name"] == name).unwrap_or_default();
        let wanted = history.app.sets.iter().find(|set| set.name == name).filter(|_| history.is_an_apply());
        Self { history, name, live, wanted }
    }

    fn members(&self) -> Range<u32> {
        let count = |set: &SetSpec| set.replicas.unwrap_or(self.live["spec"]["replicas"].as_u64().unwrap_or(1) as u32);
        self.wanted.map_or(0..0, |set| set.start..set.start + count(set))
    }

    fn wished_replicas(&self) -> usize {
        let wish = text(&self.live["metadata"]["annotations"]["stsplan.dev/wish"]);
        let wished = serde_json::from_str::<Value>(wish).unwrap_or_default()["spec"]["replicas"].as_u64();
        wished.map_or(ordinals(&self.live).len(), |count| count as usize)
    }

    fn image(&self) -> &str {
        self.wanted.map_or(text(&self.live["spec"]["template"]["spec"]["containers"][0]["image"]), |set| set.image)
    }

    /// Under a partition, a set is made anew with the template that it has.
    fn pins_a_forbidden_image(&self) -> bool {
        let Some(set) = self.wanted.filter(|set| set.partition > Some(0)) else { return false };
        let sizes: Vec<_> = template_sizes(&self.live).map(|(_, size)| size).collect();
        let is_recreated = set.parallel != (self.live["spec"]["podManagementPolicy"] == "Parallel")
            || sizes != set.claims.iter().map(|(_, size)| *size).collect::<Vec<_>>();
        is_recreated && text(&self.live["spec"]["template"]["spec"]["containers"][0]["image"]).starts_with("forbidden")
    }

    fn templates(&self) -> &[(&'static str, u32)] {
        self.wanted.map_or(&[], |set| &set.claims)
    }

    fn shrinks_a_template(&self) -> bool {
        template_sizes(&self.live).any(|(template, live)| {
            let is_rollback = |size: u32| self.history.grown_from.contains(&(template.clone(), size));
            let is_asked_for_more = |size: u32| {
                let is_its = |it: &Object| {
                    it.id().name.rsplit_once('-').unwrap_or_default().0 == format!("{}-{}", template.1, template.0)
                };
                let is_bound = |it: &Object| it.json()["status"]["phase"] == "Bound";
                let asked = |it: &Object| mebibytes(&it.json()["spec"]["resources"]["requests"]["storage"]);
                self.history
                    .all("PersistentVolumeClaim")
                    .iter()
                    .any(|it| is_its(it) && is_bound(it) && asked(it) > size << 10)
            };
            let shrinks = |size: u32| size < live && !is_rollback(size) && is_asked_for_more(size);
            self.templates().iter().any(|(name, size)| *name == template.1 && shrinks(*size))
        })
    }

    fn grows_a_fixed_claim(&self) -> bool {
        let is_too_small = |claim: &Object, (template, wanted): &(&str, u32)| {
            self.members().any(|ordinal| claim.id().name == format!("{template}-{}-{ordinal}", self.name))
                && claim.json()["spec"]["storageClassName"] == "fixed"
                && size(claim.json()) < *wanted
        };
        let claims = self.history.all("PersistentVolumeClaim");
        claims.iter().any(|claim| self.templates().iter().any(|template| is_too_small(claim, template)))
    }

    fn has_claims_to_move(&self) -> bool {
        let differs = |claim: &Object, (template, wanted): &(&str, u32)| {
            self.members().any(|ordinal| claim.id().name == format!("{template}-{}-{ordinal}", self.name))
                && (self.wanted.is_some_and(|set| claim.json()["spec"]["storageClassName"] != set.class)
                    || mebibytes(&claim.json()["spec"]["resources"]["requests"]["storage"]) > wanted << 10)
        };
        let claims = self.history.all("PersistentVolumeClaim");
        self.grows_a_fixed_claim() || claims.iter().any(|claim| self.templates().iter().any(|it| differs(claim, it)))
    }

    /// The policy that the command goes by has no adapter that could tell, or the member's cluster has no other.
    fn has_no_copies(&self) -> bool {
        let Some(policy) = &self.history.app.policy else { return true };
        let is_waived = |rule| self.history.waiver == Some(rule);
        let can_tell = match policy.adapter {
            None => false,
            Some("redis-sentinel" | "patroni" | "leading") => !is_waived(Waiver::Handover),
            Some("opensearch" | "rabbitmq" | "redpanda" | "zookeeper" | "draining") => !is_waived(Waiver::Drain),
            Some("tidb") if self.name != "db" => !is_waived(Waiver::Drain),
            Some(_) => true,
        };
        let sets = self.history.sets();
        let peers = sets.iter().filter(|set| self.shares_a_cluster_with(text(&set["metadata"]["name"])));
        let is_declared = self.history.record()["terms"].to_string().contains(&format!("\"name\":\"{}\"", self.name));
        !can_tell
            || peers.map(|set| ordinals(set).len()).sum::<usize>() < 2
            || (!self.history.is_an_apply() && !is_declared)
    }

    fn shares_a_cluster_with(&self, set: &str) -> bool {
        set == self.name
            || self.history.app.policy.as_ref().is_some_and(|it| it.is_one_cluster || it.adapter == Some("tidb"))
    }

    /// Whether another member is up to date and says so, with nothing in the way of an answer.
    fn has_a_serving_peer(&self, member: &str) -> bool {
        let serves = |pod: &Object, database: &Value| {
            let (name, said) = (&pod.id().name, &database["members"][&pod.id().name]);
            name != member
                && !database["sets"][self.name].is_null()
                && pod.json()["status"]["conditions"].is_array()
                && said["synced"] == pod.uid()
                && said["isDrained"] == false
        };
        let databases = self.history.all("Database");
        self.history.is_undisturbed
            && self.history.all("Pod").iter().any(|pod| databases.iter().any(|it| serves(pod, &it.json()["spec"])))
    }

    fn changes_a_class(&self) -> bool {
        items(&self.live["spec"]["volumeClaimTemplates"]).iter().any(|live| {
            self.templates().iter().any(|(name, _)| live["metadata"]["name"] == *name)
                && self.wanted.is_some_and(|set| live["spec"]["storageClassName"] != set.class)
        })
    }

    fn has_a_member_to_replace(&self) -> bool {
        self.history.replaced.iter().any(|pod| pod.rsplit_once('-').unwrap().0 == self.name)
    }

    fn names_a_missing_class(&self) -> bool {
        items(&self.live["spec"]["volumeClaimTemplates"]).iter().any(|it| it["spec"]["storageClassName"] == "missing")
    }

    /// Whether the budgets that it is left with are several, or allow no eviction.
    fn can_never_be_evicted(&self) -> bool {
        let mut live = self.history.all("PodDisruptionBudget");
        live.retain(|budget| budget.json()["spec"]["selector"]["matchLabels"]["set"] == self.name);
        let is_closed = live.iter().any(|budget| budget.json()["spec"]["maxUnavailable"] == 0);
        let Some(set) = self.wanted else { return is_closed || live.len() > 1 };
        let cannot_prune = self.history.all("PersistentVolumeClaim").iter().any(has_hidden_owner);
        (set.has_budget && set.is_budget_closed)
            // The tool writes a set before its budget.
            || (self.history.tool.is_some() && is_closed)
            || (cannot_prune && (is_closed || live.len() + usize::from(set.has_budget) > 1))
    }

    fn jumps(&self) -> bool {
        let (now, wanted) = (ordinals(&self.live), self.members());
        // The member that adjoins the new ones may be on its way out already.
        let is_leaving = !self.history.departures(self.name).is_empty();
        let (first_gap, second_gap) = (wanted.start.checked_sub(now.end), now.start.checked_sub(wanted.end));
        let has_gap = first_gap.or(second_gap).is_some_and(|gap| gap > 0 || is_leaving);
        now.start != wanted.start && (has_gap || self.wanted.is_some_and(|set| set.replicas.is_none()))
    }

    fn has_to_pass_a_partition(&self) -> bool {
        let Some(set) = self.wanted.filter(|set| set.partition > Some(0)) else { return false };
        let service = if set.other_service { "peers" } else { "db" };
        let has_other_shape =
            |service_name: &Value, claims: usize| service_name != service || claims != set.claims.len();
        let is_its = |pod: &Object| pod.id().name.rsplit_once('-').unwrap().0 == self.name;
        let is_unreached = |pod: Object| {
            has_other_shape(&pod.json()["spec"]["subdomain"], items(&pod.json()["spec"]["volumes"]).len())
        };
        let spec = &self.live["spec"];
        ordinals(&self.live).start != set.start
            || spec["selector"]["matchLabels"]["tier"].is_null() == set.other_selector
            || has_other_shape(&spec["serviceName"], items(&spec["volumeClaimTemplates"]).len())
            || template_sizes(&self.live).any(|((_, name), _)| set.claims.iter().all(|it| it.0 != name))
            || self.history.all("Pod").into_iter().filter(is_its).any(is_unreached)
    }

    fn loses_a_member(&self) -> bool {
        self.history.is_an_apply() && ordinals(&self.live).any(|ordinal| !self.members().contains(&ordinal))
    }

    fn leaves_too_few_voters(&self) -> bool {
        let Some(policy) = &self.history.app.policy else { return false };
        let size = |set: &SetSpec| {
            let case = Case::of(self.history, set.name);
            // The webhook judges the tool's writes one by one, so a later set may have yet to be written.
            let may_be_unwritten = self.history.tool.is_some() && set.name > self.name;
            case.members().len().min(if may_be_unwritten { case.wished_replicas() } else { usize::MAX })
        };
        let of_all = self.history.app.sets.iter().map(size).sum();
        let (voters, least): (usize, u32) = match (policy.quorum, policy.adapter) {
            (Some(least), _) => (of_all, least),
            (None, Some("etcd" | "mongodb" | "nats" | "rabbitmq" | "vault" | "zookeeper")) => {
                (if policy.is_one_cluster { of_all } else { self.members().len() }, 3)
            }
            (None, Some("tidb")) if self.name == "db" => (self.members().len(), 3),
            _ => return false,
        };
        voters < least as usize
    }

    /// Whether a member that had this claim has left, under a policy that lets no other start on it.
    fn has_left(&self, pod: &str, claim: &str) -> bool {
        let Some(policy) = &self.history.app.policy else { return false };
        let claims = self.history.all("PersistentVolumeClaim");
        let Some(claim) = claims.iter().find(|it| it.id().name == claim) else { return false };
        let ordinal: u32 = pod.rsplit_once('-').unwrap().1.parse().unwrap();
        let is_marked = !claim.json()["metadata"]["annotations"]["stsplan.dev/retired"].is_null();
        let is_member = ordinals(&self.live).contains(&ordinal);
        let is_departing = self.history.departures(self.name).contains(&ordinal);
        let is_unchecked = matches!(policy.adapter, Some("joining" | "draining")) && !is_member;
        let is_in_the_way =
            (is_marked || (is_departing && (!is_member || is_put_out(self.history, pod)))) && !policy.discards_claims;
        is_unchecked || is_in_the_way || (is_marked && is_member)
    }

    fn is_inside(&self, ordinal: u32) -> bool {
        let now = ordinals(&self.live);
        now.start < ordinal && ordinal + 1 < now.end
    }
}
