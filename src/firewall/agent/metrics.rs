//! The firewall's metrics, read from the kernel at each scrape so that they are never stale.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
};

use kubecast_ebpf::{packet::Defect, report::Counter};
use tokio::sync::Mutex;

use crate::{
    firewall::kernel::{Pins, Snapshot},
    support::quote::printable,
};

/// `wanted` has the interfaces that should be filtered, of which the kernel may know nothing.
pub async fn collect(pins: Pins, wanted: BTreeSet<String>, unprinted: u64) -> String {
    // However many scrape at once, only one competes with the map owner for the pins' lock.
    static TURN: Mutex<()> = Mutex::const_new(());
    let turn = TURN.lock().await;
    let read = async {
        tokio::task::spawn_blocking(move || {
            let _turn = turn;
            Snapshot::read(&pins)
        })
        .await?
    };
    match read.await {
        Ok(snapshot) => render(&snapshot, &wanted, unprinted),
        Err(error) => {
            tracing::warn!("a scrape lacks the firewall's metrics: {error:#}");
            let mut text = Exposition::default();
            text.interfaces(&Snapshot::default(), &wanted);
            text.0
        }
    }
}

type Labels = Vec<(&'static str, String)>;

fn render(snapshot: &Snapshot, wanted: &BTreeSet<String>, unprinted: u64) -> String {
    let mut text = Exposition::default();
    let totals = &snapshot.totals;
    let single = |value| [(Labels::new(), value)];

    // Upstream declares these as gauges, and dashboards may rely on that.
    for (verb, done, counter) in [("allow", "passed", totals.allowed), ("deny", "dropped", totals.denied)] {
        let name = format!("ingressnodefirewall_node_packet_{verb}");
        text.family(
            &format!("{name}_total"),
            "gauge",
            &format!("Packets that a rule {done}."),
            single(counter.packets),
        );
        text.family(
            &format!("{name}_bytes"),
            "gauge",
            &format!("Bytes that a rule {done}."),
            single(counter.bytes),
        );
    }

    let by_rule = |value: fn(&Counter) -> u64| {
        snapshot.rules.iter().map(move |(rule, counter)| {
            let [first, second] = match rule.named() {
                Some(rule) => [("rule", rule.name.to_string()), ("direction", rule.direction.to_string())],
                None => [("order", rule.order().to_string()), ("match", rule.packets())],
            };
            let labels = vec![
                ("policy", rule.policy().map(ToString::to_string).unwrap_or_default()),
                first,
                second,
                ("action", rule.action()),
                ("mode", if rule.is_audit() { "audit" } else { "enforce" }.into()),
            ];
            (labels, value(counter))
        })
    };
    let by_reason = |reason: &str, value| (vec![("reason", reason.into())], value);
    text.counter(
        "rule_packets",
        "Packets that a rule decided, or would have dropped.",
        by_rule(|it| it.packets),
    );
    text.counter("rule_bytes", "Bytes that a rule decided, or would have dropped.", by_rule(|it| it.bytes));
    text.counter(
        "audited_packets",
        "Packets that an audited policy would have dropped.",
        single(totals.audited.packets),
    );
    text.counter(
        "reply_packets",
        "Packets that passed a Deny rule because they were replies.",
        single(totals.replies.packets),
    );
    text.counter(
        "malformed_packets",
        "Packets dropped because rules could not be matched against them.",
        Defect::ALL
            .iter()
            .zip(totals.defective)
            .map(|(defect, counter)| by_reason(defect.name(), counter.packets)),
    );
    let lost = [
        ("rate_limit", totals.events_limited),
        ("ring_full", totals.events_overflowed),
        ("output", unprinted),
    ];
    text.counter(
        "events_lost",
        "Drop events that were not printed.",
        lost.map(|(reason, count)| by_reason(reason, count)),
    );

    text.interfaces(snapshot, wanted);
    text.gauge("detached", "1 while the firewall is detached by hand.", single(snapshot.detached.into()));
    text.gauge(
        "rolled_back",
        "1 while earlier rules stand in for ones that cut the node off.",
        single(snapshot.rolled_back.into()),
    );
    let (live, limit) = snapshot.flows.map_or((0, 0), |flows| (flows.live, flows.limit));
    text.gauge("flows", "Flows whose replies are let through.", single(live));
    text.gauge(
        "flows_limit",
        "The most flows that are remembered; 0 if no rule lets replies pass.",
        single(limit),
    );
    text.0
}

/// Prometheus text. The `metrics` crate cannot remove the series of a rule that is gone.
#[derive(Default)]
struct Exposition(String);

impl Exposition {
    fn interfaces(&mut self, snapshot: &Snapshot, wanted: &BTreeSet<String>) {
        let mut enforced: BTreeMap<_, _> = wanted.iter().map(|name| (printable(name), false)).collect();
        enforced.extend(snapshot.interfaces.iter().map(|(it, _)| (printable(&it.name), it.enforced)));
        let series = enforced.into_iter().map(|(name, value)| (vec![("interface", name)], value.into()));
        self.gauge("interface_enforced", "1 if the interface's rules are in force.", series);
    }

    fn counter(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, u64)>) {
        self.family(&format!("kubecast_firewall_{name}_total"), "counter", help, series);
    }

    fn gauge(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, u64)>) {
        self.family(&format!("kubecast_firewall_{name}"), "gauge", help, series);
    }

    fn family(
        &mut self,
        name: &str,
        kind: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, u64)>,
    ) {
        let _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
        for (labels, value) in series {
            let escape = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            let labels: Vec<_> =
                labels.iter().map(|(label, text)| format!("{label}=\"{}\"", escape(text))).collect();
            let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
            let _ = writeln!(self.0, "{name}{labels} {value}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::firewall::api::InterfaceStatus;

    #[test]
    fn an_interfaces_name_stays_inside_its_label() {
        let odd = InterfaceStatus { name: "a\"} 1\n\r\\".into(), ..InterfaceStatus::default() };
        let text =
            render(&Snapshot { interfaces: vec![(odd, None)], ..Snapshot::default() }, &BTreeSet::new(), 0);
        assert!(
            text.lines()
                .any(|line| line == r#"kubecast_firewall_interface_enforced{interface="a\"} 1\\n\\r\\"} 0"#),
            "{text}"
        );
    }
}
