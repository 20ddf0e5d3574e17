//! An API server and an OVN for the real operator to work between. With no kubelet, pods never run.

use std::collections::BTreeMap;
use std::path::PathBuf;

use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::{DeleteParams, ListParams};
use kube::{Api, Client, ResourceExt};
use kubecast_actors::testing::{ApiServer, eventually, until};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::central::Central;
use crate::support::{Daemon, Kubectl, Shared, Turn, unshared_server};

pub const REQUEST: &str = "k8s.plugin.opnfv.org/nfn-network";
pub const REPLY: &str = "k8s.plugin.opnfv.org/ovnInterfaces";

/// A reply as the CNI plugin decodes it, which fails on any value that is not a string.
pub type Reply = Vec<BTreeMap<String, String>>;

pub struct World {
    pub ovn: Central,
    pub kubectl: Kubectl,
    /// In the namespace `default`.
    pub pods: Api<Pod>,
    pub client: Client,
    pub server: Turn,
}

impl World {
    /// On a server of its own.
    pub async fn start(controllers: &str) -> Option<Self> {
        let world = Self::on(Central::start()?, unshared_server().await);
        world.kubectl.install_crds(controllers).await;
        Some(world)
    }

    /// A new OVN, and a turn on the server that most tests share.
    pub async fn shared() -> Option<Self> {
        static SERVER: Shared<Mutex<ApiServer>> = Shared::new();
        let left_over = [
            "/apis/k8s.plugin.opnfv.org/v1alpha1/networks",
            "/apis/k8s.plugin.opnfv.org/v1alpha1/providernetworks",
            "/apis/coordination.k8s.io/v1/namespaces/default/leases",
            "/api/v1/pods",
            "/api/v1/nodes",
            "/api/v1/events",
        ];
        let server =
            SERVER.turn(async |server| server.install_crds(kubecast::ovn::crds()).await, &left_over).await;
        Some(Self::on(Central::start()?, server))
    }

    fn on(ovn: Central, server: Turn) -> Self {
        let (kubectl, client) = (Kubectl::new(&server), server.client());
        Self { ovn, kubectl, pods: Api::namespaced(client.clone(), "default"), client, server }
    }

    /// A kubeconfig that allows only what the operator asks for with these arguments.
    pub async fn account(&self, arguments: &[&str]) -> PathBuf {
        self.server.namespace("kubecast").await;
        Daemon::account(&self.server, "operator", &[arguments, &[&self.database_flag()]].concat()).await
    }

    pub fn operator(&self, kubeconfig: &std::path::Path, arguments: &[&str]) -> Daemon {
        Daemon::operator(kubeconfig, &[arguments, &[&self.database_flag()]].concat())
    }

    fn database_flag(&self) -> String {
        format!("--ovn-nb={}", self.ovn.address())
    }

    /// Runs kubectl with the words of `command`.
    pub async fn kubectl(&self, command: &str) -> String {
        self.kubectl.run(&command.split(' ').collect::<Vec<_>>()).await.ok()
    }

    pub async fn apply(&self, object: &Value) {
        self.kubectl.apply(&object.to_string()).await.ok();
    }

    pub async fn create(&self, pod: &Pod) -> Pod {
        self.pods.create(&Default::default(), pod).await.unwrap()
    }

    pub async fn delete(&self, pod: &str) {
        self.pods.delete(pod, &DeleteParams::default().grace_period(0)).await.unwrap();
    }

    pub async fn reply(&self, pod: &str) -> Reply {
        eventually(&format!("pod {pod} has a reply"), async || reply_of(&self.pods.get(pod).await.unwrap()))
            .await
    }

    /// The reply of each pod that has one.
    pub async fn replies(&self) -> BTreeMap<String, Reply> {
        let pods = self.pods.list_metadata(&Default::default()).await.unwrap();
        pods.iter().filter_map(|pod| Some((pod.name_any(), reply_of(pod)?))).collect()
    }

    /// Waits until the pod ports are exactly those that the pods' replies describe, with the same addresses.
    pub async fn ports_match_replies(&self) {
        until("the ports are those of the replies", async || {
            let mut expected = BTreeMap::new();
            for (pod, reply) in self.replies().await {
                for entry in reply {
                    let port = format!("default_{pod}_{}", entry["interface"]).replace("_*", "");
                    expected.insert(port, format!("{} {}", entry["mac_address"], ip(&entry)));
                }
            }
            self.ovn.pod_ports() == expected
        })
        .await;
    }

    /// Waits for a Warning about the object called `name`, and returns its note.
    pub async fn warning(&self, name: &str, reason: &str) -> String {
        let events = Api::<Event>::all(self.client.clone());
        let filter =
            ListParams::default().fields(&format!("involvedObject.name={name},reason={reason},type=Warning"));
        let note = async || events.list(&filter).await.unwrap().items.pop()?.message;
        eventually(&format!("{name} has a {reason} Event"), note).await
    }

    /// Waits for a network's state and the reason of its Ready condition, and returns that one's message.
    pub async fn state(&self, object: &str, expected: &str) -> String {
        let template = "{.status.state}/{.status.conditions[0].reason}/{.status.conditions[0].message}";
        eventually(&format!("{object} is {expected}"), async || {
            let status = self.kubectl(&format!("get {object} -o jsonpath={template}")).await;
            Some(status.strip_prefix(expected)?.strip_prefix('/')?.to_owned())
        })
        .await
    }
}

pub fn reply_of(pod: &impl ResourceExt) -> Option<Reply> {
    pod.annotations().get(REPLY).map(|text| serde_json::from_str(text).unwrap())
}

pub fn ip(entry: &BTreeMap<String, String>) -> &str {
    entry["ip_address"].split_once('/').unwrap().0
}

/// A request for `net0`, `net1` and so on, on these networks.
pub fn asking_for(networks: &[&str]) -> Value {
    let entry = |(index, network)| json!({"name": network, "interface": format!("net{index}")});
    let entries: Value = networks.iter().enumerate().map(entry).collect();
    json!({REQUEST: json!({"type": "ovn4nfv", "interface": entries}).to_string()})
}

pub fn pod(name: &str, annotations: Value, mut spec: Value) -> Pod {
    spec["containers"] = json!([{"name": "main", "image": "none"}]);
    serde_json::from_value(json!({"metadata": {"name": name, "annotations": annotations}, "spec": spec}))
        .unwrap()
}

pub fn network(name: &str, subnet: &str) -> Value {
    let spec = json!({"cniType": "ovn4nfv", "ipv4Subnets": [{"name": "first", "subnet": subnet}]});
    json!({"apiVersion": "k8s.plugin.opnfv.org/v1alpha1", "kind": "Network", "metadata": {"name": name}, "spec": spec})
}

pub fn node(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}})
}
