//! Judges a described packet on the host, with the table and the lookup code that the kernel uses.

use std::net::IpAddr;

use kubecast_ebpf::{
    flow::icmp_can_answer,
    packet::{Service, Source, Transport},
    table::{Cause, Outcome, Table},
};

use super::table::{Compiled, kernel_transport};
use crate::firewall::model::{self, Action, Rule};

/// What a packet carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    /// A protocol with ports, and the destination port.
    Port(model::Transport, u16),
    /// ICMP from an IPv4 source, ICMPv6 from an IPv6 one.
    Icmp { kind: u8, code: u8 },
    /// An IP protocol that rules cannot name, such as GRE or ESP.
    Other,
}

/// The rules behind a packet's fate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Verdict<'a> {
    /// The rule that decides. With none, the packet passes.
    pub rule: Option<&'a Rule>,
    /// The audit rule that would drop a packet that passes.
    pub would_drop: Option<&'a Rule>,
}

impl Verdict<'_> {
    pub fn drops(&self) -> bool {
        self.rule.is_some_and(|rule| rule.action == Action::Deny)
    }
}

impl Compiled {
    /// The verdict on a whole, well-formed packet that arrives on an interface, and answers nothing.
    pub fn explain(&self, interface: &str, source: IpAddr, traffic: Traffic) -> Verdict<'_> {
        self.verdict(interface, source, traffic, false)
    }

    /// The same for a packet that answers a recorded flow.
    pub fn explain_reply(&self, interface: &str, source: IpAddr, traffic: Traffic) -> Verdict<'_> {
        self.verdict(interface, source, traffic, true)
    }

    fn verdict(&self, interface: &str, source: IpAddr, traffic: Traffic, is_reply: bool) -> Verdict<'_> {
        let Some(binding) = self.interfaces.get(interface) else {
            return Verdict::default();
        };
        let icmp = if source.is_ipv4() { Transport::Icmp } else { Transport::Icmp6 };
        let service = match traffic {
            Traffic::Port(transport, port) => Service::new(kernel_transport(transport), port),
            Traffic::Icmp { kind, code } => Service::new(icmp, u16::from_be_bytes([kind, code])),
            Traffic::Other => Service::new(Transport::Other, 0),
        };
        let rules = Table(&self.bytes).rules(binding, source.into());
        let mut judgement = rules.judge(service);
        let can_answer = match traffic {
            Traffic::Icmp { kind, .. } => icmp_can_answer(Source::from(source).family, kind),
            _ => true,
        };
        if is_reply && can_answer && judgement.flow_table().is_some() {
            judgement = rules.judge_reply(service);
        }
        let rule = |outcome: Option<Outcome>| match outcome?.cause() {
            Cause::Rule(number) => self.numbers.get(number),
            Cause::Defect(_) => None,
        };
        Verdict { rule: rule(judgement.enforced), would_drop: rule(judgement.audited) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::firewall::model::{InterfaceRules, Match, NodeRules, PortRange, RuleSet, SourceGroup};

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
            Compiled::new(&NodeRules { interfaces: [("eth0".into(), eth0)].into() }, false).unwrap();
        let passes = |kind: &u8| {
            !compiled
                .explain_reply("eth0", "fd00::1".parse().unwrap(), Traffic::Icmp { kind: *kind, code: 0 })
                .drops()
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
            Compiled::new(&NodeRules { interfaces: [("eth0".into(), eth0)].into() }, false).unwrap();
        let order = |interface, source: &str, traffic| {
            compiled.explain(interface, source.parse().unwrap(), traffic).rule.map(|rule| rule.order)
        };
        let tcp = |port| Traffic::Port(model::Transport::Tcp, port);

        assert_eq!(order("eth0", "10.1.2.3", tcp(89)), Some(5));
        assert_eq!(order("eth0", "10.1.2.3", tcp(90)), None);
        assert_eq!(order("eth0", "10.2.0.1", Traffic::Icmp { kind: 8, code: 0 }), Some(1));
        assert_eq!(order("eth0", "10.2.0.1", Traffic::Other), None);
        assert_eq!(order("eth0", "a00::1", tcp(80)), None);
        assert_eq!(order("eth1", "10.2.0.1", tcp(80)), None);
    }
}
