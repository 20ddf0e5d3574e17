//! The firewall in this node's kernel, as its one owner sees it.

use std::{
    collections::{BTreeSet, HashSet},
    hash::{BuildHasher, RandomState},
    num::NonZeroU32,
    os::fd::{AsFd, BorrowedFd},
};

use anyhow::{Context, Result, ensure};
use aya::maps::{MapData, RingBuf};
use kubecast_ebpf::{
    FromBytes, IntoBytes,
    flow_table::FlowTable,
    report::{Attention, Event},
    table::{Cause, Outcome},
};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    attach::{Attached, Attacher, TcHook},
    counters::RuleCounters,
    devices::{Device, Devices},
    events::DropEvent,
    flows::Flows,
    followers::EventFilter,
    install::{self, Interface, Recording, Retain, Settings},
    json,
    manifest::{Manifest, not_enforced},
    news::LinkNews,
    pins::Pinned,
    placement,
    programs::{Program, Programs},
    snapshot, sys,
    watch::{Watched, WatchedDrop},
};
use crate::firewall::{
    api::{HookChoice, InterfaceStatus},
    compile::{Bound, Compiled, RuleNumbers, TableFull},
    model::{LimitError, Tiers},
};

/// What an earlier agent left.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Adopted {
    /// Whether any device is filtered. If that cannot be found out, it may be.
    pub is_filtering: bool,
    pub detached: bool,
    /// Of the merged rules in the kernel.
    digest: Option<String>,
    revisions: Vec<String>,
}

impl Adopted {
    /// Whether the kernel has these rules.
    pub fn has(&self, rules: &Tiers) -> bool {
        self.digest == Some(rules.merged.digest()) && self.revisions == revisions(rules)
    }
}

fn revisions(rules: &Tiers) -> Vec<String> {
    rules.ordered().iter().map(|policy| policy.revision()).collect()
}

/// Why rules did not become the wanted ones.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Limit(#[from] LimitError),
    #[error(transparent)]
    TableFull(#[from] TableFull),
}

/// What the kernel enforces after a sync.
#[derive(Debug)]
pub struct Synced {
    /// Of the merged rules in the kernel, which after an error may not be the wanted ones.
    pub digest: Option<String>,
    pub interfaces: Vec<InterfaceStatus>,
    /// Whether `kubecast firewall detach` holds.
    pub detached: bool,
    pub error: Option<SyncError>,
}

#[derive(Debug, thiserror::Error)]
pub enum SyncError {
    /// This agent cannot enforce anything on this node. The kernel is as it was.
    #[error("{0:#}")]
    Load(anyhow::Error),
    #[error("{0:#}")]
    Install(anyhow::Error),
}

/// Rules that are ready to install.
struct Wanted {
    rules: Tiers,
    /// Of the merged rules.
    digest: String,
    compiled: Compiled,
    flow_tables: Vec<FlowTable>,
}

/// What this datapath has put into the kernel.
struct Loaded {
    programs: Programs,
    ring: RingBuf<MapData>,
    /// The rules and bindings of the table in force.
    table: Option<(Tiers, Vec<Bound>)>,
    /// The flow tables that the programs have.
    flow_tables: BTreeSet<FlowTable>,
    /// The devices that may have filters of ours, once all have been searched.
    attached: Option<BTreeSet<u32>>,
    watched: Vec<Watched>,
    /// The secret of the rate limits, whose clocks these programs keep.
    seed: u64,
    /// The hashes of what is pinned.
    state: Option<u64>,
    manifest: Option<u64>,
}

impl Loaded {
    /// Tells the programs what is wanted beyond the usual events.
    fn attend(&self, filters: &[EventFilter], numbers: &RuleNumbers) -> Result<()> {
        let followers = EventFilter::install(&self.programs, filters, numbers)?;
        let attention = Attention { watched: self.watched.len() as u32, followers };
        sys::update(self.programs.map("attention"), 0u32.as_bytes(), attention.as_bytes())
            .context("cannot tell the kernel which drops to look out for")
    }
}

/// All its methods may block. Dropping it leaves the rules in force.
pub struct Datapath {
    settings: Settings,
    wanted: Option<Wanted>,
    loaded: Option<Loaded>,
    manifest: Manifest,
    /// The rules of the table before, for the events that were on their way at the swap.
    retired: RuleNumbers,
    /// As the last sync found them.
    devices: Devices,
    detached: bool,
    followers: Vec<EventFilter>,
}

impl Datapath {
    /// A datapath that has yet to look at the kernel.
    pub fn new(settings: Settings) -> Self {
        let (manifest, retired, devices, followers) = Default::default();
        Self { settings, wanted: None, loaded: None, manifest, retired, devices, detached: false, followers }
    }

    /// Starts afresh from whatever is pinned, and changes nothing yet.
    pub fn adopt(&mut self) -> Adopted {
        *self = Self::new(self.settings.clone());
        let pins = &self.settings.pins;
        match json::read(pins, Pinned::Manifest) {
            Ok(manifest) => self.manifest = manifest.unwrap_or_default(),
            Err(error) => tracing::warn!("the counters of rules start again from zero: {error:#}"),
        }
        self.detached = pins.is_detached();
        let is_filtering = !Attached::all(pins).is_ok_and(|attached| attached.is_empty());
        let Manifest { digest, revisions, .. } = &self.manifest;
        Adopted {
            is_filtering,
            detached: self.detached,
            digest: digest.clone(),
            revisions: revisions.clone(),
        }
    }

    /// What was last given to [`Self::sync`], by this agent or an earlier one.
    pub fn pinned_state<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        json::read(&self.settings.pins, Pinned::Intent)
    }

    /// Finds out whether this kernel accepts every program that the agent may need. It attaches and pins nothing.
    pub fn check_programs(&mut self) -> Result<()> {
        ensure!(
            self.settings.hook != HookChoice::Tcx || TcHook::probe() == TcHook::Tcx,
            "this kernel lacks TCX; the hook auto would use clsact"
        );
        // Tunnels and some bridges stay on tc, whatever the hook.
        let needed = [self.filter_program(), Program::Ingress, Program::Egress];
        let check =
            |programs: &mut Programs| needed.into_iter().try_for_each(|it| programs.get(it).map(drop));
        match &mut self.loaded {
            Some(loaded) => check(&mut loaded.programs),
            None => {
                let mut programs = Programs::new(None, self.settings.max_flows)?;
                check(&mut programs).and_then(|()| programs.swap_table(&[0]))
            }
        }
    }

    /// Compiles rules for [`Self::sync`]. A refusal leaves the earlier ones wanted.
    pub fn want(&mut self, rules: &Tiers) -> Result<(), Refusal> {
        let earlier = self.wanted.as_ref();
        if earlier.is_some_and(|wanted| wanted.rules == *rules) {
            return Ok(());
        }
        let digest = match earlier.filter(|wanted| wanted.rules.merged == rules.merged) {
            Some(wanted) => wanted.digest.clone(),
            None => rules.merged.check_limits().map(|()| rules.merged.digest())?,
        };
        let (earlier, filter) =
            (earlier.map(|wanted| &wanted.compiled), self.settings.filter_other_protocols);
        let compiled = Compiled::after(&self.manifest.rules, earlier, rules, filter)?;
        self.wanted =
            Some(Wanted { rules: rules.clone(), digest, compiled, flow_tables: install::flow_tables(rules) });
        Ok(())
    }

    /// Sets what `status` and the metrics say from the next sync on: that the rules stand in for newer ones.
    pub fn set_rolled_back(&mut self, rolled_back: bool) {
        self.manifest.rolled_back = rolled_back;
    }

    /// Whether somebody has detached the firewall, undone that, or removed its maps since the last sync.
    pub fn has_drifted(&self) -> bool {
        let pins = &self.settings.pins;
        self.detached != pins.is_detached() || (self.loaded.is_some() && !pins.has_maps())
    }

    /// Whether the table in the kernel has the wanted rules.
    pub fn is_in_force(&self) -> bool {
        let table = self.loaded.as_ref().and_then(|loaded| loaded.table.as_ref());
        table.zip(self.wanted.as_ref()).is_some_and(|((rules, _), wanted)| *rules == wanted.rules)
    }

    /// Whether this news calls for a sync. It does not block.
    pub fn is_outdated_by(&self, news: &LinkNews) -> bool {
        self.wanted
            .as_ref()
            .is_some_and(|wanted| news.outdates(wanted.rules.interfaces().into_iter(), &self.devices))
    }

    /// Pins `state` for the next agent, and then installs the wanted rules on those of their interfaces that exist.
    pub fn sync(&mut self, state: &impl Serialize, retain: Retain) -> Synced {
        match Device::look_up(self.wanted.iter().flat_map(|wanted| wanted.rules.interfaces())) {
            Ok(devices) => self.sync_on(devices, state, retain),
            Err(error) => self.as_found(Some(SyncError::Install(
                anyhow::Error::new(error).context("cannot look the interfaces up"),
            ))),
        }
    }

    /// The same on devices that the caller has looked up.
    pub fn sync_on(&mut self, devices: Devices, state: &impl Serialize, retain: Retain) -> Synced {
        self.devices = devices;
        let _lock = match self.settings.pins.lock() {
            Ok(lock) => lock,
            Err(error) => return self.as_found(Some(SyncError::Load(error))),
        };
        self.detached = self.settings.pins.is_detached();
        if self.detached || (self.loaded.is_some() && !self.settings.pins.has_maps()) {
            self.forget_the_kernel();
        }
        let Some(wanted) = self.wanted.take_if(|_| !self.detached) else { return self.as_found(None) };
        let result = self.loaded.take().map_or_else(|| self.load(), Ok).map_err(SyncError::Load).and_then(
            |mut loaded| {
                let installed = self.install(&wanted, &mut loaded, state, retain);
                self.loaded = Some(loaded);
                installed.map_err(SyncError::Install)
            },
        );
        self.wanted = Some(wanted);
        match result {
            Ok(()) => {
                let Manifest { digest, interfaces, .. } = &self.manifest;
                Synced {
                    digest: digest.clone(),
                    interfaces: interfaces.clone(),
                    detached: false,
                    error: None,
                }
            }
            Err(error) => self.as_found(Some(error)),
        }
    }

    /// A program that stands for those that will filter.
    fn filter_program(&self) -> Program {
        if self.settings.hook == HookChoice::Xdp { Program::Xdp { ifindex: 0 } } else { Program::Ingress }
    }

    fn load(&self) -> Result<Loaded> {
        let pins = &self.settings.pins;
        let mut programs = Programs::new(Some(pins), self.settings.max_flows)?;
        programs.get(self.filter_program())?;
        let (flow_tables, watched, state, manifest) = Default::default();
        Ok(Loaded {
            programs,
            ring: pins.open(Pinned::Events)?,
            table: None,
            flow_tables,
            attached: None,
            watched,
            seed: RandomState::new().hash_one(()),
            state,
            manifest,
        })
    }

    fn install(
        &mut self,
        wanted: &Wanted,
        loaded: &mut Loaded,
        state: &impl Serialize,
        retain: Retain,
    ) -> Result<()> {
        let Settings { pins, hook, event_rate, .. } = &self.settings;
        json::write(pins, Pinned::Intent, state, &mut loaded.state)?;
        let placements = placement::place(&wanted.rules, &self.devices, *hook, TcHook::probe());
        let mut interfaces: Vec<_> = placements
            .into_iter()
            .map(|(name, placement)| Interface::new(name, &wanted.rules, placement))
            .collect();
        let sites: BTreeSet<_> =
            interfaces.iter().flat_map(Interface::sites).map(|site| site.device.ifindex).collect();
        let found = match &mut loaded.attached {
            Some(attached) => {
                attached.extend(&sites);
                Attached::on(pins, attached.iter().copied())?
            }
            None => Attached::all(pins)?,
        };
        let was_filtered = |ifindex: &u32| {
            self.manifest.devices.contains_key(ifindex)
                && found.iter().any(|it| it.filters() && it.way_on(*ifindex).is_some())
        };
        let first: HashSet<_> = sites.iter().copied().filter(|ifindex| !was_filtered(ifindex)).collect();
        let mut attacher = Attacher::new(pins, found);

        let (mut flows, mut recording) = (Vec::new(), Recording::InOneTable);
        for &which in &wanted.flow_tables {
            // Filling a slot waits for every CPU, so it is done once.
            let known =
                loaded.flow_tables.contains(&which).then(|| Flows::open(pins, which).transpose()).flatten();
            match known.unwrap_or_else(|| Flows::provide(pins, &loaded.programs, which)) {
                Ok(table) => flows.push(table),
                Err(error) if which != FlowTable::Audited => {
                    recording = Recording::Impossible(format!("{error:#}"))
                }
                Err(error) => tracing::warn!("the audit counts replies too: {error:#}"),
            }
        }
        loaded.flow_tables.extend(flows.iter().map(|flows| flows.which));
        if matches!(recording, Recording::InOneTable) && flows.iter().any(Flows::is_successor) {
            recording = Recording::InBothTables;
        }
        for interface in &mut interfaces {
            interface.track_flows(&mut attacher, &mut loaded.programs, &recording);
        }
        let bound: Vec<_> =
            interfaces.iter().flat_map(Interface::sites).map(|site| site.bound.clone()).collect();
        let table = (wanted.rules.clone(), bound);
        if loaded.table.as_ref() != Some(&table) {
            let (bytes, numbers) = (
                wanted.compiled.bind(&table.1, *event_rate, sys::jiffy(), loaded.seed)?,
                &wanted.compiled.numbers,
            );
            RuleCounters::open(pins)?.reset(numbers.new_since(&self.manifest.rules))?;
            let without_guests = |(rules, bound): &(Tiers, Vec<Bound>)| {
                (rules.clone(), bound.iter().filter(|it| !it.is_guest_port()).cloned().collect::<Vec<_>>())
            };
            if loaded.table.as_ref().map(without_guests) == Some(without_guests(&table)) {
                // A pod has come or gone, which is no reason to go through all connections.
                loaded.programs.swap_table(&bytes)?;
            } else {
                install::swap(&loaded.programs, &bytes, &table.1, &flows, &first)?;
            }
            loaded.table = Some(table);
            self.manifest.digest = Some(wanted.digest.clone());
            self.manifest.revisions = revisions(&wanted.rules);
            self.retired = std::mem::replace(&mut self.manifest.rules, numbers.clone());
            loaded.attend(&self.followers, &self.manifest.rules)?;
        }
        // Until the swap, only the earlier programs recorded.
        flows.iter().try_for_each(Flows::inherit)?;
        let statuses = interfaces.iter().map(|it| it.attach(&mut attacher, &mut loaded.programs)).collect();
        self.manifest.record(statuses, &self.devices);
        json::write(pins, Pinned::Manifest, &self.manifest, &mut loaded.manifest)?;
        if retain == Retain::All {
            return attacher.remove_superseded(&sites);
        }

        attacher.finish()?;
        loaded.programs.retain_xdp(|ifindex| sites.contains(&ifindex));
        loaded.attached = Some(sites);
        for unused in FlowTable::ALL.into_iter().filter(|table| !wanted.flow_tables.contains(table)) {
            Flows::remove(pins, &loaded.programs, unused)?;
            loaded.flow_tables.remove(&unused);
        }
        pins.prune_maps()
    }

    /// The state of the interfaces when nothing could be installed: what an earlier sync or agent left.
    fn as_found(&self, error: Option<SyncError>) -> Synced {
        let why = match &error {
            _ if self.detached => "detached".to_owned(),
            Some(error) => error.to_string(),
            None => "not installed".to_owned(),
        };
        let found = snapshot::interfaces(&self.settings.pins, &self.manifest).unwrap_or_default();
        let mut interfaces: Vec<_> = found.into_iter().map(|(status, _)| status).collect();
        for name in self.wanted.iter().flat_map(|wanted| wanted.rules.interfaces()) {
            if let Err(place) = interfaces.binary_search_by(|status| status.name.cmp(name)) {
                interfaces.insert(place, not_enforced(name, &why));
            }
        }
        Synced { digest: self.manifest.digest.clone(), interfaces, detached: self.detached, error }
    }

    /// Takes the firewall out of the kernel, and wants no rules.
    pub fn tear_down(&mut self) -> Result<()> {
        self.wanted = None;
        let pins = &self.settings.pins;
        // With no folder there is nothing to remove, and a node that lacks bpffs must not hold up a deletion.
        if pins.links().exists() {
            let _lock = pins.lock()?;
            pins.clear()?;
        }
        self.forget_the_kernel();
        Ok(())
    }

    fn forget_the_kernel(&mut self) {
        self.loaded = None;
        self.manifest = Manifest { rolled_back: self.manifest.rolled_back, ..Manifest::default() };
    }

    /// Watches for drops of these packets in place of any others, counting from zero. Rules must be installed.
    pub fn watch(&mut self, watched: &[Watched]) -> Result<()> {
        let Some(loaded) = &mut self.loaded else {
            return watched.is_empty().then_some(()).context("no rules are installed");
        };
        if watched.is_empty() && loaded.watched.is_empty() {
            return Ok(());
        }
        let old = std::mem::replace(&mut loaded.watched, watched.to_vec());
        Watched::replace(&loaded.programs, &old, watched)?;
        loaded.attend(&self.followers, &self.manifest.rules)
    }

    /// Gives the events that each filter selects a rate limit of their own, in place of any earlier filters.
    pub fn follow(&mut self, filters: &[EventFilter]) -> Result<()> {
        self.followers = filters.to_vec();
        self.loaded.iter().try_for_each(|loaded| loaded.attend(filters, &self.manifest.rules))
    }

    /// Those of the watched packets that a rule has dropped.
    pub fn watched_drops(&self) -> Result<Vec<WatchedDrop>> {
        let Some(Loaded { programs, watched, table: Some((_, bound)), .. }) = &self.loaded else {
            return Ok(Vec::new());
        };
        let mut found = Vec::new();
        for &watched in watched {
            let drops = watched.drops(programs)?;
            if let Some(Cause::Rule(number)) =
                NonZeroU32::new(drops.outcome).map(|bits| Outcome(bits).cause())
                && let Some(rule) = self.manifest.rules.get(number)
                && let Some(Bound { interface, .. }) = bound.iter().find(|it| it.ifindex == drops.ifindex)
            {
                found.push(WatchedDrop {
                    watched,
                    interface: interface.clone(),
                    rule: rule.clone(),
                    packets: drops.packets,
                });
            }
        }
        Ok(found)
    }

    /// The programs, once rules are installed.
    pub fn programs(&mut self) -> Option<&mut Programs> {
        self.loaded.as_mut().map(|loaded| &mut loaded.programs)
    }

    /// A descriptor that is readable while [`Self::next_event`] has something.
    pub fn event_fd(&self) -> Option<BorrowedFd<'_>> {
        self.loaded.as_ref().map(|loaded| loaded.ring.as_fd())
    }

    /// The oldest event in the ring. This does not block.
    pub fn next_event(&mut self) -> Option<DropEvent> {
        let event = Event::read_from_bytes(&self.loaded.as_mut()?.ring.next()?).ok()?;
        let interface = self.manifest.devices.get(&event.ifindex);
        let interface = interface.cloned().unwrap_or_else(|| format!("if{}", event.ifindex));
        let rule = |number| self.manifest.rules.get(number).or(self.retired.get(number));
        Some(DropEvent::new(&event, self.settings.node.clone(), interface, rule))
    }
}
