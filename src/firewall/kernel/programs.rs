//! Loads the programs onto the pinned maps, and swaps the table that they read.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result, bail};
use aya::{
    Ebpf, EbpfLoader,
    maps::{Array, ArrayOfMaps, IterableMap, Map, MapData},
    programs::{Program, ProgramError},
};
use kubecast_ebpf::{flow::FlowTable, table::SIZE};

use super::{
    host,
    links::Attachment,
    pins::{Pinned, Pins},
    sys,
};

type Table = Array<MapData, [u8; SIZE]>;

/// This version's programs. Dropping them detaches nothing.
pub struct Programs {
    object: Ebpf,
}

impl Programs {
    /// Opens the pinned maps, creating those that are missing.
    pub fn new(pins: &Pins) -> Result<Self> {
        host::check_capabilities()?;
        let mut loader = EbpfLoader::new();
        loader.btf(None);
        for map in Pinned::SHARED {
            loader.map_pin_path(map.name(), pins.map(map));
        }
        let object = loader
            .load(kubecast_ebpf::OBJECT)
            .context("cannot create the firewall's maps")
            .map_err(host::explain_refusal)?;
        // Every loader parses the kernel's own types, which take several times the memory of an idle agent's heap.
        sys::release_free_memory();
        Ok(Self { object })
    }

    /// A hook's program, loaded at first use, so that a kernel that refuses one can still run the other.
    pub fn get(&mut self, way: impl Into<Attachment>) -> Result<BorrowedFd<'_>> {
        let name = match way.into() {
            Attachment::Xdp | Attachment::XdpGeneric => "kubecast_xdp",
            Attachment::Tcx => "kubecast_tcx",
            Attachment::Egress => "kubecast_egress",
        };
        let program = self.object.program_mut(name).with_context(|| format!("the object lacks {name}"))?;
        let loaded = match program {
            _ if program.fd().is_ok() => Ok(()),
            Program::Xdp(program) => program.load(),
            Program::SchedClassifier(program) => program.load(),
            _ => Err(ProgramError::UnexpectedProgramType),
        };
        match loaded {
            // The log runs to megabytes, which is no message for a status.
            Err(ProgramError::LoadError { io_error, verifier_log }) => {
                tracing::debug!(program = name, %verifier_log, "the verifier refused a program");
                return Err(io_error)
                    .context("the kernel refused the program")
                    .map_err(host::explain_refusal);
            }
            loaded => loaded?,
        }
        Ok(program.fd()?.as_fd())
    }

    /// Puts a new table in force on every link at once. The old one goes when its last reader has left.
    pub fn swap_table(&mut self, bytes: &[u8]) -> Result<()> {
        let table = Table::create(1, sys::BPF_F_MMAPABLE).context("cannot create a table")?;
        sys::fill_table(table.map().fd().as_fd(), bytes).context("cannot fill a table")?;
        let slot = self.object.map_mut(Pinned::Table.name()).context("the object lacks its table")?;
        ArrayOfMaps::<_, Table>::try_from(slot)?.set(0, &table, 0).context("cannot swap the table")
    }

    /// Gives the programs a table to record flows in, or takes it away.
    pub fn set_flows(&mut self, table: FlowTable, flows: Option<BorrowedFd<'_>>) -> Result<()> {
        let Some(Map::ArrayOfMaps(slot)) = self.object.map(Pinned::FlowSlot.name()) else {
            bail!("the object lacks its flow slot");
        };
        sys::set_slot(slot.fd().as_fd(), table as u32, flows).context("cannot swap the flow table")
    }
}
