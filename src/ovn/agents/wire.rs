//! The messages of `nfnNotify`. The tags are the agent's, and cannot change.

use prost::{Message, Oneof};

use crate::ovn::api::{CNI_TYPE, uplink::Uplink};
use crate::ovn::plan::NodePort;

#[derive(Clone, PartialEq, Message)]
pub struct SubscribeContext {
    #[prost(string, tag = "1")]
    pub node_name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Notification {
    #[prost(string, tag = "1")]
    cni_type: String,
    #[prost(oneof = "Payload", tags = "2, 3, 4")]
    payload: Option<Payload>,
}

#[derive(Clone, PartialEq, Oneof)]
enum Payload {
    #[prost(message, tag = "2")]
    InSync(InSync),
    #[prost(message, tag = "3")]
    Create(Create),
    #[prost(message, tag = "4")]
    Remove(Remove),
}

#[derive(Clone, PartialEq, Message)]
struct InSync {
    #[prost(string, tag = "1")]
    address: String,
    #[prost(string, tag = "2")]
    mac: String,
}

#[derive(Clone, PartialEq, Message)]
struct Create {
    #[prost(string, tag = "1")]
    network: String,
    #[prost(message, optional, tag = "2")]
    vlan: Option<Vlan>,
    #[prost(message, optional, tag = "3")]
    direct: Option<Direct>,
}

#[derive(Clone, PartialEq, Message)]
struct Vlan {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, tag = "2")]
    provider: String,
    #[prost(string, tag = "3")]
    logical: String,
}

#[derive(Clone, PartialEq, Message)]
struct Direct {
    #[prost(string, tag = "1")]
    provider: String,
}

#[derive(Clone, PartialEq, Message)]
struct Remove {
    #[prost(string, tag = "1")]
    network: String,
    #[prost(string, tag = "2")]
    vlan_logical: String,
    #[prost(string, tag = "3")]
    direct_provider: String,
}

impl Notification {
    fn new(payload: Payload) -> Self {
        Self { cni_type: CNI_TYPE.to_owned(), payload: Some(payload) }
    }

    /// Without a port, the agent makes none.
    pub fn in_sync(port: Option<NodePort>) -> Self {
        let port = port.map(|port| InSync { address: port.address.to_string(), mac: port.mac.to_string() });
        Self::new(Payload::InSync(port.unwrap_or_default()))
    }

    /// On `InSync`, the agent deletes the VLANs and bridges that it was not told of before. Its tests for the type are
    /// inverted, so only a network of neither type is spared by both of its passes.
    pub fn spare(network: &str) -> Self {
        Self::new(Payload::Create(Create { network: network.to_owned(), ..Create::default() }))
    }

    pub fn create(network: &str, uplink: &Uplink) -> Self {
        let mut create = Create { network: network.to_owned(), ..Create::default() };
        match uplink.clone() {
            Uplink::Vlan { id, provider, logical } => {
                create.vlan = Some(Vlan { id: id.to_string(), provider, logical });
            }
            Uplink::Direct { provider } => create.direct = Some(Direct { provider }),
        }
        Self::new(Payload::Create(create))
    }

    pub fn remove(network: &str, uplink: &Uplink) -> Self {
        let mut remove = Remove { network: network.to_owned(), ..Remove::default() };
        match uplink.clone() {
            Uplink::Vlan { logical, .. } => remove.vlan_logical = logical,
            Uplink::Direct { provider } => remove.direct_provider = provider,
        }
        Self::new(Payload::Remove(remove))
    }
}
