//! From a spec to a [`Upf`], which holds only parsed values. Nothing downstream sees the spec's own text.

use std::{fmt::Display, net::Ipv4Addr, str::FromStr};

use ipnet::{IpNet, Ipv4Net};

use crate::{
    support::quote::quoted,
    upf::api::{self, Function},
};

/// The name becomes a label value.
const MAX_NAME_BYTES: usize = 63;
/// Keeps the ConfigMap well under its 1 MiB, and the script's run short.
const MAX_POOLS: usize = 256;
/// Bits per second.
const LARGEST_SMALL_DOWNLINK: f64 = 5e9;

/// The interface towards the data networks.
pub const N6: &str = "n6";

/// A valid spec.
#[derive(Debug)]
pub struct Upf {
    pub name: String,
    pub size: Size,
    /// `n3`, `n4`, `n6` and perhaps `n9`, in that order.
    pub attachments: Vec<Attachment>,
    pub n3_address: Ipv4Addr,
    pub n4_address: Ipv4Addr,
    pub n6_gateway: Ipv4Addr,
    pub data_networks: Vec<DataNetwork>,
    /// The fields that look as if they had an effect, and have none.
    pub ignored: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    Small,
    Large,
}

#[derive(Debug)]
pub struct Attachment {
    pub interface: &'static str,
    /// The name of its NetworkAttachmentDefinition.
    pub definition: String,
    pub address: Ipv4Addr,
    /// Some IPAM plugins take a bare address.
    pub prefix_length: Option<u8>,
    pub gateway: Option<Ipv4Addr>,
}

#[derive(Debug)]
pub struct DataNetwork {
    /// Any printable text.
    pub name: String,
    /// At least one. Host bits are kept.
    pub pools: Vec<Ipv4Net>,
}

#[derive(Debug, thiserror::Error)]
#[error("{field} {problem}")]
pub struct Invalid {
    field: String,
    problem: String,
}

fn invalid(field: impl Display, problem: impl Display) -> Invalid {
    Invalid { field: field.to_string(), problem: problem.to_string() }
}

fn is_not(field: impl Display, wanted: &str, text: &str) -> Invalid {
    invalid(field, format_args!("must be {wanted}, not {}", quoted(text)))
}

impl Upf {
    pub fn parse(name: &str, spec: &Function) -> Result<Self, Invalid> {
        if name.len() > MAX_NAME_BYTES {
            let problem = format!("must be at most {MAX_NAME_BYTES} characters, because it labels the pod");
            return Err(invalid("metadata.name", problem));
        }
        let mut parser = Parser { name, spec, ignored: Vec::new() };
        let (n3, _) = parser.required_attachment("n3")?;
        let (n4, _) = parser.required_attachment("n4")?;
        let (n6, n6_field) = parser.required_attachment(N6)?;
        let n9 = parser.attachment("n9")?.map(|(n9, _)| n9);
        let no_gateway = || invalid(format_args!("{n6_field}.ipv4.gateway"), "must not be empty on n6");
        Ok(Self {
            name: name.to_owned(),
            size: parser.size()?,
            n3_address: n3.address,
            n4_address: n4.address,
            n6_gateway: n6.gateway.ok_or_else(no_gateway)?,
            attachments: [n3, n4, n6].into_iter().chain(n9).collect(),
            data_networks: parser.data_networks()?,
            ignored: parser.ignored,
        })
    }

    /// The pools of all data networks, each range once.
    pub fn pools(&self) -> Vec<Ipv4Net> {
        let mut distinct: Vec<Ipv4Net> = Vec::new();
        for pool in self.data_networks.iter().flat_map(|network| &network.pools) {
            if !distinct.iter().any(|seen| seen.trunc() == pool.trunc()) {
                distinct.push(*pool);
            }
        }
        distinct
    }
}

struct Parser<'a> {
    name: &'a str,
    spec: &'a Function,
    ignored: Vec<String>,
}

impl Parser<'_> {
    fn size(&self) -> Result<Size, Invalid> {
        let capacity = self.spec.capacity.as_ref();
        let Some(downlink) = capacity.and_then(|it| it.max_downlink_throughput.as_ref()) else {
            return Ok(Size::Small);
        };
        let bits = downlink.value().ok_or_else(|| {
            is_not("spec.capacity.maxDownlinkThroughput", "a quantity such as 5G", &downlink.to_string())
        })?;
        Ok(if bits > LARGEST_SMALL_DOWNLINK { Size::Large } else { Size::Small })
    }

    fn required_attachment(&mut self, interface: &'static str) -> Result<(Attachment, String), Invalid> {
        self.attachment(interface)?
            .ok_or_else(|| invalid("spec.interfaces", format_args!("must include {interface}")))
    }

    /// The interface of this name, and the path of its field.
    fn attachment(&mut self, interface: &'static str) -> Result<Option<(Attachment, String)>, Invalid> {
        let mut named =
            items("spec.interfaces", &self.spec.interfaces).filter(|(_, it)| it.name == interface);
        let Some((field, found)) = named.next() else { return Ok(None) };
        if let Some((repeat, _)) = named.next() {
            return Err(invalid(format_args!("{repeat}.name"), format_args!("repeats {interface}")));
        }
        let Some(api::Addressing { address, gateway }) = &found.ipv4 else {
            return Err(invalid(format_args!("{field}.ipv4"), format_args!("is required on {interface}")));
        };
        let (address, prefix_length) = match (exactly::<Ipv4Net>(address), exactly(address)) {
            (Some(cidr), _) => (cidr.addr(), Some(cidr.prefix_len())),
            (None, Some(bare)) if matches!(interface, N6 | "n9") => (bare, None),
            _ => {
                let wanted = "an IPv4 address with a prefix length";
                return Err(is_not(format_args!("{field}.ipv4.address"), wanted, address));
            }
        };
        let gateway_field = format!("{field}.ipv4.gateway");
        let gateway = match gateway.as_deref() {
            None => return Err(invalid(gateway_field, format_args!("is required on {interface}"))),
            Some("") => None,
            Some(text) => Some(exactly(text).ok_or_else(|| is_not(gateway_field, "an IPv4 address", text))?),
        };
        if found.ipv6.is_some() {
            self.ignored.push(format!("{field}.ipv6"));
        }
        let definition = format!("{}-{interface}", self.name);
        Ok(Some((Attachment { interface, definition, address, prefix_length, gateway }, field)))
    }

    fn data_networks(&mut self) -> Result<Vec<DataNetwork>, Invalid> {
        const INSTANCES: &str = "spec.networkInstances";
        let mut networks = Vec::new();
        for (field, instance) in items(INSTANCES, &self.spec.network_instances) {
            let has_n6 = instance.interfaces.iter().flatten().any(|name| name == N6);
            for (field, network) in items(&format!("{field}.dataNetworks"), &instance.data_networks) {
                if has_n6 {
                    networks.push(self.data_network(&field, network)?);
                } else {
                    self.ignored.push(field);
                }
            }
        }
        match networks.iter().map(|network| network.pools.len()).sum() {
            0 => Err(invalid(INSTANCES, "must include one that lists n6 and has dataNetworks")),
            1..=MAX_POOLS => Ok(networks),
            pools => {
                Err(invalid(INSTANCES, format_args!("has {pools} IPv4 pools; the limit is {MAX_POOLS}")))
            }
        }
    }

    fn data_network(&mut self, field: &str, network: &api::DataNetwork) -> Result<DataNetwork, Invalid> {
        let name = network.name.clone().unwrap_or_default();
        if name.is_empty() {
            return Err(invalid(format_args!("{field}.name"), "is required"));
        }
        // YAML 1.1, which the UPF reads, has more line breaks than the 1.2 that we write.
        if name.contains(|letter: char| letter.is_control() || (letter.is_whitespace() && letter != ' ')) {
            return Err(is_not(format_args!("{field}.name"), "printable text on one line", &name));
        }
        let mut pools = Vec::new();
        for (field, api::Pool { prefix }) in items(&format!("{field}.pool"), &network.pool) {
            match (exactly(prefix), prefix.parse()) {
                (Some(pool), _) => pools.push(pool),
                (None, Ok(IpNet::V6(_))) => self.ignored.push(field),
                _ => return Err(is_not(format_args!("{field}.prefix"), "a CIDR", prefix)),
            }
        }
        if pools.is_empty() {
            return Err(invalid(format_args!("{field}.pool"), "must include an IPv4 prefix"));
        }
        Ok(DataNetwork { name, pools })
    }
}

/// The items of a list, each with the path of its field.
fn items<'a, T>(field: &str, list: &'a Option<Vec<T>>) -> impl Iterator<Item = (String, &'a T)> {
    list.iter().flatten().enumerate().map(move |(index, item)| (format!("{field}[{index}]"), item))
}

/// Parses text that prints back the same. Tools disagree on whether the `010` in an address is octal.
fn exactly<T: FromStr + ToString>(text: &str) -> Option<T> {
    text.parse().ok().filter(|value: &T| value.to_string() == text)
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::{Value, json};

    use super::*;

    pub const NETWORK: &str = "/networkInstances/0/dataNetworks/0";

    /// A valid spec, with the value at one JSON pointer replaced.
    pub fn parse_with(pointer: &str, value: Value) -> Result<Upf, Invalid> {
        let interface = |name, net| {
            let ipv4 = json!({"address": format!("10.0.{net}.2/24"), "gateway": format!("10.0.{net}.1")});
            json!({"name": name, "ipv4": ipv4, "ipv6": null})
        };
        let mut spec = json!({
            "capacity": {"maxDownlinkThroughput": "1G"},
            "interfaces": [interface("n6", 6), interface("n4", 4), interface("n3", 3), {"name": "oam"}],
            "networkInstances": [{
                "name": "outside",
                "interfaces": ["n3", "n6"],
                "dataNetworks": [{"name": "internet", "pool": [{"prefix": "10.60.0.1/16"}]}],
            }],
        });
        *spec.pointer_mut(pointer).unwrap() = value;
        Upf::parse("edge", &serde_json::from_value(spec).unwrap())
    }

    pub fn edge() -> Upf {
        parse_with("/capacity", Value::Null).unwrap()
    }

    #[test]
    fn only_a_downlink_above_five_gigabits_is_large() {
        let size = |downlink| parse_with("/capacity/maxDownlinkThroughput", downlink).unwrap().size;
        for small in [json!(null), json!("5G"), json!(5_000_000_000_u64), json!("4Gi"), json!("-10G")] {
            assert_eq!(size(small.clone()), Size::Small, "{small}");
        }
        for large in [json!("5Gi"), json!("5001M"), json!(5_000_000_001_u64), json!("1e400")] {
            assert_eq!(size(large.clone()), Size::Large, "{large}");
        }
        assert_eq!(edge().size, Size::Small);
    }

    #[test]
    fn a_refusal_names_its_field() {
        let network = "spec.networkInstances[0].dataNetworks[0]";
        let (name, pool) = (format!("{NETWORK}/name"), format!("{NETWORK}/pool"));
        let pools = |prefix: &str, count| json!(vec![json!({"prefix": prefix}); count]);
        let cases = [
            ("", json!({}), "spec.interfaces must include n3"),
            ("/capacity/maxDownlinkThroughput", json!("1e1.5"), "spec.capacity.maxDownlinkThroughput must"),
            ("/interfaces/0/name", json!("N6"), "spec.interfaces must include n6"),
            ("/interfaces/3/name", json!("n4"), "spec.interfaces[3].name repeats n4"),
            ("/interfaces/3/name", json!("n9"), "spec.interfaces[3].ipv4 is required on n9"),
            ("/interfaces/2/ipv4/address", json!("10.0.3.2"), "spec.interfaces[2].ipv4.address must"),
            ("/interfaces/2/ipv4/address", json!("010.0.3.2/24"), "spec.interfaces[2].ipv4.address must"),
            ("/interfaces/1/ipv4/address", json!("fd00::2/64"), "spec.interfaces[1].ipv4.address must"),
            ("/interfaces/1/ipv4/gateway", json!("\"]"), "spec.interfaces[1].ipv4.gateway must be"),
            ("/interfaces/0/ipv4/gateway", json!(null), "spec.interfaces[0].ipv4.gateway is required"),
            ("/interfaces/0/ipv4/gateway", json!(""), "spec.interfaces[0].ipv4.gateway must not be empty"),
            (
                "/interfaces/0/ipv4/gateway",
                json!("10.0.6.1; true"),
                "spec.interfaces[0].ipv4.gateway must be",
            ),
            ("/networkInstances/0/interfaces", json!(["n3"]), "spec.networkInstances must include"),
            ("/networkInstances/0/dataNetworks", json!([]), "spec.networkInstances must include"),
            (&name, json!(null), &format!("{network}.name is required")),
            (&name, json!("a\u{2028}b"), &format!("{network}.name must be printable")),
            (&pool, json!([]), &format!("{network}.pool must include an IPv4")),
            (&pool, pools("fd00::/64", 1), &format!("{network}.pool must include an IPv4")),
            (&pool, pools("10.60.0.0/16 $(true)", 1), &format!("{network}.pool[0].prefix must be a CIDR")),
            (&pool, pools("10.60.0.0/16", 257), "spec.networkInstances has 257 IPv4 pools"),
        ];
        for (pointer, value, expected) in cases {
            let message = parse_with(pointer, value).unwrap_err().to_string();
            assert!(message.starts_with(expected), "{pointer}: {message}");
        }
        assert!(parse_with(&pool, pools("10.60.0.0/16", 256)).is_ok());
    }

    #[test]
    fn the_name_must_fit_a_label() {
        let field = |length| Upf::parse(&"a".repeat(length), &Function::default()).unwrap_err().field;
        assert_eq!([field(63), field(64)], ["spec.interfaces", "metadata.name"]);
    }

    #[test]
    fn what_has_no_effect_is_listed() {
        let pools = json!([{"prefix": "fd00::/64"}, {"prefix": "10.1.0.0/16"}, {"prefix": "10.1.0.9/16"}]);
        let instances = json!([
            {"name": "a", "interfaces": ["n6"], "dataNetworks": [{"name": "dual", "pool": pools}]},
            {"name": "b", "interfaces": ["n3"], "dataNetworks": [{}]},
        ]);
        let upf = parse_with("/networkInstances", instances).unwrap();
        assert_eq!(upf.pools(), ["10.1.0.0/16".parse().unwrap()]);
        assert_eq!(
            upf.ignored,
            ["spec.networkInstances[0].dataNetworks[0].pool[0]", "spec.networkInstances[1].dataNetworks[0]"]
        );
        let upf = parse_with("/interfaces/1/ipv6", json!({"address": "fd00::2/64"})).unwrap();
        assert_eq!(upf.ignored, ["spec.interfaces[1].ipv6"]);
    }
}
