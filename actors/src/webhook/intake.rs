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

/// These never wait behind large ones. The limit on connections bounds them.
const SMALL_BYTES: u32 = 64 << 10;
/// For room, and then for the body. By default the API server waits as long for the answer.
const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) type Refusal = (StatusCode, &'static str);

const NO_ROOM: Refusal = (StatusCode::TOO_MANY_REQUESTS, "too many large reviews at once; try again\n");
const TOO_SLOW: Refusal = (StatusCode::REQUEST_TIMEOUT, "the review did not arrive within 10 s\n");
const CUT_SHORT: Refusal = (StatusCode::BAD_REQUEST, "the review was cut short\n");

pub(super) struct Intake {
    /// For all the large reviews that are being read or answered.
    room: Semaphore,
    max_bytes: u32,
    too_large: Refusal,
}

impl Intake {
    /// A review holds the old and the new object, and the API server takes neither above 3 MiB.
    pub(super) fn for_admission() -> Self {
        Self::new(7 << 20, "a review may have at most 7 MiB\n")
    }

    /// One review can hold a whole page of a list.
    pub(super) fn for_conversion() -> Self {
        Self::new(64 << 20, "a conversion may have at most 64 MiB\n")
    }

    fn new(max_bytes: u32, too_large: &'static str) -> Self {
        let room = Semaphore::new(2 * max_bytes as usize);
        Self { room, max_bytes, too_large: (StatusCode::PAYLOAD_TOO_LARGE, too_large) }
    }

    /// The body, and its room, which is to be held until the review is answered.
    pub(super) async fn read(&self, body: Body) -> Result<(Bytes, Option<SemaphorePermit<'_>>), Refusal> {
        let declared = body.size_hint().exact().unwrap_or(self.max_bytes.into());
        let size =
            u32::try_from(declared).ok().filter(|size| *size <= self.max_bytes).ok_or(self.too_large)?;
        let room = match size {
            ..=SMALL_BYTES => None,
            _ => timeout(TIMEOUT, self.room.acquire_many(size)).await.map_err(|_| NO_ROOM)?.ok(),
        };
        match timeout(TIMEOUT, Limited::new(body, self.max_bytes as usize).collect()).await {
            Ok(Ok(body)) => Ok((body.to_bytes(), room)),
            Ok(Err(error)) if error.is::<LengthLimitError>() => Err(self.too_large),
            Ok(Err(_)) => Err(CUT_SHORT),
            Err(_) => Err(TOO_SLOW),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_conversion_may_be_larger_than_an_admission_review_but_has_a_limit_too() {
        let refusal = async |intake: Intake, mebibytes: usize| {
            intake.read(vec![0; mebibytes << 20].into()).await.err().map(|(code, _)| code.as_u16())
        };
        assert_eq!(refusal(Intake::for_admission(), 8).await, Some(413));
        assert_eq!(refusal(Intake::for_conversion(), 8).await, None);
        assert_eq!(refusal(Intake::for_conversion(), 65).await, Some(413));
    }
}
