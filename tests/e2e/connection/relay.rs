//! An HTTP, HTTPS and SOCKS5 proxy on loopback. Whatever it is asked for, it leads to the test's API server.

use std::{
    io,
    net::Ipv4Addr,
    sync::{Arc, Mutex},
};

use k8s_openapi::ByteString;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::Home;

const TLS_HANDSHAKE: u8 = 22;
const SOCKS5: u8 = 5;

pub struct Relay {
    pub port: u16,
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

struct Shared {
    server: u16,
    tls: TlsAcceptor,
    requests: Mutex<Vec<String>>,
    silence: watch::Sender<()>,
}

impl Relay {
    /// With TLS, it presents the CA's own certificate.
    pub(super) async fn start(home: &Home) -> Self {
        let chain = vec![CertificateDer::from_pem_file(home.path("ca.crt")).unwrap()];
        let key = PrivateKeyDer::from_pem_file(home.path("ca.key")).unwrap();
        #[expect(deprecated, reason = "the one provider that is built in is the right one")]
        let tls = rustls::ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key).unwrap();
        let (requests, silence) = Default::default();
        let shared = Arc::new(Shared {
            server: home.cluster.server.port(),
            tls: Arc::new(tls).into(),
            requests,
            silence,
        });
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let (port, state) = (listener.local_addr().unwrap().port(), Arc::clone(&shared));
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(Arc::clone(&state).accept(client));
            }
        });
        Self { port, shared, _task: AbortOnDropHandle::new(task) }
    }

    /// The distinct requests since the last call, each as "PROTOCOL HOST LOGIN".
    pub fn take_requests(&self) -> Vec<String> {
        let mut requests = std::mem::take(&mut *self.shared.requests.lock().unwrap());
        requests.dedup();
        requests
    }

    /// The open connections stay open, and carry nothing more.
    pub fn silence(&self) {
        self.shared.silence.send_replace(());
    }
}

impl Shared {
    async fn accept(self: Arc<Self>, client: TcpStream) -> io::Result<()> {
        let mut first = [0];
        client.peek(&mut first).await?;
        match first {
            [SOCKS5] => self.socks(client).await,
            [TLS_HANDSHAKE] => self.connect("https", self.tls.accept(client).await?).await,
            _ => self.connect("http", client).await,
        }
    }

    async fn connect(&self, protocol: &str, client: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        let (mut client, mut head) = (BufReader::new(client), String::new());
        while client.read_line(&mut head).await? > "\r\n".len() {}
        let host = head.split([' ', ':']).nth(1).unwrap();
        let login = head.split_once("Basic ").map(|(_, rest)| rest.lines().next().unwrap());
        let login: ByteString = serde_json::from_value(login.unwrap_or_default().into())?;
        let request = format!("{protocol} {host} {}", String::from_utf8_lossy(&login.0));
        self.forward(request, b"HTTP/1.1 200 OK\r\n\r\n", client).await
    }

    async fn socks(&self, mut client: TcpStream) -> io::Result<()> {
        async fn counted(client: &mut TcpStream) -> io::Result<String> {
            let mut bytes = vec![0; client.read_u8().await?.into()];
            client.read_exact(&mut bytes).await?;
            Ok(String::from_utf8_lossy(&bytes).into_owned())
        }
        const PASSWORD: u8 = 2;

        client.read_u8().await?;
        let mut login = String::new();
        if counted(&mut client).await?.contains(char::from(PASSWORD)) {
            client.write_all(&[SOCKS5, PASSWORD]).await?;
            client.read_u8().await?;
            login = format!("{}:{}", counted(&mut client).await?, counted(&mut client).await?);
            client.write_all(&[1, 0]).await?;
        } else {
            client.write_all(&[SOCKS5, 0]).await?;
        }
        assert_eq!(client.read_u32().await?.to_be_bytes(), [SOCKS5, 1, 0, 3], "not a connection to a name");
        let host = counted(&mut client).await?;
        client.read_u16().await?;
        self.forward(format!("socks5 {host} {login}"), &[SOCKS5, 0, 0, 1, 0, 0, 0, 0, 0, 0], client).await
    }

    async fn forward(
        &self,
        request: String,
        answer: &[u8],
        mut client: impl AsyncRead + AsyncWrite + Unpin,
    ) -> io::Result<()> {
        self.requests.lock().unwrap().push(request.trim_end().to_owned());
        let mut silence = self.silence.subscribe();
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, self.server)).await?;
        client.write_all(answer).await?;
        client.flush().await?;
        tokio::select! {
            biased;
            _ = silence.changed() => tokio::io::copy(&mut client, &mut tokio::io::sink()).await.map(drop),
            copied = tokio::io::copy_bidirectional(&mut client, &mut server) => copied.map(drop),
        }
    }
}
