//! The time to wire 1,000 pods, beside the ovn-nbctl calls that ovn4nfv-k8s-plugin makes for as many.
//!
//! Each side gets a fresh OVN and gives every pod one dynamic port on the default network.
//!
//! - kubecast's time runs from the start of the operator's process until every Pod has its reply on a real API
//!   server and the southbound database has caught up.
//! - The other time is of the ovn-nbctl processes alone, one pod after another as that controller's one worker runs
//!   them. Its start-up and its Kubernetes calls cost nothing here.
//!
//! It prints a summary on stderr, and on stdout the JSON `{"ovn": {"ratio": ...}}` with the raw figures.
//! `KUBECAST_BENCH_PODS` changes the count. Without `--bench`, as under `cargo test`, it is 10.
#![allow(clippy::unwrap_used, reason = "a failed step should end the benchmark")]
#![allow(dead_code, unused_imports, reason = "it uses only a part of the tests' tools")]

#[path = "../tests/e2e/ovn/central.rs"]
mod central;
#[path = "../tests/e2e/support/mod.rs"]
mod support;
#[path = "../tests/e2e/ovn/world.rs"]
mod world;

use std::collections::HashSet;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use kube::ResourceExt;
use kube::api::{WatchEvent, WatchParams};
use kubecast::ovn::api::names::{DEFAULT_SWITCH, node_port};
use serde_json::json;

use crate::central::Central;
use crate::world::{World, node, pod, reply_of};

const SUBNET: &str = "10.64.0.0/18";
const NODE: &str = "worker";

#[tokio::main]
async fn main() {
    let default = if std::env::args().any(|argument| argument == "--bench") { 1000 } else { 10 };
    let count = std::env::var("KUBECAST_BENCH_PODS").map_or(Ok(default), |text| text.parse());
    let count = count.ok().filter(|count| (1..=10_000).contains(count));
    let count = count.expect("KUBECAST_BENCH_PODS must be a number from 1 to 10000");

    let Some(ours) = by_kubecast(count).await else { return };
    let Some(theirs) = by_nbctl(count) else { return };
    let (ours, theirs) = (ours.as_secs_f64(), theirs.as_secs_f64());
    let ratio = theirs / ours;
    eprintln!("{count} pods: kubecast {ours:.2} s, ovn-nbctl {theirs:.2} s, {ratio:.1} times faster");
    println!(
        "{}",
        json!({"ovn": {"ratio": ratio, "pods": count, "kubecastSeconds": ours, "nbctlSeconds": theirs}})
    );
}

async fn by_kubecast(count: usize) -> Option<Duration> {
    let world = World::start("ovn").await?;
    let arguments = ["--controllers=ovn", "--ovn-subnet", SUBNET];
    let account = world.account(&arguments).await;
    world.apply(&node(NODE)).await;
    let create = async |number| {
        drop(world.create(&pod(&format!("p{number}"), json!({}), json!({"nodeName": NODE}))).await)
    };
    stream::iter(0..count).for_each_concurrent(8, create).await;

    let began = Instant::now();
    let _operator = world.operator(&account, &arguments);
    let mut wired = HashSet::new();
    while wired.len() < count {
        assert!(began.elapsed() < Duration::from_mins(5), "only {} pods were wired", wired.len());
        // The server ends a watch that falls behind. One from version 0 starts with every pod as it is now.
        let mut changes =
            pin!(world.pods.watch(&WatchParams::default().disable_bookmarks(), "0").await.unwrap());
        while wired.len() < count
            && let Some(Ok(WatchEvent::Added(pod) | WatchEvent::Modified(pod))) = changes.next().await
        {
            wired.extend(reply_of(&pod).map(|_| pod.name_any()));
        }
    }
    world.ovn.nbctl("--wait=sb sync");
    let elapsed = began.elapsed();

    world.ports_match_replies().await;
    assert_all_addressed(&world.ovn, count);
    Some(elapsed)
}

fn by_nbctl(count: usize) -> Option<Duration> {
    let ovn = Central::start()?;
    let (switch, node_port) = (DEFAULT_SWITCH, node_port(NODE));
    ovn.nbctl(&format!(
        "--wait=sb ls-add {switch} -- set Logical_Switch {switch} other_config:subnet={SUBNET}
         -- lsp-add {switch} {node_port} -- lsp-set-addresses {node_port} dynamic"
    ));

    let began = Instant::now();
    for number in 0..count {
        let port = format!("default_p{number}");
        ovn.nbctl(&format!("--data=bare --no-heading --columns=name find Logical_Switch name={switch}"));
        ovn.nbctl(&format!(
            "--wait=sb --may-exist lsp-add {switch} {port} -- lsp-set-addresses {port} dynamic
             -- set Logical_Switch_Port {port} external_ids:namespace=default
             external_ids:logical_switch={switch} external_ids:pod=true"
        ));
        ovn.nbctl(&format!("get Logical_Switch_Port {port} dynamic_addresses"));
        ovn.nbctl(&format!("get Logical_Switch_Port {node_port} dynamic_addresses"));
    }
    let elapsed = began.elapsed();

    assert_all_addressed(&ovn, count);
    Some(elapsed)
}

fn assert_all_addressed(ovn: &Central, count: usize) {
    let ports = ovn.pod_ports();
    let ips: HashSet<_> = ports.values().filter_map(|addresses| addresses.split(' ').nth(1)).collect();
    assert_eq!((ports.len(), ips.len()), (count, count));
}
