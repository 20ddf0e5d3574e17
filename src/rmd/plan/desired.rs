//! Checks an `RmdWorkload`'s spec and turns it into a request.
//!
//! What the daemon is sure to refuse is refused here, because a refused change costs the old allocation.

use anyhow::{Context, Result, ensure};

use crate::rmd::api::{
    self, WorkloadSpec,
    cpus::Cpus,
    daemon::{Allocation, Mba, PState, Ways},
};

/// For a list of cores, and for a policy's name. Status repeats both for each node.
const MAX_TEXT_BYTES: usize = 4096;
const MAX_MBPS: u32 = 4_294_967_290;

#[derive(Debug)]
pub struct Desired {
    pub allocation: Allocation,
    /// If set, the cores are all of a node's but these.
    pub all_cores_but: Option<Cpus>,
    /// The spec has a cap beside a policy. The daemon would list it and not apply it, so it is left out.
    pub lacks_cap: bool,
}

impl Desired {
    pub fn new(spec: &WorkloadSpec) -> Result<Self> {
        let reserved = cores(&spec.reserved_core_ids).context("reservedCoreIds")?;
        let named =
            if spec.all_cores { Cpus::default() } else { cores(&spec.core_ids).context("coreIds")? };
        ensure!(spec.all_cores || !named.is_empty(), "set coreIds or allCores");
        ensure!(spec.policy.len() <= MAX_TEXT_BYTES, "policy is longer than {MAX_TEXT_BYTES} bytes");

        let rdt = spec.rdt.clone().unwrap_or_default();
        let (cache, mba) = (rdt.cache.or(spec.cache).unwrap_or_default(), rdt.mba.unwrap_or_default());
        let max = number("cache.max", cache.max, u32::MAX)?;
        let min = number("cache.min", cache.min, u32::MAX)?;
        let percentage = number("mba.percentage", mba.percentage, 100)?;
        let mbps = number("mba.mbps", mba.mbps, MAX_MBPS)?;
        if spec.policy.is_empty() {
            ensure!(min <= max, "cache.min ({min}) is greater than cache.max ({max})");
            ensure!(min > 0 || max == 0, "cache.min must be at least 1 when cache.max is set");
            ensure!(percentage == 0 || mbps == 0, "set only one of mba.percentage and mba.mbps");
            let is_capped = !matches!(percentage, 0 | 100) || !matches!(mbps, 0 | MAX_MBPS);
            ensure!(!is_capped || (min == max && min > 0), "mba needs guaranteed cache: max = min > 0");
        }

        let plugin =
            spec.plugins.as_ref().and_then(|plugins| plugins.pstate.as_ref()).or(spec.pstate.as_ref());
        let unless_zero = |value| (value > 0).then_some(value);
        let cap = Mba { percentage: unless_zero(percentage), mbps: unless_zero(mbps) };
        let lacks_cap = cap.is_set() && !spec.policy.is_empty();
        let allocation = Allocation {
            core_ids: named.one_by_one(),
            policy: spec.policy.clone(),
            cache: Ways { max: Some(max), min: Some(min) },
            mba: if lacks_cap { Mba::default() } else { cap },
            pstate: plugin.map(pstate).transpose()?.unwrap_or_default(),
        };
        Ok(Self { allocation, all_cores_but: spec.all_cores.then_some(reserved), lacks_cap })
    }
}

fn cores(lists: &[String]) -> Result<Cpus> {
    let length: usize = lists.iter().map(String::len).sum();
    ensure!(length <= MAX_TEXT_BYTES, "the list is longer than {MAX_TEXT_BYTES} bytes");
    Ok(Cpus::parse(lists)?)
}

fn number(field: &str, value: Option<i64>, most: u32) -> Result<u32> {
    let value = value.unwrap_or(0);
    let fitting = u32::try_from(value).ok().filter(|value| *value <= most);
    fitting.with_context(|| format!("{field} is {value}, not between 0 and {most}"))
}

fn pstate(api::PState { ratio, monitoring }: &api::PState) -> Result<PState> {
    ensure!(matches!(monitoring.as_str(), "" | "on" | "off"), "pstate.monitoring must be \"on\" or \"off\"");
    let ratio = if ratio.is_empty() { Some(0.0) } else { ratio.parse::<f64>().ok() };
    let ratio = ratio.filter(|ratio| ratio.is_finite() && *ratio >= 0.0);
    let ratio =
        ratio.context("pstate.ratio must be a decimal number that is not negative, such as \"1.5\"")?;
    Ok(PState {
        ratio: (ratio > 0.0).then_some(ratio),
        monitoring: (!monitoring.is_empty()).then(|| monitoring.clone()),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn wanted(mut spec: Value) -> Result<Desired> {
        spec.as_object_mut().unwrap().entry("coreIds").or_insert(json!(["1"]));
        Desired::new(&serde_json::from_value(spec).unwrap())
    }

    #[test]
    fn cache_ways_are_always_sent_and_other_zeros_never() {
        let spec = json!({"rdt": {"mba": {"percentage": 0}}, "plugins": {"pstate": {"ratio": "0"}}});
        let Allocation { cache, mba, pstate, .. } = wanted(spec).unwrap().allocation;
        assert_eq!(cache, Ways { max: Some(0), min: Some(0) });
        assert_eq!((mba, pstate), Default::default());
    }

    #[test]
    fn the_older_fields_count_unless_the_newer_are_set() {
        let mut spec = json!({"cache": {"max": 2, "min": 1}, "pstate": {"ratio": "1.5"}});
        let values = |spec: &Value| {
            let allocation = wanted(spec.clone()).unwrap().allocation;
            (allocation.cache.max, allocation.pstate.ratio)
        };
        assert_eq!(values(&spec), (Some(2), Some(1.5)));
        spec["rdt"] = json!({"cache": {"max": 3, "min": 3}});
        spec["plugins"] = json!({"pstate": {"ratio": "2"}});
        assert_eq!(values(&spec), (Some(3), Some(2.0)));
    }

    #[test]
    fn each_mistake_is_named() {
        for (spec, named) in [
            (json!({"coreIds": []}), "set coreIds or allCores"),
            (json!({"coreIds": ["3-1"]}), "coreIds: \"3-1\" is not"),
            (json!({"coreIds": vec!["1"; 5000]}), "coreIds: the list is longer"),
            (json!({"allCores": true, "reservedCoreIds": ["x"]}), "reservedCoreIds: \"x\" is not"),
            (json!({"policy": "p".repeat(5000)}), "policy is longer"),
            (json!({"cache": {"max": -1}}), "cache.max is -1"),
            (json!({"cache": {"min": 1_i64 << 32}}), "cache.min is 4294967296"),
            (json!({"cache": {"max": 1, "min": 2}}), "cache.min (2) is greater"),
            (json!({"cache": {"max": 1}}), "cache.min must be at least 1"),
            (json!({"rdt": {"mba": {"percentage": 101}}}), "mba.percentage is 101"),
            (json!({"rdt": {"mba": {"mbps": -5}}}), "mba.mbps is -5"),
            (json!({"rdt": {"mba": {"percentage": 5, "mbps": 5}}}), "set only one"),
            (json!({"rdt": {"mba": {"percentage": 50}}}), "mba needs guaranteed cache"),
            (json!({"pstate": {"ratio": "fast"}}), "pstate.ratio"),
            (json!({"pstate": {"ratio": "NaN"}}), "pstate.ratio"),
            (json!({"pstate": {"ratio": "-1"}}), "pstate.ratio"),
            (json!({"pstate": {"monitoring": "yes"}}), "pstate.monitoring"),
        ] {
            let message = format!("{:#}", wanted(spec).unwrap_err());
            assert!(message.starts_with(named), "{message}");
        }
    }
}
