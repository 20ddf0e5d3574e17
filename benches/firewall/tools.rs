//! What several of the benchmarks do.

use std::{
    fmt::Debug,
    net::{Ipv4Addr, UdpSocket},
    time::{Duration, Instant},
};

use futures::StreamExt;
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams, WatchEvent, WatchParams},
};
use kubecast_actors::Object;
use serde_json::{Value, json};
use tokio::{sync::oneshot, task::JoinHandle};

use crate::{support::Daemon, wire::Probe, world};

pub const PORT: u16 = 9000;
/// Where a `Wire` puts the node on subnet 1.
pub const NODE: Ipv4Addr = Ipv4Addr::new(10, 1, 0, 1);

pub fn cpu_seconds(daemon: &Daemon) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", daemon.pid())).unwrap();
    // User and system time, in hundredths of a second.
    stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
}

pub async fn patch<K: Object + Clone + Debug>(api: &Api<K>, name: &str, spec: Value) {
    api.patch(name, &PatchParams::default(), &Patch::Merge(json!({"spec": spec}))).await.unwrap();
}

/// The objects that change from now on.
pub async fn changes<K: Object + Clone + Debug>(api: &Api<K>) -> impl futures::Stream<Item = K> + use<K> {
    // The newest object's version, since the watch cache may not have heard of any later one.
    let newest = api.list_metadata(&ListParams::default()).await.unwrap();
    let newest =
        newest.iter().filter_map(|object| object.resource_version()?.parse::<u64>().ok()).max().unwrap();
    let events = api.watch(&WatchParams::default(), &newest.to_string()).await.unwrap();
    events.filter_map(
        async |event| if let WatchEvent::Modified(object) = event.unwrap() { Some(object) } else { None },
    )
}

/// From sending `edit` until a datagram gets through to `port`. `changes` are those of the object that the agent reads,
/// whose generation was `before`.
pub async fn time_to_open<K: Object>(
    node: &world::Node,
    port: u16,
    edit: impl Future<Output = ()>,
    changes: &mut (impl futures::Stream<Item = K> + Unpin),
    before: Option<i64>,
) -> Duration {
    let (begin_knocking, opens) = first_arrival(node, port);
    let sent = Instant::now();
    // Knocking takes CPU time from the API server, so it waits until the agent can have the edit.
    let knock = async {
        while changes.next().await.unwrap().meta().generation <= before {}
        begin_knocking.send(()).unwrap();
    };
    tokio::join!(edit, knock);
    opens.await.unwrap() - sent
}

/// Once told to, knocks on a closed port about every 0.2 ms, and gives the time at which it was first found open.
pub fn first_arrival(node: &world::Node, port: u16) -> (oneshot::Sender<()>, JoinHandle<Instant>) {
    assert!(!node.eth0.passes(Probe::Udp(port)), "the port is open before the edit");
    let receiver = node.namespace.run(|| UdpSocket::bind((NODE, port))).unwrap();
    let sender = node.eth0.peer.run(|| UdpSocket::bind("0.0.0.0:0")).unwrap();
    receiver.set_nonblocking(true).unwrap();
    let (begin, told) = oneshot::channel();
    let opens = tokio::task::spawn_blocking(move || {
        told.blocking_recv().unwrap();
        let knock = |_| {
            std::thread::sleep(Duration::from_micros(150));
            sender.send_to(b"?", (NODE, port)).unwrap();
            receiver.recv(&mut [0]).ok().map(|_| Instant::now())
        };
        (0..100_000).find_map(knock).expect("the port never opened")
    });
    (begin, opens)
}
