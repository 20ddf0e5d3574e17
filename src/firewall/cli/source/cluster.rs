//! Reads the firewall's objects from the API server.

use std::{collections::BTreeMap, fmt::Debug, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, ensure};
use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client, Resource, ResourceExt, api::ListParams};
use serde::de::DeserializeOwned;

use crate::firewall::{
    api::{CONFIG_NAME, Config, Place, Report, ReportSpec},
    merge::FleetNode,
    model::{FieldError, Listed, OrderedPolicy},
    wire::{NodeView, StoredPolicy, StoredSet},
};
use crate::support::kubeconfig::{self, failure};

const TIMEOUT: Duration = Duration::from_secs(30);
/// A NodeState or a set can take more than a megabyte.
const PAGE: u32 = 50;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Forbidden(String);

pub struct Cluster {
    client: Client,
    /// The operator's. Without it, all are searched.
    namespace: Option<String>,
}

/// A cluster's NodeFirewallPolicies.
#[derive(Default)]
pub struct Ordered(pub Vec<StoredPolicy>);

impl Ordered {
    /// The generations that are meant for a node, whether they select it or not, and what is unusual about them.
    pub fn meant_for(&self, place: &Place) -> (Vec<Arc<OrderedPolicy>>, Vec<String>) {
        let (mut policies, mut notes) = (Vec::new(), Vec::new());
        for stored in &self.0 {
            let name = stored.name_any();
            match stored.meant_for(place) {
                Some(Ok(policy)) => policies.push(policy.clone()),
                Some(Err(errors)) => notes.push(format!(
                    "policy {name} is left out, though a node may keep an earlier version: {}",
                    FieldError::summarize(errors).unwrap_or_default()
                )),
                None => {}
            }
        }
        (policies, notes)
    }
}

impl Cluster {
    pub async fn connect(kubeconfig: Option<&Path>, namespace: Option<&str>) -> anyhow::Result<Self> {
        let client = in_time(kubeconfig::client(kubeconfig)).await??;
        Ok(Self { client, namespace: namespace.map(str::to_owned) })
    }

    /// The objects of a kind, or only those of one name, each passed through `keep` as its page arrives. A kind whose
    /// CRD is not installed has none.
    pub async fn list<K, T>(
        api: Api<K>,
        name: Option<&str>,
        mut keep: impl FnMut(K) -> T,
    ) -> anyhow::Result<Vec<T>>
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
    {
        let field_selector = name.map(|name| format!("metadata.name={name}"));
        let (mut params, mut kept) =
            (ListParams { field_selector, ..ListParams::default().limit(PAGE) }, Vec::new());
        loop {
            let page = match in_time(api.list(&params)).await? {
                Err(kube::Error::Api(status)) if status.code == 404 => return Ok(kept),
                answer => {
                    answer.map_err(refusal).with_context(|| format!("cannot list {}", K::plural(&())))?
                }
            };
            kept.extend(page.items.into_iter().map(&mut keep));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(kept);
            }
        }
    }

    pub fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    /// In the operator's namespace.
    pub fn own<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        self.namespace
            .as_ref()
            .map_or_else(|| self.all(), |namespace| Api::namespaced(self.client.clone(), namespace))
    }

    pub async fn ordered(&self) -> anyhow::Result<Ordered> {
        let mut policies = Self::list(self.all::<StoredPolicy>(), None, |policy| policy).await?;
        policies.retain(|policy| !policy.is_deleted());
        Ok(Ordered(policies))
    }

    /// The valid ones.
    pub async fn sets(&self) -> anyhow::Result<BTreeMap<String, Listed>> {
        let sets = Self::list(self.all(), None, |set: StoredSet| Some((set.name_any(), set.listed.ok()?)));
        Ok(sets.await?.into_iter().flatten().collect())
    }

    pub async fn nodes(&self) -> anyhow::Result<BTreeMap<String, Arc<FleetNode>>> {
        let nodes =
            Self::list(self.all(), None, |node: NodeView| (node.name_any(), FleetNode::from(&node).into()));
        Ok(nodes.await?.into_iter().collect())
    }

    pub async fn node(&self, name: &str) -> anyhow::Result<FleetNode> {
        let node = in_time(self.all::<NodeView>().get_opt(name)).await?.map_err(refusal)?;
        Ok(FleetNode::from(&node.with_context(|| format!("the cluster has no node {name}"))?))
    }

    /// By node: all, or that of one.
    pub async fn reports(&self, node: Option<&str>) -> anyhow::Result<BTreeMap<String, ReportSpec>> {
        by_node(
            Self::list(self.own(), node, |report: Report| (report.name_any(), report.spec)).await?,
            "report",
        )
    }

    /// Whether the Config in the namespace of some NodeState sets `filterOtherProtocols`.
    pub async fn filters_other_protocols_in(&self, namespace: &str) -> anyhow::Result<bool> {
        let configs = Api::<Config>::namespaced(self.client.clone(), namespace);
        let config = in_time(configs.get_opt(CONFIG_NAME))
            .await?
            .map_err(failure)
            .context("cannot read the Config")?;
        Ok(config.is_some_and(|config| config.spec.filter_other_protocols == Some(true)))
    }

    /// The same for the operator's namespace.
    pub async fn filters_other_protocols(&self) -> anyhow::Result<bool> {
        let filters = |config: Config| config.spec.filter_other_protocols == Some(true);
        let all = Self::list(self.own(), Some(CONFIG_NAME), filters).await?;
        ensure!(
            all.iter().all(|it| *it == all[0]),
            "several namespaces have a Config: choose one with --namespace"
        );
        Ok(all.contains(&true))
    }
}

/// Fails if a node has two.
pub fn by_node<T>(objects: Vec<(String, T)>, kind: &str) -> anyhow::Result<BTreeMap<String, T>> {
    let mut by_node = BTreeMap::new();
    for (node, object) in objects {
        let is_new = by_node.insert(node.clone(), object).is_none();
        ensure!(is_new, "{node} has a {kind} in several namespaces: choose one with --namespace");
    }
    Ok(by_node)
}

async fn in_time<T>(request: impl Future<Output = T>) -> anyhow::Result<T> {
    tokio::time::timeout(TIMEOUT, request)
        .await
        .map_err(|_| anyhow!("the API server did not answer within {TIMEOUT:?}"))
}

fn refusal(error: kube::Error) -> anyhow::Error {
    match &error {
        kube::Error::Api(status) if status.code == 403 => Forbidden(failure(error).to_string()).into(),
        _ => failure(error),
    }
}
