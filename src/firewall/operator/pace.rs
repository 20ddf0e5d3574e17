//! When a policy's nodes may next be counted.
//!
//! A count reads every NodeState, and every NodeState's change asks for a count of every policy. Unchecked, a rollout
//! to many nodes would spend more on counting than on rolling out.

use std::time::{Duration, Instant};

use crate::firewall::wire::provenance::PolicyRecord;

const REST_PER_NODE: Duration = Duration::from_millis(1);
/// An edit gets this long to reach the nodes before its status competes with it for the API server.
const HEAD_START: Duration = Duration::from_millis(25);

#[derive(Default)]
pub struct Pace {
    version: Option<PolicyRecord>,
    rests_until: Option<Instant>,
}

impl Pace {
    /// How long this version of the policy must still wait, if at all.
    pub fn wait(&mut self, version: &PolicyRecord, now: Instant) -> Option<Duration> {
        let resting = self.rests_until.filter(|until| *until > now);
        self.rests_until = match self.version.replace(version.clone()) {
            Some(before) if before == *version => resting,
            Some(before) if before.audit == version.audit => {
                resting.into_iter().chain([now + HEAD_START]).min()
            }
            // A change of mode starts no generation, so nothing would show that the status is out of date.
            _ => None,
        };
        self.rests_until.map(|until| until - now)
    }

    pub fn counted(&mut self, nodes: usize, now: Instant) {
        self.rests_until = Some(now + REST_PER_NODE.mul_f64(nodes as f64));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_rests_by_the_size_of_the_cluster_unless_the_policy_changes() {
        let (mut pace, start) = (Pace::default(), Instant::now());
        let wait = |pace: &mut Pace, generation, audit, at| {
            let version = PolicyRecord { generation, audit, ..PolicyRecord::default() };
            pace.wait(&version, start + Duration::from_millis(at)).map(|wait| wait.as_millis())
        };
        assert_eq!(wait(&mut pace, 1, false, 0), None);
        pace.counted(1000, start);
        assert_eq!(wait(&mut pace, 1, false, 400), Some(600));
        assert_eq!(wait(&mut pace, 2, false, 400), Some(25));
        assert_eq!(wait(&mut pace, 3, false, 410), Some(15));
        assert_eq!(wait(&mut pace, 3, false, 425), None);
        pace.counted(1000, start);
        assert_eq!(wait(&mut pace, 3, true, 500), None);
    }
}
