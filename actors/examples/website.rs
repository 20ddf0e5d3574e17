//! A complete operator: each `Website` gets a ConfigMap with its page, a status, and a line in its namespace's
//! `directory` ConfigMap that a finalizer takes out again. Pass `crd` or `rbac` to print what to install.

use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::Condition};
use kube::{CustomResource, CustomResourceExt, ResourceExt};
use kubecast_actors::{Cleanup, Context, Controller, Manager, Next, Reconciler, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, schemars::JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Website", namespaced, status = "WebsiteStatus")]
pub struct WebsiteSpec {
    pub title: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, schemars::JsonSchema)]
pub struct WebsiteStatus {
    pub conditions: Vec<Condition>,
}

struct Websites;

impl Reconciler for Websites {
    type Resource = Website;
    const FINALIZER: Option<&str> = Some("example.com/directory");

    async fn reconcile(&self, site: &Website, cx: &mut Context) -> Result<Next> {
        let mut page = ConfigMap::default();
        page.metadata.name = Some(format!("{}-page", site.name_any()));
        page.data = Some([("index.txt".into(), format!("Welcome to {}", site.spec.title))].into());
        cx.apply_owned(&page).await?; // no request if nothing differs

        // The read subscribes, so creating the directory later runs this again.
        let Some(directory) = cx.get::<ConfigMap>("directory")? else {
            cx.set_condition(cx.condition("Listed", false, "NoDirectory", "create ConfigMap directory"))
                .await?;
            return Ok(Next::Idle);
        };
        cx.merge_patch(&*directory, &json!({"data": {site.name_any(): site.spec.title}})).await?;
        cx.set_condition(cx.condition("Listed", true, "InDirectory", "")).await?;
        Ok(Next::Idle)
    }

    async fn finalize(&self, site: &Website, cx: &mut Context) -> Result<Cleanup> {
        if let Some(directory) = cx.get::<ConfigMap>("directory")? {
            cx.merge_patch(&*directory, &json!({"data": {site.name_any(): null}})).await?;
        }
        Ok(Cleanup::Done)
    }
}

pub fn manager() -> Manager {
    Manager::new().controller(Controller::new("websites", Websites).owns::<ConfigMap>())
}

#[tokio::main]
async fn main() -> Result<()> {
    tracing_subscriber::fmt().with_env_filter("info,ractor=off").init();
    match std::env::args().nth(1).as_deref() {
        Some("crd") => println!("{:#}", json!(Website::crd())),
        Some("rbac") => println!("{:#}", manager().rbac().manifests("default", "websites")),
        _ => manager().run().await?,
    }
    Ok(())
}
