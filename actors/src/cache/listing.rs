//! Lists a store's scope as of now, in pages or as a stream.
//!
//! A list from the API server's own cache could be stale, and an object that is wrongly absent gets its children
//! deleted.

use std::time::Duration;

use http::Response;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::client::Body;
use serde::Deserialize;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{
    decoder::{Events, Page},
    event::Event,
    framing::Malformed,
    projection::Projection,
    scope::Scope,
};
use crate::{
    client::{JSON, Rest, next_chunk},
    core::{Result, Version, escape, json, protobuf::PROTOBUF},
};

/// Pages are streamed, so their size spares the API server's memory, not ours.
const PAGE_SIZE: usize = 5000;

/// The server may take long to read a page, but it sends one without pauses.
const MAX_PAUSE: Duration = Duration::from_secs(20);

const AS_STREAM: &str =
    "watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";
const END_OF_STREAM: [&str; 3] = ["metadata", "annotations", "k8s.io/initial-events-end"];

#[derive(Debug, thiserror::Error)]
#[error("the API server fell silent")]
pub(super) struct Silent;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Encoding {
    Json,
    /// Or JSON, if the server prefers.
    Protobuf,
}

/// What to ask the server for.
#[derive(Clone, Copy)]
pub(crate) struct Query<'a> {
    pub(crate) rest: &'a Rest,
    pub(crate) scope: &'a Scope,
    pub(crate) projection: &'a Projection,
    pub(crate) encoding: Encoding,
    pub(crate) stall_timeout: Duration,
}

/// In pages of JSON, which any server has.
pub(crate) async fn list(
    rest: &Rest,
    scope: &Scope,
    projection: &Projection,
    stall_timeout: Duration,
    extra_query: &str,
    take: impl FnMut(&[u8]) -> Result<()>,
) -> Result<Version> {
    Query { rest, scope, projection, encoding: Encoding::Json, stall_timeout }.pages(extra_query, take).await
}

impl Query<'_> {
    /// The `Accept` header that asks for no more than the view needs. `suffix` is that of the kind.
    pub(super) fn accept(self, suffix: &str) -> String {
        let encodings = if self.encoding == Encoding::Protobuf { &[PROTOBUF, JSON][..] } else { &[JSON] };
        let as_metadata =
            |encoding| format!("{encoding};as=PartialObjectMetadata{suffix};g=meta.k8s.io;v=v1");
        if self.projection.metadata_only {
            Vec::from_iter(encodings.iter().map(as_metadata)).join(",") + "," + JSON
        } else {
            encodings.join(",")
        }
    }

    pub(super) async fn pages(
        self,
        extra_query: &str,
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<Version> {
        #[derive(Deserialize)]
        struct Envelope {
            metadata: ListMeta,
        }
        let request = |query: &str| -> AbortOnDropHandle<Result<Response<Body>>> {
            let url = self.scope.url(&format!("limit={PAGE_SIZE}{query}")) + extra_query;
            let (rest, accept) = (self.rest.clone(), self.accept("List"));
            AbortOnDropHandle::new(tokio::spawn(
                async move { rest.stream(&url, &accept).await }.in_current_span(),
            ))
        };
        let continuation = |token: Option<String>| {
            token
                .filter(|token| !token.is_empty())
                .map(|token| request(&format!("&continue={}", escape(&token))))
        };
        let mut answer = request("");
        loop {
            let (head, mut body) = within(self.stall_timeout, async { answer.await? }).await?.into_parts();
            let (mut page, mut announced) = (Page::new(&head.headers), None);
            while let Some(chunk) = within(self.stall_timeout.min(MAX_PAUSE), next_chunk(&mut body)).await? {
                page.feed(&chunk, &mut take)?;
                // Built-in kinds name the next page before their items, so the server can read it while it sends these.
                if let (None, Some(preamble)) = (&announced, page.preamble()) {
                    announced = Some(continuation(json::read(preamble, ["metadata", "continue"])));
                }
            }
            let Envelope { metadata } = serde_json::from_slice(page.envelope()).map_err(|_| Malformed)?;
            match announced.flatten().or_else(|| continuation(metadata.continue_)) {
                Some(next) => answer = next,
                None => return Ok(Version::parse(&metadata.resource_version.ok_or(Malformed)?)),
            }
        }
    }

    /// As the first events of a watch, which the server sends from its cache with no copy of the whole.
    ///
    /// The watch is dropped there. It has no set end, which is how the next one is known to be alive.
    pub(super) async fn stream(self, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<Version> {
        let (url, accept) = (self.scope.url(AS_STREAM), self.accept(""));
        let (head, mut body) =
            within(self.stall_timeout, self.rest.stream(&url, &accept)).await?.into_parts();
        let (mut events, mut end) = (Events::new(&head.headers), None);
        loop {
            let chunk = within(self.stall_timeout.min(MAX_PAUSE), next_chunk(&mut body)).await?;
            let fed = events.feed(&chunk.ok_or(Malformed)?, |line| match Event::read(line)? {
                _ if end.is_some() => Ok(()),
                Event::Added(object) => take(object),
                Event::Bookmark(object, version) => {
                    end = json::find(object, END_OF_STREAM).map(|_| version);
                    Ok(())
                }
                Event::Modified(_) | Event::Deleted(_) => Err(Malformed.into()),
            });
            if let Some(version) = end {
                return Ok(version);
            }
            fed?;
        }
    }
}

pub(super) async fn within<T>(limit: Duration, step: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(limit, step).await.map_err(|_| Silent)?
}
