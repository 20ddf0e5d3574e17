//! What tells the API server about a webhook.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};

use super::{Handler, Hook, Webhook};

impl Webhook {
    /// A `List` for `kubectl apply`, which sends reviews to port 443 of the Service `name` in `namespace`.
    ///
    /// It has `crds`, with the conversion webhook set in those that this converts. It also has a validating and a mutating
    /// configuration called `name`, where there are such hooks. They cover the creation and update of each hook's kind
    /// in every namespace, and refuse while the webhook is away. Edit them if you need other rules, above all for a kind
    /// that the webhook's own pod depends on. A hook for [`Untyped`](crate::Untyped) is left out.
    pub fn manifests(
        &self,
        namespace: &str,
        name: &str,
        crds: impl IntoIterator<Item = CustomResourceDefinition>,
    ) -> Value {
        let client =
            |hook: &Hook| json!({"service": {"namespace": namespace, "name": name, "path": hook.path}});
        let with_conversion = |crd: CustomResourceDefinition| {
            let converts = |hook: &&Hook| {
                matches!(hook.handler, Handler::Convert(_))
                    && (&hook.kind.group, &hook.kind.plural) == (&crd.spec.group, &crd.spec.names.plural)
            };
            let mut manifest = json!(crd);
            if let Some(hook) = self.hooks.iter().find(converts) {
                let webhook = json!({"clientConfig": client(hook), "conversionReviewVersions": ["v1"]});
                manifest["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
            }
            manifest
        };
        let entry = |(index, hook @ Hook { kind, .. }): (usize, &Hook)| {
            let rule = json!({
                "apiGroups": [kind.group], "apiVersions": [kind.version()], "resources": [kind.plural],
                "operations": ["CREATE", "UPDATE"],
            });
            json!({
                "name": format!("{}-{index}.{name}.{namespace}", kind.plural), "clientConfig": client(hook),
                "rules": [rule], "admissionReviewVersions": ["v1"], "sideEffects": "NoneOnDryRun",
            })
        };
        let configuration = |kind: &str, is_wanted: fn(&Handler) -> bool| {
            let hooks = self.hooks.iter().filter(|hook| is_wanted(&hook.handler) && !hook.kind.is_untyped());
            let hooks: Vec<_> = hooks.enumerate().map(entry).collect();
            (!hooks.is_empty()).then(|| {
                json!({
                    "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name},
                    "webhooks": hooks,
                })
            })
        };
        let mut items: Vec<_> = crds.into_iter().map(with_conversion).collect();
        items.extend(configuration("MutatingWebhookConfiguration", |it| matches!(it, Handler::Mutate(_))));
        items
            .extend(configuration("ValidatingWebhookConfiguration", |it| matches!(it, Handler::Validate(_))));
        json!({"apiVersion": "v1", "kind": "List", "items": items})
    }
}
