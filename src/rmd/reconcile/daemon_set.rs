//! Runs the daemon from `rmdImage`, in a DaemonSet like upstream's, so that either operator can take over the other's.

use k8s_openapi::api::apps::v1::DaemonSet;
use kube::ResourceExt;
use kubecast_actors::{Cache, Context, Result};
use serde_json::{Value, json};

use super::locate::{Locator, Missing};
use crate::rmd::api::{Labels, RmdConfig};

const NAME: &str = "rmd";
/// The `rmdImage` that was last acted on.
const IMAGE: &str = "kubecast.io/rmd-image";
/// Node Feature Discovery's label for a CPU that can allocate its L3 cache.
const CAPABLE: &str = "feature.node.kubernetes.io/cpu-rdt.RDTL3CA";

/// Optional, because a user who deploys the daemon need not allow it.
pub fn cache(namespace: &str) -> Cache<DaemonSet> {
    Cache::<DaemonSet>::new()
        .namespaces([namespace])
        .field("metadata.name", NAME)
        .filter(|old, new| old.spec != new.spec || old.owner_references() != new.owner_references())
        .optional()
}

/// Returns why `rmdImage` is not used, if it is set and is not.
pub async fn ensure(
    config: &RmdConfig,
    nodes: &[String],
    locator: &Locator,
    cx: &Context,
) -> Result<Option<String>> {
    let image = config.spec.rmd_image.trim();
    let existing = match cx.get::<DaemonSet>(NAME) {
        Err(_) if image.is_empty() => return Ok(None),
        existing => existing?,
    };
    let is_ours = |set: &DaemonSet| {
        set.owner_references().iter().any(|it| Some(&it.uid) == config.metadata.uid.as_ref())
    };
    match existing {
        Some(set) if is_ours(&set) => {
            let changes = changes(&set, image, &selector(config));
            if !changes.is_empty() {
                cx.json_patch(&*set, &changes).await?;
            }
        }
        _ if image.is_empty() => {}
        Some(_) => return Ok(Some(format!("DaemonSet {NAME} is not this RmdConfig's"))),
        None => {
            // Two daemons on a node would overwrite each other's classes of service.
            for node in nodes {
                if !matches!(locator.find(node, cx)?, Err(Missing::Pod { .. } | Missing::Node)) {
                    return Ok(Some(format!("node {node} has a daemon pod already")));
                }
            }
            cx.create_owned(&new(image, &selector(config))?).await?;
        }
    }
    Ok(None)
}

fn selector(config: &RmdConfig) -> Labels {
    let given = &config.spec.rmd_node_selector;
    if given.is_empty() { [(CAPABLE.into(), "true".into())].into() } else { given.clone() }
}

fn new(image: &str, selector: &Labels) -> serde_json::Result<DaemonSet> {
    let labels = json!({"name": "rmd-pod"});
    let container = json!({
        "name": NAME,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "ports": [{"containerPort": 8081}],
        "volumeMounts": [{"name": "resctrl", "mountPath": "/sys/fs/"}],
    });
    let pod = json!({
        "automountServiceAccountToken": false,
        "nodeSelector": selector,
        "containers": [container],
        "volumes": [{"name": "resctrl", "hostPath": {"path": "/sys/fs/"}}],
    });
    serde_json::from_value(json!({
        "metadata": {"name": NAME, "annotations": {IMAGE: image}},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    }))
}

/// The rest of the DaemonSet is the user's to edit: a daemon may need certificates, privileges or a device plugin.
fn changes(set: &DaemonSet, image: &str, selector: &Labels) -> Vec<Value> {
    let put = |path: &str, value: Value| json!({"op": "add", "path": path, "value": value});
    let mut changes = Vec::new();
    let Some(pod) = set.spec.as_ref().and_then(|spec| spec.template.spec.as_ref()) else { return changes };
    if pod.node_selector.as_ref() != Some(selector) {
        changes.push(put("/spec/template/spec/nodeSelector", json!(selector)));
    }
    let mut annotations = set.annotations().clone();
    let last = annotations.insert(IMAGE.into(), image.into());
    if last.as_deref() != Some(image) {
        changes.push(put("/metadata/annotations", json!(annotations)));
        // Upstream ignored the field, so the value that comes with its DaemonSet has never been run.
        if last.is_some() && !image.is_empty() {
            changes.push(put("/spec/template/spec/containers/0/image", json!(image)));
        }
    }
    changes
}
