//! Mutual TLS with a daemon.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    CertificateError, ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::Error;

/// Every daemon's certificate has this name, whatever its pod's address.
const SERVER_NAME: &str = "rmd-nameserver";
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Three PEM files, read for each connection so that a renewal takes effect at once.
#[derive(Clone, Debug)]
pub struct Credentials {
    pub ca: PathBuf,
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Credentials {
    /// A file that cannot be examined counts as present: doubt must not lead to plain HTTP.
    pub(super) fn any_present(&self) -> bool {
        [&self.ca, &self.certificate, &self.key].iter().any(|path| path.try_exists().unwrap_or(true))
    }

    pub(super) async fn connector(&self) -> Result<TlsConnector, Error> {
        let files = self.clone();
        let config = tokio::task::spawn_blocking(move || files.load()).await;
        Ok(Arc::new(config.map_err(|error| Error::Tls(error.to_string()))??).into())
    }

    fn load(&self) -> Result<ClientConfig, Error> {
        let roots = with_file(&self.ca, |pem| {
            let mut roots = RootCertStore::empty();
            chain(pem)?.into_iter().try_for_each(|root| roots.add(root))?;
            Ok(roots)
        })?;
        let chain = with_file(&self.certificate, chain)?;
        #[expect(deprecated, reason = "the daemon has no post-quantum key exchange to miss")]
        let provider = rustls::crypto::ring::default_provider();
        with_file(&self.key, |pem| {
            // The default versions include 1.2, the newest that the daemon speaks.
            let builder =
                ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
            Ok(builder
                .with_root_certificates(roots)
                .with_client_auth_cert(chain, PrivateKeyDer::from_pem_slice(pem)?)?)
        })
    }
}

/// Parses a file, and names it in any error.
fn with_file<T>(path: &Path, parse: impl FnOnce(&[u8]) -> anyhow::Result<T>) -> Result<T, Error> {
    let attempt = || {
        let mut bytes = Vec::new();
        let length = File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        anyhow::ensure!(length as u64 <= MAX_FILE_BYTES, "the limit is 1 MiB");
        parse(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))
    };
    attempt().map_err(|cause| Error::Tls(format!("{}: {cause}", path.display())))
}

fn chain(pem: &[u8]) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let chain: Vec<_> = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>()?;
    anyhow::ensure!(!chain.is_empty(), "no PEM certificate found");
    Ok(chain)
}

pub(super) async fn handshake(
    connector: TlsConnector,
    stream: TcpStream,
) -> Result<TlsStream<TcpStream>, Error> {
    let name = ServerName::try_from(SERVER_NAME).expect("the name is a DNS name");
    connector.connect(name, stream).await.map_err(|error| Error::Tls(describe(&error)))
}

/// rustls puts the current time in two of its messages, which would make every poll a change of status.
fn describe(error: &io::Error) -> String {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(CertificateError::ExpiredContext { .. })) => {
            "the daemon's certificate has expired".into()
        }
        Some(rustls::Error::InvalidCertificate(CertificateError::NotValidYetContext { .. })) => {
            "the daemon's certificate is not valid yet".into()
        }
        _ => error.to_string(),
    }
}
