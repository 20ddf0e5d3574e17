//! Creates the maps, loads the programs onto them, and swaps the table that they read.
//!
//! aya's own loader is not used. It parses all of the kernel's types, which the programs do not need, gives the
//! templates of inner maps types that Linux 6.1 then demands of every table, and loads a program only once.

use std::{
    collections::HashMap,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
};

use anyhow::{Context, Result};
use aya_obj::{EbpfSectionKind, Map, Object};
use kubecast_ebpf::{
    IntoBytes,
    flow_table::{Bucket, FlowTable, WAYS},
    table::SIZE,
};

use super::{
    host,
    pins::{Pinned, Pins},
    sys::{self, MapSpec, ProgramSpec},
};

const TABLE: MapSpec = MapSpec::mappable_array(SIZE, 1);
const FLOW_SLOT: &str = "flow_slot";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Program {
    /// Filters on TCX or clsact.
    Ingress,
    /// Records flows there.
    Egress,
    /// Filters by the rules of one interface, on whichever device runs it.
    Xdp { ifindex: u32 },
}

/// This version's programs. Dropping them detaches nothing.
pub struct Programs {
    maps: HashMap<String, OwnedFd>,
    loaded: HashMap<Program, OwnedFd>,
    /// The only shape of flow table that these programs accept.
    pub(super) flow_table: MapSpec,
}

impl Programs {
    /// Opens the pinned maps, creating those that are missing. With no `pins`, all maps are new and private.
    pub fn new(pins: Option<&Pins>, max_flows: u32) -> Result<Self> {
        host::prepare()?;
        // The first element is the table's layout.
        let flow_table = MapSpec::mappable_array(size_of::<Bucket>(), 1 + max_flows.div_ceil(WAYS as u32));
        let mut maps = HashMap::new();
        for (name, map) in parse()?.maps.into_iter().filter(|(_, map)| !is_constants(map)) {
            let pin = pins
                .zip(Pinned::SHARED.into_iter().find(|it| it.name() == name))
                .map(|(pins, it)| pins.map(it));
            let provide = || {
                if let Some(pin) = pin.as_ref().filter(|pin| pin.exists()) {
                    return sys::open_pin(pin);
                }
                let inner = map.inner().map(|_| if name == FLOW_SLOT { flow_table } else { TABLE });
                let template = inner.map(|spec| sys::create_map(&name, spec, None)).transpose()?;
                let fd = sys::create_map(&name, spec_of(&map), template.as_ref().map(AsFd::as_fd))?;
                pin.iter().try_for_each(|pin| sys::pin(fd.as_fd(), pin)).map(|()| fd)
            };
            let fd =
                provide().map_err(host::explain).with_context(|| format!("cannot create the map {name}"))?;
            maps.insert(name, fd);
        }
        Ok(Self { maps, loaded: HashMap::new(), flow_table })
    }

    /// A program, loaded at first use, so that a kernel that refuses one can still run the others.
    pub fn get(&mut self, program: Program) -> Result<BorrowedFd<'_>> {
        if !self.loaded.contains_key(&program) {
            self.loaded.insert(program, self.load(program)?);
        }
        Ok(self.loaded[&program].as_fd())
    }

    /// Lets go of the XDP programs of other interfaces than these.
    pub(super) fn retain_xdp(&mut self, is_bound: impl Fn(u32) -> bool) {
        self.loaded.retain(|program, _| !matches!(program, Program::Xdp { ifindex } if !is_bound(*ifindex)));
    }

    /// Loads a new copy of a program.
    pub(super) fn load(&self, program: Program) -> Result<OwnedFd> {
        self.link(program, |spec| {
            sys::load_program(spec, None).map_err(|error| {
                // Only now is the log asked for, since one that overflows would fail a good program.
                let mut log = String::new();
                let _refused_again = sys::load_program(spec, Some(&mut log));
                host::explain_refusal(error, &log).context(format!("cannot load the program {}", spec.name))
            })
        })
    }

    /// How many instructions this kernel's verifier walks to accept a program. It gives up at a million.
    pub fn verified_instructions(&self, program: Program) -> Result<u32> {
        let mut log = String::new();
        self.link(program, |spec| {
            sys::load_program(spec, Some(&mut log)).map_err(|error| host::explain_refusal(error, &log))
        })?;
        let count = log.split_once("processed ").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
        count.with_context(|| format!("the verifier gave no count: {log}"))
    }

    /// Joins a program with its functions, maps and constants, and hands it to `load`.
    fn link(
        &self,
        program: Program,
        load: impl FnOnce(&ProgramSpec<'_>) -> Result<OwnedFd>,
    ) -> Result<OwnedFd> {
        let (name, kind, flags, interface) = match program {
            Program::Ingress => ("kubecast_tc", sys::BPF_PROG_TYPE_SCHED_CLS, 0, 0),
            Program::Egress => ("kubecast_egress", sys::BPF_PROG_TYPE_SCHED_CLS, 0, 0),
            Program::Xdp { ifindex } if host::has_xdp_frags() => {
                ("kubecast_xdp", sys::BPF_PROG_TYPE_XDP, sys::BPF_F_XDP_HAS_FRAGS, ifindex)
            }
            Program::Xdp { ifindex } => ("kubecast_xdp_sb", sys::BPF_PROG_TYPE_XDP, 0, ifindex),
        };
        let mut object = parse()?;
        object.programs.retain(|other, _| other == name);
        object.patch_map_data([("XDP_INTERFACE", (interface.as_bytes(), true))].into())?;
        let maps = std::mem::take(&mut object.maps);
        let mut constants = HashMap::new();
        for (name, map) in maps.iter().filter(|(_, map)| is_constants(map)) {
            let fd = sys::create_map("constants", spec_of(map), None).map_err(host::explain)?;
            sys::update(fd.as_fd(), 0u32.as_bytes(), map.data()).and_then(|()| sys::freeze(fd.as_fd()))?;
            constants.insert(name, fd);
        }
        let fd = |name: &String| constants.get(name).unwrap_or_else(|| &self.maps[name]).as_raw_fd();
        let sections = object.functions.keys().map(|(section, _)| *section).collect();
        object.relocate_maps(maps.iter().map(|(name, map)| (name.as_str(), fd(name), map)), &sections)?;
        object.relocate_calls(&sections)?;
        let entry = object.programs.get(name).with_context(|| format!("the object lacks {name}"))?;
        let instructions = &object.functions[&entry.function_key()].instructions;
        load(&ProgramSpec { name, kind, flags, instructions, licence: &entry.license })
    }

    /// Puts a new table in force on every hook at once. The old one goes when its last reader has left.
    pub fn swap_table(&self, bytes: &[u8]) -> Result<()> {
        let table =
            sys::create_map("rules", TABLE, None).map_err(host::explain).context("cannot create a table")?;
        sys::Mapping::new(table.as_fd(), bytes.len()).context("cannot fill a table")?.write(bytes);
        sys::set_slot(self.map(Pinned::Table.name()), 0, Some(table.as_fd())).context("cannot swap the table")
    }

    /// Gives the programs a table to record flows in, or takes it away.
    pub(super) fn set_flows(&self, table: FlowTable, flows: Option<BorrowedFd<'_>>) -> Result<()> {
        sys::set_slot(self.map(FLOW_SLOT), table as u32, flows).context("cannot swap the flow table")
    }

    /// One of the object's maps.
    pub(super) fn map(&self, name: &str) -> BorrowedFd<'_> {
        self.maps[name].as_fd()
    }
}

fn parse() -> Result<Object> {
    Object::parse(kubecast_ebpf::OBJECT).context("cannot read the built-in programs")
}

fn is_constants(map: &Map) -> bool {
    map.section_kind() == EbpfSectionKind::Rodata
}

fn spec_of(map: &Map) -> MapSpec {
    // The object describes what a ring carries, and the kernel takes no size for that.
    let value_size = if map.map_type() == sys::BPF_MAP_TYPE_RINGBUF { 0 } else { map.value_size() };
    MapSpec {
        kind: map.map_type(),
        key_size: map.key_size(),
        value_size,
        entries: map.max_entries(),
        flags: map.map_flags(),
    }
}
