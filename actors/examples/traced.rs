//! Exports each run as an OpenTelemetry trace, with its API requests and backend calls as child spans. The controller
//! gives each ConfigMap that has the label `example.com/numbered` a serial number.
//!
//! The exporter here prints the spans. To send them to a collector, pass another `SpanExporter`, such as OTLP's.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, core::Expression};
use kubecast_actors::{
    Backend, Cache, Context, Controller, Handle, Mailbox, Manager, Next, Reconciler, Reply, Result, Verb,
};
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::{
    error::OTelSdkResult,
    trace::{SdkTracerProvider, SpanData, SpanExporter},
};
use tracing_subscriber::{EnvFilter, layer::SubscriberExt};

/// The subscriber to install, and the provider to shut down at the end, which exports what is still waiting.
pub fn telemetry(
    exporter: impl SpanExporter + 'static,
) -> (impl tracing::Subscriber + Send + Sync, SdkTracerProvider) {
    let provider = SdkTracerProvider::builder().with_batch_exporter(exporter).build();
    let subscriber = tracing_subscriber::registry()
        // The actor library's own spans last as long as their actors.
        .with(EnvFilter::new("info,ractor=off"))
        .with(tracing_opentelemetry::layer().with_tracer(provider.tracer("numbers")));
    (subscriber, provider)
}

#[derive(Debug)]
struct Printer;

impl SpanExporter for Printer {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        for SpanData { name, span_context: span, parent_span_id: parent, attributes, .. } in batch {
            println!("{} {parent} > {} {name} {attributes:?}", span.trace_id(), span.span_id());
        }
        Ok(())
    }
}

struct Counter;

impl Backend for Counter {
    type Message = Reply<u64>;

    async fn serve(&self, mut mailbox: Mailbox<Reply<u64>>) -> Result<()> {
        for number in 1.. {
            let reply = mailbox.recv().await;
            // The backend's own work goes under the call that asked for it.
            tracing::info_span!(parent: reply.span(), "count").in_scope(|| reply.send(number));
        }
        Ok(())
    }
}

struct Numbers(Handle<Reply<u64>>);

impl Reconciler for Numbers {
    type Resource = ConfigMap;

    async fn reconcile(&self, map: &ConfigMap, cx: &mut Context) -> Result<Next> {
        if !map.annotations().contains_key("example.com/number") {
            let number = cx.call(&self.0, |reply| reply).await?.to_string();
            let patch = serde_json::json!({"metadata": {"annotations": {"example.com/number": number}}});
            cx.merge_patch(map, &patch).await?;
        }
        Ok(Next::Idle)
    }
}

pub fn manager() -> Manager {
    let counter = Handle::new("counter", Counter);
    let controller = Controller::new("numbers", Numbers(counter.clone()))
        .cache(Cache::<ConfigMap>::new().labels(Expression::Exists("example.com/numbered".into()).into()))
        .permits::<ConfigMap>([Verb::Patch]);
    Manager::new().backend(&counter).controller(controller)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (subscriber, provider) = telemetry(Printer);
    tracing::subscriber::set_global_default(subscriber)?;
    manager().run().await?;
    Ok(provider.shutdown()?)
}
