//! Copies ConfigMaps to other clusters. Each Secret in the namespace `clusters` is a cluster, with its `kubeconfig`.
//! A `Replica` names one, and the ConfigMap of the Replica's own name and namespace is then kept the same there.
//! Pass `crd` or `rbac` to print what to install.

use k8s_openapi::{
    api::core::v1::{ConfigMap, Secret},
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::{CustomResource, CustomResourceExt, ResourceExt};
use kubecast_actors::{
    Cache, Cleanup, Clusters, Context, Controller, Error, Key, Manager, Next, Objects, Reconciler, Result,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Marks a copy with its Replica's UID. An owner reference cannot lead to another cluster.
const OWNER: &str = "example.com/replica";

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Replica", namespaced, status = "ReplicaStatus")]
pub struct ReplicaSpec {
    /// It cannot change, or the old copy would be left behind.
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf"}]))]
    pub cluster: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct ReplicaStatus {
    pub conditions: Vec<Condition>,
}

/// Keeps the set of clusters in step with the Secrets.
struct Members(Clusters);

impl Reconciler for Members {
    type Resource = Secret;

    async fn reconcile(&self, secret: &Secret, cx: &mut Context) -> Result<Next> {
        let kubeconfig = secret.data.as_ref().and_then(|data| data.get("kubeconfig"));
        let kubeconfig = kubeconfig.ok_or_else(|| Error::terminal("it has no key kubeconfig"))?;
        self.0.insert_kubeconfig(cx.key().name(), &kubeconfig.0)?;
        Ok(Next::Idle)
    }

    async fn gone(&self, key: &Key, _: Option<&Secret>, _: &mut Context) -> Result<Next> {
        self.0.remove(key.name());
        Ok(Next::Idle)
    }
}

struct Replicas(Clusters);

impl Replicas {
    /// This fails at once while the cluster is unknown or down, and the Replica runs again when it is there.
    async fn copies<'a>(&self, replica: &Replica, cx: &'a Context) -> Result<Objects<'a, ConfigMap>> {
        let cluster = cx.cluster(&self.0, &replica.spec.cluster).await;
        let cluster = cluster.map_err(|error| error.reason("ClusterUnavailable"))?;
        Ok(cluster.objects().namespace(&replica.namespace().unwrap_or_default()))
    }
}

fn is_copy_for(replica: &Replica, map: &ConfigMap) -> bool {
    map.labels().get(OWNER) == replica.metadata.uid.as_ref()
}

impl Reconciler for Replicas {
    type Resource = Replica;
    const FINALIZER: Option<&str> = Some("example.com/replica");

    async fn reconcile(&self, replica: &Replica, cx: &mut Context) -> Result<Next> {
        let name = replica.name_any();
        // Both reads subscribe, so these errors need no retry.
        let missing = || Error::terminal(format!("there is no ConfigMap {name}")).reason("NoOriginal");
        let original = cx.get::<ConfigMap>(&name)?.ok_or_else(missing)?;
        let copies = self.copies(replica, cx).await?;
        if copies.get(&name).await?.is_some_and(|found| !is_copy_for(replica, &found)) {
            return Err(Error::terminal(format!("that cluster has its own {name}")).reason("NameTaken"));
        }

        let mut copy = ConfigMap { metadata: Default::default(), ..ConfigMap::clone(&original) };
        copy.metadata.name = Some(name);
        copy.labels_mut().insert(OWNER.into(), replica.uid().unwrap_or_default());
        copies.apply(&copy).await?; // no request if nothing differs
        Ok(Next::Idle)
    }

    async fn finalize(&self, replica: &Replica, cx: &mut Context) -> Result<Cleanup> {
        let copies = self.copies(replica, cx).await?;
        if let Some(copy) = copies.get(cx.key().name()).await?.filter(|found| is_copy_for(replica, found)) {
            copies.delete(&copy).await?;
        }
        Ok(Cleanup::Done)
    }
}

pub fn manager() -> Manager {
    let clusters = Clusters::new();
    let secrets = Cache::<Secret>::new().namespaces(["clusters"]);
    Manager::new()
        .controller(Controller::new("members", Members(clusters.clone())).cache(secrets).on_every_replica())
        .controller(Controller::new("replicas", Replicas(clusters)).reads::<ConfigMap>().reports_ready())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_env_filter("info,ractor=off").init();
    match std::env::args().nth(1).as_deref() {
        Some("crd") => println!("{:#}", serde_json::json!(Replica::crd())),
        Some("rbac") => println!("{:#}", manager().rbac().manifests("default", "replicator")),
        _ => manager().run().await?,
    }
    Ok(())
}
