//! Carries out the state machine's commands on the kernel and the saved rules. All of it may block.

use std::{collections::VecDeque, time::Duration};

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;

use super::{
    desired::{Desired, Kept},
    feed::Publisher,
    machine::{Command, Event, Guard, Installed, Machine, ProbeId, ProbeResult, Probing, Reached, State},
    plan::{Merged, Offer, Planner},
    report::{self, CurrentRules, Notice, PolicyReport, Report},
    rollback::{Target, Wanted},
    saved::{SavedCheckpoint, SavedRules},
    watchlist::Watchlist,
};
use crate::firewall::{
    api::{Enforcement, ReportSpec},
    kernel::{Datapath, LinkNews, Retain, Settings, SyncError, Synced},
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

/// Why the planner is asked.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    /// The NodeState has gone, so even filters that an earlier agent left may have to.
    Removal,
    Other,
}

pub struct Executor {
    pub datapath: Datapath,
    machine: Machine,
    planner: Planner,
    saved: SavedCheckpoint,
    events: Publisher,
    /// Whether an earlier agent left filters, and they have not been removed.
    adopted_filters: bool,
    /// Whether a teardown has failed, and is to be tried again.
    is_clearing: bool,
    /// The result of the last install.
    synced: Option<Synced>,
    /// Why the NodeState's rules cannot be taken at their word.
    refusal: Option<String>,
    kept: Option<Kept>,
    watchlist: Watchlist,
    /// Why the kernel does not accept the programs.
    load_error: Option<String>,
    /// The last trouble in the log.
    logged: Option<String>,
    /// The last report in the log.
    reported: Option<Enforcement>,
    reported_policies: ReportSpec,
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
            planner: Planner::default(),
            events,
            adopted_filters: false,
            is_clearing: false,
            synced: None,
            refusal: None,
            kept: None,
            watchlist: Watchlist::default(),
            load_error: None,
            logged: None,
            reported: None,
            reported_policies: ReportSpec::default(),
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
            (None, Some(mut saved)) if !adopted.is_filtering => {
                saved.ordered.policies = Planner::without_expired(&saved.ordered.policies);
                Some(Event::Booted(saved))
            }
            // Filters with other rules may be newer than the saved ones.
            (None, saved) => saved.filter(|it| adopted.has(&it.tiers())).map(Event::Adopted),
        };
        if let Some(event) = event {
            self.run(event);
            if self.has_policies() {
                self.converge();
            }
        }
        self.check_programs();
    }

    pub fn enforce(&mut self, desired: Desired) {
        self.take(desired);
        self.converge();
    }

    /// `desired` is the NodeState as it is at the start, which counts only until its own reconciler has spoken.
    pub fn offer(&mut self, offer: Offer, desired: Option<Desired>) -> Result<()> {
        if let Some(desired) = desired.filter(|_| matches!(self.planner.merged, Merged::Unknown)) {
            self.take(desired);
        }
        let is_news = self.has_policies()
            || self.is_clearing
            || !offer.policies.is_empty()
            || !self.planner.problems.is_empty();
        self.planner.offer = Some(offer);
        if is_news { self.try_converge(Cause::Other) } else { Ok(()) }
    }

    fn take(&mut self, mut desired: Desired) {
        let current = self.machine.state().target().map(|target| target.rules.merged).unwrap_or_default();
        self.kept = desired.keep_refused_policies(&current);
        self.refusal = desired.would_lose_from(&current);
        self.planner.merged = match self.refusal {
            Some(_) => Merged::Unknown,
            None => Merged::Rules { rules: desired.rules, retry: desired.retry },
        };
    }

    /// Looks at the devices and pins again, and retries whatever failed.
    pub fn resync(&mut self) {
        self.converge();
        if self.load_error.is_some() {
            self.check_programs();
        }
    }

    /// Removes the NodeState's rules, and with no ordered policies the whole firewall.
    pub fn tear_down(&mut self) -> Result<()> {
        self.refusal = None;
        self.kept = None;
        self.planner.merged = Merged::Absent;
        self.try_converge(Cause::Removal)
    }

    /// Whether this news calls for a resync. It does not block.
    pub fn hear(&mut self, news: &LinkNews) -> bool {
        let planner_cares = self.planner.hear(news, self.machine.state().target().as_ref());
        let datapath_cares = self.datapath.is_outdated_by(news);
        planner_cares || datapath_cares
    }

    /// Whether a rule has expired, or the pins have changed, since the last sync. It does not block.
    pub fn is_stale(&self) -> bool {
        self.planner.next_expiry.is_some_and(|at| at <= Timestamp::now())
            || (*self.state() != State::Open && self.datapath.has_drifted())
    }

    fn converge(&mut self) {
        if let Err(error) = self.try_converge(Cause::Other) {
            self.warn_once(format!("{error:#}"));
        }
    }

    /// Takes the machine to what the planner wants now.
    fn try_converge(&mut self, cause: Cause) -> Result<()> {
        let current = self.machine.state().target().unwrap_or_default();
        // Compiling is the only way to find out, and the datapath keeps the result for the install.
        let fits = |rules: &_| self.datapath.want(rules).map_err(|it| it.to_string());
        let wanted = self.planner.plan(&current, fits).context("cannot list the interfaces")?;
        self.try_run(self.event_for(wanted, &current, cause))
    }

    /// With no ordered policy left, the NodeState decides whether the node is opened.
    fn event_for(&self, wanted: Wanted, current: &Target, cause: Cause) -> Event {
        if !wanted.policies.is_empty() {
            return Event::Desired(wanted);
        }
        let has_only_policies = self.has_policies()
            && current.rules.merged.interfaces.is_empty()
            && current.held.merged.is_none();
        match self.planner.merged {
            Merged::Absent | Merged::Unknown if self.is_clearing => Event::TearDown,
            Merged::Unknown if has_only_policies => Event::TearDown,
            Merged::Absent if cause == Cause::Removal || *self.state() != State::Open => Event::TearDown,
            // An earlier agent's filters stay until the NodeState's own reconciler has ruled on them.
            Merged::Absent => Event::Drifted,
            // Nothing new is known, so the kernel keeps what it has.
            _ if wanted.merged.is_none() && !self.has_policies() => Event::Drifted,
            _ => Event::Desired(wanted),
        }
    }

    /// Whether any ordered policy is in force or held back.
    fn has_policies(&self) -> bool {
        self.machine
            .state()
            .target()
            .is_some_and(|it| !it.rules.ordered().is_empty() || !it.held.ordered.is_empty())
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
        let rollback = |state: &State| state.target()?.held.merged;
        let (before, earlier) = (self.state().probing(), rollback(self.state()));
        self.run(Event::Probed(id, ProbeResult { reached, drops }));
        // At once, since new rules may come before any report does.
        if let Some(rollback) = rollback(self.state()).filter(|it| Some(it) != earlier.as_ref()) {
            self.warn_once(rollback.to_string());
        }
        // A rollback can bring back a version whose rules have expired since.
        if self.machine.state().target().is_some_and(|it| !it.held.ordered.is_empty()) {
            self.converge();
        }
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
                    self.is_clearing = true;
                    self.datapath.tear_down()?;
                    self.is_clearing = false;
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
        if let Err(refusal) = self.datapath.want(&checkpoint.tiers()) {
            self.warn_once(format!("the rules were refused: {refusal}"));
            return Installed::OverLimit;
        }
        self.is_clearing = false;
        // Events are put into words with the rules in the kernel, so those that wait go first.
        self.pass_on_events();
        self.datapath
            .set_rolled_back(checkpoint.rolled_back.is_some() || !checkpoint.ordered.held.is_empty());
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
            Some(target) if self.has_policies() && target.rules.merged.interfaces.is_empty() => {
                CurrentRules::None
            }
            Some(target) => CurrentRules::Known(target.rules.merged),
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
        let target = self.machine.state().target().unwrap_or_default();
        let is_of_interest = !self.has_policies() || !target.rules.merged.interfaces.is_empty();
        let refusal = self.refusal.as_ref().or(self.planner.refusal.as_ref());
        let refusal = refusal.map(|why| format!("the rules were refused, and the earlier ones stay: {why}"));
        let enforcement =
            report::enforcement(self.synced.as_ref(), refusal.as_deref(), target, self.kept.as_ref());
        if self.reported.as_ref() != Some(&enforcement)
            && is_of_interest
            && (self.synced.is_some() || refusal.is_some())
        {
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

    /// The same for the ordered policies.
    pub fn policy_enforcement(&mut self) -> Option<ReportSpec> {
        let target = self.machine.state().target().unwrap_or_default();
        let mut spec = report::policies(
            self.synced.as_ref(),
            self.datapath.is_in_force(),
            &target,
            &self.planner.problems,
        );
        if matches!(self.planner.merged, Merged::Absent) {
            spec.problems.extend(report::held_removals(&target));
        }
        let spec = Some(spec).filter(|_| self.machine.state().probing() != Probing::FirstProbe)?;
        if self.reported_policies != spec && self.has_policies() {
            tracing::info!("enforcing {}", spec.summary);
        }
        self.reported_policies.clone_from(&spec);
        Some(spec)
    }

    pub fn report(&mut self) -> Report {
        Report { enforcement: self.enforcement(), notices: self.take_notices() }
    }

    /// Notices go to the NodeState if there is one.
    pub fn policy_report(&mut self) -> PolicyReport {
        let spec = self.policy_enforcement();
        let is_theirs = spec.is_some() && matches!(self.planner.merged, Merged::Absent);
        let target = self.machine.state().target().unwrap_or_default();
        let lists = target.rules.ordered().iter().flat_map(|it| &it.policy.lists).cloned().collect();
        PolicyReport { spec, lists, notices: if is_theirs { self.take_notices() } else { Vec::new() } }
    }

    fn take_notices(&mut self) -> Vec<Notice> {
        self.notices.extend(self.saved.take_warning().map(|note| Notice { reason: "SavedRules", note }));
        std::mem::take(&mut self.notices)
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
