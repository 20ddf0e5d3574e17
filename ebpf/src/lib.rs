//! The tc and XDP programs of kubecast's node firewall, and the tables they read.
//!
//! A verdict takes two steps. [`packet::parse`] reduces a frame to a source and a service, and
//! [`table::Table`] maps the interface, the source and the service to an outcome, with two [`ranges`] searches.
//! All that a policy means is compiled into the table by the agent, so the programs know nothing of
//! rules, orders or prefixes. Where an outcome lets replies pass, a third step looks for the packet's [`flow`].
//!
//! Everything but the programs also compiles for the host, which is how `kubecast firewall explain`
//! gives the kernel's own answer.
#![no_std]
#![cfg_attr(target_arch = "bpf", feature(asm_experimental_arch))]

pub mod fast_path;
pub mod flow;
pub mod flow_table;
pub mod limit;
pub mod packet;
#[cfg(target_arch = "bpf")]
mod programs;
pub mod ranges;
pub mod report;
pub mod table;
pub mod upkeep;
mod verifier;

pub use zerocopy::{FromBytes, IntoBytes};

/// The compiled programs, aligned for an ELF parser. `scripts/ebpf.sh build` renews them.
#[cfg(not(target_arch = "bpf"))]
pub static OBJECT: &[u8] = {
    #[repr(C, align(32))]
    struct Aligned<T: ?Sized>(T);
    static FILE: &Aligned<[u8]> = &Aligned(*include_bytes!("../firewall.bpf.o"));
    &FILE.0
};
