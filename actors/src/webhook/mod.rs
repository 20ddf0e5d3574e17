//! A server for validating admission webhooks.

mod certificate;
mod intake;
#[cfg(feature = "issuer")]
mod issuer;
#[cfg(feature = "issuer")]
mod keyring;
mod verdict;

use std::{net::SocketAddr, sync::Arc, time::Instant};

use axum::{Json, Router, body::Body, routing::post};
use futures::future::BoxFuture;
use http::StatusCode;
use kube::Client;
use serde_json::{Value, json};

use self::intake::{Intake, Refusal};
#[cfg(feature = "issuer")]
pub use self::issuer::Issuer;
pub use self::{certificate::Certificate, verdict::Verdict};
use crate::{
    client::Rest,
    core::{Error, Object, Registry, Result, contain_async, json},
};

/// Takes the `request` of an AdmissionReview.
type Validator = Arc<dyn Fn(&[u8], Client) -> BoxFuture<'static, Result<Verdict>> + Send + Sync>;

/// Serves validators over TLS. Register it with the API server in a `ValidatingWebhookConfiguration`.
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
    certificate: Certificate,
    validators: Vec<(String, Validator)>,
}

/// An object on its way into the cluster.
#[non_exhaustive]
pub struct Review<K> {
    /// The object as it would be stored, or, for a deletion, as it is.
    pub object: K,
    /// For an update, the object before it, unless that does not decode: a broken object can always be mended.
    pub old: Option<K>,
    /// Whether this is a deletion.
    pub is_deletion: bool,
    /// For live reads. A [`Reader`](crate::Reader) is cheaper, but can lag behind the request before this one.
    pub client: Client,
}

impl Webhook {
    /// A server on `address` with no validators yet.
    pub fn new(address: SocketAddr, certificate: Certificate) -> Self {
        Self { address, certificate, validators: Vec::new() }
    }

    /// Answers reviews of `K` that are posted to `path`. An object that does not decode is refused, with its
    /// field named. So is any object for which `validator` fails or panics.
    pub fn validate<K: Object, F>(
        mut self,
        path: &str,
        validator: impl Fn(Review<K>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Verdict>> + Send + 'static,
    {
        let validator = Arc::new(validator);
        let erased = move |request: &[u8], client| -> BoxFuture<'static, Result<Verdict>> {
            let is_deletion = json::read::<String>(request, ["operation"]) == "DELETE";
            let decode = |member| json::decode::<K>(json::find(request, [member]).unwrap_or_default());
            let object = decode(if is_deletion { "oldObject" } else { "object" });
            let old = (!is_deletion).then(|| decode("oldObject").ok()).flatten();
            let validator = Arc::clone(&validator);
            Box::pin(async move {
                match object {
                    Ok(object) => validator(Review { object, old, is_deletion, client }).await,
                    Err(_) if is_deletion => Ok(Verdict::allow()),
                    Err(defect) => {
                        let (field, problem) = defect.split_once(": ").unwrap_or((".", &defect));
                        Ok(Verdict::allow().invalid(field, problem))
                    }
                }
            })
        };
        self.validators.push((path.to_owned(), Arc::new(erased)));
        self
    }

    pub(crate) fn tls(&self) -> Result<rustls::ServerConfig> {
        self.certificate.server_config()
    }

    pub(crate) fn routes(&self, rest: &Rest) -> Result<Router> {
        let (mut routes, intake) = (Router::new(), Arc::new(Intake::new()));
        for (index, (path, validator)) in self.validators.iter().enumerate() {
            let is_plain = path.chars().all(|it| it.is_ascii_alphanumeric() || "/-._".contains(it));
            let is_repeated = self.validators[..index].iter().any(|(other, _)| other == path);
            if !path.starts_with('/') || !is_plain || is_repeated {
                let problem = format!("webhook path {path:?} must be a plain absolute path, used once");
                return Err(Error::terminal(problem));
            }
            let (label, validator, client) = (path.clone(), Arc::clone(validator), rest.client.clone());
            let (intake, registry) = (Arc::clone(&intake), rest.registry.clone());
            let handler =
                move |body: Body| measured(registry, label, answer(body, intake, validator, client));
            routes = routes.route(path, post(handler));
        }
        Ok(routes)
    }
}

type Answer = Result<Json<Value>, Refusal>;

async fn answer(body: Body, intake: Arc<Intake>, validator: Validator, client: Client) -> Answer {
    let (body, _room) = intake.read(body).await?;
    let request = json::find(&body, ["request"]).unwrap_or_default();
    let text = |path: &[&str]| json::read::<String>(request, path.iter().copied());
    let uid = text(&["uid"]);
    if uid.is_empty() {
        return Err((StatusCode::BAD_REQUEST, "expected an AdmissionReview with a request\n"));
    }
    let mut response = match contain_async(async { validator(request, client).await }).await {
        Ok(verdict) => {
            verdict.into_response(&text(&["kind", "group"]), &text(&["kind", "kind"]), &text(&["name"]))
        }
        Err(error) => {
            tracing::error!("a validator failed: {error}");
            json!({"allowed": false, "status": {"code": 500, "message": format!("could not be checked: {error}")}})
        }
    };
    response["uid"] = uid.into();
    Ok(Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})))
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
