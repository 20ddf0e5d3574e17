//! Gathers the rules of the nodes that `explain` is asked about.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
    path::PathBuf,
    sync::Arc,
};

use anyhow::{bail, ensure};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use crate::firewall::{
    api::{NodeState, Place, ReportSpec},
    cli::{
        files::Depth,
        source::{Cluster, Forbidden, Ordered, by_node, read_valid},
    },
    merge::{Fleet, FleetNode, Imagined, Interfaces, MAIN_INTERFACE, merge},
    model::{BoundPolicy, InterfacePatterns, ListName, NodeRules, OrderedPolicy, Policies, Tiers},
};
use crate::support::names::is_object_name;

/// The arguments that choose the rules.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Whose rules")]
pub struct Source {
    /// Read manifests, folders of them, or - for standard input, and not the cluster
    #[arg(short = 'f', long = "filename", value_name = "FILE", num_args = 1..)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    depth: Depth,
    /// The node. With files, they must hold its Node or its NodeState
    #[arg(long, required_unless_present_any = ["files", "all_nodes"])]
    node: Option<String>,
    /// Every node, grouped by their answers. With files, the Nodes among them, and one for each selector that has none
    #[arg(long, conflicts_with_all = ["node", "node_label"])]
    pub all_nodes: bool,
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
#[derive(Clone, Default)]
pub struct Loaded {
    pub node: String,
    pub addresses: Vec<IpAddr>,
    pub tiers: Tiers,
    /// The interfaces that have rules. A pattern stands for the names that it matches.
    pub interfaces: BTreeSet<String>,
    pub filter_other_protocols: bool,
    pub notes: Vec<String>,
    /// By interface, why the agent does not filter it.
    pub unenforced: BTreeMap<String, String>,
    /// Whether the user may not read the NodeFirewallPolicies.
    pub is_partial: bool,
}

impl Loaded {
    /// Nodes with the same rules share them through `known`.
    fn from_state(state: &NodeState, known: &mut Vec<Arc<NodeRules>>) -> Self {
        let (rules, problems) = NodeRules::from_node_state(state);
        let status = state.status.clone().unwrap_or_default();
        let report = status.enforcement.unwrap_or_default();
        let mut notes: Vec<_> = problems.iter().map(|problem| format!("left out: {problem}")).collect();
        notes.extend(status.sync_error_message);
        if report.digest != Some(rules.digest()) {
            notes.push("the node's agent has not reported these rules as installed".to_owned());
            notes.extend(report.message);
        }
        let unenforced = report.interfaces.into_iter().filter(|it| !it.enforced);
        let unenforced = unenforced
            .map(|it| (it.name, it.message.unwrap_or_else(|| "no reason given".to_owned())))
            .collect();
        let shared = known.iter().find(|it| ***it == rules).cloned();
        let tiers = Tiers::new(shared.unwrap_or_else(|| known.push_mut(rules.into()).clone()), Vec::new());
        Self { node: state.name_any(), tiers, notes, unenforced, ..Self::default() }
    }

    fn compare_with(&mut self, report: Option<&ReportSpec>) {
        let problems = report.map(|report| &report.problems[..]).unwrap_or_default();
        let describe = problems.iter().map(|it| {
            format!("policy {} is not enforced as written: {}: {}", it.policy, it.reason, it.message)
        });
        self.notes.extend(describe);
        for policy in self
            .tiers
            .ordered()
            .iter()
            .filter(|it| problems.iter().all(|problem| problem.policy != **it.name()))
        {
            if !report.is_some_and(|report| report.revisions.contains(&policy.revision())) {
                self.notes
                    .push(format!("the node's agent has not reported policy {} as installed", policy.name()));
            }
        }
    }
}

/// Gives nodes their ordered policies.
struct Binder<'a> {
    fleet: Fleet,
    /// An interface to have rules for, whether or not a policy names it.
    asked: Option<&'a str>,
    now: Timestamp,
    /// By name and generation, with no interfaces. Looking up `nodes` peers for each node would take quadratic time.
    bound: HashMap<(Arc<str>, i64), BoundPolicy>,
}

impl Binder<'_> {
    fn add(&mut self, loaded: &mut Loaded, policies: &[Arc<OrderedPolicy>], main: &[String]) {
        let named_by =
            |policy: &Arc<OrderedPolicy>| match policy.interfaces.as_ref().map(InterfacePatterns::iter) {
                Some(patterns) => patterns.cloned().collect(),
                None if main.is_empty() => vec![MAIN_INTERFACE.to_owned()],
                None => main.to_vec(),
            };
        loaded.interfaces = loaded
            .tiers
            .merged
            .interfaces
            .keys()
            .cloned()
            .chain(policies.iter().flat_map(named_by))
            .collect();
        let names = self.asked.map_or_else(|| loaded.interfaces.clone(), |name| [name.to_owned()].into());
        let interfaces =
            Interfaces { names, main: (!main.is_empty()).then(|| main.iter().cloned().collect()) };
        let mut ordered = Policies::new();
        for policy in policies {
            let key = (policy.name().clone(), policy.version.generation);
            let bound = self
                .bound
                .entry(key)
                .or_insert_with(|| self.fleet.bind(policy, &Interfaces::default(), self.now));
            loaded.notes.extend(policy.lists.iter().filter_map(|list| {
                let lack = match list {
                    ListName::Set(_) if !bound.lists.contains_key(list) => "is missing or invalid",
                    ListName::Nodes(_) if self.fleet.nodes.is_empty() => "needs Nodes among the files",
                    _ => return None,
                };
                Some(format!("policy {}'s peer \"{list}\" {lack}, and counts as empty", policy.name()))
            }));
            ordered.push(BoundPolicy { interfaces: interfaces.of(policy), ..bound.clone() }.into());
        }
        loaded.tiers = Tiers::new(loaded.tiers.merged.clone(), ordered);
    }
}

impl Source {
    /// One node's rules, or with `--all-nodes` each one's.
    pub async fn load(&self, interface: Option<&str>, now: Timestamp) -> anyhow::Result<Vec<Loaded>> {
        let binder = Binder { fleet: Fleet::default(), asked: interface, now, bound: HashMap::new() };
        if self.files.is_empty() { self.ask_cluster(binder).await } else { self.read_files(binder) }
    }

    fn read_files(&self, mut binder: Binder<'_>) -> anyhow::Result<Vec<Loaded>> {
        let manifests = read_valid(&self.files, self.depth)?;
        let fleet = manifests.fleet();
        binder.fleet = fleet.clone();
        let wanted = |state: &&NodeState| {
            fleet.policies.is_empty() && (self.node.is_none() || state.metadata.name == self.node)
        };
        let mut known = Vec::new();
        let states = Vec::from_iter(
            manifests.node_states.iter().filter(wanted).map(|it| Loaded::from_state(it, &mut known)),
        );
        ensure!(
            !(fleet.policies.is_empty() && fleet.ordered.is_empty() && states.is_empty()),
            "the files hold no IngressNodeFirewall, no NodeFirewallPolicy, and no NodeState for the node"
        );
        ensure!(
            states.len() < 2 || self.all_nodes,
            "the files hold several NodeStates: choose one with --node"
        );

        let (mut all, mut merges) = (Vec::new(), HashMap::new());
        let Imagined { nodes: imagined, note } = if self.all_nodes && states.is_empty() {
            Fleet::imagined_nodes(&[&fleet])
        } else {
            Imagined::default()
        };
        let imagined = imagined.into_iter().map(|(name, node)| (name, Some(node)));
        for (name, node) in self.nodes_in_files(&fleet, &states)?.into_iter().chain(imagined) {
            let labels = node.as_ref().map(|node| &node.labels);
            let mut loaded = states.iter().find(|it| it.node == name).cloned().unwrap_or_default();
            if !fleet.policies.is_empty() {
                let selecting =
                    fleet.policies.iter().filter(|it| labels.is_none_or(|labels| it.selects(labels)));
                let selecting = Vec::from_iter(selecting.map(|policy| &**policy));
                let names = Vec::from_iter(selecting.iter().map(|policy| &policy.name));
                if !merges.contains_key(&names) {
                    let merged = merge(&selecting, None)?;
                    merges.insert(names.clone(), (merged.warnings().collect(), Tiers::from(merged.rules)));
                }
                (loaded.notes, loaded.tiers) = merges[&names].clone();
            }
            let selectors = fleet
                .policies
                .iter()
                .flat_map(|it| &it.selector)
                .chain(fleet.ordered.iter().map(|it| &it.selector));
            if labels.is_none() && BTreeSet::from_iter(selectors.map(ToString::to_string)).len() > 1 {
                let note =
                    "the policies have different selectors, and all were applied; choose with --node-label";
                loaded.notes.insert(0, note.to_owned());
            }
            loaded.notes.extend(note.clone());
            let selecting =
                fleet.ordered.iter().filter(|it| labels.is_none_or(|labels| it.selector.matches(labels)));
            binder.add(&mut loaded, &Vec::from_iter(selecting.cloned()), &[]);
            let addresses =
                node.filter(|node| !node.is_imagined).map(|node| node.addresses.clone()).unwrap_or_default();
            all.push(Loaded {
                node: name,
                addresses,
                filter_other_protocols: fleet.filter_other_protocols,
                ..loaded
            });
        }
        Ok(all)
    }

    /// The nodes that are asked about. Every policy applies to one whose labels are not known.
    fn nodes_in_files(
        &self,
        fleet: &Fleet,
        states: &[Loaded],
    ) -> anyhow::Result<Vec<(String, Option<Arc<FleetNode>>)>> {
        let by_name = |name: &String| (name.clone(), fleet.nodes.get(name).cloned());
        if self.all_nodes {
            let names = BTreeSet::from_iter(fleet.nodes.keys().chain(states.iter().map(|state| &state.node)));
            return Ok(names.into_iter().map(by_name).collect());
        }
        let name = self.node.as_ref().or(states.first().map(|state| &state.node));
        let (name, node) = name.map(by_name).unwrap_or_default();
        if !self.node_label.is_empty() {
            let labels = self.node_label.iter().cloned().collect();
            return Ok(vec![(name, Some(FleetNode { labels, ..FleetNode::default() }.into()))]);
        }
        if self.node.is_some() && node.is_none() && states.is_empty() {
            bail!("the files hold no Node {name}: add it, or use --node-label");
        }
        Ok(vec![(name, node)])
    }

    async fn ask_cluster(&self, mut binder: Binder<'_>) -> anyhow::Result<Vec<Loaded>> {
        let only = self.node.as_deref();
        ensure!(only.is_none_or(is_object_name), "{:?} is not a node's name", only.unwrap_or_default());
        let cluster = Cluster::connect(self.kubeconfig.as_deref(), self.namespace.as_deref()).await?;
        let mut states = states(&cluster, only).await?;
        let (ordered, refusal) = unless_forbidden(cluster.ordered().await)?;
        let ordered = ordered.unwrap_or_default();
        let mut reports = None;
        if !ordered.0.is_empty() {
            binder.fleet.sets = cluster.sets().await?;
            reports = unless_forbidden(cluster.reports(only).await)?.0;
        }

        let versions = ordered.0.iter().flat_map(|it| [Some(it.current()), it.stable()]).flatten().flatten();
        if only.is_none() || versions.into_iter().any(|policy| !policy.node_peers.is_empty()) {
            binder.fleet.nodes = cluster.nodes().await?;
        }
        let nodes = match only {
            None => binder.fleet.nodes.clone(),
            // The NodeState says all, so its reader needs no access to Nodes.
            Some(name) if ordered.0.is_empty() && states.contains_key(name) => {
                [(name.to_owned(), Arc::default())].into()
            }
            Some(name) => [(name.to_owned(), cluster.node(name).await?.into())].into(),
        };
        ensure!(!nodes.is_empty(), "the cluster has no nodes");

        let load = |(name, node): (String, Arc<FleetNode>)| {
            let mut loaded = states.remove(&name).unwrap_or_else(|| {
                let notes = Vec::from_iter(
                    only.filter(|_| ordered.0.is_empty()).map(|name| format!("{name} has no NodeState")),
                );
                Loaded { notes, ..Loaded::default() }
            });
            let place = Place::of(&name, &node.labels);
            let (mut policies, notes) = ordered.meant_for(&place);
            policies.retain(|policy| policy.selector.matches(&node.labels));
            loaded.notes.extend(notes.into_iter().chain(withheld(&ordered, &place, &node, &policies)));
            let report = reports.as_ref().and_then(|reports| reports.get(&name));
            binder.add(&mut loaded, &policies, report.map(|it| &it.main_interfaces[..]).unwrap_or_default());
            match &reports {
                Some(_) => loaded.compare_with(report),
                None if policies.is_empty() => {}
                None => loaded
                    .notes
                    .push("you may not list NodeFirewallReports, so the node may lag behind".to_owned()),
            }
            loaded
                .notes
                .extend(refusal.as_ref().map(|error| format!("NodeFirewallPolicies are left out: {error}")));
            Loaded { node: name, addresses: node.addresses.clone(), is_partial: refusal.is_some(), ..loaded }
        };
        Ok(nodes.into_iter().map(load).collect())
    }
}

/// The merged IngressNodeFirewalls, by node.
async fn states(cluster: &Cluster, only: Option<&str>) -> anyhow::Result<BTreeMap<String, Loaded>> {
    let (mut known, mut namespace) = (Vec::new(), None);
    let read = |state: NodeState| {
        namespace = state.namespace();
        (state.name_any(), Loaded::from_state(&state, &mut known))
    };
    let states = Cluster::list(cluster.own(), only, read).await?;
    let mut states = by_node(states, "NodeState")?;
    if let Some(namespace) = namespace {
        let filters = cluster.filters_other_protocols_in(&namespace).await?;
        states.values_mut().for_each(|loaded| loaded.filter_other_protocols = filters);
    }
    Ok(states)
}

/// A note for each rollout that matters to a node and has not reached it.
fn withheld(ordered: &Ordered, place: &Place, node: &FleetNode, has: &[Arc<OrderedPolicy>]) -> Vec<String> {
    let waiting =
        ordered.0.iter().filter(|it| it.is_withheld_from(place)).filter_map(|it| it.current().as_ref().ok());
    let note = |next: &Arc<OrderedPolicy>| {
        let now = has.iter().find(|it| it.name() == next.name()).map(|it| it.version.generation);
        let instead = now.map_or_else(|| "none".to_owned(), |generation| format!("generation {generation}"));
        (now.is_some() || next.selector.matches(&node.labels)).then(|| {
            format!(
                "a rollout keeps generation {} of policy {} from the node, which has {instead}",
                next.version.generation,
                next.name()
            )
        })
    };
    waiting.filter_map(note).collect()
}

/// An answer, or why the user may not have it.
fn unless_forbidden<T>(answer: anyhow::Result<T>) -> anyhow::Result<(Option<T>, Option<Forbidden>)> {
    match answer {
        Ok(value) => Ok((Some(value), None)),
        Err(error) => Ok((None, Some(error.downcast()?))),
    }
}
