//! JSON in a pinned array, since bpffs holds no files.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    os::fd::AsFd,
};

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

/// Replaces what is pinned, in one step, unless `pinned` says that it is there already.
pub fn write(pins: &Pins, map: Pinned, value: &impl Serialize, pinned: &mut Option<u64>) -> Result<()> {
    let mut write = || -> Result<()> {
        let mut json = serde_json::to_vec(value)?;
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(&json);
        if *pinned == Some(hash) {
            return Ok(());
        }
        json.resize(json.len().next_multiple_of(CHUNK), b' ');
        let (chunks, _) = json.as_chunks::<CHUNK>();
        let mut array = Chunks::create(chunks.len().try_into()?, 0)?;
        for (index, chunk) in (0..).zip(chunks) {
            array.set(index, chunk, 0)?;
        }
        pins::replace(array.map().fd().as_fd(), &pins.map(map))?;
        *pinned = Some(hash);
        Ok(())
    };
    write().with_context(|| format!("cannot pin the {}", map.name()))
}
