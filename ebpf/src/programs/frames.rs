//! The two ways to read a hook's frame.

use super::hooks::Hook;
use crate::packet::{Frame, Framing, Packet, parse};
use crate::table::Binding;
use crate::verifier::opaque;

/// The first buffer of a frame, read in place. This is fast, and nearly always holds the headers.
pub struct FirstBuffer<H>(pub H);

impl<H: Hook> Frame for FirstBuffer<H> {
    #[inline(always)]
    fn size(&self) -> usize {
        self.0.cheap_length() as usize
    }

    #[inline(always)]
    fn read<const N: usize>(&self, offset: usize) -> Option<[u8; N]> {
        self.0.read_in_place(offset)
    }
}

/// A whole frame, read through helper calls.
pub struct AllBuffers<H> {
    hook: H,
    framing: Framing,
}

impl<H: Hook> AllBuffers<H> {
    #[inline(always)]
    pub fn new(hook: H, binding: &Binding) -> Self {
        Self { hook, framing: opaque(binding.framing()) }
    }

    /// Runs the full parser, which must come before any other read.
    #[inline(always)]
    pub fn parse(&self) -> Option<Packet> {
        self.hook.prepare(opaque(self.framing))?;
        parse(self, opaque(self.framing)).map(Packet::opaque)
    }
}

impl<H: Hook> Frame for AllBuffers<H> {
    #[inline(always)]
    fn size(&self) -> usize {
        self.hook.length() as usize
    }

    #[inline(always)]
    fn read<const N: usize>(&self, offset: usize) -> Option<[u8; N]> {
        self.hook.read_anywhere(self.framing, offset)
    }

    #[inline(always)]
    fn lost_a_tag(&self) -> bool {
        self.hook.lost_a_tag()
    }
}
