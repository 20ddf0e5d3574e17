//! The hooks behind one trait.

use core::mem::MaybeUninit;

use aya_ebpf::bindings::{__sk_buff, xdp_md};
use aya_ebpf::helpers::{
    bpf_skb_load_bytes, bpf_skb_load_bytes_relative, bpf_skb_pull_data, bpf_xdp_get_buff_len,
    bpf_xdp_load_bytes,
};

use crate::packet::{ETHERTYPE_IPV4, ETHERTYPE_IPV6, Framing};
use crate::table::{Binding, Port, Role};
use crate::verifier::opaque;

/// The interface that an XDP program was loaded for. A bond's members and Azure's virtual functions run their
/// parent's program under their own index, even those that join while no agent runs.
#[unsafe(no_mangle)]
static XDP_INTERFACE: u32 = 0;

/// What the filter needs from a program's context.
pub trait Hook: Copy {
    /// The device that the frame is on.
    fn ifindex(self) -> u32;

    /// The device whose rules apply.
    #[inline(always)]
    fn interface(self) -> u32 {
        self.ifindex()
    }

    /// The length of the frame, over all its buffers.
    fn length(self) -> u32;

    /// The same, or less if that saves a call.
    fn cheap_length(self) -> u32;

    /// The addresses at which the first buffer starts and ends.
    fn first_buffer(self) -> (usize, usize);

    /// The bytes at an offset in any buffer, if they are all there.
    fn read_anywhere<const N: usize>(self, framing: Framing, offset: usize) -> Option<[u8; N]>;

    /// Prepares for [`Self::read_anywhere`]. `None` if the frame turns out not to be IP.
    #[inline(always)]
    fn prepare(self, _: Framing) -> Option<()> {
        Some(())
    }

    #[inline(always)]
    fn lost_a_tag(self) -> bool {
        false
    }

    /// Whether an outgoing frame came in by some device.
    #[inline(always)]
    fn is_forwarded(self) -> bool {
        false
    }

    /// Whether the frame is judged here, and not at another of its bridge's hooks.
    #[inline(always)]
    fn claim(self, _: &Binding) -> bool {
        true
    }

    /// The bytes at an offset in the first buffer, read in place.
    #[inline(always)]
    fn read_in_place<const N: usize>(self, offset: usize) -> Option<[u8; N]> {
        let (mut at, end) = self.first_buffer();
        // SAFETY: the instructions only compute. LLVM would otherwise check one sum and load through an equal one,
        // which the verifier cannot tell is the same. No header starts beyond the mask, which the verifier needs.
        unsafe {
            core::arch::asm!(
                "{offset} &= 0x7fff",
                "{at} += {offset}",
                at = inout(reg) at,
                offset = inout(reg) offset => _,
                options(pure, nomem, nostack),
            );
        }
        // SAFETY: the bytes lie inside the buffer, as the verifier also proves.
        (at + N <= end).then(|| unsafe { (at as *const [u8; N]).read() })
    }
}

/// Reads a field of the context. Volatile, because the verifier accepts only a load of the whole field, made
/// straight through the context's own pointer.
macro_rules! field {
    ($hook:expr, $field:ident) => {
        // SAFETY: the context is the one the kernel passed in.
        unsafe { (&raw const (*$hook.0).$field).read_volatile() }
    };
}

/// XDP. `FRAGS` is for kernels on which a frame can have several buffers; the others lack its two helpers.
#[derive(Clone, Copy)]
pub struct Xdp<const FRAGS: bool>(pub *mut xdp_md);

impl<const FRAGS: bool> Hook for Xdp<FRAGS> {
    #[inline(always)]
    fn ifindex(self) -> u32 {
        field!(self, ingress_ifindex)
    }

    #[inline(always)]
    fn interface(self) -> u32 {
        // SAFETY: it is a constant, which the loader has set. The verifier knows it, and would walk the rest of the
        // program once for each slot that the binding could be in.
        opaque(unsafe { (&raw const XDP_INTERFACE).read_volatile() })
    }

    #[inline(always)]
    fn length(self) -> u32 {
        // SAFETY: the context is the one the kernel passed in.
        if FRAGS { unsafe { bpf_xdp_get_buff_len(self.0) as u32 } } else { self.cheap_length() }
    }

    #[inline(always)]
    fn cheap_length(self) -> u32 {
        let (start, mut length) = self.first_buffer();
        // SAFETY: the instruction only computes. LLVM would do it in 32 bits, which is refused for pointers.
        unsafe {
            core::arch::asm!("{} -= {}", inout(reg) length, in(reg) start, options(pure, nomem, nostack));
        }
        length as u32
    }

    #[inline(always)]
    fn first_buffer(self) -> (usize, usize) {
        (field!(self, data) as usize, field!(self, data_end) as usize)
    }

    #[inline(always)]
    fn read_anywhere<const N: usize>(self, _: Framing, offset: usize) -> Option<[u8; N]> {
        if !FRAGS {
            return self.read_in_place(offset);
        }
        let mut bytes = MaybeUninit::<[u8; N]>::uninit();
        // SAFETY: the helper writes at most `N` bytes.
        let result =
            unsafe { bpf_xdp_load_bytes(self.0, offset as u32, bytes.as_mut_ptr().cast(), N as u32) };
        // SAFETY: it has written them all.
        (result == 0).then(|| unsafe { bytes.assume_init() })
    }
}

/// TCX or clsact, in either direction.
#[derive(Clone, Copy)]
pub struct Tc(pub *mut __sk_buff);

impl Tc {
    /// Whether an outgoing frame came in by the device that it now leaves through.
    #[inline(always)]
    pub fn is_hairpin(self, binding: &Binding) -> bool {
        let arrival = field!(self, ingress_ifindex);
        // A bridge puts its own index in place of the port's.
        arrival == binding.ifindex
            || (binding.port.mark != 0
                && arrival == binding.port.bridge
                && field!(self, tc_index) as u16 & Port::MARK_BITS == binding.port.mark)
    }
}

impl Hook for Tc {
    #[inline(always)]
    fn ifindex(self) -> u32 {
        field!(self, ifindex)
    }

    #[inline(always)]
    fn length(self) -> u32 {
        field!(self, len)
    }

    #[inline(always)]
    fn cheap_length(self) -> u32 {
        self.length()
    }

    #[inline(always)]
    fn first_buffer(self) -> (usize, usize) {
        (field!(self, data) as usize, field!(self, data_end) as usize)
    }

    #[inline(always)]
    fn read_anywhere<const N: usize>(self, framing: Framing, offset: usize) -> Option<[u8; N]> {
        const FROM_NETWORK_HEADER: u32 = 1;
        let mut bytes = MaybeUninit::<[u8; N]>::uninit();
        let (skb, offset, to) = (self.0.cast(), offset as u32, bytes.as_mut_ptr().cast());
        // SAFETY: each helper writes at most `N` bytes.
        let result = unsafe {
            match opaque(framing) {
                Framing::Tunnel => {
                    bpf_skb_load_bytes_relative(skb, offset, to, N as u32, FROM_NETWORK_HEADER)
                }
                Framing::Ethernet | Framing::Ip => bpf_skb_load_bytes(skb, offset, to, N as u32),
            }
        };
        // SAFETY: it has written them all.
        (result == 0).then(|| unsafe { bytes.assume_init() })
    }

    #[inline(always)]
    fn prepare(self, framing: Framing) -> Option<()> {
        /// Outer and inner headers, and the packet that an ICMP error quotes.
        const HEADERS: u32 = 384;
        if framing != Framing::Tunnel {
            return Some(());
        }
        // Reading from the network header reaches only the first buffer. If this fails, the packet seems cut off.
        // SAFETY: the context is the one the kernel passed in.
        unsafe { bpf_skb_pull_data(self.0, self.length().min(HEADERS)) };
        matches!(u16::from_be(field!(self, protocol) as u16), ETHERTYPE_IPV4 | ETHERTYPE_IPV6).then_some(())
    }

    #[inline(always)]
    fn lost_a_tag(self) -> bool {
        field!(self, vlan_present) != 0
    }

    #[inline(always)]
    fn is_forwarded(self) -> bool {
        field!(self, ingress_ifindex) != 0
    }

    #[inline(always)]
    fn claim(self, binding: &Binding) -> bool {
        if binding.role == Role::Alone as u8 {
            return true;
        }
        let (port, index) = (&binding.port, field!(self, tc_index) as u16);
        if binding.role == Role::Bridge as u8 {
            return index & Port::JUDGED == 0;
        }
        let number = |[a, b, c, d, e, f]: [u8; 6]| u64::from_le_bytes([a, b, c, d, e, f, 0, 0]);
        let destination = number(port.destination);
        let claimed = destination == 0 || self.read_in_place(0).map(number) == Some(destination);
        // A mark that the frame came with may be forged, so it is overwritten either way.
        let mark = if claimed { port.mark } else { 0 };
        // SAFETY: the context is the one the kernel passed in, and tc programs may write this field.
        unsafe { (&raw mut (*self.0).tc_index).write_volatile((index & !Port::MARK_BITS | mark).into()) };
        claimed
    }
}
