//! Answers to AdmissionReviews.

use std::sync::Arc;

use futures::future::BoxFuture;
use k8s_openapi::ByteString;
use kube::Client;
use serde_json::{Value, json};

use super::{carry_over::carry_over, review::Review, verdict::Verdict};
use crate::core::{Object, Result, contain_async, json};

/// A mutator's answer: the object as it is to be stored.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use]
pub struct Mutation<K> {
    /// The review's object, with your changes.
    pub object: K,
    /// Can warn, or refuse the object after all.
    pub verdict: Verdict,
}

impl<K> Mutation<K> {
    /// Admits `object` in place of the review's.
    pub fn new(object: K) -> Self {
        Self { object, verdict: Verdict::allow() }
    }

    /// Adds warnings or a refusal.
    pub fn verdict(mut self, verdict: Verdict) -> Self {
        self.verdict = verdict;
        self
    }
}

/// A verdict, and the JSON patch that goes with it.
type Decision = (Verdict, json_patch::Patch);

/// Takes the `request` of an AdmissionReview.
pub(super) type Admitter = Arc<dyn Fn(&[u8], Client) -> BoxFuture<'_, Result<Decision>> + Send + Sync>;

pub(super) fn validator<K: Object, F>(validate: impl Fn(Review<K>) -> F + Send + Sync + 'static) -> Admitter
where
    F: Future<Output = Result<Verdict>> + Send + 'static,
{
    Arc::new(move |request, client| {
        let pending = Review::decode(request, client).map(&validate);
        Box::pin(async {
            let verdict = match pending {
                Ok(pending) => pending.await?,
                Err(verdict) => verdict,
            };
            Ok((verdict, json_patch::Patch::default()))
        })
    })
}

pub(super) fn mutator<K: Object, F>(mutate: impl Fn(Review<K>) -> F + Send + Sync + 'static) -> Admitter
where
    F: Future<Output = Result<Mutation<K>>> + Send + 'static,
{
    let mutate = Arc::new(mutate);
    Arc::new(move |request, client| {
        let mutate = Arc::clone(&mutate);
        Box::pin(async move {
            let review = match Review::<K>::decode(request, client) {
                Ok(review) => review,
                Err(verdict) => return Ok((verdict, json_patch::Patch::default())),
            };
            let (before, is_deletion) = (as_json(&review.object)?, review.is_deletion);
            let Mutation { object, verdict } = mutate(review).await?;
            let after = as_json(&object)?;
            if is_deletion || !verdict.is_allowed() || before == after {
                return Ok((verdict, json_patch::Patch::default()));
            }
            let sent: Value = serde_json::from_slice(json::find(request, ["object"]).unwrap_or_default())?;
            Ok((verdict, json_patch::diff(&sent, &carry_over(&sent, &before, &after))))
        })
    })
}

fn as_json(object: &impl Object) -> Result<Value> {
    let mut value = serde_json::to_value(object)?;
    json::drop_nulls(&mut value);
    Ok(value)
}

/// The `response` to `request`, without its UID.
pub(super) async fn admit(admitter: &Admitter, request: &[u8], client: Client) -> Value {
    let text = |path: &[&str]| json::read::<String>(request, path.iter().copied());
    match contain_async(async { admitter(request, client).await }).await {
        Ok((verdict, patch)) => {
            let mut response =
                verdict.into_response(&text(&["kind", "group"]), &text(&["kind", "kind"]), &text(&["name"]));
            if !patch.is_empty() {
                response["patchType"] = json!("JSONPatch");
                response["patch"] = json!(ByteString(json!(patch).to_string().into_bytes()));
            }
            response
        }
        Err(error) => {
            tracing::error!("an admission webhook failed: {error}");
            json!({"allowed": false, "status": {"code": 500, "message": format!("could not be checked: {error}")}})
        }
    }
}
