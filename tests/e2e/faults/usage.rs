//! What the two daemons that are never killed hold, measured whenever the world has come right.

use std::{collections::BTreeMap, fs};

use super::stage::{ELDER, Stage};
use crate::support::Daemon;

/// Resident memory that is not mapped from a file. A leak is a larger share of it.
const HEAP: &str = "heap, KiB";
const RESIDENT: &str = "resident, KiB";
/// With fewer, a quarter of them says nothing.
const FEWEST_SAMPLES: usize = 8;

/// By daemon and resource.
#[derive(Default)]
pub struct History(BTreeMap<(&'static str, &'static str), Vec<u64>>);

impl History {
    pub async fn sample(&mut self, stage: &Stage) {
        let operator = stage.replicas[ELDER].daemon.lock().await;
        let tasks = operator.metric("kubecast_tasks", &[]).await as u64;
        // These come and go with the Leases, and would drown a slow leak of other tasks.
        let actors = operator.metric("kubecast_object_actors", &[]).await as u64;
        self.add("operator", "object actors", actors);
        self.add_process("operator", &operator, tasks.saturating_sub(actors));

        let host = &stage.hosts[ELDER];
        let agent = host.agent.lock().await;
        self.add_process("agent", &agent, host.node.metric(&agent, "kubecast_tasks").await.unwrap());
    }

    fn add_process(&mut self, name: &'static str, daemon: &Daemon, tasks: u64) {
        let folder = format!("/proc/{}", daemon.pid());
        let status = fs::read_to_string(format!("{folder}/status")).unwrap();
        let field =
            |name| status.split_once(name).unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
        assert_ne!(tasks, 0, "the {name} reports no tasks");
        self.add(name, HEAP, field("RssAnon:"));
        self.add(name, RESIDENT, (daemon.resident_mib() * 1024.0) as u64);
        self.add(name, "tasks", tasks);
        self.add(name, "threads", field("Threads:"));
        self.add(name, "file descriptors", fs::read_dir(format!("{folder}/fd")).unwrap().count() as u64);
    }

    fn add(&mut self, daemon: &'static str, resource: &'static str, value: u64) {
        self.0.entry((daemon, resource)).or_default().push(value);
    }

    pub fn assert_flat(&self) {
        println!("\n{:28}{:>36}{:>10}", "", "median of each quarter", "limit");
        let mut grown = Vec::new();
        for ((daemon, resource), samples) in &self.0 {
            assert!(samples.len() >= FEWEST_SAMPLES, "{} rounds are too few to show a trend", samples.len());
            let (name, trend) = (format!("{daemon} {resource}"), Trend::of(resource, samples));
            println!("{name:28}{}{:10}", trend.medians.map(|it| format!("{it:9}")).concat(), trend.limit);
            grown.extend((!trend.is_flat()).then(|| format!("{name}: {samples:?}")));
        }
        assert!(grown.is_empty(), "these have grown:\n{}", grown.join("\n"));
    }
}

/// The first quarter is for warming up, the second sets the limit, and the last must keep to it.
struct Trend {
    medians: [u64; 4],
    limit: u64,
}

impl Trend {
    fn of(resource: &str, samples: &[u64]) -> Self {
        let quarters = [0, 1, 2, 3].map(|index| {
            let mut quarter = samples[samples.len() * index / 4..samples.len() * (index + 1) / 4].to_vec();
            quarter.sort_unstable();
            quarter
        });
        let highest = *quarters[1].last().unwrap();
        let limit = highest + if matches!(resource, HEAP | RESIDENT) { highest / 20 } else { 2 };
        Self { medians: quarters.map(|quarter| quarter[quarter.len() / 2]), limit }
    }

    fn is_flat(&self) -> bool {
        self.medians[3] <= self.limit
    }
}

#[test]
fn a_slow_leak_shows_through_noise_and_warming_up_does_not() {
    let is_flat =
        |resource, value: fn(u64) -> u64| Trend::of(resource, &Vec::from_iter((0..48).map(value))).is_flat();
    assert!(is_flat("tasks", |round| 40 + round % 5));
    assert!(!is_flat("tasks", |round| 40 + round % 5 + round / 3));
    assert!(is_flat(HEAP, |round| 10_000 + 500 * round.min(12)));
    assert!(!is_flat(HEAP, |round| 10_000 + 50 * round));
}
