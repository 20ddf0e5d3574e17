//! The manual's zero-trust sample, with real traffic in both families.
//!
//! ```text
//! pod --- node (eth0) --- router --- far
//! ```

use std::net::IpAddr;

use serde_json::{Value, json};

use super::{
    cluster,
    traffic::{Request, connect, transfer},
    wire::Probe::{Ip, Ping, Tcp, Udp},
    world::{Node, World},
};
use crate::support::{self, netns::Netns};

const SAMPLE: &str = include_str!("../../../deploy/samples/firewall-zero-trust.yaml");
const AS_INGRESS_NODE_FIREWALL: &str = include_str!("zero_trust.yaml");
/// IPIP, IPv6 in IP, GRE, ESP and VRRP.
const OTHER_PROTOCOLS: [u8; 5] = [4, 41, 47, 50, 112];
const FAMILIES: [bool; 2] = [false, true];

/// Host `host` of subnet `subnet`, as [`Wire`](super::wire::Wire) numbers them.
fn address(subnet: u8, host: u8, ipv6: bool) -> IpAddr {
    if ipv6 {
        [0xfd00, subnet.into(), 0, 0, 0, 0, 0, host.into()].into()
    } else {
        [10, subnet, 0, host].into()
    }
}

struct Site {
    node: Node,
    pod: Netns,
    far: Netns,
}

impl Site {
    async fn new(world: &World, name: &str) -> Self {
        let site =
            Self { node: world.node(name).await, pod: Netns::new().unwrap(), far: Netns::new().unwrap() };
        let (node, router) = (&site.node.namespace, &site.node.eth0.peer);
        node.veth("to-pod", &site.pod, "eth0");
        router.veth("to-far", &site.far, "eth0");
        for (ipv6, length) in [(false, 24), (true, 64)] {
            for (gateway, interface, host, subnet) in
                [(node, "to-pod", &site.pod, 8), (router, "to-far", &site.far, 9)]
            {
                gateway.address(interface, &format!("{}/{length}", address(subnet, 1, ipv6)));
                (2..=5).for_each(|last| {
                    host.address("eth0", &format!("{}/{length}", address(subnet, last, ipv6)))
                });
                host.ip(&format!("route add default via {}", address(subnet, 1, ipv6)));
                let forwarding = if ipv6 { "ipv6/conf/all/forwarding" } else { "ipv4/ip_forward" };
                gateway.run(|| std::fs::write(format!("/proc/sys/net/{forwarding}"), "1")).unwrap();
            }
            node.ip(&format!("route add default via {}", address(1, 2, ipv6)));
        }
        site
    }

    /// This also turns conntrack on in the node.
    async fn masquerade(&self) {
        let mut nft = self.node.namespace.command("nft");
        nft.args(["-f", "-"]);
        let chain = "type nat hook postrouting priority 100; iifname to-pod masquerade random;";
        support::run(nft, &format!("table inet nat {{\n chain out {{\n {chain}\n }}\n}}\n")).await.ok();
    }

    async fn enforce(&self, world: &World, yaml: &str) {
        let name = self.node.name.as_str();
        let yaml = yaml.replace(": zero-trust", &format!(": {name}"));
        let mut policy: Value = serde_saphyr::from_str(&yaml).unwrap();
        if policy["kind"] == "NodeFirewallPolicy" {
            // The marker that follows each probe.
            let marker = json!({"action": "Accept", "protocols": [{"ip": {"number": 253}}]});
            policy["spec"]["ingress"].as_array_mut().unwrap().insert(0, marker);
        }
        world.kubectl(&format!("label node {name} firewall={name}")).await;
        world.apply(&policy).await;
        let kind = policy["kind"].as_str().unwrap();
        world.kubectl(&format!("wait --for=condition=Enforced --timeout=90s {kind}/{name}")).await;
    }
}

#[tokio::test]
async fn the_sample_lets_in_replies_and_one_port_and_nothing_else_on_tcx() {
    what_the_node_and_its_pods_start_works("tcx", "tcx", SAMPLE).await;
}

#[tokio::test]
async fn the_sample_lets_in_replies_and_one_port_and_nothing_else_on_xdp() {
    what_the_node_and_its_pods_start_works("xdp", "xdp", SAMPLE).await;
}

#[tokio::test]
async fn an_ingress_node_firewall_does_the_same_but_for_other_ip_protocols() {
    what_the_node_and_its_pods_start_works("merged", "tcx", AS_INGRESS_NODE_FIREWALL).await;
}

async fn what_the_node_and_its_pods_start_works(name: &str, hook: &str, policy: &str) {
    let Some(world) = &cluster::operated().await else { return };
    let site = Site::new(world, name).await;
    let Site { node: Node { namespace: node, eth0, .. }, pod, far } = &site;
    site.masquerade().await;
    let agent = site.node.agent(&["--hook", hook]);
    let older = FAMILIES.map(|ipv6| connect(pod, None, far, (address(9, 2, ipv6), 0)));
    site.enforce(world, policy).await;
    let flows = || site.node.snapshot().flows.unwrap().live;
    assert_eq!(flows(), 2, "the pod's two connections");

    // Nothing unsolicited gets in, and nothing that does get in makes a flow.
    for probe in [Tcp(22), Tcp(40_000), Udp(40_000), Udp(65_535), Ping] {
        assert!(!eth0.passes(probe), "{probe:?}");
    }
    for number in OTHER_PROTOCOLS {
        assert_eq!(eth0.passes(Ip(number)), policy != SAMPLE, "IP protocol {number}");
    }
    assert!(eth0.passes(Tcp(443)));
    for ipv6 in FAMILIES {
        for _ in 0..50 {
            let [client, server] = connect(far, None, node, (address(1, 1, ipv6), 443));
            transfer(&server, &client, 100);
        }
    }
    assert_eq!(flows(), 2);

    for [in_pod, at_far] in &older {
        transfer(at_far, in_pod, 100);
    }
    // From here on neighbours have to be discovered.
    for (side, interface) in [(node, "eth0"), (&eth0.peer, "peer")] {
        side.ip(&format!("neighbour flush dev {interface} nud all"));
    }
    for ipv6 in FAMILIES {
        for client in [node, pod] {
            let request = Request::send(client, far, address(9, 2, ipv6));
            assert_eq!(request.seen_from.ip(), address(1, 1, ipv6));
            request.is_answered();
            let [near, at_far] = connect(client, None, far, (address(9, 2, ipv6), 0));
            transfer(&at_far, &near, 32 << 20);
        }
        assert!(node.ip(&format!("neighbour show {} dev eth0", address(1, 2, ipv6))).contains("lladdr"));

        // Only the router knows that the way to these hosts is narrow.
        let narrow = [3, 4, 5].map(|host| address(9, host, ipv6));
        narrow
            .iter()
            .for_each(|host| drop(eth0.peer.ip(&format!("route add {host} dev to-far mtu lock 1280"))));
        let [upload, from_pod] =
            [(node, narrow[0]), (pod, narrow[1])].map(|(from, to)| connect(from, None, far, (to, 0)));
        let [client, server] = connect(far, Some(narrow[2]), node, (address(1, 1, ipv6), 443));
        for ((sender, [from, to]), host) in
            [(node, upload), (pod, from_pod), (node, [server, client])].into_iter().zip(narrow)
        {
            transfer(&from, &to, 1 << 20);
            assert!(sender.ip(&format!("route get {host}")).contains("mtu 1280"), "the way to {host}");
        }
    }

    let status = site.node.firewall("status").await.ok();
    assert!(status.contains("all except replies") && status.contains("of at most 131072 flows"), "{status}");
    assert!(site.node.metric(&agent, "kubecast_firewall_reply_packets_total").await > Some(100));
    assert!(site.node.metric(&agent, "kubecast_firewall_flows").await > Some(2));
}

/// With no conntrack in the node, nothing but the flow table knows of an unconnected socket's request.
#[tokio::test]
async fn flows_outlast_a_policy_change_and_the_agent() {
    let Some(world) = &cluster::operated().await else { return };
    let site = Site::new(world, "restarted").await;
    let (node, far) = (&site.node.namespace, &site.far);
    let agent = site.node.agent(&[]);
    let older = FAMILIES.map(|ipv6| connect(node, None, far, (address(9, 2, ipv6), 0)));
    site.enforce(world, AS_INGRESS_NODE_FIREWALL).await;
    for [near, at_far] in &older {
        transfer(at_far, near, 100);
    }

    let requests = FAMILIES.map(|ipv6| Request::send(node, far, address(9, 2, ipv6)));
    drop(agent);
    let with_no_agent = Request::send(node, far, address(9, 2, false));
    let _agent = site.node.synced_agent(&["--max-flows=2048"]).await;
    assert_eq!(site.node.snapshot().flows.unwrap().limit, 2048);
    let edit = r#"[{"op":"replace","path":"/spec/ingress/1/rules/0/protocolConfig/tcp/ports","value":8443}]"#;
    world.kubectl(&format!("patch ingressnodefirewall/restarted --type=json -p {edit}")).await;
    site.node.eth0.until(Tcp(8443), true).await;
    requests.iter().chain([&with_no_agent]).for_each(Request::is_answered);
}

/// The route names the bridge, and the policy its port.
#[tokio::test]
async fn older_connections_are_found_behind_a_bridge() {
    let Some(world) = &cluster::operated().await else { return };
    let site = Site::new(world, "bridged").await;
    let (node, far) = (&site.node.namespace, &site.far);
    for command in
        ["link add br0 type bridge", "address flush dev eth0", "link set eth0 master br0", "link set br0 up"]
    {
        node.ip(command);
    }
    node.address("br0", &format!("{}/24", address(1, 1, false)));
    node.ip(&format!("route replace default via {}", address(1, 2, false)));
    site.node.eth0.peer.ip("neighbour flush dev peer nud all");
    let _agent = site.node.agent(&[]);
    let [near, at_far] = connect(node, None, far, (address(9, 2, false), 0));
    site.enforce(world, AS_INGRESS_NODE_FIREWALL).await;
    assert_eq!(site.node.snapshot().flows.unwrap().live, 1);
    transfer(&at_far, &near, 100);
}
