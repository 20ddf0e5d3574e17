//! Real connections through deny-all with replies, beside no firewall and beside nftables.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    thread,
    time::{Duration, Instant},
};

use serde_json::json;

use crate::{
    figures::{Figures, Row},
    support::{self, netns::Netns},
    tools::PORT,
    wire::{Probe, Wire},
    world::World,
};

const SPAN: Duration = Duration::from_secs(1);
const BULK: &str = "Gbit/s";
const EXCHANGES: &str = "thousand exchanges per second";
const RULESET: &str = "table inet bench { chain input { type filter hook input priority 0; \
    iifname \"eth0\" ct state established,related accept; iifname \"eth0\" meta l4proto { tcp, udp } counter drop; }; }";

/// The node is the client, so all that reaches it is a reply. The ratio is the worse of the two, as time against nftables'.
pub async fn throughput(world: &World) -> Row {
    let node = world.node("client").await;
    let _agent = node.agent(&["--event-format=off"]);
    let subject =
        json!({"nodes": {"matchLabels": {"kubernetes.io/hostname": "client"}}, "interfaces": ["eth0"]});
    let spec =
        json!({"subject": subject, "ingress": [{"action": "Deny", "protocols": [{"tcp": {}}, {"udp": {}}]}]});
    let policy = json!({"apiVersion": "kubecast.io/v1alpha1", "kind": "NodeFirewallPolicy", "metadata": {"name": "client"}, "spec": spec});
    world.apply(&policy).await;
    world.kubectl("wait --for=condition=Enforced --timeout=90s nfp/client").await;

    let [open, filtered] = [(); 2].map(|()| Wire::new(&Netns::new().unwrap(), "eth0", 1, ""));
    let mut nft = filtered.node.command("nft");
    nft.args(["-f", "-"]);
    support::run(nft, RULESET).await.ok();
    let sides = [("kubecast", &node.eth0), ("nftables", &filtered), ("no firewall", &open)];
    assert_eq!(sides.map(|(_, wire)| wire.passes(Probe::Udp(PORT))), [false, false, true]);

    let figures = Figures::gather("throughput", sides.map(|(name, _)| name).into(), async |side| {
        let (_, wire) = sides.iter().find(|(name, _)| *name == side).unwrap();
        [(BULK, exchange(wire, 1 << 20) * f64::from(8 << 20) / 1e9), (EXCHANGES, exchange(wire, 64) / 1e3)]
    })
    .await;
    world.kubectl("delete nfp/client node/client").await;
    let (id, mut row) = figures.row("throughput", BULK, "kubecast", &["nftables"]);
    let slowness = |figure| figures.median(figure, "nftables") / figures.median(figure, "kubecast");
    row["ratio"] = slowness(BULK).max(slowness(EXCHANGES)).into();
    (id, row)
}

/// How often in a second one byte can ask for an answer of `bytes`. Both ends share a core, so that the figure is
/// their cost and not the time that another core takes to wake.
fn exchange(wire: &Wire, bytes: usize) -> f64 {
    let listener = wire.peer.run(|| TcpListener::bind((wire.host(2, false), 0))).unwrap();
    let mut client = wire.node.run(|| TcpStream::connect(listener.local_addr()?)).unwrap();
    let (mut server, _) = listener.accept().unwrap();
    let prepare = |stream: &TcpStream| {
        let mut first = rustix::thread::CpuSet::new();
        first.set(0);
        rustix::thread::sched_setaffinity(None, &first).unwrap();
        stream.set_nodelay(true).unwrap();
        vec![0; bytes]
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            let answer = prepare(&server);
            while server.read(&mut [0]).unwrap() == 1 {
                server.write_all(&answer).unwrap();
            }
        });
        let ask = move || {
            let (mut answer, began, mut count) = (prepare(&client), Instant::now(), 0.0);
            while began.elapsed() < SPAN {
                client.write_all(b"?").unwrap();
                client.read_exact(&mut answer).unwrap();
                count += 1.0;
            }
            count / began.elapsed().as_secs_f64()
        };
        scope.spawn(ask).join().unwrap()
    })
}
