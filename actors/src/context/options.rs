//! Another field manager, no force, or a dry run.

use std::sync::Arc;

/// How to write, for [`Context::with`](crate::Context::with) and [`Objects::with`](crate::Objects::with).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct WriteOptions {
    pub(super) field_manager: Option<Arc<str>>,
    pub(super) is_unforced: bool,
    pub(super) is_dry_run: bool,
}

impl WriteOptions {
    /// The defaults: under the controller's name, forced, and for real.
    pub fn new() -> Self {
        Self::default()
    }

    /// Writes under this field manager, of at most 128 characters.
    ///
    /// A declared cache keeps only the fields that its controller applies under its own name. So an apply under
    /// another is sent again after any change to the object, and after a restart.
    pub fn field_manager(mut self, name: &str) -> Self {
        self.field_manager = Some(name.into());
        self
    }

    /// Whether an apply takes over fields that others manage. If not, it fails and names them.
    pub fn force(mut self, force: bool) -> Self {
        self.is_unforced = !force;
        self
    }

    /// Has the server check, default and admit the write, and store nothing. Reads do not show it.
    pub fn dry_run(mut self) -> Self {
        self.is_dry_run = true;
        self
    }
}
