//! Errors, and what each sort of error means for a retry.

use std::{
    any::Any,
    error::Error as StdError,
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use futures::FutureExt;
use kube::{client::AuthError, config::KubeconfigError, core::Status};

use super::key::Key;

type Boxed = Box<dyn StdError + Send + Sync>;

/// The result of a run, and of everything a run does.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a run, or the manager, failed. `?` makes one from any standard error.
///
/// A failed run is retried with jittered exponential backoff, or sooner if something it depends on changes.
/// A write conflict and an [`Unknown`] read are expected in normal work: they are retried, and
/// logged and counted as errors only from the fifth failure in a row.
///
/// Its text leaves out the credentials that some of kube's errors quote, such as the lines of a broken kubeconfig.
pub struct Error {
    pub(crate) severity: Severity,
    context: Vec<String>,
    source: Boxed,
    /// Takes the place of the backoff, unless it is zero.
    pub(crate) delay: Duration,
    pub(crate) reason: Option<&'static str>,
}

/// From this many failures in a row, a quiet error is reported like any other.
pub(crate) const PERSISTENT_FAILURES: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Severity {
    /// Expected in normal work, and reported only if it goes on.
    Quiet,
    /// Its cause has been logged once for all whom it hits.
    Reported,
    Retry,
    Terminal,
}

impl Error {
    /// An error that is retried.
    pub fn msg(message: impl fmt::Display) -> Self {
        Self::new(Severity::Retry, message)
    }

    /// An error that retrying cannot cure. The object runs again only when it, or something it read, changes.
    pub fn terminal(message: impl fmt::Display) -> Self {
        Self::new(Severity::Terminal, message)
    }

    pub(crate) fn new(severity: Severity, message: impl fmt::Display) -> Self {
        Self::wrap(severity, format!("{message:#}").into())
    }

    pub(crate) fn wrap(severity: Severity, source: Boxed) -> Self {
        Self { severity, context: Vec::new(), source, delay: Duration::ZERO, reason: None }
    }

    /// Retries after `delay` instead of the backoff, as when another system has said when to come back. A change
    /// still runs the object at once. Zero leaves it to the backoff, and a terminal error stays terminal.
    #[must_use]
    pub fn retry_after(mut self, delay: Duration) -> Self {
        self.delay = delay;
        self
    }

    /// One CamelCase word for the condition and the Event of [`Controller::reports_ready`](crate::Controller::reports_ready).
    #[must_use]
    pub fn reason(mut self, reason: &'static str) -> Self {
        self.reason = Some(reason);
        self
    }

    /// Names the step that failed, in front of the cause.
    #[must_use]
    pub fn context(mut self, step: impl fmt::Display) -> Self {
        self.context.push(step.to_string());
        self
    }

    /// An error that is retried, from one that `?` cannot convert, such as a boxed or an `anyhow` error.
    pub fn from_boxed(source: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        let mut error = Self::wrap(Severity::Retry, source.into());
        if error.is_conflict() || error.downcast_ref::<Unknown>().is_some() {
            error.severity = Severity::Quiet;
        }
        error
    }

    /// The error that this was made from, if it is an `E`.
    pub fn downcast_ref<E: StdError + 'static>(&self) -> Option<&E> {
        self.source.downcast_ref()
    }

    /// The API server's answer, if that is what this error is.
    pub fn status(&self) -> Option<&Status> {
        match self.source.downcast_ref() {
            Some(kube::Error::Api(status)) => Some(status),
            _ => None,
        }
    }

    /// Whether the object changed since it was read. Return such an error: the next run sees the change.
    pub fn is_conflict(&self) -> bool {
        self.has_code(409)
    }

    /// Whether this error will not be retried.
    pub fn is_terminal(&self) -> bool {
        self.severity == Severity::Terminal
    }

    /// How long the API server asked us to stay away.
    pub(crate) fn asked_to_wait(&self) -> Duration {
        let details = self.status().and_then(|status| status.details.as_ref());
        Duration::from_secs(details.map_or(0, |details| details.retry_after_seconds.min(300).into()))
    }

    pub(crate) fn has_code(&self, code: u16) -> bool {
        self.status().is_some_and(|status| status.code == code)
    }
}

impl<E: StdError + Send + Sync + 'static> From<E> for Error {
    fn from(source: E) -> Self {
        Self::from_boxed(source)
    }
}

impl From<Error> for Boxed {
    fn from(error: Error) -> Self {
        error.to_string().into()
    }
}

impl From<Error> for Box<dyn StdError> {
    fn from(error: Error) -> Self {
        error.to_string().into()
    }
}

/// So that `?` works in a function that returns `anyhow::Result`. `downcast_ref` gives the [`Error`] back.
impl From<Error> for anyhow::Error {
    fn from(error: Error) -> Self {
        Self::msg(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for step in self.context.iter().rev() {
            write!(f, "{step}: ")?;
        }
        if let Some(status) = self.status() {
            return write!(f, "{} ({})", status.message, status.code);
        }
        let causes = || std::iter::successors(Some(&*self.source as &dyn StdError), |&cause| cause.source());
        if let Some(text) = causes().find_map(without_credentials) {
            return f.write_str(&text);
        }
        let mut text = self.source.to_string();
        for cause in causes().skip(1) {
            // Many errors already quote their source.
            let cause = cause.to_string();
            if !text.contains(&cause) {
                text = format!("{text}: {cause}");
            }
        }
        f.write_str(&text)
    }
}

/// Other words for the errors whose own quote a token or a key. Those that wrap them quote them in turn.
fn without_credentials(error: &(dyn StdError + 'static)) -> Option<String> {
    if let Some(KubeconfigError::Parse(error)) = error.downcast_ref() {
        let place = error.location().map(|at| format!(" at line {}, column {}", at.line(), at.column()));
        return Some(format!("the kubeconfig does not parse{}", place.unwrap_or_default()));
    }
    if error.is::<rustls::pki_types::pem::Error>() {
        return Some("a certificate or key is not PEM".into());
    }
    match error.downcast_ref()? {
        AuthError::AuthExecRun { out, .. } => {
            Some(format!("the kubeconfig's credential plugin failed ({}); run it to see why", out.status))
        }
        AuthError::AuthExecParse(_) | AuthError::ParseTokenKey(_) => {
            Some("the kubeconfig's credential plugin printed no credential; run it to see why".into())
        }
        _ => None,
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A read that the cache cannot answer, which is not the same as "absent": the object does not decode, or
/// its kind is not synced, not permitted or not declared. Delete nothing on the strength of it.
///
/// The read has subscribed, so the object runs again once the answer is known.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Unknown {
    pub(crate) key: Option<Key>,
    pub(crate) reason: String,
}

impl Unknown {
    pub(crate) fn new(reason: String) -> Self {
        Self { key: None, reason }
    }

    /// For a mistake in the controller, which would otherwise hide among the quiet retries.
    pub(crate) fn misuse(reason: String) -> Self {
        tracing::error!("{reason}");
        Self::new(reason)
    }

    /// The quarantined object, or `None` if a whole cache is unknown.
    pub fn key(&self) -> Option<&Key> {
        self.key.as_ref()
    }
}

/// Runs an author's callback, turning a panic into its message so that it costs one object and no more.
pub(crate) fn contain<T>(callback: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(callback)).map_err(|panic| panic_message(&*panic))
}

/// Like [`contain`], for a future.
pub(crate) async fn contain_async<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let ended = AssertUnwindSafe(work).catch_unwind().await;
    ended.unwrap_or_else(|panic| Err(Error::msg(panic_message(&*panic))))
}

pub(crate) fn panic_message(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
    format!("panicked: {}", text.unwrap_or("no message"))
}
