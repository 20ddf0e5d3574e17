//! The objects that have the API server call a webhook, and their CA bundles.

use std::sync::Arc;

use k8s_openapi::{
    ByteString,
    api::admissionregistration::v1::{
        MutatingWebhookConfiguration, ValidatingWebhookConfiguration, WebhookClientConfig,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::Resource;
use serde_json::{Value, json};

use crate::{
    context::{Context, Written},
    core::Result,
};

pub(super) struct Caller<'a> {
    object: Registration<'a>,
    /// Each with the JSON pointer of its parent.
    clients: Vec<(String, WebhookClientConfig)>,
}

enum Registration<'a> {
    Validating(&'a ValidatingWebhookConfiguration),
    Mutating(Arc<MutatingWebhookConfiguration>),
    Conversion(Arc<CustomResourceDefinition>),
}

impl<'a> Caller<'a> {
    /// With only the webhooks named in `only`, unless that is empty.
    pub(super) fn validating(configuration: &'a ValidatingWebhookConfiguration, only: &[String]) -> Self {
        let hooks = configuration.webhooks.iter().flatten().enumerate();
        let hooks = hooks.filter(|(_, hook)| only.is_empty() || only.contains(&hook.name));
        let clients = hooks.map(|(index, hook)| admission_client(index, &hook.client_config)).collect();
        Self { object: Registration::Validating(configuration), clients }
    }

    pub(super) fn mutating(configuration: Arc<MutatingWebhookConfiguration>) -> Self {
        let hooks = configuration.webhooks.iter().flatten().enumerate();
        let clients = hooks.map(|(index, hook)| admission_client(index, &hook.client_config)).collect();
        Self { object: Registration::Mutating(configuration), clients }
    }

    pub(super) fn conversion(crd: Arc<CustomResourceDefinition>) -> Self {
        let client = crd.spec.conversion.as_ref().and_then(|it| it.webhook.as_ref()?.client_config.as_ref());
        // A CRD has a type of its own for the same fields.
        let client = serde_json::from_value(json!(client)).ok().filter(|_| client.is_some());
        let clients = Vec::from_iter(client.map(|client| ("/spec/conversion/webhook".to_owned(), client)));
        Self { object: Registration::Conversion(crd), clients }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.clients.is_empty()
    }

    pub(super) fn hosts(&self) -> impl Iterator<Item = String> {
        self.clients.iter().filter_map(|(_, client)| host(client))
    }

    pub(super) fn trusts(&self, bundle: &ByteString) -> bool {
        self.clients.iter().all(|(_, client)| client.ca_bundle.as_ref() == Some(bundle))
    }

    pub(super) fn as_owner(&self) -> Option<OwnerReference> {
        match &self.object {
            Registration::Validating(object) => object.owner_ref(&()),
            Registration::Mutating(object) => object.owner_ref(&()),
            Registration::Conversion(object) => object.owner_ref(&()),
        }
    }

    pub(super) async fn publish(&self, bundle: &ByteString, cx: &Context) -> Result<Written> {
        let add = |(path, _): &(String, _)| json!({"op": "add", "path": format!("{path}/clientConfig/caBundle"), "value": bundle});
        let operations: Value = self.clients.iter().map(add).collect();
        match &self.object {
            Registration::Validating(object) => cx.json_patch(*object, &operations).await,
            Registration::Mutating(object) => cx.json_patch(&**object, &operations).await,
            Registration::Conversion(object) => cx.json_patch(&**object, &operations).await,
        }
    }
}

fn admission_client(index: usize, client: &WebhookClientConfig) -> (String, WebhookClientConfig) {
    (format!("/webhooks/{index}"), client.clone())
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
