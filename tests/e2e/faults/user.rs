//! Everyone but kubecast who writes to the cluster: its users, a vandal, and the garbage collector.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use kube::Result;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::{
    api::*,
    script::{Input, Inputs},
};

/// The annotation that has an object's [`Input::life`].
pub const LIFE: &str = "test/life";

/// Keeps the API server in step with the script, through outages.
#[derive(Default)]
pub struct User {
    /// What may exist. The object is null where a write's outcome is unknown.
    written: Inputs,
    /// Every kind that has been written.
    kinds: BTreeSet<Kind>,
    /// The upheavals that `written` takes account of.
    upheavals: usize,
}

impl User {
    /// Does what can be done now, and returns what has yet to go.
    pub async fn catch_up(
        &mut self,
        api: &Api,
        wanted: &Inputs,
        upheavals: &Mutex<usize>,
    ) -> Result<Vec<(Kind, String)>> {
        let upheavals = upheavals.lock().await;
        if self.upheavals != *upheavals {
            self.written = self.survey(api).await?;
            self.upheavals = *upheavals;
        }
        let mut leaving = Vec::new();
        for (key, old) in self.written.clone() {
            if wanted.get(&key).is_some_and(|new| new.life == old.life) {
                continue;
            }
            if api.delete(key.0, &key.1, Value::Null).await? {
                self.written.remove(&key);
            } else {
                leaving.push(key);
            }
        }
        // A new pod could join such a network, and keep it for ever.
        let network_is_leaving = leaving.iter().any(|(kind, _)| matches!(*kind, NETWORK | PROVIDER_NETWORK));
        for (key, input) in wanted {
            let must_wait = leaving.contains(key) || (key.0 == POD && network_is_leaving);
            if !must_wait && self.written.get(key) != Some(input) {
                self.written.insert(key.clone(), Input { life: input.life, object: Value::Null });
                self.kinds.insert(key.0);
                let mut object = input.object.clone();
                object["metadata"]["annotations"][LIFE] = input.life.to_string().into();
                api.apply(key.0, &key.1, object).await?;
                self.written.insert(key.clone(), input.clone());
            }
        }
        Ok(leaving)
    }

    /// Finds out which of the user's objects exist.
    async fn survey(&self, api: &Api) -> Result<Inputs> {
        let mut found = Inputs::new();
        for kind in &self.kinds {
            for (name, object) in api.list(*kind).await? {
                if let Ok(life) = text(&object["metadata"]["annotations"][LIFE]).parse() {
                    found.insert((*kind, name), Input { life, object: Value::Null });
                }
            }
        }
        Ok(found)
    }
}

/// Deletes something that a controller made and must make again.
pub async fn vandalize(api: &Api, mut random: Rng) -> Result<()> {
    let kinds = [CONFIG_MAP, DAEMON_SET, DEPLOYMENT, HOST_ENDPOINT, JOB, PEER, RACKS, RMD_STATE];
    let kind = random.choice(kinds).unwrap();
    match random.choice(api.list(kind).await?.into_keys()) {
        Some(name) => api.delete(kind, &name, Value::Null).await.map(drop),
        None => Ok(()),
    }
}

/// Stands in for the controller manager. It spares firewall NodeStates, which the operator must delete itself.
pub async fn collect_garbage(api: &Api) -> Result<()> {
    // Children first: an owner that a later list lacks is then really gone.
    let mut children = BTreeMap::new();
    for kind in [CONFIG_MAP, DEPLOYMENT, HOST_ENDPOINT, RMD_STATE] {
        children.insert(kind, api.list(kind).await?);
    }
    let mut owners = BTreeSet::new();
    for kind in [NF, UPF, NODE, RMD_CONFIG] {
        owners.extend(api.list(kind).await?.values().map(|it| text(&it["metadata"]["uid"]).to_owned()));
    }
    for (kind, objects) in children {
        for (name, child) in objects {
            let metadata = &child["metadata"];
            let theirs = Vec::from_iter(items(&metadata["ownerReferences"]).map(|owner| text(&owner["uid"])));
            if !theirs.is_empty() && !theirs.iter().any(|uid| owners.contains(*uid)) {
                let unchanged =
                    json!({"uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"]});
                api.delete(kind, &name, unchanged).await?;
            }
        }
    }
    Ok(())
}
