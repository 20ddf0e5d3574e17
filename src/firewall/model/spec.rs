//! Reads and writes a rule as the API spells it.

use super::{Action, FieldError, Match, Rule};
use crate::firewall::api::RuleSpec;

impl Rule {
    /// Reads a rule, which belongs to no policy yet. The error's path starts inside the rule.
    pub fn parse(spec: &RuleSpec) -> Result<Self, FieldError> {
        let order = match i32::try_from(spec.order) {
            Ok(order @ 1..) => order.unsigned_abs(),
            _ => return Err(FieldError::new("order", spec.order, "must be from 1 to 2147483647")),
        };
        let matcher = match &spec.protocol_config {
            Some(config) => Match::parse(config).map_err(|error| error.under("protocolConfig"))?,
            None => Match::Any,
        };
        Ok(Self {
            order,
            matcher,
            action: spec.action.unwrap_or(Action::Allow),
            policy: None,
            audit: false,
            allow_replies: false,
        })
    }

    /// The rule with every field spelled out, as upstream's daemon needs it.
    pub fn to_api(&self) -> RuleSpec {
        RuleSpec {
            order: self.order.into(),
            protocol_config: Some(self.matcher.to_api()),
            action: Some(self.action),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::firewall::model::{PortRange, Transport};

    fn parse(rule: Value) -> Result<Rule, FieldError> {
        Rule::parse(&serde_json::from_value(rule).unwrap())
    }

    fn tcp(ports: Value) -> Result<Match, FieldError> {
        parse(json!({ "order": 1, "protocolConfig": { "protocol": "TCP", "tcp": { "ports": ports } } }))
            .map(|rule| rule.matcher)
    }

    #[test]
    fn a_range_excludes_its_end() {
        for (ports, first, last) in [
            (json!(80), 80, 80),
            (json!("65535"), 65535, 65535),
            (json!("80-81"), 80, 80),
            (json!("1-65535"), 1, 65534),
        ] {
            assert_eq!(tcp(ports), Ok(Match::Ports(Transport::Tcp, PortRange { first, last })));
        }
    }

    #[test]
    fn bad_ports_are_refused_with_their_value() {
        let texts = ["", "ssh", "+80", " 80", "80,443", "0-5", "80-80", "90-80", "1-65536", "1-2-3", "-80"];
        let numbers = [0, -1, 65536, 1_i64 << 40];
        for ports in texts.map(Value::from).into_iter().chain(numbers.map(Value::from)).chain([Value::Null]) {
            let error = tcp(ports.clone()).unwrap_err();
            assert_eq!((error.field.as_str(), error.value), ("protocolConfig.tcp.ports", ports));
        }
    }

    #[test]
    fn a_protocol_has_its_own_member_and_no_other() {
        for (config, field) in [
            (json!({ "protocol": "ICMP" }), "icmp"),
            (json!({ "protocol": "ICMP", "icmp": {}, "icmpv6": {} }), "icmpv6"),
            (json!({ "protocol": "UDP", "udp": { "ports": 1 }, "icmp": {} }), "icmp"),
            (json!({ "protocol": "SCTP" }), "sctp"),
            (json!({ "protocol": "", "tcp": { "ports": 1 } }), "tcp"),
        ] {
            let error = parse(json!({ "order": 1, "protocolConfig": config })).unwrap_err();
            assert_eq!(error.field, format!("protocolConfig.{field}"));
        }
    }

    #[test]
    fn what_is_omitted_means_allow_and_zero() {
        let rule = parse(json!({ "order": i32::MAX, "protocolConfig": { "protocol": "ICMP", "icmp": {} } }));
        assert_eq!(rule.unwrap().to_string(), "order 2147483647 (Allow ICMP type 0 code 0)");
        assert_eq!(parse(json!({ "order": 1_i64 << 31 })).unwrap_err().field, "order");
    }
}
