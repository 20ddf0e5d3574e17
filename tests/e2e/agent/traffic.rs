//! Connections and requests between namespaces.

use std::{
    io::{Read, Write},
    net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket},
    sync::mpsc::{self, TryRecvError},
    thread::{self, JoinHandle},
    time::Duration,
};

use socket2::{Domain, Socket, Type};

use super::wire::Wire;
use crate::support::netns::Netns;

const TIMEOUT: Duration = Duration::from_secs(60);

/// Both ends of a new connection, the caller's first.
pub fn connect(
    from: &Netns,
    source: Option<IpAddr>,
    to: &Netns,
    address: impl Into<SocketAddr>,
) -> [TcpStream; 2] {
    let address = address.into();
    let listener = to.bind(|| TcpListener::bind(address));
    let caller = from.run(|| Socket::new(Domain::for_address(address), Type::STREAM, None));
    let caller = caller.unwrap();
    source.into_iter().for_each(|source| caller.bind(&SocketAddr::new(source, 0).into()).unwrap());
    caller.connect_timeout(&listener.local_addr().unwrap().into(), TIMEOUT).unwrap();
    let ends = [caller.into(), listener.accept().unwrap().0];
    for end in &ends {
        end.set_read_timeout(Some(TIMEOUT)).and_then(|()| end.set_write_timeout(Some(TIMEOUT))).unwrap();
    }
    ends
}

#[track_caller]
pub fn transfer(mut from: &TcpStream, mut to: &TcpStream, bytes: usize) {
    let (sent, mut received): (Vec<u8>, _) = (b"kubecast!".repeat(bytes / 9), vec![0; bytes / 9 * 9]);
    thread::scope(|scope| {
        scope.spawn(|| from.write_all(&sent));
        to.read_exact(&mut received).expect("the transfer stalled");
    });
    assert!(sent == received);
}

/// A request that has reached a server, which has yet to answer. Neither socket is connected.
pub struct Request {
    client: UdpSocket,
    server: UdpSocket,
    pub seen_from: SocketAddr,
}

impl Request {
    pub fn send(from: &Netns, to: &Netns, address: IpAddr) -> Self {
        let any = if address.is_ipv6() { "[::]:0" } else { "0.0.0.0:0" };
        Self::send_on(from.run(|| UdpSocket::bind(any)).unwrap(), to, address)
    }

    pub fn send_on(client: UdpSocket, to: &Netns, address: IpAddr) -> Self {
        let server = to.run(|| UdpSocket::bind((address, 0))).unwrap();
        [&client, &server].iter().for_each(|socket| socket.set_read_timeout(Some(TIMEOUT)).unwrap());
        client.send_to(b"?", server.local_addr().unwrap()).unwrap();
        let (_, seen_from) = server.recv_from(&mut [0]).unwrap();
        Self { client, server, seen_from }
    }

    /// The answer takes several fragments.
    #[track_caller]
    pub fn is_answered(&self) {
        self.server.send_to(&[7; 4000], self.seen_from).unwrap();
        assert_eq!(self.client.recv(&mut [0; 5000]).expect("the reply was dropped"), 4000);
    }
}

impl Wire {
    /// Sends the peer a request from this port of the node.
    pub fn request(&self, ipv6: bool, port: u16) -> Request {
        let address = SocketAddr::new(self.host(1, ipv6), port);
        let client = self.node.run(|| Socket::new(Domain::for_address(address), Type::DGRAM, None)).unwrap();
        // A process that another test is just starting holds the last such socket for a moment.
        client.set_reuse_address(true).and_then(|()| client.bind(&address.into())).unwrap();
        Request::send_on(client.into(), &self.peer, self.host(2, ipv6))
    }

    /// Makes one request after another, each a new flow, until it is ended.
    pub fn requests(&self, port: u16) -> Requests {
        let (wire, (running, ended)) = (self.clone(), mpsc::channel());
        let thread = thread::spawn(move || {
            while ended.try_recv() == Err(TryRecvError::Empty) {
                wire.request(false, port).is_answered();
                // A pace that leaves the CPU to others.
                thread::sleep(Duration::from_millis(1));
            }
        });
        Requests { running, thread }
    }
}

pub struct Requests {
    running: mpsc::Sender<()>,
    thread: JoinHandle<()>,
}

impl Requests {
    /// Fails if a reply was lost.
    pub fn end(self) {
        drop(self.running);
        self.thread.join().expect("a reply was lost");
    }
}
