//! The admission webhook: gathers a policy's context, and has them judged.

use std::net::IpAddr;

use k8s_openapi::api::{core::v1::Node, discovery::v1::EndpointSlice};
use kube::{Api, Client, ResourceExt, api::ListParams};
use kubecast_actors::{Error, Result, Review, Verdict};
use tokio::sync::Semaphore;

use crate::firewall::{
    admission::{self, AdmissionContext, Findings},
    api::{Firewall, MODE_ANNOTATION},
    model::Policy,
};

/// The webhook's name in its configuration, as upstream has it.
pub const NAME: &str = "vingressnodefirewall.kb.io";
/// Likewise its path.
pub const PATH: &str = "/validate-ingressnodefirewall-openshift-io-v1alpha1-ingressnodefirewall";

/// The API server cuts warnings short once they have 4,096 characters in all.
const MAX_WARNINGS: usize = 12;

/// Each review holds every policy and node, so only so many run at once.
static TURNS: Semaphore = Semaphore::const_new(2);

pub async fn validate(review: Review<Firewall>) -> Result<Verdict> {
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
    let (latest, recent) = (ListParams::default(), ListParams::default().match_any());
    let (policies, nodes) = (Api::<Firewall>::all(client.clone()), Api::<Node>::all(client.clone()));
    let (policies, nodes, api_servers) =
        tokio::join!(policies.list(&latest), nodes.list_metadata(&recent), api_servers(client));
    let policies = policies.map_err(|error| Error::from(error).context("listing the other policies"))?;
    let nodes = nodes.map_err(|error| Error::from(error).context("listing nodes"))?;

    let findings = tokio::task::spawn_blocking(move || {
        // Held here, since this goes on even if the API server hangs up.
        let _turn = turn;
        let context = AdmissionContext {
            policies: policies.iter().map(Policy::read).collect(),
            nodes: nodes
                .into_iter()
                .map(|node| (node.name_any(), node.metadata.labels.unwrap_or_default()))
                .collect(),
            api_servers,
        };
        admission::review(&object, &context)
    });
    Ok(verdict(&findings.await?))
}

/// The addresses behind the `kubernetes` Service. Only a warning depends on them, so a failure gives none.
async fn api_servers(client: Client) -> Vec<IpAddr> {
    let slice = Api::<EndpointSlice>::namespaced(client, "default").get("kubernetes").await;
    let endpoints = slice.into_iter().flat_map(|slice| slice.endpoints);
    endpoints.flat_map(|endpoint| endpoint.addresses).filter_map(|address| address.parse().ok()).collect()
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
