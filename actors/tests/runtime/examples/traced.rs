//! The OpenTelemetry example.

#[expect(dead_code, reason = "its main")]
#[path = "../../../examples/traced.rs"]
mod example;

use std::sync::{Arc, Mutex};

use k8s_openapi::api::core::v1::ConfigMap;
use opentelemetry_sdk::{
    error::OTelSdkResult,
    trace::{SpanData, SpanExporter},
};
use serde_json::json;

use super::start;
use crate::fixture::*;

#[derive(Clone, Debug, Default)]
struct Collector(Arc<Mutex<Vec<SpanData>>>);

impl SpanExporter for Collector {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.0.lock().unwrap().extend(batch);
        Ok(())
    }
}

#[tokio::test]
async fn a_run_is_exported_with_its_request_and_its_call_as_children() {
    let (world, collector) = (World::new("traced").await, Collector::default());
    world.put::<ConfigMap>("a", json!({"metadata": {"labels": {"example.com/numbered": ""}}})).await;
    let (subscriber, provider) = example::telemetry(collector.clone());
    // The manager runs on this thread.
    let _default = tracing::subscriber::set_default(subscriber);
    let (running, _proxy) = start("numbers", example::manager()).await;
    running.idle().await;
    running.stop().await;
    provider.shutdown().unwrap();

    let spans = collector.0.lock().unwrap();
    let describe = |span: &SpanData| {
        let parent = spans.iter().find(|other| other.span_context.span_id() == span.parent_span_id);
        let shown = ["object", "backend", "http.request.method", "http.response.status_code", "url.path"];
        let values = shown.iter().filter_map(|key| span.attributes.iter().find(|it| it.key.as_str() == *key));
        let values: String = values.map(|it| format!(" {}", it.value)).collect();
        format!("{} > {}{values}", parent.map_or("root", |parent| &parent.name), span.name)
    };
    let mut tree: Vec<_> = spans.iter().map(describe).collect();
    tree.sort();
    let expected = [
        "call > count",
        "reconcile > call counter",
        "reconcile > request PATCH 200 /api/v1/namespaces/traced/configmaps/a",
        "root > reconcile traced/a",
    ];
    assert_eq!(tree, expected);
}
