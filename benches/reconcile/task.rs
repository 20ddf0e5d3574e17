//! A contender's work and its account of it. The Go peer has the same logic.
//!
//! A contender prints one JSON line at each stage: `started` at its first run, `warm` when every object has run
//! once, and `done` when every object's final version has been reconciled.

use std::{
    collections::HashMap,
    sync::Mutex,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use serde_json::json;

use crate::objects::WidgetSpec;

pub const CONCURRENCY: u16 = 16;
pub const REQUEUE: Duration = Duration::from_secs(5);
pub const SLOW_RUN: Duration = Duration::from_millis(5);
/// The first run, and two from timers.
const TIMER_RUNS: u32 = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    Pods,
    Events,
    Urgent,
    Timers,
    Converge,
    /// For kubecast alone.
    Select,
}

pub struct Task {
    pub work: Work,
    /// How many objects must get to their end.
    count: usize,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    runs: u64,
    visits: HashMap<Box<str>, u32>,
    finished: usize,
    waits_ms: Vec<f64>,
}

pub fn now_micros() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros() as i64
}

impl Task {
    pub fn new(work: &str, count: usize) -> &'static Self {
        let work = match work {
            "pods" => Work::Pods,
            "events" => Work::Events,
            "urgent" => Work::Urgent,
            "timers" => Work::Timers,
            "converge" => Work::Converge,
            "select" => Work::Select,
            other => panic!("no such work: {other}"),
        };
        Box::leak(Box::new(Self { work, count, tally: Mutex::default() }))
    }

    pub fn widget(&self, name: &str, spec: &WidgetSpec) {
        let waited = (spec.sent_at > 0).then(|| (now_micros() - spec.sent_at) as f64 / 1e3);
        self.count(name, spec.last, waited);
    }

    /// Counts a run, which `is_last` if it saw the object's final version.
    pub fn count(&self, name: &str, is_last: bool, waited_ms: Option<f64>) {
        let mut tally = self.tally.lock().unwrap();
        tally.runs += 1;
        if tally.runs == 1 {
            println!("{}", json!({"stage": "started"}));
        }
        if self.work != Work::Timers && tally.runs == self.count as u64 {
            println!("{}", json!({"stage": "warm", "runs": tally.runs}));
        }
        if !is_last {
            return;
        }
        let visits = match tally.visits.get_mut(name) {
            Some(visits) => visits,
            None => tally.visits.entry(name.into()).or_default(),
        };
        *visits += 1;
        let visits = *visits;
        if visits == 1 {
            tally.waits_ms.extend(waited_ms);
            if self.work == Work::Timers && tally.visits.len() == self.count {
                println!("{}", json!({"stage": "warm", "runs": tally.runs}));
            }
        }
        if visits == if self.work == Work::Timers { TIMER_RUNS } else { 1 } {
            tally.finished += 1;
            if tally.finished == self.count {
                println!("{}", json!({"stage": "done", "runs": tally.runs, "waitsMs": tally.waits_ms}));
            }
        }
    }
}
