//! What a policy is judged against. It is worked out once, however many policies are judged.

use std::{cell::OnceCell, collections::BTreeSet, net::IpAddr, sync::Arc};

use k8s_openapi::jiff::Timestamp;

use crate::firewall::{
    merge::{Fleet, FleetNode, Interfaces, NodeGroup},
    model::{BoundPolicy, Family, Labels, NodeSelector},
};

/// The most nodes whose addresses stand for those of all.
const MAX_LANDMARKS: usize = 64;

pub struct Cluster {
    /// With imagined nodes.
    pub fleet: Fleet,
    pub groups: Vec<Group>,
    pub landmarks: Landmarks,
    pub now: Timestamp,
    bound: Vec<OnceCell<BoundPolicy>>,
}

/// Nodes, and the valid policies that select them.
pub struct Group {
    pub nodes: NodeGroup,
    pub members: Members,
}

/// Some policies, as ascending indexes into the fleet's lists.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Members {
    pub policies: Vec<usize>,
    pub ordered: Vec<usize>,
}

/// The addresses that nodes must go on talking to. A list is empty if they are not known.
#[derive(Default)]
pub struct Landmarks {
    pub api_servers: Vec<IpAddr>,
    pub control_plane: Vec<IpAddr>,
    pub nodes: Vec<IpAddr>,
    /// Addresses beside those of nodes, such as the next node could get.
    pub joining: Vec<IpAddr>,
}

pub fn is_control_plane(labels: &Labels) -> bool {
    let mut roles = labels.keys().filter_map(|key| key.strip_prefix("node-role.kubernetes.io/"));
    roles.any(|role| ["control-plane", "controlplane", "master"].contains(&role))
}

impl Landmarks {
    fn new(fleet: &Fleet, api_servers: Vec<IpAddr>) -> Self {
        let some = |wanted: fn(&FleetNode) -> bool| {
            let all = Vec::from_iter(
                fleet.nodes.values().filter(|it| wanted(it)).filter_map(|it| it.addresses.first()),
            );
            Vec::from_iter(all.iter().step_by(all.len().div_ceil(MAX_LANDMARKS).max(1)).map(|it| **it))
        };
        let (nodes, control_plane) = (some(|_| true), some(|node| is_control_plane(&node.labels)));
        let taken = BTreeSet::from_iter(fleet.nodes.values().flat_map(|node| &node.addresses));
        let beside = |address: &IpAddr| {
            let (family, bits) = Family::split(*address);
            (1..=255).map(|low| family.address(bits ^ low)).find(|near| !taken.contains(near))
        };
        let joining = nodes.iter().filter_map(beside).collect();
        let api_servers = if api_servers.is_empty() { control_plane.clone() } else { api_servers };
        Self { api_servers, control_plane, nodes, joining }
    }

    pub fn all(&self) -> impl Iterator<Item = IpAddr> {
        [&self.api_servers, &self.control_plane, &self.nodes, &self.joining].into_iter().flatten().copied()
    }
}

impl Cluster {
    /// The nodes that the policy of `replaced` selected get groups of their own.
    pub fn new(mut fleet: Fleet, replaced: &Fleet, api_servers: Vec<IpAddr>) -> Self {
        let landmarks = Landmarks::new(&fleet, api_servers);
        fleet.policies.retain(|policy| policy.is_valid());
        fleet.nodes.extend(Fleet::imagined_nodes(&[&fleet]).nodes);
        let group = |nodes: NodeGroup| {
            let labels = &nodes.node.labels;
            let policies = (0..fleet.policies.len()).filter(|i| fleet.policies[*i].selects(labels)).collect();
            let ordered =
                (0..fleet.ordered.len()).filter(|i| fleet.ordered[*i].selector.matches(labels)).collect();
            Group { nodes, members: Members { policies, ordered } }
        };
        let groups = Fleet::groups(&[&fleet, replaced]).into_iter().map(group).collect();
        let bound = fleet.ordered.iter().map(|_| OnceCell::new()).collect();
        Self { fleet, groups, landmarks, now: Timestamp::now(), bound }
    }

    /// An ordered policy with its lists, on no interface.
    pub fn bound(&self, index: usize) -> &BoundPolicy {
        self.bound[index]
            .get_or_init(|| self.fleet.bind(&self.fleet.ordered[index], &Interfaces::default(), self.now))
    }

    pub fn groups_of(&self, selector: &NodeSelector) -> impl Iterator<Item = &Group> {
        self.groups.iter().filter(|group| selector.matches(&group.nodes.node.labels))
    }

    /// The first node of each group of real ones that a selector of some policy's subject matches.
    pub fn real_nodes_of(&self, selector: &NodeSelector) -> impl Iterator<Item = &Arc<FleetNode>> {
        self.groups_of(selector).map(|group| &group.nodes.node).filter(|node| !node.is_imagined)
    }

    /// Whether nodes are known, and `selector` matches none of them.
    pub fn lacks_nodes_for(&self, selector: &NodeSelector) -> bool {
        let mut real = self.fleet.nodes.values().filter(|node| !node.is_imagined).peekable();
        real.peek().is_some() && !real.any(|node| selector.matches(&node.labels))
    }

    /// Whether a group's policies are bound to meet one with this selector, and not only if a node gets the labels of both.
    pub fn is_certain(&self, group: &Group, ours: &NodeSelector) -> bool {
        let policies =
            group.members.policies.iter().filter_map(|i| self.fleet.policies[*i].selector.as_ref());
        let mut selectors =
            policies.chain(group.members.ordered.iter().map(|i| &self.fleet.ordered[*i].selector));
        !group.nodes.node.is_imagined || selectors.all(|theirs| ours.implies(theirs) || theirs.implies(ours))
    }
}
