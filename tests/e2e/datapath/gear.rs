//! Devices that only the emulated machine has.

use std::{fs, process::Command};

use crate::{agent::wire::Wire, support::netns::Netns, vm};

/// Moves the machine's NIC with this number into a namespace. No real machine has its address.
pub fn take_nic(number: u8, namespace: &Netns, name: &str) {
    let devices = fs::read_dir("/sys/class/net").unwrap().map(|device| device.unwrap());
    let mut matches = devices.filter(|device| {
        fs::read_to_string(device.path().join("address"))
            .is_ok_and(|address| address.trim() == vm::mac(number))
    });
    let device = matches.next().expect("this is not the emulated machine").file_name();
    let mut ip = Command::new("ip");
    ip.args(["link", "set"]).arg(device).args(["netns", &namespace.path(), "name", name]);
    assert!(ip.status().unwrap().success());
}

/// `virtio0` on the node, joined to its peer by one of the machine's hubs.
pub fn virtio(node: &Netns, hub: u8, mtu: u32) -> Wire {
    let wire = Wire::between(node, 2);
    take_nic(2 * hub, node, "virtio0");
    take_nic(2 * hub + 1, &wire.peer, "peer");
    node.ip(&format!("link set virtio0 mtu {mtu}"));
    wire.peer.ip(&format!("link set peer mtu {mtu}"));
    wire.configure("virtio0");
    wire
}

/// A bond with one member.
pub fn bond(node: &Netns, name: &str, subnet: u8) -> Wire {
    let wire = Wire::between(node, subnet);
    node.ip(&format!("link add {name} type bond mode active-backup"));
    wire.peer.ip("link add peer type bond mode active-backup");
    add_member(&wire, name, "a");
    wire.configure(name);
    wire
}

/// Adds a second member, and deletes the first.
pub fn replace_member(wire: &Wire, bond: &str) {
    add_member(wire, bond, "b");
    wire.node.ip(&format!("link delete {bond}a"));
}

fn add_member(wire: &Wire, bond: &str, suffix: &str) {
    wire.node
        .ip(&format!("link add {bond}{suffix} type veth peer name {suffix}0 netns {}", wire.peer.path()));
    wire.node.ip(&format!("link set {bond}{suffix} master {bond}"));
    wire.peer.ip(&format!("link set {suffix}0 master peer"));
}
