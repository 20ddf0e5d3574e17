//! `IngressNodeFirewallConfig`: where and how the agents run.

use std::{collections::BTreeMap, net::SocketAddr, str::FromStr};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::resource::resource;

/// The name of the one Config that counts, in the operator's namespace.
pub const CONFIG_NAME: &str = "ingressnodefirewallconfig";

/// On the Config from before the operator starts the first agent until it has removed the last.
pub const TEARDOWN_FINALIZER: &str = "kubecast.io/teardown";

/// The most further addresses that the lock-out guard probes.
const MAX_MUST_REACH: usize = 16;

resource! {
    /// Runs the firewall's agents. Only the one named ingressnodefirewallconfig in the operator's namespace counts.
    Config { spec: ConfigSpec, status: ConfigStatus }
    group = "ingressnodefirewall.openshift.io",
    kind = "IngressNodeFirewallConfig", plural = "ingressnodefirewallconfigs", scope = NamespaceResourceScope,
    columns = [
        { "name": "Available", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Available\")].status" },
        { "name": "Status", "type": "string", "jsonPath": ".status.conditions[?(@.status==\"True\")].message" },
        { "name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp" },
    ]
}

/// The settings of the agents.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConfigSpec {
    /// The labels that a node needs to get an agent. When empty, every Linux node gets one.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    /// Makes the agents log at debug level.
    #[serde(default)]
    pub debug: bool,
    /// Asks for bpfman to load the programs, which is not supported: the Config then reports Degraded.
    #[serde(default)]
    pub ebpf_program_manager_mode: bool,
    /// Where to attach: TCX, Clsact, XDP, or Auto, the default, which is TCX where the kernel has it and else Clsact.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hook: Option<HookChoice>,
    /// Puts IP protocols that rules cannot name, such as GRE, ESP and VRRP, under the rules that name no
    /// protocol. By default they pass.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filter_other_protocols: Option<bool>,
    /// Whether agents roll back rules that cut their node off from the API server. By default they do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lockout_guard: Option<bool>,
    /// Further TCP addresses, such as 10.0.0.9:22 or [fd00::9]:443, that rules must not cut a node off from.
    #[allow(rustdoc::broken_intra_doc_links, reason = "an IPv6 address, in the text of the CRD")]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_MUST_REACH), inner(length(max = 64)))]
    pub must_reach: Vec<String>,
}

impl ConfigSpec {
    /// Checks `mustReach` in the form in which the agents get it.
    pub fn check_must_reach(&self) -> Result<(), String> {
        self.must_reach.join(",").parse::<MustReach>().map(drop)
    }
}

/// The addresses of `mustReach`, read from a list with commas.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MustReach(pub Vec<SocketAddr>);

impl FromStr for MustReach {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let address = |text: &str| {
            let address = text.parse().ok().filter(|address: &SocketAddr| address.port() != 0);
            address.ok_or_else(|| format!("{text:?} is not an IP address and a port"))
        };
        let addresses = list.split_terminator(',').map(address).collect::<Result<Vec<_>, _>>()?;
        if addresses.len() > MAX_MUST_REACH {
            return Err(format!("{} addresses exceed the limit of {MAX_MUST_REACH}", addresses.len()));
        }
        Ok(Self(addresses))
    }
}

/// Which hook the agents use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
pub enum HookChoice {
    #[default]
    Auto,
    #[serde(rename = "XDP")]
    Xdp,
    #[serde(rename = "TCX")]
    Tcx,
    Clsact,
}

/// The state of the agents.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConfigStatus {
    /// Available, Progressing and Degraded. Exactly one is True.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn must_reach_takes_up_to_sixteen_addresses_with_ports() {
        let count = |list: &str| list.parse::<MustReach>().map(|it| it.0.len());
        assert_eq!([count(""), count("10.0.0.9:22,[fd00::9]:443")], [Ok(0), Ok(2)]);
        for bad in ["10.0.0.9", "bastion:22", "10.0.0.9:0"] {
            assert_eq!(count(bad), Err(format!("{bad:?} is not an IP address and a port")));
        }
        assert_eq!(count(&"10.0.0.9:22,".repeat(16)), Ok(16));
        assert_eq!(count(&"10.0.0.9:22,".repeat(17)), Err("17 addresses exceed the limit of 16".into()));
    }
}
