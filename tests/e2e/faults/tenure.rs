//! Checks each run in the replicas' logs against the Lease writes that the proxies saw succeed.
//!
//! A replica counts its deadline from before it sends a renewal. This counts from the renewal's arrival, which is
//! later, so a slow machine cannot fail a correct replica.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use k8s_openapi::jiff::Timestamp;
use kubecast_actors::testing::Request;

use super::{api::text, clock, model::leases::LEASES, stage::LEASE_SECONDS};

const TENURE: Duration = Duration::from_millis(LEASE_SECONDS * 1000 * 2 / 3);

/// For each Lease, the replica that each write left as its holder.
#[derive(Default)]
pub struct Tenures(BTreeMap<String, BTreeMap<SystemTime, Option<usize>>>);

impl Tenures {
    pub fn note_request(&mut self, replica: usize, request: &Request) {
        if request.body["kind"] == "Lease" && matches!(request.code, Some(200 | 201)) {
            let is_claim = !text(&request.body["spec"]["holderIdentity"]).is_empty();
            let lease = text(&request.body["metadata"]["name"]).to_owned();
            self.0.entry(lease).or_default().insert(request.at, is_claim.then_some(replica));
        }
    }

    pub fn holder(&self, lease: &str) -> Option<usize> {
        *self.0.get(lease)?.last_key_value()?.1
    }

    /// How many times a Lease went from one replica to the other.
    pub fn handovers(&self) -> usize {
        let changes = |writes: &BTreeMap<_, Option<usize>>| {
            Vec::from_iter(writes.values().flatten()).windows(2).filter(|pair| pair[0] != pair[1]).count()
        };
        self.0.values().map(changes).sum()
    }

    fn first_write(&self) -> Option<SystemTime> {
        self.0.values().find_map(|writes| writes.keys().next().copied())
    }

    /// Returns the Lease of each run in a replica's log, or the first run that it had no right to start.
    pub fn audit(&self, replica: usize, log: &str) -> Result<Vec<String>, String> {
        let check = |line: &str| {
            let (lease, began) = run_in(line).unwrap_or_else(|| panic!("cannot read this run: {line}"));
            let began = clock::corrected(began, self.first_write().unwrap_or(began));
            match self.0.get(&lease).and_then(|writes| writes.range(..=began).next_back()) {
                Some((renewed, holder)) if *holder == Some(replica) => {
                    match began.duration_since(*renewed + TENURE) {
                        Ok(late) => Err(format!("{late:?} past the deadline of {lease}: {line}")),
                        Err(_) => Ok(lease),
                    }
                }
                _ => Err(format!("without {lease}: {line}")),
            }
        };
        // Every replica serves agents.
        let needs_a_lease =
            |line: &&str| line.contains(": running shard=") && !line.contains("\"ovn-agents\"");
        log.lines().filter(needs_a_lease).map(check).collect()
    }
}

fn run_in(line: &str) -> Option<(String, SystemTime)> {
    let field = |name| line.split_once(name)?.1.split(['"', ' ']).next();
    let controller = field("controller=\"")?;
    let group = LEASES.iter().find(|lease| lease.controllers.iter().any(|it| controller.starts_with(it)))?;
    let began = field("began=")?.parse::<Timestamp>().ok()?.into();
    Some((group.shard(field("shard=")?.parse().ok()?), began))
}

#[test]
fn a_run_needs_the_latest_claim_and_a_recent_one() {
    let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
    let writes = [(at(10), Some(0)), (at(20), Some(0)), (at(21), None), (at(30), Some(0)), (at(31), Some(1))];
    let tenures = Tenures([("ovn".into(), writes.into())].into());
    let allows = |second: &u8| {
        let line = format!(
            r#"reconcile{{controller="ovn-pods"}}: running shard=0 began=1970-01-01T00:00:{second:02}Z"#
        );
        tenures.audit(0, &line).is_ok()
    };
    assert_eq!(Vec::from_iter((0..40).filter(allows)), [10, 11, 12, 13, 20, 30]);
}
