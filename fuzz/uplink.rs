//! The node side of a ProviderNetwork, whose names an agent passes to commands as root.

use kubecast::ovn::api::uplink::{Nodes, Placement, Uplink};
use serde_json::json;

use crate::Target;

pub const TARGET: Target = Target { name: "uplink", check, seeds };

/// The input is a tag, two interfaces and a label selector, with bars between them.
fn placement(text: &str) -> Option<Placement> {
    let [id, provider, logical, labels] = Vec::from_iter(text.splitn(4, '|')).try_into().ok()?;
    let vlan = json!({"vlanId": id, "providerInterfaceName": provider, "logicalInterfaceName": logical,
        "vlanNodeSelector": "specific", "nodeLabelList": [labels]});
    let spec = json!({"cniType": "ovn4nfv", "ipv4Subnets": [], "providerNetType": "VLAN", "vlan": vlan});
    let placement = Placement::of("blue", &serde_json::from_value(spec).unwrap());
    placement.inspect_err(|error| assert!(error.to_string().len() <= 1024, "too long for an Event")).ok()?
}

fn check(input: &[u8]) {
    let Some(read) = placement(&String::from_utf8_lossy(input)) else { return };
    let Placement { uplink: Uplink::Vlan { id, provider, logical }, nodes: Nodes::Matching(selector) } =
        &read
    else {
        panic!("{read:?}")
    };
    for name in [provider, logical] {
        assert!(
            (1..16).contains(&name.len())
                && !name.starts_with('-')
                && !name.contains([' ', '/', '=', ':', '\0'])
        );
    }
    assert_eq!(placement(&format!("{id}|{provider}|{logical}|{selector}")).as_ref(), Some(&read));
}

fn seeds() -> Vec<Vec<u8>> {
    ["100|eth1||rack=a,x.io/b!=c", "4094|bond0|up.1|a in (1, 2),b notin (3),!c,d"].map(Vec::from).into()
}
