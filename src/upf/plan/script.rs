//! `wrapper.sh`, which prepares the pod's network and then becomes the UPF.

use std::collections::BTreeSet;

use super::spec::{N6, Upf};

/// Only parsed addresses go in. The pod's network outlives its container, so every step can be repeated.
///
/// A stored script is compared with this one byte for byte: a release that changes it restarts every UPF.
pub fn render(upf: &Upf) -> String {
    let pools = upf.pools().iter().map(ToString::to_string).collect::<Vec<_>>().join(" ");
    let gateway = upf.n6_gateway;
    format!(
        r#"#!/bin/sh
# Written by kubecast, which undoes edits. Each step is safe to repeat.

ensure() {{
    table=$1
    shift
    iptables -t "$table" -C "$@" 2>/dev/null || iptables -t "$table" -A "$@"
}}

ensure filter FORWARD -j ACCEPT

mkdir -p /etc/iproute2
grep -qsx '1200 n6if' /etc/iproute2/rt_tables || echo '1200 n6if' >>/etc/iproute2/rt_tables
ip route replace default via {gateway} dev {N6} table 1200

while ip rule del table 1200 2>/dev/null; do :; done
pools='{pools}'
for pool in $pools; do
    ensure nat POSTROUTING -s "$pool" -o {N6} -j MASQUERADE
    ip rule add from "$pool" table 1200
done

exec /free5gc/upf/upf -c /free5gc/config/upfcfg.yaml
"#
    )
}

/// Whether `script` is one of Nephio's, with the same pools, device and gateway.
pub fn inherited_agrees_with(upf: &Upf, script: &str) -> bool {
    inherited_steps(script) == wanted_steps(upf)
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Masquerade { pool: String, device: String },
    Rule { pool: String },
    Route { gateway: String, device: String },
}

fn wanted_steps(upf: &Upf) -> BTreeSet<Step> {
    let pools = upf.data_networks.iter().flat_map(|network| &network.pools).map(ToString::to_string);
    pools
        .flat_map(|pool| [Step::Masquerade { pool: pool.clone(), device: N6.into() }, Step::Rule { pool }])
        .chain([Step::Route { gateway: upf.n6_gateway.to_string(), device: N6.into() }])
        .collect()
}

fn inherited_steps(script: &str) -> BTreeSet<Step> {
    let step = |line: &str| {
        let words: Vec<_> = line.split_whitespace().take_while(|word| !word.starts_with('#')).collect();
        match words[..] {
            ["iptables", "-t", "nat", "-A", "POSTROUTING", "-s", pool, "-o", device, "-j", "MASQUERADE"] => {
                Some(Step::Masquerade { pool: pool.into(), device: device.into() })
            }
            ["ip", "rule", "add", "from", pool, "table", "n6if"] => Some(Step::Rule { pool: pool.into() }),
            ["ip", "route", "add", "default", "via", gateway, "dev", device, "table", "n6if"] => {
                Some(Step::Route { gateway: gateway.into(), device: device.into() })
            }
            _ => None,
        }
    };
    script.lines().filter_map(step).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::upf::plan::spec::tests::{NETWORK, edge, parse_with};

    const INHERITED: &str = "#!/bin/sh
        iptables -t nat -A POSTROUTING -s 10.60.0.1/16 -o n6 -j MASQUERADE  # Translate.
        # ip rule add from 10.99.0.0/16 table n6if
        ip rule add from 10.60.0.1/16 table n6if
        ip route add default via 10.0.6.1 dev n6 table n6if
        /free5gc/upf/upf -c /free5gc/config/upfcfg.yaml";

    #[test]
    fn an_inherited_script_agrees_while_its_pools_device_and_gateway_do() {
        assert!(inherited_agrees_with(&edge(), INHERITED));
        for (from, to) in [
            ("-o n6", "-o n3"),
            ("dev n6", "dev n3"),
            ("6.1 ", "6.9 "),
            ("/16", "/17"),
            ("# ip rule", "ip rule"),
        ] {
            assert!(!inherited_agrees_with(&edge(), &INHERITED.replace(from, to)), "{to}");
        }
        let pools = json!([{"prefix": "10.60.0.1/16"}, {"prefix": "10.61.0.0/16"}]);
        assert!(!inherited_agrees_with(&parse_with(&format!("{NETWORK}/pool"), pools).unwrap(), INHERITED));
    }

    #[test]
    fn our_own_script_does_not_pass_for_an_inherited_one() {
        assert!(!inherited_agrees_with(&edge(), &render(&edge())));
    }
}
