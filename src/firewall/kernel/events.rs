//! A dropped packet, decoded from the kernel's record.

use std::{fmt, net::IpAddr, num::NonZeroU32, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use kubecast_ebpf::{
    packet::Defect,
    report::Event,
    table::{Cause, Outcome},
};
use serde::{Deserialize, Serialize};

use super::sys;
use crate::firewall::model::{AnyRule, Direction};

/// A packet that was dropped, or that an audited policy would have dropped. Its JSON is a public format,
/// and it displays as upstream's lines.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DropEvent {
    pub time: Timestamp,
    pub node: Arc<str>,
    pub interface: String,
    pub action: Fate,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order: Option<u32>,
    /// The name of an ordered policy's rule.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Direction::is_ingress")]
    pub direction: Direction,
    /// Whether audited policies would have passed a packet that was dropped.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub would_pass: bool,
    /// Whether it is over the agent's rate of events, and was sent only because a follower's filter selects it.
    #[serde(skip)]
    pub is_extra: bool,
    /// The defect, when no rule decided, or `rate_limit`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Of the whole frame.
    pub length: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destination: Option<IpAddr>,
    /// A name such as `tcp`, or the IP protocol's number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<String>,
    #[serde(flatten)]
    pub header: Option<TransportHeader>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    Drop,
    /// The packet passed.
    Audit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum TransportHeader {
    Ports { source_port: u16, destination_port: u16 },
    Icmp { icmp_type: u8, icmp_code: u8 },
}

/// An address's IP version and bytes, as the programs lay them out.
pub(super) fn as_in_events(address: IpAddr) -> (u8, [u8; 16]) {
    match address {
        IpAddr::V4(address) => (4, (u128::from(address.to_bits()) << 96).to_be_bytes()),
        IpAddr::V6(address) => (6, address.octets()),
    }
}

impl DropEvent {
    pub(super) fn new<'a>(
        event: &Event,
        node: Arc<str>,
        interface: String,
        rule: impl FnOnce(u32) -> Option<&'a AnyRule>,
    ) -> Self {
        let (rule, defect) = match NonZeroU32::new(event.outcome).map(|bits| Outcome(bits).cause()) {
            Some(Cause::Rule(number)) => (rule(number), None),
            Some(Cause::Defect(index)) => (None, Defect::ALL.get(index as usize)),
            Some(Cause::Limit(_)) | None => (None, None),
        };
        let address = |bytes: [u8; 16]| match event.ip_version {
            4 => Some(IpAddr::from([bytes[0], bytes[1], bytes[2], bytes[3]])),
            6 => Some(IpAddr::from(bytes)),
            _ => None,
        };
        let [a, b, c, d] = event.transport;
        let ports = TransportHeader::Ports {
            source_port: u16::from_be_bytes([a, b]),
            destination_port: u16::from_be_bytes([c, d]),
        };
        let icmp = TransportHeader::Icmp { icmp_type: a, icmp_code: b };
        let (protocol, header) = match event.protocol {
            1 => ("icmpv4".into(), Some(icmp)),
            6 => ("tcp".into(), Some(ports)),
            17 => ("udp".into(), Some(ports)),
            58 => ("icmpv6".into(), Some(icmp)),
            132 => ("sctp".into(), Some(ports)),
            number => (number.to_string(), None),
        };
        // The event may have waited in the ring while no agent ran.
        let age = sys::boot_time().saturating_sub(Duration::from_nanos(event.time));
        let now = Timestamp::now();
        Self {
            time: now.checked_sub(age).unwrap_or(now),
            node,
            interface,
            action: if event.audited == 0 { Fate::Drop } else { Fate::Audit },
            policy: rule.and_then(|rule| rule.policy().cloned()),
            order: rule.map(AnyRule::order),
            rule: rule.and_then(AnyRule::named).map(|rule| rule.name.clone()),
            direction: if event.egress == 0 { Direction::Ingress } else { Direction::Egress },
            would_pass: event.would_pass != 0,
            is_extra: event.is_extra != 0,
            reason: defect
                .map(|it| it.name())
                .or(rule.filter(|it| it.is_excess()).and(Some("rate_limit")))
                .map(Into::into),
            length: event.length,
            source: address(event.source),
            destination: address(event.destination),
            protocol: (event.ip_version != 0).then_some(protocol),
            header: header.filter(|_| event.has_transport != 0),
        }
    }
}

impl fmt::Display for DropEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { action, length, interface, .. } = self;
        let prefix = format!("{} {}", self.time.strftime("%F %T +0000 UTC"), self.node);
        write!(
            f,
            "{prefix} ruleId {} action {action:?} len {length} if {interface}",
            self.order.unwrap_or(0)
        )?;
        if !self.direction.is_ingress() {
            f.write_str(" direction egress")?;
        }
        if let (Some(policy), Some(rule)) = (&self.policy, &self.rule) {
            write!(f, " rule {policy}/{rule}")?;
        }
        if let Some(reason) = &self.reason {
            write!(f, " reason {reason}")?;
        }
        if let (Some(source), Some(destination)) = (self.source, self.destination) {
            let family = if source.is_ipv4() { "ipv4" } else { "ipv6" };
            write!(f, "\n{prefix} \t{family} src addr {source} dst addr {destination}")?;
        }
        let protocol = self.protocol.as_deref().unwrap_or_default();
        match self.header {
            Some(TransportHeader::Ports { source_port, destination_port }) => {
                write!(f, "\n{prefix} \t{protocol} srcPort {source_port} dstPort {destination_port}")
            }
            Some(TransportHeader::Icmp { icmp_type, icmp_code }) => {
                write!(f, "\n{prefix} \t{protocol} type {icmp_type} code {icmp_code}")
            }
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn lines(mut event: serde_json::Value) -> Vec<String> {
        let common =
            json!({"time": "2026-03-01T09:15:00.5Z", "node": "n1", "interface": "eth0", "length": 98});
        event.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
        let parsed: DropEvent = serde_json::from_value(event.clone()).unwrap();
        assert_eq!(serde_json::to_value(&parsed).unwrap(), event);
        let text = parsed.to_string();
        text.lines()
            .map(|line| line.strip_prefix("2026-03-01 09:15:00 +0000 UTC n1 ").unwrap().into())
            .collect()
    }

    #[test]
    fn text_has_upstreams_lines() {
        let ping = json!({"action": "Drop", "policy": "p", "order": 10, "source": "fd00::2", "destination": "fd00::1",
            "protocol": "icmpv6", "icmpType": 128, "icmpCode": 0});
        assert_eq!(
            lines(ping),
            [
                "ruleId 10 action Drop len 98 if eth0",
                "\tipv6 src addr fd00::2 dst addr fd00::1",
                "\ticmpv6 type 128 code 0"
            ]
        );
        assert_eq!(
            lines(json!({"action": "Audit", "reason": "vlan_depth"})),
            ["ruleId 0 action Audit len 98 if eth0 reason vlan_depth"]
        );
    }
}
