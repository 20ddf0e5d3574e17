//! Reads reviews into a fixed amount of memory, however many arrive at once.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http::StatusCode;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

use crate::core::Result;

/// A review holds the old and the new object, and the API server takes neither above 3 MiB.
const MAX_BYTES: u32 = 7 << 20;
/// For all the large reviews that are being read or answered.
const ROOM_BYTES: u32 = 2 * MAX_BYTES;
/// These never wait behind large ones. The limit on connections bounds them.
const SMALL_BYTES: u32 = 64 << 10;
/// For room, and then for the body. By default the API server waits as long for the answer.
const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) type Refusal = (StatusCode, &'static str);

const TOO_LARGE: Refusal = (StatusCode::PAYLOAD_TOO_LARGE, "a review may have at most 7 MiB\n");
const NO_ROOM: Refusal = (StatusCode::TOO_MANY_REQUESTS, "too many large reviews at once; try again\n");
const TOO_SLOW: Refusal = (StatusCode::REQUEST_TIMEOUT, "the review did not arrive within 10 s\n");
const CUT_SHORT: Refusal = (StatusCode::BAD_REQUEST, "the review was cut short\n");

pub(super) struct Intake(Semaphore);

impl Intake {
    pub(super) fn new() -> Self {
        Self(Semaphore::new(ROOM_BYTES as usize))
    }

    /// The body, and its room, which is to be held until the review is answered.
    pub(super) async fn read(&self, body: Body) -> Result<(Bytes, Option<SemaphorePermit<'_>>), Refusal> {
        let declared = body.size_hint().exact().unwrap_or(MAX_BYTES.into());
        let size = u32::try_from(declared).ok().filter(|size| *size <= MAX_BYTES).ok_or(TOO_LARGE)?;
        let room = match size {
            ..=SMALL_BYTES => None,
            _ => timeout(TIMEOUT, self.0.acquire_many(size)).await.map_err(|_| NO_ROOM)?.ok(),
        };
        match timeout(TIMEOUT, Limited::new(body, MAX_BYTES as usize).collect()).await {
            Ok(Ok(body)) => Ok((body.to_bytes(), room)),
            Ok(Err(error)) if error.is::<LengthLimitError>() => Err(TOO_LARGE),
            Ok(Err(_)) => Err(CUT_SHORT),
            Err(_) => Err(TOO_SLOW),
        }
    }
}
