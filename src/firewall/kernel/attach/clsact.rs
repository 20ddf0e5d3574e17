//! clsact, where a filter holds the program. A filter has no pin, so netlink is the only record, and ours are told
//! from others' by their name.
//!
//! Filters run by ascending priority, and within one priority the newest runs first. Ours hand every packet that they
//! do not drop to the next.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd},
};

use anyhow::{Context, Result, bail, ensure};
use rtnetlink::{
    packet_core::{NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, NLM_F_REPLACE},
    packet_route::{
        RouteNetlinkMessage as Request,
        tc::{TcAttribute, TcBpfFlags, TcFilterBpfOption, TcHandle, TcMessage, TcOption},
    },
    sys::{Socket, protocols::NETLINK_ROUTE},
};

use super::way::Attachment;
use crate::firewall::kernel::{
    netlink::{Field, Message, ask},
    sys,
};

const NAME: &str = "kubecast";
/// Far from the small numbers that others choose. A filter takes the lead back under the next one.
const FIRST_HANDLE: u32 = 0x6b63_0000;
const ALL_PROTOCOLS: u16 = (libc::ETH_P_ALL as u16).to_be();

const TCA_BPF_NAME: u16 = 7;
const TCA_BPF_ID: u16 = 11;
const TCA_CHAIN: u16 = 11;

/// One of our filters.
pub struct Filter {
    pub ifindex: u32,
    pub way: Attachment,
    pub program: u32,
    priority: u16,
    handle: u32,
    /// Whether no other filter runs before it.
    pub leads: bool,
}

/// Anybody's filter.
struct Listed {
    priority: u16,
    /// Whether ours can share its priority, which takes the same kind and protocol.
    is_like_ours: bool,
    /// Zero in the message that opens a priority.
    handle: u32,
    /// If it is ours.
    program: Option<u32>,
}

impl Filter {
    /// Ours on these devices.
    pub fn on(devices: impl IntoIterator<Item = u32>) -> Result<Vec<Self>> {
        let netlink = Socket::new(NETLINK_ROUTE)?;
        let mut filters = Vec::new();
        for ifindex in devices {
            for way in [Attachment::Clsact, Attachment::ClsactEgress] {
                let listed = list(&netlink, ifindex, way).context("cannot list tc filters")?;
                for (place, filter) in listed.iter().filter(|filter| filter.handle != 0).enumerate() {
                    let &Listed { priority, handle, program: Some(program), .. } = filter else { continue };
                    // An ingress qdisc lists its one set of filters for either direction.
                    if !filters
                        .iter()
                        .any(|it: &Self| (it.ifindex, it.program, it.handle) == (ifindex, program, handle))
                    {
                        filters.push(Self { ifindex, way, program, priority, handle, leads: place == 0 });
                    }
                }
            }
        }
        Ok(filters)
    }

    /// Ours on any device.
    pub fn all() -> Result<Vec<Self>> {
        Self::on(qdiscs(&Socket::new(NETLINK_ROUTE)?)?.into_iter().map(|(ifindex, _)| ifindex))
    }

    /// Attaches a program as near to the front as others' filters allow. If a filter of ours is that near already, this
    /// fails and changes nothing.
    pub fn create(ifindex: u32, way: Attachment, program: BorrowedFd<'_>) -> Result<Self> {
        let netlink = Socket::new(NETLINK_ROUTE)?;
        provide_qdisc(&netlink, ifindex, way)?;
        let listed = list(&netlink, ifindex, way)?;
        let is_open = |priority: &u16| listed.iter().all(|it| it.priority != *priority || it.is_like_ours);
        let priority = (1..=u16::MAX).find(is_open).context("every priority is taken")?;
        let filters = || listed.iter().filter(|filter| filter.handle != 0);
        let leads = filters().all(|filter| filter.priority >= priority);
        if filters().find(|filter| filter.priority >= priority).is_some_and(|it| it.program.is_some())
            && !leads
        {
            bail!(Self::BEHIND);
        }
        let is_free = |handle: &u32| listed.iter().all(|filter| filter.handle != *handle);
        let handle = (FIRST_HANDLE..).find(is_free).context("every handle is taken")?;
        let filter = Self { ifindex, way, program: sys::program_id(program)?, priority, handle, leads };
        filter.write(&netlink, program, NLM_F_CREATE | NLM_F_EXCL)?;
        Ok(filter)
    }

    /// Why a filter cannot lead.
    pub const BEHIND: &str = "a tc filter of another kind has priority 1, and what it accepts is not judged";

    /// Replaces the program in place, with no packet in between.
    pub fn update(&mut self, program: BorrowedFd<'_>) -> Result<()> {
        self.write(&Socket::new(NETLINK_ROUTE)?, program, NLM_F_REPLACE)?;
        self.program = sys::program_id(program)?;
        Ok(())
    }

    /// The qdisc stays, since others may be about to use it.
    pub fn remove(&self) -> Result<()> {
        let netlink = Socket::new(NETLINK_ROUTE)?;
        match command(&netlink, Request::DelTrafficFilter(self.message()), 0) {
            // The filter, its qdisc or its device has gone.
            Err(error)
                if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EINVAL | libc::ENODEV)) =>
            {
                Ok(())
            }
            removed => {
                removed.with_context(|| format!("cannot remove the tc filter of interface {}", self.ifindex))
            }
        }
    }

    fn write(&self, netlink: &Socket, program: BorrowedFd<'_>, flags: u16) -> io::Result<()> {
        let options = [
            TcFilterBpfOption::ProgFd(program.as_raw_fd() as u32),
            TcFilterBpfOption::ProgName(NAME.into()),
            TcFilterBpfOption::Flags(TcBpfFlags::DirectAction),
        ];
        let mut message = self.message();
        message.attributes.push(TcAttribute::Options(options.map(TcOption::Bpf).into()));
        command(netlink, Request::NewTrafficFilter(message), flags)
    }

    fn message(&self) -> TcMessage {
        let mut message = addressed(self.ifindex, self.way);
        message.header.handle = self.handle.into();
        message.header.info = u32::from(self.priority) << 16 | u32::from(ALL_PROTOCOLS);
        message.attributes.push(TcAttribute::Kind("bpf".into()));
        message
    }
}

fn addressed(ifindex: u32, way: Attachment) -> TcMessage {
    let mut message = TcMessage::with_index(ifindex as i32);
    let minor = if way.filters() { TcHandle::MIN_INGRESS } else { TcHandle::MIN_EGRESS };
    message.header.parent = TcHandle { minor, ..TcHandle::CLSACT };
    message
}

fn command(netlink: &Socket, request: Request, flags: u16) -> io::Result<()> {
    ask(netlink, request, NLM_F_ACK | flags, drop::<Message>)
}

/// The filters of the chain that packets start in, in the order in which they run.
fn list(netlink: &Socket, ifindex: u32, way: Attachment) -> io::Result<Vec<Listed>> {
    let mut listed = Vec::new();
    ask(
        netlink,
        Request::GetTrafficFilter(addressed(ifindex, way)),
        NLM_F_DUMP,
        |Message { body, .. }| {
            let (header, attributes) = (Field(&body), Field(&body).skip(20));
            let (info, options) = (header.skip(16).number(), attributes.get(libc::TCA_OPTIONS));
            let is_like_ours = attributes.get(libc::TCA_KIND).text() == "bpf" && info as u16 == ALL_PROTOCOLS;
            let is_ours = is_like_ours && options.get(TCA_BPF_NAME).text() == NAME;
            if attributes.get(TCA_CHAIN).number() == 0 {
                let program = is_ours.then(|| options.get(TCA_BPF_ID).number());
                listed.push(Listed {
                    priority: (info >> 16) as u16,
                    is_like_ours,
                    handle: header.skip(8).number(),
                    program,
                });
            }
        },
    )?;
    Ok(listed)
}

/// Each device that has a clsact or an ingress qdisc, and which.
fn qdiscs(netlink: &Socket) -> Result<Vec<(u32, String)>> {
    let mut qdiscs = Vec::new();
    let take = |Message { body, .. }| {
        let header = Field(&body);
        if TcHandle::from(header.skip(12).number()) == TcHandle::CLSACT {
            qdiscs.push((header.skip(4).number(), header.skip(20).get(libc::TCA_KIND).text()));
        }
    };
    ask(netlink, Request::GetQueueDiscipline(TcMessage::default()), NLM_F_DUMP, take)
        .context("cannot list qdiscs")?;
    Ok(qdiscs)
}

fn provide_qdisc(netlink: &Socket, ifindex: u32, way: Attachment) -> Result<()> {
    let mut message = TcMessage::with_index(ifindex as i32);
    message.header.parent = TcHandle::CLSACT;
    message.header.handle = TcHandle { minor: 0, ..TcHandle::CLSACT };
    message.attributes.push(TcAttribute::Kind("clsact".into()));
    match command(netlink, Request::NewQueueDiscipline(message), NLM_F_CREATE | NLM_F_EXCL) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            // It would take an egress filter without a word, and run it on ingress.
            let is_unfit = !way.filters() && qdiscs(netlink)?.contains(&(ifindex, "ingress".into()));
            ensure!(!is_unfit, "the device has an ingress qdisc, which has no egress hook");
            Ok(())
        }
        added => added.context("cannot add the clsact qdisc"),
    }
}
