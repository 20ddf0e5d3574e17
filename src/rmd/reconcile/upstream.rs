//! Notices rmd-operator. Its lock is a ConfigMap that its pod owns, so our Lease does not keep it out.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, core::PartialObjectMeta};
use kubecast_actors::{Cache, Context, Result};

use crate::rmd::{LEASE, api::READY};

const REASON: &str = "UpstreamRunning";

type Lock = PartialObjectMeta<ConfigMap>;

#[derive(Default)]
struct Announced(bool);

/// Optional, so that the controllers still work under a role that does not allow it.
pub fn lock(namespace: &str) -> Cache<Lock> {
    Cache::new().namespaces([namespace]).field("metadata.name", LEASE).optional()
}

/// Says so on this run's object if it is. The object runs again when the lock goes.
pub async fn is_running(namespace: &str, cx: &mut Context) -> Result<bool> {
    let Ok(Some(lock)) = cx.get_in::<Lock>(namespace, LEASE) else {
        cx.state::<Announced>().0 = false;
        return Ok(false);
    };
    // Only once: its status writes drop our condition, and each of ours would set off another.
    if !cx.state::<Announced>().0 {
        let pod = lock.owner_references().first().map_or("unknown", |owner| &owner.name);
        let message = format!(
            "rmd-operator (pod {pod}) holds ConfigMap {namespace}/{LEASE}, and kubecast waits until that is gone"
        );
        cx.warn(REASON, &message);
        cx.set_condition(cx.condition(READY, false, REASON, message)).await?;
        cx.state::<Announced>().0 = true;
    }
    Ok(true)
}
