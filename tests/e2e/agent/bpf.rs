//! Runs programs on single frames, and loads trivial ones to stand for other people's.
#![allow(dead_code, reason = "the packet benchmark shares this file, and each uses part of it")]
#![expect(unsafe_code, reason = "these are kernel calls")]

use std::os::fd::{FromRawFd, OwnedFd};

pub use kubecast::firewall::kernel::sys::test_run;
use kubecast::firewall::{api::Hook, kernel::sys::bpf};

const BPF_PROG_LOAD: u32 = 5;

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
