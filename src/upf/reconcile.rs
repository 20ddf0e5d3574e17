//! The one reconciler behind both kinds.

use std::marker::PhantomData;

use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::{
    ResourceExt,
    core::{ObjectMeta, PartialObjectMeta},
};
use kubecast_actors::{Cache, Context, Controller, Error, Next, Object, Reconciler, Result, Unknown};
use serde_json::json;

use super::{
    api::{NetworkAttachmentDefinition, Status, Workload},
    plan::{
        config_map, deployment,
        ownership::{claim_config_map, claim_deployment, has_controller},
        spec::Upf,
        status::{self, Blocker, Hint, Rollout},
    },
};

/// Nephio's operator holds the same one, so the two never act at once.
const LEASE: &str = "5089c67f.nephio.org";

type ConfigMapMeta = PartialObjectMeta<ConfigMap>;
type AttachmentMeta = PartialObjectMeta<NetworkAttachmentDefinition>;

pub struct UpfReconciler<K> {
    image: String,
    kind: PhantomData<K>,
}

/// The controller of kind `K`, named as controller-runtime would name it.
pub fn controller<K: Object>(image: &str) -> Controller<UpfReconciler<K>> {
    let reconciler = UpfReconciler { image: image.to_owned(), kind: PhantomData };
    Controller::new(&K::kind(&()).to_lowercase(), reconciler)
        .owns::<Deployment>()
        .owns::<ConfigMapMeta>()
        // Ours have no label to select on, and adding one would restart the UPF. Contents are fetched by name.
        .cache(Cache::<ConfigMapMeta>::new().trim(drop_annotations))
        .cache(Cache::<AttachmentMeta>::new().trim(drop_annotations).optional())
        .lease(LEASE)
        .sharded()
}

/// `kubectl apply` leaves a copy of the whole object in an annotation.
fn drop_annotations<K>(object: &mut PartialObjectMeta<K>) {
    object.metadata.annotations = None;
}

/// Why a run stopped short.
enum RunError {
    /// Goes in the status. What the run has read wakes it when that changes.
    Blocked(Blocker),
    /// Is retried.
    Failed(Error),
}

impl<E: Into<Error>> From<E> for RunError {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// The version of the ConfigMap that was last found to agree with a spec, and what that spec renders as.
#[derive(Default)]
struct Verified(Option<(String, ConfigMap)>);

impl<K: Object> Reconciler for UpfReconciler<K> {
    type Resource = Workload<K>;

    async fn reconcile(&self, workload: &Workload<K>, cx: &mut Context) -> Result<Next> {
        if workload.metadata.deletion_timestamp.is_some() {
            return Ok(Next::Idle);
        }
        match self.converge(workload, cx).await {
            Ok(()) => report(workload, None, cx).await?,
            Err(RunError::Blocked(blocker)) => report(workload, Some(&blocker), cx).await?,
            Err(RunError::Failed(error)) => {
                // A quota, an admission policy or a missing permission needs a person, so it goes in the status.
                if error.status().is_some_and(|status| matches!(status.code, 400 | 403 | 422)) {
                    report(workload, Some(&Blocker::Refused(error.to_string())), cx).await?;
                }
                return Err(error);
            }
        }
        Ok(Next::Idle)
    }
}

impl<K: Object> UpfReconciler<K> {
    async fn converge(&self, workload: &Workload<K>, cx: &mut Context) -> Result<(), RunError> {
        let owner = &workload.metadata;
        let upf = Upf::parse(cx.key().name(), &workload.spec.function)
            .map_err(|invalid| RunError::Blocked(Blocker::Invalid(invalid)))?;
        let observed = workload.status.as_ref().map(|status| status.observed_generation.into());
        if !upf.ignored.is_empty() && observed != owner.generation {
            cx.warn(
                "FieldsIgnored",
                format_args!("these have no effect on a UPF: {}", upf.ignored.join(", ")),
            );
        }

        let running = cx.get::<Deployment>(&upf.name)?;
        let running = running.as_deref();
        running.map_or(Ok(()), |running| claim_deployment(owner, running)).map_err(RunError::Blocked)?;

        let names = missing_attachments(&upf, cx)?;
        if !names.is_empty() {
            let mut hints = Vec::from_iter((!cx.is_served::<AttachmentMeta>()?).then_some(Hint::NoCrd));
            // A new pod could not start, so a running one keeps its template and the files that go with it.
            let needs_files = running.is_none() || cx.get::<ConfigMapMeta>(&upf.name)?.is_none();
            let files_fit = running.is_none_or(|running| deployment::can_use_files_of(running, &upf));
            if needs_files && files_fit {
                converge_config_map(owner, &upf, running, cx).await?;
            } else if needs_files {
                hints.push(Hint::NoConfigMap);
            }
            return Err(RunError::Blocked(Blocker::MissingAttachments { names, hints }));
        }

        let config_version = converge_config_map(owner, &upf, running, cx).await?;
        if let Some(running) = running.filter(|running| deployment::has_rolling_update(running)) {
            // The server refuses these defaults beside `Recreate`, and an apply cannot remove them.
            let recreate = json!({"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}});
            cx.merge_patch(running, &recreate).await?;
        }
        cx.apply_owned(&deployment::render(&upf, &self.image, &config_version)?).await?;
        Ok(())
    }
}

fn missing_attachments(upf: &Upf, cx: &Context) -> Result<Vec<String>, Unknown> {
    let mut names = Vec::new();
    for attachment in &upf.attachments {
        if cx.get::<AttachmentMeta>(&attachment.definition)?.is_none() {
            names.push(attachment.definition.clone());
        }
    }
    Ok(names)
}

/// Returns the ConfigMap's version. Any write to it restarts the pod, so one that agrees is left as it is.
async fn converge_config_map(
    owner: &ObjectMeta,
    upf: &Upf,
    running: Option<&Deployment>,
    cx: &mut Context,
) -> Result<String, RunError> {
    let wanted = config_map::render(upf)?;
    let cached = cx.get::<ConfigMapMeta>(&upf.name)?.and_then(|cached| cached.resource_version());
    let mounted_version = running.and_then(deployment::config_version);
    // Cached data can only show that nothing needs doing. Before a write, which restarts the pod, the server is asked.
    if let Verified(Some((version, verified))) = cx.state()
        && *verified == wanted
        && cached.as_ref() == Some(version)
        && mounted_version == Some(version)
    {
        return Ok(version.clone());
    }

    let stored = if cached.is_some() { cx.fetch::<ConfigMap>(cx.key()).await? } else { None };
    stored.as_ref().map_or(Ok(()), |stored| claim_config_map(owner, stored)).map_err(RunError::Blocked)?;
    // An orphan is adopted only when that costs no restart.
    let kept = stored.filter(|stored| {
        config_map::agrees_with(upf, stored, mounted_version)
            && (running.is_some() || has_controller(&stored.metadata))
    });
    let version = match kept.and_then(|kept| kept.metadata.resource_version) {
        Some(version) => version,
        None => cx.apply_owned(&wanted).await?.resource_version().to_owned(),
    };
    *cx.state() = Verified(Some((version.clone(), wanted)));
    Ok(version)
}

async fn report<K: Object>(workload: &Workload<K>, blocker: Option<&Blocker>, cx: &Context) -> Result<()> {
    let ours = cx.get::<Deployment>(cx.key().name())?;
    let ours = ours.filter(|found| claim_deployment(&workload.metadata, found).is_ok());
    let rollout = ours.map_or(Rollout::Absent, |ours| Rollout::of(&ours));
    let conditions = status::conditions(&K::kind(&()), rollout, blocker);

    let stored = workload.status.iter().flat_map(|status| &status.conditions);
    let foreign = stored.filter(|stored| conditions.iter().all(|condition| condition.type_ != stored.type_));
    let own = conditions.iter().map(|it| cx.condition(it.type_, it.holds, it.reason, &it.message));
    let status = Status {
        observed_generation: workload.metadata.generation.unwrap_or(0).try_into().unwrap_or(i32::MAX),
        conditions: foreign.cloned().chain(own).collect(),
    };
    cx.set_status(&status).await?;
    Ok(())
}
