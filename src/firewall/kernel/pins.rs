//! The folder on bpffs that keeps the firewall alive without a process.
//!
//! ```text
//! maps/NAME-vN        N is the version of the map's layout
//! links/IFINDEX-HOOK  XDP and TCX only; never versioned: any agent can put its own program on any link
//! detached/           present while `kubecast firewall detach` holds
//! ```

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::{
        fd::BorrowedFd,
        unix::fs::{DirBuilderExt, MetadataExt},
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use aya::maps::{Map, MapData};
use kubecast_ebpf::{
    flow_table::{self, FlowTable},
    report, table,
};

use super::sys;

/// The maps that are pinned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pinned {
    Table,
    RuleCounters,
    Totals,
    Events,
    Flows(FlowTable),
    Manifest,
    Intent,
}

impl Pinned {
    /// Those that the programs use.
    pub const SHARED: [Self; 4] = [Self::Table, Self::RuleCounters, Self::Totals, Self::Events];
    /// Those that the agent makes.
    pub const OWN: [Self; 5] = [
        Self::Flows(FlowTable::Enforced),
        Self::Flows(FlowTable::Inbound),
        Self::Flows(FlowTable::Audited),
        Self::Manifest,
        Self::Intent,
    ];

    /// The name in the object file.
    pub fn name(self) -> &'static str {
        match self {
            Self::Table => "table",
            Self::RuleCounters => "rule_counters",
            Self::Totals => "totals",
            Self::Events => "events",
            Self::Flows(FlowTable::Enforced) => "flows",
            Self::Flows(FlowTable::Audited) => "audit_flows",
            Self::Flows(FlowTable::Inbound) => "inbound_flows",
            Self::Manifest => "manifest",
            Self::Intent => "intent",
        }
    }

    fn layout(self) -> u32 {
        match self {
            Self::Table => table::LAYOUT,
            Self::Flows(_) => flow_table::LAYOUT,
            Self::RuleCounters | Self::Totals | Self::Events | Self::Manifest => report::LAYOUT,
            // Its JSON is that of the saved rules, which later versions only add to.
            Self::Intent => 1,
        }
    }
}

/// The pin folder, which need not exist yet.
#[derive(Clone, Debug)]
pub struct Pins {
    root: PathBuf,
}

impl Pins {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    /// Makes the folder if need be, and keeps out other agents and commands until the file is dropped.
    pub(super) fn lock(&self) -> Result<File> {
        let lock = || -> Result<File> {
            let existing = self.root.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
            ensure!(
                sys::is_bpffs(existing)?,
                "it is not on a BPF file system; mount one with `mount -t bpf bpf DIR`"
            );
            // Anyone may write to a bpffs by default, and whoever has this folder can hold the agent off.
            DirBuilder::new().recursive(true).mode(0o700).create(&self.root)?;
            let folder = File::open(&self.root)?;
            ensure!(sys::is_trusted_user(folder.metadata()?.uid()), "it belongs to another user");
            fs::create_dir_all(self.maps())?;
            fs::create_dir_all(self.links())?;
            folder.lock()?;
            Ok(folder)
        };
        lock().with_context(|| self.unusable())
    }

    /// The same for a reader: `None` if there is no folder. Shared locks could starve a writer.
    pub(super) fn lock_to_read(&self) -> Result<Option<File>> {
        match File::open(&self.root).and_then(|folder| folder.lock().map(|()| folder)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            opened => opened.map(Some).with_context(|| self.unusable()),
        }
    }

    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    pub(super) fn unusable(&self) -> String {
        format!("cannot use the pin folder {}", self.root.display())
    }

    pub(super) fn maps(&self) -> PathBuf {
        self.root.join("maps")
    }

    pub(super) fn links(&self) -> PathBuf {
        self.root.join("links")
    }

    pub(super) fn map(&self, map: Pinned) -> PathBuf {
        self.map_of_layout(map, map.layout())
    }

    pub(super) fn map_of_layout(&self, map: Pinned, layout: u32) -> PathBuf {
        self.maps().join(format!("{}-v{layout}", map.name()))
    }

    /// The slots of the tables of this layout and of earlier ones.
    pub(super) fn table_slots(&self) -> impl Iterator<Item = PathBuf> {
        (1..=table::LAYOUT).map(|layout| self.map_of_layout(Pinned::Table, layout)).filter(|pin| pin.exists())
    }

    /// Opens a map as one of aya's typed maps.
    pub(super) fn open<M: TryFrom<Map, Error = aya::maps::MapError>>(&self, map: Pinned) -> Result<M> {
        let path = self.map(map);
        (MapData::from_pin(&path).and_then(Map::from_map_data).and_then(M::try_from))
            .with_context(|| format!("cannot open {}", path.display()))
    }

    /// Whether every map that the programs use is pinned.
    pub(super) fn has_maps(&self) -> bool {
        Pinned::SHARED.iter().all(|map| self.map(*map).exists())
    }

    /// Unpins the maps of other layouts. A program that still uses one keeps it alive.
    pub(super) fn prune_maps(&self) -> Result<()> {
        let current: Vec<_> =
            Pinned::SHARED.into_iter().chain(Pinned::OWN).map(|map| self.map(map)).collect();
        unpin_all_but(&self.maps(), &current)
    }

    pub(super) fn marker(&self) -> PathBuf {
        self.root.join("detached")
    }

    pub fn is_detached(&self) -> bool {
        self.marker().exists()
    }
}

/// Pins an object in place of whatever has that path, in one step.
pub(super) fn replace(object: BorrowedFd<'_>, path: &Path) -> io::Result<()> {
    let mut draft = path.as_os_str().to_owned();
    draft.push("-new");
    // One is left only by a crash, and if it will not go, pinning says so.
    let _ = fs::remove_file(&draft);
    sys::pin(object, Path::new(&draft))?;
    fs::rename(draft, path)
}

/// The pins in a folder, which may be missing.
pub(super) fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    match fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        listed => listed.with_context(|| format!("cannot list {}", folder.display())),
    }
}

pub(super) fn unpin_all_but(folder: &Path, kept: &[PathBuf]) -> Result<()> {
    for path in list(folder)?.iter().filter(|path| !kept.contains(path)) {
        fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()))?;
    }
    Ok(())
}
