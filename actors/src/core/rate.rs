//! Rate limits.

use std::time::{Duration, Instant};

/// Longer intervals are cut to this, so that adding one to the clock cannot overflow.
const LONGEST: Duration = Duration::from_hours(24 * 365);

/// How often something may happen, for [`Controller::rate_limit`](crate::Controller::rate_limit) and
/// [`Handle::rate_limit`](crate::Handle::rate_limit). The default is no limit.
///
/// ```
/// # use kubecast_actors::Rate;
/// let rate = Rate::per_second(10).burst(100);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[doc(alias = "RateLimiter", alias = "qps")]
#[must_use]
pub struct Rate {
    interval: Duration,
    /// The burst, less one.
    saved: u32,
}

impl Rate {
    /// `count` times in each `period`, evenly spaced. If either is zero, there is no limit.
    pub fn new(count: u32, period: Duration) -> Self {
        Self { interval: period.checked_div(count).unwrap_or_default().min(LONGEST), saved: 0 }
    }

    /// `count` times a second, evenly spaced.
    pub fn per_second(count: u32) -> Self {
        Self::new(count, Duration::from_secs(1))
    }

    /// Saves up unused turns, so that `count` can go at once after a quiet time. The default is 1.
    pub fn burst(mut self, count: u32) -> Self {
        self.saved = count.saturating_sub(1);
        self
    }
}

/// A token bucket, kept as the time at which it will be full again.
#[derive(Default)]
pub(crate) struct Pacer {
    rate: Rate,
    full_at: Option<Instant>,
}

impl Pacer {
    pub(crate) fn new(rate: Rate) -> Self {
        Self { rate, full_at: None }
    }

    /// When the next turn comes, unless one is free `now`.
    pub(crate) fn next_turn(&self, now: Instant) -> Option<Instant> {
        let wait = self.full_at?.saturating_duration_since(now).saturating_sub(self.savings());
        (!wait.is_zero()).then(|| now + wait)
    }

    pub(crate) fn take_turn(&mut self, now: Instant) {
        if !self.rate.interval.is_zero() {
            self.full_at = self.full_at.max(Some(now)).map(|at| at + self.rate.interval);
        }
    }

    /// Empties the bucket, so that the pause does not end in a burst.
    pub(crate) fn pause(&mut self, length: Duration, now: Instant) {
        self.full_at = self.full_at.max(Some(now + length.min(LONGEST) + self.savings()));
    }

    fn savings(&self) -> Duration {
        self.rate.interval.saturating_mul(self.rate.saved).min(LONGEST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The milliseconds at which an eager caller gets its next five turns.
    fn turns(mut pacer: Pacer, start: Instant) -> [u128; 5] {
        let mut now = start;
        [(); 5].map(|()| {
            now = pacer.next_turn(now).unwrap_or(now);
            pacer.take_turn(now);
            (now - start).as_millis()
        })
    }

    #[test]
    fn a_burst_goes_at_once_and_the_rest_are_evenly_spaced() {
        let now = Instant::now();
        assert_eq!(turns(Pacer::new(Rate::per_second(10)), now), [0, 100, 200, 300, 400]);
        assert_eq!(turns(Pacer::new(Rate::per_second(10).burst(3)), now), [0, 0, 0, 100, 200]);
    }

    #[test]
    fn zero_means_no_limit() {
        for rate in [Rate::default(), Rate::per_second(0), Rate::new(5, Duration::ZERO)] {
            assert_eq!(turns(Pacer::new(rate), Instant::now()), [0; 5]);
        }
    }

    #[test]
    fn a_pause_ends_without_a_burst() {
        let (mut pacer, now) = (Pacer::new(Rate::per_second(10).burst(3)), Instant::now());
        pacer.pause(Duration::from_secs(1), now);
        assert_eq!(turns(pacer, now), [1000, 1100, 1200, 1300, 1400]);
    }
}
