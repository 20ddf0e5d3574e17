//! The annotation that tells the CNI plugin how to set up a pod's interfaces.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::invalid::Invalid;
use super::mac::Mac;
use super::names::DEFAULT_INTERFACE;
use super::request::{MAX_INTERFACES, decode, is_interface_name};

pub const ANNOTATION: &str = "k8s.plugin.opnfv.org/ovnInterfaces";
/// Room for whatever the longest request has echoed.
const MAX_BYTES: usize = 32 * 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    pub name: String,
    pub address: Ipv4Net,
    pub mac: Mac,
    pub gateway: Option<Ipv4Addr>,
    pub default_gateway: Option<String>,
}

/// How the addresses are written. Each plugin refuses the whole pod over the other's form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Form {
    /// For ovn4nfv, and Nodus up to 5.0
    #[default]
    Strings,
    /// For Nodus 5.2 and later
    Arrays,
}

pub fn encode(interfaces: &[Interface], form: Form) -> String {
    // Nodus wants as many gateways as addresses, so a missing one is empty text there too.
    let address = |text: String| if form == Form::Arrays { json!([text]) } else { json!(text) };
    let entry = |interface: &Interface| {
        let mut entry = json!({
            "ip_address": address(interface.address.to_string()),
            "mac_address": interface.mac.to_string(),
            "gateway_ip": address(interface.gateway.map(|gateway| gateway.to_string()).unwrap_or_default()),
            "interface": interface.name,
        });
        if let Some(default_gateway) = &interface.default_gateway {
            entry["defaultGateway"] = default_gateway.as_str().into();
        }
        entry
    };
    interfaces.iter().map(entry).collect::<Value>().to_string()
}

/// Anyone who can edit the pod can edit this annotation, so it is checked like a request.
pub fn parse(text: &str) -> Result<Vec<Interface>, Invalid> {
    let document = decode(text, MAX_BYTES)?;
    let entries = document.as_array().filter(|entries| (1..=MAX_INTERFACES).contains(&entries.len()));
    let entries = entries.ok_or_else(|| {
        Invalid::new("the value", format!("must be a list of 1 to {MAX_INTERFACES} interfaces"))
    })?;
    let mut interfaces: Vec<Interface> = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        let text = |key: &str| entry[key].as_str().unwrap_or_default();
        let bad = |key: &str, expected: &str| Invalid::value(format!("[{index}].{key}"), text(key), expected);
        let address = |key: &str| match entry[key].as_array().map(Vec::as_slice) {
            None => Ok(text(key)),
            Some([]) => Ok(""),
            Some([only]) => Ok(only.as_str().unwrap_or_default()),
            Some(_) => Err(Invalid::new(
                format!("[{index}].{key}"),
                "must have one address: dual stack is not supported",
            )),
        };
        let name = text("interface");
        let is_valid = name == DEFAULT_INTERFACE || is_interface_name(name);
        if !is_valid || interfaces.iter().any(|earlier| earlier.name == name) {
            return Err(bad("interface", "a unique interface name"));
        }
        let own = address("ip_address")?;
        let not_ipv4 = |_| Invalid::value(format!("[{index}].ip_address"), own, "an IPv4 address/length");
        interfaces.push(Interface {
            name: name.to_owned(),
            address: own.parse().map_err(not_ipv4)?,
            mac: text("mac_address").parse().map_err(|_| bad("mac_address", "a unicast MAC address"))?,
            gateway: address("gateway_ip")?.parse().ok(),
            default_gateway: entry["defaultGateway"].as_str().map(str::to_owned),
        });
    }
    Ok(interfaces)
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPLY: &str = r#"[
        {"ip_address":"10.1.0.3/24", "mac_address":"02:00:00:00:00:01", "gateway_ip": "",
         "defaultGateway":"say \"no\"\\","interface":"n\"0"},
        {"ip_address":"10.2.0.9/18", "mac_address":"00:00:00:aa:bb:cc", "gateway_ip": "10.2.0.2","interface":"*"}]"#;

    #[test]
    fn a_reply_survives_a_round_trip_with_its_quotes() {
        let encoded = encode(&parse(REPLY).unwrap(), Form::Strings);
        assert_eq!(encoded.parse::<Value>().unwrap(), REPLY.parse::<Value>().unwrap());
    }

    #[test]
    fn the_array_form_has_one_gateway_for_each_address_and_reads_the_same() {
        let encoded = encode(&parse(REPLY).unwrap(), Form::Arrays);
        let first = &encoded.parse::<Value>().unwrap()[0];
        assert_eq!([&first["ip_address"], &first["gateway_ip"]], [&json!(["10.1.0.3/24"]), &json!([""])]);
        assert_eq!(parse(&encoded), parse(REPLY));
        let dual_stack = encoded.replace(r#"/18"]"#, r#"/18","fd00::9/64"]"#);
        assert_eq!(parse(&dual_stack).unwrap_err().field, "[1].ip_address");
    }

    #[test]
    fn a_damaged_reply_names_its_field() {
        for (text, field) in [
            ("]".to_owned(), "the value"),
            ("[]".to_owned(), "the value"),
            ("[7]".to_owned(), "[0].interface"),
            (REPLY.replace("/18", "/18/18"), "[1].ip_address"),
            (REPLY.replace("02:00", "zz:00"), "[0].mac_address"),
            (REPLY.replace(r#"n\"0"#, "*"), "[1].interface"),
        ] {
            assert_eq!(parse(&text).unwrap_err().field, field, "{text}");
        }
    }
}
