//! Sends Kubernetes Events in the background, merged into series and rate-limited per object.

use std::{
    collections::HashMap,
    sync::Arc,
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
use tokio::sync::{Mutex, mpsc};

use crate::{
    Key, Result,
    lease::{Permit, host_name},
    object::{ApiKind, digest},
    rest::{JSON, MERGE_PATCH, Rest},
    supervisor::Service,
};

const QUEUE_SIZE: usize = 1024;
const BURST: u32 = 25;
const REFILL: Duration = Duration::from_mins(1);
/// Past this many objects or series, the older half is forgotten.
const REMEMBERED: usize = 4096;
/// The API server refuses a longer note.
const MAX_NOTE_BYTES: usize = 1024;
const SEND_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Hash)]
pub(crate) enum Tone {
    Normal,
    Warning,
}

pub(crate) struct Notice {
    controller: Arc<str>,
    regarding: ObjectReference,
    tone: Tone,
    pub(crate) reason: String,
    pub(crate) note: String,
}

impl Notice {
    pub(crate) fn new(
        controller: &Arc<str>,
        regarding: ObjectReference,
        tone: Tone,
        reason: &str,
        note: &str,
    ) -> Self {
        let note = note[..note.floor_char_boundary(MAX_NOTE_BYTES)].to_owned();
        Self { controller: Arc::clone(controller), regarding, tone, reason: reason.to_owned(), note }
    }
}

pub(crate) type Queue = mpsc::Receiver<(Notice, Permit, Arc<()>)>;

pub(crate) struct Recorder {
    queue: mpsc::Sender<(Notice, Permit, Arc<()>)>,
    /// A clone travels with each Event.
    unsent: Arc<()>,
}

impl Recorder {
    pub(crate) fn new() -> (Arc<Self>, Queue) {
        let (sender, queue) = mpsc::channel(QUEUE_SIZE);
        (Arc::new(Self { queue: sender, unsent: Arc::default() }), queue)
    }

    /// The permit makes a graceful stop wait for the Event, and a lost lease discard it.
    pub(crate) fn record(&self, notice: Notice, permit: Permit) {
        if self.queue.try_send((notice, permit, Arc::clone(&self.unsent))).is_err() {
            count_dropped();
        }
    }

    /// Whether every Event so far has been sent or dropped.
    #[cfg(feature = "testing")]
    pub(crate) fn is_empty(&self) -> bool {
        Arc::strong_count(&self.unsent) == 1
    }
}

fn count_dropped() {
    metrics::counter!("kubecast_events_dropped_total").increment(1);
}

pub(crate) struct Sender {
    pub(crate) rest: Rest,
    pub(crate) queue: Mutex<Queue>,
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

impl Service for Sender {
    fn serve(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            let (mut queue, mut history) = (self.queue.lock().await, History::default());
            while let Some((notice, permit, _unsent)) = queue.recv().await {
                let ObjectReference { kind, namespace, name, uid, .. } = &notice.regarding;
                let object = digest((kind, namespace, name, uid));
                if !history.admit(object, Instant::now()) {
                    count_dropped();
                    continue;
                }
                let send = async {
                    tokio::select! {
                        sent = self.send(&notice, object, &mut history, &permit) => sent,
                        () = permit.ended() => permit.check(),
                    }
                };
                if let Err(error) =
                    tokio::time::timeout(SEND_TIMEOUT, send).await.unwrap_or_else(|late| Err(late.into()))
                {
                    tracing::warn!(
                        controller = &*notice.controller,
                        "Event {} was not recorded: {error}",
                        notice.reason
                    );
                    count_dropped();
                }
            }
            std::future::pending().await
        })
    }
}

impl Sender {
    async fn send(&self, notice: &Notice, object: u64, history: &mut History, permit: &Permit) -> Result<()> {
        let (kind, now) = (ApiKind::of::<Event>(), MicroTime(Timestamp::now()));
        let id = digest((object, &notice.controller, notice.tone, &notice.reason, &notice.note));
        if let Some(series) = history.series.get_mut(&id) {
            (series.count, series.last) = (series.count.saturating_add(1), Instant::now());
            let patch = json!({"series": {"count": series.count, "lastObservedTime": now}});
            permit.check()?;
            match self.rest.send(Method::PATCH, &kind.path(&series.event)?, MERGE_PATCH, &patch).await {
                Err(expired) if expired.has_code(404) => {}
                result => return result.map(drop),
            }
        }
        // Not named after the object, whose name need not be a valid one for an Event.
        let name =
            format!("{}.{:016x}", notice.regarding.kind.as_deref().unwrap_or("event"), fastrand::u64(..));
        let event =
            Key::namespaced(notice.regarding.namespace.as_deref().unwrap_or("default"), &name.to_lowercase());
        let body = json!({
            "apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": event.name()},
            "eventTime": now, "type": format!("{:?}", notice.tone), "action": "Reconcile",
            "reason": notice.reason, "note": notice.note, "regarding": notice.regarding,
            "reportingController": notice.controller, "reportingInstance": host_name(),
        });
        permit.check()?;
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
