//! Runs programs on single frames, and loads trivial ones to stand for other people's.
#![allow(dead_code, reason = "the packet benchmark shares this file, and each uses part of it")]
#![expect(unsafe_code, reason = "these are kernel calls")]

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use kubecast::firewall::{api::Hook, kernel::sys::bpf};

const BPF_PROG_LOAD: u32 = 5;
const BPF_PROG_TEST_RUN: u32 = 10;

pub const XDP_DROP: i32 = 1;
pub const XDP_PASS: i32 = 2;
pub const TCX_NEXT: i32 = -1;
pub const TCX_PASS: i32 = 0;
pub const TCX_DROP: i32 = 2;

/// The interface on which test runs arrive: the loopback of the caller's namespace.
pub const TEST_IFINDEX: u32 = 1;

/// Loads a program that does nothing but return a value.
pub fn constant_program(hook: Hook, returns: i32) -> OwnedFd {
    #[repr(C)]
    struct Attributes {
        program_type: u32,
        count: u32,
        instructions: u64,
        licence: u64,
    }
    let instructions = [0xb7 | u64::from(returns as u32) << 32, 0x95]; // r0 = returns; exit
    let mut attributes = Attributes {
        program_type: if hook == Hook::Xdp { 6 } else { 3 },
        count: 2,
        instructions: instructions.as_ptr() as u64,
        licence: c"MIT".as_ptr() as u64,
    };
    // SAFETY: both pointers outlive the call, which returns a new descriptor.
    unsafe { OwnedFd::from_raw_fd(bpf(BPF_PROG_LOAD, &mut attributes).unwrap()) }
}

/// Runs a program on a frame `repeat` times. Returns its result and the mean time in nanoseconds.
pub fn test_run(
    program: BorrowedFd<'_>,
    frame: &[u8],
    context: &[u32],
    repeat: u32,
) -> io::Result<(i32, u32)> {
    #[derive(Default)]
    #[repr(C)]
    struct Attributes {
        program: i32,
        result: i32,
        data_sizes: [u32; 2],
        data: [u64; 2],
        repeat: u32,
        duration: u32,
        context_sizes: [u32; 2],
        context: [u64; 2],
    }
    let mut attributes = Attributes {
        program: program.as_raw_fd(),
        data_sizes: [frame.len() as u32, 0],
        data: [frame.as_ptr() as u64, 0],
        repeat,
        context_sizes: [size_of_val(context) as u32, 0],
        context: [if context.is_empty() { 0 } else { context.as_ptr() as u64 }, 0],
        ..Attributes::default()
    };
    // SAFETY: the kernel only reads through the two pointers, within the sizes given.
    unsafe { bpf(BPF_PROG_TEST_RUN, &mut attributes) }?;
    Ok((attributes.result, attributes.duration))
}
