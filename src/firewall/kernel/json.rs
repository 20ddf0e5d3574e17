//! JSON in a pinned array, since bpffs holds no files.

use std::os::fd::AsFd;

use anyhow::{Context, Result};
use aya::maps::{Array, IterableMap, MapData};
use serde::{Serialize, de::DeserializeOwned};

use super::pins::{self, Pinned, Pins};

const CHUNK: usize = 4096;

type Chunks = Array<MapData, [u8; CHUNK]>;

/// What is pinned, if anything is.
pub fn read<T: DeserializeOwned>(pins: &Pins, map: Pinned) -> Result<Option<T>> {
    if !pins.map(map).exists() {
        return Ok(None);
    }
    let chunks = pins.open::<Chunks>(map)?.iter().collect::<Result<Vec<_>, _>>()?;
    serde_json::from_slice(chunks.as_flattened())
        .with_context(|| format!("cannot read the pinned {}", map.name()))
}

/// Replaces what is pinned, in one step.
pub fn write(pins: &Pins, map: Pinned, value: &impl Serialize) -> Result<()> {
    let write = || -> Result<()> {
        let mut json = serde_json::to_vec(value)?;
        json.resize(json.len().next_multiple_of(CHUNK), b' ');
        let (chunks, _) = json.as_chunks::<CHUNK>();
        let mut array = Chunks::create(chunks.len().try_into()?, 0)?;
        for (index, chunk) in (0..).zip(chunks) {
            array.set(index, chunk, 0)?;
        }
        Ok(pins::replace(array.map().fd().as_fd(), &pins.map(map))?)
    };
    write().with_context(|| format!("cannot pin the {}", map.name()))
}
