//! An administrator's mistakes. Each is carried through, and then undone, whatever else is broken meanwhile.

use std::time::{Duration, Instant};

use fastrand::Rng;
use http::Method;
use kube::Result;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{api::*, model::firewall, stage::Stage, user::LIFE};

/// A deletion waits for finalizers, and so for the daemons to get over the other faults.
const TIMEOUT: Duration = Duration::from_mins(5);

/// The CRD's objects go with it.
pub async fn delete_crd(stage: &Stage, outage: Duration, mut random: Rng) {
    let kinds =
        [NODE_STATE, ORDERED_POLICY, NF, ATTACHMENT, ROUTERS, PEER, HOST_ENDPOINT, RMD_STATE, WORKLOAD];
    let (api, kind) = (&stage.api, random.choice(kinds).unwrap());
    let (_turn, name) = (stage.backup_turn.read().await, kind.crd());
    let path = format!("{}/{name}", CRD.path());
    let old =
        insist("the CRD is read", async || api.send(Method::GET, path.clone(), &Value::Null).await).await;
    remove(api, CRD, &name).await;
    sleep(outage).await;
    let new = json!({"metadata": {"annotations": old["metadata"]["annotations"]}, "spec": old["spec"]});
    insist("the CRD is back", async || api.apply(CRD, &name, new.clone()).await).await;
    insist("its kind is served", async || api.list(kind).await).await;
    *stage.upheavals.lock().await += 1;
}

/// Stands in for the controller manager too, which would empty the namespace and then let it go.
pub async fn delete_namespace(stage: &Stage, outage: Duration) {
    let (api, _turn) = (&stage.api, stage.backup_turn.read().await);
    insist("the namespace is deleted", async || api.delete(NAMESPACES, TENANT, Value::Null).await).await;
    for kind in [CONFIG_MAP, DEPLOYMENT, POD, ATTACHMENT, NF, UPF, WORKLOAD] {
        for name in insist("its objects are listed", async || api.list(kind).await).await.keys() {
            remove(api, kind, name).await;
        }
    }
    let (path, emptied) =
        (format!("{}/{TENANT}/finalize", NAMESPACES.path()), json!({"metadata": {"name": TENANT}}));
    wait_for("the namespace is gone", async || {
        let _may_be_gone = api.send(Method::PUT, path.clone(), &emptied).await;
        Ok(api.delete(NAMESPACES, TENANT, Value::Null).await?.then_some(()))
    })
    .await;
    sleep(outage).await;
    insist("the namespace is back", async || api.apply(NAMESPACES, TENANT, Value::Null).await).await;
    *stage.upheavals.lock().await += 1;
}

pub async fn lock_out(stage: &Stage, span: Duration) {
    let mut policy = firewall::locking_out();
    // If a restore brings it back, the user deletes it.
    policy["metadata"]["annotations"][LIFE] = json!("0");
    insist("the policy is made", async || stage.api.apply(POLICY, "lock-out", policy.clone()).await).await;
    sleep(span + Duration::from_secs(5)).await;
    remove(&stage.api, POLICY, "lock-out").await;
}

pub async fn remove(api: &Api, kind: Kind, name: &str) {
    let what = format!("{} {name} is gone", kind.name);
    wait_for(&what, async || Ok(api.delete(kind, name, Value::Null).await?.then_some(()))).await;
}

pub async fn insist<T>(what: &str, request: impl AsyncFn() -> Result<T>) -> T {
    wait_for(what, async || request().await.map(Some)).await
}

async fn wait_for<T>(what: &str, attempt: impl AsyncFn() -> Result<Option<T>>) -> T {
    let began = Instant::now();
    loop {
        match attempt().await {
            Ok(Some(done)) => return done,
            last => assert!(began.elapsed() < TIMEOUT, "waited in vain until {what}: {:?}", last.err()),
        }
        sleep(Duration::from_millis(250)).await;
    }
}
