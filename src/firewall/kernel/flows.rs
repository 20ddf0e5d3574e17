//! A table of flows, which exists only while some rule needs it. The agent reads and writes it in place.

use std::{
    fs,
    os::fd::{AsFd, OwnedFd},
};

use anyhow::{Context, Result, anyhow};
use aya::maps::{self, Map, MapData};
use kubecast_ebpf::{
    IntoBytes,
    flow::{Flow, Signal},
    flow_table::{Bucket, ESTABLISHED_TIMEOUT, Entry, Expiry, FlowTable, Key, Layout, Phase, WAYS},
};
use ring::rand::{SecureRandom, SystemRandom};

use super::{
    host,
    pins::{self, Pinned, Pins},
    programs::Programs,
    sys::{self, Mapping},
};

pub struct Flows {
    fd: OwnedFd,
    memory: Mapping,
    layout: Layout,
    pub which: FlowTable,
    /// The table that this one replaces, in which the earlier programs record until they are replaced too.
    earlier: Option<Earlier>,
}

enum Earlier {
    Resized(Box<Flows>),
    /// The first layout: a hash map from addresses, ports, interface, family and protocol to nanoseconds and a flag.
    Version1(maps::HashMap<MapData, [u64; 6], [u64; 2]>),
}

impl Flows {
    /// The pinned table, if there is one.
    pub fn open(pins: &Pins, which: FlowTable) -> Result<Option<Self>> {
        let pin = pins.map(Pinned::Flows(which));
        let open = || Self::map(sys::open_pin(&pin)?, which);
        pin.exists().then(open).transpose().with_context(|| format!("cannot open {}", pin.display()))
    }

    /// Gives the programs a table of their size, with the flows that the pinned one had.
    pub fn provide(pins: &Pins, programs: &Programs, which: FlowTable) -> Result<Self> {
        let spec = programs.flow_table;
        let flows = match Self::open(pins, which)? {
            Some(flows) if flows.layout.buckets + 1 == u64::from(spec.entries) => flows,
            earlier => {
                let create = || {
                    let fd = sys::create_map("flows", spec, None).map_err(host::explain)?;
                    let mut layout = Layout { seed: Key::default(), buckets: u64::from(spec.entries) - 1 };
                    SystemRandom::new()
                        .fill(layout.seed.as_mut_bytes())
                        .map_err(|_| anyhow!("no random numbers"))?;
                    Mapping::new(fd.as_fd(), size_of::<Layout>())?.write(layout.as_bytes());
                    Self::map(fd, which)
                };
                let mut flows = create().context("cannot create the flow table")?;
                flows.earlier = match earlier {
                    Some(earlier) => Some(Earlier::Resized(earlier.into())),
                    None => Earlier::version_1(pins, which)?,
                };
                flows.inherit()?;
                pins::replace(flows.fd.as_fd(), &pins.map(Pinned::Flows(which)))
                    .context("cannot pin the flow table")?;
                flows
            }
        };
        programs.set_flows(which, Some(flows.fd.as_fd()))?;
        Ok(flows)
    }

    /// Frees the table, if there is one.
    pub(super) fn remove(pins: &Pins, programs: &Programs, which: FlowTable) -> Result<()> {
        let pin = pins.map(Pinned::Flows(which));
        if pin.exists() {
            programs.set_flows(which, None)?;
            fs::remove_file(pin).context("cannot unpin the flow table")?;
        }
        Ok(())
    }

    fn map(fd: OwnedFd, which: FlowTable) -> Result<Self> {
        let layout: Layout = Mapping::new(fd.as_fd(), size_of::<Layout>())?.read();
        let memory = Mapping::new(fd.as_fd(), (layout.buckets as usize + 1) * size_of::<Bucket>())?;
        Ok(Self { fd, memory, layout, which, earlier: None })
    }

    /// Whether it replaces a table that the programs in force still use.
    pub(super) fn is_successor(&self) -> bool {
        self.earlier.is_some()
    }

    /// Copies the flows of the table that this one replaces.
    pub(super) fn inherit(&self) -> Result<()> {
        let Some(earlier) = &self.earlier else { return Ok(()) };
        let now = sys::flow_clock()?;
        let copy = |(key, expiry): (Key, Expiry)| {
            if expiry.until() > now && self.expiry(&key).until() <= now {
                self.set(&key, expiry);
            }
        };
        match earlier {
            Earlier::Resized(flows) => {
                flows.entries().map(|(entry, key)| (key(), entry.get())).for_each(copy)
            }
            // A walk starts over when its place is evicted, so under a flood it might never end.
            Earlier::Version1(map) => {
                let (most, nanoseconds) =
                    (2 * self.capacity().max(1 << 20), sys::monotonic_time().as_nanos() as u64);
                map.iter()
                    .take(most)
                    .flatten()
                    .map(|entry| from_version_1(entry, nanoseconds, now))
                    .for_each(copy);
            }
        }
        Ok(())
    }

    /// The most flows that it holds.
    pub fn capacity(&self) -> usize {
        self.layout.buckets as usize * WAYS
    }

    /// How many flows have their replies let through.
    pub fn live(&self) -> Result<usize> {
        // Reading the clock loads a program.
        host::lift_memory_lock_limit()?;
        let now = sys::flow_clock().map_err(host::explain)?;
        Ok(self.entries().filter(|(entry, _)| entry.get().admits(now)).count())
    }

    /// Every entry, used or not, with a way to read its key.
    pub fn entries(&self) -> impl Iterator<Item = (Entry<'_>, impl Fn() -> Key)> {
        self.memory.buckets()[1..].iter().flat_map(Bucket::entries)
    }

    /// Records a flow as if the node had just sent on it, unless it has an entry.
    pub(super) fn admit(&self, flow: &Flow, signal: Signal, now: u32) {
        if self.expiry(&flow.key()).until() <= now {
            self.set(&flow.key(), Expiry::default().after_sending(signal, now));
        }
    }

    /// Keeps the node's packets from making a flow for as long as that flow would have lasted.
    pub(super) fn revoke(&self, flow: &Flow, signal: Signal, now: u32) {
        self.set(
            &flow.key(),
            Expiry::new(Expiry::default().after_sending(signal, now).until(), Phase::Revoked),
        );
    }

    pub(super) fn expiry(&self, key: &Key) -> Expiry {
        let place = self.layout.place(key);
        self.memory.buckets()[place.index as usize].find(place.tag, key).map(Entry::get).unwrap_or_default()
    }

    fn set(&self, key: &Key, expiry: Expiry) {
        let place = self.layout.place(key);
        let bucket = &self.memory.buckets()[place.index as usize];
        match bucket.find(place.tag, key) {
            Some(entry) => entry.set(expiry),
            None => bucket.insert(place.tag, key, expiry),
        }
    }
}

impl Earlier {
    fn version_1(pins: &Pins, which: FlowTable) -> Result<Option<Self>> {
        let pin = pins.map_of_layout(Pinned::Flows(which), 1);
        let open = || MapData::from_pin(&pin).and_then(Map::from_map_data).and_then(TryInto::try_into);
        let map =
            pin.exists().then(open).transpose().with_context(|| format!("cannot open {}", pin.display()))?;
        Ok(map.map(Self::Version1))
    }
}

/// `nanoseconds` and `now` are the present by the old clock and by the new.
fn from_version_1(
    (key, [until, closing]): ([u64; 6], [u64; 2]),
    nanoseconds: u64,
    now: u32,
) -> (Key, Expiry) {
    let [local_high, local_low, remote_high, remote_low, ports, kind] = key;
    let (local_port, remote_port, family, protocol) =
        (ports & 0xffff, ports >> 16 & 0xffff, kind & 0xff, kind >> 32);
    let rest = (family << 8 | protocol) << 32 | local_port << 16 | remote_port;
    let seconds = until.saturating_sub(nanoseconds).div_ceil(1_000_000_000).min(ESTABLISHED_TIMEOUT.into());
    let phase = if closing == 0 { Phase::Open } else { Phase::Closing };
    ([local_high, local_low, remote_high, remote_low, rest], Expiry::new(now + seconds as u32, phase))
}
