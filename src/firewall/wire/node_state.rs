//! Writes a node's rules into a NodeState, and reads them back.

use std::{collections::BTreeMap, fmt, sync::Arc};

use ipnet::{IpNet, Ipv4Net};

use super::provenance::{self, EntryProvenance, PolicyRecord, Provenance};
use crate::firewall::{
    api::{Entry, NodeState, NodeStateSpec},
    model::{
        FieldError, InterfaceRules, LimitError, MAX_NODE_STATE_BYTES, MAX_PROVENANCE_BYTES, NodeRules, Rule,
        RuleSet, SourceGroup, parse_cidr, partition,
    },
};

/// A CIDR or a rule of a NodeState that had to be left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub interface: String,
    pub error: FieldError,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.interface, self.error)
    }
}

/// The two parts of a NodeState that hold rules. They must be written in one request.
#[derive(Clone, Debug, PartialEq)]
pub struct Stored {
    pub spec: NodeStateSpec,
    /// The value of the provenance annotation.
    pub provenance: String,
}

impl Stored {
    /// Checks the limits on bytes.
    pub fn check_limits(&self) -> Result<(), LimitError> {
        if self.provenance.len() > MAX_PROVENANCE_BYTES {
            return Err(LimitError::Provenance { bytes: self.provenance.len() });
        }
        let json = serde_json::to_vec(&(&self.spec, &self.provenance)).expect("a spec has only string keys");
        if json.len() > MAX_NODE_STATE_BYTES {
            return Err(LimitError::Size { bytes: json.len() });
        }
        Ok(())
    }

    /// A NodeState with nothing else in it.
    pub fn into_node_state(self, name: &str) -> NodeState {
        let mut state = NodeState::new(name, self.spec);
        state.metadata.annotations = Some([(provenance::ANNOTATION.to_owned(), self.provenance)].into());
        state
    }
}

impl NodeRules {
    /// Reads a NodeState, leaving out only the CIDRs and rules that are bad. It does not check the limits.
    ///
    /// If the annotation is absent, or describes another spec, rules have no policy, nothing is audited, and
    /// replies are judged like any other packet.
    pub fn from_node_state(state: &NodeState) -> (Self, Vec<Problem>) {
        let (rules, problems, _) = Self::with_provenance(state);
        (rules, problems)
    }

    /// The same, with the annotation if it was of use.
    pub fn with_provenance(state: &NodeState) -> (Self, Vec<Problem>, Option<Provenance>) {
        if let Some(provenance) = Provenance::of(&state.metadata) {
            let (rules, problems) = read(&state.spec, &provenance);
            if rules.digest() == provenance.digest {
                return (rules, problems, Some(provenance));
            }
        }
        let (rules, problems) = read(&state.spec, &Provenance::default());
        (rules, problems, None)
    }

    #[cfg(test)]
    fn to_stored(&self, policies: Vec<PolicyRecord>) -> Stored {
        self.to_stored_after(policies, |_| None)
    }

    /// The stored form of these rules, which came from `policies`. `first_wildcard` gives the `/0` that those name first on
    /// an interface.
    ///
    /// Upstream's daemon applies the last `/0` of a NodeState to both families, and its operator writes them as they
    /// were named. While that daemon runs beside ours, another order would change its verdicts.
    pub fn to_stored_after(
        &self,
        policies: Vec<PolicyRecord>,
        first_wildcard: impl Fn(&str) -> Option<IpNet>,
    ) -> Stored {
        let mut names = Numbering::default();
        let mut audit_rules = Numbering::default();
        let mut spec = NodeStateSpec::default();
        let mut interfaces = BTreeMap::new();
        for (interface, rules) in &self.interfaces {
            let mut groups = Vec::from_iter(rules.groups());
            let place = |cidr: IpNet| groups.iter().position(|it| it.cidrs.binary_search(&cidr).is_ok());
            // `0.0.0.0/0` sorts first of all.
            if let (Some(0), Some(first)) =
                (place(Ipv4Net::default().into()), first_wildcard(interface).and_then(place))
            {
                groups[..=first].rotate_left(1);
            }
            let (entries, notes) = (groups.into_iter())
                .map(|SourceGroup { cidrs, rules }| {
                    let entry = Entry {
                        source_cidrs: cidrs.iter().map(ToString::to_string).collect(),
                        rules: rules.enforced.iter().map(Rule::to_api).collect(),
                    };
                    let note = EntryProvenance {
                        from: rules.enforced.iter().map(|rule| names.of_policy(rule)).collect(),
                        audit: rules.audit.iter().map(|rule| audit_rules.of(rule)).collect(),
                        replies: allowing_replies(&rules.enforced),
                        inherited: rules.inherited,
                    };
                    (entry, note)
                })
                .unzip();
            spec.interface_ingress_rules.insert(interface.clone(), entries);
            interfaces.insert(interface.clone(), notes);
        }
        let provenance = Provenance {
            version: provenance::VERSION,
            digest: self.digest(),
            policies,
            audit_rules: audit_rules
                .items
                .iter()
                .map(|rule| (names.of_policy(rule), rule.to_api()))
                .collect(),
            audit_replies: allowing_replies(audit_rules.items.iter().copied()),
            names: names.items.iter().map(ToString::to_string).collect(),
            interfaces,
        };
        Stored {
            spec,
            provenance: serde_json::to_string(&provenance).expect("provenance has only string keys"),
        }
    }
}

/// The places of the rules that let replies pass.
fn allowing_replies<'a>(rules: impl IntoIterator<Item = &'a Rule>) -> Vec<usize> {
    rules.into_iter().enumerate().filter(|(_, rule)| rule.allow_replies).map(|(place, _)| place).collect()
}

/// Numbers distinct values in the order of their first appearance.
struct Numbering<'a, T> {
    items: Vec<&'a T>,
    numbers: BTreeMap<&'a T, usize>,
}

impl<T> Default for Numbering<'_, T> {
    fn default() -> Self {
        Self { items: Vec::new(), numbers: BTreeMap::new() }
    }
}

impl<'a, T: Ord> Numbering<'a, T> {
    fn of(&mut self, item: &'a T) -> usize {
        *self.numbers.entry(item).or_insert_with(|| {
            self.items.push(item);
            self.items.len() - 1
        })
    }
}

impl<'a> Numbering<'a, Arc<str>> {
    fn of_policy(&mut self, rule: &'a Rule) -> Option<usize> {
        rule.policy.as_ref().map(|name| self.of(name))
    }
}

fn read(spec: &NodeStateSpec, provenance: &Provenance) -> (NodeRules, Vec<Problem>) {
    let names: Vec<Arc<str>> = provenance.names.iter().map(|name| name.as_str().into()).collect();
    let name = |index: Option<usize>| names.get(index?).cloned();
    let audit_rule = |index: &usize| {
        let (policy, rule) = provenance.audit_rules.get(*index)?;
        let allow_replies = provenance.audit_replies.binary_search(index).is_ok();
        Some(Rule { policy: name(*policy), audit: true, allow_replies, ..Rule::parse(rule).ok()? })
    };

    let no_note = EntryProvenance::default();
    let mut node = NodeRules::default();
    let mut problems = Vec::new();
    for (interface, entries) in &spec.interface_ingress_rules {
        let mut report = |error| problems.push(Problem { interface: interface.clone(), error });
        let notes = provenance.interfaces.get(interface).map_or(&[][..], Vec::as_slice);
        let mut groups = Vec::new();
        for (i, entry) in entries.iter().enumerate() {
            let note = notes.get(i).unwrap_or(&no_note);
            let audit = note.audit.iter().filter_map(audit_rule).collect();
            let mut rules = RuleSet { enforced: Vec::new(), audit, inherited: note.inherited };
            for (j, rule) in entry.rules.iter().enumerate() {
                match Rule::parse(rule) {
                    Ok(rule) => rules.enforced.push(Rule {
                        policy: name(note.from.get(j).copied().flatten()),
                        allow_replies: note.replies.binary_search(&j).is_ok(),
                        ..rule
                    }),
                    Err(error) => report(error.under(&format!("[{i}].rules[{j}]"))),
                }
            }
            let mut cidrs = Vec::new();
            for (j, text) in entry.source_cidrs.iter().enumerate() {
                match parse_cidr(text) {
                    Ok(cidr) => cidrs.push(cidr),
                    Err(reason) => report(FieldError::new(format!("[{i}].sourceCIDRs[{j}]"), text, reason)),
                }
            }
            groups.push(SourceGroup { cidrs, rules });
        }
        node.interfaces.insert(interface.clone(), combine(&groups, report));
    }
    (node, problems)
}

/// Upstream writes one network twice if it was spelled in two ways. The earlier entry keeps a contested order.
fn combine(entries: &[SourceGroup], mut report: impl FnMut(FieldError)) -> InterfaceRules {
    let parts = partition(entries.iter().map(|entry| entry.cidrs.as_slice()));
    InterfaceRules::new(parts.into_iter().map(|(indexes, cidrs)| {
        let mut slots = BTreeMap::new();
        for &i in &indexes {
            for rule in &entries[i].rules.enforced {
                let holder = *slots.entry(rule.order).or_insert(rule);
                if !holder.agrees_with(rule) {
                    let reason = format!("{rule} for {} is left out in favour of {holder}", cidrs[0]);
                    report(FieldError::new(format!("[{i}].rules"), (), reason));
                }
            }
        }
        let RuleSet { audit, inherited, .. } = &entries[indexes[0]].rules;
        let enforced = slots.into_values().cloned().collect();
        SourceGroup { cidrs, rules: RuleSet { enforced, audit: audit.clone(), inherited: *inherited } }
    }))
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use ipnet::IpNet;
    use serde_json::json;

    use super::*;
    use crate::firewall::model::{Action, MAX_CIDRS, Match, PortRange, Transport};

    fn node(cidrs: Vec<IpNet>) -> NodeRules {
        let matcher = Match::Ports(Transport::Tcp, PortRange { first: 80, last: 89 });
        let web = Rule {
            order: 7,
            matcher,
            action: Action::Deny,
            policy: Some("web".into()),
            audit: false,
            allow_replies: false,
        };
        let trial =
            Rule { order: 9, matcher: Match::Any, policy: Some("trial".into()), audit: true, ..web.clone() };
        let rules = RuleSet { enforced: vec![web], audit: vec![trial], inherited: true };
        NodeRules {
            interfaces: [("eth0".to_owned(), InterfaceRules::new([SourceGroup { cidrs, rules }]))].into(),
        }
    }

    fn small() -> NodeRules {
        node(vec!["10.0.0.0/8".parse().unwrap(), "2001:db8::/32".parse().unwrap()])
    }

    #[test]
    fn rules_come_back_as_they_were_written_and_audit_rules_stay_out_of_the_spec() {
        let state = small().to_stored(vec![]).into_node_state("n");
        assert_eq!(NodeRules::from_node_state(&state), (small(), vec![]));
        let rule = json!({
            "order": 7, "action": "Deny", "protocolConfig": { "protocol": "TCP", "tcp": { "ports": "80-90" } },
        });
        assert_eq!(
            json!(state.spec.interface_ingress_rules),
            json!({ "eth0": [{ "sourceCIDRs": ["10.0.0.0/8", "2001:db8::/32"], "rules": [rule] }] })
        );
    }

    #[test]
    fn each_rule_remembers_whether_it_lets_replies_pass() {
        let mut group = small().interfaces["eth0"].groups()[0].clone();
        for rules in [&mut group.rules.enforced, &mut group.rules.audit] {
            rules.push(Rule { order: 20, allow_replies: true, ..rules[0].clone() });
        }
        let rules = NodeRules { interfaces: [("eth0".to_owned(), InterfaceRules::new([group]))].into() };
        assert_eq!(
            NodeRules::from_node_state(&rules.to_stored(vec![]).into_node_state("n")),
            (rules, vec![])
        );
    }

    #[test]
    fn the_digest_is_the_same_in_every_version() {
        assert_eq!(small().digest(), "84fe4f0fbffac2ca4031da130271569f");
    }

    #[test]
    fn an_annotation_for_another_spec_is_ignored() {
        let mut state = small().to_stored(vec![]).into_node_state("n");
        state.spec.interface_ingress_rules.get_mut("eth0").unwrap()[0].rules[0].order = 8;
        let (rules, _) = NodeRules::from_node_state(&state);
        let rules = &rules.interfaces["eth0"].groups()[0].rules;
        assert_eq!((rules.enforced[0].order, &rules.enforced[0].policy, rules.audit.len()), (8, &None, 0));
    }

    #[test]
    fn a_state_from_upstream_loses_only_what_is_bad() {
        let deny = |order| json!({ "order": order, "action": "Deny", "protocolConfig": { "protocol": "" } });
        let bad = json!({ "order": 3, "protocolConfig": { "protocol": "UDP", "udp": { "ports": "dns" } } });
        let state = json!({ "spec": { "interfaceIngressRules": { "eth0": [
            { "sourceCIDRs": ["10.0.0.1/24"], "rules": [deny(500), bad] },
            { "sourceCIDRs": ["10.0.0.0/24", "nonsense"], "rules": [deny(2), { "order": 500 }] },
        ]}}});
        let (rules, problems) = NodeRules::from_node_state(&serde_json::from_value(state).unwrap());

        let [group] = rules.interfaces["eth0"].groups() else { panic!("{rules:?}") };
        assert_eq!(group.cidrs, ["10.0.0.0/24".parse::<IpNet>().unwrap()]);
        let kept: Vec<_> = group.rules.enforced.iter().map(ToString::to_string).collect();
        assert_eq!(kept, ["order 2 (Deny all)", "order 500 (Deny all)"]);
        let fields: Vec<_> = problems.iter().map(|problem| problem.error.field.as_str()).collect();
        assert_eq!(fields, ["[0].rules[1].protocolConfig.udp.ports", "[1].sourceCIDRs[1]", "[1].rules"]);
    }

    #[test]
    fn the_annotation_does_not_grow_with_the_cidrs() {
        let hosts = |count: usize| {
            node((0..count as u32).map(|i| IpNet::V4(Ipv4Addr::from(0xc612_0000 + i).into())).collect())
        };
        let stored = hosts(MAX_CIDRS).to_stored(vec![]);
        assert_eq!(stored.provenance.len(), small().to_stored(vec![]).provenance.len());
        assert_eq!((hosts(MAX_CIDRS).check_limits(), stored.check_limits()), (Ok(()), Ok(())));
        assert_eq!(hosts(MAX_CIDRS + 1).check_limits(), Err(LimitError::Cidrs { count: MAX_CIDRS + 1 }));
    }
}
