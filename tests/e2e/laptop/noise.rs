//! Finding one source's drops in a flood of others.

use std::{net::UdpSocket, time::Duration};

use kubecast_actors::testing::until;

use super::fleet::{Fleet, printed};
use crate::{agent::cluster, support::Daemon};

#[tokio::test]
async fn a_filter_shows_every_attempt_under_1500_other_drops_a_second() {
    let Some(world) = &cluster::operated().await else { return };
    let fleet = Fleet::start(world, "noisy", 1).await;
    let (node, wire) = (&fleet.nodes[0], &fleet.nodes[0].eth0);
    let sources = [wire.host(2, false), wire.alias("192.0.2.7")];
    let [noise, wanted] = sources.map(|source| wire.peer.run(|| UdpSocket::bind((source, 0))).unwrap());
    let followers = [
        node.firewall_command("events --src 192.0.2.7 -o json"),
        fleet.command("events --node noisy-1 --port 53 -o json"),
    ]
    .map(Daemon::spawn);
    let flood =
        |count| (0..count).for_each(|_| assert!(noise.send_to(b"noise", (wire.host(1, false), 9)).is_ok()));
    let attempt = |payload: &[u8]| wanted.send_to(payload, (wire.host(1, false), 53)).unwrap();
    until("the kernel has both filters", async || {
        flood(300);
        attempt(b"too early");
        followers.iter().all(|follower| !printed(follower).is_empty())
    })
    .await;

    let limited = node.snapshot().totals.events_limited;
    let mut pace = tokio::time::interval(Duration::from_millis(200));
    for _ in 0..10 {
        // Each attempt comes right behind enough noise to use up the agent's whole allowance.
        pace.tick().await;
        flood(300);
        attempt(b"?");
    }
    for follower in &followers {
        let attempts = || printed(follower).iter().filter(|event| event["length"] == 43).count();
        until("ten attempts are shown", async || attempts() == 10).await;
        assert!(printed(follower).iter().all(|event| event["source"] == "192.0.2.7"));
    }
    assert!(node.snapshot().totals.events_limited > limited + 1_000, "the noise was not over the rate");
}
