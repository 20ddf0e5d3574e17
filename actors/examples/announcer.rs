//! A controller with a supervised backend. It tells a line-based TCP service about every Service, as
//! `set NAMESPACE/NAME IP` or `unset NAMESPACE/NAME`. Try it against `nc -lk 127.0.0.1 7000`, and restart `nc`:
//! the connection comes back and everything is announced again, with no code here for either.
//!
//! Pass the service's address, or `rbac` to print what to install.

use k8s_openapi::api::core::v1::Service;
use kubecast_actors::{
    Backend, Context, Controller, Error, Handle, Key, Mailbox, Manager, Next, Reconciler, Reply, Result,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

/// A line to send, and who waits until it is sent.
type Line = (String, Reply<()>);

struct Connection {
    address: String,
}

impl Backend for Connection {
    type Message = Line;

    async fn serve(&self, mut mailbox: Mailbox<Line>) -> Result<()> {
        let mut stream = TcpStream::connect(&self.address).await?;
        let mut ignored = [0; 256];
        loop {
            tokio::select! {
                (line, reply) = mailbox.recv() => {
                    stream.write_all(line.as_bytes()).await?;
                    reply.send(());
                }
                // Reading is how a closed connection is noticed while there is nothing to send.
                count = stream.read(&mut ignored) => if count? == 0 {
                    return Err(Error::msg("the service closed the connection"));
                },
            }
        }
    }
}

struct Announcer {
    connection: Handle<Line>,
}

impl Announcer {
    async fn send(&self, line: String, cx: &Context) -> Result<Next> {
        // Calling through the context is what runs this object again after a reconnect.
        cx.call(&self.connection, |reply| (line, reply)).await?;
        Ok(Next::Idle)
    }
}

impl Reconciler for Announcer {
    type Resource = Service;

    async fn reconcile(&self, service: &Service, cx: &mut Context) -> Result<Next> {
        let address = service.spec.as_ref().and_then(|spec| spec.cluster_ip.as_deref()).unwrap_or("None");
        self.send(format!("set {} {address}\n", cx.key()), cx).await
    }

    async fn gone(&self, key: &Key, _: Option<&Service>, cx: &mut Context) -> Result<Next> {
        self.send(format!("unset {key}\n"), cx).await
    }
}

pub fn manager(address: &str) -> Manager {
    let connection = Handle::new("announcements", Connection { address: address.to_owned() });
    Manager::new().backend(&connection).controller(Controller::new("announcer", Announcer { connection }))
}

#[tokio::main]
async fn main() -> Result<()> {
    tracing_subscriber::fmt().with_env_filter("info,ractor=off").init();
    match std::env::args().nth(1).as_deref().unwrap_or("127.0.0.1:7000") {
        "rbac" => println!("{:#}", manager("").rbac().manifests("default", "announcer")),
        address => manager(address).run().await?,
    }
    Ok(())
}
