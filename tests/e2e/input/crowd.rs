//! Admission among many or large policies. The benchmarks include this file too.

use std::{net::SocketAddr, process::Command};

use futures::{StreamExt, stream};
use kube::Api;
use kubecast::firewall::api::Firewall;
use kubecast_actors::testing::ApiServer;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Daemon, Kubectl, run};

pub const POOLS: u32 = 100;
const CIDRS: u32 = 30_000;

fn firewall(name: &str, selector: Value, cidrs: Vec<String>, order: u32, port: u32) -> Value {
    let rule = json!({"order": order, "action": "Deny", "protocolConfig": {"protocol": "TCP", "tcp": {"ports": port}}});
    json!({
        "apiVersion": "ingressnodefirewall.openshift.io/v1alpha1", "kind": "IngressNodeFirewall", "metadata": {"name": name},
        "spec": {"nodeSelector": selector, "interfaces": ["eth0"], "ingress": [{"sourceCIDRs": cidrs, "rules": [rule]}]},
    })
}

fn ordered(name: &str, selector: Value, network: &str, port: u32) -> Value {
    let rule = json!({"action": "Deny", "from": [{"networks": [network]}], "protocols": [{"tcp": {"destinationPort": {"number": port}}}]});
    json!({
        "apiVersion": "kubecast.io/v1alpha1", "kind": "NodeFirewallPolicy", "metadata": {"name": name},
        "spec": {"subject": {"nodes": selector}, "ingress": [rule]},
    })
}

fn pool(number: u32) -> Value {
    json!({"matchLabels": {"pool": number.to_string()}})
}

/// Small policies of both kinds, for every node and every source, so that each meets all the large ones.
pub fn small_policies() -> [Value; 2] {
    [
        firewall("small", json!({}), vec!["0.0.0.0/0".into(), "::/0".into()], 7, 23),
        ordered("small", json!({}), "0.0.0.0/0", 23),
    ]
}

/// A thousand policies in each of several shapes, with the shape's name.
pub fn thousands() -> [(&'static str, Value); 4] {
    let network = |i: u32| format!("10.{}.{}.0/24", i / 256, i % 256);
    let thousand = |policy: &dyn Fn(&str, u32) -> Value| {
        Value::from_iter((1..=1000).map(|i| policy(&format!("p{i}"), i)))
    };
    [
        ("own networks", thousand(&|name, i| firewall(name, json!({}), vec![network(i)], 1, 22))),
        (
            "one network",
            thousand(&|name, i| firewall(name, json!({}), vec!["10.0.0.0/8".into()], i, 20_000 + i)),
        ),
        ("own pools", thousand(&|name, i| firewall(name, pool(i), vec!["10.0.0.0/8".into()], 1, 22))),
        ("ordered", thousand(&|name, i| ordered(name, json!({}), "10.0.0.0/8", 20_000 + i))),
    ]
}

/// An operator with the chart's limit on its memory, and for each pool of nodes a policy of 30,000 CIDRs.
pub struct Crowd {
    pub operator: Daemon,
    address: SocketAddr,
    certificates: TempDir,
    _server: ApiServer,
}

impl Crowd {
    pub async fn start(memory_mib: u64) -> Self {
        let (server, certificates) = (ApiServer::start().await, TempDir::new().unwrap());
        Kubectl::new(&server).install_crds("firewall").await;
        let policies = Api::<Firewall>::all(server.client());
        let create = async |number: u32| {
            let host = |i: u32| {
                format!("{}/32", std::net::Ipv4Addr::from_bits((11 << 24) + 2 * (number * CIDRS + i)))
            };
            let policy =
                firewall(&format!("list-{number}"), pool(number), (0..CIDRS).map(host).collect(), 1, 22);
            policies.create(&Default::default(), &serde_json::from_value(policy).unwrap()).await.unwrap();
        };
        stream::iter(0..POOLS).for_each_concurrent(2, create).await;

        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        std::fs::write(certificates.path().join("tls.crt"), identity.cert.pem()).unwrap();
        std::fs::write(certificates.path().join("tls.key"), identity.signing_key.serialize_pem()).unwrap();
        let folder = certificates.path().to_str().unwrap();
        let flags = ["--enable-webhook", "--webhook-bind-address=127.0.0.1:0", "--webhook-cert-dir", folder];
        let operator = Daemon::operator(&server.kubeconfig(), &flags);
        operator.cap_memory(memory_mib);
        operator.ready().await;
        Self { address: operator.address("webhook").await, operator, certificates, _server: server }
    }

    /// The webhook's response to a creation.
    pub async fn review(&self, object: &Value) -> Value {
        let mut curl = Command::new("curl");
        curl.args(["-sS", "--noproxy", "*", "--data-binary", "@-", "--cacert"])
            .arg(self.certificates.path().join("tls.crt"));
        curl.arg(format!(
            "https://{}/validate-ingressnodefirewall-openshift-io-v1alpha1-ingressnodefirewall",
            self.address
        ));
        let review = json!({"request": {"uid": "1", "operation": "CREATE", "object": object}});
        run(curl, &review.to_string()).await.json()["response"].take()
    }
}
