//! Controllers that are added to a running manager, and removed.

use std::sync::Arc;

use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    ResourceExt,
    core::{ApiResource, discovery::Scope},
};
use kubecast_actors::{
    Context, Controller, Controllers, Election, Next, Reconciler, Result, Untyped,
    testing::{Running, until},
};
use serde_json::json;

use crate::fixture::*;

async fn start(world: &World) -> (Running, Controllers) {
    let added = Controllers::new(world.name);
    (Running::start(world.manager().controllers(&added)).await, added)
}

#[tokio::test]
async fn a_controller_runs_from_its_addition_to_its_removal_and_can_come_back() {
    let world = World::new("added").await;
    world.widget("a", 1).await;
    let (running, added) = start(&world).await;
    added.add(world.controller(NOTE_RUNS)).await.unwrap();
    running.idle().await;
    assert_eq!((world.probe.take(), why(&running, "a").await["runs"].clone()), (vec!["a1".into()], json!(1)));

    assert!(added.remove(world.name).await && !added.contains(world.name));
    until("its watch ends", async || in_tree(&running, world.name).await == 0).await;
    world.widget("a", 2).await;
    running.idle().await;
    assert!(world.probe.take().is_empty() && !added.remove(world.name).await);

    added.add(world.controller(NOTE_RUNS)).await.unwrap();
    world.probe.saw("a2", 1).await;
}

#[tokio::test]
async fn a_removal_lets_a_run_finish_and_starts_no_other() {
    let body: Body = body!(|widget, _, probe| {
        probe.note("began");
        probe.wait().await;
        probe.note(format!("ended {}", widget.spec.size));
    });
    let world = World::new("removed").await;
    let (_running, added) = start(&world).await;
    world.widget("a", 1).await;
    world.widget("b", 1).await;
    added.add(world.controller(body).concurrency(1)).await.unwrap();
    world.probe.saw("began", 1).await;
    let meanwhile = async {
        until("the removal has begun", async || !added.contains(world.name)).await;
        let refusal = added.add(world.controller(body)).await.unwrap_err();
        assert_eq!(refusal.to_string(), "removed is still being removed");
        world.probe.release(2);
    };
    assert!(tokio::join!(added.remove(world.name), meanwhile).0);
    assert_eq!(world.probe.notes(), ["began", "ended 1"]);
}

#[tokio::test]
async fn an_added_controller_shares_a_watch_but_no_name() {
    let (world, added) = (World::new("added-shared").await, Controllers::new("added"));
    let unused = added.add(world.controller(NOTE_RUNS)).await.unwrap_err();
    assert_eq!(unused.to_string(), "no manager runs these Controllers");
    world.widget("a", 1).await;
    let running =
        Running::start(world.manager().controller(world.controller(NOTE_RUNS)).controllers(&added)).await;
    running.idle().await;
    let clash = added.add(world.controller(NOTE_RUNS)).await.unwrap_err();
    assert_eq!(clash.to_string(), "two controllers are named added-shared");

    let second = Controller::new("second", Script(world.probe.clone(), NOTE_RUNS));
    added.add(second.cache(world.here::<Widget>())).await.unwrap();
    world.probe.saw("a1", 2).await;
    assert_eq!(in_tree(&running, "watch widgets").await, 1);
    added.remove("second").await;
    world.widget("a", 2).await;
    running.idle().await;
    assert_eq!(world.probe.count("a2"), 1);
}

#[tokio::test]
async fn an_addition_fails_if_its_manager_does_not_start() {
    let (world, added) = (World::new("added-unstarted").await, Controllers::new("Not a name"));
    let manager = world.manager().controllers(&added);
    let (addition, start) = tokio::join!(added.add(world.controller(NOTE_RUNS)), manager.run_until(async {}));
    assert!(start.unwrap_err().to_string().starts_with("Lease name"));
    assert_eq!(addition.unwrap_err().to_string(), "no manager runs these Controllers");
}

#[tokio::test]
async fn an_added_controller_runs_only_under_the_lease_of_its_set() {
    let (world, added) = (World::new("added-lease").await, Controllers::new("plugins"));
    world
        .put::<Lease>("plugins", json!({"spec": {"holderIdentity": "other", "leaseDurationSeconds": 3600}}))
        .await;
    world.widget("a", 1).await;
    let running =
        Running::start(world.manager().controllers(&added).election(Election::new(world.name))).await;
    added.add(world.controller(NOTE_RUNS)).await.unwrap();
    running.idle().await;
    assert_eq!((in_tree(&running, "controller added-lease: standby").await, world.probe.count("a1")), (1, 0));
    world.delete::<Lease>("plugins").await;
    world.probe.saw("a1", 1).await;
}

struct Stamp(Arc<Probe>);

impl Reconciler for Stamp {
    type Resource = Untyped;

    async fn reconcile(&self, object: &Untyped, cx: &mut Context) -> Result<Next> {
        cx.merge_patch(object, &json!({"metadata": {"labels": {"seen": "yes"}}})).await?;
        self.0.note(&object.data["spec"]["size"]);
        Ok(Next::Idle)
    }
}

#[tokio::test]
async fn a_controller_can_serve_a_kind_that_has_no_type() {
    let world = World::new("added-dynamic").await;
    let (_running, added) = start(&world).await;
    let kind = ApiResource::erase::<Widget>(&());
    let controller = Controller::dynamic(world.name, &kind, Scope::Namespaced, Stamp(world.probe.clone()));
    added.add(controller.cache(world.here::<Untyped>()).reports_ready()).await.unwrap();
    world.widget("a", 7).await;
    world.ready::<Widget>("a", "True", "Reconciled").await;
    assert_eq!(world.api::<Widget>().get("a").await.unwrap().labels()["seen"], "yes");
    assert_eq!(world.probe.notes(), ["7"]);
}
