//! The volumes example. The API server is real, and the disk service is a double.

#[expect(dead_code, reason = "its main")]
#[path = "../../../examples/volumes.rs"]
mod example;

use std::{
    sync::{Arc, Mutex, OnceLock},
    time::{Duration, Instant},
};

use kube::{CustomResourceExt, ResourceExt};
use kubecast_actors::{
    Controller, Handle, Key,
    testing::{Rehearsal, until},
};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use self::example::{Request, Service, Volume, VolumeSpec, Volumes};
use super::start;
use crate::fixture::*;

/// The tag of each disk that was ever made, by its ID, and whether it is still there.
type Disks = Arc<Mutex<Vec<(String, bool)>>>;

/// When the service said that it was busy for a second.
static REFUSED: OnceLock<Instant> = OnceLock::new();

/// Refuses its first request, hangs up after its first creation, and never answers its second.
async fn converse(stream: TcpStream, disks: Disks, probe: Arc<Probe>) -> std::io::Result<()> {
    let mut lines = BufReader::new(stream).lines();
    while let Some(line) = lines.next_line().await? {
        probe.note("request");
        if REFUSED.get().is_some_and(|at| at.elapsed() < Duration::from_secs(1)) {
            probe.note("too soon");
        }
        let answer = match line.split(' ').collect::<Vec<_>>()[..] {
            _ if probe.count("request") == 1 => {
                REFUSED.set(Instant::now()).unwrap();
                "busy 1".into()
            }
            ["find", tag] => {
                let found = disks.lock().unwrap().iter().position(|disk| *disk == (tag.into(), true));
                found.map_or("none".into(), |id| id.to_string())
            }
            ["create", tag, _] => {
                disks.lock().unwrap().push((tag.into(), true));
                probe.note("created");
                let id = probe.count("created") - 1;
                match id {
                    0 => return Ok(()),
                    1 => std::future::pending().await,
                    _ => tokio::time::sleep(Duration::from_millis(100)).await,
                }
                id.to_string()
            }
            ["delete", id] => {
                disks.lock().unwrap()[id.parse::<usize>().unwrap()].1 = false;
                "ok".into()
            }
            _ => panic!("{line:?} is no request"),
        };
        lines.get_mut().write_all(format!("{answer}\n").as_bytes()).await?;
    }
    Ok(())
}

#[tokio::test]
async fn each_volume_gets_one_disk_through_throttling_a_lost_answer_and_a_crash() {
    let (world, disks) = (World::new("volumes").await, Disks::default());
    server().await.install_crds([Volume::crd()]).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, shared) =
        (listener.local_addr().unwrap().to_string(), (disks.clone(), world.probe.clone()));
    let _service = AbortOnDropHandle::new(tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            connections.spawn(converse(stream, shared.0.clone(), shared.1.clone()));
        }
    }));
    let names = ["a", "b", "c", "d", "e"];
    for name in names {
        world.put::<Volume>(name, json!({"spec": {"gigabytes": 1}})).await;
    }

    let crashes = start("volumes", example::manager(&address)).await;
    world.probe.saw("created", 2).await;
    assert!(world.event_reasons().await.contains(&"Warning Throttled".into()));
    drop(crashes);
    let _successor = start("volumes", example::manager(&address)).await;
    for name in names {
        world.ready::<Volume>(name, "True", "Reconciled").await;
        let volume = world.api::<Volume>().get(name).await.unwrap();
        let id: usize = volume.status.as_ref().unwrap().disk.as_ref().unwrap().parse().unwrap();
        assert_eq!(disks.lock().unwrap()[id].0, volume.uid().unwrap());
        world.delete::<Volume>(name).await;
    }
    until("all are gone", async || {
        world.api::<Volume>().list(&Default::default()).await.unwrap().items.is_empty()
    })
    .await;
    let is_there: Vec<_> = disks.lock().unwrap().iter().map(|(_, is_there)| *is_there).collect();
    assert_eq!(is_there, [false; 5]);
    assert_eq!(world.probe.count("too soon"), 0);
}

fn rehearsal() -> (Rehearsal, Handle<Request>, Key) {
    let service = Handle::new("disks", Service(String::new()));
    let mut volume = Volume::new("a", VolumeSpec { gigabytes: 1 });
    volume.metadata.namespace = Some("n".into());
    (
        Rehearsal::new(Controller::new("volumes", Volumes(service.clone()))).given(&volume),
        service,
        Key::of(&volume),
    )
}

#[tokio::test]
async fn a_rehearsal_stands_in_for_the_service() {
    let (rehearsal, service, key) = rehearsal();
    let stand_in = |(request, reply): Request| {
        assert_eq!(request, "find given-0");
        reply.send(Ok("7".into()));
    };
    let run = rehearsal.backend(&service, stand_in).run(&key).await;
    assert_eq!(run.writes.last().unwrap().body["status"], json!({"disk": "7"}));
}

#[tokio::test]
async fn a_rehearsal_says_which_backend_lacks_a_stand_in() {
    let (rehearsal, _, key) = rehearsal();
    let error = rehearsal.run(&key).await.result.unwrap_err();
    assert_eq!(error.to_string(), "disks has no stand-in; give it one with Rehearsal::backend");
}
