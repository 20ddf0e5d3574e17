//! What it takes to get past the verifiers of Linux 5.10 and later. On the host these are plain Rust.
//!
//! The verifier walks every path, and stops early only where it has been before with the same knowledge. So a value
//! that it knows a little differently on each path multiplies its work, and a bound that LLVM checks on a copy of a
//! register is a bound that it never sees.
#![cfg_attr(
    target_arch = "bpf",
    expect(unsafe_code, reason = "the verifier must see these very instructions")
)]

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// Makes the verifier forget what it knows of a value, so that paths which differ only in that become one. Testing
/// the result teaches it nothing about the original either.
#[inline(always)]
pub fn opaque<T: Copy + IntoBytes>(value: T) -> T {
    const { assert!(size_of::<T>() <= size_of::<u64>()) };
    // SAFETY: the value fits in the word, which the instruction leaves as it is on a little-endian machine. The JIT
    // emits no code for it.
    #[cfg(target_arch = "bpf")]
    let value = unsafe {
        let mut word = 0u64;
        (&raw mut word).cast::<T>().write(value);
        core::arch::asm!("{0} = le64 {0}", inout(reg) word, options(nomem, nostack));
        (&raw const word).cast::<T>().read()
    };
    value
}

/// The record at an offset in a table, if it is all there.
#[cfg(not(target_arch = "bpf"))]
pub fn record<T: FromBytes + KnownLayout + Immutable + Unaligned>(table: &[u8], at: usize) -> Option<&T> {
    T::ref_from_prefix(table.get(at..)?).ok().map(|(record, _)| record)
}

/// The check and the addition are one block, so LLVM can neither rewrite the check nor spill between them.
#[cfg(target_arch = "bpf")]
#[inline(always)]
pub fn record<T: FromBytes + KnownLayout + Immutable + Unaligned>(table: &[u8], at: usize) -> Option<&T> {
    use crate::table::SIZE;
    let table: &[u8; SIZE] = table.first_chunk()?;
    let address: usize;
    // SAFETY: the result is null or lies wholly inside the table, and any bytes at any alignment are a `T`.
    unsafe {
        core::arch::asm!(
            "{address} = 0",
            "if {at} > {last} goto +2",
            "{address} = {table}",
            "{address} += {at}",
            address = out(reg) address,
            at = in(reg) at,
            table = in(reg) table.as_ptr() as usize,
            last = const SIZE - size_of::<T>(),
            options(pure, nomem, nostack),
        );
        (address as *const T).as_ref()
    }
}
