//! Requests to the API server, as bytes.
//!
//! kube's typed calls decode every response in full and log the body when that fails, Secrets included.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use kube::{
    Client, Config,
    client::Body,
    core::{Status, response::StatusDetails},
};
use parking_lot::Mutex;
use serde::Serialize;

use super::{connection, distrust::Distrust, outage::Outage, warnings::Warnings};
use crate::core::{Error, Registry, Result, protobuf};

/// The largest object accepted from the API server, which by default stores none above 1.5 MiB.
pub(crate) const MAX_OBJECT_BYTES: usize = 32 << 20;

const MAX_MESSAGE_BYTES: usize = 4096;

pub(crate) const JSON: &str = "application/json";
pub(crate) const MERGE_PATCH: &str = "application/merge-patch+json";
pub(crate) const JSON_PATCH: &str = "application/json-patch+json";
pub(crate) const APPLY_PATCH: &str = "application/apply-patch+yaml";

#[derive(Clone)]
pub(crate) struct Rest {
    pub(crate) client: Client,
    /// Of the manager whose requests these are.
    pub(crate) registry: Registry,
    distrust: Arc<Distrust>,
    lacks_pings: Arc<AtomicBool>,
    warnings: Arc<Warnings>,
    host: Arc<str>,
    /// Set if the last request found no server, or had its credentials refused.
    outage: Arc<Mutex<Option<Outage>>>,
}

impl Rest {
    pub(crate) async fn connect(config: Config) -> Result<Self> {
        let host = connection::host(&config.cluster_url).to_owned();
        let client =
            connection::connect(config).await.map_err(|error| error.context("unusable kubeconfig"))?;
        Ok(Self::over(client, &host))
    }

    pub(crate) fn over(client: Client, host: &str) -> Self {
        let (registry, distrust, lacks_pings, warnings, outage) = Default::default();
        Self { client, registry, distrust, lacks_pings, warnings, host: host.into(), outage }
    }

    /// If so, the log has said it already, once for all who make requests.
    pub(crate) fn is_cut_off(&self) -> bool {
        self.outage.lock().is_some()
    }

    fn lose_contact(&self, failure: impl std::fmt::Display) {
        if self.outage.lock().get_or_insert_default().is_news(&failure.to_string(), Instant::now()) {
            tracing::warn!("{failure}; trying again until it works");
        }
    }

    /// Whether the last answer came without HTTP/2, so that only a timeout finds a dead connection.
    pub(crate) fn lacks_pings(&self) -> bool {
        self.lacks_pings.load(Ordering::Relaxed)
    }

    /// Says that a connection was found dead. Later requests get new ones, and those under way fail soon.
    pub(crate) fn distrust_connections(&self) {
        self.distrust.raise();
    }

    /// Starts a GET and returns its answer while that is still arriving.
    pub(crate) async fn stream(&self, path: &str, accept: &str) -> Result<Response<Body>> {
        self.open(Request::get(path).header(header::ACCEPT, accept).body(Vec::new())?).await
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Bytes> {
        collect(self.stream(path, JSON).await?.into_body()).await
    }

    pub(crate) async fn send(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: &(impl Serialize + Sync),
    ) -> Result<Bytes> {
        let request = Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, content_type);
        collect(self.open(request.body(serde_json::to_vec(body)?)?).await?.into_body()).await
    }

    async fn open(&self, mut request: Request<Vec<u8>>) -> Result<Response<Body>> {
        let (method, url) = (request.method().to_string(), request.uri().clone());
        let given_up = self.distrust.apply(&mut request);
        let response = tokio::select! {
            biased;
            response = self.client.send(request.map(Body::from)) => response.map_err(Error::from),
            () = given_up => Err(Error::msg("its connections fell silent")),
        };
        let code =
            response.as_ref().map_or("<error>".into(), |response| response.status().as_u16().to_string());
        let host = Arc::clone(&self.host);
        self.registry.with(|| { metrics::counter!("rest_client_requests_total", "code" => code, "method" => method, "host" => host)
            .increment(1); });

        let unreachable = |error: Error| {
            let error = error.context(format!("cannot reach {}", self.host));
            self.lose_contact(format!("{error}; check that the API server runs there, and the kubeconfig"));
            error
        };
        let (head, body) = response.map_err(unreachable)?.into_parts();
        self.lacks_pings.store(head.version != http::Version::HTTP_2, Ordering::Relaxed);
        if head.status == StatusCode::UNAUTHORIZED {
            let host = &self.host;
            self.lose_contact(format!("{host} refuses our credentials; renew the token or certificate"));
        } else if self.outage.lock().take().is_some() {
            tracing::info!("{} answers again", self.host);
        }
        if head.status.is_success() {
            self.warnings.report(&self.registry, url.path(), url.query().unwrap_or_default(), &head.headers);
            return Ok(Response::from_parts(head, body));
        }
        Err(kube::Error::Api(refusal(&head, &collect(body).await?).boxed()).into())
    }
}

fn refusal(head: &http::response::Parts, body: &[u8]) -> Status {
    let mut transcoded = Vec::new();
    let body = protobuf::write_object(body, &mut transcoded).map_or(body, |()| &transcoded);
    // A kind that is not served, an overloaded server and a proxy answer in plain text.
    let plain = |_| Status::failure(String::from_utf8_lossy(&body[..body.len().min(200)]).trim(), "");
    let mut status = serde_json::from_slice(body).unwrap_or_else(plain).with_code(head.status.as_u16());
    for cause in status.details.iter_mut().flat_map(|details| &mut details.causes) {
        if cause.field == "patch" {
            // This refusal quotes the whole patched object, which may be a Secret.
            let reason =
                cause.message.rsplit_once("}\": ").map_or("it does not decode", |(_, reason)| reason);
            cause.message = reason.to_owned();
            status.message = format!("the patched object is invalid: {}", cause.message);
        }
    }
    status.message.truncate(status.message.floor_char_boundary(MAX_MESSAGE_BYTES));
    let retry_after =
        head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    if let Some(retry_after_seconds) = retry_after {
        let [name, group, kind, uid] = Default::default();
        let blank = StatusDetails { name, group, kind, uid, causes: Vec::new(), retry_after_seconds };
        status.details.get_or_insert(blank).retry_after_seconds = retry_after_seconds;
    }
    status
}

pub(crate) async fn next_chunk(body: &mut Body) -> Result<Option<Bytes>> {
    Ok(body.frame().await.transpose()?.map(|frame| frame.into_data().unwrap_or_default()))
}

async fn collect(body: Body) -> Result<Bytes> {
    let collected = Limited::new(body, MAX_OBJECT_BYTES).collect().await;
    Ok(collected.map_err(|error| Error::msg(error).context("reading the API server's answer"))?.to_bytes())
}
