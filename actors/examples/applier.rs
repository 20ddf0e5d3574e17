//! Applies the manifests in each `Bundle`, whatever their kinds. It undoes changes to them, deletes those that are taken
//! out, and waits for CRDs that are missing. Pass `crd` or `rbac` to print what to install.
//!
//! It may do anything, and so may whoever can write a Bundle.

use std::collections::BTreeSet;

use k8s_openapi::{api::rbac::v1::PolicyRule, apimachinery::pkg::apis::meta::v1::Condition};
use kube::{
    CustomResource, CustomResourceExt, ResourceExt,
    core::{DynamicObject, GroupVersionKind, TypeMeta},
};
use kubecast_actors::{Context, Controller, Error, Manager, Next, Objects, Reconciler, Result};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::json;

/// Only objects with this label are watched, so applying one Secret does not cache them all.
const LABEL: (&str, &str) = ("example.com/applied", "true");

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Bundle", status = "BundleStatus")]
pub struct BundleSpec {
    #[schemars(schema_with = "any_objects")]
    pub manifests: Vec<DynamicObject>,
}

fn any_objects(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "items": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}})
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct BundleStatus {
    /// Where to look for objects to prune.
    pub kinds: Vec<Kind>,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Kind {
    api_version: String,
    kind: String,
}

impl Kind {
    fn of(manifest: &DynamicObject) -> Result<Self> {
        let untyped = || Error::terminal(format!("{} needs an apiVersion and a kind", manifest.name_any()));
        let TypeMeta { api_version, kind } = manifest.types.clone().ok_or_else(untyped)?;
        Ok(Self { api_version, kind })
    }

    async fn objects<'a>(&self, cx: &'a Context) -> Result<Option<Objects<'a, DynamicObject>>> {
        let (group, version) = self.api_version.split_once('/').unwrap_or(("", &self.api_version));
        let objects = cx.kind(&GroupVersionKind::gvk(group, version, &self.kind)).await?;
        Ok(objects.map(|objects| objects.labels([LABEL].into_iter().collect())))
    }
}

struct Applier;

impl Reconciler for Applier {
    type Resource = Bundle;

    async fn reconcile(&self, bundle: &Bundle, cx: &mut Context) -> Result<Next> {
        if bundle.metadata.deletion_timestamp.is_some() {
            return Ok(Next::Idle); // the garbage collector deletes what it owns
        }
        let wanted = bundle.spec.manifests.iter().map(Kind::of).collect::<Result<BTreeSet<_>>>()?;
        let mut known = wanted.clone();
        known.extend(bundle.status.iter().flat_map(|status| status.kinds.clone()));
        // Before anything is applied, so that no crash can leave an object of a forgotten kind.
        cx.record_status(&json!({"kinds": known})).await?;

        // One that fails stops no other, which may be its CRD or its Namespace.
        let mut failures = Vec::new();
        for manifest in &bundle.spec.manifests {
            failures.extend(apply(manifest.clone(), cx).await.err());
        }
        // A terminal error would call off the retry that another needs.
        failures.into_iter().min_by_key(Error::is_terminal).map_or(Ok(()), Err)?;

        for kind in &known {
            let objects = match kind.objects(cx).await {
                // An earlier slip, such as `apps/V1`, which can have no objects.
                Err(error) if error.is_terminal() => None,
                objects => objects?,
            };
            let Some(objects) = objects else { continue };
            for key in objects.prune().await? {
                cx.inform("Pruned", format!("deleted {} {key}", kind.kind));
            }
        }
        cx.record_status(&json!({"kinds": wanted})).await?;
        // One more run reads only the kinds that are left, which ends the watches of the others.
        Ok(if known == wanted { Next::Idle } else { Next::Again })
    }
}

async fn apply(mut manifest: DynamicObject, cx: &Context) -> Result<()> {
    let kind = Kind::of(&manifest)?;
    // Asking has subscribed, so the Bundle runs again when the CRD comes.
    let missing = || Error::msg(format!("{} is not served in {}", kind.kind, kind.api_version));
    let objects = kind.objects(cx).await?.ok_or_else(|| missing().reason("KindMissing"))?;
    manifest.labels_mut().insert(LABEL.0.into(), LABEL.1.into());
    objects.apply_owned(&manifest).await.map(drop)
}

pub fn manager() -> Manager {
    let any = || vec!["*".to_owned()];
    let anything =
        PolicyRule { api_groups: Some(any()), resources: Some(any()), verbs: any(), ..Default::default() };
    Manager::new().controller(Controller::new("applier", Applier).reports_ready().rule(anything))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_env_filter("info,ractor=off").init();
    match std::env::args().nth(1).as_deref() {
        Some("crd") => println!("{:#}", json!(Bundle::crd())),
        Some("rbac") => println!("{:#}", manager().rbac().manifests("default", "applier")),
        _ => manager().run().await?,
    }
    Ok(())
}
