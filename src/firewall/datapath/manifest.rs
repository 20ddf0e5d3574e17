//! What the numbers in the kernel stand for, kept beside them for the next agent and for `status`.
//!
//! bpffs holds no files, so the manifest is JSON in a pinned array.

use std::{collections::BTreeMap, os::fd::AsFd};

use anyhow::{Context, Result};
use aya::maps::{Array, IterableMap, MapData};
use serde::{Deserialize, Serialize};

use super::{
    numbers::RuleNumbers,
    pins::{self, Pinned, Pins},
};
use crate::firewall::api::InterfaceStatus;

const CHUNK: usize = 4096;

type Chunks = Array<MapData, [u8; CHUNK]>;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    /// Of the rules in the table.
    pub digest: Option<String>,
    pub rules: RuleNumbers,
    pub interfaces: Vec<InterfaceStatus>,
    /// The name of each bound ifindex.
    pub devices: BTreeMap<u32, String>,
}

impl Manifest {
    /// The pinned manifest, or an empty one if there is none.
    pub fn read(pins: &Pins) -> Result<Self> {
        if !pins.map(Pinned::Manifest).exists() {
            return Ok(Self::default());
        }
        let chunks = pins.open::<Chunks>(Pinned::Manifest)?.iter().collect::<Result<Vec<_>, _>>()?;
        serde_json::from_slice(chunks.as_flattened()).context("cannot read the pinned manifest")
    }

    pub fn write(&self, pins: &Pins) -> Result<()> {
        let mut json = serde_json::to_vec(self)?;
        json.resize(json.len().next_multiple_of(CHUNK), b' ');
        let (chunks, _) = json.as_chunks::<CHUNK>();
        let mut array = Chunks::create(chunks.len().try_into()?, 0)?;
        for (index, chunk) in (0..).zip(chunks) {
            array.set(index, chunk, 0)?;
        }
        pins::replace(array.map().fd().as_fd(), &pins.map(Pinned::Manifest))
            .context("cannot pin the manifest")
    }
}
