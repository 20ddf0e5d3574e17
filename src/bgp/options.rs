//! The operator's flags. Each `--bgp-` flag also answers to the name that cni-nanny gave it.

use std::time::Duration;

use anyhow::ensure;
use clap::value_parser;

use super::{backend::Traceroute, plan::Settings};
use crate::support::{
    names::{MAX_INTERFACE_BYTES, is_label_key, is_object_name},
    quote::quoted,
};

const MAX_FILTERS: usize = 64;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "BGP peer discovery (bgp)")]
pub struct Options {
    /// The AS number of every router
    #[arg(long, value_name = "AS", default_value_t = 12345, allow_negative_numbers = true)]
    #[arg(value_parser = value_parser!(u32).range(1..=u32::MAX.into()))]
    bgp_remote_as: u32,
    /// The BGPFilters of every peer, in order
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    bgp_filters: Vec<String>,
    /// The node label whose value names a rack
    #[arg(long, visible_alias = "node-topology-label", value_name = "KEY", value_parser = label_key)]
    #[arg(default_value = "topology.kubernetes.io/zone")]
    bgp_node_topology_label: String,
    /// The name of the LabelDiscovery
    #[arg(long, visible_alias = "default-name", value_name = "NAME", value_parser = object_name)]
    #[arg(default_value = "default")]
    bgp_default_name: String,
    /// kubecast's own image, for the discovery Jobs, without a tag
    #[arg(long, visible_alias = "job-image-name", value_name = "IMAGE", value_parser = image_name)]
    #[arg(default_value = "kubecast")]
    bgp_job_image_name: String,
    /// That image's tag, or TAG@DIGEST
    #[arg(long, visible_alias = "job-image-tag", value_name = "TAG", value_parser = image_part)]
    #[arg(default_value = env!("CARGO_PKG_VERSION"))]
    bgp_job_image_tag: String,
    /// The service account of the discovery Jobs
    #[arg(long, visible_alias = "service-account-name", value_name = "NAME", value_parser = object_name)]
    #[arg(default_value = "cni-nanny-controller-manager")]
    bgp_service_account_name: String,
    /// How long after its Job has ended an unfinalized rack is probed again
    #[arg(long, visible_alias = "requeue-interval", value_name = "MINUTES", default_value_t = 10)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    bgp_requeue_interval: u16,
    /// Keep a Calico HostEndpoint for this interface of every node; * is all of them
    #[arg(long, visible_alias = "host-endpoint-interface", value_name = "NAME", value_parser = interface)]
    bgp_host_endpoint_interface: Option<String>,
    #[command(flatten)]
    traceroute: Traceroute,
}

impl Options {
    pub(super) fn settings(&self, namespace: &str) -> anyhow::Result<Settings> {
        self.traceroute.check()?;
        let filters = self.bgp_filters.iter().map(|name| name.trim()).filter(|name| !name.is_empty());
        let filters: Result<Vec<_>, _> = filters.map(object_name).collect();
        let filters = filters.map_err(|why| anyhow::anyhow!("--bgp-filters: {why}"))?;
        ensure!(filters.len() <= MAX_FILTERS, "--bgp-filters takes at most {MAX_FILTERS} names");
        Ok(Settings {
            namespace: namespace.to_owned(),
            discovery_name: self.bgp_default_name.clone(),
            topology_label: self.bgp_node_topology_label.clone(),
            remote_as: self.bgp_remote_as,
            filters,
            image: format!("{}:{}", self.bgp_job_image_name, self.bgp_job_image_tag),
            service_account: self.bgp_service_account_name.clone(),
            requeue_interval: Duration::from_mins(self.bgp_requeue_interval.into()),
            host_endpoint_interface: self.bgp_host_endpoint_interface.clone().filter(|name| !name.is_empty()),
            probe_arguments: self.traceroute.arguments(),
        })
    }
}

fn checked(text: &str, is_valid: bool, what: &str) -> Result<String, String> {
    if is_valid { Ok(text.to_owned()) } else { Err(format!("{} is not {what}", quoted(text))) }
}

fn object_name(text: &str) -> Result<String, String> {
    checked(text, is_object_name(text), "a name of at most 253 lower-case letters, digits, '-' and '.'")
}

fn label_key(text: &str) -> Result<String, String> {
    checked(text, is_label_key(text), "a label key such as topology.kubernetes.io/zone")
}

fn image_part(text: &str) -> Result<String, String> {
    let is_valid = (1..=255).contains(&text.len()) && text.chars().all(|it| it.is_ascii_graphic());
    checked(text, is_valid, "1 to 255 characters without spaces")
}

fn image_name(text: &str) -> Result<String, String> {
    let is_tagged = text.rsplit('/').next().is_some_and(|last| last.contains([':', '@']));
    checked(&image_part(text)?, !is_tagged, "a name alone; the tag goes in --bgp-job-image-tag")
}

/// Empty is allowed, and means none.
fn interface(text: &str) -> Result<String, String> {
    let is_name = text.len() <= MAX_INTERFACE_BYTES
        && text.chars().all(|it| it.is_ascii_alphanumeric() || "_.-".contains(it));
    checked(text, is_name || text == "*", "* or an interface name of at most 15 characters")
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;

    fn parse(flags: &[&str]) -> anyhow::Result<Settings> {
        let command = Options::augment_args(clap::Command::new("operator").no_binary_name(true));
        Options::from_arg_matches(&command.try_get_matches_from(flags)?)?.settings("racks")
    }

    #[test]
    fn the_as_is_any_32_bit_number_but_zero() {
        for number in [1, u32::MAX] {
            assert_eq!(parse(&["--bgp-remote-as", &number.to_string()]).unwrap().remote_as, number);
        }
        for number in ["0", "-1", "4294967296"] {
            let error = parse(&["--bgp-remote-as", number]).err().unwrap().to_string();
            assert!(error.contains("is not in 1..=4294967295"), "{error}");
        }
    }

    #[test]
    fn filters_are_trimmed_and_keep_their_order() {
        assert_eq!(parse(&["--bgp-filters=b, a ,,"]).unwrap().filters, ["b", "a"]);
        assert!(parse(&["--bgp-filters="]).unwrap().filters.is_empty());
    }

    #[test]
    fn a_bad_flag_is_refused_with_its_cause() {
        for (flag, cause) in [
            ("--bgp-filters=a,B c", r#"--bgp-filters: "B c" is not a name"#),
            (&format!("--bgp-filters={}", "a,".repeat(65)), "at most 64 names"),
            ("--node-topology-label=a == \"b\" || c", "is not a label key"),
            ("--job-image-name=example.com:5000/kubecast:1", "the tag goes in"),
            ("--host-endpoint-interface=sixteen-letters-", "at most 15"),
            ("--requeue-interval=0", "0 is not in 1.."),
            ("--traceroute-count=257", "257 is not in 1..=256"),
            ("--bgp-neighbor-count=11", "10 probes cannot find 11 routers"),
        ] {
            let error = parse(&[flag]).err().unwrap().to_string();
            assert!(error.contains(cause), "{flag}: {error}");
        }
    }

    #[test]
    fn an_empty_interface_means_no_host_endpoints() {
        assert_eq!(parse(&["--host-endpoint-interface="]).unwrap().host_endpoint_interface, None);
    }
}
