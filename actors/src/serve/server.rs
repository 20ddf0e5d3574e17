//! A small HTTP/1.1 server, with or without TLS, that ends its connections when it ends.

use std::{
    collections::VecDeque,
    io,
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use axum::Router;
use futures::future::BoxFuture;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    task::{AbortHandle, JoinSet},
    time::{Instant, sleep_until, timeout},
};
use tokio_rustls::TlsAcceptor;

use crate::core::{Error, Result, Task};

/// More connections than this wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 512;
/// At the limit, the oldest connection makes room once it is this old. Otherwise a client that leaks connections
/// would fail the kubelet's probes.
const EVICTION_AGE: Duration = Duration::from_secs(10);
/// For a request's line and headers.
const MAX_HEAD_BYTES: usize = 64 << 10;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the API server keeps an idle connection, so that it is never the one surprised by a close.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// What to do if another process has a server's port.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TakenPort {
    Fail,
    Retry,
}

pub(crate) struct Server {
    pub(crate) name: &'static str,
    wanted: SocketAddr,
    listener: OnceLock<TcpListener>,
    routes: Router,
    tls: Option<TlsAcceptor>,
}

impl Server {
    /// Binds now, so that an unusable address fails the start.
    pub(crate) fn bind(
        name: &'static str,
        wanted: SocketAddr,
        routes: Router,
        tls: Option<rustls::ServerConfig>,
        taken_port: TakenPort,
    ) -> Result<Self> {
        let tls = tls.map(|config| Arc::new(config).into());
        let server = Self { name, wanted, listener: OnceLock::new(), routes, tls };
        let is_taken =
            |error: &Error| error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::AddrInUse);
        match server.listen() {
            Err(error) if taken_port == TakenPort::Fail || !is_taken(&error) => Err(error),
            _ => Ok(server),
        }
    }

    /// Where it listens, once it has its port.
    pub(crate) fn address(&self) -> Option<SocketAddr> {
        self.listener.get()?.local_addr().ok()
    }

    fn listen(&self) -> Result<&TcpListener> {
        let Self { name, wanted, .. } = self;
        if let Some(listener) = self.listener.get() {
            return Ok(listener);
        }
        let failed = |error| Error::from(error).context(format!("cannot serve {name} on {wanted}"));
        let listener = std::net::TcpListener::bind(wanted).map_err(failed)?;
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;
        tracing::info!("serving {name} on {}", listener.local_addr()?);
        Ok(self.listener.get_or_init(|| listener))
    }
}

impl Task for Server {
    fn run(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            let listener = self.listen()?;
            let mut connections = JoinSet::new();
            let mut by_age = VecDeque::<(Instant, AbortHandle)>::new();
            loop {
                by_age.retain(|(_, connection)| !connection.is_finished());
                let oldest = by_age.front().filter(|_| by_age.len() >= MAX_CONNECTIONS);
                let accept = async {
                    if let Some((opened, _)) = oldest {
                        sleep_until(*opened + EVICTION_AGE).await;
                    }
                    listener.accept().await
                };
                let (stream, _) = tokio::select! {
                    accepted = accept => accepted?,
                    Some(_) = connections.join_next() => continue,
                };
                if oldest.is_some()
                    && let Some((_, evicted)) = by_age.pop_front()
                {
                    evicted.abort();
                }
                let _ = stream.set_nodelay(true);
                let (routes, tls) = (self.routes.clone(), self.tls.clone());
                let connection = connections.spawn(async move {
                    let Some(tls) = tls else { return converse(stream, routes).await };
                    match timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await {
                        Ok(Ok(stream)) => converse(stream, routes).await,
                        Ok(Err(error)) => tracing::debug!("a TLS handshake failed: {error}"),
                        Err(_) => {}
                    }
                });
                by_age.push_back((Instant::now(), connection));
            }
        })
    }

    fn status(&self) -> String {
        self.address()
            .map_or_else(|| format!("waiting for {}, which is taken", self.wanted), |it| it.to_string())
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, routes: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    let _ = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)).await;
}
