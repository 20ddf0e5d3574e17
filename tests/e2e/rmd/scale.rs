//! Many nodes, some of them stalled.

use std::time::Instant;

use futures::{StreamExt, stream};
use kubecast_actors::testing::{Proxy, until};
use serde_json::{Value, json};

use super::{
    cluster::{Cluster, config, ready, workload},
    double::{Double, Fault, Setup},
};

const STATES: &str = "/apis/intel.com/v1alpha1/rmdnodestates";

#[tokio::test(flavor = "multi_thread")]
async fn stalled_nodes_do_not_slow_the_others_and_a_quiet_minute_writes_nothing() {
    let cluster = Cluster::unshared().await;
    let start = async |number| cluster.rmd_node(&format!("n{number}"), "rdt", Setup::default()).await;
    let doubles: Vec<Double> = stream::iter(0..200).map(start).buffered(8).collect().await;
    let (stalled, healthy) = doubles.split_at(20);
    stalled.iter().for_each(|double| double.inject("", Fault::Stall));
    cluster.create(&config("rmdconfig"), json!({})).await;
    let spec = json!({"coreIds": ["0-3"], "policy": "gold", "nodeSelector": {"rdt": "true"}});
    cluster.create(&workload("default", "db"), json!({"spec": spec})).await;

    let proxy = Proxy::for_kubeconfig(&cluster.account(&[]).await).await;
    let _operator = cluster.operator_with(&proxy.kubeconfig(), &[]).await;
    let polled = async |times: usize| {
        let from: Vec<usize> = healthy.iter().map(|double| double.requests().len()).collect();
        for count in 1..=times {
            let all_did =
                || healthy.iter().zip(&from).all(|(double, from)| double.requests().len() >= from + count);
            until("each healthy daemon is polled again", async || all_did()).await;
        }
    };
    cluster.reports(&config("rmdconfig"), "Listed", "nodes: 200").await;
    until("180 nodes list the workload and 20 time out", async || {
        polled(1).await;
        let states = cluster.get(STATES).await;
        let count =
            |holds: fn(&&Value) -> bool| states["items"].as_array().unwrap().iter().filter(holds).count();
        count(|it| it["status"]["workloads"]["db"]["Policy"] == "gold") == 180
            && count(|it| ready(it)["reason"] == "TimedOut") == 20
    })
    .await;
    cluster.reports(&workload("default", "db"), "NodesFailing", "other nodes that fail: 19").await;
    let writes = || -> Vec<String> {
        proxy.take_requests().into_iter().filter(|it| it.is_write()).map(|request| request.path).collect()
    };
    assert!(writes().len() >= 400, "the proxy sees the operator's writes");
    // Events trail the changes that they describe.
    until("the start-up is over", async || {
        polled(1).await;
        writes().is_empty()
    })
    .await;

    let began = Instant::now();
    while began.elapsed().as_secs() < 61 {
        polled(1).await;
    }
    assert_eq!(writes(), [""; 0]);
    assert!(healthy.iter().all(|double| double.writes() == ["POST /v1/workloads"]));

    // A stall lasts as long as the pause between polls, so a stalled node's cycle is twice a healthy one's.
    // Had the healthy nodes waited behind the stalled, the counts would be level. Comparing counts, not
    // times, allows for a slow machine.
    let polls = |double: &Double| double.requests().iter().filter(|request| request.at >= began).count();
    let (fewest, most) = (healthy.iter().map(polls).min().unwrap(), healthy.iter().map(polls).max().unwrap());
    let most_stalled = stalled.iter().map(polls).max().unwrap();
    println!(
        "in {:?}: {fewest} to {most} lists per healthy node, {most_stalled} per stalled one",
        began.elapsed()
    );
    assert!(most_stalled >= 3 && fewest > most_stalled + 1, "{fewest} polls against {most_stalled}");
    assert!(most as u64 <= began.elapsed().as_secs() / 5 + 4, "{most} polls");
}
