//! `/metrics`, and the gauges that are sampled rather than kept current.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::{Router, routing::get};
use futures::future::{BoxFuture, join_all};
use http::header::CONTENT_TYPE;
use metrics::gauge;

use super::{Collector, Overview};
use crate::{
    core::{Result, Task},
    tree::Message,
};

const SAMPLE_PERIOD: Duration = Duration::from_secs(2);
const COLLECTOR_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) fn metrics_routes(overview: &Arc<Overview>, collectors: Vec<Collector>) -> Router {
    let (overview, collectors) = (Arc::clone(overview), Arc::new(collectors));
    let scrape = move || async move {
        overview.sample().await;
        let collected =
            join_all(collectors.iter().map(|collect| tokio::time::timeout(COLLECTOR_TIMEOUT, collect())))
                .await;
        let mut text = overview.registry.render();
        text.extend(collected.into_iter().flatten());
        ([(CONTENT_TYPE, "text/plain; version=0.0.4")], text)
    };
    Router::new().route("/metrics", get(scrape))
}

impl Overview {
    async fn sample(&self) {
        join_all(self.all_controllers().iter().map(|controller| controller.ask(Message::Report))).await;
        self.registry.with(|| self.sample_caches_and_tasks());
    }

    fn sample_caches_and_tasks(&self) {
        gauge!("kubecast_tasks").set(tokio::runtime::Handle::current().metrics().num_alive_tasks() as f64);
        // Summed by kind: a selector can hold a name, and no label may name an object.
        let mut kinds: BTreeMap<String, (usize, usize, Duration)> = BTreeMap::new();
        for store in self.clusters.all_caches().iter().flat_map(|caches| caches.stores()) {
            let (objects, quarantined, age) = kinds.entry(store.scope.kind.to_string()).or_default();
            *objects += store.len();
            *quarantined += store.quarantined();
            *age = store.health().last_contact.elapsed().max(*age);
        }
        // The gauges of a cache that has ended go to zero.
        let before = std::mem::replace(&mut *self.sampled.lock(), kinds.keys().cloned().collect());
        before.into_iter().for_each(|kind| _ = kinds.entry(kind).or_default());
        for (kind, (objects, quarantined, age)) in kinds {
            let labels = [("resource", kind)];
            gauge!("kubecast_cache_objects", &labels).set(objects as f64);
            gauge!("kubecast_cache_quarantined_objects", &labels).set(quarantined as f64);
            gauge!("kubecast_watch_age_seconds", &labels).set(age);
        }
    }
}

/// Keeps gauges fresh for a recorder that is not ours, and keeps ours from hoarding samples between scrapes.
pub(crate) struct Sampler(pub(crate) Arc<Overview>);

impl Task for Sampler {
    fn run(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            loop {
                tokio::time::sleep(SAMPLE_PERIOD).await;
                let Self(overview) = self;
                if overview.registry.is_served() {
                    overview.registry.run_upkeep()
                } else {
                    overview.sample().await
                }
            }
        })
    }
}
