//! `kubecast firewall status`: what a node's kernel enforces, read from its pins.

use std::{
    collections::BTreeMap,
    fmt,
    io::{self, Write},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use kubecast_ebpf::packet::Defect;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Output,
    remote::{self, Agents, Remote},
    table::{cell, table},
};
use crate::{
    firewall::{
        agent::PinDir,
        api::upstream_note,
        kernel::{FlowCount, Snapshot},
        model::{Direction, Rule},
    },
    support::quote::printable,
};

#[derive(Debug, clap::Args)]
pub struct Status {
    #[command(flatten)]
    pin_dir: PinDir,

    /// The form of the report
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,

    #[command(flatten)]
    remote: Remote,
}

impl Status {
    pub async fn run(self) -> Result<()> {
        match self.remote.agents().await? {
            Some(agents) => self.ask(&agents).await,
            None => {
                let pins = self.pin_dir.pins();
                let upstream_interfaces = pins.upstream_interfaces().unwrap_or_default();
                self.output.print(&Report { upstream_interfaces, ..Snapshot::read(&pins)?.into() })
            }
        }
    }

    /// Text is printed as each node answers. JSON is one value, with each report as its agent wrote it.
    async fn ask(&self, agents: &Agents) -> Result<()> {
        let command = ["status", "--output=json"].map(String::from);
        let (mut answers, mut nodes, mut failed) = (agents.ask(&command), BTreeMap::new(), 0);
        while let Some((node, answer)) = answers.next().await {
            let read = |json: Value| {
                let report = Report::deserialize(&json);
                Ok((report.context("cannot understand the agent; is it another version?")?, json))
            };
            match (answer.and_then(read), self.output) {
                (Ok((report, _)), Output::Text) => writeln!(io::stdout(), "Node {node}\n\n{report}")?,
                (Ok((_, json)), Output::Json) => drop(nodes.insert(node, json)),
                (Err(error), _) => {
                    eprintln!("{}", remote::failure(&node, &error));
                    nodes.insert(node, json!({ "error": format!("{error:#}") }));
                    failed += 1;
                }
            }
        }
        if let Output::Json = self.output {
            writeln!(io::stdout(), "{:#}", json!({ "nodes": nodes }))?;
        }
        ensure!(failed == 0, "{failed} of {} nodes did not answer", agents.count());
        Ok(())
    }
}

/// Also read from agents of other releases, so a new field needs a default.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    detached: bool,
    rolled_back: bool,
    digest: Option<String>,
    interfaces: Vec<Interface>,
    rules: Vec<CountedRule>,
    packets: Packets,
    flows: Option<FlowCount>,
    events_lost: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    upstream_interfaces: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Interface {
    name: String,
    enforced: bool,
    hook: Option<String>,
    cidrs: Option<u32>,
    message: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct CountedRule {
    policy: Option<Arc<str>>,
    /// For a rule of a NodeFirewallPolicy, its place in its list.
    order: u32,
    /// Only the rules of NodeFirewallPolicies have one.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<Arc<str>>,
    #[serde(default)]
    direction: Direction,
    #[serde(rename = "match")]
    matcher: String,
    /// The ports of an IngressNodeFirewall's range, which leaves its end out.
    #[serde(skip_serializing_if = "Option::is_none")]
    covers: Option<String>,
    action: String,
    audit: bool,
    packets: u64,
    bytes: u64,
}

impl CountedRule {
    /// The columns that both kinds of rule have.
    fn cells(&self) -> [String; 5] {
        let covers = self.covers.as_ref().map(|ports| format!(" ({ports})")).unwrap_or_default();
        [
            cell(self.policy.as_ref()),
            format!("{}{}", self.action, if self.audit { " (audit)" } else { "" }),
            format!("{}{covers}", self.matcher),
            self.packets.to_string(),
            self.bytes.to_string(),
        ]
    }
}

#[derive(Serialize, Deserialize)]
struct Packets {
    allowed: u64,
    denied: u64,
    audited: u64,
    replies: u64,
    malformed: BTreeMap<String, u64>,
}

impl From<Snapshot> for Report {
    fn from(Snapshot { detached, digest, interfaces, rules, totals, flows, rolled_back }: Snapshot) -> Self {
        let interfaces = interfaces.into_iter().map(|(status, hook)| Interface {
            name: status.name,
            enforced: status.enforced,
            hook: hook.map(|hook| hook.to_string()),
            cidrs: status.cidrs,
            message: status.message,
        });
        let rules = rules.into_iter().map(|(rule, counter)| CountedRule {
            matcher: rule.packets(),
            covers: rule.merged().and_then(Rule::covers),
            policy: rule.policy().cloned(),
            order: rule.order(),
            name: rule.named().map(|rule| rule.name.clone()),
            direction: rule.direction(),
            action: rule.action(),
            audit: rule.is_audit(),
            packets: counter.packets,
            bytes: counter.bytes,
        });
        let packets = Packets {
            allowed: totals.allowed.packets,
            denied: totals.denied.packets,
            audited: totals.audited.packets,
            replies: totals.replies.packets,
            malformed: Defect::ALL
                .iter()
                .zip(totals.defective)
                .map(|(defect, it)| (defect.name().into(), it.packets))
                .collect(),
        };
        let events_lost = totals.events_limited + totals.events_overflowed;
        Self {
            detached,
            rolled_back,
            flows,
            digest,
            interfaces: interfaces.collect(),
            rules: rules.collect(),
            packets,
            events_lost,
            upstream_interfaces: Vec::new(),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(note) = upstream_note(self.upstream_interfaces.iter().map(String::as_str)) {
            writeln!(f, "Warning: {note}.\n")?;
        }
        if self.detached {
            return writeln!(
                f,
                "Detached: this node is not filtered until `kubecast firewall detach --undo`."
            );
        }
        let Some(digest) = &self.digest else {
            return writeln!(
                f,
                "No firewall is pinned here. If the agent has another --pin-dir, give that one; for other nodes, add --node."
            );
        };
        if self.rolled_back {
            writeln!(
                f,
                "Rolled back: a change that cut this node off is held back. The policy's status and the agent's log name it.\n"
            )?;
        }
        let interfaces = self.interfaces.iter().map(|it| {
            let enforced = if it.enforced { "yes" } else { "no" };
            [
                it.name.clone(),
                enforced.into(),
                cell(it.hook.as_ref()),
                cell(it.cidrs),
                it.message.clone().unwrap_or_default(),
            ]
        });
        table(f, ["INTERFACE", "ENFORCED", "HOOK", "CIDRS", "NOTE"], interfaces)?;
        let (named, merged): (Vec<_>, Vec<_>) = self.rules.iter().partition(|it| it.name.is_some());
        if !named.is_empty() {
            let row = |it: &&CountedRule| {
                let [policy, action, matcher, packets, bytes] = it.cells();
                [policy, it.direction.to_string(), cell(it.name.as_ref()), action, matcher, packets, bytes]
            };
            table(
                f,
                ["POLICY", "DIRECTION", "RULE", "ACTION", "MATCH", "PACKETS", "BYTES"],
                named.iter().map(row),
            )?;
        }
        if !merged.is_empty() {
            let row = |it: &&CountedRule| {
                let [policy, action, matcher, packets, bytes] = it.cells();
                [policy, it.order.to_string(), action, matcher, packets, bytes]
            };
            table(f, ["POLICY", "ORDER", "ACTION", "MATCH", "PACKETS", "BYTES"], merged.iter().map(row))?;
        }

        let Packets { allowed, denied, audited, replies, malformed } = &self.packets;
        write!(f, "Packets:     {allowed} allowed, {denied} denied, {audited} audited")?;
        for (reason, count) in malformed.iter().filter(|(_, count)| **count > 0) {
            write!(f, ", {count} dropped for {}", printable(reason))?;
        }
        if let Some(FlowCount { live, limit }) = self.flows {
            write!(f, "\nReplies:     {replies} passed; {live} of at most {limit} flows are remembered")?;
        }
        writeln!(f, "\nEvents lost: {}\nDigest:      {}", self.events_lost, printable(digest))
    }
}
