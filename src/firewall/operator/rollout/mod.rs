//! Decides how far a generation may go. All that it remembers is in the policy's status, so a new operator goes on
//! where the last one stopped.

use std::time::Duration;

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};

use crate::firewall::{
    api::{Place, RolloutState, RolloutStatus},
    model::{Rollout, Version},
};
use crate::support::quote::name_some;

/// A node that the new or the stable generation selects.
#[derive(Clone, Debug)]
pub struct Member<'a> {
    pub place: &'a Place,
    pub created: Option<Timestamp>,
    pub unready_since: Option<Timestamp>,
    pub standing: Standing,
}

/// What a node has made of the new generation.
#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    Done,
    Waiting,
    Failed(String),
}

impl Member<'_> {
    /// A node that was down already, or is still joining, says nothing about the change.
    fn is_skipped(&self, start: Timestamp) -> bool {
        self.unready_since.is_some_and(|since| since <= start || self.created.is_some_and(|at| at >= start))
    }

    fn failure(&self) -> Option<&str> {
        match &self.standing {
            Standing::Failed(why) => Some(why),
            _ => self.unready_since.map(|_| "it turned NotReady"),
        }
    }
}

#[derive(Debug)]
pub struct Plan {
    pub status: RolloutStatus,
    /// What it waits for, or why it was halted.
    pub message: String,
    /// What is left of a pause.
    pub wait: Option<Duration>,
}

/// Takes the rollout of `version` as far as it can go now. `members` are in order of place.
pub fn plan(
    rollout: &Rollout,
    version: &Version,
    last: Option<&RolloutStatus>,
    members: &[Member],
    now: Timestamp,
) -> Plan {
    let goes_on = |last: &&RolloutStatus| {
        last.generation == version.generation && (version.retry.is_none() || last.retry == version.retry)
    };
    let mut status = last.filter(goes_on).cloned().unwrap_or_else(|| start(version, now));
    if status.state != RolloutState::Progressing {
        return Plan { message: status.message.clone().unwrap_or_default(), status, wait: None };
    }
    let (skipped, members): (Vec<_>, Vec<_>) =
        members.iter().partition(|it| it.is_skipped(status.start_time.0));
    let last_step = rollout.step_for_all();
    // Going on would hand the generation to all of them at once, untried.
    if members.is_empty() && !skipped.is_empty() && status.step < last_step {
        status.through.get_or_insert(Place::BEFORE_ALL);
        let message = format!("step {} of {last_step}: waiting for a node to be Ready", status.step);
        return Plan { status, message, wait: None };
    }
    loop {
        // If nodes of this step have left, others take their place, so that no step passes untried.
        let nth =
            members[..rollout.reach(status.step as usize, members.len())].last().map(|it| it.place.clone());
        if status.step >= last_step {
            status.through = None;
        } else if nth > status.through {
            status.through = nth;
            status.pause_time = None;
        }
        let has_turn = |member: &&Member| status.through.as_ref().is_none_or(|last| member.place <= last);
        let reached = &members[..members.partition_point(has_turn)];
        let step = format!("step {} of {last_step}", status.step);

        if let Some(why) = reached.iter().find_map(|member| member.failure()) {
            let failed = reached.iter().filter(|member| member.failure() == Some(why));
            let message =
                format!("halted at {step} by {}: {why}", name_some(failed.map(|it| &*it.place.node)));
            status.state = RolloutState::Halted;
            status.message = Some(message.clone());
            return Plan { status, message, wait: None };
        }
        let waiting: Vec<_> = reached.iter().filter(|member| member.standing == Standing::Waiting).collect();
        if !waiting.is_empty() {
            let message =
                format!("{step}: waiting for {}", name_some(waiting.iter().map(|it| &*it.place.node)));
            return Plan { status, message, wait: None };
        }
        if status.step >= last_step {
            status.state = RolloutState::Complete;
            return Plan { status, message: String::new(), wait: None };
        }
        if !reached.is_empty() && !rollout.pause.is_zero() {
            // One that began in the future was timed by a wrong clock, and would last until then.
            status.pause_time.take_if(|since| *since > next_second(now));
            // A pause that has begun is not begun again, or a set that is edited often would never let it end.
            let since = status.pause_time.get_or_insert_with(|| next_second(now)).0;
            let until = since.saturating_add(rollout.pause).unwrap_or(Timestamp::MAX);
            if now < until {
                let wait = Some(until.duration_since(now).unsigned_abs());
                return Plan { status, message: format!("{step}: pausing until {until}"), wait };
            }
        }
        let adds_nodes = |step: &u32| rollout.reach(*step as usize, members.len()) > reached.len();
        status.step = (status.step + 1..last_step).find(adds_nodes).unwrap_or(last_step);
        status.pause_time = None;
    }
}

fn start(version: &Version, now: Timestamp) -> RolloutStatus {
    RolloutStatus {
        generation: version.generation,
        state: RolloutState::Progressing,
        step: 1,
        through: None,
        start_time: Time(Timestamp::from_second(now.as_second()).unwrap_or(now)),
        pause_time: None,
        message: None,
        retry: version.retry.clone(),
    }
}

/// A status keeps whole seconds, and rounding down would cut a pause short.
fn next_second(now: Timestamp) -> Time {
    Time(Timestamp::from_second(now.as_second() + i64::from(now.subsec_nanosecond() > 0)).unwrap_or(now))
}

#[cfg(test)]
mod tests;
