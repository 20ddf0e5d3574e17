//! Mutual TLS with a daemon.

use std::io;

use rustls::{CertificateError, pki_types::ServerName};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

/// Every daemon's certificate has this name, whatever its pod's address.
const SERVER_NAME: &str = "rmd-nameserver";

pub(super) async fn handshake(
    connector: TlsConnector,
    stream: TcpStream,
) -> Result<TlsStream<TcpStream>, String> {
    let name = ServerName::try_from(SERVER_NAME).expect("the name is a DNS name");
    connector.connect(name, stream).await.map_err(|error| describe(&error))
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
