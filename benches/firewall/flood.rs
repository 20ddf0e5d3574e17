//! Dropping a flood, beside nftables.

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Instant,
};

use serde_json::json;
use socket2::{Domain, Protocol, Socket, Type};

use crate::{
    figures::{Figures, Row},
    support,
    tools::{NODE, PORT},
    wire::Wire,
    world::{self, World, policy, rule},
};

/// One thread sends datagrams from 1,000 networks across a veth, and the same core drops them.
pub async fn flood(world: &World, node: &world::Node, agent: &support::Daemon) -> Row {
    const PACKETS: u32 = 500_000;
    let network = |index: u32| Ipv4Addr::from_bits(0x0a80_0000 + ((index % 1000) << 9));
    let cidrs: Vec<String> = (0..1000).map(|index| format!("{}/24", network(index))).collect();
    world.kubectl("delete ingressnodefirewall/edited").await;
    world
        .enforce(&policy(
            "flooded",
            node,
            json!([{"sourceCIDRs": cidrs, "rules": [rule(1, "Deny", "UDP", PORT)]}]),
        ))
        .await;

    let other = support::netns::Netns::new().unwrap();
    let other_wire = Wire::new(&other, "eth0", 1, "");
    let nft = async |arguments: &[&str], input: &str| {
        let mut command = other.command("nft");
        command.args(arguments);
        support::run(command, input).await.ok()
    };
    let ruleset = format!(
        "table ip bench {{\n set sources {{ type ipv4_addr; flags interval; elements = {{ {} }}; }}\n \
         chain early {{ type filter hook prerouting priority -450; ip saddr @sources udp dport {PORT} counter drop; }}\n}}\n",
        cidrs.join(", ")
    );
    nft(&["-f", "-"], &ruleset).await;

    let dropped = async |side| match side {
        "kubecast" => node.metric(agent, "ingressnodefirewall_node_packet_deny_total").await.unwrap(),
        _ => {
            let listing = nft(&["list", "chain", "ip", "bench", "early"], "").await;
            listing.split_once("packets ").unwrap().1.split(' ').next().unwrap().parse().unwrap()
        }
    };
    let figures = Figures::gather("flood", vec!["kubecast", "nftables"], async |side| {
        let before = dropped(side).await;
        let took = if side == "kubecast" { &node.eth0 } else { &other_wire }.peer.run(|| {
            let socket =
                Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::from(libc::IPPROTO_RAW))).unwrap();
            // IPv4 and UDP headers. The kernel fills in the length and the checksum.
            let mut packet = [
                &[0x45, 0, 0, 0, 0, 1, 0, 0, 64, 17, 0, 0, 0, 0, 0, 0][..],
                &NODE.octets(),
                &[4, 0],
                &PORT.to_be_bytes(),
                &[0, 8, 0, 0],
            ]
            .concat();
            let (to, began) = (SocketAddr::from((NODE, 0)).into(), Instant::now());
            for index in 0..PACKETS {
                packet[12..16]
                    .copy_from_slice(&(network(index * 7).to_bits() + index % 251 + 1).to_be_bytes());
                socket.send_to(&packet, &to).unwrap();
            }
            began.elapsed()
        });
        [("thousand drops per second", (dropped(side).await - before) as f64 / took.as_secs_f64() / 1e3)]
    })
    .await;
    let [ours, theirs] =
        ["kubecast", "nftables"].map(|side| figures.median("thousand drops per second", side));
    let (id, mut row) = figures.row("flood", "thousand drops per second", "kubecast", &["nftables"]);
    row["summary"] = format!("{ours:.0} thousand drops per second; nftables {theirs:.0}").into();
    (id, row)
}
