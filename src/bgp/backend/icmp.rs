//! The two ICMP messages that the probe needs (RFC 792).

use std::net::Ipv4Addr;

const ICMP: u8 = 1;
const ECHO_REQUEST: u8 = 8;
/// Type and code. Code 1 is a reassembly timeout, which comes from a destination.
const TTL_EXCEEDED: [u8; 2] = [11, 0];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Echo {
    pub destination: Ipv4Addr,
    pub identifier: u16,
    pub sequence: u16,
}

impl Echo {
    /// The request, to which the kernel adds the IP header.
    pub fn packet(self) -> [u8; 8] {
        let ([a, b], [c, d]) = (self.identifier.to_be_bytes(), self.sequence.to_be_bytes());
        let [high, low] = checksum(&[ECHO_REQUEST, 0, 0, 0, a, b, c, d]).to_be_bytes();
        [ECHO_REQUEST, 0, high, low, a, b, c, d]
    }

    /// If this IP packet says that an echo request ran out of hops: who says so, and which request it was.
    pub fn expired(packet: &[u8]) -> Option<(Ipv4Addr, Self)> {
        let answer = Datagram::parse(packet)?;
        // Raw sockets get a message before the kernel has checked it.
        if !answer.icmp.starts_with(&TTL_EXCEEDED) || checksum(answer.icmp) != 0 {
            return None;
        }
        let Datagram { destination, icmp, .. } = Datagram::parse(answer.icmp.get(8..)?)?;
        let &[ECHO_REQUEST, 0, _, _, a, b, c, d] = icmp.first_chunk()? else { return None };
        let (identifier, sequence) = (u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d]));
        Some((answer.source, Self { destination, identifier, sequence }))
    }
}

struct Datagram<'a> {
    source: Ipv4Addr,
    destination: Ipv4Addr,
    icmp: &'a [u8],
}

impl<'a> Datagram<'a> {
    fn parse(packet: &'a [u8]) -> Option<Self> {
        let header: &[u8; 20] = packet.first_chunk()?;
        let (version, length) = (header[0] >> 4, usize::from(header[0] & 0xf) * 4);
        if version != 4 || length < header.len() || header[9] != ICMP {
            return None;
        }
        let address = |at: usize| Ipv4Addr::new(header[at], header[at + 1], header[at + 2], header[at + 3]);
        Some(Self { source: address(12), destination: address(16), icmp: packet.get(length..)? })
    }
}

/// The Internet checksum, which is zero over a message that holds a correct one.
fn checksum(bytes: &[u8]) -> u16 {
    let words = bytes.chunks(2).map(|pair| u16::from_be_bytes([pair[0], pair.get(1).copied().unwrap_or(0)]));
    !words.fold(0, |sum: u16, word| {
        let (sum, carry) = sum.overflowing_add(word);
        sum + u16::from(carry)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const ECHO: Echo = Echo { destination: Ipv4Addr::new(198, 51, 100, 3), identifier: 0xbeef, sequence: 3 };
    const ROUTER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
    const NODE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);

    fn datagram(source: Ipv4Addr, destination: Ipv4Addr, option_words: u8, icmp: &[u8]) -> Vec<u8> {
        let start = [0x45 + option_words, 0, 0, 0, 0, 0, 0, 0, 1, ICMP, 0, 0];
        let options = vec![1; usize::from(option_words) * 4];
        [&start[..], &source.octets(), &destination.octets(), &options, icmp].concat()
    }

    fn answer([kind, code]: [u8; 2], quoted: &[u8]) -> Vec<u8> {
        let mut icmp = [&[kind, code, 0, 0, 0, 0, 0, 0], quoted].concat();
        let sum = checksum(&icmp).to_be_bytes();
        icmp[2..4].copy_from_slice(&sum);
        datagram(ROUTER, NODE, 1, &icmp)
    }

    #[test]
    fn a_request_has_its_checksum() {
        assert_eq!(ECHO.packet(), [8, 0, 0x39, 0x0d, 0xbe, 0xef, 0, 3]);
    }

    #[test]
    fn only_a_sound_time_exceeded_answer_names_a_router() {
        let request = datagram(NODE, ECHO.destination, 2, &ECHO.packet());
        let mut expired = answer(TTL_EXCEEDED, &request);
        assert_eq!(Echo::expired(&expired), Some((ROUTER, ECHO)));
        for other in [[0, 0], [3, 0], [3, 1], [11, 1], [12, 0]] {
            assert_eq!(Echo::expired(&answer(other, &request)), None);
        }
        for length in 0..request.len() {
            assert_eq!(Echo::expired(&answer(TTL_EXCEEDED, &request[..length])), None);
        }
        for length in 0..expired.len() {
            assert_eq!(Echo::expired(&expired[..length]), None);
        }
        *expired.last_mut().unwrap() ^= 1;
        assert_eq!(Echo::expired(&expired), None);
    }
}
