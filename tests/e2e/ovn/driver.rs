//! Drives a northbound session by hand, for the tests that need OVN but not Kubernetes.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use kubecast::ovn::api::names::{Name, Subject};
use kubecast::ovn::api::reply::Interface;
use kubecast::ovn::api::request::{self, Mode};
use kubecast::ovn::api::subnet::Subnet;
use kubecast::ovn::backend::{Output, Servers, Session};
use kubecast::ovn::ovsdb::Endpoint;
use kubecast::ovn::plan::{Goal, Kind, Ports, Progress, Reason, replica::Topic};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::central::Central;

pub const DEADLINE: Duration = Duration::from_secs(60);

pub struct Driver {
    pub session: Session<(usize, Subject)>,
    woken: HashSet<Subject>,
    /// What each subject's last plan read. In the operator, the runtime keeps this.
    topics: HashMap<Subject, Vec<Topic>>,
}

impl Driver {
    pub async fn connect(servers: &Servers) -> Self {
        let deadline = Instant::now() + DEADLINE;
        loop {
            match Session::connect(servers).await {
                Ok(session) => return Self { session, woken: HashSet::new(), topics: HashMap::new() },
                Err(error) => assert!(Instant::now() < deadline, "{error}"),
            }
            sleep(Duration::from_millis(50)).await;
        }
    }

    /// Connects and makes the router and the Network `blue`, on 10.1.0.0/24.
    pub async fn with_blue(ovn: &Central) -> Self {
        let mut driver = Self::connect(&servers(&ovn.address())).await;
        driver.reach(&Goal::Cluster(None)).await;
        driver.reach(&network(Kind::Routed, "a/blue", subnet("10.1.0.0/24", "", ""))).await;
        driver
    }

    /// Submits all of the goals before reading any answer.
    pub async fn attempt_all(&mut self, goals: &[Goal]) -> Vec<Progress> {
        for (index, goal) in goals.iter().enumerate() {
            self.woken.remove(&goal.subject());
            self.topics.remove(&goal.subject());
            self.session.submit(goal.clone(), (index, goal.subject()));
        }
        let mut outcomes = vec![None; goals.len()];
        while outcomes.contains(&None) {
            if let Some((index, outcome)) = self.step().await {
                outcomes[index] = Some(outcome);
            }
        }
        outcomes.into_iter().flatten().collect()
    }

    pub async fn attempt(&mut self, goal: &Goal) -> Progress {
        self.attempt_all(std::slice::from_ref(goal)).await.remove(0)
    }

    pub async fn wake_of(&mut self, goal: &Goal) {
        while !self.woken.remove(&goal.subject()) {
            self.step().await;
        }
    }

    /// Like a controller, tries again only when woken.
    pub async fn settle(&mut self, goal: &Goal) -> Progress {
        loop {
            match self.attempt(goal).await {
                Progress::Pending(_) => self.wake_of(goal).await,
                outcome => return outcome,
            }
        }
    }

    pub async fn reach(&mut self, goal: &Goal) -> Vec<Interface> {
        match self.settle(goal).await {
            Progress::Reached(interfaces) => interfaces,
            other => panic!("{other:?} for {goal:?}"),
        }
    }

    /// Checks that `goal` is blocked for this reason, with a note that contains `words`.
    pub async fn refuse(&mut self, goal: &Goal, reason: Reason, words: &str) {
        let outcome = self.settle(goal).await;
        let is_expected =
            matches!(&outcome, Progress::Blocked(it) if it.reason == reason && it.note.contains(words));
        assert!(is_expected, "expected {reason:?} with {words:?}, got {outcome:?}");
    }

    /// Catches up with what other clients have committed: a result follows every earlier update.
    pub async fn catch_up(&mut self) {
        let (kind, name) = (Kind::Provider, name("a/scratch"));
        self.reach(&network(kind, "a/scratch", subnet("10.99.0.0/24", "", ""))).await;
        self.reach(&Goal::NoNetwork { kind, name, subnet: None }).await;
    }

    async fn step(&mut self) -> Option<(usize, Progress)> {
        match timeout(DEADLINE, self.session.next()).await.expect("no answer or wake-up came").unwrap() {
            Output::Answer { ticket: (index, subject), result, topics } => {
                self.topics.insert(subject, topics);
                Some((index, result.unwrap()))
            }
            Output::Changed(changes) => {
                let readers =
                    self.topics.iter().filter(|(_, read)| read.iter().any(|it| changes.topics.contains(it)));
                self.woken.extend(readers.map(|(subject, _)| subject.clone()).chain(changes.subjects));
                None
            }
        }
    }
}

pub fn servers(addresses: &str) -> Servers {
    Servers {
        endpoints: addresses.split(',').map(|text| Endpoint::parse(text, 0).unwrap()).collect(),
        tls: None,
    }
}

/// From `namespace/name`.
pub fn name(path: &str) -> Name {
    let (namespace, name) = path.split_once('/').unwrap();
    Name::new(namespace, name)
}

pub fn subnet(cidr: &str, gateway: &str, exclude: &str) -> Subnet {
    Subnet::parse(("subnet", cidr), ("gateway", gateway), ("exclude", exclude)).unwrap()
}

pub fn network(kind: Kind, path: &str, subnet: Subnet) -> Goal {
    Goal::Network { kind, name: name(path), subnet }
}

pub fn request(entries: Value, mode: Mode) -> Vec<request::Attachment> {
    request::parse(Some(&json!({"type": "ovn4nfv", "interface": entries}).to_string()), mode).unwrap()
}

/// A pod with UID `one` that asks for these entries.
pub fn pod(path: &str, entries: Value) -> Goal {
    let ports = Ports::Requested { request: request(entries, Mode::OnRequest), node: None };
    Goal::Pod { name: name(path), uid: "one".into(), ports }
}

/// A pod that asks for `net0` on `blue`, with these further keys.
pub fn blue_pod(path: &str, mut keys: Value) -> Goal {
    (keys["name"], keys["interface"]) = ("blue".into(), "net0".into());
    pod(path, json!([keys]))
}

/// The form that [`Central::pod_ports`] gives.
pub fn addresses(interface: &Interface) -> String {
    format!("{} {}", interface.mac, interface.address.addr())
}
