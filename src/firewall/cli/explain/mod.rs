//! `kubecast firewall explain`: the verdict on one packet, and the reason for it.

mod load;
mod reasons;

use std::{fmt, net::IpAddr};

use anyhow::{Context, bail, ensure};
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use self::{
    load::{Loaded, Source},
    reasons::{Case, Explanation, UNNAMED_PROTOCOL},
};
use super::Output;
use crate::firewall::{
    compile::Compiled,
    merge::MAIN_INTERFACE,
    model::{Action, Direction, Family, Packet, Traffic, Transport},
};
use crate::support::quote::{name_some, printable};

/// The arguments of `explain`.
#[derive(Debug, clap::Args)]
pub struct Explain {
    /// The packet's source address [default with --egress: the Node's]
    #[arg(long, value_name = "ADDRESS", required_unless_present = "egress")]
    src: Option<IpAddr>,
    /// The packet's destination address, before a Service's translation [default: the Node's]
    #[arg(long, value_name = "ADDRESS")]
    dst: Option<IpAddr>,
    /// The packet leaves the node
    #[arg(long, requires = "dst")]
    egress: bool,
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
    /// The number of another IP protocol, such as 4 for IPIP or 47 for GRE
    #[arg(long, value_name = "NUMBER", conflicts_with_all = ["protocol", "port", "icmp_type"])]
    ip_protocol: Option<u8>,
    /// The packet answers something that went the other way through that interface
    #[arg(long)]
    reply: bool,
    /// Where the packet arrives or leaves [default: any with rules, if their verdicts agree]
    #[arg(short, long, value_name = "NAME")]
    interface: Option<String>,
    /// The time for rules that expire, such as 2027-01-31T18:00:00Z [default: now]
    #[arg(long, value_name = "TIME")]
    at: Option<Timestamp>,
    /// Exit with 1 unless this is the verdict
    #[arg(long, value_enum, ignore_case = true, value_name = "VERDICT")]
    expect: Option<Expected>,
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
    /// One that no rule names. For GRE, ESP and the like, see --ip-protocol
    Other,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Expected {
    Allow,
    Deny,
}

/// The answers of all nodes.
#[derive(Serialize)]
struct Groups<'a> {
    groups: &'a [Group],
}

#[derive(Serialize)]
struct Group {
    nodes: Vec<String>,
    #[serde(flatten)]
    explanation: Explanation,
}

impl Explain {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let packet = self.packet()?;
        let nodes =
            self.source.load(self.interface.as_deref(), self.at.unwrap_or_else(Timestamp::now)).await?;
        let groups = &self.answers(packet, &nodes)?;
        match &groups[..] {
            _ if self.source.all_nodes => self.output.print(&Groups { groups })?,
            [only] => self.output.print(&only.explanation)?,
            several => {
                let on = |it: &Group| {
                    format!(
                        "{} on {}",
                        it.explanation.verdict,
                        it.explanation.interface.as_deref().unwrap_or_default()
                    )
                };
                bail!(
                    "choose the --interface: the verdict is {}",
                    printable(&Vec::from_iter(several.iter().map(on)).join(", and "))
                );
            }
        }
        let expected = match self.expect {
            None => return Ok(()),
            Some(Expected::Allow) => Action::Allow,
            Some(Expected::Deny) => Action::Deny,
        };
        ensure!(
            !nodes.iter().any(|node| node.is_partial),
            "--expect needs permission to list NodeFirewallPolicies"
        );
        ensure!(!groups.is_empty(), "no node can match the policies' selectors");
        let Some(other) = groups.iter().find(|it| it.explanation.verdict != expected) else { return Ok(()) };
        let nodes = if self.source.all_nodes { format!(" on {}", other.names()) } else { String::new() };
        bail!("expected {expected}, but the verdict{nodes} is {}", other.explanation.verdict)
    }

    fn packet(&self) -> anyhow::Result<Packet> {
        let (direction, remote, local) = if self.egress {
            (Direction::Egress, self.dst, self.src)
        } else {
            (Direction::Ingress, self.src, self.dst)
        };
        let remote = remote.context("give --src, or --dst with --egress")?;
        let family = Family::split(remote).0;
        let local = local.unwrap_or(family.address(0));
        ensure!(local.is_ipv4() == remote.is_ipv4(), "--src and --dst must both be IPv4, or both IPv6");
        Ok(Packet { direction, remote, local, traffic: self.traffic()?, is_reply: self.reply })
    }

    fn traffic(&self) -> anyhow::Result<Traffic> {
        if let Some(number) = self.ip_protocol {
            let mut named =
                Transport::ALL.map(Transport::number).into_iter().chain(Family::BOTH.map(Family::icmp));
            ensure!(
                named.all(|it| it != number),
                "for IP protocol {number}, give --protocol with --port or --icmp-type"
            );
            return Ok(Traffic::Other(number));
        }
        Ok(match (self.protocol, self.port, self.icmp_type) {
            (Protocol::Tcp, Some(port), _) => Traffic::Port(Transport::Tcp, port),
            (Protocol::Udp, Some(port), _) => Traffic::Port(Transport::Udp, port),
            (Protocol::Sctp, Some(port), _) => Traffic::Port(Transport::Sctp, port),
            (Protocol::Icmp, _, Some(kind)) => Traffic::Icmp { kind, code: self.icmp_code },
            (Protocol::Other, None, None) => Traffic::Other(UNNAMED_PROTOCOL),
            _ => bail!(
                "give --port with --protocol tcp, udp or sctp, --icmp-type with icmp, and neither with other"
            ),
        })
    }

    fn answers(&self, packet: Packet, nodes: &[Loaded]) -> anyhow::Result<Vec<Group>> {
        let mut answers = vec![Vec::new(); nodes.len()];
        let mut unanswered = Vec::from_iter(nodes.iter().enumerate());
        // A table takes megabytes, so each is dropped once it has answered for all the nodes that have it.
        while let Some(&(_, first)) = unanswered.first() {
            let compiled = Compiled::new(&first.tiers, first.filter_other_protocols)?;
            let is_alike = |it: &Loaded| {
                it.tiers == first.tiers && it.filter_other_protocols == first.filter_other_protocols
            };
            for (place, loaded) in unanswered.extract_if(.., |(_, loaded)| is_alike(loaded)) {
                answers[place] = self.by_verdict(packet, loaded, &compiled);
            }
        }
        let mut groups = Vec::<Group>::new();
        for (loaded, explanations) in nodes.iter().zip(answers) {
            for explanation in explanations {
                match groups.iter_mut().find(|group| group.explanation == explanation) {
                    Some(group) => group.nodes.push(loaded.node.clone()),
                    None => groups.push(Group { nodes: vec![loaded.node.clone()], explanation }),
                }
            }
        }
        Ok(groups)
    }

    /// One explanation for each verdict that the node's interfaces give.
    fn by_verdict(&self, packet: Packet, loaded: &Loaded, compiled: &Compiled) -> Vec<Explanation> {
        let explain = |interface| Case { loaded, compiled, interface, packet }.explain();
        if self.interface.is_some() || loaded.interfaces.is_empty() {
            return vec![explain(self.interface.as_deref())];
        }
        let mut all = Vec::from_iter(loaded.interfaces.iter().map(|name| explain(Some(name.as_str()))));
        all.sort_by_key(|it| (it.verdict, it.interface.as_deref() == Some(MAIN_INTERFACE)));
        let first = |alike: &[Explanation]| {
            let others = name_some(alike[1..].iter().filter_map(|it| it.interface.as_deref()));
            let mut first = alike[0].clone();
            first.notes.extend((alike.len() > 1).then(|| format!("the verdict is the same on {others}")));
            first
        };
        all.chunk_by(|a, b| a.verdict == b.verdict).map(first).collect()
    }
}

impl Group {
    fn names(&self) -> String {
        printable(&name_some(self.nodes.iter().map(String::as_str)))
    }
}

impl fmt::Display for Groups<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let texts = self.groups.iter().map(|group| format!("{}:\n{}", group.names(), group.explanation));
        f.write_str(&Vec::from_iter(texts).join("\n"))
    }
}
