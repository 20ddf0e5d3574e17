//! The agent's decisions, as a state machine with no I/O and no clock: events in, commands out.
//!
//! ```text
//!          rules                   the probe is answered
//! Open ------------> Confirming ---------------------------> Enforcing, or RolledBack if a change is held back
//!                     |  ^   ^                                    |
//!                     `--'   `------------------------------------'
//!       no answer: probe again,     new rules, a retry, or an interface that is filtered late
//!       or roll back on evidence
//!
//! any state --teardown--> Open        any with rules --detach--> Detached --undo--> Confirming
//! ```
//!
//! Each change is a commit-confirm, called a trial here. Rules go back only on [`Evidence`]. Silence alone is an outage,
//! through which the new rules stay in force.

#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, time::Duration};

use super::rollback::{self, Evidence, HeldBack, Rollback, Target, Wanted};
use crate::firewall::{
    kernel::Retain,
    model::Tiers,
    wire::{Checkpoint, OrderedCheckpoint},
};

const LONGEST_BACKOFF: Duration = Duration::from_secs(15);

/// Whether rules that cut the node off are rolled back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    On,
    Off,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum State {
    /// No rules are known. Any that an earlier agent left in the kernel are not touched.
    #[default]
    Open,
    /// Rules are in force, and the API server has yet to answer under them.
    Confirming(Trial),
    /// The wanted rules are confirmed.
    Enforcing(Confirmed),
    /// Confirmed rules stand in for the wanted ones.
    RolledBack(Confirmed, HeldBack),
    /// A person has taken the firewall off the node. These rules go in when that is undone.
    Detached(Target),
}

/// Rules under which the API server has answered.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Confirmed {
    rules: Tiers,
    /// The interfaces for which that proves nothing: they were not filtered then, or it was before a reboot.
    untried: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Trial {
    target: Target,
    fallback: Confirmed,
    /// Absent until the kernel has the rules.
    probe: Option<Probe>,
    /// If `target` is a rollback that has yet to show that it helps, the trial that it ended.
    rolled_back_from: Option<Box<Trial>>,
}

#[derive(Clone, Debug, PartialEq)]
struct Probe {
    id: ProbeId,
    /// The interfaces that its result speaks for.
    filtered: BTreeSet<String>,
    /// How many before it went unanswered.
    failures: u32,
}

/// Ties a result to the rules that it was found under.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ProbeId(u64);

#[derive(Clone, Debug)]
pub enum Event {
    /// An earlier agent's state was found in the kernel.
    Adopted(Checkpoint),
    /// The kernel is empty, and these rules were saved in an earlier boot.
    Booted(Checkpoint),
    Desired(Wanted),
    /// Devices or pins may have changed.
    Drifted,
    Installed(Installed),
    Probed(ProbeId, ProbeResult),
    TearDown,
}

/// What came of [`Command::Install`].
#[derive(Clone, Debug)]
pub enum Installed {
    /// The rules are in force on these interfaces.
    On(BTreeSet<String>),
    /// Not this time.
    Failed,
    OverLimit,
    Detached,
}

#[derive(Clone, Debug)]
pub struct ProbeResult {
    pub reached: Reached,
    /// The drops that could be why it did not reach everything, likeliest first.
    pub drops: Vec<Evidence>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reached {
    Everything,
    /// But not all of the further addresses.
    ApiServerOnly,
    /// The API server refuses the request, as with a 429. So packets get through, but etcd may be cut off.
    Refusal,
    NoApiServer,
}

/// How far a trial has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probing {
    /// There is no trial, or its rules are not in the kernel.
    Idle,
    /// The rules may be rolled back at any moment.
    FirstProbe,
    /// A probe has gone unanswered, with no rule to blame.
    Outage,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    /// Pin this, put its rules into the kernel, and answer with [`Event::Installed`].
    Install(Checkpoint, Retain),
    /// Start a probe after a delay, in place of any other, and answer with [`Event::Probed`].
    Probe(ProbeId, Duration),
    CancelProbe,
    /// Keep this for the next boot.
    Save(Checkpoint),
    RemoveSaved,
    ClearKernel,
}

#[derive(Debug)]
pub struct Machine {
    guard: Guard,
    state: State,
    /// The retry annotation, as last seen.
    retry: Option<String>,
    last_probe: ProbeId,
    /// The rules that last got a second trial because their rollback did not help. None get a third.
    tried_twice: Option<Tiers>,
}

impl Machine {
    pub fn new(guard: Guard) -> Self {
        Self { guard, state: State::Open, retry: None, last_probe: ProbeId::default(), tried_twice: None }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// Takes in one event. The commands must be carried out in order, and an install answered before any other event.
    pub fn step(&mut self, event: Event) -> Vec<Command> {
        let probe = self.state.probe().map(|probe| probe.id);
        let state = std::mem::take(&mut self.state);
        let (state, mut commands) = match event {
            Event::Adopted(checkpoint) => with_install(State::restore(checkpoint), self.guard),
            Event::Booted(saved) => {
                let untried = saved.tiers().interfaces().into_iter().cloned().collect();
                let fallback = Some(saved.rules.clone());
                let ordered = OrderedCheckpoint {
                    fallback: saved.ordered.policies.clone(),
                    untried: None,
                    ..saved.ordered
                };
                with_install(State::restore(Checkpoint { fallback, untried, ordered, ..saved }), self.guard)
            }
            Event::Desired(wanted) => {
                if wanted.merged.is_some() {
                    self.retry.clone_from(&wanted.retry);
                }
                with_install(self.on_desired(state, &wanted), self.guard)
            }
            Event::Drifted => with_install(state, self.guard),
            Event::Installed(installed) => self.on_installed(state, installed),
            Event::Probed(id, result) => match state {
                State::Confirming(trial) if probe == Some(id) => self.on_probed(trial, result),
                stale => (stale, Vec::new()),
            },
            // The file goes first, so that a crash in between cannot bring the rules back.
            Event::TearDown => (State::Open, vec![Command::RemoveSaved, Command::ClearKernel]),
        };
        if probe.is_some() && state.probe().is_none() {
            commands.insert(0, Command::CancelProbe);
        }
        self.state = state;
        commands
    }

    fn on_desired(&self, state: State, wanted: &Wanted) -> State {
        let current = state.target().unwrap_or_default();
        let target =
            if self.guard == Guard::On { current.follow(wanted) } else { current.plainly(wanted).into() };
        match state {
            State::Open => State::Confirming(Trial::new(target, Confirmed::default())),
            State::Detached(_) => State::Detached(target),
            State::Confirming(trial) if trial.target.rules == target.rules => {
                let rolled_back_from = trial.rolled_back_from.filter(|_| trial.target == target);
                State::Confirming(Trial { target, rolled_back_from, ..trial })
            }
            State::Confirming(Trial { fallback: confirmed, .. })
            | State::Enforcing(confirmed)
            | State::RolledBack(confirmed, _) => State::heading_for(target, confirmed),
        }
    }

    fn on_installed(&mut self, state: State, installed: Installed) -> (State, Vec<Command>) {
        let Some(target) = state.target() else { return (state, Vec::new()) };
        match (state, installed) {
            // Whoever detaches may be escaping these very rules.
            (_, Installed::Detached) => (State::Detached(target), vec![Command::RemoveSaved]),
            (State::Confirming(trial), Installed::On(filtered)) => self.try_out(trial, filtered),
            (State::Detached(_), Installed::On(filtered)) => {
                self.try_out(Trial::new(target, Confirmed::default()), filtered)
            }
            (State::Enforcing(confirmed) | State::RolledBack(confirmed, _), Installed::On(filtered))
                if !confirmed.untried.is_disjoint(&filtered) =>
            {
                self.try_out(Trial::new(target, confirmed), filtered)
            }
            (state, Installed::On(_)) => {
                let save = state.checkpoint().map(Command::Save);
                (state, save.into_iter().collect())
            }
            // Two versions of the policies can exceed a limit that each keeps to.
            (State::Confirming(Trial { fallback, .. }), Installed::OverLimit)
                if fallback.rules != target.rules =>
            {
                let merged = target.held.merged.map(|it| Rollback { holds: Vec::new(), ..it });
                with_install(State::confirmed(fallback, HeldBack { merged, ..target.held }), self.guard)
            }
            // Nothing is left to go back to. The kernel and the saved rules stay as they are.
            (_, Installed::OverLimit) => (State::Open, Vec::new()),
            (State::Confirming(trial), Installed::Failed) => {
                (State::Confirming(Trial { probe: None, ..trial }), Vec::new())
            }
            (state, Installed::Failed) => (state, Vec::new()),
        }
    }

    /// Starts a probe, unless the one under way began with the same interfaces filtered.
    fn try_out(&mut self, trial: Trial, filtered: BTreeSet<String>) -> (State, Vec<Command>) {
        match &trial.probe {
            Some(probe) if probe.filtered == filtered => (State::Confirming(trial), Vec::new()),
            probe => {
                let failures = probe.as_ref().map_or(0, |probe| probe.failures);
                self.probe(trial, filtered, failures, Duration::ZERO)
            }
        }
    }

    fn probe(
        &mut self,
        trial: Trial,
        filtered: BTreeSet<String>,
        failures: u32,
        delay: Duration,
    ) -> (State, Vec<Command>) {
        self.last_probe.0 += 1;
        let probe = Some(Probe { id: self.last_probe, filtered, failures });
        (State::Confirming(Trial { probe, ..trial }), vec![Command::Probe(self.last_probe, delay)])
    }

    fn on_probed(
        &mut self,
        mut trial: Trial,
        ProbeResult { reached, drops }: ProbeResult,
    ) -> (State, Vec<Command>) {
        let Some(Probe { filtered, failures, .. }) = trial.probe.take() else {
            return (State::Confirming(trial), Vec::new());
        };
        let is_guarded =
            self.guard == Guard::On && matches!(reached, Reached::ApiServerOnly | Reached::NoApiServer);
        let lock_out = drops.iter().find_map(|it| Some((it, trial.fallback.without_drop_of(it, reached)?)));
        match (lock_out.filter(|_| is_guarded), reached) {
            (Some((evidence, fallback)), _) => {
                let target = trial.target.roll_back(&fallback.rules, evidence, self.retry.as_ref());
                let rolled_back_from = Some(trial.rolled_back_from.take().unwrap_or_else(|| trial.into()));
                with_install(
                    State::Confirming(Trial { rolled_back_from, ..Trial::new(target, fallback) }),
                    self.guard,
                )
            }
            (None, Reached::NoApiServer | Reached::Refusal) => {
                self.probe(trial, filtered, failures.saturating_add(1), backoff(failures))
            }
            // A further address that is merely down does not keep the rules from being saved.
            (None, Reached::Everything | Reached::ApiServerOnly) => match trial.rolled_back_from {
                // The rollback did not help at once, so the drop may only have coincided with an outage.
                Some(first) if failures > 0 && self.tried_twice.as_ref() != Some(&first.target.rules) => {
                    self.tried_twice = Some(first.target.rules.clone());
                    with_install(State::Confirming(*first), self.guard)
                }
                _ => {
                    let Target { rules, held } = trial.target;
                    let untried = rules
                        .interfaces()
                        .into_iter()
                        .filter(|name| !filtered.contains(*name))
                        .cloned()
                        .collect();
                    with_install(State::confirmed(Confirmed { rules, untried }, held), self.guard)
                }
            },
        }
    }
}

/// The state, and the command that puts its rules into the kernel.
fn with_install(state: State, guard: Guard) -> (State, Vec<Command>) {
    let may_go_back = guard == Guard::On && matches!(state, State::Confirming(_) | State::Detached(_));
    let retain = if may_go_back { Retain::All } else { Retain::Needed };
    let command = state.checkpoint().map(|checkpoint| Command::Install(checkpoint, retain));
    (state, command.into_iter().collect())
}

fn backoff(failures: u32) -> Duration {
    (Duration::from_millis(250) * 2u32.saturating_pow(failures)).min(LONGEST_BACKOFF)
}

impl Trial {
    fn new(target: Target, fallback: Confirmed) -> Self {
        Self { target, fallback, probe: None, rolled_back_from: None }
    }
}

impl Confirmed {
    /// The fallback that lets a dropped packet pass. `None` if the node has done well without that packet.
    ///
    /// This is the one place that takes confirmed rules away: those of an untried interface, if the API server is silent.
    fn without_drop_of(&self, Evidence { packet, .. }: &Evidence, reached: Reached) -> Option<Self> {
        if !rollback::drops(&self.rules, packet) {
            return Some(self.clone());
        }
        let mut rest = self.clone();
        rest.untried.take(&packet.interface).filter(|_| reached == Reached::NoApiServer)?;
        rest.rules = rest.rules.without_interface(&packet.interface);
        Some(rest)
    }
}

impl State {
    fn confirmed(confirmed: Confirmed, held: HeldBack) -> Self {
        if held == HeldBack::default() {
            Self::Enforcing(confirmed)
        } else {
            Self::RolledBack(confirmed, held)
        }
    }

    /// Only rules that differ from the confirmed ones need a trial.
    fn heading_for(target: Target, confirmed: Confirmed) -> Self {
        if target.rules == confirmed.rules {
            Self::confirmed(confirmed, target.held)
        } else {
            Self::Confirming(Trial::new(target, confirmed))
        }
    }

    fn restore(
        Checkpoint { rules, fallback, rolled_back, untried, holds, retry, ordered }: Checkpoint,
    ) -> Self {
        let (rules, untried) = (Tiers::new(rules, ordered.policies), ordered.untried.unwrap_or(untried));
        let held = HeldBack {
            merged: rolled_back.map(|digest| Rollback { digest, holds, retry }),
            ordered: ordered.held,
        };
        match fallback {
            Some(fallback) => Self::Confirming(Trial::new(
                Target { rules, held },
                Confirmed { rules: Tiers::new(fallback, ordered.fallback), untried },
            )),
            None => Self::confirmed(Confirmed { rules, untried }, held),
        }
    }

    fn checkpoint(&self) -> Option<Checkpoint> {
        let Target { rules, held } = self.target()?;
        let (fallback, untried) = match self {
            Self::Confirming(Trial { fallback, .. }) => {
                (Some(fallback.rules.clone()), fallback.untried.clone())
            }
            Self::Enforcing(confirmed) | Self::RolledBack(confirmed, _) => (None, confirmed.untried.clone()),
            Self::Open | Self::Detached(_) => (Some(Tiers::default()), BTreeSet::new()),
        };
        let ordered = OrderedCheckpoint {
            policies: rules.ordered().clone(),
            fallback: fallback.as_ref().map(|it| it.ordered().clone()).unwrap_or_default(),
            held: held.ordered,
            untried: (!rules.ordered().is_empty()).then(|| untried.clone()),
        };
        // An agent that knows only the merged rules must put them on trial, as they were never tried alone.
        let untried = if ordered.untried.is_some() {
            rules.merged.interfaces.keys().cloned().collect()
        } else {
            untried
        };
        let fallback = fallback.map(|it| it.merged);
        let checkpoint =
            Checkpoint { rules: rules.merged, fallback, untried, ordered, ..Checkpoint::default() };
        Some(match held.merged {
            Some(Rollback { digest, holds, retry }) => {
                Checkpoint { rolled_back: Some(digest), holds, retry, ..checkpoint }
            }
            None => checkpoint,
        })
    }

    /// What the kernel should have.
    pub fn target(&self) -> Option<Target> {
        match self {
            Self::Open => None,
            Self::Confirming(Trial { target, .. }) | Self::Detached(target) => Some(target.clone()),
            Self::Enforcing(confirmed) => Some(confirmed.rules.clone().into()),
            Self::RolledBack(confirmed, held) => {
                Some(Target { rules: confirmed.rules.clone(), held: held.clone() })
            }
        }
    }

    pub fn probing(&self) -> Probing {
        match self.probe() {
            None => Probing::Idle,
            Some(Probe { failures: 0, .. }) => Probing::FirstProbe,
            Some(_) => Probing::Outage,
        }
    }

    fn probe(&self) -> Option<&Probe> {
        let Self::Confirming(trial) = self else { return None };
        trial.probe.as_ref()
    }
}
