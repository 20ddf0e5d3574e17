//! The daemons' log, on standard error.

use clap::ValueEnum;
use tracing_subscriber::{
    EnvFilter,
    filter::{LevelFilter, filter_fn},
    prelude::*,
};

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
}

/// ractor's span would prefix every line with an actor id.
const SILENCED: &str = "ractor=off";

pub(super) fn start(format: Format) {
    let wanted = std::env::var("RUST_LOG").ok().filter(|wanted| !wanted.is_empty());
    let directives = format!("{SILENCED},{}", wanted.unwrap_or_else(|| LevelFilter::INFO.to_string()));
    // Whatever RUST_LOG says: kube's lines can quote credentials, and the runtime reports the same failures.
    let not_kube = filter_fn(|line| !line.target().starts_with("kube_client"));
    let log = tracing_subscriber::registry().with(not_kube).with(EnvFilter::new(directives));
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    match format {
        Format::Text => log.with(lines.with_target(false)).init(),
        Format::Json => log.with(lines.json().flatten_event(true).with_span_list(false)).init(),
    }
}
