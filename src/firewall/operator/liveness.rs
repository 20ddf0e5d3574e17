//! Which nodes have an agent that is known to be silent.

use std::{collections::HashSet, time::Duration};

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kubecast_actors::{Context, Controller, Next, Reconciler};

use super::views::{self, AgentPod};
use crate::firewall::api::{HEARTBEAT_TIMEOUT_SECONDS, Heartbeat};

pub struct SilentNodes {
    pub names: HashSet<String>,
    /// When another may have become so, with no change to any object.
    pub recheck: Next,
}

/// Declares what [`silent_nodes`] reads. A renewal wakes nothing.
pub fn declare<R: Reconciler>(controller: Controller<R>, namespace: &str) -> Controller<R> {
    controller
        .cache(views::heartbeats(namespace).filter(|old, new| old.is_silent() != new.is_silent()))
        .cache(
            views::agent_pods(namespace)
                .optional()
                .filter(|old, new| old.unready_since() != new.unready_since()),
        )
}

/// An agent with a Heartbeat is judged by that. One from a release without them is judged by its pod.
pub fn silent_nodes(cx: &Context) -> SilentNodes {
    // An operator whose role lacks one of the kinds still reports all the rest.
    let ((heartbeats, _), (pods, _)) = (cx.list::<Heartbeat>().partial(), cx.list::<AgentPod>().partial());
    let mut names: HashSet<_> =
        heartbeats.iter().filter(|it| it.is_silent()).map(|it| it.name_any()).collect();
    let beating: HashSet<_> = heartbeats.iter().filter_map(|it| it.metadata.name.as_ref()).collect();
    let ready: HashSet<_> =
        pods.iter().filter(|pod| pod.is_ready()).filter_map(|pod| pod.spec.node_name.as_ref()).collect();

    let (timeout, mut waits) = (Duration::from_secs(HEARTBEAT_TIMEOUT_SECONDS.into()), Vec::new());
    for (node, since) in pods.iter().filter_map(|pod| pod.spec.node_name.as_ref().zip(pod.unready_since())) {
        if beating.contains(node) || ready.contains(node) {
            continue;
        }
        let waited = Duration::try_from(Timestamp::now().duration_since(since.0)).unwrap_or_default();
        match timeout.checked_sub(waited) {
            Some(left) => waits.push(left),
            None => drop(names.insert(node.clone())),
        }
    }
    SilentNodes { names, recheck: waits.into_iter().min().map_or(Next::Idle, Next::After) }
}
