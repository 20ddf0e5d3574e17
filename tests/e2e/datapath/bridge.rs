//! A bridge that hands its frames to netfilter, as kube-proxy wants it. Addresses are translated before its own hook.
//!
//! ```text
//! peer --- eth0 [ br0 ] node --- pod
//! ```

use std::net::{IpAddr, TcpListener};

use kubecast::firewall::model::{Match, Transport};
use kubecast_actors::testing::until;
use socket2::{Domain, Socket, Type};

use super::{assert_enforced, deny, deny_but_replies, gear, port, sh};
use crate::agent::{
    traffic::{Request, connect, transfer},
    wire::{Probe::Udp, Wire},
    world::Node,
};

const NODE_PORT: u16 = 30080;

/// A bridge takes a veth for a guest's port, and any other device for an uplink.
#[derive(Clone, Copy, PartialEq)]
enum Port {
    Veth,
    Bond,
}

/// The pod is the second wire's peer, and serves the node port on its port 8080.
async fn bridged_node(port: Port) -> Option<(Node, Wire)> {
    let mut node = Node::alone()?;
    if port == Port::Bond {
        node.namespace.ip("link delete eth0");
        node.eth0 = gear::bond(&node.namespace, "eth0", 1);
    }
    let pod = Wire::new(&node.namespace, "to-pod", 8, "");
    let script = format!(
        "ip link add br0 type bridge; ip address flush dev eth0; ip link set eth0 address 02:00:00:00:ff:01 master br0
        for switch in bridge/bridge-nf-call-iptables bridge/bridge-nf-call-ip6tables ipv4/ip_forward ipv6/conf/all/forwarding
        do echo 1 >/proc/sys/net/$switch; done
        nft 'table inet nat {{
            chain in {{ type nat hook prerouting priority -100; tcp dport {NODE_PORT} dnat ip to 10.8.0.2:8080; }}
            chain out {{ type nat hook postrouting priority 100; iifname to-pod masquerade random; }}
        }}'"
    );
    sh(&node.namespace, &script).await;
    node.eth0.configure("br0");
    for ipv6 in [false, true] {
        pod.peer.ip(&format!("route add default via {}", pod.host(1, ipv6)));
    }
    Some((node, pod))
}

#[tokio::test]
async fn a_denied_node_port_is_closed_behind_a_veth() {
    a_denied_node_port_is_closed(Port::Veth).await;
}

#[tokio::test]
#[ignore = "needs the emulated machine"]
async fn a_denied_node_port_is_closed_behind_a_bond() {
    a_denied_node_port_is_closed(Port::Bond).await;
}

async fn a_denied_node_port_is_closed(uplink: Port) {
    let Some((node, pod)) = bridged_node(uplink).await else { return };
    let service = pod.peer.bind(|| TcpListener::bind((pod.host(2, false), 8080)));
    service.set_nonblocking(true).unwrap();
    let call = || {
        let socket =
            node.eth0.peer.run(|| Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None)).unwrap();
        let _in_progress =
            socket.connect(&std::net::SocketAddr::new(node.eth0.host(1, false), NODE_PORT).into());
        socket
    };
    let _before = call();
    until("the node port leads to the pod", async || service.accept().is_ok()).await;

    node.save(&["br0"], vec![deny(1, port(Transport::Tcp, NODE_PORT))]);
    let _agent = node.synced_agent(&[]).await;
    assert!(node.pinned_interface("br0").0.enforced);
    let after = call();
    // Packets keep their order, so the call has been judged when this has arrived.
    assert!(node.eth0.passes(Udp(NODE_PORT)));
    until("the call is dropped", async || node.snapshot().totals.denied.packets > 0).await;
    assert!(after.peer_addr().is_err() && service.accept().is_err());
}

#[tokio::test]
async fn a_pods_masqueraded_connections_work_under_deny_all_behind_a_veth() {
    a_pods_masqueraded_connections_work_under_deny_all(Port::Veth).await;
}

#[tokio::test]
#[ignore = "needs the emulated machine"]
async fn a_pods_masqueraded_connections_work_under_deny_all_behind_a_bond() {
    a_pods_masqueraded_connections_work_under_deny_all(Port::Bond).await;
}

async fn a_pods_masqueraded_connections_work_under_deny_all(uplink: Port) {
    let Some((node, pod)) = bridged_node(uplink).await else { return };
    node.save(&["br0"], vec![deny_but_replies(1, Match::Any)]);
    let _agent = node.synced_agent(&[]).await;
    assert!(node.pinned_interface("br0").0.enforced && !node.eth0.passes(Udp(40_000)));
    for ipv6 in [false, true] {
        let (peer, address): (_, IpAddr) = (&node.eth0.peer, node.eth0.host(2, ipv6));
        for client in [&pod.peer, &node.namespace] {
            let [near, far] = connect(client, None, peer, (address, 0));
            assert_eq!(far.peer_addr().unwrap().ip(), node.eth0.host(1, ipv6));
            transfer(&far, &near, 1 << 20);
            Request::send(client, peer, address).is_answered();
        }
    }
}

#[tokio::test]
async fn a_packet_is_judged_once_though_it_passes_a_port_and_the_bridge() {
    let Some((node, _pod)) = bridged_node(Port::Veth).await else { return };
    let _agent = node.filter(&["br0"], &[]).await;
    assert_enforced(&node.eth0);
    assert_eq!(node.snapshot().totals.replies.packets, 2);
}

#[tokio::test]
async fn a_port_that_joins_later_is_followed() {
    let Some((node, _pod)) = bridged_node(Port::Veth).await else { return };
    let _agent = node.filter(&["br0"], &[]).await;
    node.namespace.ip("link delete eth0");
    node.namespace.veth("eth1", &node.eth0.peer, "peer");
    node.namespace.ip("link set eth1 master br0");
    node.eth0.configure("br0");
    let is_followed = async || {
        let filters = sh(&node.namespace, "tc filter show dev eth1 ingress").await;
        let link = format!("{}-tcx", node.ifindex("eth1"));
        filters.contains("kubecast") || node.pins("links").contains(&link)
    };
    until("the new port is filtered", is_followed).await;
    assert_enforced(&node.eth0);
}
