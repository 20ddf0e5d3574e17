//! `tree` and `why`: clients of a daemon's debug endpoint.

use std::{net::Ipv4Addr, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use clap::{Args, ValueEnum};
use http_body_util::{BodyExt, Limited};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::daemon::{AGENT_DEBUG_PORT, OPERATOR_DEBUG_PORT};

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_ANSWER_BYTES: usize = 32 << 20;

#[derive(Args)]
#[group(skip)]
pub(super) struct Endpoint {
    /// The daemon's --debug-port [default: the operator's, then the agent's]
    #[arg(long, value_name = "PORT", env = "KUBECAST_DEBUG_PORT")]
    debug_port: Option<u16>,
    /// The form of the answer
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Output,
}

#[derive(Clone, Copy, ValueEnum)]
enum Output {
    Text,
    Json,
}

#[derive(Args)]
#[group(skip)]
pub(super) struct Why {
    /// The object, such as node/worker-1
    #[arg(value_name = "KIND/NAME")]
    object: String,
    /// Its namespace [default: any]
    #[arg(short, long)]
    namespace: Option<String>,
    #[command(flatten)]
    endpoint: Endpoint,
}

impl Why {
    pub(super) async fn ask(&self) -> anyhow::Result<String> {
        let Some((kind, name)) = self.object.split_once('/') else {
            bail!("name the object as KIND/NAME, such as node/worker-1, not {:?}", self.object);
        };
        let mut query = vec![("kind", kind), ("name", name)];
        query.extend(self.namespace.as_deref().map(|namespace| ("namespace", namespace)));
        self.endpoint.get("why", &query).await
    }
}

impl Endpoint {
    pub(super) async fn tree(&self) -> anyhow::Result<String> {
        self.get("tree", &[]).await
    }

    async fn get(&self, page: &str, query: &[(&str, &str)]) -> anyhow::Result<String> {
        let output = match self.output {
            Output::Text => "text",
            Output::Json => "json",
        };
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(query)
            .append_pair("output", output)
            .finish();
        let request = http::Request::get(format!("/debug/{page}?{query}"))
            .header("host", "localhost")
            .body(String::new())?;
        let exchange = async {
            let (mut sender, connection) =
                hyper::client::conn::http1::handshake(TokioIo::new(self.connect().await?)).await?;
            tokio::spawn(connection);
            let (head, body) = sender.send_request(request).await?.into_parts();
            let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await;
            let body = body.map_err(|error| anyhow!("cannot read the answer, of at most 32 MiB: {error}"))?;
            let text = String::from_utf8_lossy(&body.to_bytes()).into_owned();
            ensure!(head.status.is_success(), "{}", text.trim_end());
            Ok(text)
        };
        tokio::time::timeout(TIMEOUT, exchange).await.context("the daemon did not answer")?
    }

    async fn connect(&self) -> anyhow::Result<TcpStream> {
        let ports = self.debug_port.map_or(vec![OPERATOR_DEBUG_PORT, AGENT_DEBUG_PORT], |port| vec![port]);
        for port in &ports {
            if let Ok(stream) = TcpStream::connect((Ipv4Addr::LOCALHOST, *port)).await {
                return Ok(stream);
            }
        }
        bail!(
            "no daemon listens on loopback port {ports:?}; run this in its pod, as in \
             `kubectl exec POD -- kubecast tree`, or pass its --debug-port"
        )
    }
}
