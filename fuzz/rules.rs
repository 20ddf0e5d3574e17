//! The ports and CIDRs of a firewall rule.

use std::net::IpAddr;

use kubecast::firewall::model::{Match, Rule, parse_cidr};
use serde_json::json;

use crate::Target;

pub const TARGET: Target = Target { name: "rules", check, seeds };

fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    check_cidr(&text);
    check_ports(&text);
    if let Ok(spec) = serde_json::from_str(&text)
        && let Ok(rule) = Rule::parse(&spec)
    {
        assert_eq!(Rule::parse(&rule.to_api()), Ok(rule));
    }
}

/// The value of a run of digits, saturating.
fn number(text: &str) -> Option<u32> {
    let digit = |sum: u32, letter: char| Some(sum.saturating_mul(10).saturating_add(letter.to_digit(10)?));
    text.chars().try_fold(0, digit).filter(|_| !text.is_empty())
}

fn check_cidr(text: &str) {
    let wanted = || {
        let (address, length) = text.split_once('/')?;
        let length = number(length)?;
        let network = match address.parse().ok()? {
            IpAddr::V4(it) => {
                IpAddr::V4((it.to_bits() & u32::MAX.unbounded_shl(32_u32.checked_sub(length)?)).into())
            }
            IpAddr::V6(it) => {
                IpAddr::V6((it.to_bits() & u128::MAX.unbounded_shl(128_u32.checked_sub(length)?)).into())
            }
        };
        (network == network.to_canonical()).then_some((network, length))
    };
    let found = parse_cidr(text).ok();
    assert_eq!(found.map(|cidr| (cidr.addr(), cidr.prefix_len().into())), wanted());
    assert_eq!(found.and_then(|cidr| parse_cidr(&cidr.to_string()).ok()), found);
}

fn check_ports(text: &str) {
    let wanted = match text.split('-').map(number).collect::<Vec<_>>()[..] {
        [Some(port @ 1..=65535)] => Some((port, port)),
        [Some(start @ 1..), Some(end @ ..=65535)] if start < end => Some((start, end - 1)),
        _ => None,
    };
    let spec = json!({"order": 1, "protocolConfig": {"protocol": "TCP", "tcp": {"ports": text}}});
    let rule = Rule::parse(&serde_json::from_value(spec).unwrap()).ok();
    let ends = |rule: &Rule| match rule.matcher {
        Match::Ports(_, ports) => (ports.first.into(), ports.last.into()),
        other => panic!("read as {other}"),
    };
    assert_eq!(rule.as_ref().map(ends), wanted);
    assert_eq!(rule.as_ref().and_then(|rule| Rule::parse(&rule.to_api()).ok()), rule);
}

fn seeds() -> Vec<Vec<u8>> {
    let udp = r#"{"order":7,"action":"Deny","protocolConfig":{"protocol":"UDP","udp":{"ports":53}}}"#;
    let icmp = r#"{"order":1,"protocolConfig":{"protocol":"ICMPv6","icmpv6":{"icmpType":128}}}"#;
    ["192.0.2.77/24", "2001:db8::1/64", "::ffff:10.0.0.0/95", "65535", "80-81", "1-65535", udp, icmp]
        .map(Vec::from)
        .into()
}
