//! Asks whether the cluster, and whatever else the node must reach, still answers.

use std::{
    error::Error,
    io,
    net::SocketAddr,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use futures::{
    StreamExt,
    future::{join, join_all},
    stream::FuturesUnordered,
};
use kube::{Config, Resource, client::Body};
use tokio::{net::TcpStream, sync::mpsc, time::sleep};

use super::{
    machine::Reached,
    watchlist::{self, ApiServer},
};
use crate::firewall::{api::NodeState, kernel::Watched};

/// Long enough for a lost SYN, which is repeated after a second, to be dropped again under watch.
const TIMEOUT: Duration = Duration::from_secs(3);
/// When each connection is opened, in milliseconds. One that hangs holds up no other.
const ATTEMPTS: [u64; 4] = [0, 200, 1000, 2000];
/// Nearly every probe is over by then, and so is spared the listing of connections.
const WATCH_AFTER: Duration = Duration::from_millis(300);

/// What a probe tells the map owner.
#[derive(Debug)]
pub enum Progress {
    /// It hangs, and may be waiting for these packets.
    Waiting(Vec<Watched>),
    Done(Reached),
}

#[derive(Clone)]
pub struct Prober {
    /// `None` for the cluster that the environment names.
    pub cluster: Option<Config>,
    pub namespace: String,
    pub must_reach: Vec<SocketAddr>,
}

impl Prober {
    /// Makes one probe.
    pub async fn run(self, delay: Duration, progress: mpsc::UnboundedSender<Progress>) {
        sleep(delay).await;
        let answered = AtomicBool::new(false);
        let api_server = async {
            persist(|| self.ask_api_server()).await;
            answered.store(true, Ordering::Relaxed);
        };
        let others = join_all(self.must_reach.iter().map(|address| persist(|| connect(*address))));
        let watch = async {
            sleep(WATCH_AFTER).await;
            let api_server =
                if answered.load(Ordering::Relaxed) { ApiServer::Answered } else { ApiServer::Silent };
            match async { tokio::task::spawn_blocking(move || watchlist::find(api_server)).await? }.await {
                Ok(watched) => drop(progress.send(Progress::Waiting(watched))),
                Err(error) => tracing::warn!("the lock-out guard cannot tell what to watch for: {error:#}"),
            }
            // Counted from here, since a large conntrack table takes a while to list.
            sleep(TIMEOUT - WATCH_AFTER).await;
        };
        let reached = tokio::select! {
            _ = join(api_server, others) => Reached::Everything,
            () = watch => if answered.load(Ordering::Relaxed) { Reached::ApiServer } else { Reached::NoApiServer },
        };
        // This fails only if the probe was cancelled.
        let _ = progress.send(Progress::Done(reached));
    }

    /// Makes a whole request on a new connection. An old one may be let through where a new one is not, and a load
    /// balancer on the node accepts connections that it cannot pass on.
    async fn ask_api_server(&self) -> Result<(), Failure> {
        let config = self.cluster.clone().map_or_else(|| kubecast_actors::kubeconfig(None), Ok)?;
        // A list with no version must consult etcd, which `/version` does not. No object has this name.
        let path = NodeState::url_path(&(), Some(&self.namespace)) + "?fieldSelector=metadata.name%3D-";
        let request = http::Request::get(path).body(Body::empty())?;
        let status = kubecast_actors::connect(config).await?.send(request).await?.status();
        // A refusal, such as a 403 or a 429, is made without etcd.
        if status.is_success() { Ok(()) } else { Err(status.to_string().into()) }
    }
}

type Failure = Box<dyn Error + Send + Sync>;

/// A refusal is an answer too: it got through the firewall.
async fn connect(address: SocketAddr) -> Result<(), Failure> {
    match TcpStream::connect(address).await {
        Err(error) if error.kind() != io::ErrorKind::ConnectionRefused => Err(error.into()),
        _ => Ok(()),
    }
}

/// Ends when one of the attempts succeeds, and otherwise never.
async fn persist<F: Future<Output = Result<(), Failure>>>(attempt: impl Fn() -> F) {
    let attempt = &attempt;
    let mut attempts = FuturesUnordered::from_iter(ATTEMPTS.map(|delay| async move {
        sleep(Duration::from_millis(delay)).await;
        attempt().await
    }));
    while let Some(result) = attempts.next().await {
        match result {
            Ok(()) => return,
            Err(error) => tracing::debug!("a probe failed: {error}"),
        }
    }
    std::future::pending().await
}
