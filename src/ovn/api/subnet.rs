//! A network's addressing, checked the way ovn-northd will read it.

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use ipnet::Ipv4Net;

use super::invalid::Invalid;
use super::{CNI_TYPE, NetworkSpec};

/// ovn-northd keeps a bit for each address, and needs room for a gateway and one pod.
const PREFIX_LENGTHS: RangeInclusive<u8> = 8..=30;
const MAX_EXCLUDE_BYTES: usize = 16 * 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subnet {
    /// The gateway's address with the subnet's prefix length, which gives the subnet too.
    pub gateway: Ipv4Net,
    /// In the syntax of OVN's `exclude_ips`.
    pub exclude: String,
}

/// A setting's name, for errors, and its text, which is empty if it is unset.
pub type Setting<'a> = (&'a str, &'a str);

impl Subnet {
    pub fn of(spec: &NetworkSpec) -> Result<Self, Invalid> {
        if spec.cni_type != CNI_TYPE {
            return Err(Invalid::value("spec.cniType", &spec.cni_type, CNI_TYPE));
        }
        let first = spec.ipv4_subnets.first();
        let first = first.ok_or_else(|| Invalid::new("spec.ipv4Subnets", "must have an element"))?;
        Self::parse(
            ("spec.ipv4Subnets[0].subnet", &first.subnet),
            ("spec.ipv4Subnets[0].gateway", first.gateway.as_deref().unwrap_or_default()),
            ("spec.ipv4Subnets[0].excludeIps", first.exclude_ips.as_deref().unwrap_or_default()),
        )
    }

    pub fn parse(subnet: Setting, gateway: Setting, exclude: Setting) -> Result<Self, Invalid> {
        let net =
            subnet.1.trim().parse::<Ipv4Net>().ok().filter(|net| PREFIX_LENGTHS.contains(&net.prefix_len()));
        let net =
            net.ok_or_else(|| Invalid::value(subnet.0, subnet.1, "an IPv4 subnet of /8 to /30"))?.trunc();

        // Networks whose gateway is not an address exist, and their pods already use the first host.
        let address = address_part(gateway.1.trim()).unwrap_or_else(|| first_host(net));
        let with_length = Ipv4Net::new(address, net.prefix_len()).ok().filter(|_| is_host(net, address));
        let with_length = with_length
            .ok_or_else(|| Invalid::value(gateway.0, gateway.1, format!("a host address in {net}")))?;

        if exclude.1.len() > MAX_EXCLUDE_BYTES {
            return Err(Invalid::new(exclude.0, format!("is longer than {MAX_EXCLUDE_BYTES} bytes")));
        }
        if let Some(Err(item)) = ranges(exclude.1).into_iter().find(Result::is_err) {
            return Err(Invalid::value(
                exclude.0,
                &item,
                "an address or a range a..b; separate items with spaces",
            ));
        }
        Ok(Self { gateway: with_length, exclude: exclude.1.trim_ascii().to_owned() })
    }

    pub fn net(&self) -> Ipv4Net {
        self.gateway.trunc()
    }

    pub fn pool(&self) -> Pool {
        Pool::new(self.net(), &self.exclude)
    }
}

/// The addresses that ovn-northd may hand out on a switch.
pub struct Pool {
    net: Ipv4Net,
    excluded: Vec<RangeInclusive<Ipv4Addr>>,
}

impl Pool {
    /// Like ovn-northd, ignores `exclude` from its first mistake on.
    pub fn new(net: Ipv4Net, exclude: &str) -> Self {
        Self { net, excluded: ranges(exclude).into_iter().map_while(Result::ok).collect() }
    }

    pub fn contains(&self, address: Ipv4Addr) -> bool {
        is_host(self.net, address)
            && address != first_host(self.net)
            && !self.excluded.iter().any(|range| range.contains(&address))
    }
}

/// Whether an interface on `net` can have `address`.
pub fn is_host(net: Ipv4Net, address: Ipv4Addr) -> bool {
    net.contains(&address) && address != net.network() && address != net.broadcast()
}

/// The address in `a.b.c.d` or `a.b.c.d/length`.
pub fn address_part(text: &str) -> Option<Ipv4Addr> {
    text.split('/').next()?.parse().ok()
}

fn first_host(net: Ipv4Net) -> Ipv4Addr {
    Ipv4Addr::from_bits(net.network().to_bits().saturating_add(1))
}

/// Each item of an `exclude_ips` list, or its text if it is malformed.
fn ranges(list: &str) -> Vec<Result<RangeInclusive<Ipv4Addr>, String>> {
    let range = |item: &str| {
        let (first, last) = item.split_once("..").unwrap_or((item, item));
        Some(first.parse().ok()?..=last.parse().ok()?).filter(|range| !range.is_empty())
    };
    let tight = list.split("..").map(str::trim_ascii).collect::<Vec<_>>().join("..");
    tight.split_ascii_whitespace().map(|item| range(item).ok_or_else(|| item.to_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(subnet: &str, gateway: &str, exclude: &str) -> Result<Subnet, Invalid> {
        Subnet::parse(("subnet", subnet), ("gateway", gateway), ("exclude", exclude))
    }

    #[test]
    fn the_gateway_takes_the_subnets_length_and_defaults_to_the_first_host() {
        for (gateway, expected) in [
            ("10.1.0.9", "10.1.0.9/24"),
            ("10.1.0.9/16", "10.1.0.9/24"),
            ("", "10.1.0.1/24"),
            ("router", "10.1.0.1/24"),
        ] {
            assert_eq!(parse("10.1.0.77/24", gateway, "").unwrap().gateway.to_string(), expected);
        }
    }

    #[test]
    fn a_mistake_names_its_field() {
        for (subnet, gateway, exclude, field) in [
            ("10.1.0.0", "", "", "subnet"),
            ("10.1.0.0/31", "", "", "subnet"),
            ("0.0.0.0/0", "", "", "subnet"),
            ("fd00::/64", "", "", "subnet"),
            ("10.1.0.0/24", "10.2.0.1", "", "gateway"),
            ("10.1.0.0/24", "10.1.0.255", "", "gateway"),
            ("10.1.0.0/24", "", "10.1.0.2,10.1.0.3", "exclude"),
            ("10.1.0.0/24", "", "10.1.0.2\u{a0}10.1.0.3", "exclude"),
            ("10.1.0.0/24", "", "10.1.0.9..10.1.0.3", "exclude"),
            ("10.1.0.0/24", "", &"10.1.0.9 ".repeat(2000), "exclude"),
        ] {
            assert_eq!(parse(subnet, gateway, exclude).unwrap_err().field, field, "{subnet} {gateway}");
        }
    }

    #[test]
    fn the_pool_leaves_out_exclusions_and_the_first_host() {
        let pool = parse("10.1.0.0/29", "", "10.1.0.2\n10.1.0.4 .. 10.1.0.5").unwrap().pool();
        let free: Vec<u8> = (0..=8).filter(|&host| pool.contains(Ipv4Addr::new(10, 1, 0, host))).collect();
        assert_eq!(free, [3, 6]);
    }
}
