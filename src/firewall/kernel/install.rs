//! Brings the kernel to one set of rules, in an order that never leaves an interface open or cut off.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use anyhow::{Result, bail};
use kubecast_ebpf::{
    flow::Flow,
    flow_table::FlowTable,
    table::{self, Table, Tracking},
};

use super::{
    attach::Attacher,
    connections::{self, Connection, Direction},
    flows::Flows,
    manifest::not_enforced,
    pins::Pins,
    placement::{Placement, Site},
    programs::{Program, Programs},
    routes::Routes,
    sys,
};
use crate::firewall::{
    api::{HookChoice, InterfaceStatus},
    compile::Bound,
    model::{self, AnyRule, InterfaceRules, Tiers},
};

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

/// What a sync does with the attachments and flow tables that its rules have no use for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retain {
    Needed,
    /// For rules that may yet give way to the earlier ones, which will want their flows back. Attaching XDP again
    /// would also take some links down.
    All,
}

/// The flow tables that rules need.
pub fn flow_tables(rules: &Tiers) -> Vec<FlowTable> {
    let merged = rules.merged.all().filter(|rule| rule.allow_replies).cloned().map(AnyRule::Merged);
    let named =
        rules.ordered().iter().flat_map(|it| it.all_rules()).map(|rule| AnyRule::Named(rule.named.clone()));
    // An audited policy can also bring an enforced Deny into play, by replacing or skipping an Accept.
    let audits_others = rules.ordered().iter().any(|it| it.policy.mode == model::Mode::Audit);
    let mut needed = BTreeSet::new();
    for rule in merged.chain(named).filter(AnyRule::allows_replies) {
        let enforced = if rule.direction().is_ingress() { FlowTable::Enforced } else { FlowTable::Inbound };
        needed.extend((!rule.is_audit()).then_some(enforced));
        needed.extend((rule.is_audit() || audits_others).then_some(FlowTable::Audited));
    }
    needed.into_iter().collect()
}

/// Where flows are recorded during a sync.
pub enum Recording {
    InOneTable,
    /// A new flow table replaces another. The earlier egress programs run beside the new ones until no filter reads
    /// theirs, so that every filter knows every flow throughout.
    InBothTables,
    /// With the reason.
    Impossible(String),
}

/// One interface on its way into the kernel.
pub struct Interface<'a> {
    name: String,
    rules: &'a Tiers,
    placement: Result<Placement<'a>, String>,
    /// Why it cannot record flows.
    untracked: Option<String>,
}

impl<'a> Interface<'a> {
    pub fn new(name: String, rules: &'a Tiers, placement: Result<Placement<'a>, String>) -> Self {
        Self { name, rules, placement, untracked: None }
    }

    pub fn sites(&self) -> &[Site<'a>] {
        self.placement.as_ref().map_or(&[], |placement| &placement.sites)
    }

    /// Puts a program on its devices' egress, if its rules look at what leaves or let replies pass. This comes before
    /// the table, which would otherwise drop all replies.
    pub fn track_flows(
        &mut self,
        attacher: &mut Attacher<'_>,
        programs: &mut Programs,
        recording: &Recording,
    ) {
        let is_needed =
            self.rules.rules_on(&self.name).any(|it| it.allows_replies() || !it.direction().is_ingress());
        let Some(placement) = self.placement.as_mut().ok().filter(|_| is_needed) else {
            return;
        };
        for site in &mut placement.sites {
            let mut attach = || {
                programs.get(Program::Egress)?;
                if matches!(recording, Recording::InBothTables) {
                    attacher.set_aside(site.device.ifindex, site.egress)?;
                }
                attacher.claim(programs, site.device, &[site.egress])?;
                if let Recording::Impossible(why) = recording {
                    bail!("{why}");
                }
                Ok(())
            };
            let failure = attach().err().map(|error| format!("{error:#}"));
            site.bound.tracking = if failure.is_some() { Tracking::Stateless } else { Tracking::Flows };
            self.untracked = self.untracked.take().or(failure);
        }
    }

    /// Puts this agent's programs on its devices. This comes after the table, so that none runs with no rules.
    pub fn attach(&self, attacher: &mut Attacher<'_>, programs: &mut Programs) -> InterfaceStatus {
        let placement = match &self.placement {
            Ok(placement) => placement,
            Err(why) => return not_enforced(&self.name, why),
        };
        // A port that fails must not keep the others open.
        let mut claims = Vec::new();
        for (index, Site { device, ways, .. }) in placement.sites.iter().enumerate() {
            let claim = attacher.claim(programs, device, ways);
            let claim = attacher.upgrade(programs, device.ifindex).and(claim);
            claims.push(claim.map_err(|error| {
                if index == 0 { error } else { error.context(format!("port {}", device.name)) }
            }));
        }
        let claim = match claims.into_iter().collect::<Result<Vec<_>>>() {
            Ok(mut claims) => claims.swap_remove(0),
            Err(error) => return not_enforced(&self.name, format!("{error:#}")),
        };
        if let Some(why) = self.weakened() {
            return not_enforced(&self.name, why);
        }
        let refusals = (!claim.refusals.is_empty())
            .then(|| format!("using {} ({})", claim.way, claim.refusals.join("; ")));
        InterfaceStatus {
            name: self.name.clone(),
            enforced: true,
            hook: claim.way.hook(),
            attachment: Some(claim.way.to_string()),
            cidrs: Some(self.cidr_count() as u32),
            message: refusals.or(placement.note.clone()),
        }
    }

    fn cidr_count(&self) -> usize {
        let lists = self.rules.ordered_on(&self.name).flat_map(|policy| policy.all_addresses());
        let distinct: BTreeMap<_, _> = lists.map(|list| (list.digest(), list.len())).collect();
        self.rules.merged_on(&self.name).map_or(0, InterfaceRules::cidr_count)
            + distinct.values().sum::<usize>()
    }

    /// What it costs that flows cannot be recorded. An audit loses only some of its events.
    fn weakened(&self) -> Option<String> {
        let why = self.untracked.as_ref()?;
        let rules = || self.rules.rules_on(&self.name);
        if rules().any(|rule| !rule.direction().is_ingress()) {
            return Some(format!("egress rules may not apply, and whatever could be a reply passes: {why}"));
        }
        let policies: BTreeSet<_> = rules()
            .filter(|rule| rule.allows_replies() && !rule.is_audit())
            .map(|rule| rule.policy().cloned().unwrap_or_default())
            .collect();
        (!policies.is_empty()).then(|| {
            let policies = Vec::from_iter(policies).join(", ");
            format!("flows cannot be recorded, so {policies} lets in whatever could be a reply; all other rules apply: {why}")
        })
    }
}

/// Swaps the table in, and decides on the connections that are older than it. `first` has the devices that were not
/// being filtered.
pub fn swap(
    programs: &Programs,
    table: &[u8],
    bound: &[Bound],
    flows: &[Flows],
    first: &HashSet<u32>,
) -> Result<()> {
    let tracked: Vec<_> = bound
        .iter()
        .filter(|it| it.tracking == Tracking::Flows && !it.is_guest_port())
        .map(|it| it.ifindex)
        .collect();
    if tracked.is_empty() {
        return programs.swap_table(table);
    }
    let flows = flows.iter().map(|flows| (flows.which, flows)).collect();
    let mut older = OlderConnections { table: Table(table), tracked, flows, first, seen: HashSet::new() };
    older.decide(Moment::BeforeSwap)?;
    programs.swap_table(table)?;
    // Once more, for those that opened in between. The swap is done, whatever comes of this.
    if let Err(error) = older.decide(Moment::AfterSwap) {
        tracing::warn!(
            "a connection that opened during the swap resumes with its next packet out: {error:#}"
        );
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Moment {
    BeforeSwap,
    AfterSwap,
}

/// The connections that a new table denies, but for their being replies.
///
/// Where only answers are denied, the flow is recorded now, since the answering end may speak first. Where the opening
/// end's packets are, it is spared if the device had no rules, and otherwise ends with the rule that let it through.
struct OlderConnections<'a> {
    table: Table<'a>,
    tracked: Vec<u32>,
    flows: BTreeMap<FlowTable, &'a Flows>,
    first: &'a HashSet<u32>,
    seen: HashSet<(FlowTable, Flow)>,
}

impl OlderConnections<'_> {
    fn decide(&mut self, moment: Moment) -> Result<()> {
        let (mut routes, now) = (Routes::new()?, sys::flow_clock()?);
        let both_ways = |it| [(it, table::Direction::Ingress), (it, table::Direction::Egress)];
        for (connection, replies) in connections::all()?.into_iter().flat_map(both_ways) {
            let Connection { protocol, local, remote, direction, signal, .. } = connection;
            // The flow that the connection would be, if what goes that way were its replies.
            let (flow, opening) = match replies {
                table::Direction::Ingress => (Flow::new(protocol, local, remote), Direction::Outbound),
                table::Direction::Egress => (Flow::new(protocol, remote, local), Direction::Inbound),
            };
            for &ifindex in &self.tracked {
                let entry =
                    self.table.binding(ifindex).and_then(|binding| self.table.entry(binding, replies));
                let home = entry
                    .and_then(|entry| self.table.judge_replies_to(entry, replies, &flow).flow_table(replies));
                let Some(flows) = home.and_then(|home| self.flows.get(&home)) else { continue };
                if self.seen.contains(&(flows.which, flow)) || !routes.leaves_through(&connection, ifindex) {
                    continue;
                }
                self.seen.insert((flows.which, flow));
                if direction == opening || self.first.contains(&ifindex) || flows.which == FlowTable::Audited
                {
                    flows.admit(&flow, signal, now);
                } else if moment == Moment::AfterSwap || flows.expiry(&flow.key()).until() <= now {
                    // An entry from before the swap is that of a spared session. A later one is the other end's answer.
                    flows.revoke(&flow, signal, now);
                }
            }
        }
        Ok(())
    }
}
