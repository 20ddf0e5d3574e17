//! The kernel follows a restore of etcd that happens under the running daemons.

use std::time::Instant;

use super::{
    wire::Probe::Udp,
    world::{World, from_anywhere, policy, rule},
};

#[tokio::test]
async fn the_kernel_follows_a_restore_and_later_edits() {
    let Some(world) = World::start(None).await else { return };
    let (_operator, node) = (world.operator().await, world.node("restored").await);
    let _agent = node.agent(&[]);
    let deny = |port: u16| policy("restored", &node, from_anywhere(&[rule(1, "Deny", "UDP", port)]));
    world.enforce(&deny(1000)).await;
    let backup = world.server.snapshot().await;
    world.enforce(&deny(2000)).await;
    node.eth0.until(Udp(2000), false).await;

    world.server.restore_ahead(&backup).await;
    let back = Instant::now();
    node.eth0.until(Udp(2000), true).await;
    node.eth0.until(Udp(1000), false).await;
    println!("the kernel followed {:?} after the server was back", back.elapsed());

    // This edit has the generation of the one that was lost.
    world.enforce(&deny(3000)).await;
    node.eth0.until(Udp(3000), false).await;
}
