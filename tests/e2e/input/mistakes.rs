//! A wrong flag, a bad kubeconfig, an unreachable server and missing permissions each say what to do, once.

use kubecast_actors::testing::{ApiServer, until};
use serde_json::json;

use super::{Scratch, closed_port, complaints, kubeconfig, logs};
use crate::support::{Daemon, Kubectl, Output, http_get, kubecast};

/// The commands that talk to a cluster, but for the BGP probe, which must not run outside a namespace.
const CLIENTS: [&str; 4] = [
    "operator --metrics-bind-address=0 --health-probe-bind-address=0 --debug-port=0",
    "agent --node-name=a --pin-dir=/dev/null/pins --metrics-bind-address=0 --health-probe-bind-address=0 --debug-port=0",
    "firewall explain --node=a --src=192.0.2.1 --port=1",
    "firewall install --timeout=1",
];

async fn attempt(line: &str) -> Output {
    kubecast(&line.split(' ').collect::<Vec<_>>()).await
}

/// The one message of a command that must fail, apart from a daemon's greeting.
#[track_caller]
fn message(output: Output) -> String {
    assert_eq!((output.code, output.stdout.as_str()), (Some(1), ""), "{}", output.stderr);
    let lines: Vec<_> = output.stderr.lines().filter(|line| !line.contains(" INFO ")).collect();
    assert!(lines.len() == 1 && lines[0].starts_with("kubecast: "), "{}", output.stderr);
    lines[0].to_owned()
}

#[tokio::test]
async fn a_wrong_flag_is_named_with_what_would_be_right() {
    for (line, advice) in [
        ("operator --leader-elec", "a similar argument exists: '--leader-elect'"),
        ("operator --controllers=firewal", "[possible values: firewall, ovn, upf, bgp, rmd]"),
        ("operator --metrics-bind-address=8080", "expected :PORT, IP:PORT, [IPv6]:PORT, or 0 for off"),
        ("operator --namespace=Edge", "a namespace is 1 to 63 lower-case letters"),
        ("operator --rmd-namespace=a.b", "a namespace is 1 to 63 lower-case letters"),
        ("operator --shards=0", "not in 1..=256"),
        ("agent", "--node-name <NAME>"),
        ("firewall chek", "a similar subcommand exists: 'check'"),
    ] {
        let Output { code, stderr, .. } = attempt(line).await;
        assert!(
            code == Some(2) && stderr.matches("error: ").count() == 1 && stderr.contains(advice),
            "{stderr}"
        );
    }
    for (line, advice) in [
        (
            "operator --controllers=ovn --ovn-nb=nb:6641",
            "is not unix:PATH, tcp:HOST[:PORT] or ssl:HOST[:PORT]",
        ),
        ("operator --controllers=rmd --rmd-watch-namespace=A", "a namespace is 1 to 63 lower-case letters"),
        ("operator --enable-webhook --webhook-bind-address=0", "needs a --webhook-bind-address other than 0"),
    ] {
        let message = message(attempt(line).await);
        assert!(message.contains(advice), "{message}");
    }
}

#[tokio::test]
async fn a_bad_kubeconfig_is_one_message_from_every_command() {
    let scratch = Scratch::new();
    let (_reserved, address) = closed_port();
    let sound = kubeconfig(&format!("http://{address}"), json!({}));
    scratch.write("garbled", "kind: Config\nusers: [\n");
    scratch.write("contextless", sound.replace(r#""current-context": "a""#, r#""current-context": "b""#));
    for command in CLIENTS {
        let absent = message(attempt(command).await);
        assert!(absent.contains("set KUBECONFIG or run in a pod"), "{absent}");
        for (file, cause) in [
            ("missing", "No such file"),
            ("garbled", "the kubeconfig does not parse at line"),
            ("contextless", "failed to load current context: b"),
        ] {
            let file = scratch.path(file);
            let message = message(attempt(&format!("{command} --kubeconfig={file}")).await);
            assert!(message.contains(&format!("cannot use --kubeconfig {file}: ")), "{message}");
            assert!(message.contains(cause), "{message}");
        }
    }
}

/// Waits until the watches have tried again and again, so that a repeated message would be there.
async fn retried(daemon: &Daemon, code: &str) {
    let code = format!("code=\"{code}\"");
    until("it has retried", async || daemon.metric("rest_client_requests_total", &[&code]).await >= 12.0)
        .await;
}

#[tokio::test]
async fn an_unreachable_server_is_reported_once() {
    let scratch = Scratch::new();
    let (_reserved, address) = closed_port();
    let file = scratch.write("kubeconfig", kubeconfig(&format!("http://{address}"), json!({})));
    let flag = format!("--kubeconfig={}", file.display());
    let explain = message(attempt(&format!("{} {flag}", CLIENTS[2])).await);
    let install = attempt(&format!("{} {flag}", CLIENTS[3])).await.err();
    for message in [explain, install] {
        assert!(
            message.contains("Connection refused") && message.contains("check that it runs"),
            "{message}"
        );
    }

    let operator = Daemon::operator(&file, &[]);
    retried(&operator, "<error>").await;
    let [complaint] = &complaints(&operator)[..] else { panic!("not one message") };
    for part in [&format!("cannot reach {address}"), "Connection refused", "check that the API server runs"] {
        assert!(complaint.contains(part), "{complaint}");
    }
    let (code, body) = http_get(operator.address("health").await, "/readyz").await;
    assert!(code == 503 && body.contains("Connection refused"), "{body}");
}

#[tokio::test]
async fn missing_permissions_are_named_once_and_work_resumes_when_they_are_granted() {
    let server = ApiServer::start().await;
    Kubectl::new(&server).install_crds("firewall").await;
    let mut roles = kubecast(&["operator", "--namespace=default", "--print-rbac=default/a"]).await.json();
    let complete = roles.clone();
    for rules in roles["items"].as_array_mut().unwrap().iter_mut().filter_map(|it| it.get_mut("rules")) {
        rules.as_array_mut().unwrap().retain(|rule| rule["resources"] != json!(["daemonsets"]));
    }
    let account = server.account_from("a", &roles).await;
    let operator = Daemon::operator(&account, &["--namespace=default"]);
    until("it has retried", async || {
        operator.metric("rest_client_requests_total", &["\"403\""]).await >= 3.0
    })
    .await;
    let about_it: Vec<_> =
        complaints(&operator).into_iter().filter(|line| line.contains("daemonsets")).collect();
    let [complaint] = &about_it[..] else { panic!("not one message") };
    assert!(complaint.contains("grant list and watch") && complaint.contains("serviceaccount:default:a"));
    server.account_from("a", &complete).await;
    let health = operator.address("health").await;
    until("nothing is parked", async || !http_get(health, "/readyz").await.1.contains("forbidden")).await;

    let text = std::fs::read_to_string(account).unwrap().replace(r#""token":""#, r#""token":"stale"#);
    let scratch = Scratch::new();
    let stale = Daemon::operator(&scratch.write("stale", text), &[]);
    logs(&stale, "refuses our credentials; renew the token").await;
    retried(&stale, "401").await;
    assert_eq!(complaints(&stale).len(), 1);
}

#[tokio::test]
async fn a_taken_port_is_logged_and_used_once_it_is_free() {
    let (scratch, (_socket, server)) = (Scratch::new(), closed_port());
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let mut command = std::process::Command::new(crate::support::KUBECAST);
    command
        .env("KUBECONFIG", scratch.write("kubeconfig", kubeconfig(&format!("http://{server}"), json!({}))));
    command.args(["operator", Daemon::FREE_PORTS[0], Daemon::FREE_PORTS[1]]);
    command.arg(format!("--debug-port={}", address.port()));
    let operator = Daemon::spawn(command);
    logs(&operator, &format!("cannot serve debug on {address}")).await;
    drop(taken);
    assert_eq!(operator.address("debug").await, address);
}
