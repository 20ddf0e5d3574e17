//! A node with a kernel, an agent and an RMD. It reaches the API server through its own firewall.

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket},
    time::Duration,
};

use tokio::sync::Mutex;

use super::{clock::Clock, model::firewall::FLOODING, nfn_agent::NfnAgent, pass::Pass};
use crate::{
    agent::{
        wire::Wire,
        world::{Node, World},
    },
    rmd::double::{Double, Setup},
    support::Daemon,
};

/// The far end of `eth0`.
const PEER: Ipv4Addr = Ipv4Addr::new(10, 1, 0, 2);
const MAX_FLOWS: u16 = 1024;

pub struct Host {
    pub agent: Mutex<Daemon>,
    pub pass: Pass,
    pub clock: Clock,
    pub node: Node,
    pub eth1: Wire,
    pub rmd: Double,
    pub nfn_agent: NfnAgent,
}

impl Host {
    pub async fn start(world: &World, name: &'static str, services: [SocketAddr; 2]) -> Self {
        let mut node = world.node(name).await;
        let (pass, clock) = (Pass::new(&world.server, name, PEER.into()).await, Clock::new());
        (node.kubeconfig, node.relay) =
            (pass.kubeconfig(), Some(node.eth0.peer.relay_at(PEER, pass.proxy.port())));
        let (eth1, rmd) = (Wire::new(&node.namespace, "eth1", 2, ""), Double::start(Setup::default()));
        Self {
            agent: agent(&node, &clock).into(),
            pass,
            clock,
            node,
            eth1,
            rmd,
            nfn_agent: NfnAgent::start(name, services),
        }
    }

    pub fn successor(&self) -> Daemon {
        agent(&self.node, &self.clock)
    }

    /// Opens eight times as many flows as there is room for.
    pub fn fill_flow_table(&self) {
        let socket = self.node.namespace.bind(|| UdpSocket::bind((Ipv4Addr::UNSPECIFIED, FLOODING)));
        for port in 10_000..10_000 + 8 * MAX_FLOWS {
            socket.send_to(&[], (PEER, port)).unwrap();
        }
        let flows = self.node.snapshot().flows.unwrap();
        assert!(flows.live >= flows.limit * 9 / 10, "the table is not full: {flows:?}");
    }
}

fn agent(node: &Node, clock: &Clock) -> Daemon {
    let mut command = node.agent_command(&["--event-rate=10", &format!("--max-flows={MAX_FLOWS}")]);
    command.envs(clock.variables()).envs([Daemon::ONE_ARENA]);
    Daemon::spawn(command)
}

/// A connection that the node opened, and on which it says nothing. The peer's data passes only as a reply.
pub struct Lifeline {
    near: TcpStream,
    far: TcpStream,
}

impl Lifeline {
    pub fn open(Host { node, .. }: &Host) -> Self {
        let listener = node.eth0.peer.run(|| TcpListener::bind((PEER, 0))).unwrap();
        let near = node.namespace.run(|| TcpStream::connect(listener.local_addr()?)).unwrap();
        near.set_read_timeout(Some(Duration::from_mins(1))).unwrap();
        Self { near, far: listener.accept().unwrap().0 }
    }

    pub fn assert_alive(&self) {
        (&self.far).write_all(b"!").unwrap();
        (&self.near).read_exact(&mut [0]).expect("an established connection was cut");
    }
}
