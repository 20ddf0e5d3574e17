//! The kernel boundary: the `bpf` commands that aya lacks or wraps too tightly, and raw memory.
//!
//! aya cannot detach a link that others hold or say which device it is on. It attaches TCX by name,
//! which races with renames, and falls back from an XDP link to netlink, which cannot be pinned.
#![expect(unsafe_code, reason = "this module is the kernel boundary")]

mod links;
mod maps;
mod programs;

use std::{
    ffi::CString,
    io,
    os::{
        fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
    ptr,
    time::Duration,
};

use aya::Pod;
use kubecast_ebpf::report::{Counter, Totals};
use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};
use tokio::io::{Interest, unix::AsyncFd};

pub use self::{links::*, maps::*, programs::*};

const BPF_OBJ_PIN: u32 = 6;
const BPF_OBJ_GET: u32 = 7;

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

/// Fails unless the kernel itself gets to refuse a command that does not exist.
pub fn reach_bpf() -> io::Result<()> {
    // Newer kernels take the bits above these for flags.
    const NO_COMMAND: u32 = 0xffff;
    // SAFETY: there are no pointers.
    match unsafe { bpf(NO_COMMAND, &mut 0u32) } {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EPERM | libc::EACCES | libc::ENOSYS)) => {
            Err(error)
        }
        _ => Ok(()),
    }
}

/// A map's or a program's name, cut to what the kernel keeps.
fn object_name(name: &str) -> [u8; 16] {
    std::array::from_fn(|at| name.as_bytes().get(at).copied().filter(|_| at < 15).unwrap_or(0))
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

/// Tells async code when there is something to read.
pub fn watch_readable(fd: BorrowedFd<'_>) -> io::Result<AsyncFd<OwnedFd>> {
    let own = fd.try_clone_to_owned()?;
    // SAFETY: an owned descriptor stays open and the same until it is dropped.
    Ok(unsafe { AsyncFd::register_with_interest(own, Interest::READABLE) }?)
}

/// Whether a user is root or this process's own.
pub fn is_trusted_user(uid: u32) -> bool {
    uid == 0 || uid == rustix::process::geteuid().as_raw()
}

pub fn is_bpffs(path: &Path) -> io::Result<bool> {
    const BPF_FS_MAGIC: u32 = 0xcafe_4a11;
    Ok(rustix::fs::statfs(path)?.f_type as u32 == BPF_FS_MAGIC)
}

/// The clock that stamps events.
pub fn boot_time() -> Duration {
    duration(clock_gettime(ClockId::Boottime))
}

pub fn monotonic_time() -> Duration {
    duration(clock_gettime(ClockId::Monotonic))
}

/// The length of the kernel's tick.
pub fn jiffy() -> Duration {
    duration(clock_getres(ClockId::MonotonicCoarse))
}

fn duration(time: Timespec) -> Duration {
    time.try_into().unwrap_or_default()
}

/// A type from the eBPF crate as a map's value.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Value<T>(pub T);

// SAFETY: it is plain integers without padding.
unsafe impl Pod for Value<Counter> {}
// SAFETY: as above.
unsafe impl Pod for Value<Totals> {}
