//! The daemons' log, on standard error.

use clap::ValueEnum;
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
}

/// ractor's span would prefix every line with an actor id, and kube logs each failed request, which the runtime
/// already reports once and with its context.
const SILENCED: &str = "ractor=off,kube_client=off";

pub(super) fn start(format: Format) {
    let wanted = std::env::var("RUST_LOG").ok().filter(|wanted| !wanted.is_empty());
    let directives = format!("{SILENCED},{}", wanted.unwrap_or_else(|| LevelFilter::INFO.to_string()));
    let builder =
        tracing_subscriber::fmt().with_env_filter(EnvFilter::new(directives)).with_writer(std::io::stderr);
    match format {
        Format::Text => builder.with_target(false).init(),
        Format::Json => builder.json().flatten_event(true).with_span_list(false).init(),
    }
}
