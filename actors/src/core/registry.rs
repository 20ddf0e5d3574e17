//! Where one manager's metrics go.
//!
//! The `metrics` crate has one recorder for the whole process, in which two managers' series would be added up. So
//! a manager that serves `/metrics` has a recorder of its own, and the global one holds only what authors record.

use std::sync::Arc;

use metrics::{NoopRecorder, with_local_recorder};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle, PrometheusRecorder};
use parking_lot::RwLock;

use super::error::{Error, Result};

const SECONDS: [f64; 16] =
    [0.0001, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 10., 30., 60., 300.];

/// The global recorder, if a manager installed it.
static GLOBAL: RwLock<Option<PrometheusHandle>> = RwLock::new(None);

/// The default is for a manager that serves no metrics. Its series go to the author's recorder, if there is one.
#[derive(Clone, Default)]
pub(crate) struct Registry(Option<Arc<PrometheusRecorder>>);

impl Registry {
    pub(crate) fn served() -> Result<Self> {
        let builder =
            || PrometheusBuilder::new().set_buckets_for_metric(Matcher::Suffix("_seconds".into()), &SECONDS);
        let taken = |error| {
            Error::from(error).context("serve your own recorder's metrics and leave metrics_address out")
        };
        let mut global = GLOBAL.write();
        if global.is_none() {
            *global = Some(builder()?.install_recorder().map_err(taken)?);
        }
        Ok(Self(Some(Arc::new(builder()?.build_recorder()))))
    }

    pub(crate) fn is_served(&self) -> bool {
        self.0.is_some()
    }

    /// Makes the `metrics` macros in `register` use this registry. The handles that they return stay with it.
    pub(crate) fn with<T>(&self, register: impl FnOnce() -> T) -> T {
        match &self.0 {
            Some(own) => with_local_recorder(&**own, register),
            None if GLOBAL.read().is_some() => with_local_recorder(&NoopRecorder, register),
            None => register(),
        }
    }

    pub(crate) fn render(&self) -> String {
        self.handles().map(|handle| handle.render()).collect()
    }

    /// Folds waiting samples into their histograms, so that they do not pile up between scrapes.
    pub(crate) fn run_upkeep(&self) {
        self.handles().for_each(|handle| handle.run_upkeep());
    }

    fn handles(&self) -> impl Iterator<Item = PrometheusHandle> {
        self.0.iter().map(|own| own.handle()).chain(GLOBAL.read().clone())
    }
}
