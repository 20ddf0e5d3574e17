//! A rack's discovery Job, and when to start one.

use std::time::{Duration, Instant};

use k8s_openapi::{api::batch::v1::Job, jiff::Timestamp};
use serde_json::json;

use super::Settings;
use crate::bgp::api::{RACK_LABEL, labels, rack::Rack};

pub const COMPONENT: &str = "DiscoveryJob";
pub const DEADLINE: Duration = Duration::from_mins(10);

pub fn job(settings: &Settings, rack: &Rack) -> serde_json::Result<Job> {
    let Settings { namespace, topology_label, .. } = settings;
    let mut labels = labels(COMPONENT);
    labels.insert(RACK_LABEL.to_owned(), rack.to_string());
    let mut arguments =
        ["bgp", "discover", "--node-topology-label", topology_label].map(String::from).to_vec();
    arguments.extend(["--node-topology-value", rack.value(), "--namespace", namespace].map(String::from));
    arguments.extend(settings.probe_arguments.clone());
    let container = json!({
        "name": "discover",
        "image": settings.image,
        "args": arguments,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"memory": "128Mi"}},
        "securityContext": {
            // A container that is not root does not get its added capabilities.
            "runAsUser": 0,
            "capabilities": {"drop": ["ALL"], "add": ["NET_RAW"]},
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    });
    serde_json::from_value(json!({
        "metadata": {"name": rack.job_name(), "namespace": namespace, "labels": labels},
        "spec": {
            "activeDeadlineSeconds": DEADLINE.as_secs(),
            "ttlSecondsAfterFinished": 60,
            "template": {
                "metadata": {"labels": labels},
                "spec": {
                    "hostNetwork": true,
                    "restartPolicy": "Never",
                    "serviceAccountName": settings.service_account,
                    "nodeSelector": {topology_label: rack.value()},
                    // A node without peers is usually not ready either.
                    "tolerations": [{"operator": "Exists"}],
                    "containers": [container],
                },
            },
        },
    }))
}

#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    Running,
    Succeeded,
    Failed(String),
    /// It selects nodes by another label key, or is stuck and has no deadline to end it.
    Obsolete,
}

impl Phase {
    pub fn of(job: &Job, topology_label: &str, now: Timestamp) -> Self {
        let conditions = job.status.iter().flat_map(|status| status.conditions.iter().flatten());
        for condition in conditions.filter(|condition| condition.status == "True") {
            match condition.type_.as_str() {
                "Complete" => return Self::Succeeded,
                "Failed" => {
                    let cause = condition.message.as_deref().or(condition.reason.as_deref());
                    return Self::Failed(cause.unwrap_or("no reason given").to_owned());
                }
                _ => {}
            }
        }
        let spec = job.spec.as_ref();
        let placement = spec.and_then(|spec| spec.template.spec.as_ref()?.node_selector.as_ref());
        let is_placed = placement.is_some_and(|labels| labels.contains_key(topology_label));
        let is_stuck = spec.is_some_and(|spec| spec.active_deadline_seconds.is_none())
            && job.metadata.creation_timestamp.as_ref().is_some_and(|created| created.0 < now - DEADLINE);
        if is_placed && !is_stuck { Self::Running } else { Self::Obsolete }
    }
}

/// What we have seen of an unfinalized rack's latest Job. If this is lost, the next Job only starts early.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Attempt {
    #[default]
    None,
    Started,
    Ended(Instant),
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Wait(Duration),
    /// Start a Job, in place of the one that is there.
    Launch,
}

impl Attempt {
    /// Takes in the rack's Job as it is now. Only a Job that we saw end delays the next: one that somebody
    /// deleted, or that ended before this LabelDiscovery existed, is replaced at once.
    pub fn advance(&mut self, phase: Option<&Phase>, interval: Duration, now: Instant) -> Step {
        match (phase, *self) {
            (Some(Phase::Running), _) => {
                *self = Self::Started;
                Step::Wait(DEADLINE)
            }
            (Some(Phase::Succeeded | Phase::Failed(_)), Self::Started) => {
                *self = Self::Ended(now);
                Step::Wait(interval)
            }
            (_, Self::Ended(at)) if now < at + interval => Step::Wait(at + interval - now),
            _ => Step::Launch,
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;

    const INTERVAL: Duration = Duration::from_mins(3);

    #[test]
    fn a_job_that_ended_is_followed_by_another_after_the_interval_even_if_it_expires_sooner() {
        for ending in [Phase::Succeeded, Phase::Failed("late".into())] {
            let (mut attempt, start) = (Attempt::Started, Instant::now());
            let mut at =
                |minutes, phase| attempt.advance(phase, INTERVAL, start + Duration::from_mins(minutes));
            assert_eq!(at(0, Some(&ending)), Step::Wait(INTERVAL));
            assert_eq!(at(1, None), Step::Wait(Duration::from_mins(2)));
            assert_eq!(at(3, None), Step::Launch);
            assert_eq!(at(3, Some(&ending)), Step::Launch);
        }
    }

    #[test]
    fn a_deleted_left_over_or_obsolete_job_is_replaced_at_once() {
        for (mut attempt, phase) in [
            (Attempt::Started, None),
            (Attempt::None, Some(Phase::Succeeded)),
            (Attempt::Started, Some(Phase::Obsolete)),
        ] {
            assert_eq!(attempt.advance(phase.as_ref(), INTERVAL, Instant::now()), Step::Launch);
        }
    }

    #[test]
    fn a_job_is_obsolete_under_another_label_or_stuck_without_a_deadline() {
        let settings = Settings { topology_label: "rack".into(), ..Settings::default() };
        let (mut job, created) = (job(&settings, &"a".parse().unwrap()).unwrap(), Timestamp::now());
        job.metadata.creation_timestamp = Some(Time(created));
        assert_eq!(Phase::of(&job, "rack", created + DEADLINE * 2), Phase::Running);
        assert_eq!(Phase::of(&job, "zone", created), Phase::Obsolete);
        job.spec.as_mut().unwrap().active_deadline_seconds = None;
        assert_eq!(Phase::of(&job, "rack", created), Phase::Running);
        assert_eq!(Phase::of(&job, "rack", created + DEADLINE * 2), Phase::Obsolete);
    }
}
