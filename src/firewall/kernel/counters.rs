//! Reads and resets the pinned counters, which the kernel keeps once for each CPU.

use anyhow::Result;
use aya::maps::{MapData, PerCpuArray, PerCpuValues};
use kubecast_ebpf::report::{Counter, Totals};

use super::{
    pins::{Pinned, Pins},
    sys::Value,
};

pub struct RuleCounters(PerCpuArray<MapData, Value<Counter>>);

impl RuleCounters {
    pub fn open(pins: &Pins) -> Result<Self> {
        pins.open(Pinned::RuleCounters).map(Self)
    }

    pub fn get(&self, number: u32) -> Result<Counter> {
        Ok(sum(self.0.get(&number, 0)?.iter().map(|counter| counter.0)))
    }

    pub fn reset(&mut self, numbers: impl IntoIterator<Item = u32>) -> Result<()> {
        let cpus = aya::util::nr_cpus().map_err(|(_, error)| error)?;
        for number in numbers {
            self.0.set(number, PerCpuValues::try_from(vec![Value(Counter::default()); cpus])?, 0)?;
        }
        Ok(())
    }
}

pub fn totals(pins: &Pins) -> Result<Totals> {
    let cpus = pins.open::<PerCpuArray<MapData, Value<Totals>>>(Pinned::Totals)?.get(&0, 0)?;
    let cpus = || cpus.iter().map(|totals| totals.0);
    Ok(Totals {
        allowed: sum(cpus().map(|cpu| cpu.allowed)),
        denied: sum(cpus().map(|cpu| cpu.denied)),
        audited: sum(cpus().map(|cpu| cpu.audited)),
        replies: sum(cpus().map(|cpu| cpu.replies)),
        defective: std::array::from_fn(|defect| sum(cpus().map(|cpu| cpu.defective[defect]))),
        events_limited: cpus().map(|cpu| cpu.events_limited).sum(),
        events_overflowed: cpus().map(|cpu| cpu.events_overflowed).sum(),
    })
}

fn sum(counters: impl Iterator<Item = Counter>) -> Counter {
    counters.fold(Counter::default(), |sum, one| Counter {
        packets: sum.packets.wrapping_add(one.packets),
        bytes: sum.bytes.wrapping_add(one.bytes),
    })
}
