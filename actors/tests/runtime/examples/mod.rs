//! The examples, each under exactly the role that it prints.

#[expect(dead_code, reason = "its main")]
#[path = "../../../examples/announcer.rs"]
mod announcer;
#[expect(dead_code, reason = "its main")]
#[path = "../../../examples/website.rs"]
mod website;

mod applier;
mod cronjob;
mod replicator;
mod traced;
mod volumes;

use k8s_openapi::api::core::v1::{ConfigMap, Service};
use kube::CustomResourceExt;
use kubecast_actors::{
    Manager,
    testing::{Proxy, Running, until},
};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    net::{TcpListener, TcpStream},
    time::timeout,
};

use self::website::Website;
use crate::fixture::*;

async fn start(name: &str, manager: Manager) -> (Running, Proxy) {
    let proxy = Proxy::for_kubeconfig(&server().await.account(name, &manager.rbac()).await).await;
    (Running::start(manager.config(proxy.config())).await, proxy)
}

#[test]
fn each_example_is_under_150_lines_and_uses_no_other_runtime() {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples")).unwrap();
    let examples: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
    assert!(!examples.is_empty());
    for example in examples {
        let text = std::fs::read_to_string(&example).unwrap();
        assert!(text.lines().count() < 150 && !text.contains("runtime::"), "{}", example.display());
    }
}

#[tokio::test]
async fn the_website_operator_works_under_its_own_role() {
    let world = World::new("website").await;
    server().await.install_crds([Website::crd()]).await;
    let (_running, proxy) = start("websites", website::manager()).await;
    let listed = async |status: &str| {
        let site = world.api::<Website>().get("blog").await.unwrap();
        site.status.is_some_and(|site| site.conditions[0].status == status)
    };

    world.put::<Website>("blog", json!({"spec": {"title": "My Blog"}})).await;
    until("it waits for the directory", async || listed("False").await).await;
    assert_eq!(world.data("blog-page").await, json!({"index.txt": "Welcome to My Blog"}));
    // The server forbids an owner of a new kind until its own discovery has caught up.
    proxy.take_requests();
    world.put::<ConfigMap>("directory", json!({"data": {"other": "Other"}})).await;
    until("it is listed", async || listed("True").await).await;
    assert_eq!(world.data("directory").await, json!({"blog": "My Blog", "other": "Other"}));
    world.delete::<Website>("blog").await;
    until("it is gone", async || world.api::<Website>().get_opt("blog").await.unwrap().is_none()).await;
    assert_eq!(world.data("directory").await, json!({"other": "Other"}));
    assert!(!proxy.take_requests().iter().any(|request| request.is_write() && request.code == Some(403)));
}

#[tokio::test]
async fn the_announcer_says_everything_again_after_a_reconnect() {
    let world = World::new("announcer").await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let _started = start("announcer", announcer::manager(&listener.local_addr().unwrap().to_string())).await;
    let accept =
        async || BufReader::new(timeout(TIMEOUT, listener.accept()).await.unwrap().unwrap().0).lines();
    let hears = async |lines: &mut Lines<BufReader<TcpStream>>, wanted: &str| {
        while timeout(TIMEOUT, lines.next_line()).await.unwrap().unwrap().unwrap() != wanted {}
    };

    world.put::<Service>("db", json!({"spec": {"clusterIP": "None"}})).await;
    hears(&mut accept().await, "set announcer/db None").await;
    let mut second = accept().await;
    hears(&mut second, "set announcer/db None").await;
    world.delete::<Service>("db").await;
    hears(&mut second, "unset announcer/db").await;
}
