//! How soon an edit of an IngressNodeFirewall takes effect.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use futures::StreamExt;
use kube::Api;
use kubecast::firewall::api::Firewall;
use serde_json::{Value, json};

use crate::{
    figures::{Figures, Row, percentile},
    tools::{PORT, changes, patch, time_to_open},
    world::{self, World, from_anywhere, policy, rule},
};

pub fn denying(port: u16) -> Value {
    from_anywhere(&[rule(1, "Deny", "UDP", port)])
}

/// From sending an edit that opens a port until a datagram gets through, beside the least that two hops through the
/// API server can take: the same two objects written on a server with no controllers, each until its watch event.
pub async fn edit_to_wire(world: &World, node: &world::Node) -> Row {
    const EDITS: u16 = 21;
    const REST: Duration = Duration::from_millis(60);
    let bare = World::start(None).await.unwrap();
    let (states, bare_states) = (world.states(), bare.states());
    let bare_node = bare.node("worker").await;
    bare.apply(&policy("edited", &bare_node, denying(PORT))).await;
    bare_node.set_rules(&["eth0"], &denying(PORT)).await;
    let [policies, bare_policies] = [world, &bare].map(|world| Api::<Firewall>::all(world.server.client()));
    let (mut bare_policy_changes, mut bare_state_changes) =
        (pin!(changes(&bare_policies).await), pin!(changes(&bare_states).await));
    let mut state_changes = pin!(changes(&states).await);

    let mut port = PORT;
    let figures = Figures::gather("edit-to-wire", vec!["kubecast", "bare writes"], async |side| {
        let mut times = Vec::new();
        for _ in 0..EDITS {
            let before = states.get_metadata("worker").await.unwrap().metadata.generation;
            tokio::time::sleep(REST).await;
            let took = if side == "kubecast" {
                let edit = patch(&policies, "edited", json!({"ingress": denying(port + 1)}));
                let took = time_to_open(node, port, edit, &mut state_changes, before).await;
                port += 1;
                // The status writes that follow are no part of the next edit.
                world.kubectl("wait --for=condition=Enforced ingressnodefirewall/edited").await;
                took
            } else {
                let entries = denying(PORT + 1 + times.len() as u16);
                let (sent, rules) = (Instant::now(), json!({"interfaceIngressRules": {"eth0": entries}}));
                let second = async {
                    bare_policy_changes.next().await;
                    tokio::join!(patch(&bare_states, "worker", rules), async {
                        bare_state_changes.next().await.map(|_| sent.elapsed())
                    })
                    .1
                };
                tokio::join!(patch(&bare_policies, "edited", json!({"ingress": entries})), second).1.unwrap()
            };
            times.push(took.as_secs_f64() * 1e3);
        }
        [("ms", percentile(&times, 0.5))]
    });
    figures.await.row("edit-to-wire", "ms", "kubecast", &["bare writes"])
}
