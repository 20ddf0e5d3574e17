//! The extended resource `intel.com/l3_cache_ways` of a Node.

use kubecast_actors::{Context, Result};
use serde::{Deserialize, Serialize};

use super::locate::{Capacity, Locator, Node};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Status {
    capacity: Capacity,
}

/// `None` withdraws it.
pub async fn publish(node: &str, ways: Option<u32>, locator: &Locator, cx: &Context) -> Result<()> {
    let capacity = Capacity { ways: ways.map(|ways| ways.to_string()) };
    if let Some(known) = cx.get::<Node>(node)?
        && *known.capacity() != capacity
        // Where that runs the kubelet publishes the same resource, and would undo each write.
        && !locator.has_device_plugin(node, cx)?
    {
        cx.set_status_of(&*known, &Status { capacity }).await?;
    }
    Ok(())
}
