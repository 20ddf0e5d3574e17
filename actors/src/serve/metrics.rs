//! `/metrics`, and the gauges that are sampled rather than kept current.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::{Router, routing::get};
use futures::future::{BoxFuture, join_all};
use http::header::CONTENT_TYPE;
use metrics::gauge;
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use parking_lot::Mutex;

use super::{Collector, Overview};
use crate::{
    core::{Error, Result, Task},
    tree::Message,
};

const SAMPLE_PERIOD: Duration = Duration::from_secs(2);
const COLLECTOR_TIMEOUT: Duration = Duration::from_secs(5);
const SECONDS: [f64; 16] =
    [0.0001, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 10., 30., 60., 300.];

/// Installs the process's one recorder, which all its managers share.
pub(crate) fn install_exporter() -> Result<PrometheusHandle> {
    static INSTALLED: Mutex<Option<PrometheusHandle>> = Mutex::new(None);
    let mut installed = INSTALLED.lock();
    if let Some(exporter) = &*installed {
        return Ok(exporter.clone());
    }
    let builder =
        PrometheusBuilder::new().set_buckets_for_metric(Matcher::Suffix("_seconds".into()), &SECONDS)?;
    let taken =
        |error| Error::from(error).context("serve your own recorder's metrics and leave metrics_address out");
    Ok(installed.insert(builder.install_recorder().map_err(taken)?).clone())
}

pub(crate) fn metrics_routes(
    overview: &Arc<Overview>,
    exporter: PrometheusHandle,
    collectors: Vec<Collector>,
) -> Router {
    let (overview, collectors) = (Arc::clone(overview), Arc::new(collectors));
    let scrape = move || async move {
        overview.sample().await;
        let collected =
            join_all(collectors.iter().map(|collect| tokio::time::timeout(COLLECTOR_TIMEOUT, collect())))
                .await;
        let mut text = exporter.render();
        text.extend(collected.into_iter().flatten());
        ([(CONTENT_TYPE, "text/plain; version=0.0.4")], text)
    };
    Router::new().route("/metrics", get(scrape))
}

impl Overview {
    async fn sample(&self) {
        join_all(self.controllers.iter().map(|controller| controller.ask(Message::Report))).await;
        gauge!("kubecast_tasks").set(tokio::runtime::Handle::current().metrics().num_alive_tasks() as f64);
        // Summed by kind: a selector can hold a name, and no label may name an object.
        let mut kinds: BTreeMap<String, (usize, usize, Duration)> = BTreeMap::new();
        for store in &self.stores {
            let (objects, quarantined, age) = kinds.entry(store.scope.kind.to_string()).or_default();
            *objects += store.len();
            *quarantined += store.quarantined();
            *age = store.health().last_contact.elapsed().max(*age);
        }
        for (kind, (objects, quarantined, age)) in kinds {
            let labels = [("resource", kind)];
            gauge!("kubecast_cache_objects", &labels).set(objects as f64);
            gauge!("kubecast_cache_quarantined_objects", &labels).set(quarantined as f64);
            gauge!("kubecast_watch_age_seconds", &labels).set(age);
        }
    }
}

/// Keeps gauges fresh for a recorder that is not ours, and keeps ours from hoarding samples between scrapes.
pub(crate) struct Sampler {
    pub(crate) overview: Arc<Overview>,
    pub(crate) exporter: Option<PrometheusHandle>,
}

impl Task for Sampler {
    fn run(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            loop {
                tokio::time::sleep(SAMPLE_PERIOD).await;
                match &self.exporter {
                    Some(exporter) => exporter.run_upkeep(),
                    None => self.overview.sample().await,
                }
            }
        })
    }
}
