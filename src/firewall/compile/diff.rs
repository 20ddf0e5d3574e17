//! Finds exactly the traffic whose verdict differs between two versions of a node's rules.

use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

use kubecast_ebpf::packet::Transport;
use serde::Serialize;

use super::{
    chain::{Atoms, Chain, View},
    encode::{TableFull, Work},
    partition::{Partition, distinct},
    services::{self, Services},
    steps::Steps,
};
use crate::firewall::model::{Addresses, AnyRule, Direction, Family, Packet, Tiers};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub enum Effect {
    Opens,
    Closes,
}

/// Which packets of some services a change is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub enum Scope {
    All,
    NotReplies,
    Replies,
}

/// Some traffic that opens or closes. No packet is in two changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub direction: Direction,
    pub effect: Effect,
    pub scope: Scope,
    pub remote: Addresses,
    /// Absent for any address.
    pub local: Option<Addresses>,
    pub services: Services,
    /// The rule that decided, if any did.
    pub before: Option<AnyRule>,
    /// The one that decides now.
    pub after: Option<AnyRule>,
}

impl Change {
    pub fn covers(&self, packet: Packet) -> bool {
        self.remote.contains(packet.remote) && self.covers_for_some_peer(packet)
    }

    /// The same, whatever the packet's remote address is.
    pub fn covers_for_some_peer(&self, packet: Packet) -> bool {
        self.direction == packet.direction
            && self.scope != if packet.answers() { Scope::NotReplies } else { Scope::Replies }
            && self.local.as_ref().is_none_or(|local| local.contains(packet.local))
            && self.services.has(packet)
    }
}

/// What enforced rules do differently on one interface. Each version comes with its `filterOtherProtocols`.
pub fn changes(versions: [(&Tiers, bool); 2], interface: &str) -> Result<Vec<Change>, TableFull> {
    let mut work = Work::default();
    let of_direction = |direction| {
        let [before, after] = versions.map(|(tiers, filter)| Steps::new(tiers, interface, direction, filter));
        between([&before, &after], &mut work)
    };
    Ok(Direction::BOTH.map(of_direction).into_iter().collect::<Result<Vec<_>, _>>()?.concat())
}

/// A change, less its addresses.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Shape {
    cause: Cause<Option<AnyRule>>,
    services: Services,
}

type Cause<Rule> = (Effect, Scope, [Rule; 2]);

fn between(versions: [&Steps; 2], work: &mut Work) -> Result<Vec<Change>, TableFull> {
    let steps = || versions.iter().flat_map(|steps| &steps.list);
    let (remote, remote_bounds) =
        Partition::new(&distinct(steps().flat_map(|step| &step.remote).flatten()), work)?;
    let (local, local_bounds) =
        Partition::new(&distinct(steps().flat_map(|step| &step.local).flatten()), work)?;
    let atoms = Atoms::new(steps());
    let [before, after] = versions.map(|steps| Chain::new(&steps.list, &atoms, [&remote, &local], work));
    let (before, after) = (before?, after?);

    let mut compared = HashMap::<_, Vec<Rc<Shape>>>::new();
    // The remote classes of each shape and choice of local classes.
    let mut found = HashMap::<(Rc<Shape>, Option<Vec<usize>>), Vec<usize>>::new();
    for (number, class) in remote.classes.iter().enumerate() {
        let (old, new) = (before.for_remote(class, work)?, after.for_remote(class, work)?);
        let mut locals =
            Vec::from_iter(local.classes.iter().enumerate().filter(|(_, it)| it.family == class.family));
        if !before.looks_at_local(&old) && !after.looks_at_local(&new) {
            locals.truncate(1);
        }
        let mut here = HashMap::<_, Vec<_>>::new();
        for (place, local) in &locals {
            let steps = [before.for_local(&old, local, work)?, after.for_local(&new, local, work)?];
            if !compared.contains_key(&steps) {
                compared.insert(steps.clone(), compare([&before, &after], &steps, &atoms, work)?);
            }
            work.spend(200 * compared[&steps].len())?;
            compared[&steps].iter().for_each(|shape| here.entry(shape.clone()).or_default().push(*place));
        }
        for (shape, places) in here {
            found.entry((shape, Some(places).filter(|it| it.len() < locals.len()))).or_default().push(number);
        }
    }

    let (remote, local) = (remote.ranges(&remote_bounds), local.ranges(&local_bounds));
    let mut changes = Vec::new();
    for ((shape, places), numbers) in found {
        let mut gather = |ranges: &[Vec<_>], classes: &[usize]| {
            work.spend(40 * classes.iter().map(|class| ranges[*class].len()).sum::<usize>())?;
            Ok::<_, TableFull>(Addresses::from_ranges(
                classes.iter().flat_map(|class| ranges[*class].iter().copied()),
            ))
        };
        let (remote, local) = (gather(&remote, &numbers)?, places.map(|it| gather(&local, &it)).transpose()?);
        let services = shape.services.for_families(|family| !remote.ranges(family).is_empty());
        let (effect, scope, [before, after]) = shape.cause.clone();
        let direction = versions[0].direction;
        changes.extend((!services.is_empty()).then_some(Change {
            direction,
            effect,
            scope,
            remote,
            local,
            services,
            before,
            after,
        }));
    }
    changes.sort_by_cached_key(|it| {
        let first = |addresses: &Addresses| addresses.all_ranges().next();
        (
            it.effect,
            first(&it.remote),
            it.local.as_ref().map(first),
            it.scope,
            it.after.clone(),
            it.before.clone(),
        )
    });
    Ok(changes)
}

fn compare(
    chains: [&Chain<'_>; 2],
    steps: &[Vec<u32>; 2],
    atoms: &Atoms,
    work: &mut Work,
) -> Result<Vec<Rc<Shape>>, TableFull> {
    let matches = [chains[0].matches(&steps[0], work)?, chains[1].matches(&steps[1], work)?];
    work.spend(20 * atoms.len())?;
    let mut causes = BTreeMap::<Cause<u32>, Services>::new();
    for atom in 0..atoms.len() {
        let judge = |reply| {
            let steps = [0, 1].map(|version| {
                chains[version].decider(&matches[version], atom, View { audited: false, reply })
            });
            let effect = if chains[1].denies(steps[1]) { Effect::Closes } else { Effect::Opens };
            (chains[0].denies(steps[0]) != chains[1].denies(steps[1])).then_some((effect, steps))
        };
        let (first, reply) = (judge(false), judge(true));
        let is_alike = first.map(|it| it.0) == reply.map(|it| it.0);
        let mut add =
            |(effect, steps), scope| causes.entry((effect, scope, steps)).or_default().push(atoms.keys(atom));
        first.into_iter().for_each(|first| add(first, if is_alike { Scope::All } else { Scope::NotReplies }));
        reply
            .filter(|_| !is_alike && can_answer(*atoms.keys(atom).start()))
            .into_iter()
            .for_each(|reply| add(reply, Scope::Replies));
    }
    let shape = |((effect, scope, steps), services): (Cause<u32>, _)| {
        let rules = [0, 1]
            .map(|version| chains[version].steps.get(steps[version] as usize).map(|step| step.rule.clone()));
        Rc::new(Shape { cause: (effect, scope, rules), services })
    };
    Ok(causes.into_iter().map(shape).collect())
}

/// Of ICMP, only echo replies and errors can.
fn can_answer(key: u32) -> bool {
    let mut answers = services::errors().chain(Family::BOTH.map(|family| (family, family.echo_reply())));
    let is_icmp =
        [Transport::Icmp, Transport::Icmp6].iter().any(|icmp| services::all_of(*icmp).contains(&key));
    !(is_icmp || services::is_discovery(key))
        || answers.any(|(family, kind)| services::icmp_type(family, kind).contains(&key))
}
