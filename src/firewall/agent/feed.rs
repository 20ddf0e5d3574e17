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
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    sync::{
        broadcast::{self, error::RecvError},
        mpsc,
    },
    task::JoinSet,
};

use crate::firewall::kernel::{DropEvent, sys};

/// An abstract socket belongs to the network namespace, so it needs no mount, and the host and the
/// agent's pod both reach it.
pub const SOCKET: &str = "\0kubecast-firewall-events";

const QUEUE: usize = 4096;
const MAX_FOLLOWERS: usize = 16;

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

/// One line of JSON on the socket.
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
}

impl Publisher {
    /// Prints from a thread of its own, which a full pipe can block for good without delaying shutdown.
    pub fn new(format: EventFormat) -> Self {
        let (printer, to_print) = (format != EventFormat::Off).then(|| mpsc::channel(QUEUE)).unzip();
        let publisher = Self { followers: broadcast::Sender::new(QUEUE), printer, unprinted: Arc::default() };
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
                        followers.spawn(serve_follower(stream, self.followers.subscribe()));
                    }
                }
            }
        }
    }

    /// Never waits.
    pub fn publish(&self, event: DropEvent) {
        let event = Arc::new(event);
        if self.printer.as_ref().is_some_and(|printer| printer.try_send(event.clone()).is_err()) {
            self.unprinted.fetch_add(1, Ordering::Relaxed);
        }
        // This fails only when nobody follows.
        let _ = self.followers.send(event);
    }

    /// How many events standard output did not take.
    pub fn unprinted(&self) -> u64 {
        self.unprinted.load(Ordering::Relaxed)
    }
}

async fn serve_follower(
    mut stream: UnixStream,
    mut events: broadcast::Receiver<Arc<DropEvent>>,
) -> io::Result<()> {
    let mut line = Line::Following;
    loop {
        stream.write_all((serde_json::to_string(&line)? + "\n").as_bytes()).await?;
        line = tokio::select! {
            // A follower says nothing, so this is its leaving.
            _ = stream.read_u8() => return Ok(()),
            next = events.recv() => match next {
                Ok(event) => Line::Event(event),
                Err(RecvError::Lagged(lost)) => Line::Lost(lost),
                Err(RecvError::Closed) => return Ok(()),
            },
        };
    }
}
