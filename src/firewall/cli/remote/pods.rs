//! Finds the agents' pods.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Result, anyhow, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams},
};
use serde_json::Value;

use crate::{
    firewall::operator::daemon_set::POD_LABELS,
    support::{kubeconfig::failure, names::is_object_name, quote::quoted},
};

pub const CONTAINER: &str = "agent";
const PAGE: u32 = 250;

/// Where the DaemonSet's controller names the node of a pod that is not scheduled yet.
const INTENDED_NODE: &str = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms/0/matchFields/0/values/0";

#[derive(Clone, Debug)]
pub struct Agent {
    pub node: Arc<str>,
    pub namespace: String,
    pub pod: String,
    pub health: Health,
}

/// Best first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Ready,
    /// It may answer all the same, as when it cannot load its programs.
    Unready,
    /// With the reason.
    NotRunning(String),
    NoPod,
}

impl Agent {
    fn of(pod: &DynamicObject) -> Option<Self> {
        let text = |path| pod.data.pointer(path).and_then(Value::as_str);
        let item =
            |list, key, value: &str| pod.data["status"][list].as_array()?.iter().find(|it| it[key] == value);
        let state = item("containerStatuses", "name", CONTAINER).map(|it| &it["state"]);
        let stopped =
            state.and_then(|it| it["waiting"]["reason"].as_str().or(it["terminated"]["reason"].as_str()));
        let is_ready = item("conditions", "type", "Ready").is_some_and(|it| it["status"] == "True");
        let health = match stopped.or(text("/status/phase").filter(|phase| *phase != "Running")) {
            Some(reason) => Health::NotRunning(reason.into()),
            None if is_ready && pod.metadata.deletion_timestamp.is_none() => Health::Ready,
            None => Health::Unready,
        };
        let node = text("/spec/nodeName").or_else(|| text(INTENDED_NODE))?.into();
        Some(Self { node, namespace: pod.namespace()?, pod: pod.name_any(), health })
    }
}

/// One agent for each of the nodes, or with none given for every node that has one. Those likely to hang come last.
pub async fn find(client: &Client, namespace: Option<&str>, nodes: &[String]) -> Result<Vec<Agent>> {
    for node in nodes {
        ensure!(is_object_name(node), "{} cannot be the name of a node", quoted(node));
    }
    let mut found = list(client, namespace).await?;
    // Anyone can give a pod these labels in a namespace of their own.
    let namespaces = Vec::from_iter(BTreeSet::from_iter(found.iter().map(|it| &*it.namespace)));
    ensure!(
        namespaces.len() < 2,
        "there are agents in {}; choose with --namespace",
        namespaces.join(" and ")
    );
    let place = namespace.map(|name| format!(" in namespace {name}")).unwrap_or_default();
    ensure!(!found.is_empty(), "found no agent pods{place}; an IngressNodeFirewallConfig starts them");

    found.retain(|it| nodes.is_empty() || nodes.iter().any(|node| **node == *it.node));
    let absent = |node: &String| Agent {
        node: node.as_str().into(),
        namespace: String::new(),
        pod: String::new(),
        health: Health::NoPod,
    };
    found.extend(nodes.iter().map(absent));
    found.sort_by(|a, b| (&a.health, &a.node).cmp(&(&b.health, &b.node)));
    let mut seen = BTreeSet::new();
    found.retain(|it| seen.insert(it.node.clone()));
    Ok(found)
}

async fn list(client: &Client, namespace: Option<&str>) -> Result<Vec<Agent>> {
    let kind = ApiResource::erase::<Pod>(&());
    let pods: Api<DynamicObject> = match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &kind),
        None => Api::all_with(client.clone(), &kind),
    };
    let explain = |error| match error {
        kube::Error::Api(status) if status.code == 403 && namespace.is_none() => {
            anyhow!("{}; give the agents' namespace with --namespace", status.message)
        }
        error => failure(error),
    };
    let labels = POD_LABELS.map(|(key, value)| format!("{key}={value}")).join(",");
    let (mut query, mut found) = (ListParams::default().labels(&labels).limit(PAGE), Vec::new());
    loop {
        let page = pods.list(&query).await.map_err(explain)?;
        found.extend(page.items.iter().filter_map(Agent::of));
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => query = query.continue_token(&token),
            None => return Ok(found),
        }
    }
}
