//! The listener, and the limits on what a client can make it hold.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::net::SocketAddr;
use std::time::Duration;

use futures::{StreamExt, stream::BoxStream};
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kubecast_actors::{Error, Result};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tonic::server::{Grpc, ServerStreamingService};
use tonic::{Request, Response, Status};
use tonic_prost::ProstCodec;

use super::Hub;
use super::wire::{Notification, SubscribeContext};
use crate::support::pem::TlsFiles;

const METHOD: &str = "/nfnNotify/Subscribe";
const MAX_CONNECTIONS: usize = 8192;
const MAX_STREAMS_PER_CONNECTION: u32 = 4;
/// For the headers, and for the message.
const MAX_REQUEST_BYTES: u16 = 4096;
/// For a handshake, and for a connection that has no subscription.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// Between pings, and for an answer to one.
const KEEPALIVE: Duration = Duration::from_secs(20);
const ACCEPT_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Server {
    pub address: SocketAddr,
    pub tls: Option<TlsFiles>,
    pub hub: Hub,
}

impl Server {
    /// It fails only if it cannot listen, because its end would stop every agent.
    pub async fn run(self) -> Result<()> {
        let failed =
            |error| Error::from(error).context(format!("cannot serve ovn-agents on {}", self.address));
        let listener = TcpListener::bind(self.address).await.map_err(failed)?;
        tracing::info!("serving ovn-agents on {}", listener.local_addr()?);
        metrics::gauge!("kubecast_ovn_agent_streams").increment(0);
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((stream, peer)) => drop(connections.spawn(self.clone().welcome(stream, peer))),
                    Err(error) => {
                        tracing::warn!("cannot accept an agent's connection: {error}");
                        sleep(ACCEPT_PAUSE).await;
                    }
                },
                Some(_) = connections.join_next() => {}
            }
        }
    }

    async fn welcome(self, stream: TcpStream, peer: SocketAddr) {
        let Some(files) = &self.tls else { return converse(stream, self.hub).await };
        let handshake = async { Ok::<_, Error>(files.server(b"h2").await?.accept(stream).await?) };
        match timeout(IDLE_TIMEOUT, handshake).await {
            Ok(Ok(stream)) => converse(stream, self.hub).await,
            Ok(Err(error)) => tracing::warn!(%peer, "an agent's TLS handshake failed: {error}"),
            Err(_) => {}
        }
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, hub: Hub) {
    let subscribe = Subscribe { hub, subscriptions: watch::Sender::new(()) };
    let connection = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
        .max_header_list_size(MAX_REQUEST_BYTES.into())
        .keep_alive_interval(KEEPALIVE)
        .keep_alive_timeout(KEEPALIVE)
        .serve_connection(TokioIo::new(stream), service_fn(|request| subscribe.clone().answer(request)));
    let unused = async {
        sleep(IDLE_TIMEOUT).await;
        while subscribe.subscriptions.receiver_count() > 0 {
            sleep(IDLE_TIMEOUT).await;
        }
    };
    tokio::select! {
        _ = connection => {}
        () = unused => {}
    }
}

#[derive(Clone)]
struct Subscribe {
    hub: Hub,
    /// Each subscription of the connection holds a receiver.
    subscriptions: watch::Sender<()>,
}

impl Subscribe {
    async fn answer(
        self,
        request: http::Request<Incoming>,
    ) -> Result<http::Response<tonic::body::Body>, Infallible> {
        if request.uri().path() != METHOD {
            return Ok(Status::unimplemented(format!("the only method is {METHOD}")).into_http());
        }
        let mut grpc = Grpc::new(ProstCodec::default()).max_decoding_message_size(MAX_REQUEST_BYTES.into());
        Ok(grpc.server_streaming(self, request).await)
    }
}

impl ServerStreamingService<SubscribeContext> for Subscribe {
    type Response = Notification;
    type ResponseStream = BoxStream<'static, Result<Notification, Status>>;
    type Future = Ready<Result<Response<Self::ResponseStream>, Status>>;

    fn call(&mut self, request: Request<SubscribeContext>) -> Self::Future {
        let counted = self.subscriptions.subscribe();
        let messages = self.hub.subscribe(request.into_inner().node_name);
        ready(messages.map(|messages| Response::new(messages.inspect(move |_| _ = &counted).boxed())))
    }
}
