//! An agent at rest.

use std::{
    net::{Ipv4Addr, UdpSocket},
    time::Duration,
};

use serde_json::json;

use crate::{
    figures::Row,
    tools::{NODE, PORT, cpu_seconds},
    world::{World, policy, rule},
};

/// What an agent costs while nothing changes, with an empty flow table and with a full one.
pub async fn idle_flows(world: &World) -> Row {
    const IDLE: Duration = Duration::from_secs(60);
    const SCRAPES: u32 = 200;
    let node = world.node("stateful").await;
    let agent = node.agent(&["--event-format=off"]);
    let entries = json!([{"sourceCIDRs": ["10.7.0.0/24"], "rules": [rule(1, "Deny", "UDP", PORT)]}]);
    let mut policy = policy("stateful", &node, entries);
    policy["spec"]["allowReplies"] = true.into();
    world.enforce(&policy).await;
    node.namespace.ip("route add 10.7.0.0/24 via 10.1.0.2");
    let sender = node.namespace.run(|| UdpSocket::bind((NODE, PORT))).unwrap();
    let cpu_ms = || cpu_seconds(&agent) * 1e3;

    let (mut row, mut summary) = (json!({}), Vec::new());
    for (table, hosts) in [("empty", 0), ("full", 4)] {
        for (host, port) in (1..=hosts).flat_map(|host| (1..=50_000).map(move |port| (host, port))) {
            sender.send_to(b"?", (Ipv4Addr::new(10, 7, 0, host), port)).unwrap();
        }
        let began = cpu_ms();
        tokio::time::sleep(IDLE).await;
        let (rested, mut flows) = (cpu_ms(), 0);
        for _ in 0..SCRAPES {
            flows = node.metric(&agent, "kubecast_firewall_flows").await.unwrap();
        }
        let (millicores, scrape) =
            ((rested - began) / IDLE.as_secs_f64(), (cpu_ms() - rested) / f64::from(SCRAPES));
        let resident = agent.resident_mib();
        summary.push(format!(
            "{flows} flows: {millicores:.1} millicores, {scrape:.1} ms a scrape, {resident:.1} MiB"
        ));
        row[table] =
            json!({"flows": flows, "millicores": millicores, "scrapeMs": scrape, "residentMiB": resident});
    }
    world.kubectl("delete ingressnodefirewall/stateful node/stateful").await;
    row["ratio"] = row["full"]["millicores"].clone();
    row["summary"] = summary.join("; ").into();
    ("idle-flows".into(), row)
}
