//! The CronJob example, with all three webhooks.

#[expect(dead_code, reason = "its main")]
#[path = "../../../examples/cronjob.rs"]
mod example;

use k8s_openapi::api::batch::v1::Job;
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use kubecast_actors::{
    Review,
    testing::{eventually, until},
};
use serde_json::json;

use self::example::{CronJob, Spec, SpecV2, V2};
use super::start;
use crate::fixture::*;

#[tokio::test]
async fn a_cron_job_is_defaulted_validated_converted_and_run() {
    let world = World::new("cronjobs").await;
    let (manager, manifests) = example::manager(([127, 0, 0, 1], 0).into(), world.name).unwrap();
    let (running, _proxy) = start("cronjobs", manager).await;
    server().await.install_webhooks(&running, &manifests).await;
    let (v1, v2, jobs) = (world.api::<CronJob>(), world.api::<V2>(), world.api::<Job>());
    let create = async |schedule: [&str; 5]| {
        let spec =
            SpecV2 { schedule: schedule.map(Into::into).into(), image: "backup".into(), history: None };
        v2.create(&Default::default(), &V2::new("nightly", spec)).await
    };

    let refusal = create(["61", "*", "*", "*", "*"]).await.unwrap_err().to_string();
    assert!(refusal.contains("is invalid: spec.schedule"), "{refusal}");
    assert_eq!(create(["*"; 5]).await.unwrap().spec.history, Some(3));
    assert_eq!(v1.get("nightly").await.unwrap().spec.schedule, "* * * * *");
    world.ready::<V2>("nightly", "True", "Reconciled").await;

    // As if the controller had been away, so that a Job is due now.
    let params = PatchParams::default();
    v1.patch_status("nightly", &params, &Patch::Merge(json!({"status": {"last": 0}}))).await.unwrap();
    let job =
        eventually("a Job is made", async || jobs.list(&Default::default()).await.unwrap().items.pop()).await;
    assert_eq!(job.owner_references()[0].name, "nightly");

    v1.patch("nightly", &params, &Patch::Merge(json!({"spec": {"history": 0}}))).await.unwrap();
    running.idle().await;
    assert!(jobs.get_opt(&job.name_any()).await.unwrap().is_some(), "an active Job was pruned");
    let conditions = ["FailureTarget", "Failed"].map(|type_| json!({"type": type_, "status": "True"}));
    let failed = json!({"status": {"startTime": "2020-01-01T00:00:00Z", "conditions": conditions}});
    jobs.patch_status(&job.name_any(), &params, &Patch::Merge(failed)).await.unwrap();
    until("the Job is pruned", async || jobs.get_opt(&job.name_any()).await.unwrap().is_none()).await;
}

#[tokio::test]
async fn its_validator_needs_no_server() {
    let cron = CronJob::new(
        &"n".repeat(53),
        Spec { schedule: "0 3 * * *".into(), image: "i".into(), history: None },
    );
    let verdict = example::validate(Review::create(cron)).await.unwrap();
    assert_eq!(Vec::from_iter(verdict.problems()), [("metadata.name", "must have at most 52 characters")]);
}
