//! A controller's metrics. Where controller-runtime has the same one, the name and labels are its.

use std::{sync::Arc, time::Duration};

use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};

use super::report::RunReport;
use crate::{
    core::Severity,
    queue::{Cause, Next, Priority, RunResult, Scheduler, Start},
};

pub(super) struct Meters {
    success: Counter,
    error: Counter,
    requeue: Counter,
    requeue_after: Counter,
    errors: Counter,
    terminal_errors: Counter,
    pub(super) panics: Counter,
    pub(super) timeouts: Counter,
    reconcile_time: Histogram,
    active_workers: Gauge,
    live_depth: Gauge,
    backlog_depth: Gauge,
    adds: Counter,
    adds_counted: u64,
    retries: Counter,
    queue_duration: Histogram,
    work_duration: Histogram,
    unfinished_work: Gauge,
    longest_running: Gauge,
    wakes: [Counter; Cause::NAMES.len()],
    actors: Gauge,
    pub(super) parked: Gauge,
}

impl Meters {
    pub(super) fn new(name: &Arc<str>, concurrency: usize) -> Self {
        let controller = [("controller", Arc::clone(name))];
        let queue = [("name", Arc::clone(name)), ("controller", Arc::clone(name))];
        let with = |labels: &[(&'static str, Arc<str>)], label, value: &str| {
            [labels, &[(label, value.into())]].concat()
        };
        let result =
            |result| counter!("controller_runtime_reconcile_total", &with(&controller, "result", result));
        let depth = |priority| gauge!("workqueue_depth", &with(&queue, "priority", priority));
        gauge!("controller_runtime_max_concurrent_reconciles", &controller).set(concurrency as f64);
        Self {
            success: result("success"),
            error: result("error"),
            requeue: result("requeue"),
            requeue_after: result("requeue_after"),
            errors: counter!("controller_runtime_reconcile_errors_total", &controller),
            terminal_errors: counter!("controller_runtime_terminal_reconcile_errors_total", &controller),
            panics: counter!("controller_runtime_reconcile_panics_total", &controller),
            timeouts: counter!("controller_runtime_reconcile_timeouts_total", &controller),
            reconcile_time: histogram!("controller_runtime_reconcile_time_seconds", &controller),
            active_workers: gauge!("controller_runtime_active_workers", &controller),
            live_depth: depth("0"),
            backlog_depth: depth("-100"),
            adds: counter!("workqueue_adds_total", &queue),
            adds_counted: 0,
            retries: counter!("workqueue_retries_total", &queue),
            queue_duration: histogram!("workqueue_queue_duration_seconds", &queue),
            work_duration: histogram!("workqueue_work_duration_seconds", &queue),
            unfinished_work: gauge!("workqueue_unfinished_work_seconds", &queue),
            longest_running: gauge!("workqueue_longest_running_processor_seconds", &queue),
            wakes: Cause::NAMES
                .map(|cause| counter!("kubecast_wakes_total", &with(&controller, "cause", cause))),
            actors: gauge!("kubecast_object_actors", &controller),
            parked: gauge!("kubecast_controller_parked", &controller),
        }
    }

    pub(super) fn started(&self, start: &Start) {
        self.queue_duration.record(start.waited);
        start.causes.indices().for_each(|cause| self.wakes[cause].increment(1));
    }

    pub(super) fn finished(&self, result: &RunResult, ran_for: Duration) {
        self.reconcile_time.record(ran_for);
        self.work_duration.record(ran_for);
        let counters: &[&Counter] = match result {
            RunResult::Done(Next::Idle) | RunResult::Dismissed => &[&self.success],
            RunResult::Done(Next::After(_)) => &[&self.requeue_after],
            RunResult::Done(Next::Again) => &[&self.requeue],
            RunResult::Failed(error) => match error.severity {
                Severity::Quiet | Severity::Reported => &[&self.requeue, &self.retries],
                Severity::Retry => &[&self.error, &self.errors, &self.retries],
                Severity::Terminal => &[&self.error, &self.errors, &self.terminal_errors],
            },
        };
        counters.iter().for_each(|counter| counter.increment(1));
    }

    /// Gauges are sampled rather than kept current, which keeps them off the path of a run.
    pub(super) fn sample(&mut self, scheduler: &Scheduler, actors: usize, running: &[RunReport]) {
        self.adds.increment(scheduler.adds() - std::mem::replace(&mut self.adds_counted, scheduler.adds()));
        self.active_workers.set(scheduler.running() as f64);
        self.live_depth.set(scheduler.queued(Priority::Live) as f64);
        self.backlog_depth.set(scheduler.queued(Priority::Backlog) as f64);
        self.unfinished_work.set(running.iter().fold(0.0, |sum, run| sum + run.seconds));
        self.longest_running.set(running.iter().fold(0.0, |most, run| run.seconds.max(most)));
        self.actors.set(actors as f64);
    }
}

/// A controller that has been removed must not go on looking busy or parked.
impl Drop for Meters {
    fn drop(&mut self) {
        let queue = [&self.live_depth, &self.backlog_depth, &self.unfinished_work, &self.longest_running];
        queue
            .into_iter()
            .chain([&self.active_workers, &self.actors, &self.parked])
            .for_each(|gauge| gauge.set(0));
    }
}
