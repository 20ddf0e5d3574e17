//! A pod's request for interfaces and our reply, both of which the pod's owner can edit, and a network's subnet.

use std::collections::BTreeSet;

use kubecast::ovn::api::{
    reply,
    request::{self, Attachment, MAX_INTERFACES, Mode},
    subnet::{Subnet, is_host},
};
use serde_json::json;

use crate::Target;

pub const TARGET: Target = Target { name: "annotation", check, seeds };

fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    for mode in [Mode::OnRequest, Mode::DefaultNetwork] {
        match request::parse(Some(&text), mode) {
            Ok(attachments) => check_request(&attachments, mode),
            Err(error) => assert!(error.to_string().len() <= 1024, "too long for an Event"),
        }
    }
    if let Ok(interfaces) = reply::parse(&text) {
        assert_eq!(reply::parse(&reply::encode(&interfaces, reply::Form::Arrays)), Ok(interfaces));
    }
    if let [subnet, gateway, exclude] = text.split('|').collect::<Vec<_>>()[..]
        && let Ok(subnet) = Subnet::parse(("", subnet), ("", gateway), ("", exclude))
    {
        let (net, pool) = (subnet.net(), subnet.pool());
        assert!((8..=30).contains(&net.prefix_len()) && is_host(net, subnet.gateway.addr()));
        let excluded =
            exclude.split_whitespace().flat_map(|item| item.split("..")).filter_map(|it| it.parse().ok());
        assert!(excluded.chain([net.network(), net.broadcast()]).all(|address| !pool.contains(address)));
    }
}

fn check_request(attachments: &[Attachment], mode: Mode) {
    let names: BTreeSet<_> = attachments.iter().map(|entry| &entry.interface).collect();
    assert!(names.len() == attachments.len() && names.len() <= MAX_INTERFACES);
    if attachments.is_empty() {
        return;
    }
    // Whatever was accepted must come back out of the reply that it gets.
    let answer = |entry: &Attachment| reply::Interface {
        name: entry.interface.clone(),
        address: entry.provider_address.unwrap_or("192.0.2.2/24".parse().unwrap()),
        mac: entry.mac.unwrap_or("02:00:00:00:00:01".parse().unwrap()),
        gateway: entry.gateway,
        default_gateway: entry.default_gateway.clone(),
    };
    let interfaces: Vec<_> = attachments.iter().map(answer).collect();
    assert_eq!(reply::parse(&reply::encode(&interfaces, reply::Form::Strings)), Ok(interfaces), "{mode:?}");
}

fn seeds() -> Vec<Vec<u8>> {
    let request = json!({"type": "ovn4nfv", "interface": [
        {"name": "blue", "interface": "net0", "ipAddress": "10.0.0.5", "macAddress": "02:00:00:00:00:05", "gwIPaddress": "10.0.0.1"},
        {"name": "ovn4nfvk8s-default-nw", "interface": "net1", "defaultGateway": "true"},
    ]});
    let provider = json!({"type": "ovn4nfv", "interface": [
        {"name": "p", "interface": "n", "netType": "provider", "ipAddress": "10.0.0.5/25"},
    ]});
    let reply = json!([{"ip_address": "10.1.0.3/24", "mac_address": "02:00:00:00:00:01", "gateway_ip": "", "interface": "*"}]);
    let subnet = "10.1.0.0/24|10.1.0.9/24|10.1.0.2 10.1.0.4 .. 10.1.0.7".to_owned();
    [request.to_string(), provider.to_string(), reply.to_string(), subnet].map(String::into_bytes).into()
}
