//! TLS towards the API server. It accepts two things that Go does and rustls does not by default: a client
//! certificate of X.509 version 1, and a server that presents the very CA certificate that we trust.

use std::sync::Arc;

use kube::{Config, client::ConfigExt};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::{CertifiedKey, SingleCertAndKey},
};

use crate::core::{Error, Result};

/// The part of the credentials that a connection keeps for life.
#[derive(Default, PartialEq)]
pub(super) struct Material {
    /// In DER. `None` stands for the system's.
    pub(super) authorities: Option<Vec<Vec<u8>>>,
    pub(super) identity: Option<Identity>,
}

/// In PEM.
#[derive(PartialEq)]
pub(super) struct Identity {
    pub(super) certificate: Vec<u8>,
    pub(super) key: Vec<u8>,
}

pub(super) fn authorities(pem: &[u8]) -> Result<Vec<Vec<u8>>> {
    Ok(certificates(pem)?.iter().map(|der| der.to_vec()).collect())
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>()?;
    if found.is_empty() { Err(rustls::pki_types::pem::Error::NoItemsFound.into()) } else { Ok(found) }
}

pub(super) fn client_config(
    config: &Config,
    Material { authorities, identity }: &Material,
) -> Result<ClientConfig> {
    let is_https = |url: &http::Uri| url.scheme_str() == Some("https");
    let verifies =
        !config.accept_invalid_certs && config.proxy_url.iter().chain([&config.cluster_url]).any(is_https);
    let mut base = Config::new(config.cluster_url.clone());
    base.accept_invalid_certs = config.accept_invalid_certs;
    // An empty list keeps kube from loading the system's authorities, of which an image may have none.
    base.root_cert = (authorities.is_some() || !verifies).then(Vec::new);
    let mut tls = base.rustls_client_config()?;
    let provider = Arc::clone(tls.crypto_provider());

    if let Some(authorities) = authorities.as_ref().filter(|_| verifies) {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities.iter().map(|der| CertificateDer::from(&der[..])));
        let chains =
            WebPkiServerVerifier::builder_with_provider(roots.into(), Arc::clone(&provider)).build()?;
        tls.dangerous()
            .set_certificate_verifier(Arc::new(Verifier { chains, authorities: authorities.clone() }));
    }
    if let Some(Identity { certificate, key }) = identity {
        let key = provider.key_provider.load_private_key(PrivateKeyDer::from_pem_slice(key)?);
        let key = key.map_err(|_| {
            Error::msg("the client key is not RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519")
        })?;
        let pair = CertifiedKey::new(certificates(certificate)?, key);
        // Any other error says that rustls cannot read the certificate, which is the server's job.
        if pair.keys_match() == Err(rustls::InconsistentKeys::KeyMismatch.into()) {
            return Err(Error::msg("the client certificate is not for the client key"));
        }
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(pair));
    }
    Ok(tls)
}

/// Also accepts a server whose certificate is one of `authorities`, as `openssl req -x509` makes them.
#[derive(Debug)]
struct Verifier {
    chains: Arc<WebPkiServerVerifier>,
    authorities: Vec<Vec<u8>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.chains.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // webpki has checked the dates before it gives this error, but not the name.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(cause)))
                if cause.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity)
                    && self.authorities.iter().any(|trusted| trusted[..] == certificate[..]) =>
            {
                verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    fn authority(last_year: i32) -> CertificateDer<'static> {
        let mut params = CertificateParams::new(["api.test".to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = date_time_ymd(last_year, 1, 1);
        params.self_signed(&KeyPair::generate().unwrap()).unwrap().into()
    }

    #[test]
    fn a_ca_certificate_serves_only_if_it_is_trusted_current_and_has_the_name() {
        let (current, expired, stranger) = (authority(2999), authority(2001), authority(2999));
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates([current.clone(), expired.clone()]);
        #[expect(deprecated, reason = "the one provider that is built in is the right one")]
        let chains = WebPkiServerVerifier::builder(roots.into()).build().unwrap();
        let verifier = Verifier { chains, authorities: vec![current.to_vec(), expired.to_vec()] };
        let accepts = |certificate, name: &str| {
            verifier
                .verify_server_cert(certificate, &[], &name.try_into().unwrap(), &[], UnixTime::now())
                .is_ok()
        };
        assert!(accepts(&current, "api.test"));
        assert!(!accepts(&current, "other.test"));
        assert!(!accepts(&expired, "api.test"));
        assert!(!accepts(&stranger, "api.test"));
    }
}
