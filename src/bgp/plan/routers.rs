//! From a rack's list of addresses to the BGPPeers that it should have.

use std::{collections::BTreeSet, net::IpAddr};

use super::Settings;
use crate::{
    bgp::api::{
        calico::{BgpPeer, BgpPeerSpec},
        labels,
        rack::Rack,
    },
    support::quote::quoted,
};

/// As many as one probe can find.
const MAX_ENTRIES: usize = 256;

#[derive(Debug, Default, PartialEq)]
pub struct Routers {
    pub usable: BTreeSet<IpAddr>,
    /// What is wrong with each of the other entries.
    pub rejected: BTreeSet<String>,
}

impl Routers {
    pub fn parse(entries: &[String]) -> Self {
        let mut routers = Self::default();
        if entries.len() > MAX_ENTRIES {
            let count = entries.len();
            routers.rejected.insert(format!("the list has {count} entries; the limit is {MAX_ENTRIES}"));
            return routers;
        }
        for entry in entries {
            match entry.trim().parse().map_err(|_| "is not an IP address").and_then(peerable) {
                Ok(address) => routers.usable.insert(address),
                Err(why) => routers.rejected.insert(format!("{} {why}", quoted(entry))),
            };
        }
        routers
    }

    /// Whether a router that is not listed has really left. A rejected entry may be that router, mistyped.
    pub fn is_exhaustive(&self) -> bool {
        self.rejected.is_empty() && !self.usable.is_empty()
    }
}

pub fn peerable(address: IpAddr) -> Result<IpAddr, &'static str> {
    match address.to_canonical() {
        IpAddr::V6(v6) if v6.is_unicast_link_local() => Err("is link-local, which Calico cannot peer with"),
        IpAddr::V4(v4) if v4.is_broadcast() => Err("cannot be a router's address"),
        any if any.is_unspecified() || any.is_loopback() || any.is_multicast() => {
            Err("cannot be a router's address")
        }
        address => Ok(address),
    }
}

pub fn peer(settings: &Settings, rack: &Rack, router: IpAddr) -> BgpPeer {
    let spec = BgpPeerSpec {
        peer_ip: Some(router.to_string()),
        as_number: Some(settings.remote_as.into()),
        node_selector: Some(rack.selector(&settings.topology_label)),
        filters: Some(settings.filters.clone()).filter(|filters| !filters.is_empty()),
    };
    let mut peer = BgpPeer::new(&rack.peer_name(router), spec);
    peer.metadata.labels = Some(labels("BgpPeer"));
    peer
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(entries: &[&str]) -> Routers {
        Routers::parse(&entries.iter().map(ToString::to_string).collect::<Vec<_>>())
    }

    #[test]
    fn spellings_of_one_address_are_one_router() {
        let routers =
            parse(&["192.0.2.1", " 192.0.2.1\n", "::ffff:192.0.2.1", "2001:DB8::1", "2001:db8:0::1"]);
        assert_eq!(
            Vec::from_iter(routers.usable.iter().map(IpAddr::to_string)),
            ["192.0.2.1", "2001:db8::1"]
        );
        assert!(routers.is_exhaustive());
    }

    #[test]
    fn a_bad_entry_is_named_and_keeps_the_list_from_being_exhaustive() {
        for bad in ["", "tor-a", "192.0.2.2/31", "192.0.2.2:179", "fe80::1", "0.0.0.0", "::1", "224.0.0.5"] {
            let routers = parse(&[bad, "192.0.2.1"]);
            assert!(routers.rejected.first().unwrap().starts_with(&format!("{bad:?} ")));
            assert_eq!((routers.usable.len(), routers.is_exhaustive()), (1, false), "{bad}");
        }
        assert!(!parse(&[]).is_exhaustive());
    }

    #[test]
    fn a_list_past_the_limit_is_refused_whole() {
        assert!(parse(&["192.0.2.1"; 256]).is_exhaustive());
        let routers = parse(&["192.0.2.1"; 257]);
        assert!(routers.usable.is_empty());
        assert_eq!(routers.rejected.first().unwrap(), "the list has 257 entries; the limit is 256");
    }
}
