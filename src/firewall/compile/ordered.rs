//! Writes the verdicts of a list of steps into the table.

use std::{collections::HashMap, sync::Arc};

use kubecast_ebpf::{
    IntoBytes,
    limit::Limit,
    packet::{Defect, Service, Transport},
    ranges::{self, Ranges},
    table::{AddressMap, BY_LOCAL, Entry, Header, Outcome, RuleSet},
};

use super::{
    chain::{Atoms, Chain, NO_STEP, View},
    encode::{self, TableFull, Work, Writer},
    numbers::Numbering,
    partition::{Class, Distinct, Partition, distinct},
    services,
    steps::{Standing, Step, Steps},
};
use crate::firewall::{
    api::ordered::LimitKey,
    model::{AnyRule, NamedRule, RateLimit, RuleAction},
};

/// A map of services with more steps than this shares its buckets with the other classes' maps.
const MAX_UNSHARED_STEPS: usize = 64;
/// More would make a search shorter, and each class's directory longer.
const SHARED_BUCKETS: usize = 128;

/// The classes of addresses, for all interfaces and both directions. An edit that changes no list leaves them as they are.
#[derive(Debug)]
pub struct AddressMaps {
    pub remote: Classes,
    pub local: Classes,
    /// The start of a table: room for the header, and both maps.
    pub table: Vec<u8>,
}

#[derive(Debug)]
pub struct Classes {
    partition: Partition,
    pub map: AddressMap,
}

impl AddressMaps {
    pub fn new(all: &[&Steps], earlier: Option<&Arc<Self>>, work: &mut Work) -> Result<Arc<Self>, TableFull> {
        let steps = || all.iter().flat_map(|steps| &steps.list);
        let remote = distinct(steps().flat_map(|step| &step.remote).flatten());
        let local = distinct(steps().flat_map(|step| &step.local).flatten());
        if let Some(same) =
            earlier.filter(|it| it.remote.partition.is_of(&remote) && it.local.partition.is_of(&local))
        {
            return Ok(same.clone());
        }
        let mut writer = Writer::new(vec![0; size_of::<Header>()]);
        let mut classes = |lists: &Distinct<'_>| -> Result<_, TableFull> {
            let (partition, [ipv4, ipv6]) = Partition::new(lists, work)?;
            Ok(Classes { partition, map: writer.addresses([&ipv4, &ipv6])? })
        };
        Ok(Arc::new(Self { remote: classes(&remote)?, local: classes(&local)?, table: writer.bytes }))
    }
}

pub fn entry(
    steps: &Steps,
    addresses: &AddressMaps,
    writer: &mut Writer,
    numbers: &mut Numbering,
    work: &mut Work,
) -> Result<Entry, TableFull> {
    let (atoms, [remote, local]) =
        (Atoms::new(steps.list.iter()), [&addresses.remote.partition, &addresses.local.partition]);
    let chain = Chain::new(&steps.list, &atoms, [remote, local], work)?;
    let mut compiler = Compiler::new(steps, &chain, &atoms, writer, numbers, work)?;
    let column = remote
        .classes
        .iter()
        .map(|class| compiler.element(class, &local.classes))
        .collect::<Result<Vec<_>, _>>()?;
    // A frame that hides its addresses could be for any step.
    let mut unknown = Outcomes::blank(atoms.len());
    compiler.refuse_defects(&mut unknown, Denies::among(steps.list.iter()));
    let unknown = compiler.write(&unknown, 0)?;
    Ok(Entry { remote: addresses.remote.map, column: writer.intern(column.as_bytes())?, unknown })
}

/// The bits of an [`Outcome`] for each atom, or zero.
struct Outcomes {
    enforced: Vec<u32>,
    audited: Vec<u32>,
}

impl Outcomes {
    fn blank(atoms: usize) -> Self {
        Self { enforced: vec![0; atoms], audited: vec![0; atoms] }
    }
}

/// Whether some steps include a Deny, as they are and as they would be with audited policies enforced.
#[derive(Clone, Copy)]
struct Denies([bool; 2]);

impl Denies {
    fn among<'a>(steps: impl Iterator<Item = &'a Step> + Clone) -> Self {
        let denials = steps.filter(|step| step.action == RuleAction::Deny);
        Self(
            [false, true].map(|audited| denials.clone().any(|step| View { audited, reply: false }.has(step))),
        )
    }
}

/// The step that decides each atom, for a packet that answers nothing and for a reply.
struct Deciders {
    first: Vec<u32>,
    reply: Vec<u32>,
}

struct Compiler<'a> {
    steps: &'a Steps,
    chain: &'a Chain<'a>,
    atoms: &'a Atoms,
    writer: &'a mut Writer,
    numbers: &'a mut Numbering,
    work: &'a mut Work,
    has_audit: bool,
    /// Of the steps that look at no address.
    always: Denies,
    /// Each step's outcome, and its outcome where replies skip it.
    outcomes: Vec<[u32; 2]>,
    grids: [Ranges<u32>; Service::CLASSES],
    /// The offset of the rule set for each combination of steps.
    written: HashMap<Vec<u32>, u32>,
}

impl<'a> Compiler<'a> {
    fn new(
        steps: &'a Steps,
        chain: &'a Chain<'a>,
        atoms: &'a Atoms,
        writer: &'a mut Writer,
        numbers: &'a mut Numbering,
        work: &'a mut Work,
    ) -> Result<Self, TableFull> {
        let outcomes =
            steps.list.iter().map(|step| outcomes_of(step, writer, numbers)).collect::<Result<_, _>>()?;
        let grids = std::array::from_fn(|class| {
            // A few stray ports must not widen the buckets of all others.
            let span = atoms.span(&Service::keys_of(class));
            let [first, last] = [span.start + span.len() / 32, span.end - 1 - span.len() / 32]
                .map(|atom| *atoms.keys(atom).start());
            encode::grid(first, last, SHARED_BUCKETS)
        });
        let has_audit = steps.list.iter().any(|step| step.standing != Standing::Stays);
        let always =
            Denies::among(steps.list.iter().filter(|step| step.remote.is_none() && step.local.is_none()));
        Ok(Self {
            steps,
            chain,
            atoms,
            writer,
            numbers,
            work,
            has_audit,
            always,
            outcomes,
            grids,
            written: HashMap::new(),
        })
    }

    /// What a column has for one class of remote addresses.
    fn element(&mut self, remote: &Class, locals: &[Class]) -> Result<u32, TableFull> {
        let steps = self.chain.for_remote(remote, self.work)?;
        if !self.chain.looks_at_local(&steps) {
            return self.rule_set(steps);
        }
        let mut column = vec![0; locals.len()];
        let of_family = || locals.iter().enumerate().filter(|(_, local)| local.family == remote.family);
        for (class, local) in of_family() {
            let steps = self.chain.for_local(&steps, local, self.work)?;
            column[class] = self.rule_set(steps)?;
        }
        let background = column[remote.family as usize];
        if of_family().all(|(class, _)| column[class] == background) {
            return Ok(background);
        }
        Ok(BY_LOCAL | self.writer.intern(column.as_bytes())?)
    }

    fn rule_set(&mut self, steps: Vec<u32>) -> Result<u32, TableFull> {
        if let Some(offset) = self.written.get(&steps) {
            return Ok(*offset);
        }
        let now = self.deciders(&steps, false)?;
        let then = self.has_audit.then(|| self.deciders(&steps, true)).transpose()?;
        self.work.spend(12 * self.atoms.len())?;

        let (mut first, mut replies) = (Outcomes::blank(self.atoms.len()), Outcomes::blank(self.atoms.len()));
        for atom in 0..self.atoms.len() {
            let (step, for_reply) = (now.first[atom], now.reply[atom]);
            // Replies skip only Deny rules, so another step decides them only where this one is such a rule.
            let mut spares = step != for_reply;
            first.enforced[atom] = self.outcome(step, spares);
            if let Some(then) = &then {
                first.audited[atom] =
                    self.audited(step, then.first[atom], then.first[atom] != then.reply[atom]);
                spares |= !self.chain.denies(step) && then.first[atom] != then.reply[atom];
                replies.audited[atom] =
                    if spares { self.audited(for_reply, then.reply[atom], false) } else { 0 };
            }
            replies.enforced[atom] = if spares { self.outcome(for_reply, false) } else { 0 };
        }
        let Denies(here) = Denies::among(steps.iter().map(|step| &self.steps.list[*step as usize]));
        self.refuse_defects(&mut first, Denies([0, 1].map(|view| here[view] || self.always.0[view])));

        let replies = self.write(&replies, 0)?;
        let offset = self.write(&first, replies)?;
        self.written.insert(steps, offset);
        Ok(offset)
    }

    fn deciders(&mut self, steps: &[u32], audited: bool) -> Result<Deciders, TableFull> {
        let mut first = self.chain.deciders(steps, View { audited, reply: false }, self.work)?;
        let mut reply = self.chain.deciders(steps, View { audited, reply: true }, self.work)?;
        for transport in Transport::ALL {
            let step = self.for_later_fragments(transport, &first, &reply);
            let atom = self.atom_of(Service::later_fragment(transport));
            first[atom] = step;
            reply[atom] = step;
        }
        Ok(Deciders { first, reply })
    }

    /// A later fragment has no ports, so it passes if its first one might have. That one is judged in full, and without
    /// it nothing is delivered.
    fn for_later_fragments(&self, transport: Transport, first: &[u32], reply: &[u32]) -> u32 {
        let keys = if transport == Transport::Hidden {
            services::up_to(Transport::Other)
        } else {
            services::all_of(transport)
        };
        let span = self.atoms.span(&keys);
        // No ICMP error needs fragments, and IngressNodeFirewalls drop hidden ones though they pass other protocols.
        let is_no_reason = |atom: usize| {
            let key = *self.atoms.keys(atom).start();
            reply[atom] == NO_STEP
                && (services::errors().any(|(family, kind)| services::icmp_type(family, kind).contains(&key))
                    || transport == Transport::Hidden && services::all_of(Transport::Other).contains(&key))
        };
        if span.clone().all(|atom| self.chain.denies(reply[atom]) || is_no_reason(atom)) {
            return reply[span].iter().copied().filter(|step| *step != NO_STEP).max().unwrap_or(NO_STEP);
        }
        let step = first[span.start];
        let is_plain_accept = self
            .steps
            .list
            .get(step as usize)
            .is_some_and(|it| it.action == RuleAction::Accept && it.limit.is_none());
        if is_plain_accept && first[span].iter().all(|other| *other == step) { step } else { NO_STEP }
    }

    /// A defect might be hiding a match, so such a packet is dropped wherever a step denies.
    fn refuse_defects(&self, outcomes: &mut Outcomes, Denies([enforced, audited]): Denies) {
        let outcomes = if enforced { &mut outcomes.enforced } else { &mut outcomes.audited };
        for defect in Defect::ALL.into_iter().filter(|_| enforced || audited) {
            outcomes[self.atom_of(Service::defective(defect))] = Outcome::refuse(defect).0.get();
        }
    }

    fn atom_of(&self, service: Service) -> usize {
        self.atoms.span(&services::one(service)).start
    }

    fn outcome(&self, step: u32, spares_replies: bool) -> u32 {
        self.outcomes.get(step as usize).map_or(0, |outcomes| outcomes[usize::from(spares_replies)])
    }

    /// The outcome of the step `then`, if its verdict is the opposite of that of the step `now`.
    fn audited(&mut self, now: u32, then: u32, spares_replies: bool) -> u32 {
        if self.chain.denies(now) == self.chain.denies(then) {
            return 0;
        }
        let no_rule = || AnyRule::Named(NamedRule::no_rule(self.steps.auditor.clone(), self.steps.direction));
        let rule = self.steps.list.get(then as usize).map_or_else(no_rule, |step| step.rule.audited());
        let number = self.numbers.of(&rule);
        let outcome = match (rule.denies(), spares_replies) {
            (false, _) => Outcome::allow(number),
            (true, false) => Outcome::deny(number),
            (true, true) => Outcome::deny_all_but_replies(number),
        };
        outcome.0.get()
    }

    /// Returns the offset of the enforced rule set, or zero if it would say nothing.
    fn write(&mut self, outcomes: &Outcomes, replies: u32) -> Result<u32, TableFull> {
        let audited = self.write_one(&outcomes.audited, 0, 0)?;
        self.write_one(&outcomes.enforced, audited, replies)
    }

    fn write_one(&mut self, outcomes: &[u32], audited: u32, replies: u32) -> Result<u32, TableFull> {
        if audited == 0 && outcomes.iter().all(|outcome| *outcome == 0) {
            return Ok(0);
        }
        let mut set = RuleSet { audited, replies, ..RuleSet::default() };
        for (class, map) in set.services.iter_mut().enumerate() {
            let span = self.atoms.span(&Service::keys_of(class));
            let changes =
                span.clone().filter(|atom| *atom == span.start || outcomes[*atom] != outcomes[atom - 1]);
            let steps: Vec<_> = changes
                .map(|atom| ranges::Step { start: *self.atoms.keys(atom).start(), value: outcomes[atom] })
                .collect();
            *map = if steps.len() > MAX_UNSHARED_STEPS {
                self.writer.map_on(self.grids[class], &steps)?
            } else {
                self.writer.map(&steps)?
            };
        }
        self.writer.intern(set.as_bytes())
    }
}

fn outcomes_of(step: &Step, writer: &mut Writer, numbers: &mut Numbering) -> Result<[u32; 2], TableFull> {
    if step.action == RuleAction::Pass || step.standing == Standing::WouldCome {
        return Ok([0; 2]);
    }
    let number = numbers.of(&step.rule);
    let outcomes = match step.limit.zip(step.rule.named()) {
        _ if step.action == RuleAction::Deny => {
            [Outcome::deny(number), Outcome::deny_all_but_replies(number)]
        }
        None => [Outcome::allow(number); 2],
        Some((RateLimit { per_minute, burst, by }, rule)) => {
            let interval = 60_000_000_000 / u64::from(per_minute);
            let limit = Limit {
                interval,
                window: interval * u64::from(burst),
                within: Outcome::allow(number).0.get(),
                over: Outcome::deny(numbers.of(&AnyRule::Named(rule.excess()))).0.get(),
                by_source: (by == LimitKey::Source).into(),
            };
            [Outcome::allow_within(writer.intern(limit.as_bytes())?); 2]
        }
    };
    Ok(outcomes.map(|outcome| outcome.0.get()))
}
