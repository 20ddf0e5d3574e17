//! Writes the probe's result. It needs `create` on BgpPeerDiscoveries and `patch` on their status, no more.

use std::{path::Path, time::Duration};

use kube::{
    Api, Client, Config, ResourceExt,
    api::{Patch, PatchParams, PostParams},
    config::Kubeconfig,
};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::bgp::{
    api::{
        BgpPeerDiscovery, BgpPeerDiscoveryKind, BgpPeerDiscoverySpec, BgpPeerDiscoveryStatus, RACK_LABEL,
        labels,
    },
    names::Rack,
};

/// Between attempts. After these, the Job's own retries take over.
const PAUSES: [Duration; 3] = [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(4)];
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(15);

pub async fn connect(kubeconfig: Option<&Path>) -> anyhow::Result<Client> {
    let mut config = match kubeconfig {
        Some(file) => {
            Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &Default::default()).await?
        }
        None => Config::infer().await?,
    };
    config.default_retry = false;
    Ok(config.try_into()?)
}

pub async fn record(
    client: Client,
    namespace: &str,
    rack: &Rack,
    routers: Vec<String>,
) -> anyhow::Result<()> {
    let status = BgpPeerDiscoveryStatus { discovered_peers: routers };
    let mut pauses = PAUSES.into_iter();
    loop {
        let error = match timeout(ATTEMPT_TIMEOUT, write(&client, namespace, rack, &status)).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(kube::Error::Api(refusal))) if matches!(refusal.code, 400 | 401 | 403 | 422) => {
                anyhow::bail!("{}", refusal.message)
            }
            Ok(Err(kube::Error::Api(status))) => anyhow::anyhow!("{} ({})", status.message, status.code),
            Ok(Err(error)) => error.into(),
            Err(_) => anyhow::anyhow!("the API server was silent for {ATTEMPT_TIMEOUT:?}"),
        };
        sleep(pauses.next().ok_or(error)?).await;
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
