//! Pod ports, on a real database and ovn-northd.

use std::collections::HashSet;

use kubecast::ovn::api::reply::{self, Interface};
use kubecast::ovn::api::request::Mode;
use kubecast::ovn::plan::{Goal, Kind, Ports, Progress, Reason};
use serde_json::json;

use super::central::Central;
use super::driver::{Driver, addresses, blue_pod, name, network, pod, request, subnet};

/// The same pod once it carries `reply`.
fn replied(pod: &Goal, reply: &[Interface]) -> Goal {
    let Goal::Pod { name, uid, ports: Ports::Requested { request, .. } } = pod.clone() else {
        panic!("{pod:?}")
    };
    Goal::Pod { name, uid, ports: Ports::Replied { reply: reply.to_vec(), request } }
}

fn successor(mut pod: Goal) -> Goal {
    if let Goal::Pod { uid, .. } = &mut pod {
        *uid = "two".into();
    }
    pod
}

#[tokio::test]
async fn each_way_of_asking_for_addresses_gives_the_row_the_plugin_expects() {
    let Some(ovn) = Central::start() else { return };
    let mut driver = Driver::with_blue(&ovn).await;
    let entries = json!([
        {"name": "blue", "interface": "net0", "gwIPaddress": "10.1.0.200"},
        {"name": "blue", "interface": "net1", "macAddress": "02:00:00:00:00:AA"},
        {"name": "blue", "interface": "net2", "macAddress": "02:00:00:00:00:bb", "ipAddress": "10.1.0.2"},
        {"name": "blue", "interface": "net\"3", "ipAddress": "10.1.0.50"},
    ]);
    let web = pod("a/web", entries);
    let got = driver.reach(&web).await;

    let ports = ovn.ports();
    assert_eq!(ports["a_web_net0"]["addresses"], "dynamic");
    assert_eq!(ports["a_web_net0"]["dynamic_addresses"], addresses(&got[0]));
    let ids = "kubecast.io/pod-uid=one logical_switch=blue namespace=a pod=true";
    assert_eq!(ports["a_web_net0"]["external_ids"], ids);
    assert_eq!(ports["a_web_net1"]["addresses"], "02:00:00:00:00:aa dynamic");
    assert_eq!(ports["a_web_net1"]["dynamic_addresses"], addresses(&got[1]));
    assert_eq!(ports["a_web_net2"]["addresses"], "02:00:00:00:00:bb 10.1.0.2");
    assert_eq!(ports["a_web_net\"3"]["addresses"], format!("{} 10.1.0.50", got[3].mac));
    assert_eq!(got[3].address.to_string(), "10.1.0.50/24");
    let gateways: Vec<_> = got.iter().map(|interface| interface.gateway.unwrap().to_string()).collect();
    assert_eq!(gateways, ["10.1.0.200", "10.1.0.1", "10.1.0.1", "10.1.0.1"]);

    assert_eq!(driver.reach(&web).await, got, "a retry changes no address");
}

#[tokio::test]
async fn a_provider_entry_needs_nothing_of_its_switch() {
    let Some(ovn) = Central::start() else { return };
    ovn.nbctl("ls-add bare");
    let mut driver = Driver::with_blue(&ovn).await;
    let entry =
        json!({"name": "bare", "interface": "net0", "netType": "provider", "ipAddress": "10.7.0.5/25"});
    let got = driver.reach(&pod("a/edge", json!([entry]))).await;
    assert_eq!((got[0].address.to_string(), got[0].gateway), ("10.7.0.5/25".into(), None));

    let ordinary = pod("a/web", json!([{"name": "bare", "interface": "net0"}]));
    driver.refuse(&ordinary, Reason::NetworkUnavailable, "gateway_ip").await;
}

#[tokio::test]
async fn removal_takes_exactly_the_pods_own_ports() {
    let Some(ovn) = Central::start() else { return };
    let mut driver = Driver::with_blue(&ovn).await;
    for path in ["a/web-1", "a/web-10", "data/web-1"] {
        driver.reach(&blue_pod(path, json!({}))).await;
    }
    ovn.nbctl("lsp-add blue a_web-1_vm -- lsp-add blue a_web-1 -- set Logical_Switch_Port a_web-1 external_ids:pod=true");
    driver.catch_up().await;

    driver.reach(&Goal::NoPod(name("a/web-1"))).await;
    let left: Vec<_> = ovn.ports().into_keys().filter(|port| port.contains("web")).collect();
    assert_eq!(left, ["a_web-10_net0", "a_web-1_vm", "data_web-1_net0"]);
    let clash = pod("a/web-1", json!([{"name": "blue", "interface": "vm"}]));
    driver.refuse(&clash, Reason::NameConflict, "a_web-1_vm").await;
}

#[tokio::test]
async fn a_removal_overtakes_a_creation_in_flight() {
    let Some(ovn) = Central::start() else { return };
    let mut driver = Driver::with_blue(&ovn).await;
    let abandoned = blue_pod("a/web", json!({"ipAddress": "10.1.0.9"}));
    driver.session.submit(abandoned.clone(), (7, abandoned.subject()));
    assert!(futures::FutureExt::now_or_never(driver.session.next()).is_none());

    driver.reach(&Goal::NoPod(name("a/web"))).await;
    driver.catch_up().await;
    assert_eq!(ovn.pod_ports().len(), 0);
}

#[tokio::test]
async fn a_new_pod_of_the_same_name_inherits_nothing() {
    let Some(ovn) = Central::start() else { return };
    let mut driver = Driver::with_blue(&ovn).await;
    driver.reach(&network(Kind::Routed, "a/red", subnet("10.2.0.0/24", "", ""))).await;
    let on_blue = |interface: &str| json!({"name": "blue", "interface": interface, "ipAddress": format!("10.1.0.5{}", &interface[3..])});
    driver.reach(&pod("a/web", ["net0", "net1", "net2"].map(on_blue).into())).await;

    let entries = json!([{"name": "red", "interface": "net0"}, {"name": "blue", "interface": "net1"}]);
    let got = driver.reach(&successor(pod("a/web", entries))).await;
    assert_eq!(
        got.iter().map(|it| it.address.to_string()).collect::<Vec<_>>(),
        ["10.2.0.2/24", "10.1.0.2/24"]
    );
    assert!(ovn.pod_ports().keys().eq(["a_web_net0", "a_web_net1"]));
}

#[tokio::test]
async fn an_earlier_controllers_ports_are_adopted_with_their_addresses() {
    let Some(ovn) = Central::start() else { return };
    let mut driver = Driver::with_blue(&ovn).await;
    let ids = "external_ids:pod=true external_ids:namespace=a external_ids:logical_switch=blue";
    for (port, value) in
        [("a_x_net0", "dynamic"), ("a_y_net0", "00:00:00:12:34:56+10.1.0.9"), ("a_y_old", "dynamic")]
    {
        ovn.nbctl(&format!(
            "--wait=sb lsp-add blue {port} -- lsp-set-addresses {port} {value} -- set Logical_Switch_Port {port} {ids}"
        ));
    }
    let before = ovn.ports();
    driver.catch_up().await;

    let got = driver.reach(&blue_pod("a/x", json!({}))).await;
    assert_eq!(addresses(&got[0]), before["a_x_net0"]["dynamic_addresses"]);
    let reply = r#"[{"ip_address":"10.1.0.9/24", "mac_address":"00:00:00:12:34:56", "gateway_ip": "10.1.0.1","interface":"net0"}]"#;
    driver.reach(&replied(&blue_pod("a/y", json!({})), &reply::parse(reply).unwrap())).await;

    let after = ovn.ports();
    for port in ["a_x_net0", "a_y_net0"] {
        for column in ["_uuid", "addresses", "dynamic_addresses"] {
            assert_eq!(after[port][column], before[port][column]);
        }
        assert!(after[port]["external_ids"].contains("kubecast.io/pod-uid=one"));
    }
    assert!(!after.contains_key("a_y_old"));
}

#[tokio::test]
async fn a_refused_entry_leaves_no_rows_and_disturbs_nobody() {
    let Some(ovn) = Central::start() else { return };
    let mut driver = Driver::with_blue(&ovn).await;
    driver.reach(&network(Kind::Routed, "a/red", subnet("10.2.0.0/24", "", ""))).await;
    let holder = driver.reach(&blue_pod("a/holder", json!({}))).await.remove(0);
    let before = ovn.pod_ports();

    let first = json!({"name": "blue", "interface": "net0", "ipAddress": "10.1.0.77", "macAddress": "02:00:00:00:00:77"});
    for (network, key, value, reason, words) in [
        (
            "blue",
            "ipAddress",
            "10.9.0.5",
            Reason::InvalidRequest,
            "interface[1].ipAddress: 10.9.0.5 is not a host",
        ),
        ("blue", "ipAddress", "10.1.0.255", Reason::InvalidRequest, "interface[1].ipAddress"),
        (
            "blue",
            "ipAddress",
            "10.1.0.77",
            Reason::InvalidRequest,
            "interface[1].ipAddress: 10.1.0.77 is given twice",
        ),
        ("blue", "macAddress", "02:00:00:00:00:77", Reason::InvalidRequest, "interface[1].macAddress"),
        ("blue", "ipAddress", "10.1.0.2", Reason::AddressConflict, "a_holder_net0"),
        ("blue", "ipAddress", "10.1.0.1", Reason::AddressConflict, "stor-blue"),
        ("red", "macAddress", &holder.mac.to_string(), Reason::AddressConflict, "a_holder_net0"),
        ("green", "ipAddress", "", Reason::NetworkUnavailable, "network green does not exist"),
    ] {
        let entries = json!([first, {"name": network, "interface": "net1", key: value}]);
        driver.refuse(&pod("a/web", entries), reason, words).await;
    }
    ovn.nbctl("--wait=sb sync");
    assert_eq!(ovn.pod_ports(), before);

    driver
        .refuse(&blue_pod("a/holder", json!({"ipAddress": "10.9.0.5"})), Reason::InvalidRequest, "10.9.0.5")
        .await;
    assert_eq!(ovn.pod_ports().len(), 0, "a request that was edited into a bad one gives up its ports");
}

#[tokio::test]
async fn a_fixed_address_waits_for_dynamic_ports_to_settle() {
    let Some(mut ovn) = Central::start() else { return };
    let mut driver = Driver::with_blue(&ovn).await;
    ovn.kill("northd");
    let (dynamic, fixed) =
        (blue_pod("a/dynamic", json!({})), blue_pod("a/fixed", json!({"ipAddress": "10.1.0.2"})));
    let outcomes = driver.attempt_all(&[dynamic.clone(), fixed.clone()]).await;
    assert!(outcomes.iter().all(|outcome| matches!(outcome, Progress::Pending(_))), "{outcomes:?}");

    ovn.start_northd();
    driver.wake_of(&fixed).await;
    driver.refuse(&fixed, Reason::AddressConflict, "a_dynamic_net0").await;
    driver.reach(&Goal::NoPod(name("a/dynamic"))).await;
    driver.wake_of(&fixed).await;
    assert_eq!(driver.reach(&fixed).await[0].address.to_string(), "10.1.0.2/24");
}

#[tokio::test]
async fn a_fixed_address_is_not_taken_from_another_client_that_got_in_first() {
    let Some(ovn) = Central::start() else { return };
    let mut driver = Driver::with_blue(&ovn).await;
    // The session has not read this yet when it plans.
    ovn.nbctl("lsp-add blue vm -- lsp-set-addresses vm 02:00:00:00:00:01+10.1.0.9");
    driver
        .refuse(&blue_pod("a/web", json!({"ipAddress": "10.1.0.9"})), Reason::AddressConflict, "port vm")
        .await;
}

#[tokio::test]
async fn racing_requests_never_share_an_address() {
    let Some(ovn) = Central::start() else { return };
    let mut driver = Driver::with_blue(&ovn).await;
    // Pairs of pods want one address, among others that take what comes.
    let keys =
        |n: usize| if n % 3 == 2 { json!({}) } else { json!({"ipAddress": format!("10.1.0.{}", 2 + n / 3)}) };
    let pods: Vec<_> = (0..60).map(|n| blue_pod(&format!("a/p{n}"), keys(n))).collect();
    let early = driver.attempt_all(&pods).await;
    ovn.nbctl("--wait=sb sync");

    let mut ips = HashSet::new();
    for (pod, early) in pods.iter().zip(early) {
        let outcome = driver.settle(pod).await;
        assert!(!matches!(early, Progress::Reached(_)) || early == outcome, "{early:?} became {outcome:?}");
        if let Progress::Reached(got) = outcome {
            assert!(ips.insert(got[0].address), "{} was given twice", got[0].address);
        }
    }
    assert!((21..=40).contains(&ips.len()), "{ips:?}");
    assert_eq!(ovn.pod_ports().len(), ips.len());
}

#[tokio::test]
async fn a_pod_on_a_full_subnet_waits_alone() {
    let Some(ovn) = Central::start() else { return };
    let mut driver = Driver::with_blue(&ovn).await;
    driver.reach(&network(Kind::Routed, "a/tiny", subnet("10.3.0.0/30", "", ""))).await;
    let [first, second] =
        ["a/first", "a/second"].map(|path| pod(path, json!([{"name": "tiny", "interface": "net0"}])));
    driver.reach(&first).await;
    driver.refuse(&second, Reason::SubnetFull, "network tiny").await;
    driver.reach(&blue_pod("a/other", json!({}))).await;

    driver.reach(&Goal::NoPod(name("a/first"))).await;
    driver.wake_of(&second).await;
    assert_eq!(driver.reach(&second).await[0].address.to_string(), "10.3.0.2/30");
}

#[tokio::test]
async fn a_lost_or_altered_port_gets_its_promised_addresses_back() {
    let Some(ovn) = Central::start() else { return };
    let mut driver = Driver::with_blue(&ovn).await;
    let web = blue_pod("a/web", json!({}));
    let got = driver.reach(&web).await;
    let web = replied(&web, &got);

    for damage in ["lsp-del a_web_net0", "lsp-set-addresses a_web_net0 02:00:00:00:00:01+10.1.0.99"] {
        driver.reach(&web).await;
        ovn.nbctl(damage);
        driver.wake_of(&web).await;
        driver.reach(&web).await;
        assert_eq!(ovn.pod_ports()["a_web_net0"], addresses(&got[0]), "after {damage}");
    }

    ovn.nbctl(
        "lsp-set-addresses a_web_net0 -- lsp-add blue vm -- lsp-set-addresses vm 02:00:00:00:00:02+10.1.0.2",
    );
    driver.wake_of(&web).await;
    driver.refuse(&web, Reason::AddressConflict, "10.1.0.2 is in use by port vm").await;
}

#[tokio::test]
async fn only_the_default_network_has_the_node_as_its_gateway() {
    let Some(ovn) = Central::start() else { return };
    let mut driver = Driver::with_blue(&ovn).await;
    driver.reach(&Goal::Cluster(Some(subnet("10.8.0.0/18", "", "10.8.0.2..10.8.0.9")))).await;
    let request = request(json!([{"name": "blue", "interface": "net0"}]), Mode::DefaultNetwork);
    let ports = Ports::Requested { request, node: Some("node1".into()) };
    let web = Goal::Pod { name: name("a/web"), uid: "one".into(), ports };
    assert!(matches!(driver.attempt(&web).await, Progress::Pending(why) if why.contains("node1")));
    assert_eq!(ovn.pod_ports().len(), 0);

    driver.reach(&Goal::Node("node1".into())).await;
    driver.wake_of(&web).await;
    let got = driver.reach(&web).await;
    let summary: Vec<_> =
        got.iter().map(|it| format!("{} {} {}", it.name, it.address, it.gateway.unwrap())).collect();
    assert_eq!(summary, ["net0 10.1.0.2/24 10.1.0.1", "* 10.8.0.11/18 10.8.0.10"]);
    let node = &ovn.ports()["ovn4nfv0-f937c3"];
    assert_eq!((&*node["addresses"], &*node["external_ids"]), ("dynamic", "kubecast.io/owner=Node/node1"));
    assert!(ovn.pod_ports().keys().eq(["a_web", "a_web_net0"]));

    // These two names hash alike. The first node has the port, whether it is inherited or new.
    let [first, second] = ["node649", "node2597"].map(|node| Goal::Node(node.into()));
    let request = super::driver::request(json!([]), Mode::DefaultNetwork);
    let ports = Ports::Requested { request, node: Some("node2597".into()) };
    let stranded = Goal::Pod { name: name("a/stranded"), uid: "one".into(), ports };
    for setup in ["lsp-add ovn4nfvk8s-default-nw ovn4nfv0-cef3d5", "lsp-del ovn4nfv0-cef3d5"] {
        ovn.nbctl(setup);
        driver.catch_up().await;
        driver.attempt_all(&[first.clone(), second.clone()]).await;
        for goal in [&second, &stranded] {
            driver.refuse(goal, Reason::NameConflict, "ovn4nfv0-cef3d5, which belongs to Node/node649").await;
        }
        driver.reach(&first).await;
    }
}
