//! A server for validating, mutating and conversion webhooks.

mod admission;
#[cfg(feature = "issuer")]
mod caller;
mod carry_over;
mod certificate;
mod conversion;
mod intake;
#[cfg(feature = "issuer")]
mod issuer;
#[cfg(feature = "issuer")]
mod keyring;
mod manifests;
mod review;
mod verdict;

use std::{net::SocketAddr, sync::Arc, time::Instant};

use axum::{Json, Router, body::Body, routing::post};
use http::StatusCode;
use kube::Client;
use serde_json::{Value, json};

#[cfg(feature = "issuer")]
pub use self::issuer::Issuer;
pub use self::{
    admission::Mutation, certificate::Certificate, conversion::Conversion, review::Review, verdict::Verdict,
};
use self::{
    admission::{Admitter, admit},
    conversion::Converter,
    intake::{Intake, Refusal},
};
use crate::{
    client::Rest,
    core::{ApiKind, Error, KindId, Object, Registry, Result, json},
};

/// Serves validators, mutators and conversions over TLS, on one port. Register it with the API server by applying its
/// [`manifests`](Self::manifests), or your own.
///
/// ```
/// # use k8s_openapi::api::apps::v1::Deployment;
/// # use kubecast_actors::{Certificate, Review, Verdict, Webhook};
/// let webhook = Webhook::new(([0, 0, 0, 0], 9443).into(), Certificate::from_directory("/etc/tls"))
///     .validate("/deployments", async |review: Review<Deployment>| {
///         Ok(match review.object.spec.and_then(|spec| spec.replicas) {
///             Some(100..) => Verdict::allow().forbidden("spec.replicas", "must be under 100"),
///             _ => Verdict::allow(),
///         })
///     });
/// ```
#[must_use]
pub struct Webhook {
    pub(crate) address: SocketAddr,
    pub(crate) certificate: Certificate,
    hooks: Vec<Hook>,
}

struct Hook {
    path: String,
    kind: ApiKind,
    handler: Handler,
}

#[derive(Clone)]
enum Handler {
    Validate(Admitter),
    Mutate(Admitter),
    Convert(Converter),
    /// A mistake, which fails the manager's start.
    Unusable(String),
}

impl Webhook {
    /// A server on `address` with no hooks yet.
    pub fn new(address: SocketAddr, certificate: Certificate) -> Self {
        Self { address, certificate, hooks: Vec::new() }
    }

    /// Answers reviews of `K` that are posted to `path`. An object that does not decode is refused, with its
    /// field named. So is any object for which `validator` fails or panics.
    pub fn validate<K: Object, F>(
        self,
        path: &str,
        validator: impl Fn(Review<K>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Verdict>> + Send + 'static,
    {
        self.hook::<K>(path, Handler::Validate(admission::validator(validator)))
    }

    /// Like [`validate`](Self::validate), for a mutating webhook. The API server is sent a patch of what `mutator` changed.
    ///
    /// Fields that `K` lacks stay, so `K` can be a narrow view or older than the cluster. In a list they stay with their
    /// item, also if that moves. An item is recognised by its contents, its `name`, or else by likeness and place.
    ///
    /// ```
    /// # use k8s_openapi::api::apps::v1::Deployment;
    /// # use kubecast_actors::{Certificate, Mutation, Review, Webhook};
    /// let webhook = Webhook::new(([0, 0, 0, 0], 9443).into(), Certificate::from_directory("/etc/tls"))
    ///     .mutate("/defaults", async |mut review: Review<Deployment>| {
    ///         review.object.spec.get_or_insert_default().min_ready_seconds.get_or_insert(5);
    ///         Ok(Mutation::new(review.object))
    ///     });
    /// ```
    #[doc(alias = "Defaulter")]
    pub fn mutate<K: Object, F>(
        self,
        path: &str,
        mutator: impl Fn(Review<K>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Mutation<K>>> + Send + 'static,
    {
        self.hook::<K>(path, Handler::Mutate(admission::mutator(mutator)))
    }

    /// Answers the conversions of `Hub`'s CRD that are posted to `path`.
    pub fn convert<Hub: Object>(self, path: &str, conversion: Conversion<Hub>) -> Self {
        self.hook::<Hub>(path, conversion.erase().map_or_else(Handler::Unusable, Handler::Convert))
    }

    fn hook<K: Object>(mut self, path: &str, handler: Handler) -> Self {
        self.hooks.push(Hook { path: path.to_owned(), kind: ApiKind::of::<K>(), handler });
        self
    }

    pub(crate) fn converted(&self) -> impl Iterator<Item = KindId> {
        self.hooks.iter().filter(|hook| matches!(hook.handler, Handler::Convert(_))).map(|hook| hook.kind.id)
    }

    pub(crate) fn tls(&self) -> Result<rustls::ServerConfig> {
        self.certificate.server_config()
    }

    pub(crate) fn routes(&self, rest: &Rest) -> Result<Router> {
        let (admissions, conversions) =
            (Arc::new(Intake::for_admission()), Arc::new(Intake::for_conversion()));
        let mut routes = Router::new();
        for (index, Hook { path, handler, .. }) in self.hooks.iter().enumerate() {
            let is_plain = path.chars().all(|it| it.is_ascii_alphanumeric() || "/-._".contains(it));
            let is_repeated = self.hooks[..index].iter().any(|other| other.path == *path);
            if !path.starts_with('/') || !is_plain || is_repeated {
                let problem = format!("webhook path {path:?} must be a plain absolute path, used once");
                return Err(Error::terminal(problem));
            }
            let (label, registry, client) = (path.clone(), rest.registry.clone(), rest.client.clone());
            let route = match handler.clone() {
                Handler::Validate(admitter) | Handler::Mutate(admitter) => {
                    let intake = Arc::clone(&admissions);
                    post(move |body: Body| {
                        measured(registry, label, answer_admission(body, intake, admitter, client))
                    })
                }
                Handler::Convert(converter) => {
                    let intake = Arc::clone(&conversions);
                    post(move |body: Body| {
                        measured(registry, label, answer_conversion(body, intake, converter))
                    })
                }
                Handler::Unusable(problem) => return Err(Error::terminal(problem)),
            };
            routes = routes.route(path, route);
        }
        Ok(routes)
    }
}

type Answer = Result<Json<Value>, Refusal>;

async fn answer_admission(body: Body, intake: Arc<Intake>, admitter: Admitter, client: Client) -> Answer {
    let (body, _room) = intake.read(body).await?;
    let (request, uid) = request_in(&body, "expected an AdmissionReview with a request\n")?;
    Ok(reply("admission.k8s.io/v1", "AdmissionReview", uid, admit(&admitter, request, client).await))
}

async fn answer_conversion(body: Body, intake: Arc<Intake>, converter: Converter) -> Answer {
    let (body, _room) = intake.read(body).await?;
    let (request, uid) = request_in(&body, "expected a ConversionReview with a request\n")?;
    Ok(reply("apiextensions.k8s.io/v1", "ConversionReview", uid, converter(request)))
}

/// A review's request, and that request's UID.
fn request_in<'a>(review: &'a [u8], otherwise: &'static str) -> Result<(&'a [u8], String), Refusal> {
    let request = json::find(review, ["request"]).unwrap_or_default();
    let uid: String = json::read(request, ["uid"]);
    if uid.is_empty() { Err((StatusCode::BAD_REQUEST, otherwise)) } else { Ok((request, uid)) }
}

fn reply(api_version: &str, kind: &str, uid: String, mut response: Value) -> Json<Value> {
    response["uid"] = uid.into();
    let mut review = json!({"apiVersion": api_version, "kind": kind});
    review["response"] = response;
    Json(review)
}

async fn measured(registry: Registry, path: String, answer: impl Future<Output = Answer>) -> Answer {
    /// Counts down even when the API server hangs up and the request is dropped.
    struct InFlight(metrics::Gauge);
    impl Drop for InFlight {
        fn drop(&mut self) {
            self.0.decrement(1);
        }
    }
    let gauge =
        || metrics::gauge!("controller_runtime_webhook_requests_in_flight", "webhook" => path.clone());
    let in_flight = InFlight(registry.with(gauge));
    in_flight.0.increment(1);
    let began = Instant::now();
    let answer = answer.await;
    let code = answer.as_ref().err().map_or(StatusCode::OK, |(code, _)| *code).as_u16().to_string();
    registry.with(|| {
        metrics::histogram!("controller_runtime_webhook_latency_seconds", "webhook" => path.clone())
            .record(began.elapsed());
        metrics::counter!("controller_runtime_webhook_requests_total", "webhook" => path, "code" => code)
            .increment(1);
    });
    answer
}
