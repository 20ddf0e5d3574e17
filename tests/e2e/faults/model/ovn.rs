//! Networks and pods, and every switch and port in the northbound database.

use std::collections::BTreeMap;

use fastrand::Rng;
use kube::Result;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use serde_json::{Value, json};

use super::{Facts, TIERS, condition, spares, status_of, uid};
use crate::{
    faults::{
        api::*,
        script::{Change::*, Family, numbered, some_of},
        stage::{HOSTS, Stage},
    },
    ovn::{
        central::Row,
        world::{REPLY, REQUEST},
    },
};

pub const FLAGS: &str = "--ovn-subnet=10.99.0.0/24";
const DEFAULT: &str = "ovn4nfvk8s-default-nw";
/// Each network's name and the first three bytes of its /24. The last is a ProviderNetwork.
const NETWORKS: [(&str, &str); 3] = [("blue", "10.20.1"), ("green", "10.20.2"), ("uplink", "10.20.3")];

pub fn families() -> Vec<Family> {
    let provider = |random: &mut Rng, _| {
        let mut object = network(random, 2);
        object["spec"]["providerNetType"] = json!("DIRECT");
        let mut labels = vec!["host=true".to_owned()];
        labels.extend(random.bool().then(|| format!("tier={}", random.choice(TIERS).unwrap())));
        object["spec"]["direct"] = json!({"providerInterfaceName": random.choice(["eth2", "eth3"]),
            "directNodeSelector": "specific", "nodeLabelList": labels});
        object
    };
    vec![
        Family::new(NETWORK, [NETWORKS[0].0, NETWORKS[1].0], &[Edit, Delete, Recreate], network),
        Family::new(PROVIDER_NETWORK, [NETWORKS[2].0], &[Edit, Delete, Recreate], provider),
        // An edit to a request has an effect only if it beats the reply.
        Family::new(POD, numbered("pod", 10), &[Delete, Recreate, Recreate, Recreate, Rename, Rename], pod),
    ]
}

/// Only the exclusions vary, since other edits wait for the pods to leave.
fn network(random: &mut Rng, place: usize) -> Value {
    let (name, net) = NETWORKS[place];
    let excluded = format!("{net}.200..{net}.{}", random.u8(220..250));
    let subnet = json!({"name": name, "subnet": format!("{net}.0/24"), "excludeIps": excluded});
    json!({"spec": {"cniType": "ovn4nfv", "ipv4Subnets": [subnet]}})
}

/// A fixed address belongs to the place, so a pod may have to wait for its predecessor's port to go.
fn pod(random: &mut Rng, place: usize) -> Value {
    let mut entries = Vec::new();
    for (name, net) in some_of(random, &NETWORKS).into_iter().take(2) {
        let mut entry = json!({"name": name, "interface": format!("net{}", entries.len())});
        if random.u8(..4) == 0 {
            entry["ipAddress"] = json!(format!("{net}.{}", 200 + place));
        }
        entries.push(entry);
    }
    json!({
        "metadata": {"annotations": {REQUEST: json!({"type": "ovn4nfv", "interface": entries}).to_string()}},
        "spec": {"nodeName": random.choice(HOSTS), "containers": [{"name": "main", "image": "none"}]},
    })
}

fn annotation(pod: &Value, key: &str) -> Value {
    text(&pod["metadata"]["annotations"][key]).parse().unwrap_or_default()
}

pub fn asks_for(pod: &Value, network: &str) -> bool {
    items(&annotation(pod, REQUEST)["interface"]).any(|entry| entry["name"] == network)
}

pub(super) async fn compare(stage: &Stage, api: &Api, nodes: &Objects, facts: &mut Facts) -> Result<()> {
    let (mut networks, pods) = (api.list(NETWORK).await?, api.list(POD).await?);
    networks.extend(api.list(PROVIDER_NETWORK).await?);
    let ovn = stage.ovn.lock().await;
    let (switches, ports) = (ovn.rows("Logical_Switch"), ovn.ports());

    for (name, switch) in &switches {
        let range = switch["other_config"].split([' ', '=']).find(|word| word.contains(".."));
        facts.find(format!("switch {name}"), json!([key_in(switch, "other_config", "subnet"), range]));
    }
    for (name, port) in ovn.rows("Logical_Router_Port") {
        facts.find(format!("router port {name}"), &*port["networks"]);
    }
    for (name, port) in &ports {
        let switch =
            switches.iter().find(|(_, switch)| switch["ports"].contains(&port["_uuid"])).map(|(it, _)| it);
        facts.find(
            format!("port {name}"),
            json!([switch, key_in(port, "external_ids", "kubecast.io/pod-uid")]),
        );
    }

    facts.want("switch ovn4nfv-join".into(), json!([null, null]));
    facts.want(format!("switch {DEFAULT}"), json!(["10.99.0.0/24", null]));
    facts.want("router port rtoj-ovn4nfv-master".into(), "100.64.1.1/24");
    facts.want("port jtor-ovn4nfv-master".into(), json!(["ovn4nfv-join", null]));
    // A node's port outlives it.
    let departed = spares().into_iter().filter(|node| ports.contains_key(&node_port(node)));
    for node in nodes.keys().cloned().chain(departed) {
        facts.want(format!("port {}", node_port(&node)), json!([DEFAULT, null]));
    }
    for (name, network) in &networks {
        let subnet = &network["spec"]["ipv4Subnets"][0];
        facts.want(format!("switch {name}"), json!([subnet["subnet"], subnet["excludeIps"]]));
        if network["kind"] == NETWORK.name {
            facts.want(format!("router port rtos-{name}"), format!("{}.1/24", net_of(name)));
            facts.want(format!("port stor-{name}"), json!([name, null]));
        } else {
            facts.want(format!("port server-localnet_{name}"), json!([name, null]));
        }
        let direct = &network["spec"]["direct"];
        let bridged =
            Vec::from_iter(nodes.iter().filter(|(_, node)| is_listed(node, &direct["nodeLabelList"])));
        for (node, _) in bridged.iter().filter(|_| direct.is_object()) {
            let block = format!("3={{1={}}}", text(&direct["providerInterfaceName"]));
            facts.want(format!("the nfn-agent of {node} bridges 1={name}"), block);
        }
        facts.expect(
            format!("network {name} is ready"),
            status_of(!bridged.is_empty()),
            condition(network, "Ready")["status"].clone(),
        );
    }
    for host in &stage.hosts {
        let (node, heard) = (&host.node.name, host.nfn_agent.heard());
        let port = ports.get(&node_port(node)).and_then(|port| port["dynamic_addresses"].split_once(' '));
        let port = port.map(|(mac, ip)| format!("1={ip}/24 2={mac}"));
        facts.expect(format!("the port that the nfn-agent of {node} knows"), port, heard.port);
        for (network, block) in heard.bridges {
            facts.find(format!("the nfn-agent of {node} bridges {network}"), block);
        }
    }
    for (name, pod) in &pods {
        let node = ports.get(&node_port(text(&pod["spec"]["nodeName"])));
        let node_address = node.and_then(|port| port["dynamic_addresses"].split(' ').nth(1));
        compare_pod(name, pod, &networks, node_address, &ports, facts);
    }
    Ok(())
}

/// A pod has all its ports or none, and each has the addresses in the pod's reply.
fn compare_pod(
    name: &str,
    pod: &Value,
    networks: &Objects,
    node_address: Option<&str>,
    ports: &BTreeMap<String, Row>,
    facts: &mut Facts,
) {
    let (request, reply) = (annotation(pod, REQUEST), annotation(pod, REPLY));
    let mut entries = Vec::from_iter(items(&request["interface"]).cloned());
    if entries.iter().all(|entry| networks.contains_key(text(&entry["name"]))) {
        entries.push(json!({"name": DEFAULT, "interface": "*"}));
    } else {
        entries.clear();
    }
    facts.expect(format!("interfaces in the reply of {name}"), entries.len(), items(&reply).count());
    for (entry, granted) in entries.iter().zip(items(&reply)) {
        let (network, net) = (text(&entry["name"]), net_of(text(&entry["name"])));
        let port = format!("{TENANT}_{name}_{}", text(&entry["interface"])).replace("_*", "");
        let (ip, length) = text(&granted["ip_address"]).split_once('/').unwrap_or_default();
        let gateway = if network == DEFAULT { json!(node_address) } else { json!(format!("{net}.1")) };
        facts.want(format!("port {port}"), json!([network, uid(pod)]));
        facts.expect(
            format!("reply for {port}"),
            json!([entry["interface"], entry["ipAddress"].as_str().unwrap_or(ip), net, "24", gateway]),
            json!([
                granted["interface"],
                ip,
                ip.rsplit_once('.').unwrap_or_default().0,
                length,
                granted["gateway_ip"]
            ]),
        );
        let replied = format!("{} {ip}", text(&granted["mac_address"]));
        // A dynamic port that was wrongly deleted would have come back with fixed addresses.
        let wanted =
            if entry["ipAddress"].is_null() { json!(["dynamic", replied]) } else { json!([replied, ""]) };
        let found = ports.get(&port).map(|row| [&row["addresses"], &row["dynamic_addresses"]]);
        facts.expect(format!("addresses of {port}"), wanted, json!(found));
        // Found twice if two pods were told the same address.
        facts.expect(format!("holder of {ip}"), &*port, &*port);
    }
}

fn is_listed(node: &Value, labels: &Value) -> bool {
    items(labels)
        .filter_map(|it| text(it).split_once('='))
        .all(|(key, value)| node["metadata"]["labels"][key] == value)
}

fn net_of(network: &str) -> &'static str {
    NETWORKS.iter().find(|(name, _)| *name == network).map_or("10.99.0", |(_, net)| net)
}

fn node_port(node: &str) -> String {
    let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, node.as_bytes());
    format!("ovn4nfv0-{}", String::from_iter(hash.as_ref()[..3].iter().map(|byte| format!("{byte:02x}"))))
}

fn key_in<'a>(row: &'a Row, column: &str, key: &str) -> Option<&'a str> {
    row[column].split(' ').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
}
