//! Takes the firewall out of the kernel.

use std::{fs, io, os::fd::AsFd};

use anyhow::{Context, Result};

use super::{
    attach::Attached,
    pins::{self, Pins},
    sys,
};

impl Pins {
    /// Takes the firewall out of the kernel, and keeps agents from putting it back. Counts the devices it was on.
    pub fn detach(&self) -> Result<usize> {
        let _lock = self.lock()?;
        fs::create_dir_all(self.marker()).with_context(|| self.unusable())?;
        self.clear()
    }

    /// Takes the firewall out of the kernel, for an agent that will not come back.
    pub fn remove(&self) -> Result<()> {
        let _lock = self.lock()?;
        self.clear().map(drop)
    }

    /// Lets agents enforce again. Says whether they were being held off.
    pub fn undo_detach(&self) -> Result<bool> {
        match fs::remove_dir(self.marker()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            removed => removed.map(|()| true).with_context(|| self.unusable()),
        }
    }

    /// Removes all attachments and maps, and says how many of the attachments filtered. The caller has the lock.
    pub(super) fn clear(&self) -> Result<usize> {
        // A driver can refuse to let go of an XDP program while the kernel reports success. With no table it passes all.
        for slot in self.table_slots() {
            (sys::open_pin(&slot).and_then(|slot| sys::set_slot(slot.as_fd(), 0, None)))
                .with_context(|| format!("cannot empty {}", slot.display()))?;
        }
        let attached = Attached::all(self)?;
        attached.iter().try_for_each(Attached::remove)?;
        pins::unpin_all_but(&self.maps(), &[])?;
        Ok(attached.iter().filter(|it| it.filters()).count())
    }
}
