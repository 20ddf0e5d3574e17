//! What `diff` prints. The text shortens long lists of nodes and addresses, and the JSON has them whole.

use std::{collections::BTreeMap, fmt, net::IpAddr, sync::Arc};

use ipnet::IpNet;
use serde::{Serialize, Serializer};

use crate::firewall::{
    cli::cited::Cited,
    compile::{Change, Effect, Scope, Services},
    merge::{FleetNode, STAND_IN_NETWORK},
    model::{Addresses, Direction, Tiers},
};
use crate::support::quote::{name_some, printable};

#[derive(Serialize)]
pub struct Report {
    pub groups: Vec<Group>,
    pub notes: Vec<String>,
}

/// Some interfaces of some nodes, on all of which the same traffic changes.
#[derive(Serialize)]
pub struct Group {
    pub nodes: Vec<String>,
    /// Whether the nodes only stand for some that a selector could match.
    pub imagined: bool,
    pub interfaces: Vec<String>,
    pub changes: Vec<Difference>,
}

#[derive(PartialEq, Serialize)]
pub struct Difference {
    effect: Effect,
    direction: Direction,
    scope: Scope,
    /// An end that is absent is any address.
    from: Option<Peers>,
    to: Option<Peers>,
    #[serde(serialize_with = "phrases")]
    traffic: Services,
    before: Option<Cited>,
    after: Option<Cited>,
}

/// Addresses, with those of imagined nodes given by name.
#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Peers {
    #[serde(serialize_with = "networks")]
    networks: Arc<Addresses>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    new_nodes: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    except_new_nodes: Vec<String>,
}

/// One copy of each list, by its digest. A block list can turn up in the changes of every kind of node.
#[derive(Default)]
pub struct Lists(BTreeMap<String, Arc<Addresses>>);

impl Lists {
    fn share(&mut self, list: Addresses) -> Arc<Addresses> {
        self.0.entry(list.digest().to_owned()).or_insert_with(|| list.into()).clone()
    }
}

fn phrases<S: Serializer>(services: &Services, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(services.phrases())
}

fn networks<S: Serializer>(addresses: &Addresses, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(addresses.networks())
}

impl Difference {
    pub fn new(
        change: Change,
        [old, new]: [&Tiers; 2],
        nodes: &BTreeMap<String, Arc<FleetNode>>,
        lists: &mut Lists,
    ) -> Self {
        let Change { direction, effect, scope, remote, local, services, before, after } = change;
        let [remote, local] =
            [Some(remote), local].map(|end| end.map(|addresses| Peers::new(addresses, nodes, lists)));
        let (from, to) = if direction.is_ingress() { (remote, local) } else { (local, remote) };
        let [before, after] =
            [(before, old), (after, new)].map(|(rule, tiers)| rule.map(|rule| Cited::new(&rule, tiers)));
        Self { effect, direction, scope, from, to, traffic: services, before, after }
    }
}

impl Peers {
    fn new(addresses: Addresses, nodes: &BTreeMap<String, Arc<FleetNode>>, lists: &mut Lists) -> Self {
        // No node has this address, so it shows what becomes of the stand-ins' network apart from them.
        let has_network = addresses.contains(STAND_IN_NETWORK.broadcast().into());
        let is_odd = |address: &IpAddr| addresses.contains(*address) != has_network;
        let odd = Vec::from_iter(
            nodes.iter().filter(|(_, node)| node.is_imagined && node.addresses.iter().any(is_odd)),
        );
        let names = Vec::from_iter(odd.iter().map(|(name, _)| (*name).clone()));
        let theirs = odd.iter().flat_map(|(_, node)| &node.addresses).copied().map(IpNet::from).collect();
        if has_network {
            Self {
                networks: lists.share(Addresses::union([&addresses, &theirs])),
                new_nodes: Vec::new(),
                except_new_nodes: names,
            }
        } else {
            Self {
                networks: lists.share(addresses.without(&theirs)),
                new_nodes: names,
                except_new_nodes: Vec::new(),
            }
        }
    }
}

fn some(names: &[String]) -> String {
    name_some(names.iter().map(String::as_str))
}

impl fmt::Display for Peers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.new_nodes[..], &self.except_new_nodes[..]) {
            ([], []) => write!(f, "{}", self.networks),
            ([], except) => write!(f, "{} (but not {})", self.networks, some(except)),
            (nodes, _) if self.networks.is_empty() => f.write_str(&some(nodes)),
            (nodes, _) => write!(f, "{} (and {})", self.networks, some(nodes)),
        }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let effect = if self.effect == Effect::Opens { "+ opens" } else { "- closes" };
        write!(f, "  {effect} {}", self.direction)?;
        self.from.iter().try_for_each(|peers| write!(f, " from {peers}"))?;
        self.to.iter().try_for_each(|peers| write!(f, " to {peers}"))?;
        let scope = match self.scope {
            Scope::All => "",
            Scope::NotReplies => ", except replies",
            Scope::Replies => ", replies only",
        };
        writeln!(f, "{scope}: {}", self.traffic)?;
        [("was", &self.before), ("now", &self.after)].into_iter().try_for_each(|(when, rule)| {
            writeln!(
                f,
                "      {when}: {}",
                rule.as_ref().map_or_else(|| "no rule".to_owned(), ToString::to_string)
            )
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Group { nodes, interfaces, changes, .. } in &self.groups {
            writeln!(f, "{}", printable(&format!("{} on {}:", some(interfaces), some(nodes))))?;
            changes.iter().try_for_each(|change| write!(f, "{change}"))?;
        }
        if self.groups.is_empty() {
            writeln!(f, "no traffic opens or closes")?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "note: {}", printable(note)))
    }
}
