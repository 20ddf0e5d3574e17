//! Asks the kernel whether it drops certain packets, and by which rule. Unlike events, no rate limit hides these.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use kubecast_ebpf::{
    FromBytes, IntoBytes,
    report::{MAX_WATCHED, WatchKey, WatchedDrops},
};

use super::{events::as_in_events, programs::Programs, sys};
use crate::firewall::model::AnyRule;

/// The packets of one conversation, in both directions, as they are on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Watched {
    /// A port of zero stands for any. ICMPv6 has none.
    pub remote: SocketAddr,
    pub protocol: u8,
    /// For ICMPv6, the type.
    pub local_port: u16,
}

/// Watched packets that an enforced rule has dropped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WatchedDrop {
    pub watched: Watched,
    /// Where the last one was dropped, by the name that the rules give it.
    pub interface: String,
    /// The rule that dropped the last one.
    pub rule: AnyRule,
    pub packets: u64,
}

impl Watched {
    fn key(self) -> WatchKey {
        let (ip_version, source) = as_in_events(self.remote.ip());
        let ports = (u32::from(self.remote.port()) << 16 | u32::from(self.local_port)).to_be_bytes();
        WatchKey { source, ports, ip_version, protocol: self.protocol, reserved: [0; 2] }
    }

    /// Has the programs watch for `new` in place of `old`, counting from zero.
    pub(super) fn replace(programs: &Programs, old: &[Self], new: &[Self]) -> Result<()> {
        ensure!(new.len() <= MAX_WATCHED, "at most {MAX_WATCHED} kinds of packet can be watched for");
        let (map, zero) = (programs.map("watched"), WatchedDrops::default());
        (old.iter().try_for_each(|it| sys::delete(map, it.key().as_bytes())))
            .and_then(|()| {
                new.iter().try_for_each(|it| sys::update(map, it.key().as_bytes(), zero.as_bytes()))
            })
            .context("cannot tell the kernel which drops to watch for")
    }

    pub(super) fn drops(self, programs: &Programs) -> Result<WatchedDrops> {
        let mut value = [0; size_of::<WatchedDrops>()];
        sys::lookup(programs.map("watched"), self.key().as_bytes(), &mut value)
            .context("cannot read a watched drop")?;
        Ok(WatchedDrops::read_from_bytes(&value).unwrap_or_default())
    }
}
