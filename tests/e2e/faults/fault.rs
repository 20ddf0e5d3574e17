//! The faults, and the order in which they come.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    os::unix::process::ExitStatusExt,
    time::Duration,
};

use fastrand::Rng;
use futures::future::join_all;
use kubecast_actors::testing::{Fault, Injection, Proxy, Request};
use rustix::process::Signal;
use tokio::{sync::Mutex, time::sleep};

use super::{
    admin,
    host::Host,
    model::leases::LEASES,
    script::some_of,
    stage::{ELDER, LEASE_SECONDS, MORTAL, Stage, replica_name},
};
use crate::support::Daemon;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    KillOperator,
    KillAgent,
    KillApiServer,
    KillEtcd,
    KillOvsdb,
    FreezeLeader,
    /// The leader is frozen while the other replica's watches are stalled, so that one starts from the past.
    StaleTakeover,
    CutWatches,
    StallWatches,
    CompactHistory,
    Answer409,
    Answer429,
    Answer500,
    LoseAnswers,
    /// Watches end with an error event that has no code, as Calico's server reports an expired version.
    FailWatches,
    /// Open connections stay open and carry nothing. New ones work.
    SilenceConnections,
    /// etcd is backed up, and the backup is put back a few seconds later.
    RestoreEtcd,
    SilenceWatches,
    /// A node's second interface is deleted, and made again.
    ReplaceInterface,
    /// Some daemons' wall clocks are wrong by a month for a while.
    JumpClocks,
    DeleteCrd,
    DeleteNamespace,
    FillFlowTable,
    RotateCredentials,
    /// A policy drops the API server's answers to the agents, and is deleted a few seconds later.
    LockOut,
    /// An nfn-agent hangs up, and subscribes to the other replica.
    MoveNfnAgent,
}

impl Kind {
    pub const ALL: [Self; 26] = [
        Self::KillOperator,
        Self::KillAgent,
        Self::KillApiServer,
        Self::KillEtcd,
        Self::KillOvsdb,
        Self::FreezeLeader,
        Self::StaleTakeover,
        Self::CutWatches,
        Self::StallWatches,
        Self::CompactHistory,
        Self::Answer409,
        Self::Answer429,
        Self::Answer500,
        Self::LoseAnswers,
        Self::FailWatches,
        Self::SilenceConnections,
        Self::RestoreEtcd,
        Self::SilenceWatches,
        Self::ReplaceInterface,
        Self::JumpClocks,
        Self::DeleteCrd,
        Self::DeleteNamespace,
        Self::FillFlowTable,
        Self::RotateCredentials,
        Self::LockOut,
        Self::MoveNfnAgent,
    ];

    /// Breaks something for a while, and mends it.
    pub async fn inject(self, stage: &Stage, mut random: Rng) {
        let span = Duration::from_millis(random.u64(500..5000));
        let victims = some_of(&mut random, &stage.proxies());
        match self {
            Self::KillOperator => {
                let replica = &stage.replicas[MORTAL];
                kill(stage, replica_name(MORTAL), &replica.daemon, span, || replica.successor()).await;
            }
            Self::KillAgent => {
                let host = &stage.hosts[MORTAL];
                kill(stage, host.node.name.clone(), &host.agent, span, || host.successor()).await;
            }
            Self::KillApiServer => {
                let _turn = stage.api_server_turn.lock().await;
                stage.server.restart_after(span / 4).await;
            }
            Self::KillEtcd => {
                let _turn = stage.etcd_turn.lock().await;
                stage.server.restart_etcd_after(span / 2).await;
            }
            Self::KillOvsdb => {
                let mut ovn = stage.ovn.lock().await;
                ovn.kill("nb");
                sleep(span).await;
                ovn.start_server("nb", &[]);
            }
            Self::ReplaceInterface => {
                let wire = &random.choice(&stage.hosts).unwrap().eth1;
                wire.node.ip("link delete eth1");
                sleep(span).await;
                wire.node.ip(&format!("link add eth1 type veth peer name peer netns {}", wire.peer.path()));
                wire.configure("eth1");
            }
            Self::JumpClocks => {
                let clocks = some_of(&mut random, &stage.clocks());
                clocks.iter().for_each(|clock| clock.jump(random.choice([-1, 1]).unwrap()));
                sleep(span * 2).await;
                clocks.iter().for_each(|clock| clock.jump(0));
            }
            Self::DeleteCrd => admin::delete_crd(stage, span, random).await,
            Self::DeleteNamespace => admin::delete_namespace(stage, span).await,
            Self::LockOut => admin::lock_out(stage, span).await,
            Self::RotateCredentials => {
                let _turn = stage.backup_turn.read().await;
                let passes = some_of(&mut random, &stage.passes());
                join_all(passes.iter().map(|pass| pass.rotate(&stage.api, span))).await;
            }
            Self::FillFlowTable => stage.hosts.iter().for_each(Host::fill_flow_table),
            Self::MoveNfnAgent => random.choice(&stage.hosts).unwrap().nfn_agent.hang_up(span),
            Self::FreezeLeader => freeze(stage, leader(stage, &mut random), span).await,
            Self::StaleTakeover => {
                let leader = leader(stage, &mut random);
                let _stall = stage.replicas[1 - leader].pass.proxy.inject(Fault::Stall, Request::is_watch);
                sleep(span).await;
                freeze(stage, leader, Duration::from_secs(2)).await;
            }
            Self::CutWatches => {
                let _cuts = inject(&victims, Fault::Cut, Request::is_watch);
                sleep(span).await;
            }
            Self::StallWatches => {
                let _stalls = inject(&victims, Fault::Stall, Request::is_watch);
                sleep(span).await;
            }
            Self::SilenceWatches => victims.iter().for_each(|proxy| proxy.silence_watches()),
            Self::FailWatches => victims.iter().for_each(|proxy| proxy.fail_watches()),
            Self::SilenceConnections => victims.iter().for_each(|proxy| proxy.silence_connections()),
            Self::RestoreEtcd => restore(stage, span, random).await,
            Self::CompactHistory => {
                let _cuts = inject(&stage.proxies(), Fault::Cut, Request::is_watch);
                sleep(span / 2).await;
                let _turn = stage.etcd_turn.lock().await;
                stage.server.compact_history().await;
            }
            Self::Answer409 => disturb(stage, Fault::Status(409), Request::is_write, span, random).await,
            Self::Answer429 => disturb(stage, Fault::Status(429), |_| true, span, random).await,
            Self::Answer500 => disturb(stage, Fault::Status(500), |_| true, span, random).await,
            Self::LoseAnswers => disturb(stage, Fault::LoseAnswer, Request::is_write, span, random).await,
        }
    }
}

/// Half the time, etcd's revision has passed the old one before the API server is back.
async fn restore(stage: &Stage, age: Duration, mut random: Rng) {
    let _turn = stage.backup_turn.write().await;
    let _turns = (stage.api_server_turn.lock().await, stage.etcd_turn.lock().await);
    let backup = stage.server.snapshot().await;
    sleep(age).await;
    let mut upheavals = stage.upheavals.lock().await;
    stage.read_proxies();
    stage.editions.borrow_mut().before_restore();
    // A backup can name an earlier holder of a Lease, so a restore must outlast the present holder's term.
    let _no_leases = inject(&stage.proxies(), Fault::Status(503), |request| request.path.contains("/leases"));
    let term = sleep(Duration::from_secs(LEASE_SECONDS));
    if random.bool() {
        stage.server.restore(&backup).await;
    } else {
        stage.server.restore_ahead(&backup).await;
    }
    term.await;
    *upheavals += 1;
}

/// The replica that holds one of the Leases.
fn leader(stage: &Stage, random: &mut Rng) -> usize {
    stage.read_proxies();
    stage.tenures.borrow().holder(random.choice(LEASES).unwrap().name).unwrap_or(ELDER)
}

async fn freeze(stage: &Stage, replica: usize, past_its_lease: Duration) {
    let daemon = stage.replicas[replica].daemon.lock().await;
    daemon.signal(Signal::STOP);
    sleep(Duration::from_secs(LEASE_SECONDS) + past_its_lease).await;
    daemon.signal(Signal::CONT);
}

async fn kill(
    stage: &Stage,
    name: String,
    daemon: &Mutex<Daemon>,
    outage: Duration,
    successor: impl Fn() -> Daemon,
) {
    let mut daemon = daemon.lock().await;
    daemon.signal(Signal::KILL);
    assert_eq!(daemon.ended().await.signal(), Some(Signal::KILL.as_raw()), "{name} had ended by itself");
    stage.old_logs.borrow_mut().push((name, daemon.log()));
    sleep(outage).await;
    *daemon = successor();
}

fn inject(
    proxies: &[&Proxy],
    fault: Fault,
    applies: impl Fn(&Request) -> bool + Copy + Send + Sync + 'static,
) -> Vec<Injection> {
    proxies.iter().map(|proxy| proxy.inject(fault, applies)).collect()
}

/// Applies `fault` to a share of all daemons' `eligible` requests.
async fn disturb(
    stage: &Stage,
    fault: Fault,
    eligible: fn(&Request) -> bool,
    span: Duration,
    mut random: Rng,
) {
    let percent = random.choice([30, 70, 100]).unwrap();
    // A lost Lease makes every object run again, which would hide a retry that never comes.
    let spares_leases = random.u8(..3) > 0;
    let _injections = inject(&stage.proxies(), fault, move |request| {
        let lot = BuildHasherDefault::<DefaultHasher>::default().hash_one(request.at) % 100;
        eligible(request) && lot < percent && !(spares_leases && request.path.contains("/leases"))
    });
    sleep(span).await;
}

const SMALLEST_HAND: usize = 3;

/// Shuffles the kinds and cuts them into two hands, again and again, so that all come as often.
pub struct Dealer {
    random: Rng,
    deck: Vec<Kind>,
}

impl Dealer {
    pub fn new(random: Rng) -> Self {
        Self { random, deck: Vec::new() }
    }

    /// The faults of one round, each with the source of its details.
    pub fn hand(&mut self) -> Vec<(Kind, Rng)> {
        let mut rest = 0;
        if self.deck.is_empty() {
            self.deck.extend(Kind::ALL);
            self.random.shuffle(&mut self.deck);
            rest = self.random.usize(SMALLEST_HAND..=Kind::ALL.len() - SMALLEST_HAND);
        }
        self.deck.split_off(rest).into_iter().map(|kind| (kind, self.random.fork())).collect()
    }
}
