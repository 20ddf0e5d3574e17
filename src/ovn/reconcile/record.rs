//! What each node's agent has been told, kept where every replica can read it.
//!
//! It is a Lease in the operator's namespace, which is never renewed. The leader learns from it whether a network has
//! reached its nodes, and the replica that an agent comes back to learns what it must take back.

use std::collections::BTreeMap;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::ResourceExt;
use kube::core::{Expression, ObjectMeta};
use kubecast_actors::{Cache, Context, Index, Unknown};
use ring::digest::{SHA256, digest};
use serde_json::json;

use crate::ovn::api::uplink::{Uplink, Uplinks};

const LABEL: &str = "kubecast.io/nfn-agent";
const ANNOTATION: &str = "kubecast.io/uplinks";

const BY_UPLINK: Index<Lease> = Index::new("ovn-uplink", |record| {
    uplinks_in(record).iter().map(|(network, uplink)| index_key(network, uplink)).collect()
});

fn index_key(network: &str, uplink: &Uplink) -> String {
    json!([network, uplink]).to_string()
}

/// A damaged record counts as empty, and is written again.
fn uplinks_in(record: &Lease) -> Uplinks {
    record.annotations().get(ANNOTATION).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

fn holder(record: &Lease) -> Option<String> {
    record.spec.as_ref()?.holder_identity.clone()
}

/// A node's name may already be as long as a name can be.
fn name(node: &str) -> String {
    let hash = digest(&SHA256, node.as_bytes());
    format!("nfn-agent-{:016x}", hash.as_ref()[..8].iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
}

#[derive(Clone)]
pub struct Records {
    pub namespace: String,
}

impl Records {
    pub(super) fn cache(&self) -> Cache<Lease> {
        Cache::new()
            .namespaces([&self.namespace])
            .labels(Expression::Exists(LABEL.into()).into())
            .index(&BY_UPLINK)
    }

    pub(super) fn of(&self, node: &str, cx: &Context) -> Result<Uplinks, Unknown> {
        Ok(cx.get_in(&self.namespace, &name(node))?.map(|record| uplinks_in(&record)).unwrap_or_default())
    }

    /// The nodes whose agents have ever subscribed.
    pub(super) fn nodes(&self, cx: &Context) -> Result<Vec<String>, Unknown> {
        Ok(cx.list().complete()?.iter().filter_map(|record| holder(record)).collect())
    }

    pub(super) fn told_of(
        &self,
        network: &str,
        uplink: &Uplink,
        cx: &Context,
    ) -> Result<Vec<String>, Unknown> {
        let records = cx.lookup(&BY_UPLINK, &index_key(network, uplink)).complete()?;
        Ok(records.iter().filter_map(|record| holder(record)).collect())
    }

    pub(super) fn record(&self, node: &str, uplinks: &Uplinks) -> Lease {
        let metadata = ObjectMeta {
            name: Some(name(node)),
            namespace: Some(self.namespace.clone()),
            labels: Some(BTreeMap::from([(LABEL.into(), "true".into())])),
            annotations: Some(BTreeMap::from([(ANNOTATION.into(), json!(uplinks).to_string())])),
            ..ObjectMeta::default()
        };
        Lease {
            metadata,
            spec: Some(LeaseSpec { holder_identity: Some(node.into()), ..LeaseSpec::default() }),
        }
    }
}
