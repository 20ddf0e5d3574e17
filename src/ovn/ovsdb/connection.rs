//! One JSON-RPC connection, on which any number of requests can be outstanding.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::time::{Instant, timeout, timeout_at};

use super::endpoint::Stream;
use super::framing::Framer;
use super::{Endpoint, Error, TlsFiles};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// After this much silence we send an echo request.
const PROBE_AFTER: Duration = Duration::from_secs(5);
/// A server that then stays silent for this long is taken for dead.
const PROBE_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_MESSAGE_BYTES: usize = 256 << 20;
/// Echoes are not answered beyond this backlog. A server that reads nothing would not see the answer anyway.
const MAX_ECHO_BACKLOG: usize = 1 << 20;
/// No request has this id, so the answer to a probe is told from all others.
const PROBE_ID: u64 = 0;

/// Payloads stay text until their reader decodes them, because a `Value` takes many times the room.
#[derive(Debug)]
pub enum Incoming {
    Response { id: u64, result: Result<Box<RawValue>, String> },
    Notification { method: String, params: Box<RawValue> },
}

#[derive(Deserialize)]
struct Message {
    #[serde(default)]
    id: Value,
    method: Option<String>,
    params: Option<Box<RawValue>>,
    result: Option<Box<RawValue>>,
    #[serde(default)]
    error: Value,
}

pub struct Connection {
    stream: Box<dyn Stream>,
    framer: Framer,
    unsent: Vec<u8>,
    last_id: u64,
    /// When to probe, or to give up if a probe is out.
    deadline: Instant,
    is_probing: bool,
}

impl Connection {
    pub async fn open(endpoint: &Endpoint, tls: Option<&TlsFiles>) -> Result<Self, Error> {
        let stream = timeout(CONNECT_TIMEOUT, endpoint.connect(tls)).await.map_err(|_| Error::Silent)??;
        Ok(Self::over(stream))
    }

    pub fn over(stream: Box<dyn Stream>) -> Self {
        let deadline = Instant::now() + PROBE_AFTER;
        Self {
            stream,
            framer: Framer::default(),
            unsent: Vec::new(),
            last_id: PROBE_ID,
            deadline,
            is_probing: false,
        }
    }

    /// Queues a request and returns its id. It goes out while [`Self::receive`] is awaited.
    pub fn request(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.queue(self.last_id.into(), [("method", method.into()), ("params", params)]);
        self.last_id
    }

    /// Sends what is queued and waits for the next message. Dropping the future loses nothing.
    pub async fn receive(&mut self) -> Result<Incoming, Error> {
        loop {
            while let Some(bytes) = self.framer.next(MAX_MESSAGE_BYTES)? {
                let message = serde_json::from_slice(bytes)?;
                if let Some(incoming) = self.classify(message)? {
                    return Ok(incoming);
                }
            }
            match timeout_at(self.deadline, poll_fn(|cx| self.poll_exchange(cx))).await {
                Ok(read) => {
                    if read? == 0 {
                        return Err(Error::Closed);
                    }
                    self.deadline = Instant::now() + PROBE_AFTER;
                    self.is_probing = false;
                }
                Err(_) if self.is_probing => return Err(Error::Silent),
                Err(_) => {
                    self.queue(PROBE_ID.into(), [("method", "echo".into()), ("params", json!([]))]);
                    self.deadline = Instant::now() + PROBE_TIMEOUT;
                    self.is_probing = true;
                }
            }
        }
    }

    /// Writes and reads side by side: the server stops reading from a client that is slow to read.
    fn poll_exchange(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        if let Poll::Ready(Err(error)) = self.poll_send(cx) {
            return Poll::Ready(Err(error));
        }
        pin!(self.stream.read_buf(self.framer.buffer())).poll(cx)
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => drop(self.unsent.drain(..written)),
            }
        }
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    /// Deals with echoes in both directions, and passes on the rest.
    fn classify(&mut self, message: Message) -> Result<Option<Incoming>, Error> {
        Ok(match (message.method, message.params, message.id.as_u64()) {
            (Some(method), params, _) if method == "echo" => {
                if self.unsent.len() + params.as_ref().map_or(0, |it| it.get().len()) <= MAX_ECHO_BACKLOG {
                    self.queue(
                        message.id,
                        [("result", serde_json::to_value(params)?), ("error", Value::Null)],
                    );
                }
                None
            }
            (Some(method), Some(params), _) => Some(Incoming::Notification { method, params }),
            (None, _, Some(PROBE_ID)) => None,
            (None, _, Some(id)) => Some(Incoming::Response {
                id,
                result: message.result.ok_or_else(|| message.error.to_string()),
            }),
            _ => return Err(Error::Protocol("a message is neither a request nor a response".into())),
        })
    }

    fn queue(&mut self, id: Value, members: [(&str, Value); 2]) {
        let message: Value = members.into_iter().chain([("id", id)]).collect();
        self.unsent.extend_from_slice(message.to_string().as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test]
    async fn an_echo_request_is_answered_and_not_passed_on() {
        let (ours, mut server) = duplex(1024);
        let mut connection = Connection::over(Box::new(ours));
        server.write_all(br#"{"id":"echo","method":"echo","params":[1]}"#).await.unwrap();
        let mut answer = Vec::new();
        tokio::select! {
            incoming = connection.receive() => panic!("received {incoming:?}"),
            read = server.read_buf(&mut answer) => drop(read.unwrap()),
        }
        let answer: Value = serde_json::from_slice(&answer).unwrap();
        assert_eq!(answer, json!({"id": "echo", "result": [1], "error": null}));
    }

    #[tokio::test]
    async fn a_silent_server_is_probed_and_then_given_up() {
        let (ours, mut server) = duplex(1024);
        let mut connection = Connection::over(Box::new(ours));
        connection.deadline = Instant::now();
        let mut probe = Vec::new();
        tokio::select! {
            incoming = connection.receive() => panic!("received {incoming:?}"),
            read = server.read_buf(&mut probe) => drop(read.unwrap()),
        }
        assert_eq!(serde_json::from_slice::<Value>(&probe).unwrap()["method"], "echo");
        connection.deadline = Instant::now();
        assert!(matches!(connection.receive().await, Err(Error::Silent)));
    }

    #[tokio::test]
    async fn responses_are_read_while_the_server_takes_no_more_requests() {
        let (ours, mut server) = duplex(64);
        let mut connection = Connection::over(Box::new(ours));
        let id = connection.request("transact", json!(["x".repeat(1000)]));
        server
            .write_all(json!({"id": id, "result": null, "error": "no"}).to_string().as_bytes())
            .await
            .unwrap();
        let incoming = connection.receive().await.unwrap();
        assert!(matches!(incoming, Incoming::Response { id: 1, result: Err(error) } if error == r#""no""#));
    }
}
