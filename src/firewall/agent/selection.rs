//! Finds out whether a node that has lost its NodeState should lose its rules too.
//!
//! An operator deletes a NodeState in the same way as a person, or the garbage collector, or the deletion of a Node or
//! a CRD. So the agent asks the API server what the operator would ask.

use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, ResourceExt, api::ListParams, core::PartialObjectMeta};

use crate::firewall::{
    api::{CONFIG_NAME, Config, Firewall},
    model::{Labels, NodeRules, Policy},
};

/// Policies can be large, and every node may ask at once.
const PAGE_SIZE: u32 = 20;

/// The name of a policy that still wants rules on this node, whose rules are now `rules`, if known.
pub async fn standing_policy(
    client: &Client,
    namespace: &str,
    node: &str,
    rules: Option<&NodeRules>,
) -> kube::Result<Option<String>> {
    let node: Option<PartialObjectMeta<Node>> =
        if_allowed(Api::<Node>::all(client.clone()).get_metadata(node).await)?;
    let labels = node.as_ref().map(ResourceExt::labels);
    let config = if_allowed(Api::<Config>::namespaced(client.clone(), namespace).get(CONFIG_NAME).await)?;
    if config.is_some_and(|config| removes_agent(&config, labels)) {
        return Ok(None);
    }
    // Upstream's operator does not say which policy a rule is from.
    let in_force = rules.filter(|it| it.all().all(|rule| rule.policy.is_some())).map(NodeRules::policies);
    let stands = |firewall: &&Firewall| {
        let policy = Policy::read(firewall);
        firewall.metadata.deletion_timestamp.is_none()
            && match labels.filter(|_| policy.selector.is_some()) {
                Some(labels) => policy.selects(labels),
                // With no Node or no valid selector, a policy stays where it was.
                None => in_force.as_ref().is_none_or(|names| names.contains(&policy.name)),
            }
    };
    let (policies, mut page) = (Api::<Firewall>::all(client.clone()), ListParams::default().limit(PAGE_SIZE));
    loop {
        let Some(list) = found(policies.list(&page).await)? else { return Ok(None) };
        if let Some(policy) = list.items.iter().find(stands) {
            return Ok(Some(policy.name_any()));
        }
        page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            return Ok(None);
        }
    }
}

/// Whether the firewall is being uninstalled, from the cluster or from this node.
pub fn removes_agent(config: &Config, labels: Option<&Labels>) -> bool {
    let is_left_out =
        |labels: &Labels| config.spec.node_selector.iter().any(|(key, value)| labels.get(key) != Some(value));
    config.metadata.deletion_timestamp.is_some() || labels.is_some_and(is_left_out)
}

/// The same, and `None` if the role forbids the read. Either way the policies alone decide.
fn if_allowed<T>(answer: kube::Result<T>) -> kube::Result<Option<T>> {
    match answer {
        Err(kube::Error::Api(status)) if status.code == 403 => Ok(None),
        answer => found(answer),
    }
}

/// `None` if the object or its kind does not exist.
fn found<T>(answer: kube::Result<T>) -> kube::Result<Option<T>> {
    match answer {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        answer => answer.map(Some),
    }
}
