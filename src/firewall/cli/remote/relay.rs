//! The pod's end of a command that follows: it prints lines of JSON for a client, until that client goes.
//!
//! Clients and agents of different releases meet here, so a line may only gain fields.

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::Result;
use serde::Serialize;
use tokio::sync::oneshot;

pub const FLAG: &str = "--relay";

/// A relay prints a line this often at least, so that its client can tell a quiet node from a dead one.
pub const PERIOD: Duration = Duration::from_secs(2);

pub fn send(line: &impl Serialize) -> Result<()> {
    Ok(io::stdout().write_all((serde_json::to_string(line)? + "\n").as_bytes())?)
}

/// A container runtime does not stop a command whose client has gone. It only closes its standard input.
pub async fn serve(work: impl Future<Output = Result<()>>) -> Result<()> {
    let (open, closed) = oneshot::channel::<()>();
    // Not one of the runtime's threads, which it would wait for when the work fails.
    std::thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        drop(open);
    });
    tokio::select! {
        result = work => result,
        _ = closed => Ok(()),
    }
}
