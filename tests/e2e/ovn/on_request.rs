//! The operator without a default network.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::Patch;
use kubecast_actors::testing::{Fault, Proxy, Request, eventually, until};
use serde_json::{Value, json};

use super::central::Row;
use super::world::{REPLY, REQUEST, World, asking_for, ip, network, pod, reply_of};
use crate::support::{Daemon, http_get, upstream};

const ARGUMENTS: &[&str] = &["--controllers=ovn"];

/// The operator behind a proxy, once it has wired the sample.
async fn with_sample() -> Option<(World, Proxy, Daemon)> {
    let world = World::shared().await?;
    let proxy = Proxy::for_kubeconfig(&world.account(ARGUMENTS).await).await;
    let operator = world.operator(&proxy.kubeconfig(), ARGUMENTS);
    world.kubectl.apply(include_str!("../../../deploy/samples/ovn.yaml")).await.ok();
    world.reply("proxy").await;
    world.reply("store").await;
    Some((world, proxy, operator))
}

async fn assert_no_run_failed(operator: &Daemon) {
    assert_eq!(operator.metric("controller_runtime_reconcile_errors_total", &[]).await, 0.0);
}

/// Whether OVN delivers a packet from `net0` of `sender`, on `network`, to `interface` of `receiver`.
async fn delivers(world: &World, sender: &str, network: &str, receiver: &str, interface: usize) -> bool {
    let (from, to) = (&world.reply(sender).await[0], &world.reply(receiver).await[interface]);
    world.ovn.nbctl("--wait=sb sync");
    let router = &world.ovn.rows("Logical_Router_Port")[&format!("rtos-{network}")];
    assert_eq!(router["networks"], format!("{}/24", from["gateway_ip"]));
    let packet = format!(
        r#"inport == "default_{sender}_net0" && eth.src == {} && eth.dst == {}
           && ip4.src == {} && ip4.dst == {} && ip.ttl == 64"#,
        from["mac_address"],
        router["mac"],
        ip(from),
        ip(to),
    );
    let database = format!("--db={}", world.ovn.address_of("sb"));
    let trace =
        world.ovn.run("ovn-trace", &[&database, "--minimal", "--no-friendly-names", network, &packet]);
    trace.contains(&format!("eth.dst = {};", to["mac_address"]))
        && trace.contains(&format!(r#"output("default_{receiver}_net{interface}");"#))
}

#[tokio::test(flavor = "multi_thread")]
async fn the_sample_routes_between_its_networks() {
    let Some((world, _proxy, operator)) = &with_sample().await else { return };
    world.kubectl("wait --for=condition=Ready --timeout=90s network/front network/back").await;
    world.state("providernetwork/uplink", "Created/NoNodes").await;
    let finalizers =
        world.kubectl("get network/back providernetwork/uplink -o jsonpath={..finalizers[0]}").await;
    assert_eq!(finalizers, "nfnCleanUpNetwork nfnCleanUpProviderNetwork");

    let reply = world.reply("proxy").await;
    let entry = |index: usize, address: &str, gateway: &str| {
        json!({
            "ip_address": address, "mac_address": reply[index]["mac_address"], "gateway_ip": gateway,
            "defaultGateway": "false", "interface": format!("net{index}"),
        })
    };
    let expected = [entry(0, "10.20.1.10/24", "10.20.1.1"), entry(1, "192.0.2.2/24", "192.0.2.254")];
    assert_eq!(json!(reply), json!(expected));

    assert!(delivers(world, "proxy", "front", "store", 0).await);
    assert!(delivers(world, "store", "back", "proxy", 0).await);
    assert!(!delivers(world, "store", "back", "proxy", 1).await, "a provider network is not routed");
    assert_no_run_failed(operator).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn upstreams_samples_work() {
    let Some((world, _proxy, operator)) = &with_sample().await else { return };
    let Some(samples) = upstream("ovn4nfv/samples") else { return };
    world.kubectl.run(&["apply", "-f", samples.to_str().unwrap()]).await.ok();
    // There is no controller manager to make the Deployment's pods.
    let template = world.kubectl("get deployments -o jsonpath={.items[0].spec.template}").await;
    for name in ["replica-0", "replica-1"] {
        let mut replica: Pod = serde_json::from_str(&template).unwrap();
        replica.metadata.name = Some(name.into());
        world.create(&replica).await;
    }
    assert!(delivers(world, "replica-0", "ovn-port-net", "replica-1", 1).await);
    assert_no_run_failed(operator).await;
}

/// What the operator's debug endpoint knows of a pod.
async fn why(operator: &Daemon, pod: &str) -> Option<Value> {
    let path = format!("/debug/why?kind=pod&name={pod}&output=json");
    let (_, body) = http_get(operator.address("debug").await, &path).await;
    body.parse::<Value>().ok()?.get(0).cloned()
}

/// Makes a Network, and these pods on it.
async fn wire(world: &World, name: &str, subnet: &str, pods: &[&str]) {
    world.apply(&network(name, subnet)).await;
    for pod_name in pods {
        world.create(&pod(pod_name, asking_for(&[name]), json!({}))).await;
        world.reply(pod_name).await;
    }
}

async fn annotate(world: &World, pod: &str, annotations: Value) {
    let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
    world.pods.patch(pod, &Default::default(), &patch).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_request_is_reported_and_not_retried() {
    let Some((world, _proxy, operator)) = &with_sample().await else { return };
    let second = |entry: Value| {
        json!({"type": "ovn4nfv", "interface": [{"name": "back", "interface": "net0"}, entry]}).to_string()
    };
    let foreign = second(json!({"name": "back", "interface": "net1", "ipAddress": "10.9.9.9"}));
    let fine = second(json!({"name": "back", "interface": "net1"}));
    for (name, request, spec, field) in [
        ("bad-json", "{'type'".to_owned(), json!({}), "the value: is not JSON"),
        ("bad-entry", second(json!({"name": "back"})), json!({}), "interface[1].interface: is required"),
        ("bad-address", foreign, json!({}), "interface[1].ipAddress: 10.9.9.9 is not a host address"),
        ("bad-host", fine, json!({"hostNetwork": true}), "spec.hostNetwork"),
    ] {
        world.create(&pod(name, json!({REQUEST: request}), spec)).await;
        let note = world.warning(name, "InvalidNetworkRequest").await;
        assert!(note.starts_with(&format!("{REQUEST}: {field}")), "{note}");
        let report = eventually("the run is over", async || {
            why(operator, name).await.filter(|it| it["state"] == "idle")
        })
        .await;
        assert_eq!((&report["runs"], &report["failures"]), (&json!(1), &json!(0)), "{report}");
        assert_eq!(report["nextTimer"]["cause"], "resync", "{report}");
        assert_eq!(reply_of(&world.pods.get(name).await.unwrap()), None);
    }
    assert!(!world.ovn.ports().keys().any(|port| port.contains("bad-")));

    annotate(world, "bad-json", asking_for(&["back"])).await;
    assert_eq!(world.reply("bad-json").await.len(), 1);
    assert_no_run_failed(operator).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn other_pods_get_no_actor() {
    let Some((world, _proxy, operator)) = &with_sample().await else { return };
    world.create(&pod("plain", json!({}), json!({}))).await;
    world.create(&pod("foreign", json!({REQUEST: r#"{"type": "other"}"#}), json!({}))).await;
    world.create(&pod("later", asking_for(&["back"]), json!({}))).await;
    world.reply("later").await;
    assert_eq!(why(operator, "later").await.unwrap()["hasActor"], true);
    assert_eq!((why(operator, "plain").await, why(operator, "foreign").await), (None, None));
    assert_no_run_failed(operator).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_network_says_why() {
    let Some((world, _proxy, operator)) = &with_sample().await else { return };
    let mut empty = network("empty", "");
    empty["spec"]["ipv4Subnets"] = json!([]);
    world.apply(&empty).await;
    let message = world.state("network/empty", "CreateInternalError/InvalidSpec").await;
    assert_eq!(message, "spec.ipv4Subnets: must have an element");

    world.server.namespace("other").await;
    let mut twin = network("back", "10.30.0.0/24");
    twin["metadata"]["namespace"] = "other".into();
    world.apply(&twin).await;
    let message = world.state("network/back -n other", "CreateInternalError/NameConflict").await;
    assert_eq!(message, "switch back belongs to Network/default/back");

    let before = world.ovn.rows("Logical_Switch");
    world.kubectl("delete network/empty --timeout=90s").await;
    world.kubectl("delete network/back -n other --timeout=90s").await;
    assert_eq!(world.ovn.rows("Logical_Switch"), before);
    assert_no_run_failed(operator).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_network_outlives_its_pods() {
    let Some((world, _proxy, operator)) = &with_sample().await else { return };
    world.create(&pod("early", asking_for(&["brief"]), json!({}))).await;
    assert_eq!(world.warning("early", "NetworkUnavailable").await, "network brief does not exist");
    world.apply(&network("brief", "10.40.0.0/24")).await;
    assert_eq!(world.reply("early").await[0]["ip_address"], "10.40.0.2/24");

    world.apply(&network("brief", "10.41.0.0/25")).await;
    world.state("network/brief", "CreateInternalError/NetworkInUse").await;
    world.kubectl("delete network/brief --wait=false").await;
    let message = world.state("network/brief", "DeleteInternalError/NetworkInUse").await;
    assert!(message.contains("default_early_net0"), "{message}");
    world.delete("early").await;
    world.kubectl("wait --for=delete --timeout=90s network/brief").await;
    assert!(!world.ovn.rows("Logical_Switch").contains_key("brief"));

    world.apply(&network("brief", "10.41.0.0/25")).await;
    world.create(&pod("early", asking_for(&["brief"]), json!({}))).await;
    let entry = world.reply("early").await.remove(0);
    assert_eq!([&entry["ip_address"], &entry["gateway_ip"]], ["10.41.0.2/25", "10.41.0.1"]);
    assert_no_run_failed(operator).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_switch_of_a_network_that_was_forced_out_goes_with_its_last_pod() {
    let Some((world, _proxy, operator)) = &with_sample().await else { return };
    wire(world, "brief", "10.40.0.0/24", &["last"]).await;
    world.kubectl("delete network/brief --wait=false").await;
    world.state("network/brief", "DeleteInternalError/NetworkInUse").await;
    world.kubectl(r#"patch network/brief --type=merge -p {"metadata":{"finalizers":null}}"#).await;
    until("the deletion is seen", async || {
        operator.metric_if_present("kubecast_wakes_total", &["ovn-networks", "deleted"]).await >= Some(1.0)
    })
    .await;
    assert!(world.ovn.rows("Logical_Switch").contains_key("brief"));
    world.delete("last").await;
    until("the switch goes", async || !world.ovn.rows("Logical_Switch").contains_key("brief")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_port_comes_back() {
    let Some((world, _proxy, operator)) = &with_sample().await else { return };
    wire(world, "spare", "10.41.0.0/25", &["bystander"]).await;
    let before = world.reply("store").await;
    world.ovn.nbctl("lsp-del default_store_net0 -- ls-del spare");
    world.ports_match_replies().await;
    assert_eq!(world.reply("store").await, before);
    assert!(delivers(world, "proxy", "front", "store", 0).await);
    assert_no_run_failed(operator).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_reply_is_sent_again() {
    let Some((world, proxy, _operator)) = &with_sample().await else { return };
    let is_reply = |request: &Request| request.is_write() && request.path.ends_with("/pods/shaky");
    let fault = proxy.inject(Fault::Status(500), is_reply);
    let created = world.create(&pod("shaky", asking_for(&["back"]), json!({}))).await;
    let refused = eventually("a reply is refused", async || {
        proxy.take_requests().into_iter().find(|request| is_reply(request) && request.code == Some(500))
    })
    .await;
    drop(fault);
    world.reply("shaky").await;
    let metadata = &refused.body["metadata"];
    assert_eq!(metadata["uid"], created.uid().unwrap(), "it must not land on a later pod of that name");
    assert_eq!(metadata["annotations"][REPLY], world.pods.get("shaky").await.unwrap().annotations()[REPLY]);
}

#[tokio::test(flavor = "multi_thread")]
async fn what_happened_during_downtime_is_caught_up_with() {
    let Some((world, proxy, operator)) = with_sample().await else { return };
    wire(&world, "brief", "10.41.0.0/25", &["shaky", "later", "early"]).await;
    operator.terminate().await;
    for name in ["shaky", "later", "early"] {
        world.delete(name).await;
    }
    world.create(&pod("later", json!({}), json!({}))).await;
    world.create(&pod("early", asking_for(&["front"]), json!({}))).await;
    world.kubectl(r#"patch network/brief --type=merge -p {"metadata":{"finalizers":null}}"#).await;
    world.kubectl("delete network/brief").await;

    // What the earlier controller leaves: a wired pod, and the port of one that is long gone.
    for port in ["default_old_net0", "gone_x_net0"] {
        world.ovn.nbctl(&format!(
            "--wait=sb lsp-add back {port} -- lsp-set-addresses {port} dynamic
             -- set Logical_Switch_Port {port} external_ids:pod=true"
        ));
    }
    let old = world.ovn.ports()["default_old_net0"].clone();
    let (mac, address) = old["dynamic_addresses"].split_once(' ').unwrap();
    let mut annotations = asking_for(&["back"]);
    annotations[REPLY] = format!(
        r#"[{{"ip_address":"{address}/24", "mac_address":"{mac}", "gateway_ip": "10.20.2.1","defaultGateway":"false","interface":"net0"}}]"#
    )
    .into();
    let created = world.create(&pod("old", annotations, json!({}))).await;

    let _operator = world.operator(&proxy.kubeconfig(), ARGUMENTS);
    assert_eq!(world.reply("early").await[0]["ip_address"], "10.20.1.32/24");
    world.ports_match_replies().await;
    until("the forgotten switch is gone", async || !world.ovn.rows("Logical_Switch").contains_key("brief"))
        .await;
    let is_adopted = |port: &Row| port["external_ids"].contains(&created.uid().unwrap());
    let adopted = eventually("the old port is adopted", async || {
        world.ovn.ports().remove("default_old_net0").filter(is_adopted)
    })
    .await;
    assert_eq!(
        [&adopted["_uuid"], &adopted["dynamic_addresses"]],
        [&old["_uuid"], &old["dynamic_addresses"]]
    );
    assert_eq!(world.pods.get("old").await.unwrap(), created);
}

/// Switches with no owner mark and a port each, whose Networks' specs cannot be applied to them.
async fn leave_inherited_networks(world: &World) {
    let specs = [
        ("drifted", "10.60.0.0/24"),
        ("garbled", "nonsense"),
        ("doomed", "nonsense"),
        ("disputed", "nonsense"),
    ];
    for (index, (name, subnet)) in specs.into_iter().enumerate() {
        world.ovn.nbctl(&format!(
            "ls-add {name} -- lsp-add {name} vm-{name} -- set Logical_Switch {name}
             other_config:subnet=10.50.{index}.0/24 external_ids:gateway_ip=10.50.{index}.1/24
             -- lrp-add ovn4nfv-master rtos-{name} 00:00:00:aa:bb:0{index} 10.50.{index}.1/24"
        ));
        let mut object = network(name, subnet);
        object["metadata"]["finalizers"] = json!(["nfnCleanUpNetwork"]);
        world.apply(&object).await;
    }
    world.kubectl("delete network/doomed --wait=false").await;
    let mut rival = network("disputed", "10.61.0.0/24");
    rival["metadata"]["namespace"] = "other".into();
    world.apply(&rival).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn inherited_switches_go_with_their_networks() {
    let Some(world) = &World::shared().await else { return };
    world.server.namespace("other").await;
    world.ovn.nbctl("lr-add ovn4nfv-master");
    leave_inherited_networks(world).await;
    let _operator = world.operator(&world.account(ARGUMENTS).await, ARGUMENTS);

    let marks = |name: &str| world.ovn.rows("Logical_Switch")[name]["external_ids"].clone();
    world.state("network/drifted", "CreateInternalError/NetworkInUse").await;
    assert_eq!(marks("drifted"), "gateway_ip=10.50.0.1/24 kubecast.io/owner=Network/default/drifted");
    world.state("network/doomed", "DeleteInternalError/NetworkInUse").await;

    // Neither of two namesakes gets a switch that it does not fit, until it is the last.
    world.state("network/disputed", "CreateInternalError/InvalidSpec").await;
    world.state("network/disputed -n other", "CreateInternalError/NetworkInUse").await;
    assert_eq!(marks("disputed"), "gateway_ip=10.50.3.1/24");
    world.kubectl("delete network/disputed -n other --timeout=90s").await;
    until("the last has it", async || marks("disputed").ends_with("=Network/default/disputed")).await;

    let names = ["drifted", "garbled", "doomed", "disputed"];
    world.kubectl("delete network drifted garbled disputed --wait=false").await;
    for name in names {
        world.state(&format!("network/{name}"), "DeleteInternalError/NetworkInUse").await;
        world.ovn.nbctl(&format!("lsp-del vm-{name}"));
    }
    until("the switches and their router ports are gone", async || {
        let (switches, ports) = (world.ovn.rows("Logical_Switch"), world.ovn.rows("Logical_Router_Port"));
        names.iter().all(|name| !switches.contains_key(*name) && !ports.contains_key(&format!("rtos-{name}")))
    })
    .await;
}
