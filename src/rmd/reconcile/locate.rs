//! Finds a node's daemon among the cached pods.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use k8s_openapi::api::core::v1 as core;
use kube::{Resource, ResourceExt, core::ObjectMeta};
use kubecast_actors::{Cache, Context, Index, Unknown};
use serde::{Deserialize, Serialize};

use crate::rmd::api::Labels;

#[derive(Default, Resource, Serialize, Deserialize)]
#[resource(inherit = core::Node)]
#[serde(default)]
pub struct Node {
    metadata: ObjectMeta,
    status: NodeStatus,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct NodeStatus {
    addresses: Vec<core::NodeAddress>,
    capacity: Capacity,
}

/// Ours of a Node's resources. A status write leaves the fields that its type lacks alone.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Capacity {
    #[serde(rename = "intel.com/l3_cache_ways", skip_serializing_if = "Option::is_none")]
    pub ways: Option<String>,
}

impl Node {
    pub fn cache() -> Cache<Self> {
        Cache::new().trim(|node: &mut Self| node.metadata.annotations = None)
    }

    pub fn capacity(&self) -> &Capacity {
        &self.status.capacity
    }

    pub fn matching(labels: &Labels, cx: &Context) -> Result<Vec<Arc<Self>>, Unknown> {
        cx.select(&labels.clone().into_iter().collect()).complete()
    }
}

#[derive(Default, Resource, Serialize, Deserialize)]
#[resource(inherit = core::Pod)]
#[serde(default)]
pub struct Pod {
    metadata: ObjectMeta,
    spec: PodSpec,
    status: PodStatus,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: String,
    containers: Vec<Container>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    ports: Vec<core::ContainerPort>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: String,
    #[serde(rename = "hostIP")]
    host_ip: String,
    /// The API server keeps this equal to the first of `podIPs`.
    #[serde(rename = "podIP")]
    pod_ip: String,
}

const DAEMONS_BY_NODE: Index<Pod> = Index::new("rmd-node", |pod| pod.if_labelled(&pod.spec.node_name));
const DAEMONS_BY_HOST_IP: Index<Pod> = Index::new("rmd-host", |pod| pod.if_labelled(&pod.status.host_ip));

impl Pod {
    fn if_labelled(&self, value: &str) -> Vec<String> {
        let is_daemon = self.labels().get("name").is_some_and(|name| name == "rmd-pod");
        Vec::from_iter((is_daemon && !value.is_empty()).then(|| value.to_owned()))
    }

    fn address(&self) -> Result<SocketAddr, Missing> {
        let unusable = |lack| Missing::NotReady { pod: self.name_any(), lack };
        if self.metadata.deletion_timestamp.is_some() {
            return Err(unusable("is terminating"));
        }
        if self.status.phase != "Running" {
            return Err(unusable("is not running"));
        }
        // Dialling the unspecified address would reach the operator's own host.
        let ip = self.status.pod_ip.parse().ok().filter(|ip: &IpAddr| !ip.to_canonical().is_unspecified());
        let port = self.spec.containers.first().and_then(|container| container.ports.first());
        let port = port.and_then(|port| u16::try_from(port.container_port).ok());
        Ok(SocketAddr::new(
            ip.ok_or_else(|| unusable("has no IP address"))?,
            port.ok_or_else(|| unusable("declares no port in its first container"))?,
        ))
    }
}

/// Why a node has no daemon to call.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Missing {
    #[error("there is no such node")]
    Node,
    #[error("the node has no daemon pod in namespace {namespace}")]
    Pod { namespace: String },
    #[error("daemon pod {pod} {lack}")]
    NotReady { pod: String, lack: &'static str },
}

impl Missing {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Node => "NoNode",
            Self::Pod { .. } => "NoDaemon",
            Self::NotReady { .. } => "DaemonNotReady",
        }
    }
}

#[derive(Clone)]
pub struct Locator {
    /// A pod elsewhere is never taken for a daemon, whatever its name and labels.
    pub namespace: String,
}

impl Locator {
    /// A controller that calls [`find`](Self::find) declares this and [`Node::cache`].
    pub fn pods(&self) -> Cache<Pod> {
        let pods =
            Cache::new().namespaces([&self.namespace]).index(&DAEMONS_BY_NODE).index(&DAEMONS_BY_HOST_IP);
        pods.trim(|pod: &mut Pod| pod.metadata.annotations = None)
    }

    pub fn has_device_plugin(&self, node: &str, cx: &Context) -> Result<bool, Unknown> {
        let pods = cx.lookup(&DAEMONS_BY_NODE, node).complete()?;
        Ok(pods.iter().flat_map(|pod| &pod.spec.containers).any(|it| it.name == "intel-rmd-deviceplugin"))
    }

    /// The reads subscribe, so a daemon that appears, moves or goes wakes the caller.
    pub fn find(&self, node: &str, cx: &Context) -> Result<Result<SocketAddr, Missing>, Unknown> {
        let mut pods = cx.lookup(&DAEMONS_BY_NODE, node).complete()?;
        let named = cx.get_in::<Pod>(&self.namespace, &format!("rmd-{node}"))?;
        pods.extend(named.filter(|pod| pod.spec.node_name.is_empty() || pod.spec.node_name == node));
        if pods.is_empty() {
            let Some(node) = cx.get::<Node>(node)? else { return Ok(Err(Missing::Node)) };
            for known in &node.status.addresses {
                for pod in cx.lookup(&DAEMONS_BY_HOST_IP, &known.address).complete()? {
                    // A machine that registers under a new name leaves a Node with the same addresses behind.
                    if cx.get::<Node>(&pod.spec.node_name)?.is_none() {
                        pods.push(pod);
                    }
                }
            }
        }
        let first_usable = pods.iter().map(|pod| pod.address()).min_by_key(Result::is_err);
        Ok(first_usable.unwrap_or_else(|| Err(Missing::Pod { namespace: self.namespace.clone() })))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_running_pod_with_an_ip_and_a_port_has_an_address() {
        let after = |edit: fn(&mut Pod)| {
            let mut pod: Pod = serde_json::from_value(json!({
                "metadata": {"name": "p"},
                "spec": {"containers": [{"ports": [{"containerPort": 8081}, {"containerPort": 9}]}]},
                "status": {"phase": "Running", "podIP": "::1"},
            }))
            .unwrap();
            edit(&mut pod);
            pod.address().map_or_else(|missing| missing.to_string(), |address| address.to_string())
        };
        assert_eq!(after(|_| ()), "[::1]:8081");
        assert_eq!(after(|pod| pod.status.pod_ip.clear()), "daemon pod p has no IP address");
        assert_eq!(after(|pod| pod.status.pod_ip = "::".into()), "daemon pod p has no IP address");
        assert_eq!(after(|pod| pod.status.phase = "Failed".into()), "daemon pod p is not running");
        assert_eq!(
            after(|pod| pod.spec.containers.insert(0, Container::default())),
            "daemon pod p declares no port in its first container"
        );
    }
}
