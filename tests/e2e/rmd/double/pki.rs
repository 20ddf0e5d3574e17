//! Fresh certificates for a double and its clients.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{
    RootCertStore, ServerConfig,
    crypto::{CryptoProvider, ring},
    server::WebPkiClientVerifier,
    version::TLS12,
};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A client's certificate and its elliptic-curve key, as PEM.
    pub fn client(&self) -> (String, String) {
        let key = KeyPair::generate().unwrap();
        (CertificateParams::default().signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }

    /// The daemon's TLS: version 1.2, one cipher, and a client certificate from this authority.
    pub fn server(&self, name: &str, expiry_year: i32) -> Arc<ServerConfig> {
        #[expect(deprecated, reason = "the daemon has no post-quantum key exchange either")]
        let provider = Arc::new(CryptoProvider {
            cipher_suites: vec![ring::cipher_suite::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384],
            ..ring::default_provider()
        });
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        let clients =
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap();

        let (mut params, key) =
            (CertificateParams::new([name.to_owned()]).unwrap(), KeyPair::generate().unwrap());
        params.not_after = rcgen::date_time_ymd(expiry_year, 1, 1);
        let chain = vec![params.signed_by(&key, &self.0).unwrap().der().clone()];
        let builder =
            ServerConfig::builder_with_provider(provider).with_protocol_versions(&[&TLS12]).unwrap();
        let key = key.serialize_der().try_into().unwrap();
        Arc::new(builder.with_client_cert_verifier(clients).with_single_cert(chain, key).unwrap())
    }
}
