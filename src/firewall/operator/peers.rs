//! Publishes the addresses of the nodes that rules name as peers, so that no agent has to watch all Nodes.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use kube::ResourceExt;
use kubecast_actors::{Cache, Context, Controller, Next, Result, Single, Singleton, Verb};
use serde_json::json;

use super::{
    slices::{self, Write},
    views,
};
use crate::firewall::{
    api::AddressSlice,
    model::NodeSelector,
    wire::{NodeView, StoredPolicy},
};

/// Each write goes to every agent, so a large cluster takes nodes that join together in batches.
const PAUSE_PER_NODE: Duration = Duration::from_micros(100);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

/// One selector's slices, by index.
type Slices<'a> = BTreeMap<u32, &'a AddressSlice>;

pub struct Peers {
    pub namespace: String,
}

impl Peers {
    pub fn controller(self) -> Controller<Single<Self>> {
        let generations = |policy: &StoredPolicy| {
            (policy.metadata.generation, policy.status.stable.as_ref().map(|it| it.generation))
        };
        let node_changed = |old: &NodeView, new: &NodeView| {
            old.labels() != new.labels() || old.addresses().ne(new.addresses())
        };
        let published = Cache::<AddressSlice>::new().namespaces([&self.namespace]).keep_decoded().optional();
        Controller::singleton("firewall-peers", self)
            .cache(views::ordered_policies().filter(move |old, new| generations(old) != generations(new)))
            .cache(views::nodes().filter(node_changed))
            .cache(published)
            .permits::<AddressSlice>([Verb::Create, Verb::Patch, Verb::Delete])
            .backoff(Duration::from_millis(50), LONGEST_RETRY)
    }

    async fn publish(
        &self,
        (text, selector): (&str, &NodeSelector),
        nodes: &[Arc<NodeView>],
        existing: &Slices<'_>,
        cx: &Context,
    ) -> Result<()> {
        let wanted =
            nodes.iter().filter(|node| selector.matches(node.labels())).flat_map(|node| node.addresses());
        let specs = existing.iter().map(|(index, slice)| (*index, &slice.spec)).collect();
        let writes = slices::plan(text, wanted.collect(), &specs);
        for write in writes {
            match write {
                Write::Put(spec) if existing.contains_key(&spec.index) => {
                    let patch = json!({ "spec": { "count": spec.count, "addresses": spec.addresses } });
                    cx.merge_patch(existing[&spec.index], &patch).await?;
                }
                Write::Put(spec) => {
                    let mut slice = AddressSlice::new(&slices::name(text, spec.index), spec);
                    slice.metadata.namespace = Some(self.namespace.clone());
                    cx.create(&slice).await?;
                }
                Write::Delete(index) => cx.delete(existing[&index]).await?,
            }
        }
        Ok(())
    }
}

impl Singleton for Peers {
    async fn reconcile(&self, cx: &mut Context) -> Result<Next> {
        // The cache has logged a missing CRD or permission, and this runs again if that changes.
        if !cx.is_served::<StoredPolicy>().unwrap_or(false) {
            return Ok(Next::Idle);
        }
        let (policies, unreadable) = cx.list::<StoredPolicy>().partial();
        let versions =
            policies.iter().flat_map(|policy| [Some(policy.current()), policy.stable()]).flatten().flatten();
        let selectors: BTreeMap<_, _> = versions.flat_map(|version| &version.node_peers).collect();

        let published = cx.list::<AddressSlice>().complete()?;
        let (mut used, mut unused, mut results) = (BTreeMap::<_, Slices>::new(), Vec::new(), Vec::new());
        for slice in &published {
            let (selector, index) = (&slice.spec.selector, slice.spec.index);
            if slice.name_any() != slices::name(selector, index) {
                // The operator did not write this, and it may have the name of a slice that is needed.
                results.push(cx.delete(&**slice).await);
            } else if selectors.contains_key(selector) {
                used.entry(selector).or_default().insert(index, slice);
            } else if unreadable.is_empty() {
                unused.push(&**slice);
            }
        }
        if !selectors.is_empty() {
            let nodes = cx.list::<NodeView>().complete()?;
            cx.debounce(PAUSE_PER_NODE.mul_f64(nodes.len() as f64));
            for (text, selector) in selectors {
                let existing = used.remove(text).unwrap_or_default();
                results.push(self.publish((text, selector), &nodes, &existing, cx).await);
            }
        }
        for slice in unused {
            results.push(cx.delete(slice).await);
        }
        results.into_iter().collect::<Result<()>>().map(|()| Next::Idle)
    }
}
