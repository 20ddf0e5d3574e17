//! Attaches the programs to devices. The pins are the only record, and each is checked before it is trusted.

use std::{
    fmt, io,
    os::fd::{AsFd, OwnedFd},
    path::PathBuf,
};

use anyhow::{Context, Result, anyhow};
use serde::Serialize;

use super::{
    devices::Device,
    pins::{self, Pins},
    programs::Programs,
    sys,
};
use crate::firewall::api::Hook;

/// A way to attach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Attachment {
    /// In the driver.
    Xdp,
    Tcx,
    /// XDP as the kernel emulates it for any driver, which is slower than TCX.
    XdpGeneric,
    /// TCX on the way out, where flows are recorded and nothing is filtered.
    Egress,
}

impl Attachment {
    /// The ways to filter, best first.
    pub const INGRESS: [Self; 3] = [Self::Xdp, Self::Tcx, Self::XdpGeneric];
    const ALL: [Self; 4] = [Self::Xdp, Self::Tcx, Self::XdpGeneric, Self::Egress];

    pub fn hook(self) -> Hook {
        if matches!(self, Self::Tcx | Self::Egress) { Hook::Tcx } else { Hook::Xdp }
    }

    fn type_and_flags(self) -> (u32, u32) {
        match self {
            Self::Xdp => (sys::BPF_XDP, sys::XDP_FLAGS_DRV_MODE),
            Self::Tcx => (sys::BPF_TCX_INGRESS, sys::BPF_F_BEFORE),
            Self::XdpGeneric => (sys::BPF_XDP, sys::XDP_FLAGS_SKB_MODE),
            Self::Egress => (sys::BPF_TCX_EGRESS, sys::BPF_F_BEFORE),
        }
    }

    fn pin(self, pins: &Pins, ifindex: u32) -> PathBuf {
        pins.links().join(format!("{ifindex}-{self}"))
    }

    fn explain(self, error: io::Error) -> anyhow::Error {
        match (self, error.raw_os_error()) {
            (Self::Xdp | Self::XdpGeneric, Some(libc::EBUSY | libc::EEXIST)) => {
                anyhow!("another program has the hook")
            }
            (Self::Xdp, Some(libc::EOPNOTSUPP)) => anyhow!("the driver does not support it"),
            (Self::Tcx | Self::Egress, Some(libc::EINVAL)) => {
                anyhow!("the kernel lacks it; it came with Linux 6.6")
            }
            _ => error.into(),
        }
    }
}

impl From<Hook> for Attachment {
    fn from(hook: Hook) -> Self {
        match hook {
            Hook::Xdp => Self::Xdp,
            Hook::Tcx => Self::Tcx,
        }
    }
}

impl fmt::Display for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Xdp => "xdp",
            Self::Tcx => "tcx",
            Self::XdpGeneric => "xdp-generic",
            Self::Egress => "egress",
        })
    }
}

/// A pinned link.
pub struct Link {
    fd: OwnedFd,
    pin: PathBuf,
    program: u32,
    /// Zero once the link is detached or its device is gone.
    pub ifindex: u32,
    /// `None` unless the pin's name agrees with the device that the link is on now.
    pub attachment: Option<Attachment>,
}

impl Link {
    pub fn all(pins: &Pins) -> Result<Vec<Self>> {
        let open = |path: &PathBuf| -> io::Result<Self> {
            let fd = sys::open_pin(path)?;
            let (program, ifindex) = sys::link_target(fd.as_fd())?;
            let attachment = Attachment::ALL.into_iter().find(|way| way.pin(pins, ifindex) == *path);
            Ok(Self { fd, pin: path.clone(), program, ifindex, attachment })
        };
        (pins::list(&pins.links())?.iter())
            .map(|path| open(path).with_context(|| format!("cannot open {}", path.display())))
            .collect()
    }

    /// How this link sees all of a device's packets, if it does. An index alone proves nothing, since a
    /// link follows its device to another namespace, and a TCX program ahead of ours can end the chain.
    fn guards(&self, device: &Device) -> Option<Attachment> {
        self.attachment.filter(|_| self.ifindex == device.ifindex).filter(|way| match way.hook() {
            Hook::Xdp => device.xdp_programs.contains(&self.program),
            Hook::Tcx => sys::tcx_chain(self.ifindex, way.type_and_flags().0)
                .is_ok_and(|chain| chain.first() == Some(&self.program)),
        })
    }

    fn detach(&self) -> Result<()> {
        sys::detach_link(self.fd.as_fd())
            .with_context(|| format!("cannot detach from interface {}", self.ifindex))
    }
}

pub fn kernel_has_tcx() -> bool {
    const LOOPBACK: u32 = 1;
    !sys::tcx_chain(LOOPBACK, sys::BPF_TCX_EGRESS)
        .is_err_and(|error| error.raw_os_error() == Some(libc::EINVAL))
}

/// Removes every link, and says how many of them filtered.
pub fn detach_all(pins: &Pins) -> Result<usize> {
    let links = Link::all(pins)?;
    links.iter().try_for_each(Link::detach)?;
    pins::unpin_all_but(&pins.links(), &[])?;
    Ok(links.iter().filter(|link| link.attachment != Some(Attachment::Egress)).count())
}

/// A device's link, once it runs this version's program.
pub struct Attached {
    pub attachment: Attachment,
    /// Why better ways failed. `None` if the link was there already and none was tried.
    pub refusals: Option<Vec<String>>,
}

/// One pass over the links. New ones are made before old ones go, so that no device is open in between.
pub struct Relinking<'a> {
    pins: &'a Pins,
    programs: &'a mut Programs,
    unclaimed: Vec<Link>,
    kept: Vec<PathBuf>,
}

impl<'a> Relinking<'a> {
    pub fn begin(pins: &'a Pins, programs: &'a mut Programs) -> Result<Self> {
        Ok(Self { pins, programs, unclaimed: Link::all(pins)?, kept: Vec::new() })
    }

    /// Keeps a device's link if it is attached in one of these ways, or else makes one in the first that works.
    pub fn attach(&mut self, device: &Device, ways: &[Attachment]) -> Result<Attached> {
        if let Some(attachment) = self.adopt(device, ways)? {
            return Ok(Attached { attachment, refusals: None });
        }
        let (tcx, any_way) = match ways {
            [Attachment::Egress] => (Attachment::Egress, ways),
            _ => (Attachment::Tcx, &Attachment::INGRESS[..]),
        };
        // A link that has lost its lead is renewed as it was, since a move to XDP can reset the NIC.
        let is_tcx = |link: &Link| link.ifindex == device.ifindex && link.attachment == Some(tcx);
        let mut ways = ways.to_vec();
        if self.unclaimed.iter().any(is_tcx) {
            ways.sort_by_key(|way| *way != tcx);
        }
        let mut refusals = Vec::new();
        for way in ways {
            match self.create(device, way) {
                Ok(()) => return Ok(Attached { attachment: way, refusals: Some(refusals) }),
                Err(error) => refusals.push(format!("{way}: {error:#}")),
            }
        }
        // The wrong hook, or second place in a chain, is better than none.
        if let Some(attachment) = self.adopt(device, any_way)? {
            return Ok(Attached { attachment, refusals: Some(refusals) });
        }
        if self.unclaimed.extract_if(.., |link| is_tcx(link)).count() > 0 {
            self.kept.push(tcx.pin(self.pins, device.ifindex));
        }
        Err(anyhow!("cannot attach ({})", refusals.join("; ")))
    }

    fn adopt(&mut self, device: &Device, ways: &[Attachment]) -> Result<Option<Attachment>> {
        let usable = |(index, link): (usize, &Link)| {
            Some((index, link.guards(device).filter(|way| ways.contains(way))?))
        };
        let Some((index, way)) = self.unclaimed.iter().enumerate().find_map(usable) else {
            return Ok(None);
        };
        let link = self.unclaimed.swap_remove(index);
        self.kept.push(way.pin(self.pins, device.ifindex));
        let mut update = || -> Result<()> {
            let program = self.programs.get(way)?;
            if sys::program_id(program)? != link.program {
                sys::update_link(link.fd.as_fd(), program)?;
            }
            Ok(())
        };
        update().context("an earlier agent's program stays, as it cannot be replaced")?;
        Ok(Some(way))
    }

    fn create(&mut self, device: &Device, way: Attachment) -> Result<()> {
        let (attach_type, flags) = way.type_and_flags();
        let create = |program| sys::create_link(program, device.ifindex, attach_type, flags);
        let link = match create(self.programs.get(way)?) {
            // Our program is further down this chain, where it can be only once. A copy takes the lead.
            Err(error) if way.hook() == Hook::Tcx && error.raw_os_error() == Some(libc::EEXIST) => {
                sys::create_link(Programs::new(self.pins)?.get(way)?, device.ifindex, attach_type, flags)
            }
            created => created,
        };
        let link = link.map_err(|error| way.explain(error))?;
        let path = way.pin(self.pins, device.ifindex);
        pins::replace(link.as_fd(), &path).context("cannot pin the link")?;
        // No later pass can find the link that had this pin, and the kernel would take its time to release it.
        let displaced = self.unclaimed.extract_if(.., |link| link.pin == path).next();
        self.kept.push(path);
        displaced.as_ref().map_or(Ok(()), Link::detach)
    }

    /// Removes every link that no device claimed.
    pub fn finish(self) -> Result<()> {
        self.unclaimed.iter().try_for_each(Link::detach)?;
        pins::unpin_all_but(&self.pins.links(), &self.kept)
    }
}
