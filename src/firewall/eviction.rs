//! What the daemons do when they are stopped because their namespace is being deleted.
//!
//! That stops the operator and the agents at once, so the usual teardown cannot happen, and none of them comes back.
//! Each agent opens its own node, and the finalizers are let go, or the namespace would never disappear.

use std::{fmt::Debug, time::Duration};

use anyhow::Result;
use k8s_openapi::{
    NamespaceResourceScope,
    api::{core::v1::Namespace, events::v1::Event, rbac::v1::PolicyRule},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::api::{AGENT_FINALIZER, CONFIG_NAME, Config, NodeState, TEARDOWN_FINALIZER};

/// An agent that gets no answer leaves its rules in force, as on any other stop.
const TIMEOUT: Duration = Duration::from_secs(3);

/// For the whole cluster, since the namespace's own roles may be the first to go.
pub fn rule() -> PolicyRule {
    PolicyRule {
        api_groups: Some(vec![String::new()]),
        resources: Some(vec!["namespaces".into()]),
        verbs: vec!["get".into()],
        ..PolicyRule::default()
    }
}

pub struct Eviction {
    client: Client,
    namespace: String,
}

impl Eviction {
    /// `None` unless the API server says that the namespace is being deleted.
    pub async fn detect(client: impl Future<Output = Result<Client>>, namespace: &str) -> Option<Self> {
        let ask = async {
            let client = client.await.ok()?;
            let found = Api::<Namespace>::all(client.clone()).get_metadata(namespace).await.ok()?;
            found.metadata.deletion_timestamp.map(|_| Self { client, namespace: namespace.to_owned() })
        };
        let eviction = tokio::time::timeout(TIMEOUT, ask).await.ok()??;
        tracing::warn!("namespace {namespace} is being deleted, and the firewall with it");
        Some(eviction)
    }

    /// The operator's part. It covers the NodeStates of agents that are down.
    pub async fn release_all(&self) -> Result<()> {
        self.release::<Config>(Some(CONFIG_NAME), TEARDOWN_FINALIZER).await?;
        self.release::<NodeState>(None, AGENT_FINALIZER).await
    }

    /// Records the Event on the Node, since a namespace that is being deleted takes none.
    pub(super) async fn announce_open(&self, node: &str) {
        let record = async {
            let event = serde_json::from_value(json!({
                "metadata": {"generateName": "kubecast-"},
                // The kubelet, too, gives the name as the UID.
                "regarding": {"apiVersion": "v1", "kind": "Node", "name": node, "uid": node},
                "type": "Warning", "reason": "RulesRemoved", "action": "Leave",
                "note": format!("namespace {} is being deleted, so this node is now open", self.namespace),
                "reportingController": "firewall-agent", "reportingInstance": "kubecast",
                "eventTime": MicroTime(Timestamp::now()),
            }))?;
            let events = Api::<Event>::namespaced(self.client.clone(), "default");
            anyhow::Ok(tokio::time::timeout(TIMEOUT, events.create(&Default::default(), &event)).await??)
        };
        if let Err(error) = record.await {
            tracing::warn!("this node is now open, and no Event says so: {error:#}");
        }
    }

    pub(super) async fn release_node_state(&self, node: &str) -> Result<()> {
        self.release::<NodeState>(Some(node), AGENT_FINALIZER).await
    }

    async fn release<K>(&self, name: Option<&str>, finalizer: &str) -> Result<()>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned,
    {
        let api = Api::<K>::namespaced(self.client.clone(), &self.namespace);
        let filter =
            ListParams { field_selector: name.map(|it| format!("metadata.name={it}")), ..Default::default() };
        for object in api.list_metadata(&filter).await? {
            let Some(place) = object.finalizers().iter().position(|it| it == finalizer) else { continue };
            let path = format!("/metadata/finalizers/{place}");
            let patch =
                json!([{"op": "test", "path": path, "value": finalizer}, {"op": "remove", "path": path}]);
            let patch = Patch::<()>::Json(serde_json::from_value(patch)?);
            match api.patch_metadata(&object.name_any(), &PatchParams::default(), &patch).await {
                // Another daemon was first.
                Err(kube::Error::Api(status)) if matches!(status.code, 404 | 422) => {}
                patched => drop(patched?),
            }
        }
        Ok(())
    }
}
