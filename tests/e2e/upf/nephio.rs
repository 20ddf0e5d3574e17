//! What Nephio's operator makes, written out independently of the controller.

use serde_json::{Value, json};

use super::cluster::VERSION;

/// The pod template, with no defaults. `spec` must list `n3`, `n4` and `n6` in that order.
pub fn template(name: &str, spec: &Value, config_map: &Value, [cpu, memory]: [&str; 2]) -> Value {
    let network = |interface: &Value| {
        let (short, ipv4) = (interface["name"].as_str().unwrap(), &interface["ipv4"]);
        let (address, gateway) = (&ipv4["address"], &ipv4["gateway"]);
        format!(
            " {{\n  \"name\": \"{name}-{short}\",\n  \"interface\": \"{short}\",\n  \"ips\": [{address}],\n  \
             \"gateways\": [{gateway}]\n }}"
        )
    };
    let networks: Vec<_> = spec["interfaces"].as_array().unwrap().iter().map(network).collect();
    json!({
        "metadata": {
            "labels": {"name": name},
            "annotations": {
                VERSION: config_map["metadata"]["resourceVersion"],
                "k8s.v1.cni.cncf.io/networks": format!("[\n{}\n]", networks.join(",\n")),
            },
        },
        "spec": {
            "dnsPolicy": "ClusterFirst",
            "restartPolicy": "Always",
            "containers": [{
                "name": "upf",
                "image": "docker.io/nephio/free5gc-upf:3.2.1",
                "imagePullPolicy": "Always",
                "command": ["/free5gc/config//wrapper.sh"],
                "ports": [{"name": "n4", "containerPort": 8805, "protocol": "UDP"}],
                "securityContext": {"capabilities": {"add": ["NET_ADMIN"]}},
                "volumeMounts": [{"name": "upf-volume", "mountPath": "/free5gc/config/"}],
                "resources": {"limits": {"cpu": cpu, "memory": memory}, "requests": {"cpu": cpu, "memory": memory}},
            }],
            "volumes": [{"name": "upf-volume", "projected": {"sources": [{"configMap": {"name": name, "items": [
                {"key": "upfcfg.yaml", "path": "upfcfg.yaml"},
                {"key": "wrapper.sh", "path": "wrapper.sh", "mode": 511},
            ]}}]}}],
        },
    })
}

pub const SMALL: [&str; 2] = ["500m", "512Mi"];
pub const LARGE: [&str; 2] = ["1000m", "1Gi"];

/// With no owner and no strategy.
pub fn deployment(template: &Value) -> Value {
    json!({"spec": {"replicas": 1, "selector": {"matchLabels": template["metadata"]["labels"]}, "template": template}})
}

/// The ConfigMap's data, for a spec with one data network called `internet`.
pub fn files(n3: &str, n4: &str, n6_gateway: &str, pool: &str) -> Value {
    let config = format!(
        "
# Laid out unlike kubecast's.
version: 1.0.3
description: UPF configuration
logger: {{reportCaller: false, level: info, enable: true}}
dnnList: [{{cidr: {pool}, dnn: internet, natifname: n6}}]
pfcp: {{addr: {n4}, nodeID: {n4}, retransTimeout: 1s, maxRetrans: 3}}
gtpu: {{forwarder: gtp5g, ifList: [{{addr: {n3}, type: N3}}]}}
"
    );
    let script = format!(
        "#!/bin/sh
iptables -A FORWARD -j ACCEPT
iptables -t nat -A POSTROUTING -s {pool} -o n6 -j MASQUERADE  # Translate.
echo '1200 n6if' >> /etc/iproute2/rt_tables
ip rule add from {pool} table n6if   # Divert.
ip route add default via {n6_gateway} dev n6 table n6if
/free5gc/upf/upf -c /free5gc/config/upfcfg.yaml
"
    );
    json!({"upfcfg.yaml": config, "wrapper.sh": script})
}
