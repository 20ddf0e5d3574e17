//! The webhook's self-signed certificates, as one Secret holds them for all replicas.
//!
//! The API server trusts the previous, the current and the next certificate. A rotation therefore starts
//! serving one that has long been trusted, and a replica that lags serves one that still is. No step waits
//! for another.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, SystemTime},
};

use k8s_openapi::{ByteString, api::core::v1::Secret};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair};
use rustls::{
    crypto::ring::sign::any_supported_type,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use serde::{Deserialize, Serialize};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// The longest time between rotations.
pub(super) const MAX_PERIOD: Duration = DAY.saturating_mul(90);

/// A certificate waits as the next one for at most two periods, and is served for one more.
const LIFETIME: Duration = DAY.saturating_mul(365);

/// The Secret's key for what is not a certificate or a private key.
const STATE_KEY: &str = "state.json";

/// A certificate and its private key, in PEM.
#[derive(Clone, PartialEq)]
pub(super) struct Pair {
    pub(super) certificate: String,
    pub(super) key: String,
}

impl Pair {
    fn issue(hosts: &BTreeSet<String>, now: SystemTime) -> Result<Self, rcgen::Error> {
        let mut params = CertificateParams::new(hosts.iter().cloned().collect::<Vec<_>>())?;
        params.distinguished_name.push(DnType::CommonName, "kubecast webhook");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // The API server's clock may be behind ours.
        params.not_before = (now - DAY).into();
        params.not_after = (now + LIFETIME).into();
        let key = KeyPair::generate()?;
        Ok(Self { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    /// Whether the key is the certificate's.
    fn is_sound(&self) -> bool {
        let certificate = CertificateDer::from_pem_slice(self.certificate.as_bytes());
        let (Ok(certificate), Ok(key)) = (certificate, PrivateKeyDer::from_pem_slice(self.key.as_bytes()))
        else {
            return false;
        };
        any_supported_type(&key)
            .is_ok_and(|key| CertifiedKey::new(vec![certificate], key).keys_match().is_ok())
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct State {
    version: u32,
    hosts: BTreeSet<String>,
    /// In seconds since 1970.
    rotated_at: u32,
}

/// The three certificates.
#[derive(Clone, PartialEq)]
pub(super) struct Keyring {
    previous: String,
    pub(super) current: Pair,
    next: Pair,
    state: State,
}

impl Keyring {
    /// Issues certificates for `hosts`. Replicas may still be serving the current one of `replaced`.
    pub(super) fn issue(
        hosts: &BTreeSet<String>,
        replaced: Option<&Self>,
        now: SystemTime,
    ) -> Result<Self, rcgen::Error> {
        Self::starting_with(Pair::issue(hosts, now)?, hosts, replaced, now)
    }

    /// Makes the next certificate the current one.
    pub(super) fn rotate(&self, now: SystemTime) -> Result<Self, rcgen::Error> {
        Self::starting_with(self.next.clone(), &self.state.hosts, Some(self), now)
    }

    fn starting_with(
        current: Pair,
        hosts: &BTreeSet<String>,
        before: Option<&Self>,
        now: SystemTime,
    ) -> Result<Self, rcgen::Error> {
        let seconds = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        Ok(Self {
            previous: before.map(|before| before.current.certificate.clone()).unwrap_or_default(),
            current,
            next: Pair::issue(hosts, now)?,
            state: State {
                version: 1,
                hosts: hosts.clone(),
                rotated_at: seconds.try_into().unwrap_or(u32::MAX),
            },
        })
    }

    /// The time since the last rotation.
    pub(super) fn age(&self, now: SystemTime) -> Duration {
        let rotated = SystemTime::UNIX_EPOCH + Duration::from_secs(self.state.rotated_at.into());
        now.duration_since(rotated).unwrap_or_default()
    }

    /// Whether these certificates are for `hosts`, and will last through another period.
    pub(super) fn suits(&self, hosts: &BTreeSet<String>, now: SystemTime) -> bool {
        self.state.hosts == *hosts && self.age(now) < 2 * MAX_PERIOD
    }

    /// What the API server must trust.
    pub(super) fn bundle(&self) -> ByteString {
        ByteString(
            [&self.previous, &self.current.certificate, &self.next.certificate]
                .map(String::as_bytes)
                .concat(),
        )
    }

    /// Reads a Secret. One that is damaged gives nothing.
    pub(super) fn from_secret(secret: &Secret) -> Option<Self> {
        let text = |key: &str| String::from_utf8(secret.data.as_ref()?.get(key)?.0.clone()).ok();
        let pair = |name: &str| {
            Some(Pair { certificate: text(&format!("{name}.crt"))?, key: text(&format!("{name}.key"))? })
                .filter(Pair::is_sound)
        };
        let state =
            serde_json::from_str::<State>(&text(STATE_KEY)?).ok().filter(|state| state.version == 1)?;
        Some(Self {
            previous: text("previous.crt").unwrap_or_default(),
            current: pair("tls")?,
            next: pair("next")?,
            state,
        })
    }

    /// The data of the Secret.
    pub(super) fn to_data(&self) -> BTreeMap<String, ByteString> {
        let state = serde_json::json!(self.state).to_string();
        let data = [
            ("previous.crt", &self.previous),
            ("tls.crt", &self.current.certificate),
            ("tls.key", &self.current.key),
            ("next.crt", &self.next.certificate),
            ("next.key", &self.next.key),
            (STATE_KEY, &state),
        ];
        data.map(|(key, text)| (key.to_owned(), ByteString(text.clone().into_bytes()))).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts() -> BTreeSet<String> {
        ["kubecast.example.svc".to_owned()].into()
    }

    fn trusts(bundle: &Keyring, served: &Keyring) -> bool {
        String::from_utf8(bundle.bundle().0).unwrap().contains(&served.current.certificate)
    }

    #[test]
    fn neighbouring_rotations_trust_each_other_and_older_ones_are_forgotten() {
        let now = SystemTime::now();
        let first = Keyring::issue(&hosts(), None, now).unwrap();
        let second = first.rotate(now).unwrap();
        assert!(first.current != second.current && trusts(&first, &second) && trusts(&second, &first));
        assert!(!trusts(&second.rotate(now).unwrap(), &first));
    }

    #[test]
    fn other_hosts_a_long_absence_or_damage_call_for_new_certificates() {
        let now = SystemTime::now();
        let keyring = Keyring::issue(&hosts(), None, now).unwrap();
        assert!(keyring.suits(&hosts(), now + MAX_PERIOD));
        assert!(!keyring.suits(&hosts(), now + 2 * MAX_PERIOD) && !keyring.suits(&BTreeSet::new(), now));

        let mut data = keyring.to_data();
        let read = |data: &BTreeMap<_, _>| {
            Keyring::from_secret(&Secret { data: Some(data.clone()), ..Secret::default() })
        };
        assert!(read(&data) == Some(keyring));
        data.insert("tls.key".to_owned(), data["next.key"].clone());
        assert!(read(&data).is_none());
    }
}
