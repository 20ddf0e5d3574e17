//! A stateful stand-in for one node's RMD, on loopback. It needs a running tokio runtime.
//!
//! It speaks HTTP by hand, because a server library will not break off a reply on request.

mod model;
mod pki;

use std::{
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicU32, Ordering},
    },
    time::{Duration, Instant},
};

use rustls::ServerConfig;
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpSocket},
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use self::model::Model;
pub use self::{model::Version, pki::Authority};

/// From reading a POST until it takes effect.
const ALLOCATING: Duration = Duration::from_millis(30);

/// What happens to a request in place of the usual.
#[derive(Clone, Debug)]
pub enum Fault {
    /// It has no effect, and is never answered.
    Stall,
    /// It takes effect, and half of the reply is sent.
    CutShort,
    /// It has no effect, and gets this status and body.
    Answer(u16, String),
    /// It takes effect and is answered. Then the daemon restarts, and another client creates this workload.
    ThenRestartWith(Value),
}

#[derive(Clone, Debug)]
pub struct Request {
    /// Such as `DELETE /v1/workloads/1`.
    pub line: String,
    pub at: Instant,
}

pub struct Setup {
    pub ip: IpAddr,
    pub version: Version,
    pub tls: Option<Arc<ServerConfig>>,
}

impl Default for Setup {
    fn default() -> Self {
        // A finished test's pods stay in a shared cluster. Were their address used again, one daemon would serve two
        // nodes, and a workload placed on the one would be removed as a stray from the other.
        static NEXT: AtomicU32 = AtomicU32::new(Ipv4Addr::new(127, 1, 0, 1).to_bits());
        Self {
            ip: Ipv4Addr::from(NEXT.fetch_add(1, Ordering::Relaxed)).into(),
            version: Version::default(),
            tls: None,
        }
    }
}

struct State {
    model: Model,
    /// Counts restarts. A connection from an earlier life is dead.
    life: u64,
    /// For the requests whose line starts with the text.
    fault: Option<(String, Fault)>,
    requests: Vec<Request>,
}

impl State {
    fn restart(&mut self) {
        self.model.restart();
        self.life += 1;
    }
}

type Shared = Arc<Mutex<State>>;

/// CPUs as the controller sends them.
pub fn cpus(list: &str) -> Value {
    model::cores(&serde_json::json!({"core_ids": [list]})).iter().map(u32::to_string).collect()
}

/// Stops when dropped.
pub struct Double {
    state: Shared,
    tls: Option<TlsAcceptor>,
    /// Bound but never listening: while the double is stopped its port is closed, and still nobody else's.
    reservation: TcpSocket,
    server: Option<AbortOnDropHandle<()>>,
}

impl Double {
    pub fn start(Setup { ip, version, tls }: Setup) -> Self {
        assert!(ip.is_loopback());
        let reservation = socket(ip);
        reservation.bind((ip, 0).into()).unwrap();
        // Set only now, or the kernel might have picked another double's port.
        reservation.set_reuseport(true).unwrap();
        let state = State { model: Model::new(version), life: 0, fault: None, requests: Vec::new() };
        let mut double =
            Self { state: Arc::new(Mutex::new(state)), tls: tls.map(Into::into), reservation, server: None };
        double.resume();
        double
    }

    pub fn address(&self) -> SocketAddr {
        self.reservation.local_addr().unwrap()
    }

    /// Refuses connections, and keeps its workloads.
    pub fn stop(&mut self) {
        self.server = None;
    }

    pub fn resume(&mut self) {
        let listener = socket(self.address().ip());
        listener.set_reuseport(true).unwrap();
        listener.bind(self.address()).unwrap();
        let serve = serve(listener.listen(128).unwrap(), self.tls.clone(), self.state.clone());
        self.server = Some(AbortOnDropHandle::new(tokio::spawn(serve)));
    }

    /// Breaks its connections and forgets everything. Other clients' `workloads` then get the ids from 1.
    pub fn restart_with(&self, workloads: &[Value]) {
        let mut state = self.state();
        state.restart();
        workloads.iter().for_each(|workload| state.model.preload(workload));
    }

    /// Adds a workload, in the shape of version 0.3, as another client would.
    pub fn preload(&self, workload: &Value) {
        self.state().model.preload(workload);
    }

    /// Applies `fault` to requests that start with `prefix`, such as `POST` or the empty text, until healed.
    pub fn inject(&self, prefix: &str, fault: Fault) {
        self.state().fault = Some((prefix.into(), fault));
    }

    pub fn heal(&self) {
        self.state().fault = None;
    }

    /// The workload that really has an allocation under this uuid, in the shape of version 0.3, or null.
    pub fn workload(&self, uuid: &str) -> Value {
        self.state().model.allocated().find(|workload| workload["uuid"] == uuid).cloned().unwrap_or_default()
    }

    /// All that really have an allocation.
    pub fn workloads(&self) -> Vec<Value> {
        self.state().model.allocated().cloned().collect()
    }

    /// The cap that really applies, whatever is listed.
    pub fn cap(&self, uuid: &str) -> Option<u64> {
        self.state().model.cap(uuid)
    }

    pub fn unreleased_cpus(&self) -> Vec<u32> {
        self.state().model.unreleased.iter().copied().collect()
    }

    /// Every request so far.
    pub fn requests(&self) -> Vec<Request> {
        self.state().requests.clone()
    }

    /// The lines of all requests so far but reads.
    pub fn writes(&self) -> Vec<String> {
        self.requests()
            .into_iter()
            .map(|request| request.line)
            .filter(|line| !line.starts_with("GET"))
            .collect()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

fn socket(ip: IpAddr) -> TcpSocket {
    if ip.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }.unwrap()
}

async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, state: Shared) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let (tls, state) = (tls.clone(), state.clone());
        connections.spawn(async move {
            match tls {
                Some(tls) => converse(tls.accept(stream).await?, &state).await,
                None => converse(stream, &state).await,
            }
        });
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, state: &Shared) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let life = state.lock().unwrap().life;
    // No method starts like a TLS record, which would otherwise be waited on for a line's end.
    while stream.fill_buf().await?.first().is_some_and(u8::is_ascii_uppercase) {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if stream.read_line(&mut head).await? == 0 {
                return Ok(());
            }
        }
        let lower = head.to_lowercase();
        let header = |name| lower.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let mut body = vec![0; header("content-length:").map_or(0, |length| length.parse().unwrap())];
        stream.read_exact(&mut body).await?;

        if head.starts_with("POST") {
            state.lock().unwrap().model.receive(&serde_json::from_slice(&body).unwrap());
            tokio::time::sleep(ALLOCATING).await;
        }
        let (fault, reply) = {
            let mut state = state.lock().unwrap();
            if state.life != life {
                return Ok(());
            }
            let line = head.split_once(" HTTP/").unwrap().0;
            handle(&mut state, line, header("content-type:") == Some("application/json"), &body)
        };
        let Some((code, text)) = reply else {
            return tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.map(drop);
        };
        let response = format!("HTTP/1.1 {code} RMD\r\nContent-Length: {}\r\n\r\n{text}", text.len());
        let withheld = if matches!(fault, Some(Fault::CutShort)) { text.len().div_ceil(2) } else { 0 };
        stream.write_all(&response.as_bytes()[..response.len() - withheld]).await?;
        stream.flush().await?;
        if withheld > 0 {
            break;
        }
    }
    Ok(())
}

fn handle(
    state: &mut State,
    line: &str,
    is_json: bool,
    body: &[u8],
) -> (Option<Fault>, Option<model::Reply>) {
    state.requests.push(Request { line: line.into(), at: Instant::now() });
    let fault = state.fault.clone().filter(|(prefix, _)| line.starts_with(prefix)).map(|(_, fault)| fault);
    let (method, path) = line.split_once(' ').unwrap();
    let reply = match &fault {
        Some(Fault::Stall) => None,
        Some(Fault::Answer(code, text)) => Some((*code, text.clone())),
        _ => Some(state.model.answer(method, path, is_json, body)),
    };
    if let Some(Fault::ThenRestartWith(workload)) = &fault {
        state.restart();
        state.model.preload(workload);
        state.fault = None;
    }
    (fault, reply)
}
