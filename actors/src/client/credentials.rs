//! What proves who we are and who the server is, as the files or the plugin have it now.

use std::{path::Path, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::HeaderValue;
use k8s_openapi::jiff::Timestamp;
use kube::Config;
use secrecy::ExposeSecret;
use tokio::{fs::File, io::AsyncReadExt};

use super::{
    kubeconfig::drop_empty_path,
    plugin::{self, Issued},
    proxy::basic_authorization,
    tls::{self, Identity, Material},
};
use crate::core::{Error, Result};

/// As much as a Secret holds.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// A plugin runs again this long before its credential expires.
pub(super) const EXPIRY_MARGIN: Duration = Duration::from_secs(10);

pub(super) struct Credentials {
    pub(super) authorization: Option<HeaderValue>,
    pub(super) tls: Material,
    expiry: Option<Timestamp>,
}

impl Credentials {
    pub(super) fn expire_within(&self, margin: Duration) -> bool {
        is_near(self.expiry, margin)
    }
}

fn is_near(expiry: Option<Timestamp>, margin: Duration) -> bool {
    expiry.is_some_and(|expiry| expiry <= Timestamp::now() + margin)
}

/// Reads a kubeconfig's credentials, again and again.
pub(super) struct Source {
    pub(super) config: Config,
    /// The plugin's last answer.
    issued: Option<Issued>,
}

impl Source {
    pub(super) fn new(mut config: Config) -> Self {
        // An empty field is an absent one.
        let user = &mut config.auth_info;
        for text in [&mut user.username, &mut user.client_certificate_data] {
            text.take_if(|text| text.is_empty());
        }
        for secret in [&mut user.token, &mut user.client_key_data] {
            secret.take_if(|secret| secret.expose_secret().is_empty());
        }
        [&mut user.client_certificate, &mut user.client_key, &mut user.token_file]
            .into_iter()
            .for_each(drop_empty_path);
        Self { config, issued: None }
    }

    /// Has the next read run the plugin, even if its last answer has not expired.
    pub(super) fn forget_issued(&mut self) {
        self.issued = None;
    }

    pub(super) async fn read(&mut self) -> Result<Credentials> {
        let mut credentials = Credentials {
            authorization: self.authorization().await?,
            tls: Material { authorities: self.authorities().await?, identity: self.identity().await? },
            expiry: None,
        };
        // As in kubectl, the plugin is for a user who has no other credential.
        if let Credentials { authorization: None, tls: Material { identity: None, .. }, .. } = credentials
            && let Some(Issued { token, client_certificate_data, client_key_data, expiration_timestamp }) =
                self.issued().await?
        {
            credentials.expiry = *expiration_timestamp;
            credentials.authorization = (!token.is_empty()).then(|| bearer(token)).transpose()?;
            credentials.tls.identity = (!client_key_data.is_empty()).then(|| Identity {
                certificate: client_certificate_data.clone().into(),
                key: client_key_data.clone().into(),
            });
        }
        credentials.authorization.iter_mut().for_each(|header| header.set_sensitive(true));
        Ok(credentials)
    }

    async fn issued(&mut self) -> Result<Option<&Issued>> {
        let Some(plugin) = &self.config.auth_info.exec else { return Ok(None) };
        if self.issued.as_ref().is_none_or(|issued| is_near(issued.expiration_timestamp, EXPIRY_MARGIN)) {
            self.issued = Some(plugin::run(plugin).await?);
        }
        Ok(self.issued.as_ref())
    }

    async fn authorization(&self) -> Result<Option<HeaderValue>> {
        let user = &self.config.auth_info;
        let inline = user.token.as_ref().map(|token| bearer(token.expose_secret()));
        if let Some(file) = &user.token_file {
            let token = read(file.as_ref()).await.and_then(|bytes| bearer(&String::from_utf8_lossy(&bytes)));
            return token.or_else(|error| inline.unwrap_or(Err(error))).map(Some);
        }
        let password = user.password.as_ref().map_or("", ExposeSecret::expose_secret);
        inline.or_else(|| Some(basic_authorization(user.username.as_ref()?, password))).transpose()
    }

    async fn authorities(&self) -> Result<Option<Vec<Vec<u8>>>> {
        match &self.config.root_cert_file {
            Some(file) => {
                Ok(Some(tls::authorities(&read(file).await?).map_err(|it| it.context(file.display()))?))
            }
            None => Ok(self.config.root_cert.clone()),
        }
    }

    async fn identity(&self) -> Result<Option<Identity>> {
        let user = &self.config.auth_info;
        let key_data = user.client_key_data.as_ref().map(ExposeSecret::expose_secret);
        let certificate =
            data_or_file(user.client_certificate_data.as_deref(), user.client_certificate.as_deref());
        let Some(certificate) = certificate.await? else { return Ok(None) };
        let key = data_or_file(key_data, user.client_key.as_deref()).await?;
        Ok(Some(Identity {
            certificate,
            key: key.ok_or_else(|| Error::msg("the client certificate has no key"))?,
        }))
    }
}

fn bearer(token: &str) -> Result<HeaderValue> {
    let header =
        Some(token.trim()).filter(|it| !it.is_empty()).and_then(|it| format!("Bearer {it}").try_into().ok());
    header.ok_or_else(|| Error::msg("the token is empty, or has a control character"))
}

async fn data_or_file(base64: Option<&str>, file: Option<&str>) -> Result<Option<Vec<u8>>> {
    match (base64, file) {
        (Some(base64), _) => {
            let decoded = BASE64_STANDARD.decode(base64.replace(['\r', '\n'], ""));
            decoded.map(Some).map_err(|_| Error::msg("the client's certificate or key is not base64"))
        }
        (None, Some(file)) => read(file.as_ref()).await.map(Some),
        (None, None) => Ok(None),
    }
}

async fn read(file: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = async { File::open(file).await?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).await };
    if read.await.map_err(|error| Error::from(error).context(file.display()))? as u64 > MAX_FILE_BYTES {
        return Err(Error::msg("it is larger than 1 MiB").context(file.display()));
    }
    Ok(bytes)
}
