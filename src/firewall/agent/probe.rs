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
    watchlist::{self, Watchlist},
};
use crate::firewall::api::NodeState;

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
    Waiting(Watchlist),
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
        let (answered, refused) = (AtomicBool::new(false), AtomicBool::new(false));
        let api_server = async {
            persist(|| async {
                let status = self.ask_api_server().await?;
                // A refusal is made without etcd, so it confirms nothing.
                refused.fetch_or(status.is_client_error(), Ordering::Relaxed);
                if status.is_success() { Ok(()) } else { Err(status.to_string().into()) }
            })
            .await;
            answered.store(true, Ordering::Relaxed);
        };
        let so_far = || match (answered.load(Ordering::Relaxed), refused.load(Ordering::Relaxed)) {
            (true, _) => Reached::ApiServerOnly,
            (false, true) => Reached::Refusal,
            (false, false) => Reached::NoApiServer,
        };
        let others = join_all(self.must_reach.iter().map(|address| persist(|| connect(*address))));
        let watch = async {
            sleep(WATCH_AFTER).await;
            let must_reach = self.must_reach.clone();
            match async { tokio::task::spawn_blocking(move || watchlist::find(&must_reach)).await? }.await {
                Ok(watched) => drop(progress.send(Progress::Waiting(watched))),
                Err(error) => tracing::warn!("the lock-out guard cannot tell what to watch for: {error:#}"),
            }
            // Counted from here, since a large conntrack table takes a while to list.
            sleep(TIMEOUT - WATCH_AFTER).await;
        };
        let reached = tokio::select! {
            _ = join(api_server, others) => Reached::Everything,
            () = watch => so_far(),
        };
        // This fails only if the probe was cancelled.
        let _ = progress.send(Progress::Done(reached));
    }

    /// Makes a whole request on a new connection. An old one may be let through where a new one is not, and a load
    /// balancer on the node accepts connections that it cannot pass on.
    async fn ask_api_server(&self) -> Result<http::StatusCode, Failure> {
        let config = self.cluster.clone().map_or_else(|| kubecast_actors::kubeconfig(None), Ok)?;
        // A list with no version must consult etcd, which `/version` does not. No object has this name.
        let path = NodeState::url_path(&(), Some(&self.namespace)) + "?fieldSelector=metadata.name%3D-";
        let request = http::Request::get(path).body(Body::empty())?;
        Ok(kubecast_actors::connect(config).await?.send(request).await?.status())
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
