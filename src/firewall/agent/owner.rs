//! The map owner: the one actor that changes the kernel.
//!
//! It needs the API server only for new rules. It starts from those that are pinned or saved, and follows
//! interfaces by itself.

use std::{os::fd::OwnedFd, sync::Arc, time::Duration};

use kubecast_actors::{Backend, Error, Handle, Mailbox, Reply, Result, Trigger};
use tokio::{
    io::unix::AsyncFd,
    sync::{Mutex, Notify},
    time::{Instant, MissedTickBehavior},
};

use super::{
    feed::Publisher,
    guard::{self, Adjournment, Finding, Generation, Subject},
    keeper::Keeper,
    monitor::Lookup,
    probe::{Contact, Probe},
    saved::SavedRules,
};
use crate::firewall::{
    api::Enforcement,
    kernel::{Datapath, Intent, sys},
    model::NodeRules,
};

/// How soon `detach` and its undoing are noticed.
const GLANCE: Duration = Duration::from_secs(1);
/// How often links are checked when nothing tells of a change, as when a program jumps a TCX chain.
const INSPECTION: Duration = Duration::from_secs(10);
/// The most events passed on before other work gets a turn.
const EVENT_BATCH: usize = 256;

pub enum Request {
    Enforce(NodeRules, Reply<Result<Report>>),
    TearDown(Reply<Result<()>>),
}

pub struct Report {
    pub enforcement: Enforcement,
    /// What has gone wrong with the saved rules since the last report.
    pub complaint: Option<String>,
}

pub struct MapOwner {
    /// Outlives each life only so that the next one waits for a blocking call that is still under way.
    pub datapath: Arc<Mutex<Datapath>>,
    pub node: String,
    pub saved: SavedRules,
    pub probe: Probe,
    /// Whether new rules are tried for a lock-out.
    pub guarded: bool,
    pub monitor: Handle<Lookup>,
    pub links_changed: Arc<Notify>,
    pub status_changed: Trigger,
    pub events: Publisher,
}

/// What one life of the owner knows.
struct Life {
    /// Whether there are rules to keep in force.
    enforcing: bool,
    reported: Option<Enforcement>,
    last_sync: Option<Instant>,
    ring: Option<AsyncFd<OwnedFd>>,
    keeper: Keeper,
    adjournment: Option<Adjournment>,
}

impl Backend for MapOwner {
    type Message = Request;

    async fn serve(&self, mut mailbox: Mailbox<Request>) -> Result<()> {
        let keeper = Keeper::open(self.saved.clone(), &self.node).await;
        let saved = keeper.saved().cloned();
        let enforcing = self.blocking(|datapath| datapath.adopt(saved)).await?;
        let mut life =
            Life { enforcing, reported: None, last_sync: None, ring: None, keeper, adjournment: None };
        self.watch_ring(&mut life).await?;
        if enforcing {
            self.resync(&mut life).await;
        }
        let mut glance = tokio::time::interval(GLANCE);
        glance.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                request = mailbox.recv() => self.answer(request, &mut life).await?,
                () = self.links_changed.notified(), if life.enforcing => self.resync(&mut life).await,
                _ = glance.tick(), if life.enforcing => {
                    let due = life.reported.is_none() || life.last_sync.is_none_or(|last| last.elapsed() >= INSPECTION);
                    if due || self.datapath.lock().await.is_disturbed() {
                        self.resync(&mut life).await;
                    }
                }
                Some(intent) = life.keeper.confirmed() => life.keeper.save(intent).await,
                Some(ready) = async { Some(life.ring.as_ref()?.readable().await) } => {
                    if self.pass_on_events().await {
                        ready?.clear_ready();
                    }
                    tokio::task::yield_now().await;
                }
            }
        }
    }
}

impl MapOwner {
    async fn answer(&self, request: Request, life: &mut Life) -> Result<()> {
        match request {
            Request::Enforce(rules, reply) => {
                self.blocking(move |datapath| datapath.want(rules)).await?;
                life.enforcing = true;
                let enforcement = self.sync(life).await;
                reply.send(
                    enforcement
                        .map(|enforcement| Report { enforcement, complaint: life.keeper.complaint.take() }),
                );
            }
            Request::TearDown(reply) => {
                self.pass_on_events().await;
                (life.enforcing, life.reported, life.ring, life.adjournment) = (false, None, None, None);
                // The file goes first, so that a crash in between cannot bring the rules back.
                life.keeper.forget().await;
                let result = self.blocking(Datapath::tear_down).await?;
                reply.send(result.map_err(|error| Error::msg(format!("{error:#}"))));
            }
        }
        Ok(())
    }

    /// Syncs unasked, and has the reconciler report any difference.
    async fn resync(&self, life: &mut Life) {
        let before = life.reported.clone();
        if self.sync(life).await.ok() != before {
            self.status_changed.wake_all();
        }
    }

    async fn sync(&self, life: &mut Life) -> Result<Enforcement> {
        let before = life.reported.take();
        life.last_sync = Some(Instant::now());
        let mut enforcement = self.install().await?;
        let in_force = self.datapath.lock().await.in_force().cloned();
        let is_filtered = |name: &str| enforcement.interfaces.iter().any(|it| it.name == name && it.enforced);
        match in_force.map(|intent| intent.with_trial_of(is_filtered)) {
            Some(intent) if life.adjournment.as_ref().is_some_and(|it| it.holds_for(&intent.rules)) => {}
            Some(intent) if intent.fallback.is_some() => {
                enforcement = self.settle(intent, &enforcement, life).await?
            }
            Some(intent) => life.keeper.save_when_confirmed(intent, &self.probe),
            // Whoever detaches may be escaping these very rules.
            None if self.datapath.lock().await.is_detached() => life.keeper.forget().await,
            None => {}
        }
        self.watch_ring(life).await?;
        if before.as_ref() != Some(&enforcement) {
            let Enforcement { digest, summary, .. } = &enforcement;
            tracing::info!(digest, "{}", summary.as_deref().unwrap_or_default());
            if let Some(trouble) = enforcement.trouble() {
                tracing::warn!("{trouble}");
            }
        }
        life.reported = Some(enforcement.clone());
        Ok(enforcement)
    }

    /// Brings the kernel to what the datapath wants.
    async fn install(&self) -> Result<Enforcement> {
        let names = self.datapath.lock().await.interfaces();
        let devices = self.monitor.call(|reply| Lookup { names, reply }).await?;
        self.blocking(move |datapath| datapath.sync(&devices)).await
    }

    /// Decides on rules that are on trial, and saves whichever the API server has answered under.
    async fn settle(&self, intent: Intent, installed: &Enforcement, life: &mut Life) -> Result<Enforcement> {
        let finding = if self.guarded { Some(self.try_out(&intent).await) } else { None };
        let earlier = life.adjournment.take();
        let is_outage = matches!(finding, Some(Ok(Finding::Outage)));
        if is_outage {
            life.adjournment = Adjournment::after(earlier, &intent.rules);
        }
        let mut decided = match finding {
            Some(Ok(Finding::LockOut)) => intent.rolled_back(),
            // These stay on trial for a later sync.
            Some(Err(_)) => intent,
            _ if life.adjournment.is_some() => intent,
            _ => intent.kept(),
        };
        let open = installed.interfaces.iter().filter(|it| !it.enforced).map(|it| it.name.clone());
        decided.untried = open.filter(|name| decided.rules.interfaces.contains_key(name)).collect();
        let wanted = decided.clone();
        self.blocking(|datapath| datapath.intend(wanted)).await?;
        let enforcement = self.install().await?;
        // Only now is this true: the trial may have ended with the old rules in force.
        if is_outage {
            tracing::warn!("the API server does not answer, and not because of the new rules, which stay");
        }
        match finding.transpose()? {
            Some(Finding::Harmless | Finding::LockOut) => life.keeper.save(decided).await,
            _ if decided.fallback.is_some() => life.keeper.stop_waiting(),
            _ => life.keeper.save_when_confirmed(decided, &self.probe),
        }
        Ok(enforcement)
    }

    async fn try_out(&self, intent: &Intent) -> Result<Finding> {
        let drops = self.blocking(|datapath| datapath.drops()).await?;
        guard::try_out(&mut Trial { owner: self, intent, drops }).await
    }

    /// Any sync may have made or dropped the ring.
    async fn watch_ring(&self, life: &mut Life) -> Result<()> {
        life.ring = self.datapath.lock().await.event_fd().map(sys::watch_readable).transpose()?;
        Ok(())
    }

    /// Passes on a batch of events, and says whether that emptied the ring.
    async fn pass_on_events(&self) -> bool {
        let mut datapath = self.datapath.lock().await;
        (0..EVENT_BATCH).any(|_| datapath.next_event().map(|event| self.events.publish(event)).is_none())
    }

    /// Runs system calls, or the compiler, off the async workers.
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Datapath) -> T + Send + 'static,
    ) -> Result<T> {
        let mut datapath = self.datapath.clone().lock_owned().await;
        Ok(tokio::task::spawn_blocking(move || work(&mut datapath)).await?)
    }
}

struct Trial<'a> {
    owner: &'a MapOwner,
    intent: &'a Intent,
    /// The kernel's count when the trial began.
    drops: Option<u64>,
}

impl Subject for Trial<'_> {
    async fn contact(&mut self) -> Contact {
        self.owner.probe.ask().await
    }

    async fn has_dropped(&mut self) -> Result<bool> {
        Ok(self
            .owner
            .blocking(|datapath| datapath.drops())
            .await?
            .is_none_or(|drops| Some(drops) != self.drops))
    }

    async fn install(&mut self, generation: Generation) -> Result<()> {
        // Events are put into words with the rules in the kernel, so the first drops, which tell why, go now.
        self.owner.pass_on_events().await;
        let rules = match generation {
            Generation::New => self.intent.rules.clone(),
            Generation::Old => self.intent.fallback.clone().unwrap_or_default(),
        };
        self.owner.blocking(move |datapath| datapath.stand_in(&rules)).await?;
        self.owner.install().await.map(drop)
    }
}
