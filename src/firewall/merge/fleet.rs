//! All the policies, sets and nodes of a cluster or of some files, and what they mean for each node.
//!
//! Away from a node its devices are not known, and in files often its labels are not either. So interfaces and nodes
//! have stand-ins here.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
};

use ipnet::{IpNet, Ipv4Net};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::merge;
use crate::firewall::{
    model::{
        BoundPolicy, InterfacePatterns, Labels, LimitError, ListName, Listed, NodeSelector, OrderedPolicy,
        Policy, Tiers,
    },
    wire::NodeView,
};

/// Stands for those of a node's main interfaces that no policy names.
pub const MAIN_INTERFACE: &str = "(main)";

/// Where imagined nodes get their addresses. No real host has one of these.
pub const STAND_IN_NETWORK: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(240, 0, 0, 0), 16);

/// The most nodes that are imagined for pairs of selectors. A thousand selectors have half a million pairs.
const MAX_IMAGINED_PAIRS: usize = 256;

/// It is cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Fleet {
    /// The IngressNodeFirewalls, valid or not.
    pub policies: Vec<Arc<Policy>>,
    pub ordered: Vec<Arc<OrderedPolicy>>,
    /// The valid sets, by name.
    pub sets: BTreeMap<String, Listed>,
    /// By name. Empty when they are not known.
    pub nodes: BTreeMap<String, Arc<FleetNode>>,
    pub filter_other_protocols: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FleetNode {
    pub labels: Labels,
    pub addresses: Vec<IpAddr>,
    /// Whether it only stands for nodes that a selector could match.
    pub is_imagined: bool,
}

impl From<&NodeView> for FleetNode {
    fn from(node: &NodeView) -> Self {
        Self { labels: node.labels().clone(), addresses: node.addresses().collect(), is_imagined: false }
    }
}

#[derive(Default)]
pub struct Imagined {
    pub nodes: BTreeMap<String, Arc<FleetNode>>,
    /// Tells the user if some are left out.
    pub note: Option<String>,
}

/// Nodes that the same policies select.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeGroup {
    /// The real ones, or if there are none, one imagined node.
    pub names: Vec<String>,
    /// The first of them.
    pub node: Arc<FleetNode>,
}

/// The interfaces to work out rules for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Interfaces {
    pub names: BTreeSet<String>,
    /// Those that a policy with no `interfaces` applies to. When this is not known, all count as such.
    pub main: Option<BTreeSet<String>>,
}

impl FromIterator<String> for Interfaces {
    fn from_iter<I: IntoIterator<Item = String>>(names: I) -> Self {
        Self { names: names.into_iter().collect(), main: None }
    }
}

impl Interfaces {
    /// Those that `policy` applies to.
    pub fn of(&self, policy: &OrderedPolicy) -> BTreeSet<String> {
        let applies = |name: &&String| match &policy.interfaces {
            _ if *name == "lo" => false,
            Some(patterns) => patterns.matches(name),
            None => self.main.as_ref().is_none_or(|main| main.contains(*name)),
        };
        self.names.iter().filter(applies).cloned().collect()
    }
}

impl Fleet {
    /// The IngressNodeFirewalls that select a node.
    pub fn policies_for<'a>(&'a self, labels: &Labels) -> impl Iterator<Item = &'a Arc<Policy>> {
        self.policies.iter().filter(|policy| policy.selects(labels))
    }

    /// The ordered policies that do.
    pub fn ordered_for<'a>(&'a self, labels: &Labels) -> impl Iterator<Item = &'a Arc<OrderedPolicy>> {
        self.ordered.iter().filter(|policy| policy.selector.matches(labels))
    }

    /// The interfaces that a node's policies can tell apart. A pattern stands for the names that it matches.
    pub fn interfaces(&self, labels: &Labels) -> impl Iterator<Item = String> {
        let of_ordered = self.ordered_for(labels).flat_map(|policy| {
            let main = policy.interfaces.is_none().then(|| MAIN_INTERFACE.to_owned());
            policy.interfaces.iter().flat_map(InterfacePatterns::iter).cloned().chain(main)
        });
        self.policies_for(labels).flat_map(|policy| policy.interfaces.iter().cloned()).chain(of_ordered)
    }

    /// The rules of a node that has had none before. Its IngressNodeFirewalls keep all the interfaces that they name.
    pub fn tiers(
        &self,
        labels: &Labels,
        interfaces: &Interfaces,
        now: Timestamp,
    ) -> Result<Tiers, LimitError> {
        let merged = merge(&Vec::from_iter(self.policies_for(labels).map(|policy| &**policy)), None)?;
        let ordered = self.ordered_for(labels).map(|policy| self.bind(policy, interfaces, now).into());
        Ok(Tiers::new(merged.rules.into(), ordered.collect()))
    }

    /// One policy with its lists. A set that is missing is left out, and so counts as empty.
    pub fn bind(&self, policy: &Arc<OrderedPolicy>, interfaces: &Interfaces, now: Timestamp) -> BoundPolicy {
        let list = |name: &ListName| match name {
            ListName::Set(set) => self.sets.get(set).cloned(),
            ListName::Nodes(text) => {
                let selector = policy.node_peers.get(text)?;
                let selected = self.nodes.values().filter(|node| selector.matches(&node.labels));
                let addresses = selected.flat_map(|node| &node.addresses).copied().map(IpNet::from).collect();
                Some(Listed { addresses: Arc::new(addresses), version: String::new() })
            }
        };
        let lists = policy.lists.iter().filter_map(|name| Some((name.clone(), list(name)?))).collect();
        BoundPolicy { lists, interfaces: interfaces.of(policy), ..BoundPolicy::new(policy.clone()) }
            .as_of(now)
    }

    /// The selectors that say where its policies apply, in their order.
    fn subjects(&self) -> impl Iterator<Item = &NodeSelector> {
        let ordered = self.ordered.iter().map(|policy| &policy.selector);
        self.policies.iter().filter_map(|policy| policy.selector.as_ref()).chain(ordered)
    }

    /// Nodes for the selectors that match none in any of `fleets`: one for each, and one for each other subject that
    /// it may overlap. Add them to every fleet's `nodes`, so that all have the same.
    pub fn imagined_nodes(fleets: &[&Self]) -> Imagined {
        fn distinct<'a>(selectors: impl Iterator<Item = &'a NodeSelector>) -> Vec<&'a NodeSelector> {
            BTreeMap::from_iter(selectors.map(|it| (it.to_string(), it))).into_values().collect()
        }
        let is_vacant = |selector: &&NodeSelector| {
            let mut nodes = fleets.iter().flat_map(|fleet| fleet.nodes.values());
            selector.may_overlap(selector) && !nodes.any(|node| selector.matches(&node.labels))
        };
        let subjects = distinct(fleets.iter().flat_map(|fleet| fleet.subjects()));
        let peers =
            distinct(fleets.iter().flat_map(|fleet| &fleet.ordered).flat_map(|it| it.node_peers.values()));
        let vacant = Vec::from_iter(subjects.iter().copied().filter(is_vacant));

        let mut examples: BTreeSet<_> = vacant
            .iter()
            .copied()
            .chain(peers.into_iter().filter(is_vacant))
            .map(NodeSelector::example)
            .collect();
        let most = examples.len() + MAX_IMAGINED_PAIRS;
        let pairs = vacant.iter().flat_map(|one| subjects.iter().map(move |other| (one, other)));
        let mut note = None;
        for (one, other) in pairs.filter(|(one, other)| one.may_overlap(other)) {
            let example = one.and(other).example();
            if examples.len() >= most && !examples.contains(&example) {
                note = Some(format!(
                    "only {MAX_IMAGINED_PAIRS} pairs of selectors with no Node were tried, so a node that two policies select may fare otherwise; add the Nodes"
                ));
                break;
            }
            examples.insert(example);
        }

        let imagine = |(labels, address): (Labels, Ipv4Addr)| {
            let listed = Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}"))).join(",");
            let name =
                if listed.is_empty() { "a new node".to_owned() } else { format!("a new node with {listed}") };
            (name, Arc::new(FleetNode { labels, addresses: vec![address.into()], is_imagined: true }))
        };
        Imagined { nodes: examples.into_iter().zip(STAND_IN_NETWORK.hosts()).map(imagine).collect(), note }
    }

    /// The nodes of `fleets`, grouped by the policies that select them in each. Groups of real nodes come first.
    pub fn groups(fleets: &[&Self]) -> Vec<NodeGroup> {
        let subjects =
            BTreeMap::from_iter(fleets.iter().flat_map(|it| it.subjects()).map(|it| (it.to_string(), it)));
        let mut nodes = Vec::from_iter(BTreeMap::from_iter(fleets.iter().flat_map(|fleet| &fleet.nodes)));
        nodes.sort_by_key(|(_, node)| node.is_imagined.then_some(node.labels.len()));

        let (mut groups, mut places) = (Vec::<NodeGroup>::new(), BTreeMap::new());
        for (name, node) in nodes {
            let matches = Vec::from_iter(subjects.values().map(|selector| selector.matches(&node.labels)));
            let place = *places.entry(matches).or_insert(groups.len());
            match groups.get_mut(place) {
                None => groups.push(NodeGroup { names: vec![name.clone()], node: node.clone() }),
                Some(group) if !node.is_imagined => group.names.push(name.clone()),
                Some(_) => {}
            }
        }
        groups
    }
}
