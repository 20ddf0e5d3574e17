//! Stands in for a node's nfn-agent: it stays subscribed to some replica, and does as it is told.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    time::Duration,
};

use tokio::{net::TcpStream, sync::watch, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::ovn::nfn::Agent;

#[derive(Clone, Default)]
pub struct Heard {
    /// Over the present stream.
    pub port: Option<String>,
    /// How each provider network is attached. These outlast a stream.
    pub bridges: BTreeMap<String, String>,
}

pub struct NfnAgent {
    heard: watch::Receiver<Heard>,
    hang_ups: watch::Sender<Duration>,
    _task: AbortOnDropHandle<()>,
}

impl NfnAgent {
    pub fn start(node: &'static str, services: [SocketAddr; 2]) -> Self {
        let ((state, heard), (hang_ups, mut hung_up)) =
            (watch::channel(Heard::default()), watch::channel(Duration::ZERO));
        let task = tokio::spawn(async move {
            for service in services.into_iter().cycle() {
                let pause = tokio::select! {
                    _ = follow(node, service, &state) => Duration::from_millis(200),
                    _ = hung_up.changed() => *hung_up.borrow(),
                };
                state.send_modify(|heard| heard.port = None);
                sleep(pause).await;
            }
        });
        Self { heard, hang_ups, _task: AbortOnDropHandle::new(task) }
    }

    pub fn heard(&self) -> Heard {
        self.heard.borrow().clone()
    }

    pub fn hang_up(&self, pause: Duration) {
        self.hang_ups.send_replace(pause);
    }
}

/// Returns when the stream ends.
async fn follow(node: &str, service: SocketAddr, state: &watch::Sender<Heard>) -> Option<()> {
    let connection = TcpStream::connect(service).await.ok()?;
    let mut agent = Agent::over(connection, "/nfnNotify/Subscribe", node).await.ok()?;
    let mut spared = BTreeSet::new();
    loop {
        let message = agent.next_unless_cut().await?;
        match Vec::from_iter(message.split(' '))[..] {
            ["create", network] => drop(spared.insert(network.to_owned())),
            ["sync", ref port @ ..] => state.send_modify(|heard| {
                heard.port = Some(port.join(" "));
                heard.bridges.retain(|network, _| spared.contains(network));
            }),
            ["create", network, block] => {
                state.send_modify(|it| drop(it.bridges.insert(network.into(), block.into())))
            }
            ["remove", network, ..] => state.send_modify(|heard| drop(heard.bridges.remove(network))),
            ["status", _] => return None,
            _ => panic!("{node} was told {message:?}"),
        }
    }
}
