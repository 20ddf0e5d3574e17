//! Loading and running programs.

use std::{
    ffi::CStr,
    io,
    os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd},
};

use aya_obj::generated::bpf_insn;
use kubecast_ebpf::table::Header;

use super::{bpf, jiffy, object_name, raw};

const BPF_PROG_LOAD: u32 = 5;
const BPF_PROG_TEST_RUN: u32 = 10;

const BPF_PROG_TYPE_SOCKET_FILTER: u32 = 1;
pub const BPF_PROG_TYPE_SCHED_CLS: u32 = 3;
pub const BPF_PROG_TYPE_XDP: u32 = 6;
pub const BPF_F_XDP_HAS_FRAGS: u32 = 1 << 5;

pub const MOVE: u8 = 0xb7;
const MULTIPLY: u8 = 0x27;
const SHIFT_RIGHT: u8 = 0x77;
const CALL: u8 = 0x85;
pub const EXIT: u8 = 0x95;

/// An instruction that works on `r0` and a constant.
pub fn instruction(code: u8, constant: i32) -> bpf_insn {
    bpf_insn {
        code,
        _bitfield_align_1: [],
        _bitfield_1: bpf_insn::new_bitfield_1(0, 0),
        off: 0,
        imm: constant,
    }
}

pub struct ProgramSpec<'a> {
    pub name: &'a str,
    pub kind: u32,
    pub flags: u32,
    pub instructions: &'a [bpf_insn],
    pub licence: &'a CStr,
}

impl<'a> ProgramSpec<'a> {
    /// A few instructions that ask the kernel a question.
    pub fn small(kind: u32, instructions: &'a [bpf_insn]) -> Self {
        Self { name: "kubecast_probe", kind, flags: 0, instructions, licence: c"Dual MIT/GPL" }
    }
}

/// `log` gets the verifier's reasons and statistics, without its trace.
pub fn load_program(spec: &ProgramSpec<'_>, log: Option<&mut String>) -> io::Result<OwnedFd> {
    const BPF_LOG_STATS: u32 = 4;
    /// The verifier gives up whenever a signal is pending.
    const TRIES: usize = 5;
    #[repr(C)]
    struct Attributes {
        kind: u32,
        count: u32,
        instructions: u64,
        licence: u64,
        log_level: u32,
        log_size: u32,
        log: u64,
        kernel_version: u32,
        flags: u32,
        name: [u8; 16],
    }
    let mut buffer = log.is_some().then(|| vec![0u8; 64 << 10]);
    let mut attributes = Attributes {
        kind: spec.kind,
        count: spec.instructions.len() as u32,
        instructions: spec.instructions.as_ptr() as u64,
        licence: spec.licence.as_ptr() as u64,
        log_level: buffer.as_ref().map_or(0, |_| BPF_LOG_STATS),
        log_size: buffer.as_ref().map_or(0, |buffer| buffer.len() as u32),
        log: buffer.as_mut().map_or(0, |buffer| buffer.as_mut_ptr() as u64),
        kernel_version: 0,
        flags: spec.flags,
        name: object_name(spec.name),
    };
    // SAFETY: all three pointers outlive the call, which returns a new descriptor.
    let mut load = || unsafe { bpf(BPF_PROG_LOAD, &mut attributes).map(|fd| OwnedFd::from_raw_fd(fd)) };
    let mut loaded = load();
    for _ in 1..TRIES {
        if loaded.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            loaded = load();
        }
    }
    if let Some((log, buffer)) = log.zip(buffer) {
        *log = CStr::from_bytes_until_nul(&buffer).unwrap_or_default().to_string_lossy().into_owned();
    }
    loaded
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
        program: u32,
        result: i32,
        data_sizes: [u32; 2],
        data: [u64; 2],
        repeat: u32,
        duration: u32,
        context_sizes: [u32; 2],
        context: [u64; 2],
    }
    let mut attributes = Attributes {
        program: raw(program),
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

/// The clock that flows expire by, in seconds. It counts ticks, which only a program can read.
pub fn flow_clock() -> io::Result<u32> {
    const BPF_FUNC_JIFFIES64: i32 = 118;
    let instructions = [
        instruction(CALL, BPF_FUNC_JIFFIES64),
        instruction(MULTIPLY, Header::jiffy_fraction(jiffy()) as i32),
        instruction(SHIFT_RIGHT, 32),
        instruction(EXIT, 0),
    ];
    let program = load_program(&ProgramSpec::small(BPF_PROG_TYPE_SOCKET_FILTER, &instructions), None)?;
    Ok(test_run(program.as_fd(), &[0; 64], &[], 1)?.0 as u32)
}
