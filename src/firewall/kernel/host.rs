//! What the firewall needs of its host, in words that say what to change. The kernel says only EPERM or EINVAL.

use std::io;

use anyhow::{Error, Result, bail, ensure};
use rustix::{
    process::{Resource, Rlimit, getrlimit, setrlimit},
    thread::{CapabilitySet, capabilities},
};

use super::sys::{self, ProgramSpec};

/// How much of the verifier's log a message carries.
const VERIFIER_LINES: usize = 3;
const MAX_LINE_CHARS: usize = 200;

/// Checks that this process may use BPF at all, and gives it what room it can.
pub fn prepare() -> Result<()> {
    let missing = missing_capabilities(capabilities(None)?.effective);
    ensure!(
        missing.is_empty(),
        "the agent lacks {}; add it to the container's securityContext.capabilities",
        missing.join(" and ")
    );
    if let Err(error) = sys::reach_bpf() {
        bail!(
            "seccomp or a security module forbids the bpf system call ({error}); give the agent a profile that allows it"
        );
    }
    lift_memory_lock_limit()
}

/// Where maps and programs count against this limit, so do those of all of root's other processes. Lifting the hard
/// limit takes CAP_SYS_RESOURCE, and whether that was needed shows when something is loaded.
pub fn lift_memory_lock_limit() -> Result<()> {
    let hard = getrlimit(Resource::Memlock).maximum;
    let raise = |limit| setrlimit(Resource::Memlock, Rlimit { current: limit, maximum: limit });
    Ok(raise(None).or_else(|_| raise(hard))?)
}

fn missing_capabilities(mut held: CapabilitySet) -> Vec<&'static str> {
    // These two were split off from it, and it still grants them.
    if held.contains(CapabilitySet::SYS_ADMIN) {
        held |= CapabilitySet::BPF | CapabilitySet::PERFMON;
    }
    let needed = [
        (CapabilitySet::BPF, "CAP_BPF"),
        (CapabilitySet::NET_ADMIN, "CAP_NET_ADMIN"),
        (CapabilitySet::PERFMON, "CAP_PERFMON"),
    ];
    needed.into_iter().filter(|(capability, _)| !held.contains(*capability)).map(|(_, name)| name).collect()
}

/// Whether an XDP program can take frames of several buffers.
pub fn has_xdp_frags() -> bool {
    let instructions = &[sys::instruction(sys::MOVE, 0), sys::instruction(sys::EXIT, 0)];
    let probe = ProgramSpec {
        flags: sys::BPF_F_XDP_HAS_FRAGS,
        ..ProgramSpec::small(sys::BPF_PROG_TYPE_XDP, instructions)
    };
    !sys::load_program(&probe, None).is_err_and(|error| error.raw_os_error() == Some(libc::EINVAL))
}

/// Why a map or a program could not be made. After [`prepare`], the likely cause of an EPERM is the memory-lock limit.
pub fn explain(error: io::Error) -> Error {
    match (error.raw_os_error(), getrlimit(Resource::Memlock).current) {
        (Some(libc::EPERM), Some(limit)) => Error::new(error).context(format!(
            "the memory-lock limit of {} KiB may be too low; add CAP_SYS_RESOURCE, so that the agent can lift it",
            limit >> 10
        )),
        _ => error.into(),
    }
}

/// The same with the verifier's log, whose last lines give the reason if it was the one to refuse.
pub fn explain_refusal(error: io::Error, log: &str) -> Error {
    let is_statistic =
        |line: &str| ["processed ", "verification time", "stack depth"].iter().any(|it| line.starts_with(it));
    let reasons: Vec<String> = log
        .lines()
        .filter(|line| !line.is_empty() && !is_statistic(line))
        .map(|line| line.chars().take(MAX_LINE_CHARS).collect())
        .collect();
    match &reasons[reasons.len().saturating_sub(VERIFIER_LINES)..] {
        [] => explain(error),
        last => Error::new(error).context(format!("the verifier says \"{}\"", last.join("; "))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_quotes_the_verifiers_last_reasons_and_no_statistics() {
        let log = "a\nb\nc\nR5 unbounded memory access\nverification time 9 usec\nstack depth 8\nprocessed 7 insns\n";
        let error = explain_refusal(io::Error::from_raw_os_error(libc::EACCES), log);
        assert_eq!(error.to_string(), "the verifier says \"b; c; R5 unbounded memory access\"");
    }

    #[test]
    fn sys_admin_stands_in_for_all_but_net_admin() {
        assert_eq!(missing_capabilities(CapabilitySet::SYS_ADMIN), ["CAP_NET_ADMIN"]);
        assert_eq!(missing_capabilities(CapabilitySet::NET_ADMIN), ["CAP_BPF", "CAP_PERFMON"]);
    }
}
