//! Mutating webhooks, and what a review tells, called by the real API server.

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Resource,
    api::{ObjectMeta, PostParams},
};
use kubecast_actors::{Certificate, Mutation, Review, Verdict, Webhook, testing::Running};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::fixture::*;

/// Serves `webhook` for this world's namespace alone.
async fn install(world: &World, hooks: impl FnOnce(Webhook) -> Webhook) -> Running {
    let webhook = hooks(Webhook::new(([127, 0, 0, 1], 0).into(), Certificate::new()));
    let mut manifests = webhook.manifests(world.name, world.name, []);
    let hook = &mut manifests["items"][0]["webhooks"][0];
    hook["namespaceSelector"] = json!({"matchLabels": {"kubernetes.io/metadata.name": world.name}});
    hook["rules"][0]["operations"] = json!(["*"]);
    let running = Running::start(world.manager().webhook(webhook)).await;
    server().await.install_webhooks(&running, &manifests).await;
    running
}

#[derive(Resource, Deserialize, Serialize)]
#[resource(inherit = Pod)]
struct NarrowPod {
    metadata: ObjectMeta,
    spec: NarrowSpec,
}

#[derive(Deserialize, Serialize)]
struct NarrowSpec {
    containers: Vec<NarrowContainer>,
}

#[derive(Deserialize, Serialize)]
struct NarrowContainer {
    name: String,
    image: String,
}

#[tokio::test]
async fn a_narrow_type_drops_no_field_even_of_an_item_that_moves() {
    let inject = async |mut review: Review<NarrowPod>| {
        let containers = &mut review.object.spec.containers;
        containers[0].image.insert_str(0, "mirror/");
        containers.insert(0, NarrowContainer { name: "sidecar".into(), image: "proxy".into() });
        Ok(Mutation::new(review.object))
    };
    let world = World::new("mutate").await;
    let _running = install(&world, |webhook| webhook.mutate("/pods", inject)).await;
    let container = json!({"name": "app", "image": "shop", "args": ["--fast"]});
    let pod = json!({"metadata": {"name": "a"}, "spec": {"hostname": "till", "containers": [container]}});
    let stored = world.api::<Pod>().create(&Default::default(), &serde_json::from_value(pod).unwrap()).await;

    let spec = stored.unwrap().spec.unwrap();
    let containers: Vec<_> = spec.containers.iter().map(|it| json!([it.name, it.image, it.args])).collect();
    assert_eq!(containers, [json!(["sidecar", "proxy", null]), json!(["app", "mirror/shop", ["--fast"]])]);
    assert_eq!(spec.hostname.as_deref(), Some("till"));
}

#[derive(Resource, Deserialize, Serialize)]
#[resource(inherit = Pod)]
struct SparsePod {
    metadata: ObjectMeta,
    spec: SparseSpec,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct SparseSpec {
    #[serde(default, skip_serializing_if = "SparseSecurity::is_empty")]
    security_context: SparseSecurity,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct SparseSecurity {
    fs_group: Option<i64>,
}

impl SparseSecurity {
    fn is_empty(&self) -> bool {
        self.fs_group.is_none()
    }
}

#[tokio::test]
async fn a_part_that_the_type_leaves_out_while_empty_keeps_its_unknown_fields() {
    let set_group = async |mut review: Review<SparsePod>| {
        review.object.spec.security_context.fs_group = Some(7);
        Ok(Mutation::new(review.object))
    };
    let world = World::new("mutate-sparse").await;
    let _running = install(&world, |webhook| webhook.mutate("/pods", set_group)).await;
    let spec = json!({"securityContext": {"runAsUser": 5}, "containers": [{"name": "app", "image": "shop"}]});
    let pod = serde_json::from_value(json!({"metadata": {"name": "a"}, "spec": spec})).unwrap();
    let stored = world.api::<Pod>().create(&Default::default(), &pod).await.unwrap();
    assert_eq!(json!(stored.spec.unwrap().security_context), json!({"fsGroup": 7, "runAsUser": 5}));
}

#[tokio::test]
async fn a_mutator_can_refuse_and_its_edit_does_not_hinder_a_deletion() {
    let grow = async |mut review: Review<Widget>| {
        review.object.spec.size += 1;
        let verdict = match review.object.spec.size {
            10.. => Verdict::allow().invalid("spec.size", "too large"),
            _ => Verdict::allow(),
        };
        Ok(Mutation::new(review.object).verdict(verdict))
    };
    let world = World::new("mutate-refuse").await;
    let _running = install(&world, |webhook| webhook.mutate("/widgets", grow)).await;
    let create = async |size| {
        let widget = Widget::new("a", WidgetSpec { size, ..Default::default() });
        world.api::<Widget>().create(&Default::default(), &widget).await
    };
    assert!(create(9).await.unwrap_err().to_string().contains("spec.size: too large"));
    assert_eq!(create(1).await.unwrap().spec.size, 2);
    world.delete::<Widget>("a").await;
}

#[tokio::test]
async fn a_review_gives_its_user_operation_and_dry_run_flag() {
    let world = World::new("review").await;
    let probe = world.probe.clone();
    let notes = move |Review { user, operation, is_dry_run, .. }: Review<Widget>| {
        probe.note(format!("{} {operation:?} {is_dry_run}", user.username.unwrap()));
        async { Ok(Verdict::allow()) }
    };
    let _running = install(&world, |webhook| webhook.validate("/widgets", notes)).await;
    for dry_run in [true, false] {
        let params = PostParams { dry_run, ..Default::default() };
        world.api::<Widget>().create(&params, &Widget::new("a", Default::default())).await.unwrap();
    }
    world.patch("a", json!({"spec": {"size": 2}})).await;
    world.delete::<Widget>("a").await;
    let expected = ["admin Create true", "admin Create false", "admin Update false", "admin Delete false"];
    // The server asks again if it has to retry.
    let mut reviews = world.probe.notes();
    reviews.dedup();
    assert_eq!(reviews, expected);
}
