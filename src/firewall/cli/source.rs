//! Where `explain` gets a node's rules from: files, or the cluster.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, bail, ensure};
use kube::{Api, ResourceExt, api::ListParams};

use super::files::Manifests;
use crate::firewall::{
    api::{CONFIG_NAME, Config, Enforcement, NodeState},
    merge::merge,
    model::{Labels, NodeRules, Policy},
};
use crate::support::{
    kubeconfig::{self, failure},
    names::is_object_name,
};

const TIMEOUT: Duration = Duration::from_secs(30);

/// The arguments that choose the rules.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Whose rules")]
pub struct Source {
    /// Read manifests, folders of them, or - for standard input, and not the cluster
    #[arg(short = 'f', long = "filename", value_name = "FILE", num_args = 1..)]
    files: Vec<PathBuf>,
    /// The node. With files, they must hold its Node or its NodeState
    #[arg(long, required_unless_present = "files")]
    node: Option<String>,
    /// With files: a label of the node, which decides which policies apply [default: all policies]
    #[arg(long, value_name = "KEY=VALUE", value_parser = label, conflicts_with = "node")]
    node_label: Vec<(String, String)>,
    /// The operator's namespace [default: search all]
    #[arg(short, long, conflicts_with = "files")]
    namespace: Option<String>,
    /// The cluster's kubeconfig [default: as kubectl]
    #[arg(long, value_name = "FILE", conflicts_with = "files")]
    kubeconfig: Option<PathBuf>,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("expected KEY=VALUE")
}

/// A node's rules, and what a reader should know about them.
#[derive(Default)]
pub struct Loaded {
    pub rules: NodeRules,
    pub filter_other_protocols: bool,
    pub notes: Vec<String>,
    /// The agent's report, where the rules come from a NodeState.
    pub enforcement: Option<Enforcement>,
}

impl Loaded {
    fn from_state(state: &NodeState) -> Self {
        let (rules, problems) = NodeRules::from_node_state(state);
        let status = state.status.clone().unwrap_or_default();
        let mut notes: Vec<_> = problems.iter().map(|problem| format!("left out: {problem}")).collect();
        notes.extend(status.sync_error_message);
        if status.enforcement.as_ref().and_then(|report| report.digest.as_ref()) != Some(&rules.digest()) {
            notes.push("the node's agent has not reported these rules as installed".to_owned());
            notes.extend(status.enforcement.as_ref().and_then(|report| report.message.clone()));
        }
        Self { rules, notes, enforcement: status.enforcement, filter_other_protocols: false }
    }

    fn configured_by(self, config: Option<&Config>) -> Self {
        let filter_other_protocols =
            config.is_some_and(|config| config.spec.filter_other_protocols == Some(true));
        Self { filter_other_protocols, ..self }
    }
}

impl Source {
    pub async fn load(&self) -> anyhow::Result<Loaded> {
        match &self.node {
            Some(node) if self.files.is_empty() => tokio::time::timeout(TIMEOUT, self.ask_cluster(node))
                .await
                .with_context(|| format!("the API server did not answer within {TIMEOUT:?}"))?,
            _ => self.read_files(),
        }
    }

    fn read_files(&self) -> anyhow::Result<Loaded> {
        let manifests = Manifests::read(&self.files);
        let policies: Vec<_> =
            manifests.policies.iter().map(|(_, firewall)| Policy::read(firewall)).collect();
        let invalid = (manifests.policies.iter().zip(&policies))
            .flat_map(|((origin, _), policy)| policy.errors.iter().map(|error| origin.remark(error)));
        let errors: Vec<_> =
            manifests.errors.iter().cloned().chain(invalid).map(|error| error.to_string()).collect();
        ensure!(errors.is_empty(), errors.join("\n"));

        let wanted = |state: &&NodeState| self.node.is_none() || state.metadata.name == self.node;
        let states: Vec<_> = manifests.node_states.iter().filter(wanted).collect();
        let loaded = match states[..] {
            _ if !policies.is_empty() => self.merge(&policies, &manifests)?,
            [state] => Loaded::from_state(state),
            [] => bail!("the files hold no IngressNodeFirewall, and no NodeState for the node"),
            _ => bail!("the files hold several NodeStates: choose one with --node"),
        };
        Ok(loaded.configured_by(manifests.configs.iter().find(|config| config.name_any() == CONFIG_NAME)))
    }

    fn merge(&self, policies: &[Policy], manifests: &Manifests) -> anyhow::Result<Loaded> {
        let labels: Option<Labels> = match &self.node {
            Some(node) => {
                let found = manifests.nodes.get(node);
                Some(
                    found
                        .with_context(|| {
                            format!("the files hold no Node {node}: add it, or use --node-label")
                        })?
                        .labels
                        .clone(),
                )
            }
            None => (!self.node_label.is_empty()).then(|| self.node_label.iter().cloned().collect()),
        };
        let mut notes = Vec::new();
        if labels.is_none() && policies.iter().any(|policy| policy.selector != policies[0].selector) {
            notes.push(
                "the policies have different selectors, and all were applied; choose with --node-label"
                    .to_owned(),
            );
        }
        let applies = |policy: &&Policy| labels.as_ref().is_none_or(|labels| policy.selects(labels));
        let merged = merge(&policies.iter().filter(applies).collect::<Vec<_>>(), None)?;
        notes.extend(merged.warnings());
        Ok(Loaded { rules: merged.rules, notes, ..Loaded::default() })
    }

    async fn ask_cluster(&self, node: &str) -> anyhow::Result<Loaded> {
        ensure!(is_object_name(node), "{node:?} is not a node's name");
        let client = kubeconfig::client(self.kubeconfig.as_deref()).await?;
        let states: Api<NodeState> = match &self.namespace {
            Some(namespace) => Api::namespaced(client.clone(), namespace),
            None => Api::all(client.clone()),
        };
        let by_name = ListParams::default().fields(&format!("metadata.name={node}"));
        let state = match &states
            .list(&by_name)
            .await
            .map_err(failure)
            .context("cannot list NodeStates")?
            .items[..]
        {
            [state] => state.clone(),
            [] => {
                let exists = Api::<k8s_openapi::api::core::v1::Node>::all(client)
                    .get_metadata_opt(node)
                    .await
                    .map_err(failure)?;
                ensure!(exists.is_some(), "the cluster has no node {node}");
                return Ok(Loaded { notes: vec![format!("{node} has no NodeState")], ..Loaded::default() });
            }
            _ => bail!("{node} has a NodeState in several namespaces: choose one with --namespace"),
        };
        let configs = Api::<Config>::namespaced(client, &state.namespace().unwrap_or_default());
        let config = configs.get_opt(CONFIG_NAME).await.map_err(failure).context("cannot read the Config")?;
        Ok(Loaded::from_state(&state).configured_by(config.as_ref()))
    }
}
