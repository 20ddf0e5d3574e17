//! A CronJob with defaults, validation and a second version, whose three webhooks share one self-issued certificate.
//! Pass `manifests` or `rbac` to print what to install. They expect a Service `cronjobs` in front of port 9443.

use chrono::DateTime;
use k8s_openapi::{api::batch::v1::Job, apimachinery::pkg::apis::meta::v1::Condition, jiff::Timestamp};
use kube::{CustomResource, CustomResourceExt, ResourceExt, core::crd::merge_crds};
use kubecast_actors::{
    Context, Controller, Conversion, Error, Issuer, Manager, Mutation, Next, Reconciler, Result, Review,
    Verdict, Webhook,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "CronJob", namespaced, status = "Status")]
pub struct Spec {
    /// Five fields, in UTC.
    pub schedule: String,
    pub image: String,
    /// How many finished Jobs stay.
    pub history: Option<u8>,
}

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v2", kind = "CronJob", root = "V2", namespaced, status = "Status")]
pub struct SpecV2 {
    /// The same fields, as a list.
    pub schedule: Vec<String>,
    pub image: String,
    pub history: Option<u8>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Status {
    /// When the latest Job was due, in seconds since 1970.
    pub last: Option<i64>,
    pub conditions: Vec<Condition>,
}

fn from_v2(V2 { metadata, spec: SpecV2 { schedule, image, history }, status }: V2) -> Result<CronJob> {
    Ok(CronJob { metadata, spec: Spec { schedule: schedule.join(" "), image, history }, status })
}

fn to_v2(CronJob { metadata, spec: Spec { schedule, image, history }, status }: CronJob) -> Result<V2> {
    let schedule = schedule.split(' ').map(Into::into).collect();
    Ok(V2 { metadata, spec: SpecV2 { schedule, image, history }, status })
}

async fn default(mut review: Review<CronJob>) -> Result<Mutation<CronJob>> {
    review.object.spec.history.get_or_insert(3);
    Ok(Mutation::new(review.object))
}

pub async fn validate(review: Review<CronJob>) -> Result<Verdict> {
    Ok(match due_after(&review.object, Timestamp::now().as_second()) {
        Err(error) => Verdict::allow().invalid("spec.schedule", error),
        Ok(_) if review.object.name_any().len() > 52 => {
            Verdict::allow().invalid("metadata.name", "must have at most 52 characters")
        }
        Ok(_) => Verdict::allow(),
    })
}

fn due_after(cron: &CronJob, second: i64) -> Result<i64> {
    let next =
        cron_parser::parse(&cron.spec.schedule, &DateTime::from_timestamp(second, 0).unwrap_or_default());
    Ok(next.map_err(|error| Error::terminal(error).reason("InvalidSchedule"))?.timestamp())
}

struct CronJobs;

impl Reconciler for CronJobs {
    type Resource = CronJob;

    async fn reconcile(&self, cron: &CronJob, cx: &mut Context) -> Result<Next> {
        if cron.metadata.deletion_timestamp.is_some() {
            return Ok(Next::Idle);
        }
        let now = Timestamp::now().as_second();
        let created = cron.creation_timestamp().map_or(now, |time| time.0.as_second());
        let last = cron.status.as_ref().and_then(|status| status.last).unwrap_or(created);
        // A Job that is over a minute late is skipped.
        let due = due_after(cron, last.max(now - 60))?;
        if due <= now {
            let container = json!({"name": "job", "image": cron.spec.image});
            let job: Job = serde_json::from_value(json!({
                "metadata": {"name": format!("{}-{}", cron.name_any(), due / 60)},
                "spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [container]}}},
            }))?;
            // The name follows from the time, so a retry makes no second Job.
            cx.apply_owned(&job).await?;
            cx.record_status(&json!({"last": due})).await?;
        }
        let jobs = cx.owned::<Job>().complete()?;
        let (finished, active): (Vec<_>, Vec<_>) = jobs.iter().partition(|job| is_finished(job));
        let recent = finished.into_iter().rev().take(cron.spec.history.unwrap_or(3).into());
        active.into_iter().chain(recent).for_each(|job| cx.keep(&**job));
        cx.prune::<Job>().await?;
        Ok(Next::After(std::time::Duration::from_secs(due_after(cron, now)?.abs_diff(now))))
    }
}

fn is_finished(job: &Job) -> bool {
    let mut conditions = job.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|it| matches!(&*it.type_, "Complete" | "Failed") && it.status == "True")
}

/// The manager, and what the API server must be told.
pub fn manager(address: std::net::SocketAddr, namespace: &str) -> Result<(Manager, Value)> {
    let issuer = Issuer::new(namespace, "cronjobs-tls").mutating("cronjobs").conversion(CronJob::crd_name());
    let webhook = Webhook::new(address, issuer.certificate())
        .mutate("/default", default)
        .validate("/validate", validate)
        .convert("/convert", Conversion::new().version(from_v2, to_v2));
    let crd = merge_crds(vec![CronJob::crd(), V2::crd()], "v1")?;
    let manifests = webhook.manifests(namespace, "cronjobs", [crd]);
    let manager = Manager::new()
        .webhook(webhook)
        .controller(issuer.controller("cronjobs-certificate", "cronjobs"))
        .controller(Controller::new("cronjobs", CronJobs).owns::<Job>().reports_ready());
    Ok((manager, manifests))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_env_filter("info,ractor=off").init();
    let (manager, manifests) = manager(([0, 0, 0, 0], 9443).into(), "default")?;
    match std::env::args().nth(1).as_deref() {
        Some("manifests") => println!("{manifests:#}"),
        Some("rbac") => println!("{:#}", manager.rbac().manifests("default", "cronjobs")),
        _ => manager.health_address(([0, 0, 0, 0], 8081).into()).run().await?,
    }
    Ok(())
}
