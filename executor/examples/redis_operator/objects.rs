//! A pure function from a `RedisCluster` to its objects and its policy. The library reads a null as no field.

use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use crate::spec::RedisCluster;

pub struct Images {
    /// Its tags are major versions.
    pub redis_repository: String,
    pub exporter: String,
}

pub fn objects(redis: &RedisCluster, images: &Images) -> Vec<Value> {
    let (name, spec) = (redis.name_any(), &redis.spec);
    let port = spec.environment.port.unwrap_or(6379);
    let image = format!("{}:{}", images.redis_repository, spec.major_version);
    let (job, exporter) = (format!("{name}-create"), format!("{name}-exporter"));
    let owned = |api_version: &str, kind: &str, name: &str, spec: Value| {
        let metadata = json!({"name": name, "ownerReferences": [redis.controller_owner_ref(&())]});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
    };

    let service = json!({
        "clusterIP": "None", "publishNotReadyAddresses": true, "selector": {"app": name}, "ports": [{"name": "redis", "port": port}],
    });
    let create =
        format!("redis-cli --cluster create $MEMBERS --cluster-replicas {} --cluster-yes", spec.replicas_per_master);
    let creator = json!({"name": "create", "image": image, "command": ["sh", "-c", create], "env": password(redis, "REDISCLI_AUTH")});
    let watcher = json!({
        "name": "exporter", "image": images.exporter, "env": password(redis, "REDIS_PASSWORD"),
        "command": ["sh", "-c", "PATH=/:$PATH exec redis_exporter -redis.addr \"${MEMBERS%% *}\""],
        "readinessProbe": {"httpGet": {"path": "/health", "port": 9121}, "periodSeconds": 2},
    });
    let members = |address: &str| json!([{"env": "MEMBERS", "sets": [name], "format": format!("{address}:{port}"), "separator": " "}]);

    let mut rules = vec![json!({"name": format!("Job/{job}"), "bootstrap": [name], "fill": members("{ip}")})];
    let mut objects = vec![
        owned("v1", "Service", &name, service),
        owned("apps/v1", "StatefulSet", &name, set(redis, &image, port)),
        owned(
            "batch/v1",
            "Job",
            &job,
            json!({"template": {"spec": {"restartPolicy": "Never", "containers": [creator]}}}),
        ),
    ];
    if spec.metrics {
        let after = [format!("Job/{job}")];
        rules
            .push(json!({"name": format!("Deployment/{exporter}"), "after": after, "fill": members("redis://{host}")}));
        objects.push(owned("apps/v1", "Deployment", &exporter, workload(&exporter, json!({"containers": [watcher]}))));
    }
    let credentials = spec.environment.password_secret.as_ref().map(|secret| json!({"secret": secret}));
    let set_rules = json!({
        "name": name, "adapter": "redis-cluster", "replicasPerMaster": spec.replicas_per_master,
        "connection": {"port": "redis", "credentials": credentials},
    });
    let policy = json!({"sets": [set_rules], "objects": rules});
    objects.push(json!({"apiVersion": "stsplan.dev/v1alpha1", "kind": "StatefulApp", "metadata": {"name": name}, "spec": policy}));
    objects
}

fn password(redis: &RedisCluster, variable: &str) -> Vec<Value> {
    let from = |secret| json!({"name": variable, "valueFrom": {"secretKeyRef": {"name": secret, "key": "password"}}});
    redis.spec.environment.password_secret.iter().map(from).collect()
}

fn workload(app: &str, pod: Value) -> Value {
    json!({"selector": {"matchLabels": {"app": app}}, "template": {"metadata": {"labels": {"app": app}}, "spec": pod}})
}

fn set(redis: &RedisCluster, image: &str, port: u16) -> Value {
    let (name, spec) = (redis.name_any(), &redis.spec);
    let mut env = password(redis, "REDISCLI_AUTH");
    let mut command = format!(
        "redis-server --port {port} --dir /data --appendonly yes --cluster-enabled yes --cluster-announce-ip $(POD_IP)"
    );
    command += if env.is_empty() {
        " --protected-mode no"
    } else {
        " --requirepass $(REDISCLI_AUTH) --masterauth $(REDISCLI_AUTH)"
    };
    env.push(json!({"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}));
    let container = json!({
        "name": "redis", "image": image, "command": command.split(' ').collect::<Vec<_>>(), "env": env, "resources": spec.resources,
        "ports": [{"name": "redis", "containerPort": port}], "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        "readinessProbe": {"exec": {"command": ["redis-cli", "-e", "-p", port.to_string(), "ping"]}, "periodSeconds": 2},
        "livenessProbe": {"tcpSocket": {"port": "redis"}, "initialDelaySeconds": 15},
    });
    let settings: Vec<_> = spec.sysctls.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let tuner = json!({"name": "tune", "image": "busybox:1.37", "command": ["sysctl", "-w"], "args": settings, "securityContext": {"privileged": true}});
    let apart = json!([{"labelSelector": {"matchLabels": {"app": name}}, "topologyKey": "kubernetes.io/hostname"}]);
    let toleration =
        json!({"key": "node-role.kubernetes.io/control-plane", "operator": "Exists", "effect": "NoSchedule"});
    let pod = json!({
        "containers": [container],
        "initContainers": (!settings.is_empty()).then_some([tuner]),
        "volumes": spec.storage.is_none().then(|| json!([{"name": "data", "emptyDir": {}}])),
        "affinity": spec.isolation.then(|| json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}})),
        "tolerations": spec.tolerate_control_plane.then_some([toleration]),
    });
    let claims = spec.storage.as_ref().map(|storage| {
        let claim = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": storage.class, "resources": {"requests": {"storage": storage.size}}});
        [json!({"metadata": {"name": "data"}, "spec": claim})]
    });
    let mut set = workload(&name, pod);
    set["replicas"] = ((u32::from(spec.replicas_per_master) + 1) * 3).into();
    (set["serviceName"], set["podManagementPolicy"], set["volumeClaimTemplates"]) =
        (name.into(), "Parallel".into(), json!(claims));
    set
}
