//! What clients can send to the operator's servers, with its memory capped.

use std::{net::SocketAddr, process::Command};

use futures::future::join_all;
use kubecast_actors::testing::ApiServer;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::{
    OPERATOR_MIB, Scratch, complaints,
    crowd::{Crowd, small_policies},
    nested,
};
use crate::support::{Daemon, Kubectl, http_get, run};

const PATH: &str = "validate-ingressnodefirewall-openshift-io-v1alpha1-ingressnodefirewall";

struct Webhook {
    address: SocketAddr,
    scratch: Scratch,
}

impl Webhook {
    /// The status and the body of the answer.
    async fn post(&self, body: &str, options: &[&str]) -> (u16, String) {
        let mut curl = Command::new("curl");
        curl.args([
            "-sS",
            "--noproxy",
            "*",
            "-w",
            "%{http_code}",
            "--data-binary",
            "@-",
            "--expect100-timeout",
            "60",
        ]);
        curl.args(["--cacert", &self.scratch.path("tls.crt")]).args(options);
        curl.arg(format!("https://{}/{PATH}", self.address));
        let output = run(curl, body).await.stdout;
        let (body, code) = output.split_at(output.len() - 3);
        (code.parse().unwrap(), body.to_owned())
    }

    /// Why a policy with this spec is refused, or `None` if it is admitted.
    async fn refusal(&self, spec: &str) -> Option<String> {
        let (code, body) = self.post(&review(spec), &[]).await;
        assert_eq!(code, 200, "{body}");
        let response = body.parse::<Value>().unwrap()["response"].take();
        (response["allowed"] != json!(true)).then(|| response["status"]["message"].to_string())
    }
}

fn review(spec: &str) -> String {
    format!(
        r#"{{"request":{{"uid":"1","operation":"CREATE","object":{{"metadata":{{"name":"a"}},"spec":{spec}}}}}}}"#
    )
}

fn spec(cidrs: &str) -> String {
    format!(r#"{{"interfaces":["eth0"],"ingress":[{{"sourceCIDRs":[{cidrs}]}}]}}"#)
}

#[tokio::test(flavor = "multi_thread")]
async fn no_request_exhausts_the_operator_or_shuts_out_another() {
    let (server, scratch) = (ApiServer::start().await, Scratch::new());
    let kubectl = Kubectl::new(&server);
    kubectl.install_crds("firewall").await;
    kubectl.crds_cached().await;
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    scratch.write("tls.crt", identity.cert.pem());
    scratch.write("tls.key", identity.signing_key.serialize_pem());
    let flags =
        ["--enable-webhook", "--webhook-bind-address=127.0.0.1:0", "--webhook-cert-dir", &scratch.path("")];
    let operator = Daemon::operator(&server.kubeconfig(), &flags);
    operator.cap_memory(OPERATOR_MIB);
    operator.ready().await;
    let webhook = Webhook { address: operator.address("webhook").await, scratch };

    tokio::join!(
        leaked_connections_do_not_fail_a_probe(operator.address("health").await),
        a_stalled_review_ends_and_delays_no_small_one(&webhook),
    );
    for server in ["metrics", "health", "debug"] {
        an_endless_header_is_refused(operator.address(server).await).await;
    }
    assert_eq!(http_get(operator.address("debug").await, "/debug/tree?output=xml").await.0, 400);
    bad_reviews_are_refused(&webhook).await;
    the_largest_reviews_take_turns(&webhook).await;

    assert_eq!(webhook.refusal(&spec(r#""192.0.2.0/24""#)).await, None);
    assert_eq!(complaints(&operator), [""; 0]);
    operator.terminate().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn reviews_among_three_million_cidrs_stay_within_the_operators_memory() {
    let (crowd, small) = (Crowd::start(OPERATOR_MIB).await, small_policies());
    for response in join_all(small.iter().chain(&small).map(|policy| crowd.review(policy))).await {
        assert_eq!(response["allowed"], true, "{response}");
    }
    let mut rival = small[0].clone();
    rival["spec"]["ingress"][0]["sourceCIDRs"] = json!(["11.0.0.2/32"]);
    rival["spec"]["ingress"][0]["rules"][0]["order"] = 1.into();
    assert!(crowd.review(&rival).await["status"].to_string().contains("of policy list-0;"));
    crowd.operator.terminate().await;
}

async fn leaked_connections_do_not_fail_a_probe(health: SocketAddr) {
    let mut leaked = Vec::new();
    for _ in 0..512 {
        leaked.push(TcpStream::connect(health).await.unwrap());
    }
    assert_eq!(http_get(health, "/healthz").await.0, 200);
    assert_eq!(leaked[0].read(&mut [0]).await.unwrap(), 0, "the oldest made room");
    let newest = leaked[511].try_read(&mut [0]);
    assert!(newest.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock), "the newest stays");
}

async fn a_stalled_review_ends_and_delays_no_small_one(webhook: &Webhook) {
    // Between them they announce all the room that there is.
    let stalled = || webhook.post("{", &["-H", "content-length: 7340032"]);
    let stalled = async { tokio::join!(stalled(), stalled()) };
    let small = spec(r#""192.0.2.0/24""#);
    let ((first, second), small) = tokio::join!(stalled, webhook.refusal(&small));
    assert_eq!((first.0, second.0, small), (408, 408, None));
}

async fn an_endless_header_is_refused(address: SocketAddr) {
    let mut stream = TcpStream::connect(address).await.unwrap();
    let start = "GET / HTTP/1.1\r\nx: ";
    stream.write_all((start.to_owned() + &"x".repeat((64 << 10) - start.len())).as_bytes()).await.unwrap();
    let mut status = [0; 12];
    stream.read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 431");
}

async fn bad_reviews_are_refused(webhook: &Webhook) {
    let oversized = " ".repeat((7 << 20) + 1);
    for options in [&[][..], &["-H", "transfer-encoding: chunked"]] {
        assert_eq!(
            webhook.post(&oversized, options).await,
            (413, "a review may have at most 7 MiB\n".into())
        );
    }
    for noise in ["", "<html>", r#"{"request":{"uid":"#, &nested(1_000_000)] {
        assert_eq!(
            webhook.post(noise, &[]).await,
            (400, "expected an AdmissionReview with a request\n".into())
        );
    }
    let deep = webhook.refusal(&spec(&nested(1_000_000))).await.unwrap();
    assert!(deep.contains("spec.ingress[0].sourceCIDRs[0]: expected a string"), "{deep}");
}

/// Held all at once, these bodies alone would pass the cap.
async fn the_largest_reviews_take_turns(webhook: &Webhook) {
    let padded = review(&spec(r#""192.0.2.0/24""#)) + &" ".repeat(7_000_000);
    let answers = join_all((0..80).map(|_| webhook.post(&padded, &[]))).await;
    let admitted = answers.iter().filter(|(_, body)| body.contains(r#""allowed":true"#)).count();
    let put_off = answers.iter().filter(|(code, _)| *code == 429).count();
    assert!(admitted > 0 && admitted + put_off == answers.len(), "{answers:?}");
}
