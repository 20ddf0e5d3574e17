//! The kubecast contender: default settings, metrics on.

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{Resource, api::ObjectMeta};
use kubecast_actors::{Cache, Context, Controller, Manager, Next, Object, Reconciler, Result};
use serde::{Deserialize, Serialize};

use crate::{
    objects::{Widget, WidgetStatus},
    task::{CONCURRENCY, REQUEUE, SLOW_RUN, Task, Work},
};

pub async fn run(task: &'static Task, trimmed: bool) {
    let manager = Manager::new().metrics_address(([127, 0, 0, 1], 0).into());
    let manager = match task.work {
        Work::Pods if trimmed => {
            let placed = Placed::<PodView>(task, |pod| pod.spec.node_name.is_some());
            manager.controller(controller(placed).cache(Cache::<PodView>::new().trimmed()))
        }
        Work::Pods => {
            let placed =
                Placed::<Pod>(task, |pod| pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some()));
            manager.controller(controller(placed))
        }
        Work::Converge => {
            let here = [std::env::var("NAMESPACE").unwrap()];
            let (widgets, children) = (
                Cache::<Widget>::new().namespaces(here.clone()),
                Cache::<ConfigMap>::new().namespaces(here.clone()),
            );
            manager.controller(controller(Widgets(task)).owns::<ConfigMap>().cache(widgets).cache(children))
        }
        Work::Events | Work::Urgent | Work::Timers | Work::Select => {
            manager.controller(controller(Widgets(task)))
        }
    };
    manager.run().await.unwrap();
}

fn controller<R: Reconciler>(reconciler: R) -> Controller<R> {
    Controller::new("bench", reconciler).concurrency(CONCURRENCY.into())
}

#[derive(Resource, Deserialize, Serialize)]
#[resource(inherit = Pod)]
struct PodView {
    metadata: ObjectMeta,
    spec: Placement,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Placement {
    node_name: Option<String>,
}

struct Placed<K>(&'static Task, fn(&K) -> bool);

impl<K: Object> Reconciler for Placed<K> {
    type Resource = K;

    async fn reconcile(&self, pod: &K, cx: &mut Context) -> Result<Next> {
        self.0.count(cx.key().name(), self.1(pod), None);
        Ok(Next::Idle)
    }
}

struct Widgets(&'static Task);

impl Reconciler for Widgets {
    type Resource = Widget;

    async fn reconcile(&self, widget: &Widget, cx: &mut Context) -> Result<Next> {
        if self.0.work == Work::Converge {
            cx.apply_owned(&widget.child()).await?;
            cx.set_status(&WidgetStatus { child: cx.key().name().into() }).await?;
        }
        if self.0.work == Work::Select {
            let partner = [("app", "shop"), ("name", &widget.spec.hosts[0])];
            let found = cx.select::<Widget>(
                &partner.map(|(key, value)| (key.to_owned(), value.to_owned())).into_iter().collect(),
            );
            let [partner] = &found.complete()?[..] else { panic!("{} has no one partner", cx.key()) };
            self.0.widget(cx.key().name(), &partner.spec);
            return Ok(Next::Idle);
        }
        self.0.widget(cx.key().name(), &widget.spec);
        match self.0.work {
            Work::Urgent => tokio::time::sleep(SLOW_RUN).await,
            Work::Timers => return Ok(Next::After(REQUEUE)),
            _ => {}
        }
        Ok(Next::Idle)
    }
}
