//! The firewall's part of `kubecast operator`.
//!
//! | Controller | Runs for | Writes |
//! |---|---|---|
//! | `firewall-nodes` | each Node | its NodeState |
//! | `firewall-policies` | each IngressNodeFirewall | its status |
//! | `firewall-ordered-policies` | all NodeFirewallPolicies at once | their status, which moves rollouts on |
//! | `firewall-peers` | all `nodes` peers at once | their NodeAddressSlices |
//! | `firewall-heartbeats` | each Node | whether its agent is silent |
//! | `firewall-config` | the Config | the agents' DaemonSet |
//! | `firewall-certificate` | the webhook's configuration | its CA bundle, and the Secret |

mod config;
pub(super) mod daemon_set;
mod fleet;
mod heartbeats;
mod liveness;
mod merges;
mod node_states;
mod ordered_status;
mod peers;
mod policy_status;
mod progress;
mod rollout;
mod slices;
mod views;
mod webhook;

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use clap::value_parser;
use k8s_openapi::{api::core::v1::PodTemplateSpec, apimachinery::pkg::util::intstr::IntOrString};
use kubecast_actors::{Certificate, Issuer, Manager, Webhook};

use self::{
    config::Agents, heartbeats::Heartbeats, node_states::NodeStates, ordered_status::OrderedStatus,
    peers::Peers, policy_status::PolicyStatus,
};
use crate::support::bind_address::{BindAddress, bind_address};

/// Upstream's Lease, so that its operator and ours never both write.
const LEASE: &str = "d902e78d.ingress-nodefw";
const WEBHOOK_SECRET: &str = "kubecast-webhook-tls";

/// The flags of the firewall's controllers.
#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Firewall")]
pub struct Options {
    /// The image of the agents that an IngressNodeFirewallConfig brings up
    #[arg(long, env = "DAEMONSET_IMAGE", value_name = "IMAGE")]
    agent_image: Option<String>,
    /// A pod template to merge over the agents' own; containers merge by name
    #[arg(long, env = "KUBECAST_AGENT_TEMPLATE", value_name = "JSON", value_parser = daemon_set::parse_template)]
    agent_template: Option<Box<PodTemplateSpec>>,
    /// How many agents an upgrade replaces at once, such as 3 or 10%; 1 by default
    #[arg(long, value_name = "N", value_parser = daemon_set::parse_max_unavailable)]
    agent_max_unavailable: Option<IntOrString>,
    /// How long to wait for an agent to remove its rules before giving up on it
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = value_parser!(u64).range(1..=86_400))]
    teardown_timeout: u64,
    /// Serve the admission webhook
    #[arg(long)]
    enable_webhook: bool,
    /// Where to serve the webhook
    #[arg(long, value_name = "ADDRESS", default_value = ":9443", value_parser = bind_address)]
    webhook_bind_address: BindAddress,
    /// The ValidatingWebhookConfiguration to issue a certificate for
    #[arg(long, value_name = "NAME", default_value = "kubecast")]
    webhook_configuration: String,
    /// How often to replace the webhook's certificate
    #[arg(
        long,
        value_name = "SECONDS",
        default_value_t = 30 * 86_400,
        value_parser = value_parser!(u64).range(1..=Issuer::MAX_ROTATION.as_secs()),
    )]
    webhook_cert_rotation: u64,
    /// Serve tls.crt and tls.key from this folder, and issue no certificate
    #[arg(long, value_name = "FOLDER")]
    webhook_cert_dir: Option<PathBuf>,
}

/// Adds the firewall's controllers, and its webhook if that is enabled.
pub fn register(manager: Manager, options: &Options, namespace: &str) -> anyhow::Result<Manager> {
    let teardown_timeout = Duration::from_secs(options.teardown_timeout);
    let nodes = NodeStates { namespace: namespace.to_owned(), teardown_timeout, merges: Default::default() };
    let image = options.agent_image.clone().filter(|image| !image.is_empty());
    let overrides = daemon_set::Overrides {
        template: options.agent_template.as_deref().cloned().unwrap_or_default(),
        max_unavailable: options.agent_max_unavailable.clone(),
    };
    let agents = Agents { namespace: namespace.to_owned(), image, overrides, teardown_timeout };
    let mut manager = manager
        .controller(nodes.controller().lease(LEASE))
        .controller(PolicyStatus::controller(namespace).lease(LEASE))
        .controller(OrderedStatus { namespace: namespace.to_owned() }.controller().lease(LEASE))
        .controller(Peers { namespace: namespace.to_owned() }.controller().lease(LEASE))
        .controller(Heartbeats { namespace: namespace.to_owned() }.controller().lease(LEASE))
        .controller(agents.controller().lease(LEASE))
        .rule(super::eviction::rule());
    if !options.enable_webhook {
        return Ok(manager);
    }

    let address = options
        .webhook_bind_address
        .resolve()
        .context("--enable-webhook needs a --webhook-bind-address other than 0")?;
    let issuer = Issuer::new(namespace, WEBHOOK_SECRET)
        .only(webhook::NAME)
        .only(webhook::ORDERED_NAME)
        .rotation(Duration::from_secs(options.webhook_cert_rotation));
    let certificate =
        options.webhook_cert_dir.as_ref().map_or_else(|| issuer.certificate(), Certificate::from_directory);
    if options.webhook_cert_dir.is_none() {
        manager =
            manager.controller(issuer.controller("firewall-certificate", &options.webhook_configuration));
    }
    Ok(webhook::register(manager, Webhook::new(address, certificate), namespace))
}
