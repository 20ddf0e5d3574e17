//! Racks, and the names of the objects that are made for them.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    str::FromStr,
};

use kube::ResourceExt;
use ring::digest::{SHA256, digest};

use super::{BgpPeerDiscovery, RACK_LABEL};
use crate::support::{
    names::{is_label_value, is_object_name},
    quote::quoted,
};

const JOB_PREFIX: &str = "bgp-peer-discovery-";
const PEER_PREFIX: &str = "bgp-peer-";
/// The longest label value, and so the longest Job name, which its pods carry as a label.
const MAX_LABEL: usize = 63;
const MAX_STEM_IN_JOB: usize = MAX_LABEL - JOB_PREFIX.len();
const HASH_BYTES: usize = 6;

/// A non-empty label value. It holds no quote, so it is safe inside a Calico selector, which has no escapes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rack(String);

impl FromStr for Rack {
    type Err = String;

    fn from_str(value: &str) -> Result<Self, String> {
        if !value.is_empty() && is_label_value(value) {
            return Ok(Self(value.to_owned()));
        }
        Err(format!("{} is not a label value of 1 to 63 letters, digits, '-', '_' and '.'", quoted(value)))
    }
}

impl fmt::Display for Rack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Rack {
    /// The rack that `discovery` is for. Its label counts only if it explains the name, so that a copy under
    /// another name cannot claim the original's peers.
    pub fn of(discovery: &BgpPeerDiscovery) -> Result<Self, String> {
        let name = discovery.name_any();
        let labelled = discovery.labels().get(RACK_LABEL).and_then(|value| value.parse::<Self>().ok());
        labelled.filter(|rack| rack.stem() == name).map_or_else(|| name.parse(), Ok)
    }

    pub fn value(&self) -> &str {
        &self.0
    }

    /// The name of its BgpPeerDiscovery, which is also the middle of its peers' names.
    pub fn stem(&self) -> String {
        if is_object_name(&self.0) { self.0.clone() } else { self.derived_stem() }
    }

    pub fn job_name(&self) -> String {
        let stem = Some(self.stem()).filter(|stem| stem.len() <= MAX_STEM_IN_JOB);
        format!("{JOB_PREFIX}{}", stem.unwrap_or_else(|| self.derived_stem()))
    }

    pub fn peer_name(&self, router: IpAddr) -> String {
        format!("{PEER_PREFIX}{}-{}", self.stem(), address_in_name(router))
    }

    pub fn selector(&self, label: &str) -> String {
        format!("{label} == \"{self}\"")
    }

    /// Stored names depend on this, so it can never change.
    fn derived_stem(&self) -> String {
        let mut readable = self.0.to_ascii_lowercase().replace(['_', '.'], "-");
        readable.truncate(MAX_STEM_IN_JOB - 1 - 2 * HASH_BYTES);
        let hash = digest(&SHA256, self.0.as_bytes());
        let hash: String = hash.as_ref()[..HASH_BYTES].iter().map(|byte| format!("{byte:02x}")).collect();
        format!("{readable}-{hash}")
    }
}

fn address_in_name(address: IpAddr) -> String {
    match address {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => address.segments().map(|group| format!("{group:04x}")).join("-"),
    }
}

/// The inverse of [`Rack::peer_name`]. The address is cut off the end, so `rack1` never matches `rack1-a`.
pub fn stem_of_peer(name: &str) -> Option<&str> {
    let rest = name.strip_prefix(PEER_PREFIX)?;
    let v4 = || rest.rsplit_once('-').filter(|(_, tail)| tail.parse::<Ipv4Addr>().is_ok());
    let v6 = || {
        let (stem, tail) = rest.split_at(rest.rmatch_indices('-').nth(7)?.0);
        let address: Ipv6Addr = tail[1..].replace('-', ":").parse().ok()?;
        (address_in_name(address.into()) == tail[1..]).then_some((stem, tail))
    };
    v4().or_else(v6).map(|(stem, _)| stem)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn rack(value: &str) -> Rack {
        value.parse().unwrap()
    }

    #[test]
    fn valid_names_are_kept() {
        let rack7 = rack("rack7");
        assert_eq!(rack7.stem(), "rack7");
        assert_eq!(rack7.job_name(), "bgp-peer-discovery-rack7");
        assert_eq!(rack7.peer_name([192, 0, 2, 1].into()), "bgp-peer-rack7-192.0.2.1");
        assert_eq!(
            rack7.peer_name("2001:db8::".parse().unwrap()),
            "bgp-peer-rack7-2001-0db8-0000-0000-0000-0000-0000-0000"
        );
        let [fits, too_long] = [44, 45].map(|length| rack(&"r".repeat(length)));
        assert_eq!(fits.job_name(), format!("bgp-peer-discovery-{fits}"));
        assert_eq!(too_long.stem(), too_long.value());
        assert_eq!(too_long.job_name().len(), 63);
    }

    #[test]
    fn derived_names_are_stable_and_tell_similar_values_apart() {
        assert_eq!(rack("Rack_7").stem(), "rack-7-13fccd5c0e0b");
        assert_eq!(rack("rack_7").stem(), "rack-7-3a0f52f55979");
        assert_eq!(rack("Rack_7").selector("a/b"), r#"a/b == "Rack_7""#);
        let [one, other] = ["a", "b"].map(|end| rack(&("r".repeat(62) + end)).job_name());
        assert_ne!(one, other);
    }

    #[test]
    fn a_label_names_the_rack_only_if_it_explains_the_name() {
        let of = |name: &str, label: &str| {
            let object = serde_json::json!({"metadata": {"name": name, "labels": {RACK_LABEL: label}}});
            Rack::of(&serde_json::from_value(object).unwrap())
        };
        assert_eq!(of(&rack("Rack_7").stem(), "Rack_7"), Ok(rack("Rack_7")));
        assert_eq!(of("rack8", "rack7"), Ok(rack("rack8")));
        assert!(of(&"r".repeat(64), "").is_err());
    }

    #[test]
    fn other_text_is_neither_a_rack_nor_a_peer_of_one() {
        for value in ["", "a\" || all() || a == \"", "-a", "é"] {
            assert!(value.parse::<Rack>().is_err(), "{value}");
        }
        for name in
            ["bgp-peer-a", "bgp-peer-a-192.0.2.1-old", "peer-a-192.0.2.1", "bgp-peer-a-1-2-3-4-5-6-7-8"]
        {
            assert_eq!(stem_of_peer(name), None, "{name}");
        }
    }

    proptest! {
        #[test]
        fn every_label_value_gives_valid_names_that_lead_back_to_it(
            value in "[a-zA-Z0-9]([a-fA-C0-9._-]{0,61}[a-zA-Z0-9])?|[0-9a-f]{4}(-[0-9a-f]{4}){0,9}",
            router: IpAddr,
        ) {
            let rack = rack(&value);
            let (stem, job, peer) = (rack.stem(), rack.job_name(), rack.peer_name(router));
            prop_assert!([&stem, &job, &peer].iter().all(|name| is_object_name(name)) && job.len() <= 63);
            prop_assert_eq!(stem_of_peer(&peer), Some(&*stem));
        }
    }
}
