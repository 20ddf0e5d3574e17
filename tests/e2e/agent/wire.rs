//! A veth between a node and a peer of its own, and real traffic across it.

use std::{
    io::Read,
    net::{IpAddr, SocketAddr, UdpSocket},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use kubecast_actors::testing::until;
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
use socket2::{Domain, Protocol, Socket, Type};

use crate::support::netns::{Netns, once_free};

const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));
/// An IP protocol set aside for experiments. No rule can name it, so it always passes.
const MARKER: i32 = 253;

#[derive(Clone, Copy, Debug)]
pub enum Probe {
    Tcp(u16),
    Udp(u16),
    /// One datagram of 8,000 bytes: a jumbo frame or several fragments.
    BigUdp(u16),
    Ping,
    /// A packet of an IP protocol that has no ports.
    Ip(u8),
}

/// Subnet `n` has the node at `10.n.0.1` and `fd00:n::1`, and the peer at `.2` and `::2`.
#[derive(Clone)]
pub struct Wire {
    pub node: Netns,
    pub peer: Netns,
    subnet: u8,
}

impl Wire {
    /// `options` go to `ip link add` after the name.
    pub fn new(node: &Netns, name: &str, subnet: u8, options: &str) -> Self {
        let wire = Self::between(node, subnet);
        node.ip(&format!("link add {name} {options} type veth peer name peer netns {}", wire.peer.path()));
        wire.configure(name);
        wire
    }

    /// A new peer, for devices that the caller makes.
    pub fn between(node: &Netns, subnet: u8) -> Self {
        Self { node: node.clone(), peer: Netns::new().unwrap(), subnet }
    }

    /// The same two ends with another subnet, for a device that is stacked on this one.
    pub fn overlay(&self) -> Self {
        Self { subnet: self.subnet + 100, ..self.clone() }
    }

    /// Brings up a device that has this name on both sides, and gives it its addresses.
    pub fn address(&self, name: &str) {
        for (side, own) in [(&self.node, 1), (&self.peer, 2)] {
            side.ip(&format!("link set {name} up"));
            side.address(name, &format!("{}/24", self.host(own, false)));
            side.address(name, &format!("{}/64", self.host(own, true)));
        }
    }

    /// Brings both ends up, with fixed neighbours so that no test depends on what rules do to discovery.
    pub fn configure(&self, name: &str) {
        for (side, interface, own, other) in [(&self.node, name, 1, 2), (&self.peer, "peer", 2, 1)] {
            let mac = |host| format!("02:00:00:00:{:02x}:{host:02x}", self.subnet);
            side.ip(&format!("address flush dev {interface}"));
            side.ip(&format!("link set {interface} address {} up", mac(own)));
            for (ipv6, length) in [(false, 24), (true, 64)] {
                side.address(interface, &format!("{}/{length}", self.host(own, ipv6)));
                side.ip(&format!(
                    "neighbour replace {} lladdr {} dev {interface}",
                    self.host(other, ipv6),
                    mac(other)
                ));
            }
        }
    }

    pub fn host(&self, host: u8, ipv6: bool) -> IpAddr {
        if ipv6 {
            [0xfd00, self.subnet.into(), 0, 0, 0, 0, 0, host.into()].into()
        } else {
            [10, self.subnet, 0, host].into()
        }
    }

    /// Gives the peer one more address to send from.
    pub fn alias(&self, address: &str) -> IpAddr {
        let alias: IpAddr = address.parse().unwrap();
        self.peer.address("peer", address);
        self.node.ip(&format!("route add {address} via {}", self.host(2, alias.is_ipv6())));
        alias
    }

    /// Whether a probe reaches the node, which must be the same in both families.
    #[track_caller]
    pub fn passes(&self, probe: Probe) -> bool {
        let [ipv4, ipv6] = [false, true].map(|ipv6| self.passes_from(self.host(2, ipv6), probe));
        assert_eq!(ipv4, ipv6, "{probe:?} over IPv4 and over IPv6");
        ipv4
    }

    /// Waits until the verdict on a probe over IPv4 is as wanted.
    pub async fn until(&self, probe: Probe, passes: bool) {
        let what =
            format!("{probe:?} {} on subnet {}", if passes { "passes" } else { "is dropped" }, self.subnet);
        until(&what, async || self.passes_from(self.host(2, false), probe) == passes).await;
    }

    pub fn passes_from(&self, source: IpAddr, probe: Probe) -> bool {
        crosses((&self.peer, source), (&self.node, self.host(1, source.is_ipv6())), probe)
    }

    pub fn leaves_for(&self, destination: IpAddr, probe: Probe) -> bool {
        crosses((&self.node, self.host(1, destination.is_ipv6())), (&self.peer, destination), probe)
    }

    /// Sends datagrams to two ports in turn until it is ended, and checks each one.
    pub fn stream(&self, denied: u16, allowed: u16) -> Stream {
        self.stream_every(Duration::from_micros(200), denied, allowed)
    }

    /// The `pause` leaves the CPU to others.
    pub fn stream_every(&self, pause: Duration, denied: u16, allowed: u16) -> Stream {
        let node = self.host(1, false);
        let [closed, open] = [denied, allowed].map(|port| self.node.bind(|| UdpSocket::bind((node, port))));
        let sender = self.peer.run(|| UdpSocket::bind((self.host(2, false), 0))).unwrap();
        closed.set_nonblocking(true).and_then(|()| open.set_read_timeout(PATIENCE)).unwrap();
        let (stop, rounds) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicU64::new(0)));
        let (stopped, counted) = (stop.clone(), rounds.clone());
        let thread = thread::spawn(move || {
            stay_on_this_cpu();
            while !stopped.load(Ordering::Relaxed) {
                let round = counted.load(Ordering::Relaxed);
                for port in [denied, allowed] {
                    sender.send_to(&round.to_be_bytes(), (node, port)).unwrap();
                }
                let mut received = [0; 8];
                assert!(open.recv(&mut received).is_ok(), "allowed datagram {round} was lost");
                assert_eq!(received, round.to_be_bytes());
                assert!(closed.recv(&mut received).is_err(), "denied datagram {round} got through");
                counted.store(round + 1, Ordering::Relaxed);
                thread::sleep(pause);
            }
        });
        Stream { stop, rounds, thread: Some(thread) }
    }
}

/// Sends one probe. A marker then goes there and back behind it, so a drop needs no waiting to be seen.
fn crosses((near, source): (&Netns, IpAddr), (far, destination): (&Netns, IpAddr), probe: Probe) -> bool {
    let (icmp, echo) =
        if source.is_ipv6() { (58, [128, 0, 0, 0, 0, 0, 0, 0]) } else { (1, [8, 0, 0xf7, 0xff, 0, 0, 0, 0]) };
    let (kind, protocol, port, payload) = match probe {
        Probe::Tcp(port) => (Type::STREAM, 6, port, &[][..]),
        Probe::Udp(port) => (Type::DGRAM, 17, port, &[0; 1000][..]),
        Probe::BigUdp(port) => (Type::DGRAM, 17, port, &[0; 8000][..]),
        Probe::Ping => (Type::RAW, icmp, 0, &echo[..]),
        Probe::Ip(number) => (Type::RAW, number.into(), 0, &[0; 40][..]),
    };
    let open = |address: IpAddr, port| {
        let socket = |kind, protocol: i32, port| {
            let address = SocketAddr::new(address, port);
            let socket =
                Socket::new(Domain::for_address(address), kind, Some(Protocol::from(protocol))).unwrap();
            socket.set_reuse_address(true).unwrap();
            once_free(|| socket.bind(&address.into()));
            socket.set_read_timeout(PATIENCE).unwrap();
            socket
        };
        (socket(kind, protocol, port), socket(Type::RAW, MARKER, 0))
    };
    let (receiver, far_marker) = far.run(|| open(destination, port));
    near.run(|| {
        stay_on_this_cpu();
        let (sender, near_marker) = open(source, 0);
        let to = |address, port| SocketAddr::new(address, port).into();
        sender.set_nonblocking(true).and_then(|()| receiver.set_nonblocking(true)).unwrap();
        if kind == Type::STREAM {
            receiver.listen(1).and_then(|()| sender.set_linger(Some(Duration::ZERO))).unwrap();
            let _in_progress = sender.connect(&to(destination, port));
        } else {
            sender.send_to(payload, &to(destination, port)).unwrap();
        }
        for (from, mut arrival, address) in
            [(&near_marker, &far_marker, destination), (&far_marker, &near_marker, source)]
        {
            from.send_to(b"marker", &to(address, 0)).unwrap();
            assert_ne!(arrival.read(&mut [0; 64]).expect("the marker was lost"), 0);
        }
        if kind == Type::STREAM { sender.peer_addr().is_ok() } else { (&receiver).read(&mut [0; 64]).is_ok() }
    })
}

/// Packets keep their order only on one CPU's queue.
fn stay_on_this_cpu() {
    let mut cpus = CpuSet::new();
    cpus.set(sched_getcpu());
    sched_setaffinity(None, &cpus).unwrap();
}

pub struct Stream {
    stop: Arc<AtomicBool>,
    rounds: Arc<AtomicU64>,
    thread: Option<JoinHandle<()>>,
}

impl Stream {
    /// Waits until both flows have been seen to get their verdicts in the present state of things.
    pub async fn flows(&self) {
        let target = self.rounds.load(Ordering::Relaxed) + 2;
        until("the stream flows", async || {
            assert!(!self.thread.as_ref().unwrap().is_finished(), "the stream saw a leak or a loss");
            self.rounds.load(Ordering::Relaxed) >= target
        })
        .await;
    }

    /// Fails if there was a leak or a loss. Returns how many datagrams each flow had.
    pub fn end(mut self) -> u64 {
        self.stop.store(true, Ordering::Relaxed);
        self.thread.take().unwrap().join().expect("the stream saw a leak or a loss");
        self.rounds.load(Ordering::Relaxed)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        let _already_reported = self.thread.take().map(JoinHandle::join);
    }
}
