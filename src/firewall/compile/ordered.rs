//! Writes the verdicts of a list of steps into the table.
//!
//! Most classes of addresses differ from many others in a few ports. Such a class's rule set has only those, and leaves
//! the rest to a *base* with the common steps. So it takes room and time for its own rules alone.

use std::{collections::HashMap, sync::Arc};

use kubecast_ebpf::{
    IntoBytes,
    packet::{Defect, Service},
    ranges::{self, Ranges},
    table::{AddressMap, BY_LOCAL, Entry, Header, RuleSet},
};

use super::{
    chain::{Atoms, Chain, Matches, View},
    encode::{self, TableFull, Work, Writer},
    numbers::Numbering,
    outcomes::{Denies, Judge, Outcomes},
    partition::{Class, Distinct, Partition, distinct},
    steps::Steps,
};

/// A map of services with more steps than this shares its buckets with the other classes' maps.
const MAX_UNSHARED_STEPS: usize = 64;
/// More would make a search shorter, and each class's directory longer.
const SHARED_BUCKETS: usize = 128;
/// The most atoms of all the bases that are kept at once, which then take 14 MiB.
const MAX_BASE_ATOMS: usize = 1 << 18;
/// The [`Work`] of judging and writing one atom.
const ATOM_COST: usize = 40;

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
    let refusals = Defect::ALL.map(|defect| Denies::default().with(&steps.list).outcomes(defect));
    let [unknown, ..] =
        compiler.write(&Vec::from_iter(compiler.judge.defects.clone().zip(refusals)), Sets::default())?;
    Ok(Entry { remote: addresses.remote.map, column: writer.intern(column.as_bytes())?, unknown })
}

/// For each of [`View::ALL`], the offset of a rule set, or zero. The first leads to the others.
type Sets = [u32; View::ALL.len()];

/// Rule sets that answer for every service.
struct Base {
    matches: Matches,
    denies: Denies,
    /// By atom.
    outcomes: Vec<(usize, Outcomes)>,
    sets: Sets,
}

struct Compiler<'a> {
    chain: &'a Chain<'a>,
    atoms: &'a Atoms,
    judge: Judge<'a>,
    writer: &'a mut Writer,
    work: &'a mut Work,
    /// Of the steps that look at no address.
    always: Denies,
    grids: [Ranges<u32>; Service::CLASSES],
    /// By their steps.
    bases: HashMap<Vec<u32>, Base>,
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
        let judge = Judge::new(steps, chain, atoms, writer, numbers)?;
        let grids = std::array::from_fn(|class| {
            // A few stray ports must not widen the buckets of all others.
            let span = atoms.span(&Service::keys_of(class));
            let [first, last] = [span.start + span.len() / 32, span.end - 1 - span.len() / 32]
                .map(|atom| *atoms.keys(atom).start());
            encode::grid(first, last, SHARED_BUCKETS)
        });
        let always = Denies::default()
            .with(steps.list.iter().filter(|step| step.remote.is_none() && step.local.is_none()));
        Ok(Self {
            chain,
            atoms,
            judge,
            writer,
            work,
            always,
            grids,
            bases: HashMap::new(),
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
        let (common, own): (Vec<_>, Vec<_>) = steps.iter().partition(|step| self.chain.is_common(**step));
        let width: usize = self.chain.spans(&own).map(|span| span.len()).sum();
        let [offset, ..] = if (1..self.atoms.len() / 2).contains(&width) {
            let mut base = self.bases.remove(&common).map_or_else(|| self.base(&common), Ok)?;
            let sets = self.on_top_of(&mut base, &own)?;
            if self.bases.len() * self.atoms.len() > MAX_BASE_ATOMS {
                self.bases.clear();
            }
            self.bases.insert(common, base);
            sets
        } else {
            self.base(&steps)?.sets
        };
        self.written.insert(steps, offset);
        Ok(offset)
    }

    fn base(&mut self, steps: &[u32]) -> Result<Base, TableFull> {
        self.work.spend(ATOM_COST * self.atoms.len())?;
        let (matches, denies) = (self.chain.matches(steps, self.work)?, self.denies(self.always, steps));
        let judge = |atom| Ok((atom, self.judge.outcomes(&matches, denies, atom, self.work)?));
        let outcomes = (0..self.atoms.len()).map(judge).collect::<Result<Vec<_>, _>>()?;
        Ok(Base { sets: self.write(&outcomes, Sets::default())?, matches, denies, outcomes })
    }

    /// Writes what further steps change. It leaves the base as it was.
    fn on_top_of(&mut self, base: &mut Base, steps: &[u32]) -> Result<Sets, TableFull> {
        let special = [self.judge.later_fragments.clone(), self.judge.defects.clone()];
        let mut atoms = Vec::from_iter(self.chain.spans(steps).chain(special).flatten());
        atoms.sort_unstable();
        atoms.dedup();
        self.work.spend(2 * ATOM_COST * atoms.len())?;

        let before = Vec::from_iter(atoms.iter().map(|atom| base.matches[*atom]));
        self.chain.add(&mut base.matches, steps, self.work)?;
        let (denies, mut changes) = (self.denies(base.denies, steps), Vec::new());
        for &atom in &atoms {
            let ((_, old), new) =
                (base.outcomes[atom], self.judge.outcomes(&base.matches, denies, atom, self.work)?);
            let change = |view: usize| match new[view] {
                same if same == old[view] => 0,
                0 => RuleSet::NO_OUTCOME,
                other => other,
            };
            changes.push((atom, std::array::from_fn(change)));
        }
        for (atom, matches) in atoms.into_iter().zip(before) {
            base.matches[atom] = matches;
        }
        self.write(&changes, base.sets)
    }

    fn denies(&self, so_far: Denies, steps: &[u32]) -> Denies {
        so_far.with(steps.iter().map(|step| &self.chain.steps[*step as usize]))
    }

    /// The atoms are in ascending order, and those that are left out are blank.
    fn write(&mut self, atoms: &[(usize, Outcomes)], bases: Sets) -> Result<Sets, TableFull> {
        let mut write = |view: usize, audited, replies| {
            let mut set = RuleSet { audited, replies, base: bases[view], ..RuleSet::default() };
            if atoms.iter().all(|(_, outcomes)| outcomes[view] == 0) {
                if audited == 0 && replies == 0 {
                    return Ok(set.base);
                }
            } else {
                set.services = self.maps(atoms, view)?;
            }
            self.writer.intern(set.as_bytes())
        };
        let (audited, audited_replies) = (write(2, 0, 0)?, write(3, 0, 0)?);
        let replies = write(1, audited_replies, 0)?;
        Ok([write(0, audited, replies)?, replies, audited, audited_replies])
    }

    fn maps(
        &mut self,
        mut atoms: &[(usize, Outcomes)],
        view: usize,
    ) -> Result<[Ranges<u32>; Service::CLASSES], TableFull> {
        let mut maps = [Ranges::default(); Service::CLASSES];
        for (class, map) in maps.iter_mut().enumerate() {
            let (span, mut steps) =
                (self.atoms.span(&Service::keys_of(class)), Vec::<ranges::Step<u32>>::new());
            let mut set = |atom: usize, value: u32| {
                if steps.last().is_none_or(|last| { last.value } != value) {
                    steps.push(ranges::Step { start: *self.atoms.keys(atom).start(), value });
                }
            };
            let (own, rest) = atoms.split_at(atoms.partition_point(|(atom, _)| *atom < span.end));
            let mut next = span.start;
            for &(atom, outcomes) in own {
                if next < atom {
                    set(next, 0);
                }
                set(atom, outcomes[view]);
                next = atom + 1;
            }
            if next < span.end {
                set(next, 0);
            }
            *map = if steps.len() > MAX_UNSHARED_STEPS {
                self.writer.map_on(self.grids[class], &steps)?
            } else {
                self.writer.map(&steps)?
            };
            atoms = rest;
        }
        Ok(maps)
    }
}
