//! The map owner: the one actor that changes the kernel.
//!
//! It follows interfaces by itself, so that a late one is closed even while the API server is away.

use std::{os::fd::OwnedFd, sync::Arc, time::Duration};

use kubecast_actors::{Backend, Error, Handle, Mailbox, Reply, Result, Trigger};
use tokio::{
    io::unix::AsyncFd,
    sync::{Mutex, Notify},
    time::{Instant, MissedTickBehavior},
};

use super::{feed::Publisher, monitor::Lookup};
use crate::firewall::{
    api::Enforcement,
    datapath::{Datapath, Settings, sys},
    rules::NodeRules,
};

/// How soon `detach` and its undoing are noticed.
const GLANCE: Duration = Duration::from_secs(1);
/// How often links are checked when nothing tells of a change, as when a program jumps a TCX chain.
const INSPECTION: Duration = Duration::from_secs(10);
/// The most events passed on before other work gets a turn.
const EVENT_BATCH: usize = 256;

pub enum Request {
    Enforce(NodeRules, Reply<Result<Enforcement>>),
    TearDown(Reply<Result<()>>),
}

pub struct MapOwner {
    /// Outlives each life only so that the next one waits for a blocking call that is still under way.
    datapath: Arc<Mutex<Datapath>>,
    monitor: Handle<Lookup>,
    links_changed: Arc<Notify>,
    status_changed: Trigger,
    events: Publisher,
}

/// What one life of the owner knows.
#[derive(Default)]
struct Life {
    /// Whether there are rules to keep in force.
    enforcing: bool,
    reported: Option<Enforcement>,
    last_sync: Option<Instant>,
    ring: Option<AsyncFd<OwnedFd>>,
}

impl Backend for MapOwner {
    type Message = Request;

    async fn serve(&self, mut mailbox: Mailbox<Request>) -> Result<()> {
        let mut life = Life::default();
        self.blocking(Datapath::adopt).await?;
        self.watch_ring(&mut life).await?;
        let mut glance = tokio::time::interval(GLANCE);
        glance.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                request = mailbox.recv() => self.answer(request, &mut life).await?,
                () = self.links_changed.notified(), if life.enforcing => self.resync(&mut life).await,
                _ = glance.tick(), if life.enforcing => {
                    let due = life.last_sync.is_none_or(|last| last.elapsed() >= INSPECTION);
                    if due || self.datapath.lock().await.is_disturbed() {
                        self.resync(&mut life).await;
                    }
                }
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
    pub fn new(
        settings: Settings,
        monitor: Handle<Lookup>,
        links_changed: Arc<Notify>,
        status_changed: Trigger,
        events: Publisher,
    ) -> Self {
        let datapath = Arc::new(Mutex::new(Datapath::new(settings)));
        Self { datapath, monitor, links_changed, status_changed, events }
    }

    async fn answer(&self, request: Request, life: &mut Life) -> Result<()> {
        match request {
            Request::Enforce(rules, reply) => {
                self.blocking(move |datapath| datapath.want(&rules)).await?;
                life.enforcing = true;
                reply.send(self.sync(life).await);
            }
            Request::TearDown(reply) => {
                self.pass_on_events().await;
                *life = Life::default();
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
        let names = self.datapath.lock().await.interfaces();
        let devices = self.monitor.call(|reply| Lookup { names, reply }).await?;
        let enforcement = self.blocking(move |datapath| datapath.sync(&devices)).await?;
        self.watch_ring(life).await?;
        if before.as_ref() != Some(&enforcement) {
            tracing::info!(
                digest = enforcement.digest,
                "{}",
                enforcement.summary.as_deref().unwrap_or_default()
            );
        }
        life.reported = Some(enforcement.clone());
        Ok(enforcement)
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
