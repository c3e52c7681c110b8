//! What the garbage collector would take along with an object.

use serde_json::{Value, json};
use stsplan_planner::policy::Waiver;
use stsplan_planner::{App, Desired, ObjectRef};

use crate::manifests::*;
use crate::{Cluster, desired};

/// Puts each object of the chain under the one before it, and the first under the live `owner`.
fn hang_on(cluster: &mut Cluster, owner: &ObjectRef, chain: &[ObjectRef]) {
    chain.iter().fold(owner, |owner, id| {
        let uid = cluster.0.get(owner).unwrap().uid();
        let reference = json!({"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name, "uid": uid});
        let object = object(&id.api_version, &id.kind, &id.name).with("/metadata/ownerReferences", json!([reference]));
        let namespace = if id.namespace.is_empty() { Value::Null } else { id.namespace.as_str().into() };
        cluster.0.insert(object.with("/metadata/namespace", namespace));
        id
    });
}

fn settings() -> ObjectRef {
    ObjectRef::new("v1", "ConfigMap", "default", "settings")
}

fn claim(namespace: &str) -> ObjectRef {
    ObjectRef::new("v1", "PersistentVolumeClaim", namespace, "precious")
}

fn custom(kind: &str, namespace: &str) -> ObjectRef {
    ObjectRef::new("example.com/v1", kind, namespace, "link")
}

#[test]
fn an_object_stays_if_a_claim_would_go_with_it_at_any_depth() {
    let links = ["Tenant", "Shard", "Replica"].map(|kind| custom(kind, "default"));
    for depth in 0..=links.len() {
        let mut cluster = Cluster::with(&[&config("settings", "1"), &config("other", "1"), &service("web")]);
        hang_on(&mut cluster, &settings(), &[&links[..depth], &[claim("default")]].concat());

        let plan = cluster.plan(&[&service("web")]);
        assert_eq!(plan.steps.iter().map(ToString::to_string).collect::<Vec<_>>(), ["delete ConfigMap/other"]);
        assert!(plan.to_text(false).contains("PersistentVolumeClaim/precious would go with it"), "{depth}");
        let destroy = cluster.plan_for(&Desired::destroyed(App::new("web", "default").unwrap()));
        assert_eq!(destroy.steps.len(), 2);
        assert!(destroy.steps.iter().all(|step| step.target != settings()), "{depth}");
    }
}

#[test]
fn a_cluster_scoped_object_stays_for_data_in_any_namespace() {
    let role = ObjectRef::new("rbac.authorization.k8s.io/v1", "ClusterRole", "", "owner");
    let volume = ObjectRef::new("v1", "PersistentVolume", "", "precious");
    let namespace = ObjectRef::new("v1", "Namespace", "", "precious");
    for holder in [claim("elsewhere"), volume, namespace] {
        let mut cluster = Cluster::with(&[&object(&role.api_version, &role.kind, &role.name), &service("web")]);
        assert_eq!(cluster.steps(&[&service("web")]), ["delete ClusterRole/owner"]);
        hang_on(&mut cluster, &role, &[custom("Tenant", ""), holder]);
        assert_eq!(cluster.steps(&[&service("web")]), [""; 0]);
        assert_eq!(cluster.warnings(&[&service("web")]), ["kept"]);
    }
}

#[test]
fn an_object_that_owns_a_claim_is_not_replaced() {
    let frozen = |value| config("settings", value).with("/immutable", true);
    let mut cluster = Cluster::with(&[&frozen("1")]);
    hang_on(&mut cluster, &settings(), &[custom("Tenant", "default"), claim("default")]);
    assert_eq!(cluster.refusals(&[&frozen("2")]), ["immutable-field"]);
}

#[test]
fn an_owner_that_may_not_be_read_keeps_the_object_until_that_rule_is_waived() {
    let mut cluster = Cluster::with(&[&config("settings", "1"), &service("web")]);
    hang_on(&mut cluster, &settings(), &[custom(crate::UNREADABLE_KIND, "default"), claim("default")]);
    let plan = cluster.plan(&[&service("web")]);
    assert_eq!(plan.steps, []);
    assert!(plan.to_text(false).contains("the right to get HiddenTenant/link"), "{}", plan.to_text(false));
    let destroy = cluster.plan_for(&Desired::destroyed(App::new("web", "default").unwrap()));
    assert_eq!((destroy.steps.len(), destroy.refusals[0].code), (0, "forbidden"));
    let waived = desired(&[&service("web")]).waiving(Waiver::OwnersKnown);
    assert_eq!(cluster.pass(&waived), ["delete ConfigMap/settings"]);
}
