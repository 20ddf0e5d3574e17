//! Finds the step that decides each service, for one class of addresses at a time.

use std::{collections::HashMap, ops::Range};

use kubecast_ebpf::{
    packet::{Defect, Service, Transport},
    table::Direction,
    upkeep,
};

use super::{
    encode::{TableFull, Work},
    partition::{Class, Partition},
    services::{self, Keys},
    steps::{Standing, Step},
};
use crate::firewall::model::{Family, RuleAction};

/// In place of a step's index.
pub const NO_STEP: u32 = u32::MAX;

/// A step is common if it applies to at least so many classes of remote addresses, and to one in so many of all.
const COMMON: usize = 16;

/// The runs of services that no step tells apart, by their first keys.
pub struct Atoms(Vec<u32>);

impl Atoms {
    pub fn new<'a>(steps: impl Iterator<Item = &'a Step>) -> Self {
        let transports = Transport::ALL.into_iter();
        let special = (transports.clone().map(Service::later_fragment))
            .chain(Defect::ALL.map(Service::defective))
            .chain(upkeep::all(Direction::Ingress).map(|it| it.service));
        let answers = services::errors().chain(Family::BOTH.map(|family| (family, family.echo_reply())));
        let fixed = (transports.map(services::all_of))
            .chain(answers.map(|(family, kind)| services::icmp_type(family, kind)))
            .chain(special.map(services::one));
        let all = fixed.chain(steps.flat_map(|step| step.keys.iter().cloned()));
        let mut starts: Vec<_> = all.flat_map(|keys| [*keys.start(), keys.end() + 1]).collect();
        starts.sort_unstable();
        starts.dedup();
        Self(starts)
    }

    pub fn len(&self) -> usize {
        self.0.len() - 1
    }

    pub fn keys(&self, atom: usize) -> Keys {
        self.0[atom]..=self.0[atom + 1] - 1
    }

    /// The atoms that start among these keys.
    pub fn span(&self, keys: &Keys) -> Range<usize> {
        let starts = &self.0[..self.len()];
        starts.partition_point(|start| start < keys.start())
            ..starts.partition_point(|start| start <= keys.end())
    }
}

/// Which verdicts are asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct View {
    /// As if the audited policies were enforced.
    pub audited: bool,
    pub reply: bool,
}

impl View {
    pub const ALL: [Self; 4] = [
        Self { audited: false, reply: false },
        Self { audited: false, reply: true },
        Self { audited: true, reply: false },
        Self { audited: true, reply: true },
    ];

    fn index(self) -> usize {
        2 * usize::from(self.audited) + usize::from(self.reply)
    }

    pub fn has(self, step: &Step) -> bool {
        step.standing != if self.audited { Standing::WouldGo } else { Standing::WouldCome }
    }
}

/// The first step that matches an atom in one view.
#[derive(Clone, Copy)]
pub struct First {
    of_all: u32,
    past_admin: u32,
}

/// By atom, and then by view.
pub type Matches = Vec<[First; View::ALL.len()]>;

pub struct Chain<'a> {
    pub steps: &'a [Step],
    /// Each step's atoms, for packets that answer nothing and for replies.
    spans: Vec<[Vec<Range<usize>>; 2]>,
    /// The steps that apply to the remote addresses of each list.
    by_remote: HashMap<u32, Vec<u32>>,
    /// Those that look at the local address alone.
    any_remote: Vec<u32>,
    /// Each step's local lists.
    local: Vec<Option<Vec<u32>>>,
    /// Whether each step applies to many classes of remote addresses.
    is_common: Vec<bool>,
    /// Of the steps that look at no address.
    unconditional: Matches,
}

impl<'a> Chain<'a> {
    pub fn new(
        steps: &'a [Step],
        atoms: &Atoms,
        [remote, local]: [&Partition; 2],
        work: &mut Work,
    ) -> Result<Self, TableFull> {
        let spans = |step: &Step| {
            [&step.keys, &step.reply_keys].map(|all| all.iter().map(|keys| atoms.span(keys)).collect())
        };
        let locals = |step: &Step| {
            step.local.as_ref().map(|lists| lists.iter().map(|list| local.number(list)).collect())
        };
        let (classes, spreads) = (remote.classes.len(), remote.spreads());
        let spread = |step: &Step| {
            step.remote
                .as_ref()
                .map_or(classes, |lists| lists.iter().map(|list| spreads[remote.number(list) as usize]).sum())
        };
        let mut chain = Self {
            steps,
            spans: steps.iter().map(spans).collect(),
            by_remote: HashMap::new(),
            any_remote: Vec::new(),
            local: steps.iter().map(locals).collect(),
            is_common: steps.iter().map(|step| spread(step) >= COMMON.max(classes / COMMON)).collect(),
            unconditional: Matches::new(),
        };
        let mut unconditional = Vec::new();
        for (index, step) in (0..).zip(steps) {
            match (&step.remote, &step.local) {
                (Some(lists), _) => lists
                    .iter()
                    .for_each(|list| chain.by_remote.entry(remote.number(list)).or_default().push(index)),
                (None, Some(_)) => chain.any_remote.push(index),
                (None, None) => unconditional.push(index),
            }
        }
        let mut matches =
            vec![[First { of_all: NO_STEP, past_admin: NO_STEP }; View::ALL.len()]; atoms.len()];
        chain.add(&mut matches, &unconditional, work)?;
        Ok(Self { unconditional: matches, ..chain })
    }

    /// The steps that look at addresses, and whose remote ones include this class.
    pub fn for_remote(&self, class: &Class, work: &mut Work) -> Result<Vec<u32>, TableFull> {
        let listed = class.lists.iter().filter_map(|list| self.by_remote.get(list)).flatten();
        let mut steps: Vec<_> = listed.chain(&self.any_remote).copied().collect();
        work.spend(20 * (1 + class.lists.len() + steps.len()))?;
        steps.sort_unstable();
        steps.dedup();
        Ok(steps)
    }

    pub fn looks_at_local(&self, steps: &[u32]) -> bool {
        steps.iter().any(|step| self.local[*step as usize].is_some())
    }

    /// Those of the steps whose local addresses include this class.
    pub fn for_local(&self, steps: &[u32], class: &Class, work: &mut Work) -> Result<Vec<u32>, TableFull> {
        work.spend(20 * (1 + steps.len()))?;
        let has = |lists: &Vec<u32>| lists.iter().any(|list| class.lists.binary_search(list).is_ok());
        Ok(steps.iter().copied().filter(|step| self.local[*step as usize].as_ref().is_none_or(has)).collect())
    }

    pub fn is_common(&self, step: u32) -> bool {
        self.is_common[step as usize]
    }

    /// The atoms that these steps match, some of them repeatedly.
    pub fn spans(&self, steps: &[u32]) -> impl Iterator<Item = Range<usize>> {
        steps.iter().flat_map(|step| &self.spans[*step as usize][0]).cloned()
    }

    /// The matches of these steps and of those that look at no address.
    pub fn matches(&self, steps: &[u32], work: &mut Work) -> Result<Matches, TableFull> {
        let mut matches = self.unconditional.clone();
        self.add(&mut matches, steps, work).map(|()| matches)
    }

    pub fn add(&self, matches: &mut Matches, steps: &[u32], work: &mut Work) -> Result<(), TableFull> {
        for &index in steps {
            let step = &self.steps[index as usize];
            let past_admin = if step.is_admin { NO_STEP } else { index };
            for view in View::ALL.into_iter().filter(|view| view.has(step)) {
                for span in &self.spans[index as usize][usize::from(view.reply)] {
                    work.spend(4 + span.len())?;
                    for first in matches[span.clone()].iter_mut().map(|views| &mut views[view.index()]) {
                        *first = First {
                            of_all: index.min(first.of_all),
                            past_admin: past_admin.min(first.past_admin),
                        };
                    }
                }
            }
        }
        Ok(())
    }

    /// The Accept or Deny that decides an atom.
    pub fn decider(&self, matches: &Matches, atom: usize, view: View) -> u32 {
        let First { of_all, past_admin } = matches[atom][view.index()];
        let pass = |index: u32| self.steps.get(index as usize).filter(|step| step.action == RuleAction::Pass);
        match pass(of_all) {
            None => of_all,
            Some(step) if step.is_admin && pass(past_admin).is_none() => past_admin,
            Some(_) => NO_STEP,
        }
    }

    pub fn denies(&self, step: u32) -> bool {
        self.steps.get(step as usize).is_some_and(|step| step.action == RuleAction::Deny)
    }
}
