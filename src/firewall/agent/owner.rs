//! The map owner: the one actor that changes the kernel.
//!
//! It turns requests, news of devices, time and probes into events for the [state machine](super::machine), and waits
//! for none of them. It needs the API server only for new rules.

use std::{collections::BTreeSet, os::fd::OwnedFd, sync::Arc, time::Duration};

use kubecast_actors::{Backend, Error, Mailbox, Reply, Result, Trigger};
use tokio::{
    io::unix::AsyncFd,
    sync::{Mutex, OwnedMutexGuard, mpsc, watch},
    time::{Instant, MissedTickBehavior},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    desired::Desired,
    executor::{Executor, ProbeOrder, Ring},
    feed::Publisher,
    machine::{Guard, ProbeId},
    plan::Offer,
    probe::{Prober, Progress},
    report::{CurrentRules, PolicyReport, Report},
    saved::SavedRules,
};
use crate::firewall::{
    api::{Enforcement, ReportSpec},
    kernel::{EventFilter, LinkNews, Settings, sys},
};

/// How soon `detach`, its undoing and a rule's expiry are noticed.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How often attachments are checked when nothing tells of a change, as when a program jumps a TCX chain.
const RESYNC_INTERVAL: Duration = Duration::from_secs(10);

pub enum Request {
    Enforce(Desired, Reply<Report>),
    /// With the NodeState, the first time.
    Offer(Offer, Option<Desired>, Reply<Result<PolicyReport>>),
    CurrentRules(Reply<CurrentRules>),
    TearDown(Reply<Result<Report>>),
}

/// What the map owner tells the health and metrics servers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Health {
    pub readiness: Readiness,
    /// The interfaces that should be filtered.
    pub interfaces: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Readiness {
    /// Pinned or saved rules are yet to be enforced.
    #[default]
    Starting,
    Ready,
    CannotLoad(String),
}

pub struct MapOwner {
    pub settings: Settings,
    pub guard: Guard,
    pub saved: SavedRules,
    pub prober: Prober,
    pub events: Publisher,
    pub status_changed: Trigger,
    pub policies_changed: Trigger,
    pub health: watch::Sender<Health>,
    /// Each incarnation holds this until its last system call has returned, so that no two overlap.
    pub news: Arc<Mutex<mpsc::Receiver<LinkNews>>>,
}

/// What moves to a blocking thread and back.
struct Owned {
    executor: Executor,
    news: OwnedMutexGuard<mpsc::Receiver<LinkNews>>,
}

struct RunningProbe {
    id: ProbeId,
    progress: mpsc::UnboundedReceiver<Progress>,
    _task: AbortOnDropHandle<()>,
}

enum Input {
    Request(Request),
    Resync,
    Followers(Vec<EventFilter>),
    Probe(ProbeId, Progress),
}

/// What one incarnation waits on, and remembers between inputs.
struct Inputs {
    mailbox: Mailbox<Request>,
    poll: tokio::time::Interval,
    next_resync: Instant,
    probe: Option<RunningProbe>,
    followers: watch::Receiver<Vec<EventFilter>>,
}

/// What the reconcilers were last told.
#[derive(Default)]
struct Told {
    merged: Option<Enforcement>,
    policies: Option<ReportSpec>,
}

impl Backend for MapOwner {
    type Message = Request;

    async fn serve(&self, mailbox: Mailbox<Request>) -> Result<()> {
        let executor =
            Executor::new(self.settings.clone(), self.guard, self.saved.clone(), self.events.clone());
        let owned = Owned { executor, news: self.news.clone().lock_owned().await };
        let (mut owned, ()) = owned.blocking(Executor::start).await?;

        let mut poll = tokio::time::interval(POLL_INTERVAL);
        poll.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (next_resync, followers) = (Instant::now() + RESYNC_INTERVAL, self.events.filters());
        let mut inputs = Inputs { mailbox, poll, next_resync, probe: None, followers };
        // With the interfaces that the NodeState last named.
        let (mut told, mut named) = (Told::default(), BTreeSet::new());
        loop {
            self.follow_probe_order(&mut owned.executor, &mut inputs.probe);
            self.publish(&mut owned.executor, &mut told, &named);
            owned = match inputs.next(&mut owned).await? {
                Input::Request(Request::Enforce(desired, reply)) => {
                    named = desired.rules.interfaces.keys().cloned().collect();
                    let (mut owned, ()) = owned.blocking(|it| it.enforce(desired)).await?;
                    let report = owned.executor.report();
                    told.merged.clone_from(&report.enforcement);
                    reply.send(report);
                    owned
                }
                Input::Request(Request::Offer(offer, desired, reply)) => {
                    let (mut owned, result) = owned.blocking(|it| it.offer(offer, desired)).await?;
                    let report = result.map(|()| owned.executor.policy_report());
                    told.policies = report.as_ref().ok().and_then(|report| report.spec.clone());
                    reply.send(report.map_err(|error| Error::msg(format!("{error:#}"))));
                    owned
                }
                Input::Followers(filters) => {
                    if let Err(error) = owned.executor.datapath.follow(&filters) {
                        tracing::warn!("followers' filters apply only after the rate limit: {error:#}");
                    }
                    owned
                }
                Input::Request(Request::CurrentRules(reply)) => {
                    reply.send(owned.executor.current_rules());
                    owned
                }
                Input::Request(Request::TearDown(reply)) => {
                    named.clear();
                    let (mut owned, result) = owned.blocking(Executor::tear_down).await?;
                    let report = result.map(|()| owned.executor.report());
                    reply.send(report.map_err(|error| Error::msg(format!("{error:#}"))));
                    owned
                }
                Input::Resync => owned.blocking(Executor::resync).await?.0,
                Input::Probe(_, Progress::Waiting(watched)) => {
                    owned.blocking(move |it| it.watch(watched)).await?.0
                }
                Input::Probe(id, Progress::Done(reached)) => {
                    owned.blocking(move |it| it.probed(id, reached)).await?.0
                }
            };
        }
    }
}

impl MapOwner {
    fn follow_probe_order(&self, executor: &mut Executor, probe: &mut Option<RunningProbe>) {
        match executor.probe_order.take() {
            Some(ProbeOrder::Start(id, delay)) => {
                let (sender, progress) = mpsc::unbounded_channel();
                let _task = AbortOnDropHandle::new(tokio::spawn(self.prober.clone().run(delay, sender)));
                *probe = Some(RunningProbe { id, progress, _task });
            }
            Some(ProbeOrder::Cancel) => *probe = None,
            None => {}
        }
    }

    /// Updates the health, and wakes a reconciler if the kernel is not as it was `told`.
    fn publish(&self, executor: &mut Executor, told: &mut Told, named: &BTreeSet<String>) {
        let mut interfaces = named.clone();
        if let Some(target) = executor.state().target() {
            interfaces.extend(target.rules.interfaces().into_iter().cloned());
            let now = executor.enforcement();
            if now.is_some() && now != told.merged {
                told.merged = now;
                self.status_changed.wake_all();
            }
        }
        let now = executor.policy_enforcement();
        if now.is_some() && now != told.policies {
            told.policies = now;
            self.policies_changed.wake_all();
        }
        let readiness = executor.load_error().map_or(Readiness::Ready, Readiness::CannotLoad);
        self.health.send_replace(Health { readiness, interfaces });
    }
}

impl Inputs {
    /// Waits for something that the executor must see, and passes on drop events meanwhile.
    async fn next(&mut self, Owned { executor, news }: &mut Owned) -> Result<Input> {
        // Any sync may have made or dropped the ring.
        let ring: Option<AsyncFd<OwnedFd>> =
            executor.datapath.event_fd().map(sys::watch_readable).transpose()?;
        loop {
            tokio::select! {
                request = self.mailbox.recv() => return Ok(Input::Request(request)),
                Some(first) = news.recv() => {
                    // One sync does for all the news so far.
                    let waiting = (0..news.len()).map_while(|_| news.try_recv().ok());
                    if waiting.chain([first]).filter(|it| executor.hear(it)).count() > 0 {
                        break;
                    }
                }
                now = self.poll.tick() => {
                    if now >= self.next_resync || executor.is_stale() {
                        break;
                    }
                }
                Ok(()) = self.followers.changed() => {
                    return Ok(Input::Followers(self.followers.borrow_and_update().clone()));
                }
                Some(input) = async {
                    let probe = self.probe.as_mut()?;
                    Some(Input::Probe(probe.id, probe.progress.recv().await?))
                } => return Ok(input),
                Some(ready) = async { Some(ring.as_ref()?.readable().await) } => {
                    if executor.pass_on_events() == Ring::Empty {
                        ready?.clear_ready();
                    }
                    tokio::task::yield_now().await;
                }
            }
        }
        self.next_resync = Instant::now() + RESYNC_INTERVAL;
        Ok(Input::Resync)
    }
}

impl Owned {
    /// Runs system calls, or the compiler, off the async workers.
    async fn blocking<T: Send + 'static>(
        mut self,
        work: impl FnOnce(&mut Executor) -> T + Send + 'static,
    ) -> Result<(Self, T)> {
        let task = tokio::task::spawn_blocking(move || {
            let result = work(&mut self.executor);
            (self, result)
        });
        Ok(task.await?)
    }
}
