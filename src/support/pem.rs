//! The PEM files of the controllers that use mutual TLS. An error names the file, and never quotes it.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    ClientConfig, ConfigBuilder, RootCertStore, ServerConfig, WantsVerifier,
    client::WantsClientCert,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio::{fs::File, io::AsyncReadExt};
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// As much as a Secret holds.
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
#[error("cannot use {}: {cause}", file.display())]
pub struct Unusable {
    file: PathBuf,
    cause: String,
}

impl Unusable {
    fn new(file: &Path, cause: impl Display) -> Self {
        Self { file: file.into(), cause: cause.to_string() }
    }
}

/// Our key and certificate, and the CA that signed the peer's. They are read for each connection, so a renewal needs
/// no restart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsFiles {
    pub private_key: PathBuf,
    pub certificate: PathBuf,
    pub ca_certificate: PathBuf,
}

impl TlsFiles {
    /// For TLS 1.2 and 1.3. `verify` is given the CA, and says how the server's certificate is checked.
    pub async fn client(
        &self,
        verify: impl FnOnce(
            ConfigBuilder<ClientConfig, WantsVerifier>,
            RootCertStore,
        ) -> ConfigBuilder<ClientConfig, WantsClientCert>,
    ) -> Result<TlsConnector, Unusable> {
        let roots = roots(&self.ca_certificate).await?;
        let (chain, key) = (certificates(&self.certificate).await?, private_key(&self.private_key).await?);
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| verify(builder, roots).with_client_auth_cert(chain, key));
        Ok(Arc::new(config.map_err(|error| Unusable::new(&self.private_key, error))?).into())
    }

    /// For TLS 1.2 and 1.3, and for clients whose certificates the CA signed.
    pub async fn server(&self, protocol: &[u8]) -> Result<TlsAcceptor, Unusable> {
        let roots = roots(&self.ca_certificate).await?;
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build();
        let verifier = verifier.map_err(|error| Unusable::new(&self.ca_certificate, error))?;
        let (chain, key) = (certificates(&self.certificate).await?, private_key(&self.private_key).await?);
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_client_cert_verifier(verifier).with_single_cert(chain, key))
            .map_err(|error| Unusable::new(&self.private_key, error))?;
        config.alpn_protocols = vec![protocol.to_vec()];
        Ok(Arc::new(config).into())
    }
}

pub fn provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "it lacks post-quantum key exchange, and so do our peers")]
    rustls::crypto::ring::default_provider().into()
}

async fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, Unusable> {
    let found = CertificateDer::pem_slice_iter(&read(file).await?).collect::<Result<Vec<_>, _>>();
    let found = found.ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| Unusable::new(file, "it holds no PEM certificate, or a damaged one"))
}

async fn roots(file: &Path) -> Result<RootCertStore, Unusable> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(file).await? {
        roots.add(certificate).map_err(|error| Unusable::new(file, error))?;
    }
    Ok(roots)
}

async fn private_key(file: &Path) -> Result<PrivateKeyDer<'static>, Unusable> {
    PrivateKeyDer::from_pem_slice(&read(file).await?)
        .map_err(|_| Unusable::new(file, "it holds no unencrypted PEM private key"))
}

/// Without the byte order mark that a Windows editor adds.
async fn read(file: &Path) -> Result<Vec<u8>, Unusable> {
    let mut bytes = Vec::new();
    let read = async { File::open(file).await?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).await };
    if read.await.map_err(|error| Unusable::new(file, error))? as u64 > MAX_FILE_BYTES {
        return Err(Unusable::new(file, "it is larger than 1 MiB"));
    }
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_endless_file_is_refused() {
        let error = read(Path::new("/dev/zero")).await.unwrap_err().to_string();
        assert!(error.contains("/dev/zero") && error.contains("larger than 1 MiB"), "{error}");
    }
}
