//! The controller's flags and variables.

use std::{net::SocketAddr, path::PathBuf};

use super::api::{invalid::Invalid, reply::Form, subnet::Subnet};
use super::backend::Servers;
use super::ovsdb::{Endpoint, TlsFiles};
use crate::support::bind_address::{BindAddress, bind_address};

const PORT: u16 = 6641;
const LOCAL_SOCKET: &str = "/var/run/ovn/ovnnb_db.sock";
const MAX_SERVERS: usize = 16;
/// The variables that may name the database's host, best first.
const HOST_VARIABLES: [&str; 2] = ["OVN_NB_TCP_SERVICE_HOST", "HOST_IP"];

// Values stay text until the controller is enabled, so that a stray variable cannot stop the other controllers.
#[derive(clap::Args, Clone, Debug, Default)]
#[group(skip)]
#[command(next_help_heading = "OVN controller")]
pub struct Options {
    /// Northbound database: unix:PATH, tcp:HOST[:PORT] or ssl:HOST[:PORT], separated by commas for a cluster
    /// [default: TCP port 6641 of $OVN_NB_TCP_SERVICE_HOST or $HOST_IP, else OVN's local socket]
    #[arg(long, env = "OVN_NB_DB", value_name = "ADDRESSES", value_delimiter = ',')]
    ovn_nb: Vec<String>,

    /// PEM private key for ssl: addresses
    #[arg(long, value_name = "FILE")]
    ovn_private_key: Option<PathBuf>,

    /// PEM certificate for that key
    #[arg(long, value_name = "FILE")]
    ovn_certificate: Option<PathBuf>,

    /// PEM certificate of the CA that signed the servers' certificates
    #[arg(long, value_name = "FILE")]
    ovn_ca_cert: Option<PathBuf>,

    /// Subnet of the default network, which every pod then joins [default: none, only annotated pods are wired]
    #[arg(long, env = "OVN_SUBNET", value_name = "CIDR")]
    ovn_subnet: Option<String>,

    /// Gateway of the default network [default: its first host address]
    #[arg(long, env = "OVN_GATEWAYIP", value_name = "ADDRESS")]
    ovn_gateway_ip: Option<String>,

    /// Addresses and FIRST..LAST ranges of the default network to keep free, separated by spaces
    #[arg(long, env = "OVN_EXCLUDEIPS", value_name = "LIST")]
    ovn_exclude_ips: Option<String>,

    /// How the pods' annotation gives addresses. Both forms are always read
    #[arg(long, value_name = "FORM", default_value = "strings")]
    pub(super) ovn_annotation_form: Form,

    /// Where the nodes' nfn-agents subscribe, or 0 for nowhere
    #[arg(long, env = "KUBECAST_OVN_AGENT_BIND_ADDRESS", value_name = "ADDRESS")]
    #[arg(default_value = ":50000", value_parser = bind_address)]
    ovn_agent_bind_address: Option<BindAddress>,

    /// PEM private key for serving the agents, which Nodus 5.3 and later need [default: no TLS]
    #[arg(long, value_name = "FILE")]
    ovn_agent_private_key: Option<PathBuf>,

    /// PEM certificate for that key
    #[arg(long, value_name = "FILE")]
    ovn_agent_certificate: Option<PathBuf>,

    /// PEM certificate of the CA that signed the agents' certificates
    #[arg(long, value_name = "FILE")]
    ovn_agent_ca_cert: Option<PathBuf>,
}

impl Options {
    pub(super) fn servers(&self, variable: impl Fn(&str) -> Option<String>) -> Result<Servers, Invalid> {
        const FLAG: &str = "--ovn-nb";
        let parse = |text| {
            let expected = "unix:PATH, tcp:HOST[:PORT] or ssl:HOST[:PORT]";
            Endpoint::parse(text, PORT).ok_or_else(|| Invalid::value(FLAG, text, expected))
        };
        let given = self.ovn_nb.iter().map(|text| text.trim()).filter(|text| !text.is_empty());
        let mut endpoints: Vec<_> = given.map(parse).collect::<Result<_, _>>()?;
        if endpoints.len() > MAX_SERVERS {
            return Err(Invalid::new(FLAG, format!("has more than {MAX_SERVERS} addresses")));
        }
        if endpoints.is_empty() {
            let host = HOST_VARIABLES.into_iter().filter_map(variable).find(|host| !host.is_empty());
            endpoints.push(
                host.map_or(Endpoint::Unix(LOCAL_SOCKET.into()), |host| Endpoint::Tcp { host, port: PORT }),
            );
        }

        let files = "--ovn-private-key, --ovn-certificate and --ovn-ca-cert";
        let uses_tls = endpoints.iter().any(|endpoint| matches!(endpoint, Endpoint::Ssl { .. }));
        let tls = match (self.ovn_private_key.clone(), self.ovn_certificate.clone(), self.ovn_ca_cert.clone())
        {
            (None, None, None) if !uses_tls => None,
            _ if !uses_tls => {
                return Err(Invalid::new(FLAG, format!("must have an ssl: address to use {files}")));
            }
            (Some(private_key), Some(certificate), Some(ca_certificate)) => {
                Some(TlsFiles { private_key, certificate, ca_certificate })
            }
            _ => return Err(Invalid::new(FLAG, format!("has an ssl: address, which needs {files}"))),
        };
        Ok(Servers { endpoints, tls })
    }

    pub(super) fn agent_listener(&self) -> Result<Option<(SocketAddr, Option<TlsFiles>)>, Invalid> {
        let files = [&self.ovn_agent_private_key, &self.ovn_agent_certificate, &self.ovn_agent_ca_cert];
        let tls = match files.map(Clone::clone) {
            [None, None, None] => None,
            [Some(private_key), Some(certificate), Some(ca_certificate)] => {
                Some(TlsFiles { private_key, certificate, ca_certificate })
            }
            _ => {
                let flags = "--ovn-agent-private-key, --ovn-agent-certificate and --ovn-agent-ca-cert";
                return Err(Invalid::new(flags, "give all three or none"));
            }
        };
        Ok(self.ovn_agent_bind_address.and_then(BindAddress::resolve).map(|address| (address, tls)))
    }

    pub(super) fn default_subnet(&self) -> Result<Option<Subnet>, Invalid> {
        let [subnet, gateway, exclude] = [&self.ovn_subnet, &self.ovn_gateway_ip, &self.ovn_exclude_ips]
            .map(|value| value.as_deref().unwrap_or_default().trim());
        if [subnet, gateway, exclude] == [""; 3] {
            return Ok(None);
        }
        Subnet::parse(
            ("--ovn-subnet (OVN_SUBNET)", subnet),
            ("--ovn-gateway-ip (OVN_GATEWAYIP)", gateway),
            ("--ovn-exclude-ips (OVN_EXCLUDEIPS)", exclude),
        )
        .map(Some)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn servers(addresses: &[&str], variables: &[(&str, &str)]) -> Result<String, Invalid> {
        let options =
            Options { ovn_nb: addresses.iter().map(|&text| text.into()).collect(), ..Options::default() };
        let variable =
            |name: &str| variables.iter().find(|(key, _)| *key == name).map(|&(_, value)| value.into());
        Ok(options.servers(variable)?.endpoints.iter().map(Endpoint::to_string).collect::<Vec<_>>().join(","))
    }

    #[test]
    fn the_flag_beats_the_service_variable_which_beats_the_host_variable() {
        let both = [("HOST_IP", "192.0.2.1"), ("OVN_NB_TCP_SERVICE_HOST", "2001:db8::2")];
        assert_eq!(servers(&["tcp:a", " tcp:b:1"], &both).unwrap(), "tcp:a:6641,tcp:b:1");
        assert_eq!(servers(&[""], &both).unwrap(), "tcp:[2001:db8::2]:6641");
        assert_eq!(servers(&[], &both[..1]).unwrap(), "tcp:192.0.2.1:6641");
        assert_eq!(servers(&[], &[("HOST_IP", "")]).unwrap(), "unix:/var/run/ovn/ovnnb_db.sock");
    }

    #[test]
    fn bad_addresses_and_half_configured_tls_are_refused() {
        assert!(servers(&["nb:6641"], &[]).unwrap_err().problem.starts_with(r#""nb:6641" is not unix:PATH"#));
        assert!(servers(&["ssl:nb"], &[]).unwrap_err().problem.contains("needs --ovn-private-key"));
        let plain = Options { ovn_ca_cert: Some("ca.pem".into()), ..Options::default() };
        assert!(plain.servers(|_| None).unwrap_err().problem.contains("must have an ssl: address"));
        let half = Options { ovn_agent_ca_cert: Some("ca.pem".into()), ..Options::default() };
        assert_eq!(half.agent_listener().unwrap_err().problem, "give all three or none");
    }

    #[test]
    fn an_empty_subnet_means_no_default_network_unless_its_other_settings_are_given() {
        let empty = Options { ovn_subnet: Some(String::new()), ..Options::default() };
        assert_eq!(empty.default_subnet(), Ok(None));
        let stray = Options { ovn_gateway_ip: Some("10.0.0.1".into()), ..empty };
        assert_eq!(stray.default_subnet().unwrap_err().field, "--ovn-subnet (OVN_SUBNET)");
    }
}
