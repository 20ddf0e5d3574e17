//! Compares two states of a fleet, once for each kind of node that they can tell apart.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use anyhow::Context;
use k8s_openapi::jiff::Timestamp;

use super::report::{Difference, Group, Lists, Report};
use crate::firewall::{
    api::Place,
    cli::source::Ordered,
    compile::{Compiled, changes},
    merge::{Fleet, FleetNode, Interfaces, MAIN_INTERFACE, merge},
    model::{OrderedPolicy, Policy, Tiers},
};
use crate::support::quote::printable;

/// The state before or after.
pub struct Side {
    pub fleet: Fleet,
    /// Further ordered policies, of which nodes may have different generations.
    pub stored: Ordered,
}

/// The policies that one side has for one node.
struct Selection {
    policies: Vec<Arc<Policy>>,
    ordered: Vec<Arc<OrderedPolicy>>,
}

/// Nodes that have the same rules as each other, before and after.
struct Alike<'a> {
    names: Vec<&'a str>,
    is_imagined: bool,
    selections: [Selection; 2],
    main: &'a [String],
}

impl Side {
    /// With every generation that some node may have.
    fn whole(&self) -> Fleet {
        let versions =
            self.stored.0.iter().flat_map(|it| [Some(it.current()), it.stable()]).flatten().flatten();
        Fleet { ordered: self.fleet.ordered.iter().chain(versions).cloned().collect(), ..self.fleet.clone() }
    }

    fn select(&self, name: &str, node: &FleetNode, notes: &mut BTreeSet<String>) -> Selection {
        let labels = &self.fleet.nodes.get(name).map_or(node, |own| own).labels;
        let (stored, unreadable) = self.stored.meant_for(&Place::of(name, labels));
        notes.extend(unreadable);
        let ordered = self
            .fleet
            .ordered
            .iter()
            .cloned()
            .chain(stored)
            .filter(|it| it.selector.matches(labels))
            .collect();
        Selection { policies: self.fleet.policies_for(labels).cloned().collect(), ordered }
    }
}

impl Selection {
    fn key(&self) -> [Vec<(Arc<str>, i64)>; 2] {
        let ordered = self.ordered.iter().map(|it| (it.name().clone(), it.version.generation));
        [self.policies.iter().map(|it| (it.name.clone(), it.generation)).collect(), ordered.collect()]
    }

    fn interfaces(&self, main: &[String]) -> Vec<String> {
        let of_ordered = self.ordered.iter().flat_map(|policy| match &policy.interfaces {
            Some(patterns) => patterns.iter().cloned().collect(),
            None if main.is_empty() => vec![MAIN_INTERFACE.to_owned()],
            None => main.to_vec(),
        });
        self.policies.iter().flat_map(|policy| policy.interfaces.iter().cloned()).chain(of_ordered).collect()
    }

    fn tiers(
        &self,
        fleet: &Fleet,
        interfaces: &Interfaces,
        now: Timestamp,
        notes: &mut BTreeSet<String>,
    ) -> anyhow::Result<Tiers> {
        let merged = merge(&Vec::from_iter(self.policies.iter().map(|policy| &**policy)), None)?;
        notes.extend(merged.warnings());
        for policy in &self.ordered {
            let missing = policy.sets().filter(|set| !fleet.sets.contains_key(*set));
            notes.extend(missing.map(|set| {
                format!("policy {}'s set {set} is missing or invalid, and counts as empty", policy.name())
            }));
        }
        let ordered = self.ordered.iter().map(|policy| fleet.bind(policy, interfaces, now).into());
        Ok(Tiers::new(merged.rules.into(), ordered.collect()))
    }
}

pub fn compare(
    mut sides: [Side; 2],
    main: &BTreeMap<String, Vec<String>>,
    now: Timestamp,
) -> anyhow::Result<Report> {
    let imagined = Fleet::imagined_nodes(&sides.each_ref().map(Side::whole).each_ref());
    sides.iter_mut().for_each(|side| side.fleet.nodes.extend(imagined.nodes.clone()));
    let mut notes = [BTreeSet::new(), BTreeSet::from_iter(imagined.note)];
    let (mut groups, mut lists) = (Vec::<Group>::new(), Lists::default());
    for alike in sort_nodes(&sides, main, &mut notes) {
        let found = differences(&sides, &alike, now, &mut notes, &mut lists);
        let found =
            found.with_context(|| format!("cannot compare the rules of {}", printable(alike.names[0])))?;
        for (interfaces, changes) in found {
            let names = alike.names.iter().map(ToString::to_string);
            let is_same = |it: &&mut Group| {
                (it.imagined, &it.interfaces, &it.changes) == (alike.is_imagined, &interfaces, &changes)
            };
            match groups.iter_mut().find(is_same) {
                Some(group) => group.nodes.extend(names),
                None => groups.push(Group {
                    nodes: names.collect(),
                    imagined: alike.is_imagined,
                    interfaces,
                    changes,
                }),
            }
        }
    }
    groups.iter_mut().filter(|group| !group.imagined).for_each(|group| group.nodes.sort());
    let [before, after] = notes;
    let notes = before
        .difference(&after)
        .map(|note| format!("before the change, {note}"))
        .chain(after.iter().cloned());
    Ok(Report { groups, notes: notes.collect() })
}

/// Real nodes come first. An imagined one is kept only if it is like no other.
fn sort_nodes<'a>(
    sides: &'a [Side; 2],
    main: &'a BTreeMap<String, Vec<String>>,
    notes: &mut [BTreeSet<String>; 2],
) -> Vec<Alike<'a>> {
    let mut nodes = Vec::from_iter(BTreeMap::from_iter(sides.iter().flat_map(|side| &side.fleet.nodes)));
    nodes.sort_by_key(|(_, node)| node.is_imagined.then_some(node.labels.len()));
    let (mut all, mut places) = (Vec::<Alike<'_>>::new(), HashMap::<_, BTreeMap<_, usize>>::new());
    for (name, node) in nodes {
        let selections = [0, 1].map(|side| sides[side].select(name, node, &mut notes[side]));
        let main = main.get(name).map(Vec::as_slice).unwrap_or_default();
        let by_main = places.entry(selections.each_ref().map(Selection::key)).or_default();
        if node.is_imagined && !by_main.is_empty() {
            continue;
        }
        let place = *by_main.entry(main).or_insert(all.len());
        match all.get_mut(place) {
            Some(alike) => alike.names.push(name),
            None => all.push(Alike { names: vec![name], is_imagined: node.is_imagined, selections, main }),
        }
    }
    all
}

/// Interfaces with the same differences, and those. Interfaces with none are left out.
fn differences(
    sides: &[Side; 2],
    alike: &Alike<'_>,
    now: Timestamp,
    notes: &mut [BTreeSet<String>; 2],
    lists: &mut Lists,
) -> anyhow::Result<Vec<(Vec<String>, Vec<Difference>)>> {
    let names = alike.selections.iter().flat_map(|selection| selection.interfaces(alike.main)).collect();
    let interfaces =
        Interfaces { names, main: (!alike.main.is_empty()).then(|| alike.main.iter().cloned().collect()) };
    let [before, after] = [0, 1]
        .map(|side| alike.selections[side].tiers(&sides[side].fleet, &interfaces, now, &mut notes[side]));
    let versions =
        [(&before?, sides[0].fleet.filter_other_protocols), (&after?, sides[1].fleet.filter_other_protocols)];
    let mut found = Vec::<(Vec<String>, Vec<Difference>)>::new();
    if versions[0] == versions[1] {
        return Ok(found);
    }
    Compiled::new(versions[1].0, versions[1].1).context("the node could not enforce the new ones")?;

    let mut same_rules = Vec::<Vec<String>>::new();
    for name in interfaces.names {
        match same_rules
            .iter_mut()
            .find(|names| versions.iter().all(|(tiers, _)| tiers.agree_on(&names[0], &name)))
        {
            Some(names) => names.push(name),
            None => same_rules.push(vec![name]),
        }
    }
    for names in same_rules {
        let describe =
            |change| Difference::new(change, versions.map(|(tiers, _)| tiers), &sides[1].fleet.nodes, lists);
        // The budget is the compiler's, but these rules have compiled.
        let changes = changes(versions, &names[0])
            .ok()
            .context("too much differs to list; compare fewer rules at a time")?;
        let here = Vec::from_iter(changes.into_iter().map(describe));
        match found.iter_mut().find(|(_, theirs)| *theirs == here) {
            Some((others, _)) => others.extend(names),
            None => found.extend((!here.is_empty()).then_some((names, here))),
        }
    }
    Ok(found)
}
