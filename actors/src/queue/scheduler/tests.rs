use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;

use super::*;
use crate::{core::KindId, queue::wake::ObservedVersion};

const SECOND: Duration = Duration::from_secs(1);

fn scheduler(concurrency: usize, seed: u64) -> Scheduler {
    let backoff = Backoff { first: SECOND, limit: 60 * SECOND };
    Scheduler::new(
        Policy {
            concurrency,
            backoff,
            resync: Duration::from_hours(10),
            debounce: Duration::ZERO,
            rate: Rate::default(),
        },
        fastrand::Rng::with_seed(seed),
    )
}

fn key(id: impl ToString) -> Key {
    Key::new(&id.to_string())
}

fn observed_at(key: &Key, version: u64) -> ObservedVersion {
    ObservedVersion { kind: KindId(0), key: key.clone(), version, is_subject: true }
}

fn event(key: &Key, version: u64) -> Wake {
    Wake { observed: Some(vec![observed_at(key, version)]), ..Wake::new(Cause::Changed, Priority::Live) }
}

#[derive(Clone, Debug)]
enum Step {
    /// Somebody else changes the object.
    Change(u8),
    Trigger(u8, Priority),
    /// The watch delivers the oldest event.
    Deliver,
    Start,
    /// A running object writes itself, if nobody has changed it since it was read.
    Write(u8),
    /// A running object asks that other objects' changes wait.
    Debounce(u8),
    End(u8, End),
    Pass(u8),
}

#[derive(Clone, Copy, Debug)]
enum End {
    Idle,
    Again,
    After,
    Terminal,
    /// An error, a panic, a timeout or a killed actor: the kind actor reports them alike.
    Death,
}

fn any_step() -> impl Strategy<Value = Step> {
    let end = prop::sample::select(&[End::Idle, End::Again, End::After, End::Terminal, End::Death][..]);
    prop_oneof![
        2 => (0..5_u8).prop_map(Step::Change),
        1 => (0..5_u8, prop::sample::select(&[Priority::Live, Priority::Backlog][..])).prop_map(|(id, priority)| Step::Trigger(id, priority)),
        3 => Just(Step::Deliver),
        4 => Just(Step::Start),
        2 => (0..5_u8).prop_map(Step::Write),
        1 => (0..5_u8).prop_map(Step::Debounce),
        5 => (0..5_u8, end).prop_map(|(id, end)| Step::End(id, end)),
        1 => (0..90_u8).prop_map(Step::Pass),
    ]
}

/// What the scheduler must bring about, tracked without any of its machinery.
struct World {
    scheduler: Scheduler,
    now: Instant,
    clock: u64,
    versions: BTreeMap<Key, u64>,
    events: VecDeque<(Key, u64)>,
    /// With the version that the run is based on.
    running: BTreeMap<Key, (Arc<Mutex<ObjectState>>, u64)>,
    /// Objects with a change, a trigger, a failure or a request that no run has yet started after.
    owed: BTreeSet<Key>,
}

impl World {
    fn bump(&mut self, key: &Key) -> u64 {
        self.clock += 1;
        self.versions.insert(key.clone(), self.clock);
        self.events.push_back((key.clone(), self.clock));
        self.clock
    }

    fn step(&mut self, step: Step) {
        match step {
            Step::Change(id) => {
                self.bump(&key(id));
                self.owed.insert(key(id));
            }
            Step::Trigger(id, priority) => {
                self.scheduler.wake(key(id), Wake::new(Cause::Trigger, priority), self.now);
                self.owed.insert(key(id));
            }
            Step::Deliver => {
                if let Some((key, version)) = self.events.pop_front() {
                    self.scheduler.wake(key.clone(), event(&key, version), self.now);
                }
            }
            Step::Start => self.start(),
            Step::Write(id) => {
                let key = key(id);
                if self.running.get(&key).is_some_and(|(_, read)| self.versions.get(&key) == Some(read)) {
                    let version = self.bump(&key);
                    let (state, read) = self.running.get_mut(&key).unwrap();
                    state.lock().expect_echo(observed_at(&key, version));
                    *read = version;
                }
            }
            Step::Debounce(id) => {
                if let Some((state, _)) = self.running.get(&key(id)) {
                    state.lock().debounced_until = Some(self.now + 40 * SECOND);
                }
            }
            Step::End(id, end) => self.end(&key(id), end),
            Step::Pass(seconds) => {
                self.now += u32::from(seconds) * SECOND;
                self.scheduler.tick(self.now);
            }
        }
        assert_eq!(self.scheduler.running(), self.running.len());
        assert!(self.running.len() <= self.scheduler.policy.concurrency);
        assert!(self.scheduler.timers.len() <= self.scheduler.slots.len(), "timers pile up");
    }

    fn start(&mut self) {
        let Some(Start { key, state, .. }) = self.scheduler.start(self.now) else {
            let has_room = self.running.len() < self.scheduler.policy.concurrency;
            let waits = self.scheduler.slots.values().any(|slot| matches!(slot.phase, Phase::Queued { .. }));
            return assert!(!(has_room && waits), "a queued object was passed over");
        };
        let read = self.versions.get(&key).copied().unwrap_or(0);
        let mut entry = state.lock();
        (entry.run, entry.read_at) = (entry.run + 1, Some(read));
        drop(entry);
        self.owed.remove(&key);
        assert!(self.running.insert(key, (state, read)).is_none(), "two runs of one object overlap");
    }

    fn end(&mut self, key: &Key, end: End) {
        if self.running.remove(key).is_none() {
            return;
        }
        let (result, owes) = match end {
            End::Idle => (RunResult::Done(Next::Idle), false),
            End::Again => (RunResult::Done(Next::Again), true),
            End::After => (RunResult::Done(Next::After(30 * SECOND)), true),
            End::Terminal => (RunResult::Failed(Error::terminal("no")), false),
            End::Death => (RunResult::Failed(Error::msg("no")), true),
        };
        self.owed.extend(owes.then(|| key.clone()));
        assert!(self.scheduler.finish(key, &result, self.now).is_some());
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn runs_never_overlap_and_no_wake_up_is_lost(
        steps in prop::collection::vec(any_step(), 0..150),
        concurrency in 1..4_usize,
        debounce in prop::sample::select(vec![Duration::ZERO, 20 * SECOND]),
        seed: u64,
    ) {
        let mut world = World {
            scheduler: scheduler(concurrency, seed),
            now: Instant::now(),
            clock: 0,
            versions: BTreeMap::new(),
            events: VecDeque::new(),
            running: BTreeMap::new(),
            owed: BTreeSet::new(),
        };
        world.scheduler.policy.debounce = debounce;
        steps.into_iter().for_each(|step| world.step(step));

        // Trouble stops. This is minutes, so no resync can cover for a lost wake-up.
        while !world.events.is_empty() {
            world.step(Step::Deliver);
        }
        for _ in 0..12 {
            (0..5).for_each(|id| world.step(Step::End(id, End::Idle)));
            [Step::Pass(61), Step::Start].into_iter().for_each(|step| world.step(step));
        }
        prop_assert_eq!(world.owed, BTreeSet::new());
        prop_assert_eq!(world.scheduler.waiting(), 0);
        prop_assert!(world.running.is_empty(), "runs go on with nothing to cause them");
    }
}

#[test]
fn live_changes_go_first_and_the_backlog_gets_every_fourth_start() {
    let (mut scheduler, now) = (scheduler(100, 0), Instant::now());
    (0..5).for_each(|id| {
        scheduler.wake(key(format!("b{id}")), Wake::new(Cause::Startup, Priority::Backlog), now)
    });
    (0..5)
        .for_each(|id| scheduler.wake(key(format!("l{id}")), Wake::new(Cause::Changed, Priority::Live), now));
    scheduler.wake(key("b4"), Wake::new(Cause::Changed, Priority::Live), now);
    let order: Vec<_> =
        std::iter::from_fn(|| scheduler.start(now)).map(|start| start.key.to_string()).collect();
    assert_eq!(order, ["l0", "l1", "l2", "b0", "l3", "l4", "b4", "b1", "b2", "b3"]);
}

#[test]
fn a_burst_costs_one_run_and_cannot_put_it_off() {
    let (mut scheduler, began, key) = (scheduler(1, 0), Instant::now(), key("a"));
    scheduler.policy.debounce = 3 * SECOND;
    let mut started_at = Vec::new();
    for second in 0..8 {
        let now = began + second * SECOND;
        scheduler.wake(key.clone(), Wake::new(Cause::Changed, Priority::Live), now);
        if scheduler.start(now).is_some() {
            scheduler.finish(&key, &RunResult::Done(Next::Idle), now);
            started_at.push(second);
        }
    }
    assert_eq!(started_at, [3, 7]);
}

#[test]
fn the_backlog_leaves_the_last_of_many_slots_to_a_live_change() {
    for (concurrency, for_backlog) in [(1, 1), (7, 7), (8, 7), (16, 15)] {
        let (mut scheduler, now) = (scheduler(concurrency, 0), Instant::now());
        (0..20).for_each(|id| scheduler.wake(key(id), Wake::new(Cause::Startup, Priority::Backlog), now));
        assert_eq!(std::iter::from_fn(|| scheduler.start(now)).count(), for_backlog);
        scheduler.wake(key("live"), Wake::new(Cause::Changed, Priority::Live), now);
        assert_eq!(scheduler.start(now).map(|start| start.key), (concurrency >= 8).then(|| key("live")));
    }
}

#[test]
fn backoff_doubles_survives_an_echo_and_ends_with_a_success() {
    let (mut scheduler, mut now, key) = (scheduler(1, 0), Instant::now(), key("a"));
    scheduler.wake(key.clone(), event(&key, 1), now);
    for (version, most) in [(2, 1), (3, 2), (4, 4), (5, 0), (6, 1)] {
        scheduler.start(now).unwrap().state.lock().expect_echo(observed_at(&key, version));
        let result =
            if most == 0 { RunResult::Done(Next::Again) } else { RunResult::Failed(Error::msg("no")) };
        scheduler.finish(&key, &result, now);
        scheduler.wake(key.clone(), event(&key, version), now);
        assert!(scheduler.start(now).is_none());
        let delay = scheduler.next_timer().unwrap() - now;
        assert!((most * SECOND / 2..=most * SECOND).contains(&delay), "{delay:?}");
        now += delay;
        scheduler.tick(now);
    }
}

#[test]
fn a_burst_of_changes_during_an_outage_neither_lengthens_nor_resets_the_backoff() {
    let (mut scheduler, mut now, key) = (scheduler(1, 0), Instant::now(), key("a"));
    for most in [1, 2, 4] {
        for _ in 0..20 {
            scheduler.wake(key.clone(), Wake::new(Cause::Changed, Priority::Live), now);
            scheduler.start(now).unwrap();
            scheduler.finish(&key, &RunResult::Failed(Error::msg("no")), now);
        }
        let delay = scheduler.next_timer().unwrap() - now;
        assert!((most * SECOND / 2..=most * SECOND).contains(&delay), "{delay:?}");
        now += delay;
        scheduler.tick(now);
    }
    assert_eq!(scheduler.slots[&key].failures, 60);
}

#[test]
fn resyncs_are_spread_out_and_a_dismissed_object_leaves_nothing() {
    let (mut scheduler, now) = (scheduler(100, 0), Instant::now());
    (0..50).for_each(|id| scheduler.wake(key(id), Wake::new(Cause::Startup, Priority::Backlog), now));
    while let Some(Start { key, .. }) = scheduler.start(now) {
        let result = if key.name() == "0" { RunResult::Dismissed } else { RunResult::Done(Next::Idle) };
        scheduler.finish(&key, &result, now);
    }
    let hours: Vec<f64> =
        scheduler.timers.iter().map(|(due, _)| (*due - now).as_secs_f64() / 3600.0).collect();
    assert_eq!((hours.len(), scheduler.slots.len()), (49, 49));
    assert!((9.0..9.5).contains(&hours[0]) && (10.5..=11.0).contains(&hours[48]), "{hours:?}");
}

#[test]
fn a_dismissed_object_is_not_brought_back_by_its_own_echo() {
    let (mut scheduler, now, key) = (scheduler(1, 0), Instant::now(), key("a"));
    scheduler.wake(key.clone(), event(&key, 1), now);
    scheduler.start(now).unwrap().state.lock().expect_echo(observed_at(&key, 2));
    scheduler.finish(&key, &RunResult::Dismissed, now);
    scheduler.wake(key.clone(), event(&key, 2), now);
    assert!(scheduler.start(now).is_none());
    assert_eq!((scheduler.tick(now + ECHO_WAIT).len(), scheduler.slots.len()), (1, 0));
}

#[test]
fn another_view_of_the_object_wakes_it_at_a_version_that_it_has_read() {
    let (mut scheduler, now, key) = (scheduler(1, 0), Instant::now(), key("a"));
    scheduler.wake(key.clone(), event(&key, 1), now);
    scheduler.start(now).unwrap().state.lock().read_at = Some(2);
    scheduler.finish(&key, &RunResult::Done(Next::Idle), now);
    for is_subject in [true, false] {
        let observed = Some(vec![ObservedVersion { is_subject, ..observed_at(&key, 2) }]);
        scheduler.wake(key.clone(), Wake { observed, ..event(&key, 2) }, now);
        assert_eq!(scheduler.start(now).is_none(), is_subject);
    }
}

#[test]
fn a_rate_limit_spaces_starts_and_gives_the_next_turn_to_a_live_change() {
    let policy = Policy { rate: Rate::per_second(1), ..scheduler(16, 0).policy };
    let (mut scheduler, now) = (Scheduler::new(policy, fastrand::Rng::with_seed(0)), Instant::now());
    for name in ["a", "b"] {
        scheduler.wake(key(name), Wake::new(Cause::Startup, Priority::Backlog), now);
    }
    assert_eq!(scheduler.start(now).unwrap().key, key("a"));
    scheduler.wake(key("live"), Wake::new(Cause::Changed, Priority::Live), now);
    assert!(scheduler.start(now).is_none());
    assert_eq!(scheduler.next_timer(), Some(now + SECOND));

    scheduler.tick(now + SECOND);
    assert_eq!(scheduler.next_timer(), None, "a parked controller would spin on a turn that has come");
    assert_eq!(scheduler.start(now + SECOND).unwrap().key, key("live"));
}

#[test]
fn an_errors_own_delay_takes_the_place_of_the_backoff() {
    for delay in [SECOND / 100, 3600 * SECOND] {
        let (mut scheduler, now) = (scheduler(1, 0), Instant::now());
        scheduler.wake(key("a"), Wake::new(Cause::Changed, Priority::Live), now);
        scheduler.start(now).unwrap();
        scheduler.finish(&key("a"), &RunResult::Failed(Error::msg("busy").retry_after(delay)), now);
        assert_eq!(scheduler.next_timer(), Some(now + delay));
    }
}
