//! Mutual TLS.

use kubecast_actors::testing::until;
use serde_json::json;

use super::{
    cluster::{Cluster, config, state, workload},
    double::{Authority, Setup},
};

#[tokio::test(flavor = "multi_thread")]
async fn tls_is_mutual_follows_its_files_and_never_falls_back() {
    let cluster = Cluster::empty().await;
    let (ours, theirs) = (Authority::new("ours"), Authority::new("theirs"));
    let start = async |name, tls| cluster.rmd_node(name, "rdt", Setup { tls, ..Setup::default() }).await;
    let good = start("good", Some(ours.server("rmd-nameserver", 2999))).await;
    let bad = [
        ("plain", start("plain", None).await, "TLS: "),
        ("misnamed", start("misnamed", Some(ours.server("127.0.0.1", 2999))).await, "not valid for name"),
        (
            "expired",
            start("expired", Some(ours.server("rmd-nameserver", 2001))).await,
            "certificate has expired",
        ),
        ("stranger", start("stranger", Some(theirs.server("rmd-nameserver", 2999))).await, "UnknownIssuer"),
    ];
    cluster.create(&config("rmdconfig"), json!({})).await;

    // One file is enough to rule out plain HTTP. This one is saved as a Windows editor would.
    let save = |file: &str, text: &str| std::fs::write(cluster.tls.path().join(file), text).unwrap();
    save("ca-cert", &format!("\u{feff}{}", ours.pem().replace('\n', "\r\n")));
    let _operator = cluster.operator(&[]).await;
    cluster.reports(&state("good"), "TLSFailed", "certificate: No such file").await;

    let present = |(certificate, key): (String, String)| {
        save("certificate", &certificate);
        save("private-key", &key);
    };
    present((ours.client().0, ours.client().1));
    cluster.reports(&state("good"), "TLSFailed", "private-key: keys may not be consistent").await;
    present(theirs.client());
    cluster.reports(&state("good"), "TLSFailed", "UnknownCA").await;
    assert!(good.requests().is_empty());

    present(ours.client());
    cluster.reports(&state("good"), "Polled", "").await;
    let spec = json!({"coreIds": ["1"], "nodeSelector": {"rdt": "true"}});
    cluster.create(&workload("default", "db"), json!({"spec": spec})).await;
    cluster.reports(&workload("default", "db"), "NodesFailing", "other nodes that fail: 3").await;
    until("the good node holds it", async || good.workload("db").is_object()).await;
    for (node, _, cause) in &bad {
        cluster.reports(&state(node), "TLSFailed", cause).await;
    }

    std::fs::remove_dir_all(cluster.tls.path()).unwrap();
    cluster.reports(&state("plain"), "TLSFailed", "ca-cert: No such file").await;
    assert!(bad.iter().all(|(_, double, _)| double.requests().is_empty()));
}
