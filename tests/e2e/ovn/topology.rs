//! The router and the networks' rows, on a real database and ovn-northd.

use kubecast::ovn::plan::{Goal, Kind, Reason};
use serde_json::json;

use super::central::Central;
use super::driver::{Driver, blue_pod, name, network, pod, servers, subnet};

fn blue(cidr: &str, gateway: &str, exclude: &str) -> Goal {
    network(Kind::Routed, "a/blue", subnet(cidr, gateway, exclude))
}

fn removal(kind: Kind, path: &str) -> Goal {
    Goal::NoNetwork { kind, name: name(path), subnet: Some(subnet("10.1.0.0/24", "", "")) }
}

#[tokio::test]
async fn the_rows_are_those_the_rest_of_the_system_knows() {
    let Some(ovn) = Central::start() else { return };
    let mut driver = Driver::with_blue(&ovn).await;
    driver.reach(&network(Kind::Provider, "b/wan", subnet("10.2.0.0/24", "10.2.0.1/24", "10.2.0.7"))).await;

    let (switches, ports, router_ports) =
        (ovn.rows("Logical_Switch"), ovn.ports(), ovn.rows("Logical_Router_Port"));
    assert_eq!(ovn.rows("Logical_Router")["ovn4nfv-master"]["external_ids"], "ovn4nfv-cluster-router=yes");
    assert!(switches.keys().eq(["blue", "ovn4nfv-join", "wan"]));
    assert_eq!(switches["blue"]["other_config"], "subnet=10.1.0.0/24");
    assert_eq!(switches["blue"]["external_ids"], "gateway_ip=10.1.0.1/24 kubecast.io/owner=Network/a/blue");
    assert_eq!(switches["wan"]["other_config"], "exclude_ips=10.2.0.7 subnet=10.2.0.0/24");

    assert!(router_ports.keys().eq(["rtoj-ovn4nfv-master", "rtos-blue"]));
    assert_eq!(router_ports["rtoj-ovn4nfv-master"]["external_ids"], "connect_to_ovn4nfvjoin=yes");
    for (switch, port, peer, address) in [
        ("ovn4nfv-join", "jtor-ovn4nfv-master", "rtoj-ovn4nfv-master", "100.64.1.1/24"),
        ("blue", "stor-blue", "rtos-blue", "10.1.0.1/24"),
    ] {
        assert_eq!(switches[switch]["ports"], ports[port]["_uuid"]);
        assert_eq!(ports[port]["type"], "router");
        assert_eq!(ports[port]["options"], format!("router-port={peer}"));
        assert_eq!(ports[port]["addresses"], router_ports[peer]["mac"]);
        assert_eq!(router_ports[peer]["networks"], address);
    }
    let localnet = ["type", "addresses", "options"].map(|column| &ports["server-localnet_wan"][column]);
    assert_eq!(localnet, ["localnet", "unknown", "network_name=nw_wan"]);
}

#[tokio::test]
async fn two_writers_do_not_make_two_of_anything() {
    let Some(ovn) = Central::start() else { return };
    let mut late = Driver::connect(&servers(&ovn.address())).await;
    Driver::with_blue(&ovn).await;
    late.reach(&Goal::Cluster(None)).await;
    ovn.nbctl("ls-add wan");
    late.refuse(
        &network(Kind::Provider, "a/wan", subnet("10.2.0.0/24", "", "")),
        Reason::NameConflict,
        "outside",
    )
    .await;
    assert_eq!((ovn.rows("Logical_Router").len(), ovn.rows("Logical_Switch").len()), (1, 3));

    ovn.nbctl("--add-duplicate ls-add blue");
    late.catch_up().await;
    late.refuse(&blue_pod("a/web", json!({})), Reason::NameConflict, "more than one Logical_Switch").await;
}

#[tokio::test]
async fn a_half_built_network_is_adopted_completed_and_kept_whole() {
    let Some(ovn) = Central::start() else { return };
    ovn.nbctl(
        "ls-add blue -- set Logical_Switch blue other_config:subnet=10.1.0.0/24 other_config:mcast_snoop=true
         external_ids:gateway_ip=10.1.0.1/24 -- lr-add ovn4nfv-master
         -- lrp-add ovn4nfv-master rtos-blue 00:00:00:aa:bb:cc 10.1.0.1/24",
    );
    let mut driver = Driver::with_blue(&ovn).await;
    assert_eq!(ovn.rows("Logical_Switch")["blue"]["other_config"], "mcast_snoop=true subnet=10.1.0.0/24");

    let goal = blue("10.1.0.0/24", "", "");
    for damage in ["lsp-del stor-blue", "lrp-del rtos-blue", "lsp-set-options stor-blue", "ls-del blue"] {
        ovn.nbctl(damage);
        driver.wake_of(&goal).await;
        driver.reach(&goal).await;
        let port = &ovn.ports()["stor-blue"];
        assert_eq!(
            [&port["addresses"], &port["options"]],
            ["00:00:00:aa:bb:cc", "router-port=rtos-blue"],
            "{damage}"
        );
        assert_eq!(ovn.rows("Logical_Router_Port")["rtos-blue"]["mac"], "00:00:00:aa:bb:cc", "{damage}");
    }
}

#[tokio::test]
async fn an_edit_applies_unless_it_would_strand_a_pod() {
    let Some(ovn) = Central::start() else { return };
    let mut driver = Driver::with_blue(&ovn).await;
    let web = blue_pod("a/web", json!({}));
    driver.reach(&web).await;
    let config = || ovn.rows("Logical_Switch")["blue"]["other_config"].clone();

    driver.reach(&blue("10.1.0.0/24", "", "10.1.0.3..10.1.0.9")).await;
    let moved = blue("10.5.0.0/25", "10.5.0.9", "");
    driver
        .refuse(&blue("10.1.0.0/24", "", "10.1.0.2"), Reason::NetworkInUse, "10.1.0.2 cannot be excluded")
        .await;
    driver
        .refuse(&blue("10.1.0.0/24", "10.1.0.9", ""), Reason::NetworkInUse, "the gateway cannot change")
        .await;
    driver.refuse(&moved, Reason::NetworkInUse, "the subnet cannot change from 10.1.0.0/24").await;
    assert_eq!(config(), "exclude_ips=10.1.0.3..10.1.0.9 subnet=10.1.0.0/24");

    driver.reach(&Goal::NoPod(name("a/web"))).await;
    driver.wake_of(&moved).await;
    driver.reach(&moved).await;
    assert_eq!(config(), "subnet=10.5.0.0/25");
    assert_eq!(ovn.rows("Logical_Router_Port")["rtos-blue"]["networks"], "10.5.0.9/25");
    let got = driver.reach(&web).await.remove(0);
    assert_eq!(format!("{} {}", got.address, got.gateway.unwrap()), "10.5.0.2/25 10.5.0.9");
}

#[tokio::test]
async fn a_network_goes_only_after_its_last_port() {
    let Some(ovn) = Central::start() else { return };
    let mut driver = Driver::with_blue(&ovn).await;
    let goal = removal(Kind::Routed, "a/blue");
    // The session has not read this yet when it plans.
    ovn.nbctl("lsp-add blue vm");
    driver.refuse(&goal, Reason::NetworkInUse, "port vm").await;

    ovn.nbctl("lsp-del vm");
    driver.wake_of(&goal).await;
    driver.reach(&goal).await;
    assert!(ovn.rows("Logical_Switch").keys().eq(["ovn4nfv-join"]));
    assert!(ovn.rows("Logical_Router_Port").keys().eq(["rtoj-ovn4nfv-master"]));
}

#[tokio::test]
async fn a_newcomer_neither_shares_nor_destroys_a_switch() {
    let Some(ovn) = Central::start() else { return };
    ovn.nbctl(
        "ls-add by-hand -- set Logical_Switch by-hand other_config:subnet=10.1.0.0/24
         -- ls-add old -- lsp-add old stor-old
         -- set Logical_Switch old other_config:subnet=10.1.0.0/24 external_ids:gateway_ip=10.1.0.1/24",
    );
    let mut driver = Driver::with_blue(&ovn).await;
    let rows = || (ovn.rows("Logical_Switch"), ovn.rows("Logical_Router_Port"));
    let before = rows();
    for (kind, path, words) in [
        (Kind::Routed, "b/blue", "belongs to Network/a/blue"),
        (Kind::Provider, "a/blue", "belongs to Network/a/blue"),
        (Kind::Provider, "a/old", "belongs to a Network"),
        (Kind::Routed, "a/by-hand", "outside Kubernetes"),
        (Kind::Routed, "a/ovn4nfv-join", "built-in"),
        (Kind::Routed, "a/ovn4nfvk8s-default-nw", "built-in"),
    ] {
        driver.refuse(&network(kind, path, subnet("10.1.0.0/24", "", "")), Reason::NameConflict, words).await;
        driver.attempt(&Goal::Adoption { kind, name: name(path) }).await;
        driver.reach(&removal(kind, path)).await;
    }
    assert_eq!(rows(), before);

    driver.reach(&removal(Kind::Routed, "a/old")).await;
    assert!(!rows().0.contains_key("old"), "its own kind removes a switch that was never adopted");
}

#[tokio::test]
async fn no_pod_is_handed_the_gateway() {
    let Some(ovn) = Central::start() else { return };
    let mut driver = Driver::with_blue(&ovn).await;
    for (kind, switch) in [(Kind::Provider, "wan"), (Kind::Routed, "red")] {
        driver.reach(&network(kind, &format!("a/{switch}"), subnet("10.2.0.0/24", "10.2.0.2", ""))).await;
        let got = driver.reach(&pod("a/web", json!([{"name": switch, "interface": "net0"}]))).await;
        assert_eq!(got[0].address.to_string(), "10.2.0.3/24", "on {switch}");
    }

    // Where it has happened already, adoption must not renumber that pod.
    ovn.nbctl(
        "--wait=sb ls-add old -- set Logical_Switch old other_config:subnet=10.3.0.0/24
         external_ids:gateway_ip=10.3.0.2/24 -- lsp-add old a_x -- lsp-set-addresses a_x dynamic",
    );
    driver.catch_up().await;
    driver.reach(&network(Kind::Provider, "a/old", subnet("10.3.0.0/24", "10.3.0.2", ""))).await;
    ovn.nbctl("--wait=sb sync");
    assert!(ovn.ports()["a_x"]["dynamic_addresses"].ends_with(" 10.3.0.2"));
}
