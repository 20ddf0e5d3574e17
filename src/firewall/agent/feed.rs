//! Hands drop events to standard output and to `kubecast firewall events`.
//!
//! Each reader has its own place in a bounded queue. One that stalls loses events, and holds up nothing.

use std::{
    convert::Infallible,
    io::{self, Write},
    os::unix::fs::MetadataExt,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
};

use kubecast_actors::{Backend, Mailbox, Result};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    sync::broadcast::{self, error::RecvError},
    task::JoinSet,
};

use crate::firewall::datapath::DropEvent;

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
    Ok([0, std::fs::metadata("/proc/self")?.uid()].contains(&stream.peer_cred()?.uid()))
}

pub struct Feed {
    format: EventFormat,
    events: broadcast::Sender<Arc<DropEvent>>,
    /// Subscribed from the start, so that what waited in the ring while no agent ran gets printed.
    to_print: Mutex<Option<broadcast::Receiver<Arc<DropEvent>>>>,
    unprinted: Arc<AtomicU64>,
}

impl Feed {
    pub fn new(format: EventFormat) -> Self {
        let (events, to_print) = broadcast::channel(QUEUE);
        let to_print = Mutex::new((format != EventFormat::Off).then_some(to_print));
        Self { format, events, to_print, unprinted: Arc::default() }
    }

    pub fn sender(&self) -> broadcast::Sender<Arc<DropEvent>> {
        self.events.clone()
    }

    /// Counts the events that standard output did not take.
    pub fn unprinted(&self) -> Arc<AtomicU64> {
        self.unprinted.clone()
    }

    /// Prints from a thread of its own, which a full pipe can block for good without delaying shutdown.
    fn start_printing(&self) -> io::Result<()> {
        let Some(mut events) = self.to_print.lock().unwrap_or_else(PoisonError::into_inner).take() else {
            return Ok(());
        };
        let (format, unprinted) = (self.format, self.unprinted());
        let print = move || loop {
            let lost = match events.blocking_recv() {
                Ok(event) => format.print(&event).is_err().into(),
                Err(RecvError::Lagged(lost)) => lost,
                Err(RecvError::Closed) => return,
            };
            unprinted.fetch_add(lost, Ordering::Relaxed);
        };
        std::thread::Builder::new().name("events".into()).spawn(print).map(drop)
    }
}

impl Backend for Feed {
    type Message = Infallible;

    async fn serve(&self, mut mailbox: Mailbox<Infallible>) -> Result<()> {
        self.start_printing()?;
        let listener = UnixListener::bind(SOCKET)?;
        let mut followers = JoinSet::new();
        loop {
            tokio::select! {
                never = mailbox.recv() => match never {},
                Some(_) = followers.join_next() => {}
                accepted = listener.accept() => {
                    let (stream, _) = accepted?;
                    if followers.len() < MAX_FOLLOWERS && is_trusted(&stream)? {
                        followers.spawn(serve_follower(stream, self.events.subscribe()));
                    }
                }
            }
        }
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
