//! Logs why the API server is out of reach: once for each cause, and not once for each request.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

/// Causes that alternate, as they can behind a balancer, are each logged at most this often.
const REPEAT_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Outage {
    /// The cause that the log names last.
    current: String,
    logged: HashMap<String, Instant>,
}

impl Outage {
    /// Whether to log `failure`. If so, it counts as logged.
    pub(super) fn is_news(&mut self, failure: &str, now: Instant) -> bool {
        // Some messages hold the time or a source port.
        let cause = failure.replace(|it: char| it.is_ascii_digit(), "");
        self.logged.retain(|_, at| now.duration_since(*at) < REPEAT_INTERVAL);
        if cause == self.current || self.logged.contains_key(&cause) {
            return false;
        }
        self.logged.insert(cause.clone(), now);
        self.current = cause;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_cause_is_logged_at_once_and_one_that_returns_after_a_pause() {
        let (mut outage, start) = (Outage::default(), Instant::now());
        let mut is_news = |failure, second| outage.is_news(failure, start + Duration::from_secs(second));
        assert!(is_news("refused", 0));
        assert!(is_news("expired 5 s ago", 1));
        assert!(!is_news("refused", 2));
        assert!(!is_news("expired 64 s ago", 60));
        assert!(is_news("refused", 61));
    }
}
