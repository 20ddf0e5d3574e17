//! What the kernel is told about one atom, given the steps that match it.

use std::ops::Range;

use kubecast_ebpf::{
    IntoBytes,
    limit::Limit,
    packet::{Defect, Service, Transport},
    table::Outcome,
};

use super::{
    chain::{Atoms, Chain, Matches, NO_STEP, View},
    encode::{TableFull, Work, Writer},
    numbers::Numbering,
    services,
    steps::{Standing, Step, Steps},
};
use crate::firewall::{
    api::ordered::LimitKey,
    model::{AnyRule, NamedRule, RateLimit, RuleAction},
};

/// For each of [`View::ALL`], the bits of an [`Outcome`], or zero.
pub type Outcomes = [u32; View::ALL.len()];

/// Whether some steps include a Deny or a rate limit, as they are and as they would be with audited policies enforced.
#[derive(Clone, Copy, Default)]
pub struct Denies {
    enforced: bool,
    audited: bool,
}

impl Denies {
    #[must_use]
    pub fn with<'a>(self, steps: impl IntoIterator<Item = &'a Step>) -> Self {
        let can_drop = |step: &&Step| step.action == RuleAction::Deny || step.limit.is_some();
        steps.into_iter().filter(can_drop).fold(self, |so_far, step| Self {
            enforced: so_far.enforced || step.standing != Standing::WouldCome,
            audited: so_far.audited || step.standing != Standing::WouldGo,
        })
    }

    /// A defect might be hiding a match, so such a packet is dropped wherever a step can drop.
    pub fn outcomes(self, defect: Defect) -> Outcomes {
        let refusal = Outcome::refuse(defect).0.get();
        [self.enforced, false, self.audited && !self.enforced, false]
            .map(|refuses| if refuses { refusal } else { 0 })
    }
}

pub struct Judge<'a> {
    steps: &'a Steps,
    chain: &'a Chain<'a>,
    atoms: &'a Atoms,
    numbers: &'a mut Numbering,
    has_audit: bool,
    /// Each step's outcome, and its outcome where replies skip it.
    enforced: Vec<[u32; 2]>,
    /// The number of each step's audited twin, once it has one. The last stands for no step.
    twins: Vec<Option<u32>>,
    /// The atoms of [`Transport::ALL`]'s later fragments, and those of [`Defect::ALL`].
    pub later_fragments: Range<usize>,
    pub defects: Range<usize>,
}

impl<'a> Judge<'a> {
    pub fn new(
        steps: &'a Steps,
        chain: &'a Chain<'a>,
        atoms: &'a Atoms,
        writer: &mut Writer,
        numbers: &'a mut Numbering,
    ) -> Result<Self, TableFull> {
        let enforced =
            steps.list.iter().map(|step| outcomes_of(step, writer, numbers)).collect::<Result<_, _>>()?;
        let span = |all: &[Service]| atoms.span(&(all[0].key()..=all[all.len() - 1].key()));
        let later_fragments = span(&Transport::ALL.map(Service::later_fragment));
        let (defects, twins) = (span(&Defect::ALL.map(Service::defective)), vec![None; steps.list.len() + 1]);
        let has_audit = steps.list.iter().any(|step| step.standing != Standing::Stays);
        Ok(Self { steps, chain, atoms, numbers, has_audit, enforced, twins, later_fragments, defects })
    }

    pub fn outcomes(
        &mut self,
        matches: &Matches,
        denies: Denies,
        atom: usize,
        work: &mut Work,
    ) -> Result<Outcomes, TableFull> {
        if self.defects.contains(&atom) {
            return Ok(denies.outcomes(Defect::ALL[atom - self.defects.start]));
        }
        let [now, now_reply, then, then_reply] = if self.later_fragments.contains(&atom) {
            let transport = Transport::ALL[atom - self.later_fragments.start];
            let now = self.for_later_fragments(matches, transport, false, work)?;
            let then =
                if self.has_audit { self.for_later_fragments(matches, transport, true, work)? } else { now };
            [now, now, then, then]
        } else {
            View::ALL.map(|view| self.chain.decider(matches, atom, view))
        };
        // Replies skip only Deny rules, so another step decides them only where this one is such a rule.
        let (spares, would_spare) = (now != now_reply, then != then_reply);
        let (enforced, audited) = (self.enforced(now, spares), self.audited(now, then, would_spare));
        Ok(if spares || would_spare && !self.chain.denies(now) {
            [enforced, self.enforced(now_reply, false), audited, self.audited(now_reply, then_reply, false)]
        } else {
            [enforced, 0, audited, 0]
        })
    }

    /// A later fragment has no ports, so it passes if its first one might have. That one is judged in full, and without
    /// it nothing is delivered.
    fn for_later_fragments(
        &self,
        matches: &Matches,
        transport: Transport,
        audited: bool,
        work: &mut Work,
    ) -> Result<u32, TableFull> {
        let [first, reply] =
            [false, true].map(|reply| move |atom| self.chain.decider(matches, atom, View { audited, reply }));
        let keys = if transport == Transport::Hidden {
            services::up_to(Transport::Other)
        } else {
            services::all_of(transport)
        };
        let span = self.atoms.span(&keys);
        // No ICMP error needs fragments, and IngressNodeFirewalls drop hidden ones though they pass other protocols.
        let is_no_reason = |atom: usize| {
            let key = *self.atoms.keys(atom).start();
            reply(atom) == NO_STEP
                && (services::errors().any(|(family, kind)| services::icmp_type(family, kind).contains(&key))
                    || transport == Transport::Hidden && services::all_of(Transport::Other).contains(&key))
        };
        let mut all = |holds: &dyn Fn(usize) -> bool| {
            let count = span.clone().take_while(|atom| holds(*atom)).count();
            work.spend(8 * count).map(|()| count == span.len())
        };
        if all(&|atom| self.chain.denies(reply(atom)) || is_no_reason(atom))? {
            return Ok(span.map(reply).filter(|step| *step != NO_STEP).max().unwrap_or(NO_STEP));
        }
        let step = first(span.start);
        let is_plain_accept = self
            .steps
            .list
            .get(step as usize)
            .is_some_and(|it| it.action == RuleAction::Accept && it.limit.is_none());
        Ok(if is_plain_accept && all(&|atom| first(atom) == step)? { step } else { NO_STEP })
    }

    fn enforced(&self, step: u32, spares_replies: bool) -> u32 {
        self.enforced.get(step as usize).map_or(0, |outcomes| outcomes[usize::from(spares_replies)])
    }

    /// The outcome of the step `then`, if its verdict is the opposite of that of the step `now`.
    fn audited(&mut self, now: u32, then: u32, spares_replies: bool) -> u32 {
        if now == then || self.chain.denies(now) == self.chain.denies(then) {
            return 0;
        }
        let Steps { list, auditor, direction } = self.steps;
        let number = *self.twins[list.len().min(then as usize)].get_or_insert_with(|| {
            let no_rule = || AnyRule::Named(NamedRule::no_rule(auditor.clone(), *direction));
            self.numbers.of(&list.get(then as usize).map_or_else(no_rule, |step| step.rule.audited()))
        });
        let outcome = match (self.chain.denies(then), spares_replies) {
            (false, _) => Outcome::allow(number),
            (true, false) => Outcome::deny(number),
            (true, true) => Outcome::deny_all_but_replies(number),
        };
        outcome.0.get()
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
