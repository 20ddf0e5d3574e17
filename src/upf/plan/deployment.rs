//! The Deployment. Its pod template equals Nephio's to the byte, because any difference would restart an
//! inherited UPF.

use k8s_openapi::{api::apps::v1::Deployment, apimachinery::pkg::apis::meta::v1::LabelSelector};
use serde_json::json;

use super::{
    config_map::{CONFIG_KEY, SCRIPT_KEY},
    spec::{Attachment, Size, Upf},
};

const VERSION_ANNOTATION: &str = "workload.nephio.org/configMapVersion";
const NETWORKS_ANNOTATION: &str = "k8s.v1.cni.cncf.io/networks";
const CONTAINER: &str = "upf";

/// `config_version` is the ConfigMap's `resourceVersion`, so that a change there restarts the pod.
pub fn render(upf: &Upf, image: &str, config_version: &str) -> serde_json::Result<Deployment> {
    let resources = match upf.size {
        Size::Small => json!({"cpu": "500m", "memory": "512Mi"}),
        Size::Large => json!({"cpu": "1", "memory": "1Gi"}),
    };
    let container = json!({
        "name": CONTAINER,
        "image": image,
        "imagePullPolicy": "Always",
        "command": [format!("/free5gc/config//{SCRIPT_KEY}")],
        "ports": [{"name": "n4", "containerPort": 8805, "protocol": "UDP"}],
        "resources": {"requests": resources, "limits": resources},
        "securityContext": {"capabilities": {"add": ["NET_ADMIN"]}},
        "volumeMounts": [{"name": "upf-volume", "mountPath": "/free5gc/config/"}],
    });
    let items = json!([{"key": CONFIG_KEY, "path": CONFIG_KEY}, {"key": SCRIPT_KEY, "path": SCRIPT_KEY, "mode": 0o777}]);
    let selector = selector(&upf.name);
    serde_json::from_value(json!({
        "metadata": {"name": upf.name},
        "spec": {
            "replicas": 1,
            // Two pods would have the same static addresses.
            "strategy": {"type": "Recreate"},
            "selector": selector,
            "template": {
                "metadata": {
                    "labels": selector.match_labels,
                    "annotations": {
                        VERSION_ANNOTATION: config_version,
                        NETWORKS_ANNOTATION: networks(&upf.attachments),
                    },
                },
                "spec": {
                    "containers": [container],
                    "dnsPolicy": "ClusterFirst",
                    "restartPolicy": "Always",
                    "volumes": [{
                        "name": "upf-volume",
                        "projected": {"sources": [{"configMap": {"name": upf.name, "items": items}}]},
                    }],
                },
            },
        },
    }))
}

/// The Multus annotation. It is laid out by hand because its white space is part of the template; an object's
/// name and an address need no escaping.
fn networks(attachments: &[Attachment]) -> String {
    format!("[\n{}\n]", attachments.iter().map(network).collect::<Vec<_>>().join(",\n"))
}

fn network(Attachment { interface, definition, address, prefix_length, gateway }: &Attachment) -> String {
    let length = prefix_length.map(|length| format!("/{length}")).unwrap_or_default();
    let gateway = gateway.map(|gateway| gateway.to_string()).unwrap_or_default();
    format!(
        r#" {{
  "name": "{definition}",
  "interface": "{interface}",
  "ips": ["{address}{length}"],
  "gateways": ["{gateway}"]
 }}"#
    )
}

fn selector(name: &str) -> LabelSelector {
    LabelSelector { match_labels: Some([("name".into(), name.into())].into()), match_expressions: None }
}

/// Whether `deployment` selects the pods of the UPF called `name`. A selector cannot be changed.
pub fn selects(deployment: &Deployment, name: &str) -> bool {
    deployment.spec.as_ref().is_some_and(|spec| spec.selector == selector(name))
}

pub fn runs_a_upf(deployment: &Deployment) -> bool {
    let pod = deployment.spec.as_ref().and_then(|spec| spec.template.spec.as_ref());
    pod.is_some_and(|pod| pod.containers.iter().any(|container| container.name == CONTAINER))
}

/// Whether the pod has the interfaces that the files of `upf` rely on, which are all but `n9`.
pub fn can_use_files_of(deployment: &Deployment, upf: &Upf) -> bool {
    let attached = pod_annotation(deployment, NETWORKS_ANNOTATION).unwrap_or_default();
    upf.attachments.iter().filter(|it| it.interface != "n9").all(|it| attached.contains(&network(it)))
}

/// The version of the ConfigMap that the pod was started for.
pub fn config_version(deployment: &Deployment) -> Option<&str> {
    pod_annotation(deployment, VERSION_ANNOTATION)
}

fn pod_annotation<'a>(deployment: &'a Deployment, key: &str) -> Option<&'a str> {
    let annotations = deployment.spec.as_ref()?.template.metadata.as_ref()?.annotations.as_ref()?;
    annotations.get(key).map(String::as_str)
}

pub fn has_rolling_update(deployment: &Deployment) -> bool {
    let strategy = deployment.spec.as_ref().and_then(|spec| spec.strategy.as_ref());
    strategy.is_some_and(|strategy| strategy.rolling_update.is_some())
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::upf::plan::spec::tests::parse_with;

    #[test]
    fn networks_are_in_a_fixed_order_and_keep_a_bare_address_and_an_empty_gateway() {
        let n9 = json!({"name": "n9", "ipv4": {"address": "10.0.9.2", "gateway": ""}});
        let upf = parse_with("/interfaces/3", n9).unwrap();
        let networks: Vec<Value> = serde_json::from_str(&networks(&upf.attachments)).unwrap();
        assert_eq!(networks.iter().map(|it| &it["interface"]).collect::<Vec<_>>(), ["n3", "n4", "n6", "n9"]);
        assert_eq!(
            networks[3],
            json!({"name": "edge-n9", "interface": "n9", "ips": ["10.0.9.2"], "gateways": [""]})
        );
    }
}
