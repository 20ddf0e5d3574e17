//! What this replica holds of the Leases of one name, and how it reports that.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Instant,
};

use parking_lot::Mutex;

use super::{
    handover::{Handover, Seen},
    plan::Plan,
    record::{self, Role},
    term::{Shards, Term},
};
use crate::core::Registry;

pub(super) struct Group {
    pub(super) name: String,
    pub(super) shards: Arc<Shards>,
    /// By shard, for as long as its Lease is ours. It stays when a term runs out and nobody else takes over.
    pub(super) handovers: Mutex<HashMap<usize, Arc<Handover>>>,
    pub(super) waiting_since: Mutex<Option<Instant>>,
    refusal: Mutex<Option<String>>,
    registry: Registry,
}

impl Group {
    pub(super) fn new(name: String, shards: Arc<Shards>, registry: Registry) -> Self {
        let (handovers, waiting_since, refusal) = Default::default();
        Self { name, shards, handovers, waiting_since, refusal, registry }
    }

    pub(super) fn set(&self, shard: usize, term: Option<Arc<Term>>) {
        let name = record::name(&self.name, Role::Shard(shard), "");
        tracing::info!("{} running under Lease {name}", if term.is_some() { "now" } else { "no longer" });
        self.shards.set(shard, term);
        self.publish();
    }

    pub(super) fn seen(&self, shard: usize) -> Seen {
        let handover = self.handovers.lock().get(&shard).cloned();
        handover.map(|it| it.pass_on(self.shards.stores().iter())).unwrap_or_default()
    }

    pub(super) fn publish(&self) {
        for (shard, term) in self.shards.terms().iter().enumerate() {
            let name = record::name(&self.name, Role::Shard(shard), "");
            let status =
                self.registry.with(|| metrics::gauge!("leader_election_master_status", "name" => name));
            status.set(u8::from(term.is_some()));
        }
    }

    pub(super) fn drop_lapsed(&self) {
        for (shard, term) in self.shards.terms().iter().enumerate() {
            if term.as_ref().is_some_and(|term| !term.holds()) {
                self.set(shard, None);
            }
        }
    }

    pub(super) fn note_refusal(&self, plan: &Plan) {
        let refusal = match plan {
            Plan::Refused { holder, count } => Some(format!(
                "refused: {holder} runs {count} shard(s) and this replica wants {}; give all replicas the same count",
                self.shards.count()
            )),
            Plan::Hold(_) | Plan::Yield | Plan::AwaitOldShards => None,
        };
        if std::mem::replace(&mut *self.refusal.lock(), refusal.clone()) != refusal {
            refusal.inspect(|refusal| tracing::error!("Lease {}: {refusal}", self.name));
        }
    }

    pub(super) fn status(&self) -> String {
        let terms = self.shards.terms();
        let held: BTreeSet<usize> = (0..terms.len()).filter(|shard| terms[*shard].is_some()).collect();
        let state = match (self.refusal.lock().clone(), held.len(), terms.len()) {
            (Some(refusal), ..) => refusal,
            (None, 0, _) => "standby".into(),
            (None, _, 1) => "leader".into(),
            (None, _, count) => format!("shards {held:?} of {count}"),
        };
        format!("{} {state}", self.name)
    }
}
