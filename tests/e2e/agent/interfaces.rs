//! The agent among devices that come and go, and beside other people's programs.

use std::{
    io::Write,
    os::fd::{AsFd, AsRawFd, OwnedFd},
};

use kubecast::firewall::{
    api::Hook,
    kernel::sys::{self, BPF_F_BEFORE, BPF_TCX_INGRESS, BPF_XDP},
};
use kubecast_actors::testing::until;
use serde_json::Value;

use super::{
    bpf::{TCX_DROP, TCX_PASS, XDP_PASS, constant_program},
    cluster,
    frames::{Described, UDP},
    wire::{
        Probe::{BigUdp, Udp},
        Wire,
    },
    world::{Node, from_anywhere, rule},
};

pub fn deny_dns() -> Value {
    from_anywhere(&[rule(1, "Deny", "UDP", 53)])
}

#[track_caller]
pub fn assert_filtered(wire: &Wire) {
    assert_eq!([53, 54].map(|port| wire.passes(Udp(port))), [false, true]);
}

#[tokio::test]
async fn late_renamed_and_recreated_interfaces_are_followed() {
    let Some(world) = &cluster::unoperated().await else { return };
    let node = world.node("followed").await;
    let (ip, name) = (|arguments: &str| node.namespace.ip(arguments), "eth0.100");
    let agent = node.agent(&["--hook=xdp"]);
    node.set_rules(&["eth0", name], &deny_dns()).await;
    assert_eq!(node.interface(name, false).await.message.unwrap(), "no such interface");

    // This index needs more than 16 bits, and wants the same slot in the table as eth0's.
    let late = Wire::new(&node.namespace, name, 2, &format!("index {}", node.ifindex("eth0") + (1 << 16)));
    node.interface(name, true).await;
    assert_filtered(&late);
    until("an event names it", async || agent.stdout().contains(" if eth0.100\n")).await;

    ip("link set eth0.100 down");
    node.set_rules(&["eth0", name], &from_anywhere(&[rule(7, "Deny", "UDP", 53)])).await;
    until("the edit is in", async || node.snapshot().rules[0].0.order() == 7).await;
    late.configure(name);
    assert_filtered(&late);

    ip("link set eth0.100 down name other0");
    node.interface(name, false).await;
    late.configure("other0");
    assert!(late.passes(Udp(53)), "rules go by name");
    ip("link set other0 down name eth0.100");
    late.configure(name);
    late.until(Udp(53), false).await;

    ip("link delete eth0.100");
    let recreated = Wire::new(&node.namespace, name, 2, "mtu 9000");
    recreated.peer.ip("link set peer mtu 9000");
    recreated.until(Udp(53), false).await;
    assert_eq!([53, 54].map(|port| recreated.passes(BigUdp(port))), [false, true]);
    assert_eq!(node.interface(name, true).await.hook, Some(Hook::Xdp));
    assert_filtered(&node.eth0);
    until("only two links are left", async || node.pins("links").len() == 2).await;
}

#[tokio::test]
async fn changes_while_no_agent_ran_are_caught_up_with() {
    let Some(world) = &cluster::unoperated().await else { return };
    for hook in ["xdp", "tcx"] {
        let node = world.node(&format!("away-{hook}")).await;
        let [_first, _second, unwanted] =
            [1, 2, 3].map(|n| Wire::new(&node.namespace, &format!("eth{n}"), n + 1, ""));
        node.set_rules(&["eth0", "eth1", "eth2", "eth3"], &deny_dns()).await;
        drop(node.synced_agent(&["--hook", hook]).await);
        assert_filtered(&unwanted);

        // Two impostors take the name and index of a device that is gone, and of one that has moved away.
        let [gone, moved] = ["eth1", "eth2"].map(|name| node.ifindex(name));
        node.namespace.ip("link delete eth1");
        node.namespace.ip(&format!("link set eth2 netns {}", unwanted.peer.path()));
        let eth1 = Wire::new(&node.namespace, "eth1", 2, &format!("index {gone}"));
        let eth2 = Wire::new(&node.namespace, "eth2", 3, &format!("index {moved}"));
        node.set_rules(&["eth0", "eth1", "eth2"], &deny_dns()).await;

        // Its first sync is of the pinned rules, which still name four interfaces.
        let agent = node.agent(&["--hook", hook]);
        until("the edit is in", async || agent.log().contains("enforcing on 3/3")).await;
        [&node.eth0, &eth1, &eth2].into_iter().for_each(assert_filtered);
        assert!(unwanted.passes(Udp(53)));
        assert_eq!(node.pins("links").len(), 3);
        assert!(!unwanted.peer.ip("link show eth2").contains("xdp"), "the device that left was let go");
    }
}

#[tokio::test]
async fn one_bad_interface_blocks_no_other() {
    let Some(world) = &cluster::unoperated().await else { return };
    let node = world.node("mixed").await;
    let _agent = node.agent(&[]);
    let mut entries = deny_dns();
    entries[0]["sourceCIDRs"].as_array_mut().unwrap().push("not a CIDR".into());
    node.set_rules(&["", "../a/b", "a-name-too-long-for-linux", "eth0", "lo"], &entries).await;

    let report = node.reports("anything", |_| true).await;
    assert_eq!(report.summary.unwrap(), "enforcing on 1/5 interfaces");
    assert!(report.message.as_ref().unwrap().contains("not a CIDR"), "{:?}", report.message);
    assert_eq!(report.interfaces[4].message.as_deref(), Some("loopback is never filtered"));
    assert_filtered(&node.eth0);
    let events = async || world.kubectl("get events --field-selector=involvedObject.name=mixed").await;
    until("an Event tells of it", async || events().await.contains("NotEnforced")).await;
}

#[tokio::test]
async fn devices_without_native_xdp_or_ethernet_are_filtered() {
    let Some(world) = &cluster::unoperated().await else { return };
    let node = world.node("exotic").await;
    for command in ["link add br0 type bridge", "address flush dev eth0", "link set eth0 master br0"] {
        node.namespace.ip(command);
    }
    node.namespace.ip("link set eth0 address 02:00:00:00:ff:01");
    node.eth0.configure("br0");
    // A bridge that calls netfilter is never on XDP. The settings exist only while that module is loaded.
    for tables in ["iptables", "ip6tables"] {
        let _ = node
            .namespace
            .run(|| std::fs::write(format!("/proc/sys/net/bridge/bridge-nf-call-{tables}"), "0"));
    }
    let mut tun = node.namespace.run(|| open_tun(b"tun0", libc::IFF_TUN));
    node.namespace.ip("link set tun0 up");
    node.set_rules(&["br0", "tun0"], &deny_dns()).await;

    let agent = node.synced_agent(&[]).await;
    let bridge = node.interface("br0", true).await;
    assert_eq!((bridge.hook, bridge.message), (Some(Hook::Tcx), None));
    for (source, port) in [("10.9.0.2", 54), ("fd00:9::2", 54), ("10.9.0.2", 53), ("fd00:9::2", 53)] {
        tun.write_all(&Described::plain(source.parse().unwrap(), UDP, port).frame()[14..]).unwrap();
    }
    until("both drops are reported", async || agent.stdout().matches("if tun0").count() == 2).await;
    assert_eq!(node.snapshot().totals.denied.bytes, 28 + 48);
    assert_filtered(&node.eth0);

    drop(agent);
    let _agent = node.synced_agent(&["--hook=xdp"]).await;
    let tun0 = node.snapshot().interfaces.remove(1).0;
    assert!(tun0.enforced && tun0.message.unwrap().contains("needs tc"));
    assert_eq!(node.firewall("status -o json").await.json()["interfaces"][0]["hook"], "xdp-generic");
    assert_filtered(&node.eth0);
}

/// The kernel takes the outer tag out of the frame before TCX, but not before XDP.
#[tokio::test]
async fn vlan_tags_get_the_same_verdicts_on_both_hooks() {
    let Some(world) = &cluster::unoperated().await else { return };
    for hook in ["xdp", "tcx"] {
        let node = world.node(&format!("tagged-{hook}")).await;
        let mut tap = node.namespace.run(|| open_tun(b"tap0", libc::IFF_TAP));
        node.namespace.ip("link set tap0 up");
        node.set_rules(&["tap0"], &deny_dns()).await;
        let agent = node.synced_agent(&["--hook", hook]).await;
        for (vlan_tags, port) in [(1, 54), (2, 54), (1, 53), (2, 53), (3, 54)] {
            let packet = Described { vlan_tags, ..Described::plain([10, 9, 0, 2].into(), UDP, port) };
            tap.write_all(&packet.frame()).unwrap();
        }
        until("the last one is dropped", async || agent.stdout().contains("reason vlan_depth")).await;
        let totals = node.snapshot().totals;
        assert_eq!((totals.denied.packets, totals.defective.map(|it| it.packets)), (2, [0, 1, 0, 0, 0]));
    }
}

#[tokio::test]
async fn another_xdp_program_is_never_taken_for_ours() {
    let Some(world) = &cluster::unoperated().await else { return };
    let node = world.node("xdp-neighbour").await;
    let theirs = foreign(&node, "eth0", Hook::Xdp, XDP_PASS, 0).unwrap();
    node.set_rules(&["eth0"], &deny_dns()).await;
    let agent = node.agent(&["--hook=xdp"]);
    assert!(node.interface("eth0", false).await.message.unwrap().contains("another program has the hook"));

    drop(agent);
    let agent = node.agent(&[]);
    assert_eq!(node.interface("eth0", true).await.hook, Some(Hook::Tcx));
    assert_filtered(&node.eth0);
    assert_ne!(sys::link_target(theirs.as_fd()).unwrap().1, 0, "theirs is still attached");

    // Ours moves to the hook that they leave, without a gap, and they cannot take it back.
    drop((agent, theirs));
    let stream = node.eth0.stream(53, 54);
    let _agent = node.synced_agent(&["--hook=xdp"]).await;
    stream.flows().await;
    stream.end();
    assert_eq!(node.pins("links"), [format!("{}-xdp", node.ifindex("eth0"))]);
    assert_eq!(foreign(&node, "eth0", Hook::Xdp, XDP_PASS, 0).unwrap_err().raw_os_error(), Some(libc::EBUSY));
}

#[tokio::test]
async fn ours_stays_first_in_a_tcx_chain_and_passes_packets_on() {
    let Some(world) = &cluster::unoperated().await else { return };
    let node = world.node("tcx-neighbour").await;
    // Like a CNI's, this program ends the chain.
    let earlier = foreign(&node, "eth0", Hook::Tcx, TCX_PASS, 0).unwrap();
    node.set_rules(&["eth0"], &deny_dns()).await;
    let _agent = node.synced_agent(&["--hook=tcx"]).await;
    assert_filtered(&node.eth0);

    drop(earlier);
    let later = foreign(&node, "eth0", Hook::Tcx, TCX_DROP, 0).unwrap();
    let listener = node.namespace.bind(|| std::net::UdpSocket::bind("10.1.0.1:54"));
    let sender = node.eth0.peer.run(|| std::net::UdpSocket::bind("10.1.0.2:0")).unwrap();
    sender.send_to(b"for the later program to drop", "10.1.0.1:54").unwrap();
    sender.send_to(b"for ours to count", "10.1.0.1:53").unwrap();
    until("both have arrived", async || node.snapshot().totals.denied.packets == 3).await;
    listener.set_nonblocking(true).unwrap();
    assert!(listener.recv(&mut [0; 64]).is_err(), "the later program did not get its say");
    drop((later, listener));

    let _pushy = foreign(&node, "eth0", Hook::Tcx, TCX_PASS, BPF_F_BEFORE).unwrap();
    node.eth0.until(Udp(53), false).await;
    let chain = || node.namespace.run(|| sys::tcx_chain(node.ifindex("eth0"), BPF_TCX_INGRESS)).unwrap();
    until("ours is in the chain once", async || chain().len() == 2).await;
    assert_filtered(&node.eth0);
}

/// Attaches somebody else's program to an interface, until the link is dropped.
pub fn foreign(node: &Node, name: &str, hook: Hook, returns: i32, flags: u32) -> std::io::Result<OwnedFd> {
    let (program, ifindex) = (constant_program(hook, returns), node.ifindex(name));
    let attach_type = if hook == Hook::Xdp { BPF_XDP } else { BPF_TCX_INGRESS };
    node.namespace.run(|| sys::create_link(program.as_fd(), ifindex, attach_type, flags))
}

#[expect(unsafe_code, reason = "a TUN device is made by an ioctl")]
pub fn open_tun(name: &[u8; 4], mode: i32) -> std::fs::File {
    let tun = std::fs::File::options().read(true).write(true).open("/dev/net/tun").unwrap();
    let mut request = [0u8; size_of::<libc::ifreq>()];
    request[..4].copy_from_slice(name);
    request[16..18].copy_from_slice(&((mode | libc::IFF_NO_PI) as u16).to_ne_bytes());
    // SAFETY: the buffer is a whole `ifreq`.
    assert_eq!(unsafe { libc::ioctl(tun.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()) }, 0);
    tun
}
