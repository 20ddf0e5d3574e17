//! `kubecast firewall diff`: the traffic that a change of policies opens and closes.

mod compare;
mod report;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use anyhow::ensure;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use self::compare::{Side, compare};
use super::{
    Output,
    files::{Depth, Manifests},
    source::{Cluster, Ordered, read_valid},
};
use crate::firewall::{
    api::{CONFIG_NAME, Firewall},
    merge::Fleet,
    model::Policy,
};
use crate::support::exit::Exit;

/// The arguments of `diff`.
#[derive(Debug, clap::Args)]
pub struct Diff {
    /// The new manifests, folders of them, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE", num_args = 1.., required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    depth: Depth,
    /// The old manifests, all of which the new ones replace [default: the cluster, with the new ones applied over it]
    #[arg(long, value_name = "FILE", num_args = 1..)]
    from: Vec<PathBuf>,
    /// Take the cluster's policies that are not in the files to be deleted
    #[arg(long, conflicts_with = "from")]
    prune: bool,
    /// The form of the report
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,
    /// The operator's namespace [default: search all]
    #[arg(short, long, conflicts_with = "from")]
    namespace: Option<String>,
    /// The cluster's kubeconfig [default: as kubectl]
    #[arg(long, value_name = "FILE", conflicts_with = "from")]
    kubeconfig: Option<PathBuf>,
}

/// By node, the interfaces of the policies that name none.
type MainInterfaces = BTreeMap<String, Vec<String>>;

impl Diff {
    /// As `kubectl diff` does, it ends with 1 if there are differences, and with more if it fails.
    pub(super) async fn run(self) -> anyhow::Result<()> {
        match self.print().await {
            Ok(report) if report.groups.is_empty() => Ok(()),
            Ok(_) => Err(Exit::Differs.into()),
            Err(error) => Err(Exit::Trouble(error).into()),
        }
    }

    async fn print(&self) -> anyhow::Result<report::Report> {
        let from_input = self.files.iter().chain(&self.from).filter(|path| path.as_os_str() == "-").count();
        ensure!(from_input < 2, "standard input can be read only once");
        let new = read_valid(&self.files, self.depth)?;
        let (sides, main) = if self.from.is_empty() {
            self.against_cluster(&new).await?
        } else {
            (between_files(&read_valid(&self.from, self.depth)?, &new)?, MainInterfaces::new())
        };
        let report = compare(sides, &main, Timestamp::now())?;
        self.output.print(&report)?;
        Ok(report)
    }

    async fn against_cluster(&self, manifests: &Manifests) -> anyhow::Result<([Side; 2], MainInterfaces)> {
        ensure!(self.prune || has_anything(manifests), NOTHING);
        let cluster = Cluster::connect(self.kubeconfig.as_deref(), self.namespace.as_deref()).await?;
        let old = Fleet {
            policies: Cluster::list(cluster.all(), None, |it: Firewall| Policy::read(&it).into()).await?,
            ordered: Vec::new(),
            sets: cluster.sets().await?,
            nodes: cluster.nodes().await?,
            filter_other_protocols: cluster.filters_other_protocols().await?,
        };
        let stored = cluster.ordered().await?;
        let main = cluster
            .reports(None)
            .await?
            .into_iter()
            .map(|(node, report)| (node, report.main_interfaces))
            .collect();

        let mut new = manifests.fleet();
        for policy in &mut new.policies {
            // The older of two policies keeps a contested slot.
            Arc::make_mut(policy).created =
                old.policies.iter().find(|it| it.name == policy.name).and_then(|it| it.created);
        }
        let mut kept = Ordered::default();
        if !self.prune {
            let others =
                old.policies.iter().filter(|it| new.policies.iter().all(|policy| policy.name != it.name));
            new.policies.extend(Vec::from_iter(others.cloned()));
            kept.0.extend(
                stored
                    .0
                    .iter()
                    .filter(|it| new.ordered.iter().all(|policy| **policy.name() != it.name_any()))
                    .cloned(),
            );
        }
        new.sets = old.sets.clone().into_iter().chain(new.sets).collect();
        new.nodes = old.nodes.clone().into_iter().chain(new.nodes).collect();
        if !has_config(manifests) {
            new.filter_other_protocols = old.filter_other_protocols;
        }
        Ok(([Side { fleet: old, stored }, Side { fleet: new, stored: kept }], main))
    }
}

const NOTHING: &str = "the files hold no IngressNodeFirewall, NodeFirewallPolicy, AddressSet, Config or Node";

fn between_files(old: &Manifests, new: &Manifests) -> anyhow::Result<[Side; 2]> {
    ensure!(has_anything(old) || has_anything(new), NOTHING);
    // Nodes are seldom kept with policies, so one side may give them for both.
    Ok([(old, new), (new, old)].map(|(ours, theirs)| {
        let mut fleet = ours.fleet();
        if ours.nodes.is_empty() {
            fleet.nodes.clone_from(&theirs.nodes);
        }
        Side { fleet, stored: Ordered::default() }
    }))
}

fn has_config(manifests: &Manifests) -> bool {
    manifests.configs.iter().any(|config| config.name_any() == CONFIG_NAME)
}

fn has_anything(manifests: &Manifests) -> bool {
    let Manifests { policies, ordered, sets, nodes, .. } = manifests;
    policies.len() + ordered.len() + sets.len() + nodes.len() > 0 || has_config(manifests)
}
