//! Checks that the records in `snapshots/` still have every entry of those in `snapshots/released/`.

use std::collections::HashSet;

use anyhow::{Result, ensure};

use crate::read;

/// Each record, and what ends the part of a line that may not change. The rest can grow, as a list of values does.
const RECORDS: [(&str, &str); 4] =
    [("api.txt", "\n"), ("chart-values.txt", " "), ("flags.txt", " ["), ("metrics.txt", " {")];

pub fn check() -> Result<()> {
    let mut lost = Vec::new();
    for (name, end) in RECORDS {
        let (released, current) =
            (read(format!("snapshots/released/{name}"))?, read(format!("snapshots/{name}"))?);
        ensure!(!released.is_empty(), "snapshots/released/{name} is empty");
        let current: HashSet<_> = entries(&current, end).collect();
        let gone = entries(&released, end).filter(|entry| !current.contains(entry));
        lost.extend(gone.map(|entry| format!("{name}: {entry}")));
    }
    ensure!(
        lost.is_empty(),
        "programs may depend on these, which the last release had:\n{}",
        lost.join("\n")
    );
    Ok(())
}

fn entries<'a>(record: &'a str, end: &'a str) -> impl Iterator<Item = &'a str> {
    record.lines().map(move |line| line.split_once(end).map_or(line, |(entry, _)| entry))
}
