//! Starts contenders and measures them from outside.

use std::{
    ffi::OsString,
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};

pub const OURS: &str = "kubecast";
const GO: &str = "controller-runtime";
const GO_STREAMED: &str = "controller-runtime-streamed";
const GO_PROGRAM: &str = "KUBECAST_GO_PEER";

pub fn peers() -> Vec<&'static str> {
    std::iter::once("kube-runtime").chain(std::env::var_os(GO_PROGRAM).map(|_| GO)).collect()
}

/// The peers in each of the ways in which they can list a real server.
pub fn peers_by_listing() -> Vec<&'static str> {
    let streamed = std::env::var_os(GO_PROGRAM).map(|_| GO_STREAMED);
    peers().into_iter().chain(["kube-runtime-paged", "kube-runtime-streamed"]).chain(streamed).collect()
}

pub fn everyone() -> Vec<&'static str> {
    [vec![OURS], peers()].concat()
}

/// A contender at work.
pub struct Process {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
    began: Instant,
}

/// A contender's line for a stage, and what it had cost by then.
pub struct Stage {
    pub said: Value,
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_mib: f64,
}

impl Stage {
    pub fn runs(&self) -> f64 {
        self.said["runs"].as_f64().unwrap()
    }
}

impl Process {
    pub fn start(contender: &str, kubeconfig: &Path, namespace: &str, work: &str, count: usize) -> Self {
        Self::start_on(None, contender, kubeconfig, namespace, work, count)
    }

    /// With `cores`, it is held to the first so many. Each runtime then starts that many worker threads.
    pub fn start_on(
        cores: Option<usize>,
        contender: &str,
        kubeconfig: &Path,
        namespace: &str,
        work: &str,
        count: usize,
    ) -> Self {
        let mut line: Vec<OsString> = cores
            .map(|cores| ["taskset", "-c", &format!("0-{}", cores - 1)].map(Into::into))
            .into_iter()
            .flatten()
            .collect();
        if [GO, GO_STREAMED].contains(&contender) {
            line.push(std::env::var_os(GO_PROGRAM).unwrap());
        } else {
            line.extend([std::env::current_exe().unwrap().into(), "contend".into(), contender.into()]);
        }
        let mut command = Command::new(&line[0]);
        command.args(&line[1..]);
        command
            .args([work, &count.to_string()])
            .env_clear()
            .env("KUBECONFIG", kubeconfig)
            .env("NAMESPACE", namespace);
        // The replay server cannot stream a list, and trying first would cost client-go time.
        command.env("KUBE_FEATURE_WatchListClient", (contender == GO_STREAMED).to_string());
        command.stdout(Stdio::piped()).kill_on_drop(true);
        let (began, mut child) = (Instant::now(), command.spawn().unwrap());
        Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child, began }
    }

    pub async fn reaches(&mut self, stage: &str) -> Stage {
        let said = loop {
            let line = tokio::time::timeout(Duration::from_mins(5), self.lines.next_line()).await;
            let line = line
                .ok()
                .and_then(|line| line.unwrap())
                .unwrap_or_else(|| panic!("a contender never got to {stage}"));
            let said: Value = serde_json::from_str(&line).unwrap();
            if said["stage"] == stage {
                break said;
            }
        };
        let seconds = self.began.elapsed().as_secs_f64();
        let read =
            |file| std::fs::read_to_string(format!("/proc/{}/{file}", self.child.id().unwrap())).unwrap();
        let (stat, status) = (read("stat"), read("status"));
        // User and system time, in the hundredths of a second that /proc always uses.
        let ticks: f64 = stat
            .rsplit_once(") ")
            .unwrap()
            .1
            .split(' ')
            .skip(11)
            .take(2)
            .map(|it| it.parse::<f64>().unwrap())
            .sum();
        let peak_kib: f64 =
            status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
        Stage { said, seconds, cpu_seconds: ticks / 100.0, peak_mib: peak_kib / 1024.0 }
    }
}
