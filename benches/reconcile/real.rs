//! The workloads that run against a real API server.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{Api, Client, CustomResourceExt, Resource};
use kubecast_actors::{
    Context, Controller, Election, Manager, Next, Reconciler, Result,
    testing::{ApiServer, Running},
};
use serde_json::Value;
use tokio::sync::mpsc;

use crate::{
    contest::{OURS, Process, everyone, peers, peers_by_listing},
    figures::{Figures, Row},
    objects::{Widget, pod, widget},
};

async fn create<K: Resource<DynamicType = ()>>(
    server: &ApiServer,
    namespace: &str,
    objects: impl Iterator<Item = Value>,
) {
    server.namespace(namespace).await;
    let (client, path) = (server.client(), K::url_path(&(), Some(namespace)));
    let post = async |object: Value| {
        let request = http::Request::post(&path).header("content-type", "application/json");
        client.request_text(request.body(object.to_string().into_bytes()).unwrap()).await.unwrap();
    };
    stream::iter(objects).for_each_concurrent(32, post).await;
}

pub async fn cold_start() -> [Row; 3] {
    const PODS: usize = 20_000;
    const VIEW: &str = "kubecast-view";
    let server = ApiServer::start().await;
    eprintln!("cold-start: creating {PODS} pods");
    create::<Pod>(&server, "bench", (0..PODS).map(pod)).await;
    let peers = peers_by_listing();
    let figures =
        Figures::gather("cold-start", [vec![OURS, VIEW], peers.clone()].concat(), async |contender| {
            let server_cpu = async || {
                metric(&server.client(), |line| line.starts_with("process_cpu_seconds_total ")).await
            };
            let before = server_cpu().await;
            let done =
                Process::start(contender, &server.kubeconfig(), "", "pods", PODS).reaches("done").await;
            let theirs = server_cpu().await - before;
            [
                ("s", done.seconds),
                ("MiB", done.peak_mib),
                ("s CPU", done.cpu_seconds),
                ("s of the server's CPU", theirs),
            ]
        })
        .await;
    [("cold-start", "s", OURS), ("memory", "MiB", OURS), ("cold-start-view", "s", VIEW)]
        .map(|(id, figure, ours)| figures.row(id, figure, ours, &peers))
}

pub async fn converge() -> [Row; 1] {
    const OBJECTS: usize = 2_000;
    let server = ApiServer::start().await;
    server.install_crds([Widget::crd()]).await;
    let (client, mut turn) = (server.client(), 0);
    let figures = Figures::gather("converge", everyone(), async |contender| {
        turn += 1;
        let namespace = format!("turn-{turn}");
        create::<Widget>(&server, &namespace, (0..OBJECTS).map(|index| widget(index, 0, true, 0))).await;
        let before = requests(&client).await;
        let done = Process::start(contender, &server.kubeconfig(), &namespace, "converge", OBJECTS)
            .reaches("done")
            .await;
        let requests = requests(&client).await - before;

        let widgets =
            Api::<Widget>::namespaced(client.clone(), &namespace).list(&Default::default()).await.unwrap();
        let children =
            Api::<ConfigMap>::namespaced(client.clone(), &namespace).list(&Default::default()).await.unwrap();
        let converged = |(widget, child): &(Widget, ConfigMap)| {
            widget.status.is_some() && widget.child().data == child.data
        };
        assert_eq!(
            widgets.into_iter().zip(children).filter(converged).count(),
            OBJECTS,
            "{contender} skipped work"
        );
        [
            ("s", done.seconds),
            ("requests per object", requests / OBJECTS as f64),
            ("runs per object", done.runs() / OBJECTS as f64),
        ]
    });
    [figures.await.row("converge", "s", OURS, &peers())]
}

/// The API server's own count of requests for the two kinds.
async fn requests(client: &Client) -> f64 {
    let is_ours =
        |line: &str| line.contains(r#"resource="widgets""#) || line.contains(r#"resource="configmaps""#);
    metric(client, |line| line.starts_with("apiserver_request_total{") && is_ours(line)).await
}

/// The sum of some of the API server's series.
async fn metric(client: &Client, is_wanted: impl Fn(&str) -> bool) -> f64 {
    let metrics =
        client.request_text(http::Request::get("/metrics").body(Vec::new()).unwrap()).await.unwrap();
    let wanted = metrics.lines().filter(|line| is_wanted(line));
    wanted
        .map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap())
        .reduce(|a, b| a + b)
        .unwrap_or(0.0)
}

/// Reports each run's start, and then takes this long.
struct Busy(mpsc::UnboundedSender<Instant>, Duration);

impl Reconciler for Busy {
    type Resource = Widget;

    async fn reconcile(&self, _: &Widget, _: &mut Context) -> Result<Next> {
        self.0.send(Instant::now())?;
        tokio::time::sleep(self.1).await;
        Ok(Next::Idle)
    }
}

/// From telling the leader to stop until the standby's first run. The ratio is of the slower case to one second.
pub async fn handover() -> [Row; 1] {
    const CASES: [&str; 2] = ["idle leader", "hung leader"];
    let server = ApiServer::start().await;
    server.install_crds([Widget::crd()]).await;
    create::<Widget>(&server, "bench", [widget(0, 0, true, 0)].into_iter()).await;
    let figures = Figures::gather("handover", CASES.into(), async |case| {
        let (runs, mut starts) = mpsc::unbounded_channel();
        let replica = |run_time| {
            let controller = Controller::new("bench", Busy(runs.clone(), run_time));
            Running::start(
                Manager::new()
                    .config(server.config())
                    .election(Election::new("bench"))
                    .controller(controller),
            )
        };
        let leader = replica(if case == CASES[0] { Duration::ZERO } else { Duration::from_secs(50) }).await;
        starts.recv().await;
        let standby = replica(Duration::ZERO).await;
        standby.idle().await;
        let told = Instant::now();
        leader.stop().await;
        let taken_over = starts.recv().await.unwrap();
        standby.stop().await;
        [("s", (taken_over - told).as_secs_f64())]
    })
    .await;
    let (id, mut row) = figures.row("handover", "s", CASES[1], &CASES[..1]);
    (row["ratio"], row["against"]) = (figures.median("s", CASES[1]).into(), "one second".into());
    [(id, row)]
}
