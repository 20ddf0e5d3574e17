//! The node side of a ProviderNetwork: which nodes join it, and through which interface.

use std::collections::BTreeMap;

use kube::core::Selector;
use serde::{Deserialize, Serialize};

use super::{ProviderNetType, ProviderNetworkSpec, invalid::Invalid, selector};
use crate::support::names::MAX_INTERFACE_BYTES;

const MAX_LABEL_LIST_BYTES: usize = 16 << 10;

/// How a node reaches a physical network. This form is stored, in the nodes' records.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Uplink {
    Vlan { id: u16, provider: String, logical: String },
    Direct { provider: String },
}

/// By the name of the network.
pub type Uplinks = BTreeMap<String, Uplink>;

impl Uplink {
    /// The interface that becomes a port of the network's bridge.
    pub fn bridged(&self) -> &str {
        match self {
            Self::Vlan { logical: name, .. } | Self::Direct { provider: name } => name,
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Nodes {
    Matching(Selector),
    /// The one in `status.node`.
    Any,
}

#[derive(Debug, PartialEq)]
pub struct Placement {
    pub uplink: Uplink,
    pub nodes: Nodes,
}

impl Placement {
    /// `None` if the spec has no block for its type, which leaves the nodes to their owner.
    pub fn of(network: &str, spec: &ProviderNetworkSpec) -> Result<Option<Self>, Invalid> {
        let text = |field: &Option<String>| field.as_deref().unwrap_or_default().trim().to_owned();
        Ok(match (spec.provider_net_type, &spec.vlan, &spec.direct) {
            (ProviderNetType::Vlan, Some(vlan), _) => {
                let id = text(&vlan.vlan_id);
                let id = (id.parse().ok().filter(|id| (1..=4094).contains(id)))
                    .ok_or_else(|| Invalid::value("spec.vlan.vlanId", &id, "a number from 1 to 4094"))?;
                let provider =
                    interface("spec.vlan.providerInterfaceName", text(&vlan.provider_interface_name))?;
                // The agent has this default too, but not for a removal.
                let logical = match text(&vlan.logical_interface_name) {
                    name if name.is_empty() => format!("{network}.{id}"),
                    name => name,
                };
                let logical = interface("spec.vlan.logicalInterfaceName", logical)?;
                let nodes = nodes("vlan", &text(&vlan.vlan_node_selector), vlan.node_label_list.as_deref())?;
                Some(Self { uplink: Uplink::Vlan { id, provider, logical }, nodes })
            }
            (ProviderNetType::Direct, _, Some(direct)) => {
                let provider =
                    interface("spec.direct.providerInterfaceName", text(&direct.provider_interface_name))?;
                let nodes =
                    nodes("direct", &text(&direct.direct_node_selector), direct.node_label_list.as_deref())?;
                Some(Self { uplink: Uplink::Direct { provider }, nodes })
            }
            (ProviderNetType::Vlan, None, Some(_)) | (ProviderNetType::Direct, Some(_), None) => {
                return Err(Invalid::new("spec.providerNetType", "does not match the block that is given"));
            }
            (_, None, None) => None,
        })
    }
}

/// The agent passes the name to `ip` and `ovs-vsctl`, as root, where a leading dash would make it an option.
fn interface(field: &str, name: String) -> Result<String, Invalid> {
    let is_valid = name.len() <= MAX_INTERFACE_BYTES
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it));
    if is_valid {
        Ok(name)
    } else {
        Err(Invalid::value(field, &name, "an interface name of 1 to 15 characters"))
    }
}

fn nodes(block: &str, choice: &str, labels: Option<&[String]>) -> Result<Nodes, Invalid> {
    match choice.to_ascii_lowercase().as_str() {
        "all" => Ok(Nodes::Matching(Selector::default())),
        "any" => Ok(Nodes::Any),
        "specific" => {
            let (field, labels) =
                (format!("spec.{block}.nodeLabelList"), labels.unwrap_or_default().join(","));
            if labels.len() > MAX_LABEL_LIST_BYTES {
                return Err(Invalid::new(field, "is longer than 16 KiB"));
            }
            let bad = |part| Invalid::value(field, part, "a label selector, such as rack=a");
            selector::parse(&labels).map(Nodes::Matching).map_err(bad)
        }
        _ => Err(Invalid::value(format!("spec.{block}.{block}NodeSelector"), choice, "all, any or specific")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn vlan(network: &str, changes: Value) -> Result<Option<Placement>, Invalid> {
        let mut vlan = json!({"vlanId": "100", "providerInterfaceName": "eth1", "vlanNodeSelector": "ALL"});
        vlan.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let spec = json!({"cniType": "ovn4nfv", "ipv4Subnets": [], "providerNetType": "VLAN", "vlan": vlan});
        Placement::of(network, &serde_json::from_value(spec).unwrap())
    }

    #[test]
    fn a_vlan_is_named_after_its_network_by_default() {
        let Placement { uplink, nodes } = vlan("blue", json!({})).unwrap().unwrap();
        let stored = json!({"vlan": {"id": 100, "provider": "eth1", "logical": "blue.100"}});
        assert_eq!((json!(uplink), nodes), (stored, Nodes::Matching(Selector::default())));
    }

    #[test]
    fn what_the_agent_would_fail_on_in_silence_is_refused() {
        for (network, changes, field) in [
            ("blue", json!({"vlanId": "4095"}), "vlanId"),
            ("blue", json!({"providerInterfaceName": "--help"}), "providerInterfaceName"),
            ("blue", json!({"providerInterfaceName": null}), "providerInterfaceName"),
            ("twelve-bytes", json!({}), "logicalInterfaceName"),
            ("blue", json!({"vlanNodeSelector": "some"}), "vlanNodeSelector"),
            ("blue", json!({"vlanNodeSelector": "specific"}), "nodeLabelList"),
            (
                "blue",
                json!({"vlanNodeSelector": "specific", "nodeLabelList": vec!["a"; 9000]}),
                "nodeLabelList",
            ),
        ] {
            assert_eq!(vlan(network, changes).unwrap_err().field, format!("spec.vlan.{field}"));
        }
    }
}
