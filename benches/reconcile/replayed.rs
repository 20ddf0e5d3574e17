//! The workloads that run against the replay server.

use std::time::Duration;

use axum::body::Bytes;
use serde_json::Value;

use crate::{
    contest::{OURS, Process, everyone, peers},
    figures::{Figures, Row, percentile},
    objects::{pod, widget},
    replay::{Replay, event, list},
    task::now_micros,
};

async fn start(contender: &str, list: &Bytes, work: &str, count: usize) -> (Replay, Process) {
    let replay = Replay::start(list.clone()).await;
    let process = Process::start(contender, replay.kubeconfig(), "", work, count);
    (replay, process)
}

pub async fn events() -> [Row; 1] {
    const OBJECTS: usize = 10_000;
    const UPDATES: usize = 500_000;
    let listed = list(OBJECTS, |index| widget(index, 0, false, 0));
    let update = |serial: usize| {
        let index = serial % OBJECTS;
        event(widget(index, serial + 1, serial + OBJECTS >= UPDATES, 0), index, OBJECTS + serial + 1)
    };
    let updates = Bytes::from((0..UPDATES).map(update).collect::<String>());
    let figures = Figures::gather("events", everyone(), async |contender| {
        let (replay, mut process) = start(contender, &listed, "events", OBJECTS).await;
        replay.send(updates.clone());
        let done = process.reaches("done").await;
        [
            ("µs CPU per event", done.cpu_seconds * 1e6 / UPDATES as f64),
            ("runs per event", done.runs() / UPDATES as f64),
            ("reconciles per second", done.runs() / done.seconds),
            ("s", done.seconds),
        ]
    });
    [figures.await.row("events", "µs CPU per event", OURS, &peers())]
}

pub async fn urgent() -> [Row; 2] {
    const BACKLOG: usize = 50_000;
    const CHANGES: usize = 300;
    let listed = list(BACKLOG, |index| widget(index, 0, false, 0));
    let figures = Figures::gather("urgent", everyone(), async |contender| {
        let (replay, mut process) = start(contender, &listed, "urgent", CHANGES).await;
        let started = process.reaches("started").await;
        // The backlog is what is measured, not a contender that is still queueing it.
        tokio::time::sleep(Duration::from_secs(1)).await;
        for change in 0..CHANGES {
            // A period that 5 ms does not divide, so that changes land at every point of a run.
            tokio::time::sleep(Duration::from_millis(7)).await;
            let index = BACKLOG - 1 - change * (BACKLOG / CHANGES / 2);
            replay.send(event(widget(index, 1, true, now_micros()), index, BACKLOG + change + 1));
        }
        let done = process.reaches("done").await;
        let waits: Vec<f64> = serde_json::from_value(done.said["waitsMs"].clone()).unwrap();
        [
            ("ms wait, p99", percentile(&waits, 0.99)),
            ("ms wait, median", percentile(&waits, 0.5)),
            ("backlog runs per second", (done.runs() - CHANGES as f64) / (done.seconds - started.seconds)),
        ]
    });
    let (figures, rate) = (figures.await, "backlog runs per second");
    let fastest =
        peers().into_iter().max_by(|a, b| figures.median(rate, a).total_cmp(&figures.median(rate, b)));
    [
        figures.row("urgent", "ms wait, p99", OURS, &peers()),
        figures.row("urgent-backlog", rate, OURS, &[fastest.unwrap()]),
    ]
}

pub async fn timers() -> [Row; 1] {
    const OBJECTS: usize = 100_000;
    let listed = list(OBJECTS, |index| widget(index, 0, true, 0));
    let figures = Figures::gather("timers", everyone(), async |contender| {
        let (_replay, mut process) = start(contender, &listed, "timers", OBJECTS).await;
        let (warm, done) = (process.reaches("warm").await, process.reaches("done").await);
        let per_run = (done.cpu_seconds - warm.cpu_seconds) * 1e6 / (done.runs() - warm.runs());
        [("µs CPU per requeue", per_run), ("MiB", done.peak_mib)]
    });
    [figures.await.row("timers", "µs CPU per requeue", OURS, &peers())]
}

/// Each object changes once, so no two events can share a run.
pub async fn reconciles() -> Vec<Row> {
    const OBJECTS: usize = 200_000;
    let listed = list(OBJECTS, |index| widget(index, 0, false, 0));
    let update = |index| event(widget(index, 1, true, 0), index, OBJECTS + index + 1);
    let updates = Bytes::from((0..OBJECTS).map(update).collect::<String>());
    let mut rows = Vec::new();
    for (id, cores) in [("reconciles-1", 1), ("reconciles", 2)] {
        let figures = Figures::gather(id, everyone(), async |contender| {
            let replay = Replay::start(listed.clone()).await;
            let mut process =
                Process::start_on(Some(cores), contender, replay.kubeconfig(), "", "events", OBJECTS);
            let warm = process.reaches("warm").await;
            replay.send(updates.clone());
            let done = process.reaches("done").await;
            assert_eq!(done.runs() - warm.runs(), OBJECTS as f64, "{contender} merged or repeated runs");
            let seconds = done.seconds - warm.seconds;
            [("s", seconds), ("reconciles per second", OBJECTS as f64 / seconds)]
        });
        rows.push(figures.await.row(id, "s", OURS, &peers()));
    }
    rows
}

/// Each object selects the next by its labels, and then every object changes.
pub async fn select() -> [Row; 1] {
    const SIZES: [&str; 2] = ["10000", "100000"];
    let inputs = SIZES.map(|size| {
        let count: usize = size.parse().unwrap();
        let object = |index: usize, last: bool| {
            let mut object = widget(index, last.into(), last, 0);
            object["metadata"]["labels"]["name"] = index.to_string().into();
            object["spec"]["hosts"][0] = ((index + 1) % count).to_string().into();
            object
        };
        let updates = (0..count).map(|index| event(object(index, true), index, count + index + 1));
        (count, list(count, |index| object(index, false)), Bytes::from(updates.collect::<String>()))
    });
    let figures = Figures::gather("select", SIZES.into(), async |size| {
        let (count, listed, updates) = &inputs[usize::from(size == SIZES[1])];
        let (replay, mut process) = start(OURS, listed, "select", *count).await;
        process.reaches("warm").await;
        replay.send(updates.clone());
        [("s", process.reaches("done").await.seconds)]
    });
    [figures.await.row("select", "s", SIZES[1], &SIZES[..1])]
}

pub async fn growth() -> [Row; 1] {
    tenfold("growth", ["20000", "200000"], "pods", pod).await
}

pub async fn million() -> [Row; 1] {
    tenfold("million", ["100000", "1000000"], "events", |index| widget(index, 0, true, 0)).await
}

/// Cold starts at two sizes. The row is for time or for memory, whichever grew more.
async fn tenfold(id: &str, sizes: [&'static str; 2], work: &str, object: fn(usize) -> Value) -> [Row; 1] {
    let lists = sizes.map(|size| list(size.parse().unwrap(), object));
    let figures = Figures::gather(id, sizes.into(), async |size| {
        let (_replay, mut process) =
            start(OURS, &lists[usize::from(size == sizes[1])], work, size.parse().unwrap()).await;
        let done = process.reaches("done").await;
        [("s", done.seconds), ("MiB", done.peak_mib)]
    })
    .await;
    let rows = ["s", "MiB"].map(|figure| figures.row(id, figure, sizes[1], &sizes[..1]));
    let ratio = |(_, row): &Row| row["ratio"].as_f64().unwrap();
    [rows.into_iter().max_by(|a, b| ratio(a).total_cmp(&ratio(b))).unwrap()]
}
