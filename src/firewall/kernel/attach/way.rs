//! The ways to attach a program to a device.

use std::fmt;

use serde::Serialize;

use crate::firewall::{
    api::Hook,
    kernel::{programs::Program, sys},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Attachment {
    Tcx,
    /// A filter on the clsact qdisc, which is what tc had before TCX.
    Clsact,
    /// In the driver.
    Xdp,
    /// XDP as the kernel emulates it for any driver.
    XdpGeneric,
    /// TCX on the way out, where flows are recorded and egress rules apply.
    Egress,
    /// The same on clsact.
    ClsactEgress,
}

impl Attachment {
    pub fn filters(self) -> bool {
        !matches!(self, Self::Egress | Self::ClsactEgress)
    }

    /// Its name in the NodeState's `hook`, which older operators read as a closed list.
    pub fn hook(self) -> Option<Hook> {
        match self {
            Self::Tcx | Self::Egress => Some(Hook::Tcx),
            Self::Xdp | Self::XdpGeneric => Some(Hook::Xdp),
            Self::Clsact | Self::ClsactEgress => None,
        }
    }

    pub fn program(self, ifindex: u32) -> Program {
        match self {
            Self::Tcx | Self::Clsact => Program::Ingress,
            Self::Xdp | Self::XdpGeneric => Program::Xdp { ifindex },
            Self::Egress | Self::ClsactEgress => Program::Egress,
        }
    }
}

impl fmt::Display for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The two generations of the tc hook.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TcHook {
    Tcx,
    Clsact,
}

impl TcHook {
    /// The better one that this kernel has.
    pub fn probe() -> Self {
        const LOOPBACK: u32 = 1;
        match sys::tcx_chain(LOOPBACK, sys::BPF_TCX_EGRESS) {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Self::Clsact,
            _ => Self::Tcx,
        }
    }

    pub fn ingress(self) -> Attachment {
        if self == Self::Tcx { Attachment::Tcx } else { Attachment::Clsact }
    }

    pub fn egress(self) -> Attachment {
        if self == Self::Tcx { Attachment::Egress } else { Attachment::ClsactEgress }
    }
}
