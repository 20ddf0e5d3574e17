//! The objects that the contenders work on.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(CustomResource, Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[kube(group = "bench.example.com", version = "v1", kind = "Widget", namespaced, status = "WidgetStatus")]
#[serde(default, rename_all = "camelCase")]
pub struct WidgetSpec {
    pub serial: i64,
    /// No later version follows.
    pub last: bool,
    /// When the server sent this version, in microseconds since 1970, if its wait is to be measured.
    pub sent_at: i64,
    pub image: String,
    pub hosts: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct WidgetStatus {
    pub child: String,
}

impl Widget {
    pub fn child(&self) -> ConfigMap {
        let mut child = ConfigMap {
            data: Some([("image".into(), self.spec.image.clone())].into()),
            ..ConfigMap::default()
        };
        (child.metadata.name, child.metadata.namespace) = (Some(self.name_any()), self.namespace());
        child
    }
}

pub fn widget(index: usize, serial: usize, last: bool, sent_at: i64) -> Value {
    json!({
        "apiVersion": "bench.example.com/v1", "kind": "Widget",
        "metadata": {"name": format!("widget-{index}"), "labels": {"app": "shop", "tier": "web"}},
        "spec": {
            "serial": serial, "last": last, "sentAt": sent_at, "image": "registry.example.com/shop/web:1.42.0",
            "hosts": ["shop.example.com", "www.shop.example.com"],
        },
    })
}

/// About 2.6 KB once the API server has added its defaults and `managedFields`.
pub fn pod(index: usize) -> Value {
    let variable = |name: &str, value: &str| json!({"name": name, "value": value});
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {
            "name": format!("web-7d9f8c6b5-{index}"),
            "labels": {"app": "shop", "tier": "web", "pod-template-hash": "7d9f8c6b5"},
            "annotations": {"prometheus.io/scrape": "true", "prometheus.io/port": "9090"},
        },
        "spec": {
            "nodeName": format!("node-{}", index % 200),
            "containers": [{
                "name": "web", "image": "registry.example.com/shop/web:1.42.0", "args": ["--port=8080", "--log=json"],
                "ports": [{"name": "http", "containerPort": 8080}],
                "env": [variable("REGION", "eu-west"), variable("DATABASE", "db.shop.svc"), variable("CACHE", "cache.shop.svc")],
                "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
                "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}},
                "volumeMounts": [{"name": "config", "mountPath": "/etc/shop"}],
            }],
            "volumes": [{"name": "config", "configMap": {"name": "web"}}],
        },
    })
}

/// Adds what an API server would, for the replay server.
pub fn stored(mut object: Value, index: usize, version: usize) -> Value {
    let fields = json!({
        "f:metadata": {"f:labels": {".": {}, "f:app": {}, "f:tier": {}}},
        "f:spec": Value::from_iter(object["spec"].as_object().unwrap().keys().map(|name| (format!("f:{name}"), json!({})))),
    });
    let added = json!({
        "namespace": "bench", "uid": format!("00000000-0000-4000-8000-{index:012}"), "generation": version,
        "resourceVersion": version.to_string(), "creationTimestamp": "2026-01-01T00:00:00Z",
        "managedFields": [{
            "manager": "kubectl", "operation": "Update", "apiVersion": object["apiVersion"],
            "time": "2026-01-01T00:00:00Z", "fieldsType": "FieldsV1", "fieldsV1": fields,
        }],
    });
    object["metadata"].as_object_mut().unwrap().extend(added.as_object().unwrap().clone());
    object
}
