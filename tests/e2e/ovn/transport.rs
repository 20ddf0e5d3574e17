//! Reaching the database: TCP, TLS and clusters.

use kubecast::ovn::backend::{Error, Output, Servers, Session};
use kubecast::ovn::ovsdb::TlsFiles;
use kubecast::ovn::plan::{Goal, Reason};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;
use tokio::time::timeout;

use super::central::{Central, wait_for};
use super::driver::{DEADLINE, Driver, blue_pod, servers};

/// Restarts the northbound server with one more listener on loopback, and returns that one's address.
fn listen(ovn: &mut Central, scheme: &str, options: &[&str]) -> String {
    ovn.kill("nb");
    ovn.start_server("nb", &[&[&*format!("--remote=p{scheme}:0:127.0.0.1")], options].concat());
    let port: u16 = wait_for("the port number", || {
        let log = std::fs::read_to_string(ovn.path("nb.log")).ok()?;
        log.split_once("listening on port ")?.1.split_once('\n')?.0.parse().ok()
    });
    format!("{scheme}:127.0.0.1:{port}")
}

/// Makes a CA and a certificate signed by it, for `hosts`. Those of `ovs-pki` name none.
pub fn credentials(ovn: &Central, name: &str, hosts: &[&str]) -> TlsFiles {
    let mut ca = CertificateParams::default();
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.distinguished_name.push(DnType::CommonName, name);
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let hosts: Vec<_> = hosts.iter().map(|&host| host.to_owned()).collect();
    let certificate = CertificateParams::new(hosts).unwrap().signed_by(&key, &ca).unwrap();
    let write = |file: &str, pem: String| {
        let path = ovn.path(&format!("{name}-{file}.pem"));
        std::fs::write(&path, pem).unwrap();
        path.into()
    };
    TlsFiles {
        private_key: write("key", key.serialize_pem()),
        certificate: write("cert", certificate.pem()),
        ca_certificate: write("ca", ca.pem()),
    }
}

async fn refusal(servers: &Servers) -> String {
    Session::<()>::connect(servers).await.err().expect("the connection should fail").to_string()
}

#[tokio::test]
async fn the_first_server_that_has_the_database_is_used() {
    let Some(mut ovn) = Central::start() else { return };
    let useless = format!("{},{}", ovn.address_of("absent"), ovn.address_of("sb"));
    let error = refusal(&servers(&useless)).await;
    assert!(
        error.contains("absent.sock: No such file") && error.contains("sb.sock: the server has no OVN_N"),
        "{error}"
    );

    let tcp = listen(&mut ovn, "tcp", &[]);
    Driver::connect(&servers(&format!("{useless},{tcp}"))).await.reach(&Goal::Cluster(None)).await;
    assert_eq!(ovn.rows("Logical_Router").len(), 1);
}

#[tokio::test]
async fn tls_works_with_the_right_ca_and_no_other() {
    let Some(mut ovn) = Central::start() else { return };
    let (ours, server) = (credentials(&ovn, "client", &[]), credentials(&ovn, "server", &[]));
    let [key, certificate, ca] =
        [&server.private_key, &server.certificate, &ours.ca_certificate].map(|path| path.to_str().unwrap());
    let address = listen(&mut ovn, "ssl", &["-p", key, "-c", certificate, "-C", ca]);
    let with_ca = |ca_certificate| Servers {
        tls: Some(TlsFiles { ca_certificate, ..ours.clone() }),
        ..servers(&address)
    };

    let error = refusal(&with_ca(ours.ca_certificate.clone())).await;
    assert!(error.contains("UnknownIssuer"), "{error}");
    let error = refusal(&with_ca(ours.private_key.clone())).await;
    assert!(error.contains("client-key.pem: it holds no PEM certificate"), "{error}");

    Driver::connect(&with_ca(server.ca_certificate.clone())).await.reach(&Goal::Cluster(None)).await;
    assert_eq!(ovn.rows("Logical_Router").len(), 1);
}

/// Takes the one server that a session accepts out of `members`.
async fn take_leader<'a>(ovn: &Central, members: &mut Vec<&'a str>) -> &'a str {
    let mut leaders = Vec::new();
    for member in std::mem::take(members) {
        match Session::<()>::connect(&servers(&ovn.address_of(member))).await {
            Ok(_) => leaders.push(member),
            Err(Error::Unreachable(why)) if why[0].contains("does not lead") => members.push(member),
            Err(error) => panic!("{error}"),
        }
    }
    assert_eq!(leaders.len(), 1);
    leaders[0]
}

async fn end_of(mut driver: Driver) -> Error {
    loop {
        if let Err(error) = timeout(DEADLINE, driver.session.next()).await.unwrap() {
            return error;
        }
    }
}

#[tokio::test]
async fn a_cluster_is_followed_from_leader_to_leader() {
    let Some(mut ovn) = Central::start_clustered() else { return };
    let mut members = vec!["nb0", "nb1", "nb2"];
    let web = blue_pod("a/web", json!({}));
    let mut driver = Driver::with_blue(&ovn).await;
    let got = driver.reach(&web).await;

    let leader = take_leader(&ovn, &mut members).await;
    ovn.kill(leader);
    end_of(driver).await;
    let mut driver = Driver::connect(&servers(&ovn.address())).await;
    assert_eq!(driver.reach(&web).await, got);
    assert_eq!(driver.reach(&blue_pod("a/next", json!({}))).await[0].address.to_string(), "10.1.0.3/24");

    // Without its last follower the new leader steps down, though its socket stays open.
    take_leader(&ovn, &mut members).await;
    ovn.kill(members[0]);
    assert!(matches!(end_of(driver).await, Error::NotLeader));
}

#[tokio::test]
async fn a_rejected_transaction_fails_its_goal_and_not_the_session() {
    let Some(mut ovn) = Central::start() else { return };
    // A backup server is read-only, even while it has nobody to copy from.
    let backup = format!("--sync-from={}", ovn.address_of("absent"));
    ovn.kill("nb");
    ovn.start_server("nb", &[&backup]);
    let mut driver = Driver::connect(&servers(&ovn.address())).await;

    driver.session.submit(Goal::Cluster(None), (0, Goal::Cluster(None).subject()));
    let output = timeout(DEADLINE, driver.session.next()).await.unwrap().unwrap();
    assert!(
        matches!(&output, Output::Answer { ticket: (0, _), result: Err(failure), .. } if failure.to_string().contains("read only")),
        "{output:?}"
    );
    driver.refuse(&blue_pod("a/web", json!({})), Reason::NetworkUnavailable, "blue").await;
}
