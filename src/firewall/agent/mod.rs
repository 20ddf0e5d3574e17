//! The agent: keeps one node's kernel at its NodeState.
//!
//! ```text
//! NodeState -> reconciler -> map owner -> kernel
//!                              ^     |--> event feed -> stdout, `kubecast firewall events`
//!               link monitor --'     `--> guard -> keeper -> saved rules
//! ```

pub(super) mod feed;
#[cfg(test)]
mod golden;
mod guard;
mod keeper;
mod metrics;
mod monitor;
mod owner;
mod probe;
mod reconciler;
mod saved;

use std::{path::PathBuf, sync::Arc};

use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
use kubecast_actors::{Cache, Controller, Handle, Key, Manager, Trigger};
use tokio::sync::{Mutex, Notify};

use self::{
    feed::{EventFormat, Feed},
    monitor::LinkMonitor,
    owner::MapOwner,
    probe::Probe,
    reconciler::Enforcer,
    saved::SavedRules,
};
use super::{
    api::{HookChoice, NodeState},
    kernel::{Datapath, Pins, Settings},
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

    #[command(flatten)]
    state_dir: StateDir,

    /// Roll back rules that cut this node off from the API server
    #[arg(
        long,
        env = "KUBECAST_LOCKOUT_GUARD",
        value_name = "BOOL",
        default_value_t = true,
        action = clap::ArgAction::Set,
        value_parser = BoolishValueParser::new(),
    )]
    lockout_guard: bool,

    /// The most flows to remember for policies with allowReplies
    #[arg(
        long,
        env = "KUBECAST_MAX_FLOWS",
        value_name = "N",
        default_value_t = 1 << 17,
        value_parser = clap::value_parser!(u32).range(1 << 10..=1 << 24),
    )]
    max_flows: u32,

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
pub(super) struct PinDir {
    /// The folder on a BPF file system that holds the firewall's maps and links
    #[arg(long, env = "KUBECAST_PIN_DIR", value_name = "DIR", default_value = "/sys/fs/bpf/kubecast")]
    pin_dir: PathBuf,
}

impl PinDir {
    pub(super) fn pins(&self) -> Pins {
        Pins::new(&self.pin_dir)
    }
}

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub(super) struct StateDir {
    /// The folder on the host in which the last confirmed rules survive a reboot
    #[arg(long, env = "KUBECAST_STATE_DIR", value_name = "DIR", default_value = "/var/lib/kubecast")]
    state_dir: PathBuf,
}

impl StateDir {
    pub(super) fn saved_rules(&self) -> SavedRules {
        SavedRules::in_folder(&self.state_dir)
    }
}

/// The agent for the NodeState in `namespace`, and its map owner. With no `cluster`, the environment names one.
pub fn assemble(
    options: &Options,
    namespace: &str,
    cluster: Option<kube::Config>,
) -> (Manager, Handle<owner::Request>) {
    let (node, pins) = (options.node_name.as_str(), options.pin_dir.pins());
    let settings = Settings {
        node: node.into(),
        pins: pins.clone(),
        hook: options.hook,
        filter_other_protocols: options.filter_other_protocols,
        event_rate: options.event_rate,
        max_flows: options.max_flows,
    };
    let (links_changed, status_changed) = (Arc::new(Notify::new()), Trigger::new());
    let monitor = Handle::new("link-monitor", LinkMonitor { changed: links_changed.clone() });
    let feed = Feed::new(options.event_format);
    let events = feed.publisher.clone();
    let owner = MapOwner {
        datapath: Arc::new(Mutex::new(Datapath::new(settings))),
        node: node.to_owned(),
        saved: options.state_dir.saved_rules(),
        probe: Probe { cluster: cluster.clone() },
        guarded: options.lockout_guard,
        monitor: monitor.clone(),
        links_changed,
        status_changed: status_changed.clone(),
        events: events.clone(),
    };
    let owner = Handle::new("map-owner", owner);

    let controller = Controller::new("firewall-agent", Enforcer::new(owner.clone()))
        .cache(Cache::<NodeState>::new().namespaces([namespace]).field("metadata.name", node))
        .expects([Key::namespaced(namespace, node)])
        .triggered_by(&status_changed);
    let manager = cluster
        .map_or_else(Manager::new, |config| Manager::new().config(config))
        .controller(controller)
        .backend(&monitor)
        .backend(&owner)
        .backend(&Handle::new("event-feed", feed))
        .collector(move || metrics::collect(pins.clone(), events.unprinted()));
    (manager, owner)
}
