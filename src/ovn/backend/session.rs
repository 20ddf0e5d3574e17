//! Drives goals to their outcomes over one connection.
//!
//! A goal is planned against the replica. If the plan is a transaction, it is sent without waiting for earlier
//! ones, and the goal is planned again when the result arrives. So an answer always describes rows that the
//! server has committed. A goal that must wait is answered at once. Each answer says which rows the plan read,
//! so that its caller can be woken when they change.

use std::collections::{HashMap, HashSet, VecDeque};

use super::database::{Database, Error, Event, Servers};
use crate::ovn::api::names::Subject;
use crate::ovn::ovsdb::Rejection;
use crate::ovn::plan::replica::{Changes, Topic};
use crate::ovn::plan::{Goal, Progress, Step, View};

const MAX_IN_FLIGHT: usize = 256;
/// No goal needs more than three transactions. The rest are for conflicts with other writers.
const MAX_TRANSACTIONS: u8 = 8;

/// Why a goal has no outcome. The connection is still good.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the northbound database rejected the change: {0}")]
    Rejected(Rejection),
    #[error("another client keeps changing the same northbound rows")]
    Contended,
}

#[derive(Debug)]
pub enum Output<T> {
    /// For the goal that was submitted with `ticket`. It holds until one of `topics` changes.
    Answer { ticket: T, result: Result<Progress, Failure>, topics: Vec<Topic> },
    /// Rows have changed. Subjects whose goals are under way are left out, as those will be planned again anyway.
    Changed(Changes),
}

struct Job<T> {
    goal: Goal,
    subject: Subject,
    ticket: T,
    transactions: u8,
}

pub struct Session<T> {
    database: Database,
    unplanned: VecDeque<Job<T>>,
    /// Whether the first unplanned job waits for everything in flight to finish.
    is_draining: bool,
    in_flight: HashMap<u64, Job<T>>,
    outputs: VecDeque<Output<T>>,
}

impl<T> Session<T> {
    pub async fn connect(servers: &Servers) -> Result<Self, Error> {
        Ok(Self {
            database: Database::connect(servers).await?,
            unplanned: VecDeque::new(),
            is_draining: false,
            in_flight: HashMap::new(),
            outputs: VecDeque::new(),
        })
    }

    /// An unanswered goal for the same subject, whose caller must have given up, is dropped with its ticket. The
    /// new goal takes its place, and so gets to see what a transaction still in flight has done.
    pub fn submit(&mut self, goal: Goal, ticket: T) {
        let job = Job { subject: goal.subject(), goal, ticket, transactions: 0 };
        match self
            .in_flight
            .values_mut()
            .chain(&mut self.unplanned)
            .find(|older| older.subject == job.subject)
        {
            Some(older) => *older = job,
            None => self.unplanned.push_back(job),
        }
    }

    /// Whether to submit more. Goals are better left with their callers than queued behind a slow server.
    pub fn has_room(&self) -> bool {
        self.unplanned.len() + self.in_flight.len() < MAX_IN_FLIGHT
    }

    /// Every object that has rows, whether or not it still exists.
    pub fn subjects(&self) -> HashSet<Subject> {
        self.database.replica().subjects()
    }

    pub fn view(&self) -> View<'_> {
        View::new(self.database.replica())
    }

    /// Works until there is something to tell. Dropping the future loses nothing; an error ends the session.
    pub async fn next(&mut self) -> Result<Output<T>, Error> {
        loop {
            self.plan();
            if let Some(output) = self.outputs.pop_front() {
                return Ok(output);
            }
            match self.database.next().await? {
                Event::Changed(changes) => return Ok(self.without_jobs(changes)),
                Event::Finished { id, rejection } => self.finish(id, rejection),
            }
        }
    }

    fn plan(&mut self) {
        self.is_draining &= !self.in_flight.is_empty();
        while !self.is_draining
            && let Some(mut job) = self.unplanned.pop_front()
        {
            let view = View::new(self.database.replica());
            let result = match job.goal.plan(&view) {
                Step::Report(progress) => Ok(progress),
                _ if job.transactions == MAX_TRANSACTIONS => Err(Failure::Contended),
                Step::CommitAlone(_) if !self.in_flight.is_empty() => {
                    self.is_draining = true;
                    self.unplanned.push_front(job);
                    break;
                }
                Step::Commit(transaction) | Step::CommitAlone(transaction) => {
                    job.transactions += 1;
                    let id = self.database.transact(transaction, &format!("kubecast: {}", job.subject));
                    self.in_flight.insert(id, job);
                    continue;
                }
            };
            self.outputs.push_back(Output::Answer { ticket: job.ticket, result, topics: view.into_topics() });
        }
    }

    fn finish(&mut self, id: u64, rejection: Option<Rejection>) {
        let Some(job) = self.in_flight.remove(&id) else { return };
        let result = match rejection {
            Some(rejection) if !rejection.is_conflict() || job.transactions == MAX_TRANSACTIONS => {
                let result = Err(Failure::Rejected(rejection));
                self.outputs.push_back(Output::Answer { ticket: job.ticket, result, topics: Vec::new() });
                "rejected"
            }
            conflict => {
                // Ahead of new goals: it is older, and most likely has only to be answered.
                self.unplanned.insert(usize::from(self.is_draining), job);
                conflict.map_or("committed", |_| "conflict")
            }
        };
        metrics::counter!("kubecast_ovn_transactions_total", "result" => result).increment(1);
    }

    fn without_jobs(&self, mut changes: Changes) -> Output<T> {
        for job in self.in_flight.values().chain(&self.unplanned) {
            changes.subjects.remove(&job.subject);
        }
        Output::Changed(changes)
    }
}
