//! Issues, shares, publishes and rotates a webhook's certificate.

use std::{
    collections::BTreeSet,
    time::{Duration, SystemTime},
};

use k8s_openapi::api::{
    admissionregistration::v1::{ValidatingWebhookConfiguration, WebhookClientConfig},
    core::v1::Secret,
};
use kube::Resource;
use serde_json::json;

use super::{
    certificate::Certificate,
    keyring::{Keyring, MAX_PERIOD},
};
use crate::{
    cache::Cache,
    context::{Context, Written},
    controller::{Controller, Reconciler, Verb},
    core::{Error, Key, Result},
    queue::Next,
};

const MIN_PERIOD: Duration = Duration::from_secs(1);

/// Gives a [`Webhook`](crate::Webhook) a self-signed certificate, and makes the API server trust it. It needs the
/// `issuer` feature.
///
/// The keys are in one Secret for all replicas, which goes when the `ValidatingWebhookConfiguration` does. The
/// names in the certificate are those that the configuration dials. Its `caBundle` holds the previous, the current
/// and the next certificate, so no review fails during a rotation.
///
/// ```
/// # use kubecast_actors::{Issuer, Manager, Webhook};
/// let issuer = Issuer::new("shop-system", "shop-webhook-tls");
/// let webhook = Webhook::new(([0, 0, 0, 0], 9443).into(), issuer.certificate());
/// let manager = Manager::new().webhook(webhook).controller(issuer.controller("shop-certificate", "shop"));
/// ```
#[must_use]
pub struct Issuer {
    namespace: String,
    secret: String,
    webhook: Option<String>,
    period: Duration,
    served: Certificate,
}

impl Issuer {
    /// The longest time between rotations: 90 days.
    pub const MAX_ROTATION: Duration = MAX_PERIOD;

    /// An issuer that keeps its keys in the Secret `secret` of `namespace`.
    pub fn new(namespace: &str, secret: &str) -> Self {
        let (namespace, secret) = (namespace.to_owned(), secret.to_owned());
        Self {
            namespace,
            secret,
            webhook: None,
            period: Duration::from_hours(30 * 24),
            served: Certificate::new(),
        }
    }

    /// Serves only the configuration's webhook called `name`. By default it serves all of them.
    pub fn only(mut self, name: &str) -> Self {
        self.webhook = Some(name.to_owned());
        self
    }

    /// How often the certificate is replaced. The default is 30 days. It is kept between one second and
    /// [`MAX_ROTATION`](Self::MAX_ROTATION).
    pub fn rotation(mut self, period: Duration) -> Self {
        self.period = period.clamp(MIN_PERIOD, MAX_PERIOD);
        self
    }

    /// The certificate to serve. It is empty until the controller's first run.
    pub fn certificate(&self) -> Certificate {
        self.served.clone()
    }

    /// The controller, called `name`, for the `ValidatingWebhookConfiguration` called `configuration`.
    ///
    /// It runs on every replica, as each must serve the certificate. When two race to write the Secret, one gets a
    /// conflict and takes up the other's keys.
    pub fn controller(self, name: &str, configuration: &str) -> Controller<Self> {
        let secret =
            Cache::<Secret>::new().namespaces([&self.namespace]).field("metadata.name", &self.secret);
        Controller::new(name, self)
            .cache(Cache::<ValidatingWebhookConfiguration>::new().field("metadata.name", configuration))
            .expects([Key::new(configuration)])
            .permits::<ValidatingWebhookConfiguration>([Verb::Patch])
            .cache(secret)
            .permits::<Secret>([Verb::Create, Verb::Patch])
            .on_every_replica()
    }

    /// Writes on top of what was `read`, or fails. An apply would go on to overwrite another replica's keys.
    async fn save(
        &self,
        keyring: &Keyring,
        read: Option<&Secret>,
        owner: &ValidatingWebhookConfiguration,
        cx: &Context,
    ) -> Result<Written> {
        if let Some(secret) = read {
            return cx.merge_patch(secret, &json!({ "data": keyring.to_data() })).await;
        }
        let mut secret = Secret { data: Some(keyring.to_data()), ..Secret::default() };
        secret.metadata.namespace = Some(self.namespace.clone());
        secret.metadata.name = Some(self.secret.clone());
        // So that the keys go when the operator is uninstalled.
        secret.metadata.owner_references = Some(Vec::from_iter(owner.owner_ref(&())));
        cx.create(&secret).await
    }
}

impl Reconciler for Issuer {
    type Resource = ValidatingWebhookConfiguration;

    async fn reconcile(&self, configuration: &Self::Resource, cx: &mut Context) -> Result<Next> {
        let hooks = configuration.webhooks.iter().flatten().enumerate();
        let hooks = hooks.filter(|(_, hook)| self.webhook.as_ref().is_none_or(|name| *name == hook.name));
        let clients: Vec<_> = hooks.map(|(index, hook)| (index, &hook.client_config)).collect();
        if clients.is_empty() {
            let named = self.webhook.as_ref().map(|name| format!(" named {name}")).unwrap_or_default();
            return Err(Error::terminal(format!("it has no webhook{named}")));
        }
        let hosts: BTreeSet<_> = clients.iter().filter_map(|(_, client)| host(client)).collect();
        let is_trusted =
            |keyring: &Keyring| clients.iter().all(|(_, client)| client.ca_bundle == Some(keyring.bundle()));

        let now = SystemTime::now();
        let secret = cx.get_in::<Secret>(&self.namespace, &self.secret)?;
        let stored = secret.as_deref().and_then(Keyring::from_secret);
        let keyring = match &stored {
            Some(stored) if !stored.suits(&hosts, now) => Keyring::issue(&hosts, Some(stored), now)?,
            Some(stored) if stored.age(now) >= self.period && is_trusted(stored) => stored.rotate(now)?,
            Some(stored) => stored.clone(),
            None => Keyring::issue(&hosts, None, now)?,
        };
        if stored.as_ref() != Some(&keyring) {
            self.save(&keyring, secret.as_deref(), configuration, cx).await?;
            tracing::info!("renewed the webhook's certificate in Secret {}", self.secret);
        }
        if !is_trusted(&keyring) {
            let publish = |(index, _): &(usize, _)| {
                let path = format!("/webhooks/{index}/clientConfig/caBundle");
                json!({ "op": "add", "path": path, "value": keyring.bundle() })
            };
            let operations = Vec::from_iter(clients.iter().map(publish));
            cx.json_patch(configuration, &operations).await?;
        }
        self.served.set(keyring.current.certificate.as_bytes(), keyring.current.key.as_bytes())?;
        Ok(Next::After(self.period.saturating_sub(keyring.age(now)).max(MIN_PERIOD)))
    }

    async fn gone(&self, key: &Key, _: Option<&Self::Resource>, cx: &mut Context) -> Result<Next> {
        if cx.get::<Self::Resource>(key.name())?.is_none() {
            tracing::warn!(
                "there is no ValidatingWebhookConfiguration {key}, so objects are admitted unchecked"
            );
        }
        Ok(Next::Idle)
    }
}

/// The name that the API server expects in the certificate.
fn host(client: &WebhookClientConfig) -> Option<String> {
    if let Some(service) = &client.service {
        return Some(format!("{}.{}.svc", service.name, service.namespace));
    }
    let url: http::Uri = client.url.as_ref()?.parse().ok()?;
    Some(url.host()?.trim_matches(['[', ']']).to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_certificate_is_for_the_name_that_the_api_server_dials() {
        let host = |client| host(&serde_json::from_value(client).unwrap()).unwrap();
        assert_eq!(host(json!({ "service": { "name": "hook", "namespace": "edge" } })), "hook.edge.svc");
        assert_eq!(host(json!({ "url": "https://[2001:db8::1]:9443/validate" })), "2001:db8::1");
    }
}
