//! The REST client for one node's daemon.

use std::{net::SocketAddr, time::Duration};

use futures::future::OptionFuture;
use http::{Method, Request, StatusCode, header};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::{body::Bytes, client::conn::http1};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use super::{tls, turns::Turns};
use crate::rmd::api::{
    cpus::Cpus,
    daemon::{Allocation, L3, Workload},
};
use crate::support::pem::TlsFiles;

/// For one request, from connecting to the last byte of the reply.
const TIMEOUT: Duration = Duration::from_secs(5);
/// Over a thousand workloads, and little enough for their status to fit in etcd.
const MAX_REPLY_BYTES: usize = 512 << 10;
/// How much of a daemon's text goes into status.
const MAX_QUOTED_BYTES: usize = 300;
const TLS_PORT: u16 = 8443;
const WORKLOADS: &str = "/v1/workloads";
const CACHES: &str = "/v1/cache/l3";

/// The reason of [`Error::TimedOut`].
pub const TIMED_OUT: &str = "TimedOut";

/// A fault has the same text each time, so that reporting it again does not change the status.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the connection to the daemon failed: {0}")]
    Connection(String),
    #[error("the daemon did not answer within {TIMEOUT:?}")]
    TimedOut,
    #[error("TLS: {0}")]
    Tls(String),
    #[error("{text} (HTTP {})", code.as_u16())]
    Refused { code: StatusCode, text: String },
    #[error("the daemon's reply is unusable: {0}")]
    BadReply(String),
}

impl Error {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Connection(_) => "Unreachable",
            Self::TimedOut => TIMED_OUT,
            Self::Tls(_) => "TLSFailed",
            Self::Refused { .. } => "Refused",
            Self::BadReply(_) => "BadReply",
        }
    }

    fn connection(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Connection(anyhow::Error::from_boxed(cause.into()).root_cause().to_string())
    }

    fn refused(code: StatusCode, body: &[u8]) -> Self {
        let text = quote(&String::from_utf8_lossy(body));
        Self::Refused { code, text: if text.is_empty() { "the daemon gave no reason".into() } else { text } }
    }
}

/// A daemon's text as one short line.
pub fn quote(text: &str) -> String {
    let text = text.trim();
    text[..text.floor_char_boundary(MAX_QUOTED_BYTES)].replace(char::is_control, " ")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Scheme {
    /// HTTPS if any of the TLS files exists at start-up or the pod's port is 8443, else HTTP
    Auto,
    /// Plain HTTP, for a daemon in debug mode
    Http,
    /// Mutual TLS
    Https,
}

#[derive(Clone)]
pub struct Client {
    scheme: Scheme,
    credentials: TlsFiles,
    writes: Turns,
}

impl Client {
    /// Looks for the files once, so that losing them later is an error and not a downgrade.
    pub fn new(scheme: Scheme, credentials: TlsFiles) -> Self {
        let TlsFiles { private_key, certificate, ca_certificate } = &credentials;
        // A file that cannot be examined counts as present, so that an error never leads to plain HTTP.
        let has_files =
            [private_key, certificate, ca_certificate].iter().any(|path| path.try_exists().unwrap_or(true));
        let scheme = if scheme == Scheme::Auto && has_files { Scheme::Https } else { scheme };
        Self { scheme, credentials, writes: Turns::default() }
    }

    pub fn session(&self, address: SocketAddr) -> Session<'_> {
        Session { client: self, address, connection: None }
    }

    fn uses_tls(&self, port: u16) -> bool {
        self.scheme == Scheme::Https || (self.scheme == Scheme::Auto && port == TLS_PORT)
    }

    async fn connect(&self, address: SocketAddr) -> Result<Connection, Error> {
        let load = self
            .uses_tls(address.port())
            .then(|| self.credentials.client(|builder, ca| builder.with_root_certificates(ca)));
        let connector =
            OptionFuture::from(load).await.transpose().map_err(|error| Error::Tls(error.to_string()))?;
        let stream = TcpStream::connect(address).await.map_err(Error::connection)?;
        stream.set_nodelay(true).map_err(Error::connection)?;
        match connector {
            Some(connector) => {
                Connection::over(tls::handshake(connector, stream).await.map_err(Error::Tls)?).await
            }
            None => Connection::over(stream).await,
        }
    }
}

struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

impl Connection {
    async fn over(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Result<Self, Error> {
        let (sender, driver) = http1::handshake(TokioIo::new(stream)).await.map_err(Error::connection)?;
        Ok(Self { sender, _driver: AbortOnDropHandle::new(tokio::spawn(driver)) })
    }
}

/// A few requests on one connection.
///
/// A restarted daemon hands out old ids again. A restart also breaks the connection, so an id that a session has
/// listed cannot lead it to another's workload. Only a peer that announces `Connection: close` is dialled again.
pub struct Session<'a> {
    client: &'a Client,
    address: SocketAddr,
    connection: Option<Connection>,
}

impl Session<'_> {
    pub async fn list(&mut self) -> Result<Vec<Workload>, Error> {
        Ok(self.get::<Option<_>>(WORKLOADS).await?.unwrap_or_default())
    }

    /// Every CPU of the node.
    pub async fn cpus(&mut self) -> Result<Cpus, Error> {
        let l3: L3 = self.get(CACHES).await?;
        Cpus::parse(l3.caches.values().map(|cache| &cache.share_cpu_list))
            .map_err(|error| Error::BadReply(error.to_string()))
    }

    /// The ways that are free, in all of the node's caches.
    pub async fn free_ways(&mut self) -> Result<u32, Error> {
        let l3: L3 = self.get(CACHES).await?;
        let count = |word: &str| u32::from_str_radix(word, 16).map(u32::count_ones);
        let total: Result<_, _> =
            l3.caches.values().flat_map(|cache| cache.available_ways.split(',')).map(count).sum();
        total.map_err(|_| Error::BadReply("available_ways is not a hexadecimal mask".into()))
    }

    pub async fn create(&mut self, uuid: &str, wanted: &Allocation) -> Result<StatusCode, Error> {
        Ok(self.send(Method::POST, WORKLOADS, Some(wanted.request(uuid))).await?.0)
    }

    pub async fn patch(&mut self, held: &Workload, wanted: &Allocation) -> Result<StatusCode, Error> {
        Ok(self.send(Method::PATCH, &path_of(held)?, Some(wanted.request(&held.uuid))).await?.0)
    }

    /// A workload that is already gone is no error.
    pub async fn delete(&mut self, held: &Workload) -> Result<(), Error> {
        match self.send(Method::DELETE, &path_of(held)?, None).await {
            Ok(_) | Err(Error::Refused { code: StatusCode::NOT_FOUND, .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn get<T: DeserializeOwned>(&mut self, path: &str) -> Result<T, Error> {
        let (_, body) = self.send(Method::GET, path, None).await?;
        serde_json::from_slice(&body).map_err(|error| Error::BadReply(quote(&error.to_string())))
    }

    async fn send(
        &mut self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<(StatusCode, Bytes), Error> {
        let turn = (method != Method::GET).then(|| timeout(TIMEOUT, self.client.writes.wait(self.address)));
        let _turn = OptionFuture::from(turn).await.transpose().map_err(|_| Error::TimedOut)?;
        let mut request = Request::builder().method(method).uri(path);
        request =
            request.header(header::HOST, self.address.to_string()).header(header::ACCEPT, "application/json");
        if body.is_some() {
            request = request.header(header::CONTENT_TYPE, "application/json");
        }
        let body = Full::from(body.map(|body| body.to_string()).unwrap_or_default());
        let exchange = self.exchange(request.body(body).map_err(Error::connection)?);
        let (code, reply) = timeout(TIMEOUT, exchange).await.map_err(|_| Error::TimedOut)??;
        // The daemon refuses a write to a foreign workload with a 200 and a text.
        if code.is_success() && !reply.starts_with(b"200: ") {
            Ok((code, reply))
        } else {
            Err(Error::refused(code, &reply))
        }
    }

    async fn exchange(&mut self, request: Request<Full<Bytes>>) -> Result<(StatusCode, Bytes), Error> {
        let Connection { sender, .. } = match &mut self.connection {
            Some(connection) => connection,
            none => none.insert(self.client.connect(self.address).await?),
        };
        sender.ready().await.map_err(Error::connection)?;
        let (head, body) = sender.send_request(request).await.map_err(Error::connection)?.into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await.map_err(|error| {
            if error.is::<LengthLimitError>() {
                Error::BadReply(format!("it is larger than {} KiB", MAX_REPLY_BYTES >> 10))
            } else {
                Error::connection(error)
            }
        })?;
        if head.headers.get(header::CONNECTION).is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"close"))
        {
            self.connection = None;
        }
        Ok((head.status, body.to_bytes()))
    }
}

fn path_of(Workload { id, .. }: &Workload) -> Result<String, Error> {
    if id.is_empty() || !id.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(Error::BadReply(format!("the id {:?} is not a number", quote(id))));
    }
    Ok(format!("{WORKLOADS}/{id}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn once_chosen_tls_does_not_depend_on_the_files() {
        let folder = tempfile::tempdir().unwrap();
        let [ca_certificate, certificate, private_key] =
            ["ca", "certificate", "key"].map(|name| folder.path().join(name));
        let files = TlsFiles { ca_certificate, certificate, private_key };
        let choices = |client: &Client| [8081, 8443].map(|port| client.uses_tls(port));
        assert_eq!(choices(&Client::new(Scheme::Auto, files.clone())), [false, true]);
        assert_eq!(choices(&Client::new(Scheme::Https, files.clone())), [true, true]);

        std::fs::write(&files.private_key, "").unwrap();
        assert_eq!(choices(&Client::new(Scheme::Http, files.clone())), [false, false]);
        let client = Client::new(Scheme::Auto, files);
        drop(folder);
        assert_eq!(choices(&client), [true, true]);
    }

    #[test]
    fn only_a_number_becomes_part_of_a_path() {
        let path = |id: &str| path_of(&Workload { id: id.into(), ..Workload::default() }).ok();
        assert_eq!(path("12").as_deref(), Some("/v1/workloads/12"));
        assert_eq!([path(""), path("../policy"), path("1?x")], [None, None, None]);
    }

    #[test]
    fn a_daemons_text_becomes_one_short_line() {
        assert_eq!(quote("no\nroom\n\n"), "no room");
        assert_eq!(quote(&format!("a{}", "é".repeat(500))).len(), MAX_QUOTED_BYTES - 1);
    }
}
