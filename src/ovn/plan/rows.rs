//! The columns of the northbound database that we follow, and what they mean.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use crate::ovn::api::mac::Mac;
use crate::ovn::api::names::{self, Name, Subject};
use crate::ovn::api::subnet::{Pool, address_part};
use crate::ovn::ovsdb::{Column, Map, Uuid};

/// In a switch's or node port's `external_ids`: the object it belongs to.
pub const OWNER_KEY: &str = "kubecast.io/owner";
/// In a pod port's `external_ids`: which of the pods that ever had this name it belongs to.
pub const POD_UID_KEY: &str = "kubecast.io/pod-uid";

pub trait Row: Sized {
    const TABLE: &str;
    const COLUMNS: &[&str];

    fn empty(uuid: Uuid) -> Self;
    fn uuid(&self) -> Uuid;
    fn name(&self) -> &str;
    fn column(&mut self, name: &str) -> Option<&mut dyn Column>;

    /// The object that this row says it belongs to.
    fn subject(&self) -> Option<Subject>;
}

macro_rules! row {
    ($row:ident = $table:literal, subject: $subject:expr, { $($field:ident = $column:literal: $type:ty),* $(,)? }) => {
        #[derive(Debug, Default)]
        pub struct $row {
            pub uuid: Uuid,
            $(pub $field: $type,)*
        }

        impl Row for $row {
            const TABLE: &str = $table;
            const COLUMNS: &[&str] = &[$($column),*];

            fn empty(uuid: Uuid) -> Self {
                Self { uuid, ..Self::default() }
            }

            fn uuid(&self) -> Uuid {
                self.uuid
            }

            fn name(&self) -> &str {
                &self.name
            }

            fn column(&mut self, name: &str) -> Option<&mut dyn Column> {
                match name {
                    $($column => Some(&mut self.$field),)*
                    _ => None,
                }
            }

            fn subject(&self) -> Option<Subject> {
                ($subject)(self)
            }
        }
    };
}

row!(Switch = "Logical_Switch", subject: |switch: &Switch| Subject::network_from_mark(switch.owner()?), {
    name = "name": String,
    ports = "ports": BTreeSet<Uuid>,
    other_config = "other_config": Map,
    external_ids = "external_ids": Map,
});

row!(Port = "Logical_Switch_Port", subject: |port: &Port| port.pod().map(Subject::Pod), {
    name = "name": String,
    kind = "type": String,
    addresses = "addresses": BTreeSet<String>,
    dynamic_addresses = "dynamic_addresses": Option<String>,
    options = "options": Map,
    external_ids = "external_ids": Map,
});

row!(Router = "Logical_Router", subject: |_| None, {
    name = "name": String,
    ports = "ports": BTreeSet<Uuid>,
    external_ids = "external_ids": Map,
});

row!(RouterPort = "Logical_Router_Port", subject: |_| None, {
    name = "name": String,
    mac = "mac": String,
    networks = "networks": BTreeSet<String>,
    external_ids = "external_ids": Map,
});

impl Switch {
    pub fn owner(&self) -> Option<&str> {
        self.external_ids.get(OWNER_KEY).map(String::as_str)
    }

    pub fn subnet(&self) -> Option<Ipv4Net> {
        self.other_config.get("subnet")?.parse().ok().as_ref().map(Ipv4Net::trunc)
    }

    /// The gateway's address, with the prefix length that pods get.
    pub fn gateway(&self) -> Option<Ipv4Net> {
        self.external_ids.get("gateway_ip")?.parse().ok()
    }

    pub fn exclude_ips(&self) -> &str {
        self.other_config.get("exclude_ips").map_or("", String::as_str)
    }

    pub fn pool(&self) -> Option<Pool> {
        Some(Pool::new(self.subnet()?, self.exclude_ips()))
    }
}

impl Port {
    pub fn pod(&self) -> Option<Name> {
        self.external_ids
            .get("pod")
            .filter(|mark| *mark == "true")
            .and_then(|_| names::pod_of_port(&self.name))
    }

    /// Absent on a port that an earlier controller made.
    pub fn pod_uid(&self) -> Option<&str> {
        self.external_ids.get(POD_UID_KEY).map(String::as_str)
    }

    pub fn macs(&self) -> impl Iterator<Item = Mac> {
        self.words().filter_map(|word| word.parse().ok())
    }

    pub fn ips(&self) -> impl Iterator<Item = Ipv4Addr> {
        self.words().filter_map(address_part)
    }

    /// Whether ovn-northd chooses the IP address, and so would change it to resolve a clash.
    pub fn has_dynamic_ip(&self) -> bool {
        self.addresses.iter().any(|entry| entry.ends_with("dynamic"))
    }

    /// Whether ovn-northd chooses the MAC address.
    pub fn has_dynamic_mac(&self) -> bool {
        self.addresses.iter().any(|entry| entry.starts_with("dynamic"))
    }

    pub fn awaits_ip(&self) -> bool {
        self.has_dynamic_ip() && self.ips().next().is_none()
    }

    fn words(&self) -> impl Iterator<Item = &str> {
        self.addresses.iter().chain(&self.dynamic_addresses).flat_map(|entry| entry.split_whitespace())
    }
}
