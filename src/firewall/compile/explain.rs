//! Judges a described packet on the host, with the table and the lookup code that the kernel uses.

use std::num::NonZeroU32;

use kubecast_ebpf::{
    packet::Source,
    table::{Cause, Direction, Outcome, Table},
};

use super::{services, table::Compiled};
use crate::firewall::model::{AnyRule, Packet};

/// The rules behind a packet's fate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Verdict<'a> {
    /// The rule that decides. With none, the packet passes.
    pub rule: Option<&'a AnyRule>,
    /// The rule that would give the opposite verdict if audited policies were enforced.
    pub audited: Option<&'a AnyRule>,
}

impl Verdict<'_> {
    pub fn drops(&self) -> bool {
        self.rule.is_some_and(AnyRule::denies)
    }
}

impl Compiled {
    /// The verdict on a packet that is within any rate limit.
    pub fn explain(&self, interface: &str, packet: Packet) -> Verdict<'_> {
        let (table, direction) = (Table(&self.bytes), services::kernel_direction(packet.direction));
        let Some(entry) = self.interfaces.get(interface).and_then(|binding| table.entry(binding, direction))
        else {
            return Verdict::default();
        };
        let (source, destination) = match direction {
            Direction::Ingress => (packet.remote, packet.local),
            Direction::Egress => (packet.local, packet.remote),
        };
        let service =
            services::upkeep(packet).filter(|_| entry.column != 0).unwrap_or(services::parsed(packet));
        let rules = table.rules(entry, direction, source.into(), || Source::from(destination).bits);
        let mut judgement = rules.judge(service);
        if packet.answers() && judgement.flow_table(direction).is_some() {
            judgement = rules.judge_reply(service);
        }
        let rule = |outcome: Option<Outcome>| {
            let within = table.limit(outcome?).and_then(|limit| NonZeroU32::new(limit.within)).map(Outcome);
            let Cause::Rule(number) = within.or(outcome)?.cause() else { return None };
            self.numbers.get(number)
        };
        Verdict { rule: rule(judgement.enforced), audited: rule(judgement.audited) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::firewall::model::{
        self, Action, InterfaceRules, Match, NodeRules, PortRange, Rule, RuleSet, SourceGroup, Traffic,
    };

    #[test]
    fn only_echo_replies_and_errors_are_replies_in_icmp() {
        let deny = Rule {
            order: 1,
            matcher: Match::Any,
            action: Action::Deny,
            policy: None,
            audit: false,
            allow_replies: true,
        };
        let rules = RuleSet { enforced: vec![deny], ..RuleSet::default() };
        let eth0 = InterfaceRules::new([SourceGroup { cidrs: vec!["::/0".parse().unwrap()], rules }]);
        let compiled =
            Compiled::new(&NodeRules { interfaces: [("eth0".into(), eth0)].into() }.into(), false).unwrap();
        let passes = |kind: &u8| {
            let packet = Packet::arriving("fd00::1".parse().unwrap(), Traffic::Icmp { kind: *kind, code: 0 });
            !compiled.explain("eth0", Packet { is_reply: true, ..packet }).drops()
        };
        assert_eq!(Vec::from_iter((0..=255).filter(passes)), [1, 2, 3, 4, 129]);
    }

    #[test]
    fn only_the_longest_prefix_is_consulted() {
        let group = |cidr: &str, order, matcher| SourceGroup {
            cidrs: vec![cidr.parse().unwrap()],
            rules: RuleSet {
                enforced: vec![Rule {
                    order,
                    matcher,
                    action: Action::Deny,
                    policy: None,
                    audit: false,
                    allow_replies: false,
                }],
                ..RuleSet::default()
            },
        };
        let web = Match::Ports(model::Transport::Tcp, PortRange { first: 80, last: 89 });
        let eth0 = InterfaceRules::new([group("10.0.0.0/8", 1, Match::Any), group("10.1.0.0/16", 5, web)]);
        let compiled =
            Compiled::new(&NodeRules { interfaces: [("eth0".into(), eth0)].into() }.into(), false).unwrap();
        let order = |interface, source: &str, traffic| {
            compiled
                .explain(interface, Packet::arriving(source.parse().unwrap(), traffic))
                .rule
                .map(AnyRule::order)
        };
        let tcp = |port| Traffic::Port(model::Transport::Tcp, port);

        assert_eq!(order("eth0", "10.1.2.3", tcp(89)), Some(5));
        assert_eq!(order("eth0", "10.1.2.3", tcp(90)), None);
        assert_eq!(order("eth0", "10.2.0.1", Traffic::Icmp { kind: 8, code: 0 }), Some(1));
        assert_eq!(order("eth0", "10.2.0.1", Traffic::Other(47)), None);
        assert_eq!(order("eth0", "a00::1", tcp(80)), None);
        assert_eq!(order("eth1", "10.2.0.1", tcp(80)), None);
    }
}
