//! The annotation in which a pod asks for interfaces.

use std::net::Ipv4Addr;
use std::str::FromStr;

use ipnet::Ipv4Net;
use serde_json::{Map, Value};

use super::CNI_TYPE;
use super::invalid::Invalid;
use super::mac::Mac;
use super::names::{DEFAULT_INTERFACE, DEFAULT_SWITCH};

pub const ANNOTATION: &str = "k8s.plugin.opnfv.org/nfn-network";
/// The CNI plugin has one digit for an interface's position in the name of its host-side link.
pub const MAX_INTERFACES: usize = 9;
const MAX_BYTES: usize = 16 * 1024;

/// Which pods get interfaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Those that ask.
    OnRequest,
    /// All of them: each also gets one on the default network.
    DefaultNetwork,
}

/// One interface that a pod should have.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attachment {
    pub network: String,
    /// The name inside the pod, or [`DEFAULT_INTERFACE`].
    pub interface: String,
    pub ip: Option<Ipv4Addr>,
    pub mac: Option<Mac>,
    pub gateway: Option<Ipv4Addr>,
    /// Echoed to the plugin. The interface that we add ourselves has none.
    pub default_gateway: Option<String>,
    /// Set by `netType: provider`, where the request gives the prefix length and there is no gateway.
    pub provider_address: Option<Ipv4Net>,
}

/// The interfaces for a pod with this annotation, in order. Empty if the pod is not ours to wire.
pub fn parse(annotation: Option<&str>, mode: Mode) -> Result<Vec<Attachment>, Invalid> {
    let mut attachments = Vec::new();
    if let Some(text) = annotation {
        let document = decode(text, MAX_BYTES)?;
        let request = Fields::of(&document, String::new())?;
        if request.text("type")? != Some(CNI_TYPE) {
            return Ok(Vec::new());
        }
        let entries = match request.get("interface")? {
            None => &[],
            Some(Value::Array(entries)) => entries.as_slice(),
            Some(_) => return Err(Invalid::new("interface", "must be a list")),
        };
        if entries.is_empty() && mode == Mode::OnRequest {
            return Err(Invalid::new("interface", "must list at least one interface"));
        }
        for (index, entry) in entries.iter().enumerate() {
            let entry = Fields::of(entry, format!("interface[{index}]"))?;
            let next = attachment(&entry, mode)?;
            if attachments.iter().any(|earlier: &Attachment| earlier.interface == next.interface) {
                return Err(Invalid::value(entry.path("interface"), &next.interface, "unique"));
            }
            attachments.push(next);
        }
    }
    if mode == Mode::DefaultNetwork && !attachments.iter().any(|entry| entry.network == DEFAULT_SWITCH) {
        let (network, interface) = (DEFAULT_SWITCH.into(), DEFAULT_INTERFACE.into());
        attachments.push(Attachment { network, interface, ..Attachment::default() });
    }
    if attachments.len() > MAX_INTERFACES {
        let problem = format!("makes {} interfaces, and a pod can have {MAX_INTERFACES}", attachments.len());
        return Err(Invalid::new("interface", problem));
    }
    Ok(attachments)
}

fn attachment(entry: &Fields, mode: Mode) -> Result<Attachment, Invalid> {
    let network = entry.required("name")?;
    if network.len() > 253 {
        return Err(Invalid::value(entry.path("name"), network, "the name of a network"));
    }
    let interface = match entry.text("interface")? {
        None if mode == Mode::DefaultNetwork && network == DEFAULT_SWITCH => DEFAULT_INTERFACE,
        Some(name) if !is_interface_name(name) => {
            let expected = "an interface name: up to 15 ASCII characters without spaces, / or :";
            return Err(Invalid::value(entry.path("interface"), name, expected));
        }
        _ => entry.required("interface")?,
    };
    let default_gateway = entry.text("defaultGateway")?.unwrap_or("false");

    let is_provider = entry.text("netType")? == Some("provider") && mode == Mode::OnRequest;
    let (ip, provider_address) = if is_provider {
        if default_gateway == "true" {
            return Err(Invalid::new(entry.path("defaultGateway"), "cannot be true with netType provider"));
        }
        let address = entry.parsed::<Ipv4Net>("ipAddress", "an IPv4 address with a prefix length")?;
        let address = address.ok_or_else(|| entry.missing("ipAddress"))?;
        (Some(address.addr()), Some(address))
    } else {
        (entry.parsed("ipAddress", PLAIN_ADDRESS)?, None)
    };
    Ok(Attachment {
        network: network.into(),
        interface: interface.into(),
        ip,
        mac: entry.parsed("macAddress", "a unicast MAC address")?,
        gateway: entry.parsed("gwIPaddress", PLAIN_ADDRESS)?,
        default_gateway: Some(default_gateway.into()),
        provider_address,
    })
}

const PLAIN_ADDRESS: &str = "an IPv4 address without a prefix length";

/// Whether Linux would take `name` for a link, and the plugin would take it literally.
pub(super) fn is_interface_name(name: &str) -> bool {
    (1..=crate::support::names::MAX_INTERFACE_BYTES).contains(&name.len())
        && ![".", "..", DEFAULT_INTERFACE].contains(&name)
        && name.bytes().all(|byte| byte.is_ascii_graphic() && !b"/:".contains(&byte))
}

/// An annotation's JSON.
pub(super) fn decode(text: &str, max_bytes: usize) -> Result<Value, Invalid> {
    if text.len() > max_bytes {
        return Err(Invalid::new("the value", format!("is longer than {max_bytes} bytes")));
    }
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| Invalid::new("the value", format!("is not JSON: {error}")))
}

/// A JSON object whose keys match in any case. `null` and `""` count as absent.
struct Fields<'a> {
    object: &'a Map<String, Value>,
    path: String,
}

impl<'a> Fields<'a> {
    fn of(value: &'a Value, path: String) -> Result<Self, Invalid> {
        match value.as_object() {
            Some(object) => Ok(Self { object, path }),
            None => Err(Invalid::new(if path.is_empty() { "the value" } else { &path }, "must be an object")),
        }
    }

    fn path(&self, key: &str) -> String {
        if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) }
    }

    fn missing(&self, key: &str) -> Invalid {
        Invalid::new(self.path(key), "is required")
    }

    fn get(&self, key: &str) -> Result<Option<&'a Value>, Invalid> {
        let mut values = self.object.iter().filter(|(name, _)| name.eq_ignore_ascii_case(key));
        let first = values.next().map(|(_, value)| value);
        if values.any(|(_, value)| Some(value) != first) {
            return Err(Invalid::new(self.path(key), "is given twice, with different values"));
        }
        Ok(first.filter(|value| !value.is_null()))
    }

    fn text(&self, key: &str) -> Result<Option<&'a str>, Invalid> {
        match self.get(key)? {
            None => Ok(None),
            Some(Value::String(text)) => Ok(Some(text.as_str()).filter(|text| !text.is_empty())),
            Some(_) => Err(Invalid::new(self.path(key), "must be a string, in double quotes")),
        }
    }

    fn required(&self, key: &str) -> Result<&'a str, Invalid> {
        self.text(key)?.ok_or_else(|| self.missing(key))
    }

    fn parsed<T: FromStr>(&self, key: &str, expected: &str) -> Result<Option<T>, Invalid> {
        let parse = |text: &str| text.parse().map_err(|_| Invalid::value(self.path(key), text, expected));
        self.text(key)?.map(parse).transpose()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn entries(entries: Value, mode: Mode) -> Result<Vec<Attachment>, Invalid> {
        parse(Some(&json!({"type": "ovn4nfv", "interface": entries}).to_string()), mode)
    }

    fn layout(attachments: &[Attachment]) -> Vec<(&str, &str)> {
        attachments.iter().map(|entry| (entry.network.as_str(), entry.interface.as_str())).collect()
    }

    #[test]
    fn keys_match_in_any_case_and_no_entry_inherits_from_another() {
        let text = r#"{"Type": "ovn4nfv", "INTERFACE": [
            {"NAME": "blue", "interface": "net0", "ipaddress": "10.0.0.5", "macaddress": "02:00:00:00:00:05",
             "gwipaddress": "10.0.0.3", "defaultgateway": "true", "colour": 7},
            {"name": "red", "interface": "net1", "ipAddress": "", "macAddress": null}]}"#;
        let entry = |network: &str, interface: &str, default_gateway: &str| Attachment {
            network: network.into(),
            interface: interface.into(),
            default_gateway: Some(default_gateway.into()),
            ..Attachment::default()
        };
        let blue = Attachment {
            ip: Some(Ipv4Addr::new(10, 0, 0, 5)),
            mac: Some("02:00:00:00:00:05".parse().unwrap()),
            gateway: Some(Ipv4Addr::new(10, 0, 0, 3)),
            ..entry("blue", "net0", "true")
        };
        assert_eq!(parse(Some(text), Mode::OnRequest).unwrap(), [blue, entry("red", "net1", "false")]);
    }

    #[test]
    fn other_plugins_pods_are_left_alone() {
        for mode in [Mode::OnRequest, Mode::DefaultNetwork] {
            assert_eq!(parse(Some(r#"{"type": "other", "interface": 3}"#), mode), Ok(vec![]));
            assert_eq!(parse(Some("{}"), mode), Ok(vec![]));
        }
        assert_eq!(parse(None, Mode::OnRequest), Ok(vec![]));
    }

    #[test]
    fn the_default_interface_comes_last_unless_an_entry_names_its_network() {
        let mode = Mode::DefaultNetwork;
        let blue = json!({"name": "blue", "interface": "net0"});
        assert_eq!(layout(&parse(None, mode).unwrap()), [(DEFAULT_SWITCH, "*")]);
        assert_eq!(layout(&entries(json!([]), mode).unwrap()), [(DEFAULT_SWITCH, "*")]);
        assert_eq!(layout(&entries(json!([blue]), mode).unwrap()), [("blue", "net0"), (DEFAULT_SWITCH, "*")]);
        let placed = entries(json!([{"name": DEFAULT_SWITCH}, blue]), mode).unwrap();
        assert_eq!(layout(&placed), [(DEFAULT_SWITCH, "*"), ("blue", "net0")]);
        let named = entries(json!([{"name": DEFAULT_SWITCH, "interface": "eth1"}]), mode).unwrap();
        assert_eq!(layout(&named), [(DEFAULT_SWITCH, "eth1")]);
    }

    #[test]
    fn the_default_interface_counts_towards_the_limit() {
        let nine: Value = (0..9).map(|n| json!({"name": "blue", "interface": format!("net{n}")})).collect();
        assert_eq!(entries(nine.clone(), Mode::OnRequest).unwrap().len(), 9);
        assert_eq!(entries(nine, Mode::DefaultNetwork).unwrap_err().field, "interface");
    }

    #[test]
    fn net_type_matters_only_without_a_default_network() {
        let provider =
            json!([{"name": "p", "interface": "net0", "netType": "provider", "ipAddress": "10.0.0.5/25"}]);
        let parsed = entries(provider.clone(), Mode::OnRequest).unwrap();
        assert_eq!(parsed[0].provider_address, Some("10.0.0.5/25".parse().unwrap()));
        assert_eq!(entries(provider, Mode::DefaultNetwork).unwrap_err().field, "interface[0].ipAddress");
    }

    #[test]
    fn a_bad_entry_names_its_field() {
        for (change, field) in [
            (json!({"name": null}), "name"),
            (json!({"NAME": "green"}), "name"),
            (json!({"interface": ""}), "interface"),
            (json!({"interface": "net0"}), "interface"),
            (json!({"interface": "*"}), "interface"),
            (json!({"interface": "sixteen-letters-"}), "interface"),
            (json!({"defaultGateway": true}), "defaultGateway"),
            (json!({"ipAddress": "10.0.0.5/24"}), "ipAddress"),
            (json!({"macAddress": "ff:ff:ff:ff:ff:ff"}), "macAddress"),
            (json!({"gwIPaddress": "gateway"}), "gwIPaddress"),
            (json!({"netType": "provider"}), "ipAddress"),
            (json!({"netType": "provider", "defaultGateway": "true"}), "defaultGateway"),
        ] {
            let mut second = json!({"name": "red", "interface": "net1"});
            second.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
            let error = entries(json!([{"name": "blue", "interface": "net0"}, second]), Mode::OnRequest);
            assert_eq!(error.unwrap_err().field, format!("interface[1].{field}"), "{change}");
        }
    }

    #[test]
    fn a_bad_document_says_what_is_wrong() {
        for (text, expected) in [
            ("{", "the value: is not JSON"),
            ("[]", "the value: must be an object"),
            (&" ".repeat(MAX_BYTES + 1), "the value: is longer than"),
            (r#"{"type": "ovn4nfv"}"#, "interface: must list at least one"),
            (r#"{"type": "ovn4nfv", "interface": []}"#, "interface: must list at least one"),
            (r#"{"type": "ovn4nfv", "interface": {}}"#, "interface: must be a list"),
            (r#"{"type": "ovn4nfv", "interface": ["blue"]}"#, "interface[0]: must be an object"),
        ] {
            let error = parse(Some(text), Mode::OnRequest).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
