//! Issues, shares, publishes and rotates the webhook's certificate.
//!
//! It runs on every replica, as each must serve the certificate. When two race to write the Secret, one gets
//! a conflict and takes up the other's.

use std::{
    collections::BTreeSet,
    time::{Duration, SystemTime},
};

use k8s_openapi::api::{
    admissionregistration::v1::{ValidatingWebhook, ValidatingWebhookConfiguration, WebhookClientConfig},
    core::v1::Secret,
};
use kube::Resource;
use kubecast_actors::{
    Cache, Certificate, Context, Controller, Error, Key, Next, Reconciler, Result, Verb, Written,
};
use serde_json::json;

use super::{keyring::Keyring, webhook};

const SECRET: &str = "kubecast-webhook-tls";

pub struct Issuer {
    pub namespace: String,
    pub period: Duration,
    pub served: Certificate,
}

impl Issuer {
    pub fn controller(self, configuration: &str) -> Controller<Self> {
        let secret = Cache::<Secret>::new().namespaces([&self.namespace]).field("metadata.name", SECRET);
        Controller::new("firewall-certificate", self)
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
        secret.metadata.name = Some(SECRET.to_owned());
        // So that the keys go when kubecast is uninstalled.
        secret.metadata.owner_references = Some(Vec::from_iter(owner.owner_ref(&())));
        cx.create(&secret).await
    }
}

impl Reconciler for Issuer {
    type Resource = ValidatingWebhookConfiguration;

    async fn reconcile(&self, configuration: &Self::Resource, cx: &mut Context) -> Result<Next> {
        let is_ours = |(_, hook): &(usize, &ValidatingWebhook)| hook.name == webhook::NAME;
        let Some((index, hook)) = configuration.webhooks.iter().flatten().enumerate().find(is_ours) else {
            return Err(Error::terminal(format!("it has no webhook named {}", webhook::NAME)));
        };
        let hosts = BTreeSet::from_iter(host(&hook.client_config));
        let is_trusted = |keyring: &Keyring| hook.client_config.ca_bundle == Some(keyring.bundle());

        let now = SystemTime::now();
        let secret = cx.get_in::<Secret>(&self.namespace, SECRET)?;
        let stored = secret.as_deref().and_then(Keyring::from_secret);
        let keyring = match &stored {
            Some(stored) if !stored.suits(&hosts, now) => Keyring::issue(&hosts, Some(stored), now)?,
            Some(stored) if stored.age(now) >= self.period && is_trusted(stored) => stored.rotate(now)?,
            Some(stored) => stored.clone(),
            None => Keyring::issue(&hosts, None, now)?,
        };
        if stored.as_ref() != Some(&keyring) {
            self.save(&keyring, secret.as_deref(), configuration, cx).await?;
            tracing::info!("renewed the webhook's certificate in Secret {SECRET}");
        }
        if !is_trusted(&keyring) {
            let path = format!("/webhooks/{index}/clientConfig/caBundle");
            cx.json_patch(configuration, &json!([{ "op": "add", "path": path, "value": keyring.bundle() }]))
                .await?;
        }
        self.served.set(keyring.current.certificate.as_bytes(), keyring.current.key.as_bytes())?;
        Ok(Next::After(self.period.saturating_sub(keyring.age(now)).max(Duration::from_secs(1))))
    }

    async fn gone(&self, key: &Key, _: Option<&Self::Resource>, cx: &mut Context) -> Result<Next> {
        if cx.get::<Self::Resource>(key.name())?.is_none() {
            tracing::warn!(
                "there is no ValidatingWebhookConfiguration {key}, so policies are admitted unchecked"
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
