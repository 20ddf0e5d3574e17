//! Brings this node's kernel to a set of rules, in an order that never leaves an interface open.

use std::{
    collections::BTreeMap,
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
};

use anyhow::{Result, ensure};
use aya::maps::{MapData, RingBuf};
use kubecast_ebpf::{FromBytes, flow::FlowTable, report::Event, table::Table};

use super::{
    counters::{self, RuleCounters},
    devices::{self, Device},
    events::DropEvent,
    flows::Flows,
    intent::Intent,
    json,
    links::{self, Attached, Attachment, Link, Relinking},
    manifest::Manifest,
    pins::{Pinned, Pins},
    programs::Programs,
    snapshot::{self, not_enforced},
};
use crate::firewall::{
    api::{Enforcement, HookChoice, InterfaceStatus},
    compile::{Bound, Compiled, RuleNumbers},
    model::NodeRules,
};

const DETACHED: &str = "detached by `kubecast firewall detach`; `kubecast firewall detach --undo` ends that";
const ROLLED_BACK: &str = "the new rules cut the node off from the API server, so it keeps the earlier ones; \
                           set allowReplies, or allow the API server's replies";
const FLOW_TABLES: [FlowTable; 2] = [FlowTable::Enforced, FlowTable::Audited];

/// How a node enforces whatever rules it gets.
#[derive(Clone, Debug)]
pub struct Settings {
    pub node: Arc<str>,
    pub pins: Pins,
    pub hook: HookChoice,
    pub filter_other_protocols: bool,
    /// The most drop events a second.
    pub event_rate: u32,
    pub max_flows: u32,
}

/// Rules that are ready to install.
struct Wanted {
    rules: Arc<NodeRules>,
    digest: String,
    compiled: Compiled,
    flow_tables: Vec<FlowTable>,
    /// The number of CIDRs of each interface.
    cidrs: BTreeMap<String, u32>,
}

/// The firewall in this node's kernel. All its methods may block. Dropping it leaves the rules in force.
pub struct Datapath {
    settings: Settings,
    intent: Option<Intent>,
    intent_is_pinned: bool,
    /// The intent's rules, or for a moment others that stand in for them.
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
            intent: None,
            intent_is_pinned: false,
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

    /// Starts afresh from whatever is pinned, or from `saved` if nothing is, and changes nothing yet. Says
    /// whether that gave it rules.
    pub fn adopt(&mut self, saved: Option<Intent>) -> bool {
        *self = Self::new(self.settings.clone());
        let pins = &self.settings.pins;
        match json::read(pins, Pinned::Manifest) {
            Ok(manifest) => self.manifest = manifest.unwrap_or_default(),
            Err(error) => tracing::warn!("the counters of rules start again from zero: {error:#}"),
        }
        self.ring = pins.open(Pinned::Events).ok();
        self.detached = pins.is_detached();
        let pinned = json::read(pins, Pinned::Intent).unwrap_or_else(|error| {
            tracing::warn!("the kernel stays as it is until the NodeState has been read: {error:#}");
            None
        });
        // Links whose rules are unknown may still be newer than the saved ones.
        let is_open = Link::all(pins).is_ok_and(|links| links.is_empty());
        if let Some(intent) = pinned.or(saved.filter(|_| is_open)) {
            self.intend(intent);
        }
        self.intent.is_some()
    }

    /// Takes on a NodeState's rules for [`Self::sync`], on trial if they are new.
    pub fn want(&mut self, rules: NodeRules) {
        let intent = Intent::after(self.intent.as_ref(), Arc::new(rules));
        // With rules in the kernel that cannot be read back, the only fallback would be to open the node.
        let has_unknown_rules = self.intent.is_none() && self.manifest.digest.is_some();
        self.intend(if has_unknown_rules { intent.kept() } else { intent });
    }

    /// Rules that are refused leave the earlier intent as it was.
    pub fn intend(&mut self, intent: Intent) {
        if self.stand_in(&intent.rules) && self.intent.as_ref() != Some(&intent) {
            (self.intent, self.intent_is_pinned) = (Some(intent), false);
        }
    }

    /// Has [`Self::sync`] install rules that the next agent would not. Says whether they were accepted.
    pub fn stand_in(&mut self, rules: &Arc<NodeRules>) -> bool {
        self.refusal = None;
        if self.wanted.as_ref().is_some_and(|wanted| wanted.rules == *rules) {
            return true;
        }
        match self.compile(rules) {
            Ok(wanted) => self.wanted = Some(wanted),
            Err(error) => {
                self.refusal = Some(format!("the rules were refused, and the earlier ones stay: {error}"))
            }
        }
        self.refusal.is_none()
    }

    fn compile(&self, rules: &Arc<NodeRules>) -> Result<Wanted> {
        rules.check_limits()?;
        let mut flow_tables = Vec::from(FLOW_TABLES);
        flow_tables.retain(|table| {
            rules.all().any(|rule| rule.allow_replies && rule.audit == (*table == FlowTable::Audited))
        });
        ensure!(
            !flow_tables.contains(&FlowTable::Enforced) || links::kernel_has_tcx(),
            "allowReplies needs TCX, which came with Linux 6.6"
        );
        // An audit must hold up nothing. Without TCX it counts replies too.
        flow_tables.retain(|_| links::kernel_has_tcx());
        let compiled = Compiled::after(&self.manifest.rules, rules, self.settings.filter_other_protocols)?;
        let cidrs = rules.interfaces.iter().map(|(name, rules)| (name.clone(), rules.cidr_count() as u32));
        Ok(Wanted {
            rules: rules.clone(),
            digest: rules.digest(),
            compiled,
            flow_tables,
            cidrs: cidrs.collect(),
        })
    }

    /// The intent, if its rules are the ones in the kernel.
    pub fn in_force(&self) -> Option<&Intent> {
        let (wanted, (installed, _)) = (self.wanted.as_ref()?, self.installed.as_ref()?);
        self.intent.as_ref().filter(|intent| wanted.digest == *installed && wanted.rules == intent.rules)
    }

    /// Whether the last sync found the firewall detached by hand.
    pub fn is_detached(&self) -> bool {
        self.detached
    }

    /// How many packets the kernel has dropped, if that can be read.
    pub fn drops(&self) -> Option<u64> {
        let totals = counters::totals(&self.settings.pins).ok()?;
        Some(totals.defective.iter().chain([&totals.denied]).map(|counter| counter.packets).sum())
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
        let mut message = outcome.as_ref().err().map(|error| format!("{error:#}")).or(self.refusal.clone());
        let interfaces = match outcome {
            Ok(true) => self.manifest.interfaces.clone(),
            Ok(false) | Err(_) => self.interfaces_as_found(message.as_deref()),
        };
        let enforced = interfaces.iter().filter(|interface| interface.enforced).count();
        let mut summary = format!("enforcing on {enforced}/{} interfaces", interfaces.len());
        let mut rolled_back = None;
        if self.detached {
            (summary, message) = ("detached".into(), Some(DETACHED.into()));
        } else if message.is_none() && self.manifest.rolled_back {
            (summary, message) = (format!("RolledBack; {summary}"), Some(ROLLED_BACK.into()));
            rolled_back = self.intent.as_ref().and_then(|intent| intent.rolled_back.clone());
        }
        let digest = self.manifest.digest.clone();
        Enforcement { summary: Some(summary), digest, rolled_back, boot_id: None, message, interfaces }
    }

    /// Says whether it installed anything.
    fn try_sync(&mut self, devices: &[Device]) -> Result<bool> {
        let pins = self.settings.pins.clone();
        let _lock = pins.lock()?;
        self.detached = pins.is_detached();
        if self.detached {
            self.forget_the_kernel();
            // The way back starts from an open node, and is on trial like any change.
            self.intent.iter_mut().for_each(|intent| intent.fallback = Some(Arc::default()));
            return Ok(false);
        }
        if self.programs.is_some() && !pins.has_maps() {
            self.forget_the_kernel();
        }
        let (Some(intent), Some(wanted)) = (&self.intent, &self.wanted) else { return Ok(false) };
        let programs = match &mut self.programs {
            Some(programs) => programs,
            none => {
                let programs = Programs::new(&pins)?;
                self.ring = Some(pins.open(Pinned::Events)?);
                none.insert(programs)
            }
        };
        if !self.intent_is_pinned {
            json::write(&pins, Pinned::Intent, intent)?;
            self.intent_is_pinned = true;
        }
        let has_flows = |device: &&Device| {
            !wanted.flow_tables.is_empty()
                && wanted.compiled.needs_flows(&device.name)
                && device.attachments(self.settings.hook, devices).is_ok()
        };
        let with_flows: Vec<_> = devices.iter().filter(has_flows).collect();

        // The table comes first, so that no link ever runs a program whose table is empty or stale.
        let table = (wanted.digest.clone(), devices::bindings(devices));
        if self.installed.as_ref() != Some(&table) {
            let bytes = wanted.compiled.bind(&table.1, self.settings.event_rate)?;
            let numbers = &wanted.compiled.numbers;
            let new =
                numbers.counted().filter(|(number, rule)| self.manifest.rules.get(*number) != Some(rule));
            RuleCounters::open(&pins)?.reset(new.map(|(number, _)| number))?;
            swap(&self.settings, programs, &bytes, &wanted.flow_tables, &with_flows)?;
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
                    let attached = links.attach(device, &ways);
                    let egress =
                        with_flows.contains(&device).then(|| links.attach(device, &[Attachment::Egress]));
                    egress.transpose().and(attached).map_err(|error| format!("{error:#}"))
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
        let (manifest, rolled_back) = (&mut self.manifest, intent.rolled_back.is_some());
        self.manifest_is_pinned &= (&interfaces, &names, rolled_back)
            == (&manifest.interfaces, &manifest.devices, manifest.rolled_back);
        (manifest.interfaces, manifest.devices, manifest.rolled_back) = (interfaces, names, rolled_back);
        if !self.manifest_is_pinned {
            json::write(&pins, Pinned::Manifest, manifest)?;
            self.manifest_is_pinned = true;
        }
        links.finish()?;
        for table in FLOW_TABLES {
            // Rules on trial may yet give way to earlier ones, which will want their flows back.
            if !wanted.flow_tables.contains(&table) && intent.fallback.is_none() {
                Flows::remove(&pins, programs, table)?;
            } else if let Some(mut flows) = Flows::open(&pins, table)? {
                flows.sweep();
            }
        }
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
        (self.intent, self.wanted, self.refusal) = (None, None, None);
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
        (self.manifest, self.intent_is_pinned) = (Manifest::default(), false);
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

/// Swaps the table in. Devices whose rules let replies pass can record flows by then, or else would drop them all.
fn swap(
    settings: &Settings,
    programs: &mut Programs,
    table: &[u8],
    flow_tables: &[FlowTable],
    with_flows: &[&Device],
) -> Result<()> {
    if with_flows.is_empty() {
        return programs.swap_table(table);
    }
    let provide = |which: &FlowTable| Flows::provide(&settings.pins, programs, *which, settings.max_flows);
    let mut flows: Vec<_> = flow_tables.iter().map(provide).collect::<Result<_>>()?;
    let mut links = Relinking::begin(&settings.pins, programs)?;
    for device in with_flows {
        // One device must not hold up the others. The sync tries it again, and reports it.
        let _ = links.attach(device, &[Attachment::Egress]);
    }
    let interfaces: Vec<_> = with_flows.iter().map(|device| device.ifindex).collect();
    let mut take_in =
        || flows.iter_mut().try_for_each(|flows| flows.take_in_connections(Table(table), &interfaces));
    take_in()?;
    programs.swap_table(table)?;
    // Once more, for those that opened in between. The swap is done, whatever comes of this.
    if let Err(error) = take_in() {
        tracing::warn!(
            "a connection that opened during the swap resumes with its next packet out: {error:#}"
        );
    }
    Ok(())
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
