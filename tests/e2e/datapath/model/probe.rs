//! A frame on its way through one interface.

use std::net::IpAddr;

use crate::agent::frames::{ACK, Described, ICMP, ICMPV6};

#[derive(Clone, Debug)]
pub struct Probe {
    pub interface: &'static str,
    pub egress: bool,
    pub packet: Described,
    pub destination: IpAddr,
    /// Of IPv6.
    pub hop_limit: u8,
    /// It would be upkeep but for its hop limit or source port, which `explain` takes to be right.
    pub is_impostor: bool,
    /// What an ICMP error is about.
    pub quotes: Option<Box<Probe>>,
}

impl Probe {
    pub fn is_ipv6(&self) -> bool {
        self.destination.is_ipv6()
    }

    /// Whether it is the ICMP of its own family.
    pub fn is_icmp(&self) -> bool {
        self.packet.protocol == if self.is_ipv6() { ICMPV6 } else { ICMP }
    }

    /// The plain packet with which the other end would answer.
    pub fn answer(&self) -> Self {
        let Described { source, protocol, port, source_port, .. } = self.packet;
        let echo_reply = if self.is_ipv6() { 129 << 8 } else { 0 };
        let (source_port, port) =
            if self.is_icmp() { (source_port, echo_reply) } else { (port, source_port) };
        let packet =
            Described { source_port, tcp_flags: ACK, ..Described::plain(self.destination, protocol, port) };
        Self { egress: !self.egress, packet, destination: source, quotes: None, ..*self }
    }

    pub fn frame(&self) -> Vec<u8> {
        let mut frame = match &self.quotes {
            Some(quoted) => self.packet.quoting(&quoted.frame()),
            None => self.packet.frame(),
        };
        let header = &mut frame[14 + 4 * self.packet.vlan_tags..];
        match self.destination {
            IpAddr::V4(address) => header[16..20].copy_from_slice(&address.octets()),
            IpAddr::V6(address) => {
                header[7] = self.hop_limit;
                header[24..40].copy_from_slice(&address.octets());
            }
        }
        frame
    }
}
