//! Private network namespaces with no route out, joined by veths.
//!
//! A namespace has no name and no process of its own: it lives as long as its [`Netns`] and whatever runs
//! inside, so even a killed test leaves nothing on the host.
#![allow(dead_code, reason = "the benchmarks share this file and use only part of it")]

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, ErrorKind, Write},
    net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream},
    os::fd::{AsFd, AsRawFd},
    process::Command,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use rustix::{
    mount::{MountFlags, MountPropagationFlags, mount, mount_change},
    thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space},
};

/// A network namespace with its loopback up, and a mount namespace with a fresh bpffs on `/sys/fs/bpf`.
#[derive(Clone)]
pub struct Netns {
    net: Arc<File>,
    mount: Arc<File>,
}

impl Netns {
    /// Makes a namespace. Without root it says so and gives `None`, or fails if `CI` is set.
    pub fn new() -> Option<Self> {
        let made = on_a_thread(|| -> io::Result<Self> {
            unshare(UnshareFlags::NEWNET | UnshareFlags::NEWNS)?;
            mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
            mount("bpf", "/sys/fs/bpf", "bpf", MountFlags::empty(), None)?;
            let open = |kind| File::open(format!("/proc/thread-self/ns/{kind}")).map(Arc::new);
            Ok(Self { net: open("net")?, mount: open("mnt")? })
        });
        match made {
            Ok(namespace) => {
                namespace.ip("link set lo up");
                Some(namespace)
            }
            Err(error) => {
                skip(&format!("making a network namespace needs root: {error}"));
                None
            }
        }
    }

    /// Runs a closure inside. Sockets that it opens and threads that it starts stay there.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        on_a_thread(|| {
            unshare(UnshareFlags::FS).unwrap();
            move_into_link_name_space(self.net.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            move_into_link_name_space(self.mount.as_fd(), Some(LinkNameSpaceType::Mount)).unwrap();
            work()
        })
    }

    /// Binds to a fixed port inside.
    pub fn bind<T: Send>(&self, bind: impl Fn() -> io::Result<T> + Send) -> T {
        self.run(|| once_free(bind))
    }

    /// A command that runs inside, in `/`. The child is the program itself, so signals reach it.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net={}", path(&self.net))).arg(format!("--mount={}", path(&self.mount)));
        command.arg("--").arg(program);
        command
    }

    /// Runs `ip` inside with space-separated arguments, and returns what it printed. It must succeed.
    #[track_caller]
    pub fn ip(&self, arguments: &str) -> String {
        let output = self.command("ip").args(arguments.split_whitespace()).output().unwrap();
        assert!(output.status.success(), "ip {arguments}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// What `ip` takes after `netns` to mean this namespace.
    pub fn path(&self) -> String {
        path(&self.net)
    }

    /// Joins two namespaces by a veth pair, and brings both ends up.
    #[track_caller]
    pub fn veth(&self, name: &str, peer: &Self, peer_name: &str) {
        self.ip(&format!("link add {name} type veth peer name {peer_name} netns {}", peer.path()));
        self.ip(&format!("link set {name} up"));
        peer.ip(&format!("link set {peer_name} up"));
    }

    /// Gives an interface an address such as `10.0.0.1/24`, usable at once in either family.
    #[track_caller]
    pub fn address(&self, interface: &str, cidr: &str) {
        let nodad = if cidr.contains(':') { "nodad" } else { "" };
        self.ip(&format!("address add {cidr} dev {interface} {nodad}"));
    }

    /// Makes a port on the host's loopback answer on this namespace's loopback too, until the relay is dropped.
    pub fn relay(&self, port: u16) -> Relay {
        self.relay_at(Ipv4Addr::LOCALHOST, port)
    }

    /// The same on another of this namespace's addresses.
    pub fn relay_at(&self, inside: Ipv4Addr, port: u16) -> Relay {
        self.relay_to((inside, port).into(), (Ipv4Addr::LOCALHOST, port).into())
    }

    /// Passes connections to `inside` on to an address in the caller's namespace.
    pub fn relay_to(&self, inside: SocketAddr, address: SocketAddr) -> Relay {
        let listener = self.bind(|| TcpListener::bind(inside));
        let relay = Relay(listener.try_clone().unwrap());
        thread::spawn(move || {
            let mut connections = Vec::new();
            while let Ok((inside, _)) = listener.accept() {
                if let Ok(outside) = TcpStream::connect(address) {
                    pipe(&inside, &outside);
                    pipe(&outside, &inside);
                    connections.retain(|earlier: &TcpStream| earlier.peer_addr().is_ok());
                    connections.push(inside);
                }
            }
            for connection in connections {
                let _ = connection.shutdown(Shutdown::Both);
            }
        });
        relay
    }
}

/// Says why a test is skipped, past the harness that would hide it. If `CI` is set, the test fails.
pub fn skip(why: &str) {
    assert!(std::env::var_os("CI").is_none(), "{why}");
    let _ = writeln!(io::stderr(), "skipped: {why}");
}

/// See [`Netns::relay`].
pub struct Relay(TcpListener);

impl Drop for Relay {
    fn drop(&mut self) {
        // This ends the blocked `accept`, and with it every connection.
        let _ = rustix::net::shutdown(&self.0, rustix::net::Shutdown::Both);
    }
}

fn pipe(from: &TcpStream, to: &TcpStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    thread::spawn(move || {
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Both);
    });
}

fn path(namespace: &File) -> String {
    format!("/proc/{}/fd/{}", std::process::id(), namespace.as_raw_fd())
}

/// Binds to a fixed port. A process that another test is just starting holds the last socket on it for a moment.
pub fn once_free<T>(bind: impl Fn() -> io::Result<T>) -> T {
    let began = Instant::now();
    loop {
        match bind() {
            Err(error)
                if error.kind() == ErrorKind::AddrInUse && began.elapsed() < Duration::from_secs(60) =>
            {
                thread::yield_now()
            }
            bound => return bound.unwrap(),
        }
    }
}

/// Namespaces belong to threads, so the caller's is never moved.
fn on_a_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

#[expect(unsafe_code, reason = "unshare is a kernel call")]
fn unshare(flags: UnshareFlags) -> rustix::io::Result<()> {
    // SAFETY: only unsharing the table of file descriptors is unsound, and no caller asks for that.
    unsafe { rustix::thread::unshare_unsafe(flags) }
}
