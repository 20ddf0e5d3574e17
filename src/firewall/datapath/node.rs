//! Brings this node's kernel to a set of rules, in an order that never leaves an interface open.

use std::{
    collections::BTreeMap,
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
};

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use kubecast_ebpf::{FromBytes, report::Event};

use super::{
    compile::{Bound, Compiled},
    counters::RuleCounters,
    devices::{self, Device},
    events::DropEvent,
    links::{Attached, Relinking},
    manifest::Manifest,
    numbers::RuleNumbers,
    pins::{Pinned, Pins},
    programs::Programs,
    snapshot::{self, not_enforced},
};
use crate::firewall::{
    api::{Enforcement, HookChoice, InterfaceStatus},
    rules::NodeRules,
};

const DETACHED: &str = "detached by `kubecast firewall detach`; `kubecast firewall detach --undo` ends that";

/// How a node enforces whatever rules it gets.
#[derive(Clone, Debug)]
pub struct Settings {
    pub node: Arc<str>,
    pub pins: Pins,
    pub hook: HookChoice,
    pub filter_other_protocols: bool,
    /// The most drop events a second.
    pub event_rate: u32,
}

/// Rules that are ready to install.
struct Wanted {
    digest: String,
    compiled: Compiled,
    /// The number of CIDRs of each interface.
    cidrs: BTreeMap<String, u32>,
}

/// The firewall in this node's kernel. All its methods may block. Dropping it leaves the rules in force.
pub struct Datapath {
    settings: Settings,
    wanted: Option<Wanted>,
    /// Why the latest rules did not become the wanted ones.
    refusal: Option<String>,
    programs: Option<Programs>,
    /// The digest and bindings of the table in force, if this datapath put it there.
    installed: Option<(String, Vec<Bound>)>,
    manifest: Manifest,
    manifest_is_pinned: bool,
    /// The rules of the table before, for the events that were on their way at the swap.
    retired: RuleNumbers,
    ring: Option<RingBuf<MapData>>,
    detached: bool,
}

impl Datapath {
    /// A datapath that has yet to look at the kernel.
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            wanted: None,
            refusal: None,
            programs: None,
            installed: None,
            manifest: Manifest::default(),
            manifest_is_pinned: false,
            retired: RuleNumbers::default(),
            ring: None,
            detached: false,
        }
    }

    /// Starts afresh from whatever is pinned, and changes none of it.
    pub fn adopt(&mut self) {
        *self = Self::new(self.settings.clone());
        let pins = &self.settings.pins;
        match Manifest::read(pins) {
            Ok(manifest) => self.manifest = manifest,
            Err(error) => tracing::warn!("the counters of rules start again from zero: {error:#}"),
        }
        self.ring = pins.open(Pinned::Events).ok();
        self.detached = pins.is_detached();
    }

    /// Compiles rules for [`Self::sync`]. Rules that are refused leave the earlier ones wanted.
    pub fn want(&mut self, rules: &NodeRules) {
        let digest = rules.digest();
        self.refusal = None;
        if self.wanted.as_ref().is_some_and(|wanted| wanted.digest == digest) {
            return;
        }
        let compile = || -> Result<Compiled> {
            rules.check_limits()?;
            Ok(Compiled::after(&self.manifest.rules, rules, self.settings.filter_other_protocols)?)
        };
        match compile() {
            Ok(compiled) => {
                let cidrs =
                    rules.interfaces.iter().map(|(name, rules)| (name.clone(), rules.cidr_count() as u32));
                self.wanted = Some(Wanted { digest, compiled, cidrs: cidrs.collect() });
            }
            Err(error) => {
                self.refusal = Some(format!("the rules were refused, and the earlier ones stay: {error}"))
            }
        }
    }

    /// The names of the devices that [`Self::sync`] needs to be told about.
    pub fn interfaces(&self) -> Vec<String> {
        self.wanted.iter().flat_map(|wanted| wanted.cidrs.keys().cloned()).collect()
    }

    /// Whether somebody has detached the firewall, undone that, or removed its maps since the last sync.
    pub fn is_disturbed(&self) -> bool {
        let pins = &self.settings.pins;
        self.detached != pins.is_detached() || (self.programs.is_some() && !pins.has_maps())
    }

    /// Installs the wanted rules on those of their interfaces that exist, and says what is enforced.
    pub fn sync(&mut self, devices: &[Device]) -> Enforcement {
        let outcome = self.try_sync(devices);
        let message = outcome.as_ref().err().map(|error| format!("{error:#}")).or(self.refusal.clone());
        let interfaces = match outcome {
            Ok(true) => self.manifest.interfaces.clone(),
            Ok(false) | Err(_) => self.interfaces_as_found(message.as_deref()),
        };
        let enforced = interfaces.iter().filter(|interface| interface.enforced).count();
        let (summary, message) = if self.detached {
            ("detached".into(), Some(DETACHED.into()))
        } else {
            (format!("enforcing on {enforced}/{} interfaces", interfaces.len()), message)
        };
        Enforcement { summary: Some(summary), digest: self.manifest.digest.clone(), message, interfaces }
    }

    /// Says whether it installed anything.
    fn try_sync(&mut self, devices: &[Device]) -> Result<bool> {
        let pins = self.settings.pins.clone();
        let _lock = pins.lock()?;
        self.detached = pins.is_detached();
        if self.detached {
            self.forget_the_kernel();
            return Ok(false);
        }
        if self.programs.is_some() && !pins.has_maps() {
            self.forget_the_kernel();
        }
        let Some(wanted) = &self.wanted else { return Ok(false) };
        let programs = match &mut self.programs {
            Some(programs) => programs,
            none => {
                let programs = Programs::new(&pins)?;
                self.ring = Some(pins.open(Pinned::Events)?);
                none.insert(programs)
            }
        };

        // The table comes first, so that no link ever runs a program whose table is empty or stale.
        let table = (wanted.digest.clone(), devices::bindings(devices));
        if self.installed.as_ref() != Some(&table) {
            let bytes = wanted.compiled.bind(&table.1, self.settings.event_rate)?;
            let numbers = &wanted.compiled.numbers;
            let new =
                numbers.counted().filter(|(number, rule)| self.manifest.rules.get(*number) != Some(rule));
            RuleCounters::open(&pins)?.reset(new.map(|(number, _)| number))?;
            programs.swap_table(&bytes)?;
            (self.installed, self.manifest_is_pinned) = (Some(table), false);
            self.manifest.digest = Some(wanted.digest.clone());
            self.retired = std::mem::replace(&mut self.manifest.rules, numbers.clone());
        }

        let mut links = Relinking::begin(&pins, programs)?;
        let status = |(name, &cidrs): (&String, &u32)| {
            let attached = (devices.iter().find(|device| device.name == *name))
                .ok_or_else(|| "no such interface".to_owned())
                .and_then(|device| {
                    let ways = device.attachments(self.settings.hook, devices)?;
                    links.attach(device, &ways).map_err(|error| format!("{error:#}"))
                });
            let before = self.manifest.interfaces.iter().find(|status| status.name == *name);
            attached.map_or_else(
                |why| not_enforced(name, why),
                |attached| enforced(name, cidrs, attached, before),
            )
        };
        let interfaces: Vec<_> = wanted.cidrs.iter().map(status).collect();
        let names: BTreeMap<_, _> = (devices.iter())
            .flat_map(|device| device.members.iter().cloned().chain([(device.ifindex, device.name.clone())]))
            .collect();
        self.manifest_is_pinned &= interfaces == self.manifest.interfaces && names == self.manifest.devices;
        (self.manifest.interfaces, self.manifest.devices) = (interfaces, names);
        if !self.manifest_is_pinned {
            self.manifest.write(&pins)?;
            self.manifest_is_pinned = true;
        }
        links.finish()?;
        pins.prune_maps()?;
        Ok(true)
    }

    /// The state of the interfaces when nothing could be installed: what an earlier sync or agent left.
    fn interfaces_as_found(&self, why: Option<&str>) -> Vec<InterfaceStatus> {
        let why = if self.detached { "detached" } else { why.unwrap_or("not installed") };
        let found = snapshot::interfaces(&self.settings.pins, &self.manifest).unwrap_or_default();
        let mut all: BTreeMap<_, _> =
            found.into_iter().map(|(status, _)| (status.name.clone(), status)).collect();
        for name in self.interfaces() {
            all.entry(name).or_insert_with_key(|name| not_enforced(name, why));
        }
        all.into_values().collect()
    }

    /// Takes the firewall out of the kernel, counters and all.
    pub fn tear_down(&mut self) -> Result<()> {
        (self.wanted, self.refusal) = (None, None);
        let pins = self.settings.pins.clone();
        // With no folder there is nothing to remove, and a node that lacks bpffs must not hold up a deletion.
        if pins.links().exists() {
            let _lock = pins.lock()?;
            pins.clear()?;
        }
        self.forget_the_kernel();
        Ok(())
    }

    fn forget_the_kernel(&mut self) {
        (self.programs, self.installed, self.ring) = (None, None, None);
        self.manifest = Manifest::default();
    }

    /// A descriptor that is readable while [`Self::next_event`] has something.
    pub fn event_fd(&self) -> Option<BorrowedFd<'_>> {
        self.ring.as_ref().map(AsFd::as_fd)
    }

    /// The oldest event in the ring. This does not block.
    pub fn next_event(&mut self) -> Option<DropEvent> {
        let event = Event::read_from_bytes(&self.ring.as_mut()?.next()?).ok()?;
        let interface = self.manifest.devices.get(&event.ifindex);
        let interface = interface.cloned().unwrap_or_else(|| format!("if{}", event.ifindex));
        let rule = |number| self.manifest.rules.get(number).or(self.retired.get(number));
        Some(DropEvent::new(&event, self.settings.node.clone(), interface, rule))
    }
}

fn enforced(name: &str, cidrs: u32, attached: Attached, before: Option<&InterfaceStatus>) -> InterfaceStatus {
    let hook = Some(attached.attachment.hook());
    let message = match attached.refusals {
        Some(refusals) if refusals.is_empty() => None,
        Some(refusals) => Some(format!("using {} ({})", attached.attachment, refusals.join("; "))),
        None => before.filter(|before| before.hook == hook).and_then(|before| before.message.clone()),
    };
    InterfaceStatus { name: name.into(), enforced: true, hook, cidrs: Some(cidrs), message }
}
