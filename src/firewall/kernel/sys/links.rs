//! Links, which attach a program to XDP or TCX.

use std::{
    io,
    os::fd::{BorrowedFd, FromRawFd, OwnedFd},
};

use super::{bpf, raw};

const BPF_OBJ_GET_INFO_BY_FD: u32 = 15;
const BPF_PROG_QUERY: u32 = 16;
const BPF_LINK_CREATE: u32 = 28;
const BPF_LINK_UPDATE: u32 = 29;
const BPF_LINK_DETACH: u32 = 34;

pub const BPF_XDP: u32 = 37;
pub const BPF_TCX_INGRESS: u32 = 46;
pub const BPF_TCX_EGRESS: u32 = 47;
pub const XDP_FLAGS_SKB_MODE: u32 = 1 << 1;
pub const XDP_FLAGS_DRV_MODE: u32 = 1 << 2;
/// With no other program named, this means before all of them.
pub const BPF_F_BEFORE: u32 = 1 << 3;

pub fn create_link(
    program: BorrowedFd<'_>,
    ifindex: u32,
    attach_type: u32,
    flags: u32,
) -> io::Result<OwnedFd> {
    let mut attributes = [raw(program), ifindex, attach_type, flags];
    // SAFETY: there are no pointers, and the call returns a new descriptor.
    unsafe { bpf(BPF_LINK_CREATE, &mut attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// Replaces a link's program, with no packet in between.
pub fn update_link(link: BorrowedFd<'_>, program: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: there are no pointers.
    unsafe { bpf(BPF_LINK_UPDATE, &mut [raw(link), raw(program)]) }.map(drop)
}

/// Detaches a link now. Merely unpinning it would take effect later, and only if nobody else has it open.
pub fn detach_link(link: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: there are no pointers.
    unsafe { bpf(BPF_LINK_DETACH, &mut raw(link)) }.map(drop)
}

/// The first `N` fields of a program's or link's description. None of them may be a pointer.
fn info<const N: usize>(object: BorrowedFd<'_>) -> io::Result<[u32; N]> {
    #[repr(C)]
    struct Attributes {
        fd: u32,
        length: u32,
        info: u64,
    }
    let mut info = [0; N];
    let mut attributes =
        Attributes { fd: raw(object), length: size_of_val(&info) as u32, info: info.as_mut_ptr() as u64 };
    // SAFETY: the kernel writes at most `length` bytes.
    unsafe { bpf(BPF_OBJ_GET_INFO_BY_FD, &mut attributes) }?;
    Ok(info)
}

pub fn program_id(program: BorrowedFd<'_>) -> io::Result<u32> {
    info(program).map(|[_type, id]| id)
}

/// The program's ID and the ifindex of an XDP or TCX link. The ifindex is zero once it is detached.
pub fn link_target(link: BorrowedFd<'_>) -> io::Result<(u32, u32)> {
    info(link).map(|[_type, _id, program, _padding, ifindex]| (program, ifindex))
}

/// The IDs of a device's TCX programs for one direction, in the order in which they run.
pub fn tcx_chain(ifindex: u32, attach_type: u32) -> io::Result<Vec<u32>> {
    const LONGEST_CHAIN: usize = 64;
    #[derive(Default)]
    #[repr(C)]
    struct Attributes {
        ifindex: u32,
        attach_type: u32,
        flags: [u32; 2],
        ids: u64,
        count: u32,
        unused: [u32; 9],
    }
    let mut ids = vec![0u32; LONGEST_CHAIN];
    let mut attributes = Attributes {
        ifindex,
        attach_type,
        ids: ids.as_mut_ptr() as u64,
        count: LONGEST_CHAIN as u32,
        ..Attributes::default()
    };
    // SAFETY: the kernel writes at most `count` IDs, and the struct reaches to the last field it sets.
    unsafe { bpf(BPF_PROG_QUERY, &mut attributes) }?;
    ids.truncate(attributes.count as usize);
    Ok(ids)
}
