//! Tells the operator that this agent is still there, so that its last report still counts.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kubecast_actors::{Cache, Context, Controller, Handle, Next, Result, Single, Singleton, Verb};

use super::owner::Request;
use crate::firewall::api::{HEARTBEAT_TIMEOUT_SECONDS, Heartbeat, HeartbeatSpec};

const PERIOD: Duration = Duration::from_secs(HEARTBEAT_TIMEOUT_SECONDS as u64 / 3);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// Whether a reconciler has begun a report that it has not managed to write.
#[derive(Clone, Default)]
pub struct ReportOwed(Arc<AtomicBool>);

impl ReportOwed {
    pub fn begin(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn end(&self) {
        self.0.store(false, Ordering::Relaxed);
    }
}

pub struct Renewer {
    namespace: String,
    node: String,
    owner: Handle<Request>,
    reports: [ReportOwed; 2],
}

pub fn controller(
    namespace: &str,
    node: &str,
    owner: Handle<Request>,
    reports: [ReportOwed; 2],
) -> Controller<Single<Renewer>> {
    Controller::singleton(
        "firewall-heartbeat",
        Renewer { namespace: namespace.to_owned(), node: node.to_owned(), owner, reports },
    )
    // Optional, since upstream's CRDs and those of earlier releases lack the kind.
    .cache(Cache::<Heartbeat>::new().namespaces([namespace]).field("metadata.name", node).optional())
    .permits::<Heartbeat>([Verb::Apply])
    .backoff(Duration::from_secs(1), PERIOD / 2)
}

impl Singleton for Renewer {
    async fn reconcile(&self, cx: &mut Context) -> Result<Next> {
        // Where the role lacks the kind, the cache has said so in the log. Either way, this runs again if that changes.
        if !cx.is_served::<Heartbeat>().unwrap_or(false) {
            return Ok(Next::After(PERIOD));
        }
        // A renewal vouches for the last report, so whatever would correct that must be working.
        cx.call(&self.owner, Request::CurrentRules).await?;
        if self.reports.iter().any(|owed| owed.0.load(Ordering::Relaxed)) {
            return Ok(Next::After(RETRY_INTERVAL));
        }
        let spec = HeartbeatSpec {
            renew_time: Some(Time(Timestamp::now())),
            timeout_seconds: Some(HEARTBEAT_TIMEOUT_SECONDS),
        };
        let mut heartbeat = Heartbeat::new(&self.node, spec);
        heartbeat.metadata.namespace = Some(self.namespace.clone());
        cx.apply(&heartbeat).await?;
        Ok(Next::After(PERIOD))
    }
}
