//! The connections to the API server that share one set of TLS credentials.
//!
//! A connection can die without a word, as when a balancer fails over. HTTP/2 pings find that out, and for a server
//! that speaks only HTTP/1, TCP's keep-alives do.

use std::{sync::Arc, time::Duration};

use http::{Request, Response, Uri, header};
use hyper::body::Incoming;
use hyper_rustls::{DefaultServerNameResolver, FixedServerNameResolver, HttpsConnector, ResolveServerName};
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy::{Builder, Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{Config, client::Body};
use parking_lot::Mutex;
use rustls::ClientConfig;
use tower::{BoxError, ServiceExt, service_fn, util::BoxCloneSyncService};

use super::{
    distrust::Reconnect,
    proxy::{Proxy, Stream},
};
use crate::core::{Error, Result};

/// A connection is probed after this much silence, and given up after as much again.
const SILENCE: Duration = Duration::from_secs(10);

/// So large that a body which nobody reads cannot stall the others. Each has its own window of 2 MiB.
const CONNECTION_WINDOW: u32 = 1 << 30;

type Connector = TimeoutConnector<HttpsConnector<BoxCloneSyncService<Uri, Stream, BoxError>>>;

pub(super) struct Transport {
    connector: Connector,
    /// For requests that end soon.
    shared: Mutex<Client<Connector, Body>>,
    /// Opens a connection for each request. A server allows only so many streams on one, and watches would use them up.
    dedicated: Client<Connector, Body>,
    /// A WebSocket needs HTTP/1.
    upgrades: Client<Connector, Body>,
}

impl Transport {
    pub(super) fn new(config: &Config, tls: ClientConfig) -> Result<Self> {
        let http1 = Arc::new(tls.clone());
        let mut either = tls;
        either.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        let connector = connector(config, &http1, Arc::new(either))?;
        Ok(Self {
            shared: Mutex::new(builder().build(connector.clone())),
            dedicated: builder().pool_max_idle_per_host(0).build(connector.clone()),
            upgrades: builder().build(self::connector(config, &http1, Arc::clone(&http1))?),
            connector,
        })
    }

    pub(super) async fn send(&self, request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
        if request.extensions().get::<Reconnect>().is_some() {
            self.reconnect();
        }
        let mut parameters = request.uri().query().unwrap_or_default().split('&');
        if request.headers().contains_key(header::UPGRADE) {
            return Ok(self.upgrades.request(request).await?);
        }
        if parameters.any(|it| matches!(it, "watch=true" | "watch=1" | "follow=true")) {
            return Ok(self.dedicated.request(request).await?);
        }
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        let request = || Request::from_parts(head.clone(), Body::from(body.clone()));

        let response = self.shared.lock().request(request());
        let mut unanswered = Unanswered(Some(self));
        let response = response.await;
        unanswered.0 = None;
        match response {
            Err(error) if is_unprocessed(&error) => Ok(self.dedicated.request(request()).await?),
            response => Ok(response?),
        }
    }

    fn reconnect(&self) {
        *self.shared.lock() = builder().build(self.connector.clone());
    }
}

/// Whether the server was closing the connection in good order, and says that it did not begin the request. An API
/// server does that to spread its clients, when it stops, and after a 401.
fn is_unprocessed(error: &(dyn std::error::Error + 'static)) -> bool {
    let mut causes = std::iter::successors(Some(error), |cause| cause.source());
    causes.find_map(|cause| cause.downcast_ref::<h2::Error>()).is_some_and(|error| match error.reason() {
        Some(h2::Reason::NO_ERROR) => error.is_remote() && error.is_go_away(),
        reason => error.is_remote() && reason == Some(h2::Reason::REFUSED_STREAM),
    })
}

/// If a caller stops waiting, its connection may be dead and not yet known to be. So later requests, such as the next
/// try to renew a Lease, get new ones. Requests that are under way keep theirs.
struct Unanswered<'a>(Option<&'a Transport>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if let Some(transport) = self.0 {
            transport.reconnect();
        }
    }
}

fn builder() -> Builder {
    let mut builder = Builder::new(TokioExecutor::new());
    builder.timer(TokioTimer::new()).pool_timer(TokioTimer::new());
    builder
        .http2_keep_alive_interval(SILENCE)
        .http2_keep_alive_timeout(SILENCE)
        .http2_keep_alive_while_idle(true);
    builder.http2_initial_connection_window_size(CONNECTION_WINDOW);
    builder
}

/// As in kubectl, an HTTPS proxy is checked against the cluster's CA and `tls-server-name`.
fn connector(
    config: &Config,
    to_proxy: &Arc<ClientConfig>,
    to_server: Arc<ClientConfig>,
) -> Result<Connector> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(SILENCE));
    tcp.set_keepalive_interval(Some(SILENCE / 4));
    tcp.set_keepalive_retries(Some(4));
    // Shared between a name's addresses, so that a dead one leaves time for the next.
    tcp.set_connect_timeout(config.connect_timeout);

    let name: Arc<dyn ResolveServerName + Send + Sync> = match config.tls_server_name.clone() {
        Some(name) => {
            let name = name.try_into().map_err(|error| Error::from(error).context("tls-server-name"))?;
            Arc::new(FixedServerNameResolver::new(name))
        }
        None => Arc::new(DefaultServerNameResolver::default()),
    };
    let route = match config.proxy_url.as_ref().map(Proxy::new).transpose()? {
        Some(proxy) => {
            let dialer = HttpsConnector::new(tcp, Arc::clone(to_proxy), false, Arc::clone(&name));
            BoxCloneSyncService::new(service_fn(move |server| proxy.clone().open(server, dialer.clone())))
        }
        None => BoxCloneSyncService::new(tcp.map_response(Stream::Http).map_err(BoxError::from)),
    };
    let mut connector = TimeoutConnector::new(HttpsConnector::new(route, to_server, false, name));
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_read_timeout(config.read_timeout);
    connector.set_write_timeout(config.write_timeout);
    connector.set_reset_reader_on_write(config.reset_reader_on_write);
    Ok(connector)
}
