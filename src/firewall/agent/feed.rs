//! Hands drop events to standard output and to `kubecast firewall events`.
//!
//! Each reader has a bounded queue. One that stalls loses events, and holds up nothing.

use std::{
    io::{self, Write},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use kubecast_actors::Result;
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    sync::{
        broadcast::{self, error::RecvError},
        mpsc, watch,
    },
    task::JoinSet,
};

use crate::firewall::kernel::{DropEvent, EventFilter, MAX_FOLLOWERS, sys};

/// An abstract socket belongs to the network namespace, so it needs no mount, and the host and the
/// agent's pod both reach it.
pub const SOCKET: &str = "\0kubecast-firewall-events";

const QUEUE: usize = 4096;
const MAX_FILTER_BYTES: u64 = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum EventFormat {
    /// The lines that ingress-node-firewall prints
    #[default]
    Text,
    /// One object on each line, with the policy's name
    Json,
    Off,
}

impl EventFormat {
    pub fn print(self, event: &DropEvent) -> io::Result<()> {
        let text = match self {
            Self::Text => event.to_string(),
            Self::Json => serde_json::to_string(event)?,
            Self::Off => return Ok(()),
        };
        // One write, so that an event's lines stay together.
        io::stdout().write_all((text + "\n").as_bytes())
    }
}

/// One line of JSON on the socket. A follower may send one line itself, with an [`EventFilter`].
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Line {
    /// Comes first. No later event is missed without a `Lost`.
    Following,
    Event(Arc<DropEvent>),
    Lost(u64),
}

/// An abstract socket has no file permissions, so each end checks who is at the other.
pub fn is_trusted(stream: &UnixStream) -> io::Result<bool> {
    Ok(sys::is_trusted_user(stream.peer_cred()?.uid()))
}

/// The way into the feed. Cheap to clone.
#[derive(Clone)]
pub struct Publisher {
    followers: broadcast::Sender<Arc<DropEvent>>,
    printer: Option<mpsc::Sender<Arc<DropEvent>>>,
    unprinted: Arc<AtomicU64>,
    filters: watch::Sender<Vec<EventFilter>>,
}

impl Publisher {
    /// Prints from a thread of its own, which a full pipe can block for good without delaying shutdown.
    pub fn new(format: EventFormat) -> Self {
        let (printer, to_print) = (format != EventFormat::Off).then(|| mpsc::channel(QUEUE)).unzip();
        let publisher = Self {
            followers: broadcast::Sender::new(QUEUE),
            printer,
            unprinted: Arc::default(),
            filters: watch::Sender::default(),
        };
        if let Some(mut events) = to_print {
            let unprinted = publisher.unprinted.clone();
            std::thread::spawn(move || {
                while let Some(event) = events.blocking_recv() {
                    unprinted.fetch_add(format.print(&event).is_err().into(), Ordering::Relaxed);
                }
            });
        }
        publisher
    }

    /// Serves `kubecast firewall events`.
    pub async fn serve(self) -> Result<()> {
        let listener = UnixListener::bind(SOCKET)?;
        let mut followers = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = followers.join_next() => {}
                accepted = listener.accept() => {
                    let (stream, _) = accepted?;
                    if followers.len() < MAX_FOLLOWERS && is_trusted(&stream)? {
                        followers.spawn(serve_follower(stream, self.followers.subscribe(), self.filters.clone()));
                    }
                }
            }
        }
    }

    /// Never waits.
    pub fn publish(&self, event: DropEvent) {
        let event = Arc::new(event);
        if self
            .printer
            .as_ref()
            .filter(|_| !event.is_extra)
            .is_some_and(|printer| printer.try_send(event.clone()).is_err())
        {
            self.unprinted.fetch_add(1, Ordering::Relaxed);
        }
        // This fails only when nobody follows.
        let _ = self.followers.send(event);
    }

    /// The followers' filters. The present ones count as new.
    pub fn filters(&self) -> watch::Receiver<Vec<EventFilter>> {
        let mut filters = self.filters.subscribe();
        filters.mark_changed();
        filters
    }

    /// How many events standard output did not take.
    pub fn unprinted(&self) -> u64 {
        self.unprinted.load(Ordering::Relaxed)
    }
}

/// A follower's filter, which the kernel applies for as long as this lives.
struct Following {
    filter: EventFilter,
    all: watch::Sender<Vec<EventFilter>>,
}

impl Drop for Following {
    fn drop(&mut self) {
        self.all.send_modify(|all| {
            all.iter().position(|it| *it == self.filter).map(|place| all.remove(place));
        });
    }
}

async fn serve_follower(
    mut stream: UnixStream,
    mut events: broadcast::Receiver<Arc<DropEvent>>,
    all: watch::Sender<Vec<EventFilter>>,
) -> io::Result<()> {
    let (reader, mut writer) = stream.split();
    let (mut requests, mut following) =
        (BufReader::new(reader.take(MAX_FILTER_BYTES)).lines(), None::<Following>);
    let mut line = Some(Line::Following);
    loop {
        if let Some(line) = line {
            writer.write_all((serde_json::to_string(&line)? + "\n").as_bytes()).await?;
        }
        line = tokio::select! {
            request = requests.next_line() => {
                let Some(request) = request? else { return Ok(()) };
                let filter: EventFilter = serde_json::from_str(&request)?;
                following = Some(filter).filter(|it| *it != EventFilter::default()).map(|filter| {
                    all.send_modify(|all| all.push(filter.clone()));
                    Following { filter, all: all.clone() }
                });
                None
            }
            next = events.recv() => match next {
                Ok(event) => {
                    let is_wanted = following.as_ref().map_or(!event.is_extra, |it| it.filter.selects(&event));
                    is_wanted.then_some(Line::Event(event))
                }
                Err(RecvError::Lagged(lost)) => Some(Line::Lost(lost)),
                Err(RecvError::Closed) => return Ok(()),
            },
        };
    }
}
