//! What every end-to-end test shares.

mod commands;
mod daemon;
pub mod netns;
mod shared;

use std::path::PathBuf;

pub use self::{
    commands::{KUBECAST, Kubectl, Output, kubecast, released_binary, run},
    daemon::{Daemon, http_get},
    shared::{Shared, Turn, unshared_server},
};

/// A path inside the upstream projects' CRDs and samples, or `None`, with the skip printed, if they are not here.
pub fn upstream(path: &str) -> Option<PathBuf> {
    let folder = std::env::var_os("KUBECAST_UPSTREAM").map(PathBuf::from).filter(|folder| folder.is_dir());
    if folder.is_none() {
        announce("skipped: KUBECAST_UPSTREAM does not name a folder of upstream CRDs and samples");
    }
    folder.map(|folder| folder.join(path))
}

/// A loopback port that refuses connections, and is nobody else's while the socket lives.
pub fn closed_port() -> (tokio::net::TcpSocket, std::net::SocketAddr) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

/// Prints past the test harness, which would hide the output of a test that passes.
fn announce(message: &str) {
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    let _ = std::io::Write::write_all(&mut std::io::stderr(), format!("{test} {message}\n").as_bytes());
}
