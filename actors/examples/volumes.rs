//! Gives each `Volume` a disk in a slow, rate-limited service, and never a second one. Pass the service's address, or
//! `crd` or `rbac` to print what to install.
//!
//! The service takes one line and answers with one. `find TAG` gives a disk's ID or `none`, `create TAG SIZE` gives a
//! new disk's ID, and `delete ID` gives `ok`. Any answer can be `busy SECONDS` instead. A disk can be found as soon as
//! its request has arrived, but the service does not check that tags differ.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, CustomResourceExt, ResourceExt};
use kubecast_actors::{
    Backend, Cleanup, Context, Controller, Error, Handle, Mailbox, Manager, Next, Rate, Reconciler, Reply,
    Result,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Volume", namespaced, status = "VolumeStatus")]
pub struct VolumeSpec {
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf"}]))]
    pub gigabytes: u16,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct VolumeStatus {
    pub disk: Option<String>,
    pub conditions: Vec<Condition>,
}

pub type Request = (String, Reply<Result<String>>);

/// Sends one request at a time, so a `find` never overtakes the `create` of a run that timed out.
pub struct Service(pub String);

impl Backend for Service {
    type Message = Request;

    async fn serve(&self, mut mailbox: Mailbox<Request>) -> Result<()> {
        let mut stream = BufReader::new(tokio::net::TcpStream::connect(&self.0).await?);
        loop {
            let ((request, reply), mut line) = (mailbox.recv().await, String::new());
            stream.write_all(format!("{request}\n").as_bytes()).await?;
            tokio::time::timeout(Duration::from_mins(2), (&mut stream).take(256).read_line(&mut line))
                .await??;
            let answer = line.strip_suffix('\n').ok_or_else(|| Error::msg("the service gave no answer"))?;
            reply.send(match answer.strip_prefix("busy ") {
                Some(seconds) => {
                    let wait = Duration::from_secs(seconds.parse()?);
                    mailbox.pause(wait); // the other objects wait too
                    Err(Error::msg("the service is busy").reason("Throttled").retry_after(wait))
                }
                None => Ok(answer.to_owned()),
            });
        }
    }
}

pub struct Volumes(pub Handle<Request>);

impl Volumes {
    async fn ask(&self, request: String, cx: &Context) -> Result<String> {
        cx.call(&self.0, |reply| (request, reply)).await?
    }

    /// The tag is the UID. It finds a disk whose ID was lost to a crash, a timeout or a broken connection.
    async fn find(&self, volume: &Volume, cx: &Context) -> Result<Option<String>> {
        let answer = self.ask(format!("find {}", volume.uid().unwrap_or_default()), cx).await?;
        Ok((answer != "none").then_some(answer))
    }
}

impl Reconciler for Volumes {
    type Resource = Volume;
    const FINALIZER: Option<&str> = Some("example.com/disk");

    async fn reconcile(&self, volume: &Volume, cx: &mut Context) -> Result<Next> {
        if volume.status.as_ref().is_some_and(|status| status.disk.is_some()) {
            return Ok(Next::Idle);
        }
        let create = format!("create {} {}", volume.uid().unwrap_or_default(), volume.spec.gigabytes);
        let disk = match self.find(volume, cx).await? {
            Some(disk) => disk,
            None => self.ask(create, cx).await?,
        };
        cx.record_status(&serde_json::json!({"disk": disk})).await?;
        Ok(Next::Idle)
    }

    async fn finalize(&self, volume: &Volume, cx: &mut Context) -> Result<Cleanup> {
        if let Some(disk) = self.find(volume, cx).await? {
            self.ask(format!("delete {disk}"), cx).await?;
        }
        Ok(Cleanup::Done)
    }
}

pub fn manager(address: &str) -> Manager {
    let service = Handle::new("disks", Service(address.to_owned())).rate_limit(Rate::per_second(10).burst(2));
    // Few runs at once, so that the others wait in the queue and not against a deadline.
    let controller = Controller::new("volumes", Volumes(service.clone())).concurrency(4).reports_ready();
    Manager::new().backend(&service).controller(controller)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_env_filter("info,ractor=off").init();
    match std::env::args().nth(1).as_deref().unwrap_or("127.0.0.1:7000") {
        "crd" => println!("{:#}", serde_json::json!(Volume::crd())),
        "rbac" => println!("{:#}", manager("").rbac().manifests("default", "volumes")),
        address => manager(address).run().await?,
    }
    Ok(())
}
