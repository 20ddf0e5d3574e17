//! One seeded run: rounds of faults and changes, each followed by a calm in which the world must come right.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
    time::{Duration, Instant},
};

use fastrand::Rng;
use futures::{StreamExt, stream};
use tokio::{
    sync::{mpsc, watch},
    time::sleep,
};

use super::{
    SEED,
    fault::{Dealer, Kind},
    host::{Host, Lifeline},
    model::{self, firewall, leases::LEASES},
    script::Script,
    stage::{Stage, replica_name},
    user::{User, collect_garbage, vandalize},
};
use crate::agent::wire::Stream;

/// The next fault begins after this many changes, whether or not the last one is over.
const CHANGES_PER_FAULT: usize = 16;
const CHANGE_INTERVAL: Duration = Duration::from_millis(100);
const DATAGRAM_INTERVAL: Duration = Duration::from_millis(1);
const TIMEOUT: Duration = Duration::from_secs(180);

pub struct Trial {
    /// First, so that they end before the firewall is taken down and report no leak on top of another failure.
    streams: Vec<Stream>,
    lifelines: Vec<Lifeline>,
    pub stage: Stage,
    seed: Seed,
    script: Script,
    user: User,
    dealer: Dealer,
    vandal: Rng,
    began: Instant,
    faults: BTreeMap<Kind, usize>,
    /// How long each calm took.
    recoveries: Vec<Duration>,
    journal: Vec<String>,
}

/// Printed if the test fails, at whatever stage.
struct Seed(u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("replay this with {SEED}={}", self.0);
        }
    }
}

impl Trial {
    /// Returns once the world is right for the first time, and packets are flowing.
    pub async fn start(seed: u64) -> Option<Self> {
        println!("seed {seed}");
        let (mut random, seed) = (Rng::with_seed(seed), Seed(seed));
        let stage = Stage::start().await?;
        let mut trial = Self {
            script: Script::new(model::families(&stage), random.fork()),
            user: User::default(),
            dealer: Dealer::new(random.fork()),
            vandal: random.fork(),
            streams: Vec::new(),
            lifelines: Vec::new(),
            began: Instant::now(),
            faults: BTreeMap::new(),
            recoveries: Vec::new(),
            journal: Vec::new(),
            stage,
            seed,
        };
        trial.calm(&[]).await;
        let stream =
            |host: &Host| host.node.eth0.stream_every(DATAGRAM_INTERVAL, firewall::DENIED, firewall::ALLOWED);
        (trial.streams, trial.began) = (trial.stage.hosts.iter().map(stream).collect(), Instant::now());
        trial.lifelines = trial.stage.hosts.iter().map(Lifeline::open).collect();
        Some(trial)
    }

    pub fn faults(&self) -> usize {
        self.faults.values().sum()
    }

    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    pub async fn round(&mut self) {
        let hand = self.dealer.hand();
        let kinds = Vec::from_iter(hand.iter().map(|(kind, _)| *kind));
        println!("{:4} s: {kinds:?}", self.elapsed().as_secs());
        kinds.iter().for_each(|kind| *self.faults.entry(*kind).or_default() += 1);
        self.storm(hand).await;
        let recovery = self.calm(&kinds).await;
        self.recoveries.push(recovery);
        for stream in &self.streams {
            stream.flows().await;
        }
        self.stage.read_proxies();
        self.stage.editions.borrow_mut().end_round();
        self.lifelines.iter().for_each(Lifeline::assert_alive);
    }

    async fn storm(&mut self, hand: Vec<(Kind, Rng)>) {
        let Self { stage, script, user, vandal, journal, .. } = self;
        let api = &stage.api;
        let (begin, mut begun) = mpsc::unbounded_channel::<(Kind, Rng)>();
        let faults = stream::poll_fn(|task| begun.poll_recv(task))
            .for_each_concurrent(None, |(kind, random)| kind.inject(stage, random));
        // The script keeps its own pace, so that an outage of the API server holds up no other fault.
        let (wish, mut wishes) = watch::channel(script.inputs.clone());
        let changes = async move {
            for fault in hand {
                journal.push(stamped(&format!("fault {:?}", fault.0)));
                begin.send(fault).unwrap();
                for _ in 0..CHANGES_PER_FAULT {
                    journal.push(stamped(&script.step()));
                    wish.send_replace(script.inputs.clone());
                    sleep(CHANGE_INTERVAL).await;
                }
            }
        };
        // What fails here is made up for in the calm.
        let writes = async {
            let mut vandal = vandal.fork();
            while wishes.changed().await.is_ok() {
                let inputs = wishes.borrow_and_update().clone();
                let _ = user.catch_up(api, &inputs, &stage.upheavals).await;
                if vandal.u8(..8) == 0 {
                    let _ = tokio::join!(vandalize(api, vandal.fork()), collect_garbage(api));
                }
            }
        };
        tokio::join!(faults, changes, writes);
    }

    /// Waits until the world equals the model, and says how long that took.
    async fn calm(&mut self, faults: &[Kind]) -> Duration {
        self.journal.push(stamped("calm"));
        let (began, mut last) = (Instant::now(), "nothing".to_owned());
        loop {
            let wrong = self.differences().await.unwrap_or_else(|error| vec![error.to_string()]);
            let Some(first) = wrong.first() else {
                println!("        right after {:.1?}; last wrong was {last:.80}", began.elapsed());
                return began.elapsed();
            };
            last.clone_from(first);
            if faults.contains(&Kind::RestoreEtcd) {
                model::rmd::clear_leaks(&self.stage, &wrong);
            }
            assert!(began.elapsed() < TIMEOUT, "the world did not come right:\n{}", wrong.join("\n"));
            sleep((began.elapsed() / 10).max(Duration::from_millis(400))).await;
        }
    }

    async fn differences(&mut self) -> kube::Result<Vec<String>> {
        let leaving = self.user.catch_up(&self.stage.api, &self.script.inputs, &self.stage.upheavals).await?;
        collect_garbage(&self.stage.api).await?;
        let mut wrong = model::differences(&self.stage, &self.stage.api, &self.script.inputs).await?;
        wrong.extend(leaving.iter().map(|(kind, name)| format!("{} {name} does not go", kind.name)));
        Ok(wrong)
    }

    /// Makes the checks that span the whole run, and prints a summary.
    pub fn finish(&mut self) {
        let datagrams: u64 = self.streams.drain(..).map(Stream::end).sum();
        let logs = self.stage.logs();
        self.stage.read_proxies();
        let (tenures, mut runs) = (self.stage.tenures.borrow(), Vec::new());
        for (name, log) in &logs {
            assert_eq!(log.lines().find(|line| line.contains("panicked")), None, "in the log of {name}");
            if let Some(replica) = (0..self.stage.replicas.len()).find(|it| replica_name(*it) == *name) {
                runs.extend(
                    tenures.audit(replica, log).unwrap_or_else(|run| panic!("{name} began a run {run}")),
                );
            }
        }
        let audited = BTreeSet::from_iter(&runs);
        assert!(LEASES.iter().all(|lease| audited.contains(&lease.shard(0))), "runs only under {audited:?}");

        let writes = self.stage.editions.borrow().writes();
        assert_ne!(writes, 0, "no write to a NodeState was recognised");

        self.recoveries.sort();
        let (rounds, changes) = (self.recoveries.len(), self.faults() * CHANGES_PER_FAULT);
        println!(
            "\nseed {}: {} faults and {changes} changes in {:.0?}",
            self.seed.0,
            self.faults(),
            self.elapsed()
        );
        self.faults.iter().for_each(|(kind, count)| println!("{count:6} {kind:?}"));
        let (median, longest) = (self.recoveries[rounds / 2], self.recoveries[rounds - 1]);
        println!(
            "the world came right {rounds} times: after {median:.1?} at the median, {longest:.1?} at most"
        );
        println!("{} runs, all within a Lease; {} handovers", runs.len(), tenures.handovers());
        println!("{writes} writes of the guard policy, none of older rules");
        println!("{datagrams} denied datagrams dropped, and as many allowed ones delivered");
        println!("{} rollbacks in the agents' logs", self.stage.rollbacks());
        println!("answers by status: {:?}", self.stage.answers.borrow());
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("faults-{}", self.seed.0));
        let _ = fs::remove_dir_all(&folder);
        let _ = fs::create_dir_all(&folder);
        let _ = fs::write(folder.join("journal.log"), self.journal.join("\n"));
        for (index, (name, log)) in self.stage.logs().iter().enumerate() {
            let _ = fs::write(folder.join(format!("{name}-{index:03}.log")), log);
        }
        eprintln!("the journal of changes and all logs are in {}", folder.display());
    }
}

/// With the time in front, as in the daemons' logs.
fn stamped(entry: &str) -> String {
    format!("{:.6} {entry}", k8s_openapi::jiff::Timestamp::now())
}
