//! The API server as an administrator sees it, past the proxies. Any request can fail.

use std::collections::BTreeMap;

use http::{Method, Request, header::CONTENT_TYPE};
use kube::{Client, Result};
use kubecast_actors::testing::ApiServer;
use serde_json::{Value, json};

use crate::agent::world::{API_VERSION as FIREWALL, NAMESPACE};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub name: &'static str,
    version: &'static str,
    plural: &'static str,
    namespace: Option<&'static str>,
}

/// The namespace of users' pods, UPFs and workloads, which is deleted at times.
pub const TENANT: &str = "tenant";

const fn namespaced(version: &'static str, name: &'static str, plural: &'static str) -> Kind {
    Kind { name, version, plural, namespace: Some(NAMESPACE) }
}

const fn tenants(version: &'static str, name: &'static str, plural: &'static str) -> Kind {
    Kind { name, version, plural, namespace: Some(TENANT) }
}

const fn global(version: &'static str, name: &'static str, plural: &'static str) -> Kind {
    Kind { name, version, plural, namespace: None }
}

const KUBECAST: &str = "kubecast.io/v1alpha1";
const OVN: &str = "k8s.plugin.opnfv.org/v1alpha1";
const NEPHIO: &str = "workload.nephio.org/v1alpha1";
const CALICO: &str = "projectcalico.org/v3";
const INTEL: &str = "intel.com/v1alpha1";

pub const NODE: Kind = global("v1", "Node", "nodes");
pub const NAMESPACES: Kind = global("v1", "Namespace", "namespaces");
pub const CRD: Kind =
    global("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
pub const ACCOUNT: Kind = namespaced("v1", "ServiceAccount", "serviceaccounts");
pub const DAEMON_POD: Kind = namespaced("v1", "Pod", "pods");
pub const POD: Kind = tenants("v1", "Pod", "pods");
pub const CONFIG_MAP: Kind = tenants("v1", "ConfigMap", "configmaps");
pub const DEPLOYMENT: Kind = tenants("apps/v1", "Deployment", "deployments");
pub const DAEMON_SET: Kind = namespaced("apps/v1", "DaemonSet", "daemonsets");
pub const JOB: Kind = namespaced("batch/v1", "Job", "jobs");
pub const LEASE: Kind = namespaced("coordination.k8s.io/v1", "Lease", "leases");
pub const POLICY: Kind = global(FIREWALL, "IngressNodeFirewall", "ingressnodefirewalls");
pub const NODE_STATE: Kind =
    namespaced(FIREWALL, "IngressNodeFirewallNodeState", "ingressnodefirewallnodestates");
pub const FIREWALL_CONFIG: Kind =
    namespaced(FIREWALL, "IngressNodeFirewallConfig", "ingressnodefirewallconfigs");
pub const ORDERED_POLICY: Kind = global(KUBECAST, "NodeFirewallPolicy", "nodefirewallpolicies");
pub const ADDRESS_SET: Kind = global(KUBECAST, "AddressSet", "addresssets");
pub const NETWORK: Kind = namespaced(OVN, "Network", "networks");
pub const PROVIDER_NETWORK: Kind = namespaced(OVN, "ProviderNetwork", "providernetworks");
pub const NF: Kind = tenants(NEPHIO, "NFDeployment", "nfdeployments");
pub const UPF: Kind = tenants(NEPHIO, "UPFDeployment", "upfdeployments");
pub const ATTACHMENT: Kind =
    tenants("k8s.cni.cncf.io/v1", "NetworkAttachmentDefinition", "network-attachment-definitions");
pub const RACKS: Kind = namespaced("topology.cninanny.sap.cc/v1alpha1", "LabelDiscovery", "labeldiscoveries");
pub const ROUTERS: Kind =
    namespaced("bgp.cninanny.sap.cc/v1alpha1", "BgpPeerDiscovery", "bgppeerdiscoveries");
pub const PEER: Kind = global(CALICO, "BGPPeer", "bgppeers");
pub const HOST_ENDPOINT: Kind = global(CALICO, "HostEndpoint", "hostendpoints");
pub const RMD_CONFIG: Kind = namespaced(INTEL, "RmdConfig", "rmdconfigs");
pub const RMD_STATE: Kind = namespaced(INTEL, "RmdNodeState", "rmdnodestates");
pub const WORKLOAD: Kind = tenants(INTEL, "RmdWorkload", "rmdworkloads");

impl Kind {
    pub fn crd(self) -> String {
        format!("{}.{}", self.plural, self.version.split_once('/').unwrap().0)
    }

    pub fn path(self) -> String {
        let root = if self.version == "v1" { "api" } else { "apis" };
        let scope = self.namespace.map(|it| format!("namespaces/{it}/")).unwrap_or_default();
        format!("/{root}/{}/{scope}{}", self.version, self.plural)
    }
}

/// The objects of one kind, by name.
pub type Objects = BTreeMap<String, Value>;

pub struct Api(Client);

impl Api {
    pub fn new(server: &ApiServer) -> Self {
        let mut config = server.config();
        config.default_retry = false;
        Self(config.try_into().unwrap())
    }

    pub async fn list(&self, kind: Kind) -> Result<Objects> {
        let list = self.send(Method::GET, kind.path(), &Value::Null).await?;
        Ok(items(&list["items"]).map(|it| (text(&it["metadata"]["name"]).to_owned(), it.clone())).collect())
    }

    /// Writes the status too, if there is one.
    pub async fn apply(&self, kind: Kind, name: &str, mut object: Value) -> Result<()> {
        (object["apiVersion"], object["kind"]) = (json!(kind.version), json!(kind.name));
        object["metadata"]["name"] = json!(name);
        for part in std::iter::once("").chain(object.get("status").map(|_| "/status")) {
            let path = format!("{}/{name}{part}?fieldManager=user&force=true", kind.path());
            self.send(Method::PATCH, path, &object).await?;
        }
        Ok(())
    }

    /// Returns whether the object is now gone. `preconditions` can be null.
    pub async fn delete(&self, kind: Kind, name: &str, preconditions: Value) -> Result<bool> {
        let path = format!("{}/{name}", kind.path());
        let options = json!({"gracePeriodSeconds": 0, "propagationPolicy": "Background", "preconditions": preconditions});
        let delete_and_look = async {
            self.send(Method::DELETE, path.clone(), &options).await?;
            self.send(Method::GET, path, &Value::Null).await
        };
        match delete_and_look.await {
            // A server that is starting also says 404 of whole kinds, but names no object.
            Err(kube::Error::Api(status)) if status.code == 404 && status.message.contains(name) => Ok(true),
            answer => answer.map(|_| false),
        }
    }

    pub async fn send(&self, method: Method, path: String, body: &Value) -> Result<Value> {
        let format =
            if method == Method::PATCH { "application/apply-patch+yaml" } else { "application/json" };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, format);
        self.0.request(request.body(body).unwrap()).await
    }
}

/// Empty unless it is a string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Empty unless it is an array.
pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Empty unless it is an object.
pub fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}
