//! What rows are called. The CNI plugin and existing databases depend on every one of these.

use std::fmt;

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

pub const ROUTER: &str = "ovn4nfv-master";
pub const JOIN_SWITCH: &str = "ovn4nfv-join";
pub const DEFAULT_SWITCH: &str = "ovn4nfvk8s-default-nw";
/// Stands for the interface name that the container runtime asks the plugin for.
pub const DEFAULT_INTERFACE: &str = "*";

/// A namespaced object.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    pub namespace: String,
    pub name: String,
}

impl Name {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), name: name.to_owned() }
    }

    /// For names read from the database, which need not be ones that Kubernetes would allow.
    fn checked(namespace: &str, name: &str) -> Option<Self> {
        let is_valid = |part: &str| {
            part.len() <= 253
                && part.starts_with(|first: char| first.is_ascii_alphanumeric())
                && part.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
        };
        (is_valid(namespace) && is_valid(name)).then(|| Self::new(namespace, name))
    }
}

/// The Kubernetes object that some rows exist for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    /// The cluster as a whole, which has the router and the default network.
    Cluster,
    Node(String),
    Pod(Name),
    Network(Name),
    ProviderNetwork(Name),
}

impl Subject {
    /// The network object that a switch's owner mark names.
    pub fn network_from_mark(mark: &str) -> Option<Self> {
        let (kind, rest) = mark.split_once('/')?;
        let (namespace, name) = rest.split_once('/')?;
        match kind {
            "Network" => Name::checked(namespace, name).map(Self::Network),
            "ProviderNetwork" => Name::checked(namespace, name).map(Self::ProviderNetwork),
            _ => None,
        }
    }
}

/// This form is stored, as the owner mark of a switch or a node port.
impl fmt::Display for Subject {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, Name { namespace, name }) = match self {
            Self::Cluster => return out.write_str("Cluster"),
            Self::Node(name) => return write!(out, "Node/{name}"),
            Self::Pod(name) => ("Pod", name),
            Self::Network(name) => ("Network", name),
            Self::ProviderNetwork(name) => ("ProviderNetwork", name),
        };
        write!(out, "{kind}/{namespace}/{name}")
    }
}

pub fn pod_port(Name { namespace, name }: &Name, interface: &str) -> String {
    match interface {
        DEFAULT_INTERFACE => format!("{namespace}_{name}"),
        _ => format!("{namespace}_{name}_{interface}"),
    }
}

/// The inverse of [`pod_port`]. It is exact, because only the interface can contain `_`.
pub fn pod_of_port(port: &str) -> Option<Name> {
    let mut parts = port.split('_');
    Name::checked(parts.next()?, parts.next()?)
}

pub fn node_port(node: &str) -> String {
    let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, node.to_lowercase().as_bytes());
    let hash = hash.as_ref();
    format!("ovn4nfv0-{:02x}{:02x}{:02x}", hash[0], hash[1], hash[2])
}

pub fn router_to_switch(switch: &str) -> String {
    format!("rtos-{switch}")
}

pub fn switch_to_router(switch: &str) -> String {
    format!("stor-{switch}")
}

pub fn localnet_port(switch: &str) -> String {
    format!("server-localnet_{switch}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_port_is_named_by_the_hash_of_the_lower_case_name() {
        assert_eq!(node_port("Node1"), "ovn4nfv0-f937c3");
    }

    #[test]
    fn a_port_name_leads_back_to_exactly_its_pod() {
        let pod = Name::new("a", "web-1");
        for (interface, port) in [("*", "a_web-1"), ("net_0", "a_web-1_net_0")] {
            assert_eq!(pod_port(&pod, interface), port);
            assert_eq!(pod_of_port(port).as_ref(), Some(&pod));
        }
        for foreign in ["uplink", "_x", "a_..", "a_b/c", "A_b"] {
            assert_eq!(pod_of_port(foreign), None, "{foreign}");
        }
    }

    #[test]
    fn an_owner_mark_leads_back_to_its_object() {
        let owner = Subject::ProviderNetwork(Name::new("edge", "blue"));
        assert_eq!(owner.to_string(), "ProviderNetwork/edge/blue");
        assert_eq!(Subject::network_from_mark(&owner.to_string()), Some(owner));
        assert_eq!(Subject::network_from_mark("Cluster"), None);
    }
}
