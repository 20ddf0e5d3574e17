//! Jittered exponential delays.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub(crate) first: Duration,
    pub(crate) limit: Duration,
}

impl Backoff {
    /// The wait after `failures` failures in a row: between half and all of the doubled delay, so that things
    /// which failed together do not retry together.
    pub(crate) fn delay(self, failures: u32, random: &mut fastrand::Rng) -> Duration {
        let doubled = self.first.saturating_mul(1 << failures.saturating_sub(1).min(31)).min(self.limit);
        doubled.mul_f64(0.5 + random.f64() / 2.0)
    }
}

/// As in Go's libraries, a limit or a period of zero means none.
pub(crate) fn or_for_ever(duration: Duration) -> Duration {
    if duration.is_zero() { Duration::MAX } else { duration }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_limit_and_vary() {
        let backoff = Backoff { first: Duration::from_millis(100), limit: Duration::from_secs(1) };
        let mut random = fastrand::Rng::with_seed(1);
        for (failures, most) in [(1, 100), (2, 200), (4, 800), (5, 1000), (u32::MAX, 1000)] {
            let delays: Vec<_> = (0..50).map(|_| backoff.delay(failures, &mut random).as_millis()).collect();
            assert!(delays.iter().all(|delay| (most / 2..=most).contains(delay)), "{failures}: {delays:?}");
            assert!(delays.iter().any(|delay| *delay != delays[0]));
        }
    }
}
