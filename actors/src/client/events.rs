//! Sends Kubernetes Events in the background, merged into series and rate-limited per object.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use http::Method;
use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use serde_json::json;
use tokio::{
    sync::{Mutex, mpsc},
    time::timeout,
};

use super::rest::{JSON, MERGE_PATCH, Rest};
use crate::core::{ApiKind, Error, Key, Registry, Result, Task, digest};

const QUEUE_SIZE: usize = 1024;
const BURST: u32 = 25;
const REFILL: Duration = Duration::from_mins(1);
/// Past this many objects or series, the older half is forgotten.
const REMEMBERED: usize = 4096;
/// The API server refuses a longer note.
const MAX_NOTE_BYTES: usize = 1024;
const SEND_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Hash)]
pub(crate) enum EventType {
    Normal,
    Warning,
}

pub(crate) struct PendingEvent {
    controller: Arc<str>,
    regarding: ObjectReference,
    type_: EventType,
    pub(crate) reason: String,
    pub(crate) note: String,
}

impl PendingEvent {
    pub(crate) fn new(
        controller: &Arc<str>,
        regarding: ObjectReference,
        type_: EventType,
        reason: &str,
        note: &str,
    ) -> Self {
        let note = note[..note.floor_char_boundary(MAX_NOTE_BYTES)].to_owned();
        Self { controller: Arc::clone(controller), regarding, type_, reason: reason.to_owned(), note }
    }
}

/// Completes when the lease that an Event was recorded under is lost. A graceful stop waits until it is dropped.
type LeaseLost = BoxFuture<'static, ()>;

pub(crate) type EventQueue = mpsc::Receiver<(PendingEvent, LeaseLost, Arc<()>)>;

pub(crate) struct Recorder {
    queue: mpsc::Sender<(PendingEvent, LeaseLost, Arc<()>)>,
    /// A clone travels with each Event.
    unsent: Arc<()>,
    registry: Registry,
}

impl Recorder {
    pub(crate) fn new(registry: Registry) -> (Arc<Self>, EventQueue) {
        let (sender, queue) = mpsc::channel(QUEUE_SIZE);
        (Arc::new(Self { queue: sender, unsent: Arc::default(), registry }), queue)
    }

    pub(crate) fn record(&self, pending: PendingEvent, lease_lost: LeaseLost) {
        if self.queue.try_send((pending, lease_lost, Arc::clone(&self.unsent))).is_err() {
            count_dropped(&self.registry);
        }
    }

    /// Whether every Event so far has been sent or dropped.
    #[cfg(feature = "testing")]
    pub(crate) fn is_empty(&self) -> bool {
        Arc::strong_count(&self.unsent) == 1
    }
}

pub(crate) fn host_name() -> &'static str {
    static NAME: LazyLock<String> = LazyLock::new(|| {
        let name =
            std::env::var("HOSTNAME").or_else(|_| std::fs::read_to_string("/proc/sys/kernel/hostname"));
        name.map_or_else(|_| "unknown".into(), |name| name.trim().chars().take(100).collect())
    });
    &NAME
}

fn count_dropped(registry: &Registry) {
    registry.with(|| metrics::counter!("kubecast_events_dropped_total")).increment(1);
}

pub(crate) struct EventSender {
    pub(crate) rest: Rest,
    pub(crate) queue: Mutex<EventQueue>,
}

#[derive(Default)]
struct History {
    /// By object: when its allowance will be full again.
    allowances: HashMap<u64, Instant>,
    series: HashMap<u64, Series>,
}

struct Series {
    event: Key,
    count: i32,
    last: Instant,
}

impl History {
    fn admit(&mut self, object: u64, now: Instant) -> bool {
        forget_older_half(&mut self.allowances, |full_at| *full_at);
        let full_at = self.allowances.entry(object).or_insert(now);
        let admitted = *full_at < now + REFILL * (BURST - 1) + Duration::from_nanos(1);
        if admitted {
            *full_at = now.max(*full_at) + REFILL;
        }
        admitted
    }
}

fn forget_older_half<V>(map: &mut HashMap<u64, V>, time: impl Fn(&V) -> Instant) {
    if map.len() >= REMEMBERED {
        let mut times: Vec<Instant> = map.values().map(&time).collect();
        let median = *times.select_nth_unstable(REMEMBERED / 2).1;
        map.retain(|_, value| time(value) > median);
    }
}

impl Task for EventSender {
    fn run(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            let (mut queue, mut history) = (self.queue.lock().await, History::default());
            while let Some((pending, lease_lost, _unsent)) = queue.recv().await {
                let ObjectReference { kind, namespace, name, uid, .. } = &pending.regarding;
                let object = digest((kind, namespace, name, uid));
                if !history.admit(object, Instant::now()) {
                    count_dropped(&self.rest.registry);
                    continue;
                }
                let send = async {
                    tokio::select! {
                        biased;
                        () = lease_lost => Err(Error::msg("this replica no longer holds the lease")),
                        sent = self.send(&pending, object, &mut history) => sent,
                    }
                };
                if let Err(error) = timeout(SEND_TIMEOUT, send).await.map_err(Error::from).flatten() {
                    let (controller, reason) = (&*pending.controller, &pending.reason);
                    tracing::warn!(controller, "Event {reason} was not recorded: {error}");
                    count_dropped(&self.rest.registry);
                }
            }
            std::future::pending().await
        })
    }
}

impl EventSender {
    async fn send(&self, pending: &PendingEvent, object: u64, history: &mut History) -> Result<()> {
        let (kind, now) = (ApiKind::of::<Event>(), MicroTime(Timestamp::now()));
        let id = digest((object, &pending.controller, pending.type_, &pending.reason, &pending.note));
        if let Some(series) = history.series.get_mut(&id) {
            series.count = series.count.saturating_add(1);
            series.last = Instant::now();
            let patch = json!({"series": {"count": series.count, "lastObservedTime": now}});
            match self.rest.send(Method::PATCH, &kind.path(&series.event)?, MERGE_PATCH, &patch).await {
                Err(expired) if expired.has_code(404) => {}
                result => return result.map(drop),
            }
        }
        // Not named after the object, whose name need not be a valid one for an Event.
        let prefix = pending.regarding.kind.as_deref().unwrap_or("event").to_lowercase();
        let namespace = pending.regarding.namespace.as_deref().unwrap_or("default");
        let event = Key::namespaced(namespace, &format!("{prefix}.{:016x}", fastrand::u64(..)));
        let body = json!({
            "apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": event.name()},
            "eventTime": now, "type": format!("{:?}", pending.type_), "action": "Reconcile",
            "reason": pending.reason, "note": pending.note, "regarding": pending.regarding,
            "reportingController": pending.controller, "reportingInstance": host_name(),
        });
        self.rest.send(Method::POST, &kind.collection_path(event.namespace()), JSON, &body).await?;
        forget_older_half(&mut history.series, |series| series.last);
        history.series.insert(id, Series { event, count: 1, last: Instant::now() });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_gets_a_burst_and_then_one_a_minute() {
        let (mut history, now) = (History::default(), Instant::now());
        let mut admitted = |object, at| (0..100).filter(|_| history.admit(object, at)).count();
        assert_eq!(admitted(1, now), 25);
        assert_eq!(admitted(2, now), 25);
        assert_eq!(admitted(1, now + Duration::from_mins(2)), 2);
    }
}
