//! UPFs, and the ConfigMap and Deployment of each.

use fastrand::Rng;
use kube::Result;
use serde_json::{Value, json};

use super::{Facts, condition, owners, uid};
use crate::{
    faults::{
        api::*,
        script::{Change::*, Family, numbered},
    },
    upf::cluster::{VERSION, config, sample},
};

pub fn families() -> Vec<Family> {
    let (functions, upfs) = (numbered("nf", 2), numbered("upf", 2));
    let attachments =
        functions.iter().chain(&upfs).flat_map(|name| ["n3", "n4", "n6"].map(|it| format!("{name}-{it}")));
    let without_provider = |random: &mut Rng, place| {
        let mut object = function(random, place);
        object["spec"].as_object_mut().unwrap().remove("provider");
        object
    };
    vec![
        // What a UPF runs while one is missing depends on its past, so they come back.
        Family::new(ATTACHMENT, attachments, &[Recreate], |_, _| json!({})),
        Family::new(NF, functions, &[Edit, Edit, Delete, Recreate], function),
        Family::new(UPF, upfs, &[Edit, Edit, Delete, Recreate], without_provider),
    ]
}

fn function(random: &mut Rng, _: usize) -> Value {
    let mut spec = sample();
    spec["capacity"]["maxDownlinkThroughput"] = json!(random.choice(["5G", "10G"]));
    spec["interfaces"][0]["ipv4"]["address"] = json!(format!("192.0.2.{}/24", random.u8(10..14)));
    spec["networkInstances"][0]["dataNetworks"][0]["pool"][0]["prefix"] =
        json!(format!("10.{}.0.0/16", random.u8(60..64)));
    json!({"spec": spec})
}

pub(super) async fn compare(api: &Api, facts: &mut Facts) -> Result<()> {
    let (mut upfs, config_maps) = (api.list(NF).await?, api.list(CONFIG_MAP).await?);
    upfs.extend(api.list(UPF).await?);
    for (name, upf) in &upfs {
        let spec = &upf["spec"];
        let n3 = text(&spec["interfaces"][0]["ipv4"]["address"]);
        let pool = &spec["networkInstances"][0]["dataNetworks"][0]["pool"][0]["prefix"];
        let cpu = if spec["capacity"]["maxDownlinkThroughput"] == "10G" { "1" } else { "500m" };
        let version = config_maps.get(name).map(|it| &it["metadata"]["resourceVersion"]);
        facts.want(format!("ConfigMap {name}"), json!([[uid(upf)], n3.trim_end_matches("/24"), pool, true]));
        facts.want(format!("Deployment {name}"), json!([[uid(upf)], [n3], cpu, version]));
        // No Deployment controller runs, so the pod is for ever starting.
        let waiting = condition(upf, "Reconciling");
        facts.expect(
            format!("status of UPF {name}"),
            json!(["True", "MinimumReplicasNotAvailable"]),
            json!([waiting["status"], waiting["reason"]]),
        );
    }
    for (name, config_map) in &config_maps {
        let config = config(&config_map["data"]);
        let (n3, pool) = (&config["gtpu"]["ifList"][0]["addr"], &config["dnnList"][0]["cidr"]);
        let is_routed = text(&config_map["data"]["wrapper.sh"]).contains(text(pool));
        facts.find(format!("ConfigMap {name}"), json!([owners(config_map), n3, pool, is_routed]));
    }
    for (name, deployment) in api.list(DEPLOYMENT).await? {
        let template = &deployment["spec"]["template"];
        let annotations = &template["metadata"]["annotations"];
        let networks: Value = text(&annotations["k8s.v1.cni.cncf.io/networks"]).parse().unwrap_or_default();
        let cpu = &template["spec"]["containers"][0]["resources"]["limits"]["cpu"];
        let found = json!([owners(&deployment), networks[0]["ips"], cpu, annotations[VERSION]]);
        facts.find(format!("Deployment {name}"), found);
    }
    Ok(())
}
