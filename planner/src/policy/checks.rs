//! What makes a policy valid, beyond its types.

use std::collections::BTreeMap;

use super::app::App;
use super::connection::Connection;
use super::field::Field;
use super::hook::Hook;
use super::objects::{Fill, Name, ObjectPolicy};
use super::placeholders::check_placeholders;
use super::require::{Checked, each, require};
use super::sets::{AdapterName, Role, SetPolicy, WhenScaled};
use super::timing::Timing;
use super::{Policy, custom, field, order};
use crate::k8s::address::PLACEHOLDERS;
use crate::k8s::json::Json;
use crate::k8s::kinds::{Tier, is_built_in, pod_spec_path, tier};
use crate::k8s::object::{JOB, Object, ObjectRef, SECRET, SET};
use crate::k8s::ordinal::Ordinal;

impl Policy {
    /// What can be told from the document alone.
    pub(super) fn check(&self) -> Checked {
        const TWICE: &str = "is listed twice";
        let quorums = each("quorums", &self.quorums, |quorum, earlier| {
            require(earlier.iter().all(|other| other.name != quorum.name), "name", TWICE)?;
            require(!quorum.sets.is_empty(), "sets", "names no StatefulSet")
        });
        let sets = each("sets", &self.sets, |set, earlier| {
            require(earlier.iter().all(|other| other.name != set.name), "name", TWICE)?;
            self.check_set(set)
        });
        let objects = each("objects", &self.objects, |object, earlier| {
            require(earlier.iter().all(|other| other.name != object.name), "name", TWICE)?;
            require(object.bootstrap.is_empty() || object.name.parts().0 == "Job", "bootstrap", "is only for a Job")?;
            each("fill", &object.fill, |fill, _| check_fill(fill, object))
        });
        let guard = if self.guard { self.check_guard() } else { Ok(()) };
        let rollout = self.rollout.check().map_err(|flaw| flaw.under("rollout"));
        quorums.and(sets).and(objects).and(rollout).and(guard).map_err(|flaw| flaw.under("spec"))
    }

    /// Whatever a guard put into a set for good, its deploy tool would take out again.
    fn check_guard(&self) -> Checked {
        const THEIRS: &str = "a guard changes no manifest; set this in the StatefulSet that your tool deploys";
        let is_guarded = |name: &str| require(self.set(name).is_some(), "", format!("{name} is not under spec.sets"));
        let is_a_guarded_set = |name: &Name| {
            require(name.parts().0 == SET.1, "", "a guard has only StatefulSets").and(is_guarded(name.parts().1))
        };
        require(!self.sets.is_empty(), "sets", "a guard has to name a StatefulSet")?;
        require(self.storage_class.is_none(), "storageClass", THEIRS)?;
        each("sets", &self.sets, |SetPolicy { name, claims, .. }, _| {
            require(App::new(name, "default").is_ok(), "name", "expected the name of a StatefulSet")?;
            require(claims.storage_class.is_none(), "claims.storageClass", THEIRS)?;
            require(claims.when_scaled != Some(WhenScaled::Delete), "claims.whenScaled", THEIRS)?;
            require(claims.when_deleted.is_none(), "claims.whenDeleted", THEIRS)
        })?;
        each("quorums", &self.quorums, |quorum, _| {
            quorum.sets.iter().try_for_each(|name| is_guarded(name)).map_err(|flaw| flaw.under("sets"))
        })?;
        each("objects", &self.objects, |object, _| {
            is_a_guarded_set(&object.name).map_err(|flaw| flaw.under("name"))?;
            require(object.fill.is_empty(), "fill", THEIRS)?;
            require(object.preserve.is_empty(), "preserve", THEIRS)?;
            each("after", &object.after, |name, _| is_a_guarded_set(name))
        })?;
        let set = |set: &SetPolicy| Object::new(ObjectRef::of(SET, "default", &*set.name).skeleton());
        self.check_order(&self.sets.iter().filter_map(set).map(|set| (set.id().clone(), set)).collect())
    }

    fn check_order(&self, objects: &BTreeMap<ObjectRef, Object>) -> Checked {
        match order::slots(self, objects) {
            Ok(_) => Ok(()),
            Err(id) => require(false, "objects", format!("the order goes round in a circle, at or before {id}")),
        }
    }

    fn check_set(&self, written: &SetPolicy) -> Checked {
        let spelled_out = written.spelled_out();
        let set = spelled_out.as_ref().unwrap_or(written);
        let options = [
            ("role", set.role.is_some(), AdapterName::Tidb, true),
            ("replicasPerMaster", set.replicas_per_master.is_some(), AdapterName::RedisCluster, false),
            ("sentinel", set.sentinel.is_some(), AdapterName::RedisSentinel, false),
            ("custom", set.custom.is_some(), AdapterName::Custom, true),
            ("hooks", set.hooks.is_some(), AdapterName::External, false),
        ];
        for (field, is_given, adapter, is_needed) in options {
            let (is_its, name) = (set.adapter == Some(adapter), serde_json::json!(adapter));
            require(is_its || !is_given, field, format!("is only for the adapter {name}"))?;
            require(is_given || !(is_its && is_needed), "", format!("the adapter {name} needs the field {field}"))?;
        }
        require(set.adapter.is_some() || set.cluster.is_none(), "cluster", "needs an adapter")?;
        require(set.adapter.is_some() || set.connection == Connection::default(), "connection", "needs an adapter")?;
        let peers: Vec<_> =
            self.sets.iter().filter(|it| it.adapter.is_some() && it.cluster() == set.cluster()).collect();
        let is_alike = peers.iter().all(|peer| peer.adapter == written.adapter || set.adapter.is_none());
        require(is_alike, "adapter", format!("differs within the cluster {:?}", set.cluster()))?;
        let has_pd = peers.iter().any(|peer| peer.role == Some(Role::Pd));
        require(set.role.is_none() || has_pd, "role", "its cluster has no set with the role pd")?;
        let hooks = set.profile();
        for (hook, needed) in [(Hook::Resume, Hook::Handover), (Hook::Undrain, Hook::Drain)] {
            require(!hooks.has(hook) || hooks.has(needed), "", format!("the hook {hook} needs the hook {needed}"))?;
        }
        check_storage(set)?;
        check_connection(&set.connection)?;
        if let Some(sentinel) = &set.sentinel {
            let kind = sentinel.workload.as_ref().map_or("Deployment", |name| name.parts().0);
            let is_workload = ["Deployment", "StatefulSet"].contains(&kind);
            require(is_workload, "sentinel.workload", "expected a Deployment or a StatefulSet")?;
            check_connection(&sentinel.connection).map_err(|flaw| flaw.under("sentinel"))?;
        }
        // Compiling a built-in adapter's expressions takes time, and a test has checked them.
        let mut declared = set.custom.iter().filter(|_| written.custom.is_some());
        declared.try_for_each(|it| custom::checks::check(it, &set.connection).map_err(|flaw| flaw.under("custom")))
    }

    /// Whether all that it names is there.
    pub(crate) fn check_against(&self, objects: &BTreeMap<ObjectRef, Object>) -> Checked {
        let find = |kind: &str, name: &str| {
            let found: Vec<_> = objects.values().filter(|it| it.id().kind == kind && it.id().name == name).collect();
            let hint =
                if kind == SET.1 { "; a set that is dropped keeps its last policy until it is gone" } else { "" };
            require(!found.is_empty(), "", format!("the manifests have no {kind}/{name}{hint}"))?;
            require(found.len() == 1, "", format!("the manifests have several objects named {kind}/{name}"))?;
            let is_ordinary = matches!(Timing::of(found[0]), Ok(Timing::Ordinary(_)));
            require(is_ordinary, "", format!("{kind}/{name} is a hook, which the policy can't name")).map(|()| found[0])
        };
        let named = |name: &Name| find(name.parts().0, name.parts().1);
        // Another group's kind of the same name, such as OpenKruise's StatefulSet, is changed by its own controller.
        let built_in = |kind: &str, name: &str| {
            let (object, id) = find(kind, name).map(|object| (object, object.id()))?;
            let cause = format!("{id} is of {}, and this policy holds only for Kubernetes' own {kind}", id.api_version);
            require(is_built_in(&id.api_version), "", cause).map(|()| object)
        };
        let all_sets = |field: &str, names: &[String]| each(field, names, |name, _| built_in(SET.1, name).map(drop));
        let quorums = each("quorums", &self.quorums, |quorum, _| {
            all_sets("sets", &quorum.sets.iter().cloned().collect::<Vec<_>>())
        });
        let sets = each("sets", &self.sets, |set, _| {
            built_in(SET.1, &set.name).map_err(|flaw| flaw.under("name"))?;
            let workload = set.sentinel.as_ref().and_then(|sentinel| sentinel.workload.as_ref());
            let workload = workload.map(|name| built_in(name.parts().0, name.parts().1));
            workload.transpose().map(drop).map_err(|flaw| flaw.under("workload").under("sentinel"))
        });
        let all_objects = each("objects", &self.objects, |policy, _| {
            let object = named(&policy.name).map_err(|flaw| flaw.under("name"))?;
            each("after", &policy.after, |name, _| named(name).map(drop))?;
            let is_first = tier(object.id()) == Tier::Foundation;
            require(policy.after.is_empty() || !is_first, "after", "Namespaces and CRDs always come first")?;
            each("bootstrap", &policy.bootstrap, |name, _| {
                built_in(JOB.1, policy.name.parts().1)?;
                require(built_in(SET.1, name)?.id().namespace == object.id().namespace, "", "is in another namespace")
            })?;
            each("preserve", &policy.preserve, |field, _| check_field(field, object.id()))?;
            each("fill", &policy.fill, |fill, _| all_sets("sets", &fill.sets).and(check_target(fill, object)))
        });
        quorums.and(sets).and(all_objects).and_then(|()| self.check_order(objects)).map_err(|flaw| flaw.under("spec"))
    }
}

fn check_storage(set: &SetPolicy) -> Checked {
    let is_image = |image: &String| !image.is_empty() && image.chars().all(|c| c.is_ascii_graphic());
    require(set.claims.copy_image.as_ref().is_none_or(is_image), "claims.copyImage", "expected an image's name")?;
    each("replace", &set.replace, |entry, _| {
        let is_member = Ordinal::of_pod(&entry.pod).is_some_and(|(own, _)| own == set.name);
        require(is_member, "pod", format!("expected a pod of this set, such as {}-0", set.name))?;
        let is_uid = !entry.claim_uid.is_empty() && !entry.claim_uid.starts_with("pvc-");
        let hint = "expected the metadata.uid of one of its claims, which `stsplan status -o json` shows";
        require(is_uid && !entry.claim_uid.contains(&entry.pod), "claimUid", hint)
    })
}

fn check_connection(connection: &Connection) -> Checked {
    let is_verified_one_way =
        connection.tls.as_ref().is_none_or(|tls| tls.ca_secret.is_some() != tls.insecure_skip_verify);
    require(is_verified_one_way, "connection.tls", "needs either caSecret or insecureSkipVerify")?;
    let server_name = connection.tls.as_ref().and_then(|tls| tls.server_name.as_deref());
    check_placeholders("connection.tls.serverName", server_name.unwrap_or_default(), &PLACEHOLDERS)?;
    let has_two_names =
        connection.credentials.as_ref().is_some_and(|it| it.username.is_some() && it.username_key.is_some());
    require(!has_two_names, "connection.credentials", "can't have both username and usernameKey")
}

fn check_fill(fill: &Fill, object: &ObjectPolicy) -> Checked {
    require(fill.env.is_some() != fill.field.is_some(), "", "needs either env or field")?;
    require(!fill.sets.is_empty(), "sets", "names no StatefulSet")?;
    check_placeholders("format", &fill.format, &PLACEHOLDERS)?;
    let is_awaited = fill.sets.iter().all(|set| object.bootstrap.contains(set)) && !fill.once;
    let cause = "{ip} changes at each restart, so only the sets' bootstrap Job can have it, without once; use {host}";
    require(is_awaited || !fill.format.replace("${ip}", "").contains("{ip}"), "format", cause)
}

fn check_target(fill: &Fill, object: &Object) -> Checked {
    let Some(target) = &fill.field else {
        let containers = object.json().at(pod_spec_path(object.id()))["containers"].items();
        return require(!containers.is_empty(), "env", format!("{} has no containers", object.id()));
    };
    check_field(target, object.id()).map_err(|flaw| flaw.under("field"))?;
    let is_reachable =
        field::slot(&mut object.json().clone(), &target.keys()).is_some_and(|it| it.is_null() || it.is_string());
    require(is_reachable, "field", format!("{} has no place for text there", object.id()))
}

fn check_field(field: &Field, id: &ObjectRef) -> Checked {
    let cause = match field.keys()[..] {
        ["stringData", ..] if id.is(SECRET) => "a Secret is stored under data, so name the key there",
        ["spec", "updateStrategy" | "persistentVolumeClaimRetentionPolicy", ..] if id.is(SET) => {
            "stsplan changes this field itself while it works"
        }
        ["metadata", "labels" | "annotations", _] => return Ok(()),
        ["metadata", ..] => "of the metadata, name one label or annotation",
        ["apiVersion" | "kind" | "status", ..] | ["spec"] => "name a field within the object's content",
        _ => return Ok(()),
    };
    require(false, "", cause)
}
