//! Marks the Heartbeat of an agent that has stopped renewing it.
//!
//! The wait is timed here, so a node's wrong clock does no harm. The mark is stored, so it outlasts a restart of the
//! operator, and renewals need not wake any policy.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use kube::ResourceExt;
use kubecast_actors::{Context, Controller, Key, Next, Reconciler, Result, Verb};

use super::views::{self, PODS_BY_NODE};
use crate::firewall::{
    api::{HEARTBEAT_TIMEOUT_SECONDS, Heartbeat, HeartbeatStatus},
    wire::NodeView,
};

pub struct Heartbeats {
    pub namespace: String,
}

impl Heartbeats {
    /// It runs for Nodes, so that it is not parked where the Heartbeat's CRD is missing.
    pub fn controller(self) -> Controller<Self> {
        let namespace = self.namespace.clone();
        Controller::new("firewall-heartbeats", self)
            .cache(views::nodes())
            .cache(views::heartbeats(&namespace))
            .cache(views::agent_pods(&namespace).optional())
            // Finds the Heartbeat of a node that went while no operator ran.
            .watches(|heartbeat: &Heartbeat| [Key::new(&heartbeat.name_any())])
            .permits::<Heartbeat>([Verb::PatchStatus, Verb::Delete])
            .sharded()
    }

    fn expiry(&self, cx: &mut Context) -> Result<Expiry> {
        let Some(heartbeat) = cx.get_in::<Heartbeat>(&self.namespace, cx.key().name())? else {
            return Ok(Expiry::NotYet(Next::Idle));
        };
        let version = (heartbeat.uid(), heartbeat.metadata.generation);
        let last = cx.state::<Option<Renewal>>();
        last.take_if(|last| last.version != version);
        let waited = last.get_or_insert(Renewal { version, seen: Instant::now() }).seen.elapsed();
        let timeout =
            Duration::from_secs(heartbeat.spec.timeout_seconds.unwrap_or(HEARTBEAT_TIMEOUT_SECONDS).into());
        Ok(match timeout.checked_sub(waited) {
            Some(left) if !heartbeat.is_silent() => Expiry::NotYet(Next::After(left)),
            _ => Expiry::Expired(heartbeat),
        })
    }
}

struct Renewal {
    /// The Heartbeat's UID and generation.
    version: (Option<String>, Option<i64>),
    seen: Instant,
}

enum Expiry {
    NotYet(Next),
    Expired(Arc<Heartbeat>),
}

impl Reconciler for Heartbeats {
    type Resource = NodeView;

    async fn reconcile(&self, _: &NodeView, cx: &mut Context) -> Result<Next> {
        let heartbeat = match self.expiry(cx)? {
            Expiry::NotYet(next) => return Ok(next),
            Expiry::Expired(heartbeat) => heartbeat,
        };
        // A ready agent that started after the last renewal is from a release that has no heartbeats. Both times are
        // by the node's clock.
        let (pods, _) = cx.lookup(&PODS_BY_NODE, cx.key().name()).partial();
        if pods.iter().any(|pod| pod.is_ready() && pod.status.start_time > heartbeat.spec.renew_time) {
            cx.delete(&*heartbeat).await?;
        } else {
            cx.set_status_of(
                &*heartbeat,
                &HeartbeatStatus { expired_generation: heartbeat.metadata.generation },
            )
            .await?;
        }
        Ok(Next::Idle)
    }

    /// An agent can outlive its Node, and would only make its Heartbeat again. So that goes once it has timed out.
    async fn gone(&self, key: &Key, _: Option<&NodeView>, cx: &mut Context) -> Result<Next> {
        if cx.get::<NodeView>(key.name())?.is_some() {
            return Ok(Next::Idle);
        }
        match self.expiry(cx)? {
            Expiry::NotYet(next) => Ok(next),
            Expiry::Expired(heartbeat) => cx.delete(&*heartbeat).await.map(|_| Next::Idle),
        }
    }
}
