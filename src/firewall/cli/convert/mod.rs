//! `kubecast firewall convert`: IngressNodeFirewalls as NodeFirewallPolicies and AddressSets with the same verdicts.
//!
//! Policies are grouped into `pools` by selector. A `plan` says which pools, alone or together, need a `draft` of ordered
//! rules. `objects` names and ranks those, and gives them out only once `verify` has found no difference.

mod draft;
mod objects;
mod plan;
mod pools;
#[cfg(test)]
mod tests;
mod verify;

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::ensure;
use kube::ResourceExt;
use serde::Serialize;
use serde_json::json;

use super::{files::Depth, source::read_valid};
use crate::firewall::{
    api::{AddressSet, CONFIG_NAME, NodePolicy},
    model::{Match, Policy},
};

/// The arguments of `convert`.
#[derive(Debug, clap::Args)]
pub struct Convert {
    /// Manifests, folders of them, or - for standard input: all of a cluster's IngressNodeFirewalls, and its Config
    #[arg(short = 'f', long = "filename", value_name = "FILE", num_args = 1.., required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    depth: Depth,
    /// Print only the AddressSets, to apply them ahead of the policies
    #[arg(long)]
    sets_only: bool,
    /// The form of the manifests
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Yaml,
    Json,
}

/// Unlike a JSON value, it keeps the fields in the order in which people write them.
#[derive(Serialize)]
#[serde(untagged)]
enum Item<'a> {
    Set(&'a AddressSet),
    Policy(&'a NodePolicy),
}

impl Convert {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let manifests = read_valid(&self.files, self.depth)?;
        ensure!(!manifests.policies.is_empty(), "the files hold no IngressNodeFirewall");
        let fleet = manifests.fleet();
        let firewalls = Vec::from_iter(manifests.policies.iter().map(|(_, firewall)| firewall));
        let nodes = Vec::from_iter(fleet.nodes.values().map(|node| node.labels.clone()));
        let objects = objects::convert(&firewalls, &nodes, fleet.filter_other_protocols)?;
        for name in objects.policies.iter().map(ResourceExt::name_any) {
            let is_taken = fleet.ordered.iter().any(|policy| **policy.name() == name);
            ensure!(
                !is_taken,
                "the files already hold a NodeFirewallPolicy {name}, which the result would replace"
            );
        }

        let has_config = manifests.configs.iter().any(|config| config.name_any() == CONFIG_NAME);
        let has_catch_all = |policy: &Policy| {
            policy.entries.iter().flat_map(|it| &it.rules).any(|it| it.matcher == Match::Any)
        };
        let notes = [
            (!has_config && fleet.policies.iter().any(|policy| has_catch_all(policy)))
                .then_some("the files hold no Config, so filterOtherProtocols is taken to be false"),
            (!nodes.is_empty())
                .then_some("selectors that meet on none of the files' Nodes are taken never to meet"),
            (!fleet.ordered.is_empty())
                .then_some("the files' NodeFirewallPolicies were not considered; see to those with `diff`"),
        ];
        notes.into_iter().flatten().for_each(|note| eprintln!("note: {note}"));

        // Sets come first, so that no policy is ever applied without them.
        let sets = objects.sets.iter().map(Item::Set);
        let items =
            Vec::from_iter(sets.chain(objects.policies.iter().filter(|_| !self.sets_only).map(Item::Policy)));
        Ok(io::stdout().write_all(self.output.text(&items)?.as_bytes())?)
    }
}

impl Format {
    fn text(self, items: &[Item<'_>]) -> anyhow::Result<String> {
        match self {
            Self::Json => {
                Ok(format!("{:#}\n", json!({ "apiVersion": "v1", "kind": "List", "items": items })))
            }
            Self::Yaml => {
                items.iter().map(|item| Ok(format!("---\n{}", serde_saphyr::to_string(item)?))).collect()
            }
        }
    }
}
