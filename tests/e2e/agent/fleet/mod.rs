//! Ordered policies on several real agents, with an operator that each test starts and stops as it likes.

mod delivery;
mod rollout;

use serde_json::{Value, json};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::world::World;
use crate::support::{Shared, netns::Netns};

/// A cluster that no other test is using. `None` if there can be no nodes.
async fn turn() -> Option<OwnedMutexGuard<World>> {
    static WORLD: Shared<Mutex<World>> = Shared::new();
    Netns::new()?;
    let world = WORLD.get(async || Mutex::new(World::start(None).await.unwrap())).await.lock_owned().await;
    world.kubectl("delete nfp,nfr,nodes,ingressnodefirewallheartbeats --all").await;
    Some(world)
}

/// A policy for `eth0` of all nodes.
fn policy(mut spec: Value) -> Value {
    spec["subject"] = json!({"nodes": {}, "interfaces": ["eth0"]});
    json!({"apiVersion": "kubecast.io/v1alpha1", "kind": "NodeFirewallPolicy", "metadata": {"name": "fleet"}, "spec": spec})
}

fn udp(action: &str, port: u16) -> Value {
    json!({"action": action, "protocols": [{"udp": {"destinationPort": {"number": port}}}]})
}

async fn enforce(world: &World, spec: Value) {
    world.apply(&policy(spec)).await;
    world.kubectl("wait --for=condition=Enforced --timeout=90s nfp/fleet").await;
}
