//! `kubecast firewall status`: what this node's kernel enforces, read from its pins.

use std::{collections::BTreeMap, fmt, sync::Arc};

use anyhow::Result;
use kubecast_ebpf::packet::Defect;
use serde::Serialize;

use super::Output;
use crate::firewall::{
    agent::PinDir,
    kernel::{Attachment, FlowCount, Snapshot},
};

#[derive(Debug, clap::Args)]
pub struct Status {
    #[command(flatten)]
    pin_dir: PinDir,

    /// The form of the report
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,
}

impl Status {
    pub fn run(self) -> Result<()> {
        self.output.print(&Report::from(Snapshot::read(&self.pin_dir.pins())?))
    }
}

#[derive(Serialize)]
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
}

#[derive(Serialize)]
struct Interface {
    name: String,
    enforced: bool,
    hook: Option<Attachment>,
    cidrs: Option<u32>,
    message: Option<String>,
}

#[derive(Serialize)]
struct CountedRule {
    policy: Option<Arc<str>>,
    order: u32,
    #[serde(rename = "match")]
    matcher: String,
    action: String,
    audit: bool,
    packets: u64,
    bytes: u64,
}

#[derive(Serialize)]
struct Packets {
    allowed: u64,
    denied: u64,
    audited: u64,
    replies: u64,
    malformed: BTreeMap<&'static str, u64>,
}

impl From<Snapshot> for Report {
    fn from(Snapshot { detached, digest, interfaces, rules, totals, flows, rolled_back }: Snapshot) -> Self {
        let interfaces = interfaces.into_iter().map(|(status, hook)| Interface {
            name: status.name,
            enforced: status.enforced,
            hook,
            cidrs: status.cidrs,
            message: status.message,
        });
        let rules = rules.into_iter().map(|(rule, counter)| CountedRule {
            matcher: rule.packets(),
            policy: rule.policy().cloned(),
            order: rule.order(),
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
                .map(|(defect, it)| (defect.name(), it.packets))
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
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.detached {
            return writeln!(
                f,
                "Detached: this node is not filtered until `kubecast firewall detach --undo`."
            );
        }
        let Some(digest) = &self.digest else {
            return writeln!(
                f,
                "No firewall is pinned here. If the agent has another --pin-dir, give that one."
            );
        };
        if self.rolled_back {
            writeln!(
                f,
                "Rolled back: a change that cut this node off is held back. The NodeState and the agent's log name it.\n"
            )?;
        }
        let interfaces = self.interfaces.iter().map(|it| {
            let enforced = if it.enforced { "yes" } else { "no" };
            [
                it.name.clone(),
                enforced.into(),
                cell(it.hook),
                cell(it.cidrs),
                it.message.clone().unwrap_or_default(),
            ]
        });
        table(f, ["INTERFACE", "ENFORCED", "HOOK", "CIDRS", "NOTE"], interfaces)?;
        let rules = self.rules.iter().map(|it| {
            let action = format!("{}{}", it.action, if it.audit { " (audit)" } else { "" });
            [
                cell(it.policy.as_ref()),
                it.order.to_string(),
                action,
                it.matcher.clone(),
                it.packets.to_string(),
                it.bytes.to_string(),
            ]
        });
        table(f, ["POLICY", "ORDER", "ACTION", "MATCH", "PACKETS", "BYTES"], rules)?;

        let Packets { allowed, denied, audited, replies, malformed } = &self.packets;
        write!(f, "Packets:     {allowed} allowed, {denied} denied, {audited} audited")?;
        for (reason, count) in malformed.iter().filter(|(_, count)| **count > 0) {
            write!(f, ", {count} dropped for {reason}")?;
        }
        if let Some(FlowCount { live, limit }) = self.flows {
            write!(f, "\nReplies:     {replies} passed; {live} of at most {limit} flows are remembered")?;
        }
        writeln!(f, "\nEvents lost: {}\nDigest:      {digest}", self.events_lost)
    }
}

fn cell(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// Writes aligned columns and then an empty line.
fn table<const N: usize>(
    f: &mut fmt::Formatter<'_>,
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> fmt::Result {
    let rows: Vec<_> = std::iter::once(header.map(String::from)).chain(rows).collect();
    let widths: [_; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max());
    for row in &rows {
        let cells =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:0$}  ", width.unwrap_or(0).min(80)));
        writeln!(f, "{}", cells.collect::<String>().trim_end())?;
    }
    writeln!(f)
}
