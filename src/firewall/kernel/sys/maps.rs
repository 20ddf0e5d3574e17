//! Maps, and their memory.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
    ptr,
};

use kubecast_ebpf::{FromBytes, IntoBytes, flow_table::Bucket};

use super::{bpf, object_name, raw};

const BPF_MAP_CREATE: u32 = 0;
const BPF_MAP_LOOKUP_ELEM: u32 = 1;
const BPF_MAP_UPDATE_ELEM: u32 = 2;
const BPF_MAP_DELETE_ELEM: u32 = 3;
const BPF_MAP_FREEZE: u32 = 22;

const BPF_MAP_TYPE_ARRAY: u32 = 2;
pub const BPF_MAP_TYPE_RINGBUF: u32 = 27;
const BPF_F_MMAPABLE: u32 = 1 << 10;

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct MapSpec {
    pub kind: u32,
    pub key_size: u32,
    pub value_size: u32,
    pub entries: u32,
    pub flags: u32,
}

impl MapSpec {
    /// An array that can have a [`Mapping`].
    pub const fn mappable_array(value_size: usize, entries: u32) -> Self {
        Self {
            kind: BPF_MAP_TYPE_ARRAY,
            key_size: 4,
            value_size: value_size as u32,
            entries,
            flags: BPF_F_MMAPABLE,
        }
    }
}

/// A map of maps takes only those that are like its `template`.
pub fn create_map(name: &str, spec: MapSpec, template: Option<BorrowedFd<'_>>) -> io::Result<OwnedFd> {
    #[repr(C)]
    struct Attributes {
        spec: MapSpec,
        template: u32,
        numa_node: u32,
        name: [u8; 16],
    }
    let mut attributes =
        Attributes { spec, template: template.map_or(0, raw), numa_node: 0, name: object_name(name) };
    // SAFETY: there are no pointers, and the call returns a new descriptor.
    unsafe { bpf(BPF_MAP_CREATE, &mut attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// # Safety
///
/// `key` and `value` must be as long as the map's, and `value` writable for a lookup.
unsafe fn on_element(command: u32, map: BorrowedFd<'_>, key: &[u8], value: *const u8) -> io::Result<()> {
    // SAFETY: the caller's promise.
    unsafe { bpf(command, &mut [raw(map).into(), key.as_ptr() as u64, value as u64]) }.map(drop)
}

pub(in crate::firewall::kernel) fn lookup(
    map: BorrowedFd<'_>,
    key: &[u8],
    value: &mut [u8],
) -> io::Result<()> {
    // SAFETY: the callers pass the types that the map was declared with.
    unsafe { on_element(BPF_MAP_LOOKUP_ELEM, map, key, value.as_mut_ptr()) }
}

pub(in crate::firewall::kernel) fn update(map: BorrowedFd<'_>, key: &[u8], value: &[u8]) -> io::Result<()> {
    // SAFETY: as above.
    unsafe { on_element(BPF_MAP_UPDATE_ELEM, map, key, value.as_ptr()) }
}

/// A key that is absent is no error.
pub(in crate::firewall::kernel) fn delete(map: BorrowedFd<'_>, key: &[u8]) -> io::Result<()> {
    // SAFETY: as above.
    match unsafe { on_element(BPF_MAP_DELETE_ELEM, map, key, ptr::null()) } {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// Fills or empties a slot of an array of maps.
pub fn set_slot(array_of_maps: BorrowedFd<'_>, slot: u32, map: Option<BorrowedFd<'_>>) -> io::Result<()> {
    match map {
        Some(map) => update(array_of_maps, slot.as_bytes(), raw(map).as_bytes()),
        None => delete(array_of_maps, slot.as_bytes()),
    }
}

/// Makes a map constant, so that the verifier can take its values for granted.
pub fn freeze(map: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: there are no pointers.
    unsafe { bpf(BPF_MAP_FREEZE, &mut raw(map)) }.map(drop)
}

/// The start of an array's memory. Unlike an update or a lookup, using it touches only the pages that are used.
pub struct Mapping {
    start: *mut u8,
    length: usize,
}

impl Mapping {
    pub fn new(array: BorrowedFd<'_>, length: usize) -> io::Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the mapping is new and nobody else's, and the call fails if the array is shorter.
        match unsafe { libc::mmap(ptr::null_mut(), length, access, libc::MAP_SHARED, array.as_raw_fd(), 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(Self { start: start.cast(), length }),
        }
    }

    pub fn write(&mut self, bytes: &[u8]) {
        assert!(bytes.len() <= self.length);
        // SAFETY: the bytes fit.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), self.start, bytes.len()) };
    }

    pub fn read<T: FromBytes>(&self) -> T {
        assert!(size_of::<T>() <= self.length);
        // SAFETY: it fits, a page is aligned for anything, and any bytes are a `T`.
        unsafe { self.start.cast::<T>().read() }
    }

    pub fn buckets(&self) -> &[Bucket] {
        // SAFETY: they fit, and a bucket is cells of integers. The programs write them too, and nothing here depends on
        // reading the same value twice.
        unsafe { std::slice::from_raw_parts(self.start.cast(), self.length / size_of::<Bucket>()) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: whatever borrowed from the mapping has ended.
        unsafe { libc::munmap(self.start.cast(), self.length) };
    }
}
