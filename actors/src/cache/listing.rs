//! Lists a store's scope as of now.
//!
//! A list from the API server's own cache could be stale, and an object that is wrongly absent gets its children
//! deleted.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::client::Body;
use serde::Deserialize;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{
    framing::{Items, Malformed},
    projection::Projection,
    scope::Scope,
};
use crate::{
    client::{Rest, next_chunk},
    core::{Result, Version, escape, json},
};

/// Pages are streamed, so their size spares the API server's memory, not ours.
const PAGE_SIZE: usize = 5000;

/// The server may take long to read a page, but it sends one without pauses.
const MAX_PAUSE: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
#[error("the API server fell silent")]
pub(super) struct Silent;

pub(crate) async fn list(
    rest: &Rest,
    scope: &Scope,
    projection: &Projection,
    stall_timeout: Duration,
    extra_query: &str,
    mut take: impl FnMut(&[u8]) -> Result<()>,
) -> Result<Version> {
    #[derive(Deserialize)]
    struct Page {
        metadata: ListMeta,
    }
    let request = |query: &str| -> AbortOnDropHandle<Result<Body>> {
        let url = scope.url(&format!("limit={PAGE_SIZE}{query}")) + extra_query;
        let (rest, accept) = (rest.clone(), projection.accept("PartialObjectMetadataList"));
        let page = async move { Ok(rest.stream(&url, &accept).await?.into_body()) };
        AbortOnDropHandle::new(tokio::spawn(page.in_current_span()))
    };
    let continuation = |token: Option<String>| {
        token.filter(|token| !token.is_empty()).map(|token| request(&format!("&continue={}", escape(&token))))
    };
    let mut page = request("");
    loop {
        let mut body = within(stall_timeout, async { page.await? }).await?;
        let (mut items, mut announced) = (Items::default(), None);
        while let Some(chunk) = within(stall_timeout.min(MAX_PAUSE), next_chunk(&mut body)).await? {
            items.feed(&chunk, &mut take)?;
            // Built-in kinds name the next page before their items, so the server can read it while it sends these.
            if let (None, Some(preamble)) = (&announced, items.preamble()) {
                announced = Some(continuation(json::read(preamble, ["metadata", "continue"])));
            }
        }
        let Page { metadata } = serde_json::from_slice(items.envelope()).map_err(|_| Malformed)?;
        match announced.flatten().or_else(|| continuation(metadata.continue_)) {
            Some(next) => page = next,
            None => return Ok(Version::parse(&metadata.resource_version.ok_or(Malformed)?)),
        }
    }
}

pub(super) async fn within<T>(limit: Duration, step: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(limit, step).await.map_err(|_| Silent)?
}
