//! The admission webhook: gathers a policy's context, and has the policy checked in it.

use std::net::IpAddr;

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{Api, ResourceExt, api::ListParams};
use kubecast_actors::{Cache, Error, Manager, Reader, Result, Review, Verdict, Webhook};
use tokio::sync::Semaphore;

use super::views;
use crate::firewall::{
    admission::{self, AdmissionContext, Findings},
    api::{Firewall, MODE_ANNOTATION},
    model::Policy,
    wire::NodeView,
};

/// The webhook's name in its configuration, as upstream has it.
pub const NAME: &str = "vingressnodefirewall.kb.io";
/// Likewise its path.
const PATH: &str = "/validate-ingressnodefirewall-openshift-io-v1alpha1-ingressnodefirewall";

/// The API server cuts warnings short once they have 4,096 characters in all.
const MAX_WARNINGS: usize = 12;

/// Each review holds every policy and node, so only so many run at once.
static TURNS: Semaphore = Semaphore::const_new(2);

/// Adds the policies' route to `webhook`, and that to `manager`.
pub fn register(manager: Manager, webhook: Webhook) -> Manager {
    let nodes = Reader::new(views::nodes());
    let api_servers =
        Reader::new(Cache::new().namespaces(["default"]).field("metadata.name", "kubernetes").optional());
    let manager = manager.reader(&nodes).reader(&api_servers);
    manager
        .webhook(webhook.validate(PATH, move |review| validate(review, nodes.clone(), api_servers.clone())))
}

async fn validate(
    review: Review<Firewall>,
    nodes: Reader<NodeView>,
    api_servers: Reader<EndpointSlice>,
) -> Result<Verdict> {
    let Review { object, old, is_deletion, client, .. } = review;
    // Whatever is wrong with a stored policy, its labels and finalizers must stay editable.
    let means_the_same = |old: Firewall| {
        old.spec == object.spec
            && old.annotations().get(MODE_ANNOTATION) == object.annotations().get(MODE_ANNOTATION)
    };
    if is_deletion || old.is_some_and(means_the_same) {
        return Ok(Verdict::allow());
    }

    let turn = TURNS.acquire().await?;
    // Policies are read as they are now: one `kubectl apply` can create two that conflict.
    let policies = Api::<Firewall>::all(client).list(&ListParams::default()).await;
    let policies = policies.map_err(|error| Error::from(error).context("listing the other policies"))?;
    let nodes = nodes.list().complete().map_err(|error| Error::from(error).context("listing nodes"))?;

    let findings = tokio::task::spawn_blocking(move || {
        // Held here, since this goes on even if the API server hangs up.
        let _turn = turn;
        let context = AdmissionContext {
            policies: policies.iter().map(Policy::read).collect(),
            nodes: nodes.iter().map(|node| (node.name_any(), node.labels().clone())).collect(),
            api_servers: addresses(&api_servers),
        };
        admission::review(&object, &context)
    });
    Ok(verdict(&findings.await?))
}

/// The addresses behind the `kubernetes` Service. Only a warning depends on them, so a failure gives none.
fn addresses(api_servers: &Reader<EndpointSlice>) -> Vec<IpAddr> {
    let (slices, _) = api_servers.list().partial();
    let endpoints = slices.iter().flat_map(|slice| &slice.endpoints);
    endpoints.flat_map(|endpoint| &endpoint.addresses).filter_map(|address| address.parse().ok()).collect()
}

fn verdict(Findings { errors, forbidden, warnings }: &Findings) -> Verdict {
    let verdict =
        errors.iter().fold(Verdict::allow(), |verdict, error| verdict.invalid(&error.field, error.detail()));
    let verdict =
        forbidden.iter().fold(verdict, |verdict, error| verdict.forbidden(&error.field, error.detail()));
    let verdict = warnings.iter().take(MAX_WARNINGS).fold(verdict, Verdict::warn);
    match warnings.len().saturating_sub(MAX_WARNINGS) {
        0 => verdict,
        more => verdict.warn(format_args!("and {more} more; `kubecast firewall check` lists them all")),
    }
}
