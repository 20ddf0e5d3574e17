//! The runtime beside kube-runtime and controller-runtime, doing the same work.
//!
//! It prints progress on stderr, and on stdout the JSON `{"<id>": {"ratio": ...}}` with the raw figures. Name ids
//! to run only those. controller-runtime takes part if `KUBECAST_GO_PEER` names its built program, and
//! `KUBECAST_BENCH_ROUNDS` changes the number of rounds.
//!
//! Each contender is a process of its own, which for the two in Rust is this program again.
#![allow(clippy::unwrap_used, reason = "a failed step should end the benchmark")]

mod contest;
mod figures;
mod kube_runtime;
mod objects;
mod ours;
mod real;
mod replay;
mod replayed;
mod task;

use serde_json::{Map, Value};

use self::{kube_runtime::Listing, task::Task};

#[tokio::main]
async fn main() {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    if let [command, contender, work, count] = &words[..]
        && command == "contend"
    {
        let task = Task::new(work, count.parse().unwrap());
        return match contender.as_str() {
            "kubecast" | "kubecast-view" => ours::run(task, contender == "kubecast-view").await,
            "kube-runtime-paged" => kube_runtime::run(task, Listing::Paged).await,
            "kube-runtime-streamed" => kube_runtime::run(task, Listing::Streamed).await,
            _ => kube_runtime::run(task, Listing::Whole).await,
        };
    }

    let wanted = |ids: &[&str]| words.is_empty() || ids.iter().any(|id| words.iter().any(|word| word == id));
    let mut results = Map::new();
    if wanted(&["events"]) {
        results.extend(replayed::events().await);
    }
    if wanted(&["reconciles"]) {
        results.extend(replayed::reconciles().await);
    }
    if wanted(&["select"]) {
        results.extend(replayed::select().await);
    }
    if wanted(&["million"]) {
        results.extend(replayed::million().await);
    }
    if wanted(&["urgent"]) {
        results.extend(replayed::urgent().await);
    }
    if wanted(&["timers"]) {
        results.extend(replayed::timers().await);
    }
    if wanted(&["growth"]) {
        results.extend(replayed::growth().await);
    }
    if wanted(&["cold-start", "memory", "cold-start-view"]) {
        results.extend(real::cold_start().await);
    }
    if wanted(&["converge"]) {
        results.extend(real::converge().await);
    }
    if wanted(&["handover"]) {
        results.extend(real::handover().await);
    }
    println!("{}", Value::Object(results));
}
