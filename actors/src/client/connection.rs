//! A client that follows its credentials as they are renewed.

use std::{sync::Arc, time::Duration};

use http::{Request, Response, StatusCode, Uri, header::AUTHORIZATION};
use hyper::body::Incoming;
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
};
use tokio::{sync::Mutex, time::Instant};
use tower::{BoxError, ServiceBuilder};

use super::{
    credentials::{Credentials, Source},
    tls,
    transport::Transport,
};
use crate::core::Result;

/// How old a copy of the token, certificate and CA files may be when a request uses it.
const MAX_AGE: Duration = Duration::from_secs(10);
/// Keeps a server that refuses everything, or a plugin that fails, from costing a read for each request.
const MIN_AGE: Duration = Duration::from_secs(1);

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
    let session = Arc::new(Mutex::new(Session::start(Source::new(config)).await?));
    Ok(Client::new(layers.service_fn(move |request| send(Arc::clone(&session), request)), namespace))
}

/// With its port, and without a user or password.
pub(super) fn host(url: &Uri) -> &str {
    url.authority().and_then(|it| it.as_str().rsplit('@').next()).unwrap_or_default()
}

async fn send(
    shared: Arc<Mutex<Session>>,
    mut request: Request<Body>,
) -> Result<Response<Incoming>, BoxError> {
    let mut session = Arc::clone(&shared).lock_owned().await;
    if session.next_read <= Instant::now() {
        // On a task of its own, so that a caller who stops waiting does not cut a slow plugin short.
        let renew = async move {
            session.renew().await;
            session
        };
        session = tokio::spawn(renew).await?;
    }
    if let Some(authorization) = &session.credentials.authorization {
        request.headers_mut().entry(AUTHORIZATION).or_insert_with(|| authorization.clone());
    }
    let (transport, read_at) = (Arc::clone(&session.transport), session.read_at);
    drop(session);

    let response = transport.send(request).await?;
    if response.status() == StatusCode::UNAUTHORIZED {
        shared.lock().await.refused(read_at);
    }
    Ok(response)
}

/// The credentials in use, and the connections that were made with them.
struct Session {
    source: Source,
    credentials: Credentials,
    transport: Arc<Transport>,
    read_at: Instant,
    next_read: Instant,
    /// Why the last read failed, as it was logged.
    failure: Option<String>,
}

impl Session {
    async fn start(mut source: Source) -> Result<Self> {
        let credentials = source.read().await?;
        let transport = transport(&source.config, &credentials)?;
        let now = Instant::now();
        let mut session =
            Self { source, credentials, transport, read_at: now, next_read: now, failure: None };
        session.schedule();
        Ok(session)
    }

    async fn renew(&mut self) {
        let failure = self.read().await.err().map(|error| error.to_string());
        if let Some(cause) = failure.as_ref().filter(|_| failure != self.failure) {
            tracing::warn!("cannot renew the credentials for the API server, so the last ones stay: {cause}");
        }
        self.failure = failure;
        self.schedule();
    }

    async fn read(&mut self) -> Result<()> {
        let credentials = self.source.read().await?;
        if credentials.tls != self.credentials.tls {
            self.transport = transport(&self.source.config, &credentials)?;
        }
        self.credentials = credentials;
        Ok(())
    }

    fn schedule(&mut self) {
        self.read_at = Instant::now();
        let latest = self.read_at + MAX_AGE;
        self.next_read = self.source.expiry().unwrap_or(latest).clamp(self.read_at + MIN_AGE, latest);
    }

    /// The server has refused the credentials that were read at `read_at`.
    fn refused(&mut self, read_at: Instant) {
        if read_at == self.read_at {
            self.source.forget_issued();
            self.next_read = read_at + MIN_AGE;
        }
    }
}

fn transport(config: &Config, credentials: &Credentials) -> Result<Arc<Transport>> {
    Ok(Arc::new(Transport::new(config, tls::client_config(config, &credentials.tls)?)?))
}
