//! The admission webhook: gathers an object's context from the caches, and has the object checked in it.

use std::{collections::HashMap, fmt::Debug, net::IpAddr, sync::Arc, time::Duration};

use k8s_openapi::{Resource as _, api::discovery::v1::EndpointSlice};
use kube::{Api, Client, ResourceExt, api::ListParams, core::ObjectMeta};
use kubecast_actors::{Cache, Error, Manager, Reader, Result, Review, Verdict, Webhook};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::sync::Semaphore;

use super::views::{self, CachedPolicy};
use crate::firewall::{
    admission::{self, Findings, Object},
    api::{AddressSet, Config, Firewall, MODE_ANNOTATION, NodePolicy},
    merge::{Fleet, FleetNode},
    model::FieldError,
    wire::{NodeView, StoredPolicy, StoredSet},
};

/// The webhook's name in its configuration, as upstream has it.
pub const NAME: &str = "vingressnodefirewall.kb.io";
/// A second entry for the same server, so that kubecast's own kinds can have another failure policy.
pub const ORDERED_NAME: &str = "policies.kubecast.io";
/// Likewise its path, which serves all three kinds.
const PATH: &str = "/validate-ingressnodefirewall-openshift-io-v1alpha1-ingressnodefirewall";

/// The API server cuts each warning short once they have 4,096 characters in all.
const MAX_WARNING_BYTES: usize = 4_000;

/// Policies are listed live, by their metadata, while there are at most this many, of at most this many bytes. Beyond
/// that it would take the API server too long, and the cache has to do.
const MAX_LISTED: (usize, usize) = (200, 4 << 20);
/// The most objects that one review fetches because a cache lags.
const MAX_FETCHED: usize = 16;

/// How often a replica reads the policies and sets that have arrived, so that no review has to.
const WARM_INTERVAL: Duration = Duration::from_secs(2);

/// A review of a large object takes tens of megabytes, so only so many run at once.
static TURNS: Semaphore = Semaphore::const_new(2);

#[derive(Clone)]
struct Caches {
    policies: Reader<CachedPolicy>,
    ordered: Reader<StoredPolicy>,
    sets: Reader<StoredSet>,
    nodes: Reader<NodeView>,
    config: Reader<Config>,
    api_servers: Reader<EndpointSlice>,
}

/// Adds the route to `webhook`, and that to `manager`.
pub fn register(manager: Manager, webhook: Webhook, namespace: &str) -> Manager {
    let caches = Caches {
        policies: Reader::new(views::policies()),
        ordered: Reader::new(views::ordered_policies()),
        sets: Reader::new(Cache::new().keep_decoded().optional()),
        nodes: Reader::new(views::nodes()),
        config: Reader::new(views::config(namespace).optional()),
        api_servers: Reader::new(
            Cache::new().namespaces(["default"]).field("metadata.name", "kubernetes").optional(),
        ),
    };
    let warmed = caches.clone();
    manager
        .reader(&caches.policies)
        .reader(&caches.ordered)
        .reader(&caches.sets)
        .reader(&caches.nodes)
        .reader(&caches.config)
        .reader(&caches.api_servers)
        .task("firewall-webhook", move || warmed.clone().warm())
        .webhook(webhook.validate(PATH, move |review| caches.clone().validate(review)))
}

/// An object of any of the kinds.
#[derive(Default, kube::Resource, Serialize, Deserialize)]
#[resource(inherit = Firewall)]
#[serde(default)]
struct Submitted {
    kind: String,
    metadata: ObjectMeta,
    spec: Option<Box<RawValue>>,
}

impl Submitted {
    fn spec(&self) -> Option<&str> {
        self.spec.as_deref().map(RawValue::get)
    }

    /// With this text for its spec.
    fn read(&self, spec: Option<&str>) -> Result<Object, FieldError> {
        fn decode<T: DeserializeOwned + Default>(spec: Option<&str>) -> Result<T, FieldError> {
            let Some(spec) = spec else { return Ok(T::default()) };
            serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(spec)).map_err(|error| {
                // The value can be megabytes long, and the position is in a text that the user has not seen.
                let message = error.inner().to_string();
                let message = message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
                let reason = message.rfind(", expected ").map_or(message, |at| &message[at + 2..]);
                FieldError::new(format!("spec.{}", error.path()).trim_end_matches('.'), (), reason)
            })
        }
        let metadata = self.metadata.clone();
        Ok(match &*self.kind {
            NodePolicy::KIND => {
                Object::Ordered(NodePolicy { metadata, spec: decode(spec)?, status: None }.into())
            }
            AddressSet::KIND => {
                Object::Set(AddressSet { metadata, spec: decode(spec)?, status: None }.into())
            }
            _ => Object::Firewall(Firewall { metadata, spec: decode(spec)?, status: None }.into()),
        })
    }
}

impl Caches {
    async fn warm(self) -> Result<()> {
        loop {
            let caches = self.clone();
            tokio::task::spawn_blocking(move || drop((caches.policies.list(), caches.sets.list()))).await?;
            tokio::time::sleep(WARM_INTERVAL).await;
        }
    }

    async fn validate(self, review: Review<Submitted>) -> Result<Verdict> {
        let Review { object, old, is_deletion, client, .. } = review;
        if is_deletion {
            return if object.kind == AddressSet::KIND {
                self.delete_set(&object.name_any(), &client).await
            } else {
                Ok(Verdict::allow())
            };
        }
        let same_spec = old.as_ref().filter(|old| old.spec() == object.spec());
        if let Some(findings) = same_spec
            .and_then(|old| admission::review_metadata(&object.read(None).ok()?, &old.read(None).ok()?))
        {
            return Ok(verdict(&findings));
        }

        let turn = TURNS.acquire().await?;
        let object = match object.read(object.spec()) {
            Ok(object) => object,
            Err(error) => return Ok(verdict(&vec![error].into())),
        };
        let (fleet, api_servers) = (self.fleet(&object, &client).await?, self.api_servers());
        let findings = tokio::task::spawn_blocking(move || {
            // Held here, since this goes on even if the API server hangs up.
            let _turn = turn;
            let old = old.and_then(|old| old.read(old.spec()).ok());
            admission::review(&object, old.as_ref(), fleet, api_servers)
        });
        Ok(verdict(&findings.await?))
    }

    /// An IngressNodeFirewall does not wait for the other kinds, which the operator may have no right to read.
    async fn fleet(&self, object: &Object, client: &Client) -> Result<Fleet> {
        let caches = self.clone();
        let cached =
            move || (caches.policies.list(), caches.ordered.list(), caches.sets.list(), caches.nodes.list());
        let (policies, ordered, sets, nodes) = tokio::task::spawn_blocking(cached).await?;
        let nodes = nodes.complete().map_err(|error| Error::from(error).context("listing nodes"))?;
        let (policies, ordered) = if let Object::Firewall(_) = object {
            (caught_up(policies.partial().0, |it| it.policy().weight(), client).await?, ordered.partial().0)
        } else {
            (policies.partial().0, caught_up(ordered.complete()?, ordered_size, client).await?)
        };
        let listed = |set: &StoredSet| Some((set.name_any(), set.listed.clone().ok()?));
        let is_live = |metadata: &ObjectMeta| metadata.deletion_timestamp.is_none();
        let mut fleet = Fleet {
            policies: policies
                .iter()
                .filter(|it| is_live(&it.metadata))
                .map(|it| it.policy().clone())
                .collect(),
            ordered: ordered
                .iter()
                .filter(|it| is_live(&it.metadata))
                .filter_map(|it| it.current().clone().ok())
                .collect(),
            sets: sets.partial().0.iter().filter_map(|set| listed(set)).collect(),
            nodes: nodes.iter().map(|node| (node.name_any(), FleetNode::from(&**node).into())).collect(),
            filter_other_protocols: self
                .config
                .list()
                .partial()
                .0
                .iter()
                .any(|it| it.spec.filter_other_protocols == Some(true)),
        };
        // One `kubectl apply` often creates a set, and at once a policy that uses it.
        for name in object
            .sets()
            .into_iter()
            .filter(|name| !fleet.sets.contains_key(name))
            .take(MAX_FETCHED)
            .collect::<Vec<_>>()
        {
            let set = fetch::<StoredSet>(client, &name).await?;
            fleet.sets.extend(set.as_ref().and_then(listed));
        }
        Ok(fleet)
    }

    /// The addresses behind the `kubernetes` Service. Only warnings depend on them, so a failure gives none.
    fn api_servers(&self) -> Vec<IpAddr> {
        let (slices, _) = self.api_servers.list().partial();
        let endpoints = slices.iter().flat_map(|slice| &slice.endpoints);
        endpoints
            .flat_map(|endpoint| &endpoint.addresses)
            .filter_map(|address| address.parse().ok())
            .collect()
    }

    async fn delete_set(&self, name: &str, client: &Client) -> Result<Verdict> {
        // During a rollout, some nodes still have the stable generation.
        let uses_it = |policy: &StoredPolicy| {
            let went_to_all = policy.current().as_ref().is_ok_and(|it| it.rollout.is_none());
            let stable = policy.stable().filter(|_| !went_to_all);
            let mut versions = [Some(policy.current()), stable].into_iter().flatten().flatten();
            !policy.is_deleted() && versions.any(|version| version.sets().any(|set| set == name))
        };
        let policies = caught_up(self.ordered.list().complete()?, ordered_size, client).await?;
        for user in policies.iter().filter(|policy| uses_it(policy)).map(|policy| policy.name_any()) {
            // The cache can lag behind the edit or deletion that has just freed the set.
            if fetch::<StoredPolicy>(client, &user).await?.is_some_and(|live| uses_it(&live)) {
                let reason = format!(
                    "NodeFirewallPolicy {user} uses this set; change or delete that policy first, and let its rollout end"
                );
                return Ok(Verdict::allow().forbidden("metadata.name", reason));
            }
        }
        Ok(Verdict::allow())
    }
}

/// One object as it is now. This is a list, since the role of a cache has no `get`.
async fn fetch<K: kubecast_actors::Object + Clone + Debug>(
    client: &Client,
    name: &str,
) -> kube::Result<Option<K>> {
    let by_name = ListParams::default().fields(&format!("metadata.name={name}"));
    Ok(Api::all(client.clone()).list(&by_name).await?.items.pop())
}

fn ordered_size(policy: &StoredPolicy) -> usize {
    policy.current().as_ref().map_or(0, |it| it.spec.get().len())
}

/// The policies as they are now, where that is cheap to find out: one `kubectl apply` can create two that conflict.
async fn caught_up<K>(cached: Vec<Arc<K>>, size: fn(&K) -> usize, client: &Client) -> Result<Vec<Arc<K>>>
where
    K: kubecast_actors::Object + Clone + Debug,
{
    if cached.len() > MAX_LISTED.0 || cached.iter().map(|it| size(it)).sum::<usize>() > MAX_LISTED.1 {
        return Ok(cached);
    }
    let version = |it: &ObjectMeta| {
        (
            it.uid.clone(),
            it.generation,
            it.annotations.as_ref().and_then(|all| all.get(MODE_ANNOTATION).cloned()),
        )
    };
    let api = Api::<K>::all(client.clone());
    let failed = |error| Error::from(error).context("listing the other policies");
    let mut cached: HashMap<_, _> = cached.into_iter().map(|it| (it.name_any(), it)).collect();
    let (mut current, mut fetched) = (Vec::new(), 0);
    for live in api.list_metadata(&ListParams::default()).await.map_err(failed)? {
        let known = cached.remove(&live.name_any());
        if fetched == MAX_FETCHED
            || known.as_ref().is_some_and(|it| version(it.meta()) == version(&live.metadata))
        {
            current.extend(known);
        } else {
            fetched += 1;
            current.extend(fetch(client, &live.name_any()).await.map_err(failed)?.map(Arc::new));
        }
    }
    Ok(current)
}

fn verdict(findings: &Findings) -> Verdict {
    let verdict = findings
        .errors
        .iter()
        .fold(Verdict::allow(), |verdict, error| verdict.invalid(&error.field, error.detail()));
    let mut verdict = findings
        .forbidden
        .iter()
        .fold(verdict, |verdict, error| verdict.forbidden(&error.field, error.detail()));
    let (mut bytes, mut left_out) = (0, 0);
    for warning in findings.warnings().map(ToString::to_string) {
        if bytes + warning.len() > MAX_WARNING_BYTES {
            left_out += 1;
        } else {
            bytes += warning.len();
            verdict = verdict.warn(warning);
        }
    }
    if left_out == 0 {
        verdict
    } else {
        verdict.warn(format_args!("and {left_out} more; `kubecast firewall check` lists them all"))
    }
}
