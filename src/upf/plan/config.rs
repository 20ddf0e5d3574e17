//! `upfcfg.yaml`, the UPF's own configuration.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use super::spec::{N6, Upf};

/// As free5GC 3.2.1 reads it.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Config {
    version: String,
    description: String,
    logger: Logger,
    dnn_list: Vec<Dnn>,
    pfcp: Pfcp,
    gtpu: Gtpu,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Logger {
    report_caller: bool,
    level: String,
    enable: bool,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Dnn {
    cidr: Ipv4Net,
    dnn: String,
    natifname: String,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Pfcp {
    addr: Ipv4Addr,
    #[serde(rename = "nodeID")]
    node_id: Ipv4Addr,
    retrans_timeout: String,
    max_retrans: u8,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Gtpu {
    forwarder: String,
    if_list: Vec<GtpuInterface>,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct GtpuInterface {
    addr: Ipv4Addr,
    r#type: String,
}

impl Config {
    pub fn of(upf: &Upf) -> Self {
        let dnn_list = upf.data_networks.iter().filter_map(|network| {
            Some(Dnn { cidr: *network.pools.first()?, dnn: network.name.clone(), natifname: N6.into() })
        });
        Self {
            version: "1.0.3".into(),
            description: "UPF configuration".into(),
            logger: Logger { report_caller: false, level: "info".into(), enable: true },
            dnn_list: dnn_list.collect(),
            pfcp: Pfcp {
                addr: upf.n4_address,
                node_id: upf.n4_address,
                retrans_timeout: "1s".into(),
                max_retrans: 3,
            },
            gtpu: Gtpu {
                forwarder: "gtp5g".into(),
                if_list: vec![GtpuInterface { addr: upf.n3_address, r#type: "N3".into() }],
            },
        }
    }

    pub fn to_yaml(&self) -> Result<String, impl std::error::Error + Send + Sync + use<>> {
        serde_saphyr::to_string(self)
    }

    /// Whether `yaml` says this and no more, whatever its comments and layout.
    pub fn agrees_with(&self, yaml: &str) -> bool {
        serde_saphyr::from_str::<Self>(yaml).is_ok_and(|stored| stored == *self)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::upf::plan::spec::tests::{NETWORK, edge, parse_with};

    #[test]
    fn layout_does_not_matter_and_every_value_does() {
        let config = Config::of(&edge());
        let yaml = config.to_yaml().unwrap();
        assert!(
            config.agrees_with(&format!("\n# A comment.\n{}", yaml.replace("info", "'info' # Here too.")))
        );
        for (from, to) in
            [("info", "debug"), ("n6", "n3"), ("10.0.4.2", "10.0.4.3"), ("gtpu:", "more: 1\ngtpu:")]
        {
            assert!(!config.agrees_with(&yaml.replace(from, to)), "{to}");
        }
        assert!(!config.agrees_with("{"));
    }

    proptest! {
        #[test]
        fn a_data_network_name_stays_one_string(
            name in r"[ -~]{1,253}|[ -~]{1,4}|\PC{1,20}|null|no|~|0x1F|1e3|010|<<|a: b|a #b"
        ) {
            let Ok(upf) = parse_with(&format!("{NETWORK}/name"), json!(name)) else {
                prop_assert!(!name.is_ascii());
                return Ok(());
            };
            let config = Config::of(&upf);
            let yaml = config.to_yaml().unwrap();
            let read: Value = serde_saphyr::from_str(&yaml).unwrap();
            prop_assert_eq!(&read["dnnList"], &json!([{"cidr": "10.60.0.1/16", "dnn": name, "natifname": "n6"}]));
            prop_assert!(config.agrees_with(&yaml));
        }
    }
}
