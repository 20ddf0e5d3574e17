//! Nephio's own CRDs and samples.

use std::collections::BTreeSet;

use kube::api::PostParams;
use serde_json::{Value, json};

use super::{cluster::*, nephio};
use crate::support::{Kubectl, upstream};

#[tokio::test]
async fn nephios_samples_give_nephios_objects_and_then_no_requests() {
    let Some(folder) = upstream("") else { return };
    let cluster = Cluster::without_crds().await;
    let (namespace, kubectl) = (cluster.site("free5gc").await, Kubectl::new(&cluster.server));
    for crds in ["nephio-api/crd", "network-attachment-definition-client"] {
        kubectl.install_crds_from(&folder.join(crds)).await;
    }
    kubectl.run(&["apply", "-R", "-f", folder.join("free5gc").to_str().unwrap()]).await.ok();

    let samples = [
        (UPF, "upf-1", nephio::SMALL, ["13.0.0.2", "14.0.0.2", "16.0.0.1", "10.10.0.0/16"]),
        (UPF, "upf-2", nephio::LARGE, ["13.1.0.2", "14.1.0.2", "16.1.0.1", "10.1.0.0/16"]),
        (NF, "free5gc-upf-1", nephio::SMALL, ["10.10.50.2", "10.10.30.2", "10.10.40.1", "10.10.0.0/16"]),
    ];
    for (kind, name, size, [n3, n4, gateway, pool]) in samples {
        let site = namespace.with(kind, name);
        let files = site.rolled_to(1).await;
        assert_eq!(config(&files), config(&nephio::files(n3, n4, gateway, pool)));
        let script = files["wrapper.sh"].as_str().unwrap();
        assert!(script.contains(&format!("via {gateway} dev n6")) && script.contains(pool), "{script}");

        // A dry run gives the expected Deployment the server's defaults.
        let [config_map, deployment] = site.children().await;
        let template = nephio::template(name, &site.get(kind).await["spec"], &config_map, size);
        let mut expected = nephio::deployment(&template);
        expected["metadata"]["name"] = json!("expected");
        expected["spec"]["strategy"]["type"] = json!("Recreate");
        let dry_run = PostParams { dry_run: true, ..PostParams::default() };
        let expected =
            site.api(DEPLOYMENT).create(&dry_run, &serde_json::from_value(expected).unwrap()).await;
        assert_eq!(deployment["spec"], expected.unwrap().data["spec"]);
        for metadata in [&config_map["metadata"], &deployment["metadata"]] {
            assert_eq!(metadata["ownerReferences"], site.owner_references().await);
            assert!(metadata["labels"].is_null() && metadata["annotations"].is_null());
        }
        site.become_available().await;
    }

    cluster.requests(&namespace);
    for (kind, name, ..) in samples {
        cluster.rerun(&namespace.with(kind, name)).await;
    }
    assert_eq!(cluster.requests(&namespace), [""; 0]);
}

#[test]
fn our_crds_have_nephios_fields() {
    let Some(folder) = upstream("nephio-api/crd") else { return };
    for ours in kubecast::upf::crds() {
        let file = folder.join(format!("{}_{}.yaml", ours.spec.group, ours.spec.names.plural));
        let theirs: Value = serde_saphyr::from_str(&std::fs::read_to_string(file).unwrap()).unwrap();
        let [ours, theirs] = [json!(ours), theirs].map(|crd| {
            let mut root = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"].clone();
            root["properties"].as_object_mut().unwrap().retain(|name, _| name == "spec" || name == "status");
            fields(crd["metadata"]["name"].as_str().unwrap(), &root)
        });
        assert_eq!(ours.symmetric_difference(&theirs).collect::<Vec<_>>(), [""; 0]);
    }
}

/// Each field's path, type and default, and whether it is required.
fn fields(path: &str, schema: &Value) -> BTreeSet<String> {
    let mut found = BTreeSet::from([format!("{path}: {} = {}", schema["type"], schema["default"])]);
    found.extend(
        schema["required"].as_array().into_iter().flatten().map(|name| format!("{path} needs {name}")),
    );
    found.extend(schema.get("items").into_iter().flat_map(|items| fields(&format!("{path}[]"), items)));
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        found.extend(fields(&format!("{path}.{name}"), property));
    }
    found
}
