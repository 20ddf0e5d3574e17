//! Mutual TLS with a daemon.

use std::{io, path::PathBuf, sync::Arc};

use rustls::{CertificateError, ClientConfig, pki_types::ServerName};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::Error;
use crate::support::pem::{self, Unusable};

/// Every daemon's certificate has this name, whatever its pod's address.
const SERVER_NAME: &str = "rmd-nameserver";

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
        Ok(Arc::new(self.load().await.map_err(|error| Error::Tls(error.to_string()))?).into())
    }

    async fn load(&self) -> Result<ClientConfig, Unusable> {
        let roots = pem::roots(&self.ca).await?;
        let (chain, key) = (pem::certificates(&self.certificate).await?, pem::private_key(&self.key).await?);
        #[expect(deprecated, reason = "the daemon has no post-quantum key exchange to miss")]
        let provider = rustls::crypto::ring::default_provider();
        // The default versions include 1.2, the newest that the daemon speaks.
        ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_root_certificates(roots).with_client_auth_cert(chain, key))
            .map_err(|error| Unusable::new(&self.key, error))
    }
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
