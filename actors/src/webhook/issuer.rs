//! Issues, shares, publishes and rotates a webhook's certificate.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, SystemTime},
};

use k8s_openapi::{
    api::{
        admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
        core::v1::Secret,
        rbac::v1::PolicyRule,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use serde_json::json;

use super::{
    caller::Caller,
    certificate::Certificate,
    keyring::{Keyring, MAX_PERIOD},
};
use crate::{
    cache::Cache,
    context::{Context, Written},
    controller::{Controller, Reconciler, Verb},
    core::{Error, Key, Object, Result},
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
/// The same goes for a [mutating configuration](Self::mutating) and for [CRDs](Self::conversion). With those, the
/// validating one need not exist.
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
    webhooks: Vec<String>,
    mutating: Vec<String>,
    crds: Vec<String>,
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
            webhooks: Vec::new(),
            mutating: Vec::new(),
            crds: Vec::new(),
            period: Duration::from_hours(30 * 24),
            served: Certificate::for_issuer(),
        }
    }

    /// Serves only the validating configuration's webhook called `name`; call it for each. By default it serves all of them.
    pub fn only(mut self, name: &str) -> Self {
        self.webhooks.push(name.to_owned());
        self
    }

    /// Also serves every webhook of the `MutatingWebhookConfiguration` called `configuration`.
    pub fn mutating(mut self, configuration: &str) -> Self {
        self.mutating.push(configuration.to_owned());
        self
    }

    /// Also serves the conversion webhook of the CRD called `crd`, such as `cronjobs.example.com`. Call it for each CRD.
    pub fn conversion(mut self, crd: &str) -> Self {
        self.crds.push(crd.to_owned());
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
        let rules = [
            rule::<MutatingWebhookConfiguration>(&self.mutating),
            rule::<CustomResourceDefinition>(&self.crds),
        ];
        rules
            .into_iter()
            .flatten()
            .fold(Controller::new(name, self), Controller::rule)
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
        owner: Option<OwnerReference>,
        cx: &Context,
    ) -> Result<Written> {
        if let Some(secret) = read {
            return cx.merge_patch(secret, &json!({ "data": keyring.to_data() })).await;
        }
        let mut secret = Secret { data: Some(keyring.to_data()), ..Secret::default() };
        secret.metadata.namespace = Some(self.namespace.clone());
        secret.metadata.name = Some(self.secret.clone());
        // So that the keys go when the operator is uninstalled.
        secret.metadata.owner_references = Some(Vec::from_iter(owner));
        cx.create(&secret).await
    }

    async fn converge(
        &self,
        validating: Option<&ValidatingWebhookConfiguration>,
        cx: &Context,
    ) -> Result<Next> {
        let mut callers = Vec::from_iter(validating.map(|it| Caller::validating(it, &self.webhooks)));
        let serves_others = !self.mutating.is_empty() || !self.crds.is_empty();
        if callers.iter().any(Caller::is_empty) && !serves_others {
            let named = if self.webhooks.is_empty() {
                String::new()
            } else {
                format!(" named {}", self.webhooks.join(" or "))
            };
            return Err(Error::terminal(format!("it has no webhook{named}")));
        }
        callers.extend(named(&self.mutating, cx).await?.into_iter().map(Caller::mutating));
        callers.extend(named(&self.crds, cx).await?.into_iter().map(Caller::conversion));
        callers.retain(|caller| !caller.is_empty());
        let Some(first) = callers.first() else {
            let key = cx.key();
            if !serves_others {
                tracing::warn!(
                    "there is no ValidatingWebhookConfiguration {key}, so objects are admitted unchecked"
                );
            } else {
                tracing::warn!("no webhook configuration or CRD that the issuer serves names a webhook yet");
            }
            return Ok(Next::Idle);
        };
        let hosts: BTreeSet<_> = callers.iter().flat_map(Caller::hosts).collect();
        let is_trusted = |keyring: &Keyring| callers.iter().all(|caller| caller.trusts(&keyring.bundle()));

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
            self.save(&keyring, secret.as_deref(), first.as_owner(), cx).await?;
            tracing::info!("renewed the webhook's certificate in Secret {}", self.secret);
        }
        for caller in callers.iter().filter(|caller| !caller.trusts(&keyring.bundle())) {
            caller.publish(&keyring.bundle(), cx).await?;
        }
        self.served.set(keyring.current.certificate.as_bytes(), keyring.current.key.as_bytes())?;
        Ok(Next::After(self.period.saturating_sub(keyring.age(now)).max(MIN_PERIOD)))
    }
}

impl Reconciler for Issuer {
    type Resource = ValidatingWebhookConfiguration;

    async fn reconcile(&self, configuration: &Self::Resource, cx: &mut Context) -> Result<Next> {
        self.converge(Some(configuration), cx).await
    }

    async fn gone(&self, key: &Key, _: Option<&Self::Resource>, cx: &mut Context) -> Result<Next> {
        match cx.get::<Self::Resource>(key.name())? {
            Some(_successor) => Ok(Next::Idle),
            None => self.converge(None, cx).await,
        }
    }
}

/// Those of `names` that exist. Each has a watch of its own, so that no permission on the others is needed.
async fn named<K: Object>(names: &[String], cx: &Context) -> Result<Vec<Arc<K>>> {
    let mut found = Vec::new();
    for name in names {
        found.extend(cx.objects::<K>().field("metadata.name", name).get(name).await?);
    }
    Ok(found)
}

fn rule<K: Object>(names: &[String]) -> Option<PolicyRule> {
    (!names.is_empty()).then(|| PolicyRule {
        api_groups: Some(vec![K::group(&()).into()]),
        resources: Some(vec![K::plural(&()).into()]),
        resource_names: Some(names.to_vec()),
        verbs: ["list", "patch", "watch"].map(Into::into).into(),
        ..PolicyRule::default()
    })
}
