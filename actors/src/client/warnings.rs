//! The API server's warnings, such as that it has dropped a field which its schema lacks.

use std::collections::HashSet;

use http::{HeaderMap, header};
use parking_lot::Mutex;

use crate::core::{Registry, digest};

/// Past this many, all are forgotten and so logged again.
const REMEMBERED: usize = 1024;

#[derive(Default)]
pub(super) struct Warnings(Mutex<HashSet<u64>>);

impl Warnings {
    /// Counts each warning, and logs it unless a request with the same `query` has had it before. The query of a
    /// write names its controller.
    pub(super) fn report(&self, registry: &Registry, path: &str, query: &str, answer: &HeaderMap) {
        for warning in answer.get_all(header::WARNING) {
            registry.with(|| metrics::counter!("kubecast_api_warnings_total")).increment(1);
            // It has the form `299 - "text"`.
            let warning = String::from_utf8_lossy(warning.as_bytes());
            let text =
                warning.split_once('"').map_or(&*warning, |(_, text)| text.strip_suffix('"').unwrap_or(text));
            // The same field in each item of a list is one warning.
            let id = digest((query.split('&').next(), text.replace(|it: char| it.is_ascii_digit(), "")));
            let mut logged = self.0.lock();
            if logged.len() >= REMEMBERED {
                logged.clear();
            }
            if logged.insert(id) {
                tracing::warn!("the API server warns about {path}: {}", text.replace("\\\"", "\""));
            }
        }
    }
}
