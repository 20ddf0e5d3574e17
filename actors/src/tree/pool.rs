//! The object actors that a kind actor keeps alive, and which object each one serves.

use std::collections::{BTreeMap, HashMap};

use ractor::{ActorId, ActorRef};

use super::message::{Job, Keeps};
use crate::core::{Key, KeyHasher, KeyMap};

/// From this many actors on, one that holds no private state is reassigned before another is started. It has nothing
/// to lose, and each costs several kilobytes.
const STATELESS_LIMIT: usize = 256;

struct Worker {
    actor: ActorRef<Job>,
    /// Its place in `idle`, unless it is running.
    idle_rank: Option<i64>,
}

pub(super) struct Pool {
    limit: usize,
    by_key: KeyMap<Worker>,
    busy: HashMap<ActorId, Key, KeyHasher>,
    /// In the order in which they are reassigned. Those with no private state have negative ranks.
    idle: BTreeMap<i64, Key>,
    ranks: i64,
}

impl Pool {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, by_key: HashMap::default(), busy: HashMap::default(), idle: BTreeMap::new(), ranks: 0 }
    }

    /// An idle actor for `key`: its own, or at the limit another's, which is far cheaper to
    /// reassign than to replace. `None` means that there is room for a new one.
    pub(super) fn take_for(&mut self, key: &Key) -> Option<ActorRef<Job>> {
        self.remove(key).or_else(|| {
            let (&rank, evicted) = self.idle.first_key_value()?;
            let limit = if rank < 0 { self.limit.min(STATELESS_LIMIT) } else { self.limit };
            if self.by_key.len() < limit {
                return None;
            }
            self.remove(&evicted.clone())
        })
    }

    pub(super) fn set_busy(&mut self, key: Key, actor: ActorRef<Job>) {
        self.busy.insert(actor.get_id(), key.clone());
        self.by_key.insert(key, Worker { actor, idle_rank: None });
    }

    /// Returns the object that the actor was running, if it was.
    ///
    /// Actors with no private state are reassigned first, the latest first, as its memory is still in the CPU's cache.
    /// Then come the others, the longest idle first.
    pub(super) fn set_idle(&mut self, actor: ActorId, keeps: Keeps) -> Option<Key> {
        let key = self.busy.remove(&actor)?;
        self.ranks += 1;
        let rank = if keeps == Keeps::PrivateState { self.ranks } else { -self.ranks };
        self.by_key.get_mut(&key)?.idle_rank = Some(rank);
        self.idle.insert(rank, key.clone());
        Some(key)
    }

    pub(super) fn remove(&mut self, key: &Key) -> Option<ActorRef<Job>> {
        let worker = self.by_key.remove(key)?;
        if let Some(rank) = worker.idle_rank {
            self.idle.remove(&rank);
        }
        Some(worker.actor)
    }

    pub(super) fn busy(&self) -> impl Iterator<Item = &Key> {
        self.busy.values()
    }

    pub(super) fn contains(&self, key: &Key) -> bool {
        self.by_key.contains_key(key)
    }

    pub(super) fn len(&self) -> usize {
        self.by_key.len()
    }
}
