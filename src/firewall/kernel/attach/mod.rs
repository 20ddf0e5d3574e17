//! Attaches the programs to devices. New attachments are made before old ones go, so that no device is open in between.

mod clsact;
mod link;
mod way;

use std::{
    collections::BTreeSet,
    io,
    os::fd::{AsFd, BorrowedFd},
};

use anyhow::{Context, Result, anyhow, ensure};

pub use self::way::{Attachment, TcHook};
use self::{clsact::Filter, link::Link};
use super::{devices::Device, pins::Pins, programs::Programs, sys};

/// One of our programs on one device.
pub enum Attached {
    Link(Link),
    Filter(Filter),
}

impl Attached {
    /// All that there are. Filters are looked for on every device.
    pub fn all(pins: &Pins) -> Result<Vec<Self>> {
        Self::with_links(pins, Filter::all()?)
    }

    /// All links, and the filters on these devices.
    pub fn on(pins: &Pins, devices: impl IntoIterator<Item = u32>) -> Result<Vec<Self>> {
        Self::with_links(pins, Filter::on(devices)?)
    }

    fn with_links(pins: &Pins, filters: Vec<Filter>) -> Result<Vec<Self>> {
        Ok(Link::all(pins)?
            .into_iter()
            .map(Self::Link)
            .chain(filters.into_iter().map(Self::Filter))
            .collect())
    }

    /// How it is attached to the device with this index, if it is.
    pub fn way_on(&self, ifindex: u32) -> Option<Attachment> {
        match self {
            Self::Link(link) => link.way.filter(|_| link.ifindex == ifindex),
            Self::Filter(filter) => (filter.ifindex == ifindex).then_some(filter.way),
        }
    }

    /// Whether it filters, or did until its device went.
    pub fn filters(&self) -> bool {
        match self {
            Self::Link(link) => link.way.is_none_or(Attachment::filters),
            Self::Filter(filter) => filter.way.filters(),
        }
    }

    pub fn remove(&self) -> Result<()> {
        match self {
            Self::Link(link) => link.remove(),
            Self::Filter(filter) => filter.remove(),
        }
    }

    /// Whether another's tc program runs first, and so can keep packets from ours.
    pub fn is_overtaken(&self) -> bool {
        match self {
            Self::Link(link) => link.tcx_leader().is_some_and(|leader| leader != link.program),
            Self::Filter(filter) => !filter.leads,
        }
    }

    fn leads_on(&self, device: &Device) -> bool {
        match self {
            Self::Link(link) => link.leads_on(device),
            Self::Filter(filter) => filter.leads,
        }
    }

    fn run(&mut self, program: BorrowedFd<'_>) -> Result<()> {
        let id = sys::program_id(program)?;
        match self {
            Self::Link(link) if link.program != id => link.update(program),
            Self::Filter(filter) if filter.program != id => filter.update(program),
            _ => Ok(()),
        }
    }
}

/// How a device came to be attached.
#[derive(Clone)]
pub struct Claim {
    pub way: Attachment,
    /// Why better ways failed.
    pub refusals: Vec<String>,
}

/// One pass over the attachments: each device claims what it needs, and the rest go at the end.
pub struct Attacher<'a> {
    pins: &'a Pins,
    unclaimed: Vec<Attached>,
    claimed: Vec<Attached>,
    /// Those that run beside their successors until the end.
    set_aside: Vec<Attached>,
}

impl<'a> Attacher<'a> {
    pub fn new(pins: &'a Pins, found: Vec<Attached>) -> Self {
        Self { pins, unclaimed: found, claimed: Vec::new(), set_aside: Vec::new() }
    }

    /// Keeps a device's attachment if it leads in one of these ways, or else makes one in the first that works. One that
    /// is kept runs its old program until [`Self::upgrade`].
    pub fn claim(&mut self, programs: &mut Programs, device: &Device, ways: &[Attachment]) -> Result<Claim> {
        if let Some(way) = self.adopt(device, |way| ways.contains(&way)) {
            return Ok(Claim { way, refusals: Vec::new() });
        }
        let mut refusals = Vec::new();
        for &way in ways {
            match self.create(programs, device, way) {
                Ok(()) => return Ok(Claim { way, refusals }),
                Err(error) => refusals.push(format!("{way}: {error:#}")),
            }
        }
        // The wrong hook, or second place in a chain, is better than none.
        let same_direction = |way: Attachment| ways.iter().any(|wanted| wanted.filters() == way.filters());
        if let Some(way) = self.adopt(device, same_direction) {
            return Ok(Claim { way, refusals });
        }
        let is_behind = |it: &mut Attached| it.way_on(device.ifindex).is_some_and(same_direction);
        self.claimed.extend(self.unclaimed.extract_if(.., is_behind));
        Err(anyhow!("cannot attach ({})", refusals.join("; ")))
    }

    /// Has the next claim of this way make a new attachment, and leaves the present one running until the end.
    pub fn set_aside(&mut self, ifindex: u32, way: Attachment) -> Result<()> {
        for mut attached in self.unclaimed.extract_if(.., |it| it.way_on(ifindex) == Some(way)) {
            if let Attached::Link(link) = &mut attached {
                link.set_aside()?;
            }
            self.set_aside.push(attached);
        }
        Ok(())
    }

    /// Puts this agent's programs on all that a device has claimed, egress first so that no flow goes unrecorded.
    pub fn upgrade(&mut self, programs: &mut Programs, ifindex: u32) -> Result<()> {
        let mut own: Vec<_> =
            self.claimed.iter_mut().filter_map(|it| Some((it.way_on(ifindex)?, it))).collect();
        own.sort_by_key(|(way, _)| way.filters());
        (own.into_iter().try_for_each(|(way, attached)| attached.run(programs.get(way.program(ifindex))?)))
            .context("an earlier agent's program stays, as it cannot be replaced")
    }

    /// Removes the attachments of devices that have moved to another hook, which would judge each packet twice.
    pub fn remove_superseded(mut self, devices: &BTreeSet<u32>) -> Result<()> {
        let ways = |it: &Attached| {
            devices.iter().find_map(|&ifindex| Some((ifindex, it.way_on(ifindex)?.filters())))
        };
        let taken: BTreeSet<_> = self.claimed.iter().filter_map(ways).collect();
        let is_superseded = |it: &mut Attached| ways(it).is_some_and(|way| taken.contains(&way));
        self.unclaimed.extract_if(.., is_superseded).chain(self.set_aside).try_for_each(|it| it.remove())
    }

    /// Removes whatever no device claimed.
    pub fn finish(self) -> Result<()> {
        self.unclaimed.iter().chain(&self.set_aside).try_for_each(Attached::remove)
    }

    fn adopt(&mut self, device: &Device, is_wanted: impl Fn(Attachment) -> bool) -> Option<Attachment> {
        let fit =
            |it: &Attached| it.way_on(device.ifindex).filter(|way| is_wanted(*way) && it.leads_on(device));
        // A device with two names claims twice.
        if let Some(way) = self.claimed.iter().find_map(fit) {
            return Some(way);
        }
        let (index, way) =
            self.unclaimed.iter().enumerate().find_map(|(index, it)| Some((index, fit(it)?)))?;
        self.claimed.push(self.unclaimed.swap_remove(index));
        Some(way)
    }

    fn create(&mut self, programs: &mut Programs, device: &Device, way: Attachment) -> Result<()> {
        let (ifindex, program) = (device.ifindex, way.program(device.ifindex));
        if way.hook().is_none() {
            let filter = Filter::create(ifindex, way, programs.get(program)?)?;
            let leads = filter.leads;
            self.claimed.push(Attached::Filter(filter));
            // One that it has overtaken would count every packet a second time.
            (self.unclaimed.extract_if(.., |it| it.way_on(ifindex) == Some(way)))
                .try_for_each(|it| it.remove())?;
            ensure!(leads, Filter::BEHIND);
            return Ok(());
        }
        let is_in_chain = |error: &anyhow::Error| {
            error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::AlreadyExists)
        };
        let link = match Link::create(self.pins, ifindex, way, programs.get(program)?) {
            // Our program is further down this chain, where it can be only once. A copy takes the lead.
            Err(error) if is_in_chain(&error) => {
                Link::create(self.pins, ifindex, way, programs.load(program)?.as_fd())
            }
            created => created,
        }?;
        // No later pass can find the link that had this pin, and the kernel would take its time to release it.
        let had_pin = |it: &mut Attached| matches!(it, Attached::Link(old) if old.pin == link.pin);
        let displaced = self.unclaimed.extract_if(.., had_pin).next();
        self.claimed.push(Attached::Link(link));
        match displaced {
            Some(Attached::Link(old)) => old.detach(),
            _ => Ok(()),
        }
    }
}
