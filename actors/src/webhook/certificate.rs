//! A serving certificate that can change under a running server.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

use crate::core::{Error, Result};

const RELOAD_PERIOD: Duration = Duration::from_secs(1);
/// As much as a Secret holds.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// A webhook's TLS certificate. Clones share it, and a new one is used from the next connection on.
#[derive(Clone, Default)]
pub struct Certificate(Arc<Resolver>);

#[derive(Default)]
struct Resolver {
    current: Mutex<Option<Arc<CertifiedKey>>>,
    /// With the time it was last read.
    directory: Option<(PathBuf, Mutex<Option<Instant>>)>,
    is_from_issuer: bool,
}

impl Certificate {
    /// No certificate yet: connections fail until one is [`set`](Self::set).
    pub fn new() -> Self {
        Self::default()
    }

    /// `tls.crt` and `tls.key` in `directory`, as a mounted TLS Secret has them. They are read again for a new
    /// connection, at most once a second. While they are missing or do not match, the last good pair is used.
    pub fn from_directory(directory: impl Into<PathBuf>) -> Self {
        let directory = Some((directory.into(), Mutex::default()));
        Self(Arc::new(Resolver { directory, ..Resolver::default() }))
    }

    /// Serves this PEM chain and private key from now on. If they are unusable, the last good pair stays.
    pub fn set(&self, chain: &[u8], key: &[u8]) -> Result<()> {
        self.0.set(chain, key)
    }

    #[cfg(feature = "issuer")]
    pub(super) fn for_issuer() -> Self {
        Self(Arc::new(Resolver { is_from_issuer: true, ..Resolver::default() }))
    }

    pub(crate) fn is_from_issuer(&self) -> bool {
        self.0.is_from_issuer
    }

    /// Fails while an issuer has yet to give it its first pair.
    pub(crate) fn check_issued(&self) -> Result<()> {
        if self.is_from_issuer() && self.0.current.lock().is_none() {
            return Err(Error::msg("its certificate has not been issued yet"));
        }
        Ok(())
    }

    pub(super) fn server_config(&self) -> Result<ServerConfig> {
        let builder = ServerConfig::builder_with_provider(Arc::new(provider()));
        let builder = builder.with_safe_default_protocol_versions()?.with_no_client_auth();
        Ok(builder.with_cert_resolver(self.0.clone()))
    }
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but kube uses it and it needs no C toolchain setup"
)]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

impl Resolver {
    fn set(&self, chain: &[u8], key: &[u8]) -> Result<()> {
        let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<Vec<_>, _>>();
        let chain = chain.ok().filter(|chain| !chain.is_empty());
        let chain = chain.ok_or_else(|| Error::msg("the certificate is not PEM"))?;
        // The parser's own error can quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| Error::msg("the private key is not PEM"))?;
        *self.current.lock() = Some(Arc::new(CertifiedKey::from_der(chain, key, &provider())?));
        Ok(())
    }

    fn load(&self, directory: &Path) -> Result<()> {
        let read = |name| {
            let mut pem = Vec::new();
            let length = File::open(directory.join(name))?.take(MAX_FILE_BYTES + 1).read_to_end(&mut pem)?;
            (length as u64 <= MAX_FILE_BYTES)
                .then_some(pem)
                .ok_or_else(|| Error::msg(format!("{name} is over 1 MiB")))
        };
        self.set(&read("tls.crt")?, &read("tls.key")?)
    }
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        if let Some((directory, last_read)) = &self.directory {
            let mut last_read = last_read.lock();
            if last_read.is_none_or(|at| at.elapsed() >= RELOAD_PERIOD) {
                *last_read = Some(Instant::now());
                if let Err(error) = self.load(directory) {
                    tracing::warn!("cannot load tls.crt and tls.key from {}: {error}", directory.display());
                }
            }
        }
        self.current.lock().clone()
    }
}

impl std::fmt::Debug for Resolver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Certificate")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_file_is_refused_and_the_last_pair_stays() {
        let (folder, resolver) = (tempfile::tempdir().unwrap(), Resolver::default());
        let pair = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        resolver.set(pair.cert.pem().as_bytes(), pair.signing_key.serialize_pem().as_bytes()).unwrap();
        std::os::unix::fs::symlink("/dev/zero", folder.path().join("tls.crt")).unwrap();
        assert_eq!(resolver.load(folder.path()).unwrap_err().to_string(), "tls.crt is over 1 MiB");
        assert_eq!(resolver.current.lock().as_ref().unwrap().cert, [pair.cert.der().clone()]);
    }
}
