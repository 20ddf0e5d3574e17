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
    fn index(self) -> usize {
        2 * usize::from(self.audited) + usize::from(self.reply)
    }

    pub fn has(self, step: &Step) -> bool {
        step.standing != if self.audited { Standing::WouldGo } else { Standing::WouldCome }
    }
}

/// For each atom, the first step that matches.
#[derive(Clone, Default)]
struct Matches {
    first: Vec<u32>,
    /// The same after the Admin tier. It is empty unless that tier has a Pass.
    past_admin: Vec<u32>,
}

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
    /// For each view, the work of the steps that look at no address.
    base: [Matches; 4],
    has_pass: bool,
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
        let mut chain = Self {
            steps,
            spans: steps.iter().map(spans).collect(),
            by_remote: HashMap::new(),
            any_remote: Vec::new(),
            local: steps.iter().map(locals).collect(),
            base: Default::default(),
            has_pass: steps.iter().any(|step| step.action == RuleAction::Pass),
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
        let admin_passes = steps.iter().any(|step| step.is_admin && step.action == RuleAction::Pass);
        let blank = Matches {
            first: vec![NO_STEP; atoms.len()],
            past_admin: vec![NO_STEP; if admin_passes { atoms.len() } else { 0 }],
        };
        for view in
            [false, true].into_iter().flat_map(|audited| [false, true].map(|reply| View { audited, reply }))
        {
            chain.base[view.index()] = chain.add(blank.clone(), &unconditional, view, work)?;
        }
        Ok(chain)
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

    /// For each atom, the Accept or Deny that decides it, among these steps and those that look at no address.
    pub fn deciders(&self, steps: &[u32], view: View, work: &mut Work) -> Result<Vec<u32>, TableFull> {
        let Matches { mut first, past_admin } =
            self.add(self.base[view.index()].clone(), steps, view, work)?;
        work.spend(2 * first.len())?;
        let passing =
            |index: u32| self.steps.get(index as usize).filter(|step| step.action == RuleAction::Pass);
        for (atom, index) in first.iter_mut().enumerate().take_while(|_| self.has_pass) {
            if let Some(pass) = passing(*index) {
                *index = if pass.is_admin && passing(past_admin[atom]).is_none() {
                    past_admin[atom]
                } else {
                    NO_STEP
                };
            }
        }
        Ok(first)
    }

    pub fn denies(&self, step: u32) -> bool {
        self.steps.get(step as usize).is_some_and(|step| step.action == RuleAction::Deny)
    }

    fn add(
        &self,
        mut matches: Matches,
        steps: &[u32],
        view: View,
        work: &mut Work,
    ) -> Result<Matches, TableFull> {
        for &index in steps.iter().filter(|index| view.has(&self.steps[**index as usize])) {
            for span in &self.spans[index as usize][usize::from(view.reply)] {
                work.spend(1 + span.len())?;
                let past_admin =
                    matches.past_admin.get_mut(span.clone()).filter(|_| !self.steps[index as usize].is_admin);
                for firsts in [&mut matches.first[span.clone()]].into_iter().chain(past_admin) {
                    firsts.iter_mut().for_each(|first| *first = index.min(*first));
                }
            }
        }
        Ok(matches)
    }
}
