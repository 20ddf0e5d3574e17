//! Runs the [`datapath`](crate::datapath) tests on distributions' kernels. Each test here boots an emulated machine,
//! which runs this same test binary.

use std::{path::Path, process::Command};

use serde_json::Value;

use crate::{
    agent::world::{ALONE, World},
    support,
};

/// The machine has this many hubs, each with two virtio NICs, numbered from zero.
const HUBS: u8 = 3;
/// A further NIC leads to the API server, and nowhere else.
pub const CLUSTER_NIC: u8 = 2 * HUBS;
pub const GUEST_ADDRESS: &str = "10.0.2.15/24";
const API_SERVER: &str = "10.0.2.100:6443";
pub const ADMIN_KUBECONFIG: &str = "KUBECAST_TEST_ADMIN";
pub const AGENT_KUBECONFIG: &str = "KUBECAST_TEST_AGENT";

pub fn mac(nic: u8) -> String {
    format!("02:6b:75:62:65:{nic:02x}")
}

fn nic(number: u8, backend: &str) -> String {
    format!(
        "-netdev {backend},id=n{number} -device virtio-net-pci,romfile=,netdev=n{number},mac={} ",
        mac(number)
    )
}

fn machine(kernel: &str, filters: &str) -> Command {
    let mut vm = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/vm.sh"));
    vm.env("CI", "true").env("VM_SECONDS", "3000").arg(kernel).arg(std::env::current_exe().unwrap());
    vm.args(["--include-ignored", "--nocapture", "--test-threads=1"]).args(filters.split(' '));
    vm
}

async fn assert_passes(vm: Command) {
    let output = support::run(vm, "").await.ok();
    println!("{output}");
    assert!(output.contains("test result: ok.") && !output.contains("ok. 0 passed"));
}

async fn gate(kernel: &str) {
    assert_passes(machine(
        kernel,
        "datapath::gate:: datapath::model::a_few datapath::ordered::egress_passes datapath::loading::a_hook",
    ))
    .await;
}

#[tokio::test]
async fn the_gate_on_linux_5_10() {
    gate("5.10").await;
}

#[tokio::test]
async fn the_gate_on_linux_6_1() {
    gate("6.1").await;
}

#[tokio::test]
async fn the_gate_on_linux_6_12() {
    gate("6.12").await;
}

async fn all_hooks_and_devices(kernel: &str, skipped: &str) {
    let mut vm = machine(
        kernel,
        &format!(
            "datapath:: --skip=gate:: --skip=crowd:: --skip=model:: --skip=kubectl:: --skip=upgrade:: --skip=flood{skipped}"
        ),
    );
    let nics: String =
        (0..2 * HUBS).map(|number| nic(number, &format!("hubport,hubid={}", number / 2))).collect();
    vm.env("VM_ARGS", nics);
    assert_passes(vm).await;
}

#[tokio::test]
#[ignore = "takes ten minutes"]
async fn all_hooks_and_devices_on_linux_5_10() {
    all_hooks_and_devices("5.10", "").await;
}

#[tokio::test]
#[ignore = "takes ten minutes"]
async fn all_hooks_and_devices_on_linux_6_1() {
    all_hooks_and_devices("6.1", " --skip=memory_lock").await;
}

#[tokio::test]
#[ignore = "takes ten minutes"]
async fn all_hooks_and_devices_on_linux_6_12() {
    all_hooks_and_devices("6.12", " --skip=memory_lock").await;
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn kubectl_on_linux_6_12() {
    let world = World::start(None).await.unwrap();
    let _operator = world.operator().await;
    let node = world.node(ALONE).await;
    let for_guest = |kubeconfig: &Path, name: &str| {
        let mut config: Value = serde_json::from_slice(&std::fs::read(kubeconfig).unwrap()).unwrap();
        let cluster = &mut config["clusters"][0]["cluster"];
        cluster["server"] = format!("https://{API_SERVER}").into();
        cluster["tls-server-name"] = "127.0.0.1".into();
        std::fs::write(node.disk.path().join(name), config.to_string()).unwrap();
        node.disk.path().join(name)
    };
    // qemu runs this for each connection.
    let forward = node.disk.path().join("forward");
    std::fs::write(&forward, format!("#!/bin/sh\nexec busybox nc 127.0.0.1 {}\n", world.server.port()))
        .unwrap();
    std::fs::set_permissions(&forward, std::os::unix::fs::PermissionsExt::from_mode(0o700)).unwrap();

    let mut vm = machine("6.12", "datapath::kubectl::");
    vm.env(
        "VM_ARGS",
        nic(CLUSTER_NIC, &format!("user,restrict=on,guestfwd=tcp:{API_SERVER}-cmd:{}", forward.display())),
    );
    vm.env(ADMIN_KUBECONFIG, for_guest(&world.server.kubeconfig(), "admin"));
    vm.env(AGENT_KUBECONFIG, for_guest(&node.kubeconfig, "agent"));
    assert_passes(vm).await;
}
