//! A client that follows its credentials as they are renewed.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use http::{Request, Response, StatusCode, Uri, header::AUTHORIZATION};
use hyper::body::Incoming;
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tower::{BoxError, ServiceBuilder};
use tracing::{Instrument, Span, field::Empty};

use super::{
    credentials::{Credentials, EXPIRY_MARGIN, Source},
    tls,
    transport::Transport,
};
use crate::core::Result;

/// How old a copy of the token, certificate and CA files may be when a request uses it.
const MAX_AGE: Duration = Duration::from_secs(10);
/// Keeps a server that refuses everything, or a plugin that fails, from costing a read for each request.
const MIN_AGE: Duration = Duration::from_secs(1);
/// How long a request waits for new credentials while the present ones are still good. Files are read by then, and a
/// slow plugin must not hold up the renewal of a Lease.
const GRACE: Duration = Duration::from_millis(200);

/// A client like the one that a [`Manager`](crate::Manager) uses, for work outside one. It leaves retries to its caller.
///
/// It reads the token, certificate and CA files again every 10 s. It runs the credential plugin again when its answer
/// expires, or when the server refuses that. It fails here if the credentials are unusable. If they become so later,
/// it logs why and keeps the last good ones.
pub async fn connect(mut config: Config) -> Result<Client> {
    // A password in front of the host is never sent, but it would be logged.
    let host = host(&config.cluster_url).parse().ok();
    let mut url = config.cluster_url.into_parts();
    url.authority = host;
    config.cluster_url = Uri::from_parts(url)?;

    // kube has the providers that came before plugins, such as `oidc`.
    let mut provider = Config::new(config.cluster_url.clone());
    provider.auth_info.auth_provider = config.auth_info.auth_provider.take();
    let layers = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(provider.auth_layer()?)
        .layer(config.extra_headers_layer()?);

    let namespace = config.default_namespace.clone();
    let session = Arc::new(Session::start(Source::new(config)).await?);
    Ok(Client::new(layers.service_fn(move |request| traced(Arc::clone(&session), request)), namespace))
}

/// With its port, and without a user or password.
pub(super) fn host(url: &Uri) -> &str {
    url.authority().and_then(|it| it.as_str().rsplit('@').next()).unwrap_or_default()
}

/// Gives a request a span under its caller's, with OpenTelemetry's field names. Watches and Lease renewals are under
/// no span but their actor's, and get none: they would bury the runs.
async fn traced(session: Arc<Session>, request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
    if Span::current().metadata().is_none_or(|parent| parent.target().starts_with("ractor")) {
        return send(session, request).await;
    }
    let span = tracing::info_span!(
        "request",
        otel.kind = "client",
        otel.status_code = Empty,
        http.request.method = request.method().as_str(),
        http.response.status_code = Empty,
        server.address = request.uri().host(),
        url.path = request.uri().path(),
    );
    let response = send(session, request).instrument(span.clone()).await;
    let code = response.as_ref().ok().map(|response| i64::from(response.status().as_u16()));
    span.record("http.response.status_code", code);
    span.record("otel.status_code", code.is_none_or(|code| code >= 400).then_some("error"));
    response
}

async fn send(session: Arc<Session>, mut request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
    let mut current = session.current();
    if current.is_due() {
        // On a task of its own, so that a caller who stops waiting does not cut a slow plugin short.
        let renewal = tokio::spawn(Arc::clone(&session).renew());
        if current.is_good() {
            let _ = timeout(GRACE, renewal).await;
        } else {
            renewal.await?;
        }
        current = session.current();
    }
    if let Some(authorization) = &current.credentials.authorization {
        request.headers_mut().entry(AUTHORIZATION).or_insert_with(|| authorization.clone());
    }
    let response = current.transport.send(request).await?;
    if response.status() == StatusCode::UNAUTHORIZED {
        current.is_refused.store(true, Ordering::Relaxed);
    }
    Ok(response)
}

/// One read of the credentials, and the connections that are made with them.
struct Current {
    credentials: Arc<Credentials>,
    transport: Arc<Transport>,
    read_at: Instant,
    is_refused: AtomicBool,
    /// Why that read failed, if it did. The credentials are then those of an earlier one.
    failure: Option<String>,
}

impl Current {
    fn new(credentials: Arc<Credentials>, transport: Arc<Transport>, failure: Option<String>) -> Arc<Self> {
        Arc::new(Self { credentials, transport, read_at: Instant::now(), is_refused: false.into(), failure })
    }

    fn is_due(&self) -> bool {
        let is_ending =
            self.is_refused.load(Ordering::Relaxed) || self.credentials.expire_within(EXPIRY_MARGIN);
        self.read_at.elapsed() >= if is_ending { MIN_AGE } else { MAX_AGE }
    }

    fn is_good(&self) -> bool {
        !self.is_refused.load(Ordering::Relaxed) && !self.credentials.expire_within(Duration::ZERO)
    }
}

struct Session {
    /// Held for the length of a read.
    source: tokio::sync::Mutex<Source>,
    current: Mutex<Arc<Current>>,
}

impl Session {
    async fn start(mut source: Source) -> Result<Self> {
        let credentials = source.read().await?;
        let transport = transport(&source.config, &credentials)?;
        Ok(Self { source: source.into(), current: Current::new(credentials.into(), transport, None).into() })
    }

    fn current(&self) -> Arc<Current> {
        Arc::clone(&self.current.lock())
    }

    async fn renew(self: Arc<Self>) {
        let mut source = self.source.lock().await;
        let last = self.current();
        if !last.is_due() {
            return;
        }
        if last.is_refused.load(Ordering::Relaxed) {
            source.forget_issued();
        }
        let renewed = source.read().await.and_then(|credentials| {
            let is_same = credentials.tls == last.credentials.tls;
            let transport =
                if is_same { Arc::clone(&last.transport) } else { transport(&source.config, &credentials)? };
            Ok(Current::new(credentials.into(), transport, None))
        });
        *self.current.lock() = renewed.unwrap_or_else(|error| {
            let failure = Some(error.to_string());
            if failure != last.failure {
                tracing::warn!(
                    "cannot renew the credentials for the API server, so the last ones stay: {error}"
                );
            }
            Current::new(Arc::clone(&last.credentials), Arc::clone(&last.transport), failure)
        });
    }
}

fn transport(config: &Config, credentials: &Credentials) -> Result<Arc<Transport>> {
    Ok(Arc::new(Transport::new(config, tls::client_config(config, &credentials.tls)?)?))
}
