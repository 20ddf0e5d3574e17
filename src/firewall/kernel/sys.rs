//! The kernel boundary: the few `bpf` commands that aya lacks, and raw memory.
//!
//! aya cannot detach a link that others hold or say which device it is on. It attaches TCX by name,
//! which races with renames, and falls back from an XDP link to netlink, which cannot be pinned.
#![expect(unsafe_code, reason = "this module is the kernel boundary")]

use std::{
    ffi::CString,
    io,
    mem::MaybeUninit,
    os::{
        fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
    ptr,
    time::Duration,
};

use aya::Pod;
use kubecast_ebpf::{
    flow::{Flow, Life},
    report::{Counter, Totals},
};
use tokio::io::{Interest, unix::AsyncFd};

const BPF_MAP_CREATE: u32 = 0;
const BPF_MAP_UPDATE_ELEM: u32 = 2;
const BPF_MAP_DELETE_ELEM: u32 = 3;
const BPF_OBJ_PIN: u32 = 6;
const BPF_OBJ_GET: u32 = 7;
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
pub const BPF_F_MMAPABLE: u32 = 1 << 10;

/// Calls `bpf(2)`.
///
/// # Safety
///
/// `attributes` must be laid out as the command expects, and any pointers in it valid for what it does.
pub unsafe fn bpf<T>(command: u32, attributes: &mut T) -> io::Result<i32> {
    // SAFETY: the caller's promise.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, ptr::from_mut(attributes), size_of::<T>()) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }
}

fn raw(fd: BorrowedFd<'_>) -> u32 {
    fd.as_raw_fd() as u32
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

#[repr(C)]
struct ObjectAttributes {
    path: u64,
    fd: u32,
    flags: u32,
}

pub fn pin(object: BorrowedFd<'_>, path: &Path) -> io::Result<()> {
    let path = c_path(path)?;
    let mut attributes = ObjectAttributes { path: path.as_ptr() as u64, fd: raw(object), flags: 0 };
    // SAFETY: the path outlives the call.
    unsafe { bpf(BPF_OBJ_PIN, &mut attributes) }.map(drop)
}

pub fn open_pin(path: &Path) -> io::Result<OwnedFd> {
    let path = c_path(path)?;
    let mut attributes = ObjectAttributes { path: path.as_ptr() as u64, fd: 0, flags: 0 };
    // SAFETY: the path outlives the call, which returns a new descriptor.
    unsafe { bpf(BPF_OBJ_GET, &mut attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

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

/// A hash map that makes room by evicting what was used longest ago.
pub fn create_lru_map<K, V>(capacity: u32) -> io::Result<OwnedFd> {
    const BPF_MAP_TYPE_LRU_HASH: u32 = 9;
    let mut attributes = [BPF_MAP_TYPE_LRU_HASH, size_of::<K>() as u32, size_of::<V>() as u32, capacity];
    // SAFETY: there are no pointers, and the call returns a new descriptor.
    unsafe { bpf(BPF_MAP_CREATE, &mut attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// Fills or empties a slot of an array of maps.
pub fn set_slot(array_of_maps: BorrowedFd<'_>, key: u32, map: Option<BorrowedFd<'_>>) -> io::Result<()> {
    #[repr(C)]
    struct Attributes {
        fd: u32,
        padding: u32,
        key: u64,
        value: u64,
    }
    let value = map.map(raw);
    let mut attributes = Attributes {
        fd: raw(array_of_maps),
        padding: 0,
        key: ptr::from_ref(&key) as u64,
        value: value.as_ref().map_or(0, |value| ptr::from_ref(value) as u64),
    };
    let command = if map.is_some() { BPF_MAP_UPDATE_ELEM } else { BPF_MAP_DELETE_ELEM };
    // SAFETY: the kernel only reads through the pointers, which outlive the call.
    match unsafe { bpf(command, &mut attributes) } {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.map(drop),
    }
}

/// Copies bytes to the start of a new table. Unlike an update, this touches only the pages in use.
pub fn fill_table(table: BorrowedFd<'_>, bytes: &[u8]) -> io::Result<()> {
    let size = bytes.len();
    // SAFETY: the mapping is new and nobody else's, and it is as long as the bytes or the call fails.
    unsafe {
        let memory = libc::mmap(
            ptr::null_mut(),
            size,
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_SHARED,
            table.as_raw_fd(),
            0,
        );
        if memory == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        ptr::copy_nonoverlapping(bytes.as_ptr(), memory.cast(), size);
        libc::munmap(memory, size);
    }
    Ok(())
}

/// Gives the kernel back the memory that the C library has kept from earlier allocations.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only what has been freed.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Tells async code when there is something to read.
pub fn watch_readable(fd: BorrowedFd<'_>) -> io::Result<AsyncFd<OwnedFd>> {
    let own = fd.try_clone_to_owned()?;
    // SAFETY: an owned descriptor stays open and the same until it is dropped.
    Ok(unsafe { AsyncFd::register_with_interest(own, Interest::READABLE) }?)
}

/// Whether a user is root or this process's own.
pub fn is_trusted_user(uid: u32) -> bool {
    // SAFETY: the call takes nothing and cannot fail.
    uid == 0 || uid == unsafe { libc::geteuid() }
}

pub fn is_bpffs(path: &Path) -> io::Result<bool> {
    const BPF_FS_MAGIC: u32 = 0xcafe_4a11;
    let path = c_path(path)?;
    let mut stats = MaybeUninit::<libc::statfs>::uninit();
    // SAFETY: on success the kernel has filled the struct in.
    unsafe {
        if libc::statfs(path.as_ptr(), stats.as_mut_ptr()) != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(stats.assume_init().f_type as u32 == BPF_FS_MAGIC)
    }
}

/// The clock that stamps events.
pub fn boot_time() -> Duration {
    ask_clock(libc::clock_gettime, libc::CLOCK_BOOTTIME)
}

/// The clock that flows time out by, in nanoseconds.
pub fn flow_clock() -> u64 {
    ask_clock(libc::clock_gettime, libc::CLOCK_MONOTONIC_COARSE).as_nanos() as u64
}

/// The length of the kernel's tick.
pub fn jiffy() -> Duration {
    ask_clock(libc::clock_getres, libc::CLOCK_MONOTONIC_COARSE)
}

fn ask_clock(
    ask: unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> i32,
    clock: libc::clockid_t,
) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live struct, and both clocks always exist.
    unsafe { ask(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// A type from the eBPF crate as a map's value.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Value<T>(pub T);

// SAFETY: it is plain integers without padding.
unsafe impl Pod for Value<Counter> {}
// SAFETY: as above.
unsafe impl Pod for Value<Totals> {}
// SAFETY: as above.
unsafe impl Pod for Value<Flow> {}
// SAFETY: as above.
unsafe impl Pod for Value<Life> {}
