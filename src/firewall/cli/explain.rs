//! `kubecast firewall explain`: the verdict on one packet, and the reason for it.

use std::{collections::HashMap, fmt, net::IpAddr};

use anyhow::bail;
use ipnet::IpNet;
use serde::Serialize;

use super::{
    Output,
    source::{Loaded, Source},
};
use crate::firewall::{
    admission::name_some,
    compile::Compiled,
    model::{self, Action, AnyRule, InterfaceRules, Match, Rule, Traffic, Transport, enclosing},
};

/// The arguments of `explain`.
#[derive(Debug, clap::Args)]
pub struct Explain {
    /// The packet's source address
    #[arg(long, value_name = "ADDRESS")]
    src: IpAddr,
    /// The packet's protocol
    #[arg(long, value_enum, ignore_case = true, default_value = "tcp")]
    protocol: Protocol,
    /// The destination port, for TCP, UDP and SCTP
    #[arg(long, conflicts_with = "icmp_type")]
    port: Option<u16>,
    /// The message type, for ICMP
    #[arg(long, value_name = "TYPE")]
    icmp_type: Option<u8>,
    /// The message code, for ICMP
    #[arg(long, value_name = "CODE", default_value_t = 0, requires = "icmp_type")]
    icmp_code: u8,
    /// The packet answers something that the node sent or forwarded out of that interface
    #[arg(long)]
    reply: bool,
    /// Where the packet arrives [default: the only interface with rules]
    #[arg(short, long, value_name = "NAME")]
    interface: Option<String>,
    /// The form of the answer
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,
    #[command(flatten)]
    source: Source,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Protocol {
    Tcp,
    Udp,
    Sctp,
    /// ICMP or ICMPv6, as the source's family has it
    #[value(alias = "icmpv6")]
    Icmp,
    /// One that rules cannot name, such as GRE or ESP
    Other,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Explanation {
    verdict: Action,
    packet: String,
    interface: Option<String>,
    /// The longest CIDR that an enforced policy has for the source.
    cidr: Option<IpNet>,
    rule: Option<Cited>,
    /// The audit rule that would drop the packet.
    would_drop: Option<Cited>,
    reasons: Vec<String>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Cited {
    policy: Option<String>,
    order: u32,
    action: Action,
    #[serde(rename = "match")]
    matcher: String,
}

impl From<&Rule> for Cited {
    fn from(rule: &Rule) -> Self {
        let policy = rule.policy.as_deref().map(str::to_owned);
        Self { policy, order: rule.order, action: rule.action, matcher: rule.packets() }
    }
}

impl Explain {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let traffic = self.traffic()?;
        let explanation = self.explain(traffic, self.source.load().await?)?;
        self.output.print(&explanation)
    }

    fn traffic(&self) -> anyhow::Result<Traffic> {
        Ok(match (self.protocol, self.port, self.icmp_type) {
            (Protocol::Tcp, Some(port), _) => Traffic::Port(Transport::Tcp, port),
            (Protocol::Udp, Some(port), _) => Traffic::Port(Transport::Udp, port),
            (Protocol::Sctp, Some(port), _) => Traffic::Port(Transport::Sctp, port),
            (Protocol::Icmp, _, Some(kind)) => Traffic::Icmp { kind, code: self.icmp_code },
            (Protocol::Other, None, None) => Traffic::Other(253),
            _ => bail!(
                "give --port with --protocol tcp, udp or sctp, --icmp-type with icmp, and neither with other"
            ),
        })
    }

    fn explain(&self, traffic: Traffic, loaded: Loaded) -> anyhow::Result<Explanation> {
        let Loaded { rules, filter_other_protocols, mut notes, enforcement } = loaded;
        let names = || name_some(rules.interfaces.keys().map(String::as_str));
        if self.interface.is_none() && rules.interfaces.len() > 1 {
            bail!("choose the --interface: there are rules for {}", names());
        }
        let interface = self.interface.as_ref().or(rules.interfaces.keys().next());
        let reports = enforcement.iter().flat_map(|report| &report.interfaces);
        for report in reports.filter(|report| Some(&report.name) == interface && !report.enforced) {
            notes.push(format!(
                "{} is not enforced: {}",
                report.name,
                report.message.as_deref().unwrap_or("no reason given")
            ));
        }

        let what = match traffic {
            Traffic::Port(transport, port) => format!("{transport} to port {port}"),
            Traffic::Icmp { kind, code } if self.src.is_ipv4() => format!("ICMP type {kind} code {code}"),
            Traffic::Icmp { kind, code } => format!("ICMPv6 type {kind} code {code}"),
            Traffic::Other(_) => "another IP protocol".to_owned(),
        };
        let mut explanation = Explanation {
            verdict: Action::Allow,
            packet: format!("{what} from {}{}", self.src, if self.reply { " as a reply" } else { "" }),
            interface: interface.cloned(),
            cidr: None,
            rule: None,
            would_drop: None,
            reasons: Vec::new(),
            notes,
        };
        match interface.and_then(|name| rules.interfaces.get_key_value(name)) {
            None if rules.interfaces.is_empty() => {
                explanation.reasons.push("no policy applies to the node".to_owned())
            }
            None => explanation
                .reasons
                .push(format!("no policy names this interface; there are rules for {}", names())),
            Some((name, here)) => {
                let compiled = Compiled::new(&rules.clone().into(), filter_other_protocols)?;
                let packet = model::Packet::arriving(self.src, traffic);
                let unsolicited = compiled.explain(name, packet);
                let verdict = compiled.explain(name, model::Packet { is_reply: self.reply, ..packet });
                let skipped_by_replies = unsolicited
                    .audited
                    .or(unsolicited.rule)
                    .and_then(AnyRule::merged)
                    .filter(|rule| rule.allow_replies);
                explanation.notes.extend(skipped_by_replies.map(Cited::from).map(|rule| match self.reply {
                    true => format!("if it were no reply, {rule} would apply"),
                    false => "that rule lets replies pass; for the verdict on one, add --reply".to_owned(),
                }));
                explanation.verdict =
                    verdict.rule.and_then(AnyRule::merged).map_or(Action::Allow, |rule| rule.action);
                explanation.rule = verdict.rule.and_then(AnyRule::merged).map(Cited::from);
                explanation.would_drop = verdict.audited.and_then(AnyRule::merged).map(Cited::from);
                if matches!(traffic, Traffic::Other(_)) && !filter_other_protocols {
                    explanation
                        .reasons
                        .push("such protocols pass unless the Config sets filterOtherProtocols".to_owned());
                } else {
                    explanation
                        .reason_about(here, Packet { source: self.src, traffic, is_reply: self.reply });
                }
            }
        }
        Ok(explanation)
    }
}

#[derive(Clone, Copy)]
struct Packet {
    source: IpAddr,
    traffic: Traffic,
    is_reply: bool,
}

impl Packet {
    fn matches(self, rule: &Rule) -> bool {
        let narrowest = match self.traffic {
            Traffic::Port(transport, port) => Match::port(transport, port),
            Traffic::Icmp { kind, code } if self.source.is_ipv4() => Match::Icmp { kind, code },
            Traffic::Icmp { kind, code } => Match::Icmpv6 { kind, code },
            Traffic::Other(_) => Match::Any,
        };
        rule.matcher.contains(narrowest) && !(self.is_reply && rule.allow_replies)
    }
}

impl Explanation {
    /// Puts the lookup into words. The verdict is not from here, but from the kernel's own code.
    fn reason_about(&mut self, rules: &InterfaceRules, packet: Packet) {
        let source = packet.source;
        let sources: HashMap<_, _> = rules.sources().filter(|(_, rules)| !rules.inherited).collect();
        let mut holders =
            enclosing(source.into()).filter_map(|cidr| Some((cidr, &sources.get(&cidr)?.enforced)));
        let Some((cidr, rules)) = holders.next() else {
            self.reasons.push(format!("no enforced CIDR holds {source}, and the default is to pass"));
            return;
        };
        self.cidr = Some(cidr);
        self.reasons.push(if cidr.contains(&source) {
            format!("{cidr} is the longest CIDR that holds {source}")
        } else {
            format!("{cidr} is the only /0, so it covers both address families")
        });
        self.reasons.push(match &self.rule {
            Some(rule) => format!("its first matching rule is {rule}"),
            None if rules.is_empty() => "it has no rules, and the default is to pass".to_owned(),
            None => "none of its rules matches, and the default is to pass".to_owned(),
        });
        if self.rule.is_some() {
            return;
        }
        let has_own_default = sources.keys().any(|cidr| cidr.prefix_len() == 0 && cidr.contains(&source));
        for (broader, rules) in holders.filter(|(broader, _)| broader.contains(&source) || !has_own_default) {
            let first = rules.iter().find(|rule| packet.matches(rule));
            if let Some(rule) = first.filter(|rule| rule.action == Action::Deny).map(Cited::from) {
                self.reasons.push(format!("{broader} has {rule}, but a broader CIDR is never consulted"));
            }
        }
    }
}

impl fmt::Display for Cited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "order {} ({} {})", self.order, self.action, self.matcher)?;
        self.policy.iter().try_for_each(|policy| write!(f, " of policy {policy}"))
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let on = self.interface.as_ref().map(|name| format!(" on {name}")).unwrap_or_default();
        writeln!(f, "{}: {}{on}", self.verdict, self.packet)?;
        self.reasons.iter().try_for_each(|reason| writeln!(f, "  {reason}"))?;
        self.would_drop.iter().try_for_each(|rule| writeln!(f, "  audit: {rule} would drop it"))?;
        self.notes.iter().try_for_each(|note| writeln!(f, "  note: {note}"))
    }
}
