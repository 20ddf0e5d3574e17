//! The lease actor. Each round lists the Leases, plans, and then renews, takes or frees them by compare-and-swap.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::{BoxFuture, join, join_all};
use http::Method;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{ResourceExt, core::ObjectList};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{sync, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{
    Election,
    group::Group,
    handover::Handover,
    plan::{Claim, Plan, Survey, plan},
    record::{self, Role},
    term::{Shards, StuckRun, Term},
};
use crate::{
    cache::{Change, Listener, Store},
    client::{JSON, Rest},
    core::{ApiKind, Error, Key, Result, Task, json},
};

const RESIGN_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Elector {
    election: Election,
    rest: Rest,
    groups: Vec<Group>,
    /// Each Lease's version and when we first saw it. Expiry is judged from that, never from another's clock.
    first_seen: Mutex<HashMap<String, (Option<String>, Instant)>>,
    holders: Arc<HolderListener>,
    /// Held by a round, so that resigning starts only after the last one is over.
    turn: sync::Mutex<()>,
    resigning: CancellationToken,
    failure: Mutex<Option<String>>,
}

type Leases = BTreeMap<String, Lease>;

impl Elector {
    /// `watched` is a store of the namespace's Leases. It only prompts a round, which makes handover quick.
    pub(crate) fn new(
        election: Election,
        rest: Rest,
        groups: BTreeMap<String, Arc<Shards>>,
        watched: &Store,
    ) -> Self {
        let holders = Arc::new(HolderListener {
            names: groups.keys().cloned().collect(),
            changed: sync::Notify::new(),
        });
        watched.listen(&holders);
        let group = |(name, shards)| Group::new(name, shards, rest.registry.clone());
        Self {
            election,
            groups: groups.into_iter().map(group).collect(),
            rest,
            first_seen: Mutex::default(),
            holders,
            turn: sync::Mutex::default(),
            resigning: CancellationToken::new(),
            failure: Mutex::default(),
        }
    }

    /// Ends all runs, and then frees every Lease so that a standby need not wait for it to expire.
    pub(crate) async fn resign(&self) {
        self.resigning.cancel();
        let _turn = self.turn.lock().await;
        let shards =
            self.groups.iter().flat_map(|group| std::iter::repeat(group).zip(0..group.shards.count()));
        let drains = shards.map(|(group, shard)| self.stop(group, shard));
        if join_all(drains).await.iter().any(Result::is_err) {
            return tracing::warn!("a run is blocking its thread, so the Leases are left to expire");
        }
        let free_all = async {
            // A renewal that was cut off can still land, and make the first attempt conflict.
            for _ in 0..3 {
                let leases = self.list().await?;
                let mine = leases.values().filter(|lease| self.is_mine(lease));
                if join_all(mine.map(|lease| self.free(lease))).await.iter().all(Result::is_ok) {
                    return Ok(());
                }
            }
            Err(Error::msg("the API server refused"))
        };
        if let Err(error) = timeout(RESIGN_TIMEOUT, free_all).await.unwrap_or_else(|late| Err(late.into())) {
            tracing::warn!("the Leases could not be freed and are left to expire: {error}");
        }
    }

    /// Returns when the next of the groups' Leases runs out.
    async fn round(&self) -> Result<Option<Instant>> {
        // Counted from before anything is read or sent, so no delay can stretch a term.
        let began = Instant::now();
        let (deadline, leases) = (began + self.election.renew_deadline(), self.list().await?);
        let results = join_all(self.groups.iter().map(|group| self.converge(group, &leases, deadline))).await;
        results.into_iter().collect::<Result<()>>()?;
        Ok(leases.values().filter_map(|lease| self.expiry(lease)).filter(|expiry| *expiry > began).min())
    }

    fn place_of(&self, lease: &Lease) -> Option<(&Group, Role)> {
        self.groups.iter().find_map(|group| Some((group, record::role(&group.name, &lease.name_any())?)))
    }

    async fn list(&self) -> Result<Leases> {
        let path = ApiKind::of::<Lease>().collection_path(Some(&self.election.namespace));
        let list: ObjectList<Lease> = json::decode(&self.rest.get(&path).await?).map_err(Error::msg)?;
        let ours = list.items.into_iter().filter(|lease| self.place_of(lease).is_some());
        let leases: Leases = ours.map(|lease| (lease.name_any(), lease)).collect();
        let mut first_seen = self.first_seen.lock();
        first_seen.retain(|name, (version, _)| {
            leases.get(name).is_some_and(|lease| lease.resource_version() == *version)
        });
        for (name, lease) in &leases {
            first_seen.entry(name.clone()).or_insert_with(|| (lease.resource_version(), Instant::now()));
        }
        Ok(leases)
    }

    fn is_mine(&self, lease: &Lease) -> bool {
        record::holder(lease) == Some(&self.election.identity)
    }

    /// When `lease` runs out unless it is renewed, if it is held.
    fn expiry(&self, lease: &Lease) -> Option<Instant> {
        record::holder(lease)?;
        let seconds = lease.spec.as_ref()?.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok());
        let seen = self.first_seen.lock().get(&lease.name_any()).map_or_else(Instant::now, |(_, seen)| *seen);
        Some(seen + seconds.map_or(self.election.lease_duration, Duration::from_secs))
    }

    fn claim_on<'a>(&self, lease: &'a Lease) -> Option<Claim<'a>> {
        self.expiry(lease).filter(|expiry| *expiry > Instant::now())?;
        let count = record::is_vouched(lease).then(|| record::shard_count(lease));
        record::holder(lease).map(|holder| Claim { holder, count })
    }

    async fn converge(&self, group: &Group, leases: &Leases, deadline: Instant) -> Result<()> {
        let count = group.shards.count();
        let recorded_count = leases.get(&group.name).map_or(count, record::shard_count);
        let mut survey = Survey { recorded_count, ..Survey::default() };
        let mut departed = Vec::new();
        for (name, lease) in leases {
            match (record::role(&group.name, name), self.claim_on(lease)) {
                (Some(Role::Shard(shard)), Some(claim)) => drop(survey.shards.insert(shard, claim)),
                (Some(Role::Member), Some(claim)) => survey.members.push(claim),
                (Some(Role::Member), None) if !self.is_mine(lease) => departed.push(lease),
                _ => {}
            }
        }
        survey.old_shards_stopped = {
            let mut since = group.waiting_since.lock();
            let is_ours_unvouched =
                |it: &Claim<'_>| it.holder == self.election.identity && it.count.is_none();
            let is_waiting = survey.shards.get(&0).is_some_and(is_ours_unvouched);
            *since = is_waiting.then(|| since.unwrap_or_else(Instant::now));
            since.is_some_and(|since| since.elapsed() >= self.election.lease_duration)
        };
        let plan = plan(&survey, &self.election.identity, count);
        group.note_refusal(&plan);
        if !matches!(plan, Plan::Hold(_)) {
            group.shards.terms().iter().flatten().for_each(|term| term.end());
        }

        let lease_for = |role| {
            let name = record::name(&group.name, role, &self.election.identity);
            let mut lease = leases.get(&name).cloned().unwrap_or_default();
            lease.metadata.name = Some(name);
            lease
        };
        let (plan, lease_for) = (&plan, &lease_for);
        let shards = join_all((0..count).map(|shard| async move {
            let lease = lease_for(Role::Shard(shard));
            if !self.is_mine(&lease) {
                group.handovers.lock().remove(&shard);
            }
            match plan {
                Plan::Hold(wanted) if wanted.contains(&shard) => {
                    self.hold(group, shard, lease, deadline).await
                }
                Plan::AwaitOldShards if shard == 0 => {
                    self.put(&record::claim(lease, &self.election, None)).await
                }
                _ => self.leave(group, shard, &lease).await,
            }
        }));
        let members = async {
            join_all(departed.iter().map(|lease| self.free(lease))).await;
            let me = record::claim(lease_for(Role::Member), &self.election, Some(count));
            if count > 1 { self.put(&me).await } else { Ok(()) }
        };
        let (shards, member) = join(shards, members).await;
        // Losing a race for a Lease is how an election works.
        let results = shards.into_iter().chain([member]);
        results.filter(|result| !result.as_ref().is_err_and(Error::is_conflict)).collect()
    }

    async fn hold(&self, group: &Group, shard: usize, lease: Lease, deadline: Instant) -> Result<()> {
        let current = group.shards.terms().swap_remove(shard);
        if let Some(term) = current.as_ref().filter(|_| !self.is_mine(&lease)) {
            term.end(); // somebody deleted or overwrote the Lease, and may have run meanwhile
        }
        let seen = record::seen(&lease);
        self.put(&record::claim(lease, &self.election, Some(group.shards.count()))).await?;
        if !current.is_some_and(|term| term.extend(Some(deadline))) {
            let handover =
                Arc::clone(group.handovers.lock().entry(shard).or_insert_with(|| Handover::new(seen)));
            group.set(shard, Some(Term::until(deadline, handover)));
        }
        Ok(())
    }

    async fn leave(&self, group: &Group, shard: usize, lease: &Lease) -> Result<()> {
        if !self.is_mine(lease) {
            group.shards.terms()[shard].iter().for_each(|term| term.end());
        }
        if self.stop(group, shard).await.is_ok() && self.is_mine(lease) {
            self.free(lease).await?;
        }
        Ok(())
    }

    async fn stop(&self, group: &Group, shard: usize) -> Result<(), StuckRun> {
        let Some(term) = group.shards.terms().swap_remove(shard) else { return Ok(()) };
        let drained = term.drain(self.election.handover_grace).await;
        group.set(shard, None);
        drained
    }

    async fn free(&self, lease: &Lease) -> Result<()> {
        if let Some((group, Role::Shard(shard))) = self.place_of(lease) {
            return self.put(&record::release(lease.clone(), group.seen(shard))).await;
        }
        let options = json!({"preconditions": {"resourceVersion": lease.resource_version()}});
        self.rest.send(Method::DELETE, &self.path(lease)?, JSON, &options).await.map(drop)
    }

    async fn put(&self, lease: &Lease) -> Result<()> {
        let (method, path) = match lease.metadata.resource_version {
            Some(_) => (Method::PUT, self.path(lease)?),
            None => (Method::POST, ApiKind::of::<Lease>().collection_path(Some(&self.election.namespace))),
        };
        self.rest.send(method, &path, JSON, lease).await.map(drop)
    }

    fn path(&self, lease: &Lease) -> Result<String> {
        ApiKind::of::<Lease>().path(&Key::namespaced(&self.election.namespace, &lease.name_any()))
    }
}

impl Task for Elector {
    fn run(&self) -> BoxFuture<'_, Result<()>> {
        let rounds = async {
            self.groups.iter().for_each(Group::publish);
            loop {
                let turn = self.turn.lock().await;
                let limit = self.election.retry_period() * 2 + self.election.handover_grace;
                let answered = timeout(limit, self.round()).await;
                let timed_out = answered.is_err();
                let result = answered.unwrap_or_else(|late| Err(late.into()));
                let failure = result.as_ref().err().map(ToString::to_string);
                if std::mem::replace(&mut *self.failure.lock(), failure.clone()) != failure {
                    failure.inspect(|error| tracing::warn!("Leases cannot be renewed or taken: {error}"));
                }
                self.groups.iter().for_each(Group::drop_lapsed);
                drop(turn);
                if timed_out {
                    // The connection may be dead. There is just time to renew over a new one.
                    continue;
                }
                let pause = self.election.retry_period().mul_f64(0.9 + fastrand::f64() / 5.0);
                let until_expiry = result.ok().flatten().map_or(pause, |expiry| expiry - Instant::now());
                let _ = timeout(pause.min(until_expiry), self.holders.changed.notified()).await;
            }
        };
        Box::pin(async {
            self.resigning.run_until_cancelled(rounds).await;
            std::future::pending().await
        })
    }

    fn status(&self) -> String {
        let failure = self.failure.lock().clone().map(|error| format!("failing: {error}"));
        self.groups.iter().map(Group::status).chain(failure).collect::<Vec<_>>().join("; ")
    }
}

struct HolderListener {
    names: Vec<String>,
    changed: sync::Notify,
}

impl Listener for HolderListener {
    fn changed(&self, _: &Store, change: &Change<'_>) {
        let [old, new] =
            [change.old, change.new].map(|side| json::find(&side?.json, ["spec", "holderIdentity"]));
        if old != new && self.names.iter().any(|base| record::role(base, change.key.name()).is_some()) {
            self.changed.notify_one();
        }
    }

    fn availability_changed(&self, _: &Store) {}
}
