//! Generated applications, and sequences of changes to them.

use proptest::prelude::*;
use serde_json::{Value, json};
use stsplan_planner::{Desired, Manifests, Observed, Placement};

const SECRET_MARKER: &str = "s3cret-marker-value";

#[derive(Clone, Debug, PartialEq)]
pub struct SetSpec {
    pub name: &'static str,
    /// `None` leaves the count to an autoscaler.
    pub replicas: Option<u32>,
    pub start: u32,
    pub image: &'static str,
    pub parallel: bool,
    /// `None` is OnDelete, and `Some(0)` the default strategy.
    pub partition: Option<u32>,
    pub min_ready_seconds: u32,
    /// Each claim template's name and size in GiB.
    pub claims: Vec<(&'static str, u32)>,
    pub class: &'static str,
    pub delete_when_deleted: bool,
    pub delete_when_scaled: bool,
    pub other_service: bool,
    pub other_selector: bool,
    pub has_budget: bool,
    pub is_budget_renamed: bool,
    /// It allows no eviction.
    pub is_budget_closed: bool,
    /// An annotation of the claim templates.
    pub backup: Option<u8>,
    pub wave: u8,
    /// How many CPUs its pods ask for.
    pub cpu: Option<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AppSpec {
    pub sets: Vec<SetSpec>,
    /// The contents of a ConfigMap, and of an immutable Secret from 2 up.
    pub config: Option<u8>,
    pub policy: Option<PolicySpec>,
    /// The pods' label `role`, or none if it is empty. With this, a Service selects the first set's pods by it.
    pub role: Option<&'static str>,
    /// The number in the name of a ConfigMap that the pods need.
    pub hashed_config: Option<u8>,
}

/// Added to a size in GiB, it makes one that no volume can have.
pub const TYPO: u32 = 200 << 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PolicySpec {
    pub adapter: Option<&'static str>,
    pub is_one_cluster: bool,
    /// The minimum size of a quorum of all sets.
    pub quorum: Option<u32>,
    pub budget: u32,
    /// Each set is a zone.
    pub has_zones: bool,
    pub restarts_for_config: bool,
    pub retires_claims: bool,
    pub discards_claims: bool,
    pub is_ordered: bool,
    pub is_locked: bool,
    pub is_paused: bool,
    pub when_changed: Option<&'static str>,
    pub resizes_in_place: bool,
    pub rollout: RolloutSpec,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RolloutSpec {
    pub canary: Option<u32>,
    pub soaks: bool,
    /// It is closed at the model's start.
    pub has_window: bool,
    pub has_metric: bool,
}

/// Those after `tidb` stand for declared adapters.
const ADAPTERS: &[&str] = &[
    "redis-cluster",
    "redis-sentinel",
    "etcd",
    "etcd",
    "opensearch",
    "redpanda",
    "tidb",
    "leading",
    "joining",
    "draining",
];

#[allow(dead_code, reason = "the lab has no application for these")]
pub fn policy() -> impl Strategy<Value = PolicySpec> {
    let named = std::env::var("ADAPTERS").map(|names| names.leak().split(',').collect());
    let adapters = proptest::sample::select(named.unwrap_or_else(|_| ADAPTERS.to_vec()));
    let quorum = proptest::option::weighted(0.4, 1..4u32);
    let budget = prop_oneof![2 => Just(1), 1 => 2..4u32];
    let flags = (
        any::<bool>(),
        sometimes(0.3),
        sometimes(0.4),
        sometimes(0.2),
        sometimes(0.5),
        sometimes(0.2),
        sometimes(0.04),
    );
    (proptest::option::weighted(0.7, adapters), quorum, budget, flags).prop_map(|(adapter, quorum, budget, flags)| {
        let (is_one_cluster, has_zones, restarts_for_config, retires_claims, discards_claims, is_ordered, is_locked) =
            flags;
        PolicySpec {
            adapter,
            is_one_cluster,
            quorum,
            budget,
            has_zones,
            restarts_for_config,
            retires_claims,
            discards_claims,
            // TiDB has an order of its own.
            is_ordered: is_ordered && adapter != Some("tidb"),
            is_locked,
            is_paused: false,
            when_changed: None,
            resizes_in_place: false,
            rollout: RolloutSpec::default(),
        }
    })
}

/// One edit to the manifests. The first number picks a set.
#[derive(Clone, Debug)]
#[allow(dead_code, reason = "the lab is compared with the model on only some of these")]
pub enum Edit {
    Image(usize, &'static str),
    Replicas(usize, Option<u32>),
    Start(usize, i32),
    Size(usize, i32),
    ToggleClaim(usize),
    Class(usize, &'static str),
    Partition(usize, Option<u32>),
    TogglePolicy(usize),
    ToggleRetention(usize),
    ToggleService(usize),
    ToggleSelector(usize),
    AddOrDropSet(SetSpec),
    Config(Option<u8>),
    TogglePause,
    ToggleTypo(usize),
    Backup(usize, Option<u8>),
    ToggleBudget(usize),
    RenameBudget(usize),
    CloseBudget(usize),
    Role(&'static str),
    HashedConfig(u8),
    WhenChanged(Option<&'static str>),
    Cpu(usize, u32),
    ToggleInPlace,
}

/// The weight of an uncommon choice. `HARSH=1` raises it, which finds more faults in less likely histories.
pub fn rare(weight: u32) -> u32 {
    if std::env::var_os("HARSH").is_some() { weight * 4 } else { weight }
}

fn sometimes(odds: f64) -> impl Strategy<Value = bool> {
    proptest::bool::weighted(odds)
}

pub fn class() -> impl Strategy<Value = &'static str> {
    prop_oneof![5 => Just("standard"), 4 => Just("offline"), 1 => Just("fixed")]
}

fn partition() -> impl Strategy<Value = Option<u32>> {
    prop_oneof![7 => Just(Some(0)), 1 => Just(None), 2 => (1..3u32).prop_map(Some)]
}

pub fn set(name: &'static str) -> impl Strategy<Value = SetSpec> {
    let replicas = prop_oneof![1 => 0..2u32, 6 => 2..4u32, 1 => Just(4)];
    // From 8, the ordinals pass 9, where their order as text parts from their order as numbers.
    let start = prop_oneof![4 => Just(0), 1 => Just(8)];
    let claims =
        prop_oneof![2 => Just(vec![]), 7 => Just(vec![("data", 2)]), 1 => Just(vec![("data", 2), ("logs", 2)])];
    let flags = (any::<bool>(), sometimes(0.2), sometimes(0.3), sometimes(0.3), sometimes(0.25), sometimes(0.15));
    (replicas, start, partition(), claims, class(), flags).prop_map(
        move |(replicas, start, partition, claims, class, flags)| {
            let (parallel, warms_up, delete_when_deleted, delete_when_scaled, has_budget, is_late) = flags;
            SetSpec {
                name,
                replicas: Some(replicas),
                start,
                image: "app:1",
                parallel,
                partition,
                min_ready_seconds: if warms_up { 2 } else { 0 },
                claims,
                class,
                delete_when_deleted,
                delete_when_scaled,
                other_service: false,
                other_selector: false,
                has_budget,
                is_budget_renamed: false,
                is_budget_closed: false,
                backup: None,
                wave: is_late.into(),
                cpu: None,
            }
        },
    )
}

/// The second set's name is also that of a pod of the first.
pub fn app() -> impl Strategy<Value = AppSpec> {
    (set("db"), proptest::option::weighted(0.3, set("db-1")), proptest::option::weighted(0.25, 0..4u8)).prop_map(
        |(first, second, config)| AppSpec {
            sets: [first].into_iter().chain(second).collect(),
            config,
            policy: None,
            role: None,
            hashed_config: None,
        },
    )
}

pub fn edit(images: &'static [&'static str]) -> impl Strategy<Value = Edit> {
    let which = || 0..2usize;
    prop_oneof![
        8 => (which(), proptest::sample::select(images)).prop_map(|(set, image)| Edit::Image(set, image)),
        6 => (which(), proptest::option::weighted(0.9, 0..5u32)).prop_map(|(set, count)| Edit::Replicas(set, count)),
        6 => (which(), prop_oneof![5 => Just(1), 1 => Just(-1)]).prop_map(|(set, by)| Edit::Size(set, by)),
        rare(1) => (which(), prop_oneof![Just(1), Just(-1), Just(6)]).prop_map(|(set, by)| Edit::Start(set, by)),
        rare(2) => which().prop_map(Edit::ToggleClaim),
        rare(1) => (which(), class()).prop_map(|(set, class)| Edit::Class(set, class)),
        rare(1) => (which(), partition()).prop_map(|(set, partition)| Edit::Partition(set, partition)),
        rare(1) => which().prop_map(Edit::TogglePolicy),
        rare(1) => which().prop_map(Edit::ToggleRetention),
        rare(1) => which().prop_map(Edit::ToggleService),
        rare(1) => which().prop_map(Edit::ToggleSelector),
        rare(2) => set("db-1").prop_map(Edit::AddOrDropSet),
        rare(1) => proptest::option::of(0..4u8).prop_map(Edit::Config),
    ]
}

impl AppSpec {
    pub fn edited(&self, edits: &[Edit]) -> Self {
        let mut app = self.clone();
        for edit in edits {
            let last = app.sets.len() - 1;
            macro_rules! set {
                ($index:expr) => {
                    app.sets[last.min(*$index)]
                };
            }
            match edit {
                Edit::Image(index, image) => set!(index).image = image,
                // An autoscaler knows nothing of drains.
                Edit::Replicas(_, None) if app.policy.is_some() => {}
                Edit::Replicas(index, replicas) => set!(index).replicas = *replicas,
                Edit::Start(index, by) => set!(index).start = set!(index).start.saturating_add_signed(*by),
                Edit::Size(index, by) => {
                    set!(index).claims.iter_mut().for_each(|(_, size)| *size = size.saturating_add_signed(*by).max(1));
                }
                Edit::ToggleClaim(index) if set!(index).claims.iter().any(|(name, _)| *name == "logs") => {
                    set!(index).claims.retain(|(name, _)| *name != "logs");
                }
                Edit::ToggleClaim(index) => set!(index).claims.push(("logs", 2)),
                Edit::Class(index, class) => set!(index).class = class,
                Edit::Partition(index, partition) => set!(index).partition = *partition,
                Edit::TogglePolicy(index) => set!(index).parallel ^= true,
                Edit::ToggleRetention(index) => set!(index).delete_when_scaled ^= true,
                Edit::ToggleService(index) => set!(index).other_service ^= true,
                Edit::ToggleSelector(index) => set!(index).other_selector ^= true,
                Edit::AddOrDropSet(_) if last == 1 => drop(app.sets.pop()),
                Edit::AddOrDropSet(set) => app.sets.push(set.clone()),
                Edit::Config(config) => app.config = *config,
                Edit::TogglePause => app.policy.iter_mut().for_each(|policy| policy.is_paused ^= true),
                Edit::ToggleTypo(index) => {
                    set!(index).claims.iter_mut().for_each(|(_, size)| *size = (*size + TYPO) % (2 * TYPO))
                }
                Edit::Backup(index, backup) => set!(index).backup = *backup,
                Edit::ToggleBudget(index) => set!(index).has_budget ^= true,
                Edit::RenameBudget(index) => set!(index).is_budget_renamed ^= true,
                Edit::CloseBudget(index) => set!(index).is_budget_closed ^= true,
                Edit::Role(role) => app.role = app.role.and(Some(role)),
                Edit::HashedConfig(number) => app.hashed_config = Some(*number),
                Edit::WhenChanged(method) => app.policy.iter_mut().for_each(|policy| policy.when_changed = *method),
                Edit::Cpu(index, cpu) => set!(index).cpu = Some(*cpu),
                Edit::ToggleInPlace => app.policy.iter_mut().for_each(|policy| policy.resizes_in_place ^= true),
            }
        }
        app
    }

    /// With images that work, volumes that can be had, budgets that allow an eviction, and no pause.
    #[allow(dead_code, reason = "the lab's changes are not judged")]
    pub fn mended(&self) -> Self {
        let mut app = self.clone();
        app.sets.iter_mut().filter(|set| !set.image.starts_with("app:")).for_each(|set| set.image = "app:1");
        for set in &mut app.sets {
            set.claims.iter_mut().for_each(|(_, size)| *size = (*size % TYPO).max(1));
            set.class = if set.class == "missing" { "standard" } else { set.class };
            set.is_budget_closed = false;
        }
        app.policy.iter_mut().for_each(|policy| policy.is_paused = false);
        app
    }

    pub fn manifests(&self) -> Vec<Value> {
        let mut objects: Vec<_> = self.sets.iter().flat_map(SetSpec::manifests).collect();
        if let Some(version) = self.config {
            objects.push(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "db"}, "data": {"v": version.to_string()}}));
            objects.extend((version >= 2).then(|| {
                let data = json!({"password": format!("{SECRET_MARKER}-{version}")});
                json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "immutable": true, "stringData": data})
            }));
        }
        for set in objects.iter_mut().filter(|object| object["kind"] == "StatefulSet") {
            let template = &mut set["spec"]["template"];
            if let Some(role) = self.role.filter(|role| !role.is_empty()) {
                template["metadata"]["labels"]["role"] = role.into();
            }
            if let Some(number) = self.hashed_config {
                template["spec"]["containers"][0]["envFrom"] =
                    json!([{"configMapRef": {"name": format!("env-{number}")}}]);
            }
        }
        objects.extend(self.hashed_config.map(
            |number| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("env-{number}")}}),
        ));
        objects.extend(self.role.map(|role| {
            let selector = if role.is_empty() { json!({"set": "db"}) } else { json!({"set": "db", "role": role}) };
            json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "db"}, "spec": {"selector": selector}})
        }));
        if let Some(policy) = &self.policy {
            for set in objects.iter_mut().filter(|object| object["kind"] == "StatefulSet") {
                set["spec"]["template"]["metadata"]["labels"]["zone"] = set["metadata"]["name"].clone();
                set["spec"]["template"]["spec"]["volumes"] =
                    json!([{"name": "settings", "configMap": {"name": "db", "optional": true}}]);
            }
            objects.push(policy.document(&self.sets));
        }
        objects
    }
}

impl PolicySpec {
    fn document(&self, sets: &[SetSpec]) -> Value {
        let own = |set: &SetSpec| {
            let claims = json!({
                "whenScaled": (self.retires_claims && !set.delete_when_scaled).then_some("Retire"),
                "whenReused": self.discards_claims.then_some("Delete"),
                "whenChanged": self.when_changed,
            });
            let cluster = self.adapter.filter(|_| self.is_one_cluster).map(|_| "all");
            let role = (self.adapter == Some("tidb")).then_some(if set.name == "db" { "pd" } else { "tikv" });
            let custom = self.adapter.and_then(declared);
            json!({
                "name": set.name, "adapter": if custom.is_some() { Some("custom") } else { self.adapter }, "custom": custom,
                "role": role, "cluster": cluster, "claims": claims, "resize": self.resizes_in_place.then_some("InPlace"),
                "restartOnConfigChange": self.restarts_for_config, "lockScaleDown": self.is_locked,
            })
        };
        let names: Vec<_> = sets.iter().map(|set| set.name).collect();
        let order = json!([{"name": "StatefulSet/db", "after": ["StatefulSet/db-1"]}]);
        let RolloutSpec { canary, soaks, has_window, has_metric } = self.rollout;
        let rollout = json!({
            "canary": canary, "soak": soaks.then_some("30s"),
            "windows": has_window.then(|| json!([{"start": "23:00", "end": "22:00", "timeZone": "UTC"}])),
            "metrics": has_metric.then(|| json!([{"prometheus": {"service": "prometheus"}, "query": "errors", "max": 0}])),
        });
        let spec = json!({
            "rollout": rollout,
            "paused": self.is_paused,
            "budget": {"maxUnavailable": self.budget, "zoneLabel": self.has_zones.then_some("zone")},
            "quorums": self.quorum.map(|size| json!([{"name": "voters", "sets": names, "minSize": size}])),
            "sets": sets.iter().map(own).collect::<Value>(),
            "objects": (self.is_ordered && sets.len() > 1).then_some(order),
        });
        json!({"apiVersion": "stsplan.dev/v1alpha1", "kind": "StatefulApp", "metadata": {"name": "db"}, "spec": spec})
    }
}

fn declared(adapter: &str) -> Option<Value> {
    let calls = match adapter {
        "leading" => "ready leader handover",
        "joining" => "leader handover joined join drained drain",
        "draining" => "handedOver handover resume drained drain undrain forget",
        _ => return None,
    };
    Some(calls.split(' ').map(|name| (name, json!({"exec": {"command": [name]}}))).collect())
}

impl SetSpec {
    fn manifests(&self) -> Vec<Value> {
        let mut labels = json!({"set": self.name});
        if self.other_selector {
            labels["tier"] = "data".into();
        }
        let claim = |(name, size): &(&str, u32)| {
            let resources = json!({"requests": {"storage": format!("{size}Gi")}});
            let annotations = self.backup.map(|days| json!({"backup": days.to_string()}));
            json!({"metadata": {"name": name, "annotations": annotations}, "spec": {"accessModes": ["ReadWriteOnce"], "storageClassName": self.class, "resources": resources}})
        };
        let policy = |deletes: bool| if deletes { "Delete" } else { "Retain" };
        let retention =
            json!({"whenDeleted": policy(self.delete_when_deleted), "whenScaled": policy(self.delete_when_scaled)});
        let strategy = match self.partition {
            None => json!({"type": "OnDelete"}),
            Some(0) => Value::Null,
            Some(partition) => json!({"rollingUpdate": {"partition": partition}}),
        };
        let annotations = (self.wave > 0).then(|| json!({"argocd.argoproj.io/sync-wave": "1"}));
        let resources = self.cpu.map(|cpu| json!({"requests": {"cpu": cpu.to_string()}}));
        let set = json!({
            "apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": self.name, "annotations": annotations},
            "spec": {
                "replicas": self.replicas,
                "ordinals": (self.start > 0).then(|| json!({"start": self.start})),
                "serviceName": if self.other_service { "peers" } else { "db" },
                "podManagementPolicy": self.parallel.then_some("Parallel"),
                "minReadySeconds": (self.min_ready_seconds > 0).then_some(self.min_ready_seconds),
                "updateStrategy": strategy,
                "persistentVolumeClaimRetentionPolicy": (self.delete_when_deleted || self.delete_when_scaled).then_some(retention),
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "db", "image": self.image, "resources": resources}]}},
                "volumeClaimTemplates": (!self.claims.is_empty()).then(|| self.claims.iter().map(claim).collect::<Value>()),
            },
        });
        let budget_name = if self.is_budget_renamed { format!("{}-pods", self.name) } else { self.name.into() };
        let budget = json!({
            "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": budget_name},
            "spec": {"maxUnavailable": u8::from(!self.is_budget_closed), "selector": {"matchLabels": {"set": self.name}}},
        });
        [set].into_iter().chain(self.has_budget.then_some(budget)).collect()
    }
}

pub fn desired(objects: &[Value]) -> Desired {
    let mut manifests = Manifests::default();
    objects.iter().for_each(|object| manifests.add("generated", object.clone()).unwrap());
    Desired::new(&manifests, &Placement::new("default").app("db"), &Observed::default()).unwrap()
}
