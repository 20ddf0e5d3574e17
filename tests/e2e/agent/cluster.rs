//! Clusters that tests share. Each test names its own node, and its policies after that.

use std::{ops::Deref, sync::Arc};

use super::world::World;
use crate::support::{Daemon, Shared, netns::Netns};

pub struct Cluster {
    _operator: Option<Daemon>,
    world: World,
}

impl Deref for Cluster {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

/// One with an operator. `None` if there can be no nodes.
pub async fn operated() -> Option<Arc<Cluster>> {
    static CLUSTER: Shared<Cluster> = Shared::new();
    Netns::new()?;
    let start = async || {
        let world = World::start(None).await.unwrap();
        Cluster { _operator: Some(world.operator().await), world }
    };
    Some(CLUSTER.get(start).await)
}

/// One with none, for tests that write NodeStates themselves.
pub async fn unoperated() -> Option<Arc<Cluster>> {
    static CLUSTER: Shared<Cluster> = Shared::new();
    Netns::new()?;
    Some(CLUSTER.get(async || Cluster { _operator: None, world: World::start(None).await.unwrap() }).await)
}
