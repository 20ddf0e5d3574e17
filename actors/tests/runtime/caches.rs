//! Watches that break, objects that do not decode, and kinds that come and go.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::{
    api::core::v1::{ConfigMap, Secret, ServiceAccount},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Api, CustomResource, CustomResourceExt, ResourceExt, core::PartialObjectMeta};
use kubecast_actors::{
    Controller, Manager,
    testing::{Fault, Proxy, Request, Running, until},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::fixture::*;

#[tokio::test]
async fn a_relist_finds_what_went_during_a_gap_and_leaves_the_rest_alone() {
    let world = World::new("gap").await;
    let controller = world.controller(body!(|widget, cx, probe| {
        probe.note(format!("{}{}", widget.name_any(), widget.spec.size));
        cx.apply_owned(&config_map(&format!("{}{}", widget.name_any(), widget.spec.size), json!({"k": "v"})))
            .await?;
    }));
    for name in ["bereft", "deleted", "replaced", "unchanged"] {
        world.widget(name, 1).await;
    }
    let running = world.start(controller.owns::<ConfigMap>().cache(world.here::<ConfigMap>())).await;
    running.idle().await;
    world.probe.take();

    let gap = world.proxy.inject(Fault::Cut, |_| true);
    world.delete::<ConfigMap>("bereft1").await;
    world.delete::<Widget>("deleted").await;
    world.delete::<Widget>("replaced").await;
    world.widget("replaced", 2).await;
    let _history_is_lost = world.proxy.inject(Fault::Status(410), Request::is_watch);
    drop(gap);
    until("the child is back", async || world.data("bereft1").await == json!({"k": "v"})).await;
    running.idle().await;
    // Every change now arrives by a list, where the runs' own writes wake them too.
    let mut notes = world.probe.take();
    notes.dedup();
    assert_eq!(notes, ["bereft1", "gone deleted Some(1)", "gone replaced Some(1)", "replaced2"]);
}

#[tokio::test]
async fn a_list_counts_only_when_its_last_page_has_come() {
    const ONE_PAST_A_PAGE: usize = 5001;
    let world = World::new("pages").await;
    let accounts = world.api::<ServiceAccount>();
    let create = async |index: usize| {
        let account = serde_json::from_value(json!({"metadata": {"name": format!("a{index}")}})).unwrap();
        accounts.create(&Default::default(), &account).await.unwrap();
    };
    stream::iter(0..ONE_PAST_A_PAGE).for_each_concurrent(16, create).await;
    world.widget("a", 1).await;

    let is_later_page = |request: &Request| request.query.contains("continue=");
    let later_pages = || world.proxy.take_finished_requests().into_iter().filter(is_later_page);
    let expired = world.proxy.inject(Fault::Status(410), is_later_page);
    let count: Body = body!(|_, cx, probe| { probe.note(cx.list::<ServiceAccount>().complete()?.len()) });
    let running = world.start(world.controller(count).cache(world.here::<ServiceAccount>())).await;
    until("a later page has been refused", async || later_pages().count() > 0).await;
    drop(expired);
    running.idle().await;
    assert_eq!(world.probe.take(), [ONE_PAST_A_PAGE.to_string()]);
    assert_eq!(later_pages().filter(|page| page.code == Some(200)).count(), 1);
}

#[tokio::test]
async fn a_silent_watch_is_replaced_and_holds_up_no_other() {
    let world = World::new("stalled").await;
    let controller = world.controller(body!(|widget, cx, probe| {
        probe.note(format!("{} {}", widget.name_any(), cx.get::<ConfigMap>("x")?.is_some()));
    }));
    let manager = world.manager().stall_timeout(Duration::from_secs(2));
    let running = Running::start(manager.controller(controller.cache(world.here::<ConfigMap>()))).await;
    running.idle().await;
    assert_eq!(get(&running, "health", "/readyz").await.0, 200);

    let stall = world.proxy.inject(Fault::Stall, |request| request.path.ends_with("configmaps"));
    world.put::<ConfigMap>("x", json!({})).await;
    world.widget("a", 1).await;
    world.probe.saw("a false", 1).await;
    let says_why = async || {
        let (code, body) = get(&running, "health", "/readyz").await;
        code == 503 && body.starts_with("not ready: the watch of configmaps in stalled keeps failing")
    };
    until("readiness fails", says_why).await;
    assert_eq!(get(&running, "health", "/healthz").await.0, 200);
    assert!(
        get(&running, "metrics", "/metrics")
            .await
            .1
            .contains(r#"kubecast_watch_age_seconds{resource="configmaps"}"#)
    );
    drop(stall);
    world.probe.saw("a true", 1).await;
    until("readiness is back", async || get(&running, "health", "/readyz").await.0 == 200).await;
}

#[tokio::test]
async fn nothing_runs_and_nothing_is_ready_until_every_cache_is_synced() {
    let world = World::new("unsynced").await;
    world.widget("a", 1).await;
    let broken = world.proxy.inject(Fault::Status(500), |request| request.path.ends_with("configmaps"));
    let running = world.start(world.controller(NOTE_RUNS).cache(world.here::<ConfigMap>())).await;
    let page = async || get(&running, "health", "/readyz").await;
    let half_synced = |body: String| body.contains("unsynced: 1 cached") && body.contains("cannot be listed");
    until("one cache is synced", async || half_synced(page().await.1)).await;
    assert_eq!((page().await.0, world.probe.count("a1")), (503, 0));
    drop(broken);
    running.idle().await;
    assert_eq!((page().await.0, world.probe.count("a1")), (200, 1));
}

#[tokio::test]
async fn an_undecodable_object_is_quarantined_reported_and_never_taken_for_deleted() {
    let world = World::new("quarantine").await;
    let controller = world.controller(body!(|widget, cx, probe| {
        let (known, gaps) = cx.list::<Widget>().partial();
        let bad = cx
            .get::<Widget>("bad")
            .map(|bad| bad.is_some())
            .map_err(|unknown| unknown.key().unwrap().to_string());
        probe.note(format!("{} {} {} {bad:?}", widget.name_any(), known.len(), gaps.len()));
    }));
    world.put::<Widget>("bad", json!({"spec": {"size": "hunter2"}})).await;
    world.widget("good", 1).await;
    let running = world.start(controller).await;
    running.idle().await;
    assert_eq!(world.probe.take(), [r#"good 1 1 Err("quarantine/bad")"#]);
    let reason = "Widget quarantine/bad does not decode: spec.size: expected u32";
    assert_eq!(
        world.events().await.into_iter().map(|event| event.note.unwrap()).collect::<Vec<_>>(),
        [reason]
    );
    assert_eq!(why(&running, "bad").await["lastError"], reason);
    assert!(get(&running, "debug", "/debug/tree").await.1.contains("2 cached, 1 quarantined"));

    world.widget("bad", 1).await;
    running.idle().await;
    assert_eq!(world.probe.take(), ["bad 2 0 Ok(true)", "good 2 0 Ok(true)"]);
    assert!(!get(&running, "debug", "/debug/tree").await.1.contains("quarantined"));
}

#[tokio::test]
async fn controllers_share_one_watch_and_download_only_what_they_declare() {
    let world = World::new("shared").await;
    let body: Body = body!(|widget, cx, probe| {
        let secret = cx.get::<PartialObjectMeta<Secret>>("s")?.unwrap();
        probe.note(format!(
            "{:?} {:?} {}",
            widget.metadata.managed_fields,
            secret.metadata.managed_fields,
            secret.name_any()
        ));
    });
    world.put::<Secret>("s", json!({"stringData": {"k": "v"}})).await;
    world.widget("a", 1).await;
    let second =
        Controller::new("shared-2", Script(Arc::clone(&world.probe), body)).cache(world.here::<Widget>());
    let secrets = || world.here::<PartialObjectMeta<Secret>>();
    let manager = world
        .manager()
        .controller(world.controller(body).cache(secrets()))
        .controller(second.cache(secrets()));
    let running = Running::start(manager).await;
    running.idle().await;
    assert_eq!(world.probe.take(), ["None None s"; 2]);
    let mut lists: Vec<_> =
        world.proxy.take_requests().into_iter().filter(|it| !it.is_watch()).map(|it| it.path).collect();
    lists.sort();
    assert_eq!(
        lists,
        ["/api/v1/namespaces/shared/secrets", "/apis/test.example.com/v1/namespaces/shared/widgets"]
    );
}

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize)]
#[kube(group = "late.example.com", version = "v1", kind = "Gadget", namespaced, schema = "disabled")]
struct GadgetSpec {}

#[tokio::test]
async fn a_missing_crd_parks_only_the_controllers_that_need_it_and_they_resume() {
    let world = World::new("late-crd").await;
    let needs =
        world.controller(body!(|widget, _, probe| { probe.note(format!("needs {}", widget.spec.size)) }));
    let likes: Body = body!(|_, cx, probe| {
        probe.note(format!("likes {} {}", cx.is_served::<Gadget>()?, cx.list::<Gadget>().complete()?.len()));
    });
    let likes =
        Controller::new("likes", Script(Arc::clone(&world.probe), likes)).cache(world.here::<Widget>());
    let manager = world
        .manager()
        .controller(needs.cache(world.here::<Gadget>()))
        .controller(likes.cache(world.here::<Gadget>().optional()));
    let running = Running::start(manager).await;
    let parked = async || {
        let (code, body) = get(&running, "health", "/readyz").await;
        code == 200
            && body.contains("controller late-crd: parked: gadgets.late.example.com in late-crd: not served")
    };

    for size in [1, 2] {
        until("one controller is parked and says why", parked).await;
        world.probe.take();
        world.widget("a", size).await;
        world.probe.saw("likes false 0", 1).await;
        running.idle().await;
        assert_eq!(world.probe.count(&format!("needs {size}")), 0);

        server().await.install_crds([lenient(Gadget::crd())]).await;
        world.put::<Gadget>("g", json!({"spec": {}})).await;
        world.probe.saw(&format!("needs {size}"), 1).await;
        world.probe.saw("likes true 1", 1).await;
        let crds = Api::<CustomResourceDefinition>::all(world.client.clone());
        crds.delete(Gadget::crd_name(), &Default::default()).await.unwrap();
        until("the CRD is gone", async || crds.get_opt(Gadget::crd_name()).await.unwrap().is_none()).await;
    }
}

#[tokio::test]
async fn a_forbidden_kind_parks_its_controller_until_it_is_granted() {
    let world = World::new("forbidden").await;
    let too_few = Manager::new().controller(world.controller(NOTE_RUNS)).rbac();
    let proxy = Proxy::for_kubeconfig(&server().await.account("forbidden", &too_few).await).await;
    let manager = world
        .manager()
        .config(proxy.config())
        .controller(world.controller(NOTE_RUNS).cache(world.here::<Secret>()));
    let enough = manager.rbac();
    world.widget("a", 1).await;
    let running = Running::start(manager).await;
    let refused = async || {
        get(&running, "health", "/readyz")
            .await
            .1
            .starts_with("not ready: secrets in forbidden: forbidden; grant")
    };
    until("it says why", refused).await;
    assert_eq!(world.probe.count("a1"), 0);
    server().await.account("forbidden", &enough).await;
    world.probe.saw("a1", 1).await;
}
