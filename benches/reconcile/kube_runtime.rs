//! The kube-runtime contender: `managedFields` stripped, and children in a cache that one watch both fills and
//! reports from.

use std::{fmt::Debug, sync::Arc, time::Duration};

use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{
        Controller, WatchStreamExt,
        controller::{Action, Config},
        reflector::{self, ObjectRef, Store},
        watcher,
    },
};
use kubecast_actors::Object;
use serde_json::json;

use crate::{
    objects::{Widget, WidgetStatus},
    task::{CONCURRENCY, REQUEUE, SLOW_RUN, Task, Work},
};

/// How a cache gets its first contents. Which is fastest or smallest depends on the server.
#[derive(Clone, Copy)]
pub enum Listing {
    Whole,
    Paged,
    Streamed,
}

fn cached<K: Object + Clone + Debug>(
    api: Api<K>,
    listing: Listing,
) -> (impl Stream<Item = watcher::Result<K>> + Send, Store<K>) {
    let config = match listing {
        Listing::Whole => watcher::Config { page_size: None, ..Default::default() }.any_semantic(),
        Listing::Paged => watcher::Config::default(),
        Listing::Streamed => watcher::Config::default().streaming_lists(),
    };
    let (store, writer) = reflector::store();
    let events =
        watcher(api, config).default_backoff().modify(|object| object.meta_mut().managed_fields = None);
    (events.reflect(writer).touched_objects(), store)
}

fn controller<K: Object + Clone + Debug>(api: Api<K>, listing: Listing) -> Controller<K> {
    let (objects, store) = cached(api, listing);
    Controller::for_stream(objects, store).with_config(Config::default().concurrency(CONCURRENCY))
}

fn retry<K, C>(_: Arc<K>, _: &kube::Error, _: Arc<C>) -> Action {
    Action::requeue(Duration::from_millis(50))
}

pub async fn run(task: &'static Task, listing: Listing) {
    let client = Client::try_default().await.unwrap();
    match task.work {
        Work::Pods => {
            let reconcile = async |pod: Arc<Pod>, _| {
                let is_placed = pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some());
                task.count(pod.metadata.name.as_deref().unwrap(), is_placed, None);
                Ok(Action::await_change())
            };
            controller(Api::all(client), listing).run(reconcile, retry, Arc::new(())).count().await
        }
        Work::Converge => {
            let namespace = std::env::var("NAMESPACE").unwrap();
            let (widgets, maps) =
                (Api::namespaced(client.clone(), &namespace), Api::namespaced(client, &namespace));
            let (changes, children) = cached(maps.clone(), listing);
            let world = Arc::new(World { task, widgets: widgets.clone(), maps, children });
            controller(widgets, listing).owns_stream(changes).run(converge, retry, world).count().await
        }
        Work::Select => panic!("it has no reads that subscribe"),
        Work::Events | Work::Urgent | Work::Timers => {
            let reconcile = async |widget: Arc<Widget>, _| {
                task.widget(widget.metadata.name.as_deref().unwrap(), &widget.spec);
                match task.work {
                    Work::Urgent => tokio::time::sleep(SLOW_RUN).await,
                    Work::Timers => return Ok(Action::requeue(REQUEUE)),
                    _ => {}
                }
                Ok(Action::await_change())
            };
            controller(Api::all(client), listing).run(reconcile, retry, Arc::new(())).count().await
        }
    };
}

struct World {
    task: &'static Task,
    widgets: Api<Widget>,
    maps: Api<ConfigMap>,
    children: Store<ConfigMap>,
}

async fn converge(widget: Arc<Widget>, world: Arc<World>) -> kube::Result<Action> {
    let (name, mut child) = (widget.name_any(), widget.child());
    if world.children.get(&ObjectRef::from_obj(&child)).is_none_or(|cached| cached.data != child.data) {
        child.owner_references_mut().extend(widget.controller_owner_ref(&()));
        world.maps.patch(&name, &PatchParams::apply("bench").force(), &Patch::Apply(&child)).await?;
    }
    let status = WidgetStatus { child: name.clone() };
    if widget.status.as_ref() != Some(&status) {
        world
            .widgets
            .patch_status(&name, &PatchParams::default(), &Patch::Merge(json!({"status": status})))
            .await?;
    }
    world.task.widget(&name, &widget.spec);
    Ok(Action::await_change())
}
