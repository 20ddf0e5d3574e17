//! Carries out the state machine's commands on the kernel and the saved rules. All of it may block.

use std::{collections::VecDeque, time::Duration};

use anyhow::Result;

use super::{
    desired::{Desired, Kept},
    feed::Publisher,
    machine::{Command, Event, Guard, Installed, Machine, ProbeId, ProbeResult, Probing, Reached, State},
    report::{self, CurrentRules, Notice, Report},
    saved::{SavedCheckpoint, SavedRules},
    watchlist::Watchlist,
};
use crate::firewall::{
    api::Enforcement,
    kernel::{Datapath, Retain, Settings, SyncError, Synced},
    wire::Checkpoint,
};

/// The most drop events passed on before other work gets a turn.
const EVENT_BATCH: usize = 256;

/// What the map owner is to do about probes.
pub enum ProbeOrder {
    Start(ProbeId, Duration),
    Cancel,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ring {
    Empty,
    HasMore,
}

pub struct Executor {
    pub datapath: Datapath,
    machine: Machine,
    saved: SavedCheckpoint,
    events: Publisher,
    /// Whether an earlier agent left filters, and they have not been removed.
    adopted_filters: bool,
    /// The result of the last install.
    synced: Option<Synced>,
    /// Why the NodeState's rules were not taken on.
    refusal: Option<String>,
    kept: Option<Kept>,
    watchlist: Watchlist,
    /// Why the kernel does not accept the programs.
    load_error: Option<String>,
    /// The last trouble in the log.
    logged: Option<String>,
    /// The last report in the log.
    reported: Option<Enforcement>,
    notices: Vec<Notice>,
    /// The latest one that the map owner has yet to see.
    pub probe_order: Option<ProbeOrder>,
}

impl Executor {
    pub fn new(settings: Settings, guard: Guard, file: SavedRules, events: Publisher) -> Self {
        Self {
            saved: SavedCheckpoint::new(file, settings.node.clone()),
            datapath: Datapath::new(settings),
            machine: Machine::new(guard),
            events,
            adopted_filters: false,
            synced: None,
            refusal: None,
            kept: None,
            watchlist: Watchlist::default(),
            load_error: None,
            logged: None,
            reported: None,
            notices: Vec::new(),
            probe_order: None,
        }
    }

    /// Enforces what is pinned, or what is saved if the kernel is empty.
    pub fn start(&mut self) {
        let adopted = self.datapath.adopt();
        let pinned = self.datapath.pinned_state().unwrap_or_else(|error| {
            tracing::warn!("the kernel stays as it is until the NodeState has been read: {error:#}");
            None
        });
        self.adopted_filters = adopted.is_filtering;
        let saved = self.saved.load();
        let event = match (pinned, saved) {
            (Some(pinned), _) => Some(Event::Adopted(pinned)),
            (None, Some(saved)) if !adopted.is_filtering => Some(Event::Booted(saved)),
            // Filters with other rules may be newer than the saved ones.
            (None, saved) => saved.filter(|it| Some(it.rules.digest()) == adopted.digest).map(Event::Adopted),
        };
        if let Some(event) = event {
            self.run(event);
        }
        self.check_programs();
    }

    pub fn enforce(&mut self, mut desired: Desired) {
        let current = self.machine.state().target().map(|target| target.rules).unwrap_or_default();
        self.kept = desired.keep_refused_policies(&current);
        let refusal = desired.would_lose_from(&current);
        let refusal = refusal.or_else(|| self.datapath.want(&desired.rules).err().map(|it| it.to_string()));
        self.refusal = refusal.map(|why| format!("the rules were refused, and the earlier ones stay: {why}"));
        match self.refusal {
            Some(_) => self.run(Event::Drifted),
            None => self.run(Event::Desired { rules: desired.rules, retry: desired.retry }),
        }
    }

    /// Looks at the devices and pins again, and retries whatever failed.
    pub fn resync(&mut self) {
        self.run(Event::Drifted);
        if self.load_error.is_some() {
            self.check_programs();
        }
    }

    pub fn tear_down(&mut self) -> Result<()> {
        self.refusal = None;
        self.kept = None;
        self.try_run(Event::TearDown)
    }

    pub fn watch(&mut self, watchlist: Watchlist) {
        if let Err(error) = self.datapath.watch(&watchlist.packets()) {
            tracing::warn!("the lock-out guard is blind: {error:#}");
        }
        self.watchlist = watchlist;
    }

    pub fn probed(&mut self, id: ProbeId, reached: Reached) {
        tracing::debug!("a probe reached {reached:?}");
        let drops = self.datapath.watched_drops().and_then(|drops| self.watchlist.evidence(drops, reached));
        let drops = drops.unwrap_or_else(|error| {
            tracing::warn!("the lock-out guard is blind: {error:#}");
            Vec::new()
        });
        let before = self.state().probing();
        self.run(Event::Probed(id, ProbeResult { reached, drops }));
        if (before, self.state().probing()) == (Probing::FirstProbe, Probing::Outage) {
            tracing::warn!("the API server does not answer, and not because of the new rules, which stay");
        }
    }

    fn run(&mut self, event: Event) {
        if let Err(error) = self.try_run(event) {
            tracing::warn!("{error:#}");
        }
    }

    fn try_run(&mut self, event: Event) -> Result<()> {
        let had_rules = self.has_rules_in_force();
        let mut commands = VecDeque::from(self.machine.step(event));
        while let Some(command) = commands.pop_front() {
            match command {
                Command::Install(checkpoint, retain) => {
                    let installed = self.install(&checkpoint, retain);
                    commands.extend(self.machine.step(Event::Installed(installed)));
                }
                Command::Probe(id, delay) => self.order_probe(ProbeOrder::Start(id, delay)),
                Command::CancelProbe => self.order_probe(ProbeOrder::Cancel),
                Command::Save(checkpoint) => self.saved.save(checkpoint),
                Command::RemoveSaved => self.saved.remove(),
                Command::ClearKernel => {
                    self.pass_on_events();
                    self.datapath.tear_down()?;
                    self.adopted_filters = false;
                    self.synced = None;
                    self.reported = None;
                }
            }
        }
        let has_failed = self.synced.as_ref().is_some_and(|it| it.error.is_some());
        if had_rules && !self.has_rules_in_force() && !has_failed {
            let note = "the last rules have left this node, which is now open".to_owned();
            tracing::info!("{note}");
            self.notices.push(Notice { reason: "RulesRemoved", note });
        }
        Ok(())
    }

    fn install(&mut self, checkpoint: &Checkpoint, retain: Retain) -> Installed {
        if let Err(refusal) = self.datapath.want(&checkpoint.rules) {
            self.warn_once(format!("the rules were refused: {refusal}"));
            return Installed::OverLimit;
        }
        // Events are put into words with the rules in the kernel, so those that wait go first.
        self.pass_on_events();
        self.datapath.set_rolled_back(checkpoint.rolled_back.is_some());
        let synced = self.synced.insert(self.datapath.sync(checkpoint, retain));
        if synced.detached {
            Installed::Detached
        } else if self.datapath.is_in_force() {
            Installed::On(
                synced.interfaces.iter().filter(|it| it.enforced).map(|it| it.name.clone()).collect(),
            )
        } else {
            Installed::Failed
        }
    }

    fn order_probe(&mut self, order: ProbeOrder) {
        self.watch(Watchlist::default());
        self.probe_order = Some(order);
    }

    fn check_programs(&mut self) {
        self.load_error = self.datapath.check_programs().err().map(|error| format!("{error:#}"));
        if let Some(error) = self.load_error.clone() {
            self.warn_once(error);
        }
    }

    fn warn_once(&mut self, trouble: String) {
        if self.logged.as_ref() != Some(&trouble) {
            tracing::warn!("{trouble}");
            self.logged = Some(trouble);
        }
    }

    fn has_rules_in_force(&self) -> bool {
        self.synced
            .as_ref()
            .map_or(self.adopted_filters, |it| it.digest.is_some() && !it.interfaces.is_empty())
    }

    /// Why this agent can enforce nothing.
    pub fn load_error(&self) -> Option<String> {
        match self.synced.as_ref().and_then(|synced| synced.error.as_ref()) {
            Some(error @ SyncError::Load(_)) => Some(error.to_string()),
            Some(error @ SyncError::Install(_)) if !self.datapath.is_in_force() => Some(error.to_string()),
            _ => self.load_error.clone(),
        }
    }

    pub fn current_rules(&self) -> CurrentRules {
        match self.machine.state().target() {
            Some(target) => CurrentRules::Known(target.rules),
            None if self.adopted_filters => CurrentRules::Unknown,
            None => CurrentRules::None,
        }
    }

    pub fn state(&self) -> &State {
        self.machine.state()
    }

    /// What the kernel enforces. It logs any news. `None` while the first probe of a trial is under way, so that rules
    /// which are about to be rolled back are never called enforced.
    pub fn enforcement(&mut self) -> Option<Enforcement> {
        if self.machine.state().probing() == Probing::FirstProbe {
            return None;
        }
        let rollback = self.machine.state().target().and_then(|target| target.rollback);
        let enforcement =
            report::enforcement(self.synced.as_ref(), self.refusal.as_deref(), rollback, self.kept.as_ref());
        if self.reported.as_ref() != Some(&enforcement) && (self.synced.is_some() || self.refusal.is_some()) {
            let Enforcement { digest, summary, .. } = &enforcement;
            tracing::info!(digest, "{}", summary.as_deref().unwrap_or_default());
            match enforcement.trouble() {
                Some(trouble) => self.warn_once(trouble),
                None => self.logged = None,
            }
            self.reported = Some(enforcement.clone());
        }
        Some(enforcement)
    }

    pub fn report(&mut self) -> Report {
        self.notices.extend(self.saved.take_warning().map(|note| Notice { reason: "SavedRules", note }));
        Report { enforcement: self.enforcement(), notices: std::mem::take(&mut self.notices) }
    }

    /// Passes on a batch of drop events. This does not block.
    pub fn pass_on_events(&mut self) -> Ring {
        for _ in 0..EVENT_BATCH {
            let Some(event) = self.datapath.next_event() else { return Ring::Empty };
            self.events.publish(event);
        }
        Ring::HasMore
    }
}
