//! The two hooks behind one trait, and the two ways to read their frames.

use aya_ebpf::helpers::{bpf_skb_load_bytes, bpf_xdp_get_buff_len, bpf_xdp_load_bytes};
use aya_ebpf::programs::{TcContext, XdpContext};

use crate::packet::Frame;

/// What the filter needs from a program's context.
pub trait Hook {
    fn ifindex(&self) -> u32;

    /// The length of the frame, over all its buffers.
    fn length(&self) -> u32;

    /// The addresses at which the first buffer starts and ends.
    fn first_buffer(&self) -> (usize, usize);

    /// Copies bytes from any buffer, and says whether they were all there.
    fn copy(&self, offset: usize, to: &mut [u8]) -> bool;

    fn lost_a_tag(&self) -> bool;
}

impl Hook for XdpContext {
    #[inline(always)]
    fn ifindex(&self) -> u32 {
        self.ingress_ifindex() as u32
    }

    #[inline(always)]
    fn length(&self) -> u32 {
        // SAFETY: the context is the one the kernel passed in.
        unsafe { bpf_xdp_get_buff_len(self.ctx) as u32 }
    }

    #[inline(always)]
    fn first_buffer(&self) -> (usize, usize) {
        (self.data(), self.data_end())
    }

    #[inline(always)]
    fn copy(&self, offset: usize, to: &mut [u8]) -> bool {
        // SAFETY: the helper writes at most `to.len()` bytes.
        unsafe { bpf_xdp_load_bytes(self.ctx, offset as u32, to.as_mut_ptr().cast(), to.len() as u32) == 0 }
    }

    #[inline(always)]
    fn lost_a_tag(&self) -> bool {
        false
    }
}

impl Hook for TcContext {
    #[inline(always)]
    fn ifindex(&self) -> u32 {
        // SAFETY: the context is the one the kernel passed in.
        unsafe { (*self.skb.skb).ifindex }
    }

    #[inline(always)]
    fn length(&self) -> u32 {
        self.len()
    }

    #[inline(always)]
    fn first_buffer(&self) -> (usize, usize) {
        (self.data(), self.data_end())
    }

    #[inline(always)]
    fn copy(&self, offset: usize, to: &mut [u8]) -> bool {
        // SAFETY: the helper writes at most `to.len()` bytes.
        unsafe {
            bpf_skb_load_bytes(self.skb.skb.cast(), offset as u32, to.as_mut_ptr().cast(), to.len() as u32)
                == 0
        }
    }

    #[inline(always)]
    fn lost_a_tag(&self) -> bool {
        // SAFETY: the context is the one the kernel passed in.
        unsafe { (*self.skb.skb).vlan_present != 0 }
    }
}

/// The first buffer of a frame, read in place. This is fast, and nearly always holds the headers.
pub struct FirstBuffer<'a, H>(pub &'a H);

impl<H: Hook> Frame for FirstBuffer<'_, H> {
    #[inline(always)]
    fn size(&self) -> usize {
        let (start, end) = self.0.first_buffer();
        end - start
    }

    #[inline(always)]
    fn read<const N: usize>(&self, offset: usize) -> Option<[u8; N]> {
        let (start, end) = self.0.first_buffer();
        let at = advance(start, offset);
        // SAFETY: the bytes lie inside the buffer, as the verifier also proves.
        (at + N <= end).then(|| unsafe { (at as *const [u8; N]).read() })
    }

    #[inline(always)]
    fn lost_a_tag(&self) -> bool {
        self.0.lost_a_tag()
    }
}

/// A whole frame, read through a helper call.
pub struct AllBuffers<'a, H>(pub &'a H);

impl<H: Hook> Frame for AllBuffers<'_, H> {
    #[inline(always)]
    fn size(&self) -> usize {
        self.0.length() as usize
    }

    #[inline(always)]
    fn read<const N: usize>(&self, offset: usize) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.0.copy(offset, &mut bytes).then_some(bytes)
    }

    #[inline(always)]
    fn lost_a_tag(&self) -> bool {
        self.0.lost_a_tag()
    }
}

/// Adds where LLVM cannot see it. It would otherwise check one sum and load through an equal one, which
/// the verifier cannot tell is the same.
#[inline(always)]
fn advance(mut address: usize, offset: usize) -> usize {
    // SAFETY: the instruction only adds two registers.
    unsafe {
        core::arch::asm!("{} += {}", inout(reg) address, in(reg) offset, options(pure, nomem, nostack))
    };
    address
}
