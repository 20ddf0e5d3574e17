//! A small HTTP/1.1 server, with or without TLS, that ends its connections when it ends.

use std::{net::SocketAddr, sync::Arc, time::Duration};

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
    task::JoinSet,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;

use crate::{Error, Result, supervisor::Service};

/// More connections than this wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 512;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the API server keeps an idle connection, so that it is never the one surprised by a close.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) struct Server {
    pub(crate) name: &'static str,
    pub(crate) address: SocketAddr,
    listener: TcpListener,
    routes: Router,
    tls: Option<TlsAcceptor>,
}

impl Server {
    /// Binds now, so that a port that is taken fails the start.
    pub(crate) fn bind(
        name: &'static str,
        address: SocketAddr,
        routes: Router,
        tls: Option<rustls::ServerConfig>,
    ) -> Result<Self> {
        let listen = || {
            let listener = std::net::TcpListener::bind(address)?;
            listener.set_nonblocking(true)?;
            Ok((listener.local_addr()?, TcpListener::from_std(listener)?))
        };
        let failed =
            |error: std::io::Error| Error::from(error).context(format!("cannot serve {name} on {address}"));
        let (address, listener) = listen().map_err(failed)?;
        tracing::info!("serving {name} on {address}");
        Ok(Self { name, address, listener, routes, tls: tls.map(|config| Arc::new(config).into()) })
    }
}

impl Service for Server {
    fn serve(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            let mut connections = JoinSet::new();
            loop {
                let (stream, _) = tokio::select! {
                    accepted = self.listener.accept(), if connections.len() < MAX_CONNECTIONS => accepted?,
                    Some(_) = connections.join_next() => continue,
                };
                let _ = stream.set_nodelay(true);
                let (routes, tls) = (self.routes.clone(), self.tls.clone());
                connections.spawn(async move {
                    let Some(tls) = tls else { return converse(stream, routes).await };
                    match timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await {
                        Ok(Ok(stream)) => converse(stream, routes).await,
                        Ok(Err(error)) => tracing::debug!("a TLS handshake failed: {error}"),
                        Err(_) => {}
                    }
                });
            }
        })
    }

    fn status(&self) -> String {
        self.address.to_string()
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, routes: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    let _ = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)).await;
}
