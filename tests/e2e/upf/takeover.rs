//! Taking over from Nephio's operator.

use serde_json::{Value, json};

use super::{cluster::*, nephio};

/// Leaves what Nephio's operator leaves: an ownerless Deployment and a history of conditions.
async fn inherit(site: &Site, config_map_is_owned: bool) -> [Value; 2] {
    site.attach(&["n3", "n4", "n6"]).await;
    site.create(NF, json!({"spec": sample()})).await;
    let past = |type_, status| json!({"type": type_, "status": status, "reason": "Old", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let (starting, available) = (past("Reconciling", "False"), past("Available", "True"));
    let history = json!([starting, available, past("Peering", "True"), starting, available]);
    site.patch_status(NF, json!({"observedGeneration": 7, "conditions": history})).await;

    let data = nephio::files("192.0.2.10", "198.51.100.10", "203.0.113.1", "10.60.0.0/16");
    let owners = if config_map_is_owned { site.owner_references().await } else { json!([]) };
    let config_map =
        site.create(CONFIG_MAP, json!({"metadata": {"ownerReferences": owners}, "data": data})).await;
    let template = nephio::template(&site.name, &sample(), &config_map, nephio::SMALL);
    [config_map, site.create(DEPLOYMENT, nephio::deployment(&template)).await]
}

#[tokio::test]
async fn an_inherited_upf_keeps_its_pod() {
    let mut cluster = Cluster::shared().await;
    cluster.stop_operator().await;
    let owned = cluster.site("takeover").await;
    let orphaned = owned.with(NF, "orphaned");
    let inherited = [(&owned, inherit(&owned, true).await), (&orphaned, inherit(&orphaned, false).await)];
    let edited = owned.with(NF, "edited");
    let [files, _] = inherit(&edited, true).await;
    cluster.start_operator(&[]);

    for (site, [config_map, before]) in inherited {
        site.reports("Reconciling", "MinimumReplicasNotAvailable").await;
        site.become_available().await;
        let after = site.get(DEPLOYMENT).await;
        assert_eq!(site.get(CONFIG_MAP).await, config_map);
        assert_eq!(after["spec"]["template"], before["spec"]["template"]);
        assert_eq!(after["spec"]["strategy"], json!({"type": "Recreate"}));
        assert_eq!(after["metadata"]["ownerReferences"], site.owner_references().await);
        assert_eq!(
            summary(&site.get(NF).await),
            "Peering=True Reconciling=False Stalled=False Available=True"
        );

        // Generation 2 was the change of strategy.
        site.edit(|spec| spec["interfaces"][2]["ipv4"]["gateway"] = json!("203.0.113.9")).await;
        assert!(site.rolled_to(3).await["wrapper.sh"].as_str().unwrap().contains("via 203.0.113.9 "));
        assert_eq!(site.get(CONFIG_MAP).await["metadata"]["ownerReferences"], site.owner_references().await);
    }

    // An edit to the inherited script is undone, though its pools and gateway still agree.
    edited.rolled_to(2).await;
    let script = files["data"]["wrapper.sh"].as_str().unwrap().replace("/free5gc/upf/upf", "true");
    edited.patch(CONFIG_MAP, json!({"data": {"wrapper.sh": script}})).await;
    assert!(edited.rolled_to(3).await["wrapper.sh"].as_str().unwrap().contains("exec /free5gc/upf/upf "));
}
