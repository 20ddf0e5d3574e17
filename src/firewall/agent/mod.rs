//! The agent: keeps one node's kernel at its NodeState and its ordered policies.
//!
//! ```text
//! NodeState -> reconciler --.                 planner
//!  policies, sets, slices --+                    |   .--> kernel -> event feed
//!            link monitor --+--> map owner -> executor --> saved rules
//!                   probe --'                   |  ^
//!                                        events v  | commands
//!                                           state machine
//! ```

mod desired;
mod executor;
pub(super) mod feed;
#[cfg(test)]
mod golden;
mod heartbeat;
mod machine;
mod metrics;
mod monitor;
mod owner;
mod plan;
mod policies;
mod probe;
mod reconciler;
mod report;
mod rollback;
mod saved;
mod selection;
mod upstream;
mod watchlist;

use std::{path::PathBuf, sync::Arc, time::Duration};

use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
use k8s_openapi::api::core::v1::Node;
use kubecast_actors::{Cache, Controller, Error, Handle, Key, Manager, Trigger, Verb};
use tokio::sync::{Mutex, mpsc, watch};

use self::{
    feed::{EventFormat, Publisher},
    machine::Guard,
    owner::{Health, MapOwner, Readiness},
    policies::Policies,
    probe::Prober,
    reconciler::Enforcer,
    saved::SavedRules,
    upstream::Lookout,
};
use super::{
    api::{Config, Firewall, HookChoice, MustReach, NodeState},
    eviction::{self, Eviction},
    kernel::{Pins, Settings},
};

/// How long the ports wait for pinned or saved rules to be enforced. Then the health port opens to say what is wrong.
const START_TIMEOUT: Duration = Duration::from_secs(30);
const NEWS_QUEUE: usize = 256;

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

    /// Further TCP addresses that the lock-out guard keeps this node from being cut off from
    #[arg(long, env = "KUBECAST_MUST_REACH", value_name = "IP:PORT,...")]
    must_reach: Option<MustReach>,

    /// The most flows to remember for policies with allowReplies
    #[arg(
        long,
        env = "KUBECAST_MAX_FLOWS",
        value_name = "N",
        default_value_t = 1 << 17,
        value_parser = clap::value_parser!(u32).range(1 << 10..=1 << 24),
    )]
    max_flows: u32,

    /// Where to attach; auto is TCX where the kernel has it, and else clsact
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
    let (status_changed, events) = (Trigger::new(), Publisher::new(options.event_format));
    let policies_changed = Trigger::new();
    let (news_sender, news) = mpsc::channel(NEWS_QUEUE);
    let (health_sender, health) = watch::channel(Health::default());
    let owner = MapOwner {
        settings,
        guard: if options.lockout_guard { Guard::On } else { Guard::Off },
        saved: options.state_dir.saved_rules(),
        prober: Prober {
            cluster: cluster.clone(),
            namespace: namespace.to_owned(),
            must_reach: options.must_reach.clone().unwrap_or_default().0,
        },
        events: events.clone(),
        status_changed: status_changed.clone(),
        policies_changed: policies_changed.clone(),
        health: health_sender,
        news: Arc::new(Mutex::new(news)),
    };
    let owner = Handle::new("map-owner", owner);

    let (state_report, policy_report) = (heartbeat::ReportOwed::default(), heartbeat::ReportOwed::default());
    let (has_begun, knows_policies) = watch::channel(false);
    let policies = Policies {
        namespace: namespace.into(),
        node: node.into(),
        owner: owner.clone(),
        report: policy_report.clone(),
        changed: policies_changed,
        has_begun,
    };
    let controller = Controller::new(
        "firewall-agent",
        Enforcer::new(owner.clone(), pins.clone(), state_report.clone(), knows_policies),
    )
    .cache(Cache::<NodeState>::new().namespaces([namespace]).field("metadata.name", node))
    .expects([Key::namespaced(namespace, node)])
    .triggered_by(&status_changed)
    // Asked only when the NodeState goes.
    .permits::<Firewall>([Verb::List])
    .permits::<Config>([Verb::Get])
    .permits::<Node>([Verb::Get]);
    let (feed, readiness) = (events.clone(), health.clone());
    let manager = cluster
        .map_or_else(Manager::new, |config| Manager::new().config(config))
        .controller(controller)
        .controller(policies.controller())
        .controller(heartbeat::controller(namespace, node, owner.clone(), [state_report, policy_report]))
        .controller(Lookout { node: node.into(), pins: pins.clone(), status_changed }.controller())
        .rule(eviction::rule())
        .backend(&owner)
        .task("link-monitor", move || monitor::run(news_sender.clone()))
        .task("event-feed", move || feed.clone().serve())
        .start_after(started(health.clone()))
        .readiness_check("firewall", move || match &readiness.borrow().readiness {
            Readiness::Ready => Ok(()),
            Readiness::Starting => Err(Error::msg("the programs are being loaded")),
            Readiness::CannotLoad(why) => Err(Error::msg(why)),
        })
        .collector(move || {
            metrics::collect(pins.clone(), health.borrow().interfaces.clone(), events.unprinted())
        });
    (manager, owner)
}

/// Opens the node. Call it once the manager has stopped, so that nothing puts the rules back.
pub async fn leave(options: &Options, eviction: &Eviction) -> anyhow::Result<()> {
    options.pin_dir.pins().remove()?;
    options.state_dir.saved_rules().remove()?;
    // Even if no rules were left: the namespace has refused the Event of a teardown that came first.
    eviction.announce_open(&options.node_name).await;
    eviction.release_node_state(&options.node_name).await
}

async fn started(mut health: watch::Receiver<Health>) {
    let started = health.wait_for(|health| health.readiness != Readiness::Starting);
    if tokio::time::timeout(START_TIMEOUT, started).await.is_err() {
        tracing::warn!("the programs are still being loaded after {START_TIMEOUT:?}");
    }
}
