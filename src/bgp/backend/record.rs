//! Writes the probe's result. It needs `create` on BgpPeerDiscoveries and `patch` on their status, no more.

use std::time::Duration;

use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::bgp::api::{
    BgpPeerDiscovery, BgpPeerDiscoveryKind, BgpPeerDiscoverySpec, BgpPeerDiscoveryStatus, RACK_LABEL, labels,
    rack::Rack,
};

/// Between attempts. After these, the Job's own retries take over.
const RETRY_DELAYS: [Duration; 3] =
    [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(4)];
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(15);

pub async fn record(
    client: Client,
    namespace: &str,
    rack: &Rack,
    routers: Vec<String>,
) -> anyhow::Result<()> {
    let status = BgpPeerDiscoveryStatus { discovered_peers: routers };
    let mut delays = RETRY_DELAYS.into_iter();
    loop {
        let error = match timeout(ATTEMPT_TIMEOUT, write(&client, namespace, rack, &status)).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(kube::Error::Api(refusal))) if matches!(refusal.code, 400 | 401 | 403 | 422) => {
                anyhow::bail!("{}", refusal.message)
            }
            Ok(Err(error)) => crate::support::kubeconfig::failure(error),
            Err(_) => anyhow::anyhow!("the API server was silent for {ATTEMPT_TIMEOUT:?}"),
        };
        sleep(delays.next().ok_or(error)?).await;
    }
}

async fn write(
    client: &Client,
    namespace: &str,
    rack: &Rack,
    status: &BgpPeerDiscoveryStatus,
) -> kube::Result<()> {
    let mut discovery = BgpPeerDiscoveryKind::new(&rack.stem(), BgpPeerDiscoverySpec {});
    discovery.labels_mut().extend(labels("BgpPeerDiscovery"));
    discovery.labels_mut().insert(RACK_LABEL.to_owned(), rack.to_string());
    match Api::namespaced(client.clone(), namespace).create(&PostParams::default(), &discovery).await {
        Err(kube::Error::Api(taken)) if taken.code == 409 => {}
        created => drop(created?),
    }
    let api = Api::<BgpPeerDiscovery>::namespaced(client.clone(), namespace);
    let patch = Patch::Merge(json!({"status": status}));
    api.patch_status(&rack.stem(), &PatchParams::default(), &patch).await.map(drop)
}
