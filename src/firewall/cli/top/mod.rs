//! `kubecast firewall top`: the sources, ports and rules with the most drops.
//!
//! Each node counts for itself and sends one line a period, so a flood does not reach the API server.

mod screen;
mod tally;

use std::{
    collections::{HashSet, VecDeque},
    io::{self, IsTerminal, Write},
    mem,
    num::NonZeroU64,
    ops::ControlFlow,
};

use anyhow::{Result, bail};
use tokio::time::{Instant, Interval, MissedTickBehavior};

use self::{
    screen::{Attendance, Screen},
    tally::{Counts, Tally},
};
use super::{
    Output,
    follower::{Filter, Follower},
    remote::{
        self, Agents, Remote,
        relay::{self, PERIOD},
    },
};
use crate::firewall::{
    agent::{PinDir, feed::Line},
    kernel::{EventFilter, Snapshot},
};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(Debug, clap::Args)]
pub struct Top {
    #[command(flatten)]
    filter: Filter,

    /// How far back to count
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u64).range(2..=600))]
    window: u64,

    /// The most rows in each table
    #[arg(long, value_name = "N", default_value_t = 10)]
    rows: usize,

    /// Stop after this many screens, of which one comes every 2 s
    #[arg(long, value_name = "N")]
    count: Option<NonZeroU64>,

    /// Tables, or one JSON object on a line for each screen
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,

    #[command(flatten)]
    pin_dir: PinDir,

    /// Serve a client on another machine
    #[arg(long, hide = true)]
    relay: bool,

    #[command(flatten)]
    remote: Remote,
}

/// The latest periods, and how many there have been.
#[derive(Default)]
struct History {
    window: VecDeque<Tally>,
    periods: u64,
}

impl Top {
    pub async fn run(self) -> Result<()> {
        match self.remote.agents().await? {
            Some(agents) => self.watch_nodes(agents).await,
            None if self.relay => relay::serve(self.relay()).await,
            None => self.watch_this_node().await,
        }
    }

    async fn watch_this_node(&self) -> Result<()> {
        let (mut sampler, mut history) = (Sampler::start(self).await?, History::default());
        while self.show(&mut history, sampler.next().await?, None)?.is_continue() {}
        Ok(())
    }

    async fn relay(&self) -> Result<()> {
        let mut sampler = Sampler::start(self).await?;
        relay::send(&Tally::default())?;
        loop {
            relay::send(&sampler.next().await?.trimmed())?;
        }
    }

    async fn watch_nodes(&self, agents: Agents) -> Result<()> {
        let mut attendance = Attendance { asked: agents.count(), ..Attendance::default() };
        let mut answers = agents.follow::<Tally>(&self.filter.command("top"));
        let (mut history, mut period, mut answering) = (History::default(), Tally::default(), HashSet::new());
        // Half a period behind the nodes, so that the first screen has their first counts.
        let mut ticks = ticks(PERIOD + PERIOD / 2);
        loop {
            tokio::select! {
                answer = answers.recv() => match answer {
                    Some((node, Ok(tally))) => {
                        period.merge(&tally);
                        period.nodes.add(node.to_string(), tally.rules.total());
                        answering.insert(node);
                    }
                    Some((node, Err(error))) => {
                        // On a terminal, the next screen replaces this.
                        eprintln!("{}", remote::failure(&node, &error));
                        answering.remove(&node);
                        attendance.errors.insert(node, format!("{error:#}"));
                    }
                    None => bail!("no agent is left to follow"),
                },
                _ = ticks.tick() => {
                    attendance.answering = answering.len();
                    if self.show(&mut history, mem::take(&mut period), Some(&attendance))?.is_break() {
                        return Ok(());
                    }
                }
            }
        }
    }

    /// Adds a period, and prints the window that ends with it.
    fn show(
        &self,
        history: &mut History,
        period: Tally,
        attendance: Option<&Attendance>,
    ) -> Result<ControlFlow<()>> {
        history.periods += 1;
        history.window.push_front(period.trimmed());
        history.window.truncate((self.window / PERIOD.as_secs()) as usize);
        let mut sum = Tally::default();
        history.window.iter().for_each(|period| sum.merge(period));
        let screen = Screen::new(&sum, history.window.len() as u64 * PERIOD.as_secs(), self.rows, attendance);
        let text = match self.output {
            Output::Json => serde_json::to_string(&screen)? + "\n",
            Output::Text if io::stdout().is_terminal() => format!("{CLEAR_SCREEN}{screen}"),
            Output::Text => screen.to_string(),
        };
        io::stdout().write_all(text.as_bytes())?;
        let is_last = self.count.is_some_and(|count| history.periods >= count.get());
        Ok(if is_last { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }
}

fn ticks(first: std::time::Duration) -> Interval {
    let mut ticks = tokio::time::interval_at(Instant::now() + first, PERIOD);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    ticks
}

/// Counts this node's drops.
struct Sampler<'a> {
    top: &'a Top,
    follower: Follower,
    ticks: Interval,
    /// The rules' counters at the start of the period.
    counters: Option<Counts>,
}

impl<'a> Sampler<'a> {
    async fn start(top: &'a Top) -> Result<Self> {
        let follower = Follower::connect(&top.filter).await?;
        let mut sampler = Self { top, follower, ticks: ticks(PERIOD), counters: None };
        sampler.counters = sampler.read_counters()?;
        Ok(sampler)
    }

    /// Counters miss nothing, where events are rate-limited. But they cannot be filtered by source or port.
    fn read_counters(&self) -> Result<Option<Counts>> {
        let EventFilter { source: None, port: None, policy } = self.top.filter.events() else {
            return Ok(None);
        };
        Ok(Some(Counts::of_rules(&Snapshot::read(&self.top.pin_dir.pins())?, policy.as_deref())))
    }

    /// The drops up to the end of the period.
    async fn next(&mut self) -> Result<Tally> {
        let mut tally = Tally::default();
        loop {
            tokio::select! {
                line = self.follower.next() => if let Line::Event(event) = line? {
                    tally.count(&event);
                },
                _ = self.ticks.tick() => break,
            }
        }
        let now = self.read_counters()?;
        if let Some((now, earlier)) = now.as_ref().zip(self.counters.as_ref()) {
            tally.rules = now.since(earlier);
        }
        self.counters = now;
        Ok(tally)
    }
}
