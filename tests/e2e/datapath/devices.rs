//! The kinds of device that nodes have. Loading the programs takes an emulated machine long, so the tests share one
//! agent, and each makes the devices that its rules already name.

use std::{
    fs::File,
    io::{Read, Write},
    sync::Arc,
    thread,
};

use kubecast_actors::testing::until;

use super::{ALLOWED, DENIED, assert_enforced, assert_enforced_in, gear, sh, usual_rules};
use crate::{
    agent::{
        interfaces::open_tun,
        wire::{
            Probe::{BigUdp, Udp},
            Wire,
        },
        world::Node,
    },
    support::{Daemon, Shared, netns::Netns},
};

const LONG_NAME: &str = "enP30832p0s0f0np0-longer-than-a-main-name-can-be";
const INTERFACES: [&str; 16] = [
    "virtio0",
    "bond1",
    "bond2.7",
    "bond3",
    "wg0",
    "tun0",
    "ipip4",
    "sit4",
    "ip6tnl6",
    "gre4",
    "ip6gre6",
    "many-ipip",
    "many-gre",
    "uplink",
    "br-ex",
    LONG_NAME,
];

struct Site {
    node: Node,
    _agent: Daemon,
}

impl Site {
    async fn get() -> Option<Arc<Self>> {
        static SITE: Shared<Site> = Shared::new();
        Netns::new()?;
        let start = async || {
            let node = Node::alone().unwrap();
            node.save(&INTERFACES, usual_rules());
            Self { _agent: node.synced_agent(&[]).await, node }
        };
        Some(SITE.get(start).await)
    }

    async fn filters(&self, name: &str) {
        until(&format!("{name} is filtered"), async || self.node.pinned_interface(name).0.enforced).await;
    }

    /// A veth with no rules, to carry another device.
    fn underlay(&self, subnet: u8) -> Wire {
        Wire::new(&self.node.namespace, &format!("under{subnet}"), subnet, "")
    }
}

/// Adds the device `name` to both ends of a wire. `kind` gets 1 for the node and 2 for the peer.
fn stacked(below: &Wire, name: &str, kind: impl Fn(u8) -> String) -> Wire {
    let wire = below.overlay();
    wire.node.ip(&format!("link add {name} {}", kind(1)));
    wire.peer.ip(&format!("link add {name} {}", kind(2)));
    wire.address(name);
    wire
}

#[tokio::test]
#[ignore = "needs the emulated machine"]
async fn virtio_with_jumbo_frames() {
    let site = Site::get().await.unwrap();
    let wire = gear::virtio(&site.node.namespace, 0, 9000);
    site.filters("virtio0").await;
    assert_enforced(&wire);
    assert_eq!([DENIED, ALLOWED].map(|port| wire.passes(BigUdp(port))), [false, true]);
}

#[tokio::test]
#[ignore = "needs the emulated machine"]
async fn a_bond_with_a_later_member() {
    let site = Site::get().await.unwrap();
    let wire = gear::bond(&site.node.namespace, "bond1", 11);
    site.filters("bond1").await;
    assert_enforced(&wire);
    gear::replace_member(&wire, "bond1");
    assert_enforced(&wire);
}

fn vlan_on(bond: &Wire, name: &str) -> Wire {
    let kind = |side| format!("link {} type vlan id 7", if side == 1 { name } else { "peer" });
    stacked(bond, &format!("{name}.7"), kind)
}

#[tokio::test]
#[ignore = "needs the emulated machine"]
async fn a_vlan_on_a_bond() {
    let site = Site::get().await.unwrap();
    let bond = gear::bond(&site.node.namespace, "bond2", 12);
    let vlan = vlan_on(&bond, "bond2");
    site.filters("bond2.7").await;
    assert_enforced(&vlan);
    assert!(bond.passes(Udp(DENIED)), "the bond itself has no rules");
}

#[tokio::test]
#[ignore = "needs the emulated machine"]
async fn a_bond_filters_its_vlans() {
    let site = Site::get().await.unwrap();
    let vlan = vlan_on(&gear::bond(&site.node.namespace, "bond3", 13), "bond3");
    site.filters("bond3").await;
    assert_enforced(&vlan);
}

#[tokio::test]
#[ignore = "needs the emulated machine"]
async fn wireguard() {
    let site = Site::get().await.unwrap();
    let below = site.underlay(14);
    let wire = stacked(&below, "wg0", |_| "type wireguard".into());
    let keys = site.node.disk.path().display();
    sh(&wire.node, &format!("umask 077; wg genkey >{keys}/1; wg genkey >{keys}/2")).await;
    for (side, own, other) in [(&wire.node, 1, 2), (&wire.peer, 2, 1)] {
        let peer = format!("peer $(wg pubkey <{keys}/{other}) endpoint {}:51820", below.host(other, false));
        let own = format!("listen-port 51820 private-key {keys}/{own}");
        sh(side, &format!("wg set wg0 {own} {peer} allowed-ips 0.0.0.0/0,::/0")).await;
    }
    site.filters("wg0").await;
    assert_enforced(&wire);
}

#[tokio::test]
async fn tun() {
    let Some(site) = Site::get().await else { return };
    let wire = Wire::between(&site.node.namespace, 15);
    let [near, far] = [&wire.node, &wire.peer].map(|side| side.run(|| open_tun(b"tun0", libc::IFF_TUN)));
    // It ends when the device is deleted.
    let carry = |mut from: File, mut to: File| {
        let mut packet = [0; 2048];
        while let Ok(length) = from.read(&mut packet) {
            let _lost_while_down = to.write(&packet[..length]);
        }
    };
    for (from, to) in [(&near, &far), (&far, &near)] {
        let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
        thread::spawn(move || carry(from, to));
    }
    wire.address("tun0");
    site.filters("tun0").await;
    assert_enforced(&wire);
    wire.node.ip("link delete tun0");
    wire.peer.ip("link delete tun0");
}

/// `kind` is as `ip link` spells it. A name that ends in 6 has IPv6 outside.
async fn tunnel(name: &str, kind: &str, subnet: u8) -> (Arc<Site>, Wire) {
    let site = Site::get().await.unwrap();
    let below = site.underlay(subnet);
    let end = |side| below.host(side, name.ends_with('6'));
    let wire =
        stacked(&below, name, |side| format!("type {kind} local {} remote {}", end(side), end(3 - side)));
    site.filters(name).await;
    (site, wire)
}

#[tokio::test]
#[ignore = "needs the emulated machine"]
async fn ipip() {
    assert_enforced_in(&tunnel("ipip4", "ipip", 16).await.1, false);
}

#[tokio::test]
#[ignore = "needs the emulated machine"]
async fn sit() {
    assert_enforced_in(&tunnel("sit4", "sit", 17).await.1, true);
}

#[tokio::test]
#[ignore = "needs the emulated machine"]
async fn ip6tnl() {
    assert_enforced(&tunnel("ip6tnl6", "ip6tnl mode any", 18).await.1);
}

#[tokio::test]
#[ignore = "needs the emulated machine"]
async fn gre() {
    assert_enforced(&tunnel("gre4", "gre key 7", 19).await.1);
}

#[tokio::test]
#[ignore = "needs the emulated machine"]
async fn ip6gre() {
    assert_enforced(&tunnel("ip6gre6", "ip6gre", 20).await.1);
}

/// A tunnel with no fixed peer, whose routes or neighbours name the other end.
async fn tunnel_to_many(kind: &str, subnet: u8) {
    let site = Site::get().await.unwrap();
    let (below, name) = (site.underlay(subnet), format!("many-{kind}"));
    let wire = stacked(&below, &name, |side| format!("type {kind} local {}", below.host(side, false)));
    for (side, other) in [(&wire.node, 2), (&wire.peer, 1)] {
        let (inner, outer) = (wire.host(other, false), below.host(other, false));
        side.ip(&match kind {
            "gre" => format!("neighbour replace {inner} lladdr {outer} dev {name}"),
            _ => format!("route add {inner} via {outer} dev {name} onlink"),
        });
    }
    site.filters(&name).await;
    assert_enforced_in(&wire, false);
}

/// Calico's `tunl0` is of this kind.
#[tokio::test]
#[ignore = "needs the emulated machine"]
async fn ipip_to_many_peers() {
    tunnel_to_many("ipip", 21).await;
}

/// Such a device keeps its outer header in front of the packet.
#[tokio::test]
#[ignore = "needs the emulated machine"]
async fn gre_to_many_peers() {
    tunnel_to_many("gre", 22).await;
}

/// A switch with one uplink. Its internal port has the switch's name, and the node's addresses.
async fn open_vswitch(switch: &str, uplink: &str, filtered: &str, subnet: u8) {
    let site = Site::get().await.unwrap();
    let wire = Wire::new(&site.node.namespace, uplink, subnet, "");
    let script = format!(
        "ip address flush dev {uplink}; ovs-dpctl add-dp {switch} {uplink}
        for type in '(0x0800),ipv4()' '(0x86dd),ipv6()'; do for from in 0 1; do
            ovs-dpctl add-flow {switch} \"in_port($from),eth(),eth_type$type\" $((1 - from))
        done; done"
    );
    sh(&wire.node, &script).await;
    wire.configure(switch);
    site.filters(filtered).await;
    assert_enforced(&wire);
}

#[tokio::test]
#[ignore = "needs the emulated machine"]
async fn an_open_vswitch_uplink() {
    open_vswitch("br-other", "uplink", "uplink", 23).await;
}

#[tokio::test]
#[ignore = "needs the emulated machine"]
async fn an_open_vswitch_internal_port() {
    open_vswitch("br-ex", "other-uplink", "br-ex", 24).await;
}

#[tokio::test]
async fn an_interface_is_found_by_an_alternative_name() {
    let Some(site) = Site::get().await else { return };
    let wire = site.underlay(25);
    wire.node.ip(&format!("link property add dev under25 altname {LONG_NAME}"));
    site.filters(LONG_NAME).await;
    assert_enforced(&wire);
}
