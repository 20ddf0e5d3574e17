//! Puts a verdict into words. The verdict itself is from the kernel's own code.

use std::{collections::HashMap, fmt};

use ipnet::IpNet;
use serde::Serialize;

use super::load::Loaded;
use crate::firewall::{
    api::ordered::LimitKey,
    cli::cited::Cited,
    compile::{Compiled, Verdict},
    model::{
        Action, AnyRule, BoundPolicy, Direction, InterfaceRules, Match, Mode, OrderedRule, Packet, Protocol,
        Rule, RuleAction, Tier, Traffic, enclosing,
    },
};
use crate::support::quote::{name_some, printable};

/// Stands for an IP protocol that no rule names. It is set aside for experiments.
pub const UNNAMED_PROTOCOL: u8 = 253;

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub verdict: Action,
    packet: String,
    direction: Direction,
    pub interface: Option<String>,
    /// The longest CIDR that an enforced IngressNodeFirewall has for the source.
    cidr: Option<IpNet>,
    rule: Option<Cited>,
    /// The Pass rules that the packet met.
    passes: Vec<Cited>,
    /// The rule that would drop the packet if audited policies were enforced.
    would_drop: Option<Cited>,
    /// The one that would let it in.
    would_admit: Option<Cited>,
    reasons: Vec<String>,
    pub notes: Vec<String>,
}

/// One packet on one interface of one node.
pub struct Case<'a> {
    pub loaded: &'a Loaded,
    pub compiled: &'a Compiled,
    /// Absent if the node has no rules.
    pub interface: Option<&'a str>,
    pub packet: Packet,
}

impl Case<'_> {
    pub fn explain(mut self) -> Explanation {
        let (loaded, interface) = (self.loaded, self.interface.unwrap_or_default());
        let mut notes = loaded.notes.clone();
        notes.extend(
            loaded.unenforced.get(interface).map(|why| format!("{interface} is not enforced: {why}")),
        );
        let packet = self
            .packet
            .to_string()
            .replace(&format!("IP protocol {UNNAMED_PROTOCOL}"), "another IP protocol");
        notes.extend(self.assume_local_address());

        let verdict = self.compiled.explain(interface, self.packet);
        let audited = verdict.audited.map(|rule| self.cite(rule));
        let passes = loaded.tiers.decide(interface, self.packet, loaded.filter_other_protocols).passes;
        let mut explanation = Explanation {
            verdict: if verdict.drops() { Action::Deny } else { Action::Allow },
            packet,
            direction: self.packet.direction,
            interface: self.interface.map(str::to_owned),
            cidr: None,
            rule: verdict.rule.map(|rule| self.cite(rule)),
            passes: passes.into_iter().map(|rule| self.cite(&AnyRule::Named(rule))).collect(),
            would_drop: audited.clone().filter(|_| !verdict.drops()),
            would_admit: audited.filter(|_| verdict.drops()),
            reasons: Vec::new(),
            notes,
        };
        if loaded.interfaces.is_empty() {
            explanation.reasons.push("no policy applies to the node".to_owned());
        } else if !loaded.tiers.interfaces().iter().any(|name| *name == interface) {
            let names = name_some(loaded.interfaces.iter().map(String::as_str));
            explanation.reasons.push(format!("no policy names this interface; there are rules for {names}"));
        } else {
            self.walk_tiers(&mut explanation, verdict);
            explanation.notes.extend(self.on_replies().into_iter().chain(self.on_skipped_rules(verdict)));
        }
        explanation
    }

    fn cite(&self, rule: &AnyRule) -> Cited {
        Cited::new(rule, &self.loaded.tiers)
    }

    fn policies(&self) -> impl Iterator<Item = &BoundPolicy> {
        self.loaded.tiers.ordered_on(self.interface.unwrap_or_default()).map(|policy| &**policy)
    }

    /// Fills in the node's end of the packet, if that was not given and matters. Returns a note on that.
    fn assume_local_address(&mut self) -> Option<String> {
        let Packet { direction, remote, local, .. } = self.packet;
        if !local.is_unspecified()
            || !self.policies().flat_map(|it| it.rules(direction)).any(|rule| rule.local.is_some())
        {
            return None;
        }
        let own = self.loaded.addresses.iter().find(|address| address.is_ipv4() == remote.is_ipv4());
        self.packet.local = own.copied().unwrap_or(local);
        let (end, flag) = if direction.is_ingress() { ("destination", "--dst") } else { ("source", "--src") };
        let taken = if own.is_some() { "the Node's first address" } else { "one that none of them lists" };
        Some(format!("some rules look at the {end}, which was taken to be {taken}; choose it with {flag}"))
    }

    fn walk_tiers(&self, explanation: &mut Explanation, verdict: Verdict<'_>) {
        let has_rules = |tier| {
            let mut enforced =
                self.policies().filter(|it| (it.policy.tier, it.policy.mode) == (tier, Mode::Enforce));
            enforced.any(|policy| policy.rules(self.packet.direction).next().is_some())
        };
        if has_rules(Tier::Admin) && explanation.walk(Tier::Admin, self.packet) {
            return;
        }
        let merged = self
            .interface
            .and_then(|name| self.loaded.tiers.merged_on(name))
            .filter(|_| self.packet.direction.is_ingress());
        if let Some(rules) = merged {
            let otherwise =
                if has_rules(Tier::Baseline) { "so it goes on" } else { "and the default is to pass" };
            let decider = verdict.rule.and_then(AnyRule::merged);
            self.walk_merged(explanation, rules, decider, otherwise);
            if decider.is_some() || !has_rules(Tier::Baseline) {
                return;
            }
        }
        if !(has_rules(Tier::Baseline) && explanation.walk(Tier::Baseline, self.packet)) {
            let direction = self.packet.direction;
            explanation
                .reasons
                .push(format!("no {direction} rule accepts or denies it, and the default is to pass"));
        }
    }

    fn walk_merged(
        &self,
        explanation: &mut Explanation,
        rules: &InterfaceRules,
        decider: Option<&Rule>,
        otherwise: &str,
    ) {
        let (packet, source, reasons) = (self.packet, self.packet.remote, &mut explanation.reasons);
        if matches!(packet.traffic, Traffic::Other(_)) && !self.loaded.filter_other_protocols {
            return reasons.push(
                "IngressNodeFirewalls let such protocols pass unless the Config sets filterOtherProtocols"
                    .to_owned(),
            );
        }
        let cite = |rule: &Rule| self.cite(&AnyRule::Merged(rule.clone()));
        let sources: HashMap<_, _> = rules.sources().filter(|(_, rules)| !rules.inherited).collect();
        let mut holders =
            enclosing(source.into()).filter_map(|cidr| Some((cidr, &sources.get(&cidr)?.enforced)));
        let Some((cidr, rules)) = holders.next() else {
            return reasons.push(format!("no enforced CIDR holds {source}, {otherwise}"));
        };
        explanation.cidr = Some(cidr);
        reasons.push(if cidr.contains(&source) {
            format!("{cidr} is the longest CIDR that holds {source}")
        } else {
            format!("{cidr} is the only /0, so it covers both address families")
        });
        reasons.push(match decider {
            Some(rule) => format!("its first matching rule is {}", cite(rule)),
            None if rules.is_empty() => format!("it has no rules, {otherwise}"),
            None => format!("none of its rules matches, {otherwise}"),
        });
        let just_misses = |rule: &&Rule| match (rule.matcher, packet.traffic) {
            (Match::Ports(ours, ports), Traffic::Port(transport, port)) => {
                ours == transport && ports.first < ports.last && ports.last.checked_add(1) == Some(port)
            }
            _ => false,
        };
        let missed = rules.iter().take_while(|rule| Some(*rule) != decider).filter(just_misses);
        explanation.notes.extend(
            missed.map(|rule| format!("a range leaves out its end, so {} does not match", cite(rule))),
        );
        if decider.is_some() {
            return;
        }
        let has_own_default = sources.keys().any(|cidr| cidr.prefix_len() == 0 && cidr.contains(&source));
        let matches = |rule: &&Rule| {
            rule.matcher.contains(packet.narrowest_match()) && !(packet.answers() && rule.allow_replies)
        };
        for (broader, rules) in holders.filter(|(broader, _)| broader.contains(&source) || !has_own_default) {
            if let Some(rule) = rules.iter().find(matches).filter(|rule| rule.action == Action::Deny) {
                reasons.push(format!("{broader} has {}, but a broader CIDR is never consulted", cite(rule)));
            }
        }
    }

    fn on_replies(&self) -> Option<String> {
        let judge = |is_reply| {
            self.compiled.explain(self.interface.unwrap_or_default(), Packet { is_reply, ..self.packet })
        };
        let (unsolicited, reply) = (judge(false), judge(true));
        let skipped = unsolicited.rule.into_iter().chain(unsolicited.audited).find(|rule| rule.denies());
        let skipped = skipped.filter(|rule| ![reply.rule, reply.audited].contains(&Some(rule)))?;
        Some(match self.packet.is_reply {
            true => format!("if it were no reply, {} would apply", self.cite(skipped)),
            false => format!("{} lets replies pass; for the verdict on one, add --reply", self.cite(skipped)),
        })
    }

    /// Notes on the ordered rules that a reader may expect to match, up to the one that decides.
    fn on_skipped_rules(&self, verdict: Verdict<'_>) -> Vec<String> {
        let enforced = self.policies().filter(|it| it.policy.mode == Mode::Enforce);
        let rules = enforced.flat_map(|policy| {
            policy.policy.rules.iter().enumerate().map(move |(index, rule)| (policy, index, rule))
        });
        let is_before = |policy: &BoundPolicy, rule: &OrderedRule| match verdict.rule {
            Some(AnyRule::Named(decider)) => rule.named != *decider,
            Some(AnyRule::Merged(_)) => policy.policy.tier == Tier::Admin,
            None => true,
        };
        let unnamed = Packet { traffic: Traffic::Other(UNNAMED_PROTOCOL), ..self.packet };
        let note = |(policy, index, rule): (&BoundPolicy, usize, &OrderedRule)| {
            let cited = || self.cite(&AnyRule::Named(rule.named.clone()));
            if let Some(time) = rule.expires.filter(|_| policy.absent.contains(&index)) {
                return policy.matches(rule, self.packet).then(|| format!("{} expired at {time}", cited()));
            }
            let mut numbers = rule
                .protocols
                .iter()
                .flatten()
                .filter_map(|it| if let Protocol::Ip(number) = it { Some(*number) } else { None });
            if self.packet == unnamed
                && numbers.any(|it| policy.matches(rule, Packet { traffic: Traffic::Other(it), ..unnamed }))
            {
                return Some(format!("{} names IP protocols; ask about one with --ip-protocol", cited()));
            }
            let denies_all = rule.protocols.is_none() && rule.named.action == RuleAction::Deny;
            (denies_all && self.packet.is_upkeep() && policy.matches(rule, unnamed)).then(|| {
                format!(
                    "a host needs this to stay on its link, so it skips {}, which names no protocols",
                    cited()
                )
            })
        };
        rules.take_while(|(policy, _, rule)| is_before(policy, rule)).filter_map(note).collect()
    }
}

impl Explanation {
    /// Says what a tier does with the packet, and returns whether that is final.
    fn walk(&mut self, tier: Tier, packet: Packet) -> bool {
        let mut met =
            self.rule.iter().chain(&self.passes).filter_map(|rule| Some((rule, rule.named.as_ref()?)));
        let Some((rule, named)) = met.find(|(_, named)| named.tier == tier) else {
            self.reasons.push(format!("{tier:?} tier: no rule matches"));
            return false;
        };
        let is_final = self.rule.as_ref() == Some(rule);
        let effect = if is_final { "is the first that matches" } else { "skips the rest of the tier" };
        self.reasons.push(format!("{tier:?} tier, priority {}: {rule} {effect}", named.priority));
        self.reasons.extend(named.rate_limit.as_ref().map(|limit| {
            let what =
                if packet.traffic.number(packet.family()) == 6 { "new connections" } else { "packets" };
            let whose = if limit.by == LimitKey::Source { "for each source" } else { "in all" };
            format!(
                "it admits {} {what} a minute {whose}, in bursts of {}, and drops the excess",
                limit.per_minute, limit.burst
            )
        }));
        self.reasons.extend(named.expires_at.as_ref().map(|time| format!("it expires at {time}")));
        is_final
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let way = if self.direction.is_ingress() { "on" } else { "out of" };
        let on =
            self.interface.as_ref().map(|name| format!(" {way} {}", printable(name))).unwrap_or_default();
        writeln!(f, "{}: {}{on}", self.verdict, self.packet)?;
        let audit = (self.would_drop.iter().map(|rule| format!("audit: {rule} would drop it")))
            .chain(self.would_admit.iter().map(|rule| format!("audit: {rule} would let it pass")));
        let mut lines = self
            .reasons
            .iter()
            .cloned()
            .chain(audit)
            .chain(self.notes.iter().map(|note| format!("note: {note}")));
        lines.try_for_each(|line| writeln!(f, "  {}", printable(&line)))
    }
}
