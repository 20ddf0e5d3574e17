//! The link monitor: passes the kernel's news of devices on to the map owner.

use std::os::fd::AsFd;

use kubecast_actors::Result;
use tokio::{io::Interest, sync::mpsc};

use crate::firewall::kernel::{LinkNews, NewsSocket, sys};

/// While `news` is full the socket fills up too, and then reports that news was lost.
pub async fn run(news: mpsc::Sender<LinkNews>) -> Result<()> {
    let socket = NewsSocket::open()?;
    let readable = sys::watch_readable(socket.as_fd())?;
    // Whatever happened while no monitor ran went unseen.
    news.send(LinkNews::Lost).await?;
    loop {
        for item in readable.async_io(Interest::READABLE | Interest::ERROR, |_| socket.receive()).await? {
            news.send(item).await?;
        }
    }
}
