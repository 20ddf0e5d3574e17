//! Where a judged packet's headers are, for the few packets that are read once more.

use crate::packet::{Family, Frame, Packet};
use crate::verifier::opaque;

/// In one register: the IP version, the protocol, and the offsets of the IP header and of the transport header, which
/// is zero if there is none.
#[derive(Clone, Copy)]
pub struct Headers(usize);

impl Headers {
    #[inline(always)]
    pub fn of(packet: &Packet) -> Self {
        let transport = if packet.service.has_transport_header() { packet.transport } else { 0 };
        let offsets = usize::from(transport) << 16 | usize::from(packet.network);
        Self(opaque(offsets << 16 | usize::from(packet.protocol) << 8 | packet.source.family as usize))
    }

    #[inline(always)]
    pub fn ip_version(self) -> u8 {
        opaque(self.0) as u8
    }

    #[inline(always)]
    pub fn protocol(self) -> u8 {
        (opaque(self.0) >> 8) as u8
    }

    #[inline(always)]
    pub fn transport(self) -> Option<usize> {
        Some(opaque(self.0) >> 32).filter(|at| *at != 0)
    }

    /// The bytes of the source and of the destination, each in two words. IPv4 fills the first four bytes.
    #[inline(always)]
    pub fn addresses(self, frame: &impl Frame) -> [u64; 4] {
        let network = (self.0 >> 16) & 0xffff;
        let addresses = if self.ip_version() == Family::V6 as u8 {
            frame.read::<32>(network + 8).map(|bytes| -> [u64; 4] { zerocopy::transmute!(bytes) })
        } else {
            let both = frame.read::<8>(network + 12).filter(|_| self.ip_version() == Family::V4 as u8);
            both.map(u64::from_le_bytes).map(|both| [both & 0xffff_ffff, 0, both >> 32, 0])
        };
        addresses.unwrap_or_default().map(opaque)
    }
}
