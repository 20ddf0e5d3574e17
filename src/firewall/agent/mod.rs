//! The agent: keeps one node's kernel at its NodeState.
//!
//! ```text
//! NodeState -> reconciler -> map owner -> kernel
//!                              ^     `--> event feed -> stdout, `kubecast firewall events`
//!               link monitor --'
//! ```

mod commands;
mod feed;
mod metrics;
mod monitor;
mod owner;
mod reconciler;

use std::{path::PathBuf, sync::Arc};

use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
pub use commands::Command;
use kubecast_actors::{Cache, Controller, Handle, Key, Manager, Trigger};
use tokio::sync::Notify;

use self::{
    feed::{EventFormat, Feed},
    monitor::LinkMonitor,
    owner::MapOwner,
    reconciler::Enforcer,
};
use super::{
    api::{HookChoice, NodeState},
    datapath::{Pins, Settings},
};

/// The flags of `kubecast agent`.
#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Firewall")]
pub struct Options {
    /// This node's name, which is also that of its IngressNodeFirewallNodeState
    #[arg(long, env = "NODE_NAME", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    node_name: String,

    #[command(flatten)]
    pin_dir: PinDir,

    /// Where to attach; auto tries native XDP, then TCX, then generic XDP
    #[arg(long, env = "KUBECAST_HOOK", value_enum, ignore_case = true, default_value_t)]
    hook: HookChoice,

    /// Put GRE, ESP, VRRP and all other IP protocols under rules that name no protocol
    #[arg(long, env = "KUBECAST_FILTER_OTHER_PROTOCOLS", value_parser = BoolishValueParser::new())]
    filter_other_protocols: bool,

    /// How drop events are printed on standard output
    #[arg(long, env = "KUBECAST_EVENT_FORMAT", value_name = "FORMAT", value_enum, default_value_t)]
    event_format: EventFormat,

    /// The most drop events a second; 0 turns them off in the kernel
    #[arg(long, env = "KUBECAST_EVENT_RATE", value_name = "N", default_value_t = 100)]
    event_rate: u32,
}

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
struct PinDir {
    /// The folder on a BPF file system that holds the firewall's maps and links
    #[arg(long, env = "KUBECAST_PIN_DIR", value_name = "DIR", default_value = "/sys/fs/bpf/kubecast")]
    pin_dir: PathBuf,
}

impl PinDir {
    fn pins(&self) -> Pins {
        Pins::new(&self.pin_dir)
    }
}

/// Adds the agent for the NodeState in `namespace`.
pub fn register(manager: Manager, options: &Options, namespace: &str) -> anyhow::Result<Manager> {
    Ok(assemble(manager, options, namespace).0)
}

/// Like [`register`], and also returns the map owner, so that a test can kill it.
pub fn assemble(manager: Manager, options: &Options, namespace: &str) -> (Manager, Handle<owner::Request>) {
    let (node, pins) = (options.node_name.as_str(), options.pin_dir.pins());
    let settings = Settings {
        node: node.into(),
        pins: pins.clone(),
        hook: options.hook,
        filter_other_protocols: options.filter_other_protocols,
        event_rate: options.event_rate,
    };
    let (links_changed, status_changed) = (Arc::new(Notify::new()), Trigger::new());
    let monitor = Handle::new("link-monitor", LinkMonitor { changed: links_changed.clone() });
    let feed = Feed::new(options.event_format);
    let events = feed.publisher.clone();
    let owner =
        MapOwner::new(settings, monitor.clone(), links_changed, status_changed.clone(), events.clone());
    let owner = Handle::new("map-owner", owner);

    let controller = Controller::new("firewall-agent", Enforcer { owner: owner.clone() })
        .cache(Cache::<NodeState>::new().namespaces([namespace]).field("metadata.name", node))
        .expects([Key::namespaced(namespace, node)])
        .triggered_by(&status_changed);
    let manager = manager
        .controller(controller)
        .backend(&monitor)
        .backend(&owner)
        .backend(&Handle::new("event-feed", feed))
        .collector(move || metrics::collect(pins.clone(), events.unprinted()));
    (manager, owner)
}
