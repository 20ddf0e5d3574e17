//! A table of flows, which exists only while some rule needs it.

use std::{collections::HashMap, os::fd::AsFd};

use anyhow::{Context, Result};
use aya::maps::{self, IterableMap, MapData};
use kubecast_ebpf::{
    flow::{Flow, FlowTable, Life},
    table::Table,
};

use super::{
    connections,
    pins::{self, Pinned, Pins},
    programs::Programs,
    routes::Routes,
    sys::{self, Value},
};

pub struct Flows {
    map: maps::HashMap<MapData, Value<Flow>, Value<Life>>,
    which: FlowTable,
    pub capacity: u32,
}

impl Flows {
    /// The pinned table, if there is one.
    pub fn open(pins: &Pins, which: FlowTable) -> Result<Option<Self>> {
        if !pins.map(Pinned::Flows(which)).exists() {
            return Ok(None);
        }
        let map: maps::HashMap<_, _, _> = pins.open(Pinned::Flows(which))?;
        Ok(Some(Self { capacity: map.map().info()?.max_entries(), map, which }))
    }

    /// Gives the programs a table of this size, with the flows that the pinned one had.
    pub fn provide(pins: &Pins, programs: &mut Programs, which: FlowTable, capacity: u32) -> Result<Self> {
        let flows = match Self::open(pins, which)? {
            Some(flows) if flows.capacity == capacity => flows,
            earlier => {
                let created =
                    sys::create_lru_map::<Flow, Life>(capacity).context("cannot create the flow table")?;
                pins::replace(created.as_fd(), &pins.map(Pinned::Flows(which)))
                    .context("cannot pin the flow table")?;
                let mut flows = Self::open(pins, which)?.context("the flow table's pin is gone")?;
                for (flow, life) in earlier.iter().flat_map(Self::entries) {
                    flows.map.insert(Value(flow), Value(life), 0)?;
                }
                flows
            }
        };
        programs.set_flows(which, Some(flows.map.map().fd().as_fd()))?;
        Ok(flows)
    }

    /// Frees the table, if there is one.
    pub fn remove(pins: &Pins, programs: &mut Programs, which: FlowTable) -> Result<()> {
        let pin = pins.map(Pinned::Flows(which));
        if pin.exists() {
            programs.set_flows(which, None)?;
            std::fs::remove_file(pin).context("cannot unpin the flow table")?;
        }
        Ok(())
    }

    /// Records the connections that are older than `table` and need an entry under it. Their peers may speak
    /// first, so waiting for the node's next packet would not do.
    pub fn take_in_connections(&mut self, table: Table<'_>, interfaces: &[u32]) -> Result<()> {
        let (mut routes, now) = (Routes::new()?, sys::flow_clock());
        for connection in connections::all()? {
            for &interface in interfaces {
                let flow = Flow::new(interface, connection.protocol, connection.local, connection.remote);
                if table.binding(interface).and_then(|binding| table.home_of(binding, &flow))
                    == Some(self.which)
                    && routes.leaves_through(&connection, interface)
                    && !self.map.get(&Value(flow), 0).is_ok_and(|life| life.0.until > now)
                {
                    self.map.insert(Value(flow), Value(Life::default().after(connection.step, now)), 0)?;
                }
            }
        }
        Ok(())
    }

    /// Removes the flows that have timed out. The kernel would keep them until the table is full, and then evict
    /// an idle connection before a finished lookup.
    pub fn sweep(&mut self) {
        let now = sys::flow_clock();
        for (flow, _) in self.entries().into_iter().filter(|(_, life)| life.until <= now) {
            // It may have been evicted, or used again, since it was listed.
            if self.map.get(&Value(flow), 0).is_ok_and(|life| life.0.until <= now) {
                let _ = self.map.remove(&Value(flow));
            }
        }
    }

    /// How many flows have not timed out.
    pub fn live(&self) -> usize {
        let now = sys::flow_clock();
        self.entries().values().filter(|life| life.until > now).count()
    }

    /// A walk starts over when its place is evicted, so it can repeat entries, and under a flood never end.
    fn entries(&self) -> HashMap<Flow, Life> {
        self.map
            .iter()
            .take(2 * self.capacity as usize)
            .flatten()
            .map(|(flow, life)| (flow.0, life.0))
            .collect()
    }
}
