//! Frames, as the eBPF programs parse them.

use std::net::IpAddr;

use kubecast_ebpf::{
    fast_path,
    packet::{Framing, Service, Source, Transport, parse},
};

use crate::Target;

pub const TARGET: Target = Target { name: "packet", check, seeds };

/// What rules get to see of a frame, unless it is not IP or is defective.
fn sound(frame: &[u8], framing: Framing) -> Option<(Source, Service)> {
    let packet = parse(frame, framing).filter(|packet| !packet.service.is_defective())?;
    Some((packet.source, packet.service))
}

fn check(frame: &[u8]) {
    assert_eq!(sound(frame, Framing::Ip), ip(frame));
    let whole = sound(frame, Framing::Ethernet);
    assert_eq!(whole, ethernet(frame));

    let parsed = parse(frame, Framing::Ethernet);
    // Only a frame that says it is something else may pass without meeting the rules.
    assert_eq!(parsed.is_none(), untag(frame).is_some_and(|(kind, _)| kind != IPV4 && kind != IPV6));
    // XDP judges by the first buffer if that is enough, so more bytes must never change a sound answer.
    for length in 0..frame.len().min(200) {
        let early = sound(&frame[..length], Framing::Ethernet);
        assert!(early.is_none() || early == whole, "the first {length} bytes give another answer");
    }
    for framing in [Framing::Ethernet, Framing::Ip] {
        let fast = fast_path::parse(frame, framing);
        assert!(fast.is_none() || fast == parse(frame, framing), "the fast path gives another answer");
    }
}

const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;

// The manual's account of a frame, with slices in place of the parser's offsets.

fn word(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn untag(frame: &[u8]) -> Option<(u16, &[u8])> {
    let mut rest = frame.get(12..)?;
    for _ in 0..=2 {
        match word(rest, 0)? {
            0x8100 | 0x88a8 => rest = rest.get(4..)?,
            kind => return Some((kind, &rest[2..])),
        }
    }
    None
}

fn ethernet(frame: &[u8]) -> Option<(Source, Service)> {
    let (kind, packet) = untag(frame)?;
    ip(packet).filter(|_| matches!((kind, packet[0] >> 4), (IPV4, 4) | (IPV6, 6)))
}

/// Up to a stated length, if there is one and it is all there.
fn stated(bytes: &[u8], length: u16) -> &[u8] {
    bytes.get(..length.into()).filter(|_| length != 0).unwrap_or(bytes)
}

fn ip(packet: &[u8]) -> Option<(Source, Service)> {
    let (source, service) = match *packet.first()? {
        first @ 0x45..=0x4f => {
            let source: [u8; 4] = *packet.get(12..20)?.first_chunk()?;
            let payload = stated(packet, word(packet, 2)?).get(usize::from(first & 15) * 4..);
            let service = match word(packet, 6)? & 0x1fff {
                0 => transport(packet[9], false, payload.unwrap_or_default())?,
                _ => Service::later_fragment(Transport::new(packet[9], false)),
            };
            (IpAddr::from(source), service)
        }
        0x60..=0x6f => {
            let source: [u8; 16] = *packet.get(8..40)?.first_chunk()?;
            (IpAddr::from(source), extensions(packet[6], stated(&packet[40..], word(packet, 4)?), 8)?)
        }
        _ => return None,
    };
    Some((source.into(), service))
}

fn extensions(protocol: u8, payload: &[u8], allowed: u8) -> Option<Service> {
    let is_extension = |protocol| [0, 43, 44, 60].contains(&protocol);
    if !is_extension(protocol) {
        return transport(protocol, true, payload);
    }
    let (&[next, length, ..], allowed) = (payload.first_chunk::<8>()?, allowed.checked_sub(1)?);
    if protocol == 44 && word(payload, 2)? >= 8 {
        let carried = if is_extension(next) { Transport::Hidden } else { Transport::new(next, true) };
        return Some(Service::later_fragment(carried));
    }
    let length = if protocol == 44 { 8 } else { 8 + 8 * usize::from(length) };
    extensions(next, payload.get(length..).unwrap_or_default(), allowed)
}

fn transport(protocol: u8, ipv6: bool, header: &[u8]) -> Option<Service> {
    let port = match protocol {
        6 => word(header.get(..20)?, 2)?,
        17 => word(header.get(..8)?, 2)?,
        132 => word(header.get(..12)?, 2)?,
        1 | 58 if (protocol == 58) == ipv6 => word(header.get(..8)?, 0)?,
        1 | 58 => header.get(..8).and(Some(protocol.into()))?,
        _ => protocol.into(),
    };
    Some(Service::new(Transport::new(protocol, ipv6), port))
}

fn seeds() -> Vec<Vec<u8>> {
    let (addresses, ports) = (&[2; 12][..], &[0, 9, 0, 53, 0, 8, 0, 0][..]);
    let ipv4 = |protocol| [0x45, 0, 0, 40, 0, 0, 0, 0, 64, protocol, 0, 0, 192, 0, 2, 1, 192, 0, 2, 2];
    let ipv6 = |next, length| [&[0x60, 0, 0, 0, 0, length, next, 64][..], &[0x20; 32]].concat();
    let (options, fragment) =
        ([60, 0, 0, 0, 0, 0, 0, 0].repeat(6), [44, 0, 0, 0, 0, 0, 0, 0, 17, 0, 0, 1, 0, 0, 0, 7]);
    vec![
        [addresses, &[8, 0], &ipv4(6), ports, &[0; 12]].concat(),
        [addresses, &[0x88, 0xa8, 0, 1, 0x81, 0, 0, 2, 8, 0], &ipv4(132), ports, &[0; 12]].concat(),
        [addresses, &[0x86, 0xdd], &ipv6(0, 72), &options, &fragment, ports].concat(),
        [addresses, &[0x86, 0xdd], &ipv6(17, 8), ports].concat(),
        [&ipv6(58, 8), ports].concat(),
    ]
}
