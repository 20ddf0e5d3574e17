//! Builds Ethernet frames from descriptions, well-formed or not.
#![allow(dead_code, reason = "the packet benchmark shares this file and uses only part of it")]

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

pub const ICMP: u8 = 1;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const GRE: u8 = 47;
pub const AH: u8 = 51;
pub const ICMPV6: u8 = 58;
pub const SCTP: u8 = 132;

pub const FIN: u8 = 0x01;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const ACK: u8 = 0x10;

pub const SOURCE_PORT: u16 = 40_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fragment {
    Whole,
    First,
    /// Its payload looks just like the transport header, to tempt a careless parser.
    Later,
}

#[derive(Clone, Debug)]
pub struct Described {
    pub vlan_tags: usize,
    pub source: IpAddr,
    /// Words of IPv4 options, or IPv6 extension headers before any fragment header.
    pub extras: usize,
    pub fragment: Fragment,
    pub protocol: u8,
    /// The destination port, or ICMP's type and code.
    pub port: u16,
    /// The source port, or a ping's identifier.
    pub source_port: u16,
    pub tcp_flags: u8,
    /// The IP packet ends a byte short of a whole transport header, though the frame goes on.
    pub cut_short: bool,
}

impl Described {
    pub fn plain(source: IpAddr, protocol: u8, port: u16) -> Self {
        Self {
            vlan_tags: 0,
            source,
            extras: 0,
            fragment: Fragment::Whole,
            protocol,
            port,
            source_port: SOURCE_PORT,
            tcp_flags: ACK,
            cut_short: false,
        }
    }

    /// The plain frame that goes the other way: from the node to this packet's source.
    pub fn reversed(&self) -> Vec<u8> {
        let mut frame =
            Self { vlan_tags: 0, extras: 0, fragment: Fragment::Whole, cut_short: false, ..*self }.frame();
        let (addresses, size) = if self.source.is_ipv4() { (26, 4) } else { (22, 16) };
        let ports = addresses + 2 * size;
        frame[addresses..ports].rotate_left(size);
        if ![ICMP, ICMPV6].contains(&self.protocol) {
            frame[ports..ports + 4].rotate_left(2);
        }
        frame
    }

    /// This plain ICMP message as an error about a plain frame, of which it quotes the least that is allowed.
    pub fn quoting(&self, sent: &[u8]) -> Vec<u8> {
        let (length_at, header) = if self.source.is_ipv4() { (17, 20) } else { (19, 40) };
        let mut frame = [&self.frame(), &sent[14..14 + header + 8]].concat();
        frame[length_at] += header as u8 + 8;
        frame
    }

    pub fn frame(&self) -> Vec<u8> {
        let mut frame = vec![0xff; 6];
        frame.extend([2, 0, 0, 0, 0, 1]);
        for tag in 0..self.vlan_tags {
            frame.extend(if tag + 1 < self.vlan_tags { [0x88, 0xa8, 0, 0] } else { [0x81, 0, 0, 0] });
        }
        let transport = self.transport();
        let length = transport.len() - usize::from(self.cut_short);
        match self.source {
            IpAddr::V4(source) => frame.extend([&[0x08, 0x00][..], &self.ipv4(source, length)].concat()),
            IpAddr::V6(source) => frame.extend([&[0x86, 0xdd][..], &self.ipv6(source, length)].concat()),
        }
        frame.extend(transport);
        frame
    }

    fn ipv4(&self, source: Ipv4Addr, payload: usize) -> Vec<u8> {
        let size = 20 + 4 * self.extras;
        let fragment: u16 = match self.fragment {
            Fragment::Whole => 0x4000,
            Fragment::First => 0x2000,
            Fragment::Later => 1,
        };
        let mut header = vec![0x40 | (size / 4) as u8, 0];
        header.extend([(size + payload) as u16, 7, fragment].map(u16::to_be_bytes).as_flattened());
        header.extend([64, self.protocol, 0, 0]);
        header.extend([source.octets(), [192, 0, 2, 1]].as_flattened());
        header.resize(size, 1);
        header
    }

    fn ipv6(&self, source: Ipv6Addr, payload: usize) -> Vec<u8> {
        let mut next = self.protocol;
        let mut extensions = Vec::new();
        if self.fragment != Fragment::Whole {
            extensions =
                vec![next, 0xff, 0, if self.fragment == Fragment::First { 1 } else { 8 }, 0, 0, 0, 7];
            next = 44;
        }
        for index in (0..self.extras).rev() {
            let mut header = vec![next, (index % 3) as u8];
            header.resize(8 + 8 * (index % 3), 0);
            extensions.splice(0..0, header);
            next = if index == 0 { 0 } else { [60, 43][index % 2] };
        }
        let mut header = vec![0x60, 0, 0, 0];
        header.extend(((extensions.len() + payload) as u16).to_be_bytes());
        header.extend([next, 64]);
        header.extend(
            [source.octets(), Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1).octets()].as_flattened(),
        );
        [header, extensions].concat()
    }

    fn transport(&self) -> Vec<u8> {
        let ports = [self.source_port, self.port, 0, 0, 0, 0, self.tcp_flags.into()];
        let (fields, size) = match self.protocol {
            ICMP | ICMPV6 => ([self.port, 0, self.source_port, 0, 0, 0, 0], 8),
            TCP => (ports, 20),
            SCTP => (ports, 12),
            _ => (ports, 8),
        };
        let mut header = fields.map(u16::to_be_bytes).as_flattened().to_vec();
        header.resize(size, 0);
        header
    }
}
