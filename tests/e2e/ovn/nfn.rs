//! An nfn-agent's end of the gRPC service. It has no schema, so it shares no field number with the server.

use std::net::SocketAddr;
use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::encoding::{WireType, decode_key, decode_varint, string};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_util::task::AbortOnDropHandle;

const DEADLINE: Duration = Duration::from_secs(60);

pub struct Agent {
    body: Incoming,
    unread: Vec<u8>,
    /// The gRPC status, once there is one.
    status: Option<String>,
    _connection: AbortOnDropHandle<hyper::Result<()>>,
}

impl Agent {
    pub async fn subscribe(server: SocketAddr, node: &str) -> Self {
        Self::over(TcpStream::connect(server).await.unwrap(), "/nfnNotify/Subscribe", node).await.unwrap()
    }

    pub async fn over(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        method: &str,
        node: &str,
    ) -> hyper::Result<Self> {
        let (mut sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
        let connection = AbortOnDropHandle::new(tokio::spawn(connection));
        let mut message = Vec::new();
        string::encode(1, &node.to_owned(), &mut message);
        let framed = [&[0][..], &u32::try_from(message.len()).unwrap().to_be_bytes(), &message].concat();
        let request = http::Request::post(format!("http://nfn-operator{method}"))
            .header("content-type", "application/grpc")
            .header("te", "trailers");
        let response = sender.send_request(request.body(Full::new(Bytes::from(framed))).unwrap()).await?;
        let status = status_in(response.headers());
        Ok(Self { body: response.into_body(), unread: Vec::new(), status, _connection: connection })
    }

    /// The next message, such as `create 1=blue 3={1=eth1}`, or `status CODE` at the end.
    pub async fn next(&mut self) -> String {
        let next = tokio::time::timeout(DEADLINE, self.next_unless_cut()).await;
        next.expect("a message in time").expect("a status before the end")
    }

    pub async fn next_unless_cut(&mut self) -> Option<String> {
        loop {
            if let Some((length, rest)) = self.unread.get(1..).and_then(<[u8]>::split_first_chunk)
                && let Some(message) = rest.get(..u32::from_be_bytes(*length) as usize)
            {
                let (text, used) = (describe(message), 5 + message.len());
                self.unread.drain(..used);
                return Some(text);
            }
            if let Some(status) = &self.status {
                return Some(format!("status {status}"));
            }
            match self.body.frame().await?.ok()?.into_data() {
                Ok(data) => self.unread.extend(data),
                Err(frame) => self.status = status_in(frame.trailers_ref().unwrap()),
            }
        }
    }

    /// Asserts that exactly these come next.
    pub async fn hears(&mut self, expected: &[&str]) {
        for (index, expected) in expected.iter().enumerate() {
            assert_eq!(self.next().await, *expected, "message {index}");
        }
    }
}

fn status_in(headers: &http::HeaderMap) -> Option<String> {
    Some(headers.get("grpc-status")?.to_str().unwrap().to_owned())
}

fn fields(mut message: &[u8]) -> Vec<(u32, &[u8])> {
    let mut fields = Vec::new();
    while !message.is_empty() {
        let (tag, kind) = decode_key(&mut message).unwrap();
        assert_eq!(kind, WireType::LengthDelimited);
        let length = usize::try_from(decode_varint(&mut message).unwrap()).unwrap();
        fields.push((tag, message.split_off(..length).unwrap()));
    }
    fields
}

fn describe(notification: &[u8]) -> String {
    let [(1, b"ovn4nfv"), (kind, payload)] = fields(notification)[..] else { panic!("{notification:?}") };
    let text = |(tag, value): (u32, &[u8])| format!("{tag}={}", str::from_utf8(value).unwrap());
    let name = ["sync", "create", "remove"][kind as usize - 2];
    let words = fields(payload).into_iter().map(|field| match (name, field) {
        ("create", (tag @ 2.., inner)) => {
            format!("{tag}={{{}}}", fields(inner).into_iter().map(text).collect::<Vec<_>>().join(" "))
        }
        _ => text(field),
    });
    [name.to_owned()].into_iter().chain(words).collect::<Vec<_>>().join(" ")
}
