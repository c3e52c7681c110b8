//! What the API server fills in, drops and respells in built-in kinds.
//!
//! A default that is missing here costs one dry run, which then shows that nothing changes.
//! A wrong entry would hide a change, so only sure ones belong.

use serde_json::Value;

use crate::k8s::json::Json;
use crate::k8s::kinds::is_built_in;
use crate::k8s::object::CRD;
use crate::k8s::quantity::Quantity;

/// Where a value is in an object: the names of its field and of the one above, with list indexes left out.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    /// Empty for a custom resource, of which nothing is assumed.
    kind: &'a str,
    parent: &'a str,
    key: &'a str,
}

impl<'a> Place<'a> {
    pub fn root(object: &'a Value) -> Self {
        // A CRD's schema uses the same field names for other things.
        let is_known = is_built_in(object["apiVersion"].text()) && object["kind"] != CRD.1;
        Self { kind: if is_known { object["kind"].text() } else { "" }, parent: "", key: "" }
    }

    pub fn pod_template() -> Self {
        Self { kind: "StatefulSet", parent: "spec", key: "template" }
    }

    pub fn child(self, key: &'a str) -> Self {
        Self { parent: self.key, key, ..self }
    }

    /// The fields that identify the items of a list that merges item by item.
    pub fn list_keys(self) -> Option<&'static [&'static str]> {
        Some(match (self.parent, self.key) {
            ("metadata", "ownerReferences") => &["uid"],
            _ if self.kind.is_empty() => return None,
            ("spec", "containers" | "initContainers" | "volumes" | "imagePullSecrets") | ("", "webhooks") => &["name"],
            ("containers" | "initContainers", "env") => &["name"],
            ("containers" | "initContainers", "volumeMounts") => &["mountPath"],
            ("containers" | "initContainers", "ports") => &["containerPort", "protocol"],
            ("spec", "ports") => &["port", "protocol"],
            _ => return None,
        })
    }

    /// A map that is owned and replaced as a whole.
    pub fn is_atomic(self) -> bool {
        !self.kind.is_empty()
            && matches!((self.parent, self.key), ("spec", "selector" | "nodeSelector") | ("", "roleRef"))
    }

    /// One of several fields of which a map may have only one.
    pub fn is_choice(self) -> bool {
        match self.parent {
            "volumes" => self.key != "name",
            "env" => matches!(self.key, "value" | "valueFrom"),
            "livenessProbe" | "readinessProbe" | "startupProbe" | "postStart" | "preStop" => {
                matches!(self.key, "exec" | "grpc" | "httpGet" | "sleep" | "tcpSocket")
            }
            _ => false,
        }
    }

    /// A controller fills this in, so to apply it empty would undo that.
    pub fn is_placeholder(self, value: &Value) -> bool {
        !self.is_free_text()
            && *value == ""
            && (self.key == "caBundle" || (self.kind, self.key) == ("PersistentVolumeClaim", "volumeName"))
    }

    pub fn is_quantity(self) -> bool {
        let amounts: &[&str] = match self.kind {
            "LimitRange" => &["default", "defaultRequest", "max", "min", "maxLimitRequestRatio"],
            _ => &["limits", "requests", "hard", "capacity", "overhead"],
        };
        !self.kind.is_empty()
            && !self.is_free_text()
            && (amounts.contains(&self.parent)
                || matches!(self.key, "sizeLimit" | "divisor" | "averageValue")
                || (self.parent, self.key) == ("target", "value"))
    }

    /// An entry of a map whose keys are the user's.
    pub fn is_free_text(self) -> bool {
        let maps =
            ["labels", "annotations", "matchLabels", "nodeSelector", "volumeAttributes", "parameters", "options"];
        let is_data = matches!(self.parent, "data" | "stringData" | "binaryData");
        (self.parent == "selector" && self.kind == "Service")
            || (!self.kind.is_empty() && (is_data || maps.contains(&self.parent)))
    }

    /// Whether the server stores nothing for this value.
    pub fn is_dropped(self, value: &Value) -> bool {
        let maps = ["labels", "annotations", "matchLabels", "nodeSelector", "limits", "requests", "data", "binaryData"];
        let flags = [
            "hostIPC",
            "hostNetwork",
            "hostPID",
            "paused",
            "publishNotReadyAddresses",
            "readOnly",
            "stdin",
            "stdinOnce",
            "tty",
        ];
        let counts = ["healthCheckNodePort", "hostPort", "initialDelaySeconds", "minReadySeconds", "nodePort"];
        match value {
            Value::Null => true,
            Value::Object(map) if self.parent == "metadata" => map.is_empty(),
            _ if self.kind.is_empty() || self.is_free_text() => false,
            Value::Object(map) => map.is_empty() && (maps.contains(&self.key) || self.key == "metadata"),
            Value::Array(items) => items.is_empty(),
            // An empty class means "no class", where an absent one means the default.
            Value::String(text) => text.is_empty() && self.key != "storageClassName",
            Value::Bool(flag) => !flag && flags.contains(&self.key),
            Value::Number(_) => *value == 0 && counts.contains(&self.key),
        }
    }

    /// Whether the server chose this value, and keeps it when a write leaves it out.
    pub fn is_allocated(self, value: &Value) -> bool {
        let fields = ["clusterIP", "clusterIPs", "ipFamilies", "nodePort", "healthCheckNodePort"];
        let is_allocated =
            fields.contains(&self.key) || (self.key == "allocateLoadBalancerNodePorts" && *value == true);
        self.kind == "Service" && !self.is_free_text() && is_allocated && *value != "None"
    }

    /// Whether the server would fill in this value if it were left out. `siblings` is the map that holds it.
    pub fn is_default(self, value: &Value, siblings: &Value) -> bool {
        self.is_plain_default(value, siblings) || {
            let is_filled_in = matches!(
                (self.parent, self.key),
                ("spec", "updateStrategy" | "strategy" | "persistentVolumeClaimRetentionPolicy")
                    | ("spec", "securityContext" | "resources" | "sessionAffinityConfig")
                    | ("updateStrategy" | "strategy", "rollingUpdate")
                    | ("containers" | "initContainers", "resources")
            );
            let all_default = || value.entries().all(|(key, child)| self.child(key).is_default(child, value));
            !self.kind.is_empty() && is_filled_in && value.is_object() && all_default()
        }
    }

    fn is_plain_default(self, value: &Value, siblings: &Value) -> bool {
        let is = |text: &str| *value == text;
        let is_probe = self.parent.ends_with("Probe");
        match (self.kind, self.parent, self.key) {
            ("", ..) => false,
            ("Job", "labels" | "matchLabels", key) => key.ends_with("controller-uid") || key.ends_with("job-name"),
            ("Namespace", "labels", "kubernetes.io/metadata.name") => true,
            _ if self.is_free_text() => false,
            ("Secret", "", "type") => is("Opaque"),
            ("Service", "spec", "type") => is("ClusterIP"),
            ("Service", "spec", "sessionAffinity") => is("None"),
            ("Service", "spec", "internalTrafficPolicy" | "externalTrafficPolicy") => is("Cluster"),
            ("Service", "spec", "ipFamilyPolicy") => is("SingleStack"),
            ("Service", "ports", "targetPort") => *value == siblings["port"],
            ("Deployment", "rollingUpdate", "maxSurge" | "maxUnavailable") => is("25%"),
            ("Deployment", "spec", "progressDeadlineSeconds") => *value == 600,
            ("DaemonSet", "rollingUpdate", "maxSurge") | (_, "rollingUpdate", "partition") => *value == 0,
            (_, "rollingUpdate", "maxUnavailable") => *value == 1,
            ("Job", "spec", "backoffLimit") => *value == 6,
            ("Job", "spec", "completions" | "parallelism") => *value == 1,
            ("Job", "spec", "completionMode") => is("NonIndexed"),
            ("Job", "spec", "podReplacementPolicy") => is("TerminatingOrFailed"),
            ("Job" | "CronJob", "spec", "suspend" | "manualSelector") => *value == false,
            ("CronJob", "spec", "concurrencyPolicy") => is("Allow"),
            ("CronJob", "spec", "successfulJobsHistoryLimit") => *value == 3,
            ("CronJob", "spec", "failedJobsHistoryLimit") => *value == 1,
            (_, "subjects" | "roleRef", "apiGroup") => is("rbac.authorization.k8s.io"),
            (_, "spec", "revisionHistoryLimit") => *value == 10,
            (_, "spec", "podManagementPolicy") => is("OrderedReady"),
            (_, "updateStrategy" | "strategy", "type") => is("RollingUpdate"),
            (_, "persistentVolumeClaimRetentionPolicy", _) => is("Retain"),
            (_, "volumeClaimTemplates", "apiVersion" | "kind" | "status") => true,
            (_, "spec", "volumeMode") => is("Filesystem"),
            (_, "spec", "dnsPolicy") => is("ClusterFirst"),
            (_, "spec", "restartPolicy") => is("Always"),
            (_, "spec", "schedulerName") => is("default-scheduler"),
            (_, "spec", "terminationGracePeriodSeconds") => *value == 30,
            (_, "spec", "serviceAccount") => *value == siblings["serviceAccountName"],
            (_, _, "terminationMessagePath") => is("/dev/termination-log"),
            (_, _, "terminationMessagePolicy") => is("File"),
            (_, _, "imagePullPolicy") => is(default_pull_policy(siblings["image"].text())),
            (_, "ports", "protocol") => is("TCP"),
            (_, "httpGet", "scheme") => is("HTTP"),
            (_, "httpGet", "path") => is("/"),
            (_, "fieldRef", "apiVersion") => is("v1"),
            (_, "resourceFieldRef", "divisor") => is("0"),
            (_, "configMap" | "secret" | "downwardAPI" | "projected", "defaultMode") => *value == 0o644,
            (_, "serviceAccountToken", "expirationSeconds") => *value == 3600,
            (_, _, "timeoutSeconds" | "successThreshold") if is_probe => *value == 1,
            (_, _, "periodSeconds") if is_probe => *value == 10,
            (_, _, "failureThreshold") if is_probe => *value == 3,
            _ => false,
        }
    }
}

fn default_pull_policy(image: &str) -> &'static str {
    let name = image.split('@').next().unwrap_or_default().rsplit('/').next().unwrap_or_default();
    let is_latest = name.split_once(':').map_or(!image.contains('@'), |(_, tag)| tag == "latest");
    if is_latest { "Always" } else { "IfNotPresent" }
}

/// The value without what the server fills in or drops.
pub(crate) fn without_defaults(value: &Value, place: Place<'_>) -> Value {
    simplify(value, place, false)
}

/// One form for all the ways to write a value.
pub(crate) fn canonical(value: &Value, place: Place<'_>) -> Value {
    simplify(value, place, true)
}

fn simplify(value: &Value, place: Place<'_>, respell: bool) -> Value {
    match value {
        Value::Object(map) => {
            let kept = |(key, child): (&String, &Value)| {
                let place = place.child(key);
                let simple = simplify(child, place, respell);
                let is_implied = place.is_default(child, value) || place.is_default(&simple, value);
                (!is_implied && !place.is_dropped(&simple)).then(|| (key.clone(), simple))
            };
            map.iter().filter_map(kept).collect()
        }
        Value::Array(items) => items.iter().map(|item| simplify(item, place, respell)).collect(),
        _ if respell && place.is_quantity() => {
            Quantity::from_json(value).map_or_else(|| value.clone(), |quantity| quantity.canonical().into())
        }
        _ => value.clone(),
    }
}
