//! XDP and TCX, where a pinned link holds the program. The pins are the only record, and each is checked before it is
//! trusted.

use std::{
    fs, io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::PathBuf,
};

use anyhow::{Context, Result, anyhow};

use super::way::Attachment;
use crate::firewall::kernel::{
    devices::Device,
    pins::{self, Pins},
    sys,
};

const WAYS: [Attachment; 4] = [Attachment::Xdp, Attachment::XdpGeneric, Attachment::Tcx, Attachment::Egress];

pub struct Link {
    fd: OwnedFd,
    pub pin: PathBuf,
    pub program: u32,
    /// Zero once the link is detached or its device is gone.
    pub ifindex: u32,
    /// `None` unless the pin's name agrees with the device that the link is on now.
    pub way: Option<Attachment>,
}

impl Link {
    pub fn all(pins: &Pins) -> Result<Vec<Self>> {
        let open = |pin: &PathBuf| -> io::Result<Self> {
            let fd = sys::open_pin(pin)?;
            let (program, ifindex) = sys::link_target(fd.as_fd())?;
            let way = WAYS.into_iter().find(|way| pin_of(pins, ifindex, *way) == *pin);
            Ok(Self { fd, pin: pin.clone(), program, ifindex, way })
        };
        (pins::list(&pins.links())?.iter())
            .map(|pin| open(pin).with_context(|| format!("cannot open {}", pin.display())))
            .collect()
    }

    /// Attaches a program, in front of any others, and takes the pin of whatever link had it.
    pub fn create(pins: &Pins, ifindex: u32, way: Attachment, program: BorrowedFd<'_>) -> Result<Self> {
        let (attach_type, flags) = type_and_flags(way);
        let fd =
            sys::create_link(program, ifindex, attach_type, flags).map_err(|error| explain(way, error))?;
        let pin = pin_of(pins, ifindex, way);
        pins::replace(fd.as_fd(), &pin).context("cannot pin the link")?;
        Ok(Self { fd, pin, program: sys::program_id(program)?, ifindex, way: Some(way) })
    }

    /// Whether it sees all of a device's packets. An index alone proves nothing, since a link follows its device to
    /// another namespace, and a TCX program ahead of ours can end the chain.
    pub fn leads_on(&self, device: &Device) -> bool {
        self.tcx_leader() == Some(self.program) || device.xdp_programs.contains(&self.program)
    }

    /// The first program in its chain, if it is a TCX link.
    pub fn tcx_leader(&self) -> Option<u32> {
        let way = self.way.filter(|way| matches!(way, Attachment::Tcx | Attachment::Egress))?;
        sys::tcx_chain(self.ifindex, type_and_flags(way).0).ok()?.first().copied()
    }

    /// Moves its pin out of the way of a successor's, beside which it is to run for a while.
    pub fn set_aside(&mut self) -> Result<()> {
        let aside = self.pin.with_file_name(format!("{}-old-{}", self.ifindex, self.program));
        fs::rename(&self.pin, &aside).with_context(|| format!("cannot move {}", self.pin.display()))?;
        self.pin = aside;
        self.way = None;
        Ok(())
    }

    pub fn update(&mut self, program: BorrowedFd<'_>) -> Result<()> {
        sys::update_link(self.fd.as_fd(), program)?;
        self.program = sys::program_id(program)?;
        Ok(())
    }

    /// Leaves the pin, which may be another link's by now.
    pub fn detach(&self) -> Result<()> {
        sys::detach_link(self.fd.as_fd())
            .with_context(|| format!("cannot detach from interface {}", self.ifindex))
    }

    pub fn remove(&self) -> Result<()> {
        self.detach()?;
        fs::remove_file(&self.pin).with_context(|| format!("cannot remove {}", self.pin.display()))
    }
}

fn pin_of(pins: &Pins, ifindex: u32, way: Attachment) -> PathBuf {
    pins.links().join(format!("{ifindex}-{way}"))
}

fn type_and_flags(way: Attachment) -> (u32, u32) {
    match way {
        Attachment::Xdp => (sys::BPF_XDP, sys::XDP_FLAGS_DRV_MODE),
        Attachment::XdpGeneric => (sys::BPF_XDP, sys::XDP_FLAGS_SKB_MODE),
        _ if way.filters() => (sys::BPF_TCX_INGRESS, sys::BPF_F_BEFORE),
        _ => (sys::BPF_TCX_EGRESS, sys::BPF_F_BEFORE),
    }
}

fn explain(way: Attachment, error: io::Error) -> anyhow::Error {
    match (way, error.raw_os_error()) {
        (Attachment::Xdp | Attachment::XdpGeneric, Some(libc::EBUSY | libc::EEXIST)) => {
            anyhow!("another program has the hook")
        }
        (Attachment::Xdp, Some(libc::EOPNOTSUPP)) => anyhow!("the driver does not support it"),
        (Attachment::Tcx | Attachment::Egress, Some(libc::EINVAL)) => {
            anyhow!("the kernel lacks it; the hook auto would use clsact")
        }
        _ => error.into(),
    }
}
