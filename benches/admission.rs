//! Admission among many or large policies: the real operator and API server, and `check`.
//!
//! It prints progress on stderr, and on stdout the JSON `{"<id>": {...}}`. Name ids to run only those.
#![allow(clippy::unwrap_used, reason = "a failed step should end the benchmark")]
#![allow(dead_code, unused_imports, reason = "it uses only a part of the tests' tools")]

#[path = "../tests/e2e/input/crowd.rs"]
mod crowd;
#[path = "reconcile/figures.rs"]
mod figures;
#[path = "../tests/e2e/support/mod.rs"]
mod support;

use std::time::Instant;

use kubecast_actors::testing::until;
use serde_json::{Map, Value, json};

use self::{
    crowd::{Crowd, POOLS, small_policies, thousands},
    figures::{Figures, Row},
};

#[tokio::main]
async fn main() {
    let ids: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let wanted = |id: &str| ids.is_empty() || ids.iter().any(|wanted| wanted == id);
    let mut results = Map::new();
    if wanted("review") {
        results.extend([review().await]);
    }
    if wanted("check") {
        results.extend([check().await]);
    }
    println!("{}", Value::Object(results));
}

/// The row of whichever contender took longest.
fn slowest(id: &str, figures: &Figures, contenders: &[&str], against: (f64, &str)) -> Row {
    let seconds = |name: &&str| figures.median("s", name);
    let slowest = contenders.iter().max_by(|a, b| seconds(a).total_cmp(&seconds(b))).unwrap();
    let (id, mut row) = figures.row(id, "s", slowest, &[slowest]);
    (row["ratio"], row["against"]) = ((seconds(slowest) / against.0).into(), against.1.into());
    row["summary"] = Vec::from_iter(contenders.iter().map(|name| format!("{name} {:.2} s", seconds(name))))
        .join(", ")
        .into();
    (id, row)
}

/// Two small reviews at once, beside 100 policies of 30,000 CIDRs.
async fn review() -> Row {
    const KINDS: [&str; 2] = ["IngressNodeFirewall", "NodeFirewallPolicy"];
    let (crowd, small) = (Crowd::start(512).await, small_policies());
    let has_written_statuses = async || {
        let metric = async |name| crowd.operator.metric(name, &["\"firewall-policies\""]).await;
        metric("controller_runtime_reconcile_total").await >= POOLS.into()
            && metric("workqueue_depth").await + metric("controller_runtime_active_workers").await == 0.0
    };
    until("the operator is idle", has_written_statuses).await;
    let figures = Figures::gather("review", KINDS.into(), async |kind| {
        let (policy, began) = (small.iter().find(|it| it["kind"] == kind).unwrap(), Instant::now());
        let (first, second) = tokio::join!(crowd.review(policy), crowd.review(policy));
        assert!(first["allowed"] == true && second["allowed"] == true, "{first}");
        [("s", began.elapsed().as_secs_f64())]
    })
    .await;
    let (id, mut row) = slowest("review", &figures, &KINDS, (1.0, "one second"));
    let resident = crowd.operator.resident_mib();
    row["summary"] =
        format!("{}; operator {resident:.0} MiB resident", row["summary"].as_str().unwrap()).into();
    row["operatorMiB"] = json!(resident);
    (id, row)
}

/// `kubecast firewall check` on 1,000 policies, in several shapes.
async fn check() -> Row {
    let (folder, shapes) = (tempfile::tempdir().unwrap(), thousands());
    shapes
        .iter()
        .for_each(|(name, policies)| std::fs::write(folder.path().join(name), policies.to_string()).unwrap());
    let names = Vec::from_iter(shapes.iter().map(|(name, _)| *name));
    let figures = Figures::gather("check", names.clone(), async |name| {
        let (file, began) = (folder.path().join(name), Instant::now());
        support::kubecast(&["firewall", "check", "--strict", "-f", file.to_str().unwrap()]).await.ok();
        [("s", began.elapsed().as_secs_f64())]
    })
    .await;
    slowest("check", &figures, &names, (10.0, "ten seconds"))
}
